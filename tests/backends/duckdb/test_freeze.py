"""What is particular to frozen rows in a DuckDB database: predicates, state, copies of raw rows, and damage."""

from collections import Counter

import pytest

import ivmc
from tests.backends.duckdb.fuzzer.world import deciding
from tests.runtime.frozen_places import DAILY, DAY, EventsInDuckDB, definition, events
from tests.support.marks import slow

DAYS = Counter((day, 2, 2) for day in range(10))
DATED = "SELECT ts::DATE AS day, who, count(*) AS hits, current_date - ts::DATE AS age FROM events GROUP BY ALL"


def with_ten_days(folder, in_files):
    logs = EventsInDuckDB(folder, in_files)
    logs.add(*range(10))
    logs.set_day(10)
    return logs


@pytest.fixture
def logs(tmp_path):
    return with_ten_days(tmp_path, in_files=False)


@pytest.fixture
def purged(logs):
    logs.create()
    logs.purge(3)
    logs.refresh()
    return logs


def stored_text(con):
    tables = con.execute("SELECT table_name FROM duckdb_tables() WHERE schema_name = '_ivmc'").fetchall()
    return str([con.execute(f'SELECT t::VARCHAR FROM _ivmc."{name}" AS t').fetchall() for (name,) in tables])


@pytest.mark.parametrize(
    ("predicate", "frozen"),
    [
        ("day < current_date - 7", 3),
        ("current_date - INTERVAL 7 DAY >= day", 4),
        ("current_date - day > 7 -- a week", 3),
        ("date_diff('day', day, today()) > 7 AND who <> 'user 1'", 2),
        ("day BETWEEN '2030-01-02' AND current_date - 7 OR who = 'user 9'", 4),
        ("NOT day >= date_trunc('month', current_timestamp + INTERVAL 1 MONTH)", 10),
        ("strftime(day, '%Y-%m-%d') < strftime(current_date - 7, '%Y-%m-%d')", 3),
        ("who::INTEGER < 3", 0),
        ("age(current_date, day) > INTERVAL 7 DAY", 3),
        ("true", 10),
    ],
)
def test_predicates(logs, predicate, frozen):
    logs.create(definition(DATED, predicate))
    assert ivmc.verify(logs.con)[0].reason.startswith(f"{frozen} rows are")
    logs.set_day(12)
    logs.refresh("incremental")
    assert all(ivmc.verify(logs.con))
    assert logs.rows().total() == 10


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        ("day > current_date - 7", "could thaw"),
        ("day = current_date", "could thaw"),
        ("day BETWEEN current_date - 30 AND current_date - 7", "could thaw"),
        ("NOT day < current_date", "could thaw"),
        ("month(day) < month(current_date)", "could thaw"),
        ("CASE WHEN day < current_date THEN false ELSE true END", "could thaw"),
        ("hits > 5", "reads hits, which is an aggregate"),
        ("age > 7", "reads age"),
        ("random() < 0.5", "not deterministic"),
        ("day < getvariable('x')", "depends on the session"),
        ("day < (SELECT max(ts) FROM events)", "no subquery"),
        ("day = max(day) OVER ()", "no subquery or aggregate"),
        ("dya < current_date", "does not apply to the view's columns"),
        ("day", "is no condition"),
        ("true) OR (true", "freeze is one condition"),
        ("true; DROP TABLE events", "freeze is one condition"),
    ],
)
def test_predicates_that_are_refused(logs, predicate, message):
    with pytest.raises(ivmc.Error, match=message):
        logs.create(definition(DATED, predicate))
    assert not ivmc.status(logs.con).views


@pytest.mark.parametrize("capture", ["files", "diff", slow("trigger"), "append"])
def test_no_raw_row_outlives_its_purge_and_nothing_is_rebuilt(tmp_path, capture):
    logs = with_ten_days(tmp_path, capture == "files")
    if capture == "append":
        logs.con.execute("INSERT INTO events SELECT e.* FROM events AS e, range(1000)")
    visitors = f"SELECT {DAY} AS day, count(DISTINCT who) AS visitors FROM events GROUP BY ALL"
    logs.create(definition(visitors), capture="auto" if capture == "files" else capture)
    logs.set_day(12)
    logs.refresh()
    logs.purge(5)
    assert logs.refresh("incremental").mode == "skipped"
    text = stored_text(logs.con)
    assert [day for day in range(10) if f"user {day}" in text] == [5, 6, 7, 8, 9]
    assert logs.rows() == Counter((day, 1) for day in range(10))
    assert not logs.con.execute("FROM duckdb_variables()").fetchall()


def test_files_are_not_copied_even_after_a_purge_in_the_open_range(tmp_path):
    logs = with_ten_days(tmp_path, in_files=True)
    logs.create(definition(f"SELECT {DAY} AS day, count(who) AS hits, sum(n) AS total FROM events GROUP BY ALL"))
    logs.purge(4)
    assert logs.refresh().mode == "full"
    assert logs.rows() == DAYS - Counter([(3, 2, 2)])
    assert "user " not in stored_text(logs.con)


