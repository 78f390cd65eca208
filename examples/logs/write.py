"""Stands for a web server: `write.py DAYS_AGO…` writes a day of hourly files for each number, or one more file."""

import sys
from datetime import date, timedelta
from pathlib import Path

import duckdb

REQUESTS = "SELECT '/' || range % 4 AS page, hash(range, {hour}) % 500 AS visitor FROM range(100)"

for days_ago in map(int, sys.argv[1:]):
    folder = Path(f"logs/day={date.today() - timedelta(days_ago)}")
    hours = [24] if folder.exists() else range(24)
    folder.mkdir(parents=True, exist_ok=True)
    for hour in hours:
        duckdb.sql(REQUESTS.format(hour=hour)).write_parquet(str(folder / f"{hour:02}.parquet"))
