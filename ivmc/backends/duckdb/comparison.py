"""Compares a view in a DuckDB database with its plain query."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ivmc.backends.duckdb.catalog import DatabaseCatalog
from ivmc.backends.duckdb.drift import require_its_own_files
from ivmc.backends.duckdb.freezer import at_boundary
from ivmc.backends.duckdb.records import for_its_query, named_query, whole_view
from ivmc.errors import Error
from ivmc.runtime.records import path_of
from ivmc.runtime.reports import Comparison
from ivmc.sql.differences import columns_of, differences
from ivmc.sql.quoting import qualified


def compare(catalog: DatabaseCatalog, key: str) -> Comparison:
    """Among tied rows, the view may have chosen as DuckDB does or as the compiler does, so both queries are tried."""
    session, view, code = catalog.session, catalog.views[key], catalog.code(key)
    if not catalog.is_exposed(view):
        raise Error("it was dropped or replaced outside ivmc; run `ivmc create` on its definition again")
    require_its_own_files(view)
    stored = qualified(session.full_path(path_of(view)))
    frozen = catalog.states[key].get("frozen")
    with for_its_query(session, view), session.surviving_errors(), at_boundary(catalog, frozen):
        have, want = columns_of(session, stored), columns_of(session, f"({named_query(view, code)})")
        if _spelled(have) != _spelled(want):
            return Comparison(problem=f"its columns are ({_spelled(have)}), and its query's ({_spelled(want)})")

        def against(query: str) -> Comparison:
            return Comparison(*differences(session, stored, f"({whole_view(view, code, query)})", list(have.values())))

        found = against(code["query"])
        if found.differences and code["lowered_query"]:
            return min(found, against(code["lowered_query"]), key=lambda one: one.rows_missing + one.rows_extra)
        return found


def _spelled(columns: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {type_}" for name, type_ in columns.items())
