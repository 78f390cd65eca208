"""Carries a view's frozen rows over to its new definition, and refuses an edit that would lose any."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ivmc.compiler.delta.zset import ZSet
from ivmc.compiler.ir import types
from ivmc.compiler.ir.boundary import NOW, Frozen, Suspects, variable, variables
from ivmc.compiler.ir.effects import is_fragile
from ivmc.compiler.ir.freeze import Freeze
from ivmc.compiler.ir.scalars import (
    FALSE,
    TRUE,
    Cast,
    Clock,
    Column,
    Scalar,
    Text,
    all_of,
    call,
    not_null,
    null_as,
    op,
    rewrite,
    variable_value,
)
from ivmc.compiler.ir.sources import CLOCK_FIELD
from ivmc.compiler.plan.open_range import Confined
from ivmc.errors import FrozenRowsError
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.freeze import as_sql, bind_condition, boundary_columns, by_position
from ivmc.sql.quoting import fold, identifier, positional_alias

Columns = Sequence[Sequence[str]]  # names and types


class ViewFreeze(NamedTuple):
    """This is a view's predicate, with the columns that it is over."""

    freeze: Freeze
    columns: tuple[Column, ...]  # named as the view's are
    reach: str  # how far the open range is pushed down, in words
    confined: Sequence[Confined] = ()  # the scans that it reaches, even if the view is recomputed

    def on(self, columns: Sequence[Column]) -> Freeze:
        """Return the predicate over other columns, which stand for the view's by position."""
        return self.freeze.over(dict(zip(self.columns, columns, strict=False)))

    @property
    def range(self) -> str:
        return self._named(self.freeze.predicate)

    @property
    def age(self) -> str:
        return self._named(Cast((self.freeze.age,), self.freeze.age_type))

    def _named(self, scalar: Scalar) -> str:
        return as_sql(scalar, {column: identifier(column.name) for column in (*self.columns, *self.freeze.boundary)})

    @property
    def parses_text(self) -> bool:
        """If so, the predicate could fail on a row that the query leaves out, and DuckDB must not push it down."""
        pushed = (one.freeze for one in self.confined)
        return any(is_fragile(one.predicate) and any(types.holds_text(c.type) for c in one.columns) for one in pushed)

    @property
    def boundary_types(self) -> list[str]:
        return [column.type for column in self.freeze.boundary]

    @property
    def boundary_query(self) -> str:
        """Return a query for the boundary at the instant `NOW`. It is never before the one in the variables."""
        now, values = Cast((variable_value(NOW),), CLOCK_FIELD["type"]), []
        for position, (column, reading) in enumerate(zip(self.freeze.boundary, self.freeze.readings, strict=True)):
            stored = Cast((variable_value(variable("boundary", position)),), column.type)
            latest = call("greatest", rewrite(reading, lambda part: now if isinstance(part, Clock) else None), stored)
            values.append(as_sql(Cast((latest,), types.VARCHAR), {}))
        return f"SELECT {', '.join(values)}" if values else ""


