"""Reads and writes the table of past refreshes. Those that found nothing to do are left out."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import duckdb

from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.entries import as_json
from ivmc.runtime.history import KEPT
from ivmc.runtime.records import Run
from ivmc.sql.quoting import SCHEMA, identifier, literal
from ivmc.sql.session import Session

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_LONGEST_REASON = 2000  # characters; an error can quote a whole row

_TABLE = f"{SCHEMA}.history"
# Its argument has a line for each row, with tabs between the values.
_INSERT = f"""INSERT INTO {_TABLE} SELECT line[1], CAST(line[2] AS DOUBLE), line[3]
FROM (SELECT string_split(unnest(string_split(lines, '\n')), '\t') AS line FROM (SELECT {{0}} AS lines))"""
_TRIM = f"""DELETE FROM {_TABLE} WHERE rowid IN (
    SELECT rowid FROM {_TABLE} QUALIFY row_number() OVER (PARTITION BY key ORDER BY instant DESC) > {KEPT})"""


def record(catalog: DatabaseCatalog, runs: Mapping[str, Run]) -> None:
    if runs:
        _insert(catalog.session, runs)
    if housekeeping_is_due(catalog.step):
        catalog.session.run(_TRIM)


def housekeeping_is_due(step: int) -> bool:
    """Choose one step in sixteen, spread so that no schedule of views always misses them."""
    return step * _GOLDEN_RATIO % 1 < 1 / 16


def record_failures(session: Session, runs: Mapping[str, Run]) -> None:
    """Add failed refreshes after their rollback. Nothing that goes wrong here may hide the failure itself.

    This takes another connection, because the user's own transaction may be open. Adding rows conflicts with nothing.
    """
    with suppress(duckdb.Error), session.con.cursor() as other:
        other.execute(f"USE {identifier(session.database)}")
        recording = Session(other)
        _insert(recording, runs)
        recording.run(_TRIM)


def _insert(session: Session, runs: Mapping[str, Run]) -> None:
    texts = {key: as_json({**run, "reason": run["reason"][:_LONGEST_REASON]}) for key, run in runs.items()}
    lines = (f"{key}\t{runs[key]['at']}\t{text}" for key, text in texts.items())
    session.prepared_call(_INSERT.format, "\n".join(lines))


def read(catalog: DatabaseCatalog, keys: Sequence[str]) -> list[tuple[str, Run]]:
    if not keys or not catalog.objects.own("history"):
        return []
    listed = ", ".join(map(literal, keys))
    query = f"SELECT key, run FROM {_TABLE} WHERE key IN ({listed}) ORDER BY instant ASC, rowid ASC"
    return [(key, json.loads(run)) for key, run in catalog.session.rows(query)]
