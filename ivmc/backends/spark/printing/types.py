"""Maps each of DuckDB's types to the type in which Spark and Delta hold its values."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from ivmc.compiler.ir import types
from ivmc.sql.quoting import identifier
from ivmc.sql.stored_types import WIDENED, stored_type

DATE, TIMESTAMP, INSTANT = "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"
SIGNED = ("TINYINT", "SMALLINT", "INTEGER", types.BIGINT)
WIDEST = 38  # digits of a decimal


class Held(NamedTuple):
    """One type, as DuckDB, Spark and Arrow name it."""

    duckdb: str
    spark: str
    arrow: Any


_NATIVE = {
    one.duckdb: one
    for one in (
        Held(types.BOOLEAN, "BOOLEAN", pa.bool_()),
        Held("TINYINT", "TINYINT", pa.int8()),
        Held("SMALLINT", "SMALLINT", pa.int16()),
        Held("INTEGER", "INT", pa.int32()),
        Held(types.BIGINT, "BIGINT", pa.int64()),
        Held("FLOAT", "FLOAT", pa.float32()),
        Held(types.DOUBLE, "DOUBLE", pa.float64()),
        Held(types.VARCHAR, "STRING", pa.string()),
        Held("BLOB", "BINARY", pa.binary()),
        Held(DATE, "DATE", pa.date32()),
        Held(TIMESTAMP, "TIMESTAMP_NTZ", pa.timestamp("us")),
        Held(INSTANT, "TIMESTAMP", pa.timestamp("us", "UTC")),
    )
}


@cache
def held(type_: str) -> Held:
    """Return the type that holds values of a DuckDB type. A cast in DuckDB converts them both ways."""
    type_ = stored_type(type_)
    if type_ in _NATIVE:
        return _NATIVE[type_]
    if digits := types.decimal(type_):
        return Held(type_, type_, pa.decimal128(*digits))
    parsed = duckdb.sqltype(type_)
    if parsed.id == "list":
        element = held(str(parsed.children[0][1]))
        return Held(f"{element.duckdb}[]", f"ARRAY<{element.spark}>", pa.list_(pa.field("element", element.arrow)))
    if parsed.id == "map":
        key, value = (held(str(child)) for _, child in parsed.children)
        spelled = f"MAP({key.duckdb}, {value.duckdb})", f"MAP<{key.spark}, {value.spark}>"
        return Held(*spelled, pa.map_(key.arrow, value.arrow))
    return _struct({name: held(str(child)) for name, child in parsed.children})


def _struct(fields: dict[str, Held]) -> Held:
    return Held(
        f"STRUCT({', '.join(f'{identifier(name)} {one.duckdb}' for name, one in fields.items())})",
        f"STRUCT<{', '.join(f'{backquoted(name)}: {one.spark}' for name, one in fields.items())}>",
        pa.struct([(name, one.arrow) for name, one in fields.items()]),
    )


def backquoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def compares_natively(type_: str) -> bool:
    """Tell whether Spark finds the same values of a type equal as DuckDB does, and orders them alike."""
    return (type_ in _NATIVE or type_ in WIDENED or bool(types.decimal(type_))) and type_ not in types.FLOATS


def exact_digits(type_: str) -> tuple[int, int] | None:
    """Return the width and scale of a decimal that holds every value of an integer or decimal type."""
    return (min(types.INTEGERS[type_], WIDEST), 0) if type_ in types.INTEGERS else types.decimal(type_)
