"""Compiles a bound view to the actions that build and maintain it on Spark. They are printed only when they run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import get_args

from ivmc.backends.spark.feeds.opening import capture_mode, parent_key
from ivmc.backends.spark.folder import BOOKKEEPING, delta_schema
from ivmc.backends.spark.printing.queries import Lookup, Printer
from ivmc.backends.spark.printing.scalars import Translator
from ivmc.backends.spark.records import StoredView, frozen_folder
from ivmc.backends.spark.tasks import WEIGHT_NAME
from ivmc.compiler.delta.zset import WEIGHT, Recursion, SkipCondition, Table, ZSet, union
from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.freeze import Freeze
from ivmc.compiler.ir.nodes import Node, Project, Scan, Store, Strategy
from ivmc.compiler.ir.properties import unique_keys
from ivmc.compiler.ir.scalars import NULL, Column, Scalar, null_as
from ivmc.compiler.ir.sources import Input
from ivmc.compiler.plan.appending import AppendingPlanner
from ivmc.compiler.plan.estimates import Estimates, NoStatistics
from ivmc.compiler.plan.freezing import Freezing
from ivmc.compiler.plan.oldest_rows import find_purge_by_notes, note_oldest
from ivmc.compiler.plan.open_range import only_open
from ivmc.compiler.plan.operators import Operator, operators
from ivmc.compiler.plan.passes import tuned
from ivmc.compiler.plan.statements import Action, Create, Query
from ivmc.compiler.plan.view import LogicalPlan, plain_query
from ivmc.errors import NoRuleError
from ivmc.project.binding import BoundView
from ivmc.project.frozen_rows import ViewFreeze
from ivmc.project.locations import Locations
from ivmc.runtime.records import path_of
from ivmc.sql.printing.expressions import expression_printer
from ivmc.sql.quoting import digest
from ivmc.version import __version__


@dataclass(frozen=True)
class FrozenCircuit:
    """What a view with `freeze` needs to move its boundary."""

    key: str
    view: ViewFreeze
    table: Table  # of the frozen rows. It has the columns of the result
    freezing: Freezing
    count_changes: list[Query]
    find_purge: list[Action]
    note_oldest: list[Query]
    find_purge_by_notes: list[Action]
    states: Mapping[Table, Freeze]  # those that keep only open rows
    shared: Mapping[Table, ZSet]  # of the view's own query
    query: ZSet  # that query, over both ranges


@dataclass(frozen=True)
class Circuit:
    """A compiled view. A table's path is its folder in the warehouse, and a source's its key."""

    columns: list[tuple[str, str]]
    inputs: list[Input]
    locations: Locations
    fingerprint: str
    strategy: Strategy
    reason: str
    operators: list[Operator]
    passes: list[tuple[str, Node]]
    result: Table
    sorted_by: Mapping[Table, Sequence[Column]]  # the result, and each table of state
    build: list[Create]
    step: list[Action]
    shared: Mapping[Table, ZSet]  # the common table expressions of the plain query
    query: ZSet
    scalars: Translator
    frozen: FrozenCircuit | None

    def is_weighted(self, table: Table) -> bool:
        """A table of state has weights. The view's table has none, nor has that of its frozen rows."""
        return table is not self.result and not (self.frozen and table is self.frozen.table)


def log_of(source: str) -> str:
    return f"log of {source}"


@dataclass(frozen=True)
class _Sources:
    inputs: Mapping[str, Input]

    def contents(self, scan: Scan) -> ZSet:
        return Table((f"source {scan.source['key']}",), scan.columns, scan.fields).read()

    def delta(self, scan: Scan) -> ZSet:
        """A log is consolidated, on all the columns that the view reads of its source."""
        key = scan.source["key"]
        rows = Table((log_of(key),), (*scan.columns, WEIGHT), scan.fields, temporary=True).read()
        return replace(rows, net=len(set(scan.fields.values())) == len(self.inputs[key]["fields"]))


