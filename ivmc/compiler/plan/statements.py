"""The actions that a plan consists of. A backend prints each in its own SQL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ivmc.compiler.delta.zset import Table, ZSet
from ivmc.compiler.ir.scalars import Column, Scalar


@dataclass(frozen=True)
class Create:
    """Create a table, replacing any that has its name."""

    purpose: str
    table: Table
    rows: ZSet


@dataclass(frozen=True)
class Append:
    purpose: str
    table: Table
    rows: ZSet


@dataclass(frozen=True)
class Remove:
    purpose: str
    table: Table
    handles: ZSet


@dataclass(frozen=True)
class Take:
    """Move the stored rows that match some keys into a temporary table, in one pass."""

    purpose: str
    table: Table
    state: Table
    searches: Sequence[ZSet]  # each selects the state's columns, and filters it by conditions and members only


@dataclass(frozen=True)
class ApplyDelta:
    """Add a consolidated delta to a table that stores duplicates as separate rows."""

    purpose: str
    table: Table
    added: ZSet
    removed: ZSet
    candidates: ZSet  # rows of the table with their handles: at least those that are removed
    has_duplicates: bool  # whether a row can be stored more than once


@dataclass(frozen=True)
class ReplaceGroups:
    """Replace each group's STORED_ROW if the group is alive, and otherwise remove it."""

    purpose: str
    table: Table
    groups: ZSet
    keys: tuple[Column, ...]
    count: Column  # the number of a group's rows; a negative one shows that the state is damaged
    alive: Scalar
    is_large: bool  # whether the table is expected to have many rows
    has_spellings: bool  # whether a value can change to an equal one, as 0.0 can to -0.0
    are_taken: bool = False  # whether the stored rows have left the table already


@dataclass(frozen=True)
class Assign:
    """Store the one value of a query in a variable."""

    purpose: str
    variable: str
    value: ZSet


@dataclass(frozen=True)
class Query:
    purpose: str
    rows: ZSet


Action: TypeAlias = Create | Append | Remove | Take | ApplyDelta | ReplaceGroups | Assign | Query
