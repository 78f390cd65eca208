"""Compares a view with its plain query, on Spark."""

from __future__ import annotations

from itertools import permutations
from typing import Literal

from ivmc.backends.spark.driver import Operation
from ivmc.backends.spark.executor import Executor
from ivmc.backends.spark.files import row_count
from ivmc.backends.spark.records import StoredView
from ivmc.compiler.delta.zset import WEIGHT, Table, ZSet, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.identity import identical, identity
from ivmc.compiler.ir.scalars import (
    SAME,
    ZERO,
    Cast,
    Column,
    Scalar,
    Text,
    any_of,
    call,
    keep,
    op,
    over,
    sort_key,
    times,
)
from ivmc.runtime.reports import Comparison
from ivmc.sql.differences import SHOWN, TOLERANCES, Difference

_KINDS: tuple[Literal["missing", "extra"], ...] = ("missing", "extra")


def compare(operation: Operation, view: StoredView) -> Comparison:
    circuit = operation.circuit(view)
    if [*map(list, circuit.columns)] != view["columns"]:
        return Comparison(problem="its query now has other columns")
    run = Executor(operation, circuit)
    columns = circuit.result.columns
    run.bind(circuit.result)
    unequal = Table(("unequal",), (*columns, WEIGHT))
    files = run.materialize(
        "", unequal, union(circuit.result.read(), run.plain_query(circuit.shared, circuit.query).negate()).consolidate()
    )
    run.check_files()
    if not files:
        return Comparison()
    sides = {"missing": unequal.read().negative().negate().expand(), "extra": unequal.read().positive().expand()}
    counts, shown = [], list[Difference]()
    for kind, other in permutations(_KINDS):
        table = Table((kind,), columns)
        counts.append(row_count(run.materialize("", table, _unmatched(sides[kind], sides[other]))))
        some = table.read().with_weight_column().consolidate().top((), SHOWN)
        texts = some.project({Column("_text", types.VARCHAR): Cast((column,), types.VARCHAR) for column in columns})
        shown += [Difference(kind, copies, tuple(values)) for *values, copies in run.collect_summary(texts)]
    run.check_files()
    return Comparison(counts[0], counts[1], tuple(shown))


def _unmatched(rows: ZSet, others: ZSet) -> ZSet:
    """Rows that agree on all but their doubles are paired in order. A pair is equal if those are near enough."""
    columns, place = rows.columns, Column("_place", types.BIGINT)
    inexact = [column for column in columns if column.type in types.FLOATS]
    exact = [column for column in columns if column not in inexact]
    numbered = {place: over(call("row_number"), identity(exact), map(sort_key, inexact))}
    twins = {column: column.twin("other_") for column in (*columns, place)}
    theirs = others.window(numbered).project({twin: column for column, twin in twins.items()})
    same = [*identical({column: twins[column] for column in (*exact, place)}), *(_near(c, twins[c]) for c in inexact)]
    return rows.window(numbered).anti_join(theirs, same).project(keep(columns))


def _near(one: Column, other: Column) -> Scalar:
    allowed = times(Cast((Text(TOLERANCES[one.type.lower()]),), types.DOUBLE), call("abs", one))
    return any_of([op(one, SAME, other), op(op(call("abs", op(one, "-", other)), "-", allowed), "<=", ZERO)])
