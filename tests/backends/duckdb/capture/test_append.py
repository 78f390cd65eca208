"""Under `append`, a table has no copy until it loses a row."""

import pytest

import ivmc
from tests.support.database import TOTALS

ROWS = 300_000


@pytest.fixture
def db(db):
    db.run(f"INSERT INTO t SELECT i % 50, i, 'n' FROM range({ROWS}) r(i); CHECKPOINT")
    db.create({"t": "append"}, a=TOTALS)
    return db


def copied(db):
    return db.run('SELECT count(*) FROM _ivmc."t$copy"')[0][0]


def add(db, rows=10):
    db.run(f"INSERT INTO t SELECT i % 60, i, 'new' FROM range({rows}) r(i)")


def test_new_rows_need_no_copy(db):
    for rows in (1, 20_000, 5):
        add(db, rows)
        assert ivmc.status(db.con).views[0].pending == rows
        assert db.refresh(mode="incremental") == {"a": "incremental"}
        db.reopen()
    assert db.refresh() == {"a": "skipped"} and copied(db) == 0


@pytest.mark.parametrize("lost", ["v = 77", "v < 130000"])
def test_the_first_delete_starts_a_copy(db, lost):
    """After the checkpoint, the new rows may have the rowids of the old ones."""
    [(rows,)] = db.run(f"DELETE FROM t WHERE {lost}")
    db.run("CHECKPOINT")
    add(db, rows)
    assert db.refresh(mode="incremental") == {"a": "full"} and copied(db) > ROWS
    db.run("DELETE FROM t WHERE v = 200000")
    assert db.refresh(mode="incremental") == {"a": "incremental"} and copied(db) > ROWS


def test_rows_of_an_open_transaction_count_once(db):
    db.run("BEGIN; INSERT INTO t VALUES (1, 5, 'mine'), (2, 6, 'undone')")
    assert db.refresh() == {"a": "incremental"}
    db.run("DELETE FROM t WHERE note = 'undone'")
    db.con.cursor().execute("INSERT INTO t VALUES (3, 7, 'theirs')")
    db.run("COMMIT")
    assert db.refresh() == {"a": "incremental"} and copied(db) == 0
    assert db.refresh() == {"a": "skipped"}


def test_the_audit_finds_an_update(db):
    db.run("UPDATE t SET v = -1 WHERE v = 100000")
    reasons = [ivmc.refresh(db.con, mode="incremental")[0].reason for _ in range(20)]
    assert sum("promise about t was broken" in reason for reason in reasons) == 1
    db.check()


def test_a_full_refresh_of_one_view_tells_the_others_of_an_update(db):
    db.create(b="SELECT max(v) AS most, sum(v) AS total FROM t")
    db.run("UPDATE t SET v = -1 WHERE v = 250000")
    db.refresh("a", mode="full")
    assert db.refresh("b") == {"b": "full"}


def test_another_view_may_read_more_columns(db):
    add(db)
    db.create(b="SELECT note, count(*) AS n FROM t GROUP BY note")
    add(db)
    assert db.refresh() == {"a": "incremental", "b": "incremental"} and copied(db) == 0


def test_a_table_that_grows_gives_its_copy_up(db):
    db.run("CREATE TABLE u (v INTEGER); INSERT INTO u VALUES (1)")
    db.create({"u": "append"}, b="SELECT sum(v) AS total FROM u")
    for _ in range(2):
        db.run("INSERT INTO u FROM range(30000)")
        assert db.refresh("b", mode="incremental") == {"b": "incremental"}
        assert db.run('SELECT count(*) FROM _ivmc."u$copy"') == [(0,)]


def test_an_update_is_not_lost_with_the_copy(db, monkeypatch):
    monkeypatch.setattr("ivmc.backends.duckdb.capture.append._CHEAP_ROWS", 100_000)
    db.run("CREATE TABLE u AS SELECT range AS v FROM range(90000)")
    db.create({"u": "append"}, b="SELECT sum(v) AS total FROM u")
    db.run("UPDATE u SET v = 0 WHERE v = 50000; INSERT INTO u FROM range(20000)")
    assert db.refresh("b", mode="incremental") == {"b": "full"}
