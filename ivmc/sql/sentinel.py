"""Tells whether DuckDB's catalog has changed, for the cost of one prepared statement."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import duckdb


class SessionLike(Protocol):
    """The methods of `Session` that are needed here. That class cannot be imported, because it imports this module."""

    @property
    def database(self) -> str: ...

    def run_once(self, sql: str) -> None: ...

    def rows(self, sql: str) -> list[Any]: ...

    def bare_value(self, sql: str) -> Any: ...

    def settings(self, wanted: Mapping[str, str]) -> AbstractContextManager[None]: ...


class Sentinel:
    """A prepared statement that gives a new value whenever DuckDB binds it again.

    DuckDB does that after any change to the catalog of a database in which the statement reads a table. Use it outside
    transactions, because it fails once such a table is gone.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._seen: tuple[str, object] | None = None  # the current database, and the value

    @property
    def is_set(self) -> bool:
        return self._seen is not None

    @property
    def value(self) -> Hashable:
        return self._seen

    def set(self, session: SessionLike, tables: Iterable[str]) -> None:
        """Watch the databases that hold these tables. A table function's arguments are evaluated when it is bound."""
        self._seen = None
        value = "system.main.repeat(system.main.uuid(), 1)"
        joins = "".join(f" LEFT JOIN (SELECT 1 FROM {table} LIMIT 0) ON false" for table in tables)
        with session.settings({"enable_optimizer": "false"}):
            session.run_once(f"PREPARE {self.name} AS SELECT s.* FROM {value} AS s{joins}")
        self._seen = self._read(session)

    def is_unchanged(self, session: SessionLike) -> bool:
        """Tell whether the catalog is as it was when the sentinel was set. If it is not, unset the sentinel."""
        if self._seen is not None and self._seen != self._read(session):
            self._seen = None
        return self.is_set

    def unset(self) -> None:
        self._seen = None

    def _read(self, session: SessionLike) -> tuple[str, object] | None:
        try:
            return session.database, session.bare_value(f"EXECUTE {self.name}")
        except duckdb.Error:
            return None
