"""The public functions. Each imports what only it needs when it is called, so that a refresh starts quickly."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import IO, TYPE_CHECKING, TypeAlias, cast, overload

import duckdb

from ivmc.backends.opening import Engine, open_backend, open_or_empty
from ivmc.errors import Error
from ivmc.project.capture import CaptureOptions
from ivmc.runtime import refresh as refreshing
from ivmc.runtime.selection import Request

if TYPE_CHECKING:
    from ivmc.backends.duckdb.load import Loaded
    from ivmc.backends.duckdb.scripts import Program
    from ivmc.project.reading import Definitions, Files
    from ivmc.runtime.history import PastRefresh
    from ivmc.runtime.plans import Pipeline, Plan
    from ivmc.runtime.reconcile import Created
    from ivmc.runtime.status import Status
    from ivmc.runtime.verify import Verified
    from ivmc.runtime.watch import OnError, OnRefresh
    from ivmc.sinks.consumers import Changes

Connection: TypeAlias = duckdb.DuckDBPyConnection


def compile(
    sql: Definitions,
    con: Connection | None = None,
    capture: str | Mapping[str, str] = "auto",
    *,
    name: str | None = None,
    dialect: str | None = None,
) -> Program:
    """Return scripts that maintain the views from any DuckDB client. Nothing is changed."""
    from ivmc.project.reading import read_definitions

    with open_or_empty(con) as backend:
        entries = read_definitions(sql, name, dialect, backend.session.con)
        return cast("Program", backend.compile(entries, CaptureOptions(capture)))


def create(
    con: Engine,
    sql: Definitions,
    capture: str | Mapping[str, str] = "auto",
    strict: bool = False,
    *,
    name: str | None = None,
    dialect: str | None = None,
    dry_run: bool = False,
    discard_frozen: bool = False,
) -> list[Created]:
    """Create and fill the views, or bring existing ones in line with their definitions.

    A `str` is SQL text and a `Path` is a file or a folder. `name` names a relation or a bare SELECT.
    An edit that would lose frozen rows, or some of their values, takes `discard_frozen`.
    """
    from ivmc.project.reading import read_definitions
    from ivmc.runtime import reconcile

    with open_backend(con) as backend:
        if capture not in ("auto", {}) and "capture" in backend.lacks:
            raise backend.refusal("capture")
        entries = read_definitions(sql, name, dialect, backend.session.con)
        results = reconcile.create(backend, entries, CaptureOptions(capture), strict, dry_run, discard_frozen)
    of_views = (warning for result in results if result.action != "unchanged" for warning in result.warnings)
    for warning in dict.fromkeys(of_views):
        warnings.warn(warning, stacklevel=2)
    return results


def refresh(con: Engine, *views: str, mode: str = "auto", keep_going: bool = False) -> list[refreshing.Refreshed]:
    """Bring the named views and their ancestors, or all views that are due, up to date in one transaction.

    With `keep_going`, a view that fails is left as it is, as are those that read it. The others are committed.
    """
    with open_backend(con) as backend:
        return refreshing.refresh(backend, Request(views, mode, keep_going))


def watch(
    con: Engine, every: float = 5, on_refresh: OnRefresh | None = None, on_error: OnError | None = None
) -> AbstractContextManager[None]:
    """Refresh in a background thread every so many seconds, for the length of a `with` block.

    `on_refresh` gets each list of results. `on_error` gets each failure, which is otherwise logged.
    """
    from ivmc.runtime import watch as watching

    with open_backend(con) as backend:
        return watching.watch(backend, every, on_refresh, on_error)


@overload
def explain(con: Engine, view: str, *, passes: bool = False) -> Plan: ...
@overload
def explain(con: Engine | None, view: Files | None = None, *, passes: bool = False) -> Pipeline: ...
def explain(con: Engine | None, view: str | Files | None = None, *, passes: bool = False) -> Plan | Pipeline:
    """Explain how a view is maintained; with no name, how all are; with a `Path`, how those in the files would be.

    With `passes`, each plan also shows the query's tree after every rewrite.
    """
    from ivmc.runtime.explain import plans_of, stored_plans
    from ivmc.runtime.plans import Pipeline

    if view is not None and not isinstance(view, str):
        from ivmc.project.reading import read_definitions

        with open_or_empty(con) as backend:
            return Pipeline(tuple(plans_of(backend, read_definitions(view, None, None, None), passes)))
    if con is None:
        raise Error("explaining views that exist needs their database; pass a connection, or a Path to view files")
    with open_backend(con) as backend:
        plans = stored_plans(backend, [] if view is None else [view], passes)
    return Pipeline(tuple(plans)) if view is None else plans[0]


def verify(con: Engine, *views: str) -> list[Verified]:
    """Compare the named views, or all, with a full recomputation. Nothing is changed."""
    from ivmc.runtime import verify as verifying

    with open_backend(con) as backend:
        return verifying.verify(backend, views)


def status(con: Engine, *, max_age: float | None = None) -> Status:
    """Report on the views, their sources, consumers and sinks. A view older than `max_age` seconds is overdue."""
    from ivmc.runtime import status as reporting

    if not isinstance(max_age, int | float | None):
        raise Error(f"max_age is a number of seconds, not {type(max_age).__name__}")
    with open_backend(con) as backend:
        return reporting.status(backend, max_age)


def history(con: Engine, *views: str) -> list[PastRefresh]:
    """List the latest refreshes of the named views, or of all, that had work to do or failed. Oldest first."""
    from ivmc.runtime import history as reporting

    with open_backend(con) as backend:
        return reporting.history(backend, views)


def drop(
    con: Engine,
    *views: str,
    cascade: bool = False,
    all: bool = False,
    force: bool = False,
    discard_frozen: bool = False,
) -> list[str]:
    """Drop the named views, sources and sinks, or with `all`, everything but loaded sources. Return their names.

    With `force`, a replica is dropped even if its server cannot be reached, which then keeps the slot.
    A view that has frozen rows takes `discard_frozen`.
    """
    from ivmc.runtime import reconcile

    if bool(views) == all:
        raise Error("either name the views to drop, or ask for all of them")
    with open_backend(con) as backend:
        return reconcile.drop(backend, views, cascade, force, discard_frozen)


def load(
    con: Connection,
    table: str,
    file: str | os.PathLike[str] | duckdb.DuckDBPyRelation,
    *,
    key: Sequence[str] = (),
    op: str | None = None,
    weight: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> Loaded:
    """Append a file or a relation to a table or a source, upsert it by `key`, or apply it as a Z-set by `weight`.

    A source is upserted by its primary key. With `op`, the name of a column, each row is an upsert or a delete.
    `encoding` is a Python codec's name and `date_format` a strptime format, for a file that does not show its own.
    """
    with open_backend(con) as backend:
        loaded = backend.load(table, file, key=key, op=op, weight=weight, encoding=encoding, date_format=date_format)
    return cast("Loaded", loaded)


def changes(
    con: Engine,
    view: str,
    consumer: str,
    out: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    format: str | None = None,
    replace: bool = False,
    remove: bool = False,
) -> Changes:
    """Write a view's weighted rows since this consumer's last read to a file or a binary stream; or remove it.

    A file that exists may be a batch that no job has taken, so it is refused unless `replace` is true.
    """
    from ivmc.sinks import consumers

    if remove == (out is not None):
        raise Error("either give a file or a stream to write the changes to, or ask to remove the consumer")
    if isinstance(out, io.TextIOBase):
        raise Error("changes are written as bytes; pass a path or a binary stream")
    with open_backend(con) as backend:
        if out is None:
            return consumers.remove(backend, view, consumer)
        return consumers.read(backend, view, consumer, out, format, replace)


def read_changes(con: Engine, view: str, consumer: str) -> AbstractContextManager[duckdb.DuckDBPyRelation]:
    """Give a view's weighted rows since this consumer's last read, as a relation, for the length of a `with` block.

    The consumer's cursor moves when the block ends without an exception.
    """
    from ivmc.sinks import consumers

    return consumers.lend(partial(open_backend, con), view, consumer)


def publish(con: Engine, file: str | os.PathLike[str], *views: str) -> list[str]:
    """Atomically replace `file` with a database that holds the named views, or all, as tables. Return their names.

    A file that has them as they are now is left alone.
    """
    from ivmc.sinks import publish as publishing

    with open_backend(con) as backend:
        return publishing.publish(backend, os.fspath(file), views)
