"""Queries DuckDB's system catalog."""

from __future__ import annotations

import string
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from ivmc.sql.quoting import SCHEMA, fold, identifier, literal, qualified
from ivmc.sql.session import Session

STAND_IN = "_ivmc_stand_in_"  # prefix of the temporary tables that take new views' places while others bind
HOLDS_OWN_TABLES = (
    f"EXISTS (FROM duckdb_tables() WHERE database_name = current_database() AND schema_name = '{SCHEMA}')"
)

# The catalog leaves out a macro's defaults and a type's details. Binding shows them: the defaults in a call's error.
_QUOTED = " || '.' || ".join(
    f"""'"' || replace({part}, '"', '""') || '"'""" for part in ("database_name", "schema_name", "{}")
)
_CALL = f"if(function_type = 'macro', 'SELECT ', 'FROM ') || {_QUOTED.format('function_name')} || '(_ivmc := 0)'"
_SIGNATURES = f"""regexp_extract_all(json_serialize_plan({_CALL}) ->> 'error_message', '\\n\\t[^(]*(.*)', 1)"""
_MACRO = f"[parameters::VARCHAR, {_SIGNATURES}::VARCHAR, macro_definition]::VARCHAR"
_MACROS = f"""
    SELECT lower(function_name), string_agg(definition, '; ' ORDER BY definition)
    FROM (
        SELECT function_name, schema_name || {_MACRO} AS definition
        FROM duckdb_functions() WHERE NOT internal AND macro_definition IS NOT NULL
    ) GROUP BY ALL"""
_TYPES = f"""
    SELECT lower(type_name), md5(string_agg(definition, '; ' ORDER BY definition))
    FROM (
        SELECT type_name,
               json_serialize_plan('SELECT NULL::' || {_QUOTED.format("type_name")}) AS plan,
               schema_name || coalesce(plan ->> '$.plans[0].expressions[0].return_type', '') AS definition
        FROM duckdb_types() WHERE NOT internal
    ) GROUP BY ALL"""
_FOLDED = f"translate({{}}, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"
_VIEW_NAME = "if(database_name = current_database(), '', database_name || '.') || schema_name || '.' || view_name"
_PLAIN_VIEWS = f"""
    SELECT {_FOLDED.format(_VIEW_NAME)}, sql
    FROM duckdb_views()
    WHERE NOT internal AND sql <> '' AND NOT contains(sql, ' FROM {SCHEMA}.') AND NOT contains(sql, '{STAND_IN}')"""
# The keys appear in messages. Each query returns names, and for each a text that changes with its definition.
DEFINITIONS = {"macro": _MACROS, "view": _PLAIN_VIEWS, "type": _TYPES}

# The placeholder selects a view's SQL, or NULL: printing DuckDB's internal views takes longer than all the rest.
_OBJECTS = """
    SELECT 'table', database_name, schema_name, table_name, sql, index_count, estimated_size, table_oid
    FROM duckdb_tables()
    UNION ALL SELECT 'view', database_name, schema_name, view_name, {}, NULL, NULL, view_oid
    FROM duckdb_views() WHERE NOT internal
    UNION ALL SELECT for_each, database_name, schema_name, table_name, trigger_name, NULL, NULL, NULL
    FROM duckdb_triggers()"""

Name: TypeAlias = tuple[str, str, str]  # database, schema and name, case-folded. The current database is ""


class TableEntry(NamedTuple):
    sql: str
    indexes: int
    rows: int  # an estimate, which includes deleted rows until a checkpoint
    oid: int  # changes when the table is replaced, and may change when the database is reopened

    @property
    def definition(self) -> str:
        """Return a text that changes when the table is altered or indexed."""
        return f"{self.sql} -- indexes: {self.indexes}"


class ViewEntry(NamedTuple):
    path: tuple[str, str]  # schema and name, in their original case
    sql: str

    def reads_own(self, table: str) -> bool:
        """Tell whether the view selects from this table of the bookkeeping schema."""
        return any(f" FROM {SCHEMA}.{name}{end}" in self.sql for name in (table, identifier(table)) for end in " ;")


class TriggerEntry(NamedTuple):
    table: Name
    name: str
    is_for_each_row: bool


