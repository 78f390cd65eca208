"""Holds rows in the text format of COPY, and builds the queries by which DuckDB reads those."""

from __future__ import annotations

import glob
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ivmc.sources.postgres.pgoutput import Value
from ivmc.sources.postgres.server import Connection
from ivmc.sources.postgres.tables import Column, Table
from ivmc.sql.quoting import literal, qualified

_ESCAPES = {b"\\": rb"\\", b"\t": rb"\t", b"\n": rb"\n", b"\r": rb"\r", b"\b": rb"\b", b"\f": rb"\f", b"\v": rb"\v"}
_SPECIAL = re.compile(rb"[\\\t\n\r]")
_ESCAPED_TYPES = ("VARCHAR", "JSON", "BLOB")  # with lists, the only ones whose text can hold such a character
_USUAL_LINE = 2_000_000  # bytes; DuckDB's own limit
_PROGRESS = 100_000  # rows
_MOST_INLINE, _MOST_INLINE_BYTES = 50, 2**18  # rows, and their size


class Inline(NamedTuple):
    """Changes that are so few that statements carry them, and need less planning than one that reads a file."""

    keys: Sequence[Sequence[str]]  # SQL for the key of each row that is removed or replaced
    text: str  # the rows that arrive
    query: Callable[[str], str]  # gives a query for their columns, from the SQL for that text


class Part(NamedTuple):
    """Rows of one table, which have to be applied in the order of the parts.

    The query gives `weight`, and then the table's columns as `c0`, `c1`, …. In a table with a key, a row of weight 1
    takes the place of that key's, and one of weight -1 removes it. Without a key, the rows are a Z-set.
    """

    source: str
    table: Table
    query: str
    is_copy: bool  # these are all its rows, whatever it held before
    # The columns that some row leaves as they are stored. The query then also has `kept`, which lists a row's own, and
    # the key under which those are stored, as `k0`, `k1`, ….
    kept: Sequence[int] = ()
    inline: Inline | None = None  # in the place of the query, for a table with a key, if no column is kept


def copy(con: Connection, source: str, table: Table, file: Path) -> Part:
    """Copy a table, as the connection's snapshot has it."""
    names = ", ".join(qualified([column.name]) for column in table.columns)
    longest, logger = 0, logging.getLogger("ivmc")
    logger.info("copying %s", table.name)
    # The weight also keeps a row of one empty text from being an empty line, which DuckDB would skip.
    with file.open("wb") as out, con.cursor().copy(f"COPY (SELECT 1, {names} FROM {table.name}) TO STDOUT") as rows:
        for count, row in enumerate(rows, 1):
            if (length := out.write(row)) > longest:
                longest = length
            if not count % _PROGRESS:
                logger.info("copying %s: %s rows", table.name, f"{count:,}")
    return Part(source, table, _from_file(file, longest, _named("c", table.columns)), is_copy=True)


def spool(
    source: str, table: Table, rows: Sequence[Sequence[Value]], kept: Sequence[int], new_file: Callable[[], Path]
) -> Part:
    """Return the part for some changed rows. Unless they are few, they are written to a file."""
    lines, columns = [*map(_line, rows)], _named("c", table.columns)
    key = [place for name in table.key for place, column in enumerate(table.columns) if column.name == name]
    if key and not kept and len(rows) <= _MOST_INLINE and sum(map(len, lines)) <= _MOST_INLINE_BYTES:
        keys = [[_constant(row[1 + place], table.columns[place]) for place in key] for row in rows]
        arriving = b"\n".join(line for line in lines if not line.startswith(b"-")).decode()
        return Part(source, table, "", is_copy=False, inline=Inline(keys, arriving, partial(_from_text, columns)))
    with (file := new_file()).open("wb") as out:
        out.writelines(line + b"\n" for line in lines)
    columns |= _named("k", [table.columns[place] for place in key if kept])
    return Part(source, table, _from_file(file, max(map(len, lines)) + 1, columns, bool(kept)), False, kept)


def _constant(value: Value, column: Column) -> str:
    """Return SQL for a value. One that cannot be held may give NULL, as it is not stored either."""
    text, conversion = literal(value.decode() if isinstance(value, bytes) else None), column.conversion
    return conversion.sql(text, column.name) if conversion.element else conversion.read(text)


def _line(row: Sequence[Value]) -> bytes:
    return b"\t".join(map(_escaped, row))


def _escaped(value: Value) -> bytes:
    if not value:
        return b"" if value == b"" else rb"\N"
    return _SPECIAL.sub(lambda found: _ESCAPES[found[0]], value) if _SPECIAL.search(value) else value


def _named(prefix: str, columns: Sequence[Column]) -> dict[str, Column]:
    return {f"{prefix}{position}": column for position, column in enumerate(columns)}


def _from_file(file: Path, longest: int, columns: dict[str, Column], has_kept: bool = False) -> str:
    own = {"kept": "INTEGER[]"} if has_kept else {}
    types = {"weight": "BIGINT", **dict.fromkeys(columns, "VARCHAR"), **own}
    sizes = f", max_line_size = {longest + 2}, buffer_size = {2 * longest + 4}" if longest >= _USUAL_LINE - 2 else ""
    reader = rf"""read_csv({literal(glob.escape(str(file)))}, auto_detect = false, header = false,
        hive_partitioning = false, delim = '\t', new_line = '\n', quote = '', escape = '', nullstr = '\N'{sizes},
        columns = {{{", ".join(f"{name}: '{type_}'" for name, type_ in types.items())}}})"""
    return _converted(reader, columns, ["weight"], list(own))


def _from_text(columns: dict[str, Column], text: str) -> str:
    lines = f"SELECT string_split(unnest(string_split({text}, chr(10))), chr(9)) AS line"
    fields = (rf"nullif(line[{place}], '\N') AS {name}" for place, name in enumerate(columns, 2))  # after the weight
    return _converted(f"(SELECT {', '.join(fields)} FROM ({lines}))", columns)


def _converted(fields: str, columns: dict[str, Column], before: Sequence[str] = (), after: Sequence[str] = ()) -> str:
    """Return a query that gives the texts of some columns their types, and passes on other fields."""
    texts = (f"{_unescaped(name, column)} AS {name}" for name, column in columns.items())
    values = (f"{column.conversion.sql(f't.{name}', column.name)} AS {name}" for name, column in columns.items())
    unescaped = f"SELECT {', '.join([*before, *texts, *after])} FROM {fields}"
    return f"SELECT {', '.join([*before, *values, *after])} FROM ({unescaped}) AS t"


def _unescaped(name: str, column: Column) -> str:
    """Return SQL that undoes COPY's escapes. NUL, which no text in PostgreSQL holds, stands in for a backslash."""
    if not column.conversion.element and column.conversion.type not in _ESCAPED_TYPES:
        return name
    text = name
    for character, escape in _ESCAPES.items():
        code = 0 if character == b"\\" else ord(character)
        text = f"replace({text}, '{escape.decode()}', chr({code}))"
    return rf"CASE WHEN contains({name}, '\') THEN replace({text}, chr(0), '\') ELSE {name} END"
