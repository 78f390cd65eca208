"""One run of dbt, which builds the views one by one, parents first, among its other models."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from ivmc.backends.duckdb.backend import DatabaseBackend
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.compiler.ir.definition import Definition
from ivmc.dbt.graph import Graph, Node, Path, ProjectCapture, folded, option
from ivmc.dbt.sinks import sinks_of
from ivmc.dbt.writes import Quiet
from ivmc.errors import one_line
from ivmc.project.capture import CaptureOptions
from ivmc.project.options import checked_option
from ivmc.project.viewfile import Entry
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.frozen import keeping_time_zone
from ivmc.runtime.reconcile import NOTHING_CREATED, Created, create, deploy, fill_sinks, refuse_dropping_frozen
from ivmc.runtime.records import RefreshMode, path_of, source_keys
from ivmc.runtime.refresh import refresh
from ivmc.runtime.selection import Request, seconds_until_due, within_lag
from ivmc.runtime.sink_records import remove_sink
from ivmc.runtime.verdict import OWNER
from ivmc.sql.quoting import digest, qualified
from ivmc.sql.session import Session

_SETUP = "setup"  # an option that no view file can state
_SINKS = "sinks"  # another such option: the names of the sinks that the config had, as JSON
_PROMISES = ("append", "version")  # the capture modes that rely on a promise about a table's writes


@dataclass(frozen=True)
class Done:
    """This is what dbt shows in a model's log line, and stores in its results."""

    mode: RefreshMode
    reason: str
    added: int = 0
    removed: int = 0
    warnings: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return self.added + self.removed

    @property
    def message(self) -> str:
        rows = "" if self.mode == "skipped" else f" +{self.added:,} -{self.removed:,} rows"
        return f"{self.mode}{rows}: {one_line(self.reason)}"


