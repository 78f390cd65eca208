"""Parquet files under a frozen view, which may lose the files that hold only rows of the frozen range."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ivmc.backends.spark.feeds.parquet import ParquetFeed
from ivmc.compiler.ir.sources import SourceSpec
from ivmc.sources.base import Position
from ivmc.sources.files import FileSource
from ivmc.sources.open_files import OpenFiles, Summaries
from ivmc.sql.file_caches import bypassing_caches
from ivmc.sql.quoting import identifier
from ivmc.sql.session import Session


class PurgedParquetFeed(ParquetFeed):
    """Each row of its position ends in the summary of that file's open rows, or in None if it has none."""

    note = "a new file costs its own rows; one with open rows that is changed or removed rebuilds the view"

    def __init__(
        self,
        session: Session,
        source: SourceSpec,
        files: FileSource,
        names: Sequence[str],
        known: Sequence[Sequence[Any]],
        boundary: Sequence[str],
    ) -> None:
        """`known` is the view's position, and `boundary` the one that it had then."""
        super().__init__(session, source, files, names)
        self._known, self._open_files = known, OpenFiles(session, source["ages"], boundary)

    @cached_property
    def _were_open(self) -> Summaries:
        with self._session.settings(self._source["settings"]):
            return self._open_files.still_open({row[0]: row[-1] for row in self._known if row[-1]})

    def _is_missed(self, file: str) -> bool:
        return file in self._were_open

    @property
    def has_known_files(self) -> bool:
        return any(row[0] in self._stamps for row in self._known)

    def purged_age(self) -> str | None:
        removed = {row[0] for row in self._known} - self._stamps.keys()
        with self._session.settings(self._source["settings"]):
            return self._open_files.purged_age(self._were_open, removed, len(self._known) - len(removed))

    @cached_property
    def position(self) -> Position:
        """The driver reads the new files' ages."""
        changed = {change.file for change in self._files.changes(self._known).parts if change.size is not None}
        summaries = {file: summary for file, summary in self._were_open.items() if file not in changed}
        if changed:
            columns = ", ".join(map(identifier, [*self._source["ages"]["fields"], self._source["file_column"]]))
            with self._session.settings(self._source["settings"]), bypassing_caches(self._session, changed):
                summaries |= self._open_files.among(f"SELECT {columns} FROM {self._rows(sorted(changed))}")
        return [[*row, summaries.get(row[0])] for row in self._position]
