"""Interprets CREATE SINK, and tells what a sink lacks. The targets are reached through the backend."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ivmc.errors import Error, suggest
from ivmc.project.options import COLUMN_LISTS, listed_names, sink_format
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.catalog import SINK_CURSOR, Catalog, parents_first
from ivmc.runtime.records import DeclaredSink, Receipt, View, source_keys
from ivmc.runtime.reports import Action
from ivmc.sources.base import UnknownChangesError
from ivmc.sources.stores import is_in_s3, plain_path
from ivmc.sql.names import label, stem
from ivmc.sql.quoting import fold, identifier, qualified

if TYPE_CHECKING:
    from ivmc.project.viewfile import Entry


def cursor_name(sink: DeclaredSink) -> str:
    return SINK_CURSOR + sink["key"]


def cursor_of(catalog: Catalog, sink: DeclaredSink) -> int | None:
    return catalog.consumers.get((sink["view"], cursor_name(sink)))


def checked_sinks(
    backend: Backend, transaction: Transaction, entries: Sequence[Entry], drafts: Mapping[str, View]
) -> list[tuple[DeclaredSink, Action]]:
    """Check these statements, and the stored sinks, against the views as they are going to be. Nothing is stored."""
    catalog, found = transaction.catalog, dict[str, tuple[DeclaredSink, Action]]()
    views, sinks = {**catalog.views, **drafts}, dict(catalog.sinks)
    for entry in entries:
        try:
            sink, action = _declared_sink(catalog, entry, views)
            if sink["key"] in found:
                raise Error(f"{sink['label']} is defined twice")
            if sharing := [one["label"] for key, one in sinks.items() if key != sink["key"] and _overlap(one, sink)]:
                advice = f"name another target or, if this sink takes its place, run `ivmc drop {sharing[0]}`"
                raise Error(f"the sink {sharing[0]} writes to {sink['location']} already; {advice}")
            if action != "unchanged":
                backend.sinks().check(sink, views[sink["view"]])
        except Error as error:
            raise entry.error(error) from error
        found[sink["key"]], sinks[sink["key"]] = (sink, action), sink
    for key, sink in sinks.items():
        if any(fold(one["label"]) == fold(sink["label"]) for one in (*views.values(), *catalog.declared.values())):
            raise Error(f"{sink['label']} would name both a sink and a view or a source; rename one of them")
        ancestors = parents_first(views, [sink["view"]])
        if key in found or drafts.keys() & ancestors:
            _check_columns(sink, views[sink["view"]])
            _refuse_replicating(catalog, sink, ancestors.values())
            backend.sinks().refuse_feedback(transaction, sink, ancestors.values())
    return list(found.values())


def _declared_sink(catalog: Catalog, entry: Entry, views: Mapping[str, View]) -> tuple[DeclaredSink, Action]:
    """Return the record for a statement, given the views as they are going to be, and what that does to the sink."""
    path = ["main", *entry.path][-2:]
    key, options, name = stem(path), dict(entry.options), label(path)
    old, view = catalog.sinks.get(key), catalog.find(qualified(entry.reads), views)
    if old and (entry.optional or (old["view"], old["options"]) == (view, options)):
        return old, "unchanged"
    if old and not entry.replaces:
        raise Error(f"{name} exists already, with another definition; write CREATE OR REPLACE to replace it")
    format = sink_format(options)
    location = options.get("table") or table_name(entry.path) if format == "postgres" else _folder(options[format])
    sink = DeclaredSink(
        key=key,
        label=name,
        path=path,
        view=view,
        format=format,
        options=options,
        location=location,
        token=uuid.uuid4().hex,
        checksum=0,
        failure="",
    )
    _check_columns(sink, views[view])
    return sink, "replaced" if old else "created"


def table_name(path: Sequence[str]) -> str:
    """Spell a name for PostgreSQL, in which a plain one is folded to lower case as in any SQL."""
    names = path[-1:] if fold(path[0]) == "main" else path[-2:]
    return ".".join(name if name.isidentifier() else identifier(name) for name in names)


def _folder(written: str) -> str:
    """A relative folder is fixed when the sink is declared, so that a refresh finds it from any directory."""
    if is_in_s3(written):
        return written.rstrip("/")
    if "://" in plain_path(written):
        raise Error(f"a sink cannot write to {written.partition('://')[0]}://; name a local folder, or one in s3://")
    return os.path.abspath(os.path.expanduser(plain_path(written)))


def _overlap(one: DeclaredSink, other: DeclaredSink) -> bool:
    if "postgres" in (one["format"], other["format"]):
        return _is_its_table(one, other["options"].get("postgres"), other["location"])
    first, second = sorted(f"{os.path.realpath(sink['location'])}/" for sink in (one, other))
    return second.startswith(first)


def _is_its_table(sink: DeclaredSink, server: str | None, table: str) -> bool:
    names = {fold(name.replace('"', "")).removeprefix("public.") for name in (sink["location"], table)}
    return len(names) == 1 and server is not None and sink["options"].get("postgres") == server


def _refuse_replicating(catalog: Catalog, sink: DeclaredSink, views: Iterable[View]) -> None:
    read = {key: view["label"] for view in views for key in source_keys(view)}
    for source in (source for source in catalog.declared.values() if source["input"] in read):
        if _is_its_table(sink, source["options"].get("postgres"), source["options"].get("table", source["path"][-1])):
            raise Error(f"the view {read[source['input']]} would read what is written to {sink['location']}")


def column_position(view: View, name: str, option: str) -> int:
    names = [column for column, _ in view["columns"]]
    if fold(name) not in map(fold, names):
        raise Error(f"{option} lists {name}, which is no column of {view['label']}{suggest(name, names)}")
    return [*map(fold, names)].index(fold(name))


def _check_columns(sink: DeclaredSink, view: View) -> None:
    for option in COLUMN_LISTS:
        for name, _ in listed_names(sink["options"].get(option, ""), option):
            column_position(view, name, f"the {option} of the sink {sink['label']}")


def has_changes(transaction: Transaction, sink: DeclaredSink) -> bool | None:
    """Tell whether the view has changed since the sink's cursor, or return None if the sink needs every row."""
    cursor = cursor_of(transaction.catalog, sink)
    if cursor is None:
        return None
    try:
        source, position = transaction.output(sink["view"], cursor)
        changes = source.changes(position)
    except UnknownChangesError:
        return None
    return bool(changes.parts) if changes.parts or changes.rows is not None else None


