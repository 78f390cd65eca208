"""Keeps output away from the files that the database itself needs, or that its views read."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import PurePath

from ivmc.errors import Error
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.records import View
from ivmc.sinks.files import require_regular
from ivmc.sql.catalog import databases
from ivmc.sql.paths import Read, local_matches, written_reads
from ivmc.sql.quoting import identifier
from ivmc.sql.session import Session

_LOGS = (".wal", ".wal.checkpoint", ".wal.recovery")
_SUFFIXES = ("csv", "parquet", "json")  # given a folder, `read_csv` takes the .csv files below it, and so on
_NEVER_RECURSIVE = ("glob", "read_text", "read_blob")


def require_unused(backend: Backend, transaction: Transaction, file: str) -> None:
    """Refuse to write at a path that is in use here, whether or not a file is there yet."""
    session = backend.session
    require_regular(file)
    for path in filter(None, (database.file for database in databases(session).values())):
        logs = (name + suffix for name in (path, os.path.realpath(path)) for suffix in _LOGS)
        if any(_is_same(file, one) for one in (path, *logs)):
            raise Error(f"{file} is a database that is open here, or its log, so it is not replaced; name another file")
    readers = {
        pattern: view
        for key, view in transaction.catalog.views.items()
        for pattern in _patterns(view, [*_input_reads(session, view), *transaction.files_read(key)])
    }
    for pattern, view in readers.items():
        if _reaches(session, pattern, file):
            reads = "reads" if os.path.exists(file) else "would read"
            raise Error(f"the view {view['label']} {reads} {file}, so it is not written; name a file elsewhere")


def refuse_feedback(session: Session, transaction: Transaction, folder: str, views: Iterable[View]) -> None:
    """Refuse a folder whose files one of these views would read. They need not be stored yet."""
    for view in views:
        is_stored = transaction.catalog.views.get(view["key"]) is view
        reads = [*_input_reads(session, view), *(transaction.files_read(view["key"]) if is_stored else ())]
        lakes = [one["source"]["location"] for one in view["inputs"]]
        patterns = [*_patterns(view, reads), *(path for _, path in reads if "://" in path)]
        files = (f"{folder}/{inside}ivmc-data.parquet" for inside in ("", "a=1/", "a=1/b=1/"))
        if folder in lakes or any(_reaches(session, one, file) for file in files for one in patterns):
            raise Error(f"the view {view['label']} would read what is written to {folder}; name a folder elsewhere")


def _patterns(view: View, reads: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield an absolute glob for each local path that the view reads."""
    definition = view["definition"]
    home, search_path = (definition["settings"].get(name, "") for name in ("home_directory", "file_search_path"))
    for function, written in reads:
        path = written.removeprefix("file://localhost").removeprefix("file://").removeprefix("file:")
        if "://" in path:
            continue
        if path.startswith("~"):
            path = glob.escape(home or os.path.expanduser("~")) + path[1:]
        for folder in filter(None, (definition["directory"], *search_path.split(","))):
            yield os.path.join(glob.escape(folder), path)
            if os.path.isdir(os.path.join(folder, path)) and not function.startswith(_NEVER_RECURSIVE):
                suffix = next((f".{one}" for one in _SUFFIXES if one in function), "")
                yield os.path.join(glob.escape(os.path.join(folder, path)), "**", f"*{suffix}")


def _input_reads(session: Session, view: View) -> Iterator[Read]:
    for source in (one["source"] for one in view["inputs"]):
        if source["files"]:
            yield from (Read(source["function"], path) for path in source["files"])
        elif source["function"] and source["arguments"]:
            yield from written_reads(session, f"FROM {identifier(source['function'])}({source['arguments'][0]})")


def _reaches(session: Session, pattern: str, file: str) -> bool:
    """Tell whether the glob matches the file, or would once it is there, under any name that links give it."""
    parts = PurePath(pattern).parts
    fixed = list(takewhile(lambda part: not glob.has_magic(part), parts))
    resolved = (*PurePath(os.path.realpath(PurePath(*fixed))).parts, *parts[len(fixed) :])
    folder, name = os.path.split(os.path.abspath(file))
    names = {file, os.path.abspath(file), os.path.join(os.path.realpath(folder), name), os.path.realpath(file)}
    globs = {PurePath(os.path.normpath(pattern)).parts, resolved}
    if any(_matches(one, PurePath(path).parts) for one in globs for path in names):
        return True
    # A link can also stand where the glob has a wildcard.
    fits, exists = _matches(parts[-1:], [name]), os.path.exists(file)
    found = local_matches(session, pattern) if (fits or exists) and "://" not in pattern else []
    is_beside = (
        fits and len(fixed) < len(parts) and any(_is_same(folder, one) for one in {*map(os.path.dirname, found)})
    )
    return is_beside or (exists and any(_is_same(file, one) for one in found))


def _matches(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Match a path against one of DuckDB's globs, part by part. Wildcards match hidden files too."""
    if not pattern or not path:
        return not pattern and not path
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(pattern[1:], path[i:]) for i in range(len(path)))
    return (path[0] == pattern[0] or fnmatch.fnmatch(path[0], pattern[0])) and _matches(pattern[1:], path[1:])


def _is_same(one: str, other: str) -> bool:
    both_exist = os.path.exists(one) and os.path.exists(other)
    return os.path.samefile(one, other) if both_exist else os.path.realpath(one) == os.path.realpath(other)
