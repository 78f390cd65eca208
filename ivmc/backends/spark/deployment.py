"""Compiles and builds the views of a warehouse."""

from __future__ import annotations

import os
import re
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import duckdb

from ivmc.backends.spark.binding import check_object, empty_database, mentioned
from ivmc.backends.spark.catalog_tables import find_table
from ivmc.backends.spark.compiler import Circuit, compiled_record
from ivmc.backends.spark.driver import Operation
from ivmc.backends.spark.feeds.opening import capture_mode, parent_key
from ivmc.backends.spark.frozen_table import FrozenTable
from ivmc.backends.spark.maintenance import SparkMaintenance
from ivmc.backends.spark.records import Object, StoredState, StoredView
from ivmc.compiler.ir.definition import Definition, all_sql
from ivmc.errors import Error, MissingTableError, NoRuleError
from ivmc.project.ordering import in_dependency_order
from ivmc.project.viewfile import REPLACEABLE, Entry, entry_of, kept_definition, same_query
from ivmc.runtime.backend import Deployment
from ivmc.runtime.declarations import as_plain_view, declared_source
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.frozen import keeping_time_zone
from ivmc.runtime.records import new_costs, new_run
from ivmc.runtime.reports import Action, Captured, Draft
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.references import names_in
from ivmc.sql.names import label, stem
from ivmc.sql.quoting import fold

_FOLDER_NAME = re.compile(r"[^\W_][\w -]{0,100}(?<! )")
_NAMING_A_SOURCE = (
    "On Spark, name a source by CREATE VIEW name AS FROM delta_scan('path'), iceberg_scan('path') or "
    "read_parquet('path'), or use the name of a Delta table in Spark's catalog"
)


