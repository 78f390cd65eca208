"""Refreshes some views in one transaction."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from ivmc.errors import BusyError, Error, SinkError
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.maintenance import maintain
from ivmc.runtime.records import RefreshMode, Run, new_run
from ivmc.runtime.reports import Timing
from ivmc.runtime.selection import Request, Selection, select
from ivmc.runtime.sink_records import record_receipts

logger = logging.getLogger("ivmc")


@dataclass(frozen=True)
class Refreshed:
    """This reports what a refresh did to one view."""

    view: str
    mode: RefreshMode
    reason: str
    rows_added: int
    rows_removed: int
    seconds: float
    profile: tuple[Timing, ...] = field(default=(), repr=False, compare=False)
    query_seconds: float = 0  # the plain query's latest known time


def refresh(
    backend: Backend, request: Request, commit: bool = True, then: Callable[[Transaction], object] | None = None
) -> list[Refreshed]:
    """Refresh the views, call `then` before the transaction ends, and write the sinks after it.

    A view's failure is added to the history.
    """
    attempts, start = _Attempts(backend, request, then), backend.clock()
    try:
        with backend.refreshing(), ExitStack() as sources:
            if request.keeps_going and backend.joins_transaction:
                raise Error("cannot keep going inside your transaction, which a failure would abort; commit it first")
            transaction, results = attempts.run(commit, sources)
            is_due = attempts.sinks and commit and not backend.joins_transaction
            failures = backend.sinks().deliver(attempts.sinks, request, transaction) if is_due else {}
    except Error as error:
        if commit and not isinstance(error, BusyError) and (keys := _to_blame(error, attempts.taken)):
            backend.record_failures(dict.fromkeys(keys, new_run("failed", str(error), backend.clock() - start)))
        raise
    if failures and not request.keeps_going:
        raise SinkError(failures.values(), results)
    return [*results, *(_result(sink, new_run("failed", reason), (), 0) for sink, reason in failures.items())]


def _to_blame(error: BaseException | None, taken: list[str]) -> list[str]:
    """Return the views that an error is about, or all that were selected if it is about none in particular."""
    if isinstance(error, ViewsError):
        return error.keys
    return _to_blame(error.__cause__, taken) if error else taken


@dataclass
class _Attempts:
    backend: Backend
    request: Request
    then: Callable[[Transaction], object] | None
    taken: list[str] = field(default_factory=list)  # the views that the latest transaction selected
    sinks: list[str] = field(default_factory=list)  # those to write after it
    failures: dict[str, str] = field(default_factory=dict)  # why each view that is left as it is has failed

    def run(self, commit: bool, sources: ExitStack) -> tuple[Transaction, list[Refreshed]]:
        while True:
            try:
                attempt = self.backend.transacted(self._in_transaction, commit, "No view was changed.")
                return sources.enter_context(attempt)
            except ViewsError as error:
                if not self._go_on_without(error):
                    raise

    def _go_on_without(self, error: ViewsError) -> bool:
        """Set the failed views aside, if the request allows that. Return whether the others can go on."""
        new = [key for key in error.keys if key not in self.failures] if self.request.keeps_going else []
        self.failures |= dict.fromkeys(new, error.reason)
        return bool(new)

    def _select(self, transaction: Transaction) -> Selection:
        selection = select(transaction.catalog, self.request, self.failures)
        self.taken, sinks = selection.taken, transaction.catalog.sinks.items()
        self.sinks = [key for key, sink in sinks if sink["view"] in self.taken or not self.request.names]
        return selection

    def _in_transaction(self, transaction: Transaction) -> list[Refreshed]:
        selection = self._select(transaction)
        while not transaction.capture(selection, self.request):
            selection = self._select(transaction)
        for view in record_receipts(transaction, self.backend.receipts):
            transaction.pass_changes(view)
        views, order = transaction.catalog.views, selection.taken
        done: dict[str, tuple[Run, Sequence[Timing]]] = {}
        for key in order:
            if key in selection.left:  # a parent has just failed
                continue
            logger.info("refreshing %s", views[key]["label"])
            try:
                done[key] = maintain(transaction, key, self.request.mode, self.backend.clock)
            except ViewsError as error:
                if not (transaction.has_savepoints and self._go_on_without(error)):
                    raise
                selection = self._select(transaction)
        done = {key: (run, ()) for key, run in selection.left.items()} | done
        # A repair has added its own build to the history.
        runs = {key: run for key, (run, _) in done.items() if key not in transaction.rebuilt}
        transaction.save_refresh({key: run for key, run in runs.items() if run["mode"] != "skipped"})
        if self.then:
            self.then(transaction)
        results = [
            _result(views[key]["label"], *done[key], transaction.catalog.states[key]["costs"]["query_seconds"])
            for key in (views if selection.left else order)
            if key in done
        ]
        return [*self._failed_sources(transaction, results), *results]

    def _failed_sources(self, transaction: Transaction, results: Sequence[Refreshed]) -> Iterator[Refreshed]:
        """Report the sources whose failure no view's result shows."""
        for key, source in transaction.catalog.declared.items():
            if key in self.failures and all(result.reason != self.failures[key] for result in results):
                yield _result(source["label"], new_run("failed", self.failures[key]), (), 0)


def _result(view: str, run: Run, profile: Sequence[Timing], query_seconds: float) -> Refreshed:
    counts = run["rows_added"], run["rows_removed"]
    return Refreshed(view, run["mode"], run["reason"], *counts, run["seconds"], tuple(profile), round(query_seconds, 6))
