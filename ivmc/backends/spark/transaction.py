"""The transaction through which the runtime works on a warehouse."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import duckdb

from ivmc.backends.spark.comparison import compare
from ivmc.backends.spark.deployment import SparkDeployment
from ivmc.backends.spark.driver import Operation
from ivmc.backends.spark.feeds.base import Feed, Part, ViewFeed
from ivmc.backends.spark.feeds.opening import capture_mode
from ivmc.backends.spark.files import read_by_duckdb
from ivmc.backends.spark.folder import BOOKKEEPING
from ivmc.backends.spark.maintenance import SparkMaintenance
from ivmc.backends.spark.records import Mark, frozen_folder, marks_since
from ivmc.compiler.ir.sources import Input
from ivmc.compiler.plan.operators import Operator
from ivmc.errors import BusyError, Error, NoRuleError, brief
from ivmc.project.capture import CaptureOptions
from ivmc.runtime.backend import Deployment, Maintenance, Reading, Transaction
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.records import Run
from ivmc.runtime.reports import Comparison, SourceReport, Space, Storage
from ivmc.sources.base import UnknownChangesError
from ivmc.sources.stores import mount
from ivmc.sql.names import stem
from ivmc.sql.quoting import identifier
from ivmc.sql.session import Session


class SparkTransaction(Transaction):
    has_savepoints = True

    def __init__(self, operation: Operation, session: Callable[[], Session]) -> None:
        """`session` gives the connection on which sinks read the views' files."""
        self._operation, self._drafts, self._session = operation, operation.drafts, session
        self.catalog = self._log = operation.log
        self.is_saved = False  # whether there is anything to commit

    # Looking

    def _input(self, view: str, source: str) -> Input:
        return next(one for one in self._log.views[view]["inputs"] if one["source"]["key"] == source)

    def _as_source(self, view: str) -> ViewFeed:
        return ViewFeed(self._drafts, self._log.views[view])

    def input(self, view: str, source: str) -> Reading:
        feed = self._operation.sources.open(self._input(view, source))
        return Reading(feed, self._log.states[view]["positions"].get(source))

    def output(self, view: str, step: int) -> Reading:
        return Reading(self._as_source(view), marks_since(self._log.states[view], step)[0]["position"])

    def opened_sources(self) -> list[Feed]:
        return list(self._operation.sources.opened.values())

    def describe(self, view: str, source: str) -> SourceReport | None:
        mode = capture_mode(self._input(view, source)["source"])
        return None if mode in ("view", "clock") else SourceReport(mode)

    def storage(self, view: str) -> Storage:
        tables = (table for table in self._log.states[view]["tables"].items() if table[0] != frozen_folder(view))
        spaces = {name.removeprefix(f"{BOOKKEEPING}/"): Space(one["rows"], one["bytes"]) for name, one in tables}
        return Storage(self._log.views[view]["folder"], spaces)

    def operators(self, view: str) -> Sequence[Operator]:
        return self._log.views[view]["operators"]

    def history(self, views: Sequence[str]) -> list[tuple[str, Run]]:
        runs = ((key, run) for key in views for run in self._log.states[key]["history"])
        return sorted(runs, key=lambda pair: pair[1]["at"])

    def compare(self, view: str) -> Comparison:
        return compare(self._operation, self._log.views[view])

    def files_read(self, view: str) -> Iterator[tuple[str, str]]:
        own = map(self._drafts.folder.path, (self._log.views[view]["folder"], BOOKKEEPING))
        lakes = (one["source"]["location"] for one in self._log.views[view]["inputs"])
        return (("delta_scan", path) for path in (*own, *lakes) if path)

    # Refreshing

    @contextmanager
    def maintenance(self, view: str, mode: str) -> Iterator[Maintenance]:
        log = self._log
        record, state = log.views[view], copy.deepcopy(log.states[view])
        try:
            for table in state["tables"] if mode == "full" else ():
                self._drafts.discard_if_damaged(table)
            with self._drafts.savepoint():
                yield SparkMaintenance(self._operation, view)
        except BusyError:
            raise
        except (Error, duckdb.Error, OSError) as error:
            log.views[view], log.states[view] = record, state
            cause = f"Spark can no longer keep it: {error}" if isinstance(error, NoRuleError) else brief(error)
            raise ViewsError(f"cannot refresh {record['label']}: {cause}", [view]) from error

    def save_refresh(self, runs: Mapping[str, Run]) -> None:
        self._log.record(runs)
        self.is_saved = True

    # Defining

    def deployment(self, options: CaptureOptions, strict: bool, is_alone: bool, discards_frozen: bool) -> Deployment:
        self.is_saved = True
        return SparkDeployment(self._operation, is_alone, discards_frozen)

    def drop(self, views: Sequence[str], sources: Sequence[str] = (), force: bool = False) -> None:
        objects = self._log.contents["objects"]
        objects[:] = [one for one in objects if one["creates"] != "view" or stem(one["path"]) not in sources]
        for key in sources:
            del self._log.declared[key]
            self.is_saved = True
        for key in views:
            del self._log.views[key], self._log.states[key]
            self._log.forget_consumers(key)
            self.is_saved = True

    # Handing rows to sinks

    def begin_step(self) -> None:
        """The commit log has numbered the step already. Of two calls with one number, only one commits."""

    def rows(self, view: str) -> str:
        names = ", ".join(identifier(name) for name, _ in self._log.views[view]["columns"])
        return f"SELECT {names} FROM ({self.changed_rows(view, None)}) AS t({names})"

    def changed_rows(self, view: str, since: int | None) -> str:
        """DuckDB reads the files of the view's table, on the driver."""
        feed = self._as_source(view)
        try:
            parts = feed.snapshot() if since is None else feed.changes(self.output(view, since).position).parts
        except UnknownChangesError as error:
            advice = "Remove the consumer (--remove); its next read gives every row"
            raise Error(f"the consumer cannot go on, because {error}. {advice}") from error
        mount(self._session(), [self._drafts.folder.location])
        types = [type_ for _, type_ in self._log.views[view]["columns"]]
        nothing = f"SELECT {', '.join(f'CAST(NULL AS {type_})' for type_ in types)}, 0 WHERE false"
        return "\nUNION ALL ".join([_weighted_rows(part, types) for part in parts if part.files] or [nothing])

    def save_consumers(self, view: str) -> None:
        state, cursors = self._log.states[view], self._log.consumer_cursors(view)
        if cursors and not state["marks"]:
            state["marks"] = [Mark(step=0, position=self._as_source(view).position)]
        state["marks"] = marks_since(state, min(cursors)) if cursors else []
        self.is_saved = True


def _weighted_rows(part: Part, types: Sequence[str]) -> str:
    return f"SELECT *, {part.weight} FROM ({read_by_duckdb(part.files, types)})"
