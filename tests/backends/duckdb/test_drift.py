"""Tables, macros and settings that change under the views."""

import json
from contextlib import chdir
from pathlib import Path

import pytest

import ivmc
from tests.support.database import TOTALS, definitions

INSERT = "INSERT INTO t VALUES (9, 9, 'z')"


@pytest.mark.parametrize("capture", ["trigger", "diff"])
def test_an_added_column_is_harmless_and_a_star_gains_it(db, capture):
    db.create(capture, a=TOTALS, star="FROM t", child="FROM star", rerun="FROM t WHERE random() < 2")
    db.run("INSERT INTO t VALUES (3, 5, 'x'); ALTER TABLE t ADD COLUMN extra INT DEFAULT 4; DELETE FROM t WHERE v = 10")
    assert db.refresh("a") == {"a": "incremental"}
    assert db.refresh() == {"a": "skipped", "star": "full", "child": "full", "rerun": "full"}
    db.run("UPDATE t SET extra = 5")
    assert db.refresh() == {"a": "skipped", "star": "incremental", "child": "incremental", "rerun": "full"}


@pytest.mark.parametrize("capture", ["trigger", "diff"])
def test_a_script_ignores_an_added_column_unless_a_star_would_gain_it(db, capture):
    named, star = db.script(capture, a=TOTALS), db.script(capture, star="FROM t")
    db.run("ALTER TABLE t ADD COLUMN extra INT DEFAULT 4; DELETE FROM t WHERE v = 10")
    db.run(named.refresh)
    db.check("a")
    assert "compile again" in db.refuses(star.refresh)


def test_a_recomputed_view_follows_a_renamed_column(db):
    db.create(rerun="FROM t WHERE random() < 2")
    db.run("ALTER TABLE t RENAME note TO remark")
    assert db.refresh() == {"rerun": "full"}


@pytest.mark.parametrize(
    ("change", "undo", "message"),
    [
        ("ALTER TABLE t RENAME v TO w", "ALTER TABLE t RENAME w TO v", "column v of t is gone"),
        ("ALTER TABLE t RENAME TO u", "ALTER TABLE u RENAME TO t", "t does not exist"),
    ],
)
def test_a_lost_column_is_named_with_its_views(db, change, undo, message):
    db.create("diff", a=TOTALS, b="SELECT v FROM t")
    db.run(f"INSERT INTO t VALUES (3, 5, 'x'); {change}")
    with pytest.raises(ivmc.Error, match=f"{message}, and is read by a, b"):
        db.refresh()
    db.run(undo)
    assert db.refresh() == {"a": "incremental", "b": "incremental"}


@pytest.mark.parametrize("capture", ["trigger", "diff"])
def test_a_retyped_column_recompiles_the_views_that_read_it(db, capture):
    db.create(capture, a=TOTALS, keys="SELECT k FROM t")
    db.run("CREATE OR REPLACE TABLE t AS SELECT k + 1 AS k, v / 2 AS v FROM t")
    assert db.refresh("keys") == {"keys": "full"}
    assert db.refresh() == {"a": "full", "keys": "skipped"}
    assert "v of t was INTEGER and is now DOUBLE" in db.results["a"].reason
    db.run("INSERT INTO t VALUES (3, 5)")
    assert db.refresh() == {"a": "incremental", "keys": "incremental"}


def test_a_script_names_a_retyped_column(db):
    program = db.script("diff", a=TOTALS)
    db.run("ALTER TABLE t ALTER v TYPE DOUBLE")
    assert "a column of t is missing or has another type" in db.refuses(program.refresh)


@pytest.mark.parametrize("by_script", [False, True])
def test_views_of_a_dropped_table_can_be_dropped(db, by_script):
    program = db.script(a=TOTALS) if by_script else db.create(a=TOTALS)
    db.run("DROP TABLE t")
    db.run(program.drop) if by_script else ivmc.drop(db.con, "a")
    assert db.objects() == []


def test_a_table_that_became_a_view(db):
    db.create("diff", a=TOTALS)
    db.run("ALTER TABLE t RENAME TO u; CREATE VIEW t AS FROM u WHERE v > 10")
    assert db.refresh() == {"a": "full"}
    db.run("DELETE FROM u WHERE k = 2")
    assert db.refresh() == {"a": "incremental"}


def test_a_table_that_gained_a_collation(db):
    db.create("diff", a="SELECT count(DISTINCT note) AS n FROM t")
    db.run("CREATE OR REPLACE TABLE t (note VARCHAR COLLATE NOCASE); INSERT INTO t VALUES ('a'), ('A')")
    assert db.refresh() == {"a": "full"}


REDEFINED = {
    "the macro inner_rate was redefined": "CREATE OR REPLACE MACRO inner_rate() AS 3",
    "the view big was redefined": "CREATE OR REPLACE VIEW big AS FROM t WHERE v > 20",
}


@pytest.mark.parametrize("reason", REDEFINED)
def test_redefined_macros_and_views_are_noticed(db, reason):
    db.run("CREATE MACRO inner_rate() AS 2; CREATE MACRO taxed(x) AS x * inner_rate()")
    db.run("CREATE VIEW big AS FROM t WHERE v > 10")
    program = db.script(scripted="SELECT taxed(v) AS x FROM big")
    db.create(a="SELECT taxed(v) AS x FROM big", child="SELECT sum(x) FROM a", other=TOTALS)
    db.run(program.refresh)
    db.run(REDEFINED[reason])
    assert db.refresh() == {"a": "full", "child": "incremental", "other": "skipped"}
    assert db.results["a"].reason == reason
    assert "has been redefined" in db.refuses(program.refresh)


