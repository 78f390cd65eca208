import pytest
from click.testing import CliRunner

import ivmc
from ivmc.cli import main
from tests.sinks.declared.targets import Parquet, assert_delivered

VIEW = "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k, sum(v) AS total FROM t GROUP BY k;"
SINK = "CREATE SINK s FROM v WITH (parquet = 'out', partition_by = 'K');"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("s FROM v", "write FROM view WITH"),
        ("s FROM w WITH (parquet = 'out')", "there is no materialized view"),
        ("s FROM v WITH (parqet = 'out')", "Did you mean parquet"),
        ("s FROM v WITH (parquet = 'out', delta = 'out')", "takes either postgres"),
        ("s FROM v WITH (parquet = 'out', key = 'k')", "takes either postgres"),
        ("s FROM v WITH (parquet = '')", "is empty"),
        ("s FROM v WITH (parquet = 'gs://b/out')", "cannot write to gs://"),
        ("s FROM v WITH (parquet = 'out', partition_by = 'totl')", "Did you mean total"),
        ("s FROM v WITH (parquet = 'out', partition_by = 'k, total')", "leave none for the files"),
        ("s FROM v WITH (parquet = 'out', partition_by = 'k desc')", "is a list of columns"),
        ("s FROM v WITH (parquet = 'out', order_by = 'k,')", "is a list of columns"),
        ("s FROM v WITH (parquet = 'out', order_by = 'k, K')", "lists a column twice"),
        ("s FROM v WITH (parquet = 'shop.duckdb')", "holds files"),
        ("v FROM v WITH (parquet = 'out')", "both a sink and a view"),
        ("s FROM v WITH (parquet = 'a'); CREATE SINK s FROM v WITH (parquet = 'b')", "defined twice"),
        ("s FROM v WITH (parquet = 'a'); CREATE SINK z FROM v WITH (delta = 'a/b')", "the sink s writes to"),
        ("s FROM v WITH (postgres = 'host=127.0.0.1 password=hunter2')", "has a password"),
        ("s FROM v WITH (postgres = 'postgresql://me:hunter2@127.0.0.1/db')", "has a password"),
    ],
)
def test_a_bad_statement_creates_nothing(db, statement, message):
    with pytest.raises(ivmc.Error, match=message) as raised:
        ivmc.create(db.con, f"{VIEW} CREATE SINK {statement}")
    assert "hunter2" not in str(raised.value) and not ivmc.status(db.con).views


def test_a_sink_is_replaced_only_on_request(db, tmp_path):
    assert ivmc.create(db.con, VIEW + SINK, dry_run=True)[-1].action == "created" and not (tmp_path / "out").exists()
    ivmc.create(db.con, VIEW + SINK)
    with pytest.raises(ivmc.Error, match="CREATE OR REPLACE"):
        ivmc.create(db.con, "CREATE SINK s FROM v WITH (parquet = 'out')")
    [created] = ivmc.create(db.con, "CREATE OR REPLACE SINK s FROM v WITH (parquet = 'out')")
    assert (created.action, created.strategy) == ("replaced", "sink")
    assert sorted(Parquet().version()) == ["_ivmc_sink.json", "ivmc-data.parquet"]
    assert str(ivmc.explain(db.con, "s")) == f"s: sink, v is written to Parquet files in {tmp_path / 'out'}"


def test_an_edit_may_not_take_a_column_that_a_sink_lists(db):
    ivmc.create(db.con, VIEW + SINK)
    with pytest.raises(ivmc.Error, match="partition_by of the sink s lists K"):
        ivmc.create(db.con, VIEW.replace("SELECT k,", "SELECT k AS j,"))


def test_a_view_may_not_read_its_own_sink(db, tmp_path):
    (tmp_path / "logs").mkdir()
    db.run("COPY t TO 'logs/1.parquet'")
    with pytest.raises(ivmc.Error, match="would read what is written"):
        ivmc.create(db.con, VIEW.replace("FROM t", "FROM 'logs/**/*.parquet'") + SINK.replace("out", "logs/out"))


def test_a_relative_folder_stays_where_it_was_declared(db, tmp_path, monkeypatch):
    target = Parquet()
    ivmc.create(db.con, VIEW + SINK, dialect="postgres")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    db.run("INSERT INTO t VALUES (7, 7, '')")
    ivmc.refresh(db.con)
    assert_delivered(db.con, target)


def test_scripts_cannot_keep_a_sink(db):
    with pytest.raises(ivmc.Error, match="a script cannot keep a sink"):
        ivmc.compile(VIEW + SINK, db.con)


def test_the_command_reports_a_committed_refresh_and_a_failed_sink(db):
    ivmc.create(db.con, VIEW + SINK)
    db.run("INSERT INTO t VALUES (7, 7, '')")
    db.con.close()
    Parquet().break_down()
    done = CliRunner().invoke(main, ["refresh", "--db", "shop.duckdb"])
    assert done.exit_code == 1 and "incremental" in done.stdout and "cannot write the sink s" in done.stderr
    done = CliRunner().invoke(main, ["status", "--db", "shop.duckdb", "--max-age", "1h"])
    assert done.exit_code == 1 and "s: cannot write the sink s" in done.stdout
