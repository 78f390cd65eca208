"""Keeps the replicas of PostgreSQL's tables up to date. Their position is stored in the transaction of their rows."""

from __future__ import annotations

import atexit
import os
import socket
import uuid
import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

import duckdb

from ivmc.backends.duckdb.attempts import RetryState
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.managed import ManagedTable
from ivmc.backends.duckdb.records import Subscription, managed_rows
from ivmc.errors import Error, StartOverError, brief
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.reports import Comparison
from ivmc.sources.links import Links
from ivmc.sql.quoting import digest, identifier
from ivmc.sql.session import Session

if TYPE_CHECKING:  # psycopg is optional, and slow to import
    from ivmc.sources.postgres.parts import Part
    from ivmc.sources.postgres.source import Position, PostgresSource

_IN_MEMORY: set[tuple[str, str]] = set()  # the connection strings and slots of databases that end with this process


def new_subscription(session: Session, connection: str, account: list[str]) -> Subscription:
    """Name a slot after its database file, so that a file which is made again takes over the slot that it left."""
    home = _home(session)
    name = digest((socket.gethostname(), home, account), 16) if home else uuid.uuid4().hex[:16]
    position: Position = {"lsn": 0, "server_start": "", "tables": {}}
    return Subscription(connection=connection, account=account, slot=f"ivmc_{name}", home=home, position=position)


def _home(session: Session) -> str:
    return os.path.realpath(session.file) if session.file else ""


