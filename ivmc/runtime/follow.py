"""Refreshes as soon as a source changes: at once for a server's stream, and by polling for all else."""

from __future__ import annotations

import select
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from ivmc.compiler.ir.sources import CLOCK, is_in_database
from ivmc.errors import Error, SinkError
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.catalog import Catalog
from ivmc.runtime.records import source_keys
from ivmc.runtime.refresh import Refreshed, refresh
from ivmc.runtime.selection import Request
from ivmc.sources.links import Links

# While nothing changes, the pause between two rounds doubles from the shortest to the longest. All are in seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE_IF_POLLING, _LONGEST_PAUSE = 0.1, 1, 10
_LONGEST_PAUSE_IF_FAILING = 2
_PAUSE_PER_SECOND = 19  # of two rounds in a row that found nothing. This keeps polling to a twentieth of the time


@dataclass(frozen=True)
class Round:
    results: list[Refreshed] = field(default_factory=list)
    problem: str = ""  # why the refresh, a view or a sink has failed
    seconds: float = 0
    restless: Collection[str] = ()  # the views that can change at every round, while no source does

    @property
    def is_step(self) -> bool:
        return any(one.mode == "incremental" or one.rows_added or one.rows_removed for one in self.results)

    @property
    def found_changes(self) -> bool:
        return Round([one for one in self.results if one.view not in self.restless]).is_step


def follow(backend: Backend, request: Request, alarm: int, pause: float | None) -> Iterator[Round]:
    """Refresh again and again, until the descriptor `alarm` can be read. Nothing else may write to the database.

    Sources that have no stream are polled, with this `pause` if one is given.
    """
    with closing(Links(are_kept=True)) as links:
        backend.links = links
        follower, least, earlier = _Follower(backend, request), _SHORTEST_PAUSE, 0.0
        while not select.select([alarm], [], [], 0)[0]:
            yield (done := follower.run_round())
            longest = _LONGEST_PAUSE_IF_POLLING if follower.polls else _LONGEST_PAUSE
            longest = min(longest, _LONGEST_PAUSE_IF_FAILING) if done.problem else longest
            least = _SHORTEST_PAUSE if done.found_changes else min(2 * least, longest)
            wasted = 0 if done.found_changes or not done.results else done.seconds
            links.wait(pause or max(least, _PAUSE_PER_SECOND * min(wasted, earlier)), alarm)
            earlier = wasted
        if backend.receipts:
            backend.sinks().deliver((), request)


@dataclass
class _Follower:
    backend: Backend
    request: Request
    polls: bool = True  # whether some view can change without news from a stream
    is_failing: bool = False
    sinks_due_at: float = 0  # when to look at the sinks that are failing, or whose views have not changed

    def run_round(self) -> Round:
        start, transactions, problem = time.monotonic(), list[Transaction](), ""
        is_thorough = start >= self.sinks_due_at
        try:
            request = replace(self.request, trusts_sinks=not is_thorough)
            results = refresh(self.backend, request, then=transactions.append)
        except SinkError as error:
            results, problem = list(error.results), str(error)
        except Error as error:
            return Round([], str(error), time.monotonic() - start)
        problem = problem or "\n".join(dict.fromkeys(one.reason for one in results if one.mode == "failed"))
        now, is_failing = time.monotonic(), bool(problem)
        if is_thorough or is_failing > self.is_failing:  # a sink that times out takes at most a fifth of the time
            self.sinks_due_at = now + (4 * (now - start) if is_failing else _LONGEST_PAUSE)
        self.is_failing = is_failing
        self._note_sources(transactions[-1], results)
        return Round(results, problem, now - start, _restless(transactions[-1].catalog))

    def _note_sources(self, transaction: Transaction, results: list[Refreshed]) -> None:
        catalog, labels = (
            transaction.catalog,
            {one.view for one in results if one.mode in ("incremental", "full", "skipped")},
        )
        views = [view for view in catalog.views.values() if view["label"] in labels]
        sources = [one["source"] for view in views for one in view["inputs"]]
        is_timed = any(view["strategy"] == "recompute" or "lag" in view["definition"]["options"] for view in views)
        self.polls = is_timed or not all(map(is_in_database, sources))
        own = (source["key"] for source in sources if is_in_database(source))
        is_complete = len(views) == len(results) and not is_timed
        # The database's own tables cannot change once they have been read.
        self.backend.captured = set(own).difference(catalog.declared, catalog.views) if is_complete else ()


def _restless(catalog: Catalog) -> set[str]:
    views = catalog.views
    keys = (key for key, view in views.items() if view["strategy"] == "recompute" or CLOCK["key"] in source_keys(view))
    return {views[key]["label"] for key in catalog.with_dependents(keys)}
