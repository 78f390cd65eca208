"""The command that brings views up to date, once or again and again."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import NoReturn

import click

import ivmc
from ivmc.cli import options
from ivmc.cli.database import Database
from ivmc.cli.progress import progress
from ivmc.cli.terminal import note, remark, show, show_json, table
from ivmc.errors import BusyError, Error
from ivmc.runtime.verdict import duration
from ivmc.sql.interrupts import raise_if_interrupted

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
@click.option("--publish", type=options.FILE, metavar="FILE", help="Then copy the views into the DuckDB file FILE.")
@click.option("--profile", is_flag=True, help="Also print the time and rows of each statement.")
@options.as_json
def refresh(
    db: Database,
    views: tuple[str, ...],
    mode: str,
    keep_going: bool,
    every: float | None,
    publish: str | None,
    profile: bool,
    as_json: bool,
) -> None:
    """Bring the named views and those that they read, or all views that are due, up to date in one transaction.

    \b
    Example:
      ivmc refresh --db shop.duckdb --quiet --publish dashboard.duckdb
      ivmc refresh --db shop.duckdb --every 5m --keep-going
    """

    def once() -> None:
        with db.open() as con, progress("refreshing"):
            results = ivmc.refresh(con, *views, mode=mode, keep_going=keep_going)
            if publish is not None:
                ivmc.publish(con, publish)
        if as_json:
            fields = ({name: v for name, v in asdict(r).items() if profile or name != "profile"} for r in results)
            show_json(list(fields), on_one_line=every is not None)
        else:
            _show_tables(results if profile else [replace(result, profile=()) for result in results])
        if not results and not views:
            remark(f"{db.path} holds no materialized views; `ivmc create` makes them")
        if publish is not None:
            remark(f"published {publish}")
        if failed := [result.reason for result in results if result.mode == "failed"]:
            outcome = "The other views were refreshed, except those that read a failed one."
            raise Error("\n".join([*dict.fromkeys(failed), outcome]))

    if every is None:
        once()
    elif every == 0:
        raise click.UsageError("--every takes a duration above zero")
    else:
        _check_names(db, views)
        _repeat(once, every)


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


def _check_names(db: Database, views: tuple[str, ...]) -> None:
    """Refuse a mistyped database or view at once, because it would fail in every round."""
    with suppress(BusyError), db.open(read_only=True) as con:
        ivmc.history(con, *views)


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
