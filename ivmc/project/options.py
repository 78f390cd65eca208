"""Checks the options in the WITH clause of a materialized view, a source or a sink."""

import re
from collections.abc import Mapping
from typing import Literal

import duckdb

from ivmc.errors import Error, brief, suggest
from ivmc.sql.quoting import fold

SourceMode = Literal["loaded", "postgres", "iceberg"]

_SOURCE_OPTIONS: dict[SourceMode, tuple[str, ...]] = {"postgres": ("table", "columns"), "iceberg": ("catalog",)}
SinkFormat = Literal["postgres", "delta", "parquet"]
_SINK_OPTIONS: dict[SinkFormat, tuple[str, ...]] = {
    "postgres": ("table", "key"),
    "delta": ("partition_by", "order_by"),
    "parquet": ("partition_by", "order_by"),
}
COLUMN_LISTS = ("key", "partition_by", "order_by")
_LISTED = re.compile(
    r'\s*(?:"((?:[^"]|"")+)"|([^",]*?[^",\s]))(?:\s+(asc|desc))?\s*(?:,(?=.)|\Z)', re.IGNORECASE | re.DOTALL
)

_REFRESH = {"auto": "", "full": "full"}
_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{text!r} is not a duration; write 30, 30s, 5m, 2h or 1d")
    return float(match[1]) * _UNITS[match[2]]


def checked_option(name: str, value: str) -> str:
    """Return an option's value in its canonical spelling, or an empty string if it is the default."""
    if name == "lag":
        try:
            return f"{seconds(value):f}".rstrip("0").rstrip(".") if seconds(value) else ""
        except ValueError as error:
            raise Error(f"the lag {error}") from error
    if name == "freeze":
        if not value.strip():
            raise Error("the option freeze is empty")
        try:
            duckdb.SQLExpression(value)
        except duckdb.Error as error:
            raise Error(f"freeze is one condition, such as 'day < current_date - 7': {brief(error)}") from error
        return value.strip()
    if name != "refresh":
        raise Error(f"a view has no option {name}{suggest(name, ['freeze', 'lag', 'refresh'])}")
    if value.lower() not in _REFRESH:
        raise Error(f"refresh is 'auto' or 'full', not {value!r}")
    return _REFRESH[value.lower()]


def checked_source_option(name: str, value: str) -> str:
    known = [one for mode, others in _SOURCE_OPTIONS.items() for one in (mode, *others)]
    if name not in known:
        raise Error(f"a source has no option {name}{suggest(name, known)}")
    if not value.strip():
        raise Error(f"the option {name} is empty")
    return value


def source_mode(options: Mapping[str, str]) -> SourceMode:
    """Tell from a source's options where its rows come from."""
    if not options:
        return "loaded"
    for mode, others in _SOURCE_OPTIONS.items():
        if mode in options and options.keys() <= {mode, *others}:
            return mode
    raise Error("a source takes either postgres, with table and columns, or iceberg, with catalog")


def checked_sink_option(name: str, value: str) -> str:
    known = dict.fromkeys(one for format, others in _SINK_OPTIONS.items() for one in (format, *others))
    if name not in known:
        raise Error(f"a sink has no option {name}{suggest(name, known)}")
    if not value.strip():
        raise Error(f"the option {name} is empty")
    if name in COLUMN_LISTS:
        listed_names(value, name)
    return value


def sink_format(options: Mapping[str, str]) -> SinkFormat:
    for format, others in _SINK_OPTIONS.items():
        if format in options and options.keys() <= {format, *others}:
            return format
    raise Error("a sink takes either postgres, with table and key, or delta or parquet, with partition_by and order_by")


def listed_names(text: str, option: str) -> list[tuple[str, str]]:
    """Parse a list of columns. Each comes with its direction, which only `order_by` may state."""
    names, position = list[tuple[str, str]](), 0
    while position < len(text):
        if not (found := _LISTED.match(text, position)) or (found[3] and option != "order_by"):
            raise Error(f"{option} is a list of columns, such as 'day, city', and not {text!r}")
        names.append((found[2] or found[1].replace('""', '"'), (found[3] or "ASC").upper()))
        position = found.end()
    if len({fold(name) for name, _ in names}) < len(names):
        raise Error(f"{option} lists a column twice: {text}")
    return names
