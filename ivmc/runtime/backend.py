"""The protocol of a backend: the place where views are stored, and the engine that computes them."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from ivmc.errors import Error
from ivmc.runtime.catalog import Catalog
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.records import DeclaredSink, Receipt, Run, View
from ivmc.runtime.reports import Action, Captured, Comparison, DeclaredReport, Draft, Outcome, SourceReport, Storage
from ivmc.runtime.selection import Request, Selection
from ivmc.sources.base import Position, Source
from ivmc.sources.links import Links
from ivmc.sql.messages import remedy
from ivmc.sql.session import Session

if TYPE_CHECKING:
    from ivmc.compiler.plan.operators import Operator
    from ivmc.project.capture import CaptureOptions
    from ivmc.project.viewfile import Entry

T = TypeVar("T")


class Reading(NamedTuple):
    """A reading is a source, together with the position up to which one reader has read it."""

    source: Source[Any]
    position: Position  # None if the reader has none, and has to be rebuilt


class Maintenance(ABC):
    """This does the work on one view in one refresh."""

    capture_shares: Mapping[str, float] = {}  # by source: the view's share of the time that finding its changes took
    can_rebuild = can_recompute = True

    @property
    def capture_seconds(self) -> float:
        return sum(self.capture_shares.values())

    @abstractmethod
    def negligible_seconds(self, source_rows: int) -> float:
        """Return the time below which a refresh over so many rows is mostly fixed costs and noise."""

    @abstractmethod
    def check(self) -> None:
        """Raise `CannotStepError` if the view's state cannot be trusted."""

    def purged_rows(self) -> int:
        """Count the changed rows that have only left the frozen range. Call this only if all changes are known."""
        return 0

    @abstractmethod
    def step(self, deadline: float) -> bool:
        """Apply the changes, or raise `CannotStepError`. Return false if they all cancelled."""

    @abstractmethod
    def rebuild(self) -> None:
        """Fill the view and its state from the sources."""

    @abstractmethod
    def drop_state(self) -> None: ...

    @abstractmethod
    def recompute(self) -> float:
        """Fill only the view, by its plain query. Return the seconds that the query took."""

    @abstractmethod
    def finish(self) -> Outcome:
        """Record that the view has read its sources up to their present positions, and move its boundary."""


class Deployment(ABC):
    """A deployment compiles some definitions, and builds the views that are new or have changed."""

    given: Mapping[str, Entry]  # the views that the definitions define, by key
    bound: Collection[str]  # the given views and the stored views that depend on them, parents first
    changed: Collection[str]  # the bound views that have to be built
    unedited: Collection[str] = ()  # the given views that stay as they are without being bound, parents first
    declared: Mapping[str, Action]  # what becomes of each source that the definitions declare, by key

    @abstractmethod
    def binding(self, entries: Sequence[Entry], is_trial: bool) -> AbstractContextManager[None]:
        """Bind the definitions, and set the attributes. Nothing is kept after a trial, or if the block raises."""

    @abstractmethod
    def draft(self, key: str) -> Draft:
        """Compile a bound view without building it. Call this inside `binding`."""

    @abstractmethod
    def build(self, reasons: Mapping[str, str]) -> None:
        """Store the bound views, build those that have changed, and save the catalog."""

    @abstractmethod
    def sources(self, key: str) -> Iterable[Captured]: ...

    def warnings(self, key: str) -> Iterable[str]:
        return ()


