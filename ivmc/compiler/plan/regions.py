"""Maintains a region of joins and groupings by recomputing it for the keys that changed, where each key has few rows.

A model such as "one wide row for each order" joins many small groupings. Their delta rules take a few statements each,
and planning those costs far more than running them. Yet every row of the result depends on a handful of input rows,
so one statement can compute the rows of the touched orders again. The region then needs no state but its result.

This pass takes the plan before its aggregates are lowered, because a region evaluates them as they were written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.effects import is_null_with, may_raise
from ivmc.compiler.ir.identity import is_simple_column, spelling
from ivmc.compiler.ir.nodes import (
    Filter,
    GroupBy,
    Join,
    Keyed,
    LeftJoin,
    Node,
    Project,
    Region,
    Scan,
    TopK,
    Touched,
    Union,
    Values,
    Window,
)
from ivmc.compiler.ir.properties import equalities, free_leaves, sources
from ivmc.compiler.ir.scalars import Column, Scalar, columns_of, reads_only, size, substitute
from ivmc.compiler.ir.sources import is_in_database
from ivmc.compiler.plan.estimates import Estimates
from ivmc.compiler.rewrite.ties import with_ties_broken

_LEAST_ROWS = 5_000  # the statistics of smaller tables do not tell a narrow key from a broad one
_USUAL_ROWS, _MOST_ROWS = 32, 2_000  # of one key: on average, and at most
_ROWS_PER_WEIGHT = 200_000  # searching so many rows for scattered keys costs as much as planning a narrow statement
_LEAST_WEIGHT, _MOST_OPERATORS = 5, 60  # a region has to replace enough statements, and still fit into one
_COLUMNS_PER_WEIGHT = 25  # planning so many more columns costs as much as one more narrow statement
_LONGEST_KEY = 30  # nodes of an expression

Keys = tuple[Touched, ...]


class _Lookup(NamedTuple):
    leaf: Node
    key: Scalar
    is_aligned: bool  # the key is that of the region, and so may be NULL


@dataclass(frozen=True)
class _Part:
    """A part is a node as a region evaluates it, for some values of one key."""

    body: Node
    touched: Keys  # the values of the key at which its rows may have changed
    # Given an expression and values of it, this finds the key in the rows that have those. None if it cannot.
    reach: Callable[[Scalar, Keys], Keys | None]
    lookups: tuple[_Lookup, ...]
    weights: tuple[float, ...] = ()  # for each join and grouping, the cost of planning its delta rule


def form_regions(root: Node, estimates: Estimates) -> Node:
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node not in done:
            found = _best_region(node, estimates) or node
            done[node] = graph.with_inputs(found, map(visit, found.inputs))
        return done[node]

    return visit(root)


def _best_region(node: Node, estimates: Estimates) -> Region | None:
    scans = [one for one in graph.nodes(node) if isinstance(one, Scan)]
    if free_leaves(node) or max(map(estimates.rows, scans), default=0) < _LEAST_ROWS:
        return None
    keys = (key for key in _candidates(node) if is_simple_column(key) and not spelling(key))
    parts = ((key, _Splitter(estimates).part(node, key, is_aligned=True)) for key in keys)
    worthwhile = [(key, part) for key, part in parts if part and part.touched and _pays(part, estimates)]
    for key, part in sorted(worthwhile, key=lambda found: (-sum(found[1].weights), estimates.fan_out(node, found[:1]))):
        if all(estimates.most_rows(*lookup) <= _MOST_ROWS for lookup in part.lookups):
            leaves = tuple(dict.fromkeys(lookup.leaf for lookup in part.lookups))
            return Region(leaves, node.columns, key, part.body, leaves, part.touched)
    return None


def _pays(part: _Part, estimates: Estimates) -> bool:
    """Weigh the statements that are saved against the scans. Only the region's own keys tend to lie close together."""
    scattered = (
        leaf for leaf, key, is_aligned in part.lookups if not (is_aligned and estimates.is_clustered(leaf, key))
    )
    return sum(part.weights) - sum(map(estimates.scanned, scattered)) / _ROWS_PER_WEIGHT >= _LEAST_WEIGHT


