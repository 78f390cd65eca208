"""Frozen views over lake tables."""

from collections import Counter

import pytest
from deltalake import DeltaTable, write_deltalake

import ivmc
from tests.runtime.frozen_places import DAILY, EventsInDuckDB, definition


@pytest.mark.parametrize("more", ["", "refresh = 'full'"])
def test_rows_outlast_a_purge_and_a_vacuum_of_a_delta_table(tmp_path, more):
    logs = EventsInDuckDB(tmp_path, in_files=False)
    logs.add(*range(10))
    logs.set_day(10)
    write_deltalake(tmp_path / "lake", logs.con.table("events").to_arrow_table())
    query, table = DAILY.replace("events", f"delta_scan('{tmp_path}/lake')"), DeltaTable(tmp_path / "lake")
    logs.create(definition(query, more=more))
    logs.set_day(11)
    logs.refresh()
    table.delete("ts < '2030-01-05 06:00:00'")
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    logs.set_day(13)
    assert "a purge had overtaken" in logs.refresh().reason
    assert logs.rows() == Counter((day, 2, 2) for day in range(10)) and all(ivmc.verify(logs.con))
