"""A parked view is recomputed by its plain query."""

from pathlib import Path

import pytest

import ivmc
from ivmc.backends.duckdb.capture.files import FilesCapture
from ivmc.backends.duckdb.deploy.deployment import DatabaseDeployment
from ivmc.sql.prepared import WARM_UP
from ivmc.sql.session import Session
from tests.support import tuning
from tests.support.connections import connect
from tests.support.database import TOTALS


@pytest.fixture
def steps_lose(monkeypatch):
    tuning.steps_lose(monkeypatch)


def table_id(db, view):
    return db.run(f"SELECT table_oid FROM duckdb_tables() WHERE table_name = '{view}$rows'")[0][0]


@pytest.mark.parametrize("capture", ["trigger", "diff"])
def test_a_small_view_keeps_its_table_and_reports_net_changes(db, steps_lose, capture):
    db.run("DELETE FROM t; INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')")
    db.create(capture, totals=TOTALS, top="SELECT k, k AS again FROM totals ORDER BY total DESC, k LIMIT 1")
    ids = set()
    for number in range(1, 4 + WARM_UP):
        db.run(f"INSERT INTO t VALUES ({number % 2 + 1}, {10 * number}, 'n')")
        assert db.refresh()["totals"] == "full"
        assert (db.results["totals"].rows_added, db.results["totals"].rows_removed) == (1, 1)
        ids.add(table_id(db, "totals"))
    assert len(ids) == 1
    assert any(timing.sql.startswith("INSERT INTO temp.") for timing in db.results["totals"].profile)
    db.refresh(mode="incremental")
    db.run("DELETE FROM t WHERE v = 10")
    assert db.refresh(mode="incremental")["totals"] == "incremental"


def test_over_a_large_table_the_refresh_after_parking_is_prepared(db, steps_lose):
    db.run("INSERT INTO t SELECT i % 3, i, 'n' FROM range(100000) r(i)")
    db.create(totals=TOTALS)
    for _ in range(2):
        db.run("INSERT INTO t VALUES (1, 1, 'n')")
        assert db.refresh() == {"totals": "full"}
    assert not any(timing.sql.startswith("CREATE") for timing in db.results["totals"].profile)


def test_a_retyped_column_reaches_a_parked_view(db, steps_lose):
    db.create("diff", totals=TOTALS)
    for change in ("UPDATE t SET v = v + 1", "UPDATE t SET v = v + 1", "ALTER TABLE t ALTER v TYPE DOUBLE USING v / 4"):
        db.run(change)
        assert db.refresh() == {"totals": "full"}


def test_a_query_over_files_is_timed_although_their_copy_is_quick_to_read(db, monkeypatch):
    """Or the view would be parked, in the belief that reading the files takes as little."""
    Path("a.csv").write_text("k,v\n1,2\n")
    run, statements = Session.run_once, []
    monkeypatch.setattr(Session, "run_once", lambda session, sql: (statements.append(sql), run(session, sql)))
    ivmc.create(db.con, "SELECT k, sum(v) FROM '*.csv' GROUP BY k", name="totals")
    assert any(sql.startswith("CREATE TEMP TABLE") and "*.csv' GROUP BY k" in sql for sql in statements)


def write_database(columns):
    with connect("other.duckdb") as other:
        other.execute(f"CREATE OR REPLACE TABLE rows AS SELECT {columns}")


def write_file(columns):
    with connect() as other:
        other.execute(f"COPY (SELECT {columns}) TO 'rows.csv'")


@pytest.mark.parametrize("earlier_refreshes", [0, 1, 2])
@pytest.mark.parametrize("columns", ["3 AS v, 4 AS k", "3 AS k, 0.5 AS v", "3 AS k, 4 AS v, 5 AS extra"])
@pytest.mark.parametrize(
    ("source", "write"), [("'*.csv'", write_file), ("read_duckdb('other.duckdb')", write_database)], ids=["csv", "db"]
)
def test_a_source_that_is_not_captured_changes_its_columns(
    db, steps_lose, monkeypatch, source, write, columns, earlier_refreshes
):
    monkeypatch.setattr("ivmc.runtime.policy.is_loss", lambda *_: True)
    write("1 AS k, 2 AS v")
    db.create(all_rows=f"SELECT *, v AS n FROM {source}")
    for _ in range(earlier_refreshes):
        db.refresh()
    write(columns)
    assert db.refresh() == {"all_rows": "full"}