def compile_view(bound: BoundView, folder: str, is_recomputed: bool, scalars: Translator) -> Circuit:
    """Compile a view, or raise `NoRuleError` if Spark cannot compute it exactly."""
    if not bound.plan:
        raise bound.refusal or NoRuleError("it has no plan")
    shown = {Column(name, type_): held_by for (name, type_), held_by in zip(bound.columns, bound.stored, strict=False)}
    rows = Project((bound.plan.root,), shown)
    _check(rows, bound.columns)
    passes = [*bound.passes, *tuned(rows, Estimates(NoStatistics()))]
    freeze = bound.freeze and bound.freeze.on(rows.columns)
    opened = freeze and only_open(passes[-1][1], freeze)
    passes += [("only_open", opened.root)] if opened else []
    root = Store((passes[-1][1],), "the result")
    serial = count(1)
    sources = _Sources({one["source"]["key"]: one for one in bound.inputs})

    def place(node: Node, noun: str, columns: Sequence[Column]) -> Table:
        if node is root:
            return Table((folder,), tuple(columns), {column: column.name for column in columns})
        return Table((f"{BOOKKEEPING}/{bound.key}.{noun}_{next(serial)}",), tuple(columns))

    planner = AppendingPlanner(root, sources, place)
    tables, best = planner.tables, planner.estimates.best_key
    build = [Create(f"Compute the {rule.noun}", tables[rule.node], rule.compute()) for rule in planner.stateful]
    sorted_by = {
        tables[r.node]: [c for c in r.lookup_keys if c is best(r.node, r.lookup_keys)] for r in planner.stateful
    }
    sorted_by[tables[root]] = [column for column in shown if column in min(unique_keys(rows), key=len, default=())]
    shared, query = plain_query(LogicalPlan(rows, len(shown), ()), sources)
    frozen = None
    if bound.freeze and freeze and opened:
        table = Table((frozen_folder(bound.key),), rows.columns, tables[root].names)
        freezing, states = Freezing(bound.key, freeze, rows.columns), opened.stateful.items()
        surveys = freezing.count_changes(opened, sources), freezing.find_purge(opened, sources)
        confined = bound.freeze.confined
        notes = note_oldest(confined, sources, is_captured=True), find_purge_by_notes(confined, sources)
        trimmed = {tables[node]: own for node, own in states}
        frozen = FrozenCircuit(bound.key, bound.freeze, table, freezing, *surveys, *notes, trimmed, shared, query)
        shared, query = plain_query(LogicalPlan(only_open(rows, freeze).root, len(shown), ()), sources)
        query, sorted_by[table] = union(query, table.read()), []
        build[-1] = replace(build[-1], rows=union(build[-1].rows, table.read()))
    for action in build:
        Printer(scalars, _NoRows()).query(action.rows)  # printing raises for what Spark cannot do
    described = [_on_spark(one, folder) for one in operators(planner, expression_printer())]
    circuit = Circuit(
        columns=bound.columns,
        inputs=bound.inputs,
        locations=bound.locations,
        fingerprint=digest((bound.fingerprint, __version__, is_recomputed), 32),
        strategy=max((one["strategy"] for one in described), key=get_args(Strategy).index),
        reason="",
        operators=described,
        passes=passes,
        result=tables[root],
        sorted_by=sorted_by,
        build=build,
        step=planner.plan_step()[0],
        shared=shared,
        query=query,
        scalars=scalars,
        frozen=frozen,
    )
    return _recomputed(circuit) if is_recomputed else circuit


def compiled_record(view: StoredView, circuit: Circuit, views: Mapping[str, StoredView]) -> StoredView:
    """Return a view's record with what its circuit says about it. `views` holds its parents."""
    parents = filter(None, (parent_key(one["source"]) for one in circuit.inputs))
    record: StoredView = {
        **view,
        "columns": [*map(list, circuit.columns)],
        "fingerprint": circuit.fingerprint,
        "strategy": circuit.strategy,
        "reason": circuit.reason,
        "operators": circuit.operators,
        "inputs": circuit.inputs,
        "parents": {key: list(path_of(views[key])) for key in parents},
    }
    record.pop("open_range", None)
    return {**record, "open_range": circuit.frozen.view.reach} if circuit.frozen else record


def _recomputed(circuit: Circuit) -> Circuit:
    rerun = Operator(
        title="The whole query", rule="rerun", strategy="recompute", notes=[], monotone=False, state=None, inputs=[]
    )
    return replace(circuit, strategy="recompute", reason="it is defined WITH (refresh = 'full')", operators=[rerun])


def _on_spark(operator: Operator, folder: str) -> Operator:
    state = operator["state"]
    return {**operator, "state": state.removeprefix(f"{BOOKKEEPING}/") if state and state != folder else None}


def _check(root: Node, columns: Sequence[tuple[str, str]]) -> None:
    delta_schema(dict(columns))
    for node in graph.nodes(root):
        for column in node.columns:
            delta_schema({"value": column.type})
            if types.is_nested(column.type) and types.mentions(column.type, "INTERVAL"):
                raise NoRuleError(f"Spark cannot compare values of the type {column.type}")
            if column.name.lower() == WEIGHT_NAME:
                raise NoRuleError(f"the name {WEIGHT_NAME} is ivmc's own")
            if column.collated:
                raise NoRuleError(f"Spark cannot compare {column.name} under DuckDB's collations")
        if not isinstance(node, Scan):
            continue
        source = node.source
        capture_mode(source)  # raises for a source that Spark cannot read
        if source["file_column"] in node.fields.values():
            raise NoRuleError(f"it reads the names of the files of {source['label']}")


class _NoRows:
    """Stands in for the tables, where a statement is printed and not run."""

    def __init__(self) -> None:
        self.variables: dict[str, Scalar] = defaultdict(lambda: NULL)

    def holds(self, condition: SkipCondition) -> bool:
        return True

    def read(self, table: Table, lookups: Sequence[Lookup], printer: Printer) -> ZSet:
        return ZSet({column: null_as(column) for column in table.columns})

    def closure(self, recursion: Recursion) -> ZSet:
        if recursion.using_key:
            raise NoRuleError("Spark has no recursion with USING KEY")
        return union(recursion.base, recursion.step)
