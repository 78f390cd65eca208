"""Words what has happened to a view's frozen rows, and keeps the settings that they depend on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ivmc.compiler.ir.boundary import Suspects
from ivmc.compiler.ir.definition import Definition
from ivmc.runtime.records import State, View, frozen_rows


@dataclass
class FreezeCounts:
    """These count what one refresh or build of a frozen view has met with."""

    purged: int = 0  # logged rows that have left the frozen range
    late: int = 0  # logged rows that have arrived in it
    frozen: int = 0  # rows of the view that the boundary has passed
    kept: int = 0  # those of them whose sources' rows had been purged already
    # Unless its sources' changes were read, nothing but the view's own rows can show a purge.
    suspects: Suspects = "oldest"
    has_changes: bool = False  # of a source whose rows have known ages
    oldest: int = 0  # logged rows that change which open rows are the oldest

    @property
    def outdates_notes(self) -> bool:
        return bool(self.frozen or self.oldest or not self.has_changes)

    def take_changes(self, counts: Sequence[int] | None, knows_ages: bool) -> None:
        """Take the result of `Freezing.count_changes`, and whether any source's rows have known ages."""
        self.purged, self.late, lost, self.oldest = map(int, counts or (0, 0, 0, 0))
        self.has_changes = knows_ages
        self.suspects = "oldest" if lost or not knows_ages else "none"

    def notes(self) -> list[str]:
        notes = {
            f"{_are(self.late, 'late row', 'was', 'were')} left out, being in the frozen range": self.late,
            f"{_are(self.frozen, 'row', 'was', 'were')} frozen": self.frozen,
            f"a purge had overtaken {self.kept:,} of those, which stay as they were last refreshed": self.kept,
        }
        return [note for note, count in notes.items() if count]


def keeping_time_zone(old: View, state: State, new: Definition) -> Definition:
    """Keep a frozen view's time zone and calendar through an edit. In others, its days would overlap the frozen."""
    kept = {name: value for name, value in old["definition"]["settings"].items() if name in ("TimeZone", "Calendar")}
    return {**new, "settings": new["settings"] | kept} if "freeze" in new["options"] and frozen_rows(state) else new


def how_many_are_frozen(state: State) -> str:
    return f"{_are(state['frozen']['rows'], 'row', 'is', 'are')} frozen" if "frozen" in state else ""


def describe_freeze(view: View, state: State | None) -> str:
    """Say for `explain` which rows are frozen. A view that does not exist yet has no state."""
    if "open_range" not in view:
        return ""
    parts = [f"frozen where {view['definition']['options']['freeze']}", view["open_range"]]
    if state and "frozen" in state:
        boundary = ", ".join(state["frozen"]["boundary"])
        parts.insert(1, how_many_are_frozen(state) + (boundary and f", and the boundary is at {boundary}"))
    return "; ".join(parts)


def _are(count: int, noun: str, singular: str, plural: str) -> str:
    return f"1 {noun} {singular}" if count == 1 else f"{count:,} {noun}s {plural}"
