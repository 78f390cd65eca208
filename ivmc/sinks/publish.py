"""Publishes the views' rows as a database of their own, for readers that would otherwise hold the lock."""

from __future__ import annotations

import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import duckdb

from ivmc.errors import Error, brief, one_line
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.catalog import Catalog
from ivmc.runtime.records import changed_at, path_of
from ivmc.sinks.files import drafting, is_database, put_in_place
from ivmc.sinks.in_use import require_unused
from ivmc.sql.catalog import databases
from ivmc.sql.contents import Object, objects_in
from ivmc.sql.quoting import digest, literal, qualified
from ivmc.sql.session import Session

_MARK = "published by ivmc"
_ADVICE = "remove it, or name another file"
# Programs, DuckDB among them, open a file with such a name as another format.
_OTHER_FORMAT = re.compile(
    r"\.([ct]sv|txt|(nd|geo)?json|jsonl|parquet|pq|arrows?|feather|ipc|avro|orc|xls[xmb]?|ods|xml|html?|sql|sqlite3?"
    r"|wal|gz|zst|bz2|xz|lz4|zip|tar|tgz)$",
    re.IGNORECASE,
)


def publish(backend: Backend, file: str, names: Sequence[str]) -> list[str]:
    """Publish the named views, or all, unless the file has just those as they are now. Return their names."""
    session = backend.session
    if backend.joins_transaction:
        raise Error("cannot publish inside a transaction, which can write to only one database; commit first")

    def look(transaction: Transaction) -> tuple[dict[tuple[str, str], str], list[str]]:
        require_unused(backend, transaction, file)
        catalog, keys = transaction.catalog, _selected(transaction.catalog, names)
        marks = {path_of(catalog.views[key]): _mark(catalog, key) for key in keys}
        return marks, [catalog.views[key]["label"] for key in keys]

    marks, labels = backend.transact(look, commit=False)
    if other := _OTHER_FORMAT.search(file) or _OTHER_FORMAT.search(os.path.realpath(file)):
        advice = "end its name in .duckdb. `ivmc changes` writes CSV, JSON and Parquet"
        raise Error(f"cannot publish {file}: that writes a DuckDB database, not a {other[0]} file; {advice}")
    if _marks_in(session, file) == marks:
        return labels
    with drafting(file) as draft:
        try:
            with _attached(session, draft, _same_format(session)) as alias:
                labels = backend.transact(partial(_copy_views, session, alias, names))
                session.run(f"CHECKPOINT {alias}")
            exists = os.path.exists(file)
            _check_replaceable(session, file, f"{draft}.old")
        except duckdb.Error as error:
            raise Error(f"cannot publish {file}: {brief(error).replace(f'{draft}.old', file)}") from error
        for log in _logs(file):
            os.remove(log)  # it belongs to the old file, and would be replayed into the new one
        put_in_place(draft, file, replace=exists)
    return labels


def _selected(catalog: Catalog, names: Sequence[str]) -> list[str]:
    if not catalog.views:
        raise Error(f"this {catalog.noun} holds no materialized views, so there is nothing to publish")
    return catalog.select(names)


def _mark(catalog: Catalog, key: str) -> str:
    """Return the comment on a view's table, which changes when its rows or their order do."""
    view, state = catalog.views[key], catalog.states[key]
    return f"{_MARK}; {digest([view['fingerprint'], changed_at(state)], 16)}"


def _marks_in(session: Session, file: str) -> dict[tuple[str, str], str | None]:
    """Return the comment on each object of a file, or nothing if it cannot be read as it is."""
    with suppress(duckdb.Error):
        if is_database(file) and not _logs(file):
            found = _objects(session, os.path.abspath(file))
            return {(one.schema, one.name): one.comment for one in found if one.kind != "schema"}
    return {}


def _same_format(session: Session) -> str:
    """Return options for ATTACH, such that whoever can open the database itself can open what is published."""
    version = databases(session)[session.database].storage_version
    return f"READ_WRITE, STORAGE_VERSION {literal(version)}" if version else "READ_WRITE"


@contextmanager
def _attached(session: Session, path: str, options: str) -> Iterator[str]:
    alias = f"_ivmc_publish_{os.urandom(4).hex()}"  # other connections see what one attaches
    try:
        session.run(f"ATTACH {literal(path)} AS {alias} ({options})")
        yield alias
    except BaseException:
        with suppress(duckdb.Error):  # its checkpoint fails as the write did
            session.run(f"DETACH DATABASE IF EXISTS {alias}")
        raise
    session.run(f"DETACH {alias}")


def _logs(file: str) -> set[str]:
    """List the write-ahead logs that lie beside the file, under either name if it is a link."""
    logs = (os.path.realpath(f"{name}.wal") for name in (file, os.path.realpath(file)))
    return {log for log in logs if os.path.exists(log)}


def _check_replaceable(session: Session, file: str, scratch: str) -> None:
    """Refuse to replace a file that holds anything but published tables, since its name may be mistyped."""
    logs = [log for log in _logs(file) if os.path.getsize(log)]
    if not os.path.exists(file) or not os.path.getsize(file):
        if logs:
            raise Error(f"{logs[0]} is the log of a database that is gone, so {file} is not written; {_ADVICE}")
        return
    if not is_database(file):
        raise Error(f"{file} is not a DuckDB database, so it is not replaced; {_ADVICE}")
    try:
        found = _objects(session, os.path.abspath(file))
    except duckdb.Error:  # a dashboard may hold its lock
        if not (found := _objects_of_copy(session, file, logs, scratch)):
            raise Error(f"{file} is open in another program, and ivmc did not publish it; name another file") from None
    published = [one for one in found if one.kind == "table" and (one.comment or "").partition(";")[0] == _MARK]
    schemas = {one.schema for one in published}
    for one in found:
        if one not in published and not (one.kind == "schema" and one.name in schemas):
            problem = f"{file} holds the {one.kind} {one_line(one.name)}, which ivmc did not publish"
            raise Error(f"{problem}, so it is not replaced; move that to another database, or name another file")


def _objects(session: Session, path: str) -> list[Object]:
    with _attached(session, path, "READ_ONLY") as alias:
        return objects_in(session, alias)


def _objects_of_copy(session: Session, file: str, logs: list[str], copy: str) -> list[Object]:
    """List a locked database's objects from a copy. A log that DuckDB cannot replay is an earlier file's."""
    for log in logs:  # first, since a checkpoint moves what it holds into the file
        with suppress(FileNotFoundError):
            shutil.copyfile(log, f"{copy}.wal")
    shutil.copyfile(file, copy)
    if os.path.exists(f"{copy}.wal"):
        with suppress(duckdb.IOException):
            return _objects(session, copy)
        os.remove(f"{copy}.wal")
    return _objects(session, copy)


def _copy_views(session: Session, alias: str, names: Sequence[str], transaction: Transaction) -> list[str]:
    """Give the database that is attached under `alias` a table for each view. Return the views' names."""
    catalog = transaction.catalog
    views = {key: catalog.views[key] for key in _selected(catalog, names)}
    for key, view in views.items():
        logging.getLogger("ivmc").info("publishing %s", view["label"])
        path = (alias, *path_of(view))
        session.run(f"CREATE SCHEMA IF NOT EXISTS {qualified(path[:2])}")
        session.run(f"CREATE TABLE {qualified(path)} AS {transaction.rows(key)}")
        session.run(f"COMMENT ON TABLE {qualified(path)} IS '{_mark(catalog, key)}'")
    return [view["label"] for view in views.values()]
