"""`explain` opens with what a refresh costs and what would help, and reports show each view's query beside it."""

import pytest
from click.testing import CliRunner

import ivmc
from ivmc.cli import main
from ivmc.runtime.records import new_costs, new_run
from ivmc.runtime.verdict import capture_option, verdict
from tests.support.database import TOTALS


def view(**options):
    inputs = [{"source": {"key": "t", "label": "sales"}}]
    return {"strategy": "delta", "definition": {"options": options}, "inputs": inputs}


def judged(seconds, query, costliest, operators=(), **options):
    run = new_run("incremental", "", seconds) | {"costliest": costliest}
    state, advice = (
        {"costs": new_costs(query, 0, 0), "parked": ""},
        capture_option([view(**options)], "sales", "append"),
    )
    return verdict(view(**options), state, run, operators, {"t": advice})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (judged(0.1, 1, ("source", "t", 0.08)), "80 ms, is finding the changes to sales. `--capture sales=append`."),
        (judged(0.1, 1, ("source", "t", 0.08), owner="dbt"), "The config `capture={'sales': 'append'}`."),
        (judged(0.004, 1, ("source", "t", 0.003)), "That is too little to be worth a change."),
        (judged(0.1, 1, ("operator", "Window", 0.08)), "is the operator Window. Nothing needs to change."),
        (judged(0.1, 0.1, ("operator", "Join", 0.08), owner="dbt"), "The config `refresh='full'` would be"),
        (judged(0.1, 1, ("operator", "Window", 0.08), [{"title": "W", "strategy": "rescan"}]), "keep W from rereading"),
    ],
)
def test_the_one_thing_that_would_help(text, expected):
    assert expected in text


def test_explain_opens_with_the_latest_step(db):
    db.create(a=TOTALS)
    assert str(ivmc.explain(db.con, "a")).startswith("No refresh has had changes to apply yet. Its query takes")
    db.run("INSERT INTO t VALUES (3, 1, 'd')")
    db.refresh()
    db.refresh()
    assert str(ivmc.explain(db.con, "a")).startswith("A refresh takes")
    assert db.results["a"].query_seconds == ivmc.status(db.con).views[0].query_seconds > 0


@pytest.mark.parametrize("command", ["refresh", "status"])
def test_reports_fit_120_columns(db, command):
    name = "a_view_with_the_kind_of_name_that_a_package_of_models_would_give_it"
    ivmc.create(db.con, f"CREATE MATERIALIZED VIEW {name} AS SELECT k, random() AS r FROM t")
    db.con.close()
    output = CliRunner().invoke(main, [command, "--db", str(db.path)]).output
    assert max(map(len, output.splitlines())) <= 120
    assert name in output and " query " in output
