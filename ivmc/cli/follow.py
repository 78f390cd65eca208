"""Runs `refresh --follow`, which logs one line for each step and ends cleanly on SIGTERM."""

from __future__ import annotations

import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from duckdb import DuckDBPyConnection as Connection

from ivmc.backends.opening import open_backend
from ivmc.cli.database import Database, check_names
from ivmc.cli.terminal import note, remark, show
from ivmc.errors import Error, one_line
from ivmc.runtime.follow import Round, follow
from ivmc.runtime.refresh import Refreshed
from ivmc.runtime.selection import Request
from ivmc.runtime.verdict import duration
from ivmc.sql.interrupts import raise_if_interrupted


def follow_until_terminated(
    db: Database,
    request: Request,
    published: Sequence[str],
    pause: float | None,
    after_step: Callable[[Connection, Sequence[Refreshed]], None],
    logs_text: bool,
) -> None:
    """A failure is reported once for as long as it lasts. `after_step` is also called at the start, without results."""
    with _alarm_on_sigterm() as alarm, db.open() as con, open_backend(con) as backend:
        check_names(con, [*request.names, *published])
        reported, is_owed = "", True  # whether `after_step` has yet to succeed
        for done in follow(backend, request, alarm, pause):
            raise_if_interrupted()
            problem = done.problem
            if done.is_step and logs_text:
                show(_line(done))
            try:
                if is_owed := is_owed or done.is_step:
                    after_step(con, done.results if done.is_step else ())
                    is_owed = False
            except Error as error:
                problem = problem or str(error)
            if problem != reported:
                note(f"error: {problem}") if problem else remark("that failure is over")
                reported = problem


def _line(done: Round) -> str:
    changed = (f"{r.view} +{r.rows_added:,} -{r.rows_removed:,}" for r in done.results if r.rows_added + r.rows_removed)
    summary = ", ".join(changed) or "no view changed"
    return one_line(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {duration(done.seconds)}: {summary}")


@contextmanager
def _alarm_on_sigterm() -> Iterator[int]:
    """Give a socket's descriptor, which can be read from the moment that SIGTERM arrives."""
    reader, writer = socket.socketpair()
    usual = signal.signal(signal.SIGTERM, lambda *_: writer.close())
    try:
        with reader, writer:
            yield reader.fileno()
    finally:
        signal.signal(signal.SIGTERM, usual)
