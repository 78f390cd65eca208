"""Publishing the views' rows as a separate database."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest

import ivmc
from tests.support.connections import connect

HOLD = """
import duckdb, sys
con = duckdb.connect(sys.argv[1], config={"autoinstall_known_extensions": False})
con.execute(sys.argv[2])
print()
input()
"""
VIEWS = """
    CREATE SCHEMA "gold layer";
    CREATE MATERIALIZED VIEW "gold layer".ranked AS SELECT k FROM t ORDER BY x DESC;
    CREATE MATERIALIZED VIEW total AS SELECT sum(x) AS s FROM t"""


@pytest.fixture
def con(tmp_path):
    with connect(tmp_path / "db.duckdb") as con:
        con.execute("CREATE TYPE letter AS ENUM ('a', 'b', 'c'); CREATE TABLE t (k letter, x INTEGER)")
        con.execute("INSERT INTO t VALUES ('a', 1), ('b', 5)")
        ivmc.create(con, VIEWS)
        yield con


def contents(path):
    with connect(path, read_only=True) as con:
        tables = con.execute("SELECT table_schema, table_name FROM information_schema.tables").fetchall()
        return {table: con.execute('FROM "{}"."{}"'.format(*table)).fetchall() for table in tables}


def test_only_the_views_rows_in_their_schemas_and_order(con, tmp_path):
    con.execute("INSERT INTO t VALUES ('c', 3)")
    ivmc.refresh(con)
    assert ivmc.publish(con, tmp_path / "it's out.duckdb") == ['"gold layer".ranked', "total"]
    assert contents(tmp_path / "it's out.duckdb") == {
        ("gold layer", "ranked"): [("b",), ("c",), ("a",)],
        ("main", "total"): [(9,)],
    }
    assert {path.name for path in tmp_path.iterdir()} == {"db.duckdb", "db.duckdb.wal", "it's out.duckdb"}
    assert con.execute("SELECT database_name FROM duckdb_databases() WHERE NOT internal").fetchall() == [("db",)]


def test_an_open_reader_keeps_the_old_file(con, tmp_path):
    ivmc.publish(con, out := tmp_path / "out.duckdb")
    out.chmod(0o640)
    with connect(out, read_only=True) as dashboard:
        con.execute("DELETE FROM t WHERE k = 'a'")
        ivmc.refresh(con)
        ivmc.publish(con, out)
        assert dashboard.execute("FROM total").fetchall() == [(6,)]
    assert contents(out)["main", "total"] == [(5,)]
    assert out.stat().st_mode & 0o777 == 0o640


def test_the_old_files_write_ahead_log_is_not_replayed(con, tmp_path):
    ivmc.publish(con, out := tmp_path / "out.duckdb")
    with connect(out) as writer:
        writer.execute("INSERT INTO total VALUES (666)")
        shutil.copy(tmp_path / "out.duckdb.wal", tmp_path / "saved")
    shutil.move(tmp_path / "saved", tmp_path / "out.duckdb.wal")
    ivmc.publish(con, out)
    assert not (tmp_path / "out.duckdb.wal").exists()
    assert contents(out)["main", "total"] == [(6,)]


def test_what_is_never_replaced(con, tmp_path):
    (tmp_path / "link.duckdb").symlink_to("db.duckdb")
    (tmp_path / "data").write_text("a,b\n")
    connect(tmp_path / "other.duckdb").execute("CREATE TABLE precious AS SELECT 1").close()
    for name, message in [
        ("db.duckdb", "is a database that is open"),
        ("db.duckdb.wal", "is a database that is open"),
        ("link.duckdb", "is a database that is open"),
        ("data", "is not a DuckDB database"),
        ("other.duckdb", "holds the table precious, which ivmc did not publish"),
        (".", "is not a regular file"),
        ("missing/out.duckdb", "cannot write"),
    ]:
        with pytest.raises(ivmc.Error, match=message):
            ivmc.publish(con, tmp_path / name)
    assert (tmp_path / "data").read_text() == "a,b\n"


@pytest.mark.parametrize(
    ("was_published", "statement", "is_replaced"),
    [(True, "FROM total", True), (True, "CREATE TABLE mine (a INT)", False), (False, "SELECT 1", False)],
)
def test_a_file_that_another_process_has_locked_is_still_examined(con, tmp_path, was_published, statement, is_replaced):
    out = tmp_path / "out.duckdb"
    if was_published:
        ivmc.publish(con, out)
    command = [sys.executable, "-uc", HOLD, out, statement]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        before = out.stat().st_ino
        with nullcontext() if is_replaced else pytest.raises(ivmc.Error, match="did not publish"):
            ivmc.publish(con, out)
        holder.communicate(b"\n")
    assert (out.stat().st_ino != before) == is_replaced


@pytest.mark.parametrize(
    ("was_published", "kind", "rest"),
    [
        (False, "view", "AS SELECT 1"),
        (False, "macro", "(x) AS x"),
        (False, "type", "AS ENUM ('a')"),
        (False, "sequence", ""),
        (False, "schema", ""),
        (True, "table", "(a INTEGER)"),
        (True, "macro", "() AS TABLE FROM total"),
        (True, "index", "ON total (s)"),
        (True, "trigger", 'AFTER INSERT ON total FOR EACH STATEMENT DELETE FROM "gold layer".ranked'),
    ],
)
def test_anything_that_someone_else_made_keeps_the_file(con, tmp_path, was_published, kind, rest):
    out = tmp_path / "out.duckdb"
    if was_published:
        ivmc.publish(con, out)
    connect(out).execute(f"CREATE {kind} mine {rest}").close()
    before = out.read_bytes()
    with pytest.raises(ivmc.Error, match=f"holds the {kind} mine"):
        ivmc.publish(con, out)
    assert out.read_bytes() == before


def test_a_log_that_holds_someones_table_is_kept_with_or_without_its_database(con, tmp_path):
    ivmc.publish(con, out := tmp_path / "out.duckdb")
    with connect(out) as writer:
        writer.execute("PRAGMA disable_checkpoint_on_shutdown; CREATE TABLE mine AS SELECT 1")
    log = (tmp_path / "out.duckdb.wal").read_bytes()
    with pytest.raises(ivmc.Error, match="holds the table mine"):
        ivmc.publish(con, out)
    out.unlink()
    with pytest.raises(ivmc.Error, match=r"out\.duckdb\.wal is the log"):
        ivmc.publish(con, out)
    assert (tmp_path / "out.duckdb.wal").read_bytes() == log


def test_a_link_stays_and_an_attached_database_is_refused(con, tmp_path):
    (link := tmp_path / "link.duckdb").symlink_to(out := tmp_path / "out.duckdb")
    for _ in range(2):
        ivmc.publish(con, link)
    assert link.is_symlink()
    con.execute(f"ATTACH '{out}' (READ_ONLY)")
    with pytest.raises(ivmc.Error, match="open here"):
        ivmc.publish(con, link)


@pytest.mark.parametrize("name", ["a.parquet", "a.CSV", "a.json.gz", "a.Xlsx", "a.sqlite", "a.duckdb.zst", "a.db.wal"])
def test_no_database_is_written_under_the_name_of_another_format(con, tmp_path, name):
    with pytest.raises(ivmc.Error, match=r"end its name in \.duckdb"):
        ivmc.publish(con, tmp_path / name)
    assert not (tmp_path / name).exists()


def test_nothing_is_published_where_a_view_would_read_it(con, tmp_path):
    (folder := tmp_path / "drops").mkdir()
    (folder / "monday").write_text("n\n1\n")
    ivmc.create(con, f"FROM read_csv('{folder}/*')", name="dropped")
    with pytest.raises(ivmc.Error, match="the view dropped would read"):
        ivmc.publish(con, folder / "out.duckdb")


@pytest.mark.parametrize("version", ["v1.0.0", "v1.4.0", "v2.0.0"])
def test_the_storage_version_is_that_of_the_database(tmp_path, version):
    with connect() as con:
        con.execute(f"ATTACH '{tmp_path}/shop.db' (STORAGE_VERSION '{version}'); USE shop")
        ivmc.create(con, "SELECT 1 AS n", name="v")
        ivmc.publish(con, tmp_path / "out.db")
        con.execute(f"ATTACH '{tmp_path}/out.db' (READ_ONLY)")
        found = con.execute("SELECT tags['storage_version'] FROM duckdb_databases() WHERE path IS NOT NULL").fetchall()
    assert found == [(f"{version}+",)] * 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_and_the_group_stay(con, tmp_path):
    ivmc.publish(con, out := tmp_path / "out.duckdb")
    os.chown(out, 1234, 5678)
    ivmc.publish(con, out)
    assert (out.stat().st_uid, out.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("name", ["out.duckdb", "out.csv", "out.parquet"])
def test_running_out_of_room_names_the_users_file_and_leaves_nothing(tmp_path, name):
    con = connect()
    ivmc.create(con, "SELECT hash(i) AS h FROM range(130000) AS r(i)", name="v")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    write = ivmc.publish if name == "out.duckdb" else lambda con, out: ivmc.changes(con, "v", "c", out)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(ivmc.Error, match=name) as raised:
            write(con, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert ".ivmc-" not in str(raised.value)
    assert not list(tmp_path.iterdir())
    assert con.execute("SELECT database_name FROM duckdb_databases() WHERE NOT internal").fetchall() == [("memory",)]
    write(con, tmp_path / name)


def test_a_failure_leaves_the_old_file(con, tmp_path):
    ivmc.publish(con, out := tmp_path / "out.duckdb")
    before = out.read_bytes()
    con.execute("DELETE FROM t")
    ivmc.refresh(con)
    con.execute("BEGIN; DROP VIEW total")
    with pytest.raises(ivmc.Error, match="commit first"):
        ivmc.publish(con, out)
    con.execute("COMMIT")
    with pytest.raises(ivmc.Error, match="total"):
        ivmc.publish(con, out)
    assert out.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"db.duckdb", "db.duckdb.wal", "out.duckdb"}


def test_the_file_is_written_only_when_a_chosen_view_has_changed(con, tmp_path):
    out = tmp_path / "out.duckdb"

    def is_written(*views):
        before = out.exists() and out.stat().st_mtime_ns
        ivmc.refresh(con)
        ivmc.publish(con, out, *views)
        return out.stat().st_mtime_ns != before

    assert [is_written(), is_written(), is_written("total"), is_written("total")] == [True, False, True, False]
    with connect(out, read_only=True) as published:
        assert published.execute("SELECT table_name FROM duckdb_tables()").fetchall() == [("total",)]
    con.execute("UPDATE t SET k = NULL")
    assert not is_written("total")
    con.execute("UPDATE t SET x = x + 1")
    assert is_written("total")


def test_a_new_order_is_published(con, tmp_path):
    ivmc.publish(con, out := tmp_path / "out.duckdb")
    con.execute("UPDATE t SET x = -x")
    ivmc.refresh(con)
    ivmc.publish(con, out)
    with connect(out, read_only=True) as published:
        assert (
            published.execute('FROM "gold layer".ranked').fetchall()
            == con.execute("SELECT k FROM t ORDER BY x DESC").fetchall()
        )