def test_a_replaced_table_gets_triggers_again_only_when_a_view_steps_on_it(db, steps_lose):
    db.create("trigger", totals=TOTALS)
    db.run("INSERT INTO t VALUES (1, 1, 'n')")
    db.refresh()
    for turn in range(2):
        db.run(f"CREATE OR REPLACE TABLE t AS FROM t WHERE v > {turn}; COMMENT ON TABLE t IS 'of night {turn}'")
        assert (db.refresh(), db.triggers()) == ({"totals": "full"}, 0)
    db.run("DELETE FROM t WHERE v = 10")
    assert (db.refresh(), ivmc.status(db.con).views[0].pending) == ({"totals": "full"}, None)
    db.refresh(mode="incremental")
    db.run("INSERT INTO t VALUES (2, 2, 'n')")
    assert (db.refresh(mode="incremental"), db.triggers()) == ({"totals": "incremental"}, 3)
    assert db.run("SELECT comment FROM duckdb_tables() WHERE table_name = 't'") == [("of night 1",)]


@pytest.mark.parametrize("capture", ["trigger", "diff"])
def test_a_parked_view_sees_a_change_that_another_views_refresh_took_from_the_log(db, steps_lose, capture):
    db.create(capture, totals=TOTALS, other="SELECT DISTINCT v FROM t")
    for value, first, mode in [(1, "totals", "auto"), (2, "other", "incremental"), (3, "other", "incremental")]:
        db.run(f"INSERT INTO t VALUES (1, {value}, 'n')")
        db.refresh(first, mode=mode)
        db.refresh("totals")


def write_numbers(*numbers):
    for number in numbers:
        Path(f"{number}.csv").write_text(f"k,v\n1,{number}\n")


def test_a_parked_view_sees_a_file_go_that_could_not_be_captured(db, monkeypatch):
    write_numbers(1)
    db.create(totals="SELECT k, sum(v) AS total FROM '*.csv' GROUP BY k")
    write_numbers(2)
    with monkeypatch.context() as patch:
        patch.setattr(FilesCapture, "_add", lambda _, run, *rest: run.rows("SELECT error('no luck')"))
        db.refresh()
    assert ivmc.status(db.con).views[0].parked
    Path("2.csv").unlink()
    assert db.refresh() == {"totals": "full"}
    assert db.refresh() == {"totals": "skipped"}


@pytest.mark.parametrize("is_redefined", [False, True])
def test_files_outgrow_their_snapshot_just_as_their_capture_is_installed_again(db, monkeypatch, is_redefined):
    monkeypatch.setattr("ivmc.backends.duckdb.capture.files._CHEAP_BYTES", 10)
    write_numbers(1)
    db.create(one="SELECT k FROM '*.csv'", other="SELECT DISTINCT k FROM '*.csv'")
    write_numbers(2)
    if is_redefined:
        db.create(one="SELECT k, v FROM '*.csv'")
    else:
        db.refresh("one", mode="full")
    assert [(one.parked, one.strategy) for one in ivmc.status(db.con).views] == [("", "delta")] * 2
    assert db.refresh("other") == {"other": "incremental"}


def test_a_full_refresh_keeps_a_file_that_arrives_just_after_a_repair(db, monkeypatch):
    write_numbers(1)
    db.create(one="SELECT v FROM '*.csv'", other="SELECT DISTINCT v FROM '*.csv'")
    db.run("DROP VIEW one")
    notes = DatabaseDeployment.notes
    monkeypatch.setattr(DatabaseDeployment, "notes", lambda self: write_numbers(2) or notes(self))
    db.refresh(mode="full")
