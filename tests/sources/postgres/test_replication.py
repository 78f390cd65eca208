"""Whatever happens to a table in PostgreSQL, its views end equal to PostgreSQL's own answers."""

import shutil
from contextlib import suppress

import psycopg
import pytest

import ivmc
from ivmc.sources.postgres import changes, slot

STEP = {"totals": "incremental"}
LARGE = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 300) i)"  # too large to stay in its row


@pytest.fixture(params=[False, True], ids=["one part", "many parts, in files"])
def parts(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(changes, "MOST_CHANGES", 2)
        monkeypatch.setattr("ivmc.sources.postgres.parts._MOST_INLINE", 0)


def test_writes_are_streamed(orders, parts):
    copied = orders.table_id()
    for write in (
        "INSERT INTO t VALUES (0, NULL, 5)",
        "UPDATE t SET n = n * 2 WHERE id % 10 = 0",
        "UPDATE t SET id = -id, n = 1 WHERE id < 5; UPDATE t SET id = 1 WHERE id = -2",
        "DELETE FROM t WHERE id > 90; INSERT INTO t VALUES (95, 1, NULL)",
        "BEGIN; DELETE FROM t; ROLLBACK;"
        "BEGIN; DELETE FROM t WHERE id = 7; SAVEPOINT a; DELETE FROM t; ROLLBACK TO a; COMMIT",
    ):
        orders.pg(write)
        assert orders.refresh() == STEP
    assert orders.refresh() == {"totals": "skipped"}
    assert orders.table_id() == copied


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL", "USING INDEX by_name"])
def test_large_values_that_updates_leave_alone(shop, parts, identity):
    shop.pg("CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL, n int, a text, b text)")
    shop.pg(f"CREATE UNIQUE INDEX by_name ON t (name); ALTER TABLE t REPLICA IDENTITY {identity}")
    shop.pg(f"INSERT INTO t SELECT i, 'n' || i, 0, i || {LARGE}, {LARGE} || i FROM generate_series(1, 4) i")
    shop.create("t")
    copied = shop.table_id()
    for write in (
        "UPDATE t SET n = 1",
        "UPDATE t SET id = id + 10, name = name || 'x'; UPDATE t SET id = id - 9, name = 'n' || id - 9",
        f"UPDATE t SET a = 'short' WHERE id = 2; UPDATE t SET n = 2; UPDATE t SET b = NULL WHERE id = 3;"
        f"INSERT INTO t VALUES (9, 'new', 0, {LARGE}, NULL); UPDATE t SET n = 3",
    ):
        shop.pg(write)
        shop.refresh()
    assert shop.table_id() == copied


def test_a_table_without_a_key_keeps_its_duplicates(shop, parts):
    shop.pg("CREATE TABLE t (x float8, s text, d interval); ALTER TABLE t REPLICA IDENTITY FULL")
    shop.pg("INSERT INTO t VALUES (0, 'a', '1 mon'), (0, 'a', '1 mon'), ('-0', 'a', '30 days'), (NULL, NULL, NULL)")
    ivmc.create(shop.con, shop.source("t") + "CREATE MATERIALIZED VIEW v AS SELECT x::VARCHAR AS x, d::VARCHAR FROM t")
    copied = shop.table_id()
    shop.pg("DELETE FROM t WHERE ctid = '(0,1)' OR s IS NULL; UPDATE t SET s = 'b' WHERE ctid = '(0,3)'")
    assert [one.mode for one in ivmc.refresh(shop.con)] == ["incremental"]
    assert shop.rows("FROM v ORDER BY x") == [("-0.0", "30 days"), ("0.0", "1 month")]
    assert (shop.rows("SELECT s FROM t ORDER BY s"), shop.table_id()) == ([("a",), ("b",)], copied)


def test_keys_are_not_equated_by_the_connections_collation(shop):
    shop.pg("CREATE TABLE t (id text PRIMARY KEY, n int); INSERT INTO t VALUES ('a', 1), ('A', 2)")
    shop.con.execute("SET default_collation = 'nocase'")
    shop.create("t")
    shop.pg("DELETE FROM t WHERE id = 'A'")
    shop.refresh()


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE t; INSERT INTO t VALUES (1, 1, 1)",
        "ALTER TABLE t ALTER n TYPE int USING n * 2",
        "ALTER TABLE t DROP n; ALTER TABLE t ADD n int DEFAULT 3",
        "ALTER TABLE t RENAME k TO x; ALTER TABLE t RENAME n TO k; ALTER TABLE t RENAME x TO n;"
        "UPDATE t SET n = 7 WHERE id = 1;"
        "ALTER TABLE t RENAME k TO x; ALTER TABLE t RENAME n TO k; ALTER TABLE t RENAME x TO n",
        "CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u VALUES (1, 2, 3);DROP TABLE t; ALTER TABLE u RENAME TO t",
        "ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1, 0, 9); ALTER TABLE t REPLICA IDENTITY FULL;"
        "DELETE FROM t WHERE id = 1 AND n = 9; ALTER TABLE t ADD PRIMARY KEY (id);"
        "ALTER TABLE t REPLICA IDENTITY DEFAULT; DELETE FROM t WHERE id = 2",
        "ALTER TABLE t ADD extra text DEFAULT 'x'; DELETE FROM t WHERE id = 2",
        "VACUUM FULL t",
    ],
)
def test_a_change_without_messages_is_found_by_a_copy_and_views_still_step(orders, change):
    orders.pg("DELETE FROM t WHERE id = 50")
    orders.pg(change)
    assert orders.refresh() == STEP
    copied = orders.table_id()
    orders.pg("INSERT INTO t (id, k, n) VALUES (200, 1, 1)")
    assert (orders.refresh(), orders.table_id()) == (STEP, copied)


