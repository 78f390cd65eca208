"""Compiles and builds views in a DuckDB database.

Creating, editing, repairing after the database has changed, planning again and explaining files all take this way:
bind every definition, plan the captures, install them, then plan and build each view whose meaning has changed.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from ivmc.backends.duckdb import history, memory_retry
from ivmc.backends.duckdb.advice import scan_advice
from ivmc.backends.duckdb.attempts import RetryState
from ivmc.backends.duckdb.capture.methods import capture_of
from ivmc.backends.duckdb.capture.record import CaptureRecord
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.deadline import OverrunError
from ivmc.backends.duckdb.deploy.builder import build, open_log
from ivmc.backends.duckdb.deploy.captures import Installer
from ivmc.backends.duckdb.deploy.first_build import DISAGREES
from ivmc.backends.duckdb.deploy.frozen_table import FrozenTable
from ivmc.backends.duckdb.deploy.unedited import unedited_views
from ivmc.backends.duckdb.deploy.workspace import Workspace
from ivmc.backends.duckdb.drift import has_its_tables, outgrown, reachable_names
from ivmc.backends.duckdb.failures import CaptureError
from ivmc.backends.duckdb.freezer import find_purged_files
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.namespace import Namespace
from ivmc.backends.duckdb.records import StoredView
from ivmc.backends.duckdb.replication import Replication
from ivmc.compiler.ir.definition import Definition
from ivmc.compiler.ir.sources import SourceSpec, merged_inputs
from ivmc.compiler.plan.estimates import NoStatistics
from ivmc.compiler.plan.searches import searched_sources
from ivmc.errors import BusyError, Error, FrozenRowsError, MissingTableError, StartOverError
from ivmc.project.binding import TOO_DEEP
from ivmc.project.capture import CaptureOptions
from ivmc.project.viewfile import Entry, entry_of, kept_definition
from ivmc.runtime.backend import Deployment
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.records import Run
from ivmc.runtime.reports import Captured, Draft
from ivmc.sql.binding.statistics import TableStatistics
from ivmc.sql.names import label
from ivmc.sql.quoting import literal
from ivmc.sql.registrations import registration


class DatabaseDeployment(Deployment):
    def __init__(
        self,
        catalog: DatabaseCatalog,
        options: CaptureOptions,
        retry: RetryState,
        waiting: Iterable[str] = (),
        retries_fallbacks: bool = False,
        replication: Replication | None = None,
        discards_frozen: bool = False,
    ) -> None:
        """The `waiting` views are not bound along with a view that they read, but repaired at their own refresh."""
        self.catalog, self.options, self.retry, self.logs = catalog, options, retry, Logs(catalog)
        options.database, views, states = catalog.session.database, catalog.views, catalog.states
        fallen = [] if retries_fallbacks else [key for key, view in views.items() if view["is_fallback"]]
        staying = (key for key in fallen if not memory_retry.is_due(catalog.session, states[key]["retry"]))
        self._fallbacks = {key: views[key]["reason"] for key in staying} | retry.fallbacks
        self._waiting = set(waiting)
        self._damaged = {key for key in views if catalog.is_broken(key) or not has_its_tables(catalog, views[key])}
        self._disagreeing: list[str] = []
        self._captures: dict[str, CaptureRecord] = {}  # the planned captures, by source
        self._is_trial, self._replication, self._discards_frozen = False, replication, discards_frozen
        self.workspace = Workspace(catalog, fallbacks=self._fallbacks, damaged=self._damaged)
        self.workspace.children_can_step = bool(self._waiting)
        self.bound, self.changed = self.workspace.bound, self.workspace.changed
        self.declared = self.workspace.declarer.actions
        self.installer = Installer(self.workspace.binder, self.logs, options)

    @contextmanager
    def binding(self, entries: Sequence[Entry], is_trial: bool) -> Iterator[None]:
        catalog, workspace = self.catalog, self.workspace
        if not is_trial and not catalog.session.joins_transaction:
            catalog.begin_step()  # wait for our turn before the work of binding, and not after it
        entries = [workspace.ddl.qualify(entry) for entry in entries]
        self.given = {workspace.key_of(entry): entry for entry in entries if entry.kind == "materialized"}
        self._is_trial = is_trial
        if not self._waiting:  # a caller that takes views one by one has its own reason to bind them
            with catalog.session.surviving_errors():
                self.unedited = unedited_views(catalog, workspace.ddl, entries, self.given, self.options)
        skipped = {self.given[key] for key in self.unedited}
        entries, kept = [entry for entry in entries if entry not in skipped], {}
        edited = {key: entry for key, entry in self.given.items() if entry not in skipped}
        for key, entry in edited.items():
            old = catalog.views.get(key)
            if old and (definition := kept_definition(entry, old["definition"], old["label"])):
                kept[entry] = definition
            elif key not in self.retry.fallbacks:
                self._fallbacks.pop(key, None)  # an edited view gets a new chance
        with workspace.open(is_trial):
            self._bind(entries, kept)
            for key, entry in edited.items():
                workspace.bound[key].locations.refuse_copied_project(label(entry.path), entry.origin)
            self._refuse_losing_frozen_rows()
            yield
            self._captures = self._plan_captures(edited)
            if not is_trial:
                workspace.keep_objects()

    def draft(self, key: str) -> Draft:
        compiled = self.workspace.compile(key, None if self._is_trial else NoStatistics())
        return Draft(compiled.view, compiled.code["operators"], compiled.passes)

    def build(self, reasons: Mapping[str, str]) -> None:
        if self._replication and self.catalog.declared:
            tables = {table for key in self.changed for table in self.workspace.bound[key].references.tables}
            self.workspace.declarer.finish(self._replication, self.catalog.declared_among(tables))
        self._apply(self._captures, reasons)

    def sources(self, key: str) -> Iterator[Captured]:
        catalog, read = self.catalog, self.workspace.bound.get(key) if self._is_trial else None
        for source in (one["source"]["key"] for one in (read.inputs if read else catalog.views[key]["inputs"])):
            planned = self._captures.get(source) if self._is_trial else None
            if source not in catalog.views and source not in self.workspace.bound:
                capture = capture_of(planned) if planned else catalog.capture(source)
                note = scan_advice(catalog, capture) or capture.note()
                yield Captured(capture.label, capture.record["mode"], note, capture.warning())

    def warnings(self, key: str) -> Iterator[str]:
        if key in self.unedited:
            return
        bound, session = self.workspace.bound[key], self.catalog.session
        view, found = label(bound.path), bound.references
        for name in sorted(found.functions):
            yield (
                f"{view} calls the Python function {name}, so only a connection that has registered it can refresh the "
                "view. Each new registration rebuilds the view, because the function may have changed"
            )
        stand_ins = {one.path[1] for one in self.workspace.bound.values()}  # temporary in a read-only database
        temporary = [name for name in found.temporary if name not in stand_ins]
        for name in temporary if temporary and session.file else ():
            yield (
                f"{view} reads {name}, which is temporary, so no other connection can refresh it. "
                "Store those rows in a table of the database, and read that instead"
            )

    def notes(self) -> dict[str, str]:
        """Say for each view what a repair has done to the capture of its sources."""
        return {key: note for source, note in self.installer.notes.items() for key in self.catalog.readers(source)}

    def repair(self, reasons: Mapping[str, str], in_a_refresh: bool = False) -> dict[str, Run]:
        """Bind these stored views again, and rebuild those that need it. Return the records of the builds."""
        views = [self.catalog.views[key] for key in reasons]
        self._damaged.update(view["key"] for view in views if outgrown(self.catalog, view))
        self.catalog.begin_step()
        self.workspace.children_can_step |= in_a_refresh
        with self.workspace.open():
            problems = {view["key"]: problem for view in views if (problem := self._changed_column(view))}
            definitions = self._stored_definitions(reasons)
            try:
                self._bind(list(definitions), definitions)
            except (StartOverError, BusyError):
                raise
            except Error as error:
                raise self._unbound(error, reasons, problems) from error
            self._refuse_losing_frozen_rows()
            captures = self._plan_captures(reasons)
        return self._apply(captures, {**reasons, **problems})

    def _frozen_table(self, key: str) -> FrozenTable:
        return FrozenTable(self.catalog, self.workspace.binder, self.workspace.bound[key])

    def _refuse_losing_frozen_rows(self) -> None:
        for key in (key for key in self.bound if key in self.changed and not self._discards_frozen):
            try:
                self._frozen_table(key).refuse_loss()
            except FrozenRowsError as error:
                raise ViewsError(str(error), [key]) from error

    def _changed_column(self, view: StoredView) -> str:
        """Say what has become of a column that a view reads. Return an empty string if all are as they were."""
        outside = (one for one in view["inputs"] if one["source"]["key"] not in view["parents"])
        try:
            return next(filter(None, (self.installer.problem(one["source"], one["fields"]) for one in outside)), "")
        except Error as error:
            raise ViewsError(str(error), [view["key"]]) from error

    def _unbound(self, error: Error, reasons: Mapping[str, str], problems: Mapping[str, str]) -> ViewsError:
        """Make the error for the view whose stored definition DuckDB rejects."""
        if not self.workspace.entries:
            return ViewsError(str(error), reasons)
        view = self.catalog.views[self.workspace.key_of(self.workspace.entries[-1])]
        lost = [name for name in view["temporary"] if not self.catalog.objects.exists(("temp", "main", name))]
        if lost:
            advice = "Create it again on this connection, or store its rows in a table and run `ivmc create`"
            message = f"{view['label']} reads {lost[0]}, which was temporary and is gone. {advice}"
        elif problem := problems.get(view["key"]):
            labels = ", ".join(self.catalog.views[key]["label"] for key in problems if problems[key] == problem)
            advice = "Restore it, or run `ivmc create` on definitions that do without it, or drop the views"
            message = f"{problem}, and is read by {labels}. {advice}\n{error}"
        else:
            message = str(error)
        return ViewsError(message, [view["key"]])

    def _bind(self, entries: Sequence[Entry], definitions: Mapping[Entry, Definition]) -> None:
        """Bind these entries, and the stored views that read them."""
        given = [self.workspace.key_of(entry) for entry in entries if entry.kind == "materialized"]
        dependents = (key for key in self.catalog.with_dependents(given) if key not in {*given, *self._waiting})
        stored = self._stored_definitions(dependents)
        try:
            self.workspace.add([*entries, *stored], {**stored, **definitions})
        except MissingTableError as error:
            if self.workspace.entries and (failed := self.workspace.entries[-1]) in {**stored, **definitions}:
                view = self.catalog.views[self.workspace.key_of(failed)]
                for old, new in self.catalog.renamed_parents(view).items():
                    advice = "Write the new name in its definition and run `ivmc create`, or undo the renaming"
                    raise Error(f"{view['label']} reads {old}, which has been renamed to {new}. {advice}") from error
            raise

    def _stored_definitions(self, keys: Iterable[str]) -> dict[Entry, Definition]:
        views = (self.catalog.views[key] for key in keys)
        return {entry_of(view["definition"], view["label"]): view["definition"] for view in views}

    def _plan_captures(self, given: Collection[str]) -> dict[str, CaptureRecord]:
        """Plan the capture of each source that the bound views read or the user named, other than views."""
        bound, catalog = self.workspace.bound, self.catalog
        fresh = merged_inputs(one for view in bound.values() for one in view.inputs)
        sources = {key: record["source"] for key, record in catalog.sources.items()}
        sources |= {key: one["source"] for key, one in fresh.items()}
        self.options.check(sources.values())
        read = {one["source"]["key"] for key in given for one in bound[key].inputs}
        searched = {key for view in bound.values() if view.plan for key in searched_sources(view.plan.root)}
        purged = {one["source"]["key"] for view in bound.values() if view.freeze for one in view.inputs}
        return {
            key: self.installer.plan(
                source,
                [fresh[key]] if key in fresh else [],
                self._others(key, bound),
                key in read,
                key in searched,
                key in purged,
            )
            for key, source in sources.items()
            if key not in bound
            and key not in catalog.views
            and (key in fresh or self.options.mode(source, is_given=False) or self._has_unwanted_triggers(key))
        }

    def _has_unwanted_triggers(self, source: str) -> bool:
        """Tell whether a table still has the triggers that `auto` gave it in format 2."""
        record, objects = self.catalog.sources[source], self.catalog.objects
        is_unasked = (record["mode"], record["requested"]) == ("trigger", "auto")
        return is_unasked and objects.name(record["source"]["path"]) in objects.tables

    def _others(self, source: str, views: Collection[str]) -> list[str]:
        return [key for key in self.catalog.readers(source) if key not in views]

    def _apply(self, captures: Mapping[str, CaptureRecord], reasons: Mapping[str, str]) -> dict[str, Run]:
        catalog, workspace, runs = self.catalog, self.workspace, {}
        catalog.begin_step()
        catalog.reload_objects()
        for key in (key for key in workspace.changed if key in catalog.views):
            find_purged_files(self.logs, catalog.views[key], self.retry.unreadable)
        for key, record in captures.items():
            with self._falling_back():
                self.installer.install(record, self._others(key, workspace.changed))
        catalog.reload_objects()
        for key in workspace.bound:
            if key in workspace.changed:
                with self._falling_back():
                    runs[key] = self._build(key, reasons.get(key, "a view that it reads was rebuilt"))
            else:
                self._update_text(key)
        for key in self._waiting.difference(workspace.bound):
            if reshaped := [one for one in catalog.views[key]["parents"] if one in workspace.reshaped]:
                catalog.await_repair(key, f"{catalog.views[reshaped[0]]['label']} was rebuilt")
        history.record(catalog, runs)
        catalog.drop_unread_sources()
        self._record_bindings()
        self.logs.end_step()
        return runs | self._recompute_disagreeing()

    def _update_text(self, key: str) -> None:
        """Store the new text of a view whose meaning is the same. Its tables stay, and so does their plan."""
        bound, draft = self.workspace.bound[key], self.workspace.compile(key, NoStatistics())
        view, code, new = self.catalog.views[key].copy(), self.catalog.code(key).copy(), draft.view
        view.update({"definition": bound.definition, "definitions": new["definitions"], "inputs": bound.inputs})
        view.update({"parents": new["parents"], "revision": new["revision"], "reason": new["reason"]})
        view.update({"relative_paths": new["relative_paths"], "parquet_paths": new["parquet_paths"]})
        code.update({"query": bound.query, "recompute": draft.code["recompute"], "refill": draft.code["refill"]})
        self.catalog.put_view(view, code)
        self.catalog.states[key]["recheck"] = ""

    def _record_bindings(self) -> None:
        """Note what each bound view's names could mean now, so that a refresh can tell when to bind it again."""
        catalog, session = self.catalog, self.catalog.session
        catalog.reload_objects()
        namespace = Namespace(session, catalog.objects)
        for key in self.workspace.bound:
            view, state = catalog.views[key], catalog.states[key]
            view["declared"] = catalog.declared_among(self.workspace.bound[key].references.tables)
            view["names"] = reachable_names(namespace, catalog, view)
            view["functions"] = {name: registration(session, name) for name in view["functions"]}
            if key in self.retry.short_of_memory:
                state["retry"] = memory_retry.plan_retry(session)
            elif key in self.retry.fallbacks or key not in self._fallbacks:
                state["retry"] = None

    def _recompute_disagreeing(self) -> dict[str, Run]:
        """Replace the views whose first build differed from their query, in the same transaction."""
        session, reasons = self.catalog.session, dict.fromkeys(self._disagreeing, DISAGREES)
        for view in (self.catalog.views[key]["label"] for key in reasons):
            if not self.retry.may_recompute:  # this error also aborts a user's transaction, which holds wrong rows
                session.run(f"SELECT error({literal(f'{view} is refused as not strictly incremental: {DISAGREES}')})")
            warnings.warn(f"{view} is recomputed, because {DISAGREES}", stacklevel=2)
        if not reasons:
            return {}
        self.retry.fall_back(reasons, DISAGREES)
        self.catalog.reload()
        return DatabaseDeployment(self.catalog, CaptureOptions("auto"), self.retry, self._waiting).repair(reasons)

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        """Views whose source cannot be captured are recomputed instead. Their queries may well succeed."""
        try:
            yield
        except CaptureError as error:
            bound = self.workspace.bound
            readers = [key for key in bound if error.source in merged_inputs(bound[key].inputs)]
            reason = str(error).partition("\n")[0]
            self.retry.fall_back(readers, reason, error.__cause__)
            error.keys += readers
            if readers:  # so there is another way to try, even if the source has failed before
                self.retry.unreadable.pop(error.source, None)
            raise

    def _build(self, key: str, reason: str) -> Run:
        """Plan and build a view. Its parents are built and its sources captured, so their statistics are known."""
        catalog = self.catalog
        for source in (one["source"]["key"] for one in self.workspace.bound[key].inputs):
            if source in catalog.views:
                open_log(self.logs, catalog.views[source])
            elif self.logs.is_suspended(source):
                self.logs.resume(source)
        statistics = TableStatistics(catalog.session, self._table_of, self._opened)
        try:
            with closing(statistics), catalog.session.surviving_errors():
                done = self.workspace.compile(key, statistics)
        except RecursionError as error:
            self.retry.fallbacks[key] = TOO_DEEP
            raise StartOverError(f"{label(self.workspace.bound[key].path)}: {TOO_DEEP}") from error
        start = time.perf_counter()
        try:
            run, is_right = build(self.logs, done, self._frozen_table(key), reason, self.workspace.children_can_step)
        except OverrunError as error:
            overrun = (
                f"its first build was abandoned after {time.perf_counter() - start:.0f} s, far longer than its query"
            )
            if not self.retry.may_recompute:
                raise Error(f"{done.view['label']} is refused as not strictly incremental: {overrun}") from error
            self.retry.fall_back([key], overrun)
            advice = "Create it outside your transaction, where it can fall back to recomputing"
            raise StartOverError(f"{done.view['label']}: {overrun}. {advice}") from error
        if not is_right:
            self._disagreeing.append(key)
        return run

    @contextmanager
    def _opened(self, source: SourceSpec) -> Iterator[str]:
        with self.logs.reading(source["key"]) as capture:
            yield f"({capture.query(self.logs.executor)})"

    def _table_of(self, source: SourceSpec) -> Sequence[str] | int:
        capture, objects = self.catalog.capture(source["key"]), self.catalog.objects
        return capture.contents() if objects.name(capture.contents()) in objects.tables else capture.rows(objects)
