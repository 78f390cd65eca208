"""The operators that have a delta rule. `surface.py` holds those that are lowered to them.

Nodes compare by identity, so a node with two readers is maintained once. The inputs of a join have no column in
common; the inputs of a union all have its columns.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ivmc.compiler.ir.scalars import ONE, Column, Scalar, keep
from ivmc.compiler.ir.sources import SourceSpec

Strategy = Literal["delta", "keyed", "rescan", "recompute"]  # ordered by how much an operator's rule has to read


@dataclass(frozen=True, eq=False)
class Node:
    inputs: tuple[Node, ...]
    stateful: bool = field(default=False, kw_only=True)  # whether the node's rows are kept in a table

    @property
    def input(self) -> Node:
        return self.inputs[0]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self._columns()

    def _columns(self) -> tuple[Column, ...]:
        return self.input.columns

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        """Return every expression that the node evaluates on its inputs' rows."""
        return ()


@dataclass(frozen=True, eq=False)
class Declared(Node):
    """Lists its columns, instead of deriving them from its inputs."""

    names: tuple[Column, ...]

    def _columns(self) -> tuple[Column, ...]:
        return self.names


@dataclass(frozen=True, eq=False)
class Conditional(Node):
    conditions: tuple[Scalar, ...]

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return self.conditions


@dataclass(frozen=True, eq=False)
class Extension(Node):
    """Adds columns to those of its first input."""

    added: Mapping[Column, Scalar]

    def _columns(self) -> tuple[Column, ...]:
        return (*self.input.columns, *self.added)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return tuple(self.added.values())


@dataclass(frozen=True, eq=False)
class Keyed(Node):
    """Treats each group or partition on its own, and stores its rows by their keys."""

    stateful: bool = field(default=True, kw_only=True)
    keys: tuple[Column, ...]


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """The rows of a source. All views share the source's log."""

    source: SourceSpec
    fields: Mapping[Column, str]

    def _columns(self) -> tuple[Column, ...]:
        return tuple(self.fields)


@dataclass(frozen=True, eq=False)
class Values(Declared):
    rows: tuple[tuple[Scalar, ...], ...]

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return tuple(value for row in self.rows for value in row)


@dataclass(frozen=True, eq=False)
class Project(Node):
    outputs: Mapping[Column, Scalar]

    def _columns(self) -> tuple[Column, ...]:
        return tuple(self.outputs)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return tuple(self.outputs.values())


@dataclass(frozen=True, eq=False)
class Filter(Conditional):
    """Keeps the rows that meet all its conditions."""


@dataclass(frozen=True, eq=False)
class Unnest(Extension):
    """Repeats each row for every position of its lists, which are unnested side by side."""


@dataclass(frozen=True, eq=False)
class Generate(Node):
    """Joins each row to the rows that a pure table function generates from it."""

    function: Scalar
    made: tuple[Column, ...]
    ordinality: bool

    def _columns(self) -> tuple[Column, ...]:
        return (*self.input.columns, *self.made)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (self.function,)


@dataclass(frozen=True, eq=False)
class Repeat(Node):
    """Repeats each row as many times as a positive expression says."""

    copies: Scalar

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (self.copies,)


@dataclass(frozen=True, eq=False)
class Union(Declared):
    """UNION ALL, which is the sum of Z-sets."""


@dataclass(frozen=True, eq=False)
class Join(Conditional):
    """An inner join of any number of inputs. It keeps no state."""

    output: tuple[Column, ...] | None = None  # set by pruning

    def _columns(self) -> tuple[Column, ...]:
        return tuple(c for node in self.inputs for c in node.columns) if self.output is None else self.output


@dataclass(frozen=True, eq=False)
class LeftJoin(Conditional):
    """A left join, whose inputs are the left side, the right side and a witness. It keeps no state of its own.

    A left row joins exactly one row of the witness if it has a match on the right, and none otherwise. A right side
    that is unique on the join's key is its own witness, and then there is no third input.
    """

    witnessed: tuple[Scalar, ...] = ()  # the conditions that join the left side to the witness
    residual: bool = False  # whether the condition is more than a key, so that the witness derives from both sides

    def _columns(self) -> tuple[Column, ...]:
        return (*self.inputs[0].columns, *self.inputs[1].columns)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (*self.conditions, *self.witnessed)


@dataclass(frozen=True, eq=False)
class AsofJoin(Conditional):
    """A left ASOF join whose right side has no ties. It keeps no state of its own."""

    def _columns(self) -> tuple[Column, ...]:
        return (*self.inputs[0].columns, *self.inputs[1].columns)


@dataclass(frozen=True, eq=False)
class KeyedAsofJoin(AsofJoin):
    """A left ASOF join with further conditions, so that any earlier row may be the match. It stores its rows."""

    stateful: bool = field(default=True, kw_only=True)


@dataclass(frozen=True, eq=False)
class Threshold(Extension):
    """Adds columns that each compare an expression over the first input with a column of the second's only row."""


@dataclass(frozen=True)
class Accumulator:
    """A running value that can be merged with a change. All kinds ignore NULL in their last argument."""

    kind: Literal["count", "sum", "float_sum", "fsum", "favg", "min", "max", "arg_min", "arg_max", "comoment"]
    args: tuple[Column, ...] = ()


