"""Connects to PostgreSQL, with bounded waits and with settings under which every value has one exact spelling."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from select import select as wait_for
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ivmc.errors import Error

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

OLDEST_VERSION = 13
LOCK_SECONDS = 30
# With these, a server that is down or cut off is noticed within half a minute. A connection string may override them.
_PATIENCE = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
    "fallback_application_name": "ivmc",
}
_SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "row_security": "off",  # so that a policy fails the copy rather than thin it out: the stream has every row
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "lock_timeout": f"{LOCK_SECONDS}s",
    "synchronous_commit": "local",
    "jit": "off",
}
# Not every version has these.
_NO_TIMEOUTS = (
    "SELECT set_config(name, '0', false) FROM unnest('{idle_session_timeout, transaction_timeout}'::text[]) name"
)
_NO_TIMEOUTS += " WHERE current_setting(name, true) IS NOT NULL"
# This finds a password that libpq would take for part of a host or a port, as it does with other drivers' strings.
_PASSWORD = re.compile(r"(?i)(password|pwd)\s*=|://[^/@]*:[^@?]*@")


class PostgresError(Error):
    """A server cannot be reached, or has refused something that all its tables need."""


class TableError(Error):
    """One table cannot be replicated. The server's other tables still can be."""


@cache
def check_connection_string(text: str) -> None:
    """Refuse a string that is malformed or holds a secret. No message quotes it, since it may."""
    try:
        parameters = conninfo_to_dict(text)
    except psycopg.Error:
        example = "'host=db dbname=shop user=ivmc', 'postgresql://ivmc@db/shop' or 'service=shop'"
        raise Error(f"the option postgres is not a connection string of libpq, such as {example}") from None
    if _PASSWORD.search(text) or any(name.endswith(("password", "secret", "client_key")) for name in parameters):
        raise Error(
            "the connection string has a password, which would be stored in the database. "
            "Leave it out, and put it in ~/.pgpass, a service file or the environment's PGPASSWORD"
        )


def connect(connection_string: str, **parameters: str) -> Connection:
    defaults = _PATIENCE | ({} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": "10"})
    given: dict[str, Any] = {**defaults, **conninfo_to_dict(connection_string), **parameters, "client_encoding": "UTF8"}
    # A connection for replication takes no parameters, so values are merged into statements on the client.
    con = psycopg.connect(autocommit=True, cursor_factory=psycopg.ClientCursor, **given)
    try:
        if con.info.server_version < OLDEST_VERSION * 10_000:
            raise PostgresError(f"{named(connection_string)} is older than version {OLDEST_VERSION}; upgrade it")
        con.execute("; ".join([*(f"SET {name} = '{value}'" for name, value in _SETTINGS.items()), _NO_TIMEOUTS]))
    except BaseException:
        con.close()
        raise
    return con


def is_usable(con: Connection) -> bool:
    """A server that has ended a connection, or has failed its keepalives, leaves something to read on it."""
    with suppress(psycopg.Error):
        if con.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            return not wait_for([con], [], [], 0)[0] or bool(con.execute("SELECT").fetchall())
    return False


def select(con: Connection, query: str, *arguments: object) -> list[Any]:
    """Run a query. If it recurs, psycopg prepares it; and as it has no parameters, the server then keeps its plan."""
    text = psycopg.ClientCursor(con).mogrify(query, arguments) if arguments else query
    return psycopg.Cursor(con).execute(text).fetchall()


def value(con: Connection, query: str, *arguments: object) -> Any:
    rows = select(con, query, *arguments)
    return rows[0][0] if rows else None


def named(connection_string: str) -> str:
    return f"PostgreSQL ({connection_string})" if connection_string else "PostgreSQL"


def message(error: psycopg.Error) -> str:
    return error.diag.message_primary or " ".join(str(error).split())


@contextmanager
def reporting(connection_string: str) -> Iterator[None]:
    """Raise the client's errors as `PostgresError`."""
    try:
        yield
    except psycopg.errors.LockNotAvailable as error:
        raise PostgresError(
            f"{named(connection_string)}: gave up after waiting {LOCK_SECONDS} s for a lock or an open transaction. "
            "Try again when that has ended; pg_stat_activity shows it"
        ) from error
    except psycopg.Error as error:
        raise PostgresError(f"{named(connection_string)}: {message(error)}") from error


def identity(con: Connection) -> tuple[Any, ...]:
    """Return a value that two connections share only if they reach one database of one server, as one role."""
    query = "SELECT pg_postmaster_start_time(), pg_is_in_recovery(), current_setting('port')"
    return *con.execute(query).fetchall(), con.info.dbname, con.info.user
