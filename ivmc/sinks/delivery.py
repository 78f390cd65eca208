"""Brings declared sinks up to date with what has been committed, and compares them with their views.

A sink reads its view's changes as a consumer does. Its target commits first, and its cursor moves afterwards. In
between, or after a backup was restored, the two disagree. The checksums then show whether the target holds a state that
the view has had since the cursor. If it does not, it is written again.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager

import duckdb

from ivmc.compiler.ir import types
from ivmc.compiler.ir.scalars import Column
from ivmc.errors import BusyError, Error, brief
from ivmc.runtime.backend import Backend, Sinks, Transaction
from ivmc.runtime.records import DeclaredSink, View
from ivmc.runtime.reports import Comparison
from ivmc.runtime.selection import Request
from ivmc.runtime.sink_records import cursor_name, has_changes
from ivmc.sinks.in_use import refuse_feedback
from ivmc.sinks.targets.base import CHECKSUMS, Mark, Target, TargetDiffersError
from ivmc.sinks.targets.opening import open_target
from ivmc.sql.messages import error_class
from ivmc.sql.printing.consolidation import consolidated, hashed
from ivmc.sql.quoting import digest

# The texts of times and partitions, and the order of rows in files, do not depend on the user's settings.
_SETTINGS = {
    **{"TimeZone": "UTC", "Calendar": "gregorian", "default_collation": "", "default_null_order": "NULLS_LAST"},
    **{"default_order": "ASCENDING", "preserve_insertion_order": "true", "integer_division": "false"},
}


class Deliverer(Sinks):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def check(self, sink: DeclaredSink, view: View) -> None:
        with self._target(sink, view) as target:
            target.held()

    def refuse_feedback(self, transaction: Transaction, sink: DeclaredSink, views: Iterable[View]) -> None:
        if sink["format"] != "postgres":
            refuse_feedback(self._backend.session, transaction, sink["location"], views)

    def deliver(self, keys: Collection[str], request: Request) -> dict[str, str]:
        def work(transaction: Transaction) -> dict[str, str]:
            sinks = [sink for key, sink in transaction.catalog.sinks.items() if key in keys]
            due = (one for one in sinks if not request.trusts_sinks or _is_owed_changes(transaction, one))
            moved = [sink["view"] for sink in due if self._attempt(transaction, sink, request.mode == "full")]
            for view in dict.fromkeys(moved):
                transaction.save_consumers(view)
            return {sink["label"]: sink["failure"] for sink in sinks if sink["failure"]}

        return self._backend.transact(work)

    def _attempt(self, transaction: Transaction, sink: DeclaredSink, whole: bool) -> bool:
        """Deliver to one sink, and return whether its record or its cursor has changed."""
        before, catalog = sink["failure"], transaction.catalog
        try:
            with self._target(sink, catalog.views[sink["view"]]) as target:
                has_moved, sink["failure"] = _Delivery(transaction, sink, target).run(whole), ""
        except BusyError:
            raise
        except Error as error:
            has_moved, sink["failure"] = False, str(error)
        if has_moved:
            catalog.consumers[sink["view"], cursor_name(sink)] = catalog.step - 1
        elif sink["failure"] != before:
            transaction.begin_step()
        return has_moved or sink["failure"] != before

    def compare(self, transaction: Transaction, sink: DeclaredSink) -> Comparison:
        with self._target(sink, transaction.catalog.views[sink["view"]], "read") as target:
            delivery, held = _Delivery(transaction, sink, target), target.held()
            if not held or held.identity != delivery.identity:
                return Comparison(problem="the next refresh writes all of it", is_behind=True)
            is_behind = held.checksum != sink["checksum"] or has_changes(transaction, sink) is not False
            return target.compare(delivery.rows(None))._replace(is_behind=is_behind)

    @contextmanager
    def _target(self, sink: DeclaredSink, view: View, verb: str = "write") -> Iterator[Target]:
        """Open a target on a connection of its own, so that an error there aborts nothing else."""
        try:
            with self._backend.session.beside() as session:
                if self._backend.session.setting("lock_configuration") != "true":
                    session.run("".join(f"SET SESSION {name} = '{value}';" for name, value in _SETTINGS.items()))
                with closing(open_target(session, sink, view, self._backend.links)) as target:
                    yield target
        except (Error, duckdb.Error, OSError) as error:
            if error_class(error) is BusyError:
                raise BusyError(brief(error)) from error
            raise Error(f"cannot {verb} the sink {sink['label']} ({sink['location']}): {brief(error)}") from error


def _is_owed_changes(transaction: Transaction, sink: DeclaredSink) -> bool:
    return not sink["failure"] and has_changes(transaction, sink) is not False


class _Delivery:
    def __init__(self, transaction: Transaction, sink: DeclaredSink, target: Target) -> None:
        self._transaction, self._sink, self._target = transaction, sink, target
        # Any text may be collated, so rows are told apart by its bytes.
        self._columns = [Column(f"c{i}", type_, types.holds_text(type_)) for i, type_ in enumerate(target.types)]
        self.identity = int(digest((sink["token"], sink["options"], target.view["columns"]), 16), 16) % CHECKSUMS

    def rows(self, since: int | None) -> str:
        return self._named(self._transaction.changed_rows(self._sink["view"], since))

    def _named(self, query: str) -> str:
        return f"FROM ({query}) AS t({', '.join(column.name for column in self._columns)}, w)"

    def _checksum(self, since: int | None) -> int:
        """Sum up the changes after a step, or all rows. The sum for a view grows by that of its changes."""
        total = f"sum(CAST(hash({hashed(self._columns)}) >> 2 AS HUGEINT) * w)"
        return int(self._target.session.value(f"SELECT {total} FROM ({self.rows(since)}) AS r") or 0) % CHECKSUMS

    def run(self, whole: bool) -> bool:
        """Write what the target lacks. Return false if that is nothing, and the cursor need not move."""
        transaction, sink, target = self._transaction, self._sink, self._target
        held, is_due = target.held(), has_changes(transaction, sink)
        is_known = held is not None and held.identity == self.identity and is_due is not None and not whole
        if held and is_known and not is_due and held.checksum == sink["checksum"]:
            return False
        if held and held.identity != self.identity and is_due is not None:
            problem = f"the target of {sink['label']} held other rows, so it is written again"
            warnings.warn(f"{problem}. Check that no other database has a sink at {sink['location']}", stacklevel=2)
        transaction.begin_step()  # so that no refresh commits while the target's connection reads
        logging.getLogger("ivmc").info("writing %s", sink["label"])
        checksum = self._continue_from(held) if held and is_known else None
        if checksum is None:
            target.replace(self.rows(None), self._mark(checksum := self._checksum(None)))
        sink["checksum"] = checksum
        return True

    def _mark(self, checksum: int) -> Mark:
        return Mark(self.identity, self._transaction.catalog.step - 1, checksum)

    def _continue_from(self, held: Mark) -> int | None:
        """Apply the changes that the target lacks, and return the new checksum. None if it holds something else."""
        catalog, sink = self._transaction.catalog, self._sink
        since = catalog.consumers[sink["view"], cursor_name(sink)] or 0
        checksum = (sink["checksum"] + self._checksum(since)) % CHECKSUMS
        if held.checksum != sink["checksum"]:
            if (
                not since < held.step < catalog.step
                or (held.checksum + self._checksum(held.step)) % CHECKSUMS != checksum
            ):
                return None
            since = held.step
        changes = self._named(consolidated(self._columns, self.rows(since)))
        if checksum == held.checksum and not self._target.session.rows(f"SELECT 1 FROM ({changes}) LIMIT 1"):
            return checksum
        try:
            self._target.apply(changes, self.rows(None), self._mark(checksum))
        except TargetDiffersError:
            return None
        return checksum
