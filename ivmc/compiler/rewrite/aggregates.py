"""Lowers algebraic aggregates to accumulators, and a projection that computes the results from those.

A grouping with any other aggregate stays a GroupBy, which recomputes the groups that a change touches.
"""

from __future__ import annotations

from collections.abc import Callable

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.identity import is_simple_column
from ivmc.compiler.ir.nodes import Accumulator, Aggregate, Filter, GroupBy, Join, Node, Project, Scan, Union, extend
from ivmc.compiler.ir.properties import never_null
from ivmc.compiler.ir.scalars import (
    ONE,
    TRUE,
    ZERO,
    Cast,
    Column,
    Scalar,
    Text,
    all_of,
    call,
    case,
    cast,
    function_of,
    is_op,
    keep,
    not_null,
    null_as,
    number,
    op,
    times,
)

_SYNONYMS = {
    "mean": "avg",
    "stddev": "stddev_samp",
    "variance": "var_samp",
    "count_star": "count",
    "countif": "count_if",
    **dict.fromkeys(("kahan_sum", "sumkahan"), "fsum"),
    **dict.fromkeys(("argmin", "min_by"), "arg_min"),
    **dict.fromkeys(("argmax", "max_by"), "arg_max"),
}
_VARIANCES = ("var_pop", "var_samp", "stddev_pop", "stddev_samp", "sem")
_ARG_EXTREMES = ("arg_min", "arg_max", "arg_min_null", "arg_max_null")
_BIVARIATE = (
    "covar_pop",
    "covar_samp",
    "corr",
    *(f"regr_{x}" for x in ("count", "avgx", "avgy", "sxx", "syy", "sxy", "slope", "r2")),
)
_NAN = cast(Text("NaN"), types.DOUBLE)
_EXACT_DIGITS = 26  # up to this width plus scale, a decimal's sum can be scaled to an integer without overflow


def lower_aggregates(root: Node) -> Node:
    def lower(node: Node) -> Node:
        if isinstance(node, GroupBy) and all(map(is_algebraic, node.measures.values())):
            return _Lowering(node).result()
        return node

    return graph.transform(root, lower)


def _name(measure: Scalar) -> str:
    name = function_of(measure).function
    return _SYNONYMS.get(name, name)


def _arguments(measure: Scalar) -> list[Scalar]:
    """List an aggregate's arguments without DISTINCT and ORDER BY, which no algebraic aggregate depends on."""
    args = (arg for arg in function_of(measure).args if not is_op(arg, "ORDER BY"))
    return [arg.args[0] if is_op(arg, "DISTINCT") else arg for arg in args]


def is_algebraic(measure: Scalar) -> bool:
    name, args = _name(measure), _arguments(measure)
    found = [arg.type for arg in args if isinstance(arg, Column | Cast)]
    if len(found) != len(args) or function_of(measure).path:
        return False
    if (name, found) == ("sum", [types.BIGNUM]):
        return True
    if name in ("sum", "avg"):
        return found[0] in (*types.INTEGERS, types.DOUBLE, types.BOOLEAN) or bool(types.decimal(found[0]))
    if name in ("fsum", "favg"):
        return found == [types.DOUBLE]
    if name in _ARG_EXTREMES:  # with an ORDER BY, which decides among ties, these are not algebraic
        return len(function_of(measure).args) == 2 and is_simple_column(args[-1])
    if name in _BIVARIATE:
        return found == [types.DOUBLE] * 2 or name == "regr_count"
    return len(args) <= 1 and name in ("count", "count_if", "min", "max", "bool_and", "bool_or", *_VARIANCES)


def _is_sum_over_count(measure: Scalar, node: GroupBy) -> bool:
    """Tell whether DuckDB's optimizer computes an average as sum / count, which can differ in the last bit.

    It does so without GROUP BY, and where that saves an aggregate. round() and comparisons expose the difference.
    """

    def plain(candidate: Scalar, *names: str) -> bool:
        bare = candidate == function_of(candidate) and list(candidate.args) == _arguments(candidate)
        return bare and _name(candidate) in names

    def counts_rows(other: Scalar) -> bool:
        return plain(other, "count", "avg") and all(_is_table_column(arg, node.input) for arg in other.args)

    if not plain(measure, "avg"):
        return False
    others = [other for other in node.measures.values() if other != measure]
    shared = any(plain(other, "sum", "count") and other.args == measure.args for other in others)
    return not node.keys or shared or (counts_rows(measure) and any(map(counts_rows, others)))


