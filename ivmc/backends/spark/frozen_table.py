"""Finds a view's frozen rows in a warehouse, for a definition that may differ from the one that they were made by."""

from __future__ import annotations

from collections.abc import Sequence

from ivmc.backends.spark.compiler import Circuit
from ivmc.backends.spark.driver import Operation
from ivmc.backends.spark.feeds import base as feeds
from ivmc.backends.spark.files import File, read_by_duckdb
from ivmc.backends.spark.records import StoredView, frozen_folder
from ivmc.compiler.ir.scalars import TRUE, Scalar
from ivmc.errors import FrozenRowsError
from ivmc.project.frozen_rows import Transition
from ivmc.sources.stores import mount
from ivmc.sql.binding.freeze import as_sql, by_position
from ivmc.sql.quoting import positional_alias


class FrozenTable:
    def __init__(
        self, operation: Operation, old: StoredView, circuit: Circuit, before: StoredView | None = None
    ) -> None:
        """`old` has the columns that the tables were written with. An edit passes the view as it was `before`."""
        self._sources, self._earlier_inputs = operation.sources, (before or old)["inputs"]
        self._inputs = circuit.inputs
        has_new_query = before is not None and before["definition"]["query"] != old["definition"]["query"]
        self._drafts, self._old, self._state = operation.drafts, old, operation.log.states[old["key"]]
        self.binder, now = circuit.scalars.binder, str(feeds.now())
        view = circuit.frozen.view if circuit.frozen else None
        self.transition = Transition(
            self.binder, old["label"], self._state.get("frozen"), old["columns"], view, now, has_new_query
        )

    def intact_files(self, table: str) -> Sequence[File] | None:
        """Return the files of one of the view's tables, unless something else has written to it."""
        stored, draft = self._state["tables"].get(table), self._drafts.table(table)
        return draft.files if stored and draft.snapshot["token"] == stored["token"] else None

    def purged_ages(self) -> list[str]:
        """Tell how far a purge has come in the files that the view read, and no longer reads in the same way."""
        earlier = (one for one in self._earlier_inputs if "ages" in one["source"] and one not in self._inputs)
        return [*filter(None, map(self._sources.purged_age, earlier))] if self.transition.has_same_age else []

    def old_rows(self) -> tuple[Sequence[File], Scalar] | None:
        """Return files and a condition on their rows. The view's table has a copy, in case theirs is damaged."""
        if not self.transition.stored:
            return None
        if (files := self.intact_files(frozen_folder(self._old["key"]))) is not None:
            return files, TRUE
        files = self.intact_files(self._old["folder"])
        return None if files is None else (files, self.transition.earlier().is_frozen)

    def refuse_loss(self) -> None:
        if not (stored := self.transition.stored) or not stored["rows"]:
            return
        if not (found := self.old_rows()):
            place = self._drafts.folder.path(frozen_folder(self._old["key"]))
            cause = f"something else has written to {place}. Restore it from a backup if you can"
            raise FrozenRowsError.of(self._old["label"], stored["rows"], cause)
        files, condition = found
        mount(self.binder.session, [self._drafts.folder.location])
        names = by_position(self.transition.old)
        rows = read_by_duckdb(files, [column.type for column in names])
        self.transition.refuse_loss(f"FROM ({rows}) AS {positional_alias(len(names))} WHERE {as_sql(condition, names)}")
