"""Z-set expressions: the small algebra that delta rules are written in.

A ZSet is one SELECT. Linear operators fuse into it, and the others nest it as a subquery. A row's weight is the column
WEIGHT, or 1 if there is no such column.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from ivmc.compiler.ir import types
from ivmc.compiler.ir.effects import calls_error
from ivmc.compiler.ir.identity import has_nested_float, identical, identity
from ivmc.compiler.ir.scalars import (
    ONE,
    TRUE,
    ZERO,
    Cast,
    Column,
    Op,
    Scalar,
    call,
    coalesce,
    keep,
    null_as,
    number,
    op,
    over,
    size,
    split,
    substitute,
    times,
)

WEIGHT = Column("_weight", types.BIGINT)
HANDLE = Column("_handle", types.BIGINT)  # the backend's identifier of a stored row; every stored table has it
STORED_ROW = Column("_stored_row", types.BIGINT)  # the handle of the stored row that a row replaces; NULL if it is new
UNREAD = "UNREAD"  # an operator around a condition that picks a log's unread rows
REPRESENTATIVE = "REPRESENTATIVE"  # an operator around a group's key: its value, exactly as one of the rows has it
ROW_ID = Op("ROW ID")  # a window function: a number that no other row of the query has
_LARGEST_INLINED = 40  # nodes in an expression; inlining without a limit can double a query at every level


class SkipCondition(NamedTuple):
    """A fact that is known when a step runs. If it does not hold, the rows that need it can be left out."""

    event: Literal["changed", "retracts", "filled", "skipped", "unset", "housekeeping"]
    subject: str = ""  # the source that changed or retracts, the temporary table, or the variable


@dataclass(frozen=True, eq=False)
class Table:
    path: tuple[str, ...]
    columns: tuple[Column, ...]
    names: Mapping[Column, str] = field(default_factory=dict)  # the column names, if the view does not choose them
    temporary: bool = False  # whether it is made during a step, which is skipped if it would be empty

    @staticmethod
    def scratch(name: str, columns: Iterable[Column]) -> Table:
        return Table((f"_ivmc_{name}",), tuple(columns), temporary=True)

    def read(self, *extra: Column) -> ZSet:
        return ZSet.of(self, (*self.columns, *extra))


@dataclass(frozen=True, eq=False)
class Function:
    """A table function, with its columns taken by position."""

    call: Scalar
    columns: tuple[Column, ...]
    ordinality: bool = False


@dataclass(frozen=True, eq=False)
class Reader:
    """A table function given as SQL, with its columns taken by name."""

    function: str
    arguments: Sequence[str]
    names: Mapping[Column, str]


@dataclass(frozen=True, eq=False)
class Rows:
    columns: tuple[Column, ...]
    rows: tuple[tuple[Scalar, ...], ...]


@dataclass(frozen=True, eq=False)
class Sum:
    terms: tuple[ZSet, ...]
    otherwise: ZSet | None = None  # stands in when all terms are known to be empty
    is_table: bool = False  # whether every alternative is cheap to read twice


@dataclass(frozen=True, eq=False)
class Recursion:
    """A recursive CTE, whose recursive term `step` reads `table`."""

    table: Table
    base: ZSet
    step: ZSet
    distinct: bool
    using_key: tuple[Scalar, ...] = ()


Relation: TypeAlias = "Table | Function | Reader | Rows | Sum | Recursion | ZSet"


@dataclass(frozen=True, eq=False)
class Item:
    """One use of a relation in a FROM clause."""

    relation: Relation


@dataclass(frozen=True)
class Ref(Scalar):
    item: Item
    column: Column


@dataclass(frozen=True)
class Joined:
    kind: str  # JOIN, LEFT JOIN, SEMI JOIN and so on
    item: Item
    on: tuple[Scalar, ...]
    is_summed: bool = False  # whether an aggregate may follow


@dataclass(frozen=True)
class Member:
    """The test `value IN keys`, by which a backend can skip blocks of a table, or `EXISTS keys` without a value."""

    value: Scalar | None
    keys: ZSet
    ranges: str = ""  # a variable; unless it is NULL, the key ranges in it are searched instead


@dataclass(frozen=True, eq=False)
class ZSet:
    values: Mapping[Column, Scalar]
    first: Item | None = None
    joins: tuple[Joined, ...] = ()
    conditions: tuple[Scalar, ...] = ()
    members: tuple[Member, ...] = ()
    needs: tuple[tuple[SkipCondition, ...], ...] = ()  # the rows are empty unless one of each group holds
    # These apply last. After them, an operator has to nest the query.
    groups: tuple[Scalar, ...] | None = None
    having: tuple[Scalar, ...] = ()
    qualify: tuple[Scalar, ...] = ()
    order: tuple[Scalar, ...] = ()
    limit: int | None = None
    is_barrier: bool = False  # whether later filters and expressions must not move into this query
    closed: bool = False
    unconsolidated: Mapping[Column, Scalar] | None = None  # the columns to select where consolidating is skipped
    # These say what is known of the weights.
    net: bool = False  # no row has both signs, and a negative row appears once
    phantoms: bool = False  # some rows may cancel, and exist neither before nor after the step

    @staticmethod
    def of(relation: Relation, columns: Iterable[Column]) -> ZSet:
        item = Item(relation)
        return ZSet({column: Ref(item, column) for column in columns}, item)

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.values if column is not WEIGHT)

    @property
    def weighted(self) -> bool:
        return WEIGHT in self.values

    @property
    def weight(self) -> Scalar:
        return WEIGHT if self.weighted else ONE

    @property
    def is_table(self) -> bool:
        """Tell whether the query only filters and projects one table, and so is cheap to read twice."""
        simple = not (self.joins or self.members or self.closed)
        relation = self.first and self.first.relation
        return simple and (isinstance(relation, Table) or (isinstance(relation, Sum) and relation.is_table))

    @property
    def table_name(self) -> str:
        assert self.first and isinstance(self.first.relation, Table)
        return self.first.relation.path[-1]

    @property
    def items(self) -> tuple[Item, ...]:
        return (self.first, *(joined.item for joined in self.joins)) if self.first else ()

    def computes(self, column: Column) -> bool:
        return not self.closed and not isinstance(self.values[column], Ref)

    def nested(self) -> ZSet:
        return replace(ZSet.of(self, self.values), net=self.net, phantoms=self.phantoms)

    def _open(self) -> ZSet:
        if self.closed or not self.first:
            return self.nested()
        apart = any(size(value) > _LARGEST_INLINED or calls_error(value) for value in self.values.values())
        return self.nested() if apart else self

    def _resolve(self, scalar: Scalar) -> Scalar:
        return substitute(scalar, self.values if self.weighted else self._with_unit_weight)

    @cached_property
    def _with_unit_weight(self) -> Mapping[Column, Scalar]:
        return {WEIGHT: ONE, **self.values}

    def _resolve_all(self, scalars: Iterable[Scalar]) -> tuple[Scalar, ...]:
        return tuple(self._resolve(part) for scalar in scalars for part in split(scalar) if part != TRUE)

    # Linear operators

    def project(self, outputs: Mapping[Column, Scalar]) -> ZSet:
        """Compute new columns. Weights pass through unless `outputs` sets them."""
        if list(outputs.items()) == list(keep(self.columns).items()):
            return self
        rows = self._open()
        values = {column: rows._resolve(value) for column, value in outputs.items()}
        if rows.weighted:
            values.setdefault(WEIGHT, rows.values[WEIGHT])
        if values.get(WEIGHT) == ONE:
            del values[WEIGHT]
        injective = WEIGHT not in outputs and set(self.columns) <= set(outputs.values())
        return replace(rows, values=values, net=self.net and injective)

    def select(self, columns: Iterable[Column]) -> ZSet:
        return self.project(keep(columns))

    def extend(self, outputs: Mapping[Column, Scalar]) -> ZSet:
        return self.project({**keep(self.columns), **outputs})

    def where(self, *conditions: Scalar) -> ZSet:
        if not conditions:
            return self
        rows = self._open()
        return replace(rows, conditions=(*rows.conditions, *rows._resolve_all(conditions)))

    def filter_unread(self, *conditions: Scalar) -> ZSet:
        """Keep a log's unread rows. Unlike those of `where`, the conditions are left out when all rows are unread."""
        return self.where(*(Op(UNREAD, (condition,)) for condition in conditions))

    def with_weight(self, weight: Scalar) -> ZSet:
        return self.extend({WEIGHT: weight})

    def with_weight_column(self) -> ZSet:
        """Add a column of weights, even if they are all 1."""
        rows = self if self.weighted else self._open()
        return replace(rows, values={**rows.values, WEIGHT: rows.values.get(WEIGHT, ONE)})

    def negate(self) -> ZSet:
        return self.with_weight(Op("NEGATE", (WEIGHT,)) if self.weighted else number(-1))

    def unweighted(self) -> ZSet:
        return self.with_weight(ONE) if self.weighted else self

    def positive(self) -> ZSet:
        return self.where(op(WEIGHT, ">", ZERO))

    def negative(self) -> ZSet:
        return self.where(op(WEIGHT, "<", ZERO))

    def unnest(self, lists: Mapping[Column, Scalar]) -> ZSet:
        rows = self.extend({column: call("unnest", value) for column, value in lists.items()})
        return replace(rows, closed=True, net=False)

    def generate(self, function: Scalar, made: Sequence[Column], ordinality: bool) -> ZSet:
        """Join each row laterally to a table function."""
        rows = self._open()
        return rows.join(ZSet.of(Function(rows._resolve(function), tuple(made), ordinality), made))

    def expand(self, copies: Scalar = WEIGHT) -> ZSet:
        """Turn positive weights into that many rows."""
        if not self.weighted:
            return self
        return self.unnest({Column("_copy", types.BIGINT): call("range", copies)}).unweighted().select(self.columns)

    # Restrictions

    def within(self, value: Scalar, keys: ZSet, key: Scalar, ranges: str = "") -> ZSet:
        """Keep the rows whose `value` is the `key` of some row in `keys`. With `ranges`, nearby rows may stay too."""
        rows = self._open()
        column = key if isinstance(key, Column) else Column("_key", "")
        member = Member(rows._resolve(value), keys.project({column: key}).unweighted(), ranges)
        return replace(rows, members=(*rows.members, member))

    def having_match(self, other: ZSet, on: Iterable[Scalar]) -> ZSet:
        """Keep the rows that join some row of `other`, by a correlated test rather than by a join."""
        rows, other = self._open(), other.nested()
        matching = other.where(*(substitute(condition, rows.values) for condition in on))
        return replace(rows, members=(*rows.members, Member(None, matching.select(()).unweighted())))

    def if_any(self, other: ZSet) -> ZSet:
        rows = self._open()
        return replace(rows, members=(*rows.members, Member(None, other.select(()).unweighted())))

    def needing(self, conditions: Iterable[SkipCondition]) -> ZSet:
        """Mark the rows as empty unless one of the conditions holds."""
        return replace(self, needs=(*self.needs, tuple(conditions)))

    def needing_table(self, table: ZSet) -> ZSet:
        """Mark the rows as empty if a temporary table is empty."""
        return self.needing([SkipCondition("filled", table.table_name)])

    def with_phantoms(self) -> ZSet:
        return replace(self, phantoms=True)

    def barrier(self) -> ZSet:
        """Force the rows to be computed before any later filter or expression is."""
        is_grouped = self.groups is not None and not self.order and self.limit is None
        return replace(self if is_grouped else self._open(), is_barrier=True, closed=True)

    # Joins

    def join(self, other: ZSet, on: Iterable[Scalar] = ()) -> ZSet:
        """Inner-join two Z-sets, multiplying their weights."""
        rows, other = self._open(), other._open()
        if other.joins or other.first in rows.items:
            other = other.nested()
        joined = rows._attach("JOIN", other, on, other.values.get(WEIGHT, ONE))
        return replace(
            joined,
            conditions=(*rows.conditions, *other.conditions),
            members=(*rows.members, *other.members),
            needs=(*rows.needs, *other.needs),
            phantoms=rows.phantoms or other.phantoms,
        )

    def left_join(self, other: ZSet, on: Iterable[Scalar], asof: bool = False, is_summed: bool = True) -> ZSet:
        """Left-join `other`, whose weights must be positive."""
        other = other.or_empty()
        weight = coalesce(other.values[WEIGHT], ONE) if other.weighted else ONE
        if asof:  # its inequality must compare two columns, so no constant may be inlined
            return self.nested()._attach("ASOF LEFT JOIN", other, on, weight, is_summed)
        return self._open()._attach("LEFT JOIN", other, on, weight, is_summed)

    def semi_join(self, other: ZSet, on: Iterable[Scalar]) -> ZSet:
        return self._filter_by("SEMI JOIN", other.nested(), on)

    def anti_join(self, other: ZSet, on: Iterable[Scalar]) -> ZSet:
        return self._filter_by("ANTI JOIN", other.or_empty(), on)

    def _filter_by(self, kind: str, other: ZSet, on: Iterable[Scalar]) -> ZSet:
        rows = self._open()
        return replace(rows._attach(kind, other, on, ONE), values=rows.values, net=self.net)

    def or_empty(self) -> ZSet:
        """Read no rows if these are skipped, instead of skipping the whole query, as a left join's right side must."""
        nothing = ZSet({c: null_as(c) for c in self.values}, conditions=(op(ONE, "=", ZERO),))
        return ZSet.of(Sum((self,), nothing), self.values)

    def _attach(self, kind: str, other: ZSet, on: Iterable[Scalar], weight: Scalar, is_summed: bool = False) -> ZSet:
        assert other.first and not set(self.columns) & set(other.columns), "the sides of a join share a column"
        values = {c: v for c, v in (*self.values.items(), *other.values.items()) if c is not WEIGHT}
        if (product := times(self.values.get(WEIGHT, ONE), weight)) != ONE:
            values[WEIGHT] = product
        rows = replace(self, values=values, net=False)
        return replace(rows, joins=(*self.joins, Joined(kind, other.first, rows._resolve_all(on), is_summed)))

    # Operators that look at many rows

    def group(self, keys: Iterable[Scalar], outputs: Mapping[Column, Scalar], *having: Scalar) -> ZSet:
        """Group the rows. The result has weights only if `outputs` sets them."""
        rows, keys = self._open(), tuple(keys)
        # GROUP BY would read a literal as a position, and DuckDB matches a collated expression to no output.
        if any(not isinstance(rows._resolve(key), Ref) for key in keys if isinstance(key, Column)):
            rows = rows.nested()
        values = {column: rows._resolve(value) for column, value in outputs.items()}
        groups = tuple(dict.fromkeys(map(rows._resolve, keys)))
        having = rows._resolve_all(having)
        return replace(rows, values=values, groups=groups, having=having, closed=True, net=False, phantoms=False)

    def consolidate(self) -> ZSet:
        """Sum the weights of identical rows, and drop those that cancel."""
        if self.net:
            return self
        total = call("sum", WEIGHT)
        values = {c: Op(REPRESENTATIVE, (c,)) if has_nested_float(c) else c for c in self.columns}
        outputs = {**values, WEIGHT: Cast((total,), types.BIGINT)}
        return replace(self.group(identity(self.columns), outputs, op(total, "<>", ZERO)), net=True)

    def consolidate_unless_retryable(self) -> ZSet:
        """Consolidate behind a barrier, but only in a step that cannot be rolled back and tried again."""
        rows = self.nested() if any(map(self.computes, self.columns)) else self._open()
        guarded = replace(rows, net=False).consolidate().barrier()
        plain = {column: rows._resolve(column) for column in guarded.values}
        return replace(guarded, unconsolidated=plain, net=False, phantoms=True).nested()

    def distinct(self) -> ZSet:
        """Keep one of each set of equal rows, whatever their weights."""
        return self.group(self.columns, keep(self.columns)) if self.columns else self.unweighted().top((), 1)

    def window(self, calls: Mapping[Column, Scalar], *qualify: Scalar) -> ZSet:
        rows = self._open().extend(calls)
        return replace(rows, qualify=rows._resolve_all(qualify), closed=True, net=False)

    def sort(self, order: Iterable[Scalar]) -> ZSet:
        rows = self._open()
        if not (order := tuple(order)):
            return self
        if any(not isinstance(rows._resolve(key.args[0]), Ref) for key in order if isinstance(key.args[0], Column)):
            rows = rows.nested()
        return replace(rows, order=tuple(map(rows._resolve, order)), closed=True)

    def hide(self, *columns: Column) -> ZSet:
        """Leave out columns that only served to sort or to qualify."""
        return replace(self, values={c: value for c, value in self.values.items() if c not in columns})

    def top(self, order: Iterable[Scalar], limit: int) -> ZSet:
        return replace(self._open().sort(order), limit=limit, closed=True)


