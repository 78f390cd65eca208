"""Reads a slot by PostgreSQL's streaming replication protocol, for a process that refreshes again and again.

Peeking decodes the log from the slot's restart point at every call. A stream decodes it once, and tells of a commit as
soon as that is on disk.
"""

from __future__ import annotations

import select
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from struct import Struct
from typing import TypeVar

import psycopg
from psycopg import pq

from ivmc.sources.postgres import pgoutput, server
from ivmc.sources.postgres.slot import Slot, lsn_text

T = TypeVar("T")

_DATA, _KEEPALIVE = b"wk"
_DATA_HEADER = 25  # bytes before the plugin's message
_keepalive = Struct(">xQq?").unpack_from  # how far the log has been decoded, the time, and whether to answer at once
_status = Struct(">cQQQq?").pack  # the positions written, flushed and applied, the time, and whether to answer at once
_ASKING_INTERVAL = 0.01  # seconds between questions to a server that is still decoding


class StreamedSlot(Slot):
    def __init__(self, connection_string: str, name: str) -> None:
        super().__init__(connection_string, name)
        self._stream: server.Connection | None = None
        self._unread: deque[bytes] = deque()
        self._relations: dict[int, bytes] = {}  # the stream describes each table only once
        self._decoded = 0  # every transaction whose commit starts before this has been received
        self._taken = self._acknowledged = 0
        self._is_restarted = False
        self._has_told = False  # of news that no refresh has committed since, so telling it again would not help

    def end_of_log(self) -> int:
        """The stream reports only the ends of records, and the log may have been flushed into the middle of one."""
        flushed, written = self.positions()
        return flushed if flushed == written else self.flush()

    def peek(self, until: int, read: Callable[[Iterator[bytes]], T]) -> T:
        # The stream starts again if what was taken last has not been committed.
        self._is_restarted = not self._stream or self._taken > self._acknowledged
        if self._is_restarted:
            self._stop()
            self.when_free(self._start)
        self._taken = until
        return read(self._messages(until))

    def has_passed(self, position: int) -> bool:
        """Nothing else can move a slot while a stream holds it."""
        return self._is_restarted and super().has_passed(position)

    def _start(self) -> None:
        options = f"proto_version '1', publication_names '{self.name}'"
        self._stream = stream = server.connect(self.connection_string, replication="database")
        try:
            stream.execute("SET wal_sender_timeout = 0")  # nothing answers the server during a long step
            result = stream.pgconn.exec_(f"START_REPLICATION SLOT {self.name} LOGICAL 0/0 ({options})".encode())
            if result.status != pq.ExecStatus.COPY_BOTH:
                raise _error_of(result)
        except BaseException:
            self._stop()
            raise

    def _stop(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream, self._unread, self._relations, self._decoded = None, deque(), {}, 0

    def _messages(self, until: int) -> Iterator[bytes]:
        yield from list(self._relations.values())
        is_inside = False  # a transaction
        while self._unread or is_inside or self._decoded < until:
            if not self._unread:
                self._await_message(asks=not is_inside)
                continue
            message = self._unread[0]
            if message[0] == pgoutput.BEGIN and pgoutput.commit_position(message) >= until:
                return
            if message[0] == pgoutput.RELATION:
                self._relations[pgoutput.relation_id(message)] = message
            is_inside = message[0] != pgoutput.COMMIT
            yield self._unread.popleft()

    def _await_message(self, asks: bool) -> None:
        assert self._stream
        if not self._receive() and not select.select([self._stream], [], [], _ASKING_INTERVAL)[0] and asks:
            self._report(wants_answer=True)

    def _receive(self) -> bool:
        """Take in one message if it has arrived, and tell whether it had."""
        assert self._stream
        pgconn = self._stream.pgconn
        size, data = pgconn.get_copy_data(1)
        if not size:
            pgconn.consume_input()
            size, data = pgconn.get_copy_data(1)
        if size < 0:
            raise _error_of(pgconn.get_result())
        if size and data[0] == _DATA:
            self._unread.append(bytes(data[_DATA_HEADER:]))
        elif size and data[0] == _KEEPALIVE:
            self._decoded, _, is_urgent = _keepalive(data)
            if is_urgent:  # without a timeout, only a server that is shutting down asks. It waits for this stream
                raise psycopg.OperationalError("the server is shutting down")
        return size > 0

    def _report(self, wants_answer: bool = False) -> None:
        assert self._stream
        pgconn = self._stream.pgconn
        pgconn.put_copy_data(_status(b"r", *[self._acknowledged] * 3, 0, wants_answer))
        while pgconn.flush():
            select.select([], [self._stream], [])

    def advance(self, position: int) -> None:
        self._acknowledged, self._has_told = position, False
        if self._stream:
            self._report()
        elif (state := self.state()) and state.is_intact:
            super().advance(position)
            self.when_free(self._start)

    def drop(self) -> None:
        self._stop()
        self._acknowledged = 0
        super().drop()

    def sockets(self) -> Sequence[int]:
        return [self._stream.pgconn.socket] if self._stream and not self._has_told else ()

    def has_news(self) -> bool:
        is_new = not self._has_told and self._look_ahead()
        self._has_told |= is_new
        return is_new

    def _look_ahead(self) -> bool:
        """Tell whether a change waits, or the stream has just ended. Old servers also send empty transactions."""
        unread = self._unread
        try:
            while self._stream and len(unread) < 2 and self._receive():
                if [message[0] for message in unread] == [pgoutput.BEGIN, pgoutput.COMMIT]:
                    unread.clear()
        except psycopg.Error:
            self._stop()
            return True
        return len(unread) > 1

    def is_usable(self) -> bool:
        self._look_ahead()
        return super().is_usable()

    def close(self) -> None:
        """The server saves a position that a stream has reported only now and then, but always one that SQL has set."""
        was_streaming = self._stream is not None
        self._stop()
        with suppress(psycopg.Error):
            if was_streaming and self._acknowledged:
                arguments = [self.name, lsn_text(self._acknowledged)]
                self.when_free(lambda: self.con.execute("SELECT pg_replication_slot_advance(%s, %s)", arguments))
        super().close()


def _error_of(result: pq.abc.PGresult | None) -> psycopg.Error:
    if not result or not (code := result.error_field(pq.DiagnosticField.SQLSTATE)):
        return psycopg.OperationalError("the server has ended the stream")
    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b""
    return psycopg.errors.lookup(code.decode())(message.decode(errors="replace"))
