"""The command that brings views up to date, once or again and again."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NoReturn

import click

import ivmc
from ivmc.cli import options
from ivmc.cli.database import Database, check_names, utf8
from ivmc.cli.progress import progress
from ivmc.cli.terminal import note, remark, show, show_json, table
from ivmc.errors import BusyError, Error, SinkError
from ivmc.runtime.selection import Request
from ivmc.runtime.verdict import duration
from ivmc.sql.interrupts import raise_if_interrupted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

_LEAST_PAUSE = 0.05  # seconds in which other processes can take the lock, however long a refresh takes


@click.command(short_help="Bring views up to date.")
@options.views
@options.database()
@click.option(
    "--mode",
    type=click.Choice(["auto", "incremental", "full"]),
    default="auto",
    help="Apply the changes, or rebuild. Default: auto, which recomputes where steps are slower.",
)
@click.option("--keep-going", is_flag=True, help="Commit the views that can be refreshed, even if others fail.")
@click.option("--every", type=options.seconds, metavar="DURATION", help="Refresh at this interval until interrupted.")
@click.option("--follow", is_flag=True, help="Hold the database, and refresh as soon as a source changes.")
@click.option("--publish", type=options.FILE, metavar="FILE", help="Then copy the views into the DuckDB file FILE.")
@click.option(
    "--publish-view",
    "published",
    multiple=True,
    type=utf8,
    metavar="VIEW",
    help="Publish only this view. Can be repeated.",
)
@click.option("--profile", is_flag=True, help="Also print the time and rows of each statement.")
@options.as_json
def refresh(
    db: Database,
    views: tuple[str, ...],
    mode: str,
    keep_going: bool,
    every: float | None,
    follow: bool,
    publish: str | None,
    published: tuple[str, ...],
    profile: bool,
    as_json: bool,
) -> None:
    """Bring the named views and those that they read, or all views that are due, up to date in one transaction.

    \b
    Example:
      ivmc refresh --db shop.duckdb --quiet --publish dashboard.duckdb
      ivmc refresh --db shop.duckdb --every 5m --keep-going
      ivmc refresh --db shop.duckdb --follow --json
    """

    if every == 0:
        raise click.UsageError("--every takes a duration above zero")
    if published and publish is None:
        raise click.UsageError("--publish-view needs --publish FILE")
    if follow and mode == "full":
        raise click.UsageError("--follow would rebuild the views without end; run --mode full once, without it")

    def as_fields(results: Sequence[ivmc.Refreshed]) -> list[dict[str, object]]:
        return [{name: v for name, v in asdict(r).items() if profile or name != "profile"} for r in results]

    def once() -> None:
        with db.open() as con, progress("refreshing"):
            results, failure = _refreshed(con, views, mode, keep_going)
            outcome = publish is not None and _publish(con, publish, published)
        if as_json:
            show_json(as_fields(results), on_one_line=every is not None)
        else:
            _show_tables(results if profile else [replace(result, profile=()) for result in results])
        if not results and not views:
            remark(f"{db.path} holds no materialized views; `ivmc create` makes them")
        if outcome:
            remark(outcome)
        if failure:
            raise failure

    def after_step(con: Connection, results: Sequence[ivmc.Refreshed]) -> None:
        if as_json and results:
            show_json([fields | {"at": datetime.now(UTC)} for fields in as_fields(results)], on_one_line=True)
        if publish is not None:
            ivmc.publish(con, publish, *published)

    if follow:
        from ivmc.cli.follow import follow_until_terminated

        follow_until_terminated(db, Request(views, mode, keep_going), published, every, after_step, not as_json)
    elif every is None:
        once()
    else:
        with suppress(BusyError), db.open(read_only=True) as con:
            check_names(con, views)
        _repeat(once, every)


def _refreshed(
    con: Connection, views: Sequence[str], mode: str, keep_going: bool
) -> tuple[list[ivmc.Refreshed], Error | None]:
    """Return what has been committed, and the error to end with once that is reported."""
    try:
        results = ivmc.refresh(con, *views, mode=mode, keep_going=keep_going)
    except SinkError as error:
        return list(error.results), error
    failed = dict.fromkeys(result.reason for result in results if result.mode == "failed")
    outcome = "The other views were refreshed, except those that read a failed one."
    return results, Error("\n".join([*failed, outcome])) if failed else None


def _publish(con: Connection, file: str, views: Sequence[str]) -> str:
    def identity() -> int | None:
        return os.stat(file).st_ino if os.path.exists(file) else None

    before = identity()
    ivmc.publish(con, file, *views)
    return f"{file} is up to date" if identity() == before else f"published {file}"


def _show_tables(results: list[ivmc.Refreshed]) -> None:
    rows = (
        (
            r.view,
            r.mode,
            r.rows_added,
            r.rows_removed,
            duration(r.seconds),
            duration(r.query_seconds),
            r.reason.partition("\n")[0],
        )
        for r in results
    )
    timings = (
        (r.view, duration(t.seconds), "" if t.rows is None else t.rows, t.rule or t.sql.partition("\n")[0][:60])
        for r in results
        for t in r.profile
    )
    show(
        table(["view", "mode", ">added", ">removed", ">time", ">query", "reason"], rows),
        table(["view", ">time", ">rows", "statement"], timings),
    )


def _repeat(refresh_once: Callable[[], None], seconds: float) -> NoReturn:
    """Refresh at an interval. A failure is reported, and the next round tries again."""
    while True:
        start = time.monotonic()
        try:
            refresh_once()
        except Error as error:
            raise_if_interrupted()
            note(f"error: {error}")
        time.sleep(max(_LEAST_PAUSE, start + seconds - time.monotonic()))
