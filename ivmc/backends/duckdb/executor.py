"""Runs statements, leaving out those, and those terms, whose inputs are known to be empty."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import duckdb

from ivmc.runtime.reports import Timing
from ivmc.sql.quoting import identifier, literal
from ivmc.sql.session import Session
from ivmc.sql.template import HAS_READ_ROWS, Statement, condition, plain, render, whole

_FEW_ROWS = 2**14  # reading this many costs less than optimizing the statement
_FEW_PAIRS = 2**18  # an UPDATE … FROM that tries more costs as much as planning a MERGE
_EXACT_AS_TEXT = re.compile(r"(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DATE|TIMESTAMP)(\[\])?")  # types


class Executor:
    def __init__(self, session: Session, rows_of: Callable[[Sequence[str]], float] | None = None) -> None:
        """Pass `rows_of`, which estimates a table's rows, to use the statements prepared on the connection."""
        self.session, self._rows_of = session, rows_of
        self.may_prepare = True
        self._sizes: dict[str, int] = {}  # the rows of each temporary table
        self._holding: set[str] = set()  # the skip conditions that hold
        self._timings: list[Timing] = []
        self._tables: list[str] = []  # the temporary tables that the open scopes have filled
        self._variables: list[str] = []
        self._providers: dict[str, tuple[str, Callable[[], str]]] = {}  # by variable

    def assume(self, skip_condition: str, holds: bool) -> None:
        (self._holding.add if holds else self._holding.discard)(skip_condition)

    def run(self, statement: Statement) -> list[Any] | None:
        """Run a statement, and return its result, or None if it was skipped."""
        text, table, variable = render(statement["sql"], self._holding), statement["makes"], statement["sets"]
        deletes = render(statement["takes"]["deletes"], self._holding) if "takes" in statement else ""
        if table:
            self.assume(condition("skipped", table), text is None or deletes is None)
        if text is None or deletes is None:
            return None
        for name, (view, value) in self._providers.items():
            if view in text and name not in self._variables:
                self.set_variable(name, value())
        stays, start = self._stays(table), time.perf_counter()
        sql = (
            f"{deletes}INSERT INTO temp.{identifier(table)}\n{text}"
            if table and stays
            else whole(statement, deletes + text)
        )
        is_light = self._is_light(statement, text)
        preparable = f"INSERT INTO temp.{identifier(table)}\n{text}" if table else sql
        if is_light and statement["without_merge"]:
            preparable = render(statement["without_merge"], self._holding) or ""
        if variable:
            rows = []
            self._assign(variable, statement, text, is_light)
        elif not is_light:
            rows = self.session.rows(sql)
        elif self.session.request_prepared(preparable) and (stays or not table):
            rows = self.session.prepared_rows(sql := preparable)
        else:
            rows = self.session.rows(sql) if statement["has_frames"] else self.session.unoptimized_rows(sql)
        written = rows[0][0] if rows and (table or statement["writes"]) else None
        if table:
            self._tables.append(table)
            self._sizes[table] = written or 0
            self.assume(condition("filled", table), bool(written))
        self._timings.append(Timing(statement["rule"], time.perf_counter() - start, written, sql))
        return rows

    def _assign(self, variable: str, statement: Statement, query: str, is_light: bool) -> None:
        """SET cannot be prepared, but its query can be, if the value survives being written as text."""
        spelled = f"SELECT CAST(v AS VARCHAR), typeof(v) FROM ({query}) AS t(v)"
        rows = self.session.prepared_rows(spelled) if is_light and self.session.request_prepared(spelled) else []
        if len(rows) == 1 and _EXACT_AS_TEXT.fullmatch(rows[0][1]):
            [(value, type_)] = rows
            self.session.run_once(f"SET VARIABLE {identifier(variable)} = CAST({literal(value)} AS {type_})")
        else:
            self.session.run(whole(statement, query))
            value = self.session.value(f"SELECT 1 WHERE getvariable({literal(variable)}) IS NOT NULL")
        self._variables.append(variable)
        self.assume(condition("unset", variable), value is None)

    def _stays(self, table: str | None) -> bool:
        return bool(self._rows_of and self.session.prepared and table in self.session.prepared.tables)

    def _is_light(self, statement: Statement, text: str) -> bool:
        """Tell whether a statement can do without the optimizer, going by the tables that are left in its text.

        A statement that reads a variable is planned at each run in any case.
        """
        if not (self._rows_of and self.session.prepared and self.may_prepare) or statement["reads"] is None:
            return False
        paths = (path for name, path in statement["reads"].items() if name in text)
        sizes = [self._sizes.get(path[0], 0) if len(path) == 1 else self._rows_of(path) for path in paths]
        if statement["pairs_rows"] and math.prod(sorted(sizes)[-2:]) > _FEW_PAIRS:
            return False
        return HAS_READ_ROWS not in self._holding and max(sizes, default=0) <= _FEW_ROWS

    def keep_tables(self, statements: Iterable[Statement]) -> None:
        """Let the tables that these statements make stay on the connection. Their columns must never vary."""
        if self._rows_of and self.session.prepared and self.may_prepare:
            self.session.prepared.keep_tables(statements, self.session.evaluation_settings())

    def run_all(self, statements: Iterable[Statement]) -> list[Any] | None:
        """Run the statements, and return the result of the last."""
        rows = None
        for statement in statements:
            rows = self.run(statement)
        return rows

    def rows(self, sql: str, purpose: str = "", reads: list[list[str]] | None = None) -> list[Any]:
        return self.run(plain(sql, purpose, reads=reads)) or []

    def write(self, statement: Statement) -> int:
        """Run a statement, and return the number of rows that it wrote."""
        return int(rows[0][0]) if (rows := self.run(statement)) else 0

    def count(self, relation: str) -> int:
        return int(self.rows(f"SELECT count(*) FROM {relation}")[0][0])

    def set_variable(self, name: str, value: int | str) -> None:
        self._variables.append(name)
        self.session.run_once(f"SET VARIABLE {identifier(name)} = {literal(value)}")

    def set_variables(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            self.set_variable(name, value)

    def provide(self, variable: str, view: str, value: Callable[[], str]) -> None:
        """Set a variable on which a view depends, once a statement names that view."""
        self._providers[variable] = view, value

    def take_timings(self) -> list[Timing]:
        taken, self._timings = self._timings, []
        return taken

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Drop or empty the temporary tables that are filled inside, and forget the variables."""
        tables, variables, providers = len(self._tables), len(self._variables), dict(self._providers)
        try:
            yield
        except BaseException:
            with suppress(duckdb.Error):  # if the transaction is aborted, they go with it
                self._drop(tables)
            raise
        else:
            self._drop(tables)
        finally:
            self.session.forget_variables(dict.fromkeys(self._variables[variables:]))
            del self._variables[variables:]
            self._providers = providers

    def _drop(self, kept: int) -> None:
        self._tables, tables = self._tables[:kept], self._tables[kept:]
        self._holding.difference_update(condition("filled", table) for table in tables)
        if dropped := [table for table in tables if not self._stays(table)]:
            self.session.run("".join(f"DROP TABLE temp.{identifier(table)};" for table in dropped))
        if filled := [table for table in tables if self._sizes.pop(table, 0)]:
            (self.session.request_prepared if dropped else self.session.prepared_rows)(_emptying(filled))
        if dropped and (staying := list(filter(self._stays, filled))):
            self.session.run(_emptying(staying))


def _emptying(tables: Sequence[str]) -> str:
    *others, last = (f"DELETE FROM temp.{identifier(table)}" for table in tables)
    return "".join(f"{',' if i else 'WITH'} d{i} AS ({delete}) " for i, delete in enumerate(others)) + last
