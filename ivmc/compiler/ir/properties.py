"""Derives what holds of a node's rows whatever the data: unique keys, columns without NULL, and monotonicity."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ivmc.compiler.ir import types
from ivmc.compiler.ir.effects import rejects
from ivmc.compiler.ir.graph import per_node
from ivmc.compiler.ir.nodes import (
    Aggregate,
    AsofJoin,
    Filter,
    Fixpoint,
    Generate,
    GroupBy,
    Join,
    LeftJoin,
    Node,
    Project,
    Recur,
    Region,
    Repeat,
    Scan,
    Store,
    Threshold,
    TopK,
    Union,
    Unnest,
    Values,
    Window,
)
from ivmc.compiler.ir.scalars import (
    NULL,
    SAME,
    Cast,
    Column,
    Literal,
    Scalar,
    Text,
    call,
    columns_of,
    function_of,
    is_op,
    reads_only,
    upper_bound,
)
from ivmc.compiler.ir.sources import CLOCK
from ivmc.compiler.ir.surface import Domain, SqlJoin


class Equality(NamedTuple):
    """A join condition whose operands come from the two sides."""

    left: Scalar
    right: Scalar
    null_safe: bool


def equality(condition: Scalar, right: Iterable[Column]) -> Equality | None:
    """Read a condition as `left = right`, where `right` reads only the given columns and `left` none of them."""
    if is_op(condition, "=", SAME):
        side = set(right)
        for a, b in (condition.args, condition.args[::-1]):
            if columns_of(a) and columns_of(b) and reads_only(b, side) and side.isdisjoint(columns_of(a)):
                return Equality(a, b, is_op(condition, SAME))
    return None


def equalities(conditions: Iterable[Scalar], right: Iterable[Column]) -> list[Equality]:
    side = tuple(right)
    return [found for condition in conditions if (found := equality(condition, side))]


@per_node
def unique_keys(node: Node) -> tuple[frozenset[Column], ...]:
    """Return the sets of columns on which no two rows agree. The empty set means that there is at most one row."""
    match node:
        case Aggregate() | GroupBy():
            return (frozenset(node.keys),)
        case TopK() if node.numbering != "row_number":
            return unique_keys(node.input)
        case TopK():
            own = frozenset(node.keys if node.capacity == 1 else (*node.keys, node.position))
            return (own, *unique_keys(node.input))
        case Region():
            return unique_keys(node.body)
        case Domain() | Fixpoint(distinct=True):
            return (frozenset(node.columns),)
        case Values() if len(node.rows) <= 1:
            return (frozenset(),)
        case Scan() if node.source is CLOCK:
            return (frozenset(),)
        case Filter(inputs=(Window() as window,)) if _keeps_first_row(window, node.conditions):
            return (frozenset(window.keys), *unique_keys(window))
        case (
            Filter() | Window() | Store() | AsofJoin() | Threshold() | SqlJoin(kind="semi" | "anti" | "mark" | "single")
        ):
            return unique_keys(node.input)
        case Project():
            renamed = {value: column for column, value in node.outputs.items()}
            kept = (key for key in unique_keys(node.input) if all(c in renamed for c in key))
            return tuple(frozenset(renamed[c] for c in key) for key in kept)
        case LeftJoin() | SqlJoin(kind="left") if matches_once(node.inputs[1], node.conditions):
            return unique_keys(node.input)
        case Join() if all(frozenset() in unique_keys(child) for child in node.inputs):
            return (frozenset(),)
        case Join() if len(node.inputs) == 2:
            pairs = (node.inputs, node.inputs[::-1])
            keys = (key for a, b in pairs if matches_once(b, node.conditions) for key in unique_keys(a))
            return tuple(key for key in keys if key <= set(node.columns))
    return ()


def _keeps_first_row(window: Window, conditions: Iterable[Scalar]) -> bool:
    numbers = [column for column, value in window.calls.items() if function_of(value) == call("row_number")]
    return any(upper_bound(condition, column) == 1 for condition in conditions for column in numbers)


def is_unique(node: Node, columns: Iterable[Scalar]) -> bool:
    given = set(columns)
    return any(key <= given for key in unique_keys(node))


def matches_once(right: Node, conditions: Iterable[Scalar]) -> bool:
    """Tell whether a join finds at most one row of `right` for any row of its other side."""
    found = equalities(conditions, right.columns)
    return is_unique(right, (e.right for e in found if not any(c.collated for c in columns_of(e.left))))


@per_node
def non_null(node: Node) -> frozenset[Column]:
    inherited = frozenset(c for child in node.inputs for c in non_null(child))
    match node:
        case Filter() | Join():
            tested = {c for test in node.conditions for c in columns_of(test) if rejects(test, (c,))}
            return inherited | tested
        case Project():
            return frozenset(c for c, value in node.outputs.items() if never_null(value, node.input))
        case Aggregate():
            counters = {c for c, a in node.accumulators.items() if a.kind not in ("min", "max", "arg_min", "arg_max")}
            return inherited.intersection(node.keys) | counters
        case GroupBy():
            return inherited.intersection(node.keys)
        case Region():
            return non_null(node.body)
        case TopK():
            return inherited | {node.position}
        case Union():
            return frozenset.intersection(*map(non_null, node.inputs))
        case LeftJoin() | AsofJoin() | Window() | Store() | Unnest() | Generate() | Repeat() | Threshold():
            return non_null(node.input)
        case SqlJoin() if node.kind != "full":
            return non_null(node.input)
    return frozenset()


def never_null(scalar: Scalar, *inputs: Node) -> bool:
    if isinstance(scalar, Cast):
        [inner] = scalar.args
        # JSON's null is not SQL's NULL, but a cast turns it into one.
        is_plain = isinstance(inner, Literal | Text) or (
            isinstance(inner, Column | Cast) and inner.type != "JSON" and not types.is_nested(inner.type)
        )
        return is_plain and not scalar.or_null and scalar.total and never_null(inner, *inputs)
    if isinstance(scalar, Literal | Text):
        return scalar != NULL
    if is_op(scalar, "CASE") and len(scalar.args) % 2:
        return all(never_null(result, *inputs) for result in (*scalar.args[1::2], scalar.args[-1]))
    if is_op(scalar, "COALESCE"):
        return any(never_null(arg, *inputs) for arg in scalar.args)
    return any(scalar in non_null(node) for node in inputs)


@per_node
def sources(node: Node) -> frozenset[str]:
    """Return the keys of the sources below a node. A node that has none is constant."""
    own = {node.source["key"]} if isinstance(node, Scan) else ()
    return frozenset(own).union(*map(sources, node.inputs))


@per_node
def free_leaves(node: Node) -> frozenset[int]:
    """Return the ids of the Recur and Domain leaves below a node that are bound only above it."""
    if isinstance(node, Recur | Domain):
        return frozenset({id(node)})
    bound = node.recur if isinstance(node, Fixpoint) else node.domain if isinstance(node, SqlJoin) else None
    return frozenset[int]().union(*map(free_leaves, node.inputs)) - {id(bound)}


def reads_leaf(node: Node, leaf: Node) -> bool:
    return id(leaf) in free_leaves(node)


@per_node
def is_monotone(node: Node) -> bool:
    """Tell whether a node only gains rows as long as its sources only gain rows."""
    match node:
        case _ if not sources(node) and not free_leaves(node):
            return True
        case Aggregate():
            own = not node.accumulators
        case LeftJoin() | AsofJoin():
            return not sources(node.inputs[1]) and not free_leaves(node.inputs[1]) and is_monotone(node.input)
        case Fixpoint():
            own = not node.using_key
        case _:
            own = not isinstance(node, GroupBy | Window | TopK | Threshold | Region)
    return own and all(map(is_monotone, node.inputs))
