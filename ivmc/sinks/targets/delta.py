"""A Delta table. DuckDB writes its files, and `deltalake` commits them, with the mark as application transactions."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import duckdb
from deltalake import DeltaTable, Schema
from deltalake.exceptions import TableNotFoundError

from ivmc.compiler.ir import types
from ivmc.compiler.ir.scalars import Column
from ivmc.errors import Error, cause
from ivmc.runtime.reports import Comparison
from ivmc.sinks import delta_log
from ivmc.sinks.delta_log import Added, Removed
from ivmc.sinks.targets.base import CHECKSUMS, Changes, Mark, TargetDiffersError, expanded
from ivmc.sinks.targets.partitions import FilesTarget, Piece, Values, decoded
from ivmc.sources.lakes.delta import require_plain_path, storage_options
from ivmc.sources.stores import credentials
from ivmc.sql.printing.consolidation import consolidated, hashed, positional
from ivmc.sql.quoting import digest, exact_paths, identifier, literal
from ivmc.sql.stored_types import delta_type

FILE_ROWS = 250_000  # a file is written again when one of its rows leaves
_SMALL_ROWS, _MOST_SMALL = FILE_ROWS // 4, 8  # so many small files of one partition are merged
_VACUUM_INTERVAL = 16  # versions
_APPLICATIONS = [f"ivmc.sink.{part}" for part in (*Mark._fields, "files")]
_OWN_FILE = re.compile(r"ivmc-sink-[0-9a-f]{32}\.parquet")
_USUAL_DATE = re.compile(r"\d{4}-(?!.*BC)")
_BOUNDED = (
    "TINYINT",
    "SMALLINT",
    "INTEGER",
    types.BIGINT,
    "DATE",
    "TIMESTAMP",
    "TIMESTAMP WITH TIME ZONE",
    types.VARCHAR,
)
_LONGEST_BOUND, _MOST_BOUNDS = 64, 4  # characters; columns by whose bounds the files that lose rows are sought
_BATCH, _FOUND, _NET = (f"temp._ivmc_{name}" for name in ("batch", "found", "net"))
_LEAVING = f"(FROM {_BATCH} WHERE w < 0)"


class _File(NamedTuple):
    name: str
    size: int
    rows: int
    values: Values


class DeltaTarget(FilesTarget):
    _table: Any = None  # as `held` has found it

    @contextmanager
    def _library(self) -> Iterator[None]:
        """Raise any failure as `Error`, since the library and its clients share no base class of errors."""
        try:
            yield
        except (Error, duckdb.Error):
            raise
        except Exception as error:
            raise Error(cause(error)) from error

    @property
    def _options(self) -> dict[str, str] | None:
        return storage_options(credentials(self.session, self.folder.location))

    def held(self) -> Mark | None:
        """A commit by anything else, even one that only compacts, changes the files and so voids the mark."""
        require_plain_path(self.folder.location)
        with self._library():
            try:
                is_there = "://" in self.folder.location or os.path.isdir(self.folder.path("_delta_log"))
                self._table = DeltaTable(self.folder.location, storage_options=self._options) if is_there else None
            except TableNotFoundError:
                self._table = None
            if self._table is None:  # a first write that was cut short has left files, or a draft of its commit
                if not all(_OWN_FILE.fullmatch(name) or name.endswith(".json#1") for name in self.folder.files()):
                    raise self.folder.refusal("Delta")
                return None
            *mark, files = map(self._table.transaction_version, _APPLICATIONS)
            if None in mark:
                raise self.folder.refusal("Delta")
            return Mark(*mark) if files == _token(self._names()) and self._is_plain() else None

    def _is_plain(self) -> bool:
        return "deletionVectors" not in (self._table.protocol().writer_features or ())

    def _names(self) -> list[str]:
        return list(self._table.get_add_actions()["path"].to_pylist()) if self._table else []

    def _files(self) -> list[_File]:
        """List the files, with their partitions' values as DuckDB spells them."""
        self.session.con.register("_ivmc_actions", self._table.get_add_actions())
        values = (
            f"CAST(a.partition.{identifier(self.names[i])} AS {self.stored_types[i]}) AS c{i}"
            for i in self.partition_by
        )
        listed = f"SELECT {', '.join(['path', 'size_bytes', 'num_records', *values])} FROM _ivmc_actions AS a"
        query = f"SELECT {', '.join(['path', 'size_bytes', 'num_records', *self.partition_texts()])} FROM ({listed})"
        return [
            _File(name, size, rows, decoded(texts))
            for name, size, rows, *texts in self.session.rows(query, recurs=False)
        ]

    def replace(self, rows: str, mark: Mark) -> None:
        with self._library():
            fits = self._table is not None and self._is_plain() and delta_log.has_shape(self._table, *self._shape)
            fits = fits and all(map(_OWN_FILE.fullmatch, self._names()))  # the log escapes other writers' names
            self._commit(self.as_stored(rows), self._files() if fits else None, mark)

    def apply(self, changes: Changes, rows: str, mark: Mark) -> None:
        """Only the stored rows that have the hash of a leaving one are consolidated. The others are copied."""
        session, header = self.session, ", ".join([*(column.name for column in self._columns), "w"])
        session.run_once(f"CREATE TEMP TABLE {_BATCH} AS {self.as_stored(self.net(changes), 'w')}")
        with self._library():
            files, weighted, hash_ = self._files(), f"FROM {_BATCH}", self._rough_hash
            may_leave, losing = f"{hash_} IN (SELECT {hash_} FROM {_LEAVING} AS r)", list[_File]()
            if candidates := self._admitting(files):
                held = " UNION ALL ".join(self._reading(candidates, "_ivmc_file"))
                session.run_once(f"CREATE TEMP TABLE {_FOUND} AS FROM ({held}) AS r WHERE {may_leave}")
                paths = session.rows(f"SELECT DISTINCT _ivmc_file FROM {_FOUND}")
                names = {path.rpartition("/")[2] for (path,) in paths}
                losing = [file for file in candidates if file.name in names]
                weighted = consolidated(
                    self._columns, f"{weighted} UNION ALL SELECT * REPLACE (1 AS _ivmc_file) FROM {_FOUND}"
                )
            session.run_once(f"CREATE TEMP TABLE {_NET} ({header}) AS {weighted}")
            if session.value(f"SELECT min(w) < 0 FROM {_NET}"):
                raise TargetDiffersError
            merged = self._too_many_small(file for file in files if file not in losing)
            staying = (f"FROM ({query}) AS r WHERE NOT ({may_leave})" for query in self._reading(losing))
            written = " UNION ALL ".join([*staying, *self._reading(merged), expanded(f"FROM {_NET}")])
            self._commit(written, [*losing, *merged], mark)

    @property
    def _columns(self) -> list[Column]:
        return positional(self.stored_types)

    @property
    def _rough_hash(self) -> str:
        """Return SQL for a hash that identical rows `r` share. It is quicker than one that other rows never do."""
        values = (hashed([one]) if one.collated else f"r.{one.name}" for one in self._columns)
        return f"hash({', '.join(values)})"

    def _reading(self, files: Iterable[_File], *others: str) -> list[str]:
        paths: defaultdict[Values, list[str]] = defaultdict(list)
        for file in files:
            paths[file.values].append(self.folder.path(file.name))
        return [self.read_files(exact_paths(some), values, *others) for values, some in paths.items()]

    def _admitting(self, files: Sequence[_File]) -> list[_File]:
        """Find the files whose partition and bounds admit a row that leaves."""
        session, texts = self.session, ", ".join(self.partition_texts()) or "NULL"
        found = session.rows(f"SELECT DISTINCT {texts} FROM {_LEAVING}", recurs=False)
        partitions = {decoded(row[: len(self.partition_by)]) for row in found}
        admitting = f"SELECT path FROM _ivmc_actions AS a SEMI JOIN {_LEAVING} AS r ON {self._within_bounds()}"
        names = {name for (name,) in session.rows(admitting, recurs=False)} if partitions else ()
        return [file for file in files if file.name in names and file.values in partitions]

    def _within_bounds(self) -> str:
        """Return a condition on a file's action `a` and a row `r`. A bound that is not known admits every row."""
        first = dict.fromkeys([*self.positions("order_by"), *self.in_files])
        bounded = [i for i in first if i in self.in_files and self.stored_types[i] in _BOUNDED][:_MOST_BOUNDS]
        tests = (
            f"coalesce(r.c{i} BETWEEN a.min.{identifier(self.names[i])} AND a.max.{identifier(self.names[i])}, true)"
            for i in bounded
        )
        return " AND ".join(tests) or "true"

    def _too_many_small(self, files: Iterable[_File]) -> list[_File]:
        small: defaultdict[Values, list[_File]] = defaultdict(list)
        for file in files:
            small[file.values] += [file] if file.rows < _SMALL_ROWS else []
        return [file for some in small.values() if len(some) >= _MOST_SMALL for file in some]

    @property
    def _shape(self) -> tuple[Any, list[str]]:
        """Return the table's schema, and the names of its partition columns."""
        fields = zip(self.names, self.stored_types, strict=True)
        listed = [{"name": name, "type": delta_type(type_), "nullable": True, "metadata": {}} for name, type_ in fields]
        return Schema.from_json(json.dumps({"type": "struct", "fields": listed})), [
            self.names[i] for i in self.partition_by
        ]

    def _commit(self, stored_rows: str, replaced: Sequence[_File] | None, mark: Mark) -> None:
        """Commit these rows in the place of some files or, given None, of the whole table and its schema."""
        with self.folder.drafting() as scratch:
            added = [self._put(piece) for piece in self.write_pieces(stored_rows, scratch, FILE_ROWS)]
        removed = [Removed(file.name, file.size, self._partition(file.values)) for file in replaced or ()]
        staying = set() if replaced is None else set(self._names()) - {file.name for file in removed}
        marks = dict(zip(_APPLICATIONS, (*mark, _token([*staying, *(file.name for file in added)])), strict=True))
        if replaced is not None:
            delta_log.commit(self._table, *self._shape, added, removed, marks)
            if not (self._table.version() + 1) % _VACUUM_INTERVAL:
                self._vacuum()
            return
        kept = delta_log.users_properties(self._table)
        delta_log.create(self.folder.location, self._options, self._table, *self._shape, added, marks, kept)

    def _vacuum(self) -> None:
        """Delete the files that have been out of the table for its retention period. VACUUM would add commits."""
        latest = DeltaTable(self.folder.location, storage_options=self._options)
        for name in filter(_OWN_FILE.fullmatch, latest.vacuum(dry_run=True, full=True)):
            self.folder.remove(name)

    def _partition(self, values: Values) -> dict[str, str | None]:
        if "" in values:
            name = self.names[self.partition_by[values.index("")]]
            raise Error(f"Delta reads empty text in a partition column as NULL; use nullif({name}, '') in the view")
        for i, value in zip(self.partition_by, values, strict=True):
            if value and self.stored_types[i].startswith(("DATE", "TIMESTAMP")) and not _USUAL_DATE.match(value):
                raise Error(f"Delta cannot read {value} as a partition of {self.names[i]}; it has the years 1 to 9999")
        is_instant = (self.stored_types[i] == "TIMESTAMP WITH TIME ZONE" for i in self.partition_by)
        texts = (
            value.removesuffix("+00") if value and one else value for value, one in zip(values, is_instant, strict=True)
        )
        return dict(zip((self.names[i] for i in self.partition_by), texts, strict=True))

    def _put(self, piece: Piece) -> Added:
        name = f"ivmc-sink-{uuid.uuid4().hex}.parquet"
        added = Added(name, os.path.getsize(piece.file), self._partition(piece.values), self._statistics(piece))
        self.folder.put(piece.file, name)
        return added

    def _statistics(self, piece: Piece) -> dict[str, Any]:
        """Compute a file's statistics in the form of Delta's log. Floats get none, as bounds would leave NaN out."""
        bounded = [i for i in self.in_files if self.stored_types[i] in _BOUNDED]
        items = [
            f"[{_bound('min', i, self.stored_types[i])}, {_bound('max', i, self.stored_types[i])}], count(c{i})"
            for i in bounded
        ]
        rows = self.read_files(exact_paths([piece.file]), piece.values)
        [found] = self.session.rows(f"SELECT {', '.join(items) or 'count(*)'} FROM ({rows})", recurs=False)
        lows, highs, nulls = {}, {}, {}
        for i, ends, count in zip(bounded, found[::2], found[1::2], strict=False):
            nulls[self.names[i]] = piece.rows - count
            if None not in ends:
                lows[self.names[i]], highs[self.names[i]] = ends
        return {"numRecords": piece.rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}

    def compare(self, rows: str) -> Comparison:
        with self._library():
            return self.compare_files(self._reading(self._files()), rows)


def _bound(end: str, position: int, type_: str) -> str:
    """Return SQL for a bound as JSON has it, or NULL. Times have milliseconds there, so the greatest is rounded up."""
    value = f"{end}(c{position})"
    if type_ == types.VARCHAR:
        value = f"decode({end}(encode(c{position})))"
        return f"CASE WHEN length({value}) <= {_LONGEST_BOUND} THEN {value} END"
    if type_ in types.INTEGERS:
        return value
    time = f"CAST({value} AS TIMESTAMP) + INTERVAL {999 if end == 'max' else 0} MICROSECONDS"
    text = f"strftime({time}, {literal('%Y-%m-%dT%H:%M:%S.%g' + 'Z' * types.is_zoned(type_))})"
    text = f"CAST({value} AS VARCHAR)" if type_ == "DATE" else text
    return f"CASE WHEN year({value}) BETWEEN 1 AND 9998 THEN {text} END"


def _token(names: Iterable[str]) -> int:
    return int(digest(sorted(names), 16), 16) % CHECKSUMS
