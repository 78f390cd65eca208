"""Opens the target of a declared sink."""

from __future__ import annotations

from importlib.util import find_spec

from ivmc.errors import Error
from ivmc.runtime.records import DeclaredSink, View
from ivmc.sinks.targets.base import Target
from ivmc.sources.links import Links
from ivmc.sql.session import Session

_LIBRARIES = {"postgres": "psycopg", "delta": "deltalake"}  # by the name of the format, which is also that of its extra


def open_target(session: Session, sink: DeclaredSink, view: View, links: Links) -> Target:
    if (library := _LIBRARIES.get(sink["format"])) and not find_spec(library):
        raise Error(f"it needs another library: pip install 'ivmc[{sink['format']}]'")
    if sink["format"] == "postgres":
        from ivmc.sinks.targets.postgres import PostgresTarget

        return PostgresTarget(session, sink, view, links)
    if sink["format"] == "delta":
        from ivmc.sinks.targets.delta import DeltaTarget

        return DeltaTarget(session, sink, view)
    from ivmc.sinks.targets.parquet import ParquetTarget

    return ParquetTarget(session, sink, view)
