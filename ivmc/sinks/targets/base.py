"""The protocol of a declared sink's target, which holds a mark beside the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ivmc.errors import Error
from ivmc.project.options import listed_names
from ivmc.runtime.records import DeclaredSink, View
from ivmc.runtime.reports import Comparison
from ivmc.runtime.sink_records import column_position
from ivmc.sql.printing.consolidation import consolidated, positional
from ivmc.sql.quoting import positional_alias
from ivmc.sql.session import Session

CHECKSUMS = 2**62  # the numbers in a mark are less than this, which every target can store


class Mark(NamedTuple):
    """A mark says what a target holds. It is written in the same commit as the rows, where the target has commits."""

    identity: int  # of the sink, with its options and its view's columns
    step: int
    checksum: int  # of the view's rows at that step


class Changes(NamedTuple):
    weighted: str  # a query for them as they were logged
    are_few: bool  # if so, that query is also the same from step to step


class TargetDiffersError(Error):
    """The target lacks a row that its mark promises, so it has to be written again."""


class Target(ABC):
    """Queries are run by `session`. They give the view's columns as `c0`, `c1`, …, and then a signed weight `w`."""

    def __init__(self, session: Session, sink: DeclaredSink, view: View) -> None:
        self.session, self.sink, self.view = session, sink, view
        self.names, self.types = [name for name, _ in view["columns"]], [type_ for _, type_ in view["columns"]]

    def positions(self, option: str) -> Sequence[int]:
        """Return the places of the columns that an option lists."""
        listed = listed_names(self.sink["options"].get(option, ""), option)
        return [column_position(self.view, name, option) for name, _ in listed]

    def net(self, changes: Changes) -> str:
        """Return a query that adds up the weights of identical rows."""
        return named(consolidated(positional(self.types), changes.weighted), len(self.types))

    @abstractmethod
    def held(self) -> Mark | None:
        """Return the mark, or None if there is no valid one. Raise an error if ivmc did not make the target."""

    @abstractmethod
    def replace(self, rows: str, mark: Mark) -> None:
        """Make the target hold just these rows, whose weights are all 1. `held` has been called."""

    @abstractmethod
    def apply(self, changes: Changes, rows: str, mark: Mark) -> None:
        """Add changes to what `held` has found, which then has these `rows`, or raise `TargetDiffersError`."""

    @abstractmethod
    def compare(self, rows: str) -> Comparison:
        """Compare the target with these rows, whose weights are all 1. `held` has returned a mark."""

    def close(self) -> None:  # noqa: B027
        """Release what the target holds."""


def named(weighted: str, width: int) -> str:
    """Give the columns of a query the names that a target expects."""
    return f"FROM ({weighted}) AS {positional_alias(width, 'w')}"


def expanded(weighted: str) -> str:
    """Return a query that repeats each row of positive weight so many times."""
    return f"SELECT * EXCLUDE (w, _copy) FROM (SELECT *, unnest(range(w)) AS _copy FROM ({weighted}) WHERE w > 0)"
