"""What is particular to Delta."""

import json
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pyroaring import BitMap64

import ivmc
from ivmc.sources.lakes import delta
from tests.sources.lakes import timestamps
from tests.sources.lakes.tables import QUERIES, Delta, arrow, sales

VECTORS = {"delta.enableDeletionVectors": "true"}


@pytest.fixture
def table(tmp_path):
    return Delta(tmp_path / "sales")


def commit(table, edit):
    """A commit of the table's first metadata and protocol, edited, for what no library here writes."""
    log = Path(table.location, "_delta_log")
    first = [json.loads(line) for line in (log / f"{0:020}.json").read_text().splitlines()]
    metadata, protocol = (next(one[kind] for one in first if kind in one) for kind in ("metaData", "protocol"))
    schema = json.loads(table.table.schema().to_json())
    edit(schema["fields"], protocol)
    actions = [{"metaData": metadata | {"schemaString": json.dumps(schema)}}, {"protocol": protocol}]
    (log / f"{table.version() + 1:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_only_the_vector_that_changed_is_read(table, views, sail, monkeypatch):
    table.create(sales(*range(40)), ["region"], configuration=VECTORS)
    name = f"delta.`{table.location}`"
    sail(f"DELETE FROM {name} WHERE id < 10")
    views.create(**QUERIES)
    sail(f"DELETE FROM {name} WHERE id = 20")
    read, deleted_positions = set(), delta.deleted_positions

    def recorded(store, location, vector):
        read.add((vector["pathOrInlineDv"], vector["offset"]))
        return deleted_positions(store, location, vector)

    monkeypatch.setattr(delta, "deleted_positions", recorded)
    assert views.step() == {"incremental"}
    assert len(read) == 1 < table.table.deletion_vectors().read_all().num_rows


def test_an_inline_vector():
    """This is the bitmap of 3, 4, 7, 11, 18 and 29, in Z85, whose alphabet differs from that of Python's Base85."""
    data = struct.pack("<I", 1681511377) + BitMap64([3, 4, 7, 11, 18, 29]).serialize()
    z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(data) // 4}I", data)
    text = "".join(z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(data)}
    assert list(delta.deleted_positions(None, "", vector)) == [3, 4, 7, 11, 18, 29]


@pytest.mark.parametrize("partition_by", [None, ["region"]])
def test_deletion_vectors(table, views, sail, partition_by):
    table.create(sales(*range(40)), partition_by, configuration=VECTORS)
    name = f"delta.`{table.location}`"
    sail(f"DELETE FROM {name} WHERE id = 0")
    views.create(**QUERIES)
    start = table.version()
    for statement in ("DELETE FROM {} WHERE id IN (3, 4)", "UPDATE {} SET amount = 0 WHERE id = 5"):
        sail(statement.format(name))
        views.reopen()
        assert views.step() == {"incremental"}
        assert views.results["everything"].reason == "2 changed rows"
    assert table.table.deletion_vectors().read_all().num_rows
    assert all(ivmc.verify(views.con))
    table.restore(start)
    assert views.step() == {"incremental"}
    sail(f"DELETE FROM {name} WHERE id = 7")
    table.delete("id = 11")  # which rewrites the file
    assert views.step() == {"incremental"}
    table.append(sales(41, 42, 43, 44))
    sail(f"DELETE FROM {name} WHERE id = 8")
    table.compact()
    sail(f"DELETE FROM {name} WHERE id = 9")
    assert ivmc.status(views.con).sources[0].pending == 6
    assert views.step() == {"incremental"}


def test_a_real_vacuum(table, views):
    table.create(sales())
    views.create(**QUERIES)
    table.delete("id = 2")
    assert table.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert views.step() == {"full"}


def test_a_log_that_was_cleaned_up(table, views):
    table.create(sales())
    views.create(**QUERIES)
    table.append(sales(10))
    table.compact()
    table.delete("id = 2")
    table.table.create_checkpoint()
    for version in range(3):
        Path(table.location, "_delta_log", f"{version:020}.json").unlink()
    assert views.refresh(mode="incremental")["everything"] == "incremental"


def test_columns_that_swap_their_names(table, views):
    rows = arrow("SELECT 1 AS a, 2 AS b, 'x' AS p, [{'inner': 3}] AS l")
    table.create(rows, ["p"], configuration={"delta.columnMapping.mode": "name"})
    views.create(swapped="SELECT a FROM {t}", everything="FROM {t}")

    def swap(fields, _):
        fields[0]["name"], fields[1]["name"] = "b", "a"
        fields[3]["type"]["elementType"]["fields"][0]["name"] = "renamed"

    commit(table, swap)
    assert views.step() == {"full"}
    assert views.con.sql("FROM swapped").fetchall() == [(2,)]
    table.append(arrow("SELECT 5 AS b, 6 AS a, 'y' AS p, [{'renamed': 7}] AS l"))
    assert views.step() == {"incremental"}


def test_a_widened_column(table, views):
    table.create(sales())
    views.create(**QUERIES)
    old = table.read()

    def widen(fields, protocol):
        fields[2] |= {"type": "long", "metadata": {"delta.typeChanges": [{"fromType": "integer", "toType": "long"}]}}
        protocol |= {"minReaderVersion": 3, "minWriterVersion": 7}
        protocol |= {"readerFeatures": ["typeWidening"], "writerFeatures": ["typeWidening"]}

    commit(table, widen)
    table.read = lambda: old.cast(arrow("SELECT 1::BIGINT AS id, '' AS region, 1::BIGINT AS amount").schema)
    assert views.refresh()["totals"] == "full"
    assert "was INTEGER and is now BIGINT" in views.results["totals"].reason


def test_an_unknown_feature_is_refused_by_name(table, views):
    table.create(sales())
    views.create(**QUERIES)
    features = {"readerFeatures": ["timeWarp"], "writerFeatures": ["timeWarp"]}
    commit(table, lambda _, protocol: protocol.update(features, minReaderVersion=3, minWriterVersion=7))
    with pytest.raises(ivmc.Error, match="timeWarp"):
        views.refresh()


@pytest.mark.parametrize("zone", ["UTC", None])
def test_timestamps_mean_the_same_however_a_file_stores_them(table, views, zone):
    views.con.execute("SET TimeZone = 'America/New_York'")
    first, *others = timestamps.write_table(table.location, zone)
    first()
    ivmc.create(views.con, timestamps.QUERY.format(t=views.scan), name="v")
    for add in others:
        add()
    views.reopen()
    assert [one.mode for one in ivmc.refresh(views.con, mode="incremental")] == ["incremental"]
    assert views.con.sql("FROM v").fetchall() == [(*timestamps.EXPECTED, 1 + len(others))]
    assert all(ivmc.verify(views.con))


def test_duckdb_casts_timestamps_otherwise_than_deltalake_reads_them(table, views):
    for add in timestamps.write_table(table.location, "UTC"):
        add()
    assert set(table.read()["a"].cast("int64").to_pylist()) == {timestamps.EXPECTED[0]}
    rounded = views.con.sql("SELECT TIMESTAMP_NS '2024-01-01 23:59:59.9999999'::TIMESTAMP::VARCHAR")
    assert rounded.fetchall() == [("2024-01-02 00:00:00",)]


def test_a_vacuumed_deletion_vector_beside_a_compaction(table, views, sail):
    table.create(sales(*range(40)), ["region"], configuration=VECTORS)
    table.append(sales(40))
    sail(f"DELETE FROM delta.`{table.location}` WHERE id = 2")
    views.create(**QUERIES)
    vectors = list(Path(table.location).rglob("deletion_vector*"))
    sail(f"DELETE FROM delta.`{table.location}` WHERE id = 6")
    table.table.optimize.compact([("region", "=", "north")])
    for vector in vectors:
        vector.unlink()
    assert vectors and views.step() == {"incremental"}


def test_kills(table, views):
    table.create(sales())
    views.create(**QUERIES)
    views.con.close()
    code = f"""
import duckdb, ivmc
con = duckdb.connect({str(views.path)!r}, config={{"autoinstall_known_extensions": False}})
con.execute("SET checkpoint_threshold = '50KB'")
ivmc.refresh(con, mode="incremental")
print(flush=True)
while True:
    ivmc.refresh(con, mode="incremental")
"""
    for turn in range(10):
        with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            table.append(sales(turn, 20 + turn))
            table.delete(f"id = {turn + 1}")
            time.sleep(0.01 * turn)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    views.reopen()
    assert "full" not in views.step()
