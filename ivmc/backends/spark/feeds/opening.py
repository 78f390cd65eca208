"""Opens the sources of views on Spark. This is the one place that goes by a source's kind."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ivmc.backends.spark.drafts import Drafts
from ivmc.backends.spark.feeds.base import ClockFeed, Feed, ViewFeed
from ivmc.backends.spark.feeds.lakes import LakeFeed
from ivmc.backends.spark.feeds.parquet import ParquetFeed
from ivmc.backends.spark.feeds.purged_parquet import PurgedParquetFeed
from ivmc.compiler.ir.sources import Input, SourceSpec
from ivmc.errors import Error, NoRuleError
from ivmc.runtime.reports import CaptureMode
from ivmc.sources.files import FileSource
from ivmc.sources.lakes.source import LakeSource
from ivmc.sources.lakes.tables import FORMATS, LakeTable
from ivmc.sources.stores import mount
from ivmc.sql.names import stem
from ivmc.sql.session import Session


def parent_key(source: SourceSpec) -> str:
    """Return the key of the view that a source is, or "" if it is not one."""
    return stem(source["path"][-2:]) if source["path"] else ""


def capture_mode(source: SourceSpec) -> CaptureMode:
    """Say how a source's changes are found. Raise `NoRuleError` for a source that Spark cannot read."""
    function = source["function"]
    if source["kind"] == "lake":
        return "delta" if function == "delta_scan" else "iceberg"
    if function in FORMATS:
        raise NoRuleError(f"on Spark, {function}() takes one local or s3:// path, written out, and no options")
    if function in ("read_parquet", "parquet_scan"):
        return "files"
    if function:
        raise NoRuleError(f"it reads {source['label']}, and sources on Spark are lake tables and Parquet files")
    return "view" if source["path"] else "clock"


class Feeds:
    """The sources of one transaction, which sees one version of each."""

    def __init__(self, session: Session, drafts: Drafts) -> None:
        self._session, self._drafts = session, drafts
        self.opened: dict[tuple[str, ...], Feed] = {}  # by the key of the source and the columns that are read
        self._listings: dict[str, FileSource] = {}
        session.attempt = object()  # lake tables are looked at again

    def open(self, read: Input) -> Feed:
        source, names = read["source"], [field["name"] for field in read["fields"]]
        if parent := parent_key(source):
            return ViewFeed(self._drafts, self._drafts.log.views[parent])
        key = (source["key"], *(names if source["function"] else ()))
        if key not in self.opened:
            self.opened[key] = self._outside(source, names)
        return self.opened[key]

    def purged_age(self, read: Input) -> str | None:
        """Tell how far a purge has come in files that a view has read until now, unless all have gone or moved."""
        with suppress(Error):
            feed = self._outside(read["source"], [field["name"] for field in read["fields"]])
            return feed.purged_age() if isinstance(feed, PurgedParquetFeed) and feed.has_known_files else None
        return None

    def _outside(self, source: SourceSpec, names: Sequence[str]) -> Feed:
        session = self._session
        if source["kind"] == "clock":
            return ClockFeed()
        if source["kind"] == "lake":
            return LakeFeed(self._drafts, LakeSource(LakeTable(session, source["function"], source["location"]), names))
        if source["key"] not in self._listings:
            mount(session, source["files"])
            self._listings[source["key"]] = FileSource(session, source)
        if "ages" not in source:
            return ParquetFeed(session, source, self._listings[source["key"]], names)
        state = self._drafts.log.states.get(source["ages"]["view"])
        known = state["positions"].get(source["key"], []) if state else []
        boundary = state["frozen"]["boundary"] if state and known else []
        return PurgedParquetFeed(session, source, self._listings[source["key"]], names, known, boundary)
