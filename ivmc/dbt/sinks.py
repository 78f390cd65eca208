"""Reads the sinks that a model's config names."""

from __future__ import annotations

from collections.abc import Mapping

from ivmc.dbt.graph import Node, option
from ivmc.errors import Error
from ivmc.project.options import checked_sink_option, sink_format
from ivmc.project.viewfile import Entry
from ivmc.runtime.sink_records import table_name


def sinks_of(model: Node) -> list[Entry]:
    given = option(model, "sink") or []
    try:
        return [_entry(model, one) for one in (given if isinstance(given, list | tuple) else [given])]
    except Error as error:
        raise Error(f"the config `sink` of {model['name']}: {error}") from error


def _entry(model: Node, config: object) -> Entry:
    if not isinstance(config, Mapping):
        raise Error("write a mapping such as {'parquet': 'out/daily'}, or a list of them")
    options = {
        str(key): checked_sink_option(str(key), _as_text(value)) for key, value in config.items() if key != "name"
    }
    format = sink_format(options)
    if format == "postgres":
        options.setdefault("table", table_name([str(config.get("name", model["alias"]))]))
    path = model["schema"], str(config.get("name", f"{model['alias']}_{format}"))
    origin, view = f"the config `sink` of {model['name']}", (model["schema"], model["alias"])
    return Entry("sink", path, "", origin, 0, options=tuple(sorted(options.items())), reads=view, replaces=True)


def _as_text(value: object) -> str:
    """A list of columns may be a list in YAML too."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else "" if value is None else str(value)
