"""Translates the statements of view files, each after the statements whose columns it needs."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import duckdb
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError, UnsupportedError
from sqlglot.tokenizer_core import Token

from ivmc.errors import Error, brief
from ivmc.project.dialects.mysql import MYSQL
from ivmc.project.dialects.parsing import parse, warnings_refused
from ivmc.project.dialects.postgres import POSTGRES
from ivmc.project.dialects.queries import Queries, renamed
from ivmc.project.dialects.rules import Rules
from ivmc.project.dialects.tables import query_columns
from ivmc.project.dialects.templates import bracketed, printed
from ivmc.project.dialects.types import Columns
from ivmc.project.dialects.untested import corrected, unchecked_constructs
from ivmc.project.viewfile import Text, statements, tokenize
from ivmc.sql.binding.tree import subtrees
from ivmc.sql.catalog import functions
from ivmc.sql.session import Session

_TESTED = {system.name: system for system in (POSTGRES, MYSQL)}
# Most properties say how a relation is stored, and are dropped. These affect its rows or access, and are refused.
_SEMANTIC_PROPERTIES = ("Temporary", "Like", "Inherits", "PartitionedOf", "External", "Location", "Policy", "RowAccess")


class _UnknownTableError(Exception):
    """Neither the files nor the database give the columns of a table."""


@dataclass
class _Statement:
    text: Text
    tokens: Sequence[Token]
    path: tuple[str, ...] = ()  # the table or view that the statement defines, in lower case
    is_table: bool = False
    is_started: bool = False  # translation has begun, which ends the recursion on a cycle
    trees: dict[bool, exp.Expr] = field(default_factory=dict)  # the parse tree for each value of `keep_calls`
    sql: str = ""
    columns: Columns | None = None

    @property
    def line(self) -> int:
        return self.text.sql.count("\n", 0, self.tokens[0].start) + 1


class Translator:
    """A translator checks its output in the empty database `scratch`, and finds the user's tables with `stored`."""

    def __init__(
        self,
        texts: Sequence[Text],
        dialect: str,
        scratch: duckdb.DuckDBPyConnection,
        stored: Callable[[exp.Table], Columns | None],
    ) -> None:
        self.dialect, self.scratch, self.stored = dialect, scratch, stored
        self.statements = [_Statement(text, tokens) for text in texts for tokens in statements(tokenize(text, dialect))]
        for statement in self.statements:
            if _is_source_or_sink(statement.tokens):  # this is ivmc's own statement, in every dialect
                statement.sql = statement.text.sql[statement.tokens[0].start : statement.tokens[-1].end + 1]
                statement.is_started = True
                continue
            with self._reporting(statement):
                tree = self._parse(statement, keep_calls=dialect in _TESTED)
            if not isinstance(tree, exp.Create):
                statement.path = ((statement.text.name or "").lower(),)
            elif tree.kind in ("TABLE", "VIEW") and (table := tree.this.find(exp.Table)):
                statement.path = _path(table)
                statement.is_table = tree.kind == "TABLE"

    def file(self, text: Text) -> str:
        parts = []
        line = 1
        for statement in self.statements:
            if statement.text is text:
                self._translate(statement)
                parts.append("\n" * (statement.line - line) + statement.sql + ";")
                line += parts[-1].count("\n")
        return "".join(parts)

    def _parse(self, statement: _Statement, keep_calls: bool) -> exp.Expr:
        if keep_calls not in statement.trees:
            tree = parse(statement.tokens, statement.text.sql, self.dialect, keep_calls=keep_calls)
            statement.trees[keep_calls] = tree
        return statement.trees[keep_calls].copy()

    def _translate(self, statement: _Statement) -> None:
        if not statement.is_started:
            statement.is_started = True
            with self._reporting(statement):
                statement.sql = self._definition(statement)

    def _definition(self, statement: _Statement) -> str:
        tree = self._parse(statement, keep_calls=self.dialect in _TESTED and not statement.is_table)
        if any(limit.args.get("with_ties") for limit in tree.find_all(exp.LimitOptions)):
            raise UnsupportedError("DuckDB has no WITH TIES; filter on rank() instead")
        if isinstance(tree, exp.Query | exp.Values):
            return self._query(statement)
        if not isinstance(tree, exp.Create) or tree.kind not in ("VIEW", "TABLE", "SCHEMA"):
            raise UnsupportedError("only queries and CREATE MATERIALIZED VIEW, VIEW, TABLE and SCHEMA are translated")
        properties = [type(p).__name__.removesuffix("Property") for p in _properties(tree)]
        for name in properties:
            if any(word in name for word in _SEMANTIC_PROPERTIES):
                raise UnsupportedError(f"the {name} clause has no equivalent in a view file")
        tree.set("properties", None)
        materialized = "Materialized" in properties or "Dynamic" in properties
        if not materialized and tree.kind != "VIEW":
            return self._table(statement, tree)
        if not tree.expression:
            raise UnsupportedError("the view has no query")
        head = ["CREATE", "OR REPLACE" * bool(tree.args.get("replace")), "MATERIALIZED" * materialized, "VIEW"]
        head += ["IF NOT EXISTS" * bool(tree.args.get("exists")), self._view_name(tree.this), "AS"]
        return " ".join([*filter(None, head), self._query(statement)])

    def _table(self, statement: _Statement, tree: exp.Create) -> str:
        if tree.args.get("clone"):
            raise UnsupportedError("DuckDB cannot clone a table")
        for index in list(tree.find_all(exp.IndexColumnConstraint)):
            index.pop()
        query = tree.expression and tree.expression.pop()
        table = corrected(tree, self.dialect)
        if query:
            return self._validated(f"{printed(table)} AS {self._query(statement)}")
        columns = [column for column in table.find_all(exp.ColumnDef) if column.parent is table.this and column.kind]
        nulls = [exp.Cast(this=exp.Null(), to=column.args["kind"].copy()).as_(column.this) for column in columns]
        statement.columns = query_columns(self.scratch, printed(exp.select(*nulls))) if nulls else None
        return self._validated(printed(table))

    def _view_name(self, name: exp.Expr) -> str:
        for column in list(name.find_all(exp.ColumnDef)):
            described = all(
                isinstance(c.kind, exp.CommentColumnConstraint | exp.Properties) for c in column.constraints
            )
            if column.kind or not described:
                raise UnsupportedError(f"the view's column {column.name} has a type or a constraint")
            column.replace(column.this)
        return printed(name)

    def _query(self, statement: _Statement) -> str:
        caveats = []
        if self.dialect in _TESTED:
            tree = self._parse(statement, keep_calls=True)
            queries = Queries(Rules(_TESTED[self.dialect], self.scratch), self._columns)
            try:
                query, columns = queries.query(_query_of(tree))
            except _UnknownTableError as error:
                caveats.append(f"the columns of {error}, whose types are unknown")
            else:
                has_names = isinstance(tree, exp.Create) and isinstance(tree.this, exp.Schema)
                statement.columns = renamed(columns, tree.this if has_names else None)
                return self._validated(printed(bracketed(query)))
        query = _query_of(self._parse(statement, keep_calls=False))
        sql = self._validated(printed(corrected(query, self.dialect)))
        [(serialized,)] = self.scratch.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()
        if missing := sorted(_called_functions(json.loads(serialized)) - _built_in_functions()):
            raise UnsupportedError(f"DuckDB has no function {missing[0]}")
        if names := unchecked_constructs(query, self.dialect, statement.text.sql):
            warnings.warn(
                f"{statement.text.origin}:{statement.line}: the translation from {self.dialect} has not been checked "
                f"for {', '.join(names + caveats)}. Compare the view's rows with the original's.",
                stacklevel=2,
            )
        return sql

    def _columns(self, table: exp.Table) -> Columns:
        """Find a relation's columns. A view in the files wins over the database, but a table in the files does not."""
        name = exp.Table(**{key: table.copy().args.get(key) for key in ("this", "db", "catalog")})
        columns = self.stored(name)
        for statement in self.statements:
            if statement.path == _path(name) and not (statement.is_table and columns):
                self._translate(statement)
                columns = statement.columns or columns
        columns = columns or query_columns(self.scratch, printed(exp.select("*").from_(name)))  # a data file
        if not columns:
            raise _UnknownTableError(printed(name))
        return columns

    def _validated(self, sql: str) -> str:
        self.scratch.extract_statements(sql)
        return sql

    @contextmanager
    def _reporting(self, statement: _Statement) -> Iterator[None]:
        def refusal(problem: str, line: int | None = None) -> Error:
            return Error(
                f"{statement.text.origin}:{line or statement.line}: cannot translate from {self.dialect}: "
                f"{problem.rstrip('.?')}. Change the statement, or write it in DuckDB's SQL."
            )

        try:
            with warnings_refused():
                yield
        except ParseError as error:
            first = error.errors[0] if error.errors else {}
            near = f" near `{first['highlight']}`" if first.get("highlight") else ""
            raise refusal(f"the statement does not parse{near}", first.get("line")) from error
        except (SqlglotError, duckdb.Error) as error:
            raise refusal(brief(error)) from error
        except RecursionError:
            raise refusal("the statement nests too deeply") from None


@cache
def _built_in_functions() -> frozenset[str]:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as con:
        return frozenset({function.name for function in functions(Session(con))} | {"unnest"})


def _is_source_or_sink(tokens: Sequence[Token]) -> bool:
    words = [token.text.upper() for token in tokens[:4]]
    heads = (["CREATE"], ["CREATE", "OR", "REPLACE"])
    return any(words[: len(head) + 1] == [*head, kind] for head in heads for kind in ("SOURCE", "SINK"))


def _path(table: exp.Table) -> tuple[str, ...]:
    """Return a table's path in lower case, without the default schema."""
    schema, name = table.db.lower(), table.name.lower()
    return (name,) if schema in ("", "main") else (schema, name)


def _query_of(tree: exp.Expr) -> exp.Expr:
    query: exp.Expr = tree.expression if isinstance(tree, exp.Create) else tree
    return query


def _properties(tree: exp.Create) -> list[exp.Expr]:
    properties = tree.args.get("properties")
    return list(properties.expressions) if properties else []


def _called_functions(tree: object) -> set[str]:
    names = (node["function_name"] for node in subtrees(tree) if node.get("class") == "FUNCTION")
    return {name.lower() for name in names if name.isidentifier()}
