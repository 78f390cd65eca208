"""Writes the table of a loaded source or a replica, and fills its log in the same statements.

The table has no index. Its rows are inserted in the order of their keys, so DuckDB skips row groups to find a few.
In the SQL here, columns have the names that they have in a log, which cannot clash with `_weight`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from ivmc.backends.duckdb.capture.log import Log
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.records import Shape, managed_rows
from ivmc.errors import Error
from ivmc.sql.quoting import fold, identifier, own

Counts = tuple[int, int]  # the rows that were added, and those that were removed
# DuckDB's client takes the first for a count of changed rows, and fails if that is NULL.
_TOTALS = ("sum(greatest(_weight, 0))", "sum(greatest(-_weight, 0))")


class ManagedTable:
    def __init__(self, catalog: DatabaseCatalog, key: str) -> None:
        self._catalog, self._session, self._key = catalog, catalog.session, key
        source = catalog.declared[key]
        assert source["shape"]
        self.shape, self._whole, self._label = source["shape"], Log(source["shape"]["whole"]), source["label"]
        self._name, self.sql = managed_rows(source), own(managed_rows(source))
        self.names = dict(zip((field["name"] for field in self._whole.fields), self._whole.sql["names"], strict=True))
        key_names = ", ".join(self.names[name] for name in self.shape["key"])
        self._order = key_names and f" ORDER BY {key_names}"

    def require_table(self) -> None:
        if not self._catalog.objects.own(self._name):
            raise Error(f"the table {self.sql} is gone; run `ivmc create` on the definition of {self._label} again")

    def exact_keys(self) -> AbstractContextManager[None]:
        """Keep the connection's default collation from making two keys equal."""
        is_locked = self._session.setting("lock_configuration") == "true"
        return self._session.settings({} if is_locked else {"default_collation": ""})

    def fill(self, rows: str) -> int:
        """Insert rows without logging them. The query gives all the columns, in order."""
        return int(self._session.rows(self._inserting(rows, None), recurs=False)[0][0])

    def append(self, rows: str) -> int:
        """Insert the rows of a query that gives all the columns, in order."""
        return int(self._session.rows(self._inserting(rows, self._log()), recurs=False)[0][0])

    def _inserting(self, rows: str, log: Log | None) -> str:
        if not log:
            return f"INSERT INTO {self.sql} FROM ({rows}) AS r({self._whole.names()}){self._order}"
        return f"""WITH new({self._whole.names()}) AS MATERIALIZED ({rows}),
            logged AS (INSERT INTO {log.table} ({log.names("_weight")}) SELECT {log.names("1")} FROM new)
            INSERT INTO {self.sql} FROM new{self._order}"""

    def replace_few(self, keys: Sequence[Sequence[str]], rows: Callable[[str], str], text: str) -> None:
        """Delete the rows that have some primary keys, and insert the `rows` that a text holds.

        This is quicker than `upsert`, since only the deletion is planned. Rows that stay as they are cancel in the log.
        """
        log, stored = self._log(), [f"s.{identifier(name)}" for name in self.shape["key"]]
        tests = [f"{stored[0]} IN ({', '.join(key[0] for key in keys)})"]  # by this, DuckDB skips row groups
        if stored[1:]:
            listed = ", ".join(f"({', '.join(key)})" for key in keys)
            tests.append(f"({', '.join(stored)}) IN ({listed})")
        deleting = f"DELETE FROM {self.sql} AS s WHERE {' AND '.join(tests)}"
        if log:
            logging = f"INSERT INTO {log.table} ({log.names('_weight')}) {log.read('gone', '-1')}"
            deleting = f"WITH gone AS ({deleting} RETURNING *) {logging}"
        self._session.run_once(deleting)
        if text:
            self._session.prepared_call(lambda lines: self._inserting(rows(lines), log), text)

    def upsert(
        self, batch: str, key: Sequence[str], values: Mapping[str, str], stored_key: Sequence[str] = ()
    ) -> Counts:
        """Apply a batch that has one row `b` for each key. Its `_weight` is 1 to upsert the row, or -1 to delete it.

        `values` has SQL for the columns that are not simply those of `b`. It can read the stored row `o`, whose
        `_weight` is NULL if there is none. That is found by `stored_key`, if this is given, and else by the key.
        """
        names, given = [self.names[name] for name in key], [f"b.{self.names[name]}" for name in key]
        equals = ["=" if name in self.shape["required"] else "IS NOT DISTINCT FROM" for name in key]

        def matching(one: Sequence[str], other: Sequence[str]) -> str:
            return " AND ".join(map(" ".join, zip(one, equals, other, strict=True)))

        items = (f"{values.get(column, f'b.{name}')} AS {name}" for column, name in self.names.items())
        same_key = matching([f"o.{name}" for name in names], stored_key or given)
        # Without a primary key, each of the stored rows that share a key is updated.
        with_old = f"LEFT JOIN old AS o ON {same_key}" if values or not self.shape["key"] else ""
        new = f"SELECT {', '.join(items)} FROM batch AS b {with_old} WHERE b._weight > 0"
        if self._is_empty():
            no_rows = self._whole.read(self.sql, "1 AS _weight")
            return self.append(f"WITH batch AS ({batch}), old AS ({no_rows} WHERE false) {new}"), 0
        stored = [f"s.{identifier(name)}" for name in key]
        removed = f"({', '.join(stored)}) IN (SELECT {', '.join(names)} FROM batch)"  # this is planned faster
        return self._exchange(batch, removed if {*equals} == {"="} else _matches(matching(stored, given)), new)[0]

    def add_weighted(self, batch: str) -> Counts | None:
        """Add a Z-set, given as all the columns and a weight. Return None if it removes a row that is not there."""
        whole = self._whole
        net = whole.consolidated(f"FROM ({batch}) AS r({whole.names('_weight')})")
        # Rows that are only equal to a removed one are taken out too, and put back.
        pairs = (f"s.{identifier(column)} IS NOT DISTINCT FROM b.{name}" for column, name in self.names.items())
        left = whole.consolidated("FROM old UNION ALL FROM batch")
        new = f"SELECT {whole.names()} FROM ({left}) AS r, range(r._weight)"
        removed = _matches(f"b._weight < 0 AND {' AND '.join(pairs)}")
        counts, growth = self._exchange(net, removed, new, "(SELECT sum(_weight) FROM batch)")
        return counts if counts[0] - counts[1] == growth else None

    def _exchange(self, batch: str, removed: str, new: str, figure: str = "0") -> tuple[Counts, int]:
        """Delete the rows `s` that meet a condition on the batch, and insert the `new` ones, in one pass.

        Return the net counts, and the value of `figure`, which can read the batch.
        """
        whole, log = self._whole, self._log()
        net = whole.consolidated(f"SELECT *, 1 AS _weight FROM new UNION ALL SELECT {whole.names('-1')} FROM old")
        logged = log and f"INSERT INTO {log.table} ({log.names('_weight')}) SELECT {log.names('_weight')} FROM net"
        statement = f"""WITH batch AS MATERIALIZED ({batch}),
            gone AS (DELETE FROM {self.sql} AS s WHERE {removed} RETURNING *),
            old AS MATERIALIZED ({whole.read("gone", "1 AS _weight")}),
            new AS MATERIALIZED ({new}),
            inserted AS (INSERT INTO {self.sql} FROM new{self._order}),
            net AS MATERIALIZED ({net}){f", logged AS ({logged})" if logged else ""}
            SELECT {", ".join(f"CAST(coalesce({total}, 0) AS BIGINT)" for total in (*_TOTALS, figure))} FROM net"""
        [(added, removed, value)] = self._session.rows(statement, recurs=False)
        return (added, removed), value

    def _is_empty(self) -> bool:
        entry = self._catalog.objects.own(self._name)
        return not (entry and entry.rows) and not self._session.rows(f"FROM {self.sql} SELECT 1 LIMIT 1")

    def log_replacement(self, earlier_table: str, earlier: Shape) -> None:
        """Log how the rows differ from those of the table that this one has replaced."""
        if log := self._log(earlier):
            rows = f"{log.read(self.sql, '1 AS _weight')} UNION ALL {log.read(earlier_table, '-1')}"
            self._session.run_once(f"INSERT INTO {log.table} ({log.names('_weight')}) {log.consolidated(rows)}")

    def _log(self, *others: Shape) -> Log | None:
        """Return the log, if views read the source. If it no longer fits the table, they are rebuilt instead."""
        catalog = self._catalog
        if self._key not in catalog.sources:
            return None
        log = catalog.capture(self._key).log
        wanted, *present = (
            {(fold(field["name"]), field["type"]) for field in fields}
            for fields in (log.fields, *(shape["whole"]["fields"] for shape in (self.shape, *others)))
        )
        if catalog.objects.has_own(log.name) and all(wanted <= fields for fields in present):
            return log
        Logs(catalog).invalidate(self._key, f"the columns of {self._label} changed")
        return None


def _matches(condition: str) -> str:
    return f"EXISTS (FROM batch AS b WHERE {condition})"
