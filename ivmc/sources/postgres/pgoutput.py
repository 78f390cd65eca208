"""Decodes the messages of `pgoutput`, version 1, as PostgreSQL's manual gives them under "Logical Replication Message
Formats". The plugin sends whole transactions, in the order of their commits, and none that was rolled back.
"""

from __future__ import annotations

from struct import Struct
from typing import Literal, NamedTuple, TypeAlias

BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BCRIUDT"
UNCHANGED: Literal[False] = False  # stands for a large value that an update has left alone, and so omits

Value: TypeAlias = bytes | Literal[False] | None

_NEW, _TEXT, _NULL = b"Ntn"
_int16, _int32, _int64 = (Struct(f">{code}").unpack_from for code in "HIQ")
_type = Struct(">Ii").unpack_from


class Attribute(NamedTuple):
    is_key: bool
    oid: int
    modifier: int


class Relation(NamedTuple):
    """How a table's rows are laid out in the messages that follow."""

    is_full: bool  # its replica identity is the whole row
    attributes: dict[str, Attribute]  # in the order of a row's values


def commit_position(begin: bytes) -> int:
    """Return where in the log the transaction's commit starts."""
    return int(_int64(begin, 1)[0])


def relation_id(message: bytes) -> int:
    return int(_int32(message, 1)[0])


def relation(message: bytes) -> Relation:
    at = message.index(0, message.index(0, 5) + 1) + 1  # past its schema and its name
    is_full, (count,) = message[at] == ord("f"), _int16(message, at + 1)
    at += 3
    attributes = {}
    for _ in range(count):
        end = message.index(0, at + 1)
        attributes[message[at + 1 : end].decode()] = Attribute(bool(message[at] & 1), *_type(message, end + 1))
        at = end + 9
    return Relation(is_full, attributes)


def truncated(message: bytes) -> list[int]:
    return [_int32(message, 6 + 4 * i)[0] for i in range(_int32(message, 1)[0])]


def rows(message: bytes) -> tuple[list[Value] | None, list[Value] | None]:
    """Return the old and the new row of an insert, an update or a delete.

    An old row may hold only the key, and an update that keeps the key may have none.
    """
    first, at = _row(message, 6)
    if message[5] == _NEW:
        return None, first
    return first, _row(message, at + 1)[0] if message[0] == UPDATE else None


def _row(message: bytes, at: int) -> tuple[list[Value], int]:
    (count,) = _int16(message, at)
    at += 2
    values: list[Value] = []
    for _ in range(count):
        form = message[at]
        if form == _TEXT:
            start = at + 5
            at = start + _int32(message, at + 1)[0]
            values.append(message[start:at])
        else:
            at += 1
            values.append(None if form == _NULL else UNCHANGED)
    return values, at
