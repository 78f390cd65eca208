"""The work on one view on Spark: a step, a rebuild, or its plain query."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ivmc.backends.spark.cluster import SparkError
from ivmc.backends.spark.compiler import compiled_record
from ivmc.backends.spark.driver import Operation
from ivmc.backends.spark.executor import Executor
from ivmc.backends.spark.feeds.base import ViewFeed
from ivmc.backends.spark.files import row_count
from ivmc.backends.spark.freezer import Freezer
from ivmc.backends.spark.frozen_table import FrozenTable
from ivmc.backends.spark.reading import FEW_ROWS, stored_fields
from ivmc.backends.spark.records import Mark, StoredView
from ivmc.errors import NoRuleError
from ivmc.runtime.backend import Maintenance
from ivmc.runtime.failures import CannotStepError
from ivmc.runtime.records import new_costs
from ivmc.runtime.reports import Outcome

_QUERY_SHARE = 0.7  # of a rebuild's time, until the plain query has been timed
_LONG_REBUILD = 30  # seconds


class SparkMaintenance(Maintenance):
    def __init__(self, operation: Operation, key: str, before: StoredView | None = None) -> None:
        """Bind the view again, and put its record as it is now in the commit log.

        A deployment passes the view as it was `before`, once it has dealt with any loss of frozen rows.
        """
        self._operation, self._drafts, self._log = operation, operation.drafts, operation.log
        old, self._state = self._log.views[key], self._log.states[key]
        self._circuit = operation.circuit(old)
        self._view = self._log.views[key] = compiled_record(old, self._circuit, self._log.views)
        self._is_recompiled = old["fingerprint"] != self._circuit.fingerprint
        self._has_other_columns = old["columns"] != self._view["columns"]
        self._executor = Executor(operation, self._circuit)
        self._feeds = self._executor.feeds
        self._rows_before = row_count(self._drafts.table(old["folder"]).files)
        self._rows_removed = 0
        self._tables = list(self._state["tables"])
        self._has_captured, self._has_state = False, not self._state["parked"]
        self._has_refilled_frozen = False
        self._freezer = self._start_freezing(FrozenTable(operation, old, self._circuit, before), bool(before))

    def _start_freezing(self, table: FrozenTable, is_checked: bool) -> Freezer | None:
        frozen = self._circuit.frozen
        is_usable = not self._is_recompiled and (not frozen or table.intact_files(frozen.table.path[-1]) is not None)
        if not is_usable and not is_checked:
            table.refuse_loss()
        if not frozen:
            self._state.pop("frozen", None)
            return None
        freezer = Freezer(self._executor, self._circuit, frozen, table, self._state)
        (freezer.begin if is_usable else freezer.fill)()
        self._has_refilled_frozen = not is_usable
        return freezer

    def negligible_seconds(self, source_rows: int) -> float:
        """Over few rows, the fixed cost of each job hides all else."""
        return math.inf if source_rows < FEW_ROWS else 0

    def check(self) -> None:
        if self._is_recompiled or self._state["positions"].keys() != self._feeds.keys():
            raise CannotStepError("a source's columns have changed, or ivmc has been upgraded")
        if self._has_refilled_frozen:
            raise CannotStepError("something else has written to the table of its frozen rows")
        fields = stored_fields(self._circuit)
        for table, stored in self._state["tables"].items():
            draft = self._drafts.table(table)
            if draft.snapshot["token"] != stored["token"] or not draft.base.fits(fields[table]):
                raise CannotStepError(f"something else has written to {self._drafts.folder.path(table)}")

    def purged_rows(self) -> int:
        if not self._freezer:
            return 0
        with self._stepping():
            return self._freezer.read_logs()

    def step(self, deadline: float) -> bool:
        with self._stepping():
            self._executor.step(deadline)
        self._rows_removed = self._executor.rows_removed
        return True

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """A step can fail where the query does not, such as on a row that cancels, so a failure asks for a rebuild."""
        try:
            with self._drafts.savepoint():
                for one in () if self._has_captured else self._circuit.inputs:
                    key, fields = one["source"]["key"], {field["name"]: field["type"] for field in one["fields"]}
                    self._executor.capture(key, fields, self._feeds[key].changes(self._state["positions"][key]).parts)
                self._has_captured = True
                yield
        except (SparkError, NoRuleError) as error:
            if self._log.has_moved():
                raise
            raise CannotStepError(f"its step failed: {error}") from error

    def rebuild(self) -> None:
        seconds = _timed(self._executor.build)
        rows = self._executor.source_rows
        self._rows_removed, self._tables = self._rows_before, list(stored_fields(self._circuit))
        self._has_state = True
        if self._is_recompiled:
            self._state["costs"] = new_costs(self._time_query(seconds, rows), rows, seconds)

    def _time_query(self, rebuild: float, source_rows: int) -> float:
        """A short rebuild says little about the query, because much of it may have been Spark warming up."""
        if source_rows < FEW_ROWS or rebuild > _LONG_REBUILD:
            return _QUERY_SHARE * rebuild
        with self._drafts.savepoint(is_trial=True):
            return _timed(Executor(self._operation, self._circuit).recompute)

    def drop_state(self) -> None:
        """The commit drops the tables that no view lists, and `recompute` lists only those of its rows."""

    def recompute(self) -> float:
        self._rows_removed, self._has_state = self._rows_before, False
        self._tables = [table.path[-1] for table in self._circuit.sorted_by if not self._circuit.is_weighted(table)]
        return _timed(self._executor.recompute)

    def finish(self) -> Outcome:
        state = self._state
        if self._freezer:
            self._freezer.finish(self._has_state)
        state["positions"] = {source: feed.position for source, feed in self._feeds.items()}
        state["tables"] = {table: self._drafts.table(table).snapshot for table in self._tables}
        if self._has_other_columns:
            self._log.invalidate_consumers(self._view["key"])
            state["marks"] = []
        position = ViewFeed(self._drafts, self._view).position
        if state["marks"] and state["marks"][-1]["position"] != position:
            state["marks"].append(Mark(step=self._log.step, position=position))
        added = state["tables"][self._view["folder"]]["rows"] - self._rows_before + self._rows_removed
        if not self._freezer:
            return Outcome(added, self._rows_removed, self._executor.timings)
        restored = min(self._freezer.counts.kept, added, self._rows_removed)
        notes = self._freezer.counts.notes()
        return Outcome(added - restored, self._rows_removed - restored, self._executor.timings, notes=notes)


def _timed(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
