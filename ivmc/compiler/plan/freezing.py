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
from ivmc.compiler.ir.boundary import KNOWS_CHANGES, PURGED_FILES
from ivmc.compiler.ir.freeze import Freeze
from ivmc.compiler.ir.scalars import (
    FALSE,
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
    columns_of,
    is_null,
    not_,
    not_null,
    only_if,
    op,
    variable_value,
)
from ivmc.compiler.plan.open_range import Confined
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

    def count_changes(self, confined: Sequence[Confined], sources: Sources) -> list[Query]:
        """Count the logged rows that have left the frozen range, and those that have come too late for it."""
        if not confined:
            return []
        is_wanted = Column("_is_wanted", types.BOOLEAN)
        changes = (
            sources.delta(scan)
            .where(freeze.in_variables("boundary").is_frozen)
            .project({is_wanted: coalesce(all_of(conditions), FALSE)})
            for scan, freeze, conditions in confined
        )
        counts = {
            Column("_purged", types.BIGINT): only_if(call("count_star"), op(WEIGHT, "<", ZERO)),
            Column("_late", types.BIGINT): only_if(call("sum", WEIGHT), all_of([op(WEIGHT, ">", ZERO), is_wanted])),
        }
        rows = union(*changes).with_weight_column().group((), counts)
        return [Query("Freeze: count the changes to the frozen range", rows)]

    def find_purge(self, confined: Sequence[Confined], sources: Sources) -> list[Action]:
        """Find the greatest age among the rows to freeze that a source has lost, and that are older than all it has."""
        actions, purged = list[Action](), []
        for number, (scan, freeze, _) in enumerate(confined):
            read = columns_of(freeze.age)
            exact: Scalar = read[0] if len(read) == 1 else freeze.age  # a timestamp says more than its day
            time = Column("_time", read[0].type if len(read) == 1 else freeze.age_type)
            changes = sources.delta(scan).where(freeze.is_crossing).project({time: exact, self._age: freeze.age})
            lost = Table.scratch(f"{self._key}_freezing_lost_{number}", (time, self._age))
            rows = changes.with_weight_column().consolidate().negative().unweighted().needing_table(self.before.read())
            actions.append(Create("Freeze: the rows that a source has lost", lost, rows))
            first = time.twin("_first")
            oldest = sources.contents(scan).group((), {first: call("min", exact)})
            older = lost.read().join(oldest).where(any_of([is_null(first), op(time, "<", first)]))
            purged.append(older.select([self._age]))
        if purged:
            newest = union(*purged).group((), {self._age: call("max", self._age)})
            actions.append(Assign("Freeze: how far has a purge come?", _PURGED_ROWS, newest))
        return actions

    def find_kept(self) -> list[Action]:
        """Fill `kept` with the rows that a purge has overtaken.

        Ages that have vanished from the view show a purge too. Without the logs, it may have reached the next age.
        """
        age, survivor, vanished = self.freeze.age, self._read(_SURVIVOR), self._read(_VANISHED)
        oldest = self.after.read().group((), {self._age: call("min", age)})
        gone = self.before.read().where(any_of([is_null(survivor), op(age, "<", survivor)]))
        knows_changes = Cast((variable_value(KNOWS_CHANGES),), types.BOOLEAN)
        in_doubt = case(all_of([not_null(vanished), not_(knows_changes)]), survivor)
        texts = Cast((Cast((variable_value(PURGED_FILES),), "JSON"),), "VARCHAR[]")
        of_files = call("list_aggregate", Cast((texts,), f"{self.freeze.age_type}[]"), Text("max"))
        reached = call("greatest", vanished, in_doubt, self._read(_PURGED_ROWS), of_files)
        return [
            Assign("Freeze: the oldest row that is left", _SURVIVOR, oldest),
            Assign("Freeze: the newest that is older", _VANISHED, gone.group((), {self._age: call("max", age)})),
            Create(
                "Freeze: the rows that a purge has overtaken",
                self.kept,
                self.before.read().where(op(age, "<=", reached)),
            ),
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
