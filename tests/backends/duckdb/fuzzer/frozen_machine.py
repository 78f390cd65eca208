"""What a user can do to a frozen view and its sources. After each refresh, the view must equal its model."""

from __future__ import annotations

import io
import shutil
import sys
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from datetime import date, timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import ivmc
from tests.backends.duckdb.fuzzer.frozen_model import FIRST_DAY, SHAPES, Definition, Model
from tests.backends.duckdb.fuzzer.machine import FALSE_ALARMS, Consumer, modes
from tests.backends.duckdb.fuzzer.world import VERDICTS, World, deciding
from tests.support.connections import connect

CAPTURES = ("diff", "trigger", "append", "files")
CHILD = "SELECT k, count(*) AS entries, sum(n) AS n FROM v GROUP BY k"
_AS_TEXT = "SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM v"
_STARTS = {}  # what goes with each folder that sequences start from

shapes, verdicts = st.sampled_from(list(SHAPES)), st.sampled_from(("step", "step", *VERDICTS))
# What happens between two refreshes, with a number that says where or how much.
events = st.lists(
    st.tuples(
        st.sampled_from(["arrive", "tick", "tick", "purge", "correct", "dimension", "overtake"]), st.integers(0, 7)
    ),
    min_size=1,
    max_size=4,
)


