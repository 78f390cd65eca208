"""dbt's adapter for DuckDB, with the materialization `materialized_view`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
from dbt.adapters.base import BaseRelation, available
from dbt.adapters.duckdb.credentials import DuckDBCredentials
from dbt.adapters.duckdb.impl import DuckDBAdapter, DuckDBConfig
from dbt.adapters.events.logging import AdapterLogger
from dbt_common.exceptions import DbtRuntimeError

from ivmc.dbt.graph import MATERIALIZATION, UPDATED_IN_PLACE, Graph, Node, folded
from ivmc.dbt.run import Done, Run
from ivmc.dbt.writes import Writes
from ivmc.errors import Error, brief, printable
from ivmc.sql.quoting import fold, identifier, qualified
from ivmc.sql.session import Session

logger = AdapterLogger("ivmc")

_TESTS = ("test", "unit")  # the materializations of data tests and unit tests


@dataclass
class IvmcCredentials(DuckDBCredentials):
    @property
    def type(self) -> str:
        return "ivmc"


@dataclass
class IvmcConfig(DuckDBConfig):
    capture: str | dict[str, str] | None = None
    discard_frozen: bool | None = None
    freeze: str | None = None
    lag: str | float | None = None
    refresh: str | None = None
    sink: dict[str, Any] | list[dict[str, Any]] | None = None


class IvmcAdapter(DuckDBAdapter):
    AdapterSpecificConfigs = IvmcConfig

    def __init__(self, config: Any, mp_context: Any) -> None:
        super().__init__(config, mp_context)
        self._turn = threading.Lock()
        self._runs: dict[str, Run] = {}  # by database
        self._graph: Graph | None = None
        self._writes = Writes()

    @classmethod
    def type(cls) -> str:
        return "ivmc"

    def cleanup_connections(self) -> None:
        """dbt calls this at the end of each command, and can use the adapter for another."""
        self._runs, self._graph, self._writes = {}, None, Writes()
        super().cleanup_connections()

    # What dbt writes

    @contextmanager
    def connection_named(self, *arguments: Any, **options: Any) -> Iterator[None]:
        try:
            with super().connection_named(*arguments, **options):
                yield
        finally:
            self._writes.end()

    def execute(self, sql: str, *arguments: Any, **options: Any) -> Any:
        self._writes.before_statement(sql)
        return super().execute(sql, *arguments, **options)

    def add_query(self, sql: str, *arguments: Any, **options: Any) -> Any:
        self._writes.before_statement(sql)
        return super().add_query(sql, *arguments, **options)

    # For the macros

    @available
    def ivmc_maintain(
        self, relation: BaseRelation, sql: str, model: Node, graph: Any, is_full: bool, is_empty: bool
    ) -> Done:
        with self._in_turn(relation.database) as (run, session):
            self._graph = self._graph or Graph(graph)
            done = run.maintain(session, model, sql, self._graph, is_full, bool(is_empty))
        self.cache_dropped(relation)  # it may have been a table
        for warning in done.warnings:
            logger.warning(printable(warning))
        return done

    @available
    def ivmc_prune(self, graph: Any, dry_run: bool, discard_frozen: bool) -> list[str]:
        project, default = Graph(graph), self.config.credentials.database
        dropped = []
        for database in sorted({fold(default), *(path[0] for path in project.views)}):
            with self._in_turn(database) as (run, session):
                dropped += run.prune(session, project, dry_run, discard_frozen is True)
        return dropped

    @available
    def ivmc_commit(self) -> None:
        if self.connections.get_thread_connection().transaction_open:
            self.connections.commit()

    # Around other models

    def pre_model_hook(self, config: Any) -> Any:
        """Switch a table to `diff` capture if building it would break its mode, while no transaction is open."""
        model = config.model
        has_hooks = any(getattr(model.config, name, None) for name in ("pre_hook", "post_hook")) or config.get(
            "sql_header"
        )
        if model.config.materialized in (MATERIALIZATION, "view") and not has_hooks:
            self._writes.trust()
        elif model.config.materialized not in _TESTS:
            self._writes.begin()
        if model.config.materialized not in (MATERIALIZATION, *_TESTS) and self._is_local():
            table = folded(model.database, model.schema, model.alias)
            is_full = model.config.full_refresh or getattr(self.config.args, "FULL_REFRESH", False)
            is_replaced = is_full or model.config.materialized not in UPDATED_IN_PLACE
            if config.get("discard_frozen", model.config.meta.get("discard_frozen")) is True:
                self._run_in(model.database).discarding.add(table)
            if self._run_in(model.database).needs_diff(table, is_replaced):
                with self._in_turn(model.database) as (run, session):
                    run.move_to_diff(session, table)
        return super().pre_model_hook(config)

    @available.parse_none
    def rename_relation(self, from_relation: BaseRelation, to_relation: BaseRelation) -> None:
        """Drop a materialized view instead, because dbt renames a relation only to make room for its successor."""
        if not self._release(from_relation):
            super().rename_relation(from_relation, to_relation)

    @available.parse_none
    def drop_relation(self, relation: BaseRelation) -> None:
        if not self._release(relation):
            super().drop_relation(relation)

    def _release(self, relation: BaseRelation) -> bool:
        """Drop a relation if it is a materialized view, and tell whether it was.

        After a plain rename ivmc would follow the view, and after a plain drop it would rebuild it.
        """
        if not (relation.database and relation.schema and self._is_local()):
            return False
        view = folded(relation.database, relation.schema, relation.identifier)
        if view not in self._run_in(relation.database).views:  # dbt may give it the type of its successor
            return False
        was_open = self.connections.get_thread_connection().transaction_open
        with self._in_turn(relation.database) as (run, session):
            had_the_name = run.release(session, view)
        if had_the_name:
            self.cache_dropped(relation)
        if was_open:
            self.connections.begin()
        return had_the_name

    def _is_local(self) -> bool:
        return not self.config.credentials.is_motherduck

    def _connection(self) -> duckdb.DuckDBPyConnection:
        """Return this thread's connection, with the profile's settings. dbt wraps it, but `execute` returns it."""
        con: duckdb.DuckDBPyConnection = self.connections.get_thread_connection().handle.cursor().execute("SELECT 1")
        return con

    def _run_in(self, database: str) -> Run:
        """Return the run in a database. The first call reads its catalog, on a cursor of its own."""
        if fold(database) not in self._runs:
            with self._connection().cursor() as cursor, _as_dbt_errors():
                cursor.execute(f"USE {identifier(database)}")
                owner = f"dbt {self.config.project_name} {self.config.credentials.schema}"
                self._runs.setdefault(fold(database), Run(Session(cursor), owner, self.config.credentials.settings))
        return self._runs[fold(database)]

    @contextmanager
    def _in_turn(self, database: str) -> Iterator[tuple[Run, Session]]:
        """Lock the views for this thread, after committing: two open transactions would conflict on the catalog."""
        if not self._is_local():
            raise DbtRuntimeError("materialized views need a local DuckDB database, and this one is on MotherDuck")
        self.ivmc_commit()
        con = self._connection()
        with self._turn, _as_dbt_errors():
            [current] = con.execute("SELECT current_database(), current_schema()").fetchall()
            is_elsewhere = fold(current[0]) != fold(database)
            try:
                if is_elsewhere:
                    con.execute(f"USE {identifier(database)}")
                run, quiet = self._run_in(database), self._writes.quiet(fold(database))
                run.notice(quiet)
                yield run, Session(con, caches_parses=True, catalog_rows=quiet.catalog_rows)
            finally:
                if is_elsewhere:
                    con.execute(f"USE {qualified(current)}")


@contextmanager
def _as_dbt_errors() -> Iterator[None]:
    try:
        yield
    except (Error, duckdb.Error) as error:
        raise DbtRuntimeError(printable(brief(error))) from error
