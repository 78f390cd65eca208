"""Plans the note of each source's oldest open rows, which shows a purge even where the changes are not known.

A purge removes the oldest rows first. So it has reached the open range once the source has fewer rows up to the noted
time than it then had at that time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ivmc.compiler.delta.rule import Sources
from ivmc.compiler.delta.zset import ZSet, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.boundary import REACHED
from ivmc.compiler.ir.scalars import ONE, Cast, Column, Scalar, Text, call, case, columns_of, op, variable_value
from ivmc.compiler.plan.open_range import Confined
from ivmc.compiler.plan.statements import Action, Assign, Query

_VARIABLE, _NOTE = Column("_variable", types.VARCHAR), Column("_note", types.VARCHAR)


class OldestRows:
    def __init__(self, scans: Iterable[Confined], sources: Sources) -> None:
        self._scans = [one for one in scans if len(columns_of(one.freeze.age)) == 1]
        self._sources = sources

    def note(self, is_captured: bool) -> list[Query]:
        """Give a variable for each source that has open rows at the next boundary, with their count and their time.

        Files that are captured are left out, because their ages are known without reading them.
        """
        notes = [self._note(one) for one in self._scans if not (is_captured and "ages" in one.scan.source)]
        return [Query("Freeze: note the oldest open rows", union(*notes))] if notes else []

    def _note(self, one: Confined) -> ZSet:
        [time] = columns_of(one.freeze.age)
        first, is_open = time.twin("_first"), one.freeze.in_variables("next_boundary").is_open
        rows = self._sources.contents(one.scan).where(is_open, *one.conditions).select([time])
        oldest = rows.join(rows.group((), {first: call("min", time)}), [op(time, "=", first)])
        note = call("concat", Cast((call("count_star"),), types.VARCHAR), Text(" "), Cast((first,), types.VARCHAR))
        return oldest.group([first], {_NOTE: note}).project({_VARIABLE: Text(_variable(one)), _NOTE: _NOTE})

    def find_purge(self) -> Sequence[Action]:
        """Find the greatest age of noted rows that are gone, along with all that were older."""
        if not self._scans:
            return []
        age = Column("_age", self._scans[0].freeze.age_type)
        reached = union(*(self._age_if_purged(one, age) for one in self._scans)).group((), {age: call("max", age)})
        return [Assign("Freeze: has a purge reached the open rows?", REACHED, reached)]

    def _age_if_purged(self, one: Confined, age: Column) -> ZSet:
        [time] = columns_of(one.freeze.age)
        note = Cast((variable_value(_variable(one)),), types.VARCHAR)
        count = Cast((call("split_part", note, Text(" "), ONE),), types.BIGINT)
        noted: Scalar = Cast((call("regexp_replace", note, Text(r"^\d+ "), Text("")),), time.type)
        left = self._sources.contents(one.scan).where(op(time, "<=", noted))
        return left.group((), {age: case(op(call("count_star"), "<", count), one.freeze.over({time: noted}).age)})


def _variable(one: Confined) -> str:
    """Name a note by what it is about, so that it outlasts an edit of the view."""
    [time] = columns_of(one.freeze.age)
    return f"_ivmc_oldest {one.scan.source['label']} {one.scan.fields[time]} {time.type}"