@dataclass(frozen=True, eq=False)
class Aggregate(Keyed):
    """A grouping with algebraic aggregates, or DISTINCT if it has none. It stores one row for each group."""

    accumulators: Mapping[Column, Accumulator] = field(default_factory=dict)
    derived: Mapping[Column, Scalar] = field(default_factory=dict)  # computed from the other columns, and stored too

    def _columns(self) -> tuple[Column, ...]:
        return (*self.keys, *self.accumulators, *self.derived)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (*self.keys, *(arg for accumulator in self.accumulators.values() for arg in accumulator.args))


@dataclass(frozen=True, eq=False)
class GroupBy(Keyed):
    """A grouping with any aggregates. It stores one row for each group."""

    measures: Mapping[Column, Scalar] = field(default_factory=dict)

    def _columns(self) -> tuple[Column, ...]:
        return (*self.keys, *self.measures)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (*self.keys, *self.measures.values())


@dataclass(frozen=True, eq=False)
class CountedGroupBy(GroupBy):
    """A grouping whose input rows each stand for `copies` rows, and whose aggregates can use those counts."""

    copies: Scalar = ONE

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (*self.keys, *self.measures.values(), self.copies)


@dataclass(frozen=True, eq=False)
class Window(Keyed):
    """Window functions that share a partitioning. It stores the rows that pass `qualify`."""

    calls: Mapping[Column, Scalar]
    qualify: tuple[Scalar, ...] = ()

    def _columns(self) -> tuple[Column, ...]:
        return (*self.input.columns, *self.calls)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (*self.keys, *self.calls.values(), *self.qualify)


@dataclass(frozen=True, eq=False)
class OrderedWindow(Window):
    """Window functions over one order, in which a change affects only part of its partition. It stores its rows."""

    order: tuple[Scalar, ...] = ()  # each call is ordered by this, or by a prefix of it
    derived: Mapping[Column, Scalar] = field(default_factory=dict)  # computed from the other columns, and stored too

    def _columns(self) -> tuple[Column, ...]:
        return (*self.input.columns, *self.calls, *self.derived)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (*self.keys, *self.calls.values(), *self.order)


@dataclass(frozen=True, eq=False)
class TopK(Keyed):
    """Numbers and stores the leading rows of each partition: all up to `limit`, and some spares up to `capacity`."""

    order: tuple[Scalar, ...]
    position: Column
    limit: int
    capacity: int
    numbering: Literal["row_number", "rank", "dense_rank"] = "row_number"

    def _columns(self) -> tuple[Column, ...]:
        return (*self.input.columns, self.position)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (*self.keys, *self.order)


@dataclass(frozen=True, eq=False)
class Remember(Extension):
    """Extends each row with expressions that may give another result when evaluated again. It stores its rows."""

    stateful: bool = field(default=True, kw_only=True)


@dataclass(frozen=True, eq=False)
class Recur(Declared):
    """Stands for the rows of the previous iteration, inside a Fixpoint's recursive term."""


@dataclass(frozen=True, eq=False)
class Fixpoint(Node):
    """A recursive CTE, whose inputs are its base and its recursive term. Both have its columns. It stores its rows."""

    stateful: bool = field(default=True, kw_only=True)
    recur: Recur
    distinct: bool  # UNION, not UNION ALL
    using_key: tuple[Scalar, ...] = ()

    def _columns(self) -> tuple[Column, ...]:
        return self.recur.names


@dataclass(frozen=True, eq=False)
class Store(Node):
    """Keeps its input's rows in a table, as a view's result is kept."""

    stateful: bool = field(default=True, kw_only=True)
    purpose: str


@dataclass(frozen=True, eq=False)
class Rerun(Store):
    """Stores an input that is so small that recomputing it costs less than computing its delta."""


@dataclass(frozen=True, eq=False)
class Arrangement(Store):
    """Stores its input sorted by a key, for cheaper lookups. The table may also hold rows that have cancelled."""

    sorted_by: tuple[Column, ...]


class Touched(NamedTuple):
    """Some values of a region's key: those in the changes of a leaf, or in its rows whose `by` is `among` others."""

    leaf: Node
    value: Scalar
    by: Scalar | None = None
    among: tuple[Touched, ...] = ()


@dataclass(frozen=True, eq=False)
class Region(Declared):
    """A tree of joins and groupings that keeps no state but its result, and has few rows for each value of a key.

    Passes do not see the `body`. They may rewrite the inputs, which correspond to its `leaves`.
    """

    stateful: bool = field(default=True, kw_only=True)
    key: Column
    body: Node
    leaves: tuple[Node, ...]
    touched: tuple[Touched, ...]

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return tuple(column for leaf in self.leaves for column in leaf.columns)


ONE_ROW = Values((), (), ((),))


def extend(node: Node, outputs: Mapping[Column, Scalar]) -> Node:
    return Project((node,), {**keep(node.columns), **outputs}) if outputs else node


def where(node: Node, *conditions: Scalar) -> Node:
    return Filter((node,), conditions) if conditions else node
