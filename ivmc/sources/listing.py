"""Lists the files that a reader's paths match, each with a stamp that changes whenever the file does."""

from __future__ import annotations

import glob
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from ivmc.sources.stores import is_in_s3
from ivmc.sql.quoting import literal, path_list
from ivmc.sql.session import Session

# In seconds: the longest tick of the clock that dates a write, and that of a store which keeps no fractions.
TICK, COARSE_TICK = 0.02, 2
# Finds the keys of Hive partitions, as DuckDB does, in a path whose slashes are doubled.
PARTITION = "/([^/=?]+)=[^/=?]*/"


class Listed(NamedTuple):
    """A file, under the name that DuckDB's readers give it."""

    file: str
    size: int
    modified: int  # in microseconds
    version: str  # what the store knows beyond size and time: the inode and its change time, or the ETag
    settled_at: float  # until this time, another write may leave all of the above as it is


def extension_of(reader: str) -> str:
    """Name the format of one of DuckDB's file readers, which is also the extension that it looks for in a folder."""
    return next(name for name in ("parquet", "csv", "json") if name in reader)


def in_folder(path: str, extension: str) -> str:
    """Return the glob that a reader makes of a folder."""
    return f"{path.rstrip('/')}/**/*.{extension}"


def globs_of(path: str, extension: str) -> list[str]:
    """Return globs for what a reader finds at a path, whether that is a folder or not."""
    if glob.has_magic(path) or os.path.isfile(os.path.expanduser(path)):
        return [path]
    return [in_folder(path, extension)] if path.endswith("/") else [path, in_folder(path, extension)]


def list_files(session: Session, paths: Sequence[str], extension: str) -> list[Listed]:
    """List the files in the reader's order. A file that several paths match is listed for each, as it is read."""
    found: list[Listed] = []
    for is_remote, some in groupby(paths, _is_remote):
        if not is_remote:
            found += _local(session, some, extension)
        for path in some if is_remote else ():
            files = [] if path.endswith("/") else _remote(session, path)
            found += files if files or glob.has_magic(path) else _remote(session, in_folder(path, extension))
    return found


def wait_until_settled(files: Iterable[Listed]) -> None:
    """Call this between listing files and reading them, so that every write is either read or changes a stamp."""
    waits = (min(one.settled_at - time.time(), _tick(one.settled_at)) for one in files)
    time.sleep(max([0, *waits]))


def _tick(seconds: float) -> float:
    return TICK if seconds % 1 else COARSE_TICK


def _is_remote(path: str) -> bool:
    return "://" in path and not path.startswith("file:")


def _local(session: Session, paths: Iterable[str], extension: str) -> Iterator[Listed]:
    """A program can put a file's modification time back, but not the time at which its inode changed."""
    globs = (one for path in paths for one in globs_of(path, extension))
    for (file,) in session.rows(f"FROM glob({path_list(globs)})"):
        with suppress(FileNotFoundError):
            status = os.stat(file)
            version, changed = f"{status.st_ino} {status.st_ctime_ns}", status.st_ctime
            yield Listed(file, status.st_size, status.st_mtime_ns // 1000, version, changed + _tick(changed))


def _remote(session: Session, path: str) -> list[Listed]:
    # If the library fails, DuckDB is asked, which reports the failure as it would for the query.
    with suppress(Exception):
        if is_in_s3(path) and (found := _in_s3(session, path)) is not None:
            return found
    query = f"SELECT filename, size, epoch_us(last_modified) FROM read_blob({literal(path)})"
    return [
        Listed(file, size, modified, "", modified / 1e6 + _tick(modified / 1e6))
        if (modified or 0) > 0
        else Listed(file, size, 0, uuid.uuid4().hex, 0)  # nothing shows that it is the same
        for file, size, modified in session.rows(query)
    ]


def _in_s3(session: Session, path: str) -> list[Listed] | None:
    """List files with their ETags. Return None if DuckDB has its own way to S3, with credentials unknown here."""
    from ivmc.sources.mounts import Mount, matching_files  # fsspec is optional

    if not (mounted := Mount.on(session.con)):
        return None
    store = mounted.store
    return [
        Listed(store.unstrip_protocol(name), one["size"], int(one["LastModified"].timestamp() * 1e6), one["ETag"], 0)
        for name, one in matching_files(store, path).items()
    ]


def partition_keys(listing: Sequence[Listed]) -> list[str]:
    """Name the Hive partition columns that DuckDB detects: none, unless the paths of all the files have the same."""
    folders = {one.file.replace("\\", "/").rpartition("/")[0] for one in listing}
    found = {frozenset(re.findall(PARTITION, f"/{folder}/".replace("/", "//"))) for folder in folders}
    return sorted(found.pop()) if len(found) == 1 else []
