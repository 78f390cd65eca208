"""Runs the statements of one view: a step, a rebuild, or its plain query."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import duckdb

from ivmc.backends.duckdb.deadline import OverrunError, interrupting
from ivmc.backends.duckdb.drift import require_its_own_files
from ivmc.backends.duckdb.failures import StatementError, Work
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.records import Code, Delta, StoredView, for_its_query, rows_table
from ivmc.runtime.records import source_keys
from ivmc.sql.quoting import own
from ivmc.sql.template import HAS_READ_ROWS, VARIABLE_CURSOR, Statement, render

logger = logging.getLogger("ivmc")

# So many rows are compared with the earlier result even if only a report needs their net changes.
_LARGEST_COMPARED, _LARGEST_COMPARED_IF_PARKED = 100_000, 10_000
_SECONDS_PER_ROW, _SECONDS_PER_VALUE = 100e-9, 30e-9  # what comparing costs

# What becomes of the table of a view's rows. Parking replaces it once, to drop the state in it, and then refills it.
TableUse = Literal["replace", "replace once", "refill"]


@dataclass
class Runner:
    logs: Logs
    view: StoredView
    compares_for_children: Literal["always", "if it pays", "never"]  # for a large result that is replaced

    def __post_init__(self) -> None:
        self._executor, self._session, self._catalog = self.logs.executor, self.logs.session, self.logs.catalog
        self._start = time.perf_counter()
        self.counts = (0, 0)  # the rows added and removed
        self.has_lost_delta = False

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def step(self, code: Code, cursor: int, deadline: float, interrupt_at: float) -> bool:
        """Apply the changes. Return false if they all cancelled, being to other columns or undone.

        The deadline is checked between statements. One that still runs at `interrupt_at` is interrupted.
        """
        executor, read = self._executor, source_keys(self.view)
        try:
            with self._session.view_settings(self.view["definition"], rebinds=False), executor.scope():
                self._open_sources()
                self._advance_arrangements(code)
                executor.keep_tables(code["step"]["statements"])
                self._read_from(cursor, read)
                with interrupting(self._session.con, interrupt_at):
                    self._run_within(code["step"]["statements"], deadline)
                    self._pass_on(code["step"])
                may_cancel = self.counts == (0, 0) and self.logs.may_cancel(read, cursor)
                return not may_cancel or bool(executor.run_all(code["uncancelled"]))
        except duckdb.Error as error:
            raise StatementError(self.view, "step", error) from error

    def open_logs(self, cursor: int) -> None:
        """Let statements read the view's sources and its unread changes, until the executor's scope ends."""
        self._open_sources()
        self._read_from(cursor, source_keys(self.view))

    def take_back(self, delta: Delta) -> None:
        """Apply a delta that undoes a part of what the refresh has done to the view's rows."""
        added, removed = self.counts
        self._executor.run_all(delta["statements"])
        self._pass_on(delta)
        self.counts = max(0, added - self.counts[1]), max(0, removed - self.counts[0])

    def _open_sources(self) -> None:
        for key in source_keys(self.view):
            self._catalog.capture(key).open(self._executor)

    def _read_from(self, cursor: int, sources: Sequence[str]) -> None:
        for source in sources:
            self.logs.pending(source, cursor)
        self._executor.assume(HAS_READ_ROWS, self.logs.has_read_rows(sources))
        if self.logs.has_read_rows(sources):
            self._executor.set_variable(VARIABLE_CURSOR, cursor)

    def _advance_arrangements(self, code: Code) -> None:
        """The first view that needs a shared arrangement brings it up to date."""
        for name, arrangement in code["arrangements"].items():
            cursors = self._catalog.source_states[arrangement["source"]]["arrangements"]
            if cursors[name] < self._catalog.step:
                with self._executor.scope():
                    self._read_from(cursors[name], [arrangement["source"]])
                    self._executor.keep_tables(arrangement["step"])
                    self._executor.run_all(arrangement["step"])
                cursors[name] = self._catalog.step

    def _run_within(self, statements: Sequence[Statement], deadline: float) -> None:
        for statement in statements:
            if time.perf_counter() > deadline:
                raise OverrunError(has_aborted=False)
            if self._executor.run(statement) is not None and statement["writes"] == rows_table(self.view):
                deadline = math.inf  # a rebuild would no longer know the old rows

    def rebuild(self, code: Code, has_rows: bool = True, interrupt_at: float = math.inf) -> float:
        """Build all the view's tables, and return the seconds. With `has_rows`, compare with the earlier result."""
        work: Work = "query" if self.view["strategy"] == "recompute" else "rebuild"
        if work == "query":
            require_its_own_files(self.view)
        build = []
        for name, arrangement in code["arrangements"].items():
            self._catalog.source_states[arrangement["source"]]["arrangements"][name] = self._catalog.step
            build += arrangement["build"]
        most_compared = _LARGEST_COMPARED if has_rows else None
        return self._replace_rows(code, [*build, *code["build"]], work, most_compared, interrupt_at=interrupt_at)

    def recompute(self, code: Code, table: TableUse) -> float:
        """Fill only the table of the view's rows, by the plain query. Return the seconds that this took."""
        # An INSERT casts in silence, and only what lies in the database cannot change its types unseen.
        reads_outside = any(self._catalog.capture(key).reads_outside for key in source_keys(self.view))
        table = "replace" if reads_outside or self.view["functions"] else table
        return self._replace_rows(code, [code["recompute"]], "query", _LARGEST_COMPARED_IF_PARKED, table)

    def _replace_rows(
        self,
        code: Code,
        build: Sequence[Statement],
        work: Work,
        most_compared: int | None,
        table: TableUse = "replace",
        interrupt_at: float = math.inf,
    ) -> float:
        session, executor, key = self._session, self._executor, self.view["key"]
        try:
            settings = session.view_settings(self.view["definition"], rebinds=False)
            if work == "query":
                settings = for_its_query(session, self.view, reads_files=table == "replace")
            with settings, executor.scope():
                if work != "query":
                    self._open_sources()
                count = f"SELECT count(*) FROM {own(rows_table(self.view))}"
                before = 0 if most_compared is None else session.prepared_rows(count)[0][0]
                table = table if before <= _LARGEST_COMPARED_IF_PARKED else "replace"
                build = code["refill"] if table == "refill" else build
                self._plan_ahead(code, table)
                is_needed = self._catalog.has_consumers(key) or self._children_gain(before)
                compares = most_compared is not None and (is_needed or before <= most_compared)
                if compares:
                    executor.run(code["remember"])
                start = time.perf_counter()
                with interrupting(session.con, interrupt_at):
                    for number, statement in enumerate(build, 1):
                        if work == "rebuild":
                            logger.info("building %s, table %d of %d", self.view["label"], number, len(build))
                        executor.run(statement)
                seconds = time.perf_counter() - start
                if compares:
                    executor.run_all(code["compare"]["statements"])
                    self._pass_on(code["compare"])
                else:
                    self.counts, self.has_lost_delta = (session.value(count), before), self._is_read
                return seconds
        except duckdb.Error as error:
            raise StatementError(self.view, work, error) from error

    def _children_gain(self, rows: int) -> bool:
        """Tell whether to find the net changes of so many rows, without which all below the view is computed again."""
        catalog, key = self._catalog, self.view["key"]
        if not self._is_read or self.compares_for_children != "if it pays":
            return self._is_read and self.compares_for_children == "always"
        below = (catalog.states[one] for one in catalog.with_dependents(catalog.stepping_readers(key)))
        saved = sum(state["costs"]["query_seconds"] for state in below if not state["parked"])
        return saved > rows * (_SECONDS_PER_ROW + _SECONDS_PER_VALUE * len(self.view["output"]["fields"]))

    def _plan_ahead(self, code: Code, table: TableUse) -> None:
        """Replacing a table changes DuckDB's catalog, which invalidates the prepared statements."""
        if not (prepared := self._session.prepared):
            return
        if table == "replace":
            prepared.forget()
            return
        if table == "replace once":
            prepared.prepare_again()
            self._session.request_prepared(render(code["refill"][0]["sql"]) or "")
        self._executor.keep_tables([code["remember"], *code["compare"]["statements"]])

    @property
    def _is_read(self) -> bool:
        return self.view["key"] in self._catalog.sources

    def _pass_on(self, delta: Delta) -> None:
        self.counts = (self._executor.run_all(delta["count"]) or [(0, 0)])[0]
        if self._is_read and self._executor.run_all(delta["publish"]):
            self.logs.survey_later(self.view["key"])
