"""Carries out the work on one view of a DuckDB database, in one refresh."""

from __future__ import annotations

import time

from ivmc.backends.duckdb.capturing import Capturing, negligible_seconds
from ivmc.backends.duckdb.deadline import OverrunError
from ivmc.backends.duckdb.freezer import Freezer
from ivmc.backends.duckdb.history import housekeeping_is_due
from ivmc.backends.duckdb.records import StoredView, has_hidden_order
from ivmc.backends.duckdb.runner import Runner, TableUse
from ivmc.errors import StartOverError
from ivmc.runtime.backend import Maintenance
from ivmc.runtime.failures import CannotStepError, TooCostlyError, overrun
from ivmc.runtime.records import source_keys
from ivmc.runtime.reports import Outcome
from ivmc.sql.template import CANNOT_RETRY, condition

_LARGE_SHARE = 0.01  # a step that changes more than this share of a source's rows also tidies its state


class DatabaseMaintenance(Maintenance):
    def __init__(self, capturing: Capturing, view: StoredView, mode: str, note: str) -> None:
        self._capturing, self._logs, self._retry = capturing, capturing.logs, capturing.retry
        self._catalog, self._view, self._note = capturing.logs.catalog, view, note
        self._key, self._sources, self._state = view["key"], source_keys(view), self._catalog.states[view["key"]]
        self._runner = Runner(
            self._logs, view, "always" if mode == "incremental" else "if it pays" if mode == "auto" else "never"
        )
        self._table_use: TableUse = "refill" if mode == "auto" else "replace"
        self._unreadable = [self._retry.unreadable[key] for key in self._sources if key in self._retry.unreadable]
        self.capture_shares = capturing.shares_of(self._key)
        self.can_rebuild = not self._unreadable
        self.can_recompute = not self._catalog.renamed_parents(view)  # DuckDB could not answer its query
        self._freezer = Freezer(self._runner, self._state["frozen"]) if "frozen" in self._state else None
        self._has_state = not self._state["parked"]

    def negligible_seconds(self, source_rows: int) -> float:
        return negligible_seconds(source_rows, self._view["statements"])

    def check(self) -> None:
        if self._unreadable:
            raise CannotStepError(str(self._unreadable[0]).partition("\n")[0])
        if self._key in self._retry.overruns:
            raise overrun(self._retry.overruns[self._key])
        if reason := self._state["stale"] or self._retry.rebuilds.get(self._key):
            raise (TooCostlyError if self._key in self._capturing.too_costly else CannotStepError)(reason)

    def purged_rows(self) -> int:
        return self._freezer.read_logs(self._state["cursor"]) if self._freezer else 0

    def step(self, deadline: float) -> bool:
        logs, cursor, session = self._logs, self._state["cursor"], self._catalog.session
        is_cautious = self._key in self._retry.cautious
        data = (key for key in self._sources if self._catalog.capture(key).is_data)
        is_large = any(logs.pending(key, cursor) > _LARGE_SHARE * logs.size(key) for key in data)
        logs.executor.assume(condition("housekeeping"), is_large or housekeeping_is_due(self._catalog.step))
        logs.executor.assume(CANNOT_RETRY, is_cautious or session.joins_transaction)
        # Only the optimizer moves filters ahead of expressions that fail. A prepared plan outlives a Python function.
        logs.executor.may_prepare = not is_cautious and not self._view["functions"]
        # An interrupt aborts the transaction, so a statement may run on for as long as redoing this refresh would take.
        may_interrupt = not (self._retry.overruns or session.joins_transaction or self._capturing.rebuilt)
        grace = time.perf_counter() - self._capturing.started_at if may_interrupt else float("inf")
        try:
            return self._runner.step(self._catalog.code(self._key), cursor, deadline, deadline + grace)
        except OverrunError as error:
            if not error.has_aborted:
                raise overrun(self._runner.seconds) from error
            self._retry.overruns[self._key] = self._runner.seconds
            raise StartOverError from error

    def rebuild(self) -> None:
        self._capturing.resume(self._sources)
        self._runner.rebuild(self._catalog.code(self._key))
        self._has_state = True

    def drop_state(self) -> None:
        self._catalog.drop_state(self._view)
        self._table_use, self._has_state = "replace once", False

    def recompute(self) -> float:
        code = self._catalog.code(self._key)
        if self._view["strategy"] == "recompute":
            return self._runner.rebuild(code)
        return self._runner.recompute(code, self._table_use)

    def finish(self) -> Outcome:
        logs = self._logs
        if self._freezer:
            self._freezer.finish(self._has_state)
        if self._runner.has_lost_delta:
            logs.invalidate(self._key, f"{self._view['label']} was recomputed")
            self._capturing.too_costly.update(self._catalog.readers(self._key))
        self._state.update({"cursor": self._catalog.step, "stale": ""})
        capturing = [timing for key in self._sources for timing in logs.timings.pop(key, ())]
        of_freezing = self._freezer.counts.notes() if self._freezer else []
        notes = filter(None, [*map(self._capturing.notes.get, self._sources), self._note, *of_freezing])
        return Outcome(
            *self._runner.counts, logs.executor.take_timings(), capturing, list(notes), has_hidden_order(self._view)
        )