class Objects:
    """Lists the tables, views and triggers of all databases once, and does not see later changes."""

    def __init__(self, session: Session) -> None:
        self._database = fold(session.database)
        self.tables: dict[Name, TableEntry] = {}
        self.views: dict[Name, ViewEntry] = {}
        self.triggers: list[TriggerEntry] = []
        for kind, database, schema, name, text, indexes, rows, oid in _objects(session):
            found = self.name((database, schema, name))
            if kind == "table":
                self.tables[found] = TableEntry(text or "", indexes or 0, rows or 0, oid)
            elif kind == "view":
                self.views[found] = ViewEntry((schema, name), text or "")
            else:
                self.triggers.append(TriggerEntry(found, text, kind == "ROW"))

    def name(self, path: Sequence[str]) -> Name:
        """Normalize a path, which must include its schema."""
        *database, schema, name = map(fold, path)
        return (database[-1] if database and database[-1] != self._database else "", schema, name)

    def exists(self, name: Name) -> bool:
        return name in self.tables or name in self.views

    def has_own(self, *tables: str) -> bool:
        """Tell whether all these tables or views exist in the bookkeeping schema."""
        return all(self.exists(("", SCHEMA, fold(table))) for table in tables)

    @property
    def temporary(self) -> dict[str, int]:
        """Return the id of each temporary table, by name."""
        return {name[2]: entry.oid for name, entry in self.tables.items() if name[0] == "temp"}

    def own(self, table: str) -> TableEntry | None:
        return self.tables.get(("", SCHEMA, fold(table)))


def _objects(session: Session) -> list[Any]:
    """List the objects. A redefined view gets a new id, so the SQL of views is cached by name and id."""
    if not session.prepared:
        return session.prepared_rows(_OBJECTS.format("sql"))
    without_texts = _OBJECTS.format("NULL")
    if texts := session.prepared.view_texts:
        rows = session.prepared_rows(without_texts)
        with suppress(KeyError):
            return [(*row[:4], texts[row[1:4], row[-1]], *row[5:]) if row[0] == "view" else row for row in rows]
    session.request_prepared(without_texts)
    rows = session.unoptimized_rows(_OBJECTS.format("sql"))
    session.prepared.view_texts = {(row[1:4], row[-1]): row[4] for row in rows if row[0] == "view"}
    return rows


class FunctionEntry(NamedTuple):
    name: str
    kind: str
    is_volatile: bool
    body: str | None  # of a macro
    is_built_in: bool
    is_internal: bool
    extension: str | None
    oid: int  # grows in the order in which functions are added


def functions(session: Session) -> list[FunctionEntry]:
    rows = session.rows(
        "SELECT DISTINCT lower(function_name), function_type, stability = 'VOLATILE', macro_definition, "
        "database_name = 'system' AND schema_name = 'main', internal, extension_name, function_oid "
        "FROM duckdb_functions() ORDER BY ALL"
    )
    return [*map(FunctionEntry._make, rows)]


def definitions(session: Session, kind: str, may_remember: bool = False) -> dict[str, str]:
    """Return, by name, a text that changes with the definition of each macro, plain view or type."""
    return dict((session.catalog_rows if may_remember else session.rows)(DEFINITIONS[kind]))


def function_id(session: Session, name: str) -> int | None:
    """Return the id of a function that the client has registered, which changes when it is registered again."""
    found = f"SELECT max(function_oid) FROM duckdb_functions() WHERE internal AND {is_named('function_name', name)}"
    oid: int | None = session.value(found)
    return oid


def stored_now(session: Session) -> str:
    """Return the bodies of the persistent macros named `now`, or "" if there is none."""
    return str(
        session.value(
            "SELECT coalesce(string_agg(macro_definition, '; ' ORDER BY macro_definition), '') FROM duckdb_functions() "
            "WHERE lower(function_name) = 'now' AND NOT internal AND database_name <> 'temp'"
        )
    )


def is_named(column: str, name: str) -> str:
    """Build a condition that compares a catalog column with a name, ignoring case as DuckDB does."""
    return f"{f'lower({column})' if name.isascii() else _FOLDED.format(column)} = {literal(fold(name))}"


def has_schema(session: Session, path: Sequence[str]) -> bool:
    return bool(path and _look_up(session, "true", "schemas", (*path, ""), ""))


def has_object(session: Session, kind: str, path: Sequence[str]) -> bool:
    """Tell whether the object exists. `kind` is table, view, type, sequence or index."""
    return bool(_look_up(session, "true", "indexes" if kind == "index" else f"{kind}s", path, f"{kind}_name"))


def view_sql(session: Session, path: Sequence[str]) -> str | None:
    return next((sql for (sql,) in _look_up(session, "sql", "views", path, "view_name")), None)


def macro(session: Session, path: Sequence[str], is_table_macro: bool) -> list[str]:
    """Return a text for each overload of a macro, which changes with its definition."""
    kind = "table_macro" if is_table_macro else "macro"
    rows = _look_up(session, f"function_type, {_MACRO}", "functions", path, "function_name")
    return sorted(text for found, text in rows if found == kind)


def table_sql(session: Session, path: Sequence[str]) -> str:
    return next((sql for (sql,) in _look_up(session, "sql", "tables", path, "table_name")), "")


