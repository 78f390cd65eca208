"""Captures the sources of one refresh. A source is captured only while some view that steps reads it."""

from __future__ import annotations

import time
from collections.abc import Collection, Container, Sequence

import duckdb

from ivmc.backends.duckdb.advice import option_for
from ivmc.backends.duckdb.attempts import RetryState
from ivmc.backends.duckdb.capture.base import Capture, Suspendable
from ivmc.backends.duckdb.logs import COSTLY_DELETES, Logs
from ivmc.errors import StartOverError
from ivmc.runtime import policy
from ivmc.runtime.records import source_keys

_SMALL = 50_000  # source rows
_LONG_STEP = 40  # statements


def negligible_seconds(source_rows: int, statements: int = 0) -> float:
    """Return the time below which a refresh never counts as slow. A short step over small tables is slow by noise."""
    return 0.5 if source_rows < _SMALL and statements < _LONG_STEP else 0.03


class Capturing:
    def __init__(
        self, logs: Logs, views: Sequence[str], mode: str, retry: RetryState, rebuilt: Collection[str]
    ) -> None:
        """The `rebuilt` views have just been rebuilt by a repair, in this transaction."""
        self.logs, self.retry, self.rebuilt, self.started_at = logs, retry, rebuilt, time.perf_counter()
        self._catalog, self._views, self._mode = logs.catalog, views, mode
        self._keys = list(dict.fromkeys(source for key in views for source in source_keys(logs.catalog.views[key])))
        self._queries: dict[str, float] = {}  # by source: the seconds of the queries of the views that step on it
        self._deferred: set[str] = set()  # sources whose log was only counted, and stays as it is
        self.too_costly: set[str] = set()  # views whose changes were not found, because that would have cost too much
        self.notes: dict[str, str] = {}  # by source

    def run(self, captured: Container[str], has_written: bool) -> None:
        """Fill the logs. The `captured` sources were a moment ago, and nothing in the database was written since."""
        if self._is_idle_after(captured):
            return
        unchanged = self._unchanged(captured)
        for key in self._keys:
            if key in unchanged:
                self.logs.assume_unchanged(key, has_written)
            else:
                self._capture(self._catalog.capture(key), has_written)

    def _unchanged(self, captured: Container[str]) -> Collection[str]:
        """Ask all small tables at once. If that fails, the next attempt finds out which of them is to blame."""
        if (
            self._mode == "full"
            or self.retry.reads_singly
            or self.retry.unreadable
            or self.logs.session.joins_transaction
        ):
            return ()
        tables = (key for key in self._keys if self._catalog.capture(key).is_in_database)
        known = {key for key in tables if key in captured and self._is_compared(key)}
        try:
            return known | self.logs.unchanged(key for key in self._keys if key not in known)
        except duckdb.Error as error:
            self.retry.reads_singly = True
            raise StartOverError from error

    def _is_compared(self, key: str) -> bool:
        return isinstance(self._catalog.capture(key), Suspendable) and not self.logs.is_suspended(key)

    def _is_idle_after(self, captured: Container[str]) -> bool:
        catalog = self._catalog
        if not any(key in captured for key in self._keys) or self._mode == "full":
            return False
        if not all(key in captured or catalog.capture(key).is_pipeline for key in self._keys):
            return False
        for key in self._views:
            state = catalog.states[key]
            pending = (self.logs.pending(source, state["cursor"]) for source in source_keys(catalog.views[key]))
            if state["parked"] or state["stale"] or any(pending):
                return False
        return True

    def _capture(self, capture: Capture, has_written: bool) -> None:
        """Capture one source's changes. A log that has no rows is skipped, unless this transaction has written."""
        logs, key, objects = self.logs, capture.key, self._catalog.objects
        logged = entry.rows if (entry := objects.own(capture.log.name)) else 0
        if key in self.retry.unreadable:
            logs.abandon(key, f"the changes to {capture.label} could not be captured")
        elif logs.is_suspended(key):
            logs.look_while_suspended(key)
        elif capture.has_lapsed(objects):
            logs.abandon(key, f"{capture.label} was replaced")
        elif isinstance(capture, Suspendable):
            self._compare(capture)
        elif self._may_defer(capture, logged) and logs.defer_truncation(key):
            self._deferred.add(key)
        elif capture.is_polled or has_written or logged:
            logs.find(key)
        else:
            logs.assume_empty(key)

    def _may_defer(self, capture: Capture, logged: int) -> bool:
        """Tell whether a log that triggers fill is large, and no view needs its rows."""
        is_large = logged >= COSTLY_DELETES.start and not capture.is_polled and not capture.is_pipeline
        is_needed = self._catalog.stepping_readers(capture.key) or self._frozen_readers(capture.key)
        return is_large and self._mode == "auto" and not is_needed

    def _compare(self, capture: Suspendable) -> None:
        """Compare a source with its snapshot, unless that would cost more than its readers' queries."""
        logs, key = self.logs, capture.key
        readers = self._catalog.stepping_readers(key)
        if self._mode == "full" and not all(reader in self.rebuilt for reader in readers):
            continuing = [reader for reader in readers if reader not in self._views or reader in self.rebuilt]
            logs.resume(key, [*continuing, *self._frozen_readers(key)])
            return
        is_auto = self._mode == "auto" and not any(reader in self.rebuilt for reader in readers)
        is_auto = is_auto and not self._frozen_readers(key)
        queries, least, negligible = self._queries_of(key), capture.least_seconds(), negligible_seconds(logs.size(key))
        if is_auto and policy.is_loss(least, queries, negligible):
            with logs.reading(key):  # parked views fill their tables by position
                capture.check_columns(logs.executor)
            scan = f"finding the changes to {capture.label} takes about {least:.2g} s"
            logs.abandon(key, f"{scan}, and recomputing what reads it {queries:.2g} s")
            self.too_costly.update(readers)
            return
        found = logs.find(key, max(queries, negligible) if is_auto else None)
        if found.has_broken_promise:
            self.notes[key] = f"{option_for(self._catalog, capture, 'diff')} needs no promise"
        self.too_costly.update(readers if found.is_over_budget else ())

    def _frozen_readers(self, source: str) -> list[str]:
        """A frozen view needs its changes at any cost, even if it does not step: they show how far a purge has come."""
        return [reader for reader in self._catalog.readers(source) if "frozen" in self._catalog.states[reader]]

    def resume(self, sources: Sequence[str]) -> None:
        """Capture these sources again, for a view that is about to be rebuilt."""
        for key in sources:
            if self.logs.is_suspended(key):
                self.logs.resume(key)
            elif key in self._deferred:  # or the log's rows would be taken for new ones
                self._deferred.remove(key)
                self.logs.find(key)

    def suspend_unread_sources(self) -> None:
        for key in self._keys:
            if self._is_compared(key) and not self._catalog.stepping_readers(key) and not self._frozen_readers(key):
                self.logs.suspend(key)

    def shares_of(self, view: str) -> dict[str, float]:
        """Return a view's share of the capture time. Each source's time is split by its readers' query times."""
        own = max(self._query_seconds(view), 1e-9)
        sources = source_keys(self._catalog.views[view])
        return {key: self.logs.seconds[key] * own / max(own, self._queries_of(key)) for key in sources}

    def _queries_of(self, source: str) -> float:
        if source not in self._queries:
            self._queries[source] = sum(map(self._query_seconds, self._catalog.stepping_readers(source)))
        return self._queries[source]

    def _query_seconds(self, view: str) -> float:
        rows = sum(map(self.logs.size, source_keys(self._catalog.views[view])))
        return policy.query_seconds(self._catalog.states[view]["costs"], rows)
