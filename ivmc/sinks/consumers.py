"""Hands a view's changes to named readers. Each has a cursor: the step up to which it has read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

import duckdb

from ivmc.errors import Error, suggest
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.catalog import COLUMNS_CHANGED, SINK_CURSOR, Catalog
from ivmc.sinks import formats
from ivmc.sinks.base import Batch, deliver
from ivmc.sinks.files import writing
from ivmc.sinks.in_use import require_unused
from ivmc.sinks.outputs import FormattedSink, NewFileSink, TableSink, streaming, weight_column
from ivmc.sql.quoting import digest


@dataclass(frozen=True)
class Changes:
    """This reports what one read gave a consumer."""

    view: str
    consumer: str
    rows_added: int
    rows_removed: int
    weight_column: str


def read(
    backend: Backend,
    name: str,
    consumer: str,
    out: str | os.PathLike[str] | IO[bytes],
    format: str | None,
    replace: bool,
) -> Changes:
    """Write what a consumer is owed to a file or a stream. Its cursor moves last, so no crash loses a change."""
    target = os.fspath(out) if isinstance(out, str | os.PathLike) else out
    format = formats.format_for(target if isinstance(target, str) else None, format)
    if not isinstance(target, str):
        stream = FormattedSink(backend.session, format, lambda _: streaming(target))
        return backend.transact(lambda transaction: _read(transaction, name, consumer, stream))
    if not replace:
        return _hand_over(backend, name, consumer, target, format)
    file = FormattedSink(backend.session, format, lambda _: writing(target, replace=True))

    def work(transaction: Transaction) -> Changes:
        require_unused(backend, transaction, target)
        return _read(transaction, name, consumer, file)

    return backend.transact(work)


def _read(transaction: Transaction, name: str, consumer: str, sink: TableSink) -> Changes:
    batch = _deliver(transaction, name, consumer, sink)
    _move_cursor(transaction, batch.view["key"], consumer, batch.step)
    return Changes(batch.view["label"], consumer, sink.rows_added, sink.rows_removed, weight_column(batch.view))


def _deliver(transaction: Transaction, name: str, consumer: str, sink: TableSink) -> Batch:
    key = transaction.catalog.find(name)
    cursor = _cursor(transaction.catalog, key, consumer)
    transaction.begin_step()  # so that of two reads at once, only one writes
    return deliver(transaction, key, sink, cursor, transaction.catalog.step - 1)


def _cursor(catalog: Catalog, key: str, consumer: str) -> int | None:
    """Return the step that a consumer has acknowledged, or None if it is owed every row."""
    if not isinstance(consumer, str) or consumer[:1] in ("", SINK_CURSOR):
        raise Error("a consumer needs a name")
    if (key, consumer) not in catalog.consumers or (key, consumer) in catalog.newcomers:
        return None
    if catalog.consumers[key, consumer] is None:
        raise Error(f"{consumer} cannot go on reading {catalog.views[key]['label']}: {COLUMNS_CHANGED}")
    return catalog.consumers[key, consumer]


def _move_cursor(transaction: Transaction, key: str, consumer: str, step: int | None, is_new: bool = False) -> None:
    """Keep the changes after a step for a consumer. One that `is_new` is still owed every row."""
    transaction.begin_step()
    catalog = transaction.catalog
    catalog.consumers[key, consumer] = step
    (catalog.newcomers.add if is_new else catalog.newcomers.discard)((key, consumer))
    transaction.save_consumers(key)


def _acknowledge(transaction: Transaction, key: str, consumer: str, step: int) -> None:
    """Record that an earlier transaction has delivered the changes up to a step.

    Since then, the consumer may have been removed or have read on, and the view may have got other columns.
    """
    if (key, consumer) in transaction.catalog.consumers:
        cursor = transaction.catalog.consumers[key, consumer]
        _move_cursor(transaction, key, consumer, None if cursor is None else max(cursor, step))


def _hand_over(backend: Backend, name: str, consumer: str, file: str, format: str) -> Changes:
    """Write a file that does not exist. A first transaction settles where the batch starts."""

    def prepare(transaction: Transaction) -> tuple[str, NewFileSink, bool]:
        """Start to keep changes for a new consumer, or move the cursor past a batch that a killed read delivered."""
        catalog = transaction.catalog
        key = catalog.find(name)
        cursor = _cursor(catalog, key, consumer)
        require_unused(backend, transaction, file)
        sink = NewFileSink(backend.session, format, file, digest((backend.location, key, consumer), 16))
        if os.path.exists(file):
            raise sink.refusal()
        transaction.begin_step()
        kept_after, held = catalog.consumers.get((key, consumer)), sink.last_step(cursor)
        if (key, consumer) not in catalog.consumers or held is None or not (kept_after or 0) <= held < catalog.step:
            sink.remove_receipt()  # it is from an earlier consumer of this name, or from before a restored backup
            if kept_after is None:
                _move_cursor(transaction, key, consumer, catalog.step - 1, is_new=True)
        elif held != cursor:
            _acknowledge(transaction, key, consumer, held)
        return key, sink, cursor is None

    def work(transaction: Transaction) -> Changes:
        if sink.has_delivered:
            raise Error(f"{file} is written, but another connection kept the cursor from moving. Take it, and read on")
        return _read(transaction, name, consumer, sink)

    key, sink, is_first = backend.transact(prepare)
    try:
        result = backend.transact(work)
    except BaseException:
        # A rollback of the user's transaction would give the receipt's step to other changes.
        if sink.has_begun and (backend.joins_transaction or not sink.receipt()):
            sink.remove_receipt()
        if is_first and not sink.receipt():
            _forget_newcomer(backend, key, consumer)
        raise
    sink.remove_receipt()
    return result


def _forget_newcomer(backend: Backend, key: str, consumer: str) -> None:
    """Keep no changes for a consumer whose first read has failed, unless another of its reads has succeeded since."""

    def work(transaction: Transaction) -> None:
        if (key, consumer) in transaction.catalog.newcomers:
            _remove_cursor(transaction, key, consumer)

    with suppress(Error, duckdb.Error):
        backend.transact(work)


@contextmanager
def lend(
    open_backend: Callable[[], AbstractContextManager[Backend]], name: str, consumer: str
) -> Iterator[duckdb.DuckDBPyRelation]:
    """Give a consumer's changes as a relation. No transaction stays open during the block, so refreshes go on.

    The backend is opened again afterwards, because the block may have begun a transaction or ended one.
    """

    def set_aside(transaction: Transaction) -> Batch:
        batch = _deliver(transaction, name, consumer, sink)
        if batch.since is None:
            _move_cursor(transaction, batch.view["key"], consumer, batch.step, is_new=True)
        return batch

    def acknowledge(transaction: Transaction) -> None:
        # If the block has rolled back the transaction that this read joined, other changes will get the batch's steps.
        if not has_joined or sink.has_table():
            _acknowledge(transaction, batch.view["key"], consumer, batch.step)

    with open_backend() as backend:
        sink, has_joined = TableSink(backend.session), backend.joins_transaction
        batch = backend.transact(set_aside)
    try:
        yield sink.session.con.sql(sink.query)
    except BaseException:
        if batch.since is None:
            with open_backend() as backend:
                _forget_newcomer(backend, batch.view["key"], consumer)
        raise
    else:
        with open_backend() as backend:
            backend.transact(acknowledge)
    finally:
        sink.discard()


def _remove_cursor(transaction: Transaction, key: str, consumer: str) -> None:
    transaction.begin_step()
    del transaction.catalog.consumers[key, consumer]
    transaction.save_consumers(key)


def remove(backend: Backend, name: str, consumer: str) -> Changes:
    def work(transaction: Transaction) -> Changes:
        catalog = transaction.catalog
        key = catalog.find(name)
        view, known = catalog.views[key], [one for of, one in catalog.consumers if of == key and one[0] != SINK_CURSOR]
        if consumer not in known:
            raise Error(f"{view['label']} has no consumer {consumer}{suggest(consumer, known)}")
        _remove_cursor(transaction, key, consumer)
        return Changes(view["label"], consumer, 0, 0, weight_column(view))

    return backend.transact(work)
