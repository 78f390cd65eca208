"""Some tables of one PostgreSQL database, as one source: a position in its log is a moment in all of them."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import TypedDict

import psycopg

from ivmc.scratch import scratch_folder
from ivmc.sources.base import ChangeSet, Source
from ivmc.sources.links import Links
from ivmc.sources.postgres import parts, server
from ivmc.sources.postgres.changes import Reader
from ivmc.sources.postgres.parts import Part
from ivmc.sources.postgres.server import PostgresError, TableError, reporting, value
from ivmc.sources.postgres.slot import Slot, SlotState
from ivmc.sources.postgres.stream import StreamedSlot
from ivmc.sources.postgres.tables import Signature, Table, Wanted, describe
from ivmc.sql.quoting import identifier

_MOST_SNAPSHOTS = 3


class Position(TypedDict):
    lsn: int  # every transaction whose commit starts before this has been read
    server_start: str  # when the server that was read had started
    tables: dict[str, Signature]  # by source. A table that is not here has to be copied


class PostgresSource(Source[Part]):
    """Whenever the stream cannot be trusted for a table, its changes are a new copy of it."""

    def __init__(
        self,
        connection_string: str,
        name: str,
        wanted: Mapping[str, Wanted],
        due: Collection[str],
        links: Links | None = None,
    ) -> None:
        """`name` is that of the slot, and `wanted` has each source's table. Only those that are `due` are copied."""
        self._connection_string, self._name, self._wanted, self._due = connection_string, name, wanted, set(due)
        self.audited: set[str] = set()  # sources that are copied after their changes, to compare the two
        self._position = Position(lsn=0, server_start="", tables={})
        self.problems: dict[str, str] = {}  # by source: why a table is left out. The caller may add to them
        self._unpublish = ExitStack()  # undoes what was added to the server, unless that is kept
        self._resources, self._numbers = ExitStack(), count()
        self._links = links or Links()
        self._opened: Slot | None = None

    @property
    def _slot(self) -> Slot:
        if not self._opened:
            address = self._connection_string, self._name
            new_slot = partial(StreamedSlot if self._links.are_kept else Slot, *address)
            self._opened = self._resources.enter_context(self._links.use(address, new_slot))
        return self._opened

    @property
    def position(self) -> Position:
        """Return the position after the latest call of `changes`."""
        return self._position

    def snapshot(self) -> Sequence[Part]:
        return self.changes(Position(lsn=0, server_start="", tables={})).parts

    def changes(self, since: Position) -> ChangeSet[Part]:
        """Spool all that has committed since a position. No table is ahead of another afterwards."""
        with reporting(self._connection_string):
            slot = self._slot
            start = slot.server_start
            end = slot.end_of_log()  # first, so that the catalog shows every ALTER up to here
            state = slot.state()
            signatures = since["tables"] if self._can_continue(since, state, end, start) else {}
            tables = self._publish(state.published if state else None)
            found, trusted = list[Part](), self._trusted(tables, signatures)
            self._position = Position(lsn=since["lsn"], server_start=start, tables=_signatures(trusted))
            if not self._to_copy(tables, trusted):
                found, trusted = self._read(trusted, end)
                self._position |= {"lsn": end, "tables": _signatures(trusted)}
            if self._to_copy(tables, trusted):
                found += self._with_copies()
        replaced = {part.source for part in found if part.is_copy} - self.audited
        streamed = self._position["tables"].keys() - replaced
        return ChangeSet([part for part in found if part.is_copy or part.source in streamed], None)

    def _to_copy(self, tables: Mapping[str, Table], trusted: Collection[str]) -> dict[str, Table]:
        needed = (self._due - {*trusted}) | self.audited
        return {source: table for source, table in tables.items() if source in needed}

    def _can_continue(self, since: Position, state: SlotState | None, end: int, server_start: str) -> bool:
        """Tell whether the slot has all that came after a position. Drop one that can never be read again.

        A slot that is ahead has been acknowledged by a later state of the database than this restored one. One that
        is behind after a restart may be on a server that was restored, whose log has another history.
        """
        slot = self._slot
        if state and state.is_intact and state.published is not None and 0 < since["lsn"] <= end:
            is_restarted = server_start != since["server_start"]
            return state.confirmed == since["lsn"] if is_restarted else state.confirmed <= since["lsn"]
        slot.drop()
        if not slot.has_publication():
            slot.create_publication()
            self._unpublish.callback(self._undo, None)
        return False

    def _describe(self) -> dict[str, Table]:
        wanted = {source: one for source, one in self._wanted.items() if source not in self.problems}
        found = describe(self._slot.con, wanted, self._name)
        self.problems |= {source: str(one) for source, one in found.items() if isinstance(one, TableError)}
        return {source: one for source, one in found.items() if isinstance(one, Table)}

    def _publish(self, present: Collection[int] | None = None) -> dict[str, Table]:
        """Publish just the tables that can be read. One that has lost its key could not be updated if it stayed."""
        slot, tables = self._slot, self._describe()
        if present is not None and {*present} == _members(tables):
            return tables
        if (published := slot.publish_only(_members(tables))) == _members(tables):
            return tables
        self._unpublish.callback(self._undo, published)
        for source, table in tables.items():
            try:
                for oid in table.members.keys() - published:
                    slot.publish(oid, table.members[oid])
            except TableError as error:
                self.problems[source] = str(error)
        return self._describe()

    def _trusted(self, tables: Mapping[str, Table], signatures: Mapping[str, Signature]) -> dict[str, Table]:
        return {source: one for source, one in tables.items() if one.follows(self._slot.con, signatures.get(source))}

    def _read(self, tables: Mapping[str, Table], until: int) -> tuple[list[Part], dict[str, Table]]:
        """Return the changes after the present position, and those of the tables for which they can be trusted."""
        since = self._position["lsn"]
        if not tables or since >= until:
            return [], dict(tables)
        reader = Reader(tables, self._new_file)
        found = self._slot.peek(until, lambda messages: reader.read(messages, since, until))
        if self._slot.has_passed(since):
            return [], {}
        return found, {source: table for source, table in tables.items() if source not in reader.untrusted}

    def _with_copies(self) -> list[Part]:
        """Copy the tables that need it under one snapshot, and read the others' changes up to that."""
        for retries in range(_MOST_SNAPSHOTS):
            if retries:
                self._publish()
            with self._slot.snapshot() as end:
                tables = self._describe()
                if any(not table.is_published for table in tables.values()):  # it has a new partition
                    continue
                found, trusted = self._read(self._trusted(tables, self._position["tables"]), end)
                if (copies := self._copy(self._to_copy(tables, trusted))) is None:
                    continue
            self.audited &= trusted.keys()
            self._position |= {"lsn": end, "tables": _signatures(trusted | {one.source: one.table for one in copies})}
            return [*found, *copies]
        raise PostgresError(f"{server.named(self._connection_string)}: its tables kept being altered. Try again later")

    def _copy(self, tables: Mapping[str, Table]) -> list[Part] | None:
        """Return None if a table was truncated or altered after the snapshot, which would then show wrong rows."""
        con, readable = self._slot.con, dict[str, Table]()
        for source, table in tables.items():
            names = ", ".join(identifier(column.name) for column in table.columns)
            try:
                with con.transaction():
                    con.execute(f"SELECT {names} FROM {table.name} LIMIT 0")  # its locks last until the snapshot ends
                readable[source] = table
            except psycopg.errors.InsufficientPrivilege as error:
                self.problems[source] = f"{server.message(error)}. Run: {self._grants(table)}"
            except psycopg.ProgrammingError:
                return None
        with closing(server.connect(self._connection_string)) as present:
            now = describe(present, {source: self._wanted[source] for source in readable}, self._name)
        if not all(_is_same(now[source], table) for source, table in readable.items()):
            return None
        return [parts.copy(con, source, table, self._new_file()) for source, table in readable.items()]

    def _grants(self, table: Table) -> str:
        con, role = self._slot.con, identifier(self._slot.con.info.user)
        if value(con, "SELECT row_security_active(%s::oid)", table.oid):
            return f"ALTER ROLE {role} BYPASSRLS;"
        schema = value(con, "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = %s", table.oid)
        return f"GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {table.name} TO {role};"

    @cached_property
    def _folder(self) -> str:
        return self._resources.enter_context(scratch_folder())

    def _new_file(self) -> Path:
        return Path(self._folder, str(next(self._numbers)))

    def committed(self, position: Position) -> None:
        """Keep what was added to the server, and advance the slot. If this fails, the next refresh makes up for it."""
        self._unpublish.pop_all()
        if self._links.are_kept or not self._opened:
            self._advance(position)
            return
        # The server reads its log again for this. Meanwhile the sinks can be written, and `close` waits for the end.
        pool = self._resources.enter_context(ThreadPoolExecutor(1))
        self._resources.callback(pool.submit(self._advance, position).result)

    def _advance(self, position: Position) -> None:
        try:
            with reporting(self._connection_string):
                self._slot.keep()
                self._slot.advance(position["lsn"])
        except PostgresError as error:
            warnings.warn(f"the changes are stored, but the slot {self._name} was not advanced: {error}", stacklevel=2)

    def close(self) -> None:
        with suppress(psycopg.Error), self._unpublish:
            self._resources.close()

    def withdraw(self) -> None:
        """Take the tables that are no longer wanted out of the publication. With the last, remove that and the slot."""
        with reporting(self._connection_string):
            if self._wanted:
                self._slot.publish_only(_members(self._describe()))
            else:
                self._slot.remove()

    def lag(self) -> int | None:
        """Return the bytes of log that the slot has yet to pass, or None if it is lost. Note the tables' problems."""
        with reporting(self._connection_string):
            self._describe()
            return state.lag if (state := self._slot.state()) and state.is_intact else None

    def _undo(self, members: Collection[int] | None) -> None:
        """Go back to these members, or to no publication. The usual connection may have been left in a COPY."""
        self._links.close()  # a stream would hold the slot
        with suppress(psycopg.Error, PostgresError), closing(Slot(self._connection_string, self._name)) as slot:
            if members is None:
                slot.remove()
            else:
                slot.publish_only(members)


def _members(tables: Mapping[str, Table]) -> set[int]:
    return {oid for table in tables.values() for oid in table.members}


def _signatures(tables: Mapping[str, Table]) -> dict[str, Signature]:
    return {source: table.signature for source, table in tables.items()}


def _is_same(now: Table | TableError, table: Table) -> bool:
    return isinstance(now, Table) and now.signature == table.signature
