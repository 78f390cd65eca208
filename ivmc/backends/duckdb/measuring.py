"""Measures the tables of the bookkeeping schema, many in one statement."""

from __future__ import annotations

from collections.abc import Iterable

from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.runtime.reports import Space
from ivmc.sql.catalog import stored_bytes
from ivmc.sql.quoting import SCHEMA, own


class Measures:
    def __init__(self, catalog: DatabaseCatalog) -> None:
        self._catalog = catalog
        self._rows: dict[str, int] = {}
        self._bytes: dict[str, int] = {}

    def of(self, tables: Iterable[str]) -> dict[str, Space]:
        """Measure the listed tables that exist. One that `take` has only counted has no bytes."""
        present = list(filter(self._catalog.objects.own, tables))
        self.take(present, [name for name in present if name not in self._rows])
        return {name: Space(self._rows.get(name, 0), self._bytes.get(name, 0)) for name in present}

    def take(self, counted: Iterable[str], weighed: Iterable[str]) -> None:
        """Count the rows of some tables and estimate the bytes of others, unless that has been done."""
        session = self._catalog.session
        if names := self._unknown(counted, self._rows):
            counts = (f"SELECT {i}, count(*) FROM {own(name)}" for i, name in enumerate(names))
            self._rows |= {names[i]: rows for i, rows in session.rows(" UNION ALL ".join(counts), recurs=False)}
        if names := self._unknown(weighed, self._bytes):
            self._bytes |= dict(zip(names, stored_bytes(session, [(SCHEMA, name) for name in names]), strict=True))

    def _unknown(self, tables: Iterable[str], known: dict[str, int]) -> list[str]:
        """DuckDB's own count shows which tables are empty, unless the user's transaction has written to them."""
        objects, is_joined = self._catalog.objects, self._catalog.session.joins_transaction
        entries = {name: entry for name in tables if name not in known and (entry := objects.own(name))}
        return [name for name, entry in entries.items() if entry.rows or is_joined]
