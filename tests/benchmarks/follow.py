"""From a commit in PostgreSQL, through `refresh --follow`, to a sink in the same database."""

import random
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import ivmc
from tests.benchmarks.tpch import connect, seconds

SCALE, RATE = 100, 100  # pgbench's: ten million accounts, and transactions in a second
QUERY = "SELECT bid, count(*) AS accounts, sum(abalance) AS balance FROM pgbench_accounts GROUP BY bid"
_LAG = "SELECT max(pg_current_wal_lsn() - confirmed_flush_lsn) FROM pg_replication_slots"
_BETWEEN_COMMITS = """SELECT pg_xact_commit_timestamp(r.xmin) - pg_xact_commit_timestamp(a.xmin)
    FROM report r, pgbench_accounts a WHERE r.bid = 0 AND a.aid = 0"""


@contextmanager
def _running(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _latency(pg, balance):
    """Change the one account of a branch that pgbench does not know, and wait for the sink to show it.

    Return the seconds until polling finds it there, and those between the two commits by the server's own timestamps.
    """
    time.sleep(random.uniform(0, 0.3))
    pg.execute("UPDATE pgbench_accounts SET abalance = %s WHERE aid = 0", [balance])
    committed = time.perf_counter()
    while pg.execute("SELECT balance FROM report WHERE bid = 0").fetchone() != (balance,):
        time.sleep(0.003)
    return time.perf_counter() - committed, pg.execute(_BETWEEN_COMMITS).fetchone()[0].total_seconds()


def follow(args):
    """The time from a commit to its showing in a sink, while pgbench writes, beside REFRESH MATERIALIZED VIEW."""
    import psycopg

    from tests.support.postgres import programs, running_server

    with running_server(track_commit_timestamp="on") as server, TemporaryDirectory() as folder:
        dsn, path, pgbench = server.new_database(), Path(folder, "views.duckdb"), programs() / "pgbench"
        subprocess.run([pgbench, "--initialize", "--quiet", f"--scale={SCALE}", dsn], check=True, capture_output=True)
        pg = psycopg.connect(dsn, autocommit=True)
        pg.execute(f"INSERT INTO pgbench_accounts VALUES (0, 0, 0); CREATE MATERIALIZED VIEW own AS {QUERY}")
        with connect(path) as con:
            source = f"CREATE SOURCE pgbench_accounts WITH (postgres = '{dsn}', columns = 'aid, bid, abalance')"
            sink = f"CREATE SINK report FROM branches WITH (postgres = '{dsn}', key = 'bid')"
            ivmc.create(con, f"{source}; CREATE MATERIALIZED VIEW branches AS {QUERY}; {sink}")
        with _running(pgbench, "--no-vacuum", "--client=2", f"--rate={RATE}", "--time=86400", dsn):
            own = median(seconds(pg.execute, "REFRESH MATERIALIZED VIEW own") for _ in range(5))
            with _running(sys.executable, "-m", "ivmc", "refresh", "--follow", "--db", path) as follower:
                latencies, balance = [], 1
                _latency(pg, balance)  # which waits for the process to start
                for minute in range(1, args.minutes + 1):
                    end, first, lag = time.monotonic() + 60, len(latencies), 0
                    while time.monotonic() < end:
                        latencies.append(_latency(pg, balance := balance + 1))
                        lag = max(lag, pg.execute(_LAG).fetchone()[0])
                    memory = int(Path(f"/proc/{follower.pid}/statm").read_text().split()[1]) * 4096
                    size = sum(file.stat().st_size for file in Path(folder).glob("views.duckdb*"))
                    print(
                        f"minute {minute}: median {median(exact for _, exact in latencies[first:]) * 1000:.0f} ms, "
                        f"memory {memory / 1e6:.0f} MB, file and log {size / 1e6:.0f} MB, "
                        f"slot's lag at most {lag / 1000:.0f} kB",
                        flush=True,
                    )
        with connect(path) as con:
            ivmc.refresh(con)
        assert sorted(pg.execute("TABLE report")) == sorted(pg.execute(QUERY))
    print(f"{len(latencies)} commits; REFRESH MATERIALIZED VIEW takes {own * 1000:.0f} ms")
    for method, times in zip(("by polling", "by the commits' timestamps"), zip(*latencies, strict=True), strict=True):
        middle, worst = median(times) * 1000, quantiles(times, n=100)[-1] * 1000
        print(
            f"{method}: median {middle:.1f} ms, or 1/{own * 1000 / middle:.1f} of that; 99th percentile {worst:.0f} ms"
        )
