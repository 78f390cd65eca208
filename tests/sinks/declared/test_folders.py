"""Delta tables and Hive folders."""

import io
import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import ivmc
from ivmc.sinks.targets import delta
from tests.sinks.declared.targets import Delta, Parquet, assert_delivered
from tests.support.connections import connect

TEXTS = [
    "../..",
    ".",
    "a/b",
    "a=b",
    "%41",
    "A",
    "a",
    " ",
    "é\n",
    "NULL",
    "null",
    "__HIVE_DEFAULT_PARTITION__",
    "*",
    None,
]


def create(db, target, query="FROM t"):
    ivmc.create(db.con, f"CREATE MATERIALIZED VIEW v AS {query}; CREATE SINK s FROM v WITH ({target.options})")


def change(db, sql):
    db.run(sql)
    ivmc.refresh(db.con)


@pytest.mark.parametrize("kind", [Delta, Parquet])
def test_any_text_can_name_a_partition(db, kind, tmp_path):
    target, texts = kind("partition_by = 'note'"), TEXTS + [""] * (kind is Parquet)
    create(db, target)
    db.con.executemany("INSERT INTO t VALUES (7, ?, ?)", list(enumerate(texts)))
    for sql in ("SELECT 1", "UPDATE t SET k = 8", "DELETE FROM t WHERE v % 2 = 0"):
        change(db, sql)
        assert_delivered(db.con, target)
        assert all(ivmc.verify(db.con))
    assert {path.name for path in tmp_path.iterdir()} <= {"out", "shop.duckdb", "shop.duckdb.wal"}


@pytest.mark.parametrize("kind", [Delta, Parquet])
@pytest.mark.parametrize(
    "value",
    [
        "DATE '2026-01-01' + k",
        "TIMESTAMPTZ '2026-01-01 00:00:00.5+01' + INTERVAL (k) HOUR",
        "TIMESTAMP '2026-01-01' + INTERVAL (k) HOUR",
        "k > 1",
        "(k / 4)::DECIMAL(5, 2)",
        "k / 3",
    ],
)
def test_other_types_can_name_a_partition(db, kind, value):
    create(db, target := kind("partition_by = 'p'"), f"SELECT {value} AS p, v FROM t")
    change(db, "DELETE FROM t WHERE v = 10; INSERT INTO t VALUES (NULL, 1, ''), (2, 2, '')")
    assert all(ivmc.verify(db.con)) and target.rows(["v"]) == Counter([(20,), (30,), (1,), (2,)])


@pytest.mark.parametrize("kind", [Delta, Parquet])
def test_types_are_exact(db, kind):
    values = "sum(v) * 10000000000000000001 AS big, [sum(v)] AS nested, INTERVAL 1 MICROSECOND * k AS span"
    create(db, kind(), f"SELECT {values}, {{'a': k::UTINYINT}} AS s, MAP {{k: 'x'}} AS m FROM t GROUP BY k")
    change(db, "DELETE FROM t WHERE k = 1")
    latest = max(Path("out").glob("*.parquet"), key=lambda path: path.stat().st_mtime_ns)
    expected = {"big": 300000000000000000030, "nested": [30], "span": "00:00:00.000002", "s": {"a": 2}, "m": [(2, "x")]}
    assert pq.read_table(latest).to_pylist() == [expected] and all(ivmc.verify(db.con))


def test_only_the_partitions_that_changed_are_replaced(db):
    create(db, target := Parquet("partition_by = 'k'"))
    before = target.version()
    change(db, "UPDATE t SET k = 3 WHERE k = 2")
    assert sorted(target.version()) == ["_ivmc_sink.json", "k=1/ivmc-data.parquet", "k=3/ivmc-data.parquet"]
    assert target.version()["k=1/ivmc-data.parquet"] == before["k=1/ivmc-data.parquet"] and not Path("out/k=2").exists()


def test_a_value_that_cannot_be_stored_changes_no_file(db):
    create(db, target := Parquet("partition_by = 'note'"))
    before = target.version()
    with pytest.raises(ivmc.Error, match="too long for a folder's name"):
        change(db, "UPDATE t SET v = 0; INSERT INTO t VALUES (1, 1, repeat('x', 300))")
    assert target.version() == before


