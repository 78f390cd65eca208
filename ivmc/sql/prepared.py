"""Keeps prepared statements and empty scratch tables on a connection from one refresh to the next.

Planning is most of what a statement over a few rows costs, and DuckDB plans a prepared statement again at each run
unless it was prepared with the optimizer off. Any change to the catalog, even a new temporary table, invalidates the
plan. So scratch tables are emptied instead of dropped, and statements are prepared between transactions, once the
catalog has been seen to be stable. A statement that DuckDB plans again anyway is only slower, never wrong.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import count, groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

import duckdb

from ivmc.sql.quoting import SCHEMA, identifier, literal
from ivmc.sql.sentinel import Sentinel, SessionLike
from ivmc.sql.settings import RELIED_ON
from ivmc.sql.template import Statement, render

WARM_UP = 3  # refreshes to wait for before preparing, which over small tables costs more than a refresh
_RECHECK_PERIOD = 8  # while the catalog keeps changing, the sentinel is renewed only once in this many refreshes
_MAX_STATEMENTS = 2000
_OIDS = "SELECT table_name, table_oid FROM duckdb_tables() WHERE temporary"


class StatementKey(NamedTuple):
    """A statement's text, and the settings that it is bound under."""

    settings: tuple[tuple[str, str], ...]
    sql: str


