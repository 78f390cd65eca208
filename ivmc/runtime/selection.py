"""Chooses the views that a refresh takes, and says why it leaves the others."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ivmc.errors import Error
from ivmc.runtime.catalog import Catalog
from ivmc.runtime.records import Run, new_run

MODES = ("auto", "incremental", "full")


@dataclass(frozen=True)
class Request:
    names: Sequence[str] = ()  # of views, sources and sinks; none means every source, and every view that is due
    mode: str = "auto"
    keeps_going: bool = False
    is_alone: bool = False  # the ancestors of the named views are not refreshed, because the caller has seen to them
    trusts_sinks: bool = False  # a sink is left alone if it has failed, or if its view has not changed

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise Error(f"there is no refresh mode {self.mode!r}; choose from {', '.join(MODES)}")


class Selection(NamedTuple):
    taken: list[str]  # the views to refresh, parents first
    left: dict[str, Run]  # the results of the views that were asked for and are not taken
    sources: list[str]  # the declared sources to bring up to date

    @property
    def failed(self) -> list[str]:
        return [key for key, run in self.left.items() if run["mode"] == "failed"]


def select(catalog: Catalog, request: Request, failures: Mapping[str, str]) -> Selection:
    """Select the views to refresh. `failures` has the reason for each view that has failed in this refresh."""
    sinks, names = catalog.split_off_sinks(request.names)
    of_sinks = [catalog.views[sink["view"]]["label"] for sink in sinks if request.names]
    named, sources = catalog.select_with_sources([*names, *of_sinks])

    def with_sources(taken: list[str], left: dict[str, Run]) -> Selection:
        read = (key for key in catalog.declared if key in sources or {*catalog.declared_readers(key)} & {*taken})
        return Selection(taken, left, [key for key in read if key not in failures])

    if request.is_alone:
        return with_sources(named, {})
    waits = {key: 0 if request.names else seconds_until_due(catalog, key) for key in named}
    wanted = catalog.with_ancestors(key for key in named if not waits[key])
    left: dict[str, Run] = {}
    for key in wanted:
        if failed := [catalog.views[parent]["label"] for parent in catalog.views[key]["parents"] if parent in left]:
            left[key] = new_run("blocked", f"it reads {failed[0]}, which could not be refreshed")
        elif key in failures:
            left[key] = new_run("failed", failures[key])
    taken = [key for key in wanted if key not in left]
    return with_sources(taken, left | {key: within_lag(waits[key]) for key in named if key not in wanted})


def seconds_until_due(catalog: Catalog, key: str) -> float:
    """Return what is left of a view's lag, or 0 if its last refresh lies in the future, as after a clock change."""
    lag = float(catalog.views[key]["definition"]["options"].get("lag", 0))
    age = time.time() - catalog.states[key]["last"]["at"]
    return lag - age if 0 <= age < lag and not catalog.is_broken(key) else 0


def within_lag(seconds: float) -> Run:
    return new_run("skipped", f"it is within its lag for another {seconds:.0f} s")
