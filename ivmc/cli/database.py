"""Opens the database that a command names, after checking the file and waiting for its lock."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ivmc.cli.interrupts import on_interrupt
from ivmc.cli.progress import progress
from ivmc.errors import BusyError, Error, MissingTableError, ReadOnlyError, SinkError, brief
from ivmc.sql.interrupts import interruptible, raise_if_interrupted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

T = TypeVar("T")

_MEMORY = ":memory:"
_DATA_FILE = re.compile(r"\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx|sql)(\.gz|\.zst)?$", re.IGNORECASE)


def utf8(argument: str) -> str:
    """Decode an argument as UTF-8, which DuckDB takes. Python has decoded it by the locale."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def check_names(con: Connection, names: Sequence[str]) -> None:
    """Refuse a mistyped name before refreshing again and again, because it would fail in every round."""
    import ivmc

    for name in names:
        ivmc.explain(con, name)


def _remove_spilled(database: str, before: float) -> None:
    """Remove the files that DuckDB spilled beside the database, in a process that was then killed.

    The caller holds the lock on the database, so no other process is using them.
    """
    with suppress(OSError):
        for path in Path(f"{database}.tmp").glob("duckdb_temp_*"):
            if path.stat().st_mtime < before:
                path.unlink()
        os.rmdir(f"{database}.tmp")


@dataclass(frozen=True)
class Database:
    path: str | None
    wait: float = 0
    init: str | None = None

    @contextmanager
    def open(self, read_only: bool = False) -> Iterator[Connection]:
        """Open an existing database. DuckDB itself would create a missing file, and open a CSV file as a table."""
        from ivmc.sinks.files import is_database

        path = self.path or ""
        if not os.path.exists(path):
            raise Error(f"{path}: no such database; check --db and IVMC_DB")
        if os.path.isdir(os.path.join(path, "_ivmc")):
            raise Error(f"{path} holds views on Spark; add --spark URL")
        if not is_database(path):
            raise Error(f"{path} is not a DuckDB database; check --db and IVMC_DB")
        with self._connect(os.path.abspath(path), read_only) as con:
            yield con

    @contextmanager
    def open_or_create(self, dry_run: bool) -> Iterator[Connection]:
        """Open a database, or create one, which is kept only if the command succeeds."""
        path = self.path or ""
        if os.path.lexists(path):
            with self.open() as con:
                yield con
            return
        if _DATA_FILE.search(path) or path == _MEMORY:
            raise Error(f"{path} cannot be the name of a database file; give --db one such as views.duckdb")
        try:
            with self._connect(_MEMORY if dry_run else os.path.abspath(path), read_only=False) as con:
                yield con
        except (BusyError, SinkError):
            raise  # another process has made the file meanwhile, or the views are committed
        except BaseException as error:
            for file in () if dry_run else (path, f"{path}.wal"):
                with suppress(OSError):
                    os.remove(file)
            if isinstance(error, MissingTableError):
                missing = str(error).partition("\n")[0]
                raise Error(f"{missing}\nThere is no database {path}; check --db, or add CREATE TABLE") from error
            raise

    def consult(self, function: Callable[[Connection | None], T], repeatable: bool) -> T:
        """Call a function that changes nothing. If it is `repeatable`, first try it read-only, beside other readers."""
        if self.path is None and self.init is None:
            return function(None)
        if self.path is None:
            with self._connect(_MEMORY, read_only=False) as con:
                return function(con)
        if repeatable:
            try:
                with self.open(read_only=True) as con:
                    return function(con)
            except ReadOnlyError:
                pass  # the files' own tables and macros have to be made, and undone
        with self.open() as con:
            return function(con)

    @contextmanager
    def _connect(self, path: str, read_only: bool) -> Iterator[Connection]:
        with self._when_free(path, read_only) as con, on_interrupt(con.interrupt):
            yield con

    def _when_free(self, path: str, read_only: bool) -> Connection:
        deadline, pause = time.monotonic() + self.wait, 0.02
        with progress(f"opening {self.path}"):
            while True:
                try:
                    return self._attempt(path, read_only)
                except BusyError:
                    raise_if_interrupted()
                    if (left := deadline - time.monotonic()) <= 0:
                        raise
                    time.sleep(min(pause, left))
                    pause = min(2 * pause, 1)

    def _attempt(self, path: str, read_only: bool) -> Connection:
        import duckdb  # imported late, so that --help starts quickly

        from ivmc.project.encoding import decode
        from ivmc.sql.messages import lock_holder

        script = "" if self.init is None else decode(Path(self.init).read_bytes(), self.init)
        con = None
        try:
            started = time.time()
            con = duckdb.connect(utf8(path), read_only=read_only)
            if not read_only and path != _MEMORY:
                _remove_spilled(path, started)
            if script.strip():
                with interruptible(con.interrupt), on_interrupt(con.interrupt):
                    con.execute(script)
            return con
        except BaseException as error:
            if con:
                con.close()
            if not isinstance(error, duckdb.Error):
                raise
            if holder := lock_holder(error):
                locked = f"a database that {self.init} attaches" if con else self.path
                raise BusyError(f"{locked} is locked by {holder}. Close it there, or give a longer --wait") from error
            raise Error(f"{self.init if con else self.path}: {brief(error)}") from error
