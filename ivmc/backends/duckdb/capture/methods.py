"""Lists the class of each method of capture. `planning.py` chooses among them."""

from __future__ import annotations

from ivmc.backends.duckdb.capture.append import AppendCapture
from ivmc.backends.duckdb.capture.base import Capture
from ivmc.backends.duckdb.capture.chunks import ChunksCapture
from ivmc.backends.duckdb.capture.clock import ClockCapture
from ivmc.backends.duckdb.capture.comparison import FunctionComparison, TableComparison
from ivmc.backends.duckdb.capture.ducklake import DuckLakeCapture
from ivmc.backends.duckdb.capture.files import FilesCapture
from ivmc.backends.duckdb.capture.lake import LakeCapture
from ivmc.backends.duckdb.capture.managed import ManagedCapture
from ivmc.backends.duckdb.capture.promise import PromiseCapture
from ivmc.backends.duckdb.capture.record import CaptureRecord, Offset
from ivmc.backends.duckdb.capture.superseded import SupersededCapture
from ivmc.backends.duckdb.capture.trigger import TriggerCapture
from ivmc.backends.duckdb.capture.view import ViewCapture

METHODS: dict[str, type[Capture]] = {
    "trigger": TriggerCapture,
    "managed": ManagedCapture,
    "chunks": ChunksCapture,
    "append": AppendCapture,
    "version": PromiseCapture,
    "table comparison": TableComparison,
    "function comparison": FunctionComparison,
    "files": FilesCapture,
    "lake": LakeCapture,
    "ducklake": DuckLakeCapture,
    "clock": ClockCapture,
    "view": ViewCapture,
    "superseded": SupersededCapture,
}


def capture_of(record: CaptureRecord, offset: Offset | None = None) -> Capture:
    return METHODS[record["method"]](record, {} if offset is None else offset)
