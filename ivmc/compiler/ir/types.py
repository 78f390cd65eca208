"""Answers questions about types, which are held as the names that DuckDB prints."""

import re

BOOLEAN, BIGINT, HUGEINT, DOUBLE, VARCHAR = "BOOLEAN", "BIGINT", "HUGEINT", "DOUBLE", "VARCHAR"
BIGNUM = "BIGNUM"
FLOATS = ("FLOAT", DOUBLE)
_SIGNED = {"TINYINT": 3, "SMALLINT": 5, "INTEGER": 10, BIGINT: 19, HUGEINT: 39}  # decimal digits
_UNSIGNED = {"UTINYINT": 3, "USMALLINT": 5, "UINTEGER": 10, "UBIGINT": 20, "UHUGEINT": 39}
INTEGERS = _SIGNED | _UNSIGNED
_DECIMAL = re.compile(r"DECIMAL\((\d+), ?(\d+)\)")


def decimal(type_: str) -> tuple[int, int] | None:
    """Return the width and scale of a decimal type, and None for any other type."""
    match = _DECIMAL.fullmatch(type_)
    return (int(match[1]), int(match[2])) if match else None


def sum_can_overflow(type_: str) -> bool:
    return (decimal(type_) or (INTEGERS.get(type_, 0), 0))[0] > 25


def is_nested(type_: str) -> bool:
    return type_.endswith("]") or type_.startswith(("STRUCT", "TUPLE", "MAP", "UNION", "VARIANT"))


def mentions(type_: str, *names: str) -> bool:
    """Tell whether a type is or may contain one of the named types. A field's name can cause a false positive."""
    return any(name in type_ for name in names) if is_nested(type_) else type_ in names


def holds_text(type_: str) -> bool:
    """Tell whether a value of this type is or may contain text, to which a default collation applies."""
    return mentions(type_, VARCHAR, "JSON")


def is_zoned(type_: str) -> bool:
    return "TIME ZONE" in type_


def cast_is_total(source: str, target: str) -> bool:
    """Tell whether every value of type `source` can be cast to `target`."""
    from_decimal, to_decimal = decimal(source), decimal(target)
    if source in (target, '"NULL"') or target == VARCHAR:
        return True
    if target == DOUBLE:
        return source in INTEGERS or source in FLOATS or from_decimal is not None
    if source in INTEGERS and target in INTEGERS:
        return INTEGERS[source] < INTEGERS[target] and (source in _UNSIGNED or target in _SIGNED)
    if to_decimal and (from_decimal or source in INTEGERS):
        width, scale = from_decimal or (INTEGERS[source], 0)
        return to_decimal[1] >= scale and to_decimal[0] - to_decimal[1] >= width - scale
    if source == BOOLEAN:
        return target in INTEGERS
    # Only dates beyond the year 294,247 fail here.
    return all(t in ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE") for t in (source, target))
