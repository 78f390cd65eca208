"""Finds what DuckDB infers from a set of files, and whether new files can be read without the others.

A reader takes types and formats from the leading files of its glob, and sniffing those again can cost more than
reading a new file. A new file can be read alone if, on its own, it gives what was recorded for the whole set.
"""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from ivmc.backends.duckdb.executor import Executor
from ivmc.sources.listing import extension_of
from ivmc.sql.quoting import exact_paths, identifier, literal, path_list
from ivmc.sql.readers import relation, schema_query

if TYPE_CHECKING:
    from ivmc.compiler.ir.sources import SourceSpec

_LEADING = 32  # files: DuckDB samples this many of JSON, and fewer of CSV
_SAMPLE_OPTIONS = ("union_by_name", "files_to_sniff", "maximum_sample_files")
_MOST_SNIFFED = 10  # new CSV files; sniffing more costs as much as binding the whole glob
_NONE = "(empty)"  # how sniff_csv spells the lack of a quote or an escape
_SPELLINGS = {"delim": ("delim", "sep", "separator", "delimiter"), "quote": ("quote",), "escape": ("escape",)}
_YEAR_LAST = r'"\d{1,2}[-/.]\d{1,2}[-/.]\d{2}'  # in JSON, a text that starts like 01-02-2025


class Dialect(TypedDict):
    """How one file is written."""

    marks: dict[str, str]  # of CSV: its delimiter, quote and escape
    layout: list[object]  # of CSV: its comment mark, the rows before its header, and whether it has one
    has_guessed_dates: bool  # whether their format depends on the other files, as that of 01/02/2025 does


@dataclass(frozen=True)
class Inference:
    source: SourceSpec
    columns: str  # the names and types that the whole set has
    run: Executor

    @property
    def format(self) -> str:
        return extension_of(self.source["function"])

    @property
    def detects_partitions(self) -> bool:
        """Tell whether the files' paths decide if the reader makes partition columns."""
        return not {"hive_partitioning", "hive_types"} & self.source["options"].keys()

    def is_sampled(self, position: int) -> bool:
        """Tell whether the file at this place in the glob may take part in the inference."""
        return position < _LEADING or any(name in self.source["options"] for name in _SAMPLE_OPTIONS)

    def are_wanted(self, files: Sequence[str]) -> bool:
        """Tell whether all these files lie in partitions that views read. Any other must not even be sniffed."""
        if not self.source["wanted"]:
            return True
        values = ", ".join(_partition_value(*column) for column in self.source["partitions"].items())
        rows = f"SELECT {values} FROM unnest({path_list(files)}) AS t(file)"
        return len(self.run.rows(f"FROM ({rows}) AS s WHERE TRY({self.source['wanted']})")) == len(files)

    def dialect(self, file: str) -> Dialect:
        found = Dialect(marks={}, layout=[], has_guessed_dates=False)
        purpose = f"{self.source['label']}: how is a file written?"
        if self.format == "csv" and self.source["options"].get("auto_detect") != "FALSE":
            options = "".join(f", {identifier(name)} = {value}" for name, value in self.source["options"].items())
            wanted = "Delimiter, Quote, Escape, Comment, SkipRows, HasHeader, DateFormat, TimestampFormat"
            path = literal(glob.escape(file))
            sniff = f"SELECT {wanted} FROM sniff_csv({path}{options}, force_match = false)"
            [row] = self.run.rows(sniff, purpose)
            found["marks"], found["layout"] = dict(zip(_SPELLINGS, row, strict=False)), list(row[3:6])
            given = {name.replace("_", "") for name in self.source["options"]}
            guessed = (
                form for name, form in zip(("dateformat", "timestampformat"), row[6:], strict=True) if name not in given
            )
            found["has_guessed_dates"] = any(form and not form.startswith("%Y-%m-%d") for form in guessed)
        elif self.format == "json" and ("DATE" in self.columns or "TIME" in self.columns):
            kept = (name for name in ("format", "compression", "ignore_errors") if name in self.source["options"])
            options = "".join(f", {name} = {self.source['options'][name]}" for name in kept)
            objects = f"read_json_objects({exact_paths([file])}{options})"
            search = f"FROM {objects} WHERE regexp_matches(json, {literal(_YEAR_LAST)}) LIMIT 1"
            found["has_guessed_dates"] = bool(self.run.rows(search, purpose))
        return found

    def options_to_read_alone(
        self, files: Sequence[str], recorded: Dialect, is_partitioned: bool
    ) -> dict[str, str] | None:
        """Return the options that read these files as they would be read among the others, or None if none do."""
        if recorded["has_guessed_dates"] or (self.format == "csv" and len(files) > _MOST_SNIFFED):
            return None
        if not all(_agrees(self.dialect(file), recorded) for file in files):
            return None
        options = {
            name: literal("" if mark == _NONE else mark)
            for name, mark in recorded["marks"].items()
            if not any(spelling in self.source["options"] for spelling in _SPELLINGS[name])
        }
        options |= {"hive_partitioning": "false"} if self.detects_partitions and not is_partitioned else {}
        return options if self.has_the_columns(relation(self.source, exact_paths(files), options)) else None

    def has_the_columns(self, reader: str) -> bool:
        purpose = f"{self.source['label']}: are the columns as they were?"
        return self.run.rows(schema_query(reader), purpose) == [(self.columns,)]


def _partition_value(name: str, type_: str) -> str:
    """Return an item of a select list that takes a partition's value from the path in the column `file`."""
    pattern = literal(rf"[/\\]{re.escape(name)}=([^/\\]*)[/\\]")
    text = f"url_decode(regexp_extract(file, {pattern}, 1))"
    return f"TRY(CAST({text} AS {type_})) AS {identifier(name)}"


def _agrees(found: Dialect, recorded: Dialect) -> bool:
    """Tell whether a file's dialect matches the recorded one. A quote or an escape that it never uses matches any."""
    same_marks = all(mark in (_NONE, recorded["marks"].get(name)) for name, mark in found["marks"].items())
    return same_marks and found["layout"] == recorded["layout"] and not found["has_guessed_dates"]
