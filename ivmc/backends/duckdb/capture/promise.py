"""`append` and `version:COLUMN`: the user's promise lets a refresh scan less than `diff` does.

Under `append`, rows are only added and deleted, so a refresh scans nothing but counts. Under `version`, a changed row
has another value in one column, so a refresh scans that.

Two things can hide a change from that scan. A checkpoint can renumber rows, and the promise can be broken. So each
row is stored with a mark, a hash of its key or else of all its columns, and these chunks are checked in full: the
last that seems unchanged, the last such before each chunk that has shrunk, and one slice of the table in rotation. Any
row there that has moved, or has changed against the promise, leads to a pass over the whole table, as under `diff`.

A breach also rebuilds the views: one that has read the changed row from the table would count it again from the log.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Collection, Sequence

from ivmc.backends.duckdb.capture.base import Found
from ivmc.backends.duckdb.capture.chunks import UNCOMMITTED, ChunksCapture, Difference, is_committed
from ivmc.backends.duckdb.executor import Executor
from ivmc.sql import checks
from ivmc.sql.catalog import Objects
from ivmc.sql.quoting import literal, own
from ivmc.sql.template import Statement, plain

ROTATION = 64  # refreshes in which the whole table is audited
_MOST_ROWS_PER_MATCH = 1000  # marks are short, so fewer matches among renumbered rows may be chance
_EVIDENCE = "has a row moved, or broken the promise?"


class PromiseCapture(ChunksCapture):
    """The offset also holds the chunk that the next audit starts at, and the ids of the table and the snapshot."""

    scanned = "_promised"
    script_suffixes = ("turn",)
    _is_broken = _is_renumbered = False  # what this `find` has seen so far

    def version(self) -> str:
        """Return SQL for the hash of the version column in a row `s` of the table. It is empty under `append`."""
        return str(self.details.get("version", ""))

    def marks(self) -> dict[str, str]:
        mark = {"_mark": f"CAST({self.details['mark']} >> 40 AS UINTEGER)"}
        return mark | ({"_version": self.version()} if self.version() else {})

    def sums(self) -> dict[str, str]:
        marks = ", ".join(f"r.{name}" for name in self.marks())
        return {
            "_checksum": f"hash({self.log.sql['hash']}, {marks})",
            "_promised": self.version() and "r._version",
        }

    def checksum_query(self) -> str:
        return ""  # its search can miss a change, so the table's totals may not be those of the snapshot

    def setup(self) -> list[Statement]:
        turns = (plain(f"CREATE OR REPLACE TABLE {own(name)} AS SELECT 0 AS _turn") for name in self.tables[2:])
        return [*super().setup(), *turns]

    def find(self, run: Executor, objects: Objects, budget: float | None) -> Found:
        self.notice_replacement(objects)
        return super().find(run, objects, budget)

    def end_step(self, run: Executor, objects: Objects) -> None:
        self.notice_replacement(objects)

    def notice_replacement(self, objects: Objects) -> None:
        """Ids are given out anew when a database is opened. If only the table's has changed, it was replaced."""
        table, snapshot = objects.tables.get(objects.name(self.source["path"])), objects.own(self.tables[0])
        before, self.offset["ids"] = self.offset.get("ids"), [table and table.oid, snapshot and snapshot.oid]
        if before and before[0] != self.offset["ids"][0] and before[1] == self.offset["ids"][1]:
            self.offset["is_suspect"] = True

    def search(self, run: Executor, budget: float | None) -> Found:
        self._is_broken = self._is_renumbered = False
        last, start = self.offset["last"], self.offset.get("audited", 0)
        end = start + math.ceil((last + 1) / ROTATION)
        self.offset["audited"] = end if end <= last else 0
        scanned, audited = self.scan(run), self.audit(run, start, end)
        [(stored,)] = run.rows(f"SELECT list(_chunk) FROM {self.chunks}", self._purpose("its chunks"), [])
        if set(audited).difference(one.chunk for one in scanned):  # the scan may have missed more than these
            self.offset["is_suspect"] = True
        found = self.catch_up(run, scanned, [*audited, *_witnesses(scanned, stored or ())], budget)
        if not found.lost and self.offset.pop("is_suspect", False):
            everything = self._differences(run, self.differing("_checksum"), "check every chunk in full")
            found = self.catch_up(run, everything, (), budget)
            self.offset.pop("is_suspect", False)
        if not self._is_broken:
            return found
        return found._replace(lost=self.breach, has_broken_promise=True)

    @property
    def breach(self) -> str:
        what = "a row changed, and its version did not" if self.version() else "a row was updated"
        return f"the promise about {self.label} was broken: {what}"

    def _end_check(self, differing: str) -> str:
        """If a checkpoint has renumbered the end of the table, that shows in the last chunk that seems unchanged.

        This also gives the chunks of rows that were uncommitted, since every transaction uses those rowids again.
        """
        return f"""SELECT max(_chunk) FROM {self._unchanged(differing)} WHERE _chunk < {UNCOMMITTED}
UNION ALL SELECT _chunk FROM {self.chunks} WHERE _chunk >= {UNCOMMITTED}"""

    def _chunks_before(self, shrunk: str, differing: str) -> str:
        """If a checkpoint has closed the holes in some row groups, the chunks at their end have shrunk."""
        unchanged = self._unchanged(differing)
        return f"SELECT c._chunk FROM ({shrunk}) AS d(_chunk) ASOF JOIN {unchanged} AS c ON c._chunk < d._chunk"

    def _unchanged(self, differing: str) -> str:
        return f"(SELECT _chunk FROM {self.chunks} WHERE _chunk NOT IN ({differing}))"

    def _evidence(self) -> str:
        """Query whether a row has moved, whether one has changed in place without a new version, and whether
        such rows have kept their marks. Only a checkpoint puts a new row before an old one."""
        moved, mark = f"(FROM {self._scratch('moved')} WHERE {is_committed('_row')})", len(self.log.fields)
        same_version = f"n{mark + 1} = o{mark + 1}" if self.version() else "_new IS NOT NULL AND _old IS NOT NULL"
        is_other_row = f"n{mark} <> o{mark}" if self.details["has_key"] else "false"
        changed = f"count(CASE WHEN {same_version} THEN 1 END)"
        kept = f"count(CASE WHEN {same_version} AND n{mark} = o{mark} THEN 1 END)"
        first_new, last_old = "CASE WHEN _old IS NULL THEN _row END", "CASE WHEN _old IS NOT NULL THEN _row END"
        return f"""SELECT
    coalesce(bool_or({is_other_row}), false)
        OR coalesce(list_has_any(list(_new), list(_old)), false)
        OR coalesce(min({first_new}) < max({last_old}), false) AS _has_moved,
    {changed} > 0 AS _has_changed,
    {kept} * {_MOST_ROWS_PER_MATCH} > {changed} AS _is_same_row
FROM {moved}"""

    def examine(self, run: Executor) -> None:
        purpose, reads = self._purpose(_EVIDENCE), [[self._scratch("moved")]]
        [(has_moved, has_changed, is_same_row)] = run.rows(self._evidence(), purpose, reads)
        if has_moved or has_changed:
            self.offset["is_suspect"] = True
        self._is_renumbered = self._is_renumbered or has_moved or (has_changed and bool(run.rows(self._new_end())))
        self._is_broken = self._is_broken or is_same_row or (has_changed and not self._is_renumbered)

    def _new_end(self) -> str:
        """Query the last row, if it is gone. New rows may then have old rowids, which breaks nothing."""
        last = f"SELECT max(_row) FROM {self.snapshot} WHERE {is_committed('_row')}"
        return f"FROM {self._scratch('moved')} WHERE _row = ({last})"

    def _script_examine(self) -> list[Statement]:
        """A script cannot rebuild a view that looks rows up in the table. Its other views read only the log."""
        if not self.details["is_searched"]:
            return []
        is_broken = f"_is_same_row OR (_has_changed AND NOT _has_moved AND NOT EXISTS ({self._new_end()}))"
        holds = f"SELECT NOT ({is_broken}) FROM ({self._evidence()})"
        return [checks.holds(holds, f"{self.breach}. {checks.REBUILD}", "the promise was kept")]

    def script_search(self) -> list[Statement]:
        turn, slice_, suspect = own(self.tables[2]), self._scratch("slice"), self._scratch("suspect")
        last = f"SELECT max(_chunk) FROM {self.chunks} WHERE _chunk < {UNCOMMITTED}"
        width = f"(coalesce(({last}), 0) // {ROTATION} + 1)"
        start, end = (f"getvariable({literal(slice_)})[{i}]" for i in (1, 2))
        scanned = self._scratch("scanned")
        differing = f"SELECT _chunk FROM {scanned}"
        chunks = [
            differing,
            f"SELECT _chunk FROM ({self.differing('_checksum', start, end)})",
            self._end_check(differing),
            self._chunks_before(f"{differing} WHERE _growth < 0", differing),
        ]
        is_suspect = f"SELECT _has_moved OR _has_changed FROM ({self._evidence()})"
        everything = f"FROM ({self.differing('_checksum')}) WHERE getvariable({literal(suspect)})"
        return [
            plain(f"UPDATE {turn} SET _turn = (_turn + 1) % {ROTATION}", self._purpose("audit the next slice")),
            plain(f"SELECT [_turn * {width}, (_turn + 1) * {width}] FROM {turn}", sets=slice_),
            plain(self.differing(self.scanned), self._purpose("the chunks that differ, by the promise"), makes=scanned),
            *self.script_round("\nUNION ALL ".join(chunks), "moved", self._script_examine()),
            plain(is_suspect, self._purpose(_EVIDENCE), sets=suspect),
            *self.script_round(everything, "missed"),
        ]

    def note(self) -> str:
        promise = "no row is updated, or deleted and put back changed"
        if self.version():
            promise = f"a row which changes gets another {self.details['column']}"
        reloaded = "A table that is replaced, or emptied and reloaded, needs diff"
        return f"you promise that {promise}. An audit finds a breach within {ROTATION} refreshes. {reloaded}"

    def faster_option(self, option: Callable[[str], str]) -> str:
        return ""


def _witnesses(differing: Sequence[Difference], stored: Collection[int]) -> list[int]:
    """List the chunks that a script finds by `_end_check` and `_chunks_before`. Planning those takes longer."""
    unchanged = sorted(set(stored).difference(one.chunk for one in differing))
    places = (bisect(unchanged, chunk) for chunk in (UNCOMMITTED - 1, *(d.chunk for d in differing if d.growth < 0)))
    return [*(unchanged[place - 1] for place in places if place), *(one for one in stored if one >= UNCOMMITTED)]
