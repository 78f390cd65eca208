"""Prints Z-set expressions as queries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping

from ivmc.compiler.delta.zset import (
    UNREAD,
    Function,
    Item,
    Member,
    Reader,
    Recursion,
    Ref,
    Relation,
    Rows,
    Sum,
    Table,
    ZSet,
)
from ivmc.compiler.ir.scalars import NULL, ONE, ZERO, Column, Scalar, call, is_op, op, variable_value
from ivmc.sql.names import quote, quote_path
from ivmc.sql.printing.layout import Branches, Indented, Lines, Needs, bracket, clause, conjunction, when
from ivmc.sql.printing.names import Names
from ivmc.sql.printing.scalars import ScalarPrinter
from ivmc.sql.printing.signs import keep_both_keys, shows_sign
from ivmc.sql.printing.wide_keys import in_ranges, without_bitmap
from ivmc.sql.template import CANNOT_RETRY, HAS_READ_ROWS, condition


class Printer:
    """Prints one statement. Every column is qualified by an alias that is unique in it."""

    def __init__(self, names: Names, built_ins: Container[str], wide_keys: Container[Column] = ()) -> None:
        self.names, self.wide_keys = names, wide_keys
        self.scalar = ScalarPrinter(self._leaf, shows_sign, built_ins)
        self._aliases: dict[Item, str] = {}
        self._initials: Counter[str] = Counter()
        self.relations: list[Relation] = []  # every FROM item printed so far
        self.has_asof_join = False

    def query(self, rows: ZSet) -> Lines:
        inner = _unwrapped(rows)
        if isinstance(inner, ZSet):
            return self.query(inner)
        if isinstance(inner, Sum):
            return self._sum(inner)
        for item in rows.items:
            self.alias(item)
        lines: Lines = [Needs(tuple(condition(*one) for one in group)) for group in rows.needs]
        if rows.unconsolidated is None:
            lines += self._select(rows.values, is_one_group=rows.groups == ())
        else:
            lines += when(CANNOT_RETRY, self._select(rows.values), self._select(rows.unconsolidated))
        if rows.first:
            lines += self.item("FROM ", rows.first)
        for joined in rows.joins:
            self.has_asof_join |= joined.kind.startswith("ASOF")
            cross = joined.kind == "JOIN" and not joined.on
            lines += self.item("CROSS JOIN " if cross else joined.kind + " ", joined.item, joined.is_summed)
            if not cross:
                tests = (without_bitmap(keep_both_keys(test), rows, self.wide_keys) for test in joined.on)
                on = [self.scalar.conjunct(test) for test in tests]
                lines.append(Indented(conjunction("ON", on or ["TRUE"])))
        lines += self._where(rows)
        return lines + (self._tail(rows) if rows.unconsolidated is None else when(CANNOT_RETRY, self._tail(rows), []))

    def deletion(self, rows: ZSet) -> Lines:
        """Print a DELETE of the rows that a query picks from one table."""
        assert rows.first and not rows.joins
        return [*self.item("DELETE FROM ", rows.first), *self._where(rows)]

    def _select(self, values: Mapping[Column, Scalar], is_one_group: bool = False) -> Lines:
        """Print a select list. An empty one gets a filler, which is an aggregate if the query must give one row."""
        filler = f"{self.scalar(call('count_star')) if is_one_group else 1} AS _row"
        return clause("SELECT", [self._output(column, value) for column, value in values.items()] or [filler])

    def _where(self, rows: ZSet) -> Lines:
        conditions = [self.scalar.conjunct(c) for c in rows.conditions if not is_op(c, UNREAD)]
        lines = conjunction("WHERE", conditions)
        for member in rows.members:
            lines += self._member("  AND" if lines else "WHERE", member)
        unread = [self.scalar.conjunct(c.args[0]) for c in rows.conditions if is_op(c, UNREAD)]
        return lines + (when(HAS_READ_ROWS, conjunction("  AND" if lines else "WHERE", unread), []) if unread else [])

    def _tail(self, rows: ZSet) -> Lines:
        lines = clause("GROUP BY", [*map(self.scalar, rows.groups or ())])
        lines += conjunction("HAVING", map(self.scalar.conjunct, rows.having))
        lines += conjunction("QUALIFY", map(self.scalar.conjunct, rows.qualify))
        lines += clause("ORDER BY", [*map(self.scalar, rows.order)])
        if rows.limit is not None:
            lines.append(f"LIMIT {rows.limit}")
        if rows.is_barrier:
            lines.append("OFFSET 0  /* keeps later filters from running first */")
        return lines

    def alias(self, item: Item) -> str:
        if item not in self._aliases:
            initial = _initial(item.relation)
            self._initials[initial] += 1
            self._aliases[item] = initial + (str(self._initials[initial]) if self._initials[initial] > 1 else "")
        return self._aliases[item]

    def column(self, relation: Relation, column: Column) -> str:
        own: Mapping[Column, str] = relation.names if isinstance(relation, Table | Reader) else {}
        return quote(own[column] if column in own else self.names[column])

    def header(self, relation: Relation, columns: Iterable[Column]) -> str:
        return f"({', '.join(self.column(relation, column) for column in columns)})"

    def item(self, keyword: str, item: Item, is_summed: bool = False) -> Lines:
        relation, alias = item.relation, f" AS {self.alias(item)}"
        if is_summed and isinstance(relation, Sum):
            # If its statistics prove the right side of a left join empty, DuckDB expects no rows from the join either,
            # and takes any sum over them for 0. It does not conclude that from a union, and still carries keys through.
            nothing = ZSet(dict.fromkeys(relation.terms[0].values, NULL), conditions=(op(ONE, "=", ZERO),))
            relation = Sum((ZSet.of(relation, nothing.values), nothing))
        while isinstance(relation, ZSet) and (inner := _unwrapped(relation)):
            relation = inner
        if isinstance(relation, Sum) and len(relation.terms) == 1 and not _is_skippable(relation.terms[0]):
            relation = relation.terms[0]
        if isinstance(relation, ZSet) and (table := self._whole_table(relation)):
            relation = table
        self.relations.append(relation)
        match relation:
            case Table():
                needs = [Needs((condition("filled", relation.path[0]),))] if relation.temporary else []
                return [*needs, keyword + quote_path(relation.path) + alias]
            case Reader():
                return [f"{keyword}{quote(relation.function)}({', '.join(relation.arguments)}){alias}"]
            case Function():
                suffix = " WITH ORDINALITY" * relation.ordinality + alias + self.header(relation, relation.columns)
                return [keyword + self.scalar(relation.call) + suffix]
            case Rows():
                rows = clause("VALUES", [f"({self.scalar.list(row)})" for row in relation.rows])
                return bracket(keyword, rows, alias + self.header(relation, relation.columns))
            case Recursion():
                return bracket(keyword, self._recursion(relation), alias)
            case Sum():
                return bracket(keyword, self._sum(relation), alias)
        return bracket(keyword, self.query(relation), alias)

    def _whole_table(self, rows: ZSet) -> Table | None:
        """Return the table that a subquery only picks columns from, provided that it renames none."""
        relation = rows.first.relation if rows.first and _only_picks_columns(rows) else None
        if isinstance(relation, Table) and all(self.column(relation, c) == self.column(rows, c) for c in rows.values):
            return relation
        return None

    def _leaf(self, scalar: Scalar) -> str:
        assert isinstance(scalar, Ref), f"{scalar} is not a column of the query"
        return f"{self.alias(scalar.item)}.{self.column(scalar.item.relation, scalar.column)}"

    def _output(self, column: Column, value: Scalar) -> str:
        name = quote(self.names[column])
        named = isinstance(value, Ref) and self.column(value.item.relation, value.column) == name
        return self.scalar(value) + ("" if named else f" AS {name}")

    def _member(self, keyword: str, member: Member) -> Lines:
        keys = self.query(member.keys)
        if member.value is None:
            return bracket(f"{keyword} EXISTS ", keys, "")
        value = self.scalar.operand(member.value)
        if not member.ranges:
            return bracket(f"{keyword} {value} IN ", keys, "")
        ranges = self.scalar(in_ranges(member.value, member.ranges))
        choice = f"{keyword} CASE WHEN {self.scalar(variable_value(member.ranges))} IS NULL THEN {value} IN "
        return when(
            condition("unset", member.ranges), bracket(choice, keys, f" ELSE {ranges} END"), [f"{keyword} ({ranges})"]
        )

    def _term(self, rows: ZSet) -> Lines:
        lines = self.query(rows)
        return bracket("", lines, "") if rows.order or rows.is_barrier or rows.limit is not None else lines

    def _sum(self, total: Sum) -> Lines:
        terms = [self._term(term) for term in total.terms]
        return [Branches(terms, self._term(total.otherwise) if total.otherwise else None)]

    def _recursion(self, recursion: Recursion) -> Lines:
        table = recursion.table
        name = quote_path(table.path)
        key = ScalarPrinter(lambda c: self.column(table, c) if isinstance(c, Column) else "").list(recursion.using_key)
        union = "UNION" if recursion.distinct else "UNION ALL"
        body = [*bracket("", self.query(recursion.base), ""), union, *bracket("", self.query(recursion.step), "")]
        head = f"WITH RECURSIVE {name}{self.header(table, table.columns)}{key and f' USING KEY ({key})'} AS "
        return [*bracket(head, body, ""), f"SELECT * FROM {name}"]


def _only_picks_columns(rows: ZSet) -> bool:
    """Tell whether a query only picks columns from a single relation."""
    plain = not (rows.joins or rows.conditions or rows.members or rows.needs or rows.closed)
    return plain and all(rows.first and value == Ref(rows.first, column) for column, value in rows.values.items())


def _unwrapped(rows: ZSet) -> ZSet | Sum | None:
    """Return the subquery whose rows and columns a query passes on unchanged, if there is one."""
    inner = rows.first.relation if rows.first and _only_picks_columns(rows) else None
    if isinstance(inner, ZSet | Sum):
        columns = inner.values if isinstance(inner, ZSet) else inner.terms[0].values
        return inner if list(columns) == list(rows.values) else None
    return None


def _is_skippable(relation: Relation) -> bool:
    """Tell whether skip conditions can show a relation to be empty at run time."""
    match relation:
        case Table():
            return relation.temporary
        case Sum():
            return all(map(_is_skippable, (*relation.terms, *filter(None, [relation.otherwise]))))
        case Recursion():
            return _is_skippable(relation.base) or _is_skippable(relation.step)
        case ZSet():
            parts = (*(item.relation for item in relation.items), *(member.keys for member in relation.members))
            return bool(relation.needs) or any(map(_is_skippable, parts))
    return False


def _initial(relation: Relation) -> str:
    if isinstance(relation, Table):
        name = relation.path[-1].rpartition("$")[2]
        letter = "d" if relation.temporary else name[:1].lower()
        return letter if letter.isascii() and letter.isalpha() else "t"
    if isinstance(relation, ZSet) and relation.first:
        return _initial(relation.first.relation)
    return _initial(relation.terms[0]) if isinstance(relation, Sum) else "r"
