"""Caches a connection's macros and types from one call to the next, for as long as the catalog does not change.

Listing the macros takes as long as a small refresh, because DuckDB goes through all its functions to do it.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import duckdb

from ivmc.sql.quoting import SCHEMA
from ivmc.sql.sentinel import Sentinel, SessionLike

_ANCHOR = 'temp."_ivmc_$anchor"'  # a sentinel can watch temporary objects only by reading a temporary table
_CONNECTIONS = "SELECT system.main.current_connection_id(), * FROM system.main.duckdb_connection_count()"


class CatalogCache:
    """Caches for one connection, outside transactions, once `start` has been called."""

    def __init__(self) -> None:
        self.rows: dict[str, list[Any]] = {}  # by query
        self._is_started = False
        self._version: Hashable = None
        self._next_connection: int | None = None  # the number that it will get, if this was the only one when last seen
        # Other connections can change the database at any time, so its sentinel is set before the rows are read. Only
        # this connection changes temporary objects, so theirs can be set after a call has created its scratch tables.
        self._stored, self._temporary = Sentinel("_ivmc_stored"), Sentinel("_ivmc_temporary")

    def start(self, session: SessionLike) -> None:
        with suppress(duckdb.Error):  # the refresh is committed by now, so an error here must not fail it
            if not self._is_started:
                session.run_once(f"CREATE TEMP TABLE IF NOT EXISTS {_ANCHOR} (unused BOOLEAN)")
                self._is_started = True

    def checked(self, session: SessionLike, version: Hashable, may_start: bool) -> dict[str, list[Any]]:
        """Return the cached rows, cleared if the catalog has changed. Set `may_start` if `start` may follow.

        A `version` that is the same as at the last call shows, at no cost, that it has not.
        """
        if version and version == self._version:
            return self.rows
        self._version = version
        is_stored_same = self._stored.is_unchanged(session)
        if not (is_stored_same and self._temporary.is_unchanged(session)):
            self.rows = {}
        if not is_stored_same and (self._is_started or may_start):
            with suppress(duckdb.Error):
                self._stored.set(session, [f"{SCHEMA}.catalog"])
        return self.rows

    def after_own_changes(self, session: SessionLike, con: duckdb.DuckDBPyConnection) -> None:
        """Keep the rows although a call has replaced tables, if no other connection can have changed anything."""
        if not self._is_started:
            return
        is_same, expected, number = self._stored.is_unchanged(session), self._next_connection, -1
        if is_same and expected is not None:
            return
        self._next_connection = None
        with suppress(duckdb.Error):
            if not is_same:
                self._stored.set(session, [f"{SCHEMA}.catalog"])
            with con.cursor() as probe:  # connections are numbered in the order in which they are opened
                [(number, count)] = probe.execute(_CONNECTIONS).fetchall()
            self._next_connection = number + 1 if count == 2 else None
        if not is_same and number != expected:
            self.rows = {}

    def after_call(self, session: SessionLike) -> None:
        if self._is_started and not self._temporary.is_unchanged(session):
            try:
                self._temporary.set(session, [_ANCHOR])
            except duckdb.Error:
                self._is_started = False

    def release(self, session: SessionLike) -> None:
        session.run_once(f"DROP TABLE IF EXISTS {_ANCHOR}")
        for sentinel in (self._stored, self._temporary):
            sentinel.unset()
            session.run_once(f"DEALLOCATE {sentinel.name}")
        self.rows, self._is_started = {}, False


_BY_CONNECTION: WeakKeyDictionary[duckdb.DuckDBPyConnection, CatalogCache] = WeakKeyDictionary()


def cache_on(con: duckdb.DuckDBPyConnection) -> CatalogCache:
    return _BY_CONNECTION.setdefault(con, CatalogCache())
