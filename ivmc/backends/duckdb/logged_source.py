"""Presents a source as views in a database read it: through its log, where a position is the number of a step."""

from __future__ import annotations

from contextlib import suppress

from ivmc.backends.duckdb.capture.base import Capture
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.drift import Drift, DriftError
from ivmc.backends.duckdb.logs import Logs
from ivmc.errors import AbortedError, Error
from ivmc.sources.base import ChangeSet, Source
from ivmc.sql.quoting import qualified


class Unlogged:
    """Counts the changes that the next capture would log, without writing. Each source is looked at once."""

    def __init__(self, logs: Logs, drift: Drift) -> None:
        self._logs, self._drift = logs, drift
        self._found: dict[str, int | Error | None] = {}

    def look_at_all(self) -> None:
        """Settle at once the sources that need no statement of their own."""
        logs, catalog, session = self._logs, self._logs.catalog, self._logs.session
        if session.joins_transaction:  # which a table that cannot be read would abort
            return
        with suppress(Error), session.transaction(commit=False):
            intact = [key for key in catalog.sources if not self._drift.of_source(key)]
            settled = {*logs.unchanged(intact), *(key for key in intact if catalog.capture(key).is_pipeline)}
            for key in settled:
                logs.assume_unchanged(key, has_written=False)
            self._found |= dict.fromkeys(settled, 0)

    def count(self, capture: Capture) -> int | None:
        if capture.key not in self._found:
            try:
                self._found[capture.key] = self._look(capture)
            except DriftError as error:
                self._found[capture.key] = Error(next(iter(error.reasons.values()), ""))
            except AbortedError:
                raise
            except Error as error:
                self._found[capture.key] = error
        if isinstance(found := self._found[capture.key], Error):
            raise found
        return found

    def _look(self, capture: Capture) -> int | None:
        logs, session = self._logs, self._logs.session
        if capture.reads_outside and session.joins_transaction:  # a file that cannot be read would abort that
            return None
        with session.transaction(commit=False), session.surviving_errors():
            if drift := self._drift.of_source(capture.key):
                raise Error(drift)
            if logs.is_suspended(capture.key) or capture.has_lapsed(logs.catalog.objects):
                return None
            logs.pending(capture.key, 0)
            with logs.reading(capture.key):
                return capture.count_unlogged(logs.executor)


class LoggedSource(Source[str]):
    """Each part of this source is a query for the captured columns and a weight."""

    def __init__(self, logs: Logs, capture: Capture, unlogged: Unlogged | None = None) -> None:
        """With `unlogged`, the changes that have yet to be captured are counted too."""
        self._logs, self._capture, self._unlogged = logs, capture, unlogged
        self.is_data = capture.is_data
        self._needs_audit = capture.needs_audit(logs.session)

    @property
    def columns(self) -> object:
        return self._capture.log.fields

    @property
    def rows(self) -> int:
        return self._capture.rows(self._logs.catalog.objects)

    @property
    def position(self) -> int:
        return self._logs.catalog.step

    def changes(self, since: int) -> ChangeSet[str]:
        key, log = self._capture.key, self._capture.log
        unlogged = self._unlogged.count(self._capture) if self._unlogged else 0
        if unlogged is None or since < self._logs.catalog.source_states[key]["complete_after"]:
            return ChangeSet([], None)
        logged = self._logs.pending(key, since)
        unread = f" WHERE _step IS NULL OR _step > {since}" if self._logs.has_passed_rows(key, since) else ""
        query = f"SELECT {log.names('_weight')} FROM {log.table}{unread}"
        return ChangeSet([query] if logged else [], logged + unlogged)

    def snapshot(self) -> list[str]:
        return [self._capture.log.read(qualified(self._capture.contents()), "1")]

    def committed(self, position: int) -> None:
        """Audit new triggers, which only a later transaction can do. If this fails, the next refresh does it."""
        if not self._needs_audit:
            return
        with suppress(Error), self._logs.session.transaction():
            logs = Logs(DatabaseCatalog(self._logs.session))
            if self._capture.key in logs.catalog.sources:
                logs.catalog.begin_step()
                logs.find(self._capture.key)
                logs.end_step()
