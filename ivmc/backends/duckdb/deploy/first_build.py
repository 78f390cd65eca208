"""Runs the plain query of a view that is built: to limit the time, and to catch a rule that gives other rows."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import duckdb

from ivmc.backends.duckdb.deploy.compiler import Compiled
from ivmc.backends.duckdb.failures import StatementError
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.records import for_its_query, rows_table, whole_view
from ivmc.compiler.ir.determinism import Certainty, Determinism
from ivmc.runtime.records import path_of, source_keys
from ivmc.sql.differences import agree, columns_of
from ivmc.sql.quoting import own, qualified

DISAGREES = "its incremental plan gave other rows than its query, which is a bug in ivmc; please report it"

_MANY_ROWS = 1_000_000  # a larger result is not stored a second time, which would take as much space again
_TIMES_THE_QUERY, _LEAST_SECONDS, _SECONDS_PER_ROW = 10, 5, 1e-6  # a build's budget; a row counts once for each table
_EXPECTED = "temp._ivmc_expected"


class Checked(NamedTuple):
    query_seconds: float  # what a refresh has to beat
    is_right: bool  # as far as can be told


def budget(logs: Logs, done: Compiled) -> float:
    """Return the seconds after which a build has run away. They are generous, since a slow one is needed only once."""
    session, view = logs.session, done.view
    if view["strategy"] == "recompute":
        return math.inf
    start = time.perf_counter()
    try:
        with for_its_query(session, view):
            counts = f"SELECT count(*), count(COLUMNS(*)) FROM ({whole_view(view, done.code, done.code['query'])})"
            [(rows, *_)] = session.rows(counts, recurs=False)
    except duckdb.Error as error:
        raise StatementError(view, "query", error) from error
    written = len(view["tables"]) * (rows + sum(view["planned_rows"].values()))
    allowed: float = _TIMES_THE_QUERY * (time.perf_counter() - start) + _LEAST_SECONDS + _SECONDS_PER_ROW * written
    return allowed * (10 if session.joins_transaction else 1)  # there, an interrupt would abort the user's work


def check(logs: Logs, done: Compiled, build_seconds: float) -> Checked:
    session, view = logs.session, done.view
    if view["strategy"] == "recompute":
        return Checked(build_seconds, is_right=True)
    outside = [key for key in source_keys(view) if logs.catalog.capture(key).reads_outside]
    rows = session.value(f"SELECT count(*) FROM {own(rows_table(view))}")
    expected = query = f"({whole_view(view, done.code, done.code['query'])})"
    # The view may have been built from a snapshot of files, which is far faster to read than they are.
    seconds = build_seconds / len(view["tables"]) / 1.5 + sum(logs.seconds[key] for key in outside)
    try:
        with for_its_query(session, view):
            if rows <= _MANY_ROWS:
                start = time.perf_counter()
                session.run_once(f"CREATE TEMP TABLE {_EXPECTED} AS FROM {query}")
                expected, seconds = _EXPECTED, time.perf_counter() - start
            is_right = _is_right(logs, done, expected, query, rows)
            session.run(f"DROP TABLE IF EXISTS {_EXPECTED}")
    except duckdb.Error as error:
        raise StatementError(view, "query", error) from error
    return Checked(seconds, is_right or any(_has_changed(logs, key) for key in outside))


def _is_right(logs: Logs, done: Compiled, expected: str, query: str, rows: int) -> bool:
    """Compare the view with the query's rows, leaving out whatever two right answers can differ in."""
    session, bound = logs.session, done.passes[0][1]
    stored = qualified(session.full_path(path_of(done.view)))
    types = list(columns_of(session, stored).values())

    def same(one: str, other: str, determinism: Determinism) -> bool:
        certain = (determinism.of(column) < Certainty.OPEN for column in bound.columns)
        compared = [type_ if is_certain else None for type_, is_certain in zip(types, certain, strict=False)]
        return agree(session, one, other, compared, rows)

    plain = Determinism(bound)
    if same(stored, expected, plain):
        return True
    if not plain.has_open_rows:
        return not same(expected, query, plain)  # a query that disagrees with itself, as a Python function can make it
    lowered, lowered_query = Determinism(bound, is_lowered=True), done.code["lowered_query"]
    if lowered.has_open_rows or not lowered_query:
        return True
    return same(stored, f"({whole_view(done.view, done.code, lowered_query)})", lowered)


def _has_changed(logs: Logs, key: str) -> bool:
    """Tell whether an external source has unlogged changes, which a query that ran after the build may have seen."""
    with logs.reading(key) as capture:
        return capture.count_unlogged(logs.executor) != 0
