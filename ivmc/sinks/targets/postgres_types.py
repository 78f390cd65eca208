"""Maps each of DuckDB's types to one of PostgreSQL's that holds its values exactly, and spells them for COPY."""

from __future__ import annotations

from typing import NamedTuple

import duckdb

from ivmc.compiler.ir import types
from ivmc.sinks.formats import strict_json

_SCALARS = {
    **{"BOOLEAN": "boolean", "TINYINT": "smallint", "UTINYINT": "smallint", "SMALLINT": "smallint"},
    **{"USMALLINT": "integer", "INTEGER": "integer", "UINTEGER": "bigint", "BIGINT": "bigint"},
    **{"UBIGINT": "numeric(20,0)", "HUGEINT": "numeric(39,0)", "UHUGEINT": "numeric(39,0)", "BIGNUM": "numeric"},
    **{"FLOAT": "real", "DOUBLE": "double precision", "BLOB": "bytea", "UUID": "uuid", "BIT": "bit varying"},
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS"), "timestamp without time zone"),
    **{"TIMESTAMP WITH TIME ZONE": "timestamp with time zone", "DATE": "date", "INTERVAL": "interval"},
    **{"TIME": "time without time zone", "TIME WITH TIME ZONE": "time with time zone", "JSON": "json"},
}


class Spelled(NamedTuple):
    type: str  # as PostgreSQL's `format_type` prints it
    text: str  # SQL for the value as text


def spelled(value: str, type_: str) -> Spelled:
    """A list of scalars becomes an array, any other nested value a document, and what has no counterpart text."""
    if not types.is_nested(type_):
        return _scalar(value, type_)
    parsed = duckdb.sqltype(type_)
    if parsed.id in ("list", "array") and not types.is_nested(element := str(parsed.children[0][1])):
        one = _scalar("e", element)
        quoted = f"""coalesce('"' || replace(replace({one.text}, '\\', '\\\\'), '"', '\\"') || '"', 'NULL')"""
        joined = f"coalesce(list_aggregate(list_transform({value}, lambda e: {quoted}), 'string_agg', ','), '')"
        return Spelled(f"{one.type}[]", f"CASE WHEN {value} IS NOT NULL THEN '{{' || {joined} || '}}' END")
    return Spelled("json", f"CAST({strict_json(f'to_json({value})')} AS VARCHAR)")


def _scalar(value: str, type_: str) -> Spelled:
    digits, text = types.decimal(type_), f"CAST({value} AS VARCHAR)"
    held = f"numeric({digits[0]},{digits[1]})" if digits else _SCALARS.get(type_, "text")
    if type_ == "BLOB":
        text = f"'\\x' || hex({value})"
    elif held == "date" or held.startswith("timestamp"):
        text = f"regexp_replace({text}, ' \\(BC\\)(.*)', '\\1 BC')"
    elif type_ in types.FLOATS:
        text = f"CASE WHEN isnan({value}) THEN 'NaN' ELSE {text} END"
    return Spelled(held, text)
