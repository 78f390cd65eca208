"""A warehouse's folder, and the Delta tables in it. `deltalake` commits the files that Spark's tasks have written."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from deltalake import DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import PostCommitHookProperties

from ivmc.backends.spark.cluster import Written, arrow_schema
from ivmc.backends.spark.damage import is_damaged
from ivmc.backends.spark.files import File, listed_files
from ivmc.errors import BusyError, Error, NoRuleError, cause
from ivmc.sinks import delta_log
from ivmc.sources.credentials import Credentials
from ivmc.sources.lakes.delta import storage_options
from ivmc.sources.stores import filesystem
from ivmc.sql.quoting import SCHEMA, digest

BOOKKEEPING = SCHEMA  # the subfolder for all but the views
_APPLICATION = "ivmc"
_OWN_FILE = re.compile(r"ivmc-(\d+)-[\w-]+\.parquet")
# ivmc checkpoints and trims a log itself, because only the commit log knows which versions are still needed.
NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)
_CONFIGURATION = {"delta.enableExpiredLogCleanup": "false"}
KEPT_BRIEFLY = {
    "delta.logRetentionDuration": "interval 0 seconds",
    "delta.deletedFileRetentionDuration": "interval 1 hours",
}


def file_prefix(step: int, attempt: str) -> str:
    """A file's name has its step: once the commit log has reached that, the file is in a table or never will be."""
    return f"ivmc-{step}-{attempt}-"


def name_of(file: File) -> str:
    return file.path.rpartition("/")[2]


def step_of(table: Any) -> int | None:
    """Return the step that last wrote to a `DeltaTable`, or None if ivmc never has."""
    step: int | None = table.transaction_version(_APPLICATION)
    return step


def is_own(table: str) -> bool:
    """Tell ivmc's own tables from the views'."""
    return table.startswith(f"{BOOKKEEPING}/")


def token_of(files: Sequence[File]) -> str:
    return digest(sorted(map(name_of, files)), 24)


@dataclass(frozen=True)
class Version:
    """One version of a Delta table. If there is no table yet, `table` is None and the number is -1."""

    table: Any
    files: Sequence[File]

    @property
    def number(self) -> int:
        return self.table.version() if self.table else -1

    @property
    def token(self) -> str:
        return token_of(self.files)

    @property
    def configuration(self) -> dict[str, str]:
        return dict(self.table.metadata().configuration) if self.table else {}

    def fits(self, fields: Mapping[str, str]) -> bool:
        """Tell whether files with these columns can be added to the table. Comments on columns are ignored."""
        if not self.table or "deletionVectors" in (self.table.protocol().writer_features or ()):
            return False
        return delta_log.has_shape(self.table, delta_schema(fields), ())


def delta_schema(fields: Mapping[str, str]) -> Any:
    try:
        return Schema.from_arrow(arrow_schema(fields))
    except Exception as error:  # the library raises no class of its own here
        raise NoRuleError(f"Delta cannot hold its columns: {error}") from error


