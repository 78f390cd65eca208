"""Plans the note of each source's oldest open rows, which shows a purge even where the changes are not known.

A purge removes the oldest rows first. So it has reached the open range once the source has fewer rows up to the noted
time than it then had at that time.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from ivmc.compiler.delta.rule import Sources
from ivmc.compiler.delta.zset import WEIGHT, ZSet, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.boundary import REACHED
from ivmc.compiler.ir.freeze import tried
from ivmc.compiler.ir.scalars import (
    ONE,
    ZERO,
    Cast,
    Column,
    Scalar,
    Text,
    all_of,
    any_of,
    call,
    case,
    is_null,
    not_null,
    op,
    substitute,
    variable_value,
)
from ivmc.compiler.plan.open_range import Confined
from ivmc.compiler.plan.statements import Action, Assign, Query

_VARIABLE, _NOTE = Column("_variable", types.VARCHAR), Column("_note", types.VARCHAR)


def note_oldest(scans: Sequence[Confined], sources: Sources, is_captured: bool) -> list[Query]:
    """Give a variable for each source that has open rows at the next boundary, and the note that it is to hold."""
    notes = [_Note(one).take(sources) for one in scans if is_noted(one, is_captured)]
    return [Query("Freeze: note the oldest open rows", union(*notes))] if notes else []


def is_noted(scan: Confined, is_captured: bool = True) -> bool:
    """Files that are captured need no note, because their ages are known without reading them."""
    return not (is_captured and "ages" in scan.scan.source)


def outdating_note(scan: Confined, changes: ZSet) -> ZSet:
    """Keep the changes that call for a new note: those that remove a noted row, or add an older one that is open."""
    note, time = _Note(scan), scan.freeze.time[0]
    removes = all_of([op(time, "=", note.time), op(WEIGHT, "<", ZERO)])
    is_older = any_of([is_null(note.time), op(time, "<", note.time), removes])
    return changes.where(scan.freeze.in_variables("boundary").is_open, not_null(tried(scan.freeze.age)), is_older)


def find_purge_by_notes(scans: Sequence[Confined], sources: Sources) -> list[Action]:
    """Find the greatest age of noted rows that are gone, along with all that were older."""
    if not scans:
        return []
    age = Column("_age", scans[0].freeze.age_type)
    reached = union(*(_Note(one).age_if_purged(sources, age) for one in scans)).group((), {age: call("max", age)})
    return [Assign("Freeze: has a purge reached the open rows?", REACHED, reached)]


class _Note:
    """A note is a count and a time. It is named by what it is about, so that it outlasts an edit of the view."""

    def __init__(self, scan: Confined) -> None:
        self._scan, self._freeze = scan.scan, scan.freeze
        self._value, self._type = scan.freeze.time
        by_name = substitute(self._value, {column: Text(name) for column, name in scan.scan.fields.items()})
        about = repr((scan.scan.source["label"], by_name, self._type))
        self._variable = f"_ivmc_oldest_{hashlib.sha256(about.encode()).hexdigest()[:12]}"
        note = Cast((variable_value(self._variable),), types.VARCHAR)
        self._count = Cast((call("split_part", note, Text(" "), ONE),), types.BIGINT)
        self.time: Scalar = Cast((call("regexp_replace", note, Text(r"^\d+ "), Text("")),), self._type)

    def _dated(self, sources: Sources) -> ZSet:
        return sources.contents(self._scan).where(not_null(tried(self._freeze.age)))

    def take(self, sources: Sources) -> ZSet:
        time, first = Column("_time", self._type), Column("_first", self._type)
        is_open = self._freeze.in_variables("next_boundary").is_open
        rows = self._dated(sources).where(is_open).project({time: self._value})
        oldest = rows.join(rows.group((), {first: call("min", time)}), [op(time, "=", first)])
        note = call("concat", Cast((call("count_star"),), types.VARCHAR), Text(" "), Cast((first,), types.VARCHAR))
        return oldest.group([first], {_NOTE: note}).project({_VARIABLE: Text(self._variable), _NOTE: _NOTE})

    def age_if_purged(self, sources: Sources, age: Column) -> ZSet:
        left = self._dated(sources).where(op(self._value, "<=", self.time))
        noted_age = (
            tried(self._freeze.over({self._value: self.time}).age) if isinstance(self._value, Column) else self.time
        )
        return left.group((), {age: case(op(call("count_star"), "<", self._count), noted_age)})