def test_columns_that_come_go_and_widen(orders):
    orders.create(everything="SELECT * FROM t")
    orders.pg("ALTER TABLE t ADD note text DEFAULT 'x'")
    assert orders.refresh() == {"totals": "skipped", "everything": "full"}
    orders.pg("ALTER TABLE t ALTER k TYPE bigint; UPDATE t SET k = 5000000000 WHERE id = 1")
    assert orders.refresh()["totals"] == "full"
    orders.pg("ALTER TABLE t DROP n")
    with pytest.raises(ivmc.Error, match="column n of t is gone"):
        orders.refresh()
    assert {one.view: one.mode for one in ivmc.refresh(orders.con, keep_going=True)}["totals"] == "failed"
    orders.check("t", "everything")


def test_create_sees_a_column_that_no_refresh_has_seen(orders):
    orders.pg("ALTER TABLE t ADD note text DEFAULT 'x'; DELETE FROM t WHERE id = 1")
    assert orders.create("t", notes="SELECT note FROM t") == {"t": "replaced", "notes": "created"}
    assert orders.refresh() == {**STEP, "notes": "skipped"}
    assert orders.create("t") == {"t": "unchanged"}


def test_an_enum_label_that_is_renamed(shop):
    shop.pg(
        "CREATE TYPE mood AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, m mood); INSERT INTO t VALUES (1, 'a')"
    )
    shop.create("t")
    rename = "ALTER TYPE mood RENAME VALUE '{}' TO '{}'".format
    for statements in (
        [rename("a", "b")],
        ["ALTER TYPE mood ADD VALUE 'typo'", "INSERT INTO t VALUES (2, 'typo')", rename("typo", "c")],
        [rename("c", "brief"), "INSERT INTO t VALUES (3, 'brief')", rename("brief", "c")],
    ):
        for statement in statements:
            shop.pg(statement)
        shop.refresh()
    assert shop.rows("FROM t ORDER BY id") == [(1, "b"), (2, "c"), (3, "c")]


def test_only_the_listed_columns_are_copied_and_watched(shop):
    shop.pg(
        'CREATE TABLE t (id int PRIMARY KEY, secret text, "N n" int, twice int GENERATED ALWAYS AS (id * 2) STORED)'
    )
    shop.pg("INSERT INTO t VALUES (1, 'hidden', 1)")
    with pytest.raises(ivmc.Error, match=r"column twice of public\.t is generated"):
        shop.create("t")
    with pytest.raises(ivmc.Error, match="name its rows by id"):
        ivmc.create(shop.con, shop.source("t", columns="secret"))
    ivmc.create(shop.con, shop.source("t", columns='"N n", ID'))
    copied = shop.table_id()
    shop.pg("ALTER TABLE t ADD other int DEFAULT 1; INSERT INTO t VALUES (2, 'hidden', 5)")
    ivmc.refresh(shop.con)
    assert (shop.rows("FROM t ORDER BY id"), shop.table_id()) == ([(1, 1), (5, 2)], copied)