class Folder:
    def __init__(self, location: str, credentials: Credentials) -> None:
        self.location, self._options = location, storage_options(credentials)
        self.store, self._credentials = filesystem(location, credentials), credentials

    def path(self, *inside: str) -> str:
        return "/".join([self.location, *inside])

    def names_in(self, *inside: str) -> list[str]:
        with suppress(FileNotFoundError):
            return [path.rstrip("/").rpartition("/")[2] for path in self.store.ls(self.path(*inside), detail=False)]
        return []

    def missing_file(self, sizes: Mapping[str, int]) -> str:
        """Return the path of one of these files that is gone or has another size, or "" if there is none."""
        found = dict[str, int]()
        for parent in {path.rpartition("/")[0] for path in sizes}:
            with suppress(FileNotFoundError):
                listed = filesystem(parent, self._credentials).ls(parent, detail=True)
                found |= {f"{parent}/{one['name'].rpartition('/')[2]}": one["size"] for one in listed}
        return next((path for path, size in sizes.items() if found.get(path) != size), "")

    def holds_foreign_files(self, table: str) -> bool:
        return any(not _OWN_FILE.fullmatch(name) for name in self.names_in(table))

    def version(self, table: str, number: int | None = None) -> Version:
        with self.errors_of(table):
            try:
                found = DeltaTable(self.path(table), number, self._options)
            except TableNotFoundError:
                return Version(None, [])
            return Version(found, [file._replace(path=self.path(table, file.path)) for file in listed_files(found)])

    def is_damaged(self, table: str) -> bool:
        """Tell whether a table that cannot be opened has lost its log for good."""
        with self.errors_of(table):
            names = self.names_in(table, "_delta_log")
            return is_damaged(names, lambda name: self.store.cat_file(self.path(table, "_delta_log", name)))

    def commit(
        self,
        table: str,
        base: Version,
        step: int,
        fields: Mapping[str, str],
        added: Sequence[Written],
        removed: Sequence[str],
    ) -> None:
        """Commit the version after `base`, or nothing. A table that does not fit the fields is replaced whole."""
        schema, steps = delta_schema(fields), {_APPLICATION: step}
        adds = [delta_log.Added(one["name"], one["size"], {}, one["statistics"]) for one in added]
        with self.errors_of(table):
            try:
                if base.fits(fields):
                    sizes = {name_of(file): file.size for file in base.files}
                    removes = [delta_log.Removed(name, sizes[name], {}) for name in removed]
                    delta_log.commit(base.table, schema, (), adds, removes, steps, NO_HOOKS)
                    return
                if len(removed) < len(base.files):
                    raise Error(f"something else has altered the Delta table at {self.path(table)}")
                kept = _CONFIGURATION | (KEPT_BRIEFLY if is_own(table) else delta_log.users_properties(base.table))
                delta_log.create(self.path(table), self._options, base.table, schema, (), adds, steps, kept, NO_HOOKS)
            except DeltaError as error:
                if isinstance(error, CommitFailedError) or self.version(table).number != base.number:
                    raise BusyError(f"something else has committed to {self.path(table)} meanwhile") from error
                raise

    def delete(self, table: str, is_garbage: Callable[[str, int], bool]) -> None:
        """Delete some of ivmc's own data files, each judged by its name and the step that wrote it."""
        own = filter(None, map(_OWN_FILE.fullmatch, self.names_in(table)))
        self._remove(self.path(table, found[0]) for found in own if is_garbage(found[0], int(found[1])))

    def drop(self, table: str, step: int) -> None:
        """Delete a table that a step has dropped. One that a later step, or something else, has put there stays."""
        named: Sequence[File] = []
        try:
            found = self.version(table)
            named, made_at = found.files, step_of(found.table) if found.table else step
            if made_at is None or made_at > step:
                return
        except Error:
            if not self.is_damaged(table):  # as it is when an earlier attempt at this was cut short
                raise
        self._remove(file.path for file in named if name_of(file) == file.path.removeprefix(f"{self.path(table)}/"))
        self.delete_log(table)
        self.delete(table, lambda _, written_at: written_at <= step)
        self.remove_if_empty(table)

    def delete_log(self, table: str) -> None:
        """Delete a table's log, oldest file first, so that the table never shows an earlier version."""
        self._remove(self.path(table, "_delta_log", name) for name in sorted(self.names_in(table, "_delta_log")))
        self.remove_if_empty(table, "_delta_log")

    def _remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                self.store.rm_file(path)

    def remove_if_empty(self, *inside: str) -> None:
        with suppress(OSError, ValueError):  # an object store has no folders
            self.store.rmdir(self.path(*inside))

    @contextmanager
    def errors_of(self, table: str) -> Iterator[None]:
        """Raise any failure as `Error`, since the libraries and their clients share no base class of errors."""
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise Error(f"the Delta table at {self.path(table)}: {cause(error)}") from error
