"""Sources as Spark reads them: as sets of Parquet files, whose changes are the files that have come and gone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ivmc.backends.spark.cluster import Cluster
from ivmc.backends.spark.drafts import Drafts
from ivmc.backends.spark.files import File, MakeFrame, own_frame, row_count
from ivmc.backends.spark.folder import token_of
from ivmc.backends.spark.printing.literals import literal
from ivmc.backends.spark.printing.types import INSTANT
from ivmc.backends.spark.records import StoredView
from ivmc.errors import Error
from ivmc.sources.base import ChangeSet, Position, Source, UnknownChangesError


class Part(NamedTuple):
    """Files whose rows have come, or gone."""

    frame: MakeFrame
    files: Sequence[File]
    weight: int


class Feed(Source[Part]):
    files: Sequence[File]
    frame: MakeFrame
    note = ""  # what `create` says about it

    @property
    def rows(self) -> int:
        return row_count(self.files)

    def snapshot(self) -> list[Part]:
        return [Part(self.frame, self.files, 1)]

    def purged_age(self) -> str | None:
        """Return the greatest age in the files that a purge has taken from a frozen view's open range."""
        return None

    def _since(self, before: Sequence[File]) -> ChangeSet[Part]:
        old, new = ({file.path for file in files} for files in (before, self.files))
        gone = [file for file in before if file.path not in new]
        come = [file for file in self.files if file.path not in old]
        return change_set([Part(self.frame, gone, -1), Part(self.frame, come, 1)])


def change_set(parts: Sequence[Part]) -> ChangeSet[Part]:
    return ChangeSet([part for part in parts if part.files], sum(row_count(part.files) for part in parts))


class ViewFeed(Feed):
    """A view, as the transaction has it."""

    def __init__(self, drafts: Drafts, view: StoredView) -> None:
        self._view, self._folder, self._draft = view, drafts.folder, drafts.table(view["folder"])
        self.files, self.frame = self._draft.files, own_frame
        if token_of(self.files) != drafts.log.states[view["key"]]["tables"][view["folder"]]["token"]:
            raise Error(f"something else has written to the table of {view['label']}; refresh that view first")

    @property
    def position(self) -> Position:
        return {"folder": self._view["folder"], "version": self._draft.number, "token": token_of(self.files)}

    def changes(self, since: Position) -> ChangeSet[Part]:
        if since["token"] == token_of(self.files):
            return change_set([])
        if since["token"] == self._draft.base.token:
            return self._since(self._draft.base.files)
        with suppress(Error):
            old = self._folder.version(since["folder"], since["version"])
            is_vacuumed = self._folder.missing_file({file.path: file.size for file in old.files})
            if old.token == since["token"] and not is_vacuumed:
                return self._since(old.files)
        raise UnknownChangesError(f"the version of {self._view['label']} that it last read is gone")


def now() -> datetime:
    return datetime.now(UTC)


class ClockFeed(Feed):
    """One row, which changes at every refresh. An instant stands in the place of its file."""

    note = "it moves at each refresh"
    is_data = False

    def __init__(self) -> None:
        self.files = [File(str(now()), 1, 0, {})]

    def frame(self, cluster: Cluster, files: Sequence[File], fields: Mapping[str, str]) -> Any:
        return cluster.spark.sql(f"SELECT {literal(files[0].path, INSTANT)} AS f0")

    @property
    def position(self) -> Position:
        return {"now": self.files[0].path}

    def changes(self, since: Position) -> ChangeSet[Part]:
        return self._since([File(since["now"], 1, 0, {})])
