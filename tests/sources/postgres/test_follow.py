"""`refresh --follow` in a process of its own, from PostgreSQL and from files into a sink in PostgreSQL."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import psycopg

import ivmc
from tests.sources.postgres.shop import Shop
from tests.support.postgres import running_server


@contextmanager
def following(shop, *options):
    shop.con.close()
    command = [sys.executable, "-m", "ivmc", "refresh", "--follow", "--db", shop.path, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(dsn, query, expected):
    deadline = time.monotonic() + 60
    with psycopg.connect(dsn, autocommit=True) as con:
        while (found := con.execute(query).fetchall()) != expected:
            assert time.monotonic() < deadline, found
            time.sleep(0.02)


def test_it_rides_out_a_restart_and_ends_cleanly_on_sigterm(tmp_path):
    with running_server() as server, Shop(server.new_database(), tmp_path / "shop.duckdb") as shop:
        shop.pg("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)")
        shop.create("t", total="SELECT sum(n) AS n FROM t")
        ivmc.create(shop.con, f"CREATE SINK report FROM total WITH (postgres = '{shop.dsn}')")
        with following(shop) as process:
            shop.pg("INSERT INTO t VALUES (2, 10)")
            assert process.stdout.readline().endswith(": total +1 -1\n")
            wait_for(shop.dsn, "SELECT n FROM report", [(11,)])
            server.stop("fast")
            assert process.stderr.readline().startswith("ivmc: error: ")
            server.start()
            with psycopg.connect(shop.dsn) as con:
                con.execute("INSERT INTO t VALUES (3, 100)")
            wait_for(shop.dsn, "SELECT n FROM report", [(111,)])
            process.terminate()
            assert process.wait() == 0
            assert "that failure is over" in process.stderr.read()
        shop.reopen()
        assert all(ivmc.verify(shop.con))


def test_files_are_polled_and_each_step_is_a_line_of_json(shop, tmp_path):
    (tmp_path / "1.csv").write_text("n\n1\n")
    ivmc.create(shop.con, "SELECT sum(n) AS n FROM '*.csv'", name="total")
    with following(shop, "--json") as process:
        for number in (2, 3):
            (tmp_path / "draft").write_text(f"n\n{number}\n")
            (tmp_path / "draft").rename(tmp_path / f"{number}.csv")
            [result] = json.loads(process.stdout.readline())
            assert (result["view"], result["mode"], result["rows_added"]) == ("total", "incremental", 1)
            assert datetime.fromisoformat(result["at"]) < datetime.now(UTC)
        process.terminate()
        assert (process.wait(), process.stdout.read()) == (0, "")
    shop.reopen()
    assert shop.rows("FROM total") == [(6,)]
