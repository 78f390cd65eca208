"""What the commit log records, as JSON. docs/internals/format.md describes it."""

from __future__ import annotations

from typing import TypedDict

from ivmc.backends.spark.cluster import Written
from ivmc.backends.spark.folder import BOOKKEEPING
from ivmc.compiler.plan.operators import Operator
from ivmc.project.viewfile import Kind
from ivmc.runtime.records import DeclaredSink, DeclaredSource, Run, State, View
from ivmc.sources.base import Position

DAMAGED = "damaged"  # in place of the token of a table whose log has to be replaced


class TableSnapshot(TypedDict):
    """One of ivmc's tables, as a step left it."""

    token: str  # changes with its files
    rows: int
    bytes: int


class Change(TypedDict):
    """The commit that brings a table up to the commit log."""

    before: str  # the token of the version that it applies to, or DAMAGED
    after: str
    fields: dict[str, str]  # the DuckDB type of each column
    added: list[Written]
    removed: list[str]


class Object(TypedDict):
    """A plain view, a macro, a type or a schema that a view file has defined."""

    creates: Kind
    path: list[str]
    sql: str
    query: str


class CatalogTable(TypedDict):
    """A Delta table that queries name by way of Spark's catalog."""

    path: list[str]  # as the queries have it
    name: list[str]  # in full, so that it does not depend on a session's current database


class Mark(TypedDict):
    """The version that a view's table had from one step on."""

    step: int
    position: Position


class StoredView(View):
    folder: str  # of its Delta table
    operators: list[Operator]


class StoredState(State):
    positions: dict[str, Position]  # by source
    tables: dict[str, TableSnapshot]  # by folder: the view's own, and those of its state
    marks: list[Mark]  # back to the earliest cursor of a consumer; empty if it has none
    history: list[Run]


class Consumer(TypedDict):
    view: str
    name: str
    cursor: int | None
    is_newcomer: bool


class Contents(TypedDict):
    format: int
    step: int
    objects: list[Object]  # each after those that it uses
    catalog_tables: list[CatalogTable]
    declared: dict[str, DeclaredSource]  # by key. Each is also a plain view among the objects
    views: dict[str, StoredView]  # by key, parents first
    states: dict[str, StoredState]
    consumers: list[Consumer]
    sinks: dict[str, DeclaredSink]  # by key
    changes: dict[str, Change]  # of the latest step, by folder
    dropped: list[str]  # the folders of the tables that it dropped


def frozen_folder(key: str) -> str:
    return f"{BOOKKEEPING}/{key}.frozen"


def marks_since(state: StoredState, step: int) -> list[Mark]:
    """Return the mark of the version that a view's table had at a step, and all later marks."""
    first = max(index for index, mark in enumerate(state["marks"]) if mark["step"] <= step)
    return state["marks"][first:]