def record_receipts(transaction: Transaction, receipts: Mapping[str, Receipt]) -> list[str]:
    """Put in the catalog what is new in some receipts. Return the views whose sinks' records have to be saved."""
    catalog, views = transaction.catalog, dict[str, None]()
    for key, (since, step, checksum, failure) in receipts.items():
        sink = catalog.sinks.get(key)
        if sink and cursor_of(catalog, sink) == since and (step is not None or failure != sink["failure"]):
            transaction.begin_step()
            sink["failure"], views[sink["view"]] = failure, None
            if step is not None:
                sink["checksum"], catalog.consumers[sink["view"], cursor_name(sink)] = checksum, step
    return list(views)


def store_sink(transaction: Transaction, sink: DeclaredSink) -> None:
    """Store a sink in the place of any of its name. It has no cursor, so it is owed every row."""
    if sink["key"] in transaction.catalog.sinks:
        remove_sink(transaction, sink["key"])
    transaction.catalog.sinks[sink["key"]] = sink
    transaction.save_consumers(sink["view"])


def remove_sink(transaction: Transaction, key: str) -> None:
    """Forget a sink and the changes that were kept for it. Its target stays as it is."""
    transaction.begin_step()
    sink = transaction.catalog.sinks.pop(key)
    transaction.catalog.consumers.pop((sink["view"], cursor_name(sink)), None)
    transaction.save_consumers(sink["view"])


def destination(sink: DeclaredSink) -> str:
    places = {"postgres": "the table {} in PostgreSQL", "delta": "the Delta table {}", "parquet": "Parquet files in {}"}
    return f"written to {places[sink['format']].format(sink['location'])}"
