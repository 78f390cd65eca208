"""The reference covers the whole interface, and the commands exit and report as it says."""

import inspect
import json
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

import ivmc
from ivmc.cli import main
from tests.docs.pages import ROOT

REFERENCE = "\n".join((ROOT / f"docs/reference/{name}.md").read_text("utf-8") for name in ("commands", "python"))
VIEWS = """
    CREATE TABLE t (k INTEGER, v INTEGER);
    CREATE MATERIALIZED VIEW totals AS SELECT k, sum(v) AS total FROM t GROUP BY k"""
# The commands run in this order. Each has its exit status, and the keys of the objects at each place in its JSON.
REPORTS = {
    "create views.sql": (
        0,
        {"": "view action strategy reason warnings sources", "sources": "source mode note warning"},
    ),
    "load t rows.csv": (0, {"": "table rows_added rows_removed"}),
    "verify": (
        1,
        {
            "": "view ok state reason rows_missing rows_extra columns differences",
            "differences": "kind copies values",
        },
    ),
    "refresh --profile": (
        0,
        {
            "": "view mode reason rows_added rows_removed seconds query_seconds profile",
            "profile": "rule seconds rows sql",
        },
    ),
    "refresh": (0, {"": "view mode reason rows_added rows_removed seconds query_seconds"}),
    "history": (0, {"": "view at mode reason seconds rows_added rows_removed"}),
    "status": (
        0,
        {
            "": "ok views sources consumers sinks",
            "views": "view strategy rows pending state_rows state_bytes parked overdue failed problem "
            "refreshed_at age mode reason seconds query_seconds",
            "sources": "source mode pending state_rows state_bytes problem warning advice rows slot lag_bytes",
            "consumers": "consumer view pending problem",
        },
    ),
    "explain totals --passes": (
        0,
        {
            "": "view verdict freeze strategy reason parked reads sizes bytes sources passes operators",
            "sources": "source mode rows bytes",
            "passes": "name plan",
            "operators": "title rule strategy notes monotone state inputs",
        },
    ),
}
# tests/cli has the statuses that need a second process: 75 for a lock, and 130 for Ctrl-C.
STATUSES = {
    "create views.sql": 0,
    "create missing.sql": 1,
    "refresh nothing": 1,
    "status --max-age 1h": 0,
    "status --max-age 0": 1,
    "refresh --mode fastest": 2,
    "drop": 2,
}


def section(title):
    return re.split(r"\n#+ ", REFERENCE.split(f"# {title}\n")[1])[0]


@pytest.mark.parametrize("name", main.commands)
def test_every_command_and_option_is_in_the_reference(name):
    text = section(f"ivmc {name}") + section("Common options")
    flags = [flag for one in (*main.params, *main.commands[name].params) for flag in one.opts if flag[0] == "-"]
    assert [flag for flag in flags if not re.search(rf"`{flag}[` ]", text)] == []


@pytest.mark.parametrize("name", ivmc.__all__)
def test_everything_public_is_in_the_reference(name):
    value = getattr(ivmc, name)
    assert re.search(rf"`(ivmc\.)?{name}[`(]", REFERENCE)
    assert [f.name for f in (fields(value) if is_dataclass(value) else ()) if f"`{f.name}`" not in REFERENCE] == []
    if inspect.isfunction(value):
        parameters = [one.replace(annotation=one.empty) for one in inspect.signature(value).parameters.values()]
        signature = f"{name}{inspect.Signature(parameters)}`".replace("'", '"')
        assert signature in REFERENCE, f"the reference lacks {signature}"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("views.sql").write_text(VIEWS)
    Path("rows.csv").write_text("k,v\n1,2\n")
    return lambda command: CliRunner().invoke(main, command, env={"IVMC_DB": "shop.duckdb"}, catch_exceptions=False)


def test_the_exit_statuses(run):
    assert {command: run(command).exit_code for command in STATUSES} == STATUSES
    assert re.findall(r"^\| (\d+) \|", section("Exit status"), re.M) == ["0", "1", "2", "75", "130"]


def test_the_keys_of_each_json_report(run):
    for command, (status, places) in REPORTS.items():
        if command == "status":
            run("changes totals --consumer search")
        result = run(f"{command} --json")
        assert result.exit_code == status, result.output
        report = json.loads(result.stdout)
        report = report[0] if isinstance(report, list) else report
        for place, keys in places.items():
            assert set(report[place][0] if place else report) == set(keys.split()), (command, place)
            assert [key for key in keys.split() if f"`{key}`" not in REFERENCE] == []
