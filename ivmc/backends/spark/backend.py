"""The backend for views that Spark computes, in a folder of Delta tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import TypeVar

from ivmc.backends.spark.binding import empty_database
from ivmc.backends.spark.commit_log import CommitLog
from ivmc.backends.spark.driver import Driver
from ivmc.backends.spark.transaction import SparkTransaction
from ivmc.backends.spark.warehouse import NOT_ON_SPARK
from ivmc.errors import Error
from ivmc.runtime.backend import Backend, Sinks, Transaction
from ivmc.runtime.records import Run
from ivmc.sql.session import Session

T = TypeVar("T")


class SparkBackend(Backend):
    name = "Spark"
    lacks = NOT_ON_SPARK

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @cached_property
    def session(self) -> Session:  # type: ignore[override]
        """Each call has its own connection, because a consumer may use it while another thread has the driver's."""
        return empty_database()

    @property
    def location(self) -> str:
        return self._driver.location

    def attempt(self, work: Callable[[Transaction], T], commit: bool) -> T:
        with self._driver.open() as operation:
            transaction = SparkTransaction(operation, lambda: self.session)
            result = work(transaction)
            if commit and transaction.is_saved:
                operation.drafts.commit()
            if operation.drafts.may_have_committed and not operation.log.views:
                CommitLog(operation.drafts.folder).remove_if_empty()  # read again, in case another process has a view
            return result

    @contextmanager
    def inspect(self) -> Iterator[Transaction]:
        """Inspecting runs no job, but it finishes a step that was cut short."""
        with self._driver.open(runs_jobs=False) as operation:
            yield SparkTransaction(operation, lambda: self.session)

    def sinks(self) -> Sinks:
        from ivmc.sinks.delivery import Deliverer

        return Deliverer(self)

    def record_failures(self, runs: Mapping[str, Run]) -> None:
        with suppress(Error), self._driver.open(runs_jobs=False) as operation:
            operation.log.record({key: run for key, run in runs.items() if key in operation.log.views})
            operation.drafts.commit()

    def in_another_thread(self) -> AbstractContextManager[Callable[[], Backend]]:
        """Threads can share the driver, because it lets one call in at a time."""
        return nullcontext(lambda: SparkBackend(self._driver))
