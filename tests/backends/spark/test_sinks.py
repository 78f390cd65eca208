"""A view on Spark with a sink, which the driver writes."""

import ivmc
from tests.backends.spark.shop import TOTALS, sales


def test_a_sink_follows_its_view(shop):
    shop.create(totals=TOTALS)
    out = shop.folder / "out"
    ivmc.create(shop.warehouse, f"CREATE SINK files FROM totals WITH (parquet = '{out}', partition_by = 'region')")
    untouched = (out / "region=r0" / "ivmc-data.parquet").stat().st_mtime_ns
    shop.write("sales", sales(10, 11))
    shop.refresh()
    written = shop.con.execute(f"SELECT region, n, total, latest FROM '{out}/*/*.parquet'").fetchall()
    assert sorted(written) == sorted(shop.rows("totals"))
    assert (out / "region=r0" / "ivmc-data.parquet").stat().st_mtime_ns == untouched
    assert all(ivmc.verify(shop.warehouse))
