"""Runs the loop in which create, refresh, drop, explain and compile try again.

DuckDB has no savepoints, so a statement that fails ends its transaction. The failure is noted in a `RetryState`, and
the whole call runs again in a new transaction. Inside the user's own transaction there is only one attempt.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TypeVar

import duckdb

from ivmc.backends.duckdb.failures import CaptureError, StatementError
from ivmc.backends.duckdb.turns import Turn
from ivmc.errors import BusyError, StartOverError, brief
from ivmc.runtime.failures import ViewsError
from ivmc.sql.messages import depends_on_the_plan, error_class
from ivmc.sql.session import Session

T = TypeVar("T")

_PATIENCE = 30  # seconds to wait for another connection


@dataclass
class RetryState:
    """Each failure moves a view on to the next way of computing it, which is noted here by the view's key.

    A step first runs without consolidating its deltas, so arithmetic can overflow on phantom rows: those that cancel
    and never existed. Sums of deltas can overflow even without. And a plan can evaluate an expression on rows that
    DuckDB's own plan for the query never reaches.
    """

    may_recompute: bool = True
    reads_singly: bool = False  # a statement over many tables has failed
    cautious: set[str] = field(default_factory=set)  # views to step without phantom rows
    rebuilds: dict[str, str] = field(default_factory=dict)  # views to rebuild, and why
    fallbacks: dict[str, str] = field(default_factory=dict)  # views to recompute from now on, and why
    short_of_memory: set[str] = field(default_factory=set)  # fallbacks that are to be tried again later
    overruns: dict[str, float] = field(default_factory=dict)  # seconds after which a view's step was interrupted
    unreadable: dict[str, CaptureError] = field(default_factory=dict)  # by source. Its readers run their own queries
    recopied: set[str] = field(default_factory=set)  # replicas with a change that could not be applied
    uncopied: dict[str, str] = field(default_factory=dict)  # replicas whose copy could not be stored, and why

    def learn(self, error: ViewsError) -> bool:
        """Note a failure, and tell whether there is another way to try."""
        if isinstance(error, CaptureError):
            return self.may_recompute and self.unreadable.setdefault(error.source, error) is error
        if not isinstance(error, StatementError) or error.work == "query" or not depends_on_the_plan(error.cause):
            return False
        if error.work == "rebuild":
            is_new = error.key not in self.fallbacks
            self.fall_back([error.key], f"its incremental plan fails on this data: {brief(error.cause)}", error.cause)
            return self.may_recompute and is_new
        if error.key in self.cautious:
            self.rebuilds[error.key] = f"its step failed: {brief(error.cause)}"
        self.cautious.add(error.key)
        return True

    def fall_back(self, keys: Collection[str], reason: str, cause: BaseException | None = None) -> None:
        """Recompute these views from now on or, if the cause is a lack of memory, for a while."""
        if isinstance(cause, duckdb.OutOfMemoryException):
            reason = "its incremental plan ran out of memory, and is tried again in an hour, or under another limit"
            self.short_of_memory.update(keys)
        self.fallbacks |= dict.fromkeys(keys, reason)

    def explain(self, error: ViewsError) -> str:
        """Return the message, preferring that of a capture that failed in the same way, because it names the file."""
        same = (one for one in self.unreadable.values() if type(one.__cause__) is type(error.__cause__))
        return str(next((one for one in same if set(error.keys) <= set(one.keys)), error))


def attempt(session: Session, work: Callable[[], T], retry: RetryState, commit: bool = True) -> T:
    turn, pause = Turn("" if session.joins_transaction else session.database), 0.005
    turn.give_way(_PATIENCE)
    deadline = time.monotonic() + _PATIENCE
    try:
        while True:
            try:
                with session.transaction(commit):
                    return work()
            except (StartOverError, BusyError, ViewsError) as error:
                if error_class(error.cause if isinstance(error, StatementError) else error) is not BusyError:
                    _learn_or_raise(session, retry, error)
                    continue
                if session.joins_transaction or time.monotonic() > deadline:
                    message = "another connection is refreshing or changing the views; try again when it is done"
                    raise BusyError(message) from error
            turn.claim(deadline - time.monotonic())
            time.sleep(pause)
            pause = min(2 * pause, 0.1)
    finally:
        turn.release()


def _learn_or_raise(session: Session, retry: RetryState, error: Exception) -> None:
    """Raise the error, unless another attempt can do better."""
    if not isinstance(error, ViewsError):
        if session.joins_transaction:
            raise error
    elif session.joins_transaction or not retry.learn(error):
        raise ViewsError(retry.explain(error), error.keys) from error.__cause__
