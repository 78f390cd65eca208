"""Describes the sources that views read. These records are stored in the catalog as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, NotRequired, TypedDict

from ivmc.compiler.ir.boundary import FileAges

SourceKind = Literal["table", "attached", "managed", "function", "files", "lake", "view", "clock"]


class Field(TypedDict):
    """A column of a source."""

    name: str
    type: str
    collated: bool


class SourceSpec(TypedDict):
    """A relation that views read, and whose changes are captured."""

    key: str  # the stem of the names of its log and its other tables
    label: str  # its name in messages
    kind: SourceKind  # decides the capture mode, and nothing else
    path: list[str]  # a table's name; for a view or a managed source, that of its stored rows
    function: str  # the table function that reads it
    arguments: list[str]  # that function's positional arguments, as SQL; for files, without the paths
    options: dict[str, str]  # that function's named arguments
    files: list[str]  # absolute paths and globs
    location: str  # where a lake table is stored
    file_column: str  # the column in which the reader names each row's file
    directory: str  # the prefix that made relative paths absolute
    written_as: str  # what the query wrote in place of `directory`: nothing, or some `../`
    settings: dict[str, str]  # the DuckDB settings that affect how it is read
    partitions: dict[str, str]  # the type of each Hive partition column that `wanted` reads
    wanted: str  # a condition on the partition columns of a row `s`; files for which it is false are not opened
    ages: NotRequired[FileAges]  # present for files of which a frozen view reads only the open range


class Input(TypedDict):
    """A source, with the fields that one view reads from it."""

    source: SourceSpec
    fields: list[Field]


def make_source(
    key: str,
    label: str,
    kind: SourceKind,
    *,
    path: Iterable[str] = (),
    function: str = "",
    arguments: Iterable[str] = (),
    options: Mapping[str, str] | None = None,
    settings: Mapping[str, str] | None = None,
) -> SourceSpec:
    return SourceSpec(
        key=key,
        label=label,
        kind=kind,
        path=list(path),
        function=function,
        arguments=list(arguments),
        options=dict(options or {}),
        files=[],
        location="",
        file_column="",
        directory="",
        written_as="",
        settings=dict(settings or {}),
        partitions={},
        wanted="",
    )


CLOCK = make_source("_clock", "the clock", "clock")
CLOCK_FIELD = Field(name="now", type="TIMESTAMP WITH TIME ZONE", collated=False)


def is_table(source: SourceSpec) -> bool:
    return source["kind"] in ("table", "attached")


def is_in_database(source: SourceSpec) -> bool:
    """Tell whether a source's rows are in a table of the views' own database."""
    return source["kind"] in ("table", "managed", "view")


def is_view(source: SourceSpec) -> bool:
    return source["kind"] == "view"


def merged_inputs(inputs: Iterable[Input]) -> dict[str, Input]:
    """Merge the inputs by source, so that each has every field that any reader needs."""
    merged: dict[str, Input] = {}
    for one in inputs:
        key = one["source"]["key"]
        fields: list[Field] = [*(merged[key]["fields"] if key in merged else ()), *one["fields"]]
        by_name = {field["name"].encode().lower(): field for field in fields}  # SQL folds only ASCII letters
        # Sorted, so that the result does not depend on the order of the readers.
        merged[key] = Input(source=one["source"], fields=[by_name[name] for name in sorted(by_name)])
    return merged
