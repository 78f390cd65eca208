"""Differential fuzzing: python -m tests.compiler.delta.fuzz --start 0 --cases 1000

A case is one generated view. Neighbouring seeds share a database and its changes, which makes each of them cheaper.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from random import Random
from unittest.mock import patch

import duckdb

from ivmc.compiler.ir.sources import SourceSpec
from ivmc.sql.binding.statistics import TableStatistics
from tests.compiler.delta import promised
from tests.compiler.delta.grammar import Tree, query
from tests.compiler.delta.harness import WAYS, Maintained
from tests.support.comparison import (
    Contents,
    contents,
    difference,
)
from tests.support.connections import bounded_database
from tests.support.tuning import regions_always_pay

BATCH = 10
_TABLES = ("t1", "t2", "t3")
_WAYS = (*WAYS, *promised.CAPTURES)
_STEPS = 4
_FIRST_DELETE = "no snapshot was kept"  # under `append`, this rebuilds the views once
_MOST_ROWS = 3000
_SHRINK_ATTEMPTS = 40
_REFUSALS = (duckdb.ProgrammingError, duckdb.NotSupportedError, duckdb.DataError)
_RUNAWAYS = (duckdb.OutOfMemoryException, duckdb.InterruptException)
_PARENTS = (
    "SELECT a, sum(b)::INT AS b, min(s) AS s, sum(x) AS x FROM t2 GROUP BY a",
    "SELECT l.a, r.b, l.s, r.x FROM t1 l LEFT JOIN t3 r ON l.b = r.a",
    "SELECT * FROM t3 ORDER BY ALL LIMIT 4",
)
_VALUES = {
    "a": ["0", "1", "1", "2", "3", "NULL"],
    "b": ["0", "1", "2", "2", "3", "NULL"],
    "s": ["'p'", "'q'", "'02'", "NULL"],
    "x": ["0.5", "1", "2", "-3.25", "NULL"],
}


@dataclass(frozen=True)
class Batch:
    setup: str
    parent: str
    steps: tuple[str, ...]
    way: str
    large: bool  # whether the compiler is told that the tables are, which changes its plans
    queries: Mapping[int, Tree]
    prepares: bool = False  # whether statements are prepared after the first step already
    regions: bool = False  # whether every join and grouping that can be part of a region is

    def views(self) -> str:
        queries = {f"v{seed}": f"SELECT * FROM {tree.sql()}" for seed, tree in self.queries.items()}
        parent = {"parent": self.parent} if any("parent" in sql for sql in queries.values()) else {}
        return "".join(f"CREATE MATERIALIZED VIEW {name} AS {sql};\n" for name, sql in (parent | queries).items())

    def __str__(self) -> str:
        """As a scenario file."""
        return f"-- setup\n{self.setup}\n-- views\n{self.views()}" + "".join(f"-- step\n{s}\n" for s in self.steps)


def _insert(random: Random, table: str, most: int, **values: list[str]) -> str:
    rows = [f"({', '.join(map(random.choice, (_VALUES | values).values()))})" for _ in range(random.randint(1, most))]
    return f"INSERT INTO {table} VALUES {', '.join(rows + rows[: random.randint(0, 1)])};"


def _change(random: Random, table: str) -> str:
    tested, changed = random.choices(list(_VALUES), k=2)
    some = f"WHERE {tested} IS NOT DISTINCT FROM {random.choice(_VALUES[tested])}"
    changes = {
        _insert(random, table, 3): 4,
        f"DELETE FROM {table} {some};": 3,
        f"UPDATE {table} SET {changed} = {random.choice(_VALUES[changed])} {some};": 3,
        f"UPDATE {table} SET a = b, b = a;": 1,
        f"DELETE FROM {table} WHERE rowid = (SELECT min(rowid) FROM {table});": 2,
        f"DELETE FROM {table};": 0.7,
    }
    return random.choices(list(changes), list(changes.values()))[0]


def _roll(random: Random, table: str) -> str:
    """Low keys leave and high ones enter."""
    return f"DELETE FROM {table} WHERE a = {random.randint(0, 1)}; {_insert(random, table, 3, a=['2', '3'])}"


def _step(random: Random) -> str:
    if random.random() < 0.2:
        return " ".join(_roll(random, table) for table in random.sample(_TABLES, random.randint(1, 2)))
    if random.random() < 0.2:
        return " ".join(_insert(random, table, 2) for table in random.sample(_TABLES, random.randint(1, 3)))
    return " ".join(_change(random, random.choice(_TABLES)) for _ in range(random.randint(1, 6)))


def batches(seeds: range) -> Iterator[Batch]:
    for number in range(seeds.start // BATCH, (seeds.stop - 1) // BATCH + 1):
        random = Random(f"batch {number}")
        tables = (f"CREATE TABLE {t} (a INT, b INT, s VARCHAR, x DOUBLE); {_insert(random, t, 7)}" for t in _TABLES)
        setup, parent = "\n".join(tables), random.choice(_PARENTS)
        own = (seed for seed in range(number * BATCH, (number + 1) * BATCH) if seed in seeds)
        queries = {seed: query(Random(seed), 2 + seed % 3) for seed in own}
        steps = tuple(_step(random) for _ in range(_STEPS))
        way = _WAYS[number % len(_WAYS)]
        if way in promised.CAPTURES:
            setup, steps = promised.setup(setup), tuple(promised.step(step, way, random) for step in steps)
        yield Batch(
            setup, parent, steps, way, number % 2 == 1, queries, prepares=number % 3 == 0, regions=number % 7 < 3
        )


def _invented_statistics() -> AbstractContextManager[object]:
    def rows(_: TableStatistics, source: SourceSpec) -> int:
        return {"t1": 50_000_000, "t2": 1_000_000}.get(source["label"].removesuffix("_rows"), 20)

    def distinct(statistics: TableStatistics, source: SourceSpec, field: str) -> int:
        return max(1, rows(statistics, source) // {"a": 1, "b": 100}.get(field, 100_000))

    def is_clustered(statistics: TableStatistics, source: SourceSpec, field: str) -> bool:
        return field == "a" and rows(statistics, source) > 20

    def span(statistics: TableStatistics, source: SourceSpec, field: str) -> float:
        return 10**9 if is_clustered(statistics, source, field) else distinct(statistics, source, field)

    return patch.multiple(TableStatistics, rows=rows, distinct=distinct, is_clustered=is_clustered, span=span)


def answers_of(batch: Batch, optimizer: bool = True) -> dict[int, list[Contents]]:
    """Plain DuckDB's, before and after each step. Queries that it refuses, or that explode, are left out."""
    answers: dict[int, list[Contents]] = {}
    with bounded_database(
        f"{batch.setup} CREATE VIEW parent AS {batch.parent}; SET enable_optimizer = {optimizer}"
    ) as con:
        try:
            for seed, tree in batch.queries.items():
                with suppress(*_REFUSALS):
                    con.execute(f"CREATE VIEW v{seed} AS SELECT * FROM {tree.sql()}")
                    answers[seed] = []
            for step in ("", *batch.steps):
                con.execute(step)
                for seed, found in list(answers.items()):
                    with suppress(*_REFUSALS, *_RUNAWAYS):
                        answer = contents(con, f"FROM v{seed}", found[0].columns if found else None)
                        found += [answer] if answer.rows.total() <= _MOST_ROWS else []
        except (duckdb.InternalException, duckdb.FatalException):
            alone = [replace(batch, queries={seed: tree}) for seed, tree in batch.queries.items()]
            return {s: a for one in alone if len(alone) > 1 for s, a in answers_of(one, optimizer).items()}
    return {seed: found for seed, found in answers.items() if len(found) > len(batch.steps)}


