"""Reads the commit logs of earlier formats. The next commit then stores them in the present one."""

from __future__ import annotations

from typing import Any, cast

from ivmc.backends.spark.records import Contents
from ivmc.errors import Error
from ivmc.runtime.records import new_costs

FORMAT = 2


def migrated(contents: dict[str, Any], location: str) -> Contents:
    if contents["format"] > FORMAT:
        raise Error(f"{location} was written by a newer ivmc; upgrade this one")
    if contents["format"] == 1:
        _from_format_1(contents)
    return cast(Contents, contents)


def _from_format_1(contents: dict[str, Any]) -> None:
    """Every view is rebuilt at its next refresh, as after any upgrade, so positions in lakes and files are dropped."""
    views = contents["views"]
    paths = {key: [view["definition"]["schema"], view["definition"]["name"]] for key, view in views.items()}
    contents |= {"format": FORMAT, "states": {}, "consumers": [], "sinks": {}, "catalog_tables": [], "declared": {}}
    for key, view in views.items():
        seconds, rows = view.pop("costs")["query"]
        positions = {source: one for source, one in view.pop("positions").items() if "folder" in one}
        kept = {name: view.pop(name) for name in ("last", "parked", "tables", "history")}
        contents["states"][key] = {**kept, "costs": new_costs(seconds, rows, 0), "positions": positions, "marks": []}
        del view["was_rebuilt"], view["failure"]
        view["parents"] = {parent: paths[parent] for parent in view["parents"]}
        view["reason"] = view["reason"] if view["strategy"] == "recompute" else ""
        view["is_repeatable"] = True
