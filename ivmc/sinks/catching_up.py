"""Brings one target up to date with its view.

A sink reads its view's changes as a consumer does. Its target commits first, and its cursor moves afterwards. In
between, or after a backup was restored, the two disagree. The checksums then show whether the target holds a state that
the view has had since the cursor. If it does not, it is written again.
"""

from __future__ import annotations

import logging
import warnings
from functools import lru_cache

from ivmc.runtime.backend import Transaction
from ivmc.runtime.records import DeclaredSink
from ivmc.runtime.reports import Comparison
from ivmc.runtime.sink_records import cursor_of, has_changes
from ivmc.sinks.targets.base import CHECKSUMS, Changes, Mark, Target, TargetDiffersError, named
from ivmc.sql.printing.consolidation import hashed, positional
from ivmc.sql.quoting import digest


class Outbox:
    """Gives targets the views' rows and changes, as an open transaction has them or a committed one has left them."""

    def __init__(self, transaction: Transaction, is_committed: bool = False) -> None:
        self._transaction, self._is_committed, self.catalog = transaction, is_committed, transaction.catalog

    def claim(self) -> int:
        """Keep any refresh from committing while a target's connection reads. Return the latest step."""
        if self._is_committed:
            return self.catalog.step
        self._transaction.begin_step()
        return self.catalog.step - 1

    def has_changes(self, sink: DeclaredSink) -> bool | None:
        return has_changes(self._transaction, sink)

    def changes(self, sink: DeclaredSink, since: int | None) -> Changes:
        """Return the changes after a step, or all rows."""
        query = self._transaction.changed_rows(sink["view"], since)
        are_few = since is not None and self._transaction.has_few_changes(sink["view"], since)
        return Changes(named(query, len(self.catalog.views[sink["view"]]["columns"])), are_few)


class CatchingUp:
    def __init__(self, outbox: Outbox, target: Target) -> None:
        self._outbox, self._sink, self._target = outbox, target.sink, target
        described = self._sink["token"], self._sink["options"], target.view["columns"]
        self._identity = int(digest(described, 16), 16) % CHECKSUMS

    def run(self, whole: bool) -> Mark | None:
        """Write what the target lacks, and return what it then holds. Return None if the cursor need not move."""
        sink, target = self._sink, self._target
        held, is_due = target.held(), self._outbox.has_changes(sink)
        is_known = held is not None and held.identity == self._identity and is_due is not None and not whole
        if held and is_known and not is_due and held.checksum == sink["checksum"]:
            return None
        if held and held.identity != self._identity and is_due is not None:
            problem = f"the target of {sink['label']} held other rows, so it is written again"
            warnings.warn(f"{problem}. Check that no other database has a sink at {sink['location']}", stacklevel=2)
        step, rows = self._outbox.claim(), self._outbox.changes(sink, None)
        logging.getLogger("ivmc").info("writing %s", sink["label"])
        if not (mark := self._continue_from(held, step, rows.weighted) if held and is_known else None):
            target.replace(rows.weighted, mark := Mark(self._identity, step, self._checksum(rows)))
        return mark

    def _continue_from(self, held: Mark, step: int, rows: str) -> Mark | None:
        """Apply the changes that the target lacks. Return None if it holds something else."""
        sink, target = self._sink, self._target
        changes = self._outbox.changes(sink, since := cursor_of(self._outbox.catalog, sink) or 0)
        mark = Mark(self._identity, step, (sink["checksum"] + self._checksum(changes)) % CHECKSUMS)
        if held.checksum != sink["checksum"]:
            if not since < held.step <= step:
                return None
            changes = self._outbox.changes(sink, held.step)
            if (held.checksum + self._checksum(changes)) % CHECKSUMS != mark.checksum:
                return None
        if mark.checksum == held.checksum and not target.session.rows(f"SELECT 1 FROM ({target.net(changes)}) LIMIT 1"):
            return mark
        try:
            target.apply(changes, rows, mark)
        except TargetDiffersError:
            return None
        return mark

    def _checksum(self, rows: Changes) -> int:
        """Sum up some weighted rows. The sum for a view grows by that of its changes."""
        query = f"SELECT {_total(*self._target.types)} FROM ({rows.weighted}) AS r"
        session = self._target.session
        [(checksum,)] = session.prepared_rows(query) if rows.are_few else session.rows(query)
        return int(checksum or 0) % CHECKSUMS

    def compare(self) -> Comparison:
        held, sink = self._target.held(), self._sink
        if not held or held.identity != self._identity:
            return Comparison(problem="the next refresh writes all of it", is_behind=True)
        is_behind = held.checksum != sink["checksum"] or self._outbox.has_changes(sink) is not False
        return self._target.compare(self._outbox.changes(sink, None).weighted)._replace(is_behind=is_behind)


@lru_cache
def _total(*column_types: str) -> str:
    return f"sum(CAST(hash({hashed(positional(column_types))}) >> 2 AS HUGEINT) * w)"
