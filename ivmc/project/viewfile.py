"""Splits view files into statements, and tells what each statement defines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Literal

import duckdb
from sqlglot import Dialect
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from ivmc.compiler.ir.definition import Definition
from ivmc.errors import Error, brief
from ivmc.project.options import checked_option, checked_sink_option, checked_source_option, sink_format, source_mode
from ivmc.sql.messages import error_class, line_of
from ivmc.sql.quoting import fold

Kind = Literal["materialized", "source", "sink", "view", "table", "macro", "type", "schema", "sequence", "index"]

REPLACEABLE = ("view", "macro", "type")  # these kinds hold no data, so replacing one loses nothing
MAX_NESTING = 200  # levels of brackets
_KINDS: dict[str, Kind] = {
    **{"VIEW": "view", "TABLE": "table", "MACRO": "macro", "FUNCTION": "macro", "TYPE": "type"},
    **{"SCHEMA": "schema", "SEQUENCE": "sequence", "INDEX": "index", "SOURCE": "source", "SINK": "sink"},
}
_QUERY_STARTS = ("SELECT", "WITH", "FROM", "VALUES", "PIVOT", "UNPIVOT", "TABLE", "(")
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)


@dataclass(frozen=True)
class Text:
    sql: str
    origin: str  # the file's path, or a label such as <stdin>, for messages
    name: str | None = None  # the name of the view that a bare SELECT in the text defines


@dataclass(frozen=True)
class Entry:
    """An entry is one statement of a view file, which defines one object."""

    kind: Kind
    path: tuple[str, ...]
    sql: str  # the whole statement
    origin: str
    line: int  # 0 if it comes from no text
    query: str = ""  # only a view has a query
    query_line: int = 0
    columns: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()  # the WITH clause of a materialized view, a source or a sink
    reads: tuple[str, ...] = ()  # the name of a sink's view
    replaces: bool = False  # the statement has OR REPLACE, or is a bare SELECT
    optional: bool = False  # the statement has IF NOT EXISTS
    after_name: str = ""  # the statement's text after the object's name
    body: str = ""  # the text after the first AS outside brackets, unless the object is a view
    is_table_macro: bool = False

    def error(self, problem: str | Error | duckdb.Error, in_query: bool = True) -> Error:
        """Prefix a problem with its file and line. With `in_query`, DuckDB counted lines from the view's query."""
        line = self.line
        if isinstance(problem, duckdb.Error):
            line = (self.query_line if in_query and self.query else self.line) + line_of(problem) - 1
        place = f"{self.origin}:{line}" if self.line else self.origin
        if isinstance(problem, str):
            return Error(f"{place}: {problem}")
        return error_class(problem)(f"{place}: {brief(problem)}")


def tokenize(text: Text, dialect: str = "duckdb") -> list[Token]:
    try:
        tokens = Dialect.get_or_raise(dialect).tokenize(text.sql)
    except TokenError as error:
        line = text.sql.count("\n", 0, _unclosed_at(text.sql)) + 1
        raise Error(f"{text.origin}:{line}: a quote or a comment is never closed") from error
    depth = 0
    for token in tokens:
        depth += _depth_change(token)
        if depth > MAX_NESTING:
            raise Error(
                f"{text.origin}:{token.line}: brackets nest more than {MAX_NESTING} deep; split the query into views"
            )
    return tokens


def _depth_change(token: Token) -> int:
    return (token.token_type in _OPENING) - (token.token_type in _CLOSING)


def _unclosed_at(sql: str) -> int:
    """Return the offset of an unclosed quote or comment, which is where DuckDB's tokenizer stops."""
    tokens = duckdb.tokenize(sql)
    return len(sql.encode()[: tokens[-1][0]].decode(errors="ignore")) if tokens else 0


