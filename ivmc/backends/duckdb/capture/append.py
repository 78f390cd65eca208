"""`append` for a table that has only ever gained rows: the new ones are those past the last rowid, and no copy is kept.

The count shows a delete. So do the last rows, if a checkpoint has renumbered them and new rows make up the count. One
slice of the table is audited in rotation, for updates. Without a copy, such a change cannot be retracted, so it
rebuilds the readers. From then on the table has a snapshot, and `promise.py` finds its changes.

Rows of an open transaction get other rowids when it commits. The snapshot holds just those, until the next refresh.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ivmc.backends.duckdb.capture.base import Found
from ivmc.backends.duckdb.capture.chunks import CHUNK_BITS, Difference, is_committed
from ivmc.backends.duckdb.capture.log import Log
from ivmc.backends.duckdb.capture.promise import ROTATION, PromiseCapture
from ivmc.backends.duckdb.executor import Executor
from ivmc.sql.catalog import Objects
from ivmc.sql.template import plain

_CHUNK = 2**CHUNK_BITS
_CHEAP_ROWS = 2 * _CHUNK  # a smaller table always has a snapshot, which costs no more than checking its last rows


class _Look(NamedTuple):
    arrived: int  # the rows past the last rowid
    end: int  # the rowid after the last committed row
    has_uncommitted: bool
    problem: str  # why the earlier rows are not as they were


class AppendCapture(PromiseCapture):
    """Without a copy, the offset holds the rowid `end`, the number of rows before it, and a hash of the last ones."""

    @property
    def _has_copy(self) -> bool:
        return "end" not in self.offset

    def install(self, run: Executor) -> None:
        has_lost_rows = self.offset.get("has_lost_rows", False)
        [(end,)] = run.rows(f"SELECT coalesce(max(rowid) + 1, 0) FROM {self.table} WHERE {is_committed('rowid')}")
        [(rows,)] = run.rows(f"SELECT count(*) FROM {self.table}")
        if has_lost_rows or not self._is_large(rows):
            super().install(run)
            self.offset["has_lost_rows"] = has_lost_rows
            return
        self.offset.clear()
        run.rows(f"CREATE OR REPLACE TABLE {self.snapshot} AS {self._uncommitted}", self._purpose("no copy is kept"))
        sums = f"CREATE OR REPLACE TABLE {self.chunks} AS {self._chunk_sums(0, end)}"
        run.rows(sums, self._purpose("the checksum of each chunk"))
        [(committed,)] = run.rows(f"SELECT coalesce(sum(_rows), 0) FROM {self.chunks}")
        self.offset |= {"counted": committed, "holds_uncommitted": committed < rows}
        self._move_end(run, end)

    @property
    def _uncommitted(self) -> str:
        return f"{self.log.read(self.table)} WHERE NOT {is_committed('s.rowid')}"

    def _between_rowids(self, first: int, end: int) -> str:
        return f"({self._rows(f's.rowid >= {first} AND s.rowid < {end}')}) AS r"

    def _chunk_sums(self, first: int, end: int) -> str:
        sums = f"r._row >> {CHUNK_BITS} AS _chunk, count(*) AS _rows, {self.log.checksum()} AS _checksum"
        return f"SELECT {sums} FROM {self._between_rowids(first, end)} GROUP BY 1"

    def _last_rows(self, end: int) -> str:
        """Return a query for a hash of the last rows, with their rowids and marks."""
        return f"SELECT count(*), {self._sum('_checksum')} FROM {self._between_rowids(end - _CHUNK, end)}"

    def _move_end(self, run: Executor, end: int) -> None:
        [last_rows] = run.rows(self._last_rows(end), self._purpose("sum up its last rows"))
        self.offset |= {"end": end, "last_rows": list(last_rows)}

    def _look(self, run: Executor, first: int, after: int) -> _Look:
        """Count the new rows, and check the old ones: their number, the last ones, and the chunks in this range."""
        end, committed = self.offset["end"], is_committed("rowid")
        audited = self._between_rowids(first * _CHUNK, min(after * _CHUNK, end))
        queries = (
            f"SELECT count(*), 0 FROM {self.table}",
            f"SELECT count(*), count(*) FILTER ({committed}) FROM {self.table} WHERE rowid >= {end}",
            f"SELECT max(rowid) FILTER ({committed}) + 1, 0 FROM {self.table} WHERE rowid >= {end}",
            self._last_rows(end),
            f"SELECT count(*), {self.log.checksum()} FROM {audited}",
            f"SELECT coalesce(sum(_rows), 0), coalesce(sum(_checksum), 0) FROM {self.chunks} "
            f"WHERE _chunk >= {first} AND _chunk < {after}",
        )
        numbered = "\nUNION ALL ".join(f"SELECT {i}, * FROM ({query})" for i, query in enumerate(queries))
        answers = [list(row[1:]) for row in sorted(run.rows(numbered, self._purpose("what arrived, and what stayed")))]
        (rows, _), (arrived, arrived_committed), (new_end, _), last_rows, now, stored = answers
        problem = ""
        if rows - arrived != self.offset["counted"]:
            problem = f"rows of {self.label} were deleted, and no snapshot was kept"
        elif last_rows != self.offset["last_rows"]:  # new rows may have taken the places of deleted ones
            is_update = not arrived and last_rows[0] == self.offset["last_rows"][0]
            unclear = f"rows of {self.label} were deleted, or updated against the promise, and no snapshot was kept"
            problem = self.breach if is_update else unclear
        elif now != stored:
            problem = self.breach if now[0] == stored[0] else f"a checkpoint has moved the rows of {self.label}"
        return _Look(arrived, new_end or end, arrived_committed < arrived, problem)

    def find(self, run: Executor, objects: Objects, budget: float | None) -> Found:
        if self._has_copy:
            return self._find_by_copy(run, objects, budget)
        self.notice_replacement(objects)
        chunks, first = math.ceil(self.offset["end"] / _CHUNK), self.offset.get("audited", 0)
        after = first + math.ceil(chunks / ROTATION)
        first, after = (0, chunks) if self.offset.pop("is_suspect", False) else (first, after)
        self.offset["audited"] = after if after < chunks else 0
        look = self._look(run, first, after)
        if look.problem:
            self.offset["has_lost_rows"] = True
            return Found(look.problem, look.problem == self.breach, is_behind=True)
        self._take_in(run, look)
        return Found()

    def _take_in(self, run: Executor, look: _Look) -> None:
        end, holds_uncommitted = self.offset["end"], self.offset["holds_uncommitted"]
        if look.arrived or holds_uncommitted:
            run.run(self.log.append(self._arrivals()))
        if look.has_uncommitted or holds_uncommitted:
            run.rows(f"DELETE FROM {self.snapshot}", self._purpose("keep the rows that are not committed"))
            run.rows(f"INSERT INTO {self.snapshot} {self._uncommitted}")
            self.offset["holds_uncommitted"] = look.has_uncommitted
        if look.end > end:
            sums = f"INSERT INTO {self.chunks} {self._chunk_sums(end, look.end)} RETURNING _rows"
            added = run.run(plain(sums, self._purpose("and their checksums"))) or ()
            self.offset["counted"] += sum(rows for (rows,) in added)
            self._move_end(run, look.end)

    def _arrivals(self) -> str:
        """Return a query for the new rows, with weights, less those that were logged before they were committed."""
        rows = f"{self.log.read(self.table, '1 AS _weight')} WHERE s.rowid >= {self.offset['end']}"
        logged = f"SELECT {self.log.names('-1')} FROM {self.snapshot}"
        return self.log.consolidated(f"{rows} UNION ALL {logged}") if self.offset["holds_uncommitted"] else rows

    def _find_by_copy(self, run: Executor, objects: Objects, budget: float | None) -> Found:
        """Give the snapshot up once the table has grown. That ends its audit, so it is compared in full."""
        found = super().find(run, objects, budget)
        self.offset["has_lost_rows"] = self.offset.get("has_lost_rows") or found.has_broken_promise
        if found.lost or self.offset["has_lost_rows"] or not self._is_large(run.count(self.snapshot)):
            return found
        before = self.fingerprint(run, self.log)
        self.install(run)
        return found if before == self.fingerprint(run, self.log) else Found(self.breach, has_broken_promise=True)

    def _is_large(self, rows: int) -> bool:
        """A checkpoint can renumber an attached table during a refresh, which only a snapshot can follow.

        Nor could a purge under a frozen view be told from other deletes without one.
        """
        return rows >= _CHEAP_ROWS and self.source["kind"] != "attached" and not self.details.get("is_purged")

    def scan(self, run: Executor) -> list[Difference]:
        found = super().scan(run)
        has_shrunk = any(one.growth < 0 and one.chunk <= self.offset["last"] for one in found)
        self.offset["has_lost_rows"] = self.offset.get("has_lost_rows") or has_shrunk
        return found

    def count_unlogged(self, run: Executor) -> int | None:
        if self._has_copy:
            return super().count_unlogged(run)
        look = self._look(run, 0, 0)
        if look.problem:
            return None
        return run.count(f"({self._arrivals()})") if self.offset["holds_uncommitted"] else look.arrived

    def fingerprint(self, run: Executor, columns: Log) -> dict[str, object]:
        if self._has_copy:
            return super().fingerprint(run, columns)
        if columns.fields != self.log.fields:  # only a capture that has just been installed is asked for other columns
            return {"rows": run.rows(columns.totals(f"({columns.read(self.table)})"))}
        parts = f"SELECT _rows, _checksum FROM {self.chunks} UNION ALL {self.log.totals(self.snapshot)}"
        return {"rows": run.rows(f"SELECT sum(_rows), sum(_checksum) FROM ({parts})")}
