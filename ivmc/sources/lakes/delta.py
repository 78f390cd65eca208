"""Delta tables, through the `deltalake` library."""

from __future__ import annotations

import json
import os
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from arro3.core import Array, Table
from deltalake import DeltaTable

from ivmc.sources.credentials import Credentials
from ivmc.sources.lakes.deletion_vectors import Descriptor, deleted_positions, file_of
from ivmc.sources.lakes.snapshot import (
    ZONED,
    Column,
    DataFile,
    LakeError,
    Shape,
    Snapshot,
    key,
    nested_type,
    unsupported,
)
from ivmc.sources.stores import filesystem, plain_path
from ivmc.sql.quoting import digest, path_list
from ivmc.sql.session import Session

_TYPES = {
    **{"byte": "TINYINT", "short": "SMALLINT", "integer": "INTEGER", "long": "BIGINT"},
    **{"float": "FLOAT", "double": "DOUBLE", "boolean": "BOOLEAN", "string": "VARCHAR", "binary": "BLOB"},
    **{"date": "DATE", "timestamp": ZONED, "timestamp_ntz": "TIMESTAMP"},
}
# A column of type variant is refused by itself: writers list that feature for tables that have none.
_READER_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_READER_FEATURES |= {"typeWidening", "typeWidening-preview", "variantType", "variantType-preview"}
_BYTES_A_ROW = 50  # for files that have no statistics
_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|\\")
_DELETED = "_ivmc_deletion_vectors"


@dataclass
class DeltaSnapshot(Snapshot):
    location: str
    credentials: Credentials
    table: DeltaTable
    stamp: object  # of the commit's file in the log
    vectors: Mapping[str, Descriptor]  # by data file

    def load_deletes(self, session: Session, paths: Sequence[str], table: str) -> None:
        store, files, positions = filesystem(self.location, self.credentials), array("q"), array("Q")
        for number, path in enumerate(paths, 1):
            deleted = deleted_positions(store, self.location, self.vectors[path]).to_array()
            files += array("q", [number]) * len(deleted)
            positions += deleted
        columns = {"file": Array.from_buffer(files), "position": Array.from_buffer(positions)}
        session.con.register(_DELETED, Table.from_pydict(columns))
        try:
            session.run_once(f"INSERT INTO {table} SELECT {path_list(paths)}[file], position FROM temp.{_DELETED}")
        finally:
            session.undo(f"DROP VIEW IF EXISTS temp.{_DELETED}")

    def check_deletes(self, paths: Iterable[str]) -> None:
        store = filesystem(self.location, self.credentials)
        files = {file_of(self.location, self.vectors[path]) for path in paths if path in self.vectors}
        if not all(map(store.exists, filter(None, files))):
            raise LakeError("a deletion vector is gone")

    def compactions(self, since: int) -> list[tuple[int, int]]:
        store, found = filesystem(self.location, self.credentials), []
        for version in range(since + 1, (self.version or 0) + 1):
            actions = map(json.loads, filter(None, store.cat_file(_commit(self.location, version)).splitlines()))
            changes = [one[kind]["dataChange"] for one in actions for kind in ("add", "remove") if one.get(kind)]
            found += [(version - 1, version)] if changes and not any(changes) else []
        return found

    def at(self, version: int) -> DeltaSnapshot:
        return _snapshot(self.location, self.credentials, _load(self.location, self.credentials, version))


def latest(location: str, credentials: Credentials, earlier: Snapshot | None) -> Snapshot:
    """Open the latest version, reading only the commits after `earlier`. That is then unusable, unless returned."""
    if isinstance(earlier, DeltaSnapshot) and earlier.credentials == credentials:
        table, version = earlier.table, earlier.table.version()
        if earlier.stamp and earlier.stamp == _stamp(location, credentials, version):
            table.update_incremental()
            return earlier if table.version() == version else _snapshot(location, credentials, table)
    return _snapshot(location, credentials, _load(location, credentials))


def storage_options(credentials: Credentials) -> dict[str, str] | None:
    options = {f"aws_{name}": value for name, value in credentials._asdict().items() if value}
    options |= {"aws_allow_http": "true"} if (credentials.endpoint_url or "").startswith("http:") else {}
    return options or None


