"""What holds for every kind of target."""

import shutil

import pytest

import ivmc
from tests.sinks.declared.targets import Parquet, assert_delivered

ROWS = "SELECT range AS id, range % 3 AS day, 'n' || range % 4 AS note, range AS n FROM range(30)"
VIEW = "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT id, day, note, sum(n) AS total FROM sales GROUP BY ALL;"
CHANGES = (
    "INSERT INTO sales VALUES (30, 3, NULL, 5), (31, NULL, '', 6)",
    "UPDATE sales SET n = n + 9 WHERE id % 4 = 0",
    "UPDATE sales SET day = 1 WHERE id = 2",
    "DELETE FROM sales WHERE day = 0",
    "DELETE FROM sales",
    "INSERT INTO sales VALUES (1, 1, 'again', 1)",
)


def sink(target, name="s"):
    return f"CREATE OR REPLACE SINK {name} FROM v WITH ({target.options});"


@pytest.fixture
def sunk(db, target):
    db.run(f"CREATE TABLE sales AS {ROWS}")
    ivmc.create(db.con, VIEW + sink(target))
    return db


def test_a_target_follows_its_view_by_changes_alone(sunk, target, rewrites):
    for change in CHANGES:
        sunk.run(change)
        assert [one.view for one in ivmc.refresh(sunk.con)] == ["v"]
        assert_delivered(sunk.con, target)
        assert [(one.view, one.state) for one in ivmc.verify(sunk.con)] == [("v", "ok"), ("s", "ok")]
    assert not rewrites


def test_nothing_is_written_when_nothing_has_changed(sunk, target):
    before = target.version()
    ivmc.refresh(sunk.con)
    sunk.run("UPDATE sales SET n = n")
    ivmc.refresh(sunk.con)
    assert [one.action for one in ivmc.create(sunk.con, VIEW + sink(target))] == ["unchanged"] * 2
    assert target.version() == before


def test_a_failing_sink_holds_back_nothing_and_catches_up(sunk, target, rewrites):
    other = Parquet(location="other")
    ivmc.create(sunk.con, sink(other, "second"))
    target.break_down()
    for change in CHANGES[:2]:
        sunk.run(change)
        with pytest.raises(ivmc.Error, match="cannot write the sink s "):
            ivmc.refresh(sunk.con)
    assert ivmc.verify(sunk.con, "v")[0].ok
    assert_delivered(sunk.con, other)
    status = ivmc.status(sunk.con, max_age=3600)
    assert not status.ok and not status.consumers and not status.views[0].failed
    assert [(one.sink, one.pending, bool(one.problem)) for one in status.sinks] == [
        ("s", 18, True),
        ("second", 0, False),
    ]
    assert [(one.view, one.mode) for one in ivmc.refresh(sunk.con, keep_going=True)][-1] == ("s", "failed")
    target.recover()
    rewrites.clear()
    ivmc.refresh(sunk.con)
    assert_delivered(sunk.con, target)
    assert ivmc.status(sunk.con, max_age=3600).ok and not rewrites


