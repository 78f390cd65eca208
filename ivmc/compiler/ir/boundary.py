"""Describes the boundary between a view's frozen and open rows. These records are stored in the catalog as JSON.

A boundary is the value, as text, of each part of the predicate that reads the clock. Statements read it from variables.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Literal, TypedDict

# The boundary that a view's state is kept for, the one that it moves to, and that of its list of open files.
Role = Literal["boundary", "next_boundary", "file_boundary"]

NOW = "_ivmc_now"  # holds the instant from which the next boundary is computed
PURGED_FILES = "_ivmc_purged_files"  # a JSON list: the greatest age in the open files that each source has lost
REACHED = "_ivmc_reached"  # the greatest age of the noted oldest rows that a purge has removed
SUSPECTS = "_ivmc_suspects"
# The ages that are taken for purged when they are about to freeze, beyond those for which a source shows it: none,
# those that have vanished from the view, or also the oldest that is left, which may have lost some rows.
Suspects = Literal["none", "vanished", "oldest"]


class Frozen(TypedDict):
    """This is the part of a view's state that says which rows are frozen."""

    range: str  # the predicate as it was bound: SQL over the view's columns, and one column for each of the `types`
    types: list[str]
    age: str  # the value by which rows freeze, in the same SQL
    boundary: list[str]
    rows: int
    oldest: dict[str, str]  # by variable: the count and the time of each source's oldest open rows


class FileAges(TypedDict):
    """This SQL tells whether a file holds only rows of the frozen range. A row `s` has the `fields` as c0, c1, …"""

    view: str  # the key of the only view that reads the source
    fields: list[str]
    is_open: str  # a condition on a row
    summary: list[str]  # aggregates over a file's open rows. The first is their greatest age
    is_frozen: str  # a condition on the list `summary`, which holds those aggregates as text
    age_type: str


def variable(role: Role, position: int) -> str:
    return f"_ivmc_{role}_{position}"


def variables(role: Role, boundary: Sequence[str]) -> dict[str, str]:
    return {variable(role, position): value for position, value in enumerate(boundary)}


def purge_variables(ages_of_files: Sequence[str], suspects: Suspects) -> dict[str, str]:
    """The files that a purge has removed show just how far it has come."""
    return {PURGED_FILES: json.dumps(ages_of_files), SUSPECTS: "vanished" if ages_of_files else suspects}
