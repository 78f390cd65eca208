"""Creates the tables, macros, types and plain views that view files define beside their materialized views."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

import duckdb

from ivmc.errors import Error
from ivmc.project.viewfile import REPLACEABLE, Entry, read_view
from ivmc.sql import catalog
from ivmc.sql.binding.binder import Binder
from ivmc.sql.built_ins import as_written
from ivmc.sql.names import label
from ivmc.sql.quoting import SCHEMA, fold, identifier, literal, qualified
from ivmc.sql.session import Session

_TWIN = f"{catalog.STAND_IN}twin"


class Ddl:
    def __init__(self, binder: Binder) -> None:
        self.binder, self.session = binder, binder.session
        self.made = ExitStack()  # closing this undoes what `create` did

    def qualify(self, entry: Entry) -> Entry:
        """Return the entry with its schema in its path, and its database too if that is not the current one."""
        *container, name = entry.path
        is_database = len(container) > 1 or entry.kind == "schema" or not catalog.has_schema(self.session, container)
        if container and is_database and fold(container[0]) == fold(self.session.database):
            container = container[1:]
        elif len(container) == 1 and entry.kind != "schema" and catalog.has_schema(self.session, [*container, "main"]):
            container += ["main"] * is_database
        if entry.kind == "schema":
            return replace(entry, path=(*container, name))
        if len(container) > 1 and entry.kind in ("materialized", "source"):
            raise entry.error(f"{label(entry.path)} is not in the current database, {self.session.database}")
        if entry.kind in ("materialized", "source") and container == [SCHEMA]:
            raise entry.error(f"the schema {SCHEMA} is ivmc's own; choose another")
        return replace(entry, path=(*(container or self.session.schemas[:1]), name))

    def kind_of(self, path: Sequence[str]) -> str:
        return next((kind for kind in ("table", "view") if catalog.has_object(self.session, kind, path)), "")

    def exists(self, entry: Entry) -> bool:
        match entry.kind:
            case "table" | "view":
                return bool(self.kind_of(entry.path))
            case "schema":
                return catalog.has_schema(self.session, entry.path)
            case "macro":
                return bool(catalog.macro(self.session, entry.path, entry.is_table_macro))
        return catalog.has_object(self.session, entry.kind, entry.path)

    def is_in_place(self, entry: Entry) -> bool:
        """Tell whether `create` would leave an object as it is."""
        if not self.exists(entry) or (entry.kind == "view" and self.kind_of(entry.path) == "table"):
            return False
        return entry.kind not in REPLACEABLE or entry.optional or self._is_as_written(entry)

    def create(self, entry: Entry, is_trial: bool) -> None:
        """Make what is missing, and replace what differs if the entry asks for that."""
        name, whole = label(entry.path), self.session.full_path(entry.path)
        if not self.exists(entry):
            self.session.run(as_written(entry.sql))
            target = entry.path if entry.kind == "schema" else whole
            self.made.callback(undo, self.session, f"DROP {_keyword(entry)} {qualified(target)}")
        elif entry.kind == "view" and self.kind_of(entry.path) == "table" and not entry.optional:
            raise Error(f"the name {name} is taken by a table; drop that, or choose another name")
        elif entry.kind not in REPLACEABLE or entry.optional or self._is_as_written(entry):
            return
        elif not entry.replaces:
            advice = "has another definition in the database, which stays; write CREATE OR REPLACE to replace it"
            warnings.warn(f"{entry.origin}:{entry.line}: the {entry.kind} {name} {advice}", stacklevel=2)
        elif entry.kind == "view":
            previous = catalog.view_sql(self.session, entry.path)
            self.session.run(as_written(entry.sql))
            self.made.callback(undo, self.session, f"DROP VIEW {qualified(whole)}", previous)
        elif is_trial and self.session.joins_transaction:
            raise Error(f"replacing the {entry.kind} {name} could not be undone; try this outside a transaction")
        else:
            self.session.run(as_written(entry.sql))
        self.binder.forget_functions()

    def _is_as_written(self, entry: Entry) -> bool:
        """DuckDB prints definitions its own way, so the existing one is compared with a temporary twin."""
        twin = ("temp", "main", _TWIN)
        if entry.kind == "view":
            stored = read_view(catalog.view_sql(self.session, entry.path) or "")
            return (stored.columns, self._printed(stored.query)) == (entry.columns, self._printed(entry.query))
        self.session.run(f"CREATE TEMP {entry.kind} {_TWIN} {as_written(entry.after_name)}")
        try:
            if entry.kind == "type":
                paths = (twin, self.session.full_path(entry.path))
                ours, theirs = self.binder.describe("SELECT " + ", ".join(f"NULL::{qualified(p)}" for p in paths))
                return ours[1] == theirs[1]
            written, stored_macro = (catalog.macro(self.session, p, entry.is_table_macro) for p in (twin, entry.path))
            return written == stored_macro
        finally:
            undo(self.session, f"DROP {_keyword(entry)} temp.{identifier(_TWIN)}")

    def has_declared_columns(self, entry: Entry) -> bool:
        """Tell whether a table has the columns, keys and defaults that its statement declares."""
        try:
            self.session.run(f"CREATE TEMP TABLE {_TWIN} {as_written(entry.after_name)}")
        except duckdb.BinderException:  # a temporary table cannot have a foreign key to a stored one
            return False
        try:
            paths = (("temp", "main", _TWIN), self.session.full_path(entry.path))
            declared, present = (self.session.rows(f"DESCRIBE {qualified(path)}") for path in paths)
            return declared == present
        finally:
            undo(self.session, f"DROP TABLE temp.{_TWIN}")

    def _printed(self, query: str) -> str:
        if not self.binder.parse(query):
            return query
        return str(self.session.value(f"SELECT json_deserialize_sql(json_serialize_sql({literal(query)}))"))


def undo(session: Session, *statements: str | None) -> None:
    # An aborted transaction undoes it all.
    with suppress(duckdb.TransactionException, duckdb.InvalidInputException):
        for statement in filter(None, statements):
            session.run(as_written(statement))


def _keyword(entry: Entry) -> str:
    return entry.kind + " TABLE" * entry.is_table_macro
