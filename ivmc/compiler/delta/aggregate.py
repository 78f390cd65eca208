"""An algebraic aggregate: Δ = merge(S|K, ΔR) − S|K, where S is the stored groups and K is the keys of ΔR.

Each accumulator can be merged with a change, so the input need not be read. Where a merge cannot determine the result,
as when a minimum is deleted, that group alone is repaired: it is recomputed from the input. DISTINCT is the aggregate
that only counts.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

from ivmc.compiler.delta.float_folds import Comoment, CompensatedSum, FloatSum
from ivmc.compiler.delta.folds import Extreme, Fold, Outputs, Spelling, Total, ValueAtExtreme
from ivmc.compiler.delta.probe import Probe
from ivmc.compiler.delta.rule import ROWS_ADDED, ROWS_REMOVED, Description, Show, StatefulRule, Step
from ivmc.compiler.delta.zset import HANDLE, STORED_ROW, WEIGHT, ZSet, either, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.identity import identical, spelling
from ivmc.compiler.ir.nodes import Accumulator, Aggregate
from ivmc.compiler.ir.properties import never_null
from ivmc.compiler.ir.scalars import (
    FALSE,
    ONE,
    SAME,
    TRUE,
    ZERO,
    Column,
    Scalar,
    all_of,
    any_of,
    call,
    case,
    cast,
    coalesce,
    keep,
    not_,
    not_null,
    number,
    only_if,
    op,
)

_NEEDS_REPAIR = Column("_needs_repair", types.BOOLEAN)
_LOST_LATEST = Column("_lost_latest", types.BOOLEAN)  # the group needs repair only because its latest row left


class AggregateRule(StatefulRule[Aggregate]):
    noun = "groups"
    _groups: ZSet  # each touched group, before and after

    def __init__(self, node: Aggregate, step: Step) -> None:
        super().__init__(node, step)
        self.counters = _counters(node.accumulators)
        counts = (Total(column, args[0] if args else None, counts=True) for args, column in self.counters.items())
        others = (self._fold(column, a) for column, a in node.accumulators.items() if a.kind != "count")
        self.folds = [*counts, *others, *(Spelling(key) for key in node.keys if spelling(key))]
        self.folded = tuple(dict.fromkeys([*node.keys, *(column for fold in self.folds for column in fold.stored)]))
        # Each stored column has a twin for its value before the step, but a key without spellings cannot change.
        same = [key for key in node.keys if not spelling(key)]
        self.old = {column: column if column in same else column.twin("old_") for column in self.stored_columns}
        self._before = [*(twin for column, twin in self.old.items() if twin is not column), STORED_ROW]
        # A group exists after the step if this holds. Without GROUP BY, it always does.
        self.alive = op(self.counters[()], ">", ZERO) if node.keys else TRUE

    def _fold(self, column: Column, accumulator: Accumulator) -> Fold:
        value = accumulator.args[0]
        match accumulator.kind:
            case "sum":
                return Total(column, value, counts=False)
            case "float_sum":
                return FloatSum(column, value, self.counters[value,])
            case "fsum" | "favg":
                return CompensatedSum(column, value, self.counters[value,], is_mean=accumulator.kind == "favg")
            case "arg_min" | "arg_max":
                return ValueAtExtreme(column, value, accumulator.args[1], accumulator.kind.removeprefix("arg_"))
            case "comoment":
                return Comoment(column, value, accumulator.args[1], self.counters[value,])
        return Extreme(column, value, accumulator.kind)

    @property
    def stored_columns(self) -> tuple[Column, ...]:
        return (*self.folded, *self.node.derived)

    def compute(self) -> ZSet:
        return self._of_rows(self.step.contents(self.node.input)).extend(self.node.derived)

    def _of_rows(self, rows: ZSet) -> ZSet:
        if any(fold.needs_unit_weights for fold in self.folds):
            rows = rows.expand()
        outputs = {column: value for fold in self.folds for column, value in fold.of_rows(rows.weight).items()}
        return rows.group(self.node.keys, {**keep(self.node.keys), **outputs})

    def delta(self) -> ZSet:
        step, node = self.step, self.node
        groups = step.materialize(self._merged(), "groups", "Aggregate: each touched group, before and after")
        if self._latest:
            groups = either(self._with_next_latest(groups, self._latest), groups)
        if any(fold.repair_reason for fold in self.folds):
            groups = either(self._repaired(groups), groups)
        step.replace_groups(node, groups, self.old, self.counters[()], self.alive)
        self._groups = groups
        if node.columns == node.keys and not any(map(spelling, node.keys)):  # a row can only appear or disappear
            flips = groups.where(op(self.alive, "<>", not_null(STORED_ROW)))
            weight = cast(case(self.alive, ONE, number(-1)), WEIGHT.type)
            return replace(flips.with_weight(weight).select(node.keys), net=True)
        if not node.accumulators:  # DISTINCT is monotone, so it must not retract and add again a row that stays
            groups = groups.where(self._changed(node.columns))
        old = groups.where(not_null(STORED_ROW)).project({column: self.old[column] for column in node.columns})
        new = groups.where(self.alive).select(node.columns)
        return union(old.negate(), new)

    def count_changes(self, columns: Sequence[Column]) -> ZSet | None:
        """Rows of different groups cannot cancel if they show their keys, so they are counted unconsolidated."""
        if not set(self.node.keys) <= set(columns):
            return None
        counts = {ROWS_ADDED: self.alive, ROWS_REMOVED: not_null(STORED_ROW)}
        changed = self._groups.where(self._changed(columns))
        return changed.group((), {c: only_if(call("count_star"), test) for c, test in counts.items()})

    def _changed(self, columns: Sequence[Column]) -> Scalar:
        """Return the condition that a touched group appeared, disappeared, or differs in these columns."""
        twins = {column: self.old[column] for column in columns if self.old[column] is not column}
        return not_(all_of([not_null(STORED_ROW), self.alive, *identical(twins)]))

    def _of_changes(self) -> ZSet:
        changes = self.step.delta(self.node.input)
        if any(fold.repair_reason for fold in self.folds):
            changes = changes.consolidate()  # a phantom could become the extreme, or cause a needless repair
        else:
            changes = self.step.input_delta(self.node)
        if any(fold.needs_unit_weights for fold in self.folds):
            sign = Column("_sign", types.BIGINT)
            changes = changes.extend({sign: call("sign", WEIGHT)}).expand(call("abs", WEIGHT)).with_weight(sign)
        outputs = {column: value for fold in self.folds for column, value in fold.of_changes(changes.weight).items()}
        if any(changes.computes(column) for a in self.node.accumulators.values() for column in a.args):
            changes = changes.nested()  # otherwise each operand is bound once for its count and once for its sum
        touched = [] if self.node.keys else [op(call("count_star"), ">", ZERO)]
        return changes.group(self.node.keys, {**keep(self.node.keys), **outputs}, *touched)

    def _merged(self) -> ZSet:
        step, node, old = self.step, self.node, self.old
        partial, stored = step.stored_groups(node, self._of_changes())
        twins = {column: column.twin("old_") if twin is column else twin for column, twin in old.items()}
        stored = stored.project({**{twin: column for column, twin in twins.items()}, STORED_ROW: HANDLE})
        on = (op(key, "=" if never_null(key, node) else SAME, twins[key]) for key in node.keys)
        rows = partial.left_join(stored, on, is_summed=False)
        for folds in (self.folds[: len(self.counters)], self.folds[len(self.counters) :]):  # the others read the counts
            for stages in zip_longest(*(fold.merge(old) for fold in folds), fillvalue={}):
                rows = rows.extend({column: value for stage in stages for column, value in stage.items()})
        needs_repair = any_of(fold.needs_repair(old) for fold in self.folds)
        if needs_repair == FALSE:
            return self._finish(rows, self.alive)
        rows = rows.extend({_NEEDS_REPAIR: all_of([self.alive, coalesce(needs_repair, FALSE)])})
        if not self._latest:
            return self._finish(rows, all_of([self.alive, not_(_NEEDS_REPAIR)]), _NEEDS_REPAIR)
        others = any_of(fold.needs_repair(old) for fold in self.folds if fold is not self._latest)
        rows = rows.extend({_LOST_LATEST: all_of([_NEEDS_REPAIR, not_(coalesce(others, FALSE))])})
        return self._finish(rows, all_of([self.alive, not_(_NEEDS_REPAIR)]), _NEEDS_REPAIR, _LOST_LATEST)

    def _finish(self, rows: ZSet, valid: Scalar, *extra: Column) -> ZSet:
        rows = rows.select([*self.folded, *self._before, *extra])
        rows = rows.nested() if self.node.derived else rows  # otherwise each derived column repeats the merge
        derived: Outputs = {c: value if valid == TRUE else case(valid, value) for c, value in self.node.derived.items()}
        return rows.project({**keep(self.folded), **derived, **keep([*self._before, *extra])})

    @cached_property
    def _latest(self) -> Extreme | None:
        """Find a max() of a value in whose order the input's rows arrive, such as a timestamp."""
        maxima = (fold for fold in self.folds if isinstance(fold, Extreme) and fold.function == "max")
        node = self.node
        return next((one for one in maxima if self.step.arrives_in_order(node.input, one.value, node.keys)), None)

    def _with_next_latest(self, groups: ZSet, fold: Extreme) -> ZSet:
        """Repair a lost maximum from the latest rows. If a group has any of those, its maximum is among them."""
        step, node = self.step, self.node
        lost_latest = step.if_retracts(node.input, groups.where(_LOST_LATEST)).select([*node.keys, fold.column])
        lost_latest = step.materialize(lost_latest, "lost_latest", "Aggregate: the groups whose latest row has left")
        rows = step.latest_rows(node.input, fold.value, lost_latest.project({fold.value: fold.column}))
        twins = {column: column.twin("found_") for column in (*node.keys, *fold.stored)}
        outputs = {twins[column]: value for column, value in {**keep(node.keys), **fold.of_rows(ONE)}.items()}
        keys = Probe.sharing(lost_latest, node.input, node.keys)
        assert keys, "only a grouping has latest rows"
        found = keys.exactly(rows).group(node.keys, outputs)
        rows = groups.left_join(found, (op(key, SAME, twins[key]) for key in node.keys), is_summed=False)
        is_found = not_null(twins[fold.column])
        settled = {column: case(is_found, twins[column], column) for column in fold.stored}
        rows = rows.extend({**settled, _NEEDS_REPAIR: all_of([_NEEDS_REPAIR, not_(is_found)])})
        rows = self._finish(rows, all_of([self.alive, not_(_NEEDS_REPAIR)]), _NEEDS_REPAIR, _LOST_LATEST)
        rows = rows.needing_table(lost_latest)
        return step.materialize(rows, "groups", "Aggregate: seek their maxima among the latest rows")

    def _repaired(self, groups: ZSet) -> ZSet:
        step, node = self.step, self.node
        to_repair = groups.where(_NEEDS_REPAIR)
        if all(fold.only_deletes_need_repair for fold in self.folds):
            to_repair = step.if_retracts(node.input, to_repair)
        to_repair = step.materialize(to_repair, "to_repair", "Aggregate: the groups that merging cannot settle")
        probe = Probe.sharing(to_repair, node.input, node.keys, node.input)
        rows = step.matching(node.input, probe) if probe else step.contents(node.input).if_any(to_repair)
        fresh = self._of_rows(rows)
        keys = {key: key.twin("key_") for key in node.keys}
        before = to_repair.project({**{twin: key for key, twin in keys.items()}, **keep(self._before)})
        repaired = self._finish(before.join(fresh, (op(key, SAME, twin) for key, twin in keys.items())), TRUE)
        settled = groups.where(not_(_NEEDS_REPAIR)).select(repaired.columns)
        everything = union(repaired, settled).needing_table(to_repair)
        return step.materialize(everything, "repaired", "Aggregate: recompute those from the input")

    def describe(self, show: Show) -> Description:
        node = self.node
        measures = show(call(a.kind, *a.args) for a in node.accumulators.values())
        notes = [f"key: {show(node.keys)}"] if node.keys else []
        reasons = dict.fromkeys(fold.repair_reason for fold in self.folds if fold.repair_reason)
        notes += [f"repair: recomputes a group when {reason}" for reason in reasons]
        if not measures:
            return Description("Distinct", "counts each row's copies", notes=notes)
        return Description(f"Aggregate {measures}", "merges the changes into each group", notes=notes)


def _counters(accumulators: Mapping[Column, Accumulator]) -> dict[tuple[Column, ...], Column]:
    """Return the counts of the rows, and of each inexact fold's values. The view may select some of them too."""
    counters = {a.args: column for column, a in accumulators.items() if a.kind == "count"}
    counters.setdefault((), Column("_count", types.BIGINT))
    for value in (a.args[0] for a in accumulators.values() if a.kind in ("float_sum", "fsum", "favg", "comoment")):
        counters.setdefault((value,), Column(f"count_{value.name}", types.BIGINT))
    return counters