class Run:
    """A run covers one database. Its caller lets one thread in at a time, with no transaction open."""

    def __init__(self, session: Session, owner: str, settings: object) -> None:
        """`owner` tells this project and target from others that share the database. `settings` are its profile's."""
        self._owner, self._settings = owner, settings
        catalog = _read_catalog(session)
        self._quiet = Quiet(is_over=True)
        self._catalog: DatabaseCatalog | None = None  # as it was read, while no definition can have changed since
        # These two are not kept up to date. A model runs once, so its own entry is still true when it does.
        self.views = {folded(session.database, *path_of(view)) for view in catalog.views.values()}
        tables = (capture for capture in catalog.sources.values() if capture["mode"] in ("trigger", *_PROMISES))
        self.discarding: set[Path] = set()  # the models of other kinds that have the config `discard_frozen`
        self._modes = {folded(*session.full_path(one["source"]["path"])): one["mode"] for one in tables}

    def notice(self, quiet: Quiet) -> None:
        """Take what is known about the database for the next call, and forget the catalog if dbt has written."""
        self._quiet, self._catalog = quiet, self._catalog if quiet is self._quiet else None

    def _definitions(self, session: Session) -> DatabaseCatalog:
        self._catalog = self._catalog or _read_catalog(session)
        return self._catalog

    def maintain(self, session: Session, model: Node, sql: str, graph: Graph, is_full: bool, is_empty: bool) -> Done:
        """Create the model's view, or bring it in line with its definition, or refresh it. No other view is touched.

        Under `--empty`, nothing is frozen or written to a sink, since that would be for good.
        """
        sinks, catalog = sinks_of(model), self._definitions(session)
        entry = self._entry(model, sql, sinks)
        if is_empty and (sinks or option(model, "freeze")):
            if catalog.key_for(entry.path) in catalog.views:
                return Done("skipped", "--empty leaves a view with frozen rows or a sink as it is")
            sinks, entry = [], replace(entry, options=tuple(o for o in entry.options if o[0] not in ("freeze", _SINKS)))
        takes_settings = is_full or bool(model["config"].get("pre-hook"))  # a hook is rendered anew at each run
        promised = [key for key, capture in catalog.sources.items() if capture["mode"] in _PROMISES]
        options = ProjectCapture(graph, model, promised)
        options.database = session.database
        warnings: tuple[str, ...] = ()
        has_new_settings = takes_settings and _has_other_settings(session, catalog, entry)
        if is_full or has_new_settings or not _is_as_defined(catalog, entry, options) or _lacks(catalog, sinks):
            backend = DatabaseBackend(session)
            work = partial(_create, backend, [entry, *sinks], options, has_new_settings, _discards_frozen(model))
            self._catalog = None
            created = backend.transact(work, outcome=NOTHING_CREATED)
            catalog, warnings = self._definitions(session), _warnings(created)
            if created.action != "unchanged":
                _deliver(backend, catalog, catalog.key_for(entry.path))
                built = catalog.states[catalog.key_for(entry.path)]["last"]
                return Done("full", built["reason"], built["rows_added"], built["rows_removed"], warnings)
        key = catalog.key_for(entry.path)
        if not is_full and (wait := seconds_until_due(catalog, key)):
            _deliver(DatabaseBackend(session), catalog, key)
            return Done("skipped", within_lag(wait)["reason"], warnings=warnings)
        request = Request([qualified(entry.path)], "full" if is_full else "auto", is_alone=True)
        saved: list[Transaction] = []
        self._catalog = None
        [result] = refresh(DatabaseBackend(session, options=options, captured=self._quiet), request, then=saved.append)
        self._catalog = cast(DatabaseCatalog, saved[-1].catalog)
        self._quiet.captured.update(source_keys(self._catalog.views[key]))  # a repair may have changed those
        return Done(result.mode, result.reason, result.rows_added, result.rows_removed, warnings)

    def _entry(self, model: Node, sql: str, sinks: Sequence[Entry]) -> Entry:
        given = ((name, option(model, name)) for name in ("freeze", "lag", "refresh"))
        options = {name: checked_option(name, str(value)) for name, value in given if value is not None}
        # These decide the settings that the query runs under, so an edit of them is an edit of the view.
        setup = [self._settings, model["config"].get("sql_header"), model["config"].get("pre-hook")]
        options |= {OWNER: self._owner, _SETUP: digest(setup) if any(setup) else ""}
        options |= {_SINKS: json.dumps([sink.path for sink in sinks])} if sinks else {}
        kept = tuple(sorted((name, value) for name, value in options.items() if value))
        path, origin, query = (model["schema"], model["alias"]), f"{model['name']}, as compiled", sql.strip()
        return Entry("materialized", path, query, origin, 1, query, 1, options=kept, replaces=True)

    def needs_diff(self, table: Path, is_replaced: bool) -> bool:
        """Tell whether a table that dbt is about to build has triggers, or a promise that replacing it breaks."""
        return table in self._modes and (is_replaced or self._modes[table] == "trigger")

    def move_to_diff(self, session: Session, table: Path) -> None:
        """Capture a table by `diff`. A model that asks for another mode moves it back, after a full comparison."""
        self._catalog = None
        create(DatabaseBackend(session), [], CaptureOptions({qualified(table): "diff"}), strict=False, dry_run=False)
        self._modes.pop(table, None)

    def release(self, session: Session, view: Path) -> bool:
        """Drop a view that another kind of model replaces. Return false if something else has its name already."""

        def work(transaction: Transaction) -> bool:
            catalog = cast(DatabaseCatalog, transaction.catalog)
            key = catalog.find(qualified(view[1:]))
            had_the_name = catalog.is_exposed(catalog.views[key])
            _drop(transaction, [key], view in self.discarding)
            return had_the_name

        self._catalog = None
        had_the_name = DatabaseBackend(session).transact(work)
        self.views.discard(view)
        return had_the_name

    def prune(self, session: Session, graph: Graph, dry_run: bool, discard_frozen: bool) -> list[str]:
        """Drop the views whose models are gone, and return their names."""

        def work(transaction: Transaction) -> list[str]:
            catalog = cast(DatabaseCatalog, transaction.catalog)
            own = (view for view in catalog.views.values() if view["definition"]["options"].get(OWNER) == self._owner)
            orphans = [view for view in own if folded(session.database, *path_of(view)) not in graph.built]
            if orphans:
                _drop(transaction, [view["key"] for view in orphans], discard_frozen)
            return [view["label"] for view in orphans]

        self._catalog = None
        return DatabaseBackend(session).transact(work, commit=not dry_run)


