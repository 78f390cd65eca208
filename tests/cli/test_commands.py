"""The commands, run in this process."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import ivmc
from ivmc.cli import main
from tests.support.connections import connect

TOTALS = "CREATE MATERIALIZED VIEW totals AS SELECT k, sum(x) AS total FROM t GROUP BY k;\n"
RANKS = "CREATE MATERIALIZED VIEW ranks AS SELECT k, percent_rank() OVER (ORDER BY total) AS r FROM totals;\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IVMC_DB", "db.duckdb")
    sql("CREATE TABLE t AS FROM (VALUES ('a', 1), ('b', 5)) AS t(k, x)")
    Path("views.sql").write_text(TOTALS + RANKS)


def sql(text, path="db.duckdb"):
    with connect(path) as con:
        return con.execute(text).fetchall()


def run(*arguments, status=0, **options):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def report(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def files():
    return sorted(path.name for path in Path().iterdir())


def test_a_views_life_in_json():
    created = report("create", "views.sql")
    assert [(c["view"], c["action"], c["strategy"]) for c in created] == [
        ("totals", "created", "delta"),
        ("ranks", "created", "rescan"),
    ]
    Path("new.csv").write_text("k,x\na,9\nc,2\n")
    assert report("load", "t", "new.csv", "--key", "k") == {"table": "t", "rows_added": 2, "rows_removed": 1}
    assert [(v["view"], v["pending"]) for v in report("status")["views"]] == [("totals", 3), ("ranks", 0)]
    assert [(v["ok"], v["state"]) for v in report("verify", status=1)] == [(False, "stale")] * 2
    [done] = report("refresh", "totals", "--mode", "incremental")
    assert (done["mode"], done["rows_added"], done["rows_removed"], "profile" in done) == ("incremental", 2, 1, False)
    assert any("CREATE" in timing["sql"] for timing in report("refresh", "--profile")[1]["profile"])
    assert [v["state"] for v in report("verify")] == ["ok", "ok"]
    assert report("explain", "ranks")["reads"] == ["totals"]
    assert "ranks" in run("drop", "totals", status=1).stderr
    assert report("drop", "totals", "--cascade") == ["totals", "ranks"]


def test_create_explains_its_choices():
    assert run("create", "views.sql", "--dry-run").stdout.endswith("source  capture\nt       diff\n")
    assert "not strictly incremental" in run("create", "views.sql", "--strict", status=1).stderr
    result = run("create", "views.sql", "--capture", "t=trigger")
    assert result.stdout.splitlines()[:2] == ["view    action   strategy", "totals  created  delta"]
    assert re.search(r"^ranks +created +rescan: Window percent_rank.*whole\s+input$", result.stdout, re.M | re.S)
    assert re.search(r"^t: DuckDB now refuses MERGE.*--capture\s+t=diff", result.stdout, re.M | re.S)
    sql("CREATE INDEX i ON t (k)")
    assert "it has a key or an index" in run("create", "views.sql", "--capture", "t=trigger", status=1).stderr
    assert "t: it has diff capture in place of trigger" in run("create", "views.sql", "--capture", "trigger").stdout


def test_verify_shows_rows_and_quiet_shows_only_failures():
    assert run("-q", "create", "-", input=TOTALS).output == ""
    sql("INSERT INTO t VALUES (NULL, 2)")
    assert run("verify", status=1).stdout.splitlines()[-2:] == ["totals   k     total", "missing  NULL  2"]
    assert run("verify", "--quiet", status=1).output == "ivmc: error: not verified: totals (stale)\n"
    assert run("refresh", "--quiet", "--publish", "out.duckdb").output == ""
    assert sql("SELECT count(*) FROM totals", "out.duckdb") == [(3,)]
    assert run("status", "-q", "--max-age", "1h").output == ""
    assert "totals" in run("status", "--max-age", "0", status=1).stderr


def test_changes():
    run("create", "-", input=TOTALS)
    assert run("changes", "totals", "--consumer", "c").output == "k,total,_weight\na,1,1\nb,5,1\n"
    sql("DELETE FROM t WHERE k = 'a'")
    run("refresh")
    assert run("changes", "totals", "--consumer", "c", "--out", "batch", "--format", "json").stdout == ""
    assert json.loads(Path("batch").read_text()) == [{"k": "a", "total": 1, "_weight": -1}]
    run("changes", "totals", "--consumer", "c", "--remove")
    assert report("status")["consumers"] == []


def test_compile_with_and_without_a_database():
    before = Path("db.duckdb").read_bytes()
    Path("macro.sql").write_text("CREATE MACRO twice(x) AS 2 * x")
    run("compile", "views.sql", "macro.sql", "--out", "a/b")
    assert sorted(path.name for path in Path("a/b").iterdir()) == [
        "drop.sql",
        "rebuild.sql",
        "refresh.sql",
        "setup.sql",
    ]
    assert run("compile", "views.sql", "--part", "refresh").stdout == Path("a/b/refresh.sql").read_text()
    assert Path("db.duckdb").read_bytes() == before
    alone = {"env": {"IVMC_DB": None}}
    message = run("compile", "views.sql", status=1, **alone).stderr
    assert re.fullmatch(r"ivmc: error: views.sql:1: .* t does not exist. .*CREATE TABLE.*--db.*\n", message)
    postgres = "CREATE TABLE t (k text, x int4);" + TOTALS
    assert "==== rebuild" in run("compile", "-", "--dialect", "postgres", input=postgres, **alone).stdout


def test_explain_views_files_and_the_pipeline():
    from_file = run("explain", "views.sql").stdout
    assert re.findall(r"^\w+: \w+$", from_file, re.M) == ["totals: delta", "ranks: rescan"]
    run("create", "views.sql")
    Path("totals").mkdir()
    assert re.match(r"No refresh has had changes .*\n\ntotals: delta\nAggregate", run("explain", "totals").stdout)
    assert run("explain").stdout == "totals: delta, reads t\nranks: rescan, reads totals\n"
    assert "Did you mean ranks?" in run("explain", "rank", status=1).stderr
    assert re.search(r'--> v0\(\["ranks"\]\)$', run("explain", "ranks", "--format", "mermaid").stdout)


def test_names_stay_data_in_diagrams_and_tables():
    run("create", "-", input='CREATE MATERIALIZED VIEW "x""] --> <b>\n%%{#" AS FROM t')
    assert run("explain", "--format", "mermaid").stdout.splitlines() == [
        "flowchart LR",
        '    s0[("t")]',
        '    v0["#34;x#34;#34;#93; --#62; #60;b#62;#92;n#37;#37;#123;#35;#34;<br>delta"]',
        "    s0 --> v0",
    ]
    assert len(run("refresh").stdout.splitlines()) == 2


@pytest.mark.parametrize("path", ["typo.duckdb", "data.csv", "data.parquet", "empty.duckdb", "folder", ":memory:"])
def test_a_path_that_is_no_database(path):
    sql("COPY t TO 'data.csv'; COPY t TO 'data.parquet'")
    Path("empty.duckdb").touch()
    Path("folder").mkdir()
    before = files()
    for command in [
        "refresh",
        "status",
        "verify",
        "drop --all",
        "explain totals",
        "compile views.sql",
        "create views.sql",
        "load t data.csv",
        "changes totals --consumer c",
    ]:
        result = run(*command.split(), "--db", path, status=1)
        assert (result.stdout, path in result.stderr, files()) == ("", True, before), command


def test_create_makes_a_database_only_if_it_succeeds():
    Path("tables.sql").write_text("CREATE TABLE t (k TEXT, x INTEGER)")
    before = files()
    run("create", "tables.sql", "views.sql", "--db", "new.duckdb", "--dry-run")
    run("create", "tables.sql", "views.sql", "--db", "new.duckdb", "--strict", status=1)
    assert files() == before
    run("create", "tables.sql", "views.sql", "--db", "new.duckdb")
    assert sql("FROM ranks", "new.duckdb") == []


def test_init_attaches_before_every_command():
    sql("CREATE TABLE u AS SELECT 1 AS y", "other.duckdb")
    Path("init.sql").write_text("ATTACH 'other.duckdb' AS other (READ_ONLY);")
    run("create", "-", "--init", "init.sql", input="CREATE MATERIALIZED VIEW v AS FROM other.u")
    sql("INSERT INTO u VALUES (2)", "other.duckdb")
    assert report("status", "--init", "init.sql")["views"][0]["pending"] == 1
    assert "not attached" in run("refresh", status=1).stderr
    assert report("refresh", "--init", "init.sql")[0]["rows_added"] == 1
    assert run("refresh", "--init", "gone.sql", status=1).stderr == "ivmc: error: gone.sql: No such file or directory\n"
    assert run("refresh", "--init", "views.sql", status=1).stderr.startswith("ivmc: error: views.sql: ")


@pytest.mark.parametrize(
    "command",
    [
        "refresh --wait soon",
        "refresh --wait -1",
        "refresh --db=",
        "create views.sql --capture t=magic",
        "drop",
        "drop totals --all",
        "load t f.csv --key k --weight w",
        "changes totals",
        "changes totals --consumer c --remove --out f.csv",
    ],
)
def test_wrong_usage(command):
    assert run(*command.split(), status=2).stdout == ""


def test_an_unset_variable_is_not_the_current_folder():
    assert "a path is empty" in run("create", "", status=1).stderr


def test_version_and_completion():
    assert run("--version").stdout == f"ivmc {ivmc.__version__}\n"
    run("create", "views.sql")
    env = {"_IVMC_COMPLETE": "bash_complete", "COMP_WORDS": "ivmc refresh --db db.duckdb to", "COMP_CWORD": "4"}
    assert run(env={**env, "IVMC_DB": None}, prog_name="ivmc").stdout == "plain,totals\n"


def test_keep_going_exits_1_and_the_failure_shows_without_its_escapes():
    Path("parsed.sql").write_text("SELECT if(x > 5, k::INTEGER, 0) AS n FROM t")
    run("create", "views.sql", "parsed.sql")
    sql("INSERT INTO t VALUES (chr(27) || '[2J', 7)")
    result = run("refresh", "--keep-going", "--json", status=1, color=True)
    assert {one["view"] for one in json.loads(result.stdout) if one["mode"] == "failed"} == {"parsed"}
    assert sql("SELECT count(*) FROM totals") == [(3,)]
    shown = [
        result.stderr,
        run("history", color=True).output,
        run("status", "--max-age", "1h", status=1, color=True).output,
    ]
    assert all("[2J" in text and "\x1b[2J" not in text for text in shown)
    assert report("history", "parsed")[-1]["mode"] == "failed"
