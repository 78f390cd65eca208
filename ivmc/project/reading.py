"""Reads the definitions that a caller gives as SQL text, as paths or as a DuckDB relation."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypeAlias

import duckdb

from ivmc.errors import Error
from ivmc.project.files import read_texts
from ivmc.project.viewfile import Entry, Text, read_entries

Files: TypeAlias = "os.PathLike[str] | Sequence[os.PathLike[str]]"
Definitions: TypeAlias = "str | Files | duckdb.DuckDBPyRelation"


def read_definitions(
    sql: Definitions, name: str | None, dialect: str | None, con: duckdb.DuckDBPyConnection | None
) -> list[Entry]:
    if isinstance(sql, duckdb.DuckDBPyRelation):
        if not name:
            raise Error("a relation needs a name for its view: pass name=")
        texts = [Text(sql.sql_query(), "<relation>", name)]
        if '"__duckdb_source_' in texts[0].sql:
            raise Error("this relation reads Python data, which a later refresh cannot read; store it in a table first")
    elif isinstance(sql, str):
        if (sql.lower().endswith(".sql") and os.path.isfile(sql)) or os.path.isdir(sql):
            raise Error(f"a str is read as SQL text; to read files, pass pathlib.Path({sql!r})")
        texts = [Text(sql.removeprefix("\ufeff"), "<sql>", name)]
    elif not isinstance(sql, os.PathLike | Sequence):
        raise Error(f"expected SQL text, paths or a relation, not {type(sql).__name__}")
    elif name:
        raise Error("a view in a file is named by its statement or by the file, so `name` is not used; leave it out")
    else:
        texts = read_texts([sql] if isinstance(sql, os.PathLike) else sql)
    if dialect:
        from ivmc.project.dialects import translate_all  # imported late, because its rules load slowly

        texts = translate_all(texts, dialect, con)
    entries = read_entries(texts)
    if not any(entry.kind in ("materialized", "source", "sink") for entry in entries):
        origins = ", ".join(text.origin for text in texts[:5])
        raise Error(f"{origins}: no view is defined; write CREATE MATERIALIZED VIEW name AS query")
    return entries
