"""Describes tables from PostgreSQL's catalog, and refuses those that cannot be replicated exactly and safely."""

from __future__ import annotations

import csv
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, TypedDict

import psycopg

from ivmc.errors import suggest
from ivmc.sources.postgres.server import Connection, TableError, value
from ivmc.sources.postgres.types import Conversion, Type, conversion
from ivmc.sql.quoting import digest, fold

# A table, and all its partitions. `link` changes whenever a partition is attached, and `member` whenever the table
# joins the publication or that is altered. `key` is the replica identity or, under FULL, the primary key.
_RELATIONS = """
    WITH RECURSIVE tree AS (
        SELECT wanted.source, c.oid, true AS is_root, '' AS link
        FROM unnest(%s::text[], %s::text[], %s::text[]) AS wanted(source, schema, name)
        JOIN pg_namespace n ON n.nspname = wanted.schema
        JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name
        UNION ALL SELECT source, inhrelid, false, link || ' ' || i.xmin
        FROM tree JOIN pg_inherits i ON inhparent = tree.oid
    )
    SELECT source, tree.oid::int8, is_root, link, format('%%I.%%I', nspname, relname) AS name, relkind AS form,
        relpersistence AS persistence, relispartition AS is_partition, relfilenode AS file, relreplident AS identity,
        indexrelid::int8 AS key_index,
        ARRAY(
            SELECT attname::text FROM unnest(indkey[0:indnkeyatts - 1]) WITH ORDINALITY AS k(attnum, position)
            JOIN pg_attribute a ON attrelid = c.oid AND a.attnum = k.attnum ORDER BY position
        ) AS key,
        (
            SELECT r.oid || ' ' || p.xmin FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
            WHERE prrelid = c.oid AND pubname = %s
        ) AS member
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_index ON indrelid = c.oid AND indimmediate AND (indisvalid OR relkind = 'p')
        AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary AND relreplident <> 'n' END
    ORDER BY is_root DESC, tree.oid"""
_COLUMNS = """
    SELECT attrelid::int8 AS relation, attname AS name, atttypid::int8 AS oid, atttypmod AS modifier,
        attndims AS dimensions, attgenerated <> '' AS is_generated, attnum || ' ' || xmin AS version
    FROM pg_attribute WHERE attrelid = ANY(ARRAY(SELECT oid::oid FROM relations WHERE is_root))
        AND attnum > 0 AND NOT attisdropped
    ORDER BY attrelid, attnum"""
# The types of columns, and all that those are made of. Renaming a label of an enum, or altering a composite type,
# changes the text of stored values. A new label counts too, because it may have been renamed since its first use.
_TYPES = """
    WITH RECURSIVE used AS (
        SELECT oid AS root, oid FROM pg_type WHERE oid = ANY(ARRAY(SELECT oid::oid FROM attributes))
        UNION SELECT root, part FROM used JOIN pg_type t USING (oid), LATERAL (
            SELECT typelem UNION ALL SELECT typbasetype
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
            UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
        ) AS parts(part) WHERE part <> 0
    )
    SELECT root::int8, oid::int8, typname AS name, typnamespace = 'pg_catalog'::regnamespace AS is_built_in,
        typbasetype::int8 AS base, typtypmod AS modifier, typdelim AS delimiter,
        CASE WHEN typoutput = 'array_out'::regproc THEN typelem::int8 ELSE 0 END AS element,
        ARRAY(
            SELECT e.oid || ' ' || xmin FROM pg_enum e WHERE enumtypid = t.oid
            UNION ALL SELECT attnum || ' ' || xmin FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY 1
        ) AS versions
    FROM used JOIN pg_type t USING (oid) ORDER BY root, oid"""
# One statement sees all three at one moment. It gives a list of rows for each, or null.
_DESCRIPTION = f"""
    WITH relations AS ({_RELATIONS}), attributes AS ({_COLUMNS}), types AS ({_TYPES})
    SELECT json_build_array(
        (SELECT json_agg(r) FROM relations r), (SELECT json_agg(a) FROM attributes a), (SELECT json_agg(t) FROM types t)
    )::text"""
_NAMES = "SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE "
_FORMS = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}


class Wanted(NamedTuple):
    """What a source asks for."""

    path: Sequence[str]  # the table's schema and name
    columns: str  # separated by commas; empty for all


class Column(NamedTuple):
    name: str
    oid: int
    modifier: int
    conversion: Conversion


class Signature(TypedDict):
    """A summary of all that can change a table's rows without a message in the stream."""

    layout: str  # a digest of its identity, its columns, their types, its key and its membership of the publication
    files: dict[str, str]  # by the id of each partition; this changes when it is truncated, rewritten or attached again


@dataclass(frozen=True)
class Table:
    oid: int
    name: str  # as SQL
    columns: Sequence[Column]
    key: Sequence[str]  # empty if rows are told apart by all their values
    members: Mapping[int, str]  # what the publication must name, by id: the table, or each of its partitions
    is_published: bool
    signature: Signature

    def follows(self, con: Connection, earlier: Signature | None) -> bool:
        """Tell whether the stream has all changes since a signature. A new partition that is empty changes no row."""
        now = self.signature
        if not earlier or earlier["layout"] != now["layout"]:
            return False
        added = now["files"].keys() - earlier["files"].keys()
        are_empty = (value(con, "SELECT pg_relation_size(%s::oid)", oid) == 0 for oid in added)
        return earlier["files"].items() <= now["files"].items() and all(are_empty)