@graph.per_node
def _candidates(node: Node) -> tuple[Column, ...]:
    """List the node's columns by which something below it groups or joins."""
    found: list[Scalar] = []
    if isinstance(node, Project):
        found += (column for column, value in node.outputs.items() if value in _candidates(node.input))
    elif isinstance(node, Keyed):
        found += node.keys
    elif isinstance(node, Filter | Union | Join | LeftJoin):
        found += (column for child in node.inputs for column in _candidates(child))
        found += (side for condition in node.scalars for side in condition.args if not isinstance(node, Filter))
    return tuple(column for column in node.columns if column in found)


class _Splitter:
    """Decides, from the top down, which operators a region evaluates and which it only reads."""

    def __init__(self, estimates: Estimates) -> None:
        self._estimates, self._operators = estimates, 0

    def part(self, node: Node, key: Scalar, is_aligned: bool) -> _Part | None:
        """Plan to evaluate a node by a key, if few rows have each value. If `is_aligned`, that is the region's key."""
        self._operators += isinstance(node, Keyed | Join | LeftJoin | Union)
        if not _is_safe(key) or self._operators > _MOST_OPERATORS:
            return None
        match node:
            case Project():
                below = self.part(node.input, substitute(key, node.outputs), is_aligned)
                return _above(node, below) if below else self._leaf(node, key, is_aligned)
            case Filter():
                below = self.part(node.input, key, is_aligned)
                return below and _above(node, below)
            case Union():
                return self._union(node, key, is_aligned)
            case Join() | LeftJoin():
                return self._join(node, key, is_aligned)
            # A window may number tied rows otherwise each time, so its partition must be replaced as a whole.
            case GroupBy() | Window() | TopK() if is_aligned or isinstance(node, GroupBy):
                if reads_only(key, node.keys) and (below := self.part(node.input, key, is_aligned)):
                    return _above(replace(with_ties_broken(node), stateful=False), below)
        return self._leaf(node, key, is_aligned)

    def _leaf(self, node: Node, key: Scalar, is_aligned: bool) -> _Part | None:
        estimates, table = self._estimates, graph.below(node, Project, Filter)
        is_table = is_in_database(table.source) if isinstance(table, Scan) else table.stateful
        if not (is_table or isinstance(table, Values)) or estimates.fan_out(node, [key]) > _USUAL_ROWS:
            return None

        def reach(by: Scalar, values: Keys) -> Keys | None:
            return values if by == key else (Touched(node, key, by, values),) if _is_safe(by) else None

        return _Part(node, (Touched(node, key),) if sources(node) else (), reach, (_Lookup(node, key, is_aligned),))

    def _union(self, node: Union, key: Scalar, is_aligned: bool) -> _Part | None:
        parts = [part for child in node.inputs if (part := self.part(child, key, is_aligned))]
        if len(parts) < len(node.inputs):
            return None

        def reach(by: Scalar, values: Keys) -> Keys | None:
            return _merged(part.reach(by, values) for part in parts)

        touched = _merged(part.touched for part in parts) or ()
        return _combined(graph.with_inputs(node, (part.body for part in parts)), parts, touched, reach, ())

    def _join(self, node: Join | LeftJoin, key: Scalar, is_aligned: bool) -> _Part | None:
        """Start from the input that has the key, and take each other input by an equality with an earlier one."""
        inputs = node.inputs if isinstance(node, Join) else node.inputs[:2]  # nothing needs a witness
        first = _owner(key, inputs if isinstance(node, Join) else inputs[:1])
        if first is None or not (start := self.part(first, key, is_aligned)):
            return None
        parts, keys, links = {first: start}, {first: key}, dict[Node, tuple[Node, Scalar]]()
        while len(parts) < len(inputs):
            if not (hop := next(self._hops(node, inputs, parts), None)):
                return None
            parent, ours, child, theirs = hop
            is_still_aligned = is_aligned and parent is first and ours == key
            if not (part := self.part(child, theirs, is_still_aligned)):
                return None
            parts[child], keys[child], links[child] = part, theirs, (parent, ours)

        def carried(child: Node, values: Keys | None) -> Keys | None:
            """Turn values of an input's key into those of the join's."""
            while values and child in links:
                child, by = links[child]
                values = parts[child].reach(by, values)
            return values

        def reach(by: Scalar, values: Keys) -> Keys | None:
            child = _owner(by, inputs)
            is_padded = isinstance(node, LeftJoin) and child is inputs[1] and not is_null_with(by, child.columns)
            return None if child is None or is_padded else carried(child, parts[child].reach(by, values))

        touched = _merged(carried(child, part.touched) for child, part in parts.items())
        if touched is None:
            return None
        bodies = tuple(parts[child].body for child in inputs)
        body = replace(node, inputs=bodies) if isinstance(node, Join) else LeftJoin(bodies, node.conditions)
        weights = [_weight(node)] * (len(node.inputs) - 1)  # a witness costs about as much as the join
        return _combined(body, list(parts.values()), touched, reach, weights)

    def _hops(
        self, node: Join | LeftJoin, inputs: Sequence[Node], taken: Iterable[Node]
    ) -> Iterator[tuple[Node, Scalar, Node, Scalar]]:
        """Yield the equalities that lead to another input, narrowest first: the input and its side, for both ends."""
        taken = list(taken)
        found = [
            (parent, match.left, child, match.right)
            for child in inputs
            if child not in taken
            for match in equalities(node.conditions, child.columns)
            if not match.null_safe and (parent := _owner(match.left, taken))
        ]
        return iter(sorted(found, key=lambda hop: self._estimates.fan_out(hop[2], [hop[3]])))