def table_comment(session: Session, path: Sequence[str]) -> str | None:
    return next((comment for (comment,) in _look_up(session, "comment", "tables", path, "table_name")), None)


def view_comments(session: Session, path: Sequence[str]) -> dict[str | None, str]:
    """Return the comments on a view's columns by name, and the view's own comment under None."""
    own = _look_up(session, "NULL, comment", "views", path, "view_name")
    columns = _look_up(session, "column_name, comment", "columns", path, "table_name")
    return {name: comment for name, comment in (*own, *columns) if comment is not None}


def columns_by_name(session: Session, database: str, schema: str, name: str) -> list[tuple[str, str]]:
    """Resolve a table or view as a query would, and list its columns and types. Database and schema may be empty."""
    place = "in_search_path(database_name, schema_name)"
    if database:
        place = f"{is_named('database_name', database)} AND {is_named('schema_name', schema)}"
    elif schema:
        place = f"({is_named('schema_name', schema)} OR {is_named('database_name', schema)})"
    return (
        session.value(f"""
        SELECT list((column_name, data_type) ORDER BY column_index) FROM duckdb_columns()
        WHERE {is_named("table_name", name)} AND {place} GROUP BY database_name, schema_name
        ORDER BY database_name <> 'temp', database_name <> current_database(), schema_name <> current_schema()""")
        or []
    )


def generation_expressions(session: Session, path: Sequence[str]) -> list[str]:
    rows = _look_up(session, "is_generated, generation_expression", "columns", path, "table_name")
    return [expression for is_generated, expression in rows if is_generated]


def constraint_types(session: Session, path: Sequence[str]) -> list[str]:
    return [kind for (kind,) in _look_up(session, "constraint_type", "constraints", path, "table_name")]


def primary_key(session: Session, path: Sequence[str]) -> list[str]:
    rows = _look_up(session, "constraint_type, constraint_column_names", "constraints", path, "table_name")
    return next((names for kind, names in rows if kind == "PRIMARY KEY"), [])


def stored_bytes(session: Session, paths: Sequence[Sequence[str]]) -> list[int]:
    """Estimate each table's size. Segments can share a block, and values that await a checkpoint count 8 bytes each."""
    names = (literal(qualified(session.full_path(path))) for path in paths)
    segments = (f"SELECT {i} AS t, * FROM pragma_storage_info({name})" for i, name in enumerate(names))
    size = f"(SELECT max(block_size) FROM pragma_database_size() WHERE database_name = {literal(session.database)})"
    following = "lead(block_offset) OVER (PARTITION BY t, block_id ORDER BY block_offset)"
    last = f"least({size} - block_offset, 16 * count)"
    stored = f"coalesce({following} - block_offset, {last}) + coalesce(len(additional_block_ids), 0) * {size}"
    each = (
        f"CASE WHEN segment_type = 'VALIDITY' OR block_id < 0 THEN 0 WHEN persistent THEN {stored} ELSE 8 * count END"
    )
    sums = f"SELECT t, sum(bytes) FROM (SELECT t, {each} AS bytes FROM ({' UNION ALL '.join(segments)})) GROUP BY t"
    found = dict(session.rows(sums, recurs=False))
    return [int(found.get(i) or 0) for i in range(len(paths))]


class DatabaseEntry(NamedTuple):
    file: str | None
    is_native: bool  # DuckDB stores its tables, so they have rowids
    is_read_only: bool
    storage_version: str  # the oldest release that opens its file, such as v1.2.0; empty if it has none

    @property
    def is_old_format(self) -> bool:
        """Tell whether the file has the format of DuckDB 1.x, which cannot hold triggers."""
        return self.storage_version.startswith(("v0.", "v1."))


def databases(session: Session) -> dict[str, DatabaseEntry]:
    rows = session.rows("SELECT database_name, path, type, readonly, tags['storage_version'] FROM duckdb_databases()")
    return {
        name: DatabaseEntry(file, kind == "duckdb", is_read_only, (version or "").partition(" ")[0].rstrip("+"))
        for name, file, kind, is_read_only, version in rows
    }


def has_extension(session: Session, name: str) -> bool:
    """Tell whether an extension is loaded, or can be loaded without a download."""
    return bool(
        session.rows(f"FROM duckdb_extensions() WHERE extension_name = {literal(name)} AND (loaded OR installed)")
    )


def is_read_only(session: Session) -> bool:
    return databases(session)[session.database].is_read_only


def _look_up(session: Session, columns: str, catalog: str, path: Sequence[str], name_column: str) -> list[Any]:
    database, schema, name = session.full_path(path)
    tests = [is_named("database_name", database), is_named("schema_name", schema)]
    tests += [is_named(name_column, name)] if name_column else []
    return session.rows(f"SELECT {columns} FROM duckdb_{catalog}() WHERE {' AND '.join(tests)}")
