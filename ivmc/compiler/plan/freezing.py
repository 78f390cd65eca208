"""Plans the move of a view's boundary: the rows that it passes are copied from the view to the table of frozen rows.

The view's own table holds the frozen rows as well as the open ones, so its readers see no change.

A purge may have taken the sources' rows before the boundary got to them. Unlike a correction, it removes the oldest
rows first. The view's rows up to the greatest age that it has reached are frozen as they were before the refresh.
"""

from __future__ import annotations

from collections.abc import Sequence

from ivmc.compiler.delta.rule import Sources
from ivmc.compiler.delta.zset import WEIGHT, Table, ZSet, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.boundary import PURGED_FILES, REACHED, SUSPECTS
from ivmc.compiler.ir.freeze import Freeze
from ivmc.compiler.ir.scalars import (
    ZERO,
    Cast,
    Column,
    Scalar,
    Text,
    all_of,
    any_of,
    call,
    case,
    coalesce,
    is_null,
    not_null,
    only_if,
    op,
    variable_value,
)
from ivmc.compiler.plan.oldest_rows import is_noted, outdating_note
from ivmc.compiler.plan.open_range import OpenPlan
from ivmc.compiler.plan.statements import Action, Assign, Create, Query

_PURGED_ROWS, _SURVIVOR, _VANISHED = "_ivmc_purged_rows", "_ivmc_oldest_survivor", "_ivmc_newest_vanished"


