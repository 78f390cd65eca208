"""A transaction on a DuckDB database. The compiler is imported late, so that a refresh starts quickly."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ivmc.backends.duckdb import history
from ivmc.backends.duckdb.advice import faster_option, scan_advice
from ivmc.backends.duckdb.attempts import RetryState
from ivmc.backends.duckdb.capture.base import Capture, Suspendable
from ivmc.backends.duckdb.capture.methods import capture_of
from ivmc.backends.duckdb.capturing import Capturing
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.drift import Drift, DriftError, plans_to_replace
from ivmc.backends.duckdb.entries import as_json
from ivmc.backends.duckdb.freezer import at_boundary
from ivmc.backends.duckdb.logged_source import LoggedSource, Unlogged
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.maintenance import DatabaseMaintenance
from ivmc.backends.duckdb.measuring import Measures
from ivmc.backends.duckdb.records import managed_rows, rows_table
from ivmc.backends.duckdb.replication import Replication
from ivmc.errors import Error
from ivmc.project.capture import CaptureOptions
from ivmc.runtime.backend import Deployment, Maintenance, Reading, Transaction
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.records import Run, path_of
from ivmc.runtime.reports import Comparison, DeclaredReport, SourceReport, Space, Storage
from ivmc.runtime.selection import Request, Selection
from ivmc.sources.base import Source
from ivmc.sources.links import Links
from ivmc.sql.catalog_cache import cache_on
from ivmc.sql.prepared import prepared_on
from ivmc.sql.quoting import qualified

if TYPE_CHECKING:
    from ivmc.compiler.plan.operators import Operator

_FEW_CHANGES = 1000  # rows


class DatabaseTransaction(Transaction):
    catalog: DatabaseCatalog
    outlasts_commit = True

    def __init__(
        self,
        catalog: DatabaseCatalog,
        retry: RetryState,
        options: CaptureOptions,
        captured: Container[str] = (),
        links: Links | None = None,
        is_inspection: bool = False,
    ) -> None:
        self.catalog, self._session, self._retry = catalog, catalog.session, retry
        self._options, self._captured = options, captured
        self._logs, self._drift = Logs(catalog), Drift(catalog)
        self._unlogged = Unlogged(self._logs, self._drift) if is_inspection else None
        self._capturing: Capturing | None = None
        self._repaired: set[tuple[str, str]] = set()  # each view with the reason for which it was bound again
        self._notes: dict[str, str] = {}  # what those repairs did to captures, by view
        self._has_deployed = self._has_dropped = False
        self._replication, self._measures = Replication(catalog, retry, links), Measures(catalog)

    # Looking

    def input(self, view: str, source: str) -> Reading:
        return self.output(source, self.catalog.states[view]["cursor"])

    def output(self, view: str, step: int) -> Reading:
        if view not in self.catalog.sources:
            raise Error("it reads a source that is gone")
        return Reading(LoggedSource(self._logs, self.catalog.capture(view), self._unlogged), step)

    def opened_sources(self) -> list[Source[Any]]:
        logged = (LoggedSource(self._logs, capture) for capture in self.catalog.opened_captures())
        return [*self._replication.opened.values(), *logged]

    def close(self) -> None:
        self._replication.close()

    def describe_declared(self, source: str) -> DeclaredReport:
        catalog, declared = self.catalog, self.catalog.declared[source]
        rows = next((space.rows for space in self._measures.of([managed_rows(declared)]).values()), None)
        problem, slot, lag = self._replication.report(source) if declared["subscription"] else ("", "", None)
        if not catalog.shows(declared):
            problem = "it was dropped or replaced outside ivmc; run `ivmc create` on its definition to get it back"
        return DeclaredReport(rows, problem, slot, lag)

    def compare_declared(self, source: str) -> Comparison:
        return self._replication.compare(source) if self.catalog.declared[source]["subscription"] else Comparison()

    def describe(self, view: str, source: str) -> SourceReport | None:
        capture = self.catalog.capture(source) if source in self.catalog.sources else None
        if not capture or capture.is_pipeline or not capture.is_data:
            return None
        spaces = self._measures.of([capture.log.name, *capture.tables]).values()
        return SourceReport(
            mode=capture.record["mode"],
            space=Space(sum(space.rows for space in spaces), sum(space.bytes for space in spaces)),
            has_snapshot=isinstance(capture, Suspendable),
            warning=capture.warning(),
            advice=scan_advice(self.catalog, capture),
        )

    def survey(self) -> None:
        catalog = self.catalog
        captures = (catalog.capture(key) for key in catalog.sources if not catalog.capture(key).is_pipeline)
        kept = [name for capture in captures for name in (capture.log.name, *capture.tables)]
        kept += (name for view in catalog.views.values() for name in view["tables"] if name != rows_table(view))
        self._measures.take([*kept, *map(rows_table, catalog.views.values())], kept)
        if self._unlogged:
            self._unlogged.look_at_all()

    def storage(self, view: str) -> Storage:
        stored = self.catalog.views[view]
        return Storage(rows_table(stored), self._measures.of(stored["tables"]))

    def operators(self, view: str) -> Sequence[Operator]:
        return self.catalog.code(view)["operators"]

    def history(self, views: Sequence[str]) -> list[tuple[str, Run]]:
        return history.read(self.catalog, views)

    def compare(self, view: str) -> Comparison:
        from ivmc.backends.duckdb.comparison import compare

        return compare(self.catalog, view)

    def files_read(self, view: str) -> Iterator[tuple[str, str]]:
        from ivmc.sql.paths import bound_reads, written_reads

        stored = self.catalog.views[view]
        yield from ((scan["function"], scan["location"]) for scan in stored["outside"]["scans"])
        if stored["strategy"] == "recompute":  # it has no inputs
            yield from written_reads(self._session, stored["definition"]["query"])
            if not stored["outside"]["scans"]:  # or DuckDB would fetch the format's extension
                yield from bound_reads(self._session, stored["definition"])

    def capture_advice(self, view: str, source: str) -> str:
        return faster_option(self.catalog, self.catalog.capture(source)) if source in self.catalog.sources else ""

    def problem(self, view: str) -> str:
        try:
            return self.catalog.states[view]["stale"] or self._drift.of_views([view]).get(view, "")
        except Error as error:
            return str(error)

    # Refreshing

    def capture(self, selection: Selection, request: Request) -> bool:
        catalog, taken = self.catalog, selection.taken
        due = [key for key in selection.sources if catalog.declared[key]["subscription"] and key not in self._captured]
        if not taken and not due and not selection.failed and not catalog.forgotten:
            return True
        catalog.begin_step()
        self._replication.catch_up(due, due if request.mode == "full" else ())
        drift = Drift(catalog).of_views(taken) or plans_to_replace(catalog, taken, request.mode, self._retry.fallbacks)
        if drift and due:
            catalog.save()  # the repair reads it again
        if not drift:
            self._logs = Logs(catalog, uses_prepared=True)
            self._capturing = Capturing(self._logs, taken, request.mode, self._retry, self.rebuilt)
            try:
                has_written = bool(self._repaired or due) or self._session.joins_transaction
                written = catalog.declared if due else ()  # one slot serves all the replicas of its server
                captured = {key for key in catalog.sources if key in self._captured and key not in written}
                self._capturing.run(captured, has_written)
                return True
            except DriftError as error:
                self._logs.end_step()  # the logs that were filled so far must agree with the stored offsets
                drift = {key: reason for key, reason in error.reasons.items() if key in taken}
        self._repair(drift, selection.failed, request.is_alone)
        return False

    def _repair(self, reasons: Mapping[str, str], failed: Sequence[str], is_alone: bool) -> None:
        """Bind these views again, and rebuild those that need it."""
        from ivmc.backends.duckdb.deploy.deployment import DatabaseDeployment

        if self._repaired.issuperset(reasons.items()):
            reason = next(iter(reasons.values()))
            message = f"cannot refresh: {reason}, and it changed again during the repair. Try again later"
            raise ViewsError(message, reasons)
        self._repaired.update(reasons.items())
        self._capturing = None  # what it knows of the logs belongs to the step that has ended
        self.catalog.reload()
        waiting = self.catalog.views if is_alone else self.catalog.with_dependents(failed)
        deployment = DatabaseDeployment(self.catalog, self._options, self._retry, waiting)
        self.rebuilt = {**self.rebuilt, **deployment.repair(reasons, in_a_refresh=True)}
        self._notes |= deployment.notes()
        self.catalog.reload()

    @contextmanager
    def maintenance(self, view: str, mode: str) -> Iterator[Maintenance]:
        assert self._capturing
        with ExitStack() as freezing:
            if frozen := self.catalog.states[view].get("frozen"):
                freezing.enter_context(at_boundary(self.catalog, frozen))
                freezing.enter_context(self._logs.executor.scope())
            yield DatabaseMaintenance(self._capturing, self.catalog.views[view], mode, self._notes.get(view, ""))

    def save_refresh(self, runs: Mapping[str, Run]) -> None:
        if self._capturing:
            self._capturing.suspend_unread_sources()
            history.record(self.catalog, runs)
            self._logs.end_step()

    # Defining

    def deployment(self, options: CaptureOptions, strict: bool, is_alone: bool, discards_frozen: bool) -> Deployment:
        from ivmc.backends.duckdb.deploy.deployment import DatabaseDeployment

        self._has_deployed, self._retry.may_recompute = True, not strict
        waiting, may_start_over = self.catalog.views if is_alone else (), not self._session.joins_transaction
        return DatabaseDeployment(
            self.catalog, options, self._retry, waiting, may_start_over, self._replication, discards_frozen
        )

    def drop(self, views: Sequence[str], sources: Sequence[str] = (), force: bool = False) -> None:
        from ivmc.backends.duckdb.deploy.drop import drop

        self._has_dropped = True
        if views or sources or self.catalog.forgotten:
            self.catalog.begin_step()
            self._replication.withdraw(sources, force)  # first: a replica whose drop fails is only copied again
            drop(self.catalog, views, sources)

    def tidy_connection(self) -> None:
        """After the transaction, discard what was prepared on the connection for views that have changed."""
        session = self._session
        if self._has_dropped:
            prepared_on(session.con).release(session)
            cache_on(session.con).release(session)
        elif self._has_deployed and not session.joins_transaction:
            prepared_on(session.con).start_over(session)

    # Handing rows to sinks

    def begin_step(self) -> None:
        self.catalog.begin_step()
        if self.catalog.forgotten:
            self.catalog.save()

    def rows(self, view: str) -> str:
        return f"FROM {qualified(self._session.full_path(path_of(self.catalog.views[view])))}"

    def changed_rows(self, view: str, since: int | None) -> str:
        stored = self.catalog.views[view]
        shown = stored["output"]["fields"][: len(stored["columns"])]  # without the hidden sort keys
        source = LoggedSource(self._logs, _view_capture(as_json([stored["output"]["source"], shown])))
        [everything] = source.snapshot()
        return everything if since is None else next(iter(source.changes(since).parts), f"{everything} WHERE false")

    def has_few_changes(self, view: str, since: int) -> bool:
        return self._logs.pending(view, since) <= _FEW_CHANGES and not self._logs.has_passed_rows(view, since)

    def pass_changes(self, view: str) -> None:
        """The refresh saves the catalog. A log without passed rows lets its readers use prepared statements."""
        (self._logs.delete_read_rows if self._capturing else self.save_consumers)(view)

    def save_consumers(self, view: str) -> None:
        from ivmc.backends.duckdb.deploy.builder import open_log

        is_new = view not in self.catalog.sources  # its table outdates what is prepared, as a deployment's tables do
        self._has_deployed |= is_new and not self._session.prepared
        open_log(self._logs, self.catalog.views[view])
        self.catalog.drop_unread_sources()
        self._logs.end_step()


@lru_cache
def _view_capture(source_and_fields: str) -> Capture:
    from ivmc.backends.duckdb.capture.planning import view_capture

    return capture_of(view_capture(*json.loads(source_and_fields)))
