"""What has not changed costs no statement of its own."""

import pytest

import ivmc
from ivmc.backends.duckdb.deploy import workspace
from ivmc.sql.session import Session
from tests.support.database import TOTALS, definitions


@pytest.fixture
def statements(monkeypatch):
    run, execute = [], Session._execute
    monkeypatch.setattr(Session, "_execute", lambda self, sql, *a, **k: run.append(sql) or execute(self, sql, *a, **k))
    return run


@pytest.fixture
def bound(monkeypatch):
    keys, bind = [], workspace.bind
    monkeypatch.setattr(workspace, "bind", lambda binder, key, *others: keys.append(key) or bind(binder, key, *others))
    return keys


@pytest.mark.parametrize("call", [ivmc.refresh, ivmc.status])
def test_more_idle_views_take_no_more_statements(db, statements, call):
    counts = []
    for numbers in (range(2), range(2, 6)):
        for n in numbers:
            db.run(f"CREATE TABLE t{n} AS FROM t")
            db.create(**{f"v{n}": f"SELECT k, v FROM t{n}", f"w{n}": f"SELECT sum(v) AS s FROM v{n}"})
        db.reopen()
        statements.clear()
        call(db.con)
        counts.append(len(statements))
    assert counts[0] == counts[1]


def test_a_small_table_that_changes_back_and_forth_is_noticed(db):
    db.run("CREATE TABLE u AS FROM t")
    db.create(a=TOTALS, b="FROM u")
    for value, views in ((11, ()), (10, ("a",)), (11, ()), (10, ()), (11, ("a",)), (10, ())):
        db.run(f"UPDATE t SET v = {value} WHERE note = 'a'")
        assert db.refresh(*views)["a"] == "incremental"
        assert set(db.refresh().values()) == {"skipped"}


def test_only_an_edited_view_and_those_below_it_are_bound(db, bound):
    views = {"a": TOTALS, "b": "SELECT max(total) AS m FROM a", "c": "SELECT k FROM t"}
    db.create(**views)
    bound.clear()
    assert {one.action for one in db.create(**views).values()} == {"unchanged"} and not bound
    created = db.create(**views | {"a": f"{TOTALS} HAVING total > 1"})
    assert {name: one.action for name, one in created.items()} == {"a": "replaced", "b": "replaced", "c": "unchanged"}
    assert bound == ["a", "b"] and [source.mode for source in created["c"].sources] == ["diff"]


@pytest.mark.parametrize("in_the_file", [True, False])
def test_an_unedited_view_follows_its_macro(db, in_the_file):
    view = definitions(a="SELECT twice(v) AS x FROM t")
    ivmc.create(db.con, f"CREATE OR REPLACE MACRO twice(x) AS 2 * x; {view}")
    edit = "CREATE OR REPLACE MACRO twice(x) AS 3 * x;"
    db.run("SELECT 1" if in_the_file else edit)
    assert ivmc.create(db.con, edit * in_the_file + view)[0].action == "replaced"
    assert db.run("SELECT max(x) FROM a") == [(90,)]


@pytest.mark.parametrize(("child_seconds", "mode"), [(60, "incremental"), (0, "full")])
def test_a_child_steps_on_a_recomputed_parent_if_that_pays(db, child_seconds, mode):
    db.run("INSERT INTO t SELECT i % 9, i, 'n' FROM range(120000) r(i)")
    ivmc.create(db.con, "CREATE MATERIALIZED VIEW a WITH (refresh = 'full') AS SELECT k, v FROM t")
    db.create(child="SELECT k, sum(v) AS total FROM a GROUP BY k")
    patch = f"""'{{"costs": {{"query_seconds": {child_seconds}}}}}'"""
    db.run(f"UPDATE _ivmc.catalog SET value = json_merge_patch(value, {patch}) WHERE (kind, key) = ('state', 'child')")
    db.run("INSERT INTO t VALUES (1, 1, 'z')")
    assert [result.mode for result in ivmc.refresh(db.con)] == ["full", mode]
    db.check()


@pytest.mark.parametrize("other", ["none", "open", "closed again"])
def test_replacing_a_table_hides_no_new_macro(db, statements, monkeypatch, other):
    """The macro is replaced during a refresh, which itself changes the catalog."""
    db.run("CREATE MACRO rate() AS 2")
    ivmc.create(db.con, "CREATE MATERIALIZED VIEW whole WITH (refresh = 'full') AS FROM t")
    db.create(a="SELECT v * rate() AS x FROM t")
    early = db.con.cursor() if other == "open" else None
    for _ in range(6):
        statements.clear()
        ivmc.refresh(db.con)
    assert any("duckdb_functions" in sql for sql in statements) == (other == "open")

    def replace_macro(*_):
        if other != "none":
            with early or db.con.cursor() as cursor:
                cursor.execute("CREATE OR REPLACE MACRO rate() AS 3")

    with monkeypatch.context() as patch:
        patch.setattr("ivmc.backends.duckdb.history.record", replace_macro)
        ivmc.refresh(db.con)
    db.refresh("a")