class Transaction(ABC):
    """A transaction holds all that one call does to the views. Others see none of it before the commit."""

    catalog: Catalog
    has_savepoints = False  # whether it can go on after the work on one view has failed
    outlasts_commit = False  # whether it can still give the views' changes afterwards, until something else writes
    rebuilt: Mapping[str, Run] = {}  # the views that `capture` has had to compile and build again

    # Inspecting

    @abstractmethod
    def input(self, view: str, source: str) -> Reading:
        """Open one of a view's sources, with the position up to which the view has read it."""

    @abstractmethod
    def output(self, view: str, step: int) -> Reading:
        """Open a view as a source, with the position of a consumer that has read it up to a step."""

    @abstractmethod
    def opened_sources(self) -> Sequence[Source[Any]]: ...

    def close(self) -> None:  # noqa: B027
        """Release what the sources hold. By then the transaction has ended, and they have heard of any commit."""

    @abstractmethod
    def describe(self, view: str, source: str) -> SourceReport | None:
        """Report on one of a view's sources. Return None for the clock, and for another view."""

    @abstractmethod
    def storage(self, view: str) -> Storage: ...

    @abstractmethod
    def operators(self, view: str) -> Sequence[Operator]: ...

    @abstractmethod
    def history(self, views: Sequence[str]) -> list[tuple[str, Run]]:
        """Return the stored refreshes of these views, oldest first."""

    @abstractmethod
    def compare(self, view: str) -> Comparison:
        """Compare a view's rows with those of its plain query."""

    @abstractmethod
    def files_read(self, view: str) -> Iterator[tuple[str, str]]:
        """Yield the table function and the path of each file or folder that a view reads beside its inputs."""

    def survey(self) -> None:  # noqa: B027
        """Prepare to report on all views and sources, without the bytes of the views' own rows."""

    def describe_declared(self, source: str) -> DeclaredReport:
        return DeclaredReport()

    def compare_declared(self, source: str) -> Comparison:
        """Compare a declared source's rows with those that they are a copy of, if they are one. This may write."""
        return Comparison()

    def capture_advice(self, view: str, source: str) -> str:
        """Say how the changes to one of a view's sources could be found faster, if that would be noticed."""
        return ""

    def problem(self, view: str) -> str:
        """Say what the view's next refresh will have to repair, if that can be told cheaply."""
        return ""

    # Refreshing

    def capture(self, selection: Selection, request: Request) -> bool:
        """Find the changes for the selected views. Return false after a repair that may change the selection."""
        return True

    @abstractmethod
    def maintenance(self, view: str, mode: str) -> AbstractContextManager[Maintenance]:
        """Start the work on one view. A failure that is the view's own leaves the block as a `ViewsError`."""

    @abstractmethod
    def save_refresh(self, runs: Mapping[str, Run]) -> None:
        """Save the catalog, and add these refreshes to the history."""

    # Defining

    @abstractmethod
    def deployment(self, options: CaptureOptions, strict: bool, is_alone: bool, discards_frozen: bool) -> Deployment:
        """Start to compile views. If `is_alone`, the stored views that read them wait for their own next refresh.

        Unless it `discards_frozen`, binding refuses a definition that cannot hold a view's frozen rows.
        """

    @abstractmethod
    def drop(self, views: Sequence[str], sources: Sequence[str] = (), force: bool = False) -> None:
        """Drop views, which are given parents first, and declared sources, and all that only they need.

        With `force`, a server that cannot be reached keeps what was made on it. Save the catalog.
        """

    # Handing rows to sinks

    @abstractmethod
    def begin_step(self) -> None:
        """Make `catalog.step` the number of this transaction's own step."""

    @abstractmethod
    def rows(self, view: str) -> str:
        """Return a query for a view's rows, which the backend's `session` can run."""

    @abstractmethod
    def changed_rows(self, view: str, since: int | None) -> str:
        """Return a query for the changes after a step, or for all rows. Its last column is a signed weight."""

    def has_few_changes(self, view: str, since: int) -> bool:
        """Tell whether `changed_rows` reads only a few rows, by a query that is the same from step to step."""
        return False

    @abstractmethod
    def save_consumers(self, view: str) -> None:
        """Save the catalog, and from now on keep just those changes of a view that some reader has yet to read."""

    def pass_changes(self, view: str) -> None:
        """Do the same in a refresh, before its first view, once some cursors have moved."""
        self.save_consumers(view)