class Replication:
    """The dealings of one transaction with PostgreSQL."""

    def __init__(self, catalog: DatabaseCatalog, retry: RetryState, links: Links | None) -> None:
        self._catalog, self._session, self._retry, self._links = catalog, catalog.session, retry, links
        self.opened: dict[str, PostgresSource] = {}  # by subscription, once that has been caught up with
        self._resources = ExitStack()
        self._empty: set[str] = set()
        self._bound: set[str] = set()  # replicas whose columns must stay as `create` has seen them
        self._lags: dict[str, tuple[int | None, dict[str, str]]] = {}

    def _replicas(self, subscription: str) -> list[str]:
        return [key for key, source in self._catalog.declared.items() if source["subscription"] == subscription]

    def _follow_the_file(self, key: str) -> None:
        """Give a database that was copied or moved a slot of its own. Remove the old slot if its file is gone."""
        subscription = self._catalog.subscriptions[key]
        if subscription["home"] != _home(self._session):
            if not os.path.exists(subscription["home"]):
                self._open(key, ()).withdraw()
            subscription |= new_subscription(self._session, subscription["connection"], subscription["account"])

    def _open(self, key: str, replicas: Collection[str], due: Collection[str] = ()) -> PostgresSource:
        from ivmc.sources.postgres.source import PostgresSource
        from ivmc.sources.postgres.tables import Wanted

        subscription, sources = self._catalog.subscriptions[key], (self._catalog.declared[one] for one in replicas)
        wanted = {one["key"]: Wanted(one["remote_path"], one["options"].get("columns", "")) for one in sources}
        source = PostgresSource(subscription["connection"], subscription["slot"], wanted, due, self._links)
        return self._resources.enter_context(closing(source))

    # Refreshing

    def catch_up(self, due: Sequence[str], copied: Collection[str] = (), audited: str = "") -> list[Part]:
        """Bring these replicas up to date, and with them all that share their slots. Return the parts that were read.

        Those in `copied` are copied even if their streams could be trusted. The caller has to save the catalog.
        Raise `ViewsError` for the due replicas that cannot be brought up to date, and their readers.
        """
        catalog, parts = self._catalog, list["Part"]()
        for key in dict.fromkeys(catalog.declared[one]["subscription"] for one in due):
            wanted = [one for one in due if one in self._replicas(key)]
            if key in self.opened:
                continue
            try:
                parts += self._catch_up(key, wanted, copied, audited)
                problems = self.opened[key].problems
            except StartOverError:
                raise
            except Error as error:
                problems = dict.fromkeys(wanted, str(error))
            if failed := [one for one in wanted if one in problems]:
                alike = [one for one in failed if problems[one] == problems[failed[0]]]
                labels = ", ".join(catalog.declared[one]["label"] for one in alike)
                readers = (view for one in alike for view in catalog.declared_readers(one))
                raise ViewsError(f"cannot replicate {labels}: {problems[failed[0]]}", dict.fromkeys([*alike, *readers]))
        return parts

    def fill(self, new: Sequence[str], read: Sequence[str]) -> None:
        """Copy the `new` replicas into their empty tables, and bring those that new views `read` to the same moment."""
        self._empty, self._bound = set(new), {*new, *read}
        if new or any(map(self._is_left_behind, read)):
            self.catch_up([*dict.fromkeys([*new, *read])], new)
            self._catalog.save()

    def _is_left_behind(self, replica: str) -> bool:
        """Tell whether the others of a subscription have gone on without a replica, which awaits a new copy."""
        subscription = self._catalog.subscriptions[self._catalog.declared[replica]["subscription"]]
        return replica not in subscription["position"]["tables"]

    def _catch_up(self, key: str, due: Sequence[str], distrusted: Collection[str], audited: str) -> list[Part]:
        catalog, subscription = self._catalog, self._catalog.subscriptions[key]
        self._follow_the_file(key)
        if not subscription["home"]:
            _IN_MEMORY.add((subscription["connection"], subscription["slot"]))
        source = self.opened[key] = self._open(key, self._replicas(key), due)
        source.problems |= self._retry.uncopied
        source.audited = {audited} & {*due}
        distrusted = {*distrusted, *self._retry.recopied}
        distrusted.update(
            one for one in self._replicas(key) if not catalog.objects.own(managed_rows(catalog.declared[one]))
        )
        parts = list["Part"]()
        while True:
            tables = subscription["position"]["tables"]
            trusted = {one: signature for one, signature in tables.items() if one not in distrusted}
            found = source.changes(subscription["position"] | {"tables": trusted}).parts
            distrusted = {part.source for part in found if not self._apply(part, part.source in source.audited)}
            position = source.position
            kept = {one: signature for one, signature in position["tables"].items() if one not in distrusted}
            subscription["position"] = position | {"tables": kept}
            if self._session.joins_transaction:  # which a failure further on does not end
                catalog.save()
            parts += found
            if distrusted.isdisjoint(due):
                return parts

    def _apply(self, part: Part, is_audited: bool) -> bool:
        """Return false if a change does not fit the stored rows."""
        key = part.source
        try:
            if part.is_copy and not is_audited:
                self._store_copy(part)
            return part.is_copy or _apply_changes(ManagedTable(self._catalog, key), part)
        except (duckdb.InvalidInputException, duckdb.DataError) as error:
            problem = brief(error).removeprefix("Invalid Input Error: ")
            if part.is_copy:
                self._retry.uncopied[key] = f"{problem}. Change that, or list the other columns in the option columns"
            self._retry.recopied.add(key)  # the value may have been corrected since
            raise StartOverError(f"cannot replicate {self._catalog.declared[key]['label']}: {problem}") from error

    def _store_copy(self, copy: Part) -> None:
        from ivmc.backends.duckdb.deploy.managed_tables import fill, has_shape_of, replace_rows

        if copy.source in self._bound and not has_shape_of(self._catalog.declared[copy.source], copy.table):
            if copy.source in self._empty:
                raise StartOverError(f"{copy.table.name} was altered while it was copied; try again")
            raise Error(f"the columns of {copy.table.name} have changed; run `ivmc refresh`, and then try again")
        (fill if copy.source in self._empty else replace_rows)(self._catalog, copy)

    def close(self) -> None:
        """Inside the user's transaction there is no news of a commit, so the slots follow what has been committed."""
        with self._resources:
            if not (self.opened and self._session.joins_transaction):
                return
            with suppress(duckdb.Error, Error), self._session.con.cursor() as other:
                other.execute(f"USE {identifier(self._session.database)}")
                committed = DatabaseCatalog(Session(other))
                for key, source in self.opened.items():
                    subscription = committed.subscriptions.get(key)
                    is_same = subscription and subscription["slot"] == self._catalog.subscriptions[key]["slot"]
                    if subscription and is_same and {*self._replicas(key)} <= committed.declared.keys():
                        source.committed(subscription["position"])

    # Dropping

    def withdraw(self, dropped: Collection[str], force: bool) -> None:
        """Remove from the servers what only the dropped replicas need, and the subscriptions that have none."""
        catalog = self._catalog
        for key, subscription in list(catalog.subscriptions.items()):
            staying = [one for one in self._replicas(key) if one not in dropped]
            if staying and staying == self._replicas(key):
                continue
            try:
                self._follow_the_file(key)
                self._open(key, staying).withdraw()
            except Error as error:
                # Another subscription has the same slot if only the server's address was edited.
                if sum(one["slot"] == subscription["slot"] for one in catalog.subscriptions.values()) == 1:
                    _report_leftovers(subscription["slot"], error, force or bool(staying))
            for one in dropped:
                subscription["position"]["tables"].pop(one, None)
            if not staying:
                del catalog.subscriptions[key]
                _IN_MEMORY.discard((subscription["connection"], subscription["slot"]))

    # Inspecting

    def report(self, replica: str) -> tuple[str, str, int | None]:
        """Return a replica's problem, the name of its slot, and the lag of that."""
        key = self._catalog.declared[replica]["subscription"]
        if key not in self._lags:
            try:
                source = self._open(key, self._replicas(key))
                self._lags[key] = source.lag(), source.problems
            except Error as error:
                self._lags[key] = None, dict.fromkeys(self._replicas(key), str(error))
        lag, problems = self._lags[key]
        lost = "its stream was broken, so the next refresh copies it again" if self._is_left_behind(replica) else ""
        lost = "its slot is gone, so the next refresh copies it again" if lag is None else lost
        return problems.get(replica, lost), self._catalog.subscriptions[key]["slot"], lag

    def compare(self, replica: str) -> Comparison:
        """Apply the changes up to a snapshot of the server, and compare the rows with those of that snapshot."""
        from ivmc.sql.differences import columns_of, differences

        self._catalog.begin_step()
        *changes, copy = (part for part in self.catch_up([replica], audited=replica) if part.source == replica)
        self._catalog.save()
        if replica not in self.opened[self._catalog.declared[replica]["subscription"]].audited:
            return Comparison(is_behind=True)
        table = ManagedTable(self._catalog, replica)
        columns, rows = columns_of(self._session, table.sql), f"(SELECT * EXCLUDE (weight) FROM ({copy.query}))"
        with table.exact_keys():
            found = differences(self._session, table.sql, rows, list(columns.values()))
        return Comparison(*found, columns=tuple(columns), is_behind=bool(changes))


