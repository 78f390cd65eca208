"""The example that goes from PostgreSQL to PostgreSQL and Delta."""

from itertools import pairwise

from tests.docs.test_examples import shell


def test_sinks_follow_pgbench():
    lines = shell("postgres")
    branches = [line for line in lines if ",100000," in line]
    assert (len(branches), branches[:2]) == (4, branches[2:])
    assert [after for line, after in pairwise(lines) if line in ("imbalance", "slots")] == ["0", "0", "0"]
    assert "branches_in_lake ok 0 0" in lines
