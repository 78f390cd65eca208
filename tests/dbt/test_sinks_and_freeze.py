"""The configs `sink` and `freeze`."""

from tests.support.connections import connect

DAYS = "select day, sum(n) as total from raw.events group by day"


def in_folder(name):
    return connect().execute(f"SELECT day, total FROM '{name}/**/*.parquet' ORDER BY day").fetchall()


def test_a_model_names_its_sinks(bare):
    bare.sql("CREATE TABLE raw.events AS SELECT range AS day, 1 AS n FROM range(2)")
    sinks = [{"parquet": "out", "partition_by": ["day"]}, {"name": "flat", "parquet": "flat"}]
    bare.model("days", DAYS, materialized="materialized_view", sink=sinks)
    bare.run("run", "--select", "days")
    assert in_folder("out") == in_folder("flat") == [(0, 1), (1, 1)]
    bare.sql("INSERT INTO raw.events VALUES (1, 5)")
    bare.model("days", DAYS, materialized="materialized_view", sink=sinks[0])
    assert bare.run("run", "--select", "days") == {"days": "incremental"}
    assert (in_folder("out"), in_folder("flat")) == ([(0, 1), (1, 6)], [(0, 1), (1, 1)])
    assert [sink.sink for sink in bare.status().sinks] == ["days_parquet"]
    bare.model("days", DAYS, materialized="materialized_view", sink={"parqet": "out"})
    assert "Did you mean parquet" in bare.dbt("run", "--select", "days", succeeds=False)["days"]


def test_frozen_rows_outlast_all_but_the_config_that_discards_them(bare):
    bare.sql("CREATE TABLE raw.events AS SELECT range AS day, 1 AS n FROM range(3)")
    bare.model("days", DAYS, materialized="materialized_view", freeze="day < 2")
    bare.dbt("run", "--select", "days", "--empty")
    bare.dbt("run", "--select", "days")
    bare.sql("DELETE FROM raw.events WHERE day < 2")
    bare.dbt("run", "--select", "days", "--full-refresh")
    bare.model("days", DAYS, materialized="table")
    assert "discard_frozen" in bare.dbt("run", "--select", "days", succeeds=False)["days"]
    assert bare.sql("FROM days ORDER BY day") == [(0, 1), (1, 1), (2, 1)]
    bare.model("days", DAYS, materialized="table", meta={"discard_frozen": True})
    bare.dbt("run", "--select", "days")
    assert bare.sql("FROM days") == [(2, 1)]
