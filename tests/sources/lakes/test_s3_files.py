"""Plain files in S3, against a server on this machine."""

# ruff: noqa: F811

import pytest
import s3fs

import ivmc
from ivmc.sources.listing import Listed
from tests.sources.lakes.s3 import bucket, credentials, endpoint  # noqa: F401
from tests.sources.lakes.tables import put, sales
from tests.support.connections import connect


def total(con):
    ivmc.refresh(con, mode="incremental")
    return con.sql("FROM v").fetchall()[0][0]


@pytest.fixture
def requests(monkeypatch):
    """The names of the calls to the server. All objects seem to have been written in the same second."""
    calls, call = [], s3fs.S3FileSystem._call_s3

    async def recorded(self, method, *arguments, **options):
        calls.append(method)
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", recorded)
    monkeypatch.setattr("ivmc.sources.listing.Listed", lambda *fields: Listed(*fields)._replace(modified=1))
    return calls


def test_an_object_is_told_by_its_etag_and_a_listing_does_not_ask_for_each(bucket, requests):
    for name in range(4):
        bucket.put_object(Key=f"in/{name}.csv", Body=b"n\n1\n")
    con = connect()
    ivmc.create(con, f"SELECT sum(n) FROM 's3://{bucket.name}/in/*.csv'", name="v")
    requests.clear()
    assert total(con) == 4 and requests.count("head_object") <= 1
    bucket.put_object(Key="in/2.csv", Body=b"n\n9\n")
    assert total(con) == 12


@pytest.mark.parametrize("pattern", ["*.parquet", "**/*.parquet"])
def test_an_idle_refresh_costs_one_listing(bucket, requests, tmp_path, pattern):
    con = connect()
    con.execute(f"COPY (SELECT 1 AS n) TO '{tmp_path}/one.parquet'")
    for name in range(3):  # one page
        bucket.put_object(Key=f"logs/in/{name}.parquet", Body=(tmp_path / "one.parquet").read_bytes())
    ivmc.create(con, f"SELECT sum(n) FROM 's3://{bucket.name}/logs/in/{pattern}'", name="v")
    requests.clear()
    assert total(con) == 3 and requests == ["list_objects_v2"]


@pytest.mark.parametrize("pattern", ["lake/sales/data/*.parquet", "lake/**/*.parquet"])
@pytest.mark.parametrize("log", ["_delta_log/00000000000000000000.json", "metadata/v1.metadata.json"])
def test_a_folder_that_becomes_a_table(bucket, pattern, log):
    put(bucket, "lake/sales/data/1.parquet", sales(1))
    con, query = connect(), f"SELECT sum(amount) FROM 's3://{bucket.name}/{pattern}'"
    ivmc.create(con, query, name="v")
    bucket.put_object(Key=f"lake/sales/{log}", Body=b"{}")
    put(bucket, "lake/sales/data/2.parquet", sales(2))  # until its files change, one listing is all that a refresh does
    advice = rf"Read {'delta' if 'delta' in log else 'iceberg'}_scan\('s3://{bucket.name}/lake/sales'\)"
    with pytest.raises(ivmc.Error, match=advice):
        ivmc.refresh(con)
    with pytest.raises(ivmc.Error, match=advice):
        ivmc.create(con, query, name="other")


@pytest.mark.parametrize(("reader", "slash"), [("parquet", "/"), ("parquet", ""), ("csv", ""), ("json", "/")])
def test_a_folder_alone_and_in_a_list(bucket, reader, slash):
    def add(key, amount):
        text = f'{{"amount": {amount}}}' if reader == "json" else f"amount\n{amount}\n"
        key = f"{key}.{reader}"
        put(bucket, key, sales(amount // 10)) if reader == "parquet" else bucket.put_object(Key=key, Body=text)

    bucket.put_object(Key="in/", Body=b"")  # as consoles mark a folder
    bucket.put_object(Key="in/_SUCCESS", Body=b"")
    add("in/1", 10)
    add("other", 20)
    con, folder = connect(), f"'s3://{bucket.name}/in{slash}'"
    paths = f"[{folder}, 's3://{bucket.name}/other.{reader}']" if slash else folder
    [created] = ivmc.create(con, f"SELECT sum(amount) FROM read_{reader}({paths})", name="v")
    add("in/deeper/2", 40)
    assert created.strategy == "delta" and total(con) == (70 if slash else 50)
