"""Measures sources for the planner's estimates, once, when a view is compiled."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import duckdb

from ivmc.compiler.ir.effects import is_fragile
from ivmc.compiler.ir.nodes import Scan
from ivmc.compiler.ir.scalars import Scalar, all_of
from ivmc.compiler.ir.sources import SourceSpec
from ivmc.compiler.plan.estimates import LARGE
from ivmc.sql.printing.scalars import ScalarPrinter
from ivmc.sql.quoting import identifier, qualified
from ivmc.sql.session import Session

_RUNS, _RUN_ROWS = 8, 8192  # a sample is this many evenly spaced runs of rows, so that it is the same each time
_LEADING = 2**18  # files cannot be sampled cheaply, so this many of their first rows stand for all
_UNCOMMITTED = 2**53  # the rows that the open transaction has inserted have rowids above this


class TableStatistics:
    def __init__(
        self,
        session: Session,
        table_of: Callable[[SourceSpec], Sequence[str] | int],
        opened: Callable[[SourceSpec], AbstractContextManager[str]] | None = None,
    ) -> None:
        """`table_of` returns the table that holds a source's rows or, if there is none, the number of rows.

        `opened` yields a FROM item for a source that has no table. If you pass it, call `close` at the end.
        """
        self._session, self._table_of, self._opened = session, table_of, opened
        self._value = cache(self._ask)
        self._leading: dict[str, str] = {}  # the temporary table with a source's first rows, by its key

    def close(self) -> None:
        while self._leading:
            self._session.undo(f"DROP TABLE IF EXISTS {self._leading.popitem()[1]}")

    def _ask(self, query: str) -> Any:
        try:
            return self._session.value(query)
        except (duckdb.BinderException, duckdb.CatalogException):
            return None

    def rows(self, source: SourceSpec) -> int:
        table = self._table_of(source)
        return table if isinstance(table, int) else self._value(f"SELECT count(*) FROM {qualified(table)}") or 0

    def _is_table(self, source: SourceSpec) -> bool:
        return not isinstance(self._table_of(source), int)

    def _from(self, source: SourceSpec) -> str:
        """Return the FROM item to measure: the source's table, or a copy of its first rows if it is large."""
        table, key = self._table_of(source), source["key"]
        if not isinstance(table, int):
            return qualified(table)
        if not self._opened or table < LARGE:
            return "(SELECT 1)"  # so that any query for its columns fails to bind
        if key not in self._leading:
            self._leading[key] = f"temp.{identifier(f'_ivmc_{key}$leading')}"
            with self._opened(source) as relation:
                self._session.run_once(f"CREATE TEMP TABLE {self._leading[key]} AS FROM {relation} LIMIT {_LEADING}")
        return self._leading[key]

    def distinct(self, source: SourceSpec, field: str) -> int:
        rows, value = self.rows(source), identifier(field)
        if not rows:
            return 1
        if not self._is_table(source):
            return self._distinct_by_leading_rows(source, value)
        found = self._value(
            f"SELECT TRY_CAST(stats({value}).approx_unique AS BIGINT) FROM {self._from(source)} LIMIT 1"
        )
        if found is None and rows >= LARGE:  # DuckDB has no count for rows that are not committed yet
            found = self._value(f"SELECT approx_count_distinct({value}) FROM {self._from(source)}")
        return max(1, min(rows, found or rows))

    def _distinct_by_leading_rows(self, source: SourceSpec, value: str) -> int:
        """Extrapolate from the first rows, unless their second half adds so few values that all have been seen."""
        rows = self.rows(source)
        leading = (f"SELECT {value} AS v FROM {self._from(source)} LIMIT {min(rows, _LEADING) // n}" for n in (2, 1))
        half, whole = (self._value(f"SELECT count(DISTINCT v) + 1 FROM ({one})") or rows for one in leading)
        return min(rows, whole if whole < 1.2 * half else whole * max(1, rows // _LEADING))

    def most_rows(self, source: SourceSpec, field: str, counts_null: bool) -> int:
        counted = "*" if counts_null else identifier(field)
        groups = f"SELECT count({counted}) AS n FROM {self._from(source)} GROUP BY {identifier(field)}"
        return self._value(f"SELECT max(n) FROM ({groups})") or 0

    def span(self, source: SourceSpec, field: str) -> float:
        if (rows := self.rows(source)) < LARGE:
            return 0
        ends = (f"CAST(stats({identifier(field)}).{end} AS VARCHAR)" for end in ("max", "min"))
        high, low = (f"coalesce(TRY_CAST({end} AS DOUBLE), epoch(TRY_CAST({end} AS TIMESTAMP)))" for end in ends)
        span: float = self._value(f"SELECT {high} - {low} FROM {self._from(source)} LIMIT 1") or 0
        if not math.isfinite(span):
            return 0
        keeps_rising = span and not self._is_table(source) and self.is_clustered(source, field)
        return span * max(1, rows / _LEADING) if keeps_rising else span

    def is_clustered(self, source: SourceSpec, field: str) -> bool:
        """Tell whether the sampled runs cover ranges of values that mostly do not overlap."""
        if self.rows(source) < LARGE:
            return False
        runs = self._runs(source, f"min({identifier(field)}) AS low, max({identifier(field)}) AS high")
        overlaps = self._value(
            f"WITH runs AS ({runs}) SELECT count(*) FROM runs a, runs b WHERE a.low <= b.high AND b.low <= a.high"
        )
        return overlaps is not None and _RUNS // 2 <= overlaps <= 2 * _RUNS  # a run that has values overlaps itself

    def selectivity(self, scan: Scan, conditions: Sequence[Scalar]) -> float | None:
        """Estimate the share of rows that pass. A file's first rows say nothing if the condition skips a whole run."""
        if not self.rows(scan.source) or any(map(is_fragile, conditions)):
            return None
        condition = _print(scan, all_of(conditions))
        runs = self._runs(scan.source, f"count(*) FILTER (TRY({condition})) AS passed, count(*) AS seen")
        is_telling = "sum(seen) > 0" if self._is_table(scan.source) else "min(passed) > 0"
        share: float | None = self._value(
            f"SELECT (sum(passed) + 0.5) / (sum(seen) + 0.5) FROM ({runs}) HAVING {is_telling}"
        )
        return share

    def distinct_results(self, scan: Scan, expression: Scalar) -> float:
        rows = self.rows(scan.source)
        if rows < LARGE or is_fragile(expression):
            return math.inf
        value = f"TRY({_print(scan, expression)})"
        if not self._is_table(scan.source):
            return self._distinct_by_leading_rows(scan.source, value)
        found = self._value(f"SELECT count(DISTINCT v) + 1 FROM ({self._runs(scan.source, f'{value} AS v')})")
        most = found * rows / (_RUNS * _RUN_ROWS) if found else math.inf
        if most < LARGE:  # each run may have seen only one of a few values, such as the days of a year of events
            return self._value(f"SELECT approx_count_distinct({value}) + 1 FROM {self._from(scan.source)}") or most
        return most

    def _runs(self, source: SourceSpec, items: str) -> str:
        """Build a query that selects these items from each sampled run."""
        table = self._from(source)
        if self.rows(source) < LARGE or not (rowids := self._rowids(table)):
            return f"SELECT {items} FROM {table}"
        starts = (rowids.start + i * len(rowids) // _RUNS for i in range(_RUNS))
        return " UNION ALL ".join(
            f"SELECT {items} FROM {table} WHERE rowid >= {start} AND rowid < {start + _RUN_ROWS}" for start in starts
        )

    def _rowids(self, table: str) -> range:
        """Return the rowids of the committed or the uncommitted rows, whichever are more. A column can hide them."""
        if self._value(f"SELECT count(*) FROM (DESCRIBE {table}) WHERE lower(column_name) = 'rowid'") != 0:
            return range(0)
        ends = "SELECT [min(rowid), max(rowid)]"
        parts = (self._value(f"{ends} FROM {table} WHERE rowid {test} {_UNCOMMITTED}") for test in ("<", ">="))
        return max((range(*part) for part in parts if part and None not in part), key=len, default=range(0))


def _print(scan: Scan, scalar: Scalar) -> str:
    names: dict[Scalar, str] = {column: identifier(name) for column, name in scan.fields.items()}
    return ScalarPrinter(names.__getitem__)(scalar)
