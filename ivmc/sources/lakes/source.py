"""A Delta or Iceberg table as a source. Its changes are the differences between the file lists of its versions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ivmc.sources.base import ChangeSet, Position, Source, UnknownChangesError
from ivmc.sources.lakes.snapshot import NEWEST_METADATA, Column, DataFile, LakeError, Snapshot
from ivmc.sources.lakes.tables import LakeTable
from ivmc.sql.quoting import digest, fold

_MOST_COMPACTIONS = 8  # that are skipped in one step; each takes two more listings
Files = Mapping[str, DataFile]


class Span(NamedTuple):
    """The files that differ between two versions. One that is on both sides has other deleted rows."""

    old: Files
    new: Files
    before: Snapshot | None  # None if the reader has kept the old files' deletes itself
    after: Snapshot

    @property
    def rows(self) -> int:
        """Count the rows of the files that have come or gone."""
        return sum((self.old.get(path) or self.new[path]).rows for path in self.old.keys() ^ self.new.keys())


def span_between(old: Files, before: Snapshot | None, after: Snapshot) -> Span:
    new = after.files
    same = {path for path, file in new.items() if path in old and old[path].deletes == file.deletes}
    same -= after.rewritten_since(old)
    removed, added = ({path: file for path, file in side.items() if path not in same} for side in (old, new))
    return Span(removed, added, before, after)


def read_columns(snapshot: Snapshot, names: Sequence[str]) -> list[Column]:
    """Return those of the named columns that a version has, in the order of the names."""
    by_name = {fold(column["name"]): column for column in snapshot.columns}
    return [by_name[fold(name)] for name in names if fold(name) in by_name]


class LakeSource(Source[Span]):
    def __init__(self, table: LakeTable, names: Sequence[str], known_files: Callable[[], Files] | None = None) -> None:
        """`names` are the columns that are read. A reader that keeps `known_files` can outlive the history."""
        self.table, self.latest = table, table.snapshot()
        self._names, self._known_files = names, known_files
        self._place = table.location.removesuffix(NEWEST_METADATA)

    @property
    def columns(self) -> object:
        return digest(self.latest.columns, 24)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.latest.files.values())

    @property
    def position(self) -> Position:
        latest = self.latest
        return {"table": latest.table_id, "version": latest.version, "token": latest.token, "read": self._read(latest)}

    def _read(self, snapshot: Snapshot) -> str:
        """Digest the columns that are read. One that was dropped and added again has other values."""
        return digest(read_columns(snapshot, self._names), 24)

    def snapshot(self) -> list[Span]:
        return [span_between({}, None, self.latest)]

    def changes(self, since: Position) -> ChangeSet[Span]:
        """Compactions change no row, so they are left out where the history shows them."""
        if since["table"] != self.latest.table_id:
            raise UnknownChangesError(f"the table at {self._place} was dropped and made again")
        if since["read"] != self._read(self.latest):
            raise UnknownChangesError(f"a column that is read of the table at {self._place} has been replaced")
        if since["token"] == self.latest.token:
            return ChangeSet([], 0)
        try:
            with self.table.library_errors():
                whole = self.whole_span(since)
                if self.latest.rewritten_since(whole.old):
                    raise LakeError("a data file was written again")
                spans = [span for span in self._around_compactions(since, whole) if span.old or span.new]
                self._check_readable(spans)
        except LakeError as error:
            gone = f"what the table at {self._place} held at or after version {since['version']}"
            raise UnknownChangesError(f"{gone} has been vacuumed or overwritten, or its history has expired") from error
        return ChangeSet(spans, sum(span.rows for span in spans))

    def whole_span(self, since: Position) -> Span:
        """Return the difference between the two versions themselves, whatever happened in between."""
        if self._known_files:
            remembered = self.table.earlier_files(since["token"])
            return span_between(self._known_files() if remembered is None else remembered, None, self.latest)
        if since["version"] is None:
            return span_between({}, None, self.latest)
        earlier = self._at(since)
        return span_between(earlier.files, earlier, self.latest)

    def _at(self, position: Position) -> Snapshot:
        snapshot = self.latest.at(position["version"])
        if snapshot.token != position["token"]:
            raise LakeError(f"version {position['version']} is not as it was")
        return snapshot

    def _around_compactions(self, since: Position, whole: Span) -> list[Span]:
        """Return the stretches of commits that changed rows. Without the history, moved rows are read, and cancel."""
        if not whole.old or since["version"] is None:
            return [whole]
        try:
            with self.table.library_errors():
                moves = self.latest.compactions(since["version"])
                if not 0 < len(moves) <= _MOST_COMPACTIONS:
                    return [whole]
                earlier = [whole.before or self._at(since), *(self.latest.at(one) for move in moves for one in move)]
                ends = [*earlier, self.latest]
                spans = [span_between(a.files, a, b) for a, b in zip(ends[::2], ends[1::2], strict=True)]
                for span in spans:
                    (span.before or span.after).check_deletes(span.old)
                    span.after.check_deletes(span.new)
        except LakeError:
            return [whole]
        return [whole] if any(self._read(snapshot) != since["read"] for snapshot in earlier) else spans

    def _check_readable(self, spans: Sequence[Span]) -> None:
        removed = {path for span in spans for path in (*span.old, *span.new)} - self.latest.files.keys()
        if removed and not all(map(self.table.store().exists, removed)):
            raise LakeError("a data file is gone")
        for span in spans:
            if span.before:
                span.before.check_deletes(span.old)
