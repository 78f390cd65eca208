"""Runs random sequences of what a user can do: `python -m tests.backends.duckdb.fuzzer.fuzz --sequences N --seed S`."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.backends.duckdb.fuzzer.frozen_machine import FrozenLifecycle
from tests.backends.duckdb.fuzzer.machine import Lifecycle
from tests.backends.duckdb.fuzzer.world import World

STEPS = 8


def run(
    folder: Path, sequences: int, start: int, steps: int = STEPS, shrinks: bool = False, machine=Lifecycle
) -> Counter[str]:
    """Raises at the first sequence that fails, with its steps. Returns the counts of what was checked."""
    world, counts = World(folder), Counter[str]()
    options = settings(
        max_examples=sequences,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink] if shrinks else [Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(start)(lambda: machine(world, counts)), settings=options)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=STEPS, help="the most in one sequence")
    parser.add_argument("--shrink", action="store_true", help="shorten a sequence that fails, which takes minutes")
    parser.add_argument("--frozen", action="store_true", help="hold a frozen view against its model instead")
    arguments, start = parser.parse_args(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        machine = FrozenLifecycle if arguments.frozen else Lifecycle
        counts = run(Path(folder), arguments.sequences, arguments.seed, arguments.steps, arguments.shrink, machine)
    refreshes = ", ".join(f"{counts[mode]} {mode}" for mode in ("incremental", "full", "parked", "skipped"))
    others = f"columns altered: {counts['alterations']}; unreadable files met: {counts['unreadable']}"
    if arguments.frozen:
        others = f"refreshes that froze rows: {counts['frozen']}, that a purge had overtaken: {counts['overtaken']}"
    print(
        f"{counts['sequences']} sequences passed in {time.perf_counter() - start:.0f} s; "
        f"views checked: {refreshes}; replays checked: {counts['replays']}; {others}"
    )


if __name__ == "__main__":
    main()
