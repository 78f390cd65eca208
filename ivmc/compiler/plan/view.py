"""Plans a whole view: the statements that build it, those of one step, and what is done with its delta."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from ivmc.compiler.delta.ordered_window import OrderedWindowRule
from ivmc.compiler.delta.rule import ROWS_ADDED, ROWS_REMOVED, Show, Sources, StatefulRule
from ivmc.compiler.delta.zset import WEIGHT, Table, ZSet, union
from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.nodes import Arrangement, Node, Scan, Store
from ivmc.compiler.ir.properties import free_leaves
from ivmc.compiler.ir.scalars import (
    ZERO,
    Column,
    Op,
    Scalar,
    call,
    cast,
    coalesce,
    only_if,
    op,
    sort_key,
    substitute,
    times,
)
from ivmc.compiler.plan.estimates import LARGE, Estimates, NoStatistics
from ivmc.compiler.plan.neighbours import storage_order
from ivmc.compiler.plan.operators import Operator, operators
from ivmc.compiler.plan.result import store_result
from ivmc.compiler.plan.statements import Action, Append, Create, Query
from ivmc.compiler.plan.step import Planner

_CHECKSUM = Column("checksum", types.HUGEINT)

OwnTable = Callable[[str, Sequence[Column]], Table]  # returns the view's table that has a given suffix


@dataclass(frozen=True)
class LogicalPlan:
    root: Node  # its columns are the view's, and then hidden sort keys
    width: int  # the number of the view's own columns
    order: tuple[Scalar, ...]


@dataclass(frozen=True)
class Delta:
    """The statements that compute a view's delta, and those that can then publish or count it."""

    statements: Sequence[Action]
    publish: Sequence[Action] = ()  # these append the delta to the view's log
    count: Sequence[Action] = ()  # these return the numbers of rows added and removed


@dataclass(frozen=True)
class Result:
    """The table that holds a view's rows, and the statements that are the same for every strategy."""

    label: str
    table: Table
    log: Table
    holders: Mapping[Column, Column]  # for each column of the view, hidden ones last, the table's column that holds it
    width: int
    order: tuple[Scalar, ...] = ()

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.holders.values())

    def shown(self) -> ZSet:
        """Return the query that the user's view selects."""
        return self.table.read().select(self.columns).sort(self.order).hide(*self.columns[self.width :])

    def delta(self, statements: Sequence[Action], rows: ZSet, counts: ZSet | None = None) -> Delta:
        sums = {
            column: coalesce(only_if(call("sum", weight), op(weight, ">", ZERO)), ZERO)
            for column, weight in ((ROWS_ADDED, WEIGHT), (ROWS_REMOVED, Op("NEGATE", (WEIGHT,))))
        }
        whole, shown = (rows.select(some).consolidate() for some in (self.columns, self.columns[: self.width]))
        return Delta(
            statements,
            [Append(f"{self.label}: pass its delta on", self.log, whole.with_weight_column())],
            [Query("Count the changes", counts or shown.with_weight_column().group((), sums))],
        )

    def comparison(self) -> tuple[Action, Delta]:
        """Return the statement that saves the rows before a rebuild, and the delta against those after it."""
        rows = self.table.read().select(self.columns)
        before = Table.scratch(f"{self.table.path[-1]}_before", self.columns)
        after = Table.scratch(f"{self.table.path[-1]}_difference", (*self.columns, WEIGHT))
        difference = union(rows, before.read().negate()).consolidate()
        compare = Create(f"{self.label}: its delta is the difference", after, difference)
        remember = Create(f"{self.label}: remember its rows", before, rows)
        return remember, self.delta([compare], replace(after.read(), net=True))


@dataclass(frozen=True)
class PhysicalPlan:
    result: Result
    tables: list[Table]  # all the view's state, with the result last
    build: list[Action]
    step: Delta
    uncancelled: list[Action]  # returns a row unless the changes cancel in the columns that the view reads
    operators: list[Operator]
    wide_keys: frozenset[Column]  # integer columns whose values span millions
    states: Mapping[Node, Table] = field(default_factory=dict)