def test_partitions(shop):
    shop.pg("""
        CREATE TABLE t (id int, k int, n int, PRIMARY KEY (k, id)) PARTITION BY LIST (k);
        CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
        CREATE TABLE t1 (n int, k int NOT NULL, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1);
        INSERT INTO t SELECT i, i % 2, i FROM generate_series(1, 20) i""")
    shop.create("t", "t1", totals="SELECT k, sum(n) AS total FROM t GROUP BY k")
    copied = shop.table_id()
    for change in (
        "UPDATE t SET k = 1 - k WHERE id < 5",
        "CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); DELETE FROM t WHERE id = 1",
        "INSERT INTO t VALUES (1, 2, 3)",
        "CREATE TABLE t9 PARTITION OF t FOR VALUES IN (9); INSERT INTO t VALUES (1, 9, 1), (30, 0, 1); DROP TABLE t9",
    ):
        shop.pg(change)
        assert (shop.refresh(), shop.table_id()) == (STEP, copied)
    for change in (
        "TRUNCATE t0",
        "DROP TABLE t2",
        "CREATE TABLE t3 (LIKE t); INSERT INTO t3 VALUES (1, 3, 1);ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3)",
        "ALTER TABLE t DETACH PARTITION t3; UPDATE t3 SET n = 7; ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3)",
        "ALTER TABLE t DETACH PARTITION t1",
    ):
        shop.pg(change)
        assert shop.refresh() == STEP


@pytest.mark.parametrize(
    "setup",
    [
        "ALTER TABLE t0 REPLICA IDENTITY FULL",
        "CREATE UNIQUE INDEX u ON t (k); ALTER TABLE t REPLICA IDENTITY USING INDEX u;"
        "ALTER TABLE t0 REPLICA IDENTITY USING INDEX t0_k_idx",
    ],
)
def test_a_new_partition_without_a_replica_identity_can_be_written(shop, setup):
    shop.pg("CREATE TABLE t (k int NOT NULL, n int) PARTITION BY LIST (k); CREATE TABLE t0 PARTITION OF t DEFAULT")
    shop.pg(f"{setup}; INSERT INTO t VALUES (0, 0)")
    shop.create("t")
    shop.pg("CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 1); UPDATE t SET n = n + 1")
    with pytest.raises(ivmc.Error, match=r"ALTER TABLE public\.t1 REPLICA IDENTITY FULL"):
        shop.refresh()
    for change in ("ALTER TABLE t1 REPLICA IDENTITY FULL", "UPDATE t SET n = n + 1"):
        shop.pg(change)
        shop.refresh()
    assert shop.published() == ["t0", "t1"]


@pytest.mark.parametrize("cause", ["a new replica", "a refresh of another"])
def test_a_new_view_sees_one_moment_though_a_replica_awaits_a_copy(orders, cause):
    orders.pg("CREATE TABLE u (id int PRIMARY KEY, m int); CREATE TABLE w (LIKE u INCLUDING ALL)")
    orders.create("u")
    orders.pg("TRUNCATE t; INSERT INTO t VALUES (1, 0, -1); INSERT INTO u VALUES (1, -1)")
    if cause == "a refresh of another":
        ivmc.refresh(orders.con, "u")
        assert "copies it again" in ivmc.status(orders.con).sources[0].problem
    orders.create(*["w"] * (cause == "a new replica"), joined="SELECT n, m FROM t JOIN u USING (id)")
    assert orders.refresh() == {**STEP, "joined": "skipped"}


def test_a_new_view_is_not_built_on_columns_that_are_outdated(orders):
    orders.pg("ALTER TABLE t ADD note text; CREATE TABLE u (id int PRIMARY KEY)")
    with pytest.raises(ivmc.Error, match=r"columns of public\.t have changed; run `ivmc refresh`"):
        orders.create("u", everything="SELECT * FROM t")
    orders.refresh()
    orders.create("u", everything="SELECT * FROM t")


