"""After any sequence of edits, writes and refreshes, views equal their queries and consumers' replays their views."""

import pytest

from tests.backends.duckdb.fuzzer.frozen_machine import FrozenLifecycle
from tests.backends.duckdb.fuzzer.fuzz import run
from tests.support.marks import slow


@pytest.mark.parametrize("sequences", [15, slow(30)])
def test_random_lifecycles(tmp_path, sequences):
    counts = run(tmp_path, sequences, start=0)
    assert counts["sequences"] >= sequences
    assert all(counts[checked] for checked in ("incremental", "full", "parked", "replays"))


@pytest.mark.parametrize("sequences", [8, slow(40)])
def test_random_lifecycles_of_a_frozen_view(tmp_path, sequences):
    counts = run(tmp_path, sequences, start=0, steps=4, machine=FrozenLifecycle)
    assert counts["sequences"] >= sequences
    assert all(counts[checked] for checked in ("incremental", "frozen", "replays"))