def _apply_changes(table: ManagedTable, part: Part) -> bool:
    if inline := part.inline:
        with table.exact_keys():
            table.replace_few(inline.keys, inline.query, inline.text)
        return True
    columns, key = list(table.names), table.shape["key"]
    items = [*(f"c{position} AS {name}" for position, name in enumerate(table.names.values())), "weight AS _weight"]
    stored_key, values = list[str](), dict[str, str]()
    if part.kept:
        items += ["kept AS _kept", *(f"k{position} AS _key{position}" for position in range(len(key)))]
        stored_key = [f"b._key{position}" for position in range(len(key))]
        for column, position in ((columns[position], position) for position in part.kept):
            name = table.names[column]
            values[column] = f"CASE WHEN list_contains(b._kept, {position}) THEN o.{name} ELSE b.{name} END"
    batch = f"SELECT {', '.join(items)} FROM ({part.query})"
    with table.exact_keys():
        return (table.upsert(batch, key, values, stored_key) if key else table.add_weighted(batch)) is not None


def _report_leftovers(slot: str, error: Error, may_stay: bool) -> None:
    statements = f"SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION {slot};"
    if not may_stay:
        raise Error(
            f"{error}\nNothing was dropped, because the slot {slot} would stay and fill the server's disk. "
            "Try again when the server is up or, if it is gone for good, pass --force (force=True in Python)"
        ) from error
    warnings.warn(f"{error}. If no source needs the slot {slot} any more, run there: {statements}", stacklevel=2)


@atexit.register
def _remove_slots_of_memory() -> None:
    for connection, slot in _IN_MEMORY:
        from ivmc.sources.postgres.source import PostgresSource

        with suppress(Error), closing(PostgresSource(connection, slot, {}, ())) as source:
            source.withdraw()
