"""The protocols of capture, which keeps a source's log filled. Nothing outside this package knows the methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ivmc.backends.duckdb.capture.log import SNAPSHOT, Batch, Log, snapshot_of
from ivmc.backends.duckdb.capture.record import CaptureRecord, Offset
from ivmc.backends.duckdb.executor import Executor
from ivmc.sql.catalog import Objects
from ivmc.sql.quoting import SCHEMA, fold, own
from ivmc.sql.session import Session
from ivmc.sql.template import Statement, plain

if TYPE_CHECKING:
    from ivmc.compiler.ir.sources import SourceSpec

_HELD_STILL = ("table", "view", "managed")  # the kinds of source that a transaction sees at one moment
_COMPARISON = 0.045  # seconds that comparing a small change with the snapshot of a large table takes


class ColumnsChangedError(Exception):
    """A source no longer has the columns that its readers were compiled against."""


class UnreadableError(Exception):
    """The argument names the part of a source, such as a file, that caused an error."""


class Found(NamedTuple):
    """The outcome of looking for changes."""

    lost: str = ""  # why the log misses changes, so that its readers have to be rebuilt
    has_broken_promise: bool = False
    batches: list[Batch] | None = None  # a summary of the log, if one had to be made anyway
    is_behind: bool = False  # the snapshot was not brought up to date, so the capture has to be suspended
    is_over_budget: bool = False  # it is behind because comparing would have cost more than recomputing


class Installation:
    """What a capture keeps in the database beside the log: its tables, and any triggers."""

    suffixes: ClassVar[tuple[str, ...]] = ()  # of its tables
    script_suffixes: ClassVar[tuple[str, ...]] = ()  # of those in which a script keeps what the offset would hold

    def __init__(self, record: CaptureRecord, offset: Offset) -> None:
        """The capture keeps `offset` up to date, and the catalog stores it with each step."""
        self.record, self.offset, self.details = record, offset, record["details"]
        self.source, self.key, self.label = record["source"], record["source"]["key"], record["source"]["label"]
        self.log = Log(record)
        self.snapshot = own(snapshot_of(self.log.key))

    @property
    def tables(self) -> list[str]:
        suffixes = self.suffixes if self.log.is_shared else self.suffixes + self.script_suffixes
        return [f"{self.log.key}${suffix}" for suffix in suffixes]

    def setup(self) -> list[Statement]:
        """Return the statements that start capturing from the source's present rows. The log exists."""
        return []

    def install(self, run: Executor) -> None:
        self.offset.clear()
        run.run_all(self.setup())

    def uninstall(self, run: Executor, objects: Objects) -> None:
        """Remove all but the log."""
        for name in self.tables:
            kind = "VIEW" if ("", SCHEMA, fold(name)) in objects.views else "TABLE"
            run.session.run(f"DROP {kind} IF EXISTS {own(name)}")

    def is_intact(self, objects: Objects) -> bool:
        return objects.has_own(self.log.name, *self.tables)

    def has_lapsed(self, objects: Objects) -> bool:
        """Tell whether the source was replaced by one just like it, on which this could be installed again as it is."""
        return False

    def drift(self, run: Executor, objects: Objects) -> str:
        """Say why the capture has to be planned again, and its readers bound again. Empty if they need not."""
        return "" if self.is_intact(objects) else f"the log of {self.label} was dropped"

    def for_draining(self, successor: CaptureRecord) -> CaptureRecord:
        """Return the record for one last `find`, in a source whose other columns have changed."""
        return {**self.record, "definition": successor["definition"]}

    def fingerprint(self, run: Executor, columns: Log) -> dict[str, object]:
        """Sum up the rows that the log has accounted for. Two captures are compared by the keys that both give."""
        return {}

    def _purpose(self, what: str) -> str:
        return f"{self.label}: {what}"

    def _scratch(self, noun: str) -> str:
        return f"_ivmc_{self.key}${noun}"


