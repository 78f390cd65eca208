"""A folder of Parquet files as a source. No copy of it is kept, so only new files can be taken in by a step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ivmc.backends.spark.cluster import Cluster, reads_natively
from ivmc.backends.spark.feeds.base import Feed, Part, change_set
from ivmc.backends.spark.files import Bounds, File, held_columns, in_tasks, loose_bounds, may_hide_nan
from ivmc.backends.spark.printing.types import held
from ivmc.compiler.ir import types
from ivmc.compiler.ir.sources import SourceSpec
from ivmc.errors import Error
from ivmc.sources.base import ChangeSet, Position, UnknownChangesError
from ivmc.sources.credentials import Credentials
from ivmc.sources.files import FileSource
from ivmc.sources.listing import TICK, partition_keys
from ivmc.sources.stores import credentials, filesystem
from ivmc.sql.file_caches import bypassing_caches
from ivmc.sql.quoting import exact_paths, fold, identifier, literal
from ivmc.sql.readers import relation
from ivmc.sql.session import Session

_HARMLESS_OPTIONS = {"union_by_name", "hive_partitioning", "hive_types", "hive_types_autocast", "filename"}


class _Footer(NamedTuple):
    file: File
    types: Mapping[str, Any]  # in Arrow


class ParquetFeed(Feed):
    note = "a new file costs its own rows; one that is changed or removed rebuilds the view"

    def __init__(self, session: Session, source: SourceSpec, files: FileSource, names: Sequence[str]) -> None:
        """`names` are the columns that are read."""
        self._session, self._source, self._files, self._names = session, source, files, names
        self._listed = files.listing
        self._position = files.position  # taken before any file is read, because it waits until their stamps settle
        self._credentials = credentials(session, source["files"][0])
        self._stamps = {one.file: [one.size, one.modified, one.version] for one in self._listed}
        if len(self._stamps) != len(self._listed):
            raise Error(f"{source['label']} names some file twice; on Spark, write paths that do not overlap")

    @cached_property
    def files(self) -> Sequence[File]:  # type: ignore[override]
        return [self._footer(path).file for path in self._stamps]

    @cached_property
    def columns(self) -> object:
        with bypassing_caches(self._session, self._stamps.keys()):
            return self._files.columns

    def _footer(self, path: str) -> _Footer:
        try:
            return _footer(path, *self._stamps[path], self._credentials)
        except (OSError, pa.ArrowException) as error:
            raise Error(f"cannot read {path}: {error}") from error

    def frame(self, cluster: Cluster, files: Sequence[File], fields: Mapping[str, str]) -> Any:
        paths, options = [file.path for file in files], self._source["options"]
        are_as_stored = all(
            self._footer(path).types.get(name) == held(type_).arrow
            and held(type_).duckdb == type_
            and not types.is_nested(type_)
            for path in paths
            for name, type_ in fields.items()
        )
        has_partitions = any(f"/{name}=".lower() in path.lower() for path in paths for name in fields)
        is_plain = are_as_stored and not has_partitions and options.keys() <= _HARMLESS_OPTIONS
        is_plain = is_plain and not may_hide_nan(files, fields) and reads_natively(paths, list(fields))
        if is_plain and (self._backdated.isdisjoint(paths) or not cluster.caches_footers):
            return cluster.scan(paths, fields)
        queries = [held_columns(self._rows(some), fields) for some in in_tasks(paths)]
        return cluster.scan_in_duckdb(queries, fields, self._source["settings"]["TimeZone"], paths[0])

    @cached_property
    def _backdated(self) -> set[str]:
        """List the local files whose times were set, so that each may have replaced one of the same size and time."""
        return {one.file for one in self._listed if one.version and abs(one.settled_at - one.modified / 1e6) > 2 * TICK}

    def _rows(self, paths: Sequence[str]) -> str:
        """DuckDB is given all the files, so that it infers what the query does, and reads the rows of only these."""
        column = self._source["file_column"]
        rows = relation(self._source, exact_paths(self._stamps), {"filename": literal(column)})
        return f"{rows} WHERE {identifier(column)} IN ({', '.join(map(literal, paths))})"

    @property
    def position(self) -> Position:
        return self._position

    def changes(self, since: Position) -> ChangeSet[Part]:
        changes = self._files.changes(since).parts
        for change in changes:
            if change.was_known and self._is_missed(change.file):
                raise UnknownChangesError(f"{change.file} has been {'removed' if change.size is None else 'rewritten'}")
        changes = [change for change in changes if change.size is not None]
        new = {change.file for change in changes}
        known = [one for one in self._listed if one.file not in new]
        moved = {*map(fold, partition_keys(known))} ^ {*map(fold, partition_keys(self._listed))}
        if known and "hive_partitioning" not in self._source["options"] and moved & {*map(fold, self._names)}:
            raise UnknownChangesError(f"a new file has changed which partitions {self._source['label']} has")
        return change_set([Part(self.frame, [self._footer(change.file).file for change in changes], 1)])

    def _is_missed(self, file: str) -> bool:
        """Tell whether the rows that a file had would have to be retracted."""
        return True


@lru_cache(100_000)
def _footer(path: str, size: int, modified: int, version: str, given: Credentials) -> _Footer:
    with filesystem(path, given).open(path, "rb") as file:
        metadata = pq.read_metadata(file)
    schema, groups = metadata.schema.to_arrow_schema(), [*map(metadata.row_group, range(metadata.num_row_groups))]
    bounds: dict[str, Bounds] = {}
    for number in range(metadata.num_columns):
        name, parts = metadata.schema.column(number).path, [group.column(number).statistics for group in groups]
        if parts and all(part and part.has_min_max for part in parts) and f"/{name}=".lower() not in path.lower():
            with suppress(OverflowError, ValueError):  # beyond the years that Python has
                nulls = sum(part.null_count if part.has_null_count else 1 for part in parts)
                bounds[name] = loose_bounds(min(part.min for part in parts), max(part.max for part in parts), nulls)
    texts = {pa.large_string(): pa.string(), pa.string_view(): pa.string()}
    return _Footer(
        File(path, metadata.num_rows, size, bounds), {one.name: texts.get(one.type, one.type) for one in schema}
    )