class Sinks(ABC):
    """This deals with the targets of declared sinks."""

    @abstractmethod
    def check(self, sink: DeclaredSink, view: View) -> None:
        """Refuse a target that cannot be reached, that is someone else's, or that cannot hold the view."""

    @abstractmethod
    def refuse_feedback(self, transaction: Transaction, sink: DeclaredSink, views: Iterable[View]) -> None:
        """Refuse a target that one of these views, from which the sink's rows come, would read."""

    @abstractmethod
    def deliver(self, keys: Collection[str], request: Request, committed: Transaction | None = None) -> dict[str, str]:
        """Bring sinks up to date with what has been committed. Return the failures, by label.

        A follower passes the transaction that has just `committed`, which can spare it another.
        """

    @abstractmethod
    def compare(self, transaction: Transaction, sink: DeclaredSink) -> Comparison: ...


class Backend(ABC):
    """A backend stores views and computes them. An instance serves one call or one follower, on one thread."""

    name: ClassVar[str]
    lacks: ClassVar[Mapping[str, str]] = {}  # the features that it lacks, each with what to do instead
    clock: Callable[[], float] = time.perf_counter
    session: Session  # a connection to DuckDB, on which sinks read the views' rows
    links = Links()  # to the servers of sources and sinks
    captured: Container[str] = ()  # sources that have not been written since their changes were last captured
    receipts: Mapping[str, Receipt] = {}  # by sink: those that are left for the next transaction to record

    @property
    @abstractmethod
    def location(self) -> str | None:
        """Return the file or the folder that holds the views, or None if they are in memory."""

    @property
    def joins_transaction(self) -> bool:
        """Tell whether the user has a transaction open, which the call has to join."""
        return False

    @property
    def can_try(self) -> bool:
        """Tell whether a refresh can be tried and then rolled back."""
        return True

    def transact(self, work: Callable[[Transaction], T], commit: bool = True, outcome: str = "") -> T:
        """Run the work in one transaction. If it fails for some views, the message ends with the `outcome`."""
        with self.transacted(work, commit, outcome) as (_, result):
            return result

    @contextmanager
    def transacted(
        self, work: Callable[[Transaction], T], commit: bool, outcome: str
    ) -> Iterator[tuple[Transaction, T]]:
        """Do the same, and give the transaction that has ended. Its sources may be busy until the block ends."""

        def run(transaction: Transaction) -> tuple[Transaction, T]:
            latest.close()  # an earlier attempt's transaction
            latest.callback(transaction.close)
            return transaction, work(transaction)

        with ExitStack() as latest:
            try:
                transaction, result = self.attempt(run, commit)
            except ViewsError as error:
                raise ViewsError(error.reason, error.keys, f"{outcome} {remedy(error)}".strip()) from error.__cause__
            for source in transaction.opened_sources() if commit and not self.joins_transaction else ():
                source.committed(source.position)
            yield transaction, result

    @abstractmethod
    def attempt(self, work: Callable[[Transaction], T], commit: bool) -> T:
        """Begin a transaction, run the work and end the transaction. A backend may start over, with a new one."""

    @abstractmethod
    def inspect(self) -> AbstractContextManager[Transaction]:
        """Give a transaction that only reads, and that survives a source which cannot be read."""

    def refreshing(self) -> AbstractContextManager[None]:
        """Enclose the transactions of one refresh, for a backend that keeps things from one refresh to the next."""
        return nullcontext()

    @abstractmethod
    def sinks(self) -> Sinks: ...

    @abstractmethod
    def record_failures(self, runs: Mapping[str, Run]) -> None:
        """Add failed refreshes to the history, after the rollback. An error here must not hide the failure itself."""

    @abstractmethod
    def in_another_thread(self) -> AbstractContextManager[Callable[[], Backend]]:
        """Give a function that opens the same views for each call that another thread makes."""

    def compile(self, entries: Sequence[Entry], options: CaptureOptions) -> Any:
        """Return standalone scripts that maintain these views."""
        raise self.refusal("compile")

    def load(self, table: str, data: object, **options: Any) -> Any:
        raise self.refusal("load")

    @classmethod
    def refusal(cls, feature: str) -> Error:
        return Error(f"{feature} does not apply on {cls.name}: {cls.lacks[feature]}")