def union(*terms: ZSet, otherwise: ZSet | None = None) -> ZSet:
    """Add up Z-sets that all have the columns of the first."""
    if len(terms) == 1 and not otherwise:
        return terms[0]
    everything = (*terms, otherwise) if otherwise else terms
    columns = (*terms[0].columns, *([WEIGHT] if any(term.weighted for term in everything) else []))

    def aligned(term: ZSet) -> ZSet:
        rows = term if tuple(term.values) == columns else term._open()
        return replace(rows, values={column: rows._resolve(column) for column in columns})

    is_table = len(terms) == 1 and all(term.is_table for term in everything)
    summed = Sum(tuple(map(aligned, terms)), otherwise and aligned(otherwise), is_table)
    return replace(ZSet.of(summed, columns), phantoms=any(term.phantoms for term in everything))


def either(preferred: ZSet, otherwise: ZSet) -> ZSet:
    """Read `preferred`, or if that is skipped, the cheaper `otherwise`, which then has the same rows."""
    return replace(union(preferred, otherwise=otherwise), net=preferred.net and otherwise.net)


def stored_copies(stored: ZSet, removed: ZSet, numbering: str) -> ZSet:
    """Pick n identical stored rows for each removed row of weight −n. `numbering` names the column that counts them."""
    twins = {column: column.twin("removed_") for column in removed.columns}
    copies, nth = Column("_copies", types.BIGINT), Column(numbering, types.BIGINT)
    wanted = removed.project({**{twin: c for c, twin in twins.items()}, copies: Op("NEGATE", (WEIGHT,))})
    matches = stored.join(wanted.unweighted(), identical(twins))
    numbered = matches.window({nth: over(call("row_number"), identity(removed.columns))}, op(nth, "<=", copies))
    return numbered.select(stored.columns)