def test_a_rebuild_opens_no_partition_of_the_frozen_range(logs, tmp_path):
    logs.con.execute(
        f"COPY (SELECT {DAY} AS day, n FROM events) TO '{tmp_path}/hive' (FORMAT parquet, PARTITION_BY day)"
    )
    logs.create(
        definition(f"SELECT day, count(*) AS hits, sum(n) AS total FROM '{tmp_path}/hive/*/*.parquet' GROUP BY day")
    )
    next((tmp_path / "hive" / "day=1").iterdir()).write_text("not Parquet")
    logs.refresh("full")
    assert logs.rows() == DAYS


@pytest.mark.parametrize(
    "damage",
    [
        'DROP TABLE _ivmc."daily$frozen"',
        'DROP TABLE _ivmc."daily$rows"',
        "DROP VIEW daily",
        "CREATE OR REPLACE TABLE events AS FROM events",
        "ALTER TABLE events ALTER n TYPE BIGINT",
    ],
)
def test_frozen_rows_outlast_a_repair(purged, damage):
    purged.con.execute(damage)
    purged.refresh()
    assert purged.rows() == DAYS


def test_frozen_rows_outlast_their_schema(logs):
    logs.create("CREATE SCHEMA marts;" + definition(name="marts.daily"))
    logs.purge(3)
    logs.con.execute("DROP SCHEMA marts CASCADE")
    with pytest.raises(ivmc.Error, match="its frozen rows are kept"):
        logs.refresh()
    logs.con.execute("CREATE SCHEMA marts")
    logs.refresh()
    assert logs.rows("marts.daily") == DAYS


def test_a_source_that_loses_a_column_of_frozen_rows_fails_the_refresh(logs):
    text = definition(f"SELECT {DAY} AS day, * FROM events")
    logs.create(text)
    logs.con.execute("ALTER TABLE events DROP COLUMN who")
    with pytest.raises(ivmc.Error, match=r"the column who is gone.*--discard-frozen"):
        logs.refresh()
    logs.create(text, discard_frozen=True)
    assert logs.rows().total() == 20


def test_a_predicate_follows_its_macro(logs):
    logs.con.execute("CREATE MACRO closed() AS 2")
    logs.create(definition(freeze="day < closed()"))
    logs.con.execute("CREATE OR REPLACE MACRO closed() AS 6")
    logs.refresh()
    logs.purge(6)
    logs.refresh()
    assert logs.rows() == DAYS


def test_a_stored_macro_does_not_move_the_boundary(purged):
    purged.con.execute("DROP MACRO temp.now; CREATE MACRO now() AS TIMESTAMPTZ '2099-01-01'")
    assert "frozen" not in purged.refresh().reason


def test_a_view_keeps_its_order(logs):
    logs.create(definition(f"{DAILY} ORDER BY day DESC"))
    logs.purge(3)
    logs.refresh("full")
    assert [day for day, *_ in logs.con.execute("FROM daily").fetchall()] == [*reversed(range(10))]


BY_DAY = "SELECT day, count(ts) AS hits, sum(n) AS total FROM dated GROUP BY day"
CALENDAR = (
    "SELECT day, count(ts) AS hits, sum(n) AS total FROM range(10) AS c(day) LEFT JOIN dated USING (day) GROUP BY day"
)


@pytest.mark.parametrize(
    ("query", "verdict"), [(BY_DAY, "step"), (CALENDAR, "park"), slow(BY_DAY, "give up comparing")]
)
def test_a_purge_by_another_column_and_past_a_stray_row_is_noticed(logs, query, verdict):
    logs.con.execute(f"CREATE TABLE dated AS SELECT {DAY} AS day, * FROM events")
    logs.create(definition(query))
    logs.con.execute("INSERT INTO dated (day) VALUES (-9000)")
    with deciding(verdict):
        logs.refresh()
        logs.con.execute("DELETE FROM dated WHERE ts < '2030-01-07 06:00'")
        logs.set_day(30)
        assert "a purge had overtaken 4" in logs.refresh().reason
    assert logs.rows() == DAYS


def test_a_day_that_is_moved_while_older_ones_stay_is_no_purge(logs):
    logs.create()
    logs.con.execute("UPDATE events SET ts = ts + INTERVAL 5 DAY WHERE ts::DATE = '2030-01-04'")
    logs.set_day(11)
    logs.refresh()
    assert logs.rows() == DAYS - Counter([(3, 2, 2), (8, 2, 2)]) + Counter([(8, 4, 4)])


