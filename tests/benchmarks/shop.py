"""A year of a shop's events, the views that people build on them, and the writes to them."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.tpch import connect
from tests.support.scenarios import queries

SOURCES = ("keyless", "keyed", "version", "files", "delta")
QUERIES = queries(Path(__file__).with_name("everyday.sql").read_text())
_PRODUCTS, _FILES = 20_000, 100
_KINDS = ["view"] * 5 + ["click"] * 2 + ["cart"] * 2 + ["buy"]


@contextmanager
def opened(source, rows, is_filled=True):
    with TemporaryDirectory() as folder:
        yield Shop(source, rows, Path(folder), is_filled)


class Shop:
    """Events come in time order, and a fifth of the users make over half of them."""

    def __init__(self, source, rows, folder, is_filled):
        self.rows, self.users, self._folder = rows, max(10, rows // 20), folder
        self._is_keyed, self._has_files = source in ("keyed", "version"), source == "files"
        self.lake = None
        if source == "delta":
            from tests.benchmarks.delta_events import DeltaEvents  # which needs the extra

            self.lake, self._has_files = DeltaEvents(folder / "events"), True
        self._next = rows  # the id of the next event
        with connect(folder / "start.duckdb") as con:
            self._declare(con)
            if is_filled:
                self.fill([con])
        self._first_files = set(folder.glob("*.parquet"))

    def path(self, name):
        return self._folder / f"{name}.duckdb"

    @contextmanager
    def databases(self, for_views="start"):
        """Two copies of the shop as it was at the start: one for views, and one to compare with."""
        self._next = self.rows
        for file in set(self._folder.glob("*.parquet")) - self._first_files:
            file.unlink()
        if self.lake:
            self.lake.reset()
        paths = [shutil.copy(self.path(start), self.path(name)) for start, name in ((for_views, "a"), ("start", "b"))]
        os.sync()  # or the first commits would wait for the copies
        with connect(paths[0]) as con, connect(paths[1]) as plain:
            if self.lake:
                self.lake.show_to(plain)
            yield con, plain

    def _events(self, first, count, turn=0):
        user = f"floor(pow(hash(hash(i // 4)) % 1000000 / 1e6, 3) * {self.users})::BIGINT"
        return f"""
            SELECT i AS event_id, TIMESTAMP '2025-01-01' + to_seconds(i * 31536000 // {self.rows}) AS ts,
                (hash({user}) % {self.users})::BIGINT AS user_id,
                (hash(hash(i, 1)) % {_PRODUCTS})::INT AS product_id,
                {_KINDS}[1 + (hash(hash(i, 2)) % {len(_KINDS)})::INT] AS kind,
                (hash(hash(i, 3)) % 20000 * 0.01)::DECIMAL(10, 2) AS amount,
                (pow(hash(hash(i, 4)) % 10000 / 1e4, 4) * 5000)::INT AS latency, {turn}::BIGINT AS updated
            FROM range({first}, {first + count}) t(i)"""

    def _new_events(self, count, turn):
        self._next += count
        return self._events(self._next - count, count, turn)

    def _declare(self, con):
        key = "PRIMARY KEY" if self._is_keyed else ""
        con.execute(f"CREATE TABLE users (user_id BIGINT {key}, country VARCHAR)")
        con.execute(f"CREATE TABLE products (product_id INT {key}, category VARCHAR)")
        if self.lake:
            self.lake.create(con, self._events(0, 0))
        elif self._has_files:
            self.write_empty_file(con)
            con.execute(f"CREATE VIEW events AS FROM '{self._folder}/events_*.parquet'")
        else:
            con.execute(f"""CREATE TABLE events (event_id BIGINT {key}, ts TIMESTAMP, user_id BIGINT, product_id INT,
                kind VARCHAR, amount DECIMAL(10, 2), latency INT, updated BIGINT)""")

    def write_empty_file(self, con):
        """It lets the glob match before any event has arrived. Written again, it counts as a rewritten file."""
        self._write_file(con, "empty", self._events(0, 0))

    def _write_file(self, con, name, rows):
        con.execute(f"COPY ({rows}) TO '{self._folder}/events_{name}.parquet'")

    def _add(self, databases, name, rows):
        if self.lake:
            self.lake.append(databases[0], name, rows)
            for plain in databases[1:]:
                self.lake.show_to(plain)
        elif self._has_files:
            self._write_file(databases[0], name, rows)
        else:
            _run(databases, f"INSERT INTO events {rows}")

    def fill(self, databases):
        _run(databases, f"INSERT INTO users SELECT i, 'country ' || hash(i) % 40 FROM range({self.users}) t(i)")
        _run(databases, f"INSERT INTO products SELECT i, 'category ' || hash(i) % 25 FROM range({_PRODUCTS}) t(i)")
        size = max(1, self.rows // _FILES) if self._has_files else self.rows
        for part, first in enumerate(range(0, self.rows, size)):
            self._add(databases, f"old_{part:03}", self._events(first, min(size, self.rows - first)))

    def _victims(self, count, turn):
        """Return conditions for the events to delete and those to correct, and a list of the users who move."""
        recent = min(self._next, max(count, self.rows // 120))
        late = f"event_id >= {self._next - recent} AND hash(hash(event_id, {turn})) % {recent} <"
        moved = ", ".join(str((turn * 7919 + n * 104729) % self.users) for n in range(5))
        return f"{late} 5", f"{late} {5 + count // 10}", moved

    def batches(self, plain, count, turn):
        """Write the changes that `change` would make, as a Parquet file for each table, with the column `op`."""
        deleted, corrected, moved = self._victims(count, turn)
        mended = f"(amount + 1)::DECIMAL(10, 2) AS amount, latency + 1 AS latency, {turn}::BIGINT AS updated"
        queries = {
            "events": f"""SELECT * REPLACE ({mended}), if({deleted}, 'd', 'u') AS op FROM events WHERE {corrected}
                UNION ALL SELECT *, 'i' FROM ({self._new_events(count, turn)})""",
            "users": f"""SELECT user_id, 'country {turn % 40}' AS country, 'u' AS op
                FROM users WHERE user_id IN ({moved})""",
        }
        for table, query in queries.items():
            plain.execute(f"COPY ({query}) TO '{self._folder}/{table}.parquet'")
        return {table: self._folder / f"{table}.parquet" for table in queries}

    def change(self, databases, count, turn):
        """Events arrive, a tenth as many of the last three days are corrected, a few are deleted, five users move."""
        deleted, corrected, moved = self._victims(count, turn)
        new = self._new_events(count, turn)
        _run(databases, f"UPDATE users SET country = 'country {turn % 40}' WHERE user_id IN ({moved})")
        if not self._has_files:
            _run(databases, f"DELETE FROM events WHERE {deleted}")
        if self._is_keyed:
            mended = f"SELECT * REPLACE (amount + 1 AS amount, latency + 1 AS latency, {turn} AS updated) FROM events"
            _run(databases, f"INSERT OR REPLACE INTO events {mended} WHERE {corrected} UNION ALL {new}")
            return
        if not self._has_files:
            _run(databases, f"UPDATE events SET amount = amount + 1, latency = latency + 1 WHERE {corrected}")
        self._add(databases, f"round_{turn:03}", new)

    def append(self, databases, count, turn, deletes=True):
        """Events arrive, and in a table, a tenth as many of the latest are deleted. Every mode allows that."""
        if deletes and not self._has_files:
            _run(databases, f"DELETE FROM events WHERE event_id >= {self._next - count} AND event_id % 10 = 0")
        self._add(databases, f"round_{turn:03}", self._new_events(count, turn))


def _run(databases, sql):
    for con in databases:
        con.execute(sql)
