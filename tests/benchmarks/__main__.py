import argparse

from tests.benchmarks import (
    capture,
    dbt_run,
    everyday,
    follow,
    on_spark,
    overhead,
    refresh,
    retention,
    shop,
    sources,
    wide,
)

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(refresh.speed, refresh.modes, refresh.growth, everyday.everyday, capture.capture, wide.wide, dbt_run.dbt),
        *(sources.loaded, sources.postgres, sources.backlog, follow.follow, retention.retention),
        *(everyday.commits, on_spark.spark, on_spark.spark_soak, on_spark.spark_tpch),
        *(overhead.idle, overhead.wide_join, overhead.soak, overhead.memory, overhead.footprint, overhead.writes),
    )
}

parser = argparse.ArgumentParser(
    prog="python -m tests.benchmarks",
    epilog="\n".join(f"{name:10} {function.__doc__}" for name, function in BENCHMARKS.items()),
    formatter_class=argparse.RawTextHelpFormatter,
)
parser.add_argument("names", nargs="+", choices=BENCHMARKS, metavar="NAME")
parser.add_argument("--folder", help="holds q01.sql to q22.sql; the default is DuckDB's tpch extension")
parser.add_argument("--queries", type=int, nargs="+")
parser.add_argument("--scale", type=float, default=1)
parser.add_argument("--workload", choices=["orders", "scattered"], default="orders")
parser.add_argument("--capture", choices=["trigger", "diff"], default="trigger", help="of tables without keys")
parser.add_argument("--percent", type=float, default=0.01)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--minutes", type=int, default=10, help="how long `follow` runs")
parser.add_argument("--chart", metavar="SVG", help="where `modes` or `everyday` draws its chart")
events = parser.add_argument_group("everyday, loaded, postgres, backlog, commits, capture, dbt and spark")
events.add_argument("--rows", type=int, nargs="+", default=[10_000_000], help="the numbers of events or changes")
views = parser.add_argument_group("everyday, loaded and postgres")
views.add_argument("--source", choices=shop.SOURCES, default="keyless")
views.add_argument("--views", nargs="+", choices=shop.QUERIES, default=list(shop.QUERIES), metavar="VIEW")
views.add_argument("--new", type=int, help="the number of new events in a round, in place of --percent")
views.add_argument("--together", action="store_true", help="all the views in one database and one refresh")
views.add_argument("--grown", action="store_true", help="create the views before the data arrives")
arguments = parser.parse_args()
for name in arguments.names:
    print(f"# {name}, --capture {arguments.capture}", flush=True)
    BENCHMARKS[name](arguments)
