"""Sends the rows of DuckDB's queries to PostgreSQL by COPY."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ivmc.scratch import scratch_folder
from ivmc.sinks.targets.postgres_types import Spelled
from ivmc.sources.postgres.server import Connection
from ivmc.sql.quoting import digest, literal
from ivmc.sql.session import Session

_Texts = tuple[str | None, ...]


@dataclass(frozen=True)
class Sender:
    """Weighted rows go into a temporary table, whose columns are `c0`, `c1`, …, `w` and `is_paired`.

    With a key, a row that leaves is paired with the one that takes its place, and the two are an update.
    """

    session: Session
    con: Connection
    columns: Sequence[Spelled]
    key: Sequence[int]

    def copy(self, into: str, query: str, *others: str) -> None:
        with scratch_folder() as scratch:
            file, options = Path(scratch, "rows"), "FORMAT csv, HEADER false, FORCE_QUOTE *"
            self.session.run_once(f"COPY ({self._texts(query, *others)}) TO {literal(str(file))} ({options})")
            with file.open("rb") as rows, self.con.cursor().copy(f"COPY {into} FROM STDIN (FORMAT csv)") as copy:
                while block := rows.read(2**20):
                    copy.write(block)

    def stage(self, weighted: str, pairs: bool = False) -> str:
        """Return the temporary table. Rows that it `pairs` must have been consolidated."""
        by_key = f"OVER (PARTITION BY {', '.join(self.columns[i].text for i in self.key)})"
        is_paired = f"count(*) {by_key} = 2 AND min(w) {by_key} = -1 AND max(w) {by_key} = 1"
        self.copy(staging := self._staging(), weighted, "w", is_paired if pairs and self.key else "false")
        return staging

    def stage_few(self, weighted: str) -> str:
        """Consolidate and pair a few rows in memory. DuckDB's grouping, its window and a file take longer to set up."""
        net, by_key = Counter[_Texts](), defaultdict[_Texts, list[int]](list)
        for *row, weight in self.session.prepared_rows(self._texts(weighted, "w")):
            net[tuple(row)] += weight
        rows = [(row, weight, by_key[tuple(row[i] for i in self.key)]) for row, weight in net.items() if weight]
        for _, weight, alike in rows:
            alike.append(weight)
        staging = self._staging()
        with self.con.cursor().copy(f"COPY {staging} FROM STDIN") as copy:
            for texts, weight, alike in rows:
                copy.write_row([*texts, weight, bool(self.key) and alike in ([-1, 1], [1, -1])])
        return staging

    def _texts(self, query: str, *others: str) -> str:
        return f"SELECT {', '.join([*(one.text for one in self.columns), *others])} FROM ({query})"

    def _staging(self) -> str:
        """Later steps on this connection use the same table again."""
        columns = ", ".join(f"c{i} {one.type}" for i, one in enumerate(self.columns))
        staging = f"ivmc_staging_{digest(columns, 16)}"
        self.con.execute(
            f"CREATE TEMP TABLE IF NOT EXISTS {staging} ({columns}, w bigint, is_paired boolean) ON COMMIT DELETE ROWS"
        )
        return f"pg_temp.{staging}"
