"""Manages the replication slot and the publication, which have one name and are all that ivmc keeps on a server."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import NamedTuple, TypeVar

import psycopg
from psycopg import errors

from ivmc.sources.links import Link
from ivmc.sources.postgres import server
from ivmc.sources.postgres.server import PostgresError, TableError, select, value
from ivmc.sql.quoting import identifier, literal

T = TypeVar("T")

_STATE = """
    SELECT confirmed_flush_lsn - '0/0', wal_status <> 'lost' AND restart_lsn IS NOT NULL,
        pg_current_wal_lsn() - confirmed_flush_lsn, (
            SELECT ARRAY(SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid)
            FROM pg_publication p WHERE pubname = slot_name)
    FROM pg_replication_slots WHERE slot_name = %s AND database = current_database()"""
_MEMBERS = """
    SELECT prrelid, prrelid::regclass::text FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
    WHERE pubname = %s"""
_POSITIONS = "SELECT pg_current_wal_flush_lsn() - '0/0', pg_current_wal_insert_lsn() - '0/0'"
_FREE_SLOTS = "SELECT current_setting('max_replication_slots')::int - count(*), count(*) FROM pg_replication_slots"
_RESTART = "and restart the server"


class SlotState(NamedTuple):
    confirmed: int  # it gives no transaction that committed before this position
    is_intact: bool  # false if the server has removed log that the slot needs
    lag: int  # bytes of log after that position
    published: list[int] | None  # the tables of the publication, if there is one


class Slot(Link):
    """A new slot is temporary until `keep` is called, so a process that fails or is killed leaves none behind."""

    def __init__(self, connection_string: str, name: str) -> None:
        self.name, self.connection_string = name, connection_string
        self.con = server.connect(connection_string)
        self._temporary: tuple[server.Connection, str] | None = None  # the connection that holds it, and its name

    def close(self) -> None:
        with closing(self.con):
            self._drop_temporary()

    def is_usable(self) -> bool:
        return not self._temporary and server.is_usable(self.con)

    def state(self) -> SlotState | None:
        for confirmed, is_intact, lag, published in select(self.con, _STATE, self.name):
            return SlotState(int(confirmed or 0), bool(is_intact), int(lag or 0), published)
        return None

    @cached_property
    def server_start(self) -> str:
        """Return when the server started, or refuse one that cannot replicate. Only a restart changes either."""
        place = server.named(self.connection_string)
        if value(self.con, "SELECT pg_is_in_recovery()"):
            raise PostgresError(f"{place} is a standby, where no publication can be made; connect to the primary")
        if value(self.con, "SHOW wal_level") != "logical":
            raise PostgresError(f"{place} does not log enough. Run ALTER SYSTEM SET wal_level = logical; {_RESTART}")
        return str(value(self.con, "SELECT pg_postmaster_start_time()::text"))

    # The publication

    def has_publication(self) -> bool:
        return bool(value(self.con, "SELECT 1 FROM pg_publication WHERE pubname = %s", self.name))

    def create_publication(self) -> None:
        with self._granted_by(f"GRANT CREATE ON DATABASE {identifier(self.con.info.dbname)} TO {self._role};"):
            self.con.execute(f"CREATE PUBLICATION {self.name}")

    def publish(self, oid: int, name: str) -> None:
        try:
            self.con.execute(f"ALTER PUBLICATION {self.name} ADD TABLE ONLY {name}")
        except errors.DuplicateObject:
            pass  # another source has just added it
        except errors.InsufficientPrivilege as error:
            owner = value(self.con, "SELECT relowner::regrole::text FROM pg_class WHERE oid = %s", oid)
            ways = f"GRANT {owner} TO {self._role}; or ALTER TABLE {name} OWNER TO {self._role};"
            raise TableError(f"only the owner of {name} can publish it. Run: {ways}") from error

    def publish_only(self, tables: Collection[int]) -> set[int]:
        """Take all other tables out of the publication. Return those that are left in it."""
        members: dict[int, str] = dict(select(self.con, _MEMBERS, self.name))
        for name in (name for oid, name in members.items() if oid not in tables):
            self.con.execute(f"ALTER PUBLICATION {self.name} DROP TABLE ONLY {name}")
        return members.keys() & tables

    # Reading

    def end_of_log(self) -> int:
        """Return a position after every commit so far. Only flushed log is decoded, and commits may be asynchronous."""
        flushed, written = self.positions()
        if flushed == written:
            return flushed
        self.flush()
        return self.positions()[0]

    def positions(self) -> tuple[int, int]:
        """Return how far the log has been flushed, and how far written."""
        [(flushed, written)] = select(self.con, _POSITIONS)
        return int(flushed), int(written)

    def flush(self) -> int:
        """Commit an empty message, which flushes all the log before it. Return where its record ends."""
        return int(value(self.con, "SELECT pg_logical_emit_message(true, 'ivmc', '') - '0/0'"))

    def peek(self, until: int, read: Callable[[Iterator[bytes]], T]) -> T:
        """Pass the messages up to a position to `read`. They stay in the slot."""
        options = f"'proto_version', '1', 'publication_names', '{self.name}'"
        query = (
            f"SELECT data FROM pg_logical_slot_peek_binary_changes('{self.name}', '{lsn_text(until)}', NULL, {options})"
        )

        def attempt() -> T:
            with self.con.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT binary)") as copy:
                copy.set_types(["bytea"])
                return read(message for (message,) in copy.rows())

        return self.when_free(attempt)

    def has_passed(self, position: int) -> bool:
        """Tell whether the slot may have been ahead of a position in `peek`, as when a copy of the database has it."""
        return not (state := self.state()) or state.confirmed > position

    @contextmanager
    def snapshot(self) -> Iterator[int]:
        """Open a transaction that sees just the commits before the position which this yields."""
        self._drop_temporary()
        [(free, used)] = self.con.execute(_FREE_SLOTS).fetchall()
        if free < (1 if self.state() else 2):
            advice = f"Drop a slot that is not needed, or run ALTER SYSTEM SET max_replication_slots = {used + 4};"
            raise PostgresError(f"{server.named(self.connection_string)} has too few free slots. {advice} {_RESTART}")
        name = f"{self.name}_{uuid.uuid4().hex[:8]}"
        self.when_free(lambda: self._try_the_privilege(name))
        holder = server.connect(self.connection_string, replication="database")
        self._temporary = holder, name
        command = f"CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
        [(_, position, snapshot, _)] = holder.execute(command).fetchall()
        with self.con.transaction():
            self.con.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self.con.execute(f"SET TRANSACTION SNAPSHOT {literal(snapshot)}")
            yield int(value(self.con, "SELECT %s::pg_lsn - '0/0'", position))

    def _try_the_privilege(self, unused_name: str) -> None:
        """A refused connection has no code that tells its cause, so a function that needs the same is called first."""
        with suppress(errors.UndefinedObject):
            self.con.execute("SELECT pg_drop_replication_slot(%s)", [unused_name])

    # After the commit

    def keep(self) -> None:
        """Make the slot of the latest snapshot the lasting one, unless there is one."""
        if self._temporary and not self.state():
            self.con.execute("SELECT pg_copy_logical_replication_slot(%s, %s, false)", [self._temporary[1], self.name])
        self._drop_temporary()

    def advance(self, position: int) -> None:
        """Let the server recycle its log up to a position.

        One call moves the point from which the log is decoded only just past the earlier position. A second moves it
        close to the new one, which halves both the log that the server keeps and that which the next refresh decodes.
        """
        if (state := self.state()) and state.is_intact and state.confirmed < position:
            for _ in range(2):
                self.con.execute("SELECT pg_replication_slot_advance(%s, %s)", [self.name, lsn_text(position)])

    def drop(self) -> None:
        """Drop the slot, and leave the publication."""
        if self.state():
            self.when_free(lambda: self.con.execute("SELECT pg_drop_replication_slot(%s)", [self.name]))

    def remove(self) -> None:
        self.drop()
        self.con.execute(f"DROP PUBLICATION IF EXISTS {self.name}")

    def _drop_temporary(self) -> None:
        """The server would do this by itself, but only some time after the connection has closed."""
        if self._temporary:
            (holder, name), self._temporary = self._temporary, None
            with closing(holder), suppress(psycopg.Error):
                holder.execute(f"DROP_REPLICATION_SLOT {name}")

    def when_free(self, action: Callable[[], T]) -> T:
        """Use the slot. The server may still be reading it for a process that was killed a moment ago."""
        deadline = time.monotonic() + server.LOCK_SECONDS
        with self._granted_by(f"ALTER ROLE {self._role} REPLICATION;"):
            while True:
                try:
                    return action()
                except errors.ObjectInUse:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)

    @property
    def _role(self) -> str:
        return identifier(self.con.info.user)

    @contextmanager
    def _granted_by(self, statement: str) -> Iterator[None]:
        try:
            yield
        except errors.InsufficientPrivilege as error:
            place = server.named(self.connection_string)
            raise PostgresError(f"{place}: {server.message(error)}. Run: {statement}") from error


def lsn_text(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"
