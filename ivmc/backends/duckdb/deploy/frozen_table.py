"""Fills the table of a view's frozen rows for a new definition, before the view is built."""

from __future__ import annotations

from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.deploy.compiler import Compiled
from ivmc.backends.duckdb.freezer import oldest_rows, present, purged_ages
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.records import fenced, for_its_query, frozen_table, rows_table
from ivmc.compiler.delta.zset import Table, ZSet
from ivmc.compiler.ir.boundary import Frozen, purge_variables
from ivmc.compiler.plan.freezing import Freezing
from ivmc.compiler.plan.statements import Append, Create
from ivmc.errors import FrozenRowsError
from ivmc.project.binding import BoundView
from ivmc.project.frozen_rows import Transition
from ivmc.runtime.frozen import FreezeCounts
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.freeze import as_sql, by_position
from ivmc.sql.built_ins import as_written
from ivmc.sql.names import label
from ivmc.sql.printing.names import Names
from ivmc.sql.printing.statements import Writer
from ivmc.sql.quoting import SCHEMA, identifier, own, positional_alias
from ivmc.sql.template import plain


class FrozenTable:
    def __init__(self, catalog: DatabaseCatalog, binder: Binder, bound: BoundView) -> None:
        self._catalog, self._bound, self._name = catalog, bound, frozen_table(bound.key)
        self._old = old = catalog.views.get(bound.key)
        self._stored = catalog.states[bound.key].get("frozen") if old else None
        columns, now = old["columns"] if old else (), present(catalog.session) if bound.freeze else ""
        has_new_query = old is not None and old["definition"]["query"] != bound.definition["query"]
        self._transition = Transition(
            binder, label(bound.path), self._stored, columns, bound.freeze, now, has_new_query
        )

    def refuse_loss(self) -> None:
        if not self._stored or not self._stored["rows"]:
            return
        with self._catalog.session.view_settings(self._bound.definition):
            if not (rows := self._old_frozen_rows()):
                cause = f"their table {SCHEMA}.{self._name} was dropped. Restore it from a backup if you can"
                raise FrozenRowsError.of(label(self._bound.path), self._stored["rows"], cause)
            self._transition.refuse_loss(Writer(Names()).text(rows))

    def _old_rows(self) -> ZSet | None:
        """Return the rows that the view has, frozen and open, if it has a table."""
        if not self._old or not self._catalog.objects.has_own(rows_table(self._old)):
            return None
        fields = (field["name"] for field in self._old["output"]["fields"])
        names = dict(zip(self._transition.old, fields, strict=False))
        return Table((SCHEMA, rows_table(self._old)), tuple(names), names).read()

    def _old_frozen_rows(self) -> ZSet | None:
        """The view's own table has a copy of the frozen rows, in case theirs is gone."""
        columns = self._transition.old
        if self._stored and self._catalog.objects.has_own(self._name):
            return Table((SCHEMA, self._name), columns, {column: column.name for column in columns}).read()
        rows = self._old_rows() if self._stored else None
        return rows and rows.where(self._transition.earlier().is_frozen)

    def fill(self, logs: Logs, done: Compiled) -> tuple[Frozen | None, FreezeCounts]:
        """Carry the frozen rows over, and add those that the query has between the old boundary and the new one."""
        session, executor, view, transition = logs.session, logs.executor, self._bound.freeze, self._transition
        if not view:
            if self._stored:
                session.run(f"DROP TABLE IF EXISTS {own(self._name)}")
            return None, FreezeCounts()
        freezing, names = Freezing(self._bound.key, view.freeze, view.columns), Names()
        writer, code = Writer(names), done.code["freezing"]
        with for_its_query(session, done.view), executor.scope():
            target = transition.target()
            if self._stored and self._stored["oldest"]:
                executor.set_variables(self._stored["oldest"])
                executor.run_all(code["find_purge_by_notes"])
            target["oldest"] = oldest_rows(executor, code, target["boundary"])
            stays, becomes = transition.conditions(target)
            purged = purged_ages(self._catalog, self._old) if self._old and transition.has_same_age else []
            executor.set_variables(purge_variables(purged, transition.suspects))
            if old := self._old_rows():
                executor.run_all(
                    writer.statements([Create("", freezing.before, transition.converted(old).where(becomes))])
                )
            named = by_position(view.columns)
            items = ", ".join(f"{value} AS {identifier(names[column])}" for column, value in named.items())
            written = fenced(as_written(done.code["query"]), view.parses_text)
            query = f"SELECT {items} FROM ({written}) AS {positional_alias(len(named))}"
            makes = freezing.after.path[-1]
            executor.run(plain(f"{query} WHERE {as_sql(becomes, named)}", "Freeze: the query's rows", makes=makes))
            *assignments, find_kept = writer.statements(freezing.find_kept())
            executor.run_all(assignments)
            counts = FreezeCounts(kept=executor.write(find_kept))
            carried = [transition.converted(rows).where(stays) for rows in [self._old_frozen_rows()] if rows]
            counts.frozen = self._replace(logs, writer, [*carried, freezing.newly_frozen()], f"{query} WHERE false")
        target["rows"] = session.value(f"SELECT count(*) FROM {own(self._name)}")
        return target, counts

    def _replace(self, logs: Logs, writer: Writer, parts: list[ZSet], no_rows: str) -> int:
        """Make the table anew, with the types and collations of the query. Return the rows of the last part."""
        assert self._bound.freeze
        columns, draft = self._bound.freeze.columns, f"{self._name}_new"
        logs.session.run(
            f"CREATE TABLE {own(draft)} ({', '.join(identifier(one.name) for one in columns)}) AS {no_rows}"
        )
        table = Table((SCHEMA, draft), columns, {column: column.name for column in columns})
        written = [logs.executor.write(one) for one in writer.statements(Append("", table, rows) for rows in parts)]
        logs.session.run(f"DROP TABLE IF EXISTS {own(self._name)}")
        logs.session.run(f"ALTER TABLE {own(draft)} RENAME TO {identifier(self._name)}")
        return written[-1]
