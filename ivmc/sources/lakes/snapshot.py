"""One version of a lake table, in terms that all formats share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypedDict

import duckdb

from ivmc.sources.credentials import Credentials
from ivmc.sql.quoting import digest, identifier
from ivmc.sql.session import Session

ZONED = "TIMESTAMP WITH TIME ZONE"
TIMESTAMPS = ("TIMESTAMP", ZONED, "TIMESTAMP_NS", "TIMESTAMPTZ_NS")  # the types that DuckDB reads from Parquet files
NEWEST_METADATA = "/metadata/*.metadata.json"  # ends the location of an Iceberg table whose version may be guessed
Shape = Literal["scalar", "struct", "list", "map"]


class LakeError(duckdb.Error):
    """A table cannot be read. It is handled like DuckDB's own failure to read a file."""


class UnknownVersionError(LakeError):
    """A table's folder does not show which version is current. DuckDB's extension could not tell either."""


class Column(TypedDict):
    """A column, or a part of one: a struct's field, a list's element, a map's key or value."""

    name: str
    type: str
    shape: Shape
    children: list[Column]
    id: int | None  # by which it is found in a file that has ids
    stored_as: list[str]  # the names by which it is found in other files
    default: str | None  # its value in files that lack it, as text


class Layout(NamedTuple):
    """How a Parquet file was written."""

    has_ids: bool
    timestamps: tuple[tuple[str, str], ...]  # the address of each field that holds one, and its type in the file


class DataFile(NamedTuple):
    path: str
    rows: int  # roughly
    partition: tuple[tuple[str, str | None], ...]  # values as text, each under the `key` of its column
    deletes: str  # changes with the set of its deleted rows. Empty if it has none
    layout: Layout | None = None  # None until it has been looked at
    added_in: int = 0  # the commit that added it, where a format lets another file take the same path later


@dataclass
class Snapshot:
    table_id: str  # changes when the table is dropped and made again
    version: int | None  # None before the first commit of data
    columns: list[Column]
    files: Mapping[str, DataFile]  # by path
    # The table's folder and the credentials for it, where a catalog gives them.
    place: tuple[str, Credentials] | None = field(default=None, kw_only=True)

    @cached_property
    def token(self) -> str:
        """Return a digest that differs between snapshots that have other files or deletes."""
        return digest((self.table_id, self.version, sorted((f.path, f.deletes) for f in self.files.values())), 24)

    def rewritten_since(self, earlier: Mapping[str, DataFile]) -> set[str]:
        """List the paths that were removed and added again. What their files held before may be gone."""
        return {path for path, file in self.files.items() if earlier.get(path, file).added_in != file.added_in}

    def load_deletes(self, session: Session, paths: Sequence[str], table: str) -> None:
        """Insert the path and position of each deleted row of these files, once."""
        raise NotImplementedError

    def check_deletes(self, paths: Iterable[str]) -> None:
        """Raise an error if the deletes of these files can be gone while the log remains, and are."""

    def compactions(self, since: int) -> list[tuple[int, int]]:
        """List the versions before and after each later commit that is known to have moved rows and changed none."""
        raise NotImplementedError

    def at(self, version: int) -> Snapshot:
        raise NotImplementedError


def key(column: Column) -> str:
    """Identify a column by something that stays when it is renamed."""
    return column["stored_as"][0] if column["id"] is None else str(column["id"])


def nested_type(shape: Shape, children: Sequence[Column]) -> str:
    if shape == "struct":
        fields = (f"{identifier(child['name'])} {child['type']}" for child in children)
        return f"STRUCT({', '.join(fields)})"
    return f"{children[0]['type']}[]" if shape == "list" else f"MAP({children[0]['type']}, {children[1]['type']})"


def parts(columns: Iterable[Column]) -> list[Column]:
    """List the columns, and all that is nested in them."""
    return [part for column in columns for part in (column, *parts(column["children"]))]


def unsupported(feature: str) -> LakeError:
    return LakeError(f"it has {feature}, which ivmc cannot read exactly")
