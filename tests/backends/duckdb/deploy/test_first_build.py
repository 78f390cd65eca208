"""A first build that differs from the plain query is caught, and one that only chooses otherwise is not."""

from dataclasses import replace

import pytest

import ivmc
from ivmc.backends.duckdb.deploy import builder, first_build
from ivmc.sql import differences
from ivmc.sql.template import plain
from tests.support.database import TOTALS, definitions
from tests.support.marks import grid


@pytest.fixture
def spoil(monkeypatch):
    """Adds a statement to the build of each incremental view `a`, as a faulty rule would."""

    def spoil(statement):
        def build(sources, done, *others):
            if done.view["key"] == "a" and done.view["strategy"] != "recompute":
                done = replace(done, code={**done.code, "build": [*done.code["build"], statement]})
            return builder.build(sources, done, *others)

        statement = plain(statement.format('_ivmc."a$rows"'))
        monkeypatch.setattr("ivmc.backends.duckdb.deploy.deployment.build", build)

    return spoil


FAULTS = {
    "a missing row": (TOTALS, "DELETE FROM {} WHERE k = 1"),
    "a copy too many": ("FROM t", "INSERT INTO {0} FROM {0} LIMIT 1"),
    "a float": ("SELECT k, v / 3 AS x FROM t", "UPDATE {} SET x = x * 1.0001"),
    "beside a list": ("SELECT k, list(v) AS vs FROM t GROUP BY k", "UPDATE {} SET k = 9 WHERE k = 1"),
    "a sort key under a limit": ("SELECT v, note FROM t ORDER BY v LIMIT 2", "UPDATE {} SET v = v + 1"),
    "under a window": ("FROM t QUALIFY row_number() OVER (ORDER BY v) > 1", "DELETE FROM {}"),
}


@grid(way=["alone", "in a transaction", "large"], fault=FAULTS)
def test_a_wrong_build_is_recomputed(db, spoil, monkeypatch, fault, way):
    query, statement = FAULTS[fault]
    spoil(statement)
    if way == "large":
        monkeypatch.setattr(first_build, "_MANY_ROWS", 0)
        monkeypatch.setattr(differences, "_BUCKET_ROWS", 1)
    db.run("BEGIN" if way == "in a transaction" else "SELECT 1")
    with pytest.warns(UserWarning, match="a is recomputed, because .* a bug in ivmc"):
        created = db.create(a=query, child="SELECT count(*) AS n FROM a")
    assert [(one.strategy, "bug" in one.reason) for one in created.values()] == [("recompute", True), ("delta", False)]
    db.run("INSERT INTO t VALUES (3, 5, 'x')")
    assert db.refresh()["a"] == "full"


def test_a_wrong_build_is_refused_if_strict(db, spoil):
    spoil("DELETE FROM {}")
    before = db.objects()
    with pytest.raises(ivmc.Error, match=r"not strictly incremental.*a bug in ivmc"):
        ivmc.create(db.con, definitions(a=TOTALS), strict=True)
    assert db.objects() == before


def test_a_repair_is_checked_too(db, spoil):
    db.create(a="FROM t")
    spoil("DELETE FROM {}")
    db.run("ALTER TABLE t ADD COLUMN extra INTEGER")
    with pytest.warns(UserWarning, match="a bug in ivmc"):
        assert db.refresh() == {"a": "full"}


@pytest.mark.parametrize(
    ("query", "other_answer"),
    [
        ("SELECT k, list(v) AS x FROM t GROUP BY k", "UPDATE {} SET x = list_reverse(x)"),
        ("SELECT k, note FROM t ORDER BY k LIMIT 1", "UPDATE {} SET note = if(note = 'a', 'b', 'a')"),
        ("SELECT sum(if(k = 1, 0.1, -0.2)::DOUBLE) + 0 AS x FROM t", "UPDATE {} SET x = 5e-17"),
        ("SELECT round(avg(v / 7), 2) AS x FROM t", "UPDATE {} SET x = x + 0.01"),
        ("SELECT DISTINCT (k || 'a') COLLATE NOCASE AS x FROM t", "UPDATE {} SET x = upper(x)"),
    ],
)
def test_another_right_answer_passes(db, spoil, query, other_answer):
    spoil(other_answer)
    [created] = ivmc.create(db.con, definitions(a=query))
    assert created.strategy != "recompute"


def test_a_file_that_arrives_meanwhile_is_no_fault(db, spoil):
    db.run("COPY t TO 'one.csv'")
    spoil("COPY t TO 'two.csv'")
    [created] = ivmc.create(db.con, definitions(a="SELECT sum(v) AS total FROM '*.csv'"))
    assert created.strategy == "delta"


RUNAWAY = "SELECT count(*) FROM range(1000000) a, range(1000000) b WHERE hash(a.range, b.range) = 0"


def test_a_build_that_runs_away_falls_back(db, spoil, monkeypatch, caplog):
    monkeypatch.setattr(first_build, "budget", lambda _, done: 0.2 if done.view["strategy"] == "delta" else 100)
    spoil(RUNAWAY)
    with pytest.raises(ivmc.Error, match="a is refused as not strictly incremental: its first build was abandoned"):
        ivmc.create(db.con, definitions(a=TOTALS), strict=True)
    with caplog.at_level("INFO", "ivmc"):
        created = db.create(a=TOTALS)["a"]
    assert created.strategy == "recompute" and "far longer than its query" in created.reason
    assert "building a, table 1 of 2" in caplog.text
    db.run("INSERT INTO t VALUES (3, 1, 'd')")
    assert db.refresh() == {"a": "full"}
