"""What a database stores about views and sources, as JSON. This is all that a refresh knows of the compiler."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NotRequired, TypedDict

from ivmc.backends.duckdb.capture.record import CaptureRecord, Offset
from ivmc.runtime.records import Costs, DeclaredSource, Run, State, View
from ivmc.sources.base import Position
from ivmc.sources.lakes.scans import Outside, reading
from ivmc.sql.built_ins import as_written
from ivmc.sql.quoting import identifier, own, positional_alias
from ivmc.sql.session import Session
from ivmc.sql.template import Statement

if TYPE_CHECKING:
    from ivmc.compiler.ir.sources import Input
    from ivmc.compiler.plan.operators import Operator


class StoredView(View):
    """What every refresh needs to know of a view."""

    declared: list[str]  # the keys of the declared sources that it reads, even if it is recomputed
    searched: list[str]  # the sources in which its steps look rows up
    definitions: dict[str, dict[str, str]]  # of the macros, plain views and types that it uses, by kind and name
    names: dict[str, str]  # a digest of each object that its names could resolve to, as `Namespace` finds them
    functions: dict[str, str]  # the Python functions that it calls, each with the registration that it was built with
    temporary: list[str]  # the tables and views that it reads, and that go with their connection
    outside: Outside
    relative_paths: list[str]  # relative paths that its query reads but does not spell out
    parquet_paths: list[list[str]]  # the absolute paths of each Parquet reader
    output: Input  # the view as a source. Its fields are the view's columns, then its hidden sort keys
    is_fallback: bool  # it is recomputed because its incremental plan failed on the data
    compiler: str  # the version of ivmc that compiled it
    tables: list[str]  # including shared arrangements
    planned_rows: dict[str, int]  # of each source, when the plan was made
    statements: int  # of its step
    revision: str  # changes with its `Code`


class Delta(TypedDict):
    """The statements that compute a view's delta in one way, and those that use it."""

    statements: list[Statement]
    publish: list[Statement]  # append it to the view's log
    count: list[Statement]  # return the numbers of rows added and removed


class Arrangement(TypedDict):
    """Some rows of a source, sorted by a key and shared among views. It has a cursor of its own."""

    source: str
    build: list[Statement]
    step: list[Statement]


class FreezingCode(TypedDict):
    """The statements that move a view's boundary. `ivmc/compiler/plan/freezing.py` explains them."""

    boundary: str  # a query for the next one; empty if the predicate does not read the clock
    is_open: str  # a condition on a row of the view, as t(c0, c1, …)
    is_fenced: bool  # whether that must not be pushed into the view's query
    before: Statement
    count_changes: list[Statement]
    find_purge: list[Statement]
    note_oldest: list[Statement]  # these two read the sources as the view's query does
    find_purge_by_notes: list[Statement]
    find_kept: list[Statement]  # the last one fills a table with them
    freeze: Statement
    restore: Delta  # puts the kept rows back in the view
    trim: list[Statement]  # delete the rows that the boundary has passed from the state


class Code(TypedDict):
    """The rest of a compiled view, loaded only when there is work to do."""

    query: str  # the plain query, which works from any directory
    lowered_query: str | None  # the same, but choosing among tied rows and naming files as the view does
    zoned: bool  # whether it depends on the time zone
    operators: list[Operator]  # inputs first
    shown: str  # the query of the plain view that users read
    arrangements: dict[str, Arrangement]  # by table
    build: list[Statement]  # fills the view's tables, except the arrangements
    recompute: Statement  # fills only the table of its rows, by the plain query
    refill: list[Statement]  # the same without replacing the table, which would invalidate prepared statements
    step: Delta
    uncancelled: list[Statement]  # returns a row if the changes to the columns that it reads do not all cancel
    remember: Statement  # sets the result aside before a rebuild
    compare: Delta  # finds the difference from that result afterwards
    freezing: NotRequired[FreezingCode]


