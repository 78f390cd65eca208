"""`diff` for a table: one pass of checksums finds the chunks of rowids that differ, and only those are compared.

The snapshot holds each row with the rowid that it had. A chunk's count and checksum always describe the snapshot's
rows, so a chunk whose rows in the table give the same is unchanged. Rows are logged by their contents, so those that a
checkpoint has only renumbered cancel.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple

from ivmc.backends.duckdb.capture.base import Found, Suspendable
from ivmc.backends.duckdb.capture.log import SNAPSHOT
from ivmc.backends.duckdb.capture.table import TableCapture
from ivmc.backends.duckdb.executor import Executor
from ivmc.sql import checks
from ivmc.sql.catalog import Objects
from ivmc.sql.quoting import literal, own
from ivmc.sql.template import Statement, plain

CHUNK_BITS = 13
MANY = -1  # in place of a chunk: a run of them that is summed up as one, such as all before the recent ones
UNCOMMITTED = 2**40  # from this chunk on lie the rows that the open transaction has inserted

_RECENT = 16  # chunks; most corrections are to the latest rows
_SMALL_TABLE = 8  # chunks; summing so many takes less time than planning the search for those that differ
_FEW_CHUNKS = 80  # a second statement would cost more than summing each of these
_MOST_SPANS = 8  # ranges of rowids in one condition
_FEW_ROWS = 200_000  # so many are always compared
_FEW_KEYS = 50  # changed rows; DuckDB skips blocks by each of so many keys of a join, and needs no ranges
_FEW_CHUNK_PAIRS = 50_000  # changed chunks times stored ones; trying so many is cheaper than planning a join
_SECONDS_PER_COMPARED, _SECONDS_PER_CHANGED = 120e-9, 300e-9


class Difference(NamedTuple):
    """The difference between a chunk of the table and what is stored for it."""

    chunk: int
    growth: int
    shift: int  # the XOR of the two sums
    rows: int  # the rows that comparing the chunk would read


class ChunksCapture(TableCapture, Suspendable):
    """The offset holds the last chunk, the first that changed lately, the time of one pass, and the chunks' totals."""

    _totals: list[int] | None = None  # of the table, if this transaction has asked for them
    scanned: ClassVar[str] = "_checksum"  # the sum that each refresh compares
    suffixes = (SNAPSHOT, "chunks")

    @property
    def chunks(self) -> str:
        return own(self.tables[1])

    # What is known of each row

    def marks(self) -> dict[str, str]:
        """Return the snapshot's own columns beside `_row`, each with its value for a row `s` of the table."""
        return {}

    def sums(self) -> dict[str, str]:
        """Return the sums that are stored for a chunk, each with the hash of a row `r` that goes into it."""
        return {"_checksum": self.log.sql["hash"]}

    def _rows(self, where: str = "") -> str:
        """Select the table's rows as the snapshot would hold them."""
        marks = (f"{value} AS {name}" for name, value in self.marks().items())
        return self.log.read(self.table, "s.rowid AS _row", *marks) + (where and f" WHERE {where}")

    def _sum(self, name: str) -> str:
        """Return SQL for a sum. It hashes the rowid too, so that swapped values show and equal rows do not cancel."""
        if not (hashed := self.sums()[name]):
            return "CAST(0 AS UBIGINT)"
        return f"coalesce(bit_xor(hash(hash({hashed}, r._row))), 0)"

    def _summed(self, rows: str, count: str = "count(*)") -> str:
        sums = ", ".join(f"{self._sum(name)} AS {name}" for name in self.sums())
        chunk = f"r._row >> {CHUNK_BITS} AS _chunk"
        return f"SELECT {chunk}, CAST({count} AS BIGINT) AS _rows, {sums}\nFROM {rows} AS r GROUP BY 1"

    # Installing

    def setup(self) -> list[Statement]:
        snapshot = f"CREATE OR REPLACE TABLE {self.snapshot} AS\n{self._rows()}"
        chunks = f"CREATE OR REPLACE TABLE {self.chunks} AS\n{self._summed(self.snapshot)}"
        return [
            plain(snapshot, self._purpose("a snapshot of the columns that views read")),
            plain(chunks, self._purpose("the checksum of each chunk")),
        ]

    def install(self, run: Executor) -> None:
        super().install(run)
        [(last, *totals)] = run.rows(
            f"SELECT max(_chunk) FILTER (_chunk < {UNCOMMITTED}), sum(_rows), bit_xor(_checksum) FROM {self.chunks}"
        )
        self.offset |= {"last": last or 0, "hot": last or 0, "totals": [total or 0 for total in totals]}
        self.scan(run)

    # Finding the chunks that differ

    def checksum_query(self) -> str:
        if self.offset["last"] >= _SMALL_TABLE or self.source["kind"] == "attached":
            return ""
        return f"SELECT count(*), {self._sum('_checksum')} FROM ({self._rows()}) AS r"

    def is_unchanged(self, checksum: Sequence[int]) -> bool:
        self._totals = list(checksum)
        return self._totals == self.offset.get("totals") and not self.offset.get("is_suspect")

    def differing(self, name: str, first: object = 0, end: object = None, with_head: bool = False) -> str:
        """Return a query for the Differences in one sum, among the chunks from `first` and before `end`."""
        rows, chunks = self._between(first, end)
        sums = f"count(*) AS _rows, {self._sum(name)} AS _sum"
        now = f"SELECT r._row >> {CHUNK_BITS} AS _chunk, {sums} FROM {rows} GROUP BY 1"
        stored = f"SELECT _chunk, _rows, {name} AS _sum FROM {chunks}"
        if with_head:
            head_now, head_stored = self._as_one(name, None, first)
            now, stored = f"{now}\n    UNION ALL {head_now}", f"{stored}\n    UNION ALL {head_stored}"
        return f"""SELECT _chunk, CAST(sum(_rows * _sign) AS BIGINT) AS _growth,
    bit_xor(_sum) AS _shift, max(_rows) AS _compared
FROM (SELECT *, 1 AS _sign FROM (
    {now}
) UNION ALL SELECT *, -1 FROM (
    {stored}
)) GROUP BY _chunk HAVING _growth <> 0 OR _shift <> 0"""

    def _between(self, first: object, end: object) -> tuple[str, str]:
        """Return FROM clauses for the table's rows `r` in these chunks, and for their sums. None is an open end."""
        ends = [(test, chunk) for test, chunk in ((">=", first), ("<", end)) if chunk is not None]
        rows = self._rows(" AND ".join(f"s.rowid {test} {chunk} * {2**CHUNK_BITS}" for test, chunk in ends))
        return f"({rows}) AS r", f"{self.chunks} WHERE {' AND '.join(f'_chunk {test} {chunk}' for test, chunk in ends)}"

    def _as_one(self, name: str, first: object, end: object) -> tuple[str, str]:
        """Return two queries that sum up many chunks as MANY: from the table, and from what is stored.

        A count alone would miss the rows that a checkpoint moves between those chunks, so their chunks are added up.
        """
        (rows, chunks), total = self._between(first, end), "CAST(sum({}) AS UBIGINT)".format
        now, stored = self._sum(name), f"bit_xor({name})"
        if not self.sums()[name]:
            now, stored = total(f"r._row >> {CHUNK_BITS}"), total("_chunk * _rows")
        return (
            f"SELECT {MANY}, count(*), {now} FROM {rows}",
            f"SELECT {MANY}, CAST(sum(_rows) AS BIGINT), {stored} FROM {chunks}",
        )

    def audit(self, run: Executor, first: int, end: int) -> list[int]:
        """List the chunks in this range that differ in any captured column."""
        both = "\nUNION ALL ".join(self._as_one("_checksum", first, end))
        totals = run.rows(both, self._purpose("audit some chunks"))
        if totals[0] == totals[1]:
            return []
        query = self.differing("_checksum", first, end)
        return [one.chunk for one in self._differences(run, query, "the audited chunks that differ")]

    def _differences(self, run: Executor, query: str, purpose: str) -> list[Difference]:
        return [Difference(*row) for row in run.rows(query, self._purpose(purpose))]

    def scan(self, run: Executor) -> list[Difference]:
        """Find the chunks that differ. Summing by chunk costs double, so older ones are first summed as one."""
        last, start = self.offset["last"], time.perf_counter()
        first = 0 if last < _FEW_CHUNKS else min(self.offset["hot"], last - _RECENT)
        query = self.differing(self.scanned, first, with_head=first > 0)
        found = self._differences(run, query, "the recent chunks that differ, and whether any other does")
        self.offset["seconds"] = round(min(time.perf_counter() - start, 1.5 * self.offset.get("seconds", 1e9)), 5)
        if any(one.chunk == MANY for one in found):
            older = self._differences(run, self.differing(self.scanned, 0, first), "the older chunks that differ")
            found = [*older, *(one for one in found if one.chunk != MANY)]
        chunks = [one.chunk for one in found if one.chunk < UNCOMMITTED]
        self.offset["last"] = max([self.offset["last"], *chunks])
        self.offset["hot"] = min(chunks, default=self.offset["last"]) if len(chunks) > _RECENT else self.offset["last"]
        return found

    # Comparing them

    def compare(self, where: str, name: str = "moved") -> Statement:
        """Make a table of the rowids whose row differs, with both rows. In `where`, `{0}` stands for the rowid."""
        stored, hashed = [*self.log.sql["names"], *self.marks()], f"{self.sums()['_checksum']} AS _hash"
        sides = (
            f"SELECT *, {hashed} FROM ({self._rows(where.format('s.rowid'))}) AS r",
            f"SELECT *, {hashed} FROM {self.snapshot} AS r WHERE {where.format('r._row')}",
        )
        items = (f"{side}.{column} AS {side}{i}" for side in "no" for i, column in enumerate(stored))
        sql = f"""SELECT {", ".join(["coalesce(n._row, o._row) AS _row", "n._hash AS _new", "o._hash AS _old", *items])}
FROM ({sides[0]}) AS n
FULL JOIN ({sides[1]}) AS o ON n._row = o._row
WHERE n._hash IS DISTINCT FROM o._hash"""
        return plain(sql, self._purpose("the rows that differ from the snapshot"), makes=self._scratch(name))

    def _side(self, moved: str, side: str, *more: str) -> str:
        """Select the new or the old rows that `compare` has found, in the snapshot's columns."""
        items = [f"{side}{i} AS {name}" for i, name in enumerate([*self.log.sql["names"], *self.marks()])]
        present = "_new" if side == "n" else "_old"
        return f"SELECT {', '.join([*items, '_row', *more])} FROM {moved} WHERE {present} IS NOT NULL"

    def _signed(self, moved: str) -> str:
        return f"{self._side(moved, 'n', '1 AS _weight')}\nUNION ALL {self._side(moved, 'o', '-1')}"

    def log_changes(self, where: str, name: str = "moved") -> list[Statement]:
        """Log what `compare` has found, and update the snapshot. `where` narrows the search for its old rows."""
        moved, table = self._scratch(name), self.tables[0]
        added = f"{self._side(moved, 'n')} ORDER BY _row"
        replaced = f"{where.format('_row')} AND _row IN (SELECT _row FROM {moved} WHERE _old IS NOT NULL)"
        return [
            self.log.append(self.log.consolidated(self._signed(moved)), reads=[[moved]]),
            plain(f"DELETE FROM {self.snapshot} WHERE {replaced}", self._purpose("update the snapshot"), writes=table),
            plain(f"INSERT INTO {self.snapshot} BY NAME {added}", writes=table, reads=[[moved]]),
        ]

    def update_sums(self, name: str = "moved", are_few: bool = False) -> Statement:
        """Update the chunks' sums. If they `are_few`, this may run unoptimized, trying each with every stored one."""
        moved, chunks, purpose = self._scratch(name), self.chunks, self._purpose("and the checksums")
        changes = self._summed(f"({self._signed(moved)})", "sum(r._weight)")
        sums = ", ".join(f"{name} = xor(c.{name}, d.{name})" for name in self.sums())
        merge = f"""MERGE INTO {chunks} AS c
USING ({changes}) AS d ON c._chunk = d._chunk
WHEN MATCHED AND c._rows + d._rows = 0 THEN DELETE
WHEN MATCHED THEN UPDATE SET _rows = c._rows + d._rows, {sums}
WHEN NOT MATCHED THEN INSERT"""
        statement = plain(merge, purpose, writes=self.tables[1], reads=[[moved]] if are_few else None)
        statement["without_merge"] = [
            f"""WITH d AS MATERIALIZED (
    SELECT d.*, c._rows + d._rows AS _left FROM ({changes}) AS d LEFT JOIN {chunks} AS c ON c._chunk = d._chunk
), emptied AS (DELETE FROM {chunks} WHERE _chunk IN (SELECT _chunk FROM d WHERE _left = 0)
), changed AS (UPDATE {chunks} AS c SET _rows = _left, {sums} FROM d WHERE c._chunk = d._chunk AND _left <> 0)
INSERT INTO {chunks} SELECT * EXCLUDE (_left) FROM d WHERE _left IS NULL"""
        ]
        return statement

    def find(self, run: Executor, objects: Objects, budget: float | None) -> Found:
        """Another connection's checkpoint can renumber the rows of a database that this transaction has not written.

        Then the chunks that were compared are not those that were found to differ, and the search is made again.
        """
        self.offset.pop("totals", None)
        if self.source["kind"] != "attached":
            found, totals, self._totals = self.search(run, budget), self._totals, None
            self.offset |= {"totals": totals} if totals and not found.is_behind else {}
            return found
        purpose, lost = self._purpose("has a checkpoint renumbered its rows?"), ""
        numbering = run.rows(self._numbering, purpose)
        while not (found := self.search(run, budget)).is_behind:
            lost, before, numbering = lost or found.lost, numbering, run.rows(self._numbering, purpose)
            if numbering == before:
                return found._replace(lost=lost)
            self.offset["is_suspect"] = True
        return found

    @property
    def _numbering(self) -> str:
        """This query's value changes when a checkpoint closes gaps among the rowids."""
        return f"SELECT sum(rowid) FROM {self.table}"

    def search(self, run: Executor, budget: float | None) -> Found:
        return self.catch_up(run, self.scan(run), (), budget)

    def catch_up(self, run: Executor, found: Sequence[Difference], more: Iterable[int], budget: float | None) -> Found:
        """Compare the chunks that were `found` to differ and some `more`, and log their changes."""
        if not (chunks := sorted({*(one.chunk for one in found), *more})):
            return Found()
        where, rows = among(chunks), sum(one.rows for one in found)
        if _exceeds(budget, rows, _SECONDS_PER_COMPARED):
            return _over_budget(f"changes are spread over {rows:,} rows of {self.label}")
        with run.scope():
            run.keep_tables([comparison := self.compare(where)])
            if changed := run.write(comparison):
                if _exceeds(budget, changed, _SECONDS_PER_CHANGED):
                    return _over_budget(f"{changed:,} rows of {self.label} changed")
                self.examine(run)
                run.run_all(self.log_changes(where if changed > _FEW_KEYS else "true"))
                run.run(self.update_sums(are_few=len(chunks) * self.offset["last"] <= _FEW_CHUNK_PAIRS))
        return Found()

    def examine(self, run: Executor) -> None:
        """Inspect the rows that differ, before they are logged."""

    def count_unlogged(self, run: Executor) -> int | None:
        if not (found := self.scan(run)):
            return 0
        run.run(self.compare(among(sorted(one.chunk for one in found))))
        net = self.log.consolidated(self._signed(self._scratch("moved")))
        return run.count(f"({net})")

    # In a standalone script

    def script_find(self) -> list[Statement]:
        if self.source["kind"] != "attached":
            why = self._purpose("this changes nothing, but keeps checkpoints from renumbering its rows")
            return [*self.script_checks(), plain(f"DELETE FROM {self.chunks} WHERE false", why), *self.script_search()]
        before = self._scratch("numbering")
        is_same = f"({self._numbering}) = getvariable({literal(before)})"
        message = f"a checkpoint renumbered the rows of {self.label} during the refresh. Run it again."
        return [
            *self.script_checks(),
            plain(self._numbering, self._purpose("how its rows are numbered"), sets=before),
            *self.script_search(),
            checks.holds(is_same, message, "its rows have kept their numbers"),
        ]

    def script_search(self) -> list[Statement]:
        return self.script_round(self.differing(self.scanned), "moved")

    def script_round(self, chunks: str, name: str, examine: Sequence[Statement] = ()) -> list[Statement]:
        """Compare, examine and record the chunks that a query lists."""
        listed, span = self._scratch(f"{name}_chunks"), self._scratch(f"{name}_span")
        low, high = (f"getvariable({literal(span)})[{i}]" for i in (1, 2))
        where = f"{{0}} >= {low} AND {{0}} < {high} AND {{0}} >> {CHUNK_BITS} IN (FROM {listed})"
        ends = f"[min(_chunk) << {CHUNK_BITS}, (max(_chunk) + 1) << {CHUNK_BITS}]"
        return [
            plain(f"SELECT DISTINCT _chunk FROM ({chunks})", self._purpose("the chunks that differ"), makes=listed),
            plain(f"SELECT {ends} FROM {listed}", sets=span),
            self.compare(where, name),
            *examine,
            *self.log_changes(where, name),
            self.update_sums(name),
        ]

    # For people

    def faster_option(self, option: Callable[[str], str]) -> str:
        if not self.record["hazard"]:
            catch = "writes are then slower, and DuckDB refuses MERGE and most ALTERs on the table"
            return f"{option('trigger')} would remove the scan, but {catch}"
        return (
            f"{option('append')} (no row is updated) or {option('version:COLUMN')} (each update changes that column) "
            "would shorten the scan, but a write that breaks that promise leaves views wrong for a while"
        )


