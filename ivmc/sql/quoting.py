"""Quotes names and values for DuckDB's SQL. No other module does."""

import glob
import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache

SCHEMA = "_ivmc"
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def qualified(path: Iterable[str]) -> str:
    return ".".join(map(identifier, path))


def positional_alias(width: int, *others: str) -> str:
    """Name a relation `t`, its first columns `c0`, `c1`, …, and then some others."""
    return f"t({', '.join([*(f'c{position}' for position in range(width)), *others])})"


def literal(value: str | float | None) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, str):
        return repr(value)
    text = "'" + value.replace("'", "''") + "'"
    return "(" + text.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else text


def path_list(paths: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, paths))}]"


def exact_paths(files: Iterable[str]) -> str:
    """Print a SQL list of globs that match these files and no others."""
    return path_list(map(glob.escape, files))


def digest(value: object, length: int = 8) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:length]


@lru_cache(maxsize=2**14)
def fold(name: str) -> str:
    """Lower-case a name as DuckDB does to compare it, which affects ASCII letters only."""
    return name.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def own(table: str) -> str:
    """Return the qualified name of a table in the bookkeeping schema."""
    return f"{SCHEMA}.{table if is_plain(table) and '$' in table else identifier(table)}"


def is_plain(name: str) -> bool:
    """Tell whether a name needs no quotes, provided that it is not a keyword."""
    return bool(_PLAIN.fullmatch(name))
