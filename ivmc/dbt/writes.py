"""Tracks whether dbt may have written to the database, so that what one model has found out serves the next."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any

import duckdb


@dataclass
class Quiet:
    """This holds what is known for as long as dbt writes nothing."""

    is_over: bool = False
    captured: set[str] = field(default_factory=set)  # the sources whose logs have all their changes
    catalog_rows: dict[str, list[Any]] = field(default_factory=dict)  # the macros and types, as `Session` keeps them

    def __contains__(self, source: object) -> bool:
        """Ask this after the transaction has begun, since it does not see a write that starts later."""
        return not self.is_over and source in self.captured


class Writes:
    """A thread counts as a writer from its first write to the end of its node, by when it has committed."""

    def __init__(self) -> None:
        self._lock, self._writers, self._harmless = threading.Lock(), set[int](), set[int]()
        self._quiet: dict[str, Quiet] = {}  # by database

    def quiet(self, database: str) -> Quiet:
        with self._lock:
            return Quiet(is_over=True) if self._writers else self._quiet.setdefault(database, Quiet())

    def begin(self) -> None:
        with self._lock:
            self._writers.add(threading.get_ident())
            while self._quiet:
                self._quiet.popitem()[1].is_over = True

    def trust(self) -> None:
        """Note that, to the end of its node, this thread only defines a view."""
        self._harmless.add(threading.get_ident())

    def before_statement(self, sql: str) -> None:
        if threading.get_ident() not in self._harmless | self._writers and not _only_reads(sql):
            self.begin()

    def end(self) -> None:
        with self._lock:
            self._writers.discard(threading.get_ident())
            self._harmless.discard(threading.get_ident())


def _only_reads(sql: str) -> bool:
    try:
        return all(statement.type == duckdb.StatementType.SELECT for statement in duckdb.extract_statements(sql))
    except duckdb.Error:
        return False
