"""Binds the predicate of `WITH (freeze = …)`, and refuses one under which a frozen row could thaw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import duckdb

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.freeze import Freeze, ages, only_grows
from ivmc.compiler.ir.nodes import Project, Values
from ivmc.compiler.ir.scalars import ZERO, Clock, Column, Scalar, columns_of, rewrite, substitute
from ivmc.compiler.rewrite.clock import clock_readings
from ivmc.errors import Error, NoRuleError, brief
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.expressions import Expressions
from ivmc.sql.binding.names import Relations, search_path_of
from ivmc.sql.binding.query import import_query
from ivmc.sql.binding.references import references
from ivmc.sql.binding.sources import Resolver
from ivmc.sql.printing.scalars import ScalarPrinter
from ivmc.sql.quoting import identifier

_ADVICE = "Compare a column with the clock, as in day < current_date - 7"
# Instants at every time of day, week and year. They are days apart, so that daylight saving and short months do not
# count as going back: the stored boundary never does in any case.
_INSTANTS = "SELECT to_timestamp(1700000000 + 457873 * range) AS now FROM range(300)"


def bind_freeze(binder: Binder, text: str, columns: Sequence[Column]) -> Freeze:
    """Bind a predicate over a view's columns. Call this under the view's settings."""
    try:
        written = bind_condition(binder, text, columns)
    except NoRuleError as error:
        raise Error(f"freeze = {text!r} is refused: {error}") from error
    except duckdb.Error as error:
        raise Error(f"freeze = {text!r} does not apply to the view's columns: {brief(error)}") from error
    readings = tuple(dict.fromkeys(clock_readings(written)))
    boundary = boundary_columns(binder.types(readings))
    predicate = rewrite(written, dict(zip(readings, boundary, strict=True)).get)
    if not only_grows(predicate, boundary) or not all(_never_falls(binder, reading) for reading in readings):
        raise Error(f"freeze = {text!r} is refused: as far as can be told, a frozen row could thaw. {_ADVICE}")
    age = next(iter([*ages(predicate, boundary), *columns_of(written), ZERO]))
    return Freeze(predicate, boundary, readings, age, binder.types([age])[0])


def boundary_columns(column_types: Sequence[str]) -> tuple[Column, ...]:
    return tuple(Column(f"_ivmc_boundary_{position}", type_) for position, type_ in enumerate(column_types))


def bind_condition(binder: Binder, text: str, columns: Sequence[Column]) -> Scalar:
    """Bind one expression over columns of these names and types."""
    row = ", ".join(f"CAST(NULL AS {column.type})" for column in columns)
    query = f"SELECT ({text}\n) FROM (VALUES ({row})) AS t({', '.join(identifier(one.name) for one in columns)})"
    found = references(binder, Relations(binder.session), query, search_path_of(binder.session.schemas))
    if found.unstable:
        raise found.unstable
    if found.functions:
        raise NoRuleError(f"it calls the Python function {min(found.functions)}, which may change")
    [(_, type_)] = binder.describe(query)
    if type_ != types.BOOLEAN:
        raise NoRuleError(f"it gives {type_}, and is no condition. {_ADVICE}")
    expressions = Expressions(binder, everything_collated=False)
    plan = import_query(expressions, Resolver(expressions, {}, "", {}), query, [("condition", type_)])
    first, *projections = graph.nodes(plan.root)
    values: dict[Column, Scalar] = dict(zip(first.columns, columns, strict=False))
    for node in projections:
        if not isinstance(first, Values) or not isinstance(node, Project):
            raise NoRuleError("it may read only a row's own columns and the clock, with no subquery or aggregate")
        values = {column: substitute(value, values) for column, value in node.outputs.items()}
    return values[plan.root.columns[0]]


def by_position(columns: Sequence[Column]) -> Mapping[Column, str]:
    """Return the SQL that reads each column of a relation under a `positional_alias`."""
    return {column: f"t.c{position}" for position, column in enumerate(columns)}


def as_sql(scalar: Scalar, names: Mapping[Column, str]) -> str:
    """Print an expression, with the SQL that reads each of its columns."""
    printer = ScalarPrinter(lambda leaf: names[leaf] if isinstance(leaf, Column) else "")
    return printer.conjunct(scalar)


def _never_falls(binder: Binder, reading: Scalar) -> bool:
    now = Column("now", "TIMESTAMP WITH TIME ZONE")
    value = as_sql(rewrite(reading, lambda part: now if isinstance(part, Clock) else None), {now: "t.now"})
    steps = (
        f"SELECT v, lag(v, 1, v) OVER (ORDER BY now) AS earlier FROM (SELECT {value} AS v, now FROM ({_INSTANTS}) AS t)"
    )
    return bool(binder.session.value(f"SELECT bool_and(coalesce(v >= earlier, false)) FROM ({steps})"))
