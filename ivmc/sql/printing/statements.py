"""Prints a plan's statements."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ivmc.compiler.delta.zset import HANDLE, STORED_ROW, WEIGHT, Function, Reader, Recursion, Table, ZSet, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.identity import identical, identity
from ivmc.compiler.ir.scalars import (
    FALSE,
    NULL,
    ONE,
    TRUE,
    ZERO,
    Column,
    Op,
    Text,
    all_of,
    call,
    case,
    cast,
    is_null,
    keep,
    not_,
    op,
)
from ivmc.compiler.plan.statements import Action, Append, ApplyDelta, Assign, Create, Query, Remove, ReplaceGroups, Take
from ivmc.sql.names import quote_path
from ivmc.sql.printing.layout import Indented, Lines, bracket, template
from ivmc.sql.printing.merge import Merge, lacks_a_row
from ivmc.sql.printing.names import Names
from ivmc.sql.printing.queries import Printer
from ivmc.sql.template import Statement, render


@dataclass(frozen=True)
class Writer:
    """Prints the statements of one view."""

    names: Names
    built_ins: Container[str] = ()  # the functions to call by their full names
    wide_keys: Container[Column] = ()

    def statements(self, actions: Iterable[Action]) -> list[Statement]:
        return [statement for action in actions for statement in self._print(action)]

    def text(self, rows: ZSet, ctes: Mapping[Table, ZSet] | None = None) -> str:
        printer, lines = self._printer(), []
        for i, (table, body) in enumerate((ctes or {}).items()):
            lines += bracket(f"{', ' if i else 'WITH '}{quote_path(table.path)} AS ", printer.query(body), "")
        return render(template(lines + printer.query(rows))) or ""

    def _printer(self) -> Printer:
        return Printer(self.names, self.built_ins, self.wide_keys)

    def _print(self, action: Action) -> Iterator[Statement]:
        printer = self._printer()
        match action:
            case Query() | Create(table=Table(temporary=True)):
                yield _statement(action, printer.query(action.rows), printer)
            case Assign():
                yield _statement(action, [Indented(printer.query(action.value))], printer)
            case Create():
                head = f"CREATE OR REPLACE TABLE {quote_path(action.table.path)} AS"
                yield _statement(action, [head, *printer.query(action.rows)])
            case Append():
                header = printer.header(action.table, action.rows.values) if action.rows.values else ""
                head = f"INSERT INTO {quote_path(action.table.path)} {header}"
                yield _statement(action, [head, *printer.query(action.rows)], printer)
            case Remove():
                head = f"DELETE FROM {quote_path(action.table.path)} WHERE rowid IN "
                yield _statement(action, bracket(head, printer.query(action.handles), ""), printer)
            case Take():
                yield self._take(action)
            case ApplyDelta():
                yield self._merge(action, self._apply_delta(action))
            case ReplaceGroups():
                yield from self._replace_groups(action)

    def _take(self, action: Take) -> Statement:
        """Print each search as a DELETE in a CTE. The query reads what those return."""
        printer, names = self._printer(), [f"_ivmc_taken_{i}" for i in range(len(action.searches))]
        columns = printer.header(action.state, action.table.columns)[1:-1]
        deletes: Lines = []
        for name, rows in zip(names, action.searches, strict=True):
            body = [*printer.deletion(rows), f"RETURNING {columns}"]
            deletes += bracket(f"{', ' if deletes else 'WITH '}{name} AS ", body, "")
        statement = _statement(action, [" UNION ALL ".join(f"FROM {name}" for name in names)])
        statement["writes"] = action.state.path[-1]
        statement["takes"] = {"deletes": template(deletes), "like": f"FROM {quote_path(action.state.path)}"}
        return statement

    def _apply_delta(self, action: ApplyDelta) -> Merge:
        """Build a MERGE that inserts the added rows, and deletes one stored copy for each unit of negative weight."""
        columns, sign = action.table.columns, Column("_sign", types.BIGINT)
        twins = {column: column.twin("stored_") for column in columns}
        found = action.candidates.project({**{twin: column for column, twin in twins.items()}, STORED_ROW: HANDLE})
        deletes = action.removed.left_join(found, identical(twins))
        deletes = deletes.project({**keep([*columns, STORED_ROW]), sign: WEIGHT}).unweighted()
        if action.has_duplicates:  # numbering them by a window would take twice as long
            handles = Column("_handles", "")
            leaving = call("list_slice", call("list", STORED_ROW), ONE, Op("NEGATE", (sign,)))
            deletes = deletes.group([*identity(columns), sign], {handles: leaving, sign: sign})
            deletes = deletes.unnest({STORED_ROW: handles})
        deletes = deletes.project({**dict.fromkeys(columns, NULL), **keep([STORED_ROW, sign])})
        inserts = action.added.expand().extend({STORED_ROW: cast(NULL, types.BIGINT), sign: cast(ZERO, types.BIGINT)})
        is_missing = all_of([op(sign, "<", ZERO), is_null(STORED_ROW)])
        return Merge(action.table, union(inserts, deletes), is_missing, delete=TRUE, insert=TRUE)

    def _replace_groups(self, action: ReplaceGroups) -> Iterator[Statement]:
        table, groups, alive, is_corrupt = action.table, action.groups, action.alive, op(action.count, "<", ZERO)
        if action.are_taken:
            checked = case(is_corrupt, call("error", Text(lacks_a_row(table))), alive)
            yield from self._print(Append(action.purpose, table, groups.where(checked).select(table.columns)))
            return
        # Updates all over a large table fill the WAL and make a checkpoint rewrite it. Deletes and inserts do not.
        # And DuckDB skips an update to an equal value, even if the two differ in representation.
        if action.is_large or action.has_spellings:
            yield self._merge(action, Merge(table, groups.select([action.count, STORED_ROW]), is_corrupt, TRUE))
            yield from self._print(Append("", table, groups.where(alive).select(table.columns)))
            return
        update = [column for column in table.columns if column not in action.keys]
        rows, delete = groups.select([*table.columns, STORED_ROW]), FALSE if alive == TRUE else not_(alive)
        yield self._merge(action, Merge(table, rows, is_corrupt, delete, update, insert=alive))

    def _merge(self, action: ApplyDelta | ReplaceGroups, merge: Merge) -> Statement:
        printer = self._printer()
        statement = _statement(action, merge.lines(printer), printer)
        statement["without_merge"] = template(merge.as_separate_writes(self._printer()))
        statement["pairs_rows"] = bool(merge.update)
        return statement


def _statement(action: Action, lines: Lines, printer: Printer | None = None) -> Statement:
    """Assemble a statement. Without the `printer` that printed the lines, it always runs with the optimizer."""
    table = None if isinstance(action, Query | Assign) else action.table
    read = [*printer.relations, *([action.table] if isinstance(action, Remove) else ())] if printer else []
    # An ASOF join that is planned without the optimizer can crash DuckDB.
    needs_optimizer = (
        not printer or printer.has_asof_join or any(isinstance(one, Reader | Function | Recursion) for one in read)
    )
    paths = dict.fromkeys(relation.path for relation in read if isinstance(relation, Table))
    return Statement(
        rule=action.purpose,
        sql=template(lines),
        makes=table.path[-1] if table and table.temporary else None,
        sets=action.variable if isinstance(action, Assign) else None,
        writes=table.path[-1] if table and not table.temporary else None,
        reads=None if needs_optimizer else {f"{quote_path(path)} ": list(path) for path in paths},
        has_frames=bool(printer and printer.scalar.has_printed_frame),
        without_merge=None,
        pairs_rows=False,
    )
