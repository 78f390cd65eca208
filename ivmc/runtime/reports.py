"""The facts that a backend reports to the runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from ivmc.runtime.records import View

if TYPE_CHECKING:
    from ivmc.compiler.ir.nodes import Node
    from ivmc.compiler.plan.operators import Operator
    from ivmc.sql.differences import Difference

CaptureMode = Literal[
    "trigger",
    "diff",
    "append",
    "version",
    "loaded",
    "postgres",
    "files",
    "delta",
    "iceberg",
    "ducklake",
    "view",
    "clock",
]
Action = Literal["created", "replaced", "unchanged"]


@dataclass(frozen=True)
class Captured:
    """This reports how one source's changes are found."""

    source: str
    mode: CaptureMode
    note: str  # the drawback of the mode, or how to avoid a costly scan
    warning: str  # why it does not have the mode that was asked for


@dataclass(frozen=True)
class Timing:
    """A timing measures one statement of a refresh."""

    rule: str
    seconds: float
    rows: int | None  # the rows that it wrote
    sql: str


class Outcome(NamedTuple):
    rows_added: int
    rows_removed: int
    profile: Sequence[Timing] = ()
    capture_profile: Sequence[Timing] = ()  # the statements that found the changes, for the first view that reads them
    notes: Sequence[str] = ()  # remarks that are appended to the reason
    has_hidden_order: bool = False  # its rows can change their order while none of them changes


class Draft(NamedTuple):
    """A draft is a view as it was compiled, whether or not it is stored."""

    view: View
    operators: Sequence[Operator]
    passes: Sequence[tuple[str, Node]] = ()  # the plan after each rewrite


class Space(NamedTuple):
    rows: int = 0
    bytes: int = 0


class Storage(NamedTuple):
    result: str  # the table that holds the view's rows. Its other tables are state
    tables: Mapping[str, Space]  # the view's tables that exist, by name


class SourceReport(NamedTuple):
    """This reports on the capture of one of the user's sources."""

    mode: CaptureMode
    space: Space = Space()
    has_snapshot: bool = False  # whether its capture keeps more than a log
    warning: str = ""
    advice: str = ""


class DeclaredReport(NamedTuple):
    """This reports on a source that CREATE SOURCE has declared."""

    rows: int | None = None  # None unless they are stored here
    problem: str = ""
    slot: str = ""  # its replication slot
    lag_bytes: int | None = None  # the log that the server has written since that slot was last advanced


class Comparison(NamedTuple):
    """A comparison says how a view differs from its query, or a replica from its table."""

    rows_missing: int = 0
    rows_extra: int = 0
    differences: tuple[Difference, ...] = ()  # a few of the rows
    problem: str = ""  # why the rows could not be compared
    columns: tuple[str, ...] = ()  # of a replica's rows
    is_behind: bool = False  # a replica had to take up changes first
