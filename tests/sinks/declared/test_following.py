"""A follower keeps its connections and its statements, and leaves it to each round to record the last one's sinks."""

import socket
from contextlib import closing, contextmanager

import pytest

import ivmc
from ivmc.backends.opening import open_backend
from ivmc.runtime.follow import follow
from ivmc.runtime.selection import Request
from tests.sinks.declared.targets import assert_delivered

VIEWS = """
    CREATE SOURCE sales (id INT PRIMARY KEY, day INT, n INT);
    CREATE MATERIALIZED VIEW v AS SELECT id, day, sum(n) AS total FROM sales GROUP BY ALL;
    CREATE MATERIALIZED VIEW child AS SELECT day, sum(total) AS total FROM v GROUP BY day;"""


class Follower:
    def __init__(self, db, target):
        self.db, self.target, self.turn = db, target, 0

    def change(self):
        self.turn += 1
        rows = f"SELECT range AS id, (range + {self.turn}) % 3 AS day, {self.turn} AS n FROM range({self.turn % 5}, 7)"
        ivmc.load(self.db.con, "sales", self.db.con.sql(rows))

    @contextmanager
    def rounds(self, is_killed=False):
        alarm, bell = socket.socketpair()
        with (
            alarm,
            bell,
            open_backend(self.db.con) as backend,
            closing(follow(backend, Request(), alarm.fileno(), 0.001)) as rounds,
        ):
            yield rounds
            bell.close()
            assert is_killed or not list(rounds)

    def step(self, rounds, times=1):
        for _ in range(times):
            self.change()
            assert not next(rounds).problem
            assert_delivered(self.db.con, self.target)


@pytest.fixture
def follower(db, target):
    ivmc.create(db.con, f"{VIEWS} CREATE SINK s FROM v WITH ({target.options})")
    return Follower(db, target)


@pytest.mark.parametrize("has_consumer", [False, True])
def test_each_round_delivers_its_changes_and_the_last_is_recorded(follower, db, rewrites, has_consumer):
    if has_consumer:  # which keeps the rows that the sink has passed in the log
        ivmc.changes(db.con, "v", "late", "first.csv")
    with follower.rounds() as rounds:
        follower.step(rounds, 9)
        assert not next(rounds).is_step
        follower.step(rounds)
    assert [one.pending for one in ivmc.status(db.con).sinks] == [0]
    assert bool(db.run("FROM _ivmc.v$log")) == has_consumer
    assert all(ivmc.verify(db.con)) and not rewrites


def test_what_was_delivered_and_not_recorded_is_not_applied_twice(follower, db, rewrites):
    for _ in range(2):
        with follower.rounds(is_killed=True) as rounds:
            follower.step(rounds, 3)
        assert ivmc.status(db.con).sinks[0].pending
    ivmc.refresh(db.con)
    assert all(ivmc.verify(db.con)) and not rewrites


def test_a_failure_is_recorded_at_once_and_made_up_for(follower, db, target, rewrites):
    with follower.rounds() as rounds:
        follower.step(rounds, 3)
        target.break_down()
        follower.change()
        assert "cannot write the sink s " in next(rounds).problem
        assert ivmc.status(db.con).sinks[0].problem
        target.recover()
        while next(rounds).problem:
            follower.change()
        follower.step(rounds, 2)
    assert all(ivmc.verify(db.con)) and not rewrites


def test_a_repair_between_a_delivery_and_its_record(follower, db):
    with follower.rounds() as rounds:
        follower.step(rounds, 3)
        db.run("DROP TABLE _ivmc.v$log")
        follower.step(rounds, 3)
    assert all(ivmc.verify(db.con))
