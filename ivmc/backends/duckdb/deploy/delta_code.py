"""Prints the statements that change a view's rows, publish the changes and count them."""

from __future__ import annotations

from ivmc.backends.duckdb.records import Delta
from ivmc.compiler.plan import view as planning
from ivmc.sql.printing.statements import Writer


def print_delta(writer: Writer, delta: planning.Delta) -> Delta:
    statements, publish, count = map(writer.statements, (delta.statements, delta.publish, delta.count))
    return Delta(statements=statements, publish=publish, count=count)
