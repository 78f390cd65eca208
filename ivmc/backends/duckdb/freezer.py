"""Moves the boundary of a frozen view in a DuckDB database, around the work that brings its open rows up to date."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import duckdb

from ivmc.backends.duckdb.capture.files import FilesCapture
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.executor import Executor
from ivmc.backends.duckdb.failures import StatementError
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.records import FreezingCode, StoredView, for_its_query
from ivmc.backends.duckdb.runner import Runner
from ivmc.compiler.ir.boundary import NOW, Frozen, purge_variables, variables
from ivmc.runtime.frozen import FreezeCounts
from ivmc.runtime.records import source_keys
from ivmc.sql.catalog import stored_now
from ivmc.sql.session import Session


def at_boundary(catalog: DatabaseCatalog, frozen: Frozen | None) -> AbstractContextManager[None]:
    """Set the variables from which a view's statements read its boundary."""
    return catalog.session.variables(variables("boundary", frozen["boundary"] if frozen else ()))


def present(session: Session) -> str:
    """Read the clock. A temporary macro `now` can move it in a test, but a stored one cannot."""
    now = "system.main.now()" if "now" in session.macros and stored_now(session) else "now()"
    return str(session.value(f"SELECT CAST({now} AS VARCHAR)"))


def find_purged_files(logs: Logs, view: StoredView, unreadable: Container[str]) -> None:
    """Have the captures of a view's files look for a purge, before a new definition replaces them."""
    catalog = logs.catalog
    for key in (one["source"]["key"] for one in view["inputs"] if "ages" in one["source"]):
        if key not in catalog.sources or key in unreadable or logs.is_suspended(key):
            continue
        if isinstance(capture := catalog.capture(key), FilesCapture) and capture.is_intact(catalog.objects):
            with logs.reading(key):
                capture.find_purge(logs.executor)


def purged_ages(catalog: DatabaseCatalog, view: StoredView) -> list[str]:
    """Take what the captures of a view's files have learned about a purge."""
    states = (catalog.source_states[key] for key in source_keys(view) if key in catalog.sources)
    return [age for state in states if (age := state["offset"].pop("purged_age", None))]


def share_boundary(catalog: DatabaseCatalog, view: StoredView, frozen: Frozen) -> None:
    """Tell the captures of a view's files which rows are frozen now."""
    for source in (one["source"] for one in view["inputs"] if "ages" in one["source"]):
        catalog.source_states[source["key"]]["offset"]["boundary"] = frozen["boundary"]


def oldest_rows(executor: Executor, code: FreezingCode, boundary: Sequence[str]) -> dict[str, str]:
    """Note the oldest rows of the sources that are open at a boundary. Call this inside `for_its_query`."""
    executor.set_variables(variables("next_boundary", boundary))
    return dict(executor.run_all(code["note_oldest"]) or ())


class Freezer:
    """Use this inside `at_boundary`, and in a scope of the executor that lasts until `finish` has returned."""

    def __init__(self, runner: Runner, frozen: Frozen) -> None:
        self._runner, self._view, self._frozen = runner, runner.view, frozen
        self._catalog, self._executor = runner.logs.catalog, runner.logs.executor
        self._code = self._catalog.code(self._view["key"])["freezing"]
        self.counts = FreezeCounts()
        with self._running():
            self._executor.set_variables(frozen["oldest"])
            if query := self._code["boundary"]:
                self._executor.set_variables({NOW: present(self._catalog.session)})
            self._next = list(self._catalog.session.rows(query)[0]) if query else frozen["boundary"]
            self._is_moving = self._next != frozen["boundary"]
            if self._is_moving:
                self._executor.set_variables(variables("next_boundary", self._next))
                self._executor.keep_tables([self._code["before"], *self._code["find_purge"], *self._code["find_kept"]])
                self._executor.run(self._code["before"])

    def read_logs(self, cursor: int) -> int:
        """Look at the changes to the frozen range, and for a purge beyond it. Return the rows that have left it."""
        with self._running():
            self._runner.open_logs(cursor)
            [counts] = self._executor.run_all(self._code["count_changes"]) or [None]
            self._executor.run_all(self._code["find_purge"] if self._is_moving else ())
        self.counts.take_changes(counts, bool(self._code["find_purge"]))
        return int(self.counts.purged)

    def finish(self, has_state: bool) -> None:
        purged = purged_ages(self._catalog, self._view)
        if self._is_moving:
            self._move(purged, has_state)
        if self.counts.outdates_notes and self._code["note_oldest"]:
            with self._running(), for_its_query(self._catalog.session, self._view):
                self._frozen["oldest"] = oldest_rows(self._executor, self._code, self._next)

    def _move(self, purged: Sequence[str], has_state: bool) -> None:
        executor, code, counts = self._executor, self._code, self.counts
        with self._running():
            if self._frozen["oldest"] and not counts.has_changes:
                with for_its_query(self._catalog.session, self._view):
                    executor.run_all(code["find_purge_by_notes"])
            executor.set_variables(purge_variables(purged, counts.suspects))
            executor.run_all(code["find_kept"][:-1])
            counts.kept, counts.frozen = executor.write(code["find_kept"][-1]), executor.write(code["freeze"])
            if counts.kept:
                self._runner.take_back(code["restore"])
            executor.run_all(code["trim"] if has_state else ())
        self._frozen.update({"boundary": self._next, "rows": self._frozen["rows"] + counts.frozen})
        share_boundary(self._catalog, self._view, self._frozen)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with self._catalog.session.view_settings(self._view["definition"], rebinds=False):
                yield
        except duckdb.Error as error:
            raise StatementError(self._view, "query", error) from error