def plan_view(
    logical: LogicalPlan,
    label: str,
    own: OwnTable,
    shared: Mapping[Node, Table],
    sources: Sources,
    estimates: Estimates,
    show: Show,
    may_take: bool,
    frozen: ZSet | None = None,
) -> PhysicalPlan:
    """Plan a view. A build adds the `frozen` rows to those of the root, which must then be a Store."""
    root, holders = store_result(logical.root)
    serial = count(1)

    def place(node: Node, noun: str, columns: Sequence[Column]) -> Table:
        return own("rows" if node is root else f"{noun}_{next(serial)}", columns)

    planner = Planner(root, sources, estimates, place, shared, own("", ()).path[-1], may_take)
    build: list[Action] = []
    for rule in planner.stateful:
        what = "the view's rows" if rule.node is root else f"the {rule.noun} that a step looks up"
        rows = union(frozen, rule.compute()) if frozen and rule.node is root else rule.compute()
        rows = rows.sort(_storage_order(rule, estimates))
        build.append(Create(f"{label}: {what}", planner.tables[rule.node], rows))
    statements, delta = planner.plan_step()
    sorted_by = tuple(substitute(key, holders) for key in logical.order)
    result = Result(label, planner.tables[root], own("log", ()), holders, logical.width, sorted_by)
    step = Delta(statements)
    if delta:
        step = result.delta(statements, delta, planner.stateful[-1].count_changes(result.columns[: result.width]))
    nodes = graph.nodes(root)
    logs = [_checksum_unless_zero(sources.delta(node)) for node in nodes if isinstance(node, Scan)]
    return PhysicalPlan(
        result,
        list({table.path: table for table in planner.tables.values()}.values()),
        build,
        step,
        [Query("Did the changes cancel?", union(*logs))] if logs else [],
        operators(planner, show),
        frozenset(column for node in nodes for column in node.columns if estimates.span(node, column) >= LARGE),
        planner.tables,
    )


def plan_arrangement(
    node: Arrangement, table: Table, sources: Sources, estimates: Estimates
) -> tuple[Action, list[Action]]:
    """Return the statement that builds a shared arrangement, and those that append a step's changes to it."""
    planner = Planner(node, sources, estimates, lambda *_: table, {}, f"{table.path[-1]}$")
    rows = planner.stateful[-1].compute().sort(map(sort_key, node.sorted_by))
    return Create("An arrangement that views share", table, rows), planner.plan_step()[0]


def _storage_order(rule: StatefulRule[Node], estimates: Estimates) -> list[Scalar]:
    """Sort state by the key that it is searched by, so that a lookup can skip most of it."""
    node = rule.node
    by_key = [sort_key(estimates.best_key(node, rule.lookup_keys))] if rule.lookup_keys else []
    if isinstance(rule, OrderedWindowRule) and rule.node.keys:
        return storage_order(rule.node, rule.neighbourhood(), by_key, estimates)
    return by_key


def _checksum_unless_zero(rows: ZSet) -> ZSet:
    """Return a row unless the rows cancel. The answer only words a report, so a checksum will do."""
    checksum = call("sum", times(cast(call("hash", Op("ROW HASH", rows.columns)), types.HUGEINT), WEIGHT))
    return rows.group((), {_CHECKSUM: checksum}, op(checksum, "<>", ZERO))


def plain_query(logical: LogicalPlan, sources: Sources) -> tuple[dict[Table, ZSet], ZSet]:
    """Return the plan as one query over the sources, with its CTEs. The query does not depend on statistics."""
    readers, serial = graph.readers(logical.root), count(1)
    done: dict[Node, Node] = {}
    for node in graph.nodes(logical.root):
        done[node] = graph.with_inputs(node, (done[child] for child in node.inputs))
        if readers[node] > 1 and node.inputs and not node.stateful and not free_leaves(node):
            done[node] = Store((done[node],), "a shared result")  # otherwise it is printed once for each path to it

    def place(node: Node, noun: str, columns: Sequence[Column]) -> Table:
        return Table((f"_ivmc_{noun}_{next(serial)}",), tuple(columns))

    planner = Planner(done[logical.root], sources, Estimates(NoStatistics()), place, {})
    ctes = {planner.tables[rule.node]: rule.compute() for rule in planner.stateful}
    rows = planner.contents(planner.root).expand().sort(logical.order)
    return ctes, rows.hide(*logical.root.columns[logical.width :])