def test_only_the_files_that_lose_rows_are_written_again(db, monkeypatch):
    monkeypatch.setattr(delta, "FILE_ROWS", 100)
    monkeypatch.setattr(delta, "_SMALL_ROWS", 25)
    db.run("INSERT INTO t SELECT range, 1, '' FROM range(3, 1000)")
    create(db, target := Delta("order_by = 'k'"))
    before = target.table
    change(db, "DELETE FROM t WHERE k = 500")
    assert len(set(before.file_uris()) - set(target.table.file_uris())) == 1 and len(before.file_uris()) == 10
    assert target.table.version() == before.version() + 1
    assert_delivered(db.con, target)


def test_small_files_are_merged_and_old_ones_removed(db):
    create(db, target := Delta())
    target.table.alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 0 seconds"})
    for number in range(31):
        change(db, f"INSERT INTO t VALUES ({number}, 1, '')")
    assert target.table.version() == 32 and len(target.table.file_uris()) <= 8
    assert len(list(Path("out").glob("*.parquet"))) < 12
    assert_delivered(db.con, target)


def test_files_are_kept_for_readers_of_earlier_versions(db):
    create(db, target := Delta())
    for number in range(17):
        change(db, f"UPDATE t SET v = {number}")
    table = target.table
    table.load_as_version(0)
    assert sorted(table.to_pyarrow_dataset().to_table()["v"].to_pylist()) == [10, 20, 30]


def test_what_another_writer_did_to_a_delta_sink_is_undone(db):
    create(db, target := Delta("partition_by = 'note'"))
    target.table.delete("v = 10")
    write_deltalake("out", db.con.sql("SELECT 9 AS k, 9 AS v, 'a b%' AS note").to_arrow_table(), mode="append")
    change(db, "SELECT 1")
    assert_delivered(db.con, target)


@pytest.mark.parametrize("folder", ["a%20b", "a\\b"])
def test_a_folder_that_deltalake_would_take_for_another_is_refused(db, folder):
    with pytest.raises(ivmc.Error, match="deltalake misreads"):
        ivmc.create(
            db.con, f"CREATE MATERIALIZED VIEW v AS SELECT 1 AS n; CREATE SINK s FROM v WITH (delta = '{folder}')"
        )
    assert not Path(folder).exists()


def test_someone_elses_delta_table_is_refused(db):
    write_deltalake("out", db.con.sql("FROM t").to_arrow_table())
    with pytest.raises(ivmc.Error, match="no Delta sink of ivmc's"):
        create(db, Delta())
    assert Delta().table.version() == 0


def test_both_follow_their_view_in_s3(db, bucket, monkeypatch):
    lake, files = Delta(location=f"s3://{bucket.name}/lake"), Parquet("partition_by = 'k'", f"s3://{bucket.name}/files")
    create(db, lake)
    ivmc.create(db.con, f"CREATE SINK z FROM v WITH ({files.options})")
    change(db, "UPDATE t SET k = 3 WHERE k = 2")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ALLOW_HTTP", "true")
        assert_delivered(db.con, lake)
    found = {one.key: one.get()["Body"].read() for one in bucket.objects.filter(Prefix="files/k")}
    rows = {name.split("/")[1]: pq.read_table(io.BytesIO(data))["v"].to_pylist() for name, data in found.items()}
    assert {name: sorted(values) for name, values in rows.items()} == {"k=1": [10, 20], "k=3": [30]}
    assert all(ivmc.verify(db.con))


@pytest.mark.parametrize("day", ["20260-01-01", "infinity", "0044-03-15 (BC)"])
def test_a_date_that_delta_cannot_read_is_never_committed(db, day):
    db.run("CREATE TABLE days AS SELECT DATE '2026-01-01' AS day, 1 AS n")
    create(db, target := Delta("partition_by = 'day'"), "FROM days")
    with pytest.raises(ivmc.SinkError, match="the years 1 to 9999"):
        change(db, f"INSERT INTO days VALUES ('{day}', 2)")
    change(db, "DELETE FROM days WHERE n = 2")
    assert_delivered(db.con, target)


def test_a_copy_inside_the_folder_is_reported_and_left_alone(db):
    create(db, Parquet("partition_by = 'k'"))
    shutil.copytree("out/k=1", "out/backup/k=1")
    ivmc.refresh(db.con, mode="full")
    assert "backup/k=1/ivmc-data.parquet" in ivmc.verify(db.con, "s")[0].reason


def test_two_databases_that_share_a_target_are_warned(db):
    create(db, target := Parquet())
    ivmc.create(connect(), f"CREATE MATERIALIZED VIEW v AS SELECT 1; CREATE SINK s FROM v WITH ({target.options})")
    with pytest.warns(UserWarning, match="no other database has a sink"):
        ivmc.refresh(db.con)
    assert_delivered(db.con, target)
