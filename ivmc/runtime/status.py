"""Reports what the views hold, what they have yet to read, and how their last refresh went. Nothing is written."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import duckdb

from ivmc.errors import AbortedError, Error, brief
from ivmc.runtime.backend import Backend, Reading, Transaction
from ivmc.runtime.catalog import COLUMNS_CHANGED, SINK_CURSOR
from ivmc.runtime.history import open_failures
from ivmc.runtime.records import DeclaredSink, RefreshMode, Run, source_keys
from ivmc.runtime.reports import CaptureMode
from ivmc.runtime.sink_records import cursor_name

if TYPE_CHECKING:
    from ivmc.compiler.ir.nodes import Strategy

_VERBS = {"failed": "failed", "blocked": "was blocked"}


@dataclass(frozen=True)
class ViewStatus:
    view: str
    strategy: Strategy
    rows: int | None  # None if its table was dropped
    pending: int | None  # changed rows that it has yet to read; None if that is not known
    state_rows: int  # the rows that it keeps besides its own
    refreshed_at: datetime
    age: float  # seconds since then
    mode: RefreshMode
    reason: str
    seconds: float
    overdue: bool
    problem: str  # why its latest refresh failed, or what its next one has to repair
    parked: str = ""  # why it is recomputed until steps are tried again
    state_bytes: int = 0
    failed: bool = False  # whether its latest refresh failed, or was blocked by that of a parent
    query_seconds: float = 0  # the plain query's latest known time


@dataclass(frozen=True)
class SourceStatus:
    source: str
    mode: CaptureMode
    pending: int | None  # changed rows that some view has yet to read
    state_rows: int  # the rows of its log and its snapshot
    problem: str
    warning: str
    advice: str  # empty unless finding its changes is most of a refresh
    state_bytes: int = 0
    rows: int | None = None  # of a loaded source or a replica
    slot: str = ""  # the replication slot of a replica
    lag_bytes: int | None = None  # the log that its server has written since that slot was last advanced


@dataclass(frozen=True)
class ConsumerStatus:
    consumer: str
    view: str
    pending: int | None  # rows of the view's log, before they are consolidated
    problem: str


@dataclass(frozen=True)
class SinkStatus:
    sink: str
    view: str
    format: str
    target: str  # its table or its folder
    pending: int | None  # rows of the view's log that it lacks; None if it is owed every row
    problem: str  # why its latest delivery failed


@dataclass(frozen=True)
class Status:
    """This reports on all views. With a `max_age`, it is `ok` unless a view is overdue, or a view or a sink fails."""

    ok: bool
    views: tuple[ViewStatus, ...]
    sources: tuple[SourceStatus, ...]
    consumers: tuple[ConsumerStatus, ...]
    sinks: tuple[SinkStatus, ...] = ()

    def __bool__(self) -> bool:
        return self.ok


class Backlog(NamedTuple):
    """A backlog is what one reader has yet to read of one source."""

    rows: int | None  # None if that is not known
    problem: str = ""
    is_data: bool = True


def status(backend: Backend, max_age: float | None) -> Status:
    with backend.inspect() as transaction:
        catalog, failures = transaction.catalog, open_failures(transaction)
        if max_age is not None and not catalog.views:
            advice = "check that it is the right one"
            raise Error(f"this {catalog.noun} holds no materialized views, so none is fresh; {advice}")
        transaction.survey()
        backlogs = {key: backlogs_of(transaction, key) for key in catalog.views}
        views = tuple(_view(transaction, key, backlogs[key], max_age, failures.get(key)) for key in catalog.views)
        sources = tuple(
            sorted(_with_declared(transaction, dict(_sources(transaction, backlogs))), key=lambda one: one.source)
        )
        cursors = sorted(pair for pair in catalog.consumers.items() if not pair[0][1].startswith(SINK_CURSOR))
        consumers = tuple(_consumer(transaction, *name, cursor) for name, cursor in cursors)
        sinks = tuple(_sink(transaction, sink) for _, sink in sorted(catalog.sinks.items()))
    is_failing = any(view.overdue or view.failed for view in views) or any(sink.problem for sink in sinks)
    return Status(max_age is None or not is_failing, views, sources, consumers, sinks)


def backlogs_of(transaction: Transaction, key: str) -> dict[str, Backlog]:
    """Return what a view has yet to read, by the key of each of its sources."""
    sources = source_keys(transaction.catalog.views[key])
    return {source: _backlog(partial(transaction.input, key, source)) for source in sources}


def _backlog(open_source: Callable[[], Reading]) -> Backlog:
    try:
        source, position = open_source()
        if not source.is_data:
            return Backlog(0, is_data=False)
        return Backlog(None if position is None else source.changes(position).rows)
    except AbortedError:
        raise
    except (Error, duckdb.Error) as error:
        return Backlog(None, brief(error).partition("\n")[0])


def _view(
    transaction: Transaction, key: str, backlogs: Mapping[str, Backlog], max_age: float | None, failure: Run | None
) -> ViewStatus:
    view, state = transaction.catalog.views[key], transaction.catalog.states[key]
    result, tables = transaction.storage(key)
    kept = [space for name, space in tables.items() if name != result]
    last, counts = state["last"], [backlog.rows for backlog in backlogs.values()]
    age = max(0.0, time.time() - last["at"])
    failed = failure and f"its latest refresh {_VERBS[failure['mode']]}: {failure['reason']}"
    return ViewStatus(
        view=view["label"],
        strategy=view["strategy"],
        rows=tables[result].rows if result in tables else None,
        pending=None if view["strategy"] == "recompute" or None in counts else sum(filter(None, counts)),
        state_rows=sum(space.rows for space in kept),
        refreshed_at=datetime.fromtimestamp(last["at"], UTC),
        age=age,
        mode=last["mode"],
        reason=last["reason"],
        seconds=last["seconds"],
        overdue=max_age is not None and age > max_age,
        problem=failed or transaction.problem(key) or _first_problem(backlogs.values()),
        parked=state["parked"],
        state_bytes=sum(space.bytes for space in kept),
        failed=bool(failure),
        query_seconds=round(state["costs"]["query_seconds"], 6),
    )


def _first_problem(backlogs: Iterable[Backlog]) -> str:
    return next((backlog.problem for backlog in backlogs if backlog.problem), "")


def _with_declared(transaction: Transaction, read: Mapping[str, SourceStatus]) -> Iterator[SourceStatus]:
    """Report declared sources under their own names, whether or not views read them."""
    declared = transaction.catalog.declared
    yield from (one for key, one in read.items() if all(key != source["input"] for source in declared.values()))
    for key, source in declared.items():
        rows, problem, slot, lag = transaction.describe_declared(key)
        found = read.get(source["input"]) or SourceStatus("", source["mode"], 0, 0, "", "", "")
        yield replace(
            found, source=source["label"], problem=problem or found.problem, rows=rows, slot=slot, lag_bytes=lag
        )


def _sources(
    transaction: Transaction, backlogs: Mapping[str, Mapping[str, Backlog]]
) -> Iterator[tuple[str, SourceStatus]]:
    """Report on each of the user's sources. Its pending rows are those of the stepping view that is furthest behind."""
    catalog = transaction.catalog
    specs = {one["source"]["key"]: one["source"] for view in catalog.views.values() for one in view["inputs"]}
    for source, spec in specs.items():
        readers = [key for key in catalog.views if source in backlogs[key]]
        if report := transaction.describe(readers[0], source):
            stepping = [key for key in readers if not catalog.states[key]["parked"]]
            found = [backlogs[key][source] for key in stepping or readers]
            counts = [backlog.rows for backlog in found]
            yield (
                source,
                SourceStatus(
                    source=spec["label"],
                    mode=report.mode,
                    pending=None if None in counts else max(count or 0 for count in counts),
                    state_rows=report.space.rows,
                    problem=_first_problem(found),
                    warning=report.warning,
                    advice=report.advice,
                    state_bytes=report.space.bytes,
                ),
            )


def _consumer(transaction: Transaction, key: str, name: str, cursor: int | None) -> ConsumerStatus:
    backlog = Backlog(None, COLUMNS_CHANGED) if cursor is None else _backlog(partial(transaction.output, key, cursor))
    return ConsumerStatus(name, transaction.catalog.views[key]["label"], backlog.rows, backlog.problem)


def _sink(transaction: Transaction, sink: DeclaredSink) -> SinkStatus:
    cursor = transaction.catalog.consumers.get((sink["view"], cursor_name(sink)))
    found = _consumer(transaction, sink["view"], sink["label"], cursor)
    return SinkStatus(sink["label"], found.view, sink["format"], sink["location"], found.pending, sink["failure"])
