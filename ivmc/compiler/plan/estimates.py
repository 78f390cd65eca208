"""Estimates sizes from the statistics taken when a view is compiled. They only choose among correct plans."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Protocol

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.nodes import Aggregate, Filter, GroupBy, Join, Node, Project, Region, Scan, TopK, Union, Values
from ivmc.compiler.ir.properties import equalities, is_unique
from ivmc.compiler.ir.scalars import Column, Scalar, columns_of, size, substitute
from ivmc.compiler.ir.sources import SourceSpec

LARGE = 100_000  # rows; statistics of a smaller table say little about what it will become
_UNKNOWN_SELECTIVITY = 0.3
_NARROW, _NARROW_IF_CLUSTERED = 1000, 100  # distinct values that make a key selective
_SHORT = 30  # nodes of an expression


class Statistics(Protocol):
    """Each method's default is the answer for a source of which nothing is known."""

    def rows(self, source: SourceSpec) -> int:
        return 0

    def distinct(self, source: SourceSpec, field: str) -> int:
        return 1

    def most_rows(self, source: SourceSpec, field: str, counts_null: bool) -> int:
        """Count the rows that have the commonest value."""
        return 0

    def span(self, source: SourceSpec, field: str) -> float:
        """Return the greatest value minus the least, in seconds for a time."""
        return 0

    def is_clustered(self, source: SourceSpec, field: str) -> bool:
        """Tell whether similar values are stored together, so that a scan can skip blocks."""
        return False

    def selectivity(self, scan: Scan, conditions: Sequence[Scalar]) -> float | None:
        return None

    def distinct_results(self, scan: Scan, expression: Scalar) -> float:
        """Estimate an upper bound on an expression's distinct values, such as the days of a timestamp."""
        return math.inf


class NoStatistics(Statistics):
    pass