def _difference(found: Contents, expected: Contents) -> str:
    """A generated query can group or sum zeros of both signs, and the result's sign then depends on their order."""
    return difference(found, expected, ignore_signs=True)


def _faults(batch: Batch, answers: Mapping[int, list[Contents]]) -> dict[int, str]:
    """A rebuild and a recomputed view count too: they would hide a wrong rule."""
    batch, faults = replace(batch, queries={seed: batch.queries[seed] for seed in answers}), dict[int, str]()
    if not answers:
        return faults
    try:
        with _invented_statistics() if batch.large else nullcontext(), regions_always_pay(batch.regions):
            database = Maintained(batch.setup, batch.views(), batch.way, batch.prepares)
        for number, step in enumerate(("", *batch.steps)):
            rebuilt = {r.view: r.reason for r in database.step(step) if r.mode == "full"} if step else {}
            for seed, expected in answers.items():
                found = contents(database.con, f"FROM v{seed}")
                if f"v{seed}" in rebuilt and _FIRST_DELETE not in rebuilt[f"v{seed}"]:
                    faults.setdefault(seed, f"rebuilt: {rebuilt[f'v{seed}']}")
                elif f"v{seed}: rerun the whole query" in database.script:
                    faults.setdefault(seed, "rebuilt: the script recomputes it")
                elif problem := _difference(found, expected[number]):
                    faults.setdefault(seed, f"wrong: after step {number}, {problem}")
    except Exception as error:  # whatever the product raises is a finding
        if len(answers) == 1:
            return dict.fromkeys(answers, f"{type(error).__name__}: {str(error)[:300]}")
        seeds = list(answers)
        halves = (_faults(batch, {seed: answers[seed] for seed in half}) for half in (seeds[::2], seeds[1::2]))
        return {seed: fault for half in halves for seed, fault in half.items()}
    return faults


