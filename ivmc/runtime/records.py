"""Defines the JSON records that every backend stores about a view. A backend extends them with its own fields."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Literal, NamedTuple, NotRequired, TypedDict

if TYPE_CHECKING:
    from ivmc.compiler.ir.boundary import Frozen
    from ivmc.compiler.ir.definition import Definition
    from ivmc.compiler.ir.nodes import Strategy
    from ivmc.compiler.ir.sources import Input
    from ivmc.project.options import SinkFormat, SourceMode

RefreshMode = Literal["incremental", "full", "skipped", "failed", "blocked"]


class View(TypedDict):
    """This record changes only when the view is compiled."""

    key: str  # names its tables, and stays when the view is renamed
    label: str  # its name in reports and messages
    definition: Definition
    fingerprint: str  # a digest of the bound view
    columns: list[list[str]]  # the name and the type of each
    inputs: list[Input]
    parents: dict[str, list[str]]  # the views that it reads, by key, each with the name that it had then
    strategy: Strategy
    reason: str  # why the strategy is `recompute`
    is_repeatable: bool  # whether its query gives the same rows each time
    open_range: NotRequired[str]  # of a view with `freeze`: how far that is pushed down, in words


class DeclaredSource(TypedDict):
    """This record comes from a CREATE SOURCE statement."""

    key: str
    label: str
    path: list[str]  # its schema and name
    mode: SourceMode
    options: dict[str, str]
    input: str  # the key of the input by which views read it


class DeclaredSink(TypedDict):
    """This record comes from a CREATE SINK statement. The sink's cursor is among those of the consumers."""

    key: str
    label: str
    path: list[str]
    view: str  # the key of the view that it copies
    format: SinkFormat
    options: dict[str, str]
    location: str  # the name of its table, or the absolute path of its folder
    token: str  # tells this sink from any other that has written there
    checksum: int  # of the view's rows at the cursor
    failure: str  # why its latest delivery failed


class Receipt(NamedTuple):
    """A receipt says how a delivery has ended, until the sink's record and its cursor show that."""

    since: int | None  # the cursor before it
    step: int | None = None  # up to which the target now holds the changes; None if the cursor stays
    checksum: int = 0
    failure: str = ""


class Run(TypedDict):
    """A run is one refresh of one view."""

    at: float  # seconds since 1970
    mode: RefreshMode
    reason: str
    seconds: float  # including `capture_seconds`
    capture_seconds: float  # the view's share of the time that finding the changes took
    rows_added: int
    rows_removed: int
    costliest: NotRequired[tuple[str, str, float]]  # of a step: "source" or "operator", its name, and its seconds


class Costs(TypedDict):
    """By these measurements, the policy chooses between a step and the plain query."""

    query_seconds: float  # the plain query's latest known time
    query_rows: int  # the rows that the sources had then
    losses: int  # the latest refreshes in a row that were slower than the query
    debt: float  # seconds that builds and losses have taken, and that faster steps have yet to make up for
    deficit: float  # seconds by which the latest rebuild exceeded the query, less what steps have saved since
    failures: int  # the times in a row that the view was parked before steps had made up for its debt
    recomputed: float  # seconds spent recomputing since it was parked


class State(TypedDict):
    """This record changes as the view is refreshed."""

    last: Run  # the latest refresh that succeeded
    parked: str  # why the view has dropped its state and is recomputed; empty if it has not
    costs: Costs
    changed_at: NotRequired[float]  # when its rows last changed, if that was not in the latest refresh
    frozen: NotRequired[Frozen]  # present if the view has the option `freeze`


def source_keys(view: View) -> list[str]:
    return [one["source"]["key"] for one in view["inputs"]]


def changed_at(state: State) -> float:
    return state.get("changed_at", state["last"]["at"])


def frozen_rows(state: State) -> int:
    return state["frozen"]["rows"] if "frozen" in state else 0


def path_of(view: View) -> tuple[str, str]:
    return view["definition"]["schema"], view["definition"]["name"]


def new_costs(query_seconds: float, source_rows: int, build_seconds: float) -> Costs:
    return Costs(
        query_seconds=query_seconds,
        query_rows=source_rows,
        losses=0,
        debt=build_seconds,
        deficit=0,
        failures=0,
        recomputed=0,
    )


def new_run(
    mode: RefreshMode, reason: str, seconds: float = 0, added: int = 0, removed: int = 0, capture_seconds: float = 0
) -> Run:
    return Run(
        at=time.time(),
        mode=mode,
        reason=reason,
        seconds=round(seconds, 6),
        capture_seconds=round(capture_seconds, 6),
        rows_added=added,
        rows_removed=removed,
    )