class Prepared:
    def __init__(self) -> None:
        self._names: dict[StatementKey, str | None] = {}  # None for a statement that cannot be prepared
        self._numbers = count()  # no name is given twice
        self._outdated: list[str] = []
        self._oids: dict[str, int] = {}  # of the scratch tables that are kept
        self._definitions: Hashable = None  # of the views that those tables were created for
        self._sentinel, self._watches_temporary = Sentinel("_ivmc_sentinel"), False
        self._stable = 0  # consecutive refreshes that found the catalog unchanged
        self._unstable = 0  # consecutive refreshes before which it changed, or may have
        self._refreshes, self._is_eager = 0, False
        self._wanted: dict[StatementKey, None] = {}  # the statements that the running refresh has asked for
        self._wanted_tables: dict[str, tuple[Statement, Mapping[str, str]]] = {}
        self.tables: set[str] = set()  # the scratch tables that the running step can use
        self.view_texts: dict[tuple[tuple[str, ...], int], str] = {}  # the SQL of plain views, by path and id

    @property
    def is_in_use(self) -> bool:
        return self._refreshes > 0

    # Before and during a refresh

    def check(self, session: SessionLike) -> Hashable:
        """Note whether the catalog has changed. The sentinel can fail, so call this outside a transaction.

        Return a value that is the same as at the last call only if no stored or temporary object has changed, or None.
        """
        if self._sentinel.is_unchanged(session):
            self._stable += 1
            self._unstable = 0
            return self._sentinel.value if self._watches_temporary else None
        self.forget()
        self._unstable += 1
        return None

    def forget(self) -> None:
        """Invalidate the prepared statements, but keep the scratch tables."""
        self._outdated += filter(None, self._names.values())
        self._names, self._wanted, self._wanted_tables = {}, {}, {}
        self._stable = 0

    def prepare_again(self) -> None:
        """Handle a one-off change to the catalog: prepare this refresh's statements again right after it."""
        wanted, stable = self._wanted, self._stable
        self.forget()
        self._wanted, self._stable = wanted, stable
        self._sentinel.unset()

    def begin_step(self, definitions: Hashable, temporary: Mapping[str, int], is_large: bool) -> None:
        """Find which scratch tables are still usable, given the id of each temporary table."""
        if definitions != self._definitions:
            self._oids, self._wanted_tables = dict.fromkeys(self._oids, -1), {}
        self._definitions, self._is_eager = definitions, is_large
        self.tables = {name for name, oid in self._oids.items() if temporary.get(name.lower()) == oid}

    def statement(self, key: StatementKey, arguments: Iterable[str]) -> str | None:
        """Return the EXECUTE for a statement. If it is not prepared, return None and ask for it to be."""
        self._wanted[key] = None
        name, values = self._names.get(key), ", ".join(map(literal, arguments))
        return name and f"EXECUTE {name}{values and f'({values})'}"

    def keep_tables(self, statements: Iterable[Statement], settings: Mapping[str, str]) -> None:
        """Ask to keep the scratch tables that these statements create, whose columns must never vary."""
        for statement in statements:
            if (name := statement["makes"]) and name not in self.tables:
                self._wanted_tables[name] = statement, settings

    # After a refresh

    def count_refresh(self) -> bool:
        """Count a refresh, and tell whether enough have run, or the sources are large enough, to keep tables."""
        self._refreshes += 1
        return self._is_eager or self._refreshes >= WARM_UP

    def update(self, session: SessionLike) -> None:
        """Create the requested tables and statements once they are due. Call this outside a transaction."""
        with suppress(duckdb.Error), session.settings(RELIED_ON):  # an error must not fail the committed refresh
            if len(self._names) > _MAX_STATEMENTS:
                self.forget()
            self._deallocate(session)
            is_due = self._stable >= (1 if self._is_eager else WARM_UP)
            has_new_tables = is_due and self._make_tables(session)
            needs_sentinel = (
                has_new_tables or not self._sentinel.is_set or not self._stable or (not is_due and self._wanted_tables)
            )
            if needs_sentinel and (self._unstable <= 1 or self._unstable % _RECHECK_PERIOD == 0):
                self._renew_sentinel(session)
            if is_due:
                new = [key for key in self._wanted if key not in self._names]
                self._prepare(session, [*(self._names if has_new_tables else ()), *new])
        self._wanted, self._wanted_tables, self.tables = {}, {}, set()

    def start_over(self, session: SessionLike) -> None:
        """Reset the sentinel after ivmc itself has changed the catalog, so that the next refresh sees no change."""
        self.forget()
        self._unstable = 0
        self.update(session)

    def _make_tables(self, session: SessionLike) -> bool:
        """Create the requested scratch tables, typed by their statements with no term skipped. Tell if any is new."""
        if not self._wanted_tables:
            return False
        self._drop_tables(session, [name for name in self._oids if name not in self.tables])
        for name, (statement, settings) in self._wanted_tables.items():
            with session.settings(settings):
                query = statement["takes"]["like"] if "takes" in statement else render(statement["sql"])
                rows = f"FROM ({query}) LIMIT 0"
                session.run_once(f"CREATE OR REPLACE TEMP TABLE {identifier(name)} AS {rows}")
            self._oids[name] = -1
        self._oids = {name: oid for name, oid in session.rows(_OIDS) if name in self._oids}
        return True

    def _prepare(self, session: SessionLike, keys: Iterable[StatementKey]) -> None:
        for settings, group in groupby(sorted(keys), key=lambda key: key.settings):
            with session.settings({**dict(settings), "enable_optimizer": "false"}):
                for key in group:
                    name = self._names.get(key) or f"_ivmc_{next(self._numbers)}"
                    self._names[key] = None
                    with suppress(duckdb.Error):
                        session.run_once(f"PREPARE {name} AS {key.sql}")
                        self._names[key] = name

    def _renew_sentinel(self, session: SessionLike) -> None:
        self._sentinel.unset()
        kept = [name for name, _ in session.rows(_OIDS) if name in self._oids] if self._oids else []
        self._watches_temporary = bool(kept)
        self._sentinel.set(session, [f"{SCHEMA}.catalog", *(f"temp.{identifier(name)}" for name in kept[:1])])

    def release(self, session: SessionLike) -> None:
        self.forget()
        self._outdated += [self._sentinel.name]
        self._refreshes = 0
        self._sentinel.unset()
        self._deallocate(session)
        self._drop_tables(session, list(self._oids))

    def _deallocate(self, session: SessionLike) -> None:
        while self._outdated:
            session.run_once(f"DEALLOCATE {self._outdated.pop()}")

    def _drop_tables(self, session: SessionLike, names: Iterable[str]) -> None:
        for name in names:
            session.run_once(f"DROP TABLE IF EXISTS temp.{identifier(name)}")
            del self._oids[name]


_BY_CONNECTION: WeakKeyDictionary[duckdb.DuckDBPyConnection, Prepared] = WeakKeyDictionary()


def prepared_on(con: duckdb.DuckDBPyConnection) -> Prepared:
    return _BY_CONNECTION.setdefault(con, Prepared())
