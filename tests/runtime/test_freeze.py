"""Frozen rows, on every backend. Each environment runs the cases of the backends whose libraries it has."""

import io
from collections import Counter
from importlib.util import find_spec

import pytest

import ivmc
from tests.runtime.frozen_places import DAILY, DAY, WEEK_OLD, EventsInDuckDB, EventsOnSpark, definition
from tests.runtime.test_lifecycle import spark  # noqa: F401
from tests.support.marks import slow

on_both_sources = pytest.mark.parametrize("source", ["table", "files"])


@pytest.fixture
def source():
    return "files"


@pytest.fixture(params=["duckdb", *(["spark"] if find_spec("pyspark") else [])])
def logs(request, source, tmp_path, monkeypatch):
    """Ten days of events, of which the first three are in the frozen range."""
    monkeypatch.chdir(tmp_path)
    if request.param == "duckdb":
        made = EventsInDuckDB(tmp_path, source == "files")
    else:
        made = EventsOnSpark(tmp_path, source == "files", request.getfixturevalue("spark"), monkeypatch)
    made.add(*range(10))
    made.set_day(10)
    return made


def days(count, *changed):
    return Counter({row[0]: row for row in (*((day, 2, 2) for day in range(count)), *changed)}.values())


def state_rows(logs):
    return ivmc.status(logs.engine).views[0].state_rows


@on_both_sources
def test_the_boundary_moves_and_a_purge_is_no_change(logs, source):
    logs.create()
    ivmc.changes(logs.engine, "daily", "reader", io.BytesIO())
    before = state_rows(logs)
    logs.purge(3)
    assert logs.refresh().mode != "full"
    logs.add(10)
    logs.add(3, hours=[18], n=5)
    logs.add(1, hours=[18])
    logs.set_day(11)
    result = logs.refresh("incremental")
    assert (result.mode, result.rows_added) == ("incremental", 2)
    assert result.reason.endswith("1 late row was left out, being in the frozen range; 1 row was frozen")
    assert state_rows(logs) == before
    logs.purge(4)
    assert logs.refresh().mode != "full"
    assert logs.rows() == days(11, (3, 3, 7))
    ivmc.changes(logs.engine, "daily", "reader", out := io.BytesIO())
    assert sorted(out.getvalue().decode().split()[1:]) == ["10,2,2,1", "3,2,2,-1", "3,3,7,1"]
    assert [(one.state, one.reason) for one in ivmc.verify(logs.engine)] == [("ok", "4 rows are frozen")]


@pytest.mark.parametrize("more", ["", slow("refresh = 'full'")])
def test_frozen_rows_outlast_a_rebuild_and_a_clock_that_goes_back(logs, more):
    logs.create(definition(more=more) + definition("SELECT sum(hits) AS hits FROM daily", "", "ever"))
    logs.purge(3)
    logs.add(1, 5, hours=[18])
    logs.set_day(2)
    assert logs.refresh("full").mode == "full"
    assert (logs.rows(), logs.rows("ever")) == (days(10, (5, 3, 3)), Counter([(21,)]))


@on_both_sources
@pytest.mark.parametrize(("day", "hour", "mode"), [(3, 6, "auto"), slow(5, 0, "auto"), slow(5, 6, "full")])
def test_rows_that_a_purge_has_overtaken_are_kept(logs, source, day, hour, mode):
    logs.create(definition() + definition("SELECT sum(hits) AS hits FROM daily", "", "ever"))
    logs.add(8, hours=[18])
    logs.purge(day, hour)
    logs.set_day(16)
    assert "a purge had overtaken" in logs.refresh(mode).reason
    assert (logs.rows(), logs.rows("ever")) == (days(10, (8, 3, 3)), Counter([(21,)]))
    assert all(ivmc.verify(logs.engine))


@on_both_sources
@pytest.mark.parametrize(
    ("day", "hour", "before", "after"),
    [
        (4, 6, "", "edited"),
        (4, 6, "full", "full"),
        slow(6, 6, "", "edited"),
        slow(4, 6, "full", ""),
        slow(4, 6, "", "full"),
        slow(4, 6, "", "another predicate"),
    ],
)
def test_a_purge_of_part_of_a_day_is_noticed_without_the_changes(logs, source, day, hour, before, after):
    views = {
        "": definition(),
        "full": definition(more="refresh = 'full'"),
        "another predicate": definition(freeze=WEEK_OLD.replace("<", "<=").replace("- 7", "- 8")),
        "edited": definition(DAILY.replace("GROUP", "WHERE n > 0 GROUP")),
    }
    logs.create(views[before])
    logs.set_day(11)
    logs.refresh()
    logs.add(8, hours=[18])
    logs.purge(day, hour)
    logs.set_day(16)
    logs.create(views[after])
    logs.refresh()
    assert logs.rows() == days(10, (8, 3, 3))


