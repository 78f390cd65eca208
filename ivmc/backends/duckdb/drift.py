"""Notices, cheaply, that the database differs from the one that views were compiled against."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import duckdb

from ivmc.backends.duckdb import memory_retry
from ivmc.backends.duckdb.capture.log import log_of
from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.executor import Executor
from ivmc.backends.duckdb.failures import StatementError
from ivmc.backends.duckdb.namespace import Namespace
from ivmc.backends.duckdb.records import StoredView, for_its_query, frozen_table, named_query, rows_table
from ivmc.compiler.ir.definition import all_sql
from ivmc.errors import Error
from ivmc.runtime.failures import ViewsError
from ivmc.runtime.records import path_of, source_keys
from ivmc.sources.lake_folders import LakeFilesError, refuse_lake_files
from ivmc.sources.listing import list_files
from ivmc.sql.catalog import has_schema
from ivmc.sql.registrations import is_registered_anew
from ivmc.sql.session import search_path
from ivmc.version import __version__

LARGE, _GROWTH = 100_000, 10  # a source with this many rows, and this many times those planned for, is outgrown


class DriftError(Exception):
    """These views must be bound again before they can be refreshed."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons


class Drift:
    def __init__(self, catalog: DatabaseCatalog) -> None:
        self._catalog = catalog
        self._namespace = cache(lambda: Namespace(catalog.session, catalog.objects))
        self.of_source = cache(self._of_source)

    def _of_source(self, key: str) -> str:
        """Say why a source's capture has to be planned again. Lapsed triggers can wait while no view steps on them."""
        catalog, capture = self._catalog, self._catalog.capture(key)
        drift = capture.drift(Executor(catalog.session), catalog.objects)
        return "" if drift and capture.has_lapsed(catalog.objects) and not catalog.stepping_readers(key) else drift

    def of_views(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the views that have to be bound again, each with the reason."""
        return {key: reason for key in keys if (reason := self._of_view(key))}

    def _of_view(self, key: str) -> str:
        try:
            return next(filter(None, self._reasons(self._catalog.views[key])), "")
        except Error as error:
            raise ViewsError(str(error), [key]) from error

    def _reasons(self, view: StoredView) -> Iterator[str]:
        catalog = self._catalog
        for one in (view, *(catalog.views[key] for key in view["parents"] if key in catalog.views)):
            if not catalog.is_exposed(one) and catalog.objects.exists(catalog.objects.name(path_of(one))):
                raise Error(
                    f"another view or table has taken the name {one['label']}. "
                    "Drop that to get the materialized view back, or use `ivmc drop` to stop maintaining it"
                )
        if not catalog.is_exposed(view) and not has_schema(catalog.session, path_of(view)[:1]):
            advice = "Create that schema again to get the view back, or use `ivmc drop --discard-frozen`"
            raise Error(f"the schema of {view['label']} was dropped, but its frozen rows are kept. {advice}")
        if view["compiler"] != __version__:
            yield f"it was compiled by ivmc {view['compiler']}"
        if not has_its_tables(catalog, view):
            yield "its state was dropped"
        if not catalog.is_exposed(view):
            yield "it was dropped outside ivmc"
        for key, path in view["parents"].items():
            if key not in catalog.views:
                yield f"{'.'.join(path)} is gone"
            elif list(path_of(catalog.views[key])) != path and catalog.objects.exists(catalog.objects.name(path)):
                yield f"the name {'.'.join(path)} has passed to another view or table"
        yield from (self.of_source(key) for key in source_keys(view) if key in catalog.sources)
        yield from _changed_names(view["names"], reachable_names(self._namespace(), catalog, view))
        for name, recorded in view["functions"].items():
            if view["strategy"] != "recompute" and is_registered_anew(catalog.session, name, recorded):
                yield f"the Python function {name} was registered anew"
        yield catalog.states[view["key"]]["recheck"]


def reachable_names(namespace: Namespace, catalog: DatabaseCatalog, view: StoredView) -> dict[str, str]:
    """Digest all that the names in a view's query could mean, but for itself and its parents, which may be renamed."""
    own = (rows_table(catalog.views[key]) for key in (view["key"], *view["parents"]) if key in catalog.views)
    found = namespace.reachable(all_sql(view["definition"]), search_path(view["definition"]), own)
    if "now" not in view["definitions"].get("macro", {}):  # a later macro moves the clock, whose capture looks for it
        found.pop("macro now", None)
    return found


def _changed_names(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    """List the differences. Redefinitions come first, since they may be why other objects came into reach or left."""
    yield from (f"the {title} was redefined" for title in now if before.get(title, now[title]) != now[title])
    yield from (f"the {title} was created" for title in now if title not in before)
    yield from (f"the {title} was dropped" for title in before if title not in now)


def has_its_tables(catalog: DatabaseCatalog, view: StoredView) -> bool:
    state = catalog.states[view["key"]]
    tables = [rows_table(view)] if state["parked"] else view["tables"]
    others = {frozen_table(view["key"]): "frozen" in state, log_of(view["key"]): view["key"] in catalog.sources}
    return catalog.objects.has_own(*tables, *(name for name, is_needed in others.items() if is_needed))


def _changed_columns(catalog: DatabaseCatalog, view: StoredView) -> str:
    """A recomputed view has no sources to watch, so its columns are compared instead."""
    if view["strategy"] != "recompute":
        return ""
    require_its_own_files(view)
    session, query = catalog.session, named_query(view, catalog.code(view["key"]))
    try:
        with for_its_query(session, view), session.surviving_errors():
            for paths in view["parquet_paths"]:
                refuse_lake_files(session, paths, (one.file for one in list_files(session, paths, "parquet")))
            found = [list(row[:2]) for row in session.rows(f"DESCRIBE {query}")]
    except LakeFilesError as error:
        raise ViewsError(f"{view['label']}: {error}", [view["key"]]) from error
    except (duckdb.BinderException, duckdb.CatalogException):
        found = []
    except duckdb.Error as error:
        raise StatementError(view, "query", error) from error
    return "" if found == view["columns"] else "its columns changed"


def require_its_own_files(view: StoredView) -> None:
    """Fail if DuckDB would read a file in the working directory in place of the view's own."""
    directory = view["definition"]["directory"]
    for path in filter(os.path.exists, view["relative_paths"]):
        if os.path.realpath(path) != os.path.realpath(os.path.join(directory, path)):
            problem = f"reads {path} in {directory}, but DuckDB would take the one in the working directory"
            if path == os.curdir:
                problem = f"shows the names of its files, which DuckDB gives rightly only in {directory}"
            advice = "Run ivmc there, or make the path absolute in the plain view or macro that has it"
            raise ViewsError(f"{view['label']} {problem}. {advice}", [view["key"]])


def outgrown(catalog: DatabaseCatalog, view: StoredView) -> str:
    """Say why a view's plan should be made again from new statistics, or return an empty string."""
    for key, planned in view["planned_rows"].items():
        rows = catalog.capture(key).rows(catalog.objects) if key in catalog.sources else 0
        if rows >= max(LARGE, _GROWTH * planned):
            source = catalog.sources[key]["source"]["label"]
            return f"it was planned again, because {source} has grown from {planned:,} rows to {rows:,}"
    return ""


def plans_to_replace(
    catalog: DatabaseCatalog, keys: Iterable[str], mode: str, fallbacks: Mapping[str, str]
) -> dict[str, str]:
    """Return the views that have to be compiled again although their sources are as they were, with the reasons."""

    def reason(key: str) -> str:
        view = catalog.views[key]
        if key in fallbacks and not view["is_fallback"]:
            return fallbacks[key]
        if memory_retry.is_due(catalog.session, catalog.states[key]["retry"]):
            return "it had run out of memory, and was tried again"
        return _changed_columns(catalog, view) or ("" if mode == "incremental" else outgrown(catalog, view))

    return {key: found for key in keys if (found := reason(key))}