def _over_budget(why: str) -> Found:
    return Found(f"{why}, and comparing them would cost more than recomputing", is_behind=True, is_over_budget=True)


def is_committed(rowid: str) -> str:
    return f"{rowid} < {UNCOMMITTED << CHUNK_BITS}"


def among(chunks: Sequence[int]) -> str:
    """Return a condition on a rowid `{0}`, for these sorted chunks. Ranges let DuckDB skip the rest of the table."""
    gaps = sorted((pair for pair in pairwise(chunks) if pair[1] > pair[0] + 1), key=lambda pair: pair[0] - pair[1])
    ends = [chunks[0], *(end for gap in sorted(gaps[: _MOST_SPANS - 1]) for end in gap), chunks[-1]]
    spans = zip(ends[::2], ends[1::2], strict=True)
    ranges = " OR ".join(
        f"{{0}} BETWEEN {low << CHUNK_BITS} AND {((high + 1) << CHUNK_BITS) - 1}" for low, high in spans
    )
    exact = f" AND {{0}} >> {CHUNK_BITS} IN ({', '.join(map(str, chunks))})" if len(gaps) >= _MOST_SPANS else ""
    return f"({ranges}){exact}"


def _exceeds(budget: float | None, rows: int, seconds_per_row: float) -> bool:
    return budget is not None and rows > _FEW_ROWS and rows * seconds_per_row > budget
