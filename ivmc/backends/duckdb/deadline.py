"""Interrupts a statement that runs past its deadline."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb


class OverrunError(Exception):
    """A step or a build was abandoned before it had changed the view's rows, or the transaction was aborted."""

    def __init__(self, has_aborted: bool) -> None:
        super().__init__()
        self.has_aborted = has_aborted  # interrupting a statement aborts the transaction


@contextmanager
def interrupting(con: duckdb.DuckDBPyConnection, at: float) -> Iterator[None]:
    """Raise `OverrunError` if a statement of the block still runs at this time of `perf_counter`."""
    if at == math.inf:
        yield
        return
    lock, is_over, has_fired = threading.Lock(), threading.Event(), threading.Event()

    def interrupt() -> None:
        # An interrupt that comes between two statements is lost, so it is repeated.
        while not is_over.wait(0.01 if has_fired.is_set() else at - time.perf_counter()):
            with lock:
                if not is_over.is_set():
                    has_fired.set()
                    con.interrupt()

    try:
        threading.Thread(target=interrupt, daemon=True).start()
        yield
    except duckdb.Error as error:
        if has_fired.is_set():
            raise OverrunError(has_aborted=True) from error
        raise
    finally:
        with lock:
            is_over.set()
