"""Runs statements on the user's connection, joining any open transaction and restoring the settings afterwards."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import duckdb

from ivmc.errors import AbortedError, BusyError, Error, brief
from ivmc.sql.built_ins import is_syntax, qualify_calls
from ivmc.sql.catalog_cache import cache_on
from ivmc.sql.interrupts import raise_if_interrupted
from ivmc.sql.messages import error_class, is_interrupt
from ivmc.sql.prepared import Prepared, StatementKey, prepared_on
from ivmc.sql.quoting import fold, identifier, literal, qualified
from ivmc.sql.settings import EVALUATING, KEPT, PARSING, RELIED_ON

if TYPE_CHECKING:
    from ivmc.compiler.ir.definition import Definition

_INITIAL_SETTINGS = tuple(
    dict.fromkeys([*EVALUATING, *RELIED_ON, "enable_optimizer", "lock_configuration", "search_path"])
)
# These run before it is known which built-in functions are hidden, so they call each by its full name.
_TRANSACTION = "SELECT system.main.txid_current()"
_SETTING = "system.main.current_setting('{}')"
_INITIAL_STATE = ", ".join([_TRANSACTION, "system.main.current_database()", *map(_SETTING.format, _INITIAL_SETTINGS)])
_MACROS = """SELECT system.main.lower(function_name), system.main.bool_or(internal),
    system.main.bool_or(NOT internal AND system.main.in_search_path(database_name, schema_name)),
    system.main.bool_or(database_name NOT IN (system.main.current_database(), 'temp', 'system'))