class Estimates:
    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics
        # A node can be reached by many paths, so its estimates are cached.
        self.rows, self.scanned, self.is_large = cache(self._rows), cache(self._scanned), cache(self._is_large)
        self._origins, self._computed = cache(self._trace), cache(self._compute)

    def _rows(self, node: Node) -> float:
        return 1 if is_unique(node, ()) else max(1, self._count(node))

    def _count(self, node: Node) -> float:
        match node:
            case Scan():
                return self.statistics.rows(node.source)
            case Region():
                return self.rows(node.body)
            case Values():
                return len(node.rows)
            case Filter():
                below = node.input
                measured = self.statistics.selectivity(below, node.conditions) if isinstance(below, Scan) else None
                return self.rows(below) * (_UNKNOWN_SELECTIVITY if measured is None else measured)
            case Union():
                return sum(map(self.rows, node.inputs))
            case Aggregate() | GroupBy():
                return min(self.rows(node.input), self.distinct(node.input, node.keys))
            case TopK():
                return min(self.rows(node.input), self.distinct(node.input, node.keys) * node.capacity)
            case Join():
                return self.joined(node.inputs, node.conditions)
        return self.rows(node.input) if node.inputs else 1

    def joined(self, inputs: Sequence[Node], conditions: Sequence[Scalar]) -> float:
        """Estimate a join's rows: those of its largest input, times the fan-out of each other input in turn."""
        first, *rest = sorted(inputs, key=self.scanned, reverse=True)
        rows, seen = self.rows(first), set(first.columns)
        while rest:
            keys = {
                node: [e.right for e in equalities(conditions, node.columns) if seen.issuperset(columns_of(e.left))]
                for node in rest
            }
            node = min(rest, key=lambda n: self.fan_out(n, keys[n]))
            rows *= self.fan_out(node, keys[node])
            rest.remove(node)
            seen.update(node.columns)
        return rows

    def _scanned(self, node: Node) -> float:
        """Estimate the rows of the largest table that is read to get a node's contents."""
        stored = not node.inputs or node.stateful
        return self.rows(node) if stored else max(map(self.scanned, node.inputs))

    def fan_out(self, node: Node, keys: Sequence[Scalar]) -> float:
        """Estimate how many of a node's rows match one value of `keys`."""
        return self.rows(node) / max(1, self.distinct(node, keys))

    def distinct(self, node: Node, keys: Iterable[Scalar]) -> float:
        """Estimate the number of values that `keys` can take, before any filter."""
        columns = columns_of(*keys)
        scans = [scan for column in columns for scan, _ in self._origins(node, column)]
        return min(math.prod(self._values(node, column) for column in columns), max(map(self.rows, scans), default=1))

    def _values(self, node: Node, column: Column) -> float:
        origins = self._origins(node, column)
        most = math.prod(self.statistics.distinct(scan.source, scan.fields[c]) for scan, c in origins)
        value = self._computed(node, column)
        if len(origins) != 1 or value is None or isinstance(value, Column):
            return most
        return min(most, self.statistics.distinct_results(origins[0][0], value))

    def _compute(self, node: Node, column: Column) -> Scalar | None:
        """Express a column in terms of source columns, or return None if no short expression does that."""
        if isinstance(node, Scan):
            return column
        if isinstance(node, Region):
            return self._computed(node.body, column)
        if not isinstance(node, Project):
            return next((self._computed(child, column) for child in node.inputs if column in child.columns), None)
        used = {c: found for c in columns_of(node.outputs[column]) if (found := self._computed(node.input, c))}
        value = substitute(node.outputs[column], used)
        return value if len(used) == len(columns_of(node.outputs[column])) and size(value) <= _SHORT else None

    def _trace(self, node: Node, column: Column) -> list[tuple[Scan, Column]]:
        """List the source columns that a column is computed from."""
        if isinstance(node, Scan):
            return [(node, column)]
        if isinstance(node, Region):
            return self._origins(node.body, column)
        if isinstance(node, Project):
            used = columns_of(node.outputs[column])
            return list(dict.fromkeys(found for c in used for found in self._origins(node.input, c)))
        return next((self._origins(child, column) for child in node.inputs if column in child.columns), [])

    def _field(self, node: Node, key: Scalar) -> tuple[SourceSpec, str] | None:
        """Return the source column that a key comes from, if there is exactly one."""
        origins = self._origins(node, key) if isinstance(key, Column) else []
        return next((scan.source, scan.fields[column]) for scan, column in origins) if len(origins) == 1 else None

    def is_clustered(self, node: Node, key: Scalar) -> bool:
        return bool((field := self._field(node, key)) and self.statistics.is_clustered(*field))

    def most_rows(self, node: Node, key: Scalar, counts_null: bool) -> float:
        """Estimate the rows of the key's commonest value, from each source column of which it is made."""
        if not isinstance(graph.below(node, Project, Filter), Scan):
            return self.fan_out(node, [key])
        origins = (origin for column in columns_of(key) for origin in self._origins(node, column))
        counts = (self.statistics.most_rows(scan.source, scan.fields[c], counts_null) for scan, c in origins)
        return min(counts, default=self.rows(node))

    def span(self, node: Node, key: Scalar) -> float:
        """Return the greatest value of an integer key minus the least, or 0 if that is not known."""
        field = self._field(node, key) if isinstance(key, Column) and key.type in types.INTEGERS else None
        return self.statistics.span(*field) if field else 0

    def _is_large(self, node: Node) -> bool:
        """Tell whether some source below the node is large enough for its statistics to be trusted."""
        return self.rows(node) >= LARGE if isinstance(node, Scan) else any(map(self.is_large, node.inputs))

    def best_key(self, node: Node, keys: Sequence[Scalar]) -> Scalar:
        """Choose the key to look rows up by. A scan skips blocks by a single column only."""

        def merit(key: Scalar) -> tuple[float, ...]:
            plain = isinstance(key, Column) and not key.collated and not types.is_nested(key.type)
            if not self.is_large(node):
                return (plain, isinstance(key, Column) and key.type in types.INTEGERS)
            values, is_known = self.distinct(node, [key]), isinstance(key, Column) and self._computed(node, key)
            ease = 2 if isinstance(key, Column) and key.type in types.INTEGERS else 1  # a scan tests integers faster
            is_clustered = self.is_clustered(node, key)
            is_narrow = values > (_NARROW_IF_CLUSTERED if is_clustered else _NARROW)
            return (plain, is_narrow, bool(is_known), is_clustered, values * ease)

        return max(keys, key=merit)
