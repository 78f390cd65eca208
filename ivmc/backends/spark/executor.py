"""Runs one view's actions as Spark jobs, each of which writes new files."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ivmc.backends.spark.cluster import Layout, SparkError, Written
from ivmc.backends.spark.commit_log import SCRATCH
from ivmc.backends.spark.compiler import Circuit, log_of
from ivmc.backends.spark.driver import Operation
from ivmc.backends.spark.feeds.base import Part
from ivmc.backends.spark.files import File, own_frame, row_count
from ivmc.backends.spark.lookups import matching_files
from ivmc.backends.spark.printing.queries import Printer, is_skipped
from ivmc.backends.spark.printing.types import held
from ivmc.backends.spark.reading import FEW_ROWS, Reader, Stored, stored_columns, stored_fields, stored_name
from ivmc.compiler.delta.zset import WEIGHT, Recursion, Relation, Sum, Table, ZSet, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.boundary import variables
from ivmc.compiler.ir.scalars import NULL, SAME, ZERO, Cast, Column, Op, Scalar, Text, call, case, not_, op
from ivmc.compiler.plan.statements import Action, Append, Assign, Create
from ivmc.runtime.failures import overrun
from ivmc.runtime.reports import Timing

_MOST_SMALL_FILES = 8  # once a table has so many, they are folded into its next write
_MOST_RETRACTING = 0.25  # once more than this share of a state's rows is in files that retract, it is rewritten

RowsFor = Callable[[Printer], ZSet]  # for rows that read files, which are registered with one statement's printer


class Executor:
    def __init__(self, operation: Operation, circuit: Circuit) -> None:
        self._circuit, self._drafts, self._cluster = circuit, operation.drafts, operation.driver.cluster
        self.feeds = {one["source"]["key"]: operation.sources.open(one) for one in circuit.inputs}
        self.source_rows = sum(feed.rows for feed in self.feeds.values() if feed.is_data)
        self._reader = Reader(self._cluster, self._closure)
        self._reader.stored |= {f"source {key}": Stored(feed.files, feed.frame) for key, feed in self.feeds.items()}
        self._largest_change = 0  # rows of a log or a temporary table
        self.timings: list[Timing] = []
        self.rows_removed = 0  # from the view
        if circuit.frozen and (frozen := operation.log.states[circuit.frozen.key].get("frozen")):
            self.set_variables(variables("boundary", frozen["boundary"]))
            self.bind(circuit.frozen.table)

    def set_variables(self, values: Mapping[str, str]) -> None:
        self._reader.variables.update({name: Text(value) for name, value in values.items()})

    # What a refresh can do

    def build(self) -> None:
        self._reader.opened.clear()
        for action in self._circuit.build:
            self.overwrite(action.purpose, action.table, action.rows)
        self.check_files()

    def recompute(self) -> None:
        """Fill the view by its plain query, without any state."""
        self._reader.opened.clear()
        circuit = self._circuit
        self.overwrite("Rerun the whole query", circuit.result, self.plain_query(circuit.shared, circuit.query))
        self.check_files()

    def plain_query(self, shared: Mapping[Table, ZSet], query: ZSet) -> ZSet:
        """Prepare a plain query. What it reads twice is computed now, so both see the same rounding and ties."""
        uses = Counter(table for rows in (*shared.values(), query) for table in _tables_in(rows))
        for table, rows in shared.items():
            if uses[table] > 1:
                self.materialize("Compute what is read several times", table, rows)
            else:
                self._reader.inlined[table] = rows
        return query

    def capture(self, source: str, fields: Mapping[str, str], parts: Sequence[Part]) -> None:
        """Make a source's log. If files were only added, they are the log."""
        if len(parts) == 1 and parts[0].weight == 1:
            self._reader.stored[log_of(source)] = Stored(parts[0].files, parts[0].frame)
            self._largest_change = max(self._largest_change, row_count(parts[0].files))
        elif parts:
            names = {Column(name, type_): name for name, type_ in fields.items()}
            log = Table((log_of(source),), (*names, WEIGHT), names)
            self._keep(
                "Net the files that came and went", log, lambda p: self._reader.changes(log, parts, p).consolidate()
            )

    def step(self, deadline: float) -> None:
        start = time.perf_counter()
        for table in self._circuit.sorted_by:
            self.bind(table)
        for action in self._circuit.step:
            if time.perf_counter() > deadline and action is not self._circuit.step[-1]:
                raise overrun(time.perf_counter() - start)
            self.run(action)
        self.check_files()

    def run(self, action: Action) -> None:
        assert isinstance(action, Create | Append | Assign)
        if isinstance(action, Assign):
            self._reader.variables[action.variable] = self._constant(action.value)
        elif is_skipped(action.rows, self._reader):
            return
        elif isinstance(action, Create):
            self.materialize(action.purpose, action.table, action.rows)
        elif action.table is self._circuit.result:
            self._merge(action.table, action.rows)
        else:
            self._append(action.purpose, action.table, action.rows)

    def check_files(self) -> None:
        """Check the files that the jobs have read, because Sail takes a missing file for an empty one."""
        opened, self._reader.opened = self._reader.opened, {}
        if lost := self._drafts.folder.missing_file(opened):
            raise SparkError(f"{lost} is missing, or has changed")

    # Temporary tables and values

    def materialize(self, purpose: str, table: Table, rows: ZSet) -> list[File]:
        return self._keep(purpose, table, lambda _: rows)

    def _keep(self, purpose: str, table: Table, rows: RowsFor) -> list[File]:
        written, found = self._write(purpose, SCRATCH, table, table.columns, rows, Layout())
        files = self._drafts.files_of(SCRATCH, written)
        self._largest_change = max(self._largest_change, row_count(files))
        self._reader.stored[table.path[-1]] = Stored(files, own_frame, WEIGHT in table.columns, found)
        return files

    def collect_summary(self, rows: ZSet) -> list[tuple[Any, ...]]:
        printer = self._printer()
        return [] if is_skipped(rows, self._reader) else self._cluster.collect_summary(printer.query(rows), printer)

    def _constant(self, value: ZSet) -> Scalar:
        """Fetch the one value of a query. It comes to the driver as text, by way of the type that holds it."""
        if is_skipped(value, self._reader):
            return NULL
        [column], printer = value.columns, self._printer()
        query = printer.query(value)
        type_ = query.fields[column].type
        as_held = Cast((column,), held(type_).duckdb)
        shown = query.read().project({Column("_text", types.VARCHAR): Cast((as_held,), types.VARCHAR)})
        texts = [
            Text(text) for (text,) in self._cluster.collect_summary(printer.query(shown), printer) if text is not None
        ]
        return Cast((Cast((texts[0] if texts else NULL,), as_held.type),), type_)

    def _closure(self, recursion: Recursion) -> ZSet:
        """Spark has no recursion that all its versions share, so each round is a job."""
        table, rows, files = recursion.table, recursion.base, list[File]()
        found = Table((f"all of {table.path[-1]}",), table.columns)
        twins = {column.twin("known_"): column for column in table.columns}
        while True:
            self._reader.stored[found.path[-1]] = Stored(files, own_frame)
            if is_skipped(rows, self._reader):
                return found.read()
            if recursion.distinct:
                rows = rows.distinct().anti_join(
                    found.read().project(twins), (op(c, SAME, t) for t, c in twins.items())
                )
            if not (new := self.materialize("Recursion: one round", table, rows)):
                return found.read()
            rows, files = recursion.step, files + new

    # The view and its state

    def overwrite(self, purpose: str, table: Table, rows: ZSet) -> None:
        old = self._drafts.table(table.path[-1]).files
        self._replace(purpose, table, old, lambda _: rows, Layout(is_large=self.source_rows > FEW_ROWS))

    def add_rows(self, purpose: str, table: Table, rows: ZSet) -> int:
        """Add rows to a table that has no weights, and return their number."""
        stored = self._reader.stored[table.path[-1]]
        if not is_skipped(rows, self._reader):
            folded = _small_files_to_fold(stored.files)
            self._replace(
                purpose,
                table,
                folded,
                lambda p: union(rows, self._reader.files(table, stored, folded, p)),
                self._layout(folded),
            )
        return row_count(self._reader.stored[table.path[-1]].files) - row_count(stored.files)

    def keep_only(self, purpose: str, table: Table, condition: Scalar) -> None:
        """Write a state again without its rows that fail a condition, if it has any."""
        self.bind(table)
        stored, printer = self._reader.stored[table.path[-1]], self._printer()

        def rows(printer: Printer) -> ZSet:
            return self._reader.files(table, stored, stored.files, printer)

        others = rows(printer).where(not_(condition)).group((), {Column("_rows", types.BIGINT): call("count_star")})
        if stored.files and self._cluster.collect_summary(printer.query(others), printer)[0][0]:
            layout = self._layout(stored.files)
            self._replace(purpose, table, stored.files, lambda p: rows(p).where(condition).consolidate(), layout)

    def _append(self, purpose: str, table: Table, changes: ZSet) -> None:
        """Append to a state. Now and then its files are folded in, so that they and their retractions stay few."""
        stored = self._reader.stored[table.path[-1]]
        files = stored.files
        is_bloated = row_count(file for file in files if file.retracts) > _MOST_RETRACTING * row_count(files)
        folded = files if is_bloated else _small_files_to_fold(files)

        def rows(printer: Printer) -> ZSet:
            if not folded:
                return changes
            return union(changes, self._reader.files(table, stored, folded, printer)).consolidate()

        self._replace(purpose, table, folded, rows, self._layout(folded))

    def _merge(self, table: Table, changes: ZSet) -> None:
        """Apply a delta to the view, which has no weights: files that may hold a leaving row are written again."""
        stored = self._reader.stored[table.path[-1]]
        files = stored.files
        self.rows_removed = removed = self._count_removed(changes)
        touched = list(files) if removed else []
        if row_count(touched) > FEW_ROWS:
            keys = {column.name: column for column in (*self._circuit.sorted_by[table], *table.columns)}
            touched = matching_files(files, changes.negative(), keys, self._cluster, self._printer())
        touched += [file for file in _small_files_to_fold(files) if file not in touched]

        def rows(printer: Printer) -> ZSet:
            merged = union(changes, self._reader.files(table, stored, touched, printer))
            merged = merged.consolidate() if removed else merged.with_weight_column()
            damaged = call("error", Text("the view lacks a row that a change removes"))
            return merged.expand(case(op(WEIGHT, "<", ZERO), damaged, WEIGHT))

        purpose = "Store: rewrite the files that rows leave, add those that enter"
        self._replace(purpose, table, touched, rows, self._layout(touched))

    def _layout(self, rewritten: Sequence[File]) -> Layout:
        """On many machines, files that are folded together would otherwise come out as small as they were."""
        rows = row_count(rewritten)
        return Layout(is_large=rows > FEW_ROWS, rows=rows and rows + self._largest_change)

    def _count_removed(self, changes: ZSet) -> int:
        if (known := self._reader.retracted(changes)) is not None:
            return known
        total = {Column("_removed", types.BIGINT): call("sum", Op("NEGATE", (WEIGHT,)))}
        return self.collect_summary(changes.negative().group((), total))[0][0] or 0

    def _replace(self, purpose: str, table: Table, old: Sequence[File], rows: RowsFor, layout: Layout) -> None:
        name, columns = table.path[-1], stored_columns(self._circuit, table)
        self._drafts.table(name)  # so that its new files are deleted if the transaction fails
        keys = [stored_name(table, key) for key in self._circuit.sorted_by[table] if not types.is_nested(key.type)]
        written, _ = self._write(purpose, name, table, columns, rows, layout._replace(sorted_by=keys))
        self._drafts.replace(name, stored_fields(self._circuit)[name], old, written)
        self.bind(table)

    def bind(self, table: Table) -> None:
        """Let statements read the view, or a table of its state, as the transaction has it now."""
        files = self._drafts.table(table.path[-1]).files
        self._reader.stored[table.path[-1]] = Stored(files, own_frame, self._circuit.is_weighted(table))

    def read_files(self, name: str, columns: Sequence[Column], files: Sequence[File]) -> ZSet:
        """Read files that have these columns by name, and no weights."""
        self._reader.stored[name] = Stored(files, own_frame)
        return Table((name,), tuple(columns), {column: column.name for column in columns}).read()

    def rows_in(self, table: Table) -> int:
        stored = self._reader.stored.get(table.path[-1])
        return row_count(stored.files) if stored else 0

    # Jobs

    def _printer(self) -> Printer:
        return Printer(self._circuit.scalars, self._reader)

    def _write(
        self, purpose: str, folder: str, table: Table, columns: Sequence[Column], rows: RowsFor, layout: Layout
    ) -> tuple[list[Written], dict[Column, str]]:
        """Run a job that writes the rows. Return its files, and the type of each column."""
        start, printer = time.perf_counter(), self._printer()
        found = rows(printer).with_weight_column() if WEIGHT in columns else rows(printer)
        query = printer.query(replace(found, values={column: found.values[column] for column in columns}))
        names = [stored_name(table, column) for column in columns]
        prefix = self._drafts.folder.path(folder, self._drafts.prefix)
        written = self._cluster.write(query, printer, prefix, names, layout)
        count = sum(one["statistics"]["numRecords"] for one in written)
        self.timings.append(Timing(purpose, time.perf_counter() - start, count, query.sql))
        return written, {column: one.type for column, one in query.fields.items()}


def _small_files_to_fold(files: Iterable[File]) -> list[File]:
    small = [file for file in files if file.rows < FEW_ROWS]
    return small if len(small) >= _MOST_SMALL_FILES else []


def _tables_in(relation: Relation) -> Iterator[Table]:
    """Yield a table once for each use. A use in a recursion's step counts twice, since every round repeats it."""
    match relation:
        case Table():
            yield relation
        case Sum():
            yield from (table for term in relation.terms for table in _tables_in(term))
        case Recursion():
            yield from (table for part in (relation.base, relation.step, relation.step) for table in _tables_in(part))
        case ZSet():
            parts = (*(item.relation for item in relation.items), *(member.keys for member in relation.members))
            yield from (table for part in parts for table in _tables_in(part))
