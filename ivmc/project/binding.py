"""Binds a view's definition to a logical plan. This is the first half of compiling it, and uses no statistics."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

import duckdb

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.definition import Definition
from ivmc.compiler.ir.freeze import changes_in_place
from ivmc.compiler.ir.nodes import Node, Scan
from ivmc.compiler.ir.scalars import Column
from ivmc.compiler.ir.sources import Field, Input, SourceSpec, make_source, merged_inputs
from ivmc.compiler.plan.open_range import confined_scans, describe_reach
from ivmc.compiler.plan.view import LogicalPlan, plain_query
from ivmc.compiler.rewrite.passes import lowered
from ivmc.errors import Error, NondeterministicError, NoRuleError, brief
from ivmc.project.frozen_rows import ViewFreeze
from ivmc.project.locations import Locations, noting_lost_directory
from ivmc.sources.lakes import scans
from ivmc.sources.lakes.tables import CATALOG_SCAN
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.expressions import Expressions
from ivmc.sql.binding.file_ages import track_file_ages
from ivmc.sql.binding.file_names import show_file_names
from ivmc.sql.binding.file_reads import file_reads
from ivmc.sql.binding.file_scans import separate_file_scans
from ivmc.sql.binding.freeze import bind_freeze
from ivmc.sql.binding.names import Relations, search_path_of
from ivmc.sql.binding.query import check_types, import_query, view_columns
from ivmc.sql.binding.reader_casts import casts_in_readers
from ivmc.sql.binding.references import References, references
from ivmc.sql.binding.sources import Resolver, refuse_positions
from ivmc.sql.names import label, stem
from ivmc.sql.printing.live import Live
from ivmc.sql.printing.names import Names
from ivmc.sql.printing.statements import Writer
from ivmc.sql.quoting import SCHEMA, digest, literal
from ivmc.sql.registrations import registration
from ivmc.sql.session import search_path
from ivmc.sql.settings import RELIED_ON

TOO_DEEP = "it nests too deeply"


@dataclass(frozen=True)
class BoundView:
    key: str
    definition: Definition
    columns: list[tuple[str, str]]  # names and types
    query: str  # the query that recomputes the view, with relative paths made absolute where that is possible
    relative_paths: list[str]  # the paths that are still relative, or `.` if the query only runs in its directory
    locations: Locations
    references: References
    outside: scans.Outside  # the lake tables and URLs that DuckDB cannot read by itself
    fingerprint: str
    plan: LogicalPlan | None  # None if the view is recomputed at each refresh
    refusal: NoRuleError | None  # the reason why there is no plan
    passes: list[tuple[str, Node]]  # the plan as it was bound, and after each rewrite
    stored: tuple[Column, ...]  # the view's columns, followed by its hidden sort keys
    freeze: ViewFreeze | None

    @property
    def path(self) -> tuple[str, str]:
        return self.definition["schema"], self.definition["name"]

    @property
    def inputs(self) -> list[Input]:
        scans = (node for node in graph.nodes(self.plan.root) if isinstance(node, Scan)) if self.plan else ()
        reads = (Input(source=scan.source, fields=_fields(scan.fields)) for scan in scans)
        return list(merged_inputs(reads).values())

    @property
    def output(self) -> Input:
        source = make_source(self.key, label(self.path), "view", path=(SCHEMA, f"{self.key}$rows"))
        return Input(source=source, fields=_fields({column: column.name for column in self.stored}))


def bind(
    binder: Binder, key: str, definition: Definition, views: Mapping[str, SourceSpec], fallback: str, is_script: bool
) -> BoundView:
    """Bind a view and lower its plan. A non-empty `fallback` is a reason to recompute the view instead.

    `views` holds the materialized views that the query may read, by the name of the table that each binds to.
    """
    session = binder.session
    settings, query = definition["settings"], definition["query"]
    with session.view_settings(definition), session.settings(RELIED_ON):
        found = references(binder, Relations(session), query, search_path_of(search_path(definition)))
        if predicate := definition["options"].get("freeze"):
            used = references(binder, Relations(session), f"SELECT {predicate}", ()).definitions
            found.definitions |= {kind: found.definitions.get(kind, {}) | named for kind, named in used.items()}
    outside = scans.outside_of(session, found, definition["directory"], is_script)
    binder.may_use_cursor = not found.lake_scans
    with noting_lost_directory(definition), session.view_settings(definition), scans.binding(session, outside) as lakes:
        columns = view_columns(binder, definition)
        with session.settings(RELIED_ON):
            locations = Locations(definition, file_reads(binder, query, found.queries), is_stable=not found.unstable)
            locations.refuse_lake_files(binder)
            expressions = Expressions(binder, everything_collated=bool(settings["default_collation"]))
            sources = {**views, **{table: lake_source(scan) for table, scan in lakes.items()}}
            resolver = Resolver(expressions, sources, definition["directory"], settings)
            plan = None
            passes: list[tuple[str, Node]] = []
            refusal = found.unstable or (NoRuleError(fallback) if fallback else None)
            freeze = _freeze(binder, definition, columns, is_script)
            try:
                if not refusal:
                    plan, passes = _lower(expressions, resolver, definition, columns, found)
                    if freeze:
                        _refuse_changing_columns(freeze, passes[0][1])
                        own = freeze.on(plan.root.columns)
                        passes.append(
                            ("track_file_ages", track_file_ages(plan.root, key, own, freeze.range, binder, settings))
                        )
                        plan = replace(plan, root=passes[-1][1])
                    plan_sql = printed(plan, Live(), Writer(Names()))
            except NoRuleError as error:
                plan, refusal = None, error
            except RecursionError:
                plan, refusal = None, NoRuleError(TOO_DEEP)
            lake_functions = {scan["function"] for scan in lakes.values()}
            other_reads = [read for read in locations.reads if read.function not in lake_functions]
            resolver.note_paths(path for read in other_reads for path in read.paths)
            anchored = resolver.anchored_query(query, but_for=lake_functions)
            paths = resolver.relative_paths(query, found.queries, but_for=lake_functions)
            locations.refuse_partitions_above(binder, anchored)
            with_names = locations.showing_file_names(binder, anchored, [*found.queries])
    if freeze and plan:
        freeze = freeze._replace(confined=confined_scans(plan.root, freeze.on(plan.root.columns)))
    if definition["options"].get("refresh") == "full" and not isinstance(refusal, NondeterministicError):
        plan, refusal = None, NoRuleError("it is defined WITH (refresh = 'full')")
    if not with_names and (not plan or resolver.mixed_paths):  # absolute paths would change file names in the rows
        anchored, paths = query, [os.curdir]
    # Any text in the table of a recomputed view may be collated.
    plain_columns = (Column(f"column_{i}", t, types.holds_text(t)) for i, (_, t) in enumerate(columns, 1))
    scanned = [_fields(node.fields) for node in graph.nodes(plan.root) if isinstance(node, Scan)] if plan else []
    registrations = [registration(session, name) for name in sorted(found.functions)]
    logic = plan_sql if plan else (query, found.definitions)
    frozen = [freeze.range, freeze.boundary_query] if freeze else []
    fingerprint = digest([logic, columns, settings, scanned, registrations, *frozen], 32)
    if freeze and plan:
        freeze = freeze._replace(reach=describe_reach(plan.root, freeze.on(plan.root.columns)))
    stored = plan.root.columns if plan else tuple(plain_columns)
    rerun = with_names or anchored
    return BoundView(
        key,
        definition,
        columns,
        rerun,
        paths,
        locations,
        found,
        outside,
        fingerprint,
        plan,
        refusal,
        passes,
        stored,
        freeze,
    )


def _freeze(
    binder: Binder, definition: Definition, columns: list[tuple[str, str]], is_script: bool
) -> ViewFreeze | None:
    if not (predicate := definition["options"].get("freeze")):
        return None
    if is_script:
        raise Error("a script cannot keep frozen rows; use `ivmc create` and `ivmc refresh`")
    named = tuple(Column(name, type_) for name, type_ in columns)
    reach = "the view's query is filtered by the open range, which its engine pushes down where it can"
    return ViewFreeze(bind_freeze(binder, predicate, named), named, reach)


def _refuse_changing_columns(view: ViewFreeze, bound: Node) -> None:
    for column, computed in zip(view.columns, bound.columns, strict=False):
        if column in view.freeze.columns and changes_in_place(bound, computed):
            raise Error(
                f"freeze reads {column.name}, which is an aggregate, a window or a reading of the clock, so a frozen "
                "row could thaw when that changes. Freeze by a column that the view groups by"
            )


def lake_source(scan: scans.Scan) -> SourceSpec:
    function, location = scan["function"], scan["location"]
    key = stem([os.path.basename(location)], function, location)
    shown = location.partition(":")[2] if function == CATALOG_SCAN else f"{function}({scan['path']})"
    return make_source(key, shown, "lake", function=function, arguments=[literal(location)]) | {"location": location}


def _lower(
    expressions: Expressions,
    resolver: Resolver,
    definition: Definition,
    columns: list[tuple[str, str]],
    found: References,
) -> tuple[LogicalPlan, list[tuple[str, Node]]]:
    binder = expressions.binder
    query, settings = definition["query"], definition["settings"]
    try:
        bound = import_query(expressions, resolver, query, columns)
        if casts := casts_in_readers(binder, bound.root, query, found.queries):
            resolver.reader_types = casts
            bound = import_query(expressions, resolver, query, columns)
        passes = [("bind", bound.root), *lowered(bound.root, expressions.columns, binder.functions.registered)]
        separated = separate_file_scans(passes[-1][1], binder, settings)
        passes.append(("separate_file_scans", show_file_names(separated, resolver.directory, resolver.mixed_paths)))
    except duckdb.Error as error:
        raise NoRuleError(f"its exported plan does not bind again: {brief(error)}") from error
    plan = LogicalPlan(passes[-1][1], bound.width, bound.order)
    refuse_positions(plan.root)
    check_types(binder, printed(plan, Live(types_only=True), Writer(Names())), columns)
    return plan, passes


def printed(plan: LogicalPlan, sources: Live, writer: Writer) -> str:
    """Print the plan as one query."""
    ctes, rows = plain_query(plan, sources)
    return writer.text(rows, ctes)


def _fields(names: Mapping[Column, str]) -> list[Field]:
    return [Field(name=name, type=column.type, collated=column.collated) for column, name in names.items()]
