"""Reads and writes the tables in which ivmc keeps its views. docs/internals/format.md describes them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

from ivmc.sql.catalog import HOLDS_OWN_TABLES
from ivmc.sql.quoting import SCHEMA, literal
from ivmc.sql.session import Session

# One table holds all that a refresh reads first, because every statement counts. Its columns never change.
TABLES = {
    "catalog": "kind VARCHAR, key VARCHAR, value VARCHAR",
    "code": "key VARCHAR, code VARCHAR",
    "history": "key VARCHAR, instant DOUBLE, run VARCHAR",
}
_ID = "(kind || ':' || key) COLLATE C"
_PLACE = f"list_position(string_split(ids, '\n'), {_ID})"
# Its arguments are ids and values, one a line. Parsing a list of them would take longer than the update.
_UPDATE = f"""UPDATE {SCHEMA}.catalog SET value = string_split(texts, '\n')[{_PLACE}]
FROM (SELECT {{0}} AS ids, {{1}} AS texts) WHERE {_PLACE} > 0"""
_COUNT_STEP = f"UPDATE {SCHEMA}.catalog SET value = CAST(value AS BIGINT) + 1 WHERE kind COLLATE C = 'step'"

Values: TypeAlias = Mapping[str, Mapping[str, Any]]  # by kind and key


class Entries:
    """Holds JSON values by kind and key, and writes only those that differ from what is stored."""

    def __init__(self, session: Session, exists: bool) -> None:
        self._session, self.exists = session, exists
        rows = session.prepared_rows(f"SELECT kind, key, value FROM {SCHEMA}.catalog") if exists else []
        self._stored: dict[tuple[str, str], str] = {(kind, key): text for kind, key, text in rows}

    def read(self) -> defaultdict[str, dict[str, Any]]:
        values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for (kind, key), text in self._stored.items():
            values[kind][key] = json.loads(text)
        return values

    def texts(self, *kinds: str) -> frozenset[str]:
        return frozenset(text for (kind, _), text in self._stored.items() if kind in kinds)

    def create(self) -> None:
        self._session.run(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        for name, columns in TABLES.items():
            self._session.run(f"CREATE TABLE IF NOT EXISTS {SCHEMA}.{name} ({columns})")
        self.exists = True

    def drop(self) -> None:
        """Drop the catalog's tables, and the schema unless a script's views use it too."""
        for name in TABLES:
            self._session.run(f"DROP TABLE {SCHEMA}.{name}")
        if not self._session.value(f"SELECT {HOLDS_OWN_TABLES}"):
            self._session.run(f"DROP SCHEMA {SCHEMA}")
        self._stored, self.exists = {}, False

    def write(self, values: Values) -> None:
        """Make the entries of these kinds equal to these values."""
        texts = {(kind, key): as_json(value) for kind, entries in values.items() for key, value in entries.items()}
        gone = [entry for entry in self._stored if entry[0] in values and entry not in texts]
        changed = {":".join(entry): text for entry, text in texts.items() if self._stored.get(entry, text) != text}
        new = [", ".join(map(literal, (*entry, text))) for entry, text in texts.items() if entry not in self._stored]
        if gone:
            ids = ", ".join(literal(":".join(entry)) for entry in gone)
            self._session.run_once(f"DELETE FROM {SCHEMA}.catalog WHERE {_ID} IN ({ids})")
        if changed:
            self._session.prepared_call(_UPDATE.format, "\n".join(changed), "\n".join(changed.values()))
        if new:
            self._session.run_once(f"INSERT INTO {SCHEMA}.catalog VALUES ({'), ('.join(new)})")
        self._stored = {entry: text for entry, text in self._stored.items() if entry not in gone} | texts

    def count_step(self, step: int) -> None:
        """Store the number of the next step."""
        if ("step", "") not in self._stored:
            self.write({"step": {"": step}})
            return
        self._session.prepared_rows(_COUNT_STEP)
        self._stored["step", ""] = as_json(step)

    def read_code(self, key: str) -> Any:
        return json.loads(self._session.value(f"SELECT code FROM {SCHEMA}.code WHERE key = {literal(key)}"))

    def write_code(self, key: str, code: object) -> None:
        self._session.run_once(f"DELETE FROM {SCHEMA}.code WHERE key = {literal(key)}")
        self._session.run_once(f"INSERT INTO {SCHEMA}.code VALUES ({literal(key)}, {literal(as_json(code))})")

    def forget(self, key: str) -> None:
        """Delete a view's code and history."""
        for name in ("code", "history"):
            self._session.run_once(f"DELETE FROM {SCHEMA}.{name} WHERE key = {literal(key)}")


def as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