class MemoryRetry(TypedDict):
    """When an incremental plan that ran out of memory is tried again."""

    at: float  # seconds since 1970
    limits: list[str]  # the settings under which it failed. It is tried at once under others


class StoredState(State):
    cursor: int  # the step up to which the view has read its logs
    stale: str  # why its next refresh cannot be a step
    recheck: str  # why its query must be bound again
    broken: bool  # a column that it reads is gone, so no log is kept for it
    retry: MemoryRetry | None


class SourceState(TypedDict):
    offset: Offset
    complete_after: int  # the log has every change of the steps after this one
    is_suspended: bool
    deferred_rows: int  # the rows that were left in the log, which only parked views read
    arrangements: dict[str, int]  # the cursor of each arrangement that its readers share


class Shape(TypedDict):
    """The columns of the table in which ivmc keeps a source's rows."""

    whole: CaptureRecord  # as if a log had all of them
    key: list[str]
    required: list[str]  # those that are NOT NULL
    defaults: dict[str, str]  # as SQL


class StoredSource(DeclaredSource):
    statement: str  # what its CREATE SOURCE had after the name
    shape: Shape | None  # None if its rows are not kept here
    subscription: str  # the key of the one that a replica belongs to
    remote_path: list[str]  # the schema and the name of a replica's table


class Subscription(TypedDict):
    """The link to one PostgreSQL database, which all its replicas share."""

    connection: str
    account: list[str]  # the names of the database and the role
    slot: str  # the name of the replication slot, and of the publication
    home: str  # the path of the database file that made the slot; empty for a database in memory
    position: Position


def new_state(cursor: int, last: Run, costs: Costs) -> StoredState:
    return StoredState(last=last, parked="", costs=costs, cursor=cursor, stale="", recheck="", broken=False, retry=None)


def new_source_state() -> SourceState:
    return SourceState(offset={}, complete_after=0, is_suspended=False, deferred_rows=0, arrangements={})


def rows_table(view: StoredView) -> str:
    return view["output"]["source"]["path"][-1]


def has_hidden_order(view: StoredView) -> bool:
    """Tell whether a view may be sorted by more than its columns. A recomputed one keeps its query's order."""
    if view["strategy"] == "recompute":
        return "order" in view["definition"]["query"].lower()
    return len(view["output"]["fields"]) > len(view["columns"])


def frozen_table(key: str) -> str:
    return f"{key}$frozen"


def managed_rows(source: DeclaredSource) -> str:
    return f"{source['key']}$rows"


@contextmanager
def for_its_query(session: Session, view: StoredView, reads_files: bool = True) -> Iterator[None]:
    """Set the session up to run a view's query as it was written."""
    with session.view_settings(view["definition"], reads_files=reads_files), reading(session, view["outside"]):
        yield


def whole_view(view: StoredView, code: Code, query: str) -> str:
    """Return a query for all the rows that a view should have, given one of the queries in its code."""
    if "freezing" not in code:
        return as_written(query)
    query = fenced(as_written(query), code["freezing"]["is_fenced"])
    return with_frozen_rows(view["key"], query, code["freezing"]["is_open"], len(view["columns"]))


def fenced(query: str, is_needed: bool) -> str:
    """Keep DuckDB from pushing a filter into a query."""
    return f"FROM ({query}) OFFSET 0" if is_needed else query


def with_frozen_rows(key: str, query: str, is_open: str, width: int, hidden: int = 0) -> str:
    """Return a query for a view's frozen rows and the open rows of its query, which may end in `hidden` sort keys."""
    frozen = f"SELECT *{', NULL' * hidden} FROM {own(frozen_table(key))}"
    return f"{frozen}\nUNION ALL SELECT * FROM ({query}) AS {positional_alias(width)} WHERE {is_open}"


def named_query(view: StoredView, code: Code) -> str:
    """Return a view's query, with its columns named as the view names them."""
    given = ", ".join(map(identifier, view["definition"]["columns"]))
    return f"FROM ({as_written(code['query'])}) AS t" + (f"({given})" if given else "")
