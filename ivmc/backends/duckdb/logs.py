"""Fills, summarizes and truncates the logs of the sources during one step."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import duckdb

from ivmc.backends.duckdb.capture.base import Capture, ColumnsChangedError, Found, Suspendable, UnreadableError
from ivmc.backends.duckdb.capture.log import BATCH, Batch, log_of
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.drift import LARGE, DriftError
from ivmc.backends.duckdb.executor import Executor
from ivmc.backends.duckdb.failures import CaptureError
from ivmc.errors import Error, brief
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.reports import Timing
from ivmc.sources.stores import mount
from ivmc.sql.messages import error_class
from ivmc.sql.quoting import SCHEMA, literal
from ivmc.sql.template import condition

# DuckDB writes each deleted row to the WAL, until that would pass 16 MiB. Deleting more rows costs a tenth as much.
COSTLY_DELETES = range(250_000, 2_200_000)
_ROW_GROUP = 122_880


class Logs:
    def __init__(self, catalog: DatabaseCatalog, uses_prepared: bool = False) -> None:
        self.catalog, self.session = catalog, catalog.session
        self.executor = Executor(self.session, self._rows_of if uses_prepared else None)
        if uses_prepared and self.session.prepared:
            is_large = any(self.size(key) >= LARGE for key in catalog.sources)
            self.session.prepared.begin_step(catalog.definitions, catalog.objects.temporary, is_large)
        self.batches: dict[str, list[Batch]] = {}
        self.seconds: defaultdict[str, float] = defaultdict(float)  # spent on capture in this step, by source
        self.timings: defaultdict[str, list[Timing]] = defaultdict(list)
        self._unsurveyed: list[str] = []

    @contextmanager
    def reading(self, key: str) -> Iterator[Capture]:
        """Give a source's capture under the settings that it reads with, and time it and translate its errors."""
        catalog, capture, start = self.catalog, self.catalog.capture(key), time.perf_counter()
        earlier = self.executor.take_timings()
        try:
            mount(self.session, capture.source["files"])
            with self.session.settings(self._settings_for(capture)), self.executor.scope():
                yield capture
        except ColumnsChangedError as error:
            raise DriftError(dict.fromkeys(catalog.readers(key), f"the columns of {capture.label} changed")) from error
        except UnreadableError as error:
            raise self._failure(capture, str(error), error.__cause__ or error) from error.__cause__
        except duckdb.Error as error:
            raise self._failure(capture, capture.label, error) from error
        self.seconds[key] += time.perf_counter() - start
        self.timings[key] += (*earlier, *self.executor.take_timings())

    def _settings_for(self, capture: Capture) -> dict[str, str]:
        """Capture compares names and values exactly, whatever the connection's default collation."""
        is_locked = self.session.setting("lock_configuration") == "true"
        exact = {} if is_locked else {"default_collation": ""}
        return exact | capture.source["settings"] | self.session.own_search_path()

    def _failure(self, capture: Capture, name: str, cause: BaseException) -> Error:
        readers = self.catalog.readers(capture.key)
        views = ", ".join(self.catalog.views[reader]["label"] for reader in readers)
        message = f"cannot read {name}{views and f', which feeds {views}'}: {brief(cause)}"
        if error_class(cause) is not Error or isinstance(cause, duckdb.InterruptException):
            return error_class(cause)(message)
        if isinstance(capture, Suspendable):
            return CaptureError(message, readers, capture.key)
        return ViewsError(message, readers)

    # Capturing

    def find(self, key: str, budget: float | None = None) -> Found:
        """Bring a log up to date. Readers whose log cannot be trusted are marked for a rebuild."""
        with self.reading(key) as capture:
            found = capture.find(self.executor, self.catalog.objects, budget)
        if found.batches is None:
            self.survey_later(key)
        else:
            self.batches[key] = found.batches
        if found.lost:
            self.invalidate(key, found.lost)
        if found.is_behind:
            self.suspend(key)
        return found

    def unchanged(self, keys: Iterable[str]) -> set[str]:
        """Find the small sources that have not changed, in one statement for all those with the same settings."""
        groups: defaultdict[tuple[tuple[str, str], ...], list[Capture]] = defaultdict(list)
        for capture in (self.catalog.capture(key) for key in keys if not self.is_suspended(key)):
            if capture.checksum_query():
                groups[tuple(self._settings_for(capture).items())].append(capture)
        found = set[str]()
        for settings, captures in (group for group in groups.items() if len(group[1]) > 1):
            queries = (f"SELECT {i}, * FROM ({one.checksum_query()})" for i, one in enumerate(captures))
            with self.session.settings(dict(settings)):
                rows = self.session.prepared_rows(" UNION ALL ".join(queries))
            found.update(captures[i].key for i, *checksum in rows if captures[i].is_unchanged(checksum))
        return found

    def assume_unchanged(self, key: str, has_written: bool) -> None:
        """Note that a capture has nothing to add. DuckDB's count of its log's rows misses this transaction's own."""
        entry = self.catalog.objects.own(log_of(key))
        (self.survey_later if has_written or (entry and entry.rows) else self.assume_empty)(key)

    def defer_truncation(self, key: str) -> bool:
        """Leave a log that no view needs, if its rows are cheaper to delete later. Return whether it was left."""
        state, rows = self.catalog.source_states[key], self.session.value(f"SELECT count(*) FROM {self._log(key)}")
        if rows not in COSTLY_DELETES:
            return False
        if rows != state["deferred_rows"]:
            state.update({"complete_after": self.catalog.step, "deferred_rows": rows})
        self.assume_empty(key)
        return True

    def invalidate(self, key: str, reason: str, readers: Iterable[str] | None = None) -> None:
        """Keep a source's readers from stepping, because its log lacks changes."""
        for reader in self.catalog.readers(key) if readers is None else readers:
            self.catalog.states[reader]["stale"] = self.catalog.states[reader]["stale"] or reason

    def is_suspended(self, key: str) -> bool:
        return self.catalog.source_states[key]["is_suspended"]

    def suspend(self, key: str) -> None:
        with self.reading(key) as capture:
            if isinstance(capture, Suspendable):
                capture.suspend(self.executor)
            else:
                capture.uninstall(self.executor, self.catalog.objects)
        self.catalog.source_states[key]["is_suspended"] = True

    def abandon(self, key: str, reason: str) -> None:
        """Suspend a capture without bringing its log up to date, and invalidate its readers."""
        self.invalidate(key, reason)
        # Parked views are about to read past the offset, so a source that returns to it has changed for them too.
        self.catalog.source_states[key]["complete_after"] = self.catalog.step + 1
        if not self.is_suspended(key):
            self.suspend(key)
        self.survey_later(key)

    def look_while_suspended(self, key: str) -> None:
        """Note whether the source may have changed, which is all that parked views need to know."""
        with self.reading(key) as capture:
            if not isinstance(capture, Suspendable) or capture.has_changed(self.executor):
                self.catalog.source_states[key]["complete_after"] = self.catalog.step
        self.assume_empty(key)

    def resume(self, key: str, others: Collection[str] = ()) -> None:
        """Install a capture again, from the source itself. The `others` are readers that continue from the log."""
        continues = bool(others) and not self.is_suspended(key) and not self.find(key).lost
        if continues:
            self.catalog.reload_objects()  # `find` may have put a view in the place of the snapshot's table
        with self.reading(key) as capture:
            capture.check_columns(self.executor)
            before = capture.fingerprint(self.executor, capture.log) if continues else {}
            capture.uninstall(self.executor, self.catalog.objects)
            capture.install(self.executor)
            if continues and not fingerprints_agree(before, capture.fingerprint(self.executor, capture.log)):
                self.invalidate(key, f"the snapshot of {capture.label} had missed a change", others)
        self.mark_installed(key)
        self.catalog.reload_objects()

    def mark_installed(self, key: str) -> None:
        """Record that a capture starts from the present rows. Parked views may not have seen those."""
        parked = (reader for reader in self.catalog.readers(key) if self.catalog.states[reader]["parked"])
        self.invalidate(key, f"the capture of {self.catalog.capture(key).label} was installed again", parked)
        state = self.catalog.source_states[key]
        state["is_suspended"] = False
        state["complete_after"] = min(state["complete_after"], self.catalog.step)  # `abandon` may have set it ahead
        self.survey_later(key)

    # The logs

    def survey_later(self, key: str) -> None:
        """Note a write to a log. All such logs are summarized in one statement, when the first is asked about."""
        self._unsurveyed.append(key)

    def assume_empty(self, key: str) -> None:
        self.batches[key] = []

    def _survey(self) -> None:
        keys, self._unsurveyed = [key for key in dict.fromkeys(self._unsurveyed) if key in self.catalog.sources], []
        if not keys:
            return
        queries = [f"SELECT {literal(key)}, {BATCH} FROM {self._log(key)}" for key in keys]
        rows = self.session.prepared_rows(" UNION ALL ".join(f"{q} HAVING count(*) > 0" for q in queries))
        if any(step is not None for _, step, *_ in rows):
            rows = self.session.prepared_rows(" UNION ALL ".join(f"{q} GROUP BY _step" for q in queries))
        for key in keys:
            self.batches[key] = [Batch(*batch) for source, *batch in rows if source == key]

    def _unread(self, key: str, cursor: int) -> list[Batch]:
        if key not in self.batches:
            self.survey_later(key)
        self._survey()
        return [batch for batch in self.batches[key] if batch.step is None or batch.step > cursor]

    def pending(self, key: str, cursor: int) -> int:
        """Count the rows that a reader has yet to read, and tell the executor if there are any, or retractions."""
        unread = self._unread(key, cursor)
        rows = sum(batch.rows for batch in unread)
        self.executor.assume(condition("changed", key), rows > 0)
        self.executor.assume(condition("retracts", key), any(batch.retracts for batch in unread))
        return rows

    def may_cancel(self, keys: Iterable[str], cursor: int) -> bool:
        return not any(sum(batch.growth for batch in self._unread(key, cursor)) for key in keys)

    def has_passed_rows(self, key: str, cursor: int) -> bool:
        """Tell whether a log still holds rows that a reader has passed."""
        return len(self._unread(key, cursor)) < len(self.batches[key])

    def has_read_rows(self, keys: Iterable[str]) -> bool:
        batches = (batch for key in keys for batch in self.batches[key])
        return any(batch.step is not None or batch.rows < batch.entries for batch in batches)

    def size(self, key: str) -> int:
        """Estimate a source's rows. A view that waits for its repair may read a source that is gone."""
        return self.catalog.capture(key).rows(self.catalog.objects) if key in self.catalog.sources else 0

    def _rows_of(self, path: Sequence[str]) -> float:
        """Estimate a table's rows. DuckDB's own count of a log still includes those that have been deleted."""
        objects = self.catalog.objects
        for key, batches in self.batches.items():
            if tuple(path) == (SCHEMA, log_of(key)):
                return sum(batch.entries for batch in batches)
        return entry.rows if (entry := objects.tables.get(objects.name(path))) else math.inf

    def end_step(self) -> None:
        """Delete the log rows that every reader has passed, give the rest this step's number, and save the catalog."""
        self._survey()
        for key in [key for key in self.batches if key in self.catalog.sources]:
            if self.batches[key]:
                self._truncate(key, self.batches[key])
            self.catalog.capture(key).end_step(self.executor, self.catalog.objects)
        self.catalog.save()

    def _truncate(self, key: str, batches: list[Batch]) -> None:
        step, state = self.catalog.step, self.catalog.source_states[key]
        passed = min(self.catalog.cursors(key), default=step)
        changes = [batch.step or step for batch in batches if batch.rows]
        state["complete_after"] = max([state["complete_after"], *(one for one in changes if one <= passed)])
        state["deferred_rows"] = 0
        if max(changes, default=0) <= passed or passed >= step:
            self.executor.rows(f"DELETE FROM {self._log(key)}", reads=[[SCHEMA, log_of(key)]])
            self.assume_empty(key)
            return
        if any(batch.step is not None and batch.step <= passed for batch in batches):
            self.delete_read_rows(key)
        if any(batch.step is None for batch in batches):
            self.seal(key)

    def delete_read_rows(self, key: str) -> None:
        """Delete the rows of earlier steps that every reader has passed."""
        state, passed = self.catalog.source_states[key], min(self.catalog.cursors(key), default=self.catalog.step)
        self._with_step(key, f"DELETE FROM {self._log(key)} WHERE _step <= ", passed)
        state["complete_after"] = max(state["complete_after"], passed)
        if key in self.batches:
            self.batches[key] = [one for one in self.batches[key] if one.step is None or one.step > passed]

    def seal(self, key: str) -> None:
        """Give this step's number to the rows that no step has seen before."""
        self._with_step(key, f"UPDATE {self._log(key)} SET _step = ", self.catalog.step, " WHERE _step IS NULL")

    def _with_step(self, key: str, start: str, step: int, end: str = "") -> None:
        """Run a statement on a log. A large one needs the optimizer, to skip the row groups of other steps."""
        entry = self.catalog.objects.own(log_of(key))
        if entry and entry.rows <= _ROW_GROUP:
            self.session.prepared_call(lambda number: f"{start}CAST({number} AS BIGINT){end}", str(step))
        else:
            self.session.run_once(f"{start}{step}{end}")

    def _log(self, key: str) -> str:
        return self.catalog.capture(key).log.table


def fingerprints_agree(one: dict[str, object], other: dict[str, object]) -> bool:
    """Tell whether two fingerprints of a source are equal in all the keys that both have."""
    return all(one[name] == other[name] for name in one.keys() & other.keys())
