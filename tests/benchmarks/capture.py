"""What each mode of capture costs, in time and in space."""

from statistics import median

import ivmc
from tests.benchmarks.overhead import file_megabytes
from tests.benchmarks.shop import QUERIES, opened

NEW_EVENTS = 1000
TABLE_MODES = ("trigger", "diff", "append", "version:updated")
VIEW = "daily_revenue"  # its steps never look rows up in the events, so files need no copy


def capture(args):
    """The time to capture the same change under each mode, and the size of the database file."""
    for rows in args.rows:
        with opened("keyless", rows) as shop:
            for mode in TABLE_MODES:
                measure(shop, mode, args.rounds)
            measure(shop, "append", args.rounds, deletes=False)
        with opened("files", rows) as shop:
            for is_rewritten in (False, True):
                measure(shop, "auto", args.rounds, is_rewritten)


def measure(shop, mode, rounds, is_rewritten=False, deletes=True):
    with shop.databases() as (con, plain):
        [created] = ivmc.create(con, QUERIES[VIEW], mode, name=VIEW)
        if is_rewritten:
            shop.write_empty_file(con)
            ivmc.refresh(con, mode="incremental")
        if mode == "append" and deletes:  # the first delete starts a snapshot
            for one in (con, plain):
                one.execute("DELETE FROM events WHERE event_id = (SELECT min(event_id) FROM events)")
            ivmc.refresh(con, mode="incremental")
        con.execute("CHECKPOINT")
        found = []
        for turn in range(1, rounds + 1):
            shop.append([con, plain], NEW_EVENTS, turn, deletes)
            [result] = ivmc.refresh(con, mode="incremental")
            assert result.mode == "incremental", result.reason
            found.append((capture_seconds(result, created.sources[0].source), result.seconds))
        assert all(ivmc.verify(con))
        [source], size, plain_size = ivmc.status(con).sources, file_megabytes(con), file_megabytes(plain)
    copy = ", copy" if source.state_rows >= shop.rows else ", no copy"
    taken, whole = map(median, zip(*found, strict=True))
    print(
        f"{shop.rows:11,} rows  {source.mode + copy:17} capture {taken * 1e3:7.1f} ms  with the step "
        f"{whole * 1e3:7.1f} ms  file {size:7.1f} MB, without views {plain_size:7.1f} MB",
        flush=True,
    )


def capture_seconds(result, source):
    """A profile starts with the statements of capture, and the last of those names its source."""
    last = max(i for i, timing in enumerate(result.profile) if timing.rule.startswith(f"{source}: "))
    return sum(timing.seconds for timing in result.profile[: last + 1])
