"""ivmc does a server no harm, and says how to mend what it lacks there."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pytest

import ivmc
from tests.sources.postgres.shop import Shop
from tests.support.postgres import running_server

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)"
TOTAL = "SELECT sum(n) AS total FROM t"


def test_each_missing_privilege_gets_the_statement_that_mends_it(shop):
    role = f"r{shop.server.info.dbname}"
    shop.pg(f"CREATE ROLE {role} LOGIN; CREATE ROLE o{role}; {TABLE}; ALTER TABLE t OWNER TO o{role}")
    shop.pg("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    mended = []
    while len(mended) < 6:
        try:
            ivmc.create(shop.con, shop.source("t", dsn=f"{shop.dsn} user={role}"))
            break
        except ivmc.Error as error:
            assert not shop.leftovers()
            mended.append(re.search(r"Run: (.*?;)", str(error))[1])
            shop.pg(mended[-1])
    assert [statement.split()[-1] for statement in mended] == [f'"{role}";', f'"{role}";', "REPLICATION;", "BYPASSRLS;"]
    assert shop.rows("FROM t") == [(1, 1)]


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("CREATE TABLE t (id int)", r"ALTER TABLE public\.t REPLICA IDENTITY FULL"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "REPLICA IDENTITY FULL"),
        ("CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING", "REPLICA IDENTITY FULL"),
        (
            "CREATE TABLE t (id int, k int) PARTITION BY LIST (k);"
            "CREATE TABLE p PARTITION OF t (PRIMARY KEY (id)) DEFAULT",
            r"ALTER TABLE public\.p REPLICA IDENTITY FULL",
        ),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", "SET LOGGED"),
        ("CREATE VIEW t AS SELECT 1 AS id", "is a view"),
        ("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE c () INHERITS (t)", "inherits"),
        ('CREATE TABLE t (id int PRIMARY KEY, "ID" int)', "two columns named id"),
        ("CREATE TABLE tt (id int PRIMARY KEY)", r"no table t\b.*public\.tt"),
    ],
)
def test_a_table_that_cannot_be_replicated_is_refused(shop, setup, message):
    shop.pg(setup)
    with pytest.raises(ivmc.Error, match=message):
        shop.create("t")
    assert not shop.leftovers()
    assert not shop.rows("FROM duckdb_schemas() WHERE schema_name = '_ivmc'")


def test_a_table_that_loses_its_key_leaves_the_publication(orders):
    orders.pg("ALTER TABLE t DROP CONSTRAINT t_pkey")
    with pytest.raises(ivmc.Error, match="REPLICA IDENTITY FULL"):
        orders.refresh()
    orders.pg("DELETE FROM t WHERE id = 1; ALTER TABLE t REPLICA IDENTITY FULL")
    assert orders.refresh()


@pytest.mark.parametrize(
    "dsn",
    [
        *("password=opensesame", "sslpassword=opensesame", "password=open sesame", "host=127.0.0.1;Pwd=opensesame"),
        *(f"postgresql://me:open{mark}sesame@127.0.0.1/d" for mark in ("", "/", "@")),
    ],
)
def test_a_password_is_refused_and_not_shown(shop, dsn):
    with pytest.raises(ivmc.Error) as refusal:
        ivmc.create(shop.con, shop.source("t", dsn=dsn))
    assert "sesame" not in str(refusal.value) + str(refusal.value.__cause__)


def test_a_failed_create_leaves_nothing_even_after_the_copy(orders):
    orders.pg("CREATE TABLE u (s text PRIMARY KEY); INSERT INTO u VALUES ('x')")
    before = orders.leftovers()
    failing = orders.source("u") + "CREATE MATERIALIZED VIEW bad AS SELECT s::INT AS n FROM u"
    with pytest.raises(ivmc.Error, match="Could not convert"):
        ivmc.create(orders.con, failing)
    assert (orders.leftovers(), orders.published()) == (before, ["t"])
    ivmc.drop(orders.con, all=True)
    with pytest.raises(ivmc.Error, match="Could not convert"):
        ivmc.create(orders.con, failing)
    assert not orders.leftovers()


def test_drop_removes_a_table_from_the_publication_and_with_the_last_the_slot(orders):
    orders.pg("CREATE TABLE u (id int PRIMARY KEY)")
    orders.create("u")
    assert ivmc.drop(orders.con, "t", cascade=True) == ["totals", "t"]
    assert orders.published() == ["u"]
    assert ivmc.drop(orders.con, "u") == ["u"]
    assert not orders.leftovers()
    assert not orders.rows("FROM duckdb_schemas() WHERE schema_name = '_ivmc'")


def test_a_source_that_is_pointed_at_another_database_leaves_nothing_on_the_first(orders, server, tmp_path):
    with Shop(server.new_database(), tmp_path / "unused.duckdb") as other:
        other.pg("CREATE TABLE t (id int PRIMARY KEY, k int, n int); INSERT INTO t VALUES (1, 1, 7)")
        ivmc.create(orders.con, other.source("t"))
        assert [one.mode for one in ivmc.refresh(orders.con, mode="incremental")] == ["incremental"]
        assert (orders.rows("FROM totals"), orders.leftovers(), len(other.leftovers())) == ([(1, 1, 7)], [], 2)


def test_a_database_in_memory_removes_its_slot_when_the_process_ends(shop):
    shop.pg(TABLE)
    program = "import duckdb, ivmc, sys; ivmc.create(duckdb.connect(), sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, shop.source("t")], check=True)
    assert not shop.leftovers()


def test_an_idle_refresh_advances_the_slot_and_status_shows_the_lag(orders):
    ivmc.drop(orders.con, "totals")
    orders.pg("CREATE TABLE other AS SELECT generate_series(1, 20000) AS n")
    [before] = ivmc.status(orders.con).sources
    assert (before.source, before.mode, before.rows, before.slot) == ("t", "postgres", 100, orders.slot())
    ivmc.refresh(orders.con)
    [after] = ivmc.status(orders.con).sources
    assert after.lag_bytes < 500_000 < before.lag_bytes
    orders.con.close()
    shown = subprocess.run(
        [sys.executable, "-m", "ivmc", "status", "--db", orders.path], capture_output=True, text=True
    )
    assert re.search(rf"{before.slot} +[\d.]+ [kM]B +t\n", shown.stdout)


def test_the_server_keeps_no_log_from_before_the_latest_refresh(orders):
    orders.pg("CREATE TABLE other (n int)")
    for _ in range(3):
        orders.pg("INSERT INTO other SELECT generate_series(1, 20000)")
        orders.pg("CHECKPOINT")  # decoding can start again at each of these
    [(before,)] = orders.pg("SELECT redo_lsn::text FROM pg_control_checkpoint()")
    orders.refresh()
    assert orders.pg(
        f"SELECT restart_lsn >= '{before}' FROM pg_replication_slots WHERE slot_name = '{orders.slot()}'"
    ) == [(True,)]


def test_verify_compares_a_replica_with_its_table_and_a_full_refresh_copies_it(orders):
    def state():
        return {one.view: one.state for one in ivmc.verify(orders.con)}["t"]

    assert state() == "ok"
    orders.pg("DELETE FROM t WHERE id = 1")
    assert state() == "stale"
    assert [(one.view, one.state) for one in ivmc.verify(orders.con, "totals")] == [("totals", "stale")]
    orders.refresh()
    orders.con.execute('UPDATE _ivmc."t$rows" SET n = 0 WHERE id = 2')
    [wrong] = ivmc.verify(orders.con, "t")
    assert (wrong.state, wrong.rows_missing, wrong.rows_extra) == ("wrong", 1, 1)
    orders.refresh(mode="full")
    assert (state(), len(orders.leftovers())) == ("ok", 2)


def test_a_server_that_ends_idle_sessions(shop):
    shop.pg(f"{TABLE}; ALTER DATABASE {shop.server.info.dbname} SET idle_session_timeout = '300ms'")
    ivmc.create(shop.con, shop.source("t") + "CREATE MATERIALIZED VIEW slow AS SELECT sleep_ms(400 + 0 * id) FROM t")
    assert len(shop.leftovers()) == 2


def test_a_server_that_is_restored_from_a_copy_of_its_files(tmp_path):
    with running_server() as server, Shop(server.new_database(), tmp_path / "a.duckdb") as shop:

        def while_stopped(action):
            server.stop("fast")
            action()
            server.start()
            shop.server = type(shop.server).connect(shop.dsn, autocommit=True)

        def restore():
            for old in Path(server.folder).iterdir():
                shutil.rmtree(old) if old.is_dir() else old.unlink()
            subprocess.run(["cp", "-a", f"{tmp_path}/backup/.", server.folder], check=True)

        shop.pg(TABLE)
        shop.create("t", total=TOTAL)
        while_stopped(lambda: subprocess.run(["cp", "-a", server.folder, tmp_path / "backup"], check=True))
        shop.pg("INSERT INTO t SELECT i, 1 FROM generate_series(10, 20) i")
        shop.refresh()
        while_stopped(restore)
        shop.pg("INSERT INTO t SELECT i, 2 FROM generate_series(100, 2000) i")
        assert shop.refresh() == {"total": "incremental"}


def test_only_replication_writes_a_replica(orders):
    with pytest.raises(ivmc.Error, match="replicated from t in PostgreSQL"):
        ivmc.load(orders.con, "t", orders.con.sql("SELECT 1 AS id"))
    with pytest.raises(duckdb.Error):
        orders.con.execute("DELETE FROM t")
    assert str(ivmc.explain(orders.con, "t")) == "t: source, replicated from t in PostgreSQL"


def test_a_server_that_lacks_settings_goes_down_and_comes_back(tmp_path):
    with running_server(wal_level="replica") as server, Shop(server.new_database(), tmp_path / "a.duckdb") as shop:

        def restart(**settings):
            server.stop()
            server.settings |= settings
            server.start()
            shop.server = type(shop.server).connect(shop.dsn, autocommit=True)

        shop.pg(TABLE)
        with pytest.raises(ivmc.Error, match="ALTER SYSTEM SET wal_level = logical"):
            shop.create("t")
        restart(wal_level="logical", max_replication_slots=1)
        with pytest.raises(ivmc.Error, match="ALTER SYSTEM SET max_replication_slots"):
            shop.create("t")
        restart(max_replication_slots=2)
        shop.create("t", total=TOTAL, one="SELECT 1 AS n")
        shop.pg("INSERT INTO t VALUES (2, 2)")
        server.stop()
        start = time.monotonic()
        with pytest.raises(ivmc.Error, match="cannot replicate t: PostgreSQL"):
            ivmc.refresh(shop.con)
        modes = {one.view: one.mode for one in ivmc.refresh(shop.con, keep_going=True)}
        assert modes == {"total": "failed", "one": "skipped"}
        assert "refused" in ivmc.status(shop.con).sources[0].problem
        assert [one.action for one in ivmc.create(shop.con, shop.source("t"))] == ["unchanged"]
        with pytest.raises(ivmc.Error, match="Nothing was dropped"):
            ivmc.drop(shop.con, all=True)
        assert time.monotonic() - start < 60
        restart()
        assert shop.refresh()["total"] == "incremental"
        server.stop()
        with pytest.warns(UserWarning, match="pg_drop_replication_slot"):
            assert ivmc.drop(shop.con, all=True, force=True)[-1] == "t"
