"""Binds a set of definitions that may refer to each other, and leaves the database as it was.

DuckDB can only bind a query whose tables exist. So missing objects are created on the way, and an empty stand-in
takes the place of each new view; all of that can be undone, also inside the user's own transaction.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

import duckdb

from ivmc.backends.duckdb.capture.log import log_of
from ivmc.backends.duckdb.capture.record import CaptureRecord
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.deploy.compiler import Compiled, Compiler
from ivmc.backends.duckdb.deploy.ddl import Ddl, undo
from ivmc.backends.duckdb.deploy.sources import Declarer
from ivmc.backends.duckdb.records import managed_rows, rows_table
from ivmc.compiler.ir.definition import Definition
from ivmc.compiler.ir.scalars import Op, columns_of
from ivmc.compiler.ir.sources import Input, SourceSpec, make_source
from ivmc.compiler.plan.estimates import Statistics
from ivmc.errors import Error, StartOverError
from ivmc.project.binding import BoundView, bind
from ivmc.project.ordering import in_dependency_order
from ivmc.project.viewfile import Entry, same_query
from ivmc.runtime.frozen import keeping_time_zone
from ivmc.runtime.records import path_of
from ivmc.sources.lakes import scans
from ivmc.sql import catalog as engine
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.names import Relations, search_path_of
from ivmc.sql.binding.references import names_in, references
from ivmc.sql.binding.sources import missing_file
from ivmc.sql.binding.statistics import TableStatistics
from ivmc.sql.built_ins import as_written
from ivmc.sql.catalog import STAND_IN
from ivmc.sql.names import label, stem
from ivmc.sql.quoting import fold, identifier, qualified
from ivmc.version import __version__


@dataclass
class Workspace:
    catalog: DatabaseCatalog
    prefix: str = ""  # starts the names of a script's tables. Its views are all new, and share nothing with others
    fallbacks: Mapping[str, str] = field(default_factory=dict)  # views to recompute, and why
    damaged: Collection[str] = ()  # views to rebuild even if they mean what they did

    def __post_init__(self) -> None:
        self.session, self.binder = self.catalog.session, Binder(self.catalog.session)
        self.ddl = Ddl(self.binder)
        self.entries: list[Entry] = []  # with full names, in the order in which they were handled
        self.bound: dict[str, BoundView] = {}  # parents first
        self.changed: set[str] = set()  # the bound views that have to be built
        self.children_can_step = False  # whether a refresh follows, so a view need not be built along with its parent
        self.reshaped: set[str] = set()  # the changed views whose children have to be built as well
        self._parents: dict[str, list[str]] = {}
        self._stand_ins, self._is_trial = ExitStack(), False
        self.declarer = Declarer(self.catalog, self.ddl)
        self._sources = {rows_table(view): self._as_source(view["output"]) for view in self.catalog.views.values()}
        self._add_managed_sources()
        self._sources |= self._former_views()

    def _add_managed_sources(self) -> None:
        shapes = {managed_rows(source): source["shape"] for source in self.catalog.declared.values()}
        self._sources |= {table: self._as_source(shape["whole"]) for table, shape in shapes.items() if shape}

    def _former_views(self) -> dict[str, SourceSpec]:
        """A table with the name that a view was renamed from has another key, and keeps it when that view is gone."""
        paths = {key: record["source"]["path"] for key, record in self.catalog.sources.items()}
        taken = (stem(path[-2:]) for key, path in paths.items() if path and key == stem(path[-2:], "table"))
        return {f"{key}$former": make_source(key, key, "view") for key in taken}

    def _as_source(self, logged: Input | CaptureRecord) -> SourceSpec:
        """A script cannot hold a cursor in the catalog's logs, so it compares their tables with a snapshot."""
        source = logged["source"]
        return make_source(source["key"], source["label"], "table", path=source["path"]) if self.prefix else source

    @contextmanager
    def open(self, is_trial: bool = False) -> Iterator[Workspace]:
        """Undo all stand-ins and new objects at the end, unless `keep_objects` is called. A trial never calls it."""
        self._is_trial = is_trial
        with self.session.surviving_errors(), self.ddl.made, self._stand_ins:
            yield self

    def keep_objects(self) -> None:
        """Keep the tables, macros and plain views that have been created, and remove the stand-ins."""
        self._stand_ins.close()
        self.ddl.made.pop_all()

    def key_of(self, entry: Entry) -> str:
        return self.catalog.key_for(entry.path)

    def add(self, entries: Sequence[Entry], definitions: Mapping[Entry, Definition]) -> None:
        """Create or bind the entries. The views in `definitions` keep their stored settings and directory."""
        stored = {key: path_of(view) for key, view in self.catalog.views.items()}
        ordered = in_dependency_order(self.binder, entries, stored, self.key_of, definitions)
        for position, (entry, parents) in enumerate(ordered, 1):
            self.entries.append(entry)
            try:
                if entry.kind == "source":
                    self._declare(entry)
                    continue
                if entry.kind != "materialized":
                    self._create(entry, parents)
                    continue
                bound = self._bind(self.key_of(entry), definitions.get(entry) or self._define(entry), parents)
                if bound.key in self.changed and position < len(ordered):
                    self._stand_in(bound)
            except StartOverError:
                raise
            except (duckdb.Error, Error) as error:
                raise entry.error(error, in_query=entry.kind == "materialized") from error

    def compile(self, key: str, statistics: Statistics | None = None) -> Compiled:
        """Compile a bound view, by default with the statistics of those sources that are tables already."""
        statistics = statistics or TableStatistics(self.session, lambda source: source["path"] or 0)
        compiler = Compiler(self.binder.functions.to_qualify(readable=bool(self.prefix)), statistics, self.prefix)
        bound, views = self.bound, self.catalog.views
        parents = {one: bound[one].path if one in bound else path_of(views[one]) for one in self._parents[key]}
        return compiler.compile(bound[key], parents, key in self.fallbacks)

    def _bind(self, key: str, definition: Definition, parents: Sequence[str]) -> BoundView:
        has_moved = definition["directory"] != os.getcwd()
        # DuckDB's own error would abort the user's transaction, and does not say where it looked.
        if (self.session.joins_transaction or has_moved) and (missing := missing_file(self.binder, definition)):
            place = f" in {definition['directory']}, where the view was created; drop and create it to move it"
            raise Error(f'No files found that match the pattern "{missing}"{place if has_moved else ""}')
        fallback = self.fallbacks.get(key, "")
        bound = self.bound[key] = bind(self.binder, key, definition, self._sources, fallback, bool(self.prefix))
        read = (one["source"]["key"] for one in bound.inputs)
        views = (one for one in read if one in self.bound or (one in self.catalog.views and not self.prefix))
        self._parents[key] = list(dict.fromkeys([*views, *parents]))
        if not self._is_unchanged(bound):
            self.changed.add(key)
            self.reshaped.update(() if self.children_can_step and self._keeps_its_log(bound) else [key])
        return bound

    def _keeps_its_log(self, bound: BoundView) -> bool:
        """Tell whether a view's new rows can be compared with its old ones, as the builder will then do."""
        old = self.catalog.views.get(bound.key)
        if not old or not self.catalog.objects.has_own(rows_table(old), log_of(bound.key)):
            return False
        return (old["columns"], old["output"]["fields"]) == ([*map(list, bound.columns)], bound.output["fields"])

    def _is_unchanged(self, bound: BoundView) -> bool:
        old = self.catalog.views.get(bound.key)
        if not old or self.prefix or bound.key in self.damaged or self.reshaped.intersection(self._parents[bound.key]):
            return False
        is_same = (old["fingerprint"], old["compiler"]) == (bound.fingerprint, __version__)
        return is_same and self.catalog.is_exposed(old)

    def _define(self, entry: Entry) -> Definition:
        session = self.session
        self._require_name(entry, is_own=bool(self.prefix) or self.key_of(entry) in self.catalog.views)
        self._refuse_other_databases(entry)
        definition = Definition(
            schema=entry.path[0],
            name=entry.path[1],
            columns=list(entry.columns),
            query=entry.query,
            options=dict(entry.options),
            search_path=session.schemas,
            directory=os.getcwd(),
            settings=session.settings_to_keep(),
        )
        old = self.catalog.views.get(self.key_of(entry))
        return keeping_time_zone(old, self.catalog.states[old["key"]], definition) if old else definition

    def _refuse_other_databases(self, entry: Entry) -> None:
        """A view keeps only its own database's part of the search path, which must lead to the same tables."""
        places = [("", entry.path[0]), *self.session.places]
        if not any(database for database, _ in places):
            return
        relations, whole = Relations(self.session), tuple((fold(a), fold(b)) for a, b in (*places, ("", "main")))
        for path in names_in(self.binder.parse(entry.query)):
            found = relations.find(path, whole)
            if found != relations.find(path, search_path_of(schema for database, schema in places if not database)):
                raise Error(
                    f"only the search path makes {'.'.join(path)} mean {label(found[0])}, which is in another "
                    "database. Write that name in full, so that every connection can refresh the view"
                )

    def _declare(self, entry: Entry) -> None:
        if self.prefix:
            raise Error("a script cannot keep a source, which only ivmc itself writes; use `ivmc create`")
        self._require_name(entry, is_own=self.declarer.has_the_name(entry))
        if view := self.declarer.declare(entry):
            with self._for_query_of(view):
                self.ddl.create(view, self._is_trial)
        self._add_managed_sources()

    def _require_name(self, entry: Entry, is_own: bool) -> None:
        if not engine.has_schema(self.session, entry.path[:1]):
            raise Error(f"there is no schema {entry.path[0]}; add CREATE SCHEMA to the file")
        if not is_own and (kind := self.ddl.kind_of(entry.path)):
            kind = "source" if self.declarer.has_the_name(entry) else kind
            raise Error(f"the name {label(entry.path)} is taken by a {kind}; drop that, or choose another name")

    def _create(self, entry: Entry, parents: Sequence[str]) -> None:
        if entry.kind in ("view", "table") and not entry.optional and self.declarer.has_the_name(entry):
            raise Error(f"{label(entry.path)} is a source; drop it before making it a {entry.kind}")
        if entry.kind == "view" and self.key_of(entry) in self.catalog.views:
            raise Error(f"{label(entry.path)} is a materialized view; drop it before making it a plain one")
        unbuilt = [label(self.bound[key].path) for key in parents if key in self.changed]
        if unbuilt and not self.prefix and entry.kind in ("table", "type") and not self.ddl.exists(entry):
            raise Error(f"{label(entry.path)} would be filled from {unbuilt[0]} before that is built; create it later")
        if entry.kind == "table" and not self.prefix:
            self._refuse_edited_table(entry)
        with self._for_query_of(entry):
            self.ddl.create(entry, self._is_trial)

    def _refuse_edited_table(self, entry: Entry) -> None:
        """A table holds data, so it is never replaced. Passing over an edit would leave it other than its file says."""
        name = qualified(map(fold, entry.path))
        before, self.catalog.tables[name] = self.catalog.tables.get(name, entry.after_name), entry.after_name
        if entry.optional or same_query(before, entry.after_name) or not self.ddl.exists(entry):
            return
        if entry.body or not self.ddl.has_declared_columns(entry):
            ways = "Drop the table to have it made again" + ("" if entry.body else ", alter it to match")
            raise Error(
                f"the statement for {label(entry.path)} was edited, but ivmc never replaces a table, which may hold "
                f"data. {ways}, or write IF NOT EXISTS to keep it as it is"
            )

    def _for_query_of(self, entry: Entry) -> AbstractContextManager[object]:
        """A plain view, or a table that is filled by a query, may read lake tables too."""
        session, is_filled = self.session, entry.kind == "table" and entry.body and not self.ddl.exists(entry)
        if entry.kind != "view" and not is_filled:
            return nullcontext()
        found = references(self.binder, Relations(session), entry.query or entry.body, search_path_of(session.schemas))
        outside = scans.outside_of(session, found, os.getcwd(), bool(self.prefix))
        return scans.reading(session, outside) if is_filled else scans.binding(session, outside)

    def _stand_in(self, bound: BoundView) -> None:
        """Create a view over an empty table with the result's columns, so that readers bind as they will later."""
        session, table = self.session, STAND_IN + bound.key
        header = ", ".join(identifier(column.name) for column in bound.stored)
        hidden = "".join(f", CAST(NULL AS {column.type})" for column in bound.stored[len(bound.columns) :])
        no_rows = f"SELECT *{hidden} FROM ({as_written(bound.query)}) LIMIT 0"
        with session.view_settings(bound.definition), scans.binding(session, bound.outside):
            session.run(f"CREATE TEMP TABLE {identifier(table)} ({header}) AS {no_rows}")
        self._stand_ins.callback(undo, session, f"DROP TABLE temp.{identifier(table)}")
        self._sources[table] = bound.output["source"]
        is_read_only = engine.is_read_only(session)
        target = ("temp", "main", bound.path[1]) if is_read_only else session.full_path(bound.path)
        if not is_read_only and engine.view_sql(session, bound.path):
            self._set_aside(target)
        session.run(_stand_in_view(bound, target, table))
        self._stand_ins.callback(undo, session, f"DROP VIEW {qualified(target)}")

    def _set_aside(self, path: Sequence[str]) -> None:
        """Renaming keeps a view's comments, and works even if it no longer binds."""
        aside = (*path[:-1], f"{STAND_IN}for_{path[-1]}")
        self.session.run(f"ALTER VIEW {qualified(path)} RENAME TO {identifier(aside[-1])}")
        self._stand_ins.callback(undo, self.session, f"ALTER VIEW {qualified(aside)} RENAME TO {identifier(path[-1])}")


def _stand_in_view(bound: BoundView, target: Sequence[str], table: str) -> str:
    pairs = zip(bound.stored, bound.columns, strict=False)
    shown = ", ".join(f"{identifier(column.name)} AS {identifier(name)}" for column, (name, _) in pairs)
    keys = (key for key in (bound.plan.order if bound.plan else ()) if isinstance(key, Op))
    order = ", ".join(f"t.{identifier(columns_of(key)[0].name)} {key.detail}" for key in keys)
    head = f"CREATE {'TEMP ' * (target[0] == 'temp')}VIEW {qualified(target)}"
    return f"{head} AS SELECT {shown} FROM temp.{identifier(table)} AS t{order and ' ORDER BY ' + order}"
