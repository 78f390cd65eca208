"""Pushes a frozen view's open range down to its sources, so that no operator above keeps a row of the frozen range.

Every operator that it passes treats the two ranges apart. So when the boundary moves, the rows that it has passed are
deleted from each state, and no source has to be read.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.effects import calls_error, is_fragile
from ivmc.compiler.ir.freeze import Freeze
from ivmc.compiler.ir.identity import spelling
from ivmc.compiler.ir.nodes import (
    AsofJoin,
    Conditional,
    Extension,
    Filter,
    Generate,
    Join,
    Keyed,
    LeftJoin,
    Node,
    Project,
    Repeat,
    Scan,
    Store,
    Union,
    where,
)
from ivmc.compiler.ir.scalars import SAME, Column, Scalar, columns_of, is_op, reads_only, size, split
from ivmc.compiler.ir.sources import CLOCK

_LARGEST_INLINED = 400  # nodes in the predicate


class Confined(NamedTuple):
    """A scan that is asked for just the open range."""

    scan: Scan
    freeze: Freeze  # over the scan's columns
    conditions: tuple[Scalar, ...]  # the query's own filter on it
    is_only_scan: bool  # of its source


class OpenPlan(NamedTuple):
    root: Node
    stateful: dict[Node, Freeze]  # the operators that keep only open rows, each with the predicate over its columns
    confined: list[Confined]
    other_scans: list[Scan]  # but for those of the clock


def reach(root: Node, freeze: Freeze) -> dict[Node, Freeze]:
    """Find the nodes of which all readers need only the open range, each with the predicate over its columns."""
    asked: defaultdict[Node, list[Freeze | None]] = defaultdict(list, {root: [freeze]})
    found = {}
    for node in reversed(graph.nodes(root)):
        if (wanted := asked[node][0]) and all(one == wanted for one in asked[node]):
            found[node] = wanted
        for child, passed in zip(node.inputs, _passed_on(node, found.get(node)), strict=True):
            asked[child].append(passed)
    return found


def confined_scans(root: Node, freeze: Freeze) -> list[Confined]:
    nodes, readers = graph.nodes(root), graph.readers(root)
    scans = Counter(node.source["key"] for node in nodes if isinstance(node, Scan))
    filters = {node.input: node.conditions for node in nodes if isinstance(node, Filter) and readers[node.input] == 1}
    return [
        Confined(
            node,
            wanted,
            tuple(one for one in filters.get(node, ()) if not is_fragile(one)),
            scans[node.source["key"]] == 1,
        )
        for node, wanted in reach(root, freeze).items()
        if isinstance(node, Scan) and wanted.columns
    ]


def only_open(root: Node, freeze: Freeze) -> OpenPlan:
    """Filter a plan, as low as is possible, to the rows that are open at the boundary in the variables."""
    reached, done, stateful = reach(root, freeze), dict[Node, Node](), {}

    def filtered(node: Node, wanted: Freeze | None) -> Node:
        return where(node, *split(wanted.in_variables("boundary").is_open)) if wanted else node

    for node in graph.nodes(root):
        wanted = reached.get(node)
        passed = _passed_on(node, wanted)
        pairs = zip(node.inputs, passed, strict=True)
        new = graph.with_inputs(node, (filtered(done[one], None if one in reached else part) for one, part in pairs))
        done[node] = new if any(passed) else filtered(new, wanted)
        if wanted and any(passed) and new.stateful:
            stateful[new] = wanted
    confined = confined_scans(root, freeze)
    return OpenPlan(done[root], stateful, confined, other_scans(root, confined))


def other_scans(root: Node, confined: Sequence[Confined]) -> list[Scan]:
    scans = (node for node in graph.nodes(root) if isinstance(node, Scan) and node.source != CLOCK)
    return [scan for scan in scans if all(scan is not one.scan for one in confined)]


def describe_reach(root: Node, freeze: Freeze) -> str:
    """Say for `explain` how far the open range is pushed down."""
    confined = confined_scans(root, freeze)
    whole = dict.fromkeys(scan.source["label"] for scan in other_scans(root, confined))
    if labels := dict.fromkeys(one.scan.source["label"] for one in confined if one.scan.source["label"] not in whole):
        others = f", but not to {', '.join(whole)}" if whole else ""
        return f"the open range is pushed down to {', '.join(labels)}{others}"
    return "the open range is not pushed down to any source, so a purge is a change, and can alter open rows"


def _passed_on(node: Node, freeze: Freeze | None) -> Sequence[Freeze | None]:
    """Return the range that a node needs of each input, or None where it needs all rows."""
    nothing = [None] * len(node.inputs)
    if not freeze or not freeze.columns:
        return nothing
    match node:
        case Project():
            below = freeze.over(node.outputs)
            return (
                [below] if size(below.predicate) <= _LARGEST_INLINED and not calls_error(below.predicate) else nothing
            )
        case Filter() | Union() | Store():
            return [freeze] * len(node.inputs)
        case Keyed() if _reads(freeze, (key for key in node.keys if not spelling(key))):
            return [freeze]
        case Join():
            return [_on_input(node, child, freeze) for child in node.inputs]
        case LeftJoin() if _reads(freeze, node.input.columns):
            return [_on_input(node, child, freeze) for child in node.inputs]
        case Extension() | Generate() | Repeat() | AsofJoin() if _reads(freeze, node.input.columns):
            return [freeze, *nothing[1:]]
    return nothing


def _reads(freeze: Freeze, columns: Iterable[Column]) -> bool:
    return set(freeze.columns) <= set(columns)


def _on_input(join: Conditional, child: Node, freeze: Freeze) -> Freeze | None:
    """Express the predicate over one input of a join, by way of the join's equalities."""
    equal: dict[Scalar, Scalar] = {}
    for condition in (one for one in join.scalars if is_op(one, "=", SAME) and not _is_loose(one)):
        for theirs, own in (condition.args, condition.args[::-1]):
            if columns_of(own) and reads_only(own, child.columns) and not reads_only(theirs, child.columns):
                equal[theirs] = own
    moved = freeze.over(equal)
    return moved if _reads(moved, child.columns) and reads_only(moved.age, child.columns) else None


def _is_loose(equality: Scalar) -> bool:
    """Tell whether the two sides can be equal and yet differ."""
    return any(map(spelling, columns_of(equality))) or any(is_op(side, "COLLATE") for side in equality.args)