@on_both_sources
def test_a_purge_of_just_the_frozen_range_keeps_no_late_change_from_a_recomputed_view(logs, source):
    logs.create(definition(more="refresh = 'full'"))
    logs.purge(3)
    logs.add(3, hours=[18])
    logs.remove(4, 0)
    logs.set_day(12)
    assert "purge" not in logs.refresh().reason
    assert logs.rows() == days(10, (3, 3, 3), (4, 1, 1))


@on_both_sources
def test_a_correction_is_taken_before_its_rows_freeze(logs, source):
    logs.create()
    logs.remove(3, 12)
    logs.set_day(12)
    assert "purge" not in logs.refresh().reason
    assert logs.rows() == days(10, (3, 1, 1))


def test_an_edit_keeps_frozen_values_and_applies_to_the_open_rows(logs):
    logs.create()
    logs.purge(3)
    columns = f"max(n) AS top, sum(n * 10)::DECIMAL(20, 2) AS total, count(*) AS hits, {DAY} AS day"
    edited = f"SELECT {columns} FROM events GROUP BY ALL"
    logs.create(definition(edited, WEEK_OLD.replace("- 7", "- 9")))
    logs.add(2, hours=[18])
    logs.refresh()
    assert logs.rows() == Counter(
        [*((None, 2, 2, day) for day in range(3)), *((1, 20, 2, day) for day in range(3, 10))]
    )


def test_what_would_lose_frozen_values_is_refused_until_they_are_discarded(logs):
    logs.add(0, hours=[18], n=1000)
    logs.create()
    logs.purge(3)
    without_total = definition(DAILY.replace(", sum(n) AS total", ""))
    for edit, cause in {
        without_total: "3 frozen rows.*the column total is gone",
        definition(
            DAILY.replace("sum(n)", "sum(n)::TINYINT")
        ): "1 frozen row,.*TINYINT cannot hold all values of total",
        definition(freeze="day < 1"): "2 frozen rows.*would let rows thaw",
        definition(freeze=""): "3 frozen rows.*no longer has the option freeze",
    }.items():
        for dry_run in (True, False):
            with pytest.raises(ivmc.Error, match=f"{cause}.*--discard-frozen"):
                logs.create(edit, dry_run=dry_run)
    with pytest.raises(ivmc.Error, match="--discard-frozen"):
        ivmc.drop(logs.engine, all=True)
    assert logs.rows() == days(10, (0, 3, 1002))
    logs.create(without_total, discard_frozen=True)
    assert logs.rows() == Counter([(0, 3), *((day, 2) for day in range(1, 10))])
    logs.create(definition(freeze=""), discard_frozen=True)
    assert logs.rows() == days(10) - days(3)
    assert ivmc.drop(logs.engine, "daily") == ["daily"]


def test_a_view_can_be_frozen_later_even_if_the_purge_came_first(logs):
    logs.create(definition(freeze=""))
    logs.purge(2)
    logs.create()
    logs.create(definition(freeze="day < 5"))
    logs.purge(5)
    logs.refresh()
    assert logs.rows() == days(10)
    assert ivmc.drop(logs.engine, "daily", discard_frozen=True) == ["daily"]


def test_explain_says_how_far_the_open_range_is_pushed_down(logs):
    running = f"SELECT day, sum(hits) OVER (ORDER BY day) AS so_far FROM ({DAILY})"
    logs.create(definition() + definition(running, name="running"))
    assert (
        "3 rows are frozen, and the boundary is at 3; the open range is pushed down to"
        in ivmc.explain(logs.engine, "daily").freeze
    )
    assert "is not pushed down" in ivmc.explain(logs.engine, "running").freeze
    logs.add(1, hours=[18])
    logs.set_day(11)
    logs.refresh()
    assert logs.rows("running") == Counter((day, 2 * day + 2 + (day >= 3)) for day in range(10))
