"""Tells users when the scan for a source's changes is much of a refresh, and how to be rid of it."""

from __future__ import annotations

from functools import partial

from ivmc.backends.duckdb.capture.base import Capture, Suspendable
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.drift import LARGE
from ivmc.runtime.records import State
from ivmc.runtime.verdict import NOTICEABLE, capture_option

_USUAL_SPEEDUP = 10  # of a step over its query, until a step has been timed


def option_for(catalog: DatabaseCatalog, capture: Capture, mode: str) -> str:
    """Spell the option that gives a source a mode, as those who define its readers would write it."""
    readers = catalog.readers(capture.key)
    return capture_option([catalog.views[key] for key in readers], capture.label, mode)


def faster_option(catalog: DatabaseCatalog, capture: Capture) -> str:
    """Name the option that removes a source's scan, and its catch. Empty if the scan is cheap."""
    if not isinstance(capture, Suspendable) or not capture.offset or capture.rows(catalog.objects) < LARGE:
        return ""
    is_noticed = capture.scan_seconds() > NOTICEABLE
    return capture.faster_option(partial(option_for, catalog, capture)) if is_noticed else ""


def scan_advice(catalog: DatabaseCatalog, capture: Capture) -> str:
    """Return two lines: what the scan costs, then the faster option. Empty unless the scan is most of a refresh."""
    if not isinstance(capture, Suspendable) or not (option := faster_option(catalog, capture)):
        return ""
    scan = capture.scan_seconds()
    if scan <= sum(_step_seconds(catalog.states[view]) for view in catalog.readers(capture.key)):
        return ""
    return f"finding its changes takes a scan of about {scan * 1000:,.0f} ms, which is most of a refresh.\n{option}"


def _step_seconds(state: State) -> float:
    """Estimate what a view's refresh would take if its changes were known."""
    if state["last"]["mode"] == "incremental":
        return state["last"]["seconds"] - state["last"]["capture_seconds"]
    return state["costs"]["query_seconds"] / _USUAL_SPEEDUP