@pytest.mark.parametrize("table", ["t$log", "t$chunks", "a$rows", "a$log"])
def test_dropped_bookkeeping_is_rebuilt(db, table):
    db.create("diff", a=TOTALS, child="SELECT k FROM a")
    db.run(f'DROP TABLE _ivmc."{table}"; DELETE FROM t WHERE k = 2')
    assert db.refresh()["a"] == "full"
    db.run(INSERT)
    assert db.refresh() == {"a": "incremental", "child": "incremental"}


def test_an_upgrade_recompiles_once(db):
    db.create(a=TOTALS, child="SELECT k FROM a")
    for key, text in db.run("SELECT key, value FROM _ivmc.catalog WHERE kind = 'view'"):
        old = json.dumps({**json.loads(text), "compiler": "0.0.0"})
        db.con.execute("UPDATE _ivmc.catalog SET value = ? WHERE kind = 'view' AND key = ?", [old, key])
    db.run(INSERT + "; COMMENT ON VIEW a IS 'mine'")
    assert db.refresh() == {"a": "full", "child": "full"}
    assert db.run("SELECT comment FROM duckdb_views() WHERE view_name = 'a'") == [("mine",)]
    assert db.results["a"].reason == "it was compiled by ivmc 0.0.0"
    db.run("DELETE FROM t WHERE k = 2")
    assert db.refresh() == {"a": "incremental", "child": "incremental"}


def test_a_view_keeps_its_time_zone(db):
    query = "SELECT CAST(ts AS DATE) AS day, count(*) AS n FROM events GROUP BY ALL"
    db.run("SET TimeZone = 'Asia/Tokyo'; CREATE TABLE events (ts TIMESTAMPTZ)")
    program = db.script(scripted=query)
    db.create(a=query, rerun=query + " HAVING random() < 2")
    db.run("SET TimeZone = 'America/Lima'; INSERT INTO events VALUES ('2024-01-01 20:00:00+00')")
    assert [result.mode for result in ivmc.refresh(db.con)] == ["incremental", "full"]
    assert [one.action for one in ivmc.create(db.con, definitions(a=query))] == ["unchanged"]
    assert db.run("SELECT current_setting('TimeZone')") == [("America/Lima",)]
    assert "SET TimeZone = 'Asia/Tokyo'" in db.refuses(program.refresh)
    db.run("SET TimeZone = 'Asia/Tokyo'")
    db.run(program.refresh)
    db.check()


def test_attached_tables(db):
    attach = "ATTACH 'crm.duckdb' AS crm"
    db.run(f"{attach}; CREATE TABLE crm.people AS SELECT 1 AS k, 'Ann' AS name")
    query = "SELECT name, v FROM t JOIN crm.people USING (k)"
    program = db.script(scripted=query)
    sources = db.create("trigger", a=query, local=TOTALS)["a"].sources
    assert {one.source: one.mode for one in sources} == {"t": "trigger", "crm.main.people": "diff"}
    db.run("INSERT INTO crm.people VALUES (2, 'Bo'); DETACH crm")
    with pytest.raises(ivmc.Error, match="people does not exist, or its database is not attached"):
        db.refresh()
    assert db.refresh("local") == {"local": "skipped"}
    db.run(f"{attach} (READ_ONLY)")
    assert db.refresh() == {"a": "incremental", "local": "skipped"}
    db.run(program.refresh)
    db.check()


def test_table_functions_are_compared(db):
    Path("a.txt").write_text("one")
    db.create(texts="SELECT filename, content FROM read_text('*.txt')", names="FROM glob('*.txt')")
    program = db.script(scripted="SELECT content FROM read_text('*.txt')")
    Path("b.txt").write_text("two")
    with chdir(".."):
        assert [result.mode for result in ivmc.refresh(db.con)] == ["incremental", "incremental"]
    assert db.refresh() == {"names": "skipped", "texts": "skipped"}
    db.run(program.refresh)
    db.check()


@pytest.mark.parametrize("condition", ["true", "random() < 2"])
def test_repeated_and_given_column_names_are_not_taken_for_drift(db, condition):
    query = f"SELECT *, k, K, NULL, 1 + 1, 1 + 1, k AS k_1 FROM t WHERE {condition} -- the end"
    sql = "CREATE MATERIALIZED VIEW {0} AS {1}\n; CREATE MATERIALIZED VIEW {0}_named (x, k) AS {1}\n"
    program = ivmc.compile(sql.format("scripted", query), db.con)
    ivmc.create(db.con, sql.format("a", query))
    db.run(f"{program.setup} DELETE FROM t WHERE k = 1; {program.refresh}")
    assert [result.rows_removed for result in ivmc.refresh(db.con)] == [2, 2]
    assert db.run("FROM scripted_named") == db.run("FROM a_named") == db.run(query)


def test_a_view_that_was_dropped_by_hand_comes_back(db):
    db.create(a=TOTALS, child="SELECT k FROM a")
    db.run("DROP VIEW a; DELETE FROM t WHERE k = 2")
    assert db.refresh()["a"] == "full"
    assert db.results["a"].reason == "it was dropped outside ivmc"


@pytest.mark.parametrize("usurper", ["CREATE OR REPLACE VIEW a AS SELECT 1", "DROP VIEW a; CREATE TABLE a AS SELECT 1"])
def test_a_name_that_was_taken_over_is_reported_and_left_alone(db, usurper):
    db.create(a=TOTALS)
    db.run(usurper)
    with pytest.raises(ivmc.Error, match="taken the name a"):
        db.refresh()
    ivmc.drop(db.con, "a")
    assert db.run("FROM a") == [(1,)]