def find_table(con: Connection, written: str) -> list[str]:
    """Return the schema and the name of a table. `written` is read as in SQL, or else exactly as it is spelled."""
    with suppress(psycopg.ProgrammingError, psycopg.NotSupportedError):
        if found := con.execute(f"{_NAMES} c.oid = to_regclass(%s)", [written]).fetchone():
            return list(found)
    tables = con.execute(f"{_NAMES} relkind IN ('r', 'p') AND nspname !~ '^pg_|^information_schema$'").fetchall()
    for schema, name in tables:
        if written == f"{schema}.{name}" or (schema, name) == ("public", written):
            return [schema, name]
    raise TableError(f"{con.info.dbname} has no table {written}{suggest(written, map('.'.join, tables))}")


def describe(con: Connection, wanted: Mapping[str, Wanted], publication: str) -> dict[str, Table | TableError]:
    """Describe the table of each source, or say why it cannot be replicated."""
    paths = ([one.path[part] for one in wanted.values()] for part in (0, 1))
    text = value(con, _DESCRIPTION, list(wanted), *paths, publication)
    relation_rows, attribute_rows, type_rows = json.loads(text, object_hook=lambda row: SimpleNamespace(**row))
    relations, attributes = defaultdict[str, list[Any]](list), defaultdict[int, list[Any]](list)
    for relation in relation_rows or ():
        relations[relation.source].append(relation)
    for attribute in attribute_rows or ():
        attributes[attribute.relation].append(attribute)
    types = _Types(type_rows or ())
    found: dict[str, Table | TableError] = {}
    for source, one in wanted.items():
        try:
            if not (tree := relations[source]):
                raise TableError(f"{con.info.dbname} no longer has the table {'.'.join(one.path)}")
            found[source] = _table(tree, _chosen(tree[0].name, attributes[tree[0].oid], one.columns), types)
        except TableError as error:
            found[source] = error
    return found


class _Types:
    def __init__(self, rows: Iterable[Any]) -> None:
        self.by_oid: dict[int, Type] = {}
        self.versions = defaultdict[int, list[str]](list)  # of the labels and fields within each type
        for row in rows:
            self.by_oid[row.oid] = Type(*(getattr(row, field) for field in Type._fields))
            self.versions[row.root] += row.versions


def _table(tree: Sequence[Any], attributes: Sequence[Any], types: _Types) -> Table:
    root, leaves = tree[0], [relation for relation in tree if relation.form != "p"]
    for relation in tree:
        _refuse_unlogged_writes(root, relation)
    key = _key(root, leaves, [attribute.name for attribute in attributes])
    columns = [
        Column(one.name, one.oid, one.modifier, conversion(types.by_oid, one.oid, one.modifier, one.dimensions))
        for one in attributes
    ]
    # Under FULL, no message shows that the key was absent for a while, during which rows may have shared it.
    key_index = root.key_index if any(leaf.identity == "f" for leaf in leaves) else None
    versions = [(one.name, one.version, types.versions[one.oid]) for one in attributes]
    # A future partition inherits only a primary key. If it were published without one, it could not be updated.
    members = [root] if root.key and root.identity != "i" else leaves
    signature = Signature(
        layout=digest((root.oid, [one.member for one in members], key, key_index, versions), 24),
        files={str(leaf.oid): f"{leaf.file}{leaf.link}" for leaf in leaves},
    )
    is_published = all(one.member for one in members)
    return Table(root.oid, root.name, columns, key, {one.oid: one.name for one in members}, is_published, signature)


def _refuse_unlogged_writes(root: Any, relation: Any) -> None:
    if relation.form not in ("r", "p"):
        what = _FORMS.get(relation.form, "not a table")
        raise TableError(f"{relation.name} is {what}, whose changes PostgreSQL does not log; name a table")
    if relation.persistence != "p":
        raise TableError(f"{relation.name} is unlogged. Run: ALTER TABLE {relation.name} SET LOGGED")
    if not relation.is_root and not relation.is_partition:
        raise TableError(f"{relation.name} inherits from {root.name}, which ivmc cannot follow; use partitions")


def _key(root: Any, leaves: Sequence[Any], names: Sequence[str]) -> list[str]:
    """Return the columns that identify a row in every message. PostgreSQL refuses updates that could name none."""
    key = root.key if {*root.key} <= {*names} else []
    if lacking := [leaf for leaf in leaves if leaf.identity != "f" and (not key or {*leaf.key} != {*key})]:
        statements = " ".join(f"ALTER TABLE {leaf.name} REPLICA IDENTITY FULL;" for leaf in lacking)
        if root.key and not key:
            missing = ", ".join(name for name in root.key if name not in names)
            raise TableError(
                f"changes to {root.name} name its rows by {missing}. Add that to columns, or run: {statements}"
            )
        raise TableError(
            f"{lacking[0].name} has no replica identity that is unique in {root.name}, so PostgreSQL would refuse to "
            f"update it once it is replicated. Add a primary key, or run: {statements}"
        )
    return key


def _chosen(table: str, attributes: Sequence[Any], written: str) -> list[Any]:
    """Pick the columns that `written` lists, each by its exact name or else in any letter case."""
    by_name = {fold(one.name): one for one in attributes} | {one.name: one for one in attributes}
    chosen = [] if written else list(attributes)
    for name in (name.strip() for name in next(csv.reader([written], skipinitialspace=True))):
        if not (found := by_name.get(name) or by_name.get(fold(name))):
            raise TableError(f"{table} has no column {name}{suggest(name, (one.name for one in attributes))}")
        chosen.append(found)
    advice = "List the other columns in the source's option columns"
    if generated := [one.name for one in chosen if one.is_generated]:
        raise TableError(f"column {generated[0]} of {table} is generated, and so is not in the stream. {advice}")
    names = [fold(one.name) for one in chosen]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise TableError(f"{table} would have two columns named {repeated[0]}, as DuckDB ignores case. {advice}")
    if not chosen:
        raise TableError(f"{table} has no columns")
    return chosen
