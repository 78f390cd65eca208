"""Kills a process that changes, refreshes and delivers without pause."""

import random
import subprocess
import sys
import time

import pytest

import ivmc
from tests.sinks.declared.targets import assert_delivered
from tests.support.marks import slow

WORKER = """
import itertools, random, duckdb, ivmc
con = duckdb.connect("shop.duckdb", config={"autoinstall_known_extensions": False})
for turn in itertools.count():
    some = f"hash(id, {random.randrange(10**9)}) % 20"
    con.execute(f'''BEGIN; UPDATE sales SET n = n + 1, day = (day + 1) % 5 WHERE {some} = 0;
        INSERT INTO sales SELECT id + {random.randrange(10**12)}, day, n FROM sales WHERE {some} = 1;
        DELETE FROM sales WHERE {some} = 1 AND id < 1000; COMMIT''')
    ivmc.refresh(con, mode="full" if turn and random.random() < 0.2 else "auto")
    print(flush=True)
"""


@pytest.mark.parametrize("kills", [1, slow(100)])
def test_one_more_refresh_mends_any_kill(db, target, kills):
    db.run("CREATE TABLE sales AS SELECT range AS id, range % 5 AS day, 1 AS n FROM range(200)")
    query = "SELECT id, max(day) AS day, sum(n) AS total FROM sales GROUP BY id"
    ivmc.create(db.con, f"CREATE MATERIALIZED VIEW v AS {query}; CREATE SINK s FROM v WITH ({target.options})")
    for seed in range(kills):
        db.run("DELETE FROM sales WHERE id > 1000 AND hash(id) % 3 = 0")
        db.con.close()
        with subprocess.Popen([sys.executable, "-c", WORKER], stdout=subprocess.PIPE) as worker:
            assert worker.stdout.readline()
            time.sleep(random.Random(seed).uniform(0, 0.15))
            assert worker.poll() is None
            worker.kill()
        db.reopen()
        ivmc.refresh(db.con)
        assert_delivered(db.con, target)
    assert all(ivmc.verify(db.con))
