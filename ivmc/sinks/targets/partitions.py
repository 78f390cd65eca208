"""What the targets that write Parquet files have in common: stored types, and cutting rows into partitions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ivmc.compiler.ir import types
from ivmc.errors import Error
from ivmc.project.options import listed_names
from ivmc.runtime.records import DeclaredSink, View
from ivmc.runtime.reports import Comparison
from ivmc.sinks.targets.base import Target
from ivmc.sinks.targets.folders import open_folder
from ivmc.sql.differences import columns_of, differences
from ivmc.sql.quoting import identifier, literal
from ivmc.sql.session import Session
from ivmc.sql.stored_types import stored_type

Values: TypeAlias = tuple[str | None, ...]  # of a partition's columns, as text

_SORTED = "temp._ivmc_sorted"


class Piece(NamedTuple):
    values: Values
    file: str  # a local draft
    rows: int


class FilesTarget(Target):
    def __init__(self, session: Session, sink: DeclaredSink, view: View) -> None:
        super().__init__(session, sink, view)
        self.folder = open_folder(session, sink["location"])
        self.stored_types = [self.stored_type(type_) for type_ in self.types]
        self.partition_by = self.positions("partition_by")
        self.in_files = [position for position in range(len(self.names)) if position not in self.partition_by]
        if not self.in_files:
            raise Error("partition_by lists every column, which would leave none for the files")
        for position in self.partition_by:
            if types.is_nested(self.types[position]) or self.types[position] == "BLOB":
                raise Error(f"{self.names[position]} is a {self.types[position]}, which cannot name a partition")

    def stored_type(self, type_: str) -> str:
        return stored_type(type_)

    def as_stored(self, query: str, *others: str) -> str:
        """Cast a query's columns to the types that the files have."""
        casts = (f"CAST(c{i} AS {type_}) AS c{i}" for i, type_ in enumerate(self.stored_types))
        return f"SELECT {', '.join([*casts, *others])} FROM ({query})"

    def partition_texts(self) -> list[str]:
        """Return SQL for a stored row's values in the partition columns, as bytes that no collation compares."""
        return [f"encode(CAST(c{position} AS VARCHAR))" for position in self.partition_by]

    def in_partition(self, values: Values) -> str:
        pairs = zip(self.partition_texts(), values, strict=True)
        return " AND ".join(f"{text} IS NOT DISTINCT FROM encode({literal(value)})" for text, value in pairs) or "true"

    def write_pieces(self, stored_rows: str, scratch: str, most_rows: int | None = None) -> Iterator[Piece]:
        """Write a file for each partition, or several if it has more than `most_rows`, in the order of `order_by`."""
        session, texts = self.session, self.partition_texts()
        order = ", ".join([*texts, *self._order()])
        session.run_once(
            f"CREATE OR REPLACE TEMP TABLE {_SORTED} AS FROM ({stored_rows}){order and ' ORDER BY '}{order}"
        )
        spans = f"SELECT {', '.join([*texts, 'min(rowid)', 'max(rowid) + 1'])} FROM {_SORTED} GROUP BY ALL"
        for number, (*encoded, first, end) in enumerate(session.rows(f"{spans} HAVING count(*) > 0", recurs=False)):
            values = decoded(encoded)
            files = -((first - end) // (most_rows or end - first))
            for part in range(files):
                low, high = (first + (end - first) * edge // files for edge in (part, part + 1))
                rows = f"FROM {_SORTED} WHERE rowid >= {low} AND rowid < {high} AND {self.in_partition(values)}"
                file = f"{scratch}/{number}-{part}"
                yield Piece(values, file, self.write_file(rows, file))

    def write_file(self, stored_rows: str, file: str) -> int:
        shown = ", ".join(f"c{position} AS {identifier(self.names[position])}" for position in self.in_files)
        copy = f"COPY (SELECT {shown} FROM ({stored_rows})) TO {literal(file)} (FORMAT parquet, COMPRESSION snappy)"
        return int(self.session.rows(copy, recurs=False)[0][0])

    def _order(self) -> list[str]:
        listed = listed_names(self.sink["options"].get("order_by", ""), "order_by")
        return [f"c{i} {direction}" for i, (_, direction) in zip(self.positions("order_by"), listed, strict=True)]

    def read_files(self, paths: str, values: Values, *others: str) -> str:
        """Return a query for the stored rows in some files of one partition. `paths` is a list in SQL."""
        partition = dict(zip(self.partition_by, map(literal, values), strict=True))
        held = {position: f"#{number}" for number, position in enumerate(self.in_files, 1)} | partition
        casts = (f"CAST({held[i]} AS {type_}) AS c{i}" for i, type_ in enumerate(self.stored_types))
        options = ", filename = '_ivmc_file'" if others else ""
        return f"SELECT {', '.join([*casts, *others])} FROM read_parquet({paths}, hive_partitioning = false{options})"

    def compare_files(self, queries: Sequence[str], rows: str) -> Comparison:
        held = " UNION ALL ".join(queries) or f"{self.as_stored(rows)} WHERE false"
        wanted = f"({self.as_stored(rows)})"
        found = differences(self.session, f"({held})", wanted, list(columns_of(self.session, wanted).values()))
        return Comparison(*found, columns=tuple(self.names))


def decoded(encoded: Sequence[bytes | None]) -> Values:
    return tuple(None if value is None else value.decode() for value in encoded)
