"""Defines what a delta rule provides, and what it may ask of the step that it is part of.

A rule states its operator's equation. `plan/` and the backend decide how the rows that it asks for are found, and how
its state is written.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from ivmc.compiler.delta.probe import Probe
from ivmc.compiler.delta.zset import ZSet
from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.nodes import Aggregate, Join, Keyed, Node, Recur, Scan, Strategy, Window
from ivmc.compiler.ir.properties import free_leaves
from ivmc.compiler.ir.scalars import Column, Scalar

N = TypeVar("N", bound=Node)
G = TypeVar("G", bound=Keyed)
Show = Callable[[Iterable[Scalar]], str]  # prints expressions for `explain`

ROWS_ADDED, ROWS_REMOVED = Column("rows_added", types.BIGINT), Column("rows_removed", types.BIGINT)


class Neighbourhood(NamedTuple):
    """A stored row is near a change whose `key` is between its `low` and `high`. None and NULL leave an end open."""

    key: Column
    low: Column | None
    high: Column | None
    widen: Callable[[Scalar, str], Scalar] = lambda end, sign: end  # moves a bound of the changes outwards, by + or -


class Sources(Protocol):
    """Hides from a plan how a source is read and how its log is filled."""

    def contents(self, scan: Scan) -> ZSet: ...

    def delta(self, scan: Scan) -> ZSet: ...


class Step(Protocol):
    """One step of a view's circuit. Contents are those after the step, unless `old` is asked for."""

    sources: Sources
    bindings: dict[Recur, ZSet]  # the rows that each recursion's previous iteration stands for

    # Deltas

    def varies(self, node: Node) -> bool:
        """Tell whether the node has a delta at all."""

    def delta(self, node: Node) -> ZSet:
        """Return the new contents minus the old. This may hold phantoms: rows that cancel, and that never existed."""

    def net_delta(self, node: Node) -> ZSet:
        """Return the delta, consolidated and cheap to read again."""

    def join_delta(self, node: Node, joined_by: Join | None = None) -> ZSet:
        """Return the delta, cheap to read again. It has no phantoms, unless the join `joined_by` tolerates them."""

    def input_delta(self, node: Node) -> ZSet:
        """Return the delta of the node's input, without any phantom on which the node's expressions could fail."""

    def if_retracts(self, node: Node, rows: ZSet) -> ZSet:
        """Mark rows as empty unless the node's delta removes a row that is not a phantom."""

    # Contents

    def contents(self, node: Node, probe: Probe | None = None) -> ZSet:
        """Return at least the node's rows that match the probe."""

    def matching(self, node: Node, probe: Probe | None) -> ZSet:
        """Return exactly the node's rows that match the probe."""

    def arrives_in_order(self, node: Node, value: Scalar, keys: Sequence[Column]) -> bool:
        """Tell whether the rows with the greatest values cost far less to find than the rows of some keys."""

    def latest_rows(self, node: Node, value: Column, deleted: ZSet) -> ZSet:
        """Return all rows after a point a little before the least `value` in `deleted`. Needs `arrives_in_order`."""

    def input_contents(self, node: Node, probe: Probe | None) -> ZSet:
        """Return at least the rows of the node's input that match the probe."""

    def join_side(self, node: Node, probe: Probe | None, old: bool = False, signed: bool = False) -> ZSet:
        """Return the node's rows for a join with the probe's keys. If `signed`, they may hold phantoms."""

    def join_term(self, join: Join, start: Node, rows: ZSet, old: Collection[Node] | None = None) -> ZSet:
        """Join rows of the input `start` to the others. A delta passes `old`, the inputs to read as they were."""

    def join_contents(self, join: Join, probe: Probe | None) -> ZSet:
        """Join the inputs' contents, and return at least the rows that match the probe."""

    def look_up(self, node: Node, rows: ZSet, probe: Probe | None) -> ZSet:
        """Narrow `rows`, a table that holds the node's rows, to at least those that match the probe."""

    # State

    def state(self, node: Node, with_handles: bool = False) -> ZSet:
        """Return the rows that a stateful node has stored."""

    def apply(self, node: Node, changes: ZSet, purpose: str, among: ZSet | None = None) -> None:
        """Add a consolidated delta to the node's state. `among` has the rows that it removes, with their handles."""

    def take(self, node: Node, probe: Probe | None, name: str, purpose: str) -> ZSet | None:
        """Move exactly the stored rows that match the probe out of the state, or return None if that does not pay.

        What should stay returns to the state by `apply`, `replace_groups` or `put_back`.
        """

    def put_back(self, node: Node, rows: ZSet, purpose: str) -> None:
        """Store these rows in the place of those that were taken."""

    def rows_near(self, node: Window, changes: ZSet, neighbourhood: Neighbourhood) -> ZSet:
        """Return at least the stored rows that are near a change in their partition, with their handles."""

    def replace_rows(self, node: Node, handles: ZSet, rows: ZSet, purpose: str) -> None:
        """Remove the stored rows that have these handles, and add `rows`."""

    def stored_groups(self, node: Aggregate, changes: ZSet) -> tuple[ZSet, ZSet]:
        """Return the changes, which have one row for each group, and at least the stored rows of those groups."""

    def replace_groups(
        self, node: Aggregate, groups: ZSet, old: Mapping[Column, Column], count: Column, alive: Scalar
    ) -> None:
        """Replace each group's STORED_ROW, whose values are `old`, if the group is alive. Otherwise remove it."""

    # Temporary tables

    def unique_name(self, noun: str) -> str:
        """Return a name that nothing else in the step has."""

    def materialize(self, rows: ZSet, name: str, purpose: str) -> ZSet:
        """Fix the rows as they are at this point of the step, whatever is written later."""

    def constant(self, value: ZSet, name: str, purpose: str) -> Scalar:
        """Evaluate a query of one value now, and return it as a constant by which a scan can skip rows."""

    def reusable(self, rows: ZSet, name: str, purpose: str) -> ZSet:
        """Materialize the rows, unless they are already cheap to read again."""

    def consolidated(self, rows: ZSet, name: str, purpose: str) -> ZSet:
        """Consolidate the rows, and make them cheap to read again."""


