"""Holistic aggregates: Δ = f(new(C)|K) − S|K, where C counts each value of each group and K is the keys of ΔC.

A group has fewer counts than rows, and the counts suffice. For example, the value at position i of a sorted group is
the least one whose running count exceeds i.
"""

from __future__ import annotations

import sys

from ivmc.compiler.delta.keyed import KeyedRule
from ivmc.compiler.delta.rule import Description, Show
from ivmc.compiler.delta.zset import ZSet
from ivmc.compiler.ir import types
from ivmc.compiler.ir.counted import QUANTILES, fractions, ignores_duplicates
from ivmc.compiler.ir.frames import EVERY_ROW, SO_FAR
from ivmc.compiler.ir.nodes import CountedGroupBy
from ivmc.compiler.ir.scalars import (
    ONE,
    TRUE,
    ZERO,
    Cast,
    Column,
    Op,
    Scalar,
    Text,
    all_of,
    call,
    case,
    cast,
    coalesce,
    function_of,
    is_op,
    keep,
    not_null,
    number,
    only_if,
    op,
    over,
    sort_key,
    times,
)

_TWO, _MEDIAN = number(2), Text("median")
_SNAP = number(4 * sys.float_info.epsilon)  # DuckDB's tolerance for a whole rank, per row of the group
_LARGEST_EXPONENT = number(1000)  # in base 2, safely within the range of a double


class CountedGroupByRule(KeyedRule[CountedGroupBy]):
    name, noun = "Aggregate", "groups"

    def evaluate(self, rows: ZSet) -> ZSet:
        node, outputs = self.node, keep(self.node.keys)
        tallies: dict[tuple[Scalar, Scalar], _Tally] = {}
        for column, measure in node.measures.items():
            if ignores_duplicates(measure):
                outputs[column] = measure
                continue
            value = function_of(measure).args[0]
            condition = measure.args[1] if is_op(measure, "FILTER") else TRUE
            tally = tallies.setdefault((value, condition), _Tally(node, value, condition))
            outputs[column] = cast(tally.result(column, measure), column.type)
        windows = {column: value for tally in tallies.values() for column, value in tally.windows.items()}
        rows = rows.expand()
        return (rows.window(windows) if windows else rows).group(node.keys, outputs)

    def describe(self, show: Show) -> Description:
        notes = [f"key: {show(self.node.keys)}"] if self.node.keys else []
        title = f"Aggregate {show(self.node.measures.values())}"
        return Description(title, "recomputes the touched groups from the counts of their values", "keyed", notes)


