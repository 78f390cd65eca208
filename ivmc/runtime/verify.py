"""Compares views with a full recomputation, and tells a stale view from a wrong one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from ivmc.errors import AbortedError, BusyError, Error
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.frozen import how_many_are_frozen
from ivmc.runtime.records import DeclaredSink, DeclaredSource, View
from ivmc.runtime.refresh import logger, refresh
from ivmc.runtime.selection import Request
from ivmc.runtime.status import backlogs_of
from ivmc.sql.differences import Difference

State = Literal["ok", "unchecked", "stale", "wrong", "failed"]

_STALE = "a refresh will bring it up to date"


@dataclass(frozen=True)
class Verified:
    """This reports how one view compares with its query. Its truth value is `ok`, which an unchecked view is too."""

    view: str
    ok: bool
    state: State
    reason: str = ""
    rows_missing: int = 0
    rows_extra: int = 0
    columns: tuple[str, ...] = ()
    differences: tuple[Difference, ...] = ()  # a few of the rows

    def __bool__(self) -> bool:
        return self.ok


def verify(backend: Backend, names: Sequence[str]) -> list[Verified]:
    """Verify what is named, or all views, replicas and sinks. What a query reads of these is verified too."""
    with backend.inspect() as transaction:
        catalog = transaction.catalog
    sinks, others = catalog.split_off_sinks(names)
    named, sources = catalog.select_with_sources(others) if others or not names else ([], [])
    views, results = catalog.with_ancestors([*named, *(sink["view"] for sink in sinks)]), dict[str, Verified]()
    readers = {key: catalog.declared_readers(key) for key in catalog.declared}
    for key, source in catalog.declared.items():
        is_copy = "postgres" in source["options"]
        if (key in sources and (names or is_copy)) or (is_copy and {*readers[key]} & {*views}):
            results[key] = _attempted(source["label"], partial(_judge_source, backend, source))
    for key in views:
        view = catalog.views[key]
        parents = [*view["parents"], *(source for source in readers if key in readers[source])]
        result = _attempted(view["label"], partial(_judge, backend, view))
        results[key] = _with_parents(result, [results[parent] for parent in parents if parent in results])
    copies = ((_attempted(sink["label"], partial(_judge_sink, backend, sink)), sink["view"]) for sink in sinks)
    wanted = [result for key, result in results.items() if key in named or key in sources]
    return wanted + [_with_parents(result, [results[view]]) for result, view in copies]


def _attempted(label: str, judge: Callable[[], Verified]) -> Verified:
    logger.info("verifying %s", label)
    try:
        return judge()
    except (BusyError, AbortedError):
        raise
    except Error as error:
        return Verified(label, False, "failed", str(error).partition("\n")[0])


def _judge_source(backend: Backend, source: DeclaredSource) -> Verified:
    """Bring a replica up to date and compare it with its table, in a transaction that is rolled back."""
    label = source["label"]
    if not backend.can_try:
        return Verified(label, True, "unchecked", "that takes a transaction of its own, in a database open for writing")
    found = backend.transact(lambda transaction: transaction.compare_declared(source["key"]), commit=False)
    if found.differences:
        counts, advice = (found.rows_missing, found.rows_extra), "`refresh --mode full` copies it again"
        return Verified(label, False, "wrong", advice, *counts, found.columns, found.differences)
    return Verified(label, False, "stale", _STALE) if found.is_behind else Verified(label, True, "ok")


def _judge_sink(backend: Backend, sink: DeclaredSink) -> Verified:
    label = sink["label"]
    if backend.joins_transaction:
        return Verified(label, True, "unchecked", "it is written only after your transaction has committed")
    found = backend.transact(lambda one: backend.sinks().compare(one, one.catalog.sinks[sink["key"]]), commit=False)
    if not found.differences and not found.problem:
        return Verified(label, True, "ok")
    state: State = "stale" if found.is_behind else "wrong"
    advice = _STALE if found.is_behind else "something else has changed it; `refresh --mode full` writes it again"
    counts = found.rows_missing, found.rows_extra
    return Verified(label, False, state, found.problem or advice, *counts, found.columns, found.differences)


def _with_parents(result: Verified, parents: Sequence[Verified]) -> Verified:
    """Give a view that equals its query the state of a parent that does not."""
    if result.ok and (bad := [parent for parent in parents if not parent.ok]):
        return Verified(result.view, False, bad[0].state, f"it reads {bad[0].view} ({bad[0].state})")
    return result


def _judge(backend: Backend, view: View) -> Verified:
    """Compare a view with its query. It is only stale if a refresh, tried and rolled back, makes them equal."""
    key, label = view["key"], view["label"]
    if not view["is_repeatable"]:
        return Verified(label, True, "unchecked", view["reason"])
    found = backend.transact(lambda transaction: _compare(transaction, key), commit=False)
    if found.ok:
        return found
    stale = replace(found, state="stale", reason=found.reason or _STALE)
    if not backend.can_try:
        return stale if _has_work(backend, key) else found
    trials: list[Verified] = []
    request = Request([label], "incremental")
    done = refresh(backend, request, commit=False, then=lambda trial: trials.append(_compare(trial, key)))[-1]
    if trials[-1].ok:
        rebuilds = done.mode == "full" and not found.reason
        return replace(stale, reason=f"a refresh will rebuild it: {done.reason}") if rebuilds else stale
    if view["strategy"] == "recompute":
        return Verified(label, True, "unchecked", "its query gives other rows each time")
    advice = "a refresh does not mend it; `refresh --mode full` rebuilds it"
    return replace(trials[-1], reason=trials[-1].reason or advice)


def _has_work(backend: Backend, key: str) -> bool:
    """Tell whether a refresh could change a view or one of its ancestors, without trying one."""
    with backend.inspect() as transaction:
        return any(
            transaction.catalog.views[one]["strategy"] == "recompute"
            or transaction.problem(one)
            or any(backlog.rows != 0 or not backlog.is_data for backlog in backlogs_of(transaction, one).values())
            for one in transaction.catalog.with_ancestors([key])
        )


def _compare(transaction: Transaction, key: str) -> Verified:
    view, found = transaction.catalog.views[key], transaction.compare(key)
    if not found.differences and not found.problem:
        return Verified(view["label"], True, "ok", how_many_are_frozen(transaction.catalog.states[key]))
    columns = tuple(name for name, _ in view["columns"]) if found.differences else ()
    counts = found.rows_missing, found.rows_extra
    return Verified(view["label"], False, "wrong", found.problem, *counts, columns, found.differences)