def _is_table_column(value: Scalar, node: Node) -> bool:
    """Tell whether a value is a table's own column. DuckDB counts such a column as count(*) unless it holds a NULL."""
    if isinstance(node, Project):
        return isinstance(value, Column) and _is_table_column(node.outputs[value], node.input)
    if isinstance(node, Filter | Join):
        return any(_is_table_column(value, child) for child in node.inputs if value in child.columns)
    return isinstance(node, Scan) and value in node.columns


def sum_type(value: Column) -> str:
    decimal = types.decimal(value.type)
    return f"DECIMAL(38,{decimal[1]})" if decimal else types.BIGNUM if value.type == types.BIGNUM else types.HUGEINT


def exact_mean(value: Column, total: Scalar, count: Scalar) -> Scalar:
    """Build a mean as one division of integers, as DuckDB does, so that a value equal to it compares equal."""
    count = cast(count, types.DOUBLE)
    width, scale = types.decimal(value.type) or (0, 0)
    if not scale or width + scale > _EXACT_DIGITS:
        return op(cast(total, types.DOUBLE), "/", count)
    return op(cast(times(total, number(10**scale)), types.DOUBLE), "/", times(count, number(10**scale)))


class _Lowering:
    def __init__(self, node: GroupBy) -> None:
        self.node = node
        self.accumulators: dict[Accumulator, Column] = {}
        self.operands: dict[Scalar, Column] = {}  # computed from every input row
        self.distinct: dict[tuple[Column, ...], tuple[Column, ...]] = {}  # maps DISTINCT operands to their columns
        self.has_distinct = any(is_op(a, "DISTINCT") for m in node.measures.values() for a in function_of(m).args)

    def result(self) -> Node:
        node = self.node
        finished = {column: self._finish(column, measure) for column, measure in node.measures.items()}
        rows = extend(node.input, {column: value for value, column in self.operands.items()})
        accumulators = {column: accumulator for accumulator, column in self.accumulators.items()}
        aggregate = Aggregate((self._with_distinct(rows) if self.distinct else rows,), node.keys, accumulators)
        return Project((aggregate,), {**keep(node.keys), **finished}) if finished else aggregate

    def _with_distinct(self, rows: Node) -> Node:
        """Feed each DISTINCT operand from its own branch of a union, in which the other operands are NULL."""
        keys, twins = self.node.keys, [twin for group in self.distinct.values() for twin in group]
        used = dict.fromkeys(arg for accumulator in self.accumulators for arg in accumulator.args)
        plain = [column for column in used if column not in twins]
        blank = {**keep(keys), **{column: null_as(column) for column in used}}
        branches = [Project((rows,), {**blank, **keep(plain)})] if plain else []
        for operands, group in self.distinct.items():
            values = Aggregate((rows,), tuple(dict.fromkeys([*keys, *operands])))
            branches.append(Project((values,), {**blank, **dict(zip(group, operands, strict=True))}))
        return branches[0] if len(branches) == 1 else Union(tuple(branches), tuple(blank))

    def _operand(self, value: Scalar, condition: Scalar = TRUE, type_: str = "") -> Column:
        """Return a column that holds the value where the condition holds, and is NULL elsewhere."""
        if isinstance(value, Column) and condition == TRUE and not (self.has_distinct and value in self.node.keys):
            return value
        column = value.twin() if isinstance(value, Column) else Column("value", getattr(value, "type", type_))
        return self.operands.setdefault(value if condition == TRUE else case(condition, value), column)

    def _finish(self, column: Column, measure: Scalar) -> Scalar:
        name, args = _name(measure), _arguments(measure)
        condition = measure.args[1] if is_op(measure, "FILTER") else TRUE
        if name in _ARG_EXTREMES:
            by = self._operand(args[1], all_of([condition, TRUE if name.endswith("_null") else not_null(args[0])]))
            accumulator = Accumulator("arg_min" if "min" in name else "arg_max", (self._operand(args[0]), by))
            return self._accumulate(accumulator, column.type, column.collated)
        if len(args) == 2:
            condition = all_of([condition, *map(not_null, args)])
        operands = tuple(self._operand(arg, condition) for arg in args)
        if not args and (condition != TRUE or self.has_distinct):
            operands = (self._operand(TRUE, condition, types.BOOLEAN),)
        is_distinct = any(is_op(arg, "DISTINCT") for arg in function_of(measure).args)
        if is_distinct and name not in ("min", "max", "bool_and", "bool_or"):
            operands = self.distinct.setdefault(operands, tuple(operand.twin() for operand in operands))
        if not operands or name in ("count", "regr_count"):
            return cast(self._count(*operands[:1]), column.type)
        return self._formula("split_avg" if _is_sum_over_count(measure, self.node) else name, column, *operands)

    def _accumulate(self, accumulator: Accumulator, type_: str, collated: bool = False) -> Column:
        name = "_".join([accumulator.kind.removeprefix("float_"), *(arg.name for arg in accumulator.args[:1])])
        return self.accumulators.setdefault(accumulator, Column(name, type_, collated))

    def _count(self, *operand: Column) -> Column:
        every_row = not self.has_distinct and all(never_null(column, self.node.input) for column in operand)
        return self._accumulate(Accumulator("count", () if every_row else operand), types.BIGINT)

    def _sum(self, x: Column) -> Column:
        if x.type == types.DOUBLE:
            return self._accumulate(Accumulator("float_sum", (x,)), types.DOUBLE)
        return self._accumulate(Accumulator("sum", (x,)), sum_type(x))

    def _mean(self, x: Column) -> Scalar:
        return exact_mean(x, self._sum(x), self._count(x))

    def _moment(self, x: Column, y: Column) -> Column:
        return self._accumulate(Accumulator("comoment", (x, y)), types.DOUBLE)

    def _formula(self, name: str, column: Column, x: Column, *second: Column) -> Scalar:
        if name in ("min", "max"):
            return self._accumulate(Accumulator("min" if name == "min" else "max", (x,)), column.type, column.collated)
        n, y = self._count(x), second[0] if second else x

        def given(value: Scalar, rows: Scalar = ZERO) -> Scalar:
            return case(op(n, ">", rows), value)

        def per(moment: Scalar) -> Scalar:
            return given(op(moment, "/", op(n, "-", ONE)), ONE) if name.endswith("samp") else given(op(moment, "/", n))

        def root(moment: Scalar) -> Scalar:
            return call("sqrt", op(moment, "/", n))

        def correlation() -> Scalar:
            spreads = times(root(self._moment(x, x)), root(self._moment(y, y)))
            return case(op(spreads, "<>", ZERO), op(op(self._moment(x, y), "/", n), "/", spreads), _NAN)

        def determination() -> Scalar:
            explained = case(
                op(self._moment(x, x), "=", ZERO), cast(ONE, types.DOUBLE), call("pow", correlation(), number(2))
            )
            return case(op(self._moment(y, y), "<>", ZERO), explained)

        def slope() -> Scalar:
            spread = self._moment(y, y)
            return case(op(spread, "<>", ZERO), op(self._moment(x, y), "/", spread), _NAN)

        # DuckDB names the arguments regr_*(y, x), so its y is the x here.
        formulas: dict[str, Callable[[], Scalar]] = {
            "sum": lambda: given(self._sum(x)),
            "fsum": lambda: given(self._accumulate(Accumulator("fsum", (x,)), types.DOUBLE)),
            "favg": lambda: given(self._accumulate(Accumulator("favg", (x,)), types.DOUBLE)),
            "count_if": lambda: given(self._sum(x)),
            "avg": lambda: given(self._mean(x)),
            "split_avg": lambda: given(op(cast(self._sum(x), types.DOUBLE), "/", cast(n, types.DOUBLE))),
            "bool_and": lambda: given(op(self._sum(x), "=", n)),
            "bool_or": lambda: given(op(self._sum(x), ">", ZERO)),
            **dict.fromkeys(("var_pop", "var_samp", "covar_pop", "covar_samp"), lambda: per(self._moment(x, y))),
            **dict.fromkeys(("stddev_pop", "stddev_samp"), lambda: call("sqrt", per(self._moment(x, x)))),
            "sem": lambda: given(op(root(self._moment(x, x)), "/", call("sqrt", n))),
            "corr": lambda: given(correlation()),
            "regr_avgx": lambda: given(self._mean(y)),
            "regr_avgy": lambda: given(self._mean(x)),
            "regr_sxx": lambda: given(self._moment(y, y)),
            "regr_syy": lambda: given(self._moment(x, x)),
            "regr_sxy": lambda: given(self._moment(x, y)),
            "regr_slope": lambda: given(slope()),
            "regr_r2": lambda: given(determination()),
        }
        if name == "sem" or (name in ("covar_pop", "regr_sxy") and x is y):
            # The stored moment of one value is always 0, but these aggregates are NaN if that value is not finite.
            return case(op(n, "=", ONE), op(self._sum(x), "-", self._sum(x)), formulas[name]())
        return formulas[name]()
