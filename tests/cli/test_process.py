"""What only a real process shows: locks, signals, pipes, locales, terminals and imports."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ivmc
from tests.support.connections import connect

IVMC = [sys.executable, "-m", "ivmc"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IVMC_DB", "db.duckdb")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    with connect("db.duckdb") as con:
        con.execute("CREATE TABLE t AS FROM range(3) AS r(x)")
        ivmc.create(con, "CREATE MATERIALIZED VIEW größe AS SELECT sum(x) AS s FROM t")


@pytest.fixture(autouse=True)
def children_hear_ctrl_c():
    """A shell starts a background job with SIGINT ignored, which children inherit, as they do not a handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def run(*arguments, **options):
    return subprocess.run([*IVMC, *arguments], capture_output=True, encoding="utf-8", timeout=60, **options)


class Terminal:
    """A command whose output goes to a terminal."""

    def __init__(self, *arguments):
        self.screen, tty = pty.openpty()
        self.process = subprocess.Popen([*IVMC, *arguments], stdout=tty, stderr=tty)
        os.close(tty)

    def read_until(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.screen], [], [], 30)[0], seen
            seen += os.read(self.screen, 4096)
        return seen.decode(errors="ignore")

    def wait(self):
        status = self.process.wait(60)
        os.close(self.screen)
        return status


def test_an_idle_refresh_loads_no_compiler():
    code = "import sys; from ivmc.cli import main; main(['refresh', '-q'], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = (
        "sqlglot",
        "pandas",
        "numpy",
        "ivmc.compiler.ir.scalars",  # which all of the IR imports, but for its stored records
        "ivmc.compiler.rewrite",
        "ivmc.compiler.delta",
        "ivmc.compiler.plan",
        "ivmc.backends.duckdb.deploy",
        "ivmc.backends.duckdb.load",
    )
    assert "ivmc.runtime.refresh" in modules
    assert [name for name in modules if name.startswith(heavy)] == []


def test_a_lock_names_its_holder_and_readers_share():
    with connect("db.duckdb", read_only=True):
        result = run("refresh", "--wait", "0.1")
        assert (result.returncode, result.stdout) == (75, "")
        assert "db.duckdb is locked by " in result.stderr
        assert f"PID {os.getpid()}" in result.stderr
        assert [run(command, "--wait", "0").returncode for command in ("status", "explain")] == [0, 0]


@pytest.mark.parametrize("color", [True, False])
def test_a_terminal_sees_progress_until_the_lock_is_free(monkeypatch, color):
    monkeypatch.setenv("NO_COLOR", "" if color else "1")
    with connect("db.duckdb"):
        terminal = Terminal("refresh")
        terminal.read_until("opening db.duckdb (")
    assert ("\x1b[1m" in terminal.read_until("nothing changed")) == color
    assert terminal.wait() == 0


def test_ctrl_c_during_a_query_leaves_no_traceback_and_no_file(tmp_path):
    (tmp_path / "slow.sql").write_text("SELECT sum(hash(i) * random()) FROM range(1_000_000_000_000) AS r(i)")
    terminal = Terminal("create", "slow.sql", "--db", "new.duckdb")
    try:
        terminal.read_until("building slow")
        terminal.process.send_signal(signal.SIGINT)
        assert "Traceback" not in terminal.read_until("ivmc: interrupted")
        assert terminal.wait() == 130
    finally:
        terminal.process.kill()
    assert not list(tmp_path.glob("new.duckdb*"))


def test_a_closed_pipe_is_no_traceback_and_moves_no_cursor():
    reader, writer = os.pipe()
    os.close(reader)
    status, changes = (
        subprocess.run([*IVMC, *arguments], stdout=writer, stderr=subprocess.PIPE, text=True)
        for arguments in (["status"], ["changes", "größe", "--consumer", "c"])
    )
    os.close(writer)
    assert (status.returncode, status.stderr) == (1, "")
    assert changes.returncode == 1
    assert changes.stderr == "ivmc: error: cannot write the changes: Broken pipe. The next read gives them again\n"
    with connect("db.duckdb") as con:
        assert ivmc.status(con).consumers == ()


def test_an_ascii_locale():
    env = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    result = run("explain", "größe", env=env)
    assert (result.returncode, result.stderr, result.stdout.isascii()) == (0, "", True)
    assert "`- Scan t" in result.stdout
    text = "CREATE MATERIALIZED VIEW v AS SELECT 'é' FROM t"
    assert "'é'" in run("compile", "-", "--part", "setup", input=text, env=env).stdout


def test_refreshing_again_and_again_frees_the_file_in_between():
    with subprocess.Popen([*IVMC, "refresh", "--every", "0.2", "--json"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stdout.readline())[0]["mode"] == "skipped"
            Path("more.csv").write_text("x\n4\n")
            assert run("load", "t", "more.csv").returncode == 0
            assert next(one for line in process.stdout for one in json.loads(line) if one["rows_added"])
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    with connect("db.duckdb") as con:
        assert con.execute("FROM größe").fetchall() == [(7,)]
