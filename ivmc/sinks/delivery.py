"""Brings declared sinks up to date with what has been committed, and compares them with their views.

A sink reads its view's changes as a consumer does. Its target commits first, and its cursor moves afterwards. In
between, or after a backup was restored, the two disagree. The checksums then show whether the target holds a state that
the view has had since the cursor. If it does not, it is written again.

A follower is the database's only writer. So it reads the changes without a transaction, and its next refresh moves the
cursors.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import duckdb

from ivmc.compiler.ir import types
from ivmc.compiler.ir.scalars import Column
from ivmc.errors import BusyError, Error, brief
from ivmc.runtime.backend import Backend, Sinks, Transaction
from ivmc.runtime.records import DeclaredSink, Receipt, View
from ivmc.runtime.reports import Comparison
from ivmc.runtime.selection import Request
from ivmc.runtime.sink_records import cursor_of, has_changes, record_receipts
from ivmc.sinks.in_use import refuse_feedback
from ivmc.sinks.targets.base import CHECKSUMS, Changes, Mark, Target, TargetDiffersError
from ivmc.sinks.targets.opening import open_target
from ivmc.sources.links import Link, Links
from ivmc.sql.messages import error_class
from ivmc.sql.printing.consolidation import consolidated, hashed
from ivmc.sql.quoting import digest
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
        receipts = None
        if committed and committed.outlasts_commit and request.trusts_sinks:
            receipts = self._write(committed, keys, request, lambda: committed.catalog.step)
            if all(one.since is not None and not one.failure for one in receipts.values()):
                self._backend.receipts = {**self._backend.receipts, **receipts}
                return _failures(committed, keys)

        def work(transaction: Transaction) -> dict[str, str]:
            written = (
                self._write(transaction, keys, request, partial(_claim, transaction)) if receipts is None else receipts
            )
            for view in record_receipts(transaction, {**self._backend.receipts, **written}):
                transaction.save_consumers(view)
            return _failures(transaction, keys)

        return self._backend.transact(work)

    def _write(
        self, transaction: Transaction, keys: Collection[str], request: Request, claim: Callable[[], int]
    ) -> dict[str, Receipt]:
        """Write the sinks that are due. `claim` keeps other refreshes from committing, and returns the latest step."""
        catalog, receipts = transaction.catalog, {}
        for key, sink in catalog.sinks.items():
            if key in keys and (not request.trusts_sinks or _is_owed_changes(transaction, sink)):
                since = cursor_of(catalog, sink)
                try:
                    with self._target(sink, catalog.views[sink["view"]]) as target:
                        mark = _Delivery(transaction, sink, target).run(request.mode == "full", claim)
                    receipts[key] = Receipt(since, mark.step, mark.checksum) if mark else Receipt(since)
                except BusyError:
                    raise
                except Error as error:
                    receipts[key] = Receipt(since, failure=str(error))
        return receipts

    def compare(self, transaction: Transaction, sink: DeclaredSink) -> Comparison:
        with self._target(sink, transaction.catalog.views[sink["view"]], "read") as target:
            delivery, held = _Delivery(transaction, sink, target), target.held()
            if not held or held.identity != delivery.identity:
                return Comparison(problem="the next refresh writes all of it", is_behind=True)
            is_behind = held.checksum != sink["checksum"] or has_changes(transaction, sink) is not False
            return target.compare(delivery.rows(None))._replace(is_behind=is_behind)

    @contextmanager
    def _target(self, sink: DeclaredSink, view: View, verb: str = "write") -> Iterator[Target]:
        """A target that writes files leaves temporary tables on its connection, so that is not kept."""
        links = self._backend.links if sink["format"] == "postgres" else Links()
        try:
            with ExitStack() as stack:
                session = stack.enter_context(links.use(_Beside, partial(_Beside, self._backend.session))).session
                if links.are_kept:
                    stack.enter_context(session.preparing())
                yield stack.enter_context(closing(open_target(session, sink, view, links)))
        except (Error, duckdb.Error, OSError) as error:
            if error_class(error) is BusyError:
                raise BusyError(brief(error)) from error
            raise Error(f"cannot {verb} the sink {sink['label']} ({sink['location']}): {brief(error)}") from error


def _claim(transaction: Transaction) -> int:
    transaction.begin_step()
    return transaction.catalog.step - 1


def _failures(transaction: Transaction, keys: Collection[str]) -> dict[str, str]:
    sinks = (sink for key, sink in transaction.catalog.sinks.items() if key in keys)
    return {sink["label"]: sink["failure"] for sink in sinks if sink["failure"]}


def _is_owed_changes(transaction: Transaction, sink: DeclaredSink) -> bool:
    return not sink["failure"] and has_changes(transaction, sink) is not False


class _Delivery:
    def __init__(self, transaction: Transaction, sink: DeclaredSink, target: Target) -> None:
        self._transaction, self._sink, self._target = transaction, sink, target
        # Any text may be collated, so rows are told apart by its bytes.
        self._columns = [Column(f"c{i}", type_, types.holds_text(type_)) for i, type_ in enumerate(target.types)]
        self.identity = int(digest((sink["token"], sink["options"], target.view["columns"]), 16), 16) % CHECKSUMS

    def rows(self, since: int | None) -> str:
        return self._named(self._transaction.changed_rows(self._sink["view"], since))

    def _named(self, query: str) -> str:
        return f"FROM ({query}) AS t({', '.join(column.name for column in self._columns)}, w)"

    def _checksum(self, since: int | None) -> int:
        """Sum up the changes after a step, or all rows. The sum for a view grows by that of its changes."""
        total = f"sum(CAST(hash({hashed(self._columns)}) >> 2 AS HUGEINT) * w)"
        session, query = self._target.session, f"SELECT {total} FROM ({self.rows(since)}) AS r"
        [(checksum,)] = session.prepared_rows(query) if self._are_few(since) else session.rows(query)
        return int(checksum or 0) % CHECKSUMS

    def _are_few(self, since: int | None) -> bool:
        return since is not None and self._transaction.has_few_changes(self._sink["view"], since)

    def run(self, whole: bool, claim: Callable[[], int]) -> Mark | None:
        """Write what the target lacks, and return what it then holds. Return None if the cursor need not move."""
        transaction, sink, target = self._transaction, self._sink, self._target
        held, is_due = target.held(), has_changes(transaction, sink)
        is_known = held is not None and held.identity == self.identity and is_due is not None and not whole
        if held and is_known and not is_due and held.checksum == sink["checksum"]:
            return None
        if held and held.identity != self.identity and is_due is not None:
            problem = f"the target of {sink['label']} held other rows, so it is written again"
            warnings.warn(f"{problem}. Check that no other database has a sink at {sink['location']}", stacklevel=2)
        step = claim()
        logging.getLogger("ivmc").info("writing %s", sink["label"])
        if not (mark := self._continue_from(held, step) if held and is_known else None):
            target.replace(self.rows(None), mark := Mark(self.identity, step, self._checksum(None)))
        return mark

    def _continue_from(self, held: Mark, step: int) -> Mark | None:
        """Apply the changes that the target lacks. Return None if it holds something else."""
        sink = self._sink
        since = cursor_of(self._transaction.catalog, sink) or 0
        mark = Mark(self.identity, step, (sink["checksum"] + self._checksum(since)) % CHECKSUMS)
        if held.checksum != sink["checksum"]:
            if (
                not since < held.step <= step
                or (held.checksum + self._checksum(held.step)) % CHECKSUMS != mark.checksum
            ):
                return None
            since = held.step
        changes = self._named(consolidated(self._columns, self.rows(since)))
        if mark.checksum == held.checksum and not self._target.session.rows(f"SELECT 1 FROM ({changes}) LIMIT 1"):
            return mark
        try:
            self._target.apply(Changes(changes, self._are_few(since)), self.rows(None), mark)
        except TargetDiffersError:
            return None
        return mark
