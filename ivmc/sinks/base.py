"""The protocol of a sink: a place outside the backend that is given a view's rows, and then its changes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ivmc.runtime.backend import Transaction
from ivmc.runtime.records import View
from ivmc.sql.printing.consolidation import consolidated, positional


@dataclass(frozen=True)
class Batch:
    """A batch is what a sink is owed. Its query runs on the backend's session, while the transaction lasts."""

    view: View
    since: int | None  # the step after which its changes start, or None if they are all of the view's rows
    step: int  # the step up to which they reach
    changes: str  # a query for the net changes: the view's columns by position, and then a signed weight


class Sink(ABC):
    def last_step(self, acknowledged: int | None) -> int | None:
        """Return the last step that the sink holds, or None if it needs every row.

        A sink that records its steps can be ahead of the `acknowledged` one, if a process died before the commit.
        """
        return acknowledged

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Take in all of a batch or none of it, and return only once that is durable."""


def deliver(transaction: Transaction, key: str, sink: Sink, acknowledged: int | None, step: int) -> Batch:
    """Give a sink what it lacks of a view, whose latest changes are those of `step`."""
    view, since = transaction.catalog.views[key], sink.last_step(acknowledged)
    columns = positional([type_ for _, type_ in view["columns"]])
    batch = Batch(view, since, step, consolidated(columns, transaction.changed_rows(key, since)))
    sink.write(batch)
    return batch
