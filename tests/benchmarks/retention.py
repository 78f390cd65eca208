"""Rollups over log files, of which all but the latest thirty days are purged."""

from datetime import date, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import ivmc
from tests.benchmarks.tpch import connect, seconds
from tests.support.comparison import assert_same, digest

DAYS, KEPT, PERIOD, ROWS_PER_DAY = 400, 30, 40, 120_000
ROLLUPS = {
    "pages": "SELECT ts::DATE AS day, page, count(*) AS requests, sum(bytes) AS bytes FROM {logs} GROUP BY ALL",
    "visitors": "SELECT ts::DATE AS day, count(DISTINCT visitor) AS visitors FROM {logs} GROUP BY ALL",
}


def _write_day(con, folder, day):
    instant = f"TIMESTAMP '{day}' + to_milliseconds(range * {86_400_000 // ROWS_PER_DAY})"
    values = f"hash(ts) % 200 AS page, hash(ts, 1) % 20000 AS visitor, range % 999 AS bytes, '{day}-' || hour(ts) AS h"
    rows = f"SELECT {instant} AS ts, {values} FROM range({ROWS_PER_DAY})"
    con.execute(f"COPY ({rows}) TO '{folder}' (FORMAT parquet, PARTITION_BY h, OVERWRITE_OR_IGNORE)")


def retention(args):
    """The time of a refresh and the size of the state, while frozen views take in 400 days of hourly files."""
    with (
        TemporaryDirectory() as name,
        connect(f"{name}/logs.duckdb") as con,
        connect(f"{name}/writer.duckdb") as writer,
    ):
        logs, archive, periods, modes = Path(name, "logs"), Path(name, "archive"), {}, []
        archive.mkdir()
        for number in range(DAYS):
            day = date(2100, 1, 1) + timedelta(number)
            writing = seconds(_write_day, writer, logs, day)  # the same work each day, so it shows the machine's pace
            for folder in logs.glob(f"h={day - timedelta(KEPT)}-*"):
                folder.rename(archive / folder.name)
            con.execute(f"CREATE OR REPLACE TEMP MACRO now() AS TIMESTAMPTZ '{day} 12:00:00'")
            if not number:
                head = "CREATE MATERIALIZED VIEW {} WITH (freeze = 'day < current_date - 7') AS {};"
                ivmc.create(
                    con, "".join(head.format(*view) for view in ROLLUPS.items()).format(logs=f"'{logs}/*/*.parquet'")
                )
                continue
            took = seconds(lambda: modes.extend(result.mode for result in ivmc.refresh(con)))
            times, ratios, sizes = periods.setdefault(number // PERIOD, ([], [], []))
            times.append(took)
            ratios.append(took / writing)
            if number % 5 == 0:
                status = ivmc.status(con)
                sizes.append(sum(one.state_bytes for one in (*status.views, *status.sources)))
        for view, query in ROLLUPS.items():
            assert_same(digest(con, f"FROM {view}"), digest(con, query.format(logs=f"'{name}/*/*/*.parquet'")), view)
    rows = {period: (*map(median, lists[:2]), max(lists[2])) for period, lists in periods.items() if period}
    for period, (took, ratio, size) in rows.items():
        refresh = f"{took * 1000:4.0f} ms, {ratio:.2f} times the writing of a day's files"
        print(f"from day {period * PERIOD:3}: {refresh}; state {size / 1e6:.2f} MB")
    spreads = (max(values) / min(values) for values in zip(*rows.values(), strict=True))
    print("largest over smallest: time {:.2f}, time beside the writing {:.2f}, state {:.2f}".format(*spreads))
    print(f"{modes.count('incremental')} of {len(modes)} refreshes were steps; the rollups equal those of all data")
