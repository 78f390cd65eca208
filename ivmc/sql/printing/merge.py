"""Prints the MERGE that applies each row of a query to the stored row whose rowid it carries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ivmc.compiler.delta.zset import STORED_ROW, Item, Ref, Table, ZSet
from ivmc.compiler.ir.scalars import FALSE, TRUE, Column, Scalar, all_of, is_null, not_, substitute
from ivmc.sql.names import quote_path
from ivmc.sql.printing.layout import Indented, Lines, bracket, clause
from ivmc.sql.printing.queries import Printer
from ivmc.sql.quoting import literal


def lacks_a_row(table: Table) -> str:
    return f"ivmc: {table.path[-1]} lacks a row that a change removes; rebuild the view"


@dataclass(frozen=True)
class Merge:
    table: Table
    source: ZSet  # its STORED_ROW is NULL for a new row
    is_corrupt: Scalar  # true of a source row that shows the table to be corrupt
    delete: Scalar
    update: Sequence[Column] = ()
    insert: Scalar = FALSE

    @property
    def _error(self) -> str:
        return literal(lacks_a_row(self.table))

    def _scalars(self, printer: Printer, item: Item) -> Callable[[Scalar], str]:
        scope = {column: Ref(item, column) for column in self.source.values}
        return lambda scalar: printer.scalar.conjunct(substitute(scalar, scope))

    def lines(self, printer: Printer) -> Lines:
        table, item, target = self.table, Item(self.source), Item(self.table)
        sql = self._scalars(printer, item)

        def when(outcome: str, condition: Scalar) -> str:
            return f"WHEN {outcome}{'' if condition == TRUE else f' AND {sql(condition)}'} THEN"

        lines = [*printer.item("MERGE INTO ", target), *printer.item("USING ", item)]
        lines.append(f"ON {printer.alias(target)}.rowid = {sql(STORED_ROW)}")
        lines += [f"{when(outcome, self.is_corrupt)} ERROR {self._error}" for outcome in ("MATCHED", "NOT MATCHED")]
        lines += [] if self.delete == FALSE else [f"{when('MATCHED', self.delete)} DELETE"]
        lines += clause("WHEN MATCHED THEN UPDATE SET", [f"{printer.column(table, c)} = {sql(c)}" for c in self.update])
        if self.insert != FALSE:
            values = clause("VALUES (", [sql(column) for column in table.columns])
            values = [f"VALUES ({', '.join(map(sql, table.columns))})"] if len(values) == 1 else [*values, ")"]
            header = f"INSERT {printer.header(table, table.columns)}"
            lines += [
                when("NOT MATCHED", self.insert),
                Indented([header, *values] if table.columns else ["INSERT DEFAULT VALUES"]),
            ]
        return lines

    def as_separate_writes(self, printer: Printer) -> Lines:
        """Print the same writes as CTEs, because DuckDB cannot prepare a MERGE. The query counts the rows."""
        table, item, name = self.table, Item(self.source), quote_path(self.table.path)
        sql, rows = self._scalars(printer, item), f"_ivmc_rows AS {printer.alias(item)}"
        stored = f"_ivmc_target.rowid = {sql(STORED_ROW)}"
        writes = []
        if self.delete != FALSE:
            deleted = f"SELECT {sql(STORED_ROW)} FROM {rows} WHERE {sql(self.delete)}"
            writes.append(f"DELETE FROM {name} WHERE rowid IN ({deleted})")
        if self.update:
            values = ", ".join(f"{printer.column(table, column)} = {sql(column)}" for column in self.update)
            kept = sql(not_(self.delete))
            writes.append(f"UPDATE {name} AS _ivmc_target SET {values} FROM {rows} WHERE {stored} AND {kept}")
        if self.insert != FALSE:
            values, is_new = ", ".join(map(sql, table.columns)), sql(all_of([is_null(STORED_ROW), self.insert]))
            header = printer.header(table, table.columns)
            writes.append(f"INSERT INTO {name} {header} SELECT {values} FROM {rows} WHERE {is_new}")
        check = f"CASE WHEN system.main.bool_or({sql(self.is_corrupt)}) THEN system.main.error({self._error})"
        return [
            *bracket("WITH _ivmc_rows AS MATERIALIZED ", printer.query(self.source), ""),
            *(f", _ivmc_write_{i} AS ({write})" for i, write in enumerate(writes)),
            f"SELECT {check} ELSE system.main.count(*) END FROM {rows}",
        ]
