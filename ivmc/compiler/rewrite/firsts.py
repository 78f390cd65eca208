"""Turns `first(x ORDER BY y)` and its kin, without GROUP BY, into the value at the extreme of a sort key.

With a key, the touched groups are recomputed. Without one, that would reread the whole input.
"""

from __future__ import annotations

from dataclasses import replace

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.identity import is_simple_column
from ivmc.compiler.ir.nodes import GroupBy, Node, extend
from ivmc.compiler.ir.scalars import Call, Column, Op, Scalar, Text, call, is_op, rewrite

_EXTREMES = {"first": "arg_min_null", "arbitrary": "arg_min_null", "last": "arg_max_null", "any_value": "arg_min"}


def lower_firsts(root: Node) -> Node:
    return graph.transform(root, lambda node: _lowered(node) if isinstance(node, GroupBy) and not node.keys else node)


def _lowered(node: GroupBy) -> Node:
    sort_keys: dict[Scalar, Column] = {}

    def extreme(part: Scalar) -> Scalar | None:
        if not isinstance(part, Call) or part.function not in _EXTREMES or part.path or len(part.args) != 2:
            return None
        value, order = part.args
        keys = [key for key in order.args if isinstance(key, Op) and is_simple_column(key.args[0])]
        if not isinstance(value, Column) or not is_op(order, "ORDER BY") or len(keys) < len(order.args):
            return None
        key = call("create_sort_key", *(arg for key in keys for arg in (key.args[0], Text(key.detail))))
        return call(_EXTREMES[part.function], value, sort_keys.setdefault(key, Column("sort_key", "BLOB")))

    measures = {column: rewrite(measure, extreme) for column, measure in node.measures.items()}
    if not sort_keys:
        return node
    return replace(node, inputs=(extend(node.input, {c: key for key, c in sort_keys.items()}),), measures=measures)
