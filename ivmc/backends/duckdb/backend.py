"""The backend for views in a DuckDB database."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from ivmc.backends.duckdb import history
from ivmc.backends.duckdb.attempts import RetryState, attempt
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.transaction import DatabaseTransaction
from ivmc.errors import brief
from ivmc.project.capture import CaptureOptions
from ivmc.runtime.backend import Backend, Sinks, Transaction
from ivmc.runtime.records import Run
from ivmc.sql.catalog import is_read_only
from ivmc.sql.messages import error_class
from ivmc.sql.quoting import qualified
from ivmc.sql.session import Session

if TYPE_CHECKING:
    from ivmc.backends.duckdb.load import Loaded
    from ivmc.backends.duckdb.scripts import Program
    from ivmc.project.viewfile import Entry

T = TypeVar("T")


class DatabaseBackend(Backend):
    name = "DuckDB"

    def __init__(
        self,
        session: Session,
        has_tables: bool = True,
        options: CaptureOptions | None = None,
        captured: Container[str] = (),
    ) -> None:
        """Leave `has_tables` false for an empty database, in which view files only declare their tables.

        A repair plans captures by the `options`.
        """
        self.session, self._has_tables = session, has_tables
        self._options, self.captured = options or CaptureOptions("auto"), captured
        self._retry = RetryState()

    @property
    def location(self) -> str | None:
        return self.session.file

    @property
    def joins_transaction(self) -> bool:
        return self.session.joins_transaction

    @property
    def can_try(self) -> bool:
        return not self.joins_transaction and not is_read_only(self.session)

    def attempt(self, work: Callable[[Transaction], T], commit: bool) -> T:
        def run() -> tuple[DatabaseTransaction, T]:
            catalog = DatabaseCatalog(self.session)
            transaction = DatabaseTransaction(catalog, self._retry, self._options, self.captured, self.links)
            return transaction, work(transaction)

        transaction, result = attempt(self.session, run, self._retry, commit)
        if commit:
            transaction.tidy_connection()
        return result

    @contextmanager
    def inspect(self) -> Iterator[Transaction]:
        """Each source is read in a transaction of its own, because an error would abort a common one."""
        with self.session.transaction(commit=False):
            catalog = DatabaseCatalog(self.session)
        try:
            yield DatabaseTransaction(catalog, self._retry, self._options, is_inspection=True)
        except duckdb.Error as error:
            raise error_class(error)(brief(error)) from error

    @contextmanager
    def refreshing(self) -> Iterator[None]:
        self.session.caches_parses = True
        try:
            with self.session.caching():
                yield
        finally:
            self._retry = RetryState()

    def sinks(self) -> Sinks:
        from ivmc.sinks.delivery import Deliverer

        return Deliverer(self)

    def record_failures(self, runs: Mapping[str, Run]) -> None:
        history.record_failures(self.session, runs)

    @contextmanager
    def in_another_thread(self) -> Iterator[Callable[[], Backend]]:
        with self.session.con.cursor() as cursor:
            cursor.execute(f"USE {qualified([self.session.database, 'main'])}")
            yield lambda: DatabaseBackend(Session(cursor))

    def compile(self, entries: Sequence[Entry], options: CaptureOptions) -> Program:
        from ivmc.backends.duckdb.deploy.declared_lakes import declared_lakes
        from ivmc.backends.duckdb.scripts import compile_scripts

        if sink := next((entry for entry in entries if entry.kind == "sink"), None):
            raise sink.error("a script cannot keep a sink, which only ivmc itself writes; use `ivmc create`")
        with declared_lakes(self.session, entries, options) as others:

            def work() -> Program:
                return compile_scripts(DatabaseCatalog(self.session), others, options, self._has_tables)

            return attempt(self.session, work, self._retry, commit=False)

    def load(self, table: str, data: object, **options: Any) -> Loaded:
        from ivmc.backends.duckdb.load import load

        return load(self.session, table, data, **options)
