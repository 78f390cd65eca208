"""Raw events on each backend, as a table or as files, and a clock that a test can move."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import ivmc
from tests.support.connections import connect

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = "date_diff('day', DATE '2030-01-01', ts::DATE)"  # an event's day, counted from the start
WEEK_OLD = "day < date_diff('day', DATE '2030-01-01', current_date) - 7"
DAILY = f"SELECT {DAY} AS day, count(*) AS hits, sum(n) AS total FROM events GROUP BY ALL"


def events(day, hours=(0, 12), n=1):
    instant = f"TIMESTAMP '2030-01-01' + INTERVAL {day} DAY + to_hours(h)"
    return f"SELECT {instant} AS ts, {n} AS n, 'user ' || {day} AS who FROM unnest({list(hours)}) AS t(h)"


def definition(query=DAILY, freeze=WEEK_OLD, name="daily", more=""):
    options = ", ".join(filter(None, [freeze and "freeze = '{}'".format(freeze.replace("'", "''")), more]))
    return f"CREATE OR REPLACE MATERIALIZED VIEW {name} {options and f'WITH ({options})'} AS {query};"


class Events:
    """`events` is a table, or a plain view over one file for each day and hour."""

    def __init__(self, folder, in_files):
        self.folder, self.in_files = folder, in_files
        self.con = connect(folder / "logs.duckdb")
        self.con.execute("SET TimeZone = 'UTC'")
        (folder / "logs").mkdir()
        self.sources = f"CREATE OR REPLACE VIEW events AS FROM '{folder}/logs/*.parquet';" * in_files

    def add(self, *days, hours=(0, 12), n=1):
        if not self.in_files:
            self._insert(" UNION ALL ".join(events(day, hours, n) for day in days))
        for day, hour in ((day, hour) for day in days for hour in hours if self.in_files):
            self.con.execute(f"COPY ({events(day, [hour], n)}) TO '{self.folder}/logs/{day:03}-{hour:02}.parquet'")

    def purge(self, day, hour=0):
        """Remove all that is older."""
        if not self.in_files:
            self._delete(f"ts < '{START + timedelta(day, hours=hour):%Y-%m-%d %H:%M:%S}'")
        for file in (self.folder / "logs").iterdir():
            if file.stem < f"{day:03}-{hour:02}":
                file.unlink()

    def remove(self, day, hour):
        if self.in_files:
            (self.folder / "logs" / f"{day:03}-{hour:02}.parquet").unlink()
        else:
            self._delete(f"ts = '{START + timedelta(day, hours=hour):%Y-%m-%d %H:%M:%S}'")

    def create(self, text=None, **options):
        return ivmc.create(self.engine, self.sources + (text or definition()), **options)

    def refresh(self, mode="auto"):
        return ivmc.refresh(self.engine, mode=mode)[0]


class EventsInDuckDB(Events):
    def __init__(self, folder, in_files):
        super().__init__(folder, in_files)
        if not in_files:
            self.con.execute(f"CREATE TABLE events AS {events(0)} LIMIT 0")

    @property
    def engine(self):
        return self.con

    def set_day(self, day):
        self.con.execute(f"CREATE OR REPLACE TEMP MACRO now() AS TIMESTAMPTZ '{START + timedelta(day, hours=6)}'")

    def _insert(self, rows):
        self.con.execute(f"INSERT INTO events {rows}")

    def _delete(self, condition):
        self.con.execute(f"DELETE FROM events WHERE {condition}")

    def rows(self, view="daily"):
        return Counter(self.con.execute(f"FROM {view}").fetchall())


class EventsOnSpark(Events):
    def __init__(self, folder, in_files, spark, monkeypatch):
        from tests.backends.spark.shop import Shop

        super().__init__(folder, in_files)
        self.shop, self._monkeypatch = Shop(spark, folder), monkeypatch
        self.engine = self.shop.warehouse
        self.sources = self.sources or f"CREATE OR REPLACE VIEW events AS FROM delta_scan('{folder}/events');"

    def set_day(self, day):
        self._monkeypatch.setattr("ivmc.backends.spark.feeds.base.now", lambda: START + timedelta(day, hours=6))

    def _insert(self, rows):
        self.shop.write("events", rows)

    def _delete(self, condition):
        self.shop.table("events").delete(condition)

    def rows(self, view="daily"):
        return self.shop.rows(view)