@dataclass
class Transition:
    """This leads from a view's stored frozen range, if it has one, to that of its definition, if that has one.

    Use it under the view's settings.
    """

    binder: Binder
    label: str
    stored: Frozen | None
    old_columns: Columns
    new: ViewFreeze | None
    now: str
    has_new_query: bool

    def __post_init__(self) -> None:
        self.old = tuple(Column(name, type_) for name, type_ in self.old_columns)
        columns = {fold(column.name): column for column in (self.new.columns if self.new else ())}
        self._successors = {old: columns[fold(old.name)] for old in self.old if fold(old.name) in columns}

    @property
    def has_same_range(self) -> bool:
        """Tell whether at most the clock's part of the predicate was edited, so that the boundary is kept."""
        stored, new = self.stored, self.new
        return bool(stored and new and (stored["range"], stored["types"]) == (new.range, new.boundary_types))

    @property
    def has_same_age(self) -> bool:
        """Tell whether the ages that were noted of the view's files still apply."""
        return bool(self.stored and self.new and self.stored["age"] == self.new.age)

    @property
    def suspects(self) -> Suspects:
        """Under another query, rows that are left differ from the earlier ones with or without a purge."""
        return "vanished" if self.has_new_query else "oldest"

    def target(self) -> Frozen:
        """Return the new range, as yet without rows."""
        assert self.new
        stored, session = self.stored, self.binder.session
        frozen = Frozen(
            range=self.new.range, types=self.new.boundary_types, age=self.new.age, boundary=[], rows=0, oldest={}
        )
        if query := self.new.boundary_query:
            earlier = stored["boundary"] if stored and self.has_same_range else ()
            with session.variables({NOW: self.now, **variables("boundary", earlier)}):
                frozen["boundary"] = list(session.rows(query, recurs=False)[0])
        return frozen

    def refuse_loss(self, rows: str) -> None:
        """Raise if the new definition cannot hold all the frozen rows, which the query `rows` gives."""
        losses = self._losses() if self.new else {}
        names = by_position(self.old)
        counts = "".join(f", count(*) FILTER ({as_sql(condition, names)})" for condition in losses.values())
        [(total, *found)] = self.binder.session.rows(
            f"SELECT count(*){counts} FROM ({rows}) AS {positional_alias(len(names))}"
        )
        problems = dict(zip(losses, found, strict=True)) if self.new else {"it no longer has the option freeze": total}
        if any(problems.values()):
            causes = "; ".join(problem for problem, count in problems.items() if count)
            raise FrozenRowsError.of(self.label, max(problems.values()), causes)

    def _losses(self) -> dict[str, Scalar]:
        """Return the condition for each way in which an old row can be lost, by its description."""
        assert self.new
        losses: dict[str, Scalar] = {}
        for old in self.old:
            if not (new := self._successors.get(old)):
                losses[f"the column {old.name} is gone"] = not_null(old)
            elif new.type != old.type:
                back = _converted(Cast((old,), new.type, or_null=True), old.type)
                advice = f"a cast to {old.type} in the query would"
                losses[f"{new.type} cannot hold all values of {old.name}, as {advice}"] = op(
                    old, "IS DISTINCT FROM", back
                )
        if gone := [column.name for column in self.earlier().columns if column not in self._successors]:
            advice = "to keep the rows, first take it out of the predicate"
            return losses | {
                f"without {gone[0]}, the rows cannot be told from open ones, so all would go ({advice})": TRUE
            }
        freeze = self.new.freeze.at(map(Text, self.target()["boundary"]))
        losses["the new predicate would let rows thaw"] = freeze.over(self._values()).is_open
        return losses

    def _values(self) -> Mapping[Column, Scalar]:
        """Return each new column's value in an old row."""
        assert self.new
        taken = {new: _converted(old, new.type) for old, new in self._successors.items()}
        return {new: taken.get(new) or null_as(new) for new in self.new.columns}

    def converted(self, rows: ZSet) -> ZSet:
        """Give rows with the `old` columns the new ones."""
        return rows.project(self._values())

    def earlier(self) -> Freeze:
        """Return the stored predicate, at its boundary, over the `old` columns."""
        assert self.stored
        boundary = boundary_columns(self.stored["types"])
        predicate = bind_condition(self.binder, self.stored["range"], (*self.old, *boundary))
        return Freeze(predicate, boundary, (), FALSE, "").at(map(Text, self.stored["boundary"]))

    def conditions(self, target: Frozen) -> tuple[Scalar, Scalar]:
        """Return two conditions on the new columns: that a frozen row stays so, and that another one becomes so."""
        assert self.new
        is_frozen = self.new.freeze.at(map(Text, target["boundary"])).is_frozen
        if not self.stored:
            return FALSE, is_frozen
        earlier = self.earlier()
        if not self._successors.keys() >= set(earlier.columns):  # then nothing tells which range the rows were for
            return FALSE, is_frozen
        earlier = earlier.over({old: _converted(new, old.type) for old, new in self._successors.items()})
        return is_frozen, all_of([is_frozen, earlier.is_open])


def _converted(value: Column | Cast, type_: str) -> Scalar:
    return value if value.type == type_ else Cast((value,), type_, or_null=True)