def test_files_that_are_read_twice_or_hold_unwanted_rows_are_purged_for_free(tmp_path):
    logs = with_ten_days(tmp_path, in_files=True)
    logs.con.execute(f"COPY (SELECT NULL::TIMESTAMP AS ts, 0 AS n, '' AS who) TO '{tmp_path}/logs/000.parquet'")
    logs.con.execute(f"COPY ({events(0)} LIMIT 0) TO '{tmp_path}/logs/empty.parquet'")
    halves = "(FROM events WHERE hour(ts) < 12 UNION ALL FROM events WHERE hour(ts) >= 12)"
    logs.create(definition(DAILY.replace("events", halves)))
    logs.purge(2)
    assert logs.refresh().mode == "skipped"
    logs.purge(3, 6)
    logs.set_day(20)
    logs.refresh()
    assert logs.rows() == DAYS


def test_dropping_a_column_that_the_predicate_read_is_refused(logs):
    logs.create(definition(DAILY.replace("SELECT", "SELECT NULL::INT AS hold,"), "day < 3 AND hold IS NULL"))
    with pytest.raises(ivmc.Error, match=r"3 frozen rows.*first take it out of the predicate"):
        logs.create(definition(freeze="day < 3"))


def test_an_edit_keeps_the_time_zone(logs):
    query = "SELECT (ts AT TIME ZONE 'UTC')::DATE AS day, count(*) AS hits FROM events GROUP BY ALL"
    logs.create(definition(query, "day < '2030-01-04'"))
    logs.con.execute("SET TimeZone = 'America/Lima'")
    logs.create(definition(query.replace("count(*)", "count(n)"), "day < '2030-01-04'"))
    assert [hits for _, hits in logs.rows()] == [2] * 10


def test_a_script_is_refused_and_a_drop_leaves_nothing(purged):
    with pytest.raises(ivmc.Error, match="a script cannot keep frozen rows"):
        ivmc.compile(definition(name="other"), purged.con)
    ivmc.drop(purged.con, all=True, discard_frozen=True)
    assert stored_text(purged.con) == "[]"


@pytest.mark.parametrize("more", ["", "refresh = 'full'"])
@pytest.mark.parametrize(
    ("stored", "day"),
    [
        ("strftime(ts, '%H:%M %d/%m/%Y')", "strptime(t, '%H:%M %d/%m/%Y')::DATE"),
        ("to_json({'hour': 24 - hour(ts), 'at': ts})", "(t ->> 'at')::TIMESTAMP::DATE"),
        ("ts::DATE", "t"),
    ],
)
def test_a_purge_of_part_of_a_day_shows_whatever_holds_the_time(logs, stored, day, more):
    logs.con.execute(f"CREATE TABLE raw AS SELECT ts, kind, {stored} AS t FROM events, range(3) AS r(kind)")
    query = f"SELECT {day} AS day, count(*) AS hits FROM raw WHERE kind = 0 GROUP BY ALL"
    logs.create(definition(query, "day < current_date - 7", more=more))
    before = logs.rows()
    logs.con.execute("DELETE FROM raw WHERE ts < '2030-01-04 06:00'")
    logs.set_day(12)
    logs.create(definition(query.replace("= 0", "< 1"), "day < current_date - 7", more=more))
    assert logs.rows() == before


@pytest.mark.parametrize("more", ["", "refresh = 'full'"])
def test_a_time_that_cannot_be_read_does_no_harm_in_a_row_that_the_query_leaves_out(logs, more):
    logs.con.execute("CREATE TABLE raw AS SELECT ts::VARCHAR AS t, n FROM events UNION ALL SELECT '-', 0")
    query = "SELECT t::DATE AS day, count(*) AS hits FROM raw JOIN range(1, 999) AS r(n) USING (n) GROUP BY ALL"
    logs.create(definition(query, "day < current_date - 7", more=more))
    logs.set_day(12)
    logs.refresh("full")
    assert logs.rows() == logs.rows(f"({query})") and all(ivmc.verify(logs.con))


@pytest.mark.parametrize("more", ["", "refresh = 'full'"])
def test_an_earlier_correction_of_the_oldest_row_is_not_taken_for_a_purge(logs, more):
    logs.create(definition(more=more))
    logs.purge(3, 6)
    logs.refresh()
    logs.add(3, hours=[18], n=5)
    logs.set_day(11)
    logs.create(definition(DAILY.replace("GROUP", "WHERE n > 0 GROUP"), more=more))
    assert (3, 2, 6) in logs.rows()


def test_files_that_have_moved_are_not_taken_for_purged(tmp_path):
    logs = with_ten_days(tmp_path, in_files=True)
    logs.create()
    logs.add(3, hours=[18])
    (tmp_path / "logs").rename(tmp_path / "moved")
    logs.sources = logs.sources.replace("/logs/", "/moved/")
    logs.set_day(12)
    logs.create()
    assert (3, 3, 3) in logs.rows()
