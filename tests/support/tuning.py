"""Overrides of ivmc's thresholds and of its policy, so that small tables take the paths that large ones take."""

from contextlib import nullcontext
from math import inf
from unittest.mock import patch

from ivmc.runtime import maintenance


def steps_lose(monkeypatch, lose=True):
    """Make the policy park each view that has changes, or, if not `lose`, bring parked views back."""
    monkeypatch.setattr("ivmc.runtime.policy._why_park", lambda *_: "it loses" if lose else "")
    monkeypatch.setattr("ivmc.runtime.policy._PATIENCE", 1e12 if lose else 0)
    monkeypatch.setattr("ivmc.runtime.policy._allowance", lambda *_: 1000)
    monkeypatch.setattr("ivmc.runtime.policy.is_loss", lambda *_: False)


def nothing_is_negligible(monkeypatch):
    """Make the policy take refreshes over small tables as seriously as those over large ones."""
    workload = maintenance._workload
    monkeypatch.setattr(maintenance, "_workload", lambda *given: workload(*given)._replace(negligible_seconds=0))


def files_are_large(monkeypatch):
    """Make every set of files too large for a snapshot of its rows to be cheap."""
    monkeypatch.setattr("ivmc.backends.duckdb.capture.files._CHEAP_BYTES", 0)


def regions_always_pay(pay=True):
    """Inside the block, make a region of all that can be one, however small or large its tables are."""
    limits = {"_LEAST_ROWS": 0, "_LEAST_WEIGHT": 1, "_USUAL_ROWS": inf, "_MOST_ROWS": inf, "_ROWS_PER_WEIGHT": inf}
    return patch.multiple("ivmc.compiler.plan.regions", **limits) if pay else nullcontext()


def prepare_at_once(monkeypatch):
    """Make a connection prepare its statements after one refresh."""
    monkeypatch.setattr("ivmc.sql.prepared.WARM_UP", 1)
