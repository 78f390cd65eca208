"""A fold merges changes into one kind of accumulator, and detects when the group has to be recomputed instead."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from ivmc.compiler.delta.zset import WEIGHT
from ivmc.compiler.ir import types
from ivmc.compiler.ir.identity import spelling
from ivmc.compiler.ir.scalars import (
    FALSE,
    ONE,
    SAME,
    TRUE,
    ZERO,
    Column,
    Op,
    Scalar,
    all_of,
    any_of,
    call,
    case,
    cast,
    coalesce,
    is_null,
    not_,
    not_null,
    only_if,
    op,
    times,
)

Outputs = dict[Column, Scalar]
Old = Mapping[Column, Column]  # for each stored column, its value before the step; NULL in a new group

IS_INSERT, IS_DELETE = op(WEIGHT, ">", ZERO), op(WEIGHT, "<", ZERO)


class Fold(ABC):
    """`of_rows` aggregates a group's rows and `of_changes` its changes, which `merge` combines with the old values."""

    repair_reason = ""  # why a group may have to be recomputed, for `explain`
    only_deletes_need_repair = True
    needs_unit_weights = False  # whether a row of weight n has to be expanded into n rows

    def __init__(self, column: Column) -> None:
        self.column = column
        self.stored: tuple[Column, ...] = (column,)

    @abstractmethod
    def of_rows(self, weight: Scalar) -> Outputs: ...

    @abstractmethod
    def of_changes(self, weight: Scalar) -> Outputs: ...

    @abstractmethod
    def merge(self, old: Old) -> Iterable[Outputs]:
        """Yield the new values in stages, each of which may read the columns of the stages before it."""

    def needs_repair(self, old: Old) -> Scalar:
        """Return the condition, evaluated after merging, under which the group has to be recomputed."""
        return FALSE


class Total(Fold):
    """An exact sum or count: new = old + Σ weight × value."""

    def __init__(self, column: Column, value: Column | None, counts: bool) -> None:
        super().__init__(column)
        self.value, self.counts, self.change = value, counts, column.twin("delta_")
        self.needs_unit_weights = column.type == types.BIGNUM  # DuckDB multiplies those as doubles

    def of_rows(self, weight: Scalar) -> Outputs:
        return {self.column: self._sum(weight)}

    def of_changes(self, weight: Scalar) -> Outputs:
        if not self.counts or weight == ONE:
            return {self.change: self._sum(weight)}
        counted = case(is_null(self.value), ZERO, weight) if self.value else weight
        return {self.change: cast(call("sum", counted), self.column.type)}

    def _sum(self, weight: Scalar) -> Scalar:
        if self.counts and weight == ONE:
            return call("count", self.value) if self.value else call("count_star")
        if self.counts or self.value is None:
            total = only_if(call("sum", weight), not_null(self.value) if self.value else TRUE)
            return cast(coalesce(total, ZERO), self.column.type)
        widened = self.value if weight == ONE else times(cast(self.value, self.column.type), weight)
        if self.needs_unit_weights and weight != ONE:
            widened = case(op(weight, ">", ZERO), self.value, Op("NEGATE", (self.value,)))
        return coalesce(call("sum", widened), ZERO)

    def merge(self, old: Old) -> Iterable[Outputs]:
        yield {self.column: op(coalesce(old[self.column], ZERO), "+", self.change)}


class Extreme(Fold):
    """MIN or MAX: new = least(old, added), or greatest. It needs repair if the extreme is deleted and not replaced."""

    def __init__(self, column: Column, value: Column, function: str) -> None:
        super().__init__(column)
        self.value, self.function = value, function
        self.added, self.removed = column.twin("added_"), column.twin("removed_")
        self.repair_reason = f"its {function}imum is deleted"

    def of_rows(self, weight: Scalar) -> Outputs:
        return {self.column: call(self.function, self.value)}

    def of_changes(self, weight: Scalar) -> Outputs:
        extreme = call(self.function, self.value)
        return {self.added: only_if(extreme, IS_INSERT), self.removed: only_if(extreme, IS_DELETE)}

    def merge(self, old: Old) -> Iterable[Outputs]:
        both = (old[self.column], self.added)
        if types.is_nested(self.column.type):
            yield {self.column: call(f"list_{self.function}", call("list_value", *both))}
        else:
            yield {self.column: call("least" if self.function == "min" else "greatest", *both)}

    def needs_repair(self, old: Old) -> Scalar:
        if types.is_nested(self.column.type):
            return not_null(self.removed)
        has_left = op(self.removed, "<=" if self.function == "min" else ">=", self.column)
        if spelling(self.value):
            return has_left
        return all_of([has_left, not_(op(self.added, SAME, self.column))])  # an update may put the same extreme back


class ValueAtExtreme(Extreme):
    """arg_min or arg_max. The extreme is stored with the value, and a new row replaces both only by exceeding it."""

    def __init__(self, column: Column, shown: Column, by: Column, function: str) -> None:
        super().__init__(by.twin(f"{function}_"), by, function)
        self.result, self.candidate = column, column.twin("added_")
        self.stored = (self.result, self.column)
        self._at_extreme = call(f"arg_{function}_null", shown, by)

    def of_rows(self, weight: Scalar) -> Outputs:
        return {self.result: self._at_extreme, **super().of_rows(weight)}

    def of_changes(self, weight: Scalar) -> Outputs:
        return {self.candidate: only_if(self._at_extreme, IS_INSERT), **super().of_changes(weight)}

    def merge(self, old: Old) -> Iterable[Outputs]:
        exceeds = op(self.added, "<" if self.function == "min" else ">", old[self.column])
        replaces = all_of(op(end, "=", old[self.column]) for end in (self.added, self.removed))
        wins = any_of([exceeds, replaces, is_null(old[self.column])])
        yield {self.result: case(wins, self.candidate, old[self.result])}
        yield from super().merge(old)


class Spelling(Fold):
    """A group shows its key as one of its rows spells it. After a delete, no row with that spelling may be left."""

    repair_reason = "a row that may have given its key's spelling is deleted"

    def __init__(self, key: Column) -> None:
        super().__init__(key)
        self.removes = Column(f"removes_{key.name}", types.BOOLEAN)

    def of_rows(self, weight: Scalar) -> Outputs:
        return {}

    def of_changes(self, weight: Scalar) -> Outputs:
        return {self.removes: call("bool_or", IS_DELETE)}

    def merge(self, old: Old) -> Iterable[Outputs]:
        yield {self.column: coalesce(old[self.column], self.column)}

    def needs_repair(self, old: Old) -> Scalar:
        if self.column.type not in types.FLOATS:
            return self.removes
        return all_of([self.removes, any_of([op(self.column, "=", ZERO), call("isnan", self.column)])])
