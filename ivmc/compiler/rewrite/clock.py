"""Makes the clock a source of one row, so that a rolling window is an ordinary join."""

from __future__ import annotations

from dataclasses import replace

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.effects import may_raise
from ivmc.compiler.ir.identity import is_simple_column
from ivmc.compiler.ir.nodes import Filter, Generate, Join, Node, Project, Scan, Threshold, Unnest
from ivmc.compiler.ir.scalars import (
    MIRRORED,
    Clock,
    Column,
    NewColumns,
    Op,
    Scalar,
    all_of,
    columns_of,
    is_op,
    keep,
    op,
    reads_only,
    rewrite,
    walk,
    with_args,
)
from ivmc.compiler.ir.sources import CLOCK, CLOCK_FIELD
from ivmc.compiler.ir.surface import Limit, SqlJoin
from ivmc.errors import NoRuleError


def join_clock(root: Node, new_columns: NewColumns) -> Node:
    return graph.transform(root, lambda node: _join(node, new_columns) if _reads_clock(*node.scalars) else node)


def _reads_clock(*scalars: Scalar) -> bool:
    return any(isinstance(part, Clock) for scalar in scalars for part in walk(scalar))


def clock_readings(scalar: Scalar, is_value: bool = True) -> list[Scalar]:
    """List the largest parts that depend on the clock alone, so that `current_date - 30` changes only once a day."""
    if not _reads_clock(scalar):
        return []
    if is_op(scalar, "LAMBDA"):
        return [Clock()]
    if is_value and not columns_of(scalar) and not is_op(scalar, "SORT", "NAMED"):
        return [scalar]
    return [found for arg in scalar.args for found in clock_readings(arg)]


def _join(node: Node, new_columns: NewColumns) -> Node:
    found = (r for scalar in node.scalars for r in clock_readings(scalar, not isinstance(node, Generate)))
    readings = new_columns(list(dict.fromkeys(found)))
    now = Column(CLOCK_FIELD["name"], CLOCK_FIELD["type"])
    values = {column: rewrite(r, lambda s: now if isinstance(s, Clock) else None) for r, column in readings.items()}
    clock = Project((Scan((), CLOCK, {now: now.name}),), values)

    def read(scalar: Scalar) -> Scalar:
        return rewrite(scalar, readings.get)

    timed = (Join((node.input, clock), ()), *node.inputs[1:]) if node.inputs else ()
    changed: Node
    match node:
        case Filter() | Join():
            changed = Join((*node.inputs, clock), tuple(map(read, node.conditions)))
        case SqlJoin():
            changed = replace(node, inputs=timed, conditions=tuple(map(read, node.conditions)))
        case Project():
            outputs = {column: read(value) for column, value in node.outputs.items()}
            return _as_threshold(node.input, clock, outputs) or Project(timed, outputs)
        case Unnest():
            changed = Unnest(timed, {column: read(value) for column, value in node.added.items()})
        case Generate():
            changed = replace(node, inputs=timed, function=with_args(node.function, map(read, node.function.args)))
        case Limit():
            changed = replace(node, inputs=timed, order=tuple(map(read, node.order)))
        case _:
            raise NoRuleError("there is no rule for reading the clock in VALUES; read it in a SELECT instead")
    return Project((changed,), keep(node.columns))


def _as_threshold(rows: Node, clock: Node, outputs: dict[Column, Scalar]) -> Node | None:
    """Lower a projection that only compares values with the clock, so that only rows that cross a bound change."""
    tests: dict[Scalar, Column] = {}

    def is_reading(scalar: Scalar) -> bool:
        return is_simple_column(scalar) and scalar in clock.columns

    def flag(scalar: Scalar) -> Scalar | None:
        if is_op(scalar, "LAMBDA"):
            return scalar
        if is_op(scalar, "BETWEEN") and any(map(is_reading, scalar.args)):
            value, low, high = scalar.args
            return rewrite(all_of([op(value, ">=", low), op(value, "<=", high)]), flag)
        if not isinstance(scalar, Op) or scalar.operator not in (*MIRRORED, "=", "<>"):
            return None
        (value, reading), operator = scalar.args, scalar.operator
        if is_reading(value):
            value, reading, operator = reading, value, MIRRORED.get(operator, operator)
        # A value that can fail must stay inside the CASE that guards it.
        if not is_reading(reading) or may_raise(value) or not reads_only(value, rows.columns):
            return None
        return tests.setdefault(op(value, operator, reading), Column("passes", types.BOOLEAN))

    flagged = {column: rewrite(value, flag) for column, value in outputs.items()}
    if any(column in clock.columns for column in columns_of(*flagged.values())):
        return None
    return Project((Threshold((rows, clock), {column: test for test, column in tests.items()}),), flagged)