def statements(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    runs = groupby(tokens, lambda token: token.token_type == TokenType.SEMICOLON)
    return (list(run) for is_separator, run in runs if not is_separator)


def read_entries(texts: Sequence[Text]) -> list[Entry]:
    """Split texts into entries. If none of them is a materialized view, each plain view becomes one."""
    entries: list[Entry] = []
    for text in texts:
        found = [_StatementParser(text, tokens).entry() for tokens in statements(tokenize(text))]
        bare = [entry for entry in found if entry.query == entry.sql]
        if len(bare) > 1:
            raise bare[1].error("a second query without a name; write CREATE MATERIALIZED VIEW name AS before each")
        entries += found
    if any(entry.kind == "materialized" for entry in entries):
        return entries
    return [replace(entry, kind="materialized") if entry.kind == "view" else entry for entry in entries]


def same_query(one: str, other: str) -> bool:
    """Tell whether two queries differ only in comments, layout and the case of unquoted words."""

    def words(query: str) -> list[str]:
        pieces = (query[token.start : token.end + 1] for token in tokenize(Text(query, "")))
        return [" ".join(fold(piece).split()) if piece[-1:] not in "'\"$" else piece for piece in pieces]

    return words(one) == words(other)


def kept_definition(entry: Entry, old: Definition, label: str) -> Definition | None:
    """Return the stored definition if the entry leaves it in force, or None if the entry replaces it.

    An unedited view thus keeps the time zone and the directory that it was created in.
    """
    has_same_head = list(entry.columns) == old["columns"] and dict(entry.options) == old["options"]
    if has_same_head and same_query(entry.query, old["query"]):
        return {**old, "query": entry.query}
    if entry.optional:
        return old
    if not entry.replaces:
        raise entry.error(f"{label} exists already, with another definition; write CREATE OR REPLACE to replace it")
    return None


def entry_of(definition: Definition, label: str) -> Entry:
    """Make an entry from a stored view, as if a file had defined it."""
    path, query = (definition["schema"], definition["name"]), definition["query"]
    columns, options = tuple(definition["columns"]), tuple(definition["options"].items())
    return Entry("materialized", path, query, f"the definition of {label}", 1, query, 1, columns, options)


def read_view(sql: str) -> Entry:
    """Parse one CREATE VIEW statement, as DuckDB's catalog prints it."""
    return read_entries([Text(sql, "the catalog")])[0]


class _StatementParser:
    """This parser reads only the head of a statement, and leaves the rest to DuckDB."""

    def __init__(self, text: Text, tokens: Sequence[Token]) -> None:
        self.text, self.tokens = text, tokens
        self.position = 0
        self.line = self._line_of(tokens[0])

    def entry(self) -> Entry:
        text, sql = self.text, self._rest()
        if self._word() in _QUERY_STARTS:
            if not text.name:
                raise self._error("a query needs a name; write CREATE MATERIALIZED VIEW name AS before it")
            return Entry("materialized", (text.name,), sql, text.origin, self.line, sql, self.line, replaces=True)
        created = self._accept("CREATE")
        replaces = self._accept("OR", "REPLACE")
        materialized = self._accept("MATERIALIZED")
        self._accept("UNIQUE")
        kind = _KINDS.get(self._word())
        if not created or not kind or (materialized and kind != "view"):
            start = " ".join(sql.split()[:3])
            raise self._error(
                f"`{start} …` does not belong in a view file, "
                "which holds CREATE MATERIALIZED VIEW, SOURCE, SINK, VIEW, TABLE, MACRO, TYPE and SCHEMA"
            )
        self.position += 1
        optional = self._accept("IF", "NOT", "EXISTS")
        path = self._names(".")
        if kind == "index" and self._accept("ON"):
            path = (*self._names(".")[:-1], path[-1])  # an index is in the schema of its table
        entry = Entry(kind, path, sql, text.origin, self.line, replaces=replaces, optional=optional)
        entry = replace(entry, after_name=self._rest())
        if kind == "source":
            return self._source(entry)
        if kind == "sink":
            return self._sink(entry)
        if kind != "view":
            self._skip_past("AS")
            return replace(entry, body=self._rest(), is_table_macro=kind == "macro" and self._word() == "TABLE")
        columns = self._names(",") if self._accept("(") else ()
        is_closed = not columns or self._accept(")")
        options = self._options(checked_option) if materialized and self._accept("WITH") else ()
        if not is_closed or not self._accept("AS") or not self._word():
            raise self._error("expected AS and a query after the view's name")
        query_line = self._line_of(self.tokens[self.position])
        kind = "materialized" if materialized else "view"
        return replace(entry, kind=kind, columns=columns, options=options, query=self._rest(), query_line=query_line)

    def _source(self, entry: Entry) -> Entry:
        """Parse either a list of columns, which is left to DuckDB, or a WITH clause."""
        options = self._options(checked_source_option) if self._accept("WITH") else ()
        depths = list(accumulate(map(_depth_change, self.tokens[self.position :])))
        has_columns = self._word() == "(" and all(depths[:-1]) and not depths[-1]
        if bool(self._word()) if options else not has_columns:
            raise self._error(
                "after a source's name, write either its columns in brackets, or WITH (name = 'value', …)"
            )
        try:
            source_mode(dict(options))
        except Error as error:
            raise self._error(str(error)) from error
        return replace(entry, options=options)

    def _sink(self, entry: Entry) -> Entry:
        reads = self._names(".") if self._accept("FROM") else ()
        options = self._options(checked_sink_option) if reads and self._accept("WITH") else ()
        if not options or self._word():
            raise self._error("after a sink's name, write FROM view WITH (name = 'value', …)")
        try:
            sink_format(dict(options))
        except Error as error:
            raise self._error(str(error)) from error
        return replace(entry, reads=reads, options=options)

    def _options(self, checked: Callable[[str, str], str]) -> tuple[tuple[str, str], ...]:
        """Parse `(name = value, …)` after WITH, and leave out the options that state their default."""
        found: dict[str, str] = {}
        while self._accept("," if found else "("):
            name = self._word().lower()
            if self._word(1) != "=" or not self._word(2):
                raise self._error("expected name = 'value' in the WITH clause")
            try:
                found[name] = checked(name, self.tokens[self.position + 2].text)
            except Error as error:
                raise self._error(str(error)) from error
            self.position += 3
        if not found or not self._accept(")"):
            raise self._error("expected (name = 'value', …) after WITH")
        return tuple(sorted((name, value) for name, value in found.items() if value))

    def _word(self, ahead: int = 0) -> str:
        """Peek at a token in upper case, with its quotes so that a quoted name is not taken for a keyword."""
        tokens = self.tokens[self.position + ahead : self.position + ahead + 1]
        return self.text.sql[tokens[0].start : tokens[0].end + 1].upper() if tokens else ""

    def _accept(self, *words: str) -> bool:
        found = all(self._word(i) == word for i, word in enumerate(words))
        self.position += len(words) * found
        return found

    def _names(self, separator: str) -> tuple[str, ...]:
        names: list[str] = []
        while not names or self._accept(separator):
            word = self._word()
            starts_name = word[:1] in ('"', "'", "_") or word[:1].isalpha() or not word[:1].isascii()
            if not starts_name or word in ("AS", '""'):
                raise self._error("expected a name")
            token = self.tokens[self.position]
            names.append(token.text if word[0] in "\"'" else self.text.sql[token.start : token.end + 1])
            self.position += 1
        return tuple(names)

    def _skip_past(self, word: str) -> None:
        depth = 0
        while self._word() and (depth or not self._accept(word)):
            depth += _depth_change(self.tokens[self.position])
            self.position += 1

    def _rest(self) -> str:
        rest = self.tokens[self.position :]
        return self.text.sql[rest[0].start : rest[-1].end + 1] if rest else ""

    def _line_of(self, token: Token) -> int:
        return self.text.sql.count("\n", 0, token.start) + 1

    def _error(self, problem: str) -> Error:
        return Error(f"{self.text.origin}:{self.line}: {problem}")
