"""Finds the views that `create` can leave as they are without binding them, which would take most of its time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.deploy.ddl import Ddl
from ivmc.backends.duckdb.drift import Drift
from ivmc.backends.duckdb.records import StoredView
from ivmc.compiler.ir.sources import CLOCK, is_in_database
from ivmc.errors import Error
from ivmc.project.capture import CaptureOptions
from ivmc.project.viewfile import Entry
from ivmc.runtime.records import source_keys
from ivmc.sql.quoting import fold


def unedited_views(
    catalog: DatabaseCatalog, ddl: Ddl, entries: Sequence[Entry], given: Mapping[str, Entry], options: CaptureOptions
) -> list[str]:
    """List the given views, parents first, that have the same text and that a refresh would not bind again."""
    same = [key for key in catalog.views if key in given and _is_as_stored(catalog, key, given[key], options)]
    if not same or not all(_is_in_place(catalog, ddl, entry) for entry in entries if entry.kind != "materialized"):
        return []
    try:
        drifted = Drift(catalog).of_views(same)
    except Error:  # binding reports it, with the file and the line
        return []
    new_names = tuple(fold(entry.path[-1]) for key, entry in given.items() if key not in catalog.views)
    hidden = (key for key in same if any(title.endswith(new_names) for title in catalog.views[key]["names"]))
    edited = catalog.with_dependents({*drifted, *hidden, *given.keys() - set(same)})
    return [key for key in same if key not in edited]


def _is_as_stored(catalog: DatabaseCatalog, key: str, entry: Entry, options: CaptureOptions) -> bool:
    view, state = catalog.views[key], catalog.states[key]
    stored = view["definition"]["query"], view["definition"]["columns"], view["definition"]["options"]
    if stored != (entry.query, list(entry.columns), dict(entry.options)) or state["broken"] or not _is_plain(view):
        return False
    captures = (catalog.sources.get(source) for source in source_keys(view))
    return all(one is not None and options.mode(one["source"]) in (None, one["requested"]) for one in captures)


def _is_plain(view: StoredView) -> bool:
    """Tell whether a view steps, and all that it depends on is in the database's catalog."""
    is_stored = all(is_in_database(one["source"]) or one["source"] == CLOCK for one in view["inputs"])
    return is_stored and view["strategy"] != "recompute" and not view["functions"] and not view["temporary"]


def _is_in_place(catalog: DatabaseCatalog, ddl: Ddl, entry: Entry) -> bool:
    """Tell whether an object that is no materialized view will stay as it is."""
    if entry.kind != "source":
        return ddl.is_in_place(entry)
    source = catalog.declared_at(entry.path)
    is_same = source is not None and source["statement"] == entry.after_name
    return is_same and not entry.options and source is not None and catalog.shows(source)
