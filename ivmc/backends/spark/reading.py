"""What a view's tables, sources and temporary tables hold while its statements run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ivmc.backends.spark.cluster import Cluster
from ivmc.backends.spark.compiler import Circuit, log_of
from ivmc.backends.spark.feeds.base import Part
from ivmc.backends.spark.files import File, MakeFrame, row_count
from ivmc.backends.spark.lookups import matching_files
from ivmc.backends.spark.printing.queries import Lookup, Printer
from ivmc.backends.spark.printing.types import compares_natively
from ivmc.backends.spark.tasks import WEIGHT_NAME
from ivmc.compiler.delta.zset import WEIGHT, Recursion, Ref, SkipCondition, Table, ZSet, union
from ivmc.compiler.ir.scalars import FALSE, NULL, Column, Scalar, cast, null_as, number, op

FEW_ROWS = 100_000  # reading so many costs less than a job that finds out which to read


def stored_name(table: Table, column: Column) -> str:
    if column is WEIGHT:
        return WEIGHT_NAME
    return table.names[column] if column in table.names else f"c{table.columns.index(column)}"


def stored_columns(circuit: Circuit, table: Table) -> tuple[Column, ...]:
    return (*table.columns, WEIGHT) if circuit.is_weighted(table) else table.columns


def stored_fields(circuit: Circuit) -> dict[str, dict[str, str]]:
    """Return the names and types of the columns in each of a view's tables, by its folder."""
    return {
        table.path[-1]: {stored_name(table, column): column.type for column in stored_columns(circuit, table)}
        for table in circuit.sorted_by
    }


@dataclass
class Stored:
    """The rows of one table."""

    files: Sequence[File]
    frame: MakeFrame
    is_weighted: bool = False
    types: Mapping[Column, str] = field(default_factory=dict)  # of columns that the plan gives none


@dataclass
class Reader:
    """The `Tables` that statements are printed against."""

    cluster: Cluster
    closure: Callable[[Recursion], ZSet]
    stored: dict[str, Stored] = field(default_factory=dict)  # by the name of the table
    inlined: dict[Table, ZSet] = field(default_factory=dict)
    variables: dict[str, Scalar] = field(default_factory=lambda: defaultdict(lambda: NULL))
    opened: dict[str, int] = field(default_factory=dict)  # the size of each file that a statement has read

    def holds(self, condition: SkipCondition) -> bool:
        name = condition.subject if condition.event == "filled" else log_of(condition.subject)
        files = self.stored[name].files if name in self.stored else ()
        return any(file.retracts for file in files) if condition.event == "retracts" else bool(files)

    def retracted(self, rows: ZSet) -> int | None:
        """Count the rows that a delta removes, if it is all of a temporary table whose writers have counted them."""
        table = rows.first and rows.first.relation
        if not (isinstance(table, Table) and rows.first and rows.is_table and not rows.conditions):
            return None
        stored = self.stored[table.path[-1]]
        counts = [file.retracted if stored.is_weighted else 0 for file in stored.files]
        is_whole = rows.values.get(WEIGHT) == Ref(rows.first, WEIGHT) and None not in counts
        return sum(filter(None, counts)) if is_whole else None

    def read(self, table: Table, lookups: Sequence[Lookup], printer: Printer) -> ZSet:
        if table in self.inlined:
            return self.inlined[table]
        stored = self.stored[table.path[-1]]
        files, narrowing = stored.files, list[Lookup]()
        for lookup in lookups:
            name = stored_name(table, lookup.column)
            if not lookup.keys:
                files = [file for file in files if name not in file.bounds or file.bounds[name].has_nulls]
            elif row_count(files) > FEW_ROWS and compares_natively(lookup.column.type):
                key = lookup.column.twin("key_")
                keys = lookup.keys.project({key: lookup.keys.columns[0]})
                files = matching_files(files, keys, {name: key}, self.cluster, Printer(printer.scalars, self))
                narrowing.append(Lookup(lookup.column, keys))
        rows = self.files(table, stored, files, printer)
        for column, found in narrowing:
            assert found
            rows = rows.semi_join(found, [op(column, "=", found.columns[0])])
        if WEIGHT in table.columns:
            return rows.with_weight_column()
        return rows.consolidate().expand() if rows.weighted else rows

    def files(self, table: Table, stored: Stored, files: Sequence[File], printer: Printer) -> ZSet:
        """Read some of a table's files, without consolidating. The rows have weights unless all of those are 1."""
        columns = [column for column in table.columns if column is not WEIGHT]
        columns += [WEIGHT] if stored.is_weighted and any(file.has_weights for file in files) else []
        typed = {column: Column(stored_name(table, column), column.type or stored.types[column]) for column in columns}
        if not files:
            return ZSet({column: null_as(one) for column, one in typed.items()}, conditions=(FALSE,)).nested()
        self.opened |= {file.path: file.size for file in files if file.size}
        fields = {one.name: one.type for one in typed.values()}
        positions = {column: list(fields).index(one.name) for column, one in typed.items()}
        return printer.frame(stored.frame(self.cluster, files, fields), [*fields.values()], positions)

    def changes(self, table: Table, parts: Sequence[Part], printer: Printer) -> ZSet:
        """Read a source's changes from the files that have come and gone."""
        terms = (self.files(table, Stored(part.files, part.frame), part.files, printer) for part in parts)
        return union(
            *(rows.with_weight(cast(number(part.weight), WEIGHT.type)) for rows, part in zip(terms, parts, strict=True))
        )
