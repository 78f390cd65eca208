"""Has DuckDB bind a view on the driver, in a database of its own that holds empty stand-ins and no rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import duckdb

from ivmc.backends.spark.records import Object, StoredView
from ivmc.compiler.ir.definition import Definition
from ivmc.project.binding import BoundView, bind
from ivmc.project.viewfile import Text, tokenize
from ivmc.runtime.records import path_of
from ivmc.sources.lakes import scans
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.names import Relations, search_path_of
from ivmc.sql.binding.references import references
from ivmc.sql.quoting import fold, identifier, literal, qualified
from ivmc.sql.session import Session


class Scope(NamedTuple):
    """What has to exist for DuckDB to bind a query."""

    objects: list[Object]
    views: list[StoredView]  # each stands in as an empty table
    failures: list[Exception]  # of looking up the tables in Spark's catalog that the query may use


def empty_database(time_zone: str = "UTC") -> Session:
    con = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    return Session(con.execute(f"SET TimeZone = {literal(time_zone)}"))


def mentioned(query: str, objects: Sequence[Object]) -> tuple[list[Object], set[str]]:
    """Return the objects that a query may use, directly or not, going by its words. Return all their words too."""
    words, found = _words(query), list[Object]()
    for one in reversed(objects):
        if one["creates"] == "schema" or fold(one["path"][-1]) in words:
            found.insert(0, one)
            words |= _words(one["sql"])
    return found, words


def _words(sql: str) -> set[str]:
    """Include the words of string literals, because query_table() takes a name in one."""
    return {word for token in tokenize(Text(sql, "")) for word in (fold(token.text), *fold(token.text).split("."))}


def bind_view(key: str, definition: Definition, scope: Scope) -> BoundView:
    """Bind a view without its option `refresh`, because Spark needs a plan even for one that is recomputed."""
    options = {name: value for name, value in definition["options"].items() if name != "refresh"}
    with _database(definition, scope) as binder:
        return bind(binder, key, {**definition, "options": options}, {}, "", is_script=False)


def check_object(one: Object, definition: Definition, scope: Scope) -> None:
    with _database(definition, scope) as binder:
        _create(binder, one, definition)


@contextmanager
def _database(definition: Definition, scope: Scope) -> Iterator[Binder]:
    """An object that cannot be created is blamed only if it is then missed, since a word can have other meanings."""
    binder = Binder(empty_database())
    failures = list(scope.failures)
    with binder.session.con:
        for view in scope.views:
            schema, name = path_of(view)
            columns = ", ".join(f"{identifier(column)} {type_}" for column, type_ in view["columns"])
            binder.session.run(f"CREATE SCHEMA IF NOT EXISTS {identifier(schema)}")
            binder.session.run(f"CREATE TABLE {qualified(('memory', schema, name))} ({columns})")
        for one in scope.objects:
            try:
                _create(binder, one, definition)
            except duckdb.Error as error:
                failures += [error] if one["creates"] != "schema" else []
        try:
            yield binder
        except duckdb.CatalogException as error:
            raise (failures[0] if failures else error) from None


def _create(binder: Binder, one: Object, definition: Definition) -> None:
    session = binder.session
    with session.view_settings({**definition, "schema": "main"}):
        schemas = search_path_of([*one["path"][-2:-1], "main"])
        found = references(binder, Relations(session), one["query"] or one["sql"], schemas)
        with scans.binding(session, scans.outside_of(session, found, definition["directory"])):
            session.run(one["sql"])
    if one["creates"] in ("macro", "type"):
        binder.forget_functions()