FROM system.main.duckdb_functions() GROUP BY 1 HAVING NOT system.main.bool_and(internal)"""
_FILE = "SELECT path FROM duckdb_databases() WHERE database_name COLLATE C = current_database()"
_PATH_ENTRY = re.compile(r"""(?:"[^"]*"|[^,"])+""")
_PATH_PART = re.compile(r""""((?:[^"]|"")*)"|([^."]+)""")
_ABORTED = "Your transaction is aborted, because DuckDB has no savepoints: roll it back."
_POLICY, _FORGIVING = "current_transaction_invalidation_policy", "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE"
_NEED_NO_OPTIMIZER = ("BEGIN", "COMMIT", "ROLLBACK", "DROP ", "RESET ", "SET SESSION ")
_MAX_PARSED = 2000
_APPLIED_BY_PARSER = ("integer_division", "regex_match_operator_semantics", "preserve_identifier_case")
_PARSED: dict[tuple[str | None, ...], list[duckdb.Statement]] = {}


def search_path(definition: Definition) -> list[str]:
    """List the schemas in which a view looks for tables."""
    return list(dict.fromkeys([definition["schema"], *definition["search_path"]]))


def _unless_current(directory: str) -> str:
    """Return "" for the working directory, because `file_search_path` makes the names of files absolute."""
    with suppress(OSError):
        return "" if directory == os.getcwd() else directory
    return directory


class Session:
    def __init__(
        self,
        con: duckdb.DuckDBPyConnection,
        caches_parses: bool = False,
        catalog_rows: dict[str, list[Any]] | None = None,
    ) -> None:
        """Set `caches_parses` if statements recur, since parsing is a third of the cost of a small one.

        Sessions may share their `catalog_rows` if the caller knows that no macro or type changes between them.
        """
        if not isinstance(con, duckdb.DuckDBPyConnection):
            raise Error(f"expected a DuckDB connection, as duckdb.connect() returns, not {type(con).__name__}")
        self.con, self.caches_parses = con, caches_parses
        self.known_settings: dict[str, str] = {}
        self._user_settings: dict[str, str] = {}  # the user's values of the RELIED_ON settings
        self.prepared: Prepared | None = None
        self._is_unoptimized = False  # the optimizer stays off until a statement needs it
        self.has_begun_step = False
        self.transaction_id = ""  # differs from that of any earlier transaction
        self.attempt = object()  # replaced by each call of `transaction`, even inside the user's transaction
        self.unexportable: dict[str, str] = {}  # the error of each query whose export aborts a transaction
        # Settings and variables outlive a rollback, so clean-up that an aborted transaction refused is retried later.
        self._unrestored: dict[str, str] = {}
        self._pending_undo: list[str] = []
        self._hidden: frozenset[str] | None = None
        self._catalog_rows = catalog_rows
        self._catalog_version: Hashable = None  # as `Prepared.check` gives it
        self._has_changed_catalog = False

    @contextmanager
    def beside(self) -> Iterator[Session]:
        """Give another connection to the same database, which sees what has been committed."""
        with self.con.cursor() as cursor:
            cursor.execute(f"USE {qualified([self.database, 'main'])}")
            yield Session(cursor, catalog_rows=self._catalog_rows)

    def run(self, sql: str) -> None:
        self.rows(sql)

    def run_once(self, sql: str) -> None:
        """Run a statement that will not recur, without caching its parse."""
        self.rows(sql, recurs=False)

    def rows(self, sql: str, recurs: bool = True) -> list[Any]:
        if self._is_unoptimized and not sql.startswith(_NEED_NO_OPTIMIZER):
            self._set_optimizer(on=True)
        return self._execute(sql, recurs)

    def _set_optimizer(self, on: bool) -> None:
        self._execute(f"SET SESSION enable_optimizer = {on}")
        self._is_unoptimized = not on
        self._unrestored["enable_optimizer"] = "true"

    def _execute(self, sql: str, recurs: bool = True, protects: bool = True) -> list[Any]:
        # No parameters are ever passed: for those, DuckDB's client imports pandas and NumPy if it can find them.
        self._has_changed_catalog = self._has_changed_catalog or sql.startswith(("CREATE", "DROP", "ALTER"))
        sql = qualify_calls(sql, self.hidden_functions) if protects else sql
        try:
            for statement in self._parsed(sql) if self.caches_parses and recurs else [sql]:
                self.con.execute(statement)
            return self.con.fetchall()
        except (RuntimeError, duckdb.Error) as error:
            if not is_interrupt(error):
                raise
            self.con.interrupt()
            raise KeyboardInterrupt from error

    def prepared_rows(self, sql: str) -> list[Any]:
        """Run a recurring statement without the optimizer, prepared if possible."""
        return self.prepared_call(lambda: sql)

    def prepared_call(self, statement: Callable[..., str], *arguments: str) -> list[Any]:
        """Do the same for a statement that recurs with other texts. It is built from the SQL for each of those."""
        if self.prepared:
            parameters = (f"CAST(${i + 1} AS VARCHAR)" for i in range(len(arguments)))
            if execute := self.prepared.statement(self._key(statement(*parameters)), arguments):
                return self.rows(execute, recurs=not arguments)
        return self.unoptimized_rows(statement(*map(literal, arguments)), recurs=not arguments)

    def unoptimized_rows(self, sql: str, recurs: bool = True) -> list[Any]:
        """Run a statement that reads so few rows that optimizing it would take longer than it saves."""
        is_on = self.prepared and not self._is_unoptimized and self.setting("enable_optimizer") == "true"
        if is_on and self.setting("lock_configuration") == "false":
            self._set_optimizer(on=False)
        return self._execute(sql, recurs)

    def request_prepared(self, sql: str) -> bool:
        """Ask for a statement to be prepared for later calls of `prepared_rows`, and tell whether it already is."""
        return bool(self.prepared and self.prepared.statement(self._key(sql), ()))

    def _key(self, sql: str) -> StatementKey:
        return StatementKey(tuple(self.evaluation_settings().items()), sql)

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Keep prepared statements, and the listing of macros, for the next call. Wrap whole transactions."""
        if self.joins_transaction:
            yield
            return
        with self.preparing() as prepared:
            yield
            if prepared.count_refresh():
                cache_on(self.con).start(self)
        if self._has_changed_catalog:
            cache_on(self.con).after_own_changes(self, self.con)
        if self._has_changed_catalog or not self._catalog_version:
            cache_on(self.con).after_call(self)
        self._has_changed_catalog = False

    @contextmanager
    def preparing(self) -> Iterator[Prepared]:
        """Use the statements that were prepared earlier, and prepare more at the end. No transaction may be open."""
        prepared = self.prepared = prepared_on(self.con)
        try:
            self._catalog_version = prepared.check(self)
            yield prepared
        except BaseException:
            prepared.forget()
            raise
        finally:
            self.prepared = None
            self._clean_up()
        prepared.update(self)

    @property
    def hidden_functions(self) -> frozenset[str]:
        """Return the built-in functions that macros hide, except `now`, which a test may hide to move the clock."""
        if self._hidden is None:
            self._hidden = frozenset()  # the look-up itself reads this property
            try:
                self._hidden = self._find_hidden()
            except BaseException:
                self._hidden = None
                raise
        return self._hidden

    def _find_hidden(self) -> frozenset[str]:
        hidden = {name: is_on_path for name, is_built_in, is_on_path, _ in self.catalog_rows(_MACROS) if is_built_in}
        for name, is_on_path in hidden.items():
            if is_on_path and is_syntax(name):
                raise Error(
                    f"the macro {identifier(name)} hides a function that SQL's own syntax calls, so it would change "
                    "the statements that ivmc runs. Rename it, or move it to a schema that is not on the search path"
                )
        return frozenset(hidden) - {"now"}

    @property
    def macros(self) -> set[str]:
        """Return the names of the user's macros, in all attached databases."""
        return {name for name, *_ in self.catalog_rows(_MACROS)}

    def catalog_rows(self, sql: str) -> list[Any]:
        """Run a query about macros or types, unless its result is cached for this connection."""
        if self._catalog_rows is None:
            cache = cache_on(self.con)
            # The sentinels do not watch other databases.
            if self.joins_transaction or any(is_attached for *_, is_attached in cache.rows.get(_MACROS, ())):
                cache.rows.clear()
            self._catalog_rows = (
                {} if self.joins_transaction else cache.checked(self, self._catalog_version, self.caches_parses)
            )
        if sql not in self._catalog_rows:
            self._catalog_rows[sql] = self.rows(sql)
        return self._catalog_rows[sql]

    def forget_catalog(self) -> None:
        """Clear what is cached about macros and types. Call this after creating or dropping one."""
        (self._catalog_rows or {}).clear()
        self._hidden = None

    def _parsed(self, sql: str) -> Sequence[duckdb.Statement | str]:
        key = (sql, *map(self.known_settings.get, _APPLIED_BY_PARSER))
        if (found := _PARSED.get(key)) is None:
            if len(_PARSED) >= _MAX_PARSED:
                _PARSED.clear()
            found = _PARSED[key] = self.con.extract_statements(sql)
        return found

    def value(self, sql: str) -> Any:
        rows = self.rows(sql)
        return rows[0][0] if rows else None

    def bare_value(self, sql: str) -> Any:
        """Run a query that calls no function by a name that a macro could hide."""
        return self._execute(sql, protects=False)[0][0]

    @cached_property
    def _initial_state(self) -> tuple[int, str]:
        """Read the transaction's id and the current database, and in the same statement cache the usual settings."""
        [(transaction, database, *values)] = self._execute(_INITIAL_STATE, protects=False)
        texts = (str(value).lower() if isinstance(value, bool) else value for value in values)
        self.known_settings.update(zip(_INITIAL_SETTINGS, texts, strict=True))
        self._user_settings = {name: self.known_settings[name] for name in RELIED_ON}
        return transaction, database

    @property
    def database(self) -> str:
        return self._initial_state[1]

    @cached_property
    def file(self) -> str | None:
        """Return the path of the current database, or None if it is in memory."""
        path: str | None = self.value(_FILE)
        return path

    @cached_property
    def joins_transaction(self) -> bool:
        """Tell whether the user has a transaction open. Trying BEGIN would abort it, so two ids are compared."""
        try:
            first = str(self._initial_state[0])
            self.transaction_id = str(self._execute(_TRANSACTION, protects=False)[0][0])
            return first == self.transaction_id
        except duckdb.Error as error:
            raise Error(brief(error)) from error

    @property
    def schemas(self) -> list[str]:
        """List the schemas of the current database that are on the search path."""
        return [schema for database, schema in self.places if not database] or ["main"]

    @property
    def places(self) -> list[tuple[str, str]]:
        """Return the search path as (database, schema) pairs, with "" for the current database."""
        entries = _PATH_ENTRY.findall(self.setting("search_path"))
        paths = ([bare or quoted.replace('""', '"') for quoted, bare in _PATH_PART.findall(one)] for one in entries)
        return [("" if not path[1:] or fold(path[0]) == fold(self.database) else path[0], path[-1]) for path in paths]

    def own_search_path(self) -> dict[str, str]:
        """Return the setting, if one is needed, that keeps `main.t` from resolving to another database's table."""
        if not any(database for database, _ in self.places):
            return {}
        return {"search_path": ",".join(qualified((self.database, schema)) for schema in self.schemas)}

    @contextmanager
    def transaction(self, commit: bool = True) -> Iterator[None]:
        """Run the block in a new transaction, or in the user's open one, and raise DuckDB's errors as ivmc's."""
        joined = self.joins_transaction
        self.attempt = object()
        try:
            if not joined:
                self.transaction_id = f"begun at {time.time_ns()}"
                self.run("BEGIN")
            with self.settings(RELIED_ON):
                yield
            raise_if_interrupted()  # a library may have taken Ctrl-C for an error of its own
            if not joined:
                self.run("COMMIT" if commit else "ROLLBACK")
        except BaseException as error:
            if not joined:
                with suppress(duckdb.Error):  # a failed COMMIT has ended it already
                    self.run("ROLLBACK")
            refused = self._clean_up()
            if joined and self.has_begun_step and not isinstance(error, duckdb.Error | Error):
                with suppress(duckdb.Error):  # after Ctrl-C between two statements, half a step must not be committed
                    self.run("SELECT error('ivmc was interrupted')")
            if not isinstance(error, KeyboardInterrupt):
                raise_if_interrupted()
            if isinstance(error, duckdb.Error | Error) and joined and self.is_aborted():
                advice = _ABORTED + (f" Then restore the session: {refused}" if refused else "")
                kind = BusyError if error_class(error) is BusyError else AbortedError
                raise kind(f"{brief(error)}\n{advice}") from error
            if isinstance(error, duckdb.Error):
                raise error_class(error)(brief(error)) from error
            raise

    def is_aborted(self) -> bool:
        try:
            self.run("SELECT 1")
        except duckdb.Error:
            return True
        return False

    @contextmanager
    def surviving_errors(self) -> Iterator[None]:
        """Let the open transaction survive errors of the parser and the binder."""
        before = self.setting(_POLICY)
        if before == _FORGIVING or self.setting("lock_configuration") == "true":
            yield
            return
        try:
            self.known_settings[_POLICY] = _FORGIVING
            self.run(f"SET {_POLICY} = '{_FORGIVING}'")
            yield
        finally:
            self.known_settings[_POLICY] = before
            self.undo(f"SET {_POLICY} = {literal(before)}")

    def setting(self, name: str) -> str:
        if name not in self.known_settings:
            self._look_up([name])
        return self.known_settings[name]

    def _look_up(self, settings: Iterable[str]) -> None:
        if names := [name for name in settings if name not in self.known_settings]:
            items = ", ".join(f"{_SETTING.format(name)}::VARCHAR" for name in names)
            [values] = self._execute(f"SELECT {items}", protects=False)
            self.known_settings.update(zip(names, (value or "" for value in values), strict=True))

    def evaluation_settings(self) -> dict[str, str]:
        """Return the current values of the settings that affect how expressions are evaluated."""
        return {name: self.setting(name) for name in EVALUATING}

    def settings_to_keep(self) -> dict[str, str]:
        """Return the user's settings that a new view stores, with absolute folders so that it refreshes anywhere."""
        self._look_up(KEPT)
        found = {name: self._user_settings.get(name) or self.setting(name) for name in KEPT}
        folders = filter(None, found["file_search_path"].split(","))
        return found | {"file_search_path": ",".join(f if "://" in f else os.path.abspath(f) for f in folders)}

    @contextmanager
    def settings(self, wanted: Mapping[str, str]) -> Iterator[None]:
        """Override settings for the block. If an aborted transaction prevents restoring them, `transaction` retries."""
        self._look_up(wanted)
        before = {name: self.setting(name) for name, value in wanted.items() if self.setting(name) != value}
        if "enable_optimizer" in before and self._is_unoptimized:  # or the block's first statement would turn it on
            self._set_optimizer(on=True)
        try:
            for name in before:
                self._set(name, wanted[name])
            yield
        finally:
            try:
                self._restore(before)
            except duckdb.Error:
                self._unrestored.update(before)  # the outermost block comes last, and has the user's values

    @contextmanager
    def variables(self, values: Mapping[str, str]) -> Iterator[None]:
        try:
            for name, value in values.items():
                self.run_once(f"SET VARIABLE {identifier(name)} = {literal(value)}")
            yield
        finally:
            self.forget_variables(values)

    def forget_variables(self, names: Iterable[str]) -> None:
        for name in names:
            self.undo(f"RESET VARIABLE {identifier(name)}")

    def undo(self, statement: str) -> None:
        """Run a clean-up statement now or, if the transaction is aborted, after it has ended."""
        try:
            self.run(statement)
        except duckdb.Error:
            self._pending_undo.append(statement)

    def full_path(self, path: Sequence[str]) -> tuple[str, ...]:
        """Add the database to a (schema, name) path: DuckDB cannot resolve a schema that is named like a database."""
        return (self.database, *path) if len(path) == 2 else tuple(path)

    def view_settings(
        self, definition: Definition, rebinds: bool = True, reads_files: bool = True
    ) -> AbstractContextManager[None]:
        """Apply the settings that a view was created under.

        Without `rebinds`, only its compiled statements will run, so the settings for parsing its query are left out.
        Without `reads_files`, its directory is left out.
        """
        kept = definition["settings"]
        if not rebinds:
            evaluating = {name: value for name, value in kept.items() if name not in PARSING}
            return self.settings(evaluating | self.own_search_path())
        schemas = search_path(definition)
        self._look_up(["search_path", *kept])
        path = ",".join(map(identifier, schemas)) if schemas != ["main"] or self.setting("search_path") else ""
        is_locked = self.setting("lock_configuration") == "true"
        folders = kept.get("file_search_path") or ("" if is_locked else _unless_current(definition["directory"]))
        wanted = {**kept, "search_path": path, "file_search_path": folders}
        return self.settings(
            {name: value for name, value in wanted.items() if reads_files or name != "file_search_path"}
        )

    def _set(self, name: str, value: str) -> None:
        self.run(f"SET SESSION {name} = {literal(value)}")
        self.known_settings[name] = value

    def _restore(self, settings: Mapping[str, str]) -> None:
        for name, value in settings.items():
            if name != "search_path":  # resetting it would also undo USE
                self.run(f"RESET SESSION {name}")  # so that the connection follows the global value again, if it did
            self.known_settings.pop(name, None)
            if self.setting(name) != value:
                self._set(name, value)

    def _clean_up(self) -> str:
        """Retry the pending clean-up, and return the statements that an aborted transaction still refuses."""
        self._is_unoptimized = False
        waiting, self._pending_undo = self._pending_undo, []
        for statement in waiting:
            self.undo(statement)
        with suppress(duckdb.Error):
            self._restore(self._unrestored)
            self._unrestored.clear()
        settings = (f"SET SESSION {name} = {literal(value)}" for name, value in self._unrestored.items())
        return " ".join(f"{statement};" for statement in (*self._pending_undo, *settings))
