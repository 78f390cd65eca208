"""Sets of Parquet files, and what is known of their values without opening them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa

from ivmc.backends.spark.cluster import Cluster, reads_natively
from ivmc.backends.spark.printing.types import held
from ivmc.backends.spark.tasks import WEIGHT_NAME
from ivmc.compiler.ir import types
from ivmc.sql.quoting import exact_paths, identifier

_FILES_OF_A_TASK, _MOST_TASKS = 4, 200
_LAST_CHARACTER = chr(0x10FFFF)


class Bounds(NamedTuple):
    """The range of one column's values in one file. None leaves an end open."""

    low: Any = None
    high: Any = None
    has_nulls: bool = True


class File(NamedTuple):
    path: str
    rows: int
    size: int
    bounds: Mapping[str, Bounds]
    retracted: int | None = None  # the copies of rows that it removes. Known only in the step that wrote it

    @property
    def has_weights(self) -> bool:
        """Tell whether some row has a weight other than 1."""
        return WEIGHT_NAME in self.bounds and self.bounds[WEIGHT_NAME][:2] != (1, 1)

    @property
    def retracts(self) -> bool:
        return WEIGHT_NAME in self.bounds and self.bounds[WEIGHT_NAME].low < 0


def row_count(files: Iterable[File]) -> int:
    return sum(file.rows for file in files)


# Makes a DataFrame of some of a table's files, given the name and the DuckDB type of each column that it is to have.
MakeFrame = Callable[[Cluster, Sequence[File], Mapping[str, str]], Any]


def own_frame(cluster: Cluster, files: Sequence[File], fields: Mapping[str, str]) -> Any:
    """Make a DataFrame of files that ivmc's own tasks have written."""
    paths = [file.path for file in files]
    if reads_natively(paths, list(fields)):
        return cluster.scan(paths, fields)
    rows = (f"read_parquet({exact_paths(some)}, hive_partitioning = false)" for some in in_tasks(paths))
    return cluster.scan_in_duckdb([held_columns(one, fields) for one in rows], fields, "UTC", paths[0])


def may_hide_nan(files: Iterable[File], fields: Mapping[str, str]) -> bool:
    """Where a file's least and greatest float are equal, Sail reads that value for every row, even for NaN."""
    floats = [name for name, type_ in fields.items() if type_ in types.FLOATS]
    ends = (file.bounds.get(name, Bounds())[:2] for file in files for name in floats)
    return not all(low is not None and high is not None and low < high for low, high in ends)


def in_tasks(files: Sequence[Any]) -> list[Sequence[Any]]:
    each = max(_FILES_OF_A_TASK, len(files) // _MOST_TASKS)
    return [files[start : start + each] for start in range(0, len(files), each)]


def held_columns(rows: str, fields: Mapping[str, str]) -> str:
    """Return a DuckDB query that casts these columns of a FROM item to the types in which Spark holds them."""
    items = (f"CAST(CAST({identifier(name)} AS {type_}) AS {held(type_).duckdb})" for name, type_ in fields.items())
    return f"SELECT {', '.join(items) or 'CAST(NULL AS INTEGER)'} FROM {rows}"


def listed_files(table: Any) -> list[File]:
    """List the files of a `DeltaTable`, with their paths as its log has them."""
    actions = pa.table(table.get_add_actions())
    lows, highs, nulls, partitions = (_by_column(actions, part) for part in ("min", "max", "null_count", "partition"))
    found = []
    for i, file in enumerate(actions.select(["path", "num_records", "size_bytes"]).to_pylist()):
        ends = (name for name in lows if name in highs and name in nulls)
        bounds = {name: loose_bounds(lows[name][i], highs[name][i], nulls[name][i]) for name in ends}
        bounds |= {name: Bounds(values[i], values[i]) for name, values in partitions.items()}
        found.append(File(file["path"], file["num_records"] or 0, file["size_bytes"], bounds))
    return found


def _by_column(actions: Any, part: str) -> dict[str, list[Any]]:
    found = {}
    if part in actions.column_names:
        for field, values in zip(actions[part].type, actions[part].flatten(), strict=True):
            with suppress(OverflowError, ValueError):  # beyond the years that Python has
                found[field.name] = values.to_pylist()
    return found


def loose_bounds(low: Any, high: Any, nulls: object) -> Bounds:
    """Widen a file's statistics, because writers cut timestamps to milliseconds and text to a prefix."""
    if isinstance(high, datetime):
        high = high + timedelta(milliseconds=1) if high.year < datetime.max.year else None
    return Bounds(low, high + _LAST_CHARACTER if isinstance(high, str) else high, nulls != 0)


def read_by_duckdb(files: Sequence[File], column_types: Sequence[str]) -> str:
    """Return DuckDB's query for the rows in some files of a view's table."""
    values = ", ".join(f"CAST(#{number} AS {type_})" for number, type_ in enumerate(column_types, 1))
    return f"SELECT {values} FROM read_parquet({exact_paths([file.path for file in files])}, hive_partitioning = false)"