def test_a_step_that_reached_the_target_is_not_applied_twice(sunk, target, monkeypatch, rewrites):
    def die(*_):
        raise KeyboardInterrupt

    sunk.run(CHANGES[1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ivmc.backends.duckdb.transaction.DatabaseTransaction.save_consumers", die)
        ivmc.refresh(sunk.con)
    sunk.run(CHANGES[0])
    ivmc.refresh(sunk.con)
    assert_delivered(sunk.con, target)
    assert not rewrites


def test_a_restored_database_takes_another_course(sunk, target):
    sunk.con.close()
    shutil.copy(sunk.path, "backup")
    for change in CHANGES[:2]:
        sunk.reopen()
        sunk.run(change)
        ivmc.refresh(sunk.con)
        assert_delivered(sunk.con, target)
        sunk.con.close()
        shutil.copy("backup", sunk.path)


@pytest.mark.parametrize("loss", ["restore", "remove"])
def test_a_target_that_has_lost_steps_is_written_again(sunk, target, loss):
    target.back_up()
    sunk.run(CHANGES[1])
    ivmc.refresh(sunk.con)
    getattr(target, loss)()
    assert ivmc.verify(sunk.con, "s")[0].state == "stale"
    ivmc.refresh(sunk.con)
    assert_delivered(sunk.con, target)


def test_an_edited_view_reaches_its_target(sunk, target):
    for items in ("sum(n) + 1 AS total", "max(n)::TEXT AS total, count(*) AS entries", "min(n) AS least"):
        ivmc.create(sunk.con, VIEW.replace("sum(n) AS total", items))
        assert_delivered(sunk.con, target)
        sunk.run(CHANGES[1])
        ivmc.refresh(sunk.con)
        assert_delivered(sunk.con, target)


def test_someone_elses_target_is_refused(db, target):
    db.run(f"CREATE TABLE sales AS {ROWS}")
    target.occupy()
    before = target.version()
    with pytest.raises(ivmc.Error, match=r"no \w* ?sink of ivmc's"):
        ivmc.create(db.con, VIEW + sink(target))
    assert target.version() == before and not ivmc.status(db.con).views


def test_dropping_a_sink_leaves_its_data_and_no_log(sunk, target):
    before = target.version()
    with pytest.raises(ivmc.Error, match="sinks read what you would drop: s"):
        ivmc.drop(sunk.con, "v")
    assert ivmc.drop(sunk.con, "s") == ["s"]
    sunk.run(CHANGES[0])
    ivmc.refresh(sunk.con)
    assert target.version() == before and not sunk.run("FROM duckdb_tables() WHERE table_name = 'v$log'")
    ivmc.create(sunk.con, sink(target))
    assert_delivered(sunk.con, target)
    assert ivmc.drop(sunk.con, all=True) == ["v", "s"]
    assert not sunk.run("FROM duckdb_schemas() WHERE schema_name = '_ivmc'")


def test_a_target_hears_only_of_what_is_committed(sunk, target):
    before = target.version()
    for ending in ("ROLLBACK", "COMMIT"):
        sunk.run(f"BEGIN; {CHANGES[0]}")
        ivmc.refresh(sunk.con)
        sunk.run(ending)
    sunk.run(CHANGES[1])
    assert not all(ivmc.verify(sunk.con)) and target.version() == before
    ivmc.refresh(sunk.con, "s")
    assert_delivered(sunk.con, target)


def test_rows_that_are_equal_only_under_a_collation_stay_apart(db, target):
    db.run("CREATE TABLE sales (id INT, day INT, note TEXT COLLATE NOCASE); INSERT INTO sales VALUES (1, 1, 'a')")
    target.options = target.options.partition(", key")[0]
    ivmc.create(db.con, f"CREATE MATERIALIZED VIEW v AS FROM sales; {sink(target)}")
    for change in ("INSERT INTO sales VALUES (1, 1, 'c'), (1, 1, 'C')", "DELETE FROM sales WHERE ascii(note) = 99"):
        db.run(f"{change}; UPDATE sales SET note = 'A' WHERE note = 'a'")
        ivmc.refresh(db.con)
        assert_delivered(db.con, target)


def test_duplicates_and_nulls_come_and_go(db, target):
    if "key =" in target.options:
        target.options = target.options.partition(", key")[0]
    columns = "nullif(range % 2, 1) AS id, nullif(range % 3, 2) AS day, range AS n"
    db.run(f"CREATE TABLE sales AS SELECT {columns} FROM range(30)")
    ivmc.create(db.con, f"CREATE MATERIALIZED VIEW v AS SELECT id, day FROM sales; {sink(target)}")
    for change in ("DELETE FROM sales WHERE n < 8", "INSERT INTO sales FROM sales", "DELETE FROM sales WHERE n > 9"):
        db.run(change)
        ivmc.refresh(db.con)
        assert_delivered(db.con, target)
