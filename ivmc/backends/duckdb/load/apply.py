"""Applies a file or a relation to a table or a loaded source."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from ivmc.backends.duckdb.attempts import RetryState, attempt
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.load.datafile import opened
from ivmc.backends.duckdb.load.source_writer import SourceWriter
from ivmc.backends.duckdb.load.staging import Signs, stage
from ivmc.backends.duckdb.load.table_writer import TableWriter
from ivmc.backends.duckdb.load.target import Found, Table, TableColumn, find, managed_target, table_target
from ivmc.backends.duckdb.managed import ManagedTable
from ivmc.errors import Error
from ivmc.runtime.plans import origin_of
from ivmc.sql.prepared import prepared_on
from ivmc.sql.quoting import identifier
from ivmc.sql.session import Session


@dataclass(frozen=True)
class Loaded:
    """An updated row counts as one removed and one added."""

    table: str
    rows_added: int
    rows_removed: int


@dataclass(frozen=True)
class _Load:
    session: Session
    data: object
    key: Sequence[str] = ()
    op: str | None = None
    weight: str | None = None
    encoding: str | None = None
    date_format: str | None = None

    def into_table(self, found: Found) -> Loaded:
        target = table_target(self.session, found)
        keys, signs = self._keys(target), self._signs(target)
        with opened(self.session, self.data, self.encoding) as data:
            staged = stage(data, target, signs, self.date_format)
            return self._write(TableWriter(data, target, staged), keys)

    def into_source(self, name: str) -> Loaded | Found:
        """Load a source. If the name is a table's, only find that."""
        catalog = DatabaseCatalog(self.session)
        if not (found := _plainly_named_source(catalog, name) or find(self.session, name)).is_view:
            return found
        source = catalog.declared_at(found.path)
        if not source or not catalog.shows(source):
            advice = "load into a table that it reads"
            if found.path[0] != self.session.database:
                advice += f" or, if it is a source, run USE {identifier(found.path[0])} first"
            raise Error(f"{found.name} is a view; {advice}")
        if source["options"]:
            raise Error(f"{found.name} is {origin_of(source)}, so it cannot be loaded; write to that table")
        catalog.begin_step()  # so that no other connection makes or changes its log meanwhile
        managed = ManagedTable(catalog, source["key"])
        managed.require_table()
        target = managed_target(found.name, managed)
        keys, signs = self._source_keys(target, managed.shape["key"]), self._signs(target)
        with opened(self.session, self.data, self.encoding) as data:
            staged = stage(data, target, signs, self.date_format)
            with managed.exact_keys():
                loaded = self._write(SourceWriter(data, target, staged, managed), keys)
        catalog.save()
        return loaded

    def _keys(self, target: Table, primary_key: Sequence[str] = ()) -> list[TableColumn]:
        keys = []
        for name in ([self.key] if self.key and isinstance(self.key, str) else self.key) or primary_key:
            if not (column := target.column(name)):
                raise Error(target.no_column(name, "give --key the columns that identify a row"))
            keys.append(column)
        if self.op is not None and not keys:
            raise Error(f"--op applies changes by key; give --key the columns that identify a row of {target.name}")
        return keys

    def _source_keys(self, target: Table, primary_key: Sequence[str]) -> list[TableColumn]:
        keys, listed = self._keys(target, primary_key), ", ".join(primary_key)
        if primary_key and self.weight is not None:
            raise Error(f"{target.name} is loaded by its primary key, {listed}; mark deletes with --op, not --weight")
        if primary_key and {column.name for column in keys} != {*primary_key}:
            raise Error(f"{target.name} is loaded by its primary key, {listed}; leave --key out")
        return keys

    def _signs(self, target: Table) -> Signs | None:
        signs = Signs("op", self.op) if self.op is not None else None
        signs = Signs("weight", self.weight) if self.weight is not None else signs
        if signs and target.column(signs.column):
            problem = f"{signs.column} is a column of {target.name}, so it cannot be the {signs.option}"
            raise Error(f"{problem}; rename it in the file")
        return signs

    def _write(self, writer: TableWriter, keys: Sequence[TableColumn]) -> Loaded:
        if not writer.columns:
            return Loaded(writer.table.name, 0, 0)
        if keys:
            return Loaded(writer.table.name, *writer.upsert(keys, is_batch=self.op is not None))
        return Loaded(writer.table.name, *(writer.append() if self.weight is None else writer.add_weighted()))


def load(session: Session, table: str, data: object, **options: Any) -> Loaded:
    work = _Load(session, data, **options)
    if work.weight is not None and (work.key or work.op is not None):
        raise Error("a file is applied either by key or by weight; give only one of them")
    # A source is loaded as often as it is refreshed, so it uses what refreshes have prepared on the connection.
    with session.caching() if prepared_on(session.con).is_in_use else nullcontext():
        outcome = attempt(session, lambda: work.into_source(table), RetryState())
    if isinstance(outcome, Loaded):
        return outcome
    with session.transaction():
        return work.into_table(outcome)


def _plainly_named_source(catalog: DatabaseCatalog, name: str) -> Found | None:
    """Find a source without a query, unless a search path or a temporary table may give its name another meaning."""
    source = catalog.declared.get(catalog.find_source(name) or "")
    if not source or catalog.session.schemas != ["main"] or catalog.session.own_search_path():
        return None
    is_hidden = catalog.objects.exists(catalog.objects.name(("temp", "main", source["path"][-1])))
    return None if is_hidden or not catalog.shows(source) else Found(tuple(source["path"]), source["label"], True)