def check(batch: Batch) -> dict[int, str]:
    """For each seed that DuckDB answers, its fault or nothing."""
    answers = answers_of(batch)
    results = dict.fromkeys(answers, "") | _faults(batch, answers)
    for seed in [seed for seed, fault in results.items() if fault.startswith("wrong")]:
        unoptimized = answers_of(replace(batch, queries={seed: batch.queries[seed]}), optimizer=False)
        if any(map(_difference, unoptimized.get(seed, ()), answers[seed])):
            del results[seed]  # DuckDB disagrees with itself
    return results


def shrink(batch: Batch, seed: int, fault: str) -> str:
    """A small scenario with the same kind of fault."""
    batch, kind = replace(batch, queries={seed: batch.queries[seed]}), fault.partition(":")[0]
    tried: set[str] = set()

    def candidates() -> Iterator[Batch]:
        yield replace(batch, steps=batch.steps[:1])
        yield from (replace(batch, queries={seed: t}) for t in sorted(batch.queries[seed].simpler(), key=_size))
        yield from (replace(batch, steps=batch.steps[:i] + batch.steps[i + 1 :]) for i in range(len(batch.steps)))

    while candidate := next((c for c in candidates() if str(c) not in tried and str(c) != str(batch)), None):
        tried.add(str(candidate))
        if (found := check(candidate).get(seed, "")).startswith(kind):
            batch, fault = candidate, found
        if len(tried) == _SHRINK_ATTEMPTS:
            break
    return f"-- seed {seed}, by {batch.way}{', with large statistics' * batch.large}: {fault}\n{batch}"


def _size(tree: Tree) -> int:
    return tree.size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--no-shrink", action="store_true")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    for batch in batches(range(args.start, args.start + args.cases)):
        results = check(batch)
        for seed, fault in results.items():
            counts["failed" if fault else "passed"] += 1
            if fault:
                brief = f"-- seed {seed}, by {batch.way}: {fault}\n{batch.queries[seed].sql()}"
                print(brief if args.no_shrink else shrink(batch, seed, fault), flush=True)
        counts["skipped"] += len(batch.queries) - len(results)
        print(f"up to seed {max(batch.queries)}: {dict(counts)}", file=sys.stderr, flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped")))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