class SparkDeployment(Deployment):
    """Binding edits the contents of the commit log. A trial needs no undoing, because it does not commit them."""

    bound: dict[str, Circuit]
    changed: set[str]
    declared: dict[str, Action]

    def __init__(self, operation: Operation, is_alone: bool, discards_frozen: bool) -> None:
        self._operation, self._log, self._is_alone = operation, operation.log, is_alone
        self._discards_frozen = discards_frozen
        self.bound, self.changed, self.declared = {}, set(), {}
        self._entries: dict[str, Entry] = {}  # of the bound views
        self._stored_views = dict(self._log.views)
        self._changed_objects: list[Object] = []
        try:
            self._binder = Binder(empty_database(operation.driver.cluster.time_zone))
        except duckdb.Error as error:
            raise Error("DuckDB does not know spark.sql.session.timeZone; set it to a name such as UTC") from error

    @contextmanager
    def binding(self, entries: Sequence[Entry], is_trial: bool) -> Iterator[None]:
        given, stored = [self._as_object(_qualified(entry)) for entry in entries], self._log.contents["objects"]
        self.given = {stem(entry.path): entry for entry in given if entry.kind == "materialized"}
        ordered = self._in_order(given)
        self._log.contents["objects"] = []
        self._log.views.clear()
        self._forget_catalog_tables(given)
        for entry in ordered:
            with _blaming(entry):
                if entry in given and entry.query:
                    self._find_catalog_tables(entry.query, ordered)
                if entry.kind == "materialized":
                    self._define_view(entry, entry in given)
                else:
                    self._define_object(entry, entry in given, stored)
        yield

    def draft(self, key: str) -> Draft:
        return Draft(self._log.views[key], self.bound[key].operators, self.bound[key].passes)

    def build(self, reasons: Mapping[str, str]) -> None:
        for key in (key for key in self.bound if key in self.changed):
            start, view = time.perf_counter(), self._log.views[key]
            # SparkMaintenance detects a new plan, or new columns, by comparing its circuit with this record.
            columns = self._stored_views.get(key, view)["columns"]
            self._log.views[key] = {**view, "fingerprint": "", "columns": columns}
            with _blaming(self._entries[key]):
                work = SparkMaintenance(self._operation, key, self._stored_views.get(key, view))
                (work.recompute if view["strategy"] == "recompute" else work.rebuild)()
                outcome = work.finish()
            reason = "; ".join([reasons[key], *outcome.notes])
            run = new_run("full", reason, time.perf_counter() - start, outcome.rows_added, outcome.rows_removed)
            self._log.states[key].update({"last": run, "parked": "", "changed_at": run["at"]})
            self._log.record({key: run})

    def sources(self, key: str) -> Iterator[Captured]:
        for one in self.bound[key].inputs:
            if not parent_key(source := one["source"]):
                yield Captured(source["label"], capture_mode(source), self._operation.sources.open(one).note, "")

    def _as_object(self, entry: Entry) -> Entry:
        """Record a CREATE SOURCE, and return the plain view that stands for it. Return any other entry as it is."""
        key, log = stem(entry.path), self._log
        old = log.declared.get(key)
        if entry.kind != "source":
            if old and entry.kind in ("view", "materialized"):
                raise entry.error(f"{old['label']} is a source; drop it before making it a view")
            return entry
        source = old if old and entry.optional else declared_source(entry, key)
        if not (view := as_plain_view(source, entry)):
            raise entry.error(f"on Spark, only a source with the option iceberg can be declared. {_NAMING_A_SOURCE}")
        views = (stem(one["path"]) for one in log.contents["objects"] if one["creates"] == "view")
        if not old and key in (*log.views, *views):
            raise entry.error(f"the name {source['label']} is taken by a view; choose another name")
        log.declared[key], self.declared[key] = (
            source,
            "unchanged" if source == old else "replaced" if old else "created",
        )
        return view

    def _in_order(self, given: Sequence[Entry]) -> list[Entry]:
        """Return these and the stored definitions that they do not replace, each after those that it uses."""
        names = {_identity(entry.kind, entry.path) for entry in given}
        views = (entry_of(view["definition"], view["label"]) for view in self._log.views.values())
        stored = [*map(_object_entry, self._log.contents["objects"]), *views]
        for entry in given:
            if entry.kind == "view" and stem(entry.path) in self._log.views:
                raise entry.error(f"{label(entry.path)} is a materialized view; drop it before making it a plain one")
        entries = [*(entry for entry in stored if _identity(entry.kind, entry.path) not in names), *given]
        return [entry for entry, _ in in_dependency_order(self._binder, entries, {}, lambda e: stem(e.path), {})]

    def _forget_catalog_tables(self, given: Sequence[Entry]) -> None:
        """A view that is defined here hides a table of that name in Spark's catalog."""
        defined, tables = _relation_names(given), self._log.contents["catalog_tables"]
        tables[:] = [table for table in tables if _folded(table["path"]) not in defined]

    def _find_catalog_tables(self, query: str, entries: Sequence[Entry]) -> None:
        """Ask Spark's catalog for each name in a query that nothing else defines."""
        tables = self._log.contents["catalog_tables"]
        known = _relation_names(entries) | {_folded(table["path"]) for table in tables}
        for path in dict.fromkeys(names_in(self._binder.parse(query))):
            is_a_name = all(part.isidentifier() for part in path)  # and not the path of a file
            if is_a_name and path not in known and (table := find_table(self._operation.driver.cluster, path)):
                tables.append(table)

    def _definition(self, entry: Entry) -> Definition:
        return Definition(
            schema=entry.path[0],
            name=entry.path[-1],
            columns=list(entry.columns),
            query=entry.query,
            options=dict(entry.options),
            search_path=["main"],
            directory=os.getcwd(),
            settings=self._binder.session.settings_to_keep(),
        )

    def _define_object(self, entry: Entry, is_given: bool, stored: Sequence[Object]) -> None:
        identity, objects = _identity(entry.kind, entry.path), self._log.contents["objects"]
        old = next((one for one in stored if _identity(one["creates"], one["path"]) == identity), None)
        is_same = old and (not is_given or entry.kind == "schema" or same_query(old["sql"], entry.sql))
        if old and (is_same or not entry.replaces):
            if not is_same and not entry.optional:
                advice = "has another definition in the warehouse, which stays; write CREATE OR REPLACE to replace it"
                warnings.warn(
                    f"{entry.origin}:{entry.line}: the {entry.kind} {label(entry.path)} {advice}", stacklevel=2
                )
            objects.append(old)
            return
        new = Object(creates=entry.kind, path=list(entry.path), sql=entry.sql, query=entry.query)
        check_object(new, self._definition(entry), self._operation.scope(entry.sql))
        objects.append(new)
        self._changed_objects.append(new)

    def _define_view(self, entry: Entry, is_given: bool) -> None:
        key, log = stem(entry.path), self._log
        old = self._stored_views.get(key)
        if old and not is_given and (self._is_alone or not self._may_have_changed(old)):
            log.views[key] = old
            return
        definition = (old and kept_definition(entry, old["definition"], old["label"])) or self._definition(entry)
        definition = keeping_time_zone(old, log.states[key], definition) if old else definition
        view: StoredView = {**old, "definition": definition} if old else self._new_view(key, definition)
        circuit = self.bound[key] = self._operation.circuit(view)
        if is_given:
            circuit.locations.refuse_copied_project(view["label"], entry.origin)
        if circuit.fingerprint != view["fingerprint"] or self.changed.intersection(view["parents"]):
            self.changed.add(key)
            if old and not self._discards_frozen:
                FrozenTable(self._operation, old, circuit).refuse_loss()
        log.views[key], self._entries[key] = compiled_record(view, circuit, log.views), entry
        log.states.setdefault(key, _new_state())

    def _may_have_changed(self, view: StoredView) -> bool:
        objects, words = mentioned(all_sql(view["definition"]), self._log.contents["objects"])
        names = (fold(self._log.views[key]["definition"]["name"]) for key in self.changed)
        return any(one in self._changed_objects for one in objects) or not words.isdisjoint(names)

    def _new_view(self, key: str, definition: Definition) -> StoredView:
        path, folder = (definition["schema"], definition["name"]), self._operation.drafts.folder
        name = ".".join(path[1:] if fold(path[0]) == "main" else path)
        if not all(map(_FOLDER_NAME.fullmatch, path)):
            raise Error(
                f"{label(path)} cannot name a folder; use letters, digits, spaces, - and _, and begin with a letter"
            )
        schemas = {fold(one["path"][-1]) for one in self._log.contents["objects"] if one["creates"] == "schema"}
        if fold(path[0]) not in {"main", *schemas}:
            raise Error(f"there is no schema {path[0]}; add CREATE SCHEMA to the file")
        if folder.holds_foreign_files(name):
            raise Error(f"{folder.path(name)} holds other files already; remove them, or choose another name")
        return StoredView(
            key=key,
            label=label(path),
            folder=name,
            definition=definition,
            columns=[],
            fingerprint="",
            strategy="delta",
            reason="",
            is_repeatable=True,
            operators=[],
            inputs=[],
            parents={},
        )


