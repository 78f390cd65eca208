"""Capture of files by a listing. A new file costs its own rows.

A file that is rewritten or removed can only be retracted from a snapshot of its rows. Where none is kept, a plain view
over the files stands in its place, and such a change rebuilds the readers. From then on there is a snapshot.
Under a frozen view, a file that holds only rows of the frozen range needs no retracting.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

import duckdb

from ivmc.backends.duckdb.capture.base import ColumnsChangedError, Found, Scriptable, Suspendable, UnreadableError
from ivmc.backends.duckdb.capture.comparison import columns_check
from ivmc.backends.duckdb.capture.inference import Inference
from ivmc.backends.duckdb.capture.log import SNAPSHOT, Log
from ivmc.backends.duckdb.executor import Executor
from ivmc.sources.files import FileChange, FileSource
from ivmc.sources.lake_folders import LakeFilesError
from ivmc.sources.listing import Listed, partition_keys
from ivmc.sources.open_files import OpenFiles, Summaries
from ivmc.sources.script_listing import changed_files, lake_checks, partition_keys_in, script_listing
from ivmc.sql.catalog import Objects
from ivmc.sql.file_caches import bypassing_caches
from ivmc.sql.quoting import exact_paths, fold, identifier, literal, own, path_list
from ivmc.sql.readers import relation
from ivmc.sql.session import Session
from ivmc.sql.template import Statement, cleanup, plain

_CHEAP_BYTES = 16 * 2**20  # files of up to this size in all always get a snapshot
_KNOWN = {"_file": "VARCHAR", "_size": "BIGINT", "_modified": "BIGINT", "_version": "VARCHAR"}
_KNOWN |= {"_matches": "BIGINT", "_position": "BIGINT"}
_MUCH = 0.3  # of the bytes; comparing more with the snapshot costs more than reading all the files


class FilesCapture(Suspendable, Scriptable):
    """The offset holds the first file's dialect, the partition keys, the row count, and whether there is a snapshot."""

    reads_outside = True
    suffixes = (SNAPSHOT, "files")

    @property
    def _known(self) -> str:
        return own(self.tables[1])

    def _files(self, run: Executor, known: Sequence[Sequence[object]] = ()) -> FileSource:
        """Files that have become part of a lake table have their readers bound again, which refuses them."""
        try:
            return FileSource(run.session, self.source, known)
        except LakeFilesError as error:
            raise ColumnsChangedError from error

    def _read(self, files: str = "", options: Mapping[str, str] | None = None, among: str = "") -> str:
        """Select the captured columns and `_file`. With `among`, DuckDB opens other files only to infer the types."""
        column = f"s.{identifier(self.source['file_column'])}"
        named = {"filename": literal(self.source["file_column"]), **(options or {})}  # a virtual one would skip no file
        rows = self.log.read(relation(self.source, files, named), f"{column} AS _file")
        tests = [*filter(None, [self.source["wanted"], among and f"list_contains({among}, {column})"])]
        return f"{rows} WHERE {' AND '.join(tests)}" if tests else rows

    def setup(self) -> list[Statement]:
        """Files are listed before they are read, so one that changes in between is read again next time."""
        listing = self._script_listing()
        keeping = plain(f"CREATE OR REPLACE TABLE {self._known} AS FROM {self._scratch('listing')}")
        return [*listing, keeping, *cleanup(listing), self._make_snapshot("TABLE")]

    def _script_listing(self) -> list[Statement]:
        return script_listing(self.source, self._scratch("listing"), self._scratch("is_small"), _CHEAP_BYTES)

    def _make_snapshot(self, kind: str) -> Statement:
        rows = f"FROM ({self._read()}) WHERE _file IN (SELECT _file FROM {self._known})"
        sql = f"CREATE OR REPLACE {kind} {self.snapshot} AS\n{rows}"
        return plain(sql, self._purpose("the columns that views read"))

    def install(self, run: Executor) -> None:
        files = self._files(run)
        run.rows(f"CREATE OR REPLACE TABLE {self._known} AS {_as_rows(files.snapshot())}")
        with bypassing_caches(run.session, {one.file for one in files.listing}):
            self._install(run, files.listing)

    def _install(self, run: Executor, listing: Sequence[Listed]) -> None:
        is_rewritten = self.offset.get("is_rewritten", False)
        size, first = sum({one.file: one.size for one in listing}.values()), listing[0].file if listing else None
        has_snapshot = self._needs_snapshot(size)
        run.run(self._make_snapshot("TABLE" if has_snapshot else "VIEW"))
        rows = run.count(self.snapshot) if has_snapshot else self._guess_rows(run, size)
        dialect = self._inference(run).dialect(first) if first else None
        of_freezing = {name: value for name, value in self.offset.items() if name in ("boundary", "purged_age")}
        self.offset.clear()
        self.offset |= of_freezing
        if not has_snapshot and "ages" in self.source:
            self.offset["open_files"] = self._summaries(run, self.snapshot)
        self.offset |= {"has_copy": has_snapshot, "is_rewritten": is_rewritten, "rows": rows, "bytes": size}
        self.offset |= {"first": first, "dialect": dialect, "partitions": partition_keys(listing)}

    def _needs_snapshot(self, size: int) -> bool:
        is_cheap = size <= _CHEAP_BYTES and "ages" not in self.source
        return bool(self.details["is_searched"] or self.offset.get("is_rewritten") or is_cheap)

    def _open_files(self, run: Executor) -> OpenFiles:
        return OpenFiles(run.session, self.source["ages"], self.offset.get("boundary", ()))

    def _summaries(self, run: Executor, rows: str) -> Summaries:
        names = {fold(field["name"]): name for field, name in zip(self.log.fields, self.log.sql["names"], strict=True)}
        columns = "".join(f"{names[fold(field)]}, " for field in self.source["ages"]["fields"])
        return self._open_files(run).among(f"SELECT {columns}_file FROM {rows}")

    def _to_retract(self, run: Executor, changes: Sequence[FileChange]) -> list[FileChange]:
        """List the rewritten and removed files whose earlier rows matter."""
        if "open_files" not in self.offset:
            return [change for change in changes if change.was_known]
        self.offset["open_files"] = self._open_files(run).still_open(self.offset["open_files"])
        return [change for change in changes if change.was_known and change.file in self.offset["open_files"]]

    def _guess_rows(self, run: Executor, size: int) -> int:
        """Only Parquet can be counted without being read."""
        if self._inference(run).format == "parquet":
            return run.count(f"({self._read()})")
        return size // (10 * (1 + self.record["definition"].count(", ")))

    def _inference(self, run: Executor) -> Inference:
        return Inference(self.source, self.record["definition"], run)

    def query(self, run: Executor) -> str:
        return self._read()

    def fingerprint(self, run: Executor, columns: Log) -> dict[str, object]:
        found: dict[str, object] = {"files": run.rows(f"FROM {self._known} SELECT * EXCLUDE _position ORDER BY 1")}
        return found | (super().fingerprint(run, columns) if self.offset["has_copy"] else {})

    def _changes(self, run: Executor) -> tuple[list[Listed], Sequence[FileChange]]:
        """Return the present files, and how they differ from the known ones."""
        known = run.rows(f"FROM {self._known}", self._purpose("the files as they were"))
        files = self._files(run, known)
        return files.listing, files.changes(known).parts

    def find(self, run: Executor, objects: Objects, budget: float | None) -> Found:
        listing, changes = self._changes(run)
        if not changes:
            return Found()
        try:
            with bypassing_caches(run.session, {change.file for change in changes if change.was_known}):
                return self._take_in(run, listing, changes, budget)
        except duckdb.Error as error:
            if file := self._first_unreadable(run, [change.file for change in changes if change.size is not None]):
                raise UnreadableError(file) from error
            raise

    def _first_unreadable(self, run: Executor, files: Sequence[str]) -> str | None:
        """Find the file that failed, which DuckDB may not say. The transaction is aborted, so another is used."""
        with run.session.con.cursor() as other:
            for file in files:
                try:
                    Session(other).run(f"SELECT max(hash(s)) FROM ({self._read(exact_paths([file]))}) AS s")
                except duckdb.Error:
                    return file
        return files[0] if len(files) == 1 else None

    def _take_in(
        self, run: Executor, listing: Sequence[Listed], changes: Sequence[FileChange], budget: float | None
    ) -> Found:
        arrived, is_reread = self._arrived(run, listing, changes)
        self.offset["partitions"] = partition_keys(listing)
        replaced = self._to_retract(run, changes)
        changed_bytes = self.offset["bytes"] if is_reread else sum(change.size or 0 for change in replaced)
        if not self.offset["has_copy"] and (replaced or is_reread):
            self._note_loss(run, listing, changes, replaced)
            cause = f"a file of {self.label} was rewritten or removed"
            cause = cause if replaced else f"DuckDB may now infer another format for {self.label}"
            return Found(f"{cause}, and no snapshot was kept", is_behind=True)
        if budget is not None and changed_bytes > max(_CHEAP_BYTES, _MUCH * self.offset["bytes"]):
            self._remember(run, changes)
            return Found(f"much of {self.label} was rewritten", is_behind=True, is_over_budget=True)
        if replaced or is_reread:
            run.run_all(self._replace(arrived, "true" if is_reread else _is_one_of(replaced)))
            self.offset["rows"] = run.count(self.snapshot)
        else:
            self._add(run, arrived, changes)
        self._remember(run, changes)
        self.offset["is_rewritten"] = self.offset["is_rewritten"] or bool(replaced) or is_reread
        if self.offset["has_copy"] and not self._needs_snapshot(self.offset["bytes"]):
            run.rows(f"DROP TABLE {self.snapshot}")
            run.run(self._make_snapshot("VIEW"))
            self.offset["has_copy"] = False
        return Found()

    def _note_loss(
        self, run: Executor, listing: Sequence[Listed], changes: Sequence[FileChange], replaced: Sequence[FileChange]
    ) -> None:
        """Have a snapshot kept from now on. Under a frozen view, where files are meant to go, only a rewrite does."""
        self.offset["is_rewritten"] = "open_files" not in self.offset or any(one.size is not None for one in replaced)
        self._note_purge(run, listing, changes, self.offset.get("open_files", {}))

    def find_purge(self, run: Executor) -> None:
        """Note how far a purge has come, by a listing, for a view that is about to be built in another way.

        If no file is left, or they have become a lake table, the rows may well have moved.
        """
        try:
            listing, changes = self._changes(run)
        except ColumnsChangedError:
            return
        are_left = {one.file for one in listing} - {change.file for change in changes}
        if are_left and any(change.size is None for change in changes):
            known = self._summaries(run, self.snapshot) if self.offset["has_copy"] else self.offset["open_files"]
            self._note_purge(run, listing, changes, self._open_files(run).still_open(known))

    def _note_purge(
        self, run: Executor, listing: Sequence[Listed], changes: Sequence[FileChange], known: Summaries
    ) -> None:
        if known:
            removed = {change.file for change in changes if change.size is None}
            earlier = {file for (file,) in run.rows(f"SELECT _file FROM {self._known}")}
            left = len(earlier.intersection(one.file for one in listing))
            self.offset["purged_age"] = self._open_files(run).purged_age(known, removed, left)

    def check_columns(self, run: Executor) -> None:
        if not self._inference(run).has_the_columns(relation(self.source)):
            raise ColumnsChangedError

    def suspend(self, run: Executor) -> None:
        if self.offset["has_copy"]:
            super().suspend(run)

    def has_changed(self, run: Executor) -> bool:
        if changes := self._changes(run)[1]:
            self.check_columns(run)
            self._remember(run, changes)
        return bool(changes)

    def _arrived(self, run: Executor, listing: Sequence[Listed], changes: Sequence[FileChange]) -> tuple[str, bool]:
        """Return a query for the rows of the new and rewritten files, and whether all files count as rewritten."""
        inference, recorded = self._inference(run), self.offset["dialect"]
        files = [change.file for change in changes for _ in range(change.matches)]
        first_moved = changes[0].position == 0 or any(change.file == self.offset["first"] for change in changes)
        only_added = not any(change.was_known for change in changes)
        keys = partition_keys(listing)
        keys_moved = keys != self.offset["partitions"]
        may_stand_alone = only_added and not first_moved and not keys_moved and inference.are_wanted(files)
        if may_stand_alone and (options := inference.options_to_read_alone(files, recorded, bool(keys))) is not None:
            return self._read(exact_paths(files), options), False
        self.check_columns(run)
        if first_moved:
            first = listing[0].file if listing else None
            self.offset |= {"first": first, "dialect": inference.dialect(first) if first else None}
        is_sampled = not only_added or inference.is_sampled(changes[0].position)
        dialect = self.offset["dialect"]
        is_read_otherwise = recorded and (dialect != recorded or (recorded["has_guessed_dates"] and is_sampled))
        if is_read_otherwise or (keys_moved and inference.detects_partitions):
            return self._read(), True
        return self._read(among=f"CAST({path_list(files)} AS VARCHAR[])"), False

    def _add(self, run: Executor, arrived: str, changes: Sequence[FileChange]) -> None:
        if all(change.size is None for change in changes):
            return
        if self.offset["has_copy"] or "open_files" in self.offset:
            reading = plain(arrived, self._purpose("read the new files"), makes=self._scratch("fresh"))
            run.keep_tables([reading])
            run.run(reading)
            arrived = f"FROM {self._scratch('fresh')}"
        if "open_files" in self.offset:
            self.offset["open_files"] = {**self.offset["open_files"], **self._summaries(run, self._scratch("fresh"))}
        if self.offset["has_copy"]:
            purpose = self._purpose("update the snapshot")
            run.run(plain(f"INSERT INTO {self.snapshot} {arrived}", purpose, writes=self.tables[0]))
        self.offset["rows"] += run.write(self.log.append(f"SELECT {self.log.names('1')} FROM ({arrived})"))

    def _replace(self, arrived: str, stale: str) -> list[Statement]:
        """Replace the snapshot's `stale` rows by those that have arrived, and log the difference."""
        fresh = self._scratch("fresh")
        return [
            plain(arrived, self._purpose("read the changed files"), makes=fresh),
            self.log.append(self._difference(fresh, stale)),
            plain(f"DELETE FROM {self.snapshot} WHERE {stale}", self._purpose("update the snapshot")),
            plain(f"INSERT INTO {self.snapshot} FROM {fresh}"),
        ]

    def _difference(self, fresh: str, stale: str) -> str:
        new, old = self.log.names("1 AS _weight"), self.log.names("-1")
        signed = f"SELECT {new} FROM {fresh} UNION ALL SELECT {old} FROM {self.snapshot} WHERE {stale}"
        return self.log.consolidated(signed)

    def _remember(self, run: Executor, changes: Sequence[FileChange]) -> None:
        purpose = self._purpose("update the list of files")
        if replaced := [change for change in changes if change.was_known]:
            sizes = run.rows(f"DELETE FROM {self._known} WHERE {_is_one_of(replaced)} RETURNING _size", purpose)
            before, self.offset["bytes"] = self.offset["bytes"], self.offset["bytes"] - sum(size for (size,) in sizes)
            if "open_files" in self.offset:  # the rows that have left were not counted
                self.offset["rows"] = self.offset["rows"] * self.offset["bytes"] // max(before, 1)
        if present := [change for change in changes if change.size is not None]:
            run.rows(f"INSERT INTO {self._known} {_as_rows(present)}", purpose)
            self.offset["bytes"] += sum(change.size or 0 for change in present)

    def count_unlogged(self, run: Executor) -> int | None:
        listing, changes = self._changes(run)
        if not changes:
            return 0
        arrived, is_reread = self._arrived(run, listing, changes)
        replaced = self._to_retract(run, changes)
        if replaced or is_reread:
            if not self.offset["has_copy"]:
                return None
            arrived = self._difference(f"({arrived})", "true" if is_reread else _is_one_of(replaced))
        return run.count(f"({arrived})")

    def script_find(self) -> list[Statement]:
        """A script reads through the whole glob. It reads every file again when DuckDB may have inferred otherwise."""
        listing, changed, files = map(self._scratch, ("listing", "changed", "files"))
        has_dates = "DATE" in self.record["definition"] or "TIME" in self.record["definition"]
        is_parquet = "parquet" in self.source["function"]
        sampled = 0 if is_parquet else 32 if has_dates else 1
        every = f"SELECT _file FROM {listing} UNION SELECT _file FROM {self._known}"
        keys_moved = f"({partition_keys_in(listing)}) IS DISTINCT FROM ({partition_keys_in(self._known)})"
        is_sampled = f"EXISTS (FROM {changed} WHERE _position < {sampled})\n    OR {keys_moved}"
        touched = f"SELECT _file FROM {changed} UNION FROM ({every}) WHERE {is_sampled}"
        listed = f"getvariable({literal(files)})"
        differing = changed_files(listing, self._known)
        return [
            *self._script_listing(),
            *lake_checks(self.label, self.source["files"] if is_parquet else [], listing, self._scratch("logs")),
            plain(differing, self._purpose("those that are new, rewritten or removed"), makes=changed),
            columns_check(self),
            plain(f"SELECT coalesce(list(_file), []) FROM ({touched})", self._purpose("the files to read"), sets=files),
            *self._replace(self._read(among=listed), f"list_contains({listed}, _file)"),
            plain(f"DELETE FROM {self._known}", self._purpose("update the list of files")),
            plain(f"INSERT INTO {self._known} FROM {listing}"),
        ]

    def note(self) -> str:
        place = self.source["directory"] and f", from {self.source['directory']}"
        kept = "a snapshot of the columns read" if self.offset.get("has_copy", True) else "no snapshot"
        return f"only changed files are read{place}, and {kept} is kept"


def _as_rows(changes: Sequence[FileChange]) -> str:
    """Return a query for these rows of the table of known files. DuckDB parses JSON much faster than VALUES."""
    rows = [dict(zip(_KNOWN, change, strict=False)) for change in changes]
    values = f"from_json({literal(json.dumps(rows))}, {literal(json.dumps([_KNOWN]))})"
    return f"SELECT f.* FROM unnest({values}) AS t(f)"


def _is_one_of(changes: Sequence[FileChange]) -> str:
    return f"list_contains({path_list(change.file for change in changes)}, _file)"
