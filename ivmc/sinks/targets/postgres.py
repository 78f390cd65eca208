"""A table in PostgreSQL. Each step is one transaction, which applies the changes from a temporary table.

The mark is the comment on a constraint that always holds. So it goes wherever the table goes, and needs no table of its
own.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from ivmc.errors import Error
from ivmc.runtime.records import DeclaredSink, View
from ivmc.runtime.reports import Comparison
from ivmc.sinks.targets.base import Changes, Mark, Target, TargetDiffersError
from ivmc.sinks.targets.postgres_copy import Sender
from ivmc.sinks.targets.postgres_types import spelled
from ivmc.sources.links import Link, Links
from ivmc.sources.postgres import server
from ivmc.sources.postgres.server import select, value
from ivmc.sql.differences import Difference
from ivmc.sql.quoting import digest, identifier, qualified
from ivmc.sql.session import Session

_MARK = "ivmc_sink"  # the constraint's name
_LONGEST_NAME = 63  # bytes; PostgreSQL would cut a longer one in silence
_MOST_HASHED, _MOST_SHOWN = 16, 5  # columns in the index of a table without a key; rows that differ
_FIND = f"""
    SELECT n.nspname, c.relname, (
        SELECT coalesce(description, '') FROM pg_constraint k
        LEFT JOIN pg_description ON (objoid, classoid) = (k.oid, 'pg_constraint'::regclass)
        WHERE conrelid = c.oid AND conname = '{_MARK}')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(%s)"""
_REFERRING = "SELECT conrelid::regclass::text FROM pg_constraint WHERE contype = 'f' AND confrelid = %s::regclass"
_COLUMNS = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"""
# The staged rows to delete and to update, and whether there are any to insert.
_KINDS = """-sum(w) FILTER (WHERE w < 0 AND NOT is_paired), count(*) FILTER (WHERE w > 0 AND is_paired),
    bool_or(w > 0 AND NOT is_paired)"""


class _Link(Link):
    def __init__(self, connection_string: str) -> None:
        self.con = server.connect(connection_string)

    def is_usable(self) -> bool:
        return server.is_usable(self.con)

    def close(self) -> None:
        self.con.close()