def _drop(transaction: Transaction, views: Sequence[str], discards_frozen: bool) -> None:
    if not discards_frozen:
        refuse_dropping_frozen(transaction.catalog, views)
    transaction.drop(views)


def _discards_frozen(model: Node) -> bool:
    return option(model, "discard_frozen") is True


def _deliver(backend: Backend, catalog: DatabaseCatalog, view: str) -> None:
    fill_sinks(backend, [key for key, sink in catalog.sinks.items() if sink["view"] == view], [])


def _lacks(catalog: DatabaseCatalog, sinks: Sequence[Entry]) -> bool:
    stored = (catalog.find_sink(qualified(entry.path)) for entry in sinks)
    return any(not sink or sink["options"] != dict(entry.options) for sink, entry in zip(stored, sinks, strict=True))


def _read_catalog(session: Session) -> DatabaseCatalog:
    with session.transaction(commit=False):
        return DatabaseCatalog(session)


def _is_as_defined(catalog: DatabaseCatalog, entry: Entry, options: CaptureOptions) -> bool:
    """Compare a model with its view by text, because binding it again would cost more than an idle refresh."""
    view = catalog.views.get(catalog.key_for(entry.path))
    if not view or not catalog.is_exposed(view):
        return False
    if (view["definition"]["query"], view["definition"]["options"]) != (entry.query, dict(entry.options)):
        return False
    captures = (catalog.sources[key] for key in source_keys(view) if key in catalog.sources)
    return all(options.mode(capture["source"]) in (None, capture["requested"]) for capture in captures)


def _has_other_settings(session: Session, catalog: DatabaseCatalog, entry: Entry) -> bool:
    view = catalog.views.get(catalog.key_for(entry.path))
    return view is not None and view["definition"]["settings"] != session.settings_to_keep()


def _create(
    backend: Backend,
    entries: Sequence[Entry],
    options: CaptureOptions,
    takes_settings: bool,
    discards_frozen: bool,
    transaction: Transaction,
) -> Created:
    """Create a model's view, in the place of any table or plain view that the model was before.

    The first entry is the view's, and the others are its sinks. Those that its config no longer has are dropped.
    """
    entry, catalog = entries[0], cast(DatabaseCatalog, transaction.catalog)
    session, name = catalog.session, catalog.objects.name(entry.path)
    view = catalog.views.get(catalog.key_for(entry.path))
    if catalog.objects.exists(name) and not (view and catalog.is_exposed(view)):
        kind = "TABLE" if name in catalog.objects.tables else "VIEW"
        session.run(f"DROP {kind} {qualified(session.full_path(entry.path))}")
        catalog.reload_objects()
    if view and takes_settings:
        new: Definition = {**view["definition"], "settings": session.settings_to_keep()}
        view["definition"] = keeping_time_zone(view, catalog.states[view["key"]], new)
    for path in json.loads(view["definition"]["options"].get(_SINKS, "[]")) if view else ():
        sink = catalog.find_sink(qualified(path))
        if sink and view and sink["view"] == view["key"] and all(tuple(path) != one.path for one in entries):
            remove_sink(transaction, sink["key"])
    return deploy(backend, transaction, entries, options, is_alone=True, discards_frozen=discards_frozen)[0]


def _warnings(created: Created) -> tuple[str, ...]:
    is_slow = created.strategy == "recompute" and created.action != "unchanged"
    notes = [f"{created.view} is recomputed at every run, because {created.reason}"] if is_slow else []
    return (*notes, *created.warnings)