def _new_state() -> StoredState:
    run = new_run("skipped", "")
    return StoredState(last=run, parked="", costs=new_costs(0, 0, 0), positions={}, tables={}, marks=[], history=[])


@contextmanager
def _blaming(entry: Entry) -> Iterator[None]:
    """Report a failure with the file and the line of a definition."""
    try:
        yield
    except NoRuleError as error:
        raise entry.error(f"{label(entry.path)} cannot be kept exactly on Spark: {error}") from error
    except (duckdb.Error, Error) as error:
        failure = entry.error(error, in_query=entry.kind == "materialized")
        advice = f"\n{_NAMING_A_SOURCE}" if isinstance(failure, MissingTableError) else ""
        raise ViewsError(f"{failure}{advice}") from error


def _folded(path: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(fold, path))


def _relation_names(entries: Sequence[Entry]) -> set[tuple[str, ...]]:
    """Return the names by which any query can mean these views. Only the schema `main` can always be left out."""
    paths = {_folded(entry.path) for entry in entries if entry.kind in ("view", "materialized")}
    return paths | {(name,) for schema, name in paths if schema == "main"}


def _qualified(entry: Entry) -> Entry:
    if entry.kind not in (*REPLACEABLE, "materialized", "source", "schema"):
        raise entry.error(f"CREATE {entry.kind.upper()} does not apply to a warehouse. {_NAMING_A_SOURCE}")
    if len(entry.path) > 2:
        raise entry.error(f"{label(entry.path)} names a database, and a warehouse has none; leave that out")
    return entry if entry.kind == "schema" else replace(entry, path=("main", *entry.path)[-2:])


def _identity(kind: str, path: Sequence[str]) -> tuple[str, ...]:
    return "view" if kind == "materialized" else kind, *map(fold, path)


def _object_entry(one: Object) -> Entry:
    return Entry(
        one["creates"], tuple(one["path"]), one["sql"], f"the definition of {label(one['path'])}", 1, one["query"], 1
    )