def test_a_table_that_is_added_later_joins_the_slot_however_its_server_is_spelled(orders):
    orders.pg(
        "CREATE TABLE u (k int PRIMARY KEY, name text); INSERT INTO u VALUES (1, 'one'); DELETE FROM t WHERE id = 1"
    )
    copied = orders.table_id()
    ivmc.create(orders.con, orders.source("u", dsn=f"application_name=other {orders.dsn}"))
    orders.create(named="SELECT name, sum(n) AS total FROM t JOIN u USING (k) GROUP BY name")
    orders.pg("UPDATE u SET k = 2; DELETE FROM t WHERE id = 2")
    assert orders.refresh() == {**STEP, "named": "incremental"}
    assert (len(orders.leftovers()), orders.table_id()) == (2, copied)


def test_a_transaction_reaches_the_views_whole(orders, monkeypatch):
    """A transfer commits after the end of the log was taken, and another while one of its tables is copied."""
    orders.pg("CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u VALUES (1, 0)")
    orders.create("u", balance="SELECT (SELECT sum(n) FROM t) + (SELECT sum(n) FROM u) AS n")
    transfer, peek = "UPDATE t SET n = n - 1 WHERE id = 1; UPDATE u SET n = n + 1", slot.Slot.peek
    monkeypatch.setattr(slot.Slot, "peek", lambda *given: (orders.pg(transfer), peek(*given))[1])
    for change in (transfer, "VACUUM FULL u", "VACUUM FULL t"):
        orders.pg(change)
        ivmc.refresh(orders.con)
        assert orders.rows("FROM balance") == [(5050,)]
    monkeypatch.undo()
    orders.refresh()


def test_a_table_that_is_truncated_just_after_the_snapshot(orders, monkeypatch):
    """TRUNCATE shows even to earlier snapshots."""
    from ivmc.sources.postgres.source import PostgresSource

    copy, writes = PostgresSource._copy, ["TRUNCATE t; INSERT INTO t VALUES (1, 1, 1)"]
    monkeypatch.setattr(PostgresSource, "_copy", lambda *given: (writes and orders.pg(writes.pop()), copy(*given))[1])
    orders.pg("VACUUM FULL t")
    assert orders.refresh() == STEP


def test_a_commit_that_is_late_or_asynchronous(orders):
    with psycopg.connect(orders.dsn) as slow:
        slow.execute("UPDATE t SET n = 0 WHERE id = 50")
        orders.pg("SET synchronous_commit = off; INSERT INTO t VALUES (0, 0, 5)")
        assert orders.refresh() == STEP
    assert orders.refresh() == STEP


@pytest.mark.parametrize(
    "loss",
    [
        "SELECT pg_drop_replication_slot('{0}')",
        "DROP PUBLICATION {0}",
        "ALTER PUBLICATION {0} DROP TABLE t",
        "SELECT pg_replication_slot_advance('{0}', pg_current_wal_lsn())",
    ],
)
def test_a_slot_or_a_publication_that_was_lost(orders, loss):
    orders.pg("DELETE FROM t WHERE id = 1")
    orders.pg(loss.format(orders.slot()))
    orders.pg("DELETE FROM t WHERE id = 2")
    assert orders.refresh() == STEP
    copied = orders.table_id()
    orders.pg("DELETE FROM t WHERE id = 3")
    assert (orders.refresh(), orders.table_id(), len(orders.leftovers())) == (STEP, copied, 2)


def test_a_database_that_is_restored_from_a_backup(orders):
    orders.con.close()
    shutil.copy(orders.path, "backup")
    orders.reopen()
    orders.pg("DELETE FROM t WHERE id = 1")
    orders.refresh()
    orders.con.close()
    shutil.move("backup", orders.path)
    orders.reopen()
    assert (orders.refresh(), len(orders.leftovers())) == (STEP, 2)


def test_a_copy_of_the_database_or_a_moved_one_gets_its_own_slot(orders):
    name = orders.slot()
    orders.con.close()
    for copy in ("refreshed.duckdb", "dropped.duckdb"):
        shutil.copy(orders.path, copy)
    orders.pg("DELETE FROM t WHERE id = 1")
    orders.reopen("refreshed.duckdb")
    assert (orders.refresh(), len(orders.leftovers())) == (STEP, 4)
    ivmc.drop(orders.con, all=True)
    orders.reopen("dropped.duckdb")
    ivmc.drop(orders.con, all=True)
    assert orders.slot() == name
    orders.reopen(orders.path.rename("moved.duckdb"))
    assert (orders.refresh(), len(orders.leftovers())) == (STEP, 2)
    assert orders.slot() != name
    orders.path.touch()
    ivmc.drop(orders.con, all=True)
    assert not orders.leftovers()