class Freezing:
    def __init__(self, key: str, freeze: Freeze, columns: Sequence[Column]) -> None:
        """`freeze` reads some of the `columns`, which are those of the view's rows."""
        self._key, self.freeze, self._age = key, freeze, Column("_age", freeze.age_type)
        self.before, self.after, self.kept = (
            Table.scratch(f"{key}_freezing_{noun}", columns) for noun in ("before", "after", "kept")
        )

    def set_aside(self, table: Table, rows: ZSet) -> Create:
        """Fill `before` or `after` with the rows that the boundary is about to pass."""
        when = "before" if table is self.before else "after"
        return Create(f"Freeze: the rows to freeze, {when} the refresh", table, rows.where(self.freeze.is_crossing))

    def count_changes(self, plan: OpenPlan, sources: Sources) -> list[Query]:
        """Count the logged rows that have left the frozen range, and those that have come too late for it.

        The third number counts those that have left a source of which it is not known how old its rows are, and the
        fourth those that call for a new note of the oldest rows.
        """
        kind, terms = Column("_kind", types.VARCHAR), []
        for scan, freeze, conditions, is_only_scan in plan.confined:
            if is_only_scan:
                rows = sources.delta(scan).where(freeze.in_variables("boundary").is_frozen)
                late = case(all_of(conditions), Text("late"), Text("unwanted"))
                terms.append(rows.project({kind: case(op(WEIGHT, "<", ZERO), Text("purged"), late)}))
        terms += (sources.delta(scan).negative().project({kind: Text("lost")}) for scan in plan.other_scans)
        outdating = (outdating_note(one, sources.delta(one.scan)) for one in plan.confined if is_noted(one))
        terms += (rows.project({kind: Text("oldest")}) for rows in outdating)
        counts = {
            Column(f"_{name}", types.BIGINT): coalesce(only_if(total, op(kind, "=", Text(name))), ZERO)
            for name, total in (
                ("purged", call("count_star")),
                ("late", call("sum", WEIGHT)),
                ("lost", call("count_star")),
                ("oldest", call("count_star")),
            )
        }
        purpose = "Freeze: count the changes to the frozen range"
        return [Query(purpose, union(*terms).with_weight_column().group((), counts))] if terms else []

    def find_purge(self, plan: OpenPlan, sources: Sources) -> list[Action]:
        """Find the greatest age among the rows to freeze that a purge has taken from a source."""
        actions, purged = list[Action](), []
        for number, (scan, freeze, *_) in enumerate(plan.confined):
            exact, type_ = freeze.time
            time = Column("_time", type_)
            changes, timed = sources.delta(scan), {time: exact, self._age: freeze.age}
            lost = Table.scratch(f"{self._key}_freezing_lost_{number}", (time, self._age))
            rows = changes.where(freeze.is_crossing).project(timed).with_weight_column().consolidate().negative()
            rows = rows.unweighted().needing_table(self.before.read())
            actions.append(Create("Freeze: the rows that a source has lost", lost, rows))
            removed = changes.negative().project(timed).unweighted()
            purged.append(self._oldest(lost.read(), removed, sources.contents(scan).project({time: exact})))
        if purged:
            newest = union(*purged).group((), {self._age: call("max", self._age)})
            actions.append(Assign("Freeze: how far has a purge come?", _PURGED_ROWS, newest))
        return actions

    def _oldest(self, lost: ZSet, removed: ZSet, left: ZSet) -> ZSet:
        """Keep the lost rows that are older than all that are left, or that end a gap which starts at an earlier age.

        The latter need not be older than those that are left, since the view's column may only have their day. And
        stray rows from before the gap do not count.
        """
        time, age = lost.columns
        start, first_age, first, next_ = (
            time.twin("_start"),
            age.twin("_start"),
            time.twin("_first"),
            time.twin("_next"),
        )
        gap = removed.group((), {start: call("min", time), first_age: call("min", age)})
        after_gap = only_if(call("min", time), op(time, ">=", start))
        oldest = left.join(gap).group((), {first: call("min", time), next_: after_gap})
        ends_gap = all_of([op(first_age, "<", age), any_of([is_null(next_), op(time, "<=", next_)])])
        is_purged = any_of([is_null(first), op(time, "<", first), ends_gap])
        return lost.join(gap).join(oldest).where(is_purged).select([age])

    def find_kept(self) -> list[Action]:
        """Fill `kept` with the rows that a purge has overtaken, or may have."""
        age, survivor, vanished = self.freeze.age, self._read(_SURVIVOR), self._read(_VANISHED)
        oldest = self.after.read().group((), {self._age: call("min", age)})
        gone = self.before.read().where(any_of([is_null(survivor), op(age, "<", survivor)]))
        suspects = Cast((variable_value(SUSPECTS),), types.VARCHAR)
        reached = self._read(REACHED)
        follows_a_gap = all_of([not_null(vanished), any_of([op(suspects, "=", Text("oldest")), not_null(reached)])])
        with_oldest = all_of([not_null(survivor), any_of([follows_a_gap, op(reached, ">=", survivor)])])
        suspected = case(with_oldest, survivor, op(suspects, "<>", Text("none")), vanished)
        texts = Cast((Cast((variable_value(PURGED_FILES),), "JSON"),), "VARCHAR[]")
        of_files = call("list_aggregate", Cast((texts,), f"{self.freeze.age_type}[]"), Text("max"))
        kept = self.before.read().where(op(age, "<=", call("greatest", suspected, self._read(_PURGED_ROWS), of_files)))
        return [
            Assign("Freeze: the oldest row that is left", _SURVIVOR, oldest),
            Assign("Freeze: the newest that is older", _VANISHED, gone.group((), {self._age: call("max", age)})),
            Create("Freeze: the rows that a purge has overtaken", self.kept, kept),
        ]

    def newly_frozen(self) -> ZSet:
        return union(self.kept.read(), self.after.read().anti_join(*self._by_kept_ages()))

    def correction(self) -> ZSet:
        """Return the delta that puts the kept rows back in the view."""
        return union(self.kept.read(), self.after.read().semi_join(*self._by_kept_ages()).negate()).consolidate()

    def _by_kept_ages(self) -> tuple[ZSet, list[Scalar]]:
        return self.kept.read().project({self._age: self.freeze.age}), [op(self.freeze.age, "=", self._age)]

    def _read(self, variable: str) -> Scalar:
        return Cast((variable_value(variable),), self.freeze.age_type)
