"""Interrupts a statement that runs past its deadline."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import duckdb

_LONGEST_PAUSE, _STAY = 0.02, 0.5  # seconds


class OverrunError(Exception):
    """A step or a build was abandoned before it had changed the view's rows, or the transaction was aborted."""

    def __init__(self, has_aborted: bool) -> None:
        super().__init__()
        self.has_aborted = has_aborted  # interrupting a statement aborts the transaction


@dataclass(eq=False)
class _Watch:
    con: duckdb.DuckDBPyConnection
    at: float
    has_fired: bool = False


class _Watchdog:
    """One thread watches all deadlines, and stays for a while: starting one takes as long as a small statement."""

    def __init__(self) -> None:
        self._lock, self._watches = threading.Condition(), set[_Watch]()
        self._thread: threading.Thread | None = None
        self._needed_at = 0.0

    @contextmanager
    def watching(self, watch: _Watch) -> Iterator[None]:
        try:
            with self._lock:
                self._watches.add(watch)
                self._needed_at = time.perf_counter()
                if not (self._thread and self._thread.is_alive()):
                    self._thread = threading.Thread(target=self._run, daemon=True)
                    self._thread.start()
            yield
        finally:
            with self._lock:
                self._watches.discard(watch)

    def _run(self) -> None:
        """An interrupt that comes between two statements is lost, so it is repeated."""
        with self._lock:
            while True:
                now = time.perf_counter()
                for watch in (one for one in self._watches if one.at <= now):
                    watch.has_fired = True
                    watch.con.interrupt()
                if not self._watches and now > self._needed_at + _STAY:
                    self._thread = None
                    return
                self._lock.wait(min([_LONGEST_PAUSE, *(one.at - now for one in self._watches if one.at > now)]))


_WATCHDOG = _Watchdog()


@contextmanager
def interrupting(con: duckdb.DuckDBPyConnection, at: float) -> Iterator[None]:
    """Raise `OverrunError` if a statement of the block still runs at this time of `perf_counter`."""
    watch = _Watch(con, at)
    try:
        with _WATCHDOG.watching(watch) if at < math.inf else nullcontext():
            yield
    except duckdb.Error as error:
        if watch.has_fired:
            raise OverrunError(has_aborted=True) from error
        raise
