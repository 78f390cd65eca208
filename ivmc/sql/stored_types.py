"""Maps each of DuckDB's types to one that Parquet and Delta hold exactly. A cast converts values both ways."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import duckdb

from ivmc.compiler.ir import types
from ivmc.errors import NoRuleError
from ivmc.sql.quoting import identifier

_DELTA = {
    **{"BOOLEAN": "boolean", "TINYINT": "byte", "SMALLINT": "short", "INTEGER": "integer", "BIGINT": "long"},
    **{"FLOAT": "float", "DOUBLE": "double", "VARCHAR": "string", "BLOB": "binary", "DATE": "date"},
    **{"TIMESTAMP": "timestamp_ntz", "TIMESTAMP WITH TIME ZONE": "timestamp"},
}
# These types are held in another type, in which their values compare the same.
WIDENED = {
    **{"UTINYINT": "SMALLINT", "USMALLINT": "INTEGER", "UINTEGER": types.BIGINT, "UBIGINT": "DECIMAL(20,0)"},
    **{types.HUGEINT: "DECIMAL(38,0)", "UHUGEINT": "DECIMAL(38,0)", '"NULL"': "INTEGER"},
    **{"TIMESTAMP_S": "TIMESTAMP", "TIMESTAMP_MS": "TIMESTAMP", "JSON": types.VARCHAR, "UUID": types.VARCHAR},
}
_AS_TEXT = ("INTERVAL", "TIME", "TIME_NS", "TIME WITH TIME ZONE", "TIMESTAMP_NS", "BIT", "BIGNUM")


def stored_type(type_: str, native: Container[str] = ()) -> str:
    """Return the type that holds a type's values in Delta, or in a format that also has the `native` ones."""
    if type_ in _DELTA or type_ in native or types.decimal(type_):
        return type_
    if type_ in WIDENED:
        return WIDENED[type_]
    parsed = duckdb.sqltype(type_)
    if type_ in _AS_TEXT or parsed.id == "enum":
        return types.VARCHAR
    if parsed.id in ("list", "array"):
        return f"{stored_type(str(parsed.children[0][1]), native)}[]"
    if parsed.id == "map":
        return f"MAP({', '.join(stored_type(str(child), native) for _, child in parsed.children)})"
    if parsed.id in ("struct", "tuple") and parsed.children:
        fields = (
            (name or f"_{i}", stored_type(str(child), native)) for i, (name, child) in enumerate(parsed.children, 1)
        )
        return f"STRUCT({', '.join(f'{identifier(name)} {held}' for name, held in fields)})"
    raise NoRuleError(
        f"Delta has no type that can hold {type_}" if not native else f"Parquet cannot hold {type_} exactly"
    )


def delta_type(stored: str) -> Any:
    """Spell a stored type as the schema in Delta's log does."""
    if stored in _DELTA or types.decimal(stored):
        return _DELTA.get(stored) or stored.lower().replace(" ", "")
    parsed = duckdb.sqltype(stored)
    children = [(name, delta_type(str(child))) for name, child in parsed.children]
    if parsed.id == "list":
        return {"type": "array", "elementType": children[0][1], "containsNull": True}
    if parsed.id == "map":
        return {"type": "map", "keyType": children[0][1], "valueType": children[1][1], "valueContainsNull": True}
    fields = [{"name": name, "type": type_, "nullable": True, "metadata": {}} for name, type_ in children]
    return {"type": "struct", "fields": fields}
