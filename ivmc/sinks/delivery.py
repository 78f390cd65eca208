"""Writes declared sinks after a commit, and records how that has ended.

A follower is the database's only writer. So it reads the changes without a transaction, and its next refresh moves the
cursors.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import duckdb

from ivmc.errors import BusyError, Error, brief
from ivmc.runtime.backend import Backend, Sinks, Transaction
from ivmc.runtime.records import DeclaredSink, Receipt, View
from ivmc.runtime.reports import Comparison
from ivmc.runtime.selection import Request
from ivmc.runtime.sink_records import cursor_of, record_receipts
from ivmc.sinks.catching_up import CatchingUp, Outbox
from ivmc.sinks.in_use import refuse_feedback
from ivmc.sinks.targets.base import Target
from ivmc.sinks.targets.opening import open_target
from ivmc.sources.links import Link, Links
from ivmc.sql.messages import error_class
from ivmc.sql.session import Session

# The texts of times and partitions, and the order of rows in files, do not depend on the user's settings.
_SETTINGS = {
    **{"TimeZone": "UTC", "Calendar": "gregorian", "default_collation": "", "default_null_order": "NULLS_LAST"},
    **{"default_order": "ASCENDING", "preserve_insertion_order": "true", "integer_division": "false"},
}


class _Beside(Link):
    """Each target runs its queries on a connection of its own, so that an error there aborts nothing else."""

    def __init__(self, main: Session) -> None:
        self._resources = ExitStack()
        self.session = self._resources.enter_context(main.beside())
        if main.setting("lock_configuration") != "true":
            self.session.run("".join(f"SET SESSION {name} = '{value}';" for name, value in _SETTINGS.items()))

    def is_usable(self) -> bool:
        return True

    def close(self) -> None:
        self._resources.close()


class Deliverer(Sinks):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def check(self, sink: DeclaredSink, view: View) -> None:
        with self._target(sink, view) as target:
            target.held()

    def refuse_feedback(self, transaction: Transaction, sink: DeclaredSink, views: Iterable[View]) -> None:
        if sink["format"] != "postgres":
            refuse_feedback(self._backend.session, transaction, sink["location"], views)

    def deliver(self, keys: Collection[str], request: Request, committed: Transaction | None = None) -> dict[str, str]:
        backend, written = self._backend, None
        if committed and committed.outlasts_commit and request.trusts_sinks:
            written = self._write(Outbox(committed, is_committed=True), keys, request)
            if all(one.since is not None and not one.failure for one in written.values()):
                backend.receipts = {**backend.receipts, **written}
                return _failures(committed, keys)

        def work(transaction: Transaction) -> dict[str, str]:
            receipts = self._write(Outbox(transaction), keys, request) if written is None else written
            for view in record_receipts(transaction, {**backend.receipts, **receipts}):
                transaction.save_consumers(view)
            return _failures(transaction, keys)

        return backend.transact(work)

    def _write(self, outbox: Outbox, keys: Collection[str], request: Request) -> dict[str, Receipt]:
        sinks = (sink for key, sink in outbox.catalog.sinks.items() if key in keys)
        if request.trusts_sinks:
            sinks = (sink for sink in sinks if not sink["failure"] and outbox.has_changes(sink) is not False)
        return {sink["key"]: self._attempt(outbox, sink, request.mode == "full") for sink in sinks}

    def _attempt(self, outbox: Outbox, sink: DeclaredSink, whole: bool) -> Receipt:
        since = cursor_of(outbox.catalog, sink)
        try:
            with self._target(sink, outbox.catalog.views[sink["view"]]) as target:
                mark = CatchingUp(outbox, target).run(whole)
        except BusyError:
            raise
        except Error as error:
            return Receipt(since, failure=str(error))
        return Receipt(since, mark.step, mark.checksum) if mark else Receipt(since)

    def compare(self, transaction: Transaction, sink: DeclaredSink) -> Comparison:
        with self._target(sink, transaction.catalog.views[sink["view"]], "read") as target:
            return CatchingUp(Outbox(transaction), target).compare()

    @contextmanager
    def _target(self, sink: DeclaredSink, view: View, verb: str = "write") -> Iterator[Target]:
        """A target that writes files leaves temporary tables on its connection, so that is not kept."""
        links = self._backend.links if sink["format"] == "postgres" else Links()
        try:
            with ExitStack() as stack:
                link = links.use((_Beside, sink["key"]), partial(_Beside, self._backend.session))
                session = stack.enter_context(link).session
                if links.are_kept:
                    stack.enter_context(session.preparing())
                yield stack.enter_context(closing(open_target(session, sink, view, links)))
        except (Error, duckdb.Error, OSError) as error:
            if error_class(error) is BusyError:
                raise BusyError(brief(error)) from error
            raise Error(f"cannot {verb} the sink {sink['label']} ({sink['location']}): {brief(error)}") from error


def _failures(transaction: Transaction, keys: Collection[str]) -> dict[str, str]:
    sinks = (sink for key, sink in transaction.catalog.sinks.items() if key in keys)
    return {sink["label"]: sink["failure"] for sink in sinks if sink["failure"]}
