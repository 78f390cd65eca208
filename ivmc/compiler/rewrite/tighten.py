"""Turns null-safe join conditions into `=` where NULL cannot occur, because only `=` lets DuckDB skip row groups."""

from __future__ import annotations

from dataclasses import replace

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.nodes import Join, LeftJoin, Node
from ivmc.compiler.ir.properties import never_null
from ivmc.compiler.ir.scalars import SAME, Op, Scalar, is_op


def tighten(root: Node) -> Node:
    def rule(node: Node) -> Node:
        def each(conditions: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
            return tuple(
                Op("=", c.args) if is_op(c, SAME) and any(never_null(arg, *node.inputs) for arg in c.args) else c
                for c in conditions
            )

        if isinstance(node, LeftJoin):
            return replace(node, conditions=each(node.conditions), witnessed=each(node.witnessed))
        if not isinstance(node, Join):
            return node
        conditions = each(node.conditions)
        # DuckDB derives further joins from `=` alone, and may then join two inputs on just a part of their key.
        is_partial = len(node.inputs) > 2 and any(is_op(condition, SAME) for condition in conditions)
        return node if is_partial else replace(node, conditions=conditions)

    return graph.transform(root, rule)
