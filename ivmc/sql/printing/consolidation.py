"""Prints the query that adds up the weights of identical rows."""

from __future__ import annotations

from collections.abc import Sequence

from ivmc.compiler.delta.zset import REPRESENTATIVE
from ivmc.compiler.ir import types
from ivmc.compiler.ir.identity import has_nested_float, identity
from ivmc.compiler.ir.scalars import Column, Op, Scalar
from ivmc.sql.printing.row_hash import row_hash
from ivmc.sql.printing.scalars import ScalarPrinter
from ivmc.sql.printing.signs import shows_sign


def representative(column: Column) -> Scalar:
    """Return a column's value in a group of identical rows. Grouping would drop the sign of a nested zero."""
    return Op(REPRESENTATIVE, (column,)) if has_nested_float(column) else column


def positional(column_types: Sequence[str]) -> list[Column]:
    """Name a view's columns `c0`, `c1`, …. Any text may be collated, so its rows are told apart by their bytes."""
    return [Column(f"c{i}", type_, types.holds_text(type_)) for i, type_ in enumerate(column_types)]


def _printer() -> ScalarPrinter:
    return ScalarPrinter(lambda column: f"r.{column.name}" if isinstance(column, Column) else "", shows_sign)


def hashed(columns: Sequence[Column]) -> str:
    """Return SQL for the hash of a row `r`, which has these plainly named columns."""
    return _printer().list([row_hash(columns)])


def consolidated(columns: Sequence[Column], weighted: str) -> str:
    """Return a query for the net rows of another, which gives these plainly named columns and then a weight."""
    show = _printer()
    names = ", ".join(column.name for column in columns)
    return (
        f"SELECT {show.list(map(representative, columns))}, CAST(sum(r._weight) AS BIGINT)\n"
        f"FROM ({weighted}) AS r({names}, _weight)\nGROUP BY {show.list(identity(columns))} HAVING sum(r._weight) <> 0"
    )