def _is_safe(key: Scalar) -> bool:
    """Tell whether a key can be computed for any row, and its equal values are identical."""
    columns = columns_of(key)
    return bool(columns) and size(key) <= _LONGEST_KEY and not may_raise(key) and not any(map(spelling, columns))


def _owner(value: Scalar, inputs: Iterable[Node]) -> Node | None:
    return next((node for node in inputs if columns_of(value) and reads_only(value, node.columns)), None)


def _weight(node: Node) -> float:
    return 1 + len(node.columns) / _COLUMNS_PER_WEIGHT


def _above(node: Node, below: _Part) -> _Part:
    """Extend a part by an operator that has one input."""

    def reach(by: Scalar, values: Keys) -> Keys | None:
        if isinstance(node, Project):
            return below.reach(substitute(by, node.outputs), values)
        passed = node.keys if isinstance(node, GroupBy) else node.input.columns
        return below.reach(by, values) if reads_only(by, passed) else None

    weights = [2 * _weight(node)] if isinstance(node, Keyed) else []
    return _combined(graph.with_inputs(node, [below.body]), [below], below.touched, reach, weights)


def _combined(
    body: Node,
    parts: Sequence[_Part],
    touched: Keys,
    reach: Callable[[Scalar, Keys], Keys | None],
    weights: Iterable[float],
) -> _Part:
    lookups = tuple(lookup for part in parts for lookup in part.lookups)
    return _Part(body, touched, reach, lookups, (*weights, *(weight for part in parts for weight in part.weights)))


def _merged(groups: Iterable[Keys | None]) -> Keys | None:
    """Put keys together, so that those which search the same table by the same expression do it at once."""
    merged: dict[Touched, list[Touched]] = {}
    for group in groups:
        if group is None:
            return None
        for one in group:
            merged.setdefault(one._replace(among=()), []).extend(one.among)
    return tuple(one._replace(among=_merged([tuple(among)]) or ()) for one, among in merged.items())
