"""The predicate of `WITH (freeze = …)`, which divides rows into a frozen range and an open one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ivmc.compiler.ir import types
from ivmc.compiler.ir.boundary import Role, variable
from ivmc.compiler.ir.effects import is_fragile
from ivmc.compiler.ir.nodes import Extension, GroupBy, Node, Project, Window
from ivmc.compiler.ir.scalars import (
    FALSE,
    Call,
    Cast,
    Clock,
    Column,
    Op,
    Scalar,
    all_of,
    any_of,
    coalesce,
    columns_of,
    is_null,
    is_op,
    not_,
    op,
    operator_of,
    rewrite,
    substitute,
    variable_value,
    walk,
)
from ivmc.compiler.ir.surface import GroupingSets

_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
# Whether each function rises or falls with each of its arguments. True is greater than false.
_SLOPES = {
    **dict.fromkeys(("<", "<="), (-1, 1)),
    **dict.fromkeys((">", ">=", "-", "age"), (1, -1)),
    **dict.fromkeys(("date_diff", "datediff", "date_sub", "datesub"), (0, -1, 1)),
    **{"+": (1, 1), "NOT": (-1,), "epoch": (1,), "normalized_interval": (1,)},
}
_ORDERED_TYPES = ("DATE", "TIMESTAMP", "DECIMAL", *types.INTEGERS, *types.FLOATS)  # casts among these keep the order


@dataclass(frozen=True)
class Freeze:
    """A row is in the frozen range if the predicate is true for it. If that is NULL or fails, the row is open."""

    predicate: Scalar  # over a row's columns and the boundary's
    boundary: tuple[Column, ...]
    readings: tuple[Scalar, ...]  # for each column of the boundary, the value that the clock gives it
    age: Scalar  # the value by which rows enter the frozen range, the smallest first
    age_type: str

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column in columns_of(self.predicate) if column not in self.boundary)

    @property
    def time(self) -> tuple[Scalar, str]:
        """Return the value that orders rows most finely by age, and its type: a timestamp says more than its day."""
        read = columns_of(self.age)
        if len(read) == 1 and read[0].type.startswith(_ORDERED_TYPES) and not types.is_nested(read[0].type):
            return read[0], read[0].type
        return tried(self.age), self.age_type

    def over(self, values: Mapping[Scalar, Scalar] | Mapping[Column, Scalar]) -> Freeze:
        """Return the same predicate over other rows, by replacing its columns or larger expressions."""
        equal = dict[Scalar, Scalar](values.items())
        return replace(self, predicate=rewrite(self.predicate, equal.get), age=rewrite(self.age, equal.get))

    def at(self, values: Iterable[Scalar]) -> Freeze:
        """Return the predicate with these texts in the place of its boundary."""
        typed = {column: Cast((value,), column.type) for column, value in zip(self.boundary, values, strict=True)}
        return replace(self, predicate=substitute(self.predicate, typed), boundary=(), readings=())

    def in_variables(self, role: Role) -> Freeze:
        return self.at(variable_value(variable(role, position)) for position in range(len(self.boundary)))

    @property
    def is_frozen(self) -> Scalar:
        return tried(self.predicate)

    @property
    def is_open(self) -> Scalar:
        return _not_true(self.is_frozen)

    @property
    def is_crossing(self) -> Scalar:
        """Return the condition for a row that the boundary passes on its way to the next one."""
        return all_of([self.in_variables("next_boundary").is_frozen, self.in_variables("boundary").is_open])


def tried(value: Scalar) -> Scalar:
    """Return an expression that is NULL where this one would fail."""
    return Op("TRY", (value,)) if is_fragile(value) else value


def _not_true(condition: Scalar) -> Scalar:
    """Negate comparisons one by one, so that an engine can skip blocks and files by them."""
    if is_op(condition, "AND", "OR"):
        return (any_of if is_op(condition, "AND") else all_of)(map(_not_true, condition.args))
    if negated := _NEGATED.get(operator_of(condition) or ""):
        return any_of([op(condition.args[0], negated, condition.args[1]), *map(is_null, condition.args)])
    return not_(coalesce(condition, FALSE))


def atoms(condition: Scalar) -> list[Scalar]:
    """List the conditions that are joined by AND and OR."""
    return [atom for part in condition.args for atom in atoms(part)] if is_op(condition, "AND", "OR") else [condition]


def _timed_atoms(predicate: Scalar, boundary: Collection[Column]) -> list[Scalar]:
    return [atom for atom in atoms(predicate) if any(column in boundary for column in columns_of(atom))]


def row_values(scalar: Scalar, boundary: Collection[Column]) -> list[Scalar]:
    """List the largest parts of an expression that read a row's columns, and not the boundary."""
    read = columns_of(scalar)
    if not any(column in boundary for column in read):
        return [scalar] if read else []
    return list(dict.fromkeys(value for arg in scalar.args for value in row_values(arg, boundary)))


def ages(predicate: Scalar, boundary: Collection[Column]) -> list[Scalar]:
    """List the values that a predicate compares with its boundary."""
    return [value for atom in _timed_atoms(predicate, boundary) for value in row_values(atom, boundary)]


def only_grows(predicate: Scalar, boundary: Collection[Column]) -> bool:
    """Tell whether a predicate that is true for a row stays so as the boundary rises, and is so for older rows."""
    compared = ((atom, row_values(atom, boundary)) for atom in _timed_atoms(predicate, boundary))
    return all(
        _slope(atom, boundary) == 1 and len(values) <= 1 and _slope(atom, values) in (0, -1)
        for atom, values in compared
    )


def _slope(scalar: Scalar, values: Collection[Scalar]) -> int | None:
    """Return 1 if an expression never falls as these values rise, -1 if it never rises, and None if that is unknown."""
    if not any(part in values for part in walk(scalar)):
        return 0
    if scalar in values:
        return 1
    signs: Sequence[int] = _SLOPES.get(scalar.function if isinstance(scalar, Call) else operator_of(scalar) or "", ())
    if isinstance(scalar, Cast) and scalar.type.startswith(_ORDERED_TYPES):
        signs = (1,)
    slopes = [_slope(arg, values) for arg in scalar.args]
    if len(signs) != len(slopes) or None in slopes:
        return None
    found = {sign * slope for sign, slope in zip(signs, slopes, strict=True) if slope}
    return found.pop() if len(found) == 1 and found != {0} else None


def changes_in_place(node: Node, column: Column, is_key: bool = False) -> bool:
    """Tell whether a column of a bound plan is computed from many rows, or from the clock.

    Such a value can change while the row stays the same group, which could then be both frozen and open. An aggregate
    that a later grouping has for a key is no such value.
    """
    if isinstance(node, GroupBy | GroupingSets | Window):
        if column in (node.calls if isinstance(node, Window) else node.measures):
            return not is_key
        is_key = is_key or not isinstance(node, Window)
    computed = node.outputs if isinstance(node, Project) else node.added if isinstance(node, Extension) else {}
    value = computed.get(column, column)
    if any(isinstance(part, Clock) for part in walk(value)):
        return True
    reads = ((one, read) for one in node.inputs for read in columns_of(value) if read in one.columns)
    return any(changes_in_place(one, read, is_key) for one, read in reads)
