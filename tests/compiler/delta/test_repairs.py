"""The work that a step does, and leaves out."""

import pytest

import ivmc
from tests.compiler.delta.harness import Maintained

_TABLE = "CREATE TABLE t AS SELECT (i % 2)::INT AS g, i::INT AS n, (i + 0.25)::DOUBLE AS x FROM range(300) r(i)"
_REPAIR, _DRAINED = "Aggregate: recompute those", "Top-k: the buffers that deletes have drained"


def _view(query: str) -> Maintained:
    return Maintained(_TABLE, f"CREATE MATERIALIZED VIEW v AS {query}", "trigger")


def _written(database: Maintained, changes: str, rule: str) -> list[int]:
    """The rows written by each statement of this rule that the step ran."""
    (result,) = database.step(changes)
    assert result.mode == "incremental", result.reason
    return [timing.rows for timing in result.profile if rule in timing.rule]


def _rows(database: Maintained) -> list[tuple[object, ...]]:
    return database.con.execute("FROM v ORDER BY ALL").fetchall()


@pytest.mark.parametrize("value", ["1e18", "'NaN'", "'inf'"])
def test_a_sum_is_repaired_only_when_an_extreme_value_leaves(value: str) -> None:
    database = _view("SELECT g, sum(x) FROM t GROUP BY g")
    assert not _written(database, f"INSERT INTO t VALUES (0, -1, {value})", _REPAIR)
    assert not _written(database, "DELETE FROM t WHERE n IN (2, 3)", _REPAIR)
    assert _written(database, "DELETE FROM t WHERE n = -1", _REPAIR)
    assert _rows(database) == [(0, 22385.25), (1, 22534.25)]
    assert not _written(database, "DELETE FROM t WHERE n IN (4, 5)", _REPAIR)


def test_a_variance_takes_ordinary_changes_without_repair() -> None:
    database = _view("SELECT g, var_pop(x) FROM t GROUP BY g")
    assert not _written(database, "DELETE FROM t WHERE n >= 298", _REPAIR)
    assert _rows(database) == [(0, pytest.approx(7400, rel=1e-9)), (1, pytest.approx(7400, rel=1e-9))]


def test_a_minimum_is_repaired_only_when_it_leaves() -> None:
    database = _view("SELECT g, min(n) FROM t GROUP BY g")
    assert not _written(database, "DELETE FROM t WHERE n = 2", _REPAIR)
    assert _written(database, "DELETE FROM t WHERE n = 0", _REPAIR)
    assert _rows(database) == [(0, 4), (1, 1)]


def test_a_top_k_rereads_its_input_only_when_its_buffer_drains() -> None:
    database = _view("SELECT n FROM t ORDER BY n LIMIT 2")
    assert _written(database, "DELETE FROM t WHERE n < 100", _DRAINED) == [0]
    assert _written(database, "DELETE FROM t WHERE n < 101", _DRAINED) == [1]
    assert _rows(database) == [(101,), (102,)]


def test_a_newer_row_replaces_the_latest_without_rereading() -> None:
    database = _view("SELECT DISTINCT ON (g) g, n FROM t ORDER BY n DESC")
    assert _written(database, "UPDATE t SET n = 500 WHERE n = 299", _DRAINED) == [0]
    assert _rows(database) == [(0, 298), (1, 500)]


@pytest.mark.parametrize(
    ("query", "rule"),
    [
        ("SELECT g, max(n) FROM t GROUP BY g", "merging cannot settle"),
        ("SELECT n FROM t ORDER BY n DESC LIMIT 2", _DRAINED),
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT t.n FROM r JOIN t ON t.g = r.n) FROM r", "lost a derivation"),
    ],
)
def test_a_step_without_deletes_skips_the_retractions(query: str, rule: str) -> None:
    database = _view(query)
    assert not _written(database, "INSERT INTO t VALUES (1, 1000, 0)", rule)
    assert _written(database, "DELETE FROM t WHERE n = 1000", rule)


@pytest.mark.parametrize(
    ("query", "monotone"),
    [
        ("SELECT DISTINCT a.g FROM t a JOIN t b ON a.n = b.g", True),
        ("FROM t WHERE n IN (SELECT g FROM t)", True),
        ("FROM t a WHERE NOT EXISTS (FROM t b WHERE b.g = a.n)", False),
        ("SELECT g, count(*) FROM t GROUP BY g", False),
        ("SELECT n FROM t EXCEPT SELECT g FROM t", False),
    ],
)
def test_explain_says_whether_a_view_only_grows(query: str, monotone: bool) -> None:
    top_operator_rule = str(ivmc.explain(_view(query).con, "v")).partition("\n\n")[2].splitlines()[2]
    assert top_operator_rule.endswith("; monotone") == monotone


@pytest.mark.parametrize("subquery", ["SELECT x FROM t WHERE n = 7", "SELECT x FROM t i WHERE i.n = o.n + 7"])
def test_a_second_row_in_a_scalar_subquery_fails_the_refresh_until_it_is_mended(subquery: str) -> None:
    database = _view(f"SELECT n, ({subquery}) FROM t o WHERE n = 0")
    with pytest.raises(ivmc.Error, match="More than one row"):
        database.step("INSERT INTO t VALUES (1, 7, 0.5)")
    assert _rows(database) == [(0, 7.25)]
    assert [result.mode for result in database.step("DELETE FROM t WHERE x = 7.25")] == ["incremental"]
    assert _rows(database) == [(0, 0.5)]


def test_a_transient_overflow_does_not_abort_the_users_transaction() -> None:
    database = _view("SELECT max(g), sum(n * 2) FROM t")
    database.con.execute("BEGIN")
    (result,) = database.step("INSERT INTO t VALUES (0, 2000000000, 0); DELETE FROM t WHERE n > 298")
    database.con.execute("COMMIT")
    assert (result.mode, _rows(database)) == ("incremental", [(1, 298 * 299)])