@dataclass(frozen=True)
class Description:
    """What `explain` shows of an operator."""

    title: str
    rule: str
    strategy: Strategy = "delta"
    notes: Sequence[str] = ()


class Rule(ABC, Generic[N]):
    def __init__(self, node: N, step: Step) -> None:
        self.node, self.step = node, step

    @abstractmethod
    def contents(self, probe: Probe | None) -> ZSet:
        """Return the node's rows after the step, with positive weights: at least those that match the probe."""

    @abstractmethod
    def delta(self) -> ZSet:
        """Return the new contents minus the old. A stateful rule also brings its state up to date."""

    @abstractmethod
    def describe(self, show: Show) -> Description: ...


class StatefulRule(Rule[N]):
    """A rule that reads its contents from its state, so that a row is retracted exactly as it was once emitted."""

    noun = "rows"  # what the state holds; part of its table's name

    @abstractmethod
    def compute(self) -> ZSet:
        """Compute the rows of the state from scratch."""

    @property
    def stored_columns(self) -> tuple[Column, ...]:
        return self.node.columns

    @property
    def lookup_keys(self) -> tuple[Column, ...]:
        """Return the columns by which the state is searched."""
        return self.node.keys if isinstance(self.node, Keyed) else ()

    def count_changes(self, columns: Sequence[Column]) -> ZSet | None:
        """Count ROWS_ADDED and ROWS_REMOVED in these columns after `delta`, if that needs no consolidation."""
        return None

    def contents(self, probe: Probe | None) -> ZSet:
        if free_leaves(self.node):  # inside a recursion, which is evaluated whole
            return self.compute().select(self.node.columns)
        return self.step.look_up(self.node, self.step.state(self.node), probe).select(self.node.columns)

    def store(self, difference: ZSet, name: str, purpose: str, among: ZSet | None = None) -> ZSet:
        """Consolidate the new rows less the stored ones, add that to the state, and return it as the node's delta."""
        difference = self.step.consolidated(difference, "delta", f"{name}: {purpose}")
        self.step.apply(self.node, difference, f"{name}: store the difference", among)
        return difference


class GroupwiseRule(StatefulRule[G]):
    """A rule for an operator that treats each group or partition on its own. Inside a region, it stores nothing."""

    @abstractmethod
    def evaluate(self, rows: ZSet) -> ZSet:
        """Apply the operator to rows that have positive weights."""

    def compute(self) -> ZSet:
        return self.evaluate(self.step.contents(self.node.input))

    def contents(self, probe: Probe | None) -> ZSet:
        if self.node.stateful:
            return super().contents(probe)
        groups = probe and probe.onto(self.node.keys)
        return self.evaluate(self.step.matching(self.node.input, groups)).select(self.node.columns)


def title(node: Node) -> str:
    """Name a node for a statement's comment, after the first source below it."""
    labels = list(dict.fromkeys(n.source["label"] for n in graph.nodes(node) if isinstance(n, Scan)))
    return "constant" if not labels else labels[0] if len(labels) == 1 else f"({labels[0]}, …)"
