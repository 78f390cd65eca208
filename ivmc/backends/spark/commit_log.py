"""The commit log: a Delta table, in which one commit ends each step.

A commit says what every table is to hold and how far every source has been read. Only then are the tables brought up
to it, by the same process or, after a crash, by the next. Of two steps that start from one version, only one commits.

A call that changes no table and no definition makes no commit, so that it cannot defeat another that has work.
It leaves its times, failures and positions in a file of notes, whose loss would do no harm.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ivmc.backends.spark.cluster import Written
from ivmc.backends.spark.folder import BOOKKEEPING, Folder, name_of
from ivmc.backends.spark.migration import FORMAT, migrated
from ivmc.backends.spark.records import DAMAGED, Change, Consumer, Contents, StoredState, StoredView
from ivmc.backends.spark.retention import tidy_own
from ivmc.compiler.ir import types
from ivmc.errors import BusyError, Error
from ivmc.runtime.catalog import Catalog
from ivmc.runtime.history import KEPT
from ivmc.runtime.records import DeclaredSource, Run

TABLE = f"{BOOKKEEPING}/ledger"
SCRATCH = f"{BOOKKEEPING}/scratch"
_REMOVING = f"{BOOKKEEPING}/removing"  # while this file is there, what is left of the commit log means nothing
_NOTES = "_notes.json"  # in the commit log's folder
_FIELDS = {"part": types.VARCHAR, "value": types.VARCHAR}


class CommitLog(Catalog):
    """The commit log as it was when this was made, with the changes that are to be committed."""

    noun, database = "folder", "memory"
    views: dict[str, StoredView]
    states: dict[str, StoredState]
    declared: dict[str, DeclaredSource]

    def __init__(self, folder: Folder) -> None:
        if folder.store.exists(folder.path(_REMOVING)):
            _finish_removing(folder)
        self.folder, self._base = folder, folder.version(TABLE)
        self.contents = contents = migrated(self._read(), folder.location) if self._base.table else _empty()
        self.step = contents["step"] + 1
        self.views, self.states, self.declared = contents["views"], contents["states"], contents["declared"]
        self.sinks = contents["sinks"]
        self.consumers = {(one["view"], one["name"]): one["cursor"] for one in contents["consumers"]}
        self.newcomers = {(one["view"], one["name"]) for one in contents["consumers"] if one["is_newcomer"]}

    def _read(self) -> dict[str, Any]:
        """Notes count only for the commit that they name. A file of notes that is being written does not parse."""
        with self.folder.errors_of(TABLE):
            with suppress(FileNotFoundError, ValueError):
                notes = json.loads(self.folder.store.cat_file(self.folder.path(TABLE, _NOTES)))
                if notes["commit"] == self._base.token:
                    return dict(notes["contents"])
            [file] = self._base.files
            with self.folder.store.open(file.path, "rb") as opened:
                return {row["part"]: json.loads(row["value"]) for row in pq.read_table(opened).to_pylist()}

    def record(self, runs: Mapping[str, Run]) -> None:
        """Add these refreshes to the history."""
        for key, run in runs.items():
            self.states[key]["history"] = [*self.states[key]["history"], run][-KEPT:]

    def _consumer_records(self) -> list[Consumer]:
        return [
            Consumer(view=view, name=name, cursor=cursor, is_newcomer=(view, name) in self.newcomers)
            for (view, name), cursor in self.consumers.items()
        ]

    def write_notes(self) -> None:
        if self.has_moved():
            raise self.busy()
        notes = json.dumps({"commit": self._base.token, "contents": self.contents})
        with self.folder.errors_of(TABLE):
            self.folder.store.pipe_file(self.folder.path(TABLE, _NOTES), notes.encode())

    @property
    def definitions(self) -> str:
        """Spell out what a commit has to record even if it changes no table."""
        views = [(key, view["definition"], view["fingerprint"]) for key, view in self.views.items()]
        readers = self._consumer_records(), self.sinks
        return json.dumps([self.contents["objects"], self.contents["catalog_tables"], self.declared, views, readers])

    def has_moved(self) -> bool:
        return self.folder.version(TABLE).token != self._base.token

    def commit(self, prefix: str) -> None:
        """End this step. `prefix` begins the names of its files."""
        self.contents.update({"step": self.step, "consumers": self._consumer_records(), "sinks": self.sinks})
        folder, name = self.folder, f"{prefix}ledger.parquet"
        old_files = [name_of(file) for file in self._base.files]
        rows = pa.table({"part": [*self.contents], "value": [*map(json.dumps, self.contents.values())]})
        folder.store.makedirs(folder.path(TABLE), exist_ok=True)
        with folder.store.open(folder.path(TABLE, name), "wb") as file:
            pq.write_table(rows, file)
            written = Written(name=name, size=file.tell(), retracted=0, statistics={"numRecords": len(rows)})
        if self.has_moved():  # the library would not notice a commit log that has been removed and begun again
            raise self.busy()
        try:
            folder.commit(TABLE, self._base, self.step, _FIELDS, [written], old_files)
        except BusyError as error:
            raise self.busy() from error

    def busy(self) -> BusyError:
        return BusyError(f"another process has changed the views in {self.folder.location} meanwhile. Try again")

    def catch_up(self) -> list[Error]:
        """Bring the tables up to the commit log. This can be done twice, and by two processes at once.

        Return the failures, whose tables remain in the contents. A table that stays behind does not hold up the
        others, and its view is rebuilt.
        """
        failures = []
        dropped, changes = self.contents["dropped"], self.contents["changes"]
        for table in (*dropped, *changes):
            try:
                with self.folder.errors_of(table), suppress(BusyError):
                    self._apply(table, changes.get(table))
                changes.pop(table, None)
                dropped[:] = [other for other in dropped if other != table]
            except Error as error:
                failures.append(error)
        return failures

    def _apply(self, table: str, change: Change | None) -> None:
        step = self.contents["step"]
        if not change:
            self.folder.drop(table, step)
            return
        try:
            base = self.folder.version(table)
        except Error:
            if change["before"] != DAMAGED or not self.folder.is_damaged(table):
                raise
            self.folder.delete_log(table)  # the change lists all the files, so it can make the table anew
            base = self.folder.version(table)
        is_done = base.token == change["after"] and base.fits(change["fields"])
        is_due = not base.table if change["before"] == DAMAGED else base.token == change["before"]
        if is_due and not is_done:
            self.folder.commit(table, base, step, change["fields"], change["added"], change["removed"])

    def tidy(self) -> None:
        """Trim the commit log's own table, after a commit."""
        tidy_own(self.folder, TABLE, self._base.number + 1)

    def remove_if_empty(self) -> None:
        """Delete the commit log if it has no view and no source, so that dropping the last leaves nothing behind."""
        if self.views or self.declared:
            return
        with self.folder.errors_of(TABLE):
            self.folder.store.touch(self.folder.path(_REMOVING))
        _finish_removing(self.folder)


def _empty() -> Contents:
    return Contents(
        format=FORMAT,
        step=0,
        objects=[],
        catalog_tables=[],
        declared={},
        views={},
        states={},
        consumers=[],
        sinks={},
        changes={},
        dropped=[],
    )


def _finish_removing(folder: Folder) -> None:
    with folder.errors_of(TABLE):
        folder.delete_log(TABLE)
        with suppress(FileNotFoundError):
            folder.store.rm_file(folder.path(TABLE, _NOTES))
        for table in (TABLE, SCRATCH):
            folder.delete(table, lambda *_: True)
            folder.remove_if_empty(table)
        with suppress(FileNotFoundError):
            folder.store.rm_file(folder.path(_REMOVING))
        folder.remove_if_empty(BOOKKEEPING)
