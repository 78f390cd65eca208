"""Breaks ties in windows by the other columns, so that the same rows always give the same answer.

Any order of tied rows is valid. A fixed one keeps them from swapping at a refresh, and lets `verify` reproduce it.
"""

from __future__ import annotations

from dataclasses import replace

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.nodes import Keyed, Node, TopK, Window
from ivmc.compiler.ir.scalars import BY_POSITION, Op, Scalar, function_of, sort_key, with_args


def break_ties(root: Node) -> Node:
    return graph.transform(root, with_ties_broken)


def with_ties_broken(node: Node) -> Node:
    if isinstance(node, Window):
        return replace(node, calls={column: _window(node, value) for column, value in node.calls.items()})
    if isinstance(node, TopK) and node.numbering == "row_number":
        return replace(node, order=_total_order(node, node.order))
    return node


def _total_order(node: Keyed, order: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    sorted_by = {*node.keys, *(key.args[0] for key in order)}
    return (*order, *(sort_key(column) for column in node.input.columns if column not in sorted_by))


def _window(node: Window, window: Scalar) -> Scalar:
    function, partition, order, *frame = window.args
    by_rows = any(isinstance(f, Op) and f.detail.startswith("ROWS") and "EXCLUDE" not in f.detail for f in frame)
    ranks = function_of(function).function in ("rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist", "fill")
    if not order.args or ranks or not (by_rows or function_of(function).function in BY_POSITION):
        return window  # either tied rows get the same value, or the input's own order decides
    return with_args(window, (function, partition, Op("ORDER BY", _total_order(node, order.args)), *frame))