class Capture(Installation):
    """Fills a source's log. The defaults suit a log that something else fills."""

    is_pipeline: ClassVar[bool] = False  # the source is another view
    is_data: ClassVar[bool] = True  # false for the clock
    is_polled: ClassVar[bool] = True  # the log is empty until `find` runs
    reads_outside: ClassVar[bool] = False  # reading the source can fail, which aborts the transaction

    @property
    def is_in_database(self) -> bool:
        """Tell whether only a write to the views' own database can change the source."""
        return self.source["kind"] in _HELD_STILL

    def find(self, run: Executor, objects: Objects, budget: float | None) -> Found:
        """Log what has changed since the offset. It may give up if that would take more seconds than `budget`."""
        return Found()

    def checksum_query(self) -> str:
        """Return a query for two integers that sum the source up, if it is so small that asking costs the most.

        Many such queries run as one statement. `is_unchanged` then gets each one's answer.
        """
        return ""

    def is_unchanged(self, checksum: Sequence[int]) -> bool:
        """Tell whether `find` would find nothing. If not, `find` has to be called next."""
        return False

    def count_unlogged(self, run: Executor) -> int | None:
        """Count the rows that `find` would log, if that can be done. This writes only temporary tables."""
        return 0

    def check_columns(self, run: Executor) -> None:
        """Raise `ColumnsChangedError` for a change that DuckDB's catalog does not show."""

    def end_step(self, run: Executor, objects: Objects) -> None:
        """Act after the log has been truncated, just before the commit."""

    def needs_audit(self, session: Session) -> bool:
        """Tell whether `find` should run after this transaction, which may have missed other connections' writes."""
        return False

    def contents(self) -> Sequence[str]:
        """Return the table from which views read the source's rows."""
        return contents_of(self.source, self.record["prefix"])

    def open(self, run: Executor) -> None:
        """Make `contents` readable until the executor's scope ends."""

    def query(self, run: Executor) -> str:
        """Return a query for the source's rows, to sample them where no table holds them."""
        return f"FROM {self.snapshot}"

    def rows(self, objects: Objects) -> int:
        """Estimate the size of the source. Where no table holds its rows, the offset has their number."""
        if "rows" in self.offset:
            return int(self.offset["rows"])
        entry = objects.tables.get(objects.name(self.contents()))
        return entry.rows if entry else 0

    def note(self) -> str:
        """Say what a user has to know about this mode, if anything."""
        return ""

    def warning(self) -> str:
        """Say why the source does not have the mode that was asked for. Empty if it has."""
        return ""


class Suspendable(Capture):
    """A capture that costs enough to be stopped while only parked views read the source. `install` starts it again."""

    suffixes: ClassVar[tuple[str, ...]] = (SNAPSHOT,)

    def fingerprint(self, run: Executor, columns: Log) -> dict[str, object]:
        return {"rows": run.rows(columns.totals(self.snapshot))}

    def suspend(self, run: Executor) -> None:
        table = self.snapshot
        run.rows(f"CREATE OR REPLACE TABLE {table} AS FROM {table} LIMIT 0", self._purpose("empty the snapshot"))

    def has_changed(self, run: Executor) -> bool:
        """Tell, while suspended, whether the source may have changed since the last call."""
        self.check_columns(run)
        return True

    def scan_seconds(self) -> float:
        """Return what `find` takes when nothing has changed, if that is more than a few statements."""
        return float(self.offset.get("seconds", 0))

    def least_seconds(self) -> float:
        """Estimate the time of finding a small change: the scan, and then the comparison with the snapshot."""
        return self.scan_seconds() + min(_COMPARISON, 3 * self.scan_seconds())

    def faster_option(self, option: Callable[[str], str]) -> str:
        """Name the mode that would spare a refresh the scan, as `option` spells it, and its catch. Empty if none."""
        return ""


class Scriptable(Capture):
    """A capture that a standalone script can run."""

    def script_checks(self) -> list[Statement]:
        """Return statements that fail if the source is not as it was compiled. They run before `setup` too."""
        return []

    def script_find(self) -> list[Statement]:
        return []

    def script_uninstall(self) -> list[Statement]:
        """Return statements that remove what has to go before `setup` can run again."""
        return []

    def script_drop(self) -> list[Statement]:
        # Triggers go with their log. DROP TRIGGER IF EXISTS would fail if their table is gone.
        tables = (plain(f"DROP TABLE IF EXISTS {own(name)}") for name in self.tables)
        return [plain(f"DROP TABLE IF EXISTS {self.log.table} CASCADE"), *tables]


def contents_of(source: SourceSpec, prefix: str) -> Sequence[str]:
    """Nothing outside the database holds still for a transaction, so views read the snapshot that the log describes."""
    return source["path"] if source["kind"] in _HELD_STILL else (SCHEMA, snapshot_of(prefix + source["key"]))