class _Tally:
    """Computes aggregates from the counts of one value, among the rows that meet one condition."""

    def __init__(self, node: CountedGroupBy, value: Scalar, condition: Scalar) -> None:
        self.value, self.copies, self._keys = value, node.copies, node.keys
        self.is_counted = all_of([not_null(value), condition])
        self.windows: dict[Column, Scalar] = {}
        self._through, self._total = Column("_through", types.DOUBLE), Column("_total", types.DOUBLE)

    def result(self, column: Column, measure: Scalar) -> Scalar:
        function, value, copies = function_of(measure), self.value, self.copies
        if function.function in QUANTILES:
            return self._quantiles(column, function.function, function.args[1:])
        match function.function:
            case "product":
                return self._product()
            case "bit_xor":  # pairs cancel
                odd = only_if(call("bit_xor", value), all_of([self.is_counted, op(op(copies, "%", _TWO), "=", ONE)]))
                return coalesce(odd, call("xor", self._of("min", value), self._of("min", value)))
            case "entropy":
                share = op(copies, "/", self._size())
                return coalesce(self._of("sum", times(share, call("log2", op(self._size(), "/", copies)))), ZERO)
        order = Op("ORDER BY", (sort_key(value),))
        return call("map", self._of("list", value, order), self._of("list", copies, order))

    def _of(self, function: str, *args: Scalar) -> Scalar:
        return only_if(call(function, *args), self.is_counted)

    def _size(self) -> Column:
        """Add a window for the group's size. It shares the running count's order, so that rows are sorted once."""
        total = over(self._of("sum", self.copies), self._keys, [sort_key(self.value)], EVERY_ROW)
        self.windows[self._total] = cast(total, types.DOUBLE)
        return self._total

    def _at(self, position: Scalar) -> Scalar:
        running = over(self._of("sum", self.copies), self._keys, [sort_key(self.value)], SO_FAR)
        self.windows[self._through] = cast(running, types.DOUBLE)
        return only_if(call("min", self.value), all_of([self.is_counted, op(self._through, ">", position)]))

    def _quantiles(self, column: Column, name: str, given: tuple[Scalar, ...]) -> Scalar:
        size = self._size()
        if name == "median":  # the middle one or two values have the same median, whatever their type
            low, high = (self._at(call(way, op(op(size, "-", ONE), "/", _TWO))) for way in ("floor", "ceil"))
            is_even = op(op(call("max", size), "%", _TWO), "=", ZERO)
            return call("list_aggregate", call("list_value", low, case(is_even, high)), _MEDIAN)
        each = self._interpolated if name == "quantile_cont" else self._discrete
        values = [each(fraction, size) for fraction in fractions(given[0])]
        if types.is_nested(column.type):
            return case(self._of("bool_or", TRUE), call("list_value", *values))
        return values[0]

    def _discrete(self, fraction: Scalar, size: Column) -> Scalar:
        """Pick the value of rank ⌈size × fraction⌉. For a double, DuckDB snaps a product that is nearly whole."""
        if isinstance(fraction, Cast) and types.decimal(fraction.type):
            rank = cast(call("ceil", times(cast(size, "DECIMAL(18,0)"), cast(fraction, _widened(fraction)))), size.type)
        else:
            product = times(size, cast(fraction, types.DOUBLE))
            whole = call("floor", op(product, "+", number(0.5)))
            is_near = op(call("abs", op(product, "-", whole)), "<=", times(size, _SNAP))
            rank = case(is_near, whole, call("ceil", product))
        return self._at(op(call("greatest", ONE, rank), "-", ONE))

    def _interpolated(self, fraction: Scalar, size: Column) -> Scalar:
        """Compute low × (1 − d) + high × d, where d is how far the position lies beyond the lower value.

        Some builds of DuckDB fuse one product with the sum and round once. Its dot product is fused in the same way.
        """
        position = times(op(size, "-", ONE), cast(fraction, types.DOUBLE))
        low, high = (cast(self._at(call(way, position)), types.DOUBLE) for way in ("floor", "ceil"))
        beyond = call("max", op(position, "-", call("floor", position)))
        weights = call("list_value", beyond, op(ONE, "-", beyond))
        return case(op(beyond, ">", ZERO), call("list_dot_product", call("list_value", high, low), weights), low)

    def _product(self) -> Scalar:
        """Multiply the powers of the values, or add their logarithms if a power could overflow or vanish."""
        value, copies = self.value, self.copies
        is_ordinary = all_of([call("isfinite", value), op(value, "<>", ZERO)])
        exponent = times(copies, call("log2", case(is_ordinary, call("abs", value), ONE)))
        signs = self._of("product", call("pow", case(is_ordinary, call("sign", value), value), copies))
        magnitude = case(self._of("bool_and", is_ordinary), call("pow", _TWO, self._of("fsum", exponent)), ONE)
        is_in_range = op(self._of("sum", call("abs", exponent)), "<", _LARGEST_EXPONENT)
        return case(is_in_range, self._of("product", call("pow", value, copies)), times(signs, magnitude))


def _widened(fraction: Cast) -> str:
    """DuckDB multiplies decimals in 64 bits, and can overflow, unless one of them is wider than that."""
    return f"DECIMAL(20,{(types.decimal(fraction.type) or (0, 0))[1]})"