class FrozenLifecycle(RuleBasedStateMachine):
    """Events come in batches, each with one instant. A batch is a file, or some rows of a table."""

    def __init__(self, world: World, counts: Counter[str]) -> None:
        super().__init__()
        self.folder, self.counts, self.cleanup = world.live, counts, ExitStack()
        self.is_sound = False

    @initialize(capture=st.sampled_from(CAPTURES), shape=shapes, events=events)
    def start(self, capture, shape, events):
        """Views name their files by absolute paths, so all sequences take turns in one folder."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.cleanup.enter_context(deciding("step"))
        self.cleanup.callback(lambda: self.con.close())
        self.capture, self.today, self.definition = capture, FIRST_DAY + timedelta(6), Definition(shape)
        template = self.folder.with_name(f"{capture} {shape}")
        if template not in _STARTS or capture == "files":  # a copy of a file would count as rewritten
            self._prepare()
            self.con.close()
            shutil.copytree(self.folder, template, dirs_exist_ok=True)
            _STARTS[template] = self.serial, self.batches, self.model, self.consumer
        else:
            shutil.copytree(template, self.folder)
        self.serial, self.batches, self.model, self.consumer = deepcopy(_STARTS[template])
        self.lost = []  # the days of the batches that were removed since the last refresh
        self._open()
        self._happen(events)
        self.is_sound = True

    def _prepare(self):
        self.folder.mkdir(parents=True)
        capture, self.serial = self.capture, 0
        self.batches, self.lost = {}, []  # the day of each batch, by its instant
        self._open()
        self.con.execute("CREATE TABLE dim AS SELECT range::INTEGER AS k, (range % 2)::INTEGER AS w FROM range(3)")
        if capture != "files":
            self.con.execute("CREATE TABLE events (ts TIMESTAMP, k INTEGER, v INTEGER)")
        for age in (6, 5, 4, 3, 3, 2, 1, 0):
            self._arrive(self.today - timedelta(age))
        if capture == "files":
            self.con.execute(f"CREATE VIEW events AS FROM '{self.folder}/*.parquet'")
        self.model, self.consumer = Model(), Consumer()
        text = f"{self.definition.text} CREATE MATERIALIZED VIEW child AS {CHILD}"
        ivmc.create(self.con, text, "auto" if capture == "files" else capture)
        self._check("")
        self._check_readers()

    def teardown(self):
        with self.cleanup:
            if self.is_sound and not isinstance(sys.exception(), Exception):
                self.refresh([("arrive", 2), ("tick", 0)], "auto", "step")
                assert all(ivmc.verify(self.con, "v"))
                self.counts["sequences"] += 1

    def _open(self):
        self.con = connect(self.folder / "logs.duckdb", threads="1")
        self.con.execute("SET TimeZone = 'UTC'")
        self._set_clock()

    def _set_clock(self):
        self.con.execute(f"CREATE OR REPLACE TEMP MACRO now() AS TIMESTAMPTZ '{self.today} 23:00:00+00'")

    # The sources

    def _arrive(self, day: date):
        self.serial += 1
        instant = f"{day} {self.serial // 60:02}:{self.serial % 60:02}:00"
        values = f"TIMESTAMP '{instant}' AS ts, (i * i % 4)::INTEGER AS k, (i % 7)::INTEGER AS v"
        rows = f"SELECT {values} FROM range({self.serial}, {self.serial + 5}) AS t(i)"
        is_file = self.capture == "files"
        self.con.execute(f"COPY ({rows}) TO '{self._file(instant)}'" if is_file else f"INSERT INTO events {rows}")
        self.batches[instant] = day

    def _file(self, instant: str):
        return self.folder / f"{instant.replace(':', '')}.parquet"

    def _remove(self, instants):
        for instant in [one for one in instants if one != max(self.batches)]:
            self.lost.append(self.batches.pop(instant))
            if self.capture == "files":
                self._file(instant).unlink()
            else:
                self.con.execute(f"DELETE FROM events WHERE ts = '{instant}'")

    def _happen(self, events):
        for event, number in events:
            if event == "arrive":
                self._arrive(self.today - timedelta(number))
            elif event == "tick":
                self.today += timedelta((1, 1, 1, 1, 2, 3, 5, -1)[number])
                self._set_clock()
            elif event == "purge":
                self._remove(
                    [one for one, day in self.batches.items() if day < self.model.boundary - timedelta(number % 3)]
                )
            elif event == "overtake":
                self._remove(sorted(self.batches)[: number + 1])
            elif event == "correct":
                self._remove(sorted(self.batches)[-2 - number :][:1])
            else:
                self.con.execute(f"DELETE FROM dim WHERE k = {number % 4}")
                self.con.execute(f"INSERT INTO dim SELECT {number % 4}, {number} WHERE {number} > 2")

    # The view

    def _check(self, reason: str):
        """Which days a purge has overtaken can be open to doubt, so the model gives each answer that is allowed."""
        rows, days = self.con.execute(self.definition.query).fetchall(), self.definition.days
        found, vanished = Counter(self.con.execute("FROM v").fetchall()), self.model.vanished(rows, self.today, days)
        least = max(vanished, default=date.min)
        survivor = min((row[0] for row in rows if row[0] and row[0] > least), default=least) if vanished else least
        # The oldest open rows may have gone in an earlier refresh, as a correction.
        oldest = min((row[0] for row in rows if row[0] and row[0] >= self.model.boundary), default=least)
        doubted = [least, survivor, *self.lost, *([oldest] if min(self.batches.values()) >= oldest else [])]
        allowed = doubted if "a purge had overtaken" in reason else [date.min]
        # A purge is certain where a day has lost batches, and no batch is as old as they were.
        certain = max((day for day in self.lost if day < min(self.batches.values())), default=date.min)
        for kept_up_to in (max(day, certain) for day in allowed):
            model = deepcopy(self.model)
            model.refresh(rows, self.today, days, kept_up_to)
            if found == model.frozen + model.open:
                break
        assert found == model.frozen + model.open, reason
        self.model, self.lost = model, []
        self.counts["overtaken"] += "a purge had overtaken" in reason
        self.counts["frozen"] += " frozen" in reason.rpartition("frozen range")[2]

    def _check_readers(self):
        assert Counter(self.con.execute("FROM child").fetchall()) == Counter(self.con.execute(CHILD).fetchall())
        ivmc.changes(self.con, "v", "reader", out := io.BytesIO())
        self.consumer.apply(out.getvalue().decode())
        assert self.consumer.replay == Counter(self.con.execute(_AS_TEXT).fetchall())
        self.counts["replays"] += 1

    def _refresh(self, mode, verdict):
        with deciding(verdict):
            result = ivmc.refresh(self.con, mode=mode)[0]
        assert not any(alarm in result.reason for alarm in FALSE_ALARMS), result
        self._check(result.reason)
        self.counts["parked" if "it is parked" in result.reason else result.mode] += 1

    @rule(rounds=st.lists(events, min_size=2, max_size=3))
    def keep_stepping(self, rounds):
        for happening in rounds:
            self.refresh(happening, "incremental", "step")

    @rule(events=events, mode=modes, verdict=verdicts)
    def refresh(self, events, mode, verdict):
        self._happen(events)
        self._refresh(mode, verdict)
        self._check_readers()

    @rule(events=events)
    def refresh_and_roll_back(self, events):
        self._happen(events)
        model, lost = self.model, self.lost
        self.con.execute("BEGIN")
        self._refresh("auto", "step")
        self.con.execute("ROLLBACK")
        self.model, self.lost = model, lost

    @rule(shape=shapes, days=st.integers(1, 4), is_wide=st.booleans(), full=st.integers(0, 4), events=events)
    def edit(self, shape, days, is_wide, full, events):
        old, new = self.definition, Definition(shape, days, is_wide, full == 4)
        if replace(old, is_recomputed=new.is_recomputed) == new:
            return
        self._happen(events)
        is_lossy = not is_wide and any(row[3:] == (7,) for row in self.model.frozen)
        if is_lossy:
            with pytest.raises(ivmc.Error, match="--discard-frozen"):
                ivmc.create(self.con, new.text)
        ivmc.create(self.con, new.text, discard_frozen=is_lossy)
        self.definition = new
        self.model.reshape(is_wide)
        self._check(ivmc.history(self.con, "v")[-1].reason)
        if old.is_wide != is_wide:
            ivmc.changes(self.con, "v", "reader", remove=True)
            self.consumer = Consumer()
            self._check_readers()

    @rule(table=st.sampled_from(["frozen", "view", "source", "file"]))
    def repair(self, table):
        if table == "file":
            self.con.close()
            self._open()
        elif table == "source" and self.capture != "files":
            self.con.execute("CREATE OR REPLACE TABLE events AS FROM events")
        elif table == "frozen":
            self.con.execute('DROP TABLE _ivmc."v$frozen"')
        else:
            self.con.execute("DROP VIEW v")
        self._refresh("auto", "step")
