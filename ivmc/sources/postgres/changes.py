"""Turns the stream's messages into net changes, a bounded number at a time."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ivmc.sources.postgres import pgoutput
from ivmc.sources.postgres.parts import Part, spool
from ivmc.sources.postgres.pgoutput import UNCHANGED, Relation, Value
from ivmc.sources.postgres.tables import Table

# Changes are spooled once so many, or messages of so many bytes, are held in memory.
MOST_CHANGES, _MOST_BYTES = 200_000, 32 * 2**20

Row = tuple[Value, ...]


class _Change(NamedTuple):
    weight: int
    row: Row
    stored_key: Row = ()  # of the stored row that has the values which are UNCHANGED here


class _Net:
    """The net changes to one table."""

    def __init__(self, source: str, table: Table) -> None:
        self.source, self.table = source, table
        names = [column.name for column in table.columns]
        self._key = [*map(names.index, table.key)]
        self._by_key: dict[Row, _Change] = {}
        self._weights = Counter[Row]()

    def positions(self, relation: Relation) -> list[int] | None:
        """Find the table's columns in a relation's rows. Return None if the table was altered at that time."""
        attributes = relation.attributes
        for column in self.table.columns:
            if column.name not in attributes or attributes[column.name][1:] != (column.oid, column.modifier):
                return None
        key = {name for name, attribute in attributes.items() if attribute.is_key}
        if not relation.is_full and (not key or key != {*self.table.key}):
            return None
        return [list(attributes).index(column.name) for column in self.table.columns]

    def add(self, old: Row | None, new: Row | None) -> None:
        if old and new and UNCHANGED in new:  # such a value is not NULL, so a NULL here means that `old` is only a key
            new = tuple(a if b is UNCHANGED and a is not None else b for a, b in zip(old, new, strict=True))
        if not self._key:
            self._weights.update([new] if new else ())
            self._weights.subtract([old] if old else ())
            return
        change = new and _Change(1, new)
        if new and UNCHANGED in new:
            change = self._completed(new, self._key_of(old or new))
        if old:
            self._by_key[self._key_of(old)] = _Change(-1, old)
        if change:
            self._by_key[self._key_of(change.row)] = change

    def _key_of(self, row: Row) -> Row:
        return tuple([row[position] for position in self._key])

    def _completed(self, row: Row, key: Row) -> _Change:
        """Take the omitted values from an earlier change to the row, or else note where they are stored."""
        if not (earlier := self._by_key.get(key)):
            return _Change(1, row, key)
        values = tuple(a if b is UNCHANGED else b for a, b in zip(earlier.row, row, strict=True))
        return _Change(1, values, earlier.stored_key)

    def spool(self, new_file: Callable[[], Path]) -> Iterator[Part]:
        changes = [*self._by_key.values(), *(_Change(n, row) for row, n in self._weights.items() if n)]
        self._by_key, self._weights = {}, Counter()
        kept = sorted({position for change in changes if change.stored_key for position in _kept(change)})
        no_key = (None,) * len(self._key)

        def line(change: _Change) -> Sequence[Value]:
            tail = (*(change.stored_key or no_key), str(_kept(change)).encode()) if kept else ()
            return b"%d" % change.weight, *change.row, *tail

        if changes:
            yield spool(self.source, self.table, [*map(line, changes)], kept, new_file)


def _kept(change: _Change) -> list[int]:
    return [position for position, value in enumerate(change.row) if value is UNCHANGED]


class Reader:
    """Reads the changes to some tables. It notes those whose messages cannot be applied, and so need a new copy."""

    def __init__(self, tables: Mapping[str, Table], new_file: Callable[[], Path]) -> None:
        self.untrusted: set[str] = set()
        self._nets, self._new_file = [_Net(source, table) for source, table in tables.items()], new_file
        self._by_relation = defaultdict[int, list[_Net]](list)  # a partition's changes come under its own id
        for net in self._nets:
            for oid in net.table.signature["files"]:
                self._by_relation[int(oid)].append(net)
        self._targets: dict[int, list[tuple[_Net, list[int]]]] = {}

    def read(self, messages: Iterable[bytes], since: int, until: int) -> list[Part]:
        """Take in the transactions whose commits start at or after `since`, and before `until`."""
        parts, is_wanted, count, size = list[Part](), False, 0, 0
        for message in messages:
            form = message[0]
            if form in (pgoutput.INSERT, pgoutput.UPDATE, pgoutput.DELETE) and is_wanted:
                self._add(message)
                count, size = count + 1, size + len(message)
                if size > _MOST_BYTES or not count % MOST_CHANGES:
                    parts, size = parts + self._spool(), 0
                    logging.getLogger("ivmc").info("reading changes from PostgreSQL: %s", f"{count:,}")
            elif form == pgoutput.BEGIN:
                is_wanted = since <= pgoutput.commit_position(message) < until
            elif form == pgoutput.RELATION:
                self._lay_out(pgoutput.relation_id(message), pgoutput.relation(message))
            elif form == pgoutput.TRUNCATE and is_wanted:
                nets = (net for oid in pgoutput.truncated(message) for net in self._by_relation[oid])
                self.untrusted.update(net.source for net in nets)
        return parts + self._spool()

    def _lay_out(self, oid: int, relation: Relation) -> None:
        self._targets[oid] = [(net, net.positions(relation) or []) for net in self._by_relation[oid]]

    def _add(self, message: bytes) -> None:
        if not (targets := self._targets[pgoutput.relation_id(message)]):
            return
        old, new = pgoutput.rows(message)
        for net, positions in targets:
            if positions:
                before = tuple([old[position] for position in positions]) if old else None
                net.add(before, tuple([new[position] for position in positions]) if new else None)
            else:
                self.untrusted.add(net.source)

    def _spool(self) -> list[Part]:
        return [part for net in self._nets for part in net.spool(self._new_file)]
