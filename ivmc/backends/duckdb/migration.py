"""Reads the catalogs of earlier formats. The first call that writes then stores them in the present one."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ivmc.backends.duckdb.records import new_source_state
from ivmc.errors import Error
from ivmc.runtime.records import Run, new_costs
from ivmc.sql.quoting import identifier

FORMAT = 3
_SAME_SINCE_FORMAT_1 = ("view", "clock")  # the methods of capture whose tables have not changed
_NEW_IN_SOURCES = {"options": {}, "partitions": {}, "wanted": "", "location": ""}
# The methods of capture whose tables had other columns in format 2, and the suffixes of those tables.
_TABLES_IN_FORMAT_2 = {
    "files": ("copy", "files"),
    "lake": ("copy", "files", "deletes"),
    "ducklake": ("copy", "snapshot"),
}


def migrate(values: defaultdict[str, dict[str, Any]]) -> None:
    version = values["format"].get("", 0)
    if version not in range(1, FORMAT + 1):
        raise Error(f"this database holds views in format {version}, and this ivmc reads up to {FORMAT}. Upgrade ivmc")
    for step in (_from_format_1, _from_format_2)[version - 1 :]:
        step(values)


def _from_format_1(values: defaultdict[str, dict[str, Any]]) -> None:
    """Keep definitions, cursors and views' logs. The next refresh rebuilds each view, so no old statement runs."""
    states = values["progress"].pop("")["states"]
    paths = {key: [view["definition"]["schema"], view["definition"]["name"]] for key, view in values["view"].items()}
    for key, view in values["view"].items():
        view["definition"]["options"] = {}
        for one in (*view["inputs"], view["output"]):
            one["source"] |= _NEW_IN_SOURCES
        view |= {
            "parents": {parent: paths[parent] for parent in view["parents"]},
            "searched": [],
            "functions": [],
            "temporary": [],
            "outside": {"scans": [], "urls": [], "advice": ""},
            "is_fallback": view["reason"].startswith("its incremental plan fails"),
            "is_repeatable": not any(why in view["reason"] for why in ("not deterministic", "depends on the session")),
            "planned_rows": {},
            "revision": f"{view['fingerprint']} {states[key]['rebuild']['at']}",
        }
        old = states[key]
        last = {**old["last"], "capture_seconds": 0}
        run = {name: last[name] for name in Run.__annotations__ if name in last}
        values["state"][key] = {name: old[name] for name in ("cursor", "stale", "recheck", "broken")}
        values["state"][key] |= {"parked": "", "last": run}
        values["costs"][key] = {"query": [0, 0]}
    for key, old in values["source"].items():
        # The names of a view's fields are plain ones. Only a rebuild, which replaces this record, needs the rest.
        names = [identifier(field["name"]) for field in old["fields"]]
        values["source"][key] = {
            **{name: old[name] for name in ("fields", "mode", "requested", "hazard", "definition")},
            "source": old["source"] | _NEW_IN_SOURCES,
            "sql": {"names": names, "read": [], "hash": "", "identity": [], "grouped": []},
            "method": old["mode"] if old["mode"] in _SAME_SINCE_FORMAT_1 else "superseded",
            "details": {"tables": old["tables"], "triggers": old["triggers"], "now": "now()"},
            "prefix": "",
        }
        values["source state"][key] = {"offset": {}, "resting": None}


def _from_format_2(values: defaultdict[str, dict[str, Any]]) -> None:
    """Have each view rebuilt at its next refresh, from its sources themselves and not their checksums or snapshots.

    That mends any change which format 2's checksum of text, or its list of files, had missed. The same refresh plans
    each capture again, which takes the triggers off a table that got them from `auto`.
    """
    for view in values["view"].values():
        view |= {"names": {}, "declared": [], "parquet_paths": [], "relative_paths": view.pop("loose_paths", [])}
        view["is_fallback"] = False  # what failed may have been the old plan, or only a lack of memory
        view["functions"] = dict.fromkeys(view["functions"], "")
    for key, state in values["state"].items():
        seconds, rows = values["costs"][key]["query"]
        state |= {"retry": None, "costs": new_costs(seconds, rows, 0)}
    for key, old in values["source state"].items():
        kept = {"offset": old["offset"], "is_suspended": old["resting"] is not None}
        values["source state"][key] = {**new_source_state(), **kept}
    for key, record in values["source"].items():
        if record["method"] == "format 1":
            record["method"] = "superseded"
        elif suffixes := _TABLES_IN_FORMAT_2.get(record["method"]):
            record["method"] = "superseded"
            record["details"] = {"tables": [f"{key}${suffix}" for suffix in suffixes], "triggers": []}
