"""Plain files as a source. Its changes are the files that have come, gone or been rewritten."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ivmc.sources.base import ChangeSet, Source
from ivmc.sources.lake_folders import refuse_lake_files
from ivmc.sources.listing import extension_of, list_files, wait_until_settled
from ivmc.sql.readers import relation, schema_query
from ivmc.sql.session import Session

if TYPE_CHECKING:
    from ivmc.compiler.ir.sources import SourceSpec


class FileChange(NamedTuple):
    """A file that differs from what a reader knew. The first six fields are its row in a position."""

    file: str
    size: int | None  # None if it has been removed
    modified: int | None  # in microseconds
    version: str | None  # see `Listed`
    matches: int  # the globs that match it; it is read once for each
    position: int  # in the order in which the reader takes the files
    was_known: bool


class FileSource(Source[FileChange]):
    """The files that a reader's paths match when this is made. Those of a lake table are refused."""

    def __init__(self, session: Session, spec: SourceSpec, known: Collection[Sequence[Any]] = ()) -> None:
        """Looking for a remote lake table takes more requests, so files that are all as `known` are not refused."""
        self._session, self._spec = session, spec
        extension = extension_of(spec["function"])
        self.listing = list_files(session, spec["files"], extension)
        stamps = {(one.file, one.size, one.modified, one.version) for one in self.listing}
        if any("://" in path for path in spec["files"]) and stamps == {tuple(row[:4]) for row in known}:
            return
        refuse_lake_files(session, spec["files"], (one.file for one in self.listing if extension == "parquet"))

    @property
    def columns(self) -> object:
        return self._session.value(schema_query(relation(self._spec)))

    @property
    def position(self) -> list[list[Any]]:
        return [list(change[:6]) for change in self.snapshot()]

    def snapshot(self) -> Sequence[FileChange]:
        return self.changes([]).parts

    def changes(self, since: Iterable[Sequence[Any]]) -> ChangeSet[FileChange]:
        """List the changed files in the reader's order. Wait until another write would change their stamps."""
        known = {row[0]: tuple(row) for row in since}
        matches = Counter(one.file for one in self.listing)
        changes = []
        for position, one in enumerate(self.listing):
            if count := matches.pop(one.file, 0):
                row, before = (one.file, one.size, one.modified, one.version, count), known.pop(one.file, ())
                changes += [FileChange(*row, position, bool(before))] if row != before[:5] else []
        changes += (FileChange(file, None, None, None, 0, row[5], True) for file, row in known.items())
        changed = {change.file for change in changes}
        wait_until_settled(one for one in self.listing if one.file in changed)
        return ChangeSet(sorted(changes, key=lambda change: change.position), None if changes else 0)