def test_a_database_that_is_made_again_takes_over_its_slot(orders):
    orders.con.close()
    orders.path.unlink()
    orders.reopen()
    orders.pg("DELETE FROM t WHERE id = 1")
    orders.create("t", totals=orders.queries["totals"])
    orders.pg("DELETE FROM t WHERE id = 2")
    assert (orders.refresh(), len(orders.leftovers())) == (STEP, 2)


def test_inside_the_users_transactions(shop):
    shop.pg("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)")
    for end in ("ROLLBACK", "COMMIT"):
        shop.con.execute("BEGIN")
        shop.create("t", totals="SELECT sum(n) AS n FROM t")
        shop.con.execute(end)
        assert not shop.leftovers()
    lags = []
    for end in ("COMMIT", "ROLLBACK", "COMMIT", "COMMIT"):
        shop.con.execute("BEGIN")
        for _ in range(2):
            shop.pg("INSERT INTO t VALUES (1)")
            assert shop.refresh() == STEP
        shop.con.execute(end)
        lags += shop.pg(
            f"SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = '{shop.slot()}'"
        )
    assert lags[-1] > lags[0]


def test_a_view_that_is_recomputed_and_one_over_a_plain_view(orders):
    ivmc.create(orders.con, "CREATE VIEW p AS FROM t; CREATE MATERIALIZED VIEW r WITH (refresh = 'full') AS FROM p")
    orders.queries["r"] = "SELECT * FROM t"
    orders.pg("DELETE FROM t WHERE id = 1")
    assert orders.refresh("r") == {"r": "full"}
    with pytest.raises(ivmc.Error, match="r, totals"):
        ivmc.drop(orders.con, "t")


def test_a_table_that_is_gone_fails_only_its_own_views(orders):
    orders.pg("CREATE TABLE u (id int PRIMARY KEY)")
    orders.create("u", ids="SELECT count(*) AS n FROM u")
    orders.pg("DROP TABLE u; DELETE FROM t WHERE id = 1")
    with pytest.raises(ivmc.Error, match=r"cannot replicate u: .* no longer has the table public\.u"):
        ivmc.refresh(orders.con)
    assert orders.refresh("totals") == STEP
    orders.pg("DELETE FROM t WHERE id = 2")
    assert {one.view: one.mode for one in ivmc.refresh(orders.con, keep_going=True)} == {**STEP, "ids": "failed"}
    ivmc.drop(orders.con, "ids")
    assert {one.view: one.mode for one in ivmc.refresh(orders.con, keep_going=True)}["u"] == "failed"
    orders.pg("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (4)")
    del orders.queries["ids"]
    orders.refresh()


def test_names_stay_data(shop):
    shop.pg(
        """CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."it's %s" ("_weight" int PRIMARY KEY, "x"" %" text, rowid int)"""
    )
    ivmc.create(
        shop.con,
        f"""CREATE SOURCE "T t" WITH (postgres = '{shop.dsn}', table = '"a.b"."it''s %s"');
        CREATE MATERIALIZED VIEW v AS FROM "T t" """,
    )
    shop.pg(
        """INSERT INTO "a.b"."it's %s" VALUES (1, 'a', 2), (2, 'b', 3); DELETE FROM "a.b"."it's %s" WHERE rowid = 3"""
    )
    assert [one.mode for one in ivmc.refresh(shop.con)] == ["incremental"]
    assert shop.rows("FROM v") == [(1, "a", 2)]


def test_a_file_in_postgres_own_dialect(shop):
    shop.pg("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (7)")
    with suppress(UserWarning):
        ivmc.create(
            shop.con, shop.source("t") + "CREATE MATERIALIZED VIEW v AS SELECT id / 2 AS n FROM t", dialect="postgres"
        )
    assert shop.rows("FROM v") == [(3,)]
