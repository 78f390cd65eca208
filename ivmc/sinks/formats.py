"""Writes a query's rows to a file, in the formats that consumers read."""

from __future__ import annotations

import codecs
import glob
import os
import shutil
from collections.abc import Sequence
from typing import cast

from duckdb.sqltypes import DuckDBPyType

from ivmc.compiler.ir import types
from ivmc.errors import Error
from ivmc.sql import blobs
from ivmc.sql.json_numbers import unwrapped_line, wrapped
from ivmc.sql.quoting import identifier, literal
from ivmc.sql.session import Session

_OPTIONS = {
    "csv": "FORMAT csv, HEADER",
    "excel-csv": "FORMAT csv, HEADER, FORCE_QUOTE *",
    "json": "FORMAT json, ARRAY",
    "ndjson": "FORMAT json",
    "parquet": "FORMAT parquet",
}
_SUFFIXES = {"csv": "csv", "json": "json", "ndjson": "ndjson", "jsonl": "ndjson", "parquet": "parquet"}
_FORMULA = literal(r"^(\s*[-=+@＝＋－＠]|[\t\r\n])")  # noqa: RUF001
_NOT_FINITE = r"(?i:[-+]?(?:infinity|inf|nan))"
_JSON_TOKEN = rf'(?s)"(?:[^"\\]|\\.)*"|{_NOT_FINITE}|.'


def format_for(file: str | None, format: str | None) -> str:
    """Return the format that was asked for, or else that of the file's suffix, or for a stream, CSV."""
    if format is None and file is not None and not (format := _SUFFIXES.get(os.path.splitext(file)[1][1:].lower())):
        raise Error(f"cannot tell the format of {file}; end it in .csv, .json, .ndjson or .parquet, or give the format")
    if format not in (None, *_OPTIONS):
        raise Error(f"there is no format {format!r}; choose from {', '.join(_OPTIONS)}")
    return format or "csv"


def write(session: Session, query: str, columns: Sequence[Sequence[str]], format: str, path: str) -> None:
    """Write a query's rows in their order. `columns` has the name and the type of each of its columns."""
    is_for_excel = format == "excel-csv"
    names = [session.value(f"SELECT {_as_text(literal(name))}") if is_for_excel else name for name, _ in columns]
    values = (_value(session, f"#{i}", type_, format) for i, (_, type_) in enumerate(columns, 1))
    shown = ", ".join(f"{value} AS {identifier(name)}" for value, name in zip(values, names, strict=True))
    has_documents = format.endswith("json") and any(_is_document(type_) for _, type_ in columns)
    written = f"{path}.plain" if is_for_excel or has_documents else path
    with session.settings({"preserve_insertion_order": "true"}):
        session.run(f"COPY (SELECT {shown} FROM ({query})) TO {literal(written)} ({_OPTIONS[format]})")
        if format == "parquet":
            _refuse_altered_times(session, query, columns, path)
    if has_documents:
        with open(written, "rb") as plain, open(path, "wb") as mended:
            mended.writelines(map(unwrapped_line, plain))
    if is_for_excel:  # Excel takes a file without a byte-order mark to be in the system's code page
        with open(written, "rb") as plain, open(path, "wb") as marked:
            marked.write(codecs.BOM_UTF8)
            shutil.copyfileobj(plain, marked)


def _refuse_altered_times(session: Session, query: str, columns: Sequence[Sequence[str]], path: str) -> None:
    """Parquet holds an interval to the millisecond, and a time of day without its offset. DuckDB drops the rest."""
    file = f"read_parquet({literal(glob.escape(path))}, hive_partitioning = false)"
    for i, (name, type_) in enumerate(columns, 1):
        if types.mentions(type_, "INTERVAL", "TIME WITH TIME ZONE") and session.rows(f"""
            FROM (SELECT #{i} AS held FROM ({query})) POSITIONAL JOIN (SELECT #{i} AS written FROM {file})
            WHERE held IS DISTINCT FROM TRY_CAST(written AS {type_}) LIMIT 1"""):
            problem = f"Parquet cannot hold an interval's microseconds or a time's offset, as in the column {name}"
            raise Error(f"{problem}; choose another format, or cast that column in the view")


def _for_parquet(type_: DuckDBPyType) -> str:
    """Replace the 128-bit integers in a type with decimals. Parquet has none, and DuckDB would round them."""
    if type_.id in ("hugeint", "uhugeint"):
        return "DECIMAL(38, 0)"
    if type_.id not in ("list", "array", "map", "struct", "tuple", "union"):
        return str(type_)
    if type_.id == "tuple":
        return f"TUPLE({', '.join(_for_parquet(cast(DuckDBPyType, child)) for _, child in type_.children)})"
    parts = [(name, _for_parquet(child)) for name, child in type_.children if name and isinstance(child, DuckDBPyType)]
    if type_.id in ("list", "array"):
        return f"{parts[0][1]}[]"
    listed = (child if type_.id == "map" else f"{identifier(name)} {child}" for name, child in parts)
    return f"{type_.id}({', '.join(listed)})"


def _is_document(type_: str) -> bool:
    return types.mentions(type_, "JSON", "VARIANT", *types.FLOATS) and type_ not in types.FLOATS


def _value(session: Session, column: str, type_: str, format: str) -> str:
    if format == "parquet" and types.mentions(type_, "HUGEINT", "UHUGEINT"):
        return f"CAST({column} AS {_for_parquet(session.con.sqltype(type_))})"
    if format.endswith("json") and (_is_document(type_) or type_ in types.FLOATS):
        document = column if type_ == "JSON" else f"system.main.to_json({column})"
        document = document if type_ in types.FLOATS else wrapped(document)
        return strict_json(f"system.main.json_extract({document}, '$')")
    if format != "parquet" and type_ == "BLOB":
        column = blobs.spelled(column)
    if format == "excel-csv" and type_ in types.FLOATS:
        return f"CASE WHEN system.main.isfinite({column}) THEN CAST({column} AS VARCHAR) ELSE {_as_text(column)} END"
    is_number = type_ in types.INTEGERS or (type_.startswith("DECIMAL") and not types.is_nested(type_))
    return _as_text(column) if format == "excel-csv" and not is_number else column


def _as_text(value: str) -> str:
    """Put an apostrophe before text that starts like a formula, so that a spreadsheet does not evaluate it."""
    text = f"CAST({value} AS VARCHAR)"
    return f"CASE WHEN system.main.regexp_matches({text}, {_FORMULA}) THEN '''' || {text} ELSE {text} END"


def strict_json(document: str) -> str:
    """Turn NaN and the infinities into strings. JSON has no such numbers, but DuckDB writes them as bare words."""
    tokens = f"system.main.regexp_extract_all({document}, {literal(_JSON_TOKEN)})"
    quoted = f"""system.main.regexp_replace(token, '^{_NOT_FINITE}$', '"\\0"')"""
    mended = f"CAST(list_aggregate(list_transform({tokens}, lambda token: {quoted}), 'string_agg', '') AS JSON)"
    return f"CASE WHEN system.main.regexp_matches({document}, '{_NOT_FINITE}') THEN {mended} ELSE {document} END"
