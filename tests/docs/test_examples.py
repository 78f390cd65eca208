"""Every example runs, and prints what it should."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ivmc.cli import main
from tests.support.connections import connect

EXAMPLES = Path(__file__).parents[2] / "examples"


def shell(name):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", EXAMPLES / name / "run.sh"], capture_output=True, encoding="utf-8", env={**os.environ, "PATH": path}
    )
    assert done.returncode == 0, done.stderr
    return [" ".join(line.replace("│", " ").split()) for line in done.stdout.splitlines()]


def test_quickstart():
    lines = shell("quickstart")
    assert [line for line in lines if line[:3] in ("NL ", "US ")] == ["NL 1 7.25", "US 1 99.00", "US 2 100.00"]
    assert any(line.startswith("revenue incremental 1 2") for line in lines)
    assert lines[-1] == "revenue ok 0 0"


def test_rollups_outlive_their_logs():
    lines = shell("logs")
    assert [line for line in lines if line.startswith("40,")] == ["40,96000", "40,96100"]
    assert any(line.startswith("daily skipped") for line in lines)
    assert "100 late rows were left out" in " ".join(lines)
    assert any(line.startswith("daily ok 0 0") and "rows are frozen" in line for line in lines)


def test_duckdbs_own_client_maintains_a_view_with_the_scripts():
    header = "sensor,low,high,readings"
    assert shell("standalone") == [header, "boiler,71,98,2", "pump,12,12,1", header, "boiler,71,71,1", "pump,14,14,1"]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("graph", ["incremental, +4 -0: app needs crypto, http, tls, web", "incremental, +0 -6: app needs web"]),
        ("nested", ["incremental [('mug', 10.0, [1]), ('tea', 5.0, [1, 2])]", "incremental [('tea', 4.5, [1, 2])]"]),
        (
            "application",
            [
                "sales: [('Kyoto', 135, 1965), ('Lima', 135, 1965), ('Oslo', 135, 1965)]",
                *("mirrored: True", "verified: True errors: []"),
            ],
        ),
        (
            "python_api",
            [
                *("engaged: incremental, +1 -1", "best: incremental, +1 -1"),
                *("page,visits,_weight", "/,1,-1", "/docs,2,1"),
                *("rows: {'engaged': 2, 'best': 1}", "verified: True", "dropped: ['engaged', 'best']"),
            ],
        ),
    ],
)
def test_python_examples(capsys, name, ending):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-len(ending) :] == ending


def test_the_pipeline_follows_late_corrections_and_deletes(capsys, monkeypatch):
    def in_process(command, check):
        result = CliRunner().invoke(main, command[3:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert " full " not in result.stdout
        if command[3] == "verify":
            with connect("warehouse.duckdb") as con:
                rows = con.execute("SELECT category, orders, revenue FROM daily_sales").fetchall()
            assert rows == [("drinks", 1, 100), ("drinks", 1, 20), ("beans", 1, 40)]

    monkeypatch.setattr(subprocess, "run", in_process)
    runpy.run_path(str(EXAMPLES / "pipeline" / "run.py"), run_name="__main__")
    assert [line for line in capsys.readouterr().out.splitlines() if "[" in line] == [
        "top_products [('mug', 50), ('tea', 30)]",
        "last_30_days [('drinks', 20), ('kitchen', 50)]",
        "top_products [('tea', 120), ('mug', 50)]",
        "last_30_days [('drinks', 60), ('kitchen', 50)]",
        "top_products [('tea', 120), ('coffee', 40)]",
        "last_30_days [('beans', 40), ('drinks', 20)]",
    ]
