"""Lowers the median, quantiles and other holistic aggregates to counts of their values.

A change then adjusts a few counts, and a group is recomputed from its counts instead of its rows. Aggregates of
different values get a grouping each, and those are joined on their keys.
"""

from __future__ import annotations

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.counted import is_countable
from ivmc.compiler.ir.identity import spelling
from ivmc.compiler.ir.nodes import CountedGroupBy, GroupBy, Join, Node, Project, Store
from ivmc.compiler.ir.properties import free_leaves
from ivmc.compiler.ir.scalars import SAME, Column, Scalar, call, columns_of, keep, op
from ivmc.compiler.rewrite.aggregates import is_algebraic

_MOST_JOINED = 4  # the delta of a join grows with the square of its inputs, so more are joined in stages


def count_values(root: Node) -> Node:
    return graph.transform(root, lambda n: _counted(n) if isinstance(n, GroupBy) and _can_count(n) else n)


def _can_count(node: GroupBy) -> bool:
    holistic = [measure for measure in node.measures.values() if not is_algebraic(measure)]
    return (
        bool(holistic)
        and all(map(is_countable, holistic))
        and not any(map(spelling, node.keys))
        and not free_leaves(node)
    )


def _counted(node: GroupBy) -> Node:
    by_values: dict[tuple[Column, ...], dict[Column, Scalar]] = {}
    for column, measure in node.measures.items():
        by_values.setdefault(() if is_algebraic(measure) else columns_of(measure), {})[column] = measure
    parts = [_part(node, values, measures) for values, measures in by_values.items()]
    while len(parts) > _MOST_JOINED:
        some = (parts[i : i + _MOST_JOINED] for i in range(0, len(parts), _MOST_JOINED))
        parts = [Store((_joined(node, *few),), "some of a group's aggregates") if few[1:] else few[0] for few in some]
    return Project((_joined(node, *parts),), keep(node.columns)) if parts[1:] else parts[0]


def _joined(node: GroupBy, first: Node, *others: Node) -> Node:
    inputs, conditions = [first], list[Scalar]()
    for part in others:
        twins = {key: key.twin() for key in node.keys}
        inputs.append(Project((part,), {twins.get(column, column): column for column in part.columns}))
        conditions += (op(key, SAME, twin) for key, twin in twins.items())
    shown = dict.fromkeys(column for part in (first, *others) for column in part.columns)
    return Join(tuple(inputs), tuple(conditions), tuple(shown))


def _part(node: GroupBy, values: tuple[Column, ...], measures: dict[Column, Scalar]) -> Node:
    if not values:
        return GroupBy(node.inputs, node.keys, measures)
    copies = Column("copies", types.BIGINT)
    counts = GroupBy(node.inputs, tuple(dict.fromkeys([*node.keys, *values])), {copies: call("count_star")})
    return CountedGroupBy((counts,), node.keys, measures, copies)