def require_plain_path(location: str) -> None:
    """`deltalake` decodes a local path once too often, and would use the log of another folder."""
    if "://" not in location and (found := _MISREAD.search(location.replace(os.sep, "/"))):
        raise LakeError(f"the library deltalake misreads the {found[0]} in {location}; use a folder without that")


def _load(location: str, credentials: Credentials, version: int | None = None) -> DeltaTable:
    require_plain_path(location)
    return DeltaTable(location, version, storage_options(credentials))


def _commit(location: str, version: int) -> str:
    return f"{location}/_delta_log/{version:020}.json"


def _stamp(location: str, credentials: Credentials, version: int) -> object:
    """Identify a commit's file by a value that changes, or becomes None, once the table has been made again."""
    try:
        return filesystem(location, credentials).ukey(_commit(location, version))
    except FileNotFoundError:
        return None


def _snapshot(location: str, credentials: Credentials, table: DeltaTable) -> DeltaSnapshot:
    metadata, version = table.metadata(), table.version()
    for feature in sorted(set(table.protocol().reader_features or ()) - _READER_FEATURES):
        raise unsupported(f"the feature {feature}")
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
    columns = [_field(field, mapping) for field in json.loads(table.schema().to_json())["fields"]]
    partitions = [column for column in columns if column["name"] in metadata.partition_columns]
    if any(column["type"] == "BLOB" for column in partitions):
        raise unsupported("a partition column of type binary")
    listed = _files(location, table, partitions)
    files, vectors = {file.path: file for file, _ in listed}, {file.path: one for file, one in listed if file.deletes}
    stamp = _stamp(location, credentials, version)
    return DeltaSnapshot(str(metadata.id), version, columns, files, location, credentials, table, stamp, vectors)


def _files(location: str, table: DeltaTable, partitions: Sequence[Column]) -> list[tuple[DataFile, Descriptor]]:
    actions = table.get_add_actions()

    def listed(name: str) -> list[Any]:
        return actions[name].to_pylist() if name in actions.column_names else [None] * actions.num_rows

    found = []
    names = ("path", "num_records", "size_bytes", "partition", "deletion_vector")
    for written, rows, size, values, vector in zip(*map(listed, names), strict=True):
        is_absolute = written.startswith(("/", "file:")) or "://" in written
        path = plain_path(unquote(written)) if is_absolute else f"{location}/{unquote(written)}"
        partition = tuple((key(column), _partition_value(column, values, path)) for column in partitions)
        deletes = digest(vector, 16) if vector and vector["cardinality"] else ""
        found.append((DataFile(path, size // _BYTES_A_ROW if rows is None else rows, partition, deletes), vector))
    return found


def _partition_value(column: Column, values: dict[str, object], path: str) -> str | None:
    """The library lists empty text as NULL, though it writes and reads it. The folder's name tells them apart."""
    if (value := values[column["name"]]) is not None:
        return str(value)
    return "" if column["type"] == "VARCHAR" and f"/{column['name']}=/" in path else None


def _field(field: dict[str, Any], mapping: str) -> Column:
    name, metadata = field["name"], field.get("metadata") or {}
    stored = name if mapping == "none" else metadata["delta.columnMapping.physicalName"]
    number = int(metadata["delta.columnMapping.id"]) if mapping == "id" else None
    return {**_column(name, field["type"], mapping), "stored_as": [stored], "id": number}


def _column(name: str, type_: Any, mapping: str) -> Column:
    shape: Shape
    if isinstance(type_, str):
        shape, children = "scalar", []
        if type_ not in _TYPES and not type_.startswith("decimal("):
            raise unsupported(f"a column of type {type_}")
    elif type_["type"] == "struct":
        shape, children = "struct", [_field(field, mapping) for field in type_["fields"]]
    else:
        shape, inner = ("list", ["element"]) if type_["type"] == "array" else ("map", ["key", "value"])
        children = [_column(part, type_[f"{part}Type"], mapping) for part in inner]
        if mapping == "id" and any("STRUCT(" in child["type"] for child in children):
            raise unsupported("structs inside a list or a map, under column mapping by id")
    spelled = _TYPES.get(type_, type_.upper()) if shape == "scalar" else nested_type(shape, children)
    return Column(name=name, type=spelled, shape=shape, children=children, id=None, stored_as=[name], default=None)
