"""Keeps track of the files that hold rows of a frozen view's open range. Any other file can go without being missed."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ivmc.compiler.ir.boundary import FileAges, variables
from ivmc.sql.quoting import literal
from ivmc.sql.session import Session

Summaries: TypeAlias = Mapping[str, Sequence[str | None]]  # by file. They hold ages, and none of its rows


@dataclass(frozen=True)
class OpenFiles:
    session: Session
    ages: FileAges
    boundary: Sequence[str]  # if it is not known yet, it is empty, and every row counts as open

    def among(self, rows: str) -> Summaries:
        """Sum up the files that have open rows. The query gives the `fields` of each row, and then its file."""
        header = "".join(f"c{position}, " for position in range(len(self.ages["fields"])))
        query = f"SELECT s.file, {', '.join(self.ages['summary'])} FROM ({rows}) AS s({header}file)"
        return {file: summary for file, *summary in self._rows(f"{query} WHERE {self.ages['is_open']} GROUP BY 1")}

    def still_open(self, known: Summaries) -> Summaries:
        query = f"SELECT file FROM {_as_rows(known)} WHERE NOT coalesce({self.ages['is_frozen']}, false)"
        return {file: known[file] for (file,) in self._rows(query)} if known else {}

    def purged_age(self, known: Summaries, removed: Collection[str], files: int) -> str | None:
        """Return the greatest age in those of the removed files that were the oldest. So many `files` are left.

        A file that is not `known` has only frozen rows, or none. If such files are left and none has gone, the purge
        has not come this far.
        """
        gone = {file: summary for file, summary in known.items() if file in removed}
        left = {file: summary for file, summary in known.items() if file not in removed}
        if not gone or (files > len(left) and len(removed) == len(gone)):
            return None
        age = f"CAST(summary[1] AS {self.ages['age_type']})"
        is_oldest = f"coalesce({age} <= (SELECT min({age}) FROM {_as_rows(left)}), true)"
        [(found,)] = self._rows(f"SELECT CAST(max({age}) AS VARCHAR) FROM {_as_rows(gone)} WHERE {is_oldest}")
        return str(found) if found is not None else None

    def _rows(self, query: str) -> list[Any]:
        with self.session.variables(variables("file_boundary", self.boundary)):
            return self.session.rows(query, recurs=False)


def _as_rows(summaries: Summaries) -> str:
    rows = json.dumps([{"file": file, "summary": summary} for file, summary in summaries.items()])
    shape = json.dumps([{"file": "VARCHAR", "summary": "VARCHAR[]"}])
    return f"(SELECT f.* FROM unnest(from_json({literal(rows)}, {literal(shape)})) AS t(f))"
