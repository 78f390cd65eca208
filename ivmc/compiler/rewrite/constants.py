"""Takes constant columns out of keys and join conditions.

Generated SQL often tags every row with a literal, such as the name of its source, and then groups and joins by that
too. Such a key narrows nothing, yet it widens the state, and an optimizer may choose to join on it alone.
"""

from __future__ import annotations

from dataclasses import replace

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.identity import spelling
from ivmc.compiler.ir.nodes import Filter, GroupBy, Join, Node, Project, Union, Window
from ivmc.compiler.ir.scalars import (
    NULL,
    SAME,
    Cast,
    Column,
    Literal,
    Op,
    Scalar,
    Text,
    is_op,
    substitute,
    walk,
    with_args,
)
from ivmc.compiler.ir.surface import Limit, SqlJoin


def drop_constant_keys(root: Node) -> Node:
    return graph.transform(root, _without_constant_keys)


@graph.per_node
def _constants(node: Node) -> dict[Column, Scalar]:
    """Return the columns that hold the same literal in every row, each with that literal."""
    match node:
        case Project():
            below = _constants(node.input)
            values = ((column, substitute(value, below)) for column, value in node.outputs.items())
            return {c: _typed(value, c) for c, value in values if _is_literal(value) and not spelling(c)}
        case Filter() | Window() | Limit():
            return _constants(node.input)
        case SqlJoin() if node.kind != "full":
            return _constants(node.input)
        case GroupBy():
            return {key: value for key, value in _constants(node.input).items() if key in node.keys}
        case Join():
            return {column: value for child in node.inputs for column, value in _constants(child).items()}
        case Union():
            first, *others = map(_constants, node.inputs)
            shared = (c for c in node.columns if c in first and all(other.get(c) == first[c] for other in others))
            return {column: first[column] for column in shared}
    return {}


def _is_literal(value: Scalar) -> bool:
    if isinstance(value, Cast):
        return value.total and not value.or_null and _is_literal(value.args[0])
    return isinstance(value, Literal | Text)


def _typed(value: Scalar, column: Column) -> Scalar:
    while isinstance(value, Cast) and isinstance(inner := value.args[0], Cast) and inner.type == value.type:
        value = inner
    return value if isinstance(value, Cast) and value.type == column.type else Cast((value,), column.type)


def _without_constant_keys(node: Node) -> Node:
    if isinstance(node, Join) or (isinstance(node, SqlJoin) and node.kind != "mark" and not node.asof):
        known = {column: value for child in node.inputs for column, value in _constants(child).items()}
        compared = (substitute(c, known) if is_op(c, "=", SAME) else c for c in node.conditions)
        conditions = tuple(condition for condition in compared if not _always_holds(condition))
        return replace(node, conditions=conditions) if conditions and conditions != node.conditions else node
    if not isinstance(node, GroupBy | Window | Limit):
        return node
    known = _constants(node.input)
    keys = tuple(key for key in node.keys if key not in known)
    if not keys or keys == node.keys:  # without any key, a grouping would have a row even for an empty input
        return node
    if isinstance(node, GroupBy):
        return Project((replace(node, keys=keys),), {c: known.get(c, c) for c in node.columns})
    if isinstance(node, Window):
        return replace(node, keys=keys, calls={c: _partitioned(value, keys) for c, value in node.calls.items()})
    return replace(node, keys=keys)


def _always_holds(condition: Scalar) -> bool:
    if not is_op(condition, "=", SAME) or condition.args[0] != condition.args[1]:
        return False
    parts = list(walk(condition.args[0]))
    is_plain = len(parts) == 2 and _is_literal(parts[0])  # a cast of a cast, as of JSON's null, could give NULL
    return is_plain and (is_op(condition, SAME) or NULL not in parts)


def _partitioned(window: Scalar, keys: tuple[Column, ...]) -> Scalar:
    function, _, *rest = window.args
    return with_args(window, (function, Op("PARTITION BY", keys), *rest))