class PostgresTarget(Target):
    def __init__(self, session: Session, sink: DeclaredSink, view: View, links: Links) -> None:
        super().__init__(session, sink, view)
        self._server, self._key = sink["options"]["postgres"], self.positions("key")
        self._spelled = [spelled(f"c{i}", type_) for i, type_ in enumerate(self.types)]
        self._quoted = [*map(identifier, self.names)]
        self._path: Sequence[str] = ()
        self._comment: str | None = None  # as `held` has found it; None if there is no table
        self._resources = ExitStack()
        server.check_connection_string(self._server)
        if long := [name for name in self.names if len(name.encode()) > _LONGEST_NAME]:
            raise Error(f"the column name {long[0]} is longer than the {_LONGEST_NAME} bytes that PostgreSQL allows")
        with server.reporting(self._server):
            self._con = self._resources.enter_context(links.use(self._server, partial(_Link, self._server))).con
        self._sender = Sender(session, self._con, self._spelled, self._key)

    def close(self) -> None:
        self._resources.close()

    @property
    def _table(self) -> str:
        return qualified(self._path)

    @property
    def _stored(self) -> dict[str, Any]:
        with suppress(ValueError, TypeError):
            return dict(json.loads(self._comment or ""))
        return {}

    def held(self) -> Mark | None:
        """A table that was made LIKE a sink's has its comment too, so that names the table."""
        with server.reporting(self._server):
            if found := select(self._con, _FIND, self.sink["location"]):
                [(*self._path, self._comment)] = found
                if self._stored.get("table") != self._path[-1]:
                    raise Error("that table is no sink of ivmc's, so it is left alone; drop it, or name another")
                self._refuse_taking_columns()
                return Mark(*self._stored["mark"])
            schema, parts = self._con.execute(
                "SELECT current_schema(), parse_ident(%s)", [self.sink["location"]]
            ).fetchall()[0]
            self._path, self._comment = [schema or "public", *parts][-2:], None
            if any(len(name.encode()) > _LONGEST_NAME for name in self._path):
                raise Error(f"that name is longer than the {_LONGEST_NAME} bytes that PostgreSQL allows")
            return None

    def _refuse_taking_columns(self) -> None:
        new = {*self.names}.difference(self._stored["columns"])
        if new and (theirs := [name for name, _ in select(self._con, _COLUMNS, self._table) if name in new]):
            problem = f"someone has added a column {theirs[0]} to that table, and the view's would overwrite it"
            raise Error(f"{problem}; rename one of them, or drop the table's")

    @contextmanager
    def _writing(self, mark: Mark) -> Iterator[None]:
        """Hold one transaction, in which no other writer can have come between `held` and the commit."""
        con = self._con
        with server.reporting(self._server), con.transaction():
            select(con, "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", f"ivmc {self._table}")
            if next((comment or "" for *_, comment in select(con, _FIND, self._table)), None) != self._comment:
                raise Error("something else has written to it meanwhile")
            yield
            stored = {"table": self._path[-1], "mark": mark, "columns": self.names, "index": self._index}
            con.execute(
                f"COMMENT ON CONSTRAINT {_MARK} ON {self._table.replace('%', '%%')} IS %s", [json.dumps(stored)]
            )

    def replace(self, rows: str, mark: Mark) -> None:
        with self._writing(mark):
            if self._key and self._stored.get("index") == self._index:
                self._alter()
                self._replace_by_key(self._sender.stage(rows))
            else:
                (self._create if self._comment is None else self._empty)()
                self._sender.copy(f"{self._table} ({', '.join(self._quoted)})", rows)
            if self._stored.get("index") != self._index:
                self._add_index()
            self._con.execute(f"ANALYZE {self._table}")

    def _empty(self) -> None:
        """Rows are deleted and not truncated, so that readers go on seeing the old ones until the commit."""
        if other := value(self._con, _REFERRING, self._table):
            raise Error(f"its rows have to be deleted and written again, but {other} refers to them by a foreign key")
        self._con.execute(f"DELETE FROM {self._table}")
        self._alter()

    def _replace_by_key(self, staging: str) -> None:
        """Rows whose key stays are not deleted, so readers keep their own columns, and the rows that refer to them."""
        con, table, same = self._con, self._table, self._same_key
        stored, staged = [f"t.{name}" for name in self._quoted], [f"s.c{i}" for i in range(len(self.names))]
        con.execute(f"ANALYZE {staging}")
        self._refuse_duplicates(staging, ", ".join(f"c{i}" for i in self._key))
        differs = f"ROW({', '.join(stored)})::text <> ROW({', '.join(staged)})::text"
        new_rows = (
            f"SELECT {', '.join(staged)} FROM {staging} AS s WHERE NOT EXISTS (SELECT FROM {table} AS t WHERE {same})"
        )
        con.execute(f"DELETE FROM {table} AS t WHERE NOT EXISTS (SELECT FROM {staging} AS s WHERE {same})")
        con.execute(self._updating(staging, differs))
        con.execute(f"INSERT INTO {table} ({', '.join(self._quoted)}) {new_rows}")

    def _refuse_duplicates(self, table: str, key: str) -> None:
        query = f"SELECT ROW({key})::text FROM {table} GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
        if twice := self._con.execute(query).fetchone():
            raise Error(f"the view has the duplicate key {twice[0]}; choose a key that is unique, or none")

    def _create(self) -> None:
        if not value(self._con, "SELECT 1 FROM pg_namespace WHERE nspname = %s", self._path[0]):
            self._con.execute(f"CREATE SCHEMA {identifier(self._path[0])}")
        columns = ", ".join(f"{name} {one.type}" for name, one in zip(self._quoted, self._spelled, strict=True))
        self._con.execute(f"CREATE TABLE {self._table} ({columns}, CONSTRAINT {_MARK} CHECK (true))")

    def _alter(self) -> None:
        """Give the table the columns of the view. It stays, with its readers' indexes, columns and grants."""
        con, earlier = self._con, self._stored
        if earlier["index"] != self._index:
            con.execute(f"ALTER TABLE {self._table} DROP CONSTRAINT IF EXISTS {earlier['index']}")
            con.execute(f"DROP INDEX IF EXISTS {qualified([self._path[0], earlier['index']])}")
        present: dict[str, str] = dict(con.execute(_COLUMNS, [self._table]).fetchall())
        steps = [
            f"DROP {identifier(name)}" for name in present if name in earlier["columns"] and name not in self.names
        ]
        for name, (type_, _) in zip(self.names, self._spelled, strict=True):
            if name not in present:
                steps.append(f"ADD {identifier(name)} {type_}")
            elif present[name] != type_:
                steps.append(f"ALTER {identifier(name)} TYPE {type_} USING NULL")
        if earlier["index"] != self._index and earlier["index"].startswith("ivmc_key_"):
            steps += (
                f"ALTER {identifier(name)} DROP NOT NULL"
                for name in earlier["columns"]
                if name in self.names and name in present
            )
        if steps:
            con.execute(f"ALTER TABLE {self._table} {', '.join(steps)}")

    @property
    def _index(self) -> str:
        """Name the primary key, or the index that finds rows without one, after all that it depends on."""
        indexed = [(self.names[i], self._spelled[i].type) for i in self._key or self._hashed]
        return f"ivmc_{'key' if self._key else 'rows'}_{digest((self._path, indexed), 16)}"

    @property
    def _hashed(self) -> list[int]:
        return [i for i, one in enumerate(self._spelled) if not one.type.startswith(("json", "bit"))][:_MOST_HASHED]

    def _hash(self, names: Sequence[str]) -> str:
        """Return SQL for a hash of a row. An array's is immutable for each type that has one, and takes NULL."""
        return " # ".join(f"hash_array_extended(ARRAY[{names[i]}], {i})" for i in self._hashed) or "0"

    def _add_index(self) -> None:
        """An earlier table that was renamed has kept the index's name. A publication needs a way to identify rows."""
        index = qualified([self._path[0], self._index])
        if earlier := value(self._con, "SELECT to_regclass(%s)::oid", index):
            self._con.execute(f"ALTER INDEX {index} RENAME TO {self._index}_{earlier}")
        self._con.execute(f"ALTER TABLE {self._table} REPLICA IDENTITY {'DEFAULT' if self._key else 'FULL'}")
        if self._key:
            key = ", ".join(self._quoted[i] for i in self._key)
            self._refuse_duplicates(self._table, key)
            self._con.execute(f"ALTER TABLE {self._table} ADD CONSTRAINT {self._index} PRIMARY KEY ({key})")
        else:
            self._con.execute(f"CREATE INDEX {self._index} ON {self._table} (({self._hash(self._quoted)}))")

    def apply(self, changes: Changes, rows: str, mark: Mark) -> None:
        with self._writing(mark):
            if changes.are_few:
                staging = self._sender.stage_few(changes.weighted)
            else:
                staging = self._sender.stage(self.net(changes), pairs=True)
            [(deletes, updates, inserts)] = select(self._con, f"SELECT {_KINDS} FROM {staging}")
            deleting = self._deleting_by_key if self._key else self._deleting_copies
            for expected, statement in ((deletes, deleting), (updates, self._updating)):
                if expected and self._con.execute(statement(staging)).rowcount != expected:
                    raise TargetDiffersError
            if inserts:
                values = ", ".join(f"c{i}" for i in range(len(self.names)))
                added = f"SELECT {values} FROM {staging}, generate_series(1, w) WHERE w > 0 AND NOT is_paired"
                self._con.execute(f"INSERT INTO {self._table} ({', '.join(self._quoted)}) {added}")

    @property
    def _same_key(self) -> str:
        return " AND ".join(f"t.{self._quoted[i]} = s.c{i}" for i in self._key)

    def _deleting_by_key(self, staging: str) -> str:
        leaving = f"{self._same_key} AND s.w < 0 AND NOT s.is_paired"
        return f"DELETE FROM {self._table} AS t USING {staging} AS s WHERE {leaving}"

    def _updating(self, staging: str, condition: str = "s.w > 0 AND s.is_paired") -> str:
        values = ", ".join(f"{name} = s.c{i}" for i, name in enumerate(self._quoted))
        return f"UPDATE {self._table} AS t SET {values} FROM {staging} AS s WHERE {self._same_key} AND {condition}"

    def _deleting_copies(self, staging: str) -> str:
        """Rows are compared as text, which tells NULLs alike and equal values of other spellings apart."""
        stored, staged = [f"t.{name}" for name in self._quoted], [f"s.c{i}" for i in range(len(self.names))]
        same = f"{self._hash(stored)} = {self._hash(staged)}"
        same += f" AND ROW({', '.join(stored)})::text = ROW({', '.join(staged)})::text"
        copies = f"SELECT t.ctid FROM {self._table} AS t WHERE {same} LIMIT -s.w"
        leaving = (
            f"SELECT found.ctid FROM (SELECT * FROM {staging} WHERE w < 0 OFFSET 0) AS s, LATERAL ({copies}) AS found"
        )
        return f"DELETE FROM {self._table} WHERE ctid = ANY (ARRAY({leaving}))"

    def compare(self, rows: str) -> Comparison:
        texts = [f"c{i}::text" for i in range(len(self.names))]
        with server.reporting(self._server), self._con.transaction(force_rollback=True):
            held = ", ".join(f"{name}::text" for name in self._quoted)
            wanted = f"SELECT ARRAY[{', '.join(texts)}], 1 FROM {self._sender.stage(rows)}"
            both = f"{wanted} UNION ALL SELECT ARRAY[{held}], -1 FROM {self._table}"
            net = f"SELECT r, sum(w) AS w FROM ({both}) AS b(r, w) GROUP BY r HAVING sum(w) <> 0"
            totals = "sum(greatest(w, 0)) OVER (), sum(greatest(-w, 0)) OVER ()"
            found = self._con.execute(
                f"SELECT r, w, {totals} FROM ({net}) AS n ORDER BY r LIMIT {_MOST_SHOWN}"
            ).fetchall()
        shown = tuple(Difference("missing" if w > 0 else "extra", abs(w), tuple(row)) for row, w, *_ in found)
        missing, extra = found[0][2:] if found else (0, 0)
        return Comparison(int(missing), int(extra), shown, columns=tuple(self.names))
