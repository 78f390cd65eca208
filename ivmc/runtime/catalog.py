"""The views of a database or a warehouse, with their states and their consumers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ivmc.errors import Error, suggest
from ivmc.runtime.records import DeclaredSink, DeclaredSource, State, View, path_of, source_keys
from ivmc.sql.names import is_name_of
from ivmc.sql.quoting import fold

V = TypeVar("V", bound=View)

SINK_CURSOR = "\0"  # starts the name under which a sink is a consumer of its view
COLUMNS_CHANGED = "the view's columns have changed. Remove the consumer (--remove, remove=True) to get every row again"


class Catalog:
    """This is the catalog as one transaction sees it. A backend's subclass loads it, and stores changes to it."""

    noun: str  # "database" or "warehouse", for messages
    database: str  # the name by which a view's name may be qualified
    step: int  # steps are numbered from 1; once a transaction has begun one, this is its number
    views: Mapping[str, View]  # by key, parents first
    states: Mapping[str, State]
    declared: Mapping[str, DeclaredSource]  # the sources of CREATE SOURCE, by key
    sinks: dict[str, DeclaredSink]  # by key
    # The step up to which each consumer has read, by the view's key and the consumer's name.
    # It is None once the view's columns have changed.
    consumers: dict[tuple[str, str], int | None]
    newcomers: set[tuple[str, str]]  # consumers that have yet to acknowledge their first read, and are owed every row

    def find(self, name: str, views: Mapping[str, View] | None = None) -> str:
        """Return the key of the view that a user has named, among these or else the stored ones."""
        views = self.views if views is None else views
        if not isinstance(name, str):
            raise Error(f"a view is named by a str, not by {type(name).__name__}; pass several names one by one")
        for key, view in views.items():
            if name == view["label"] or is_name_of(name, self.database, path_of(view)):
                return key
        bare = [key for key, view in views.items() if fold(view["definition"]["name"]) == fold(name)]
        if len(bare) == 1:
            return bare[0]
        if source := self.find_source(name):
            raise Error(f"{self.declared[source]['label']} is a source; name a materialized view that reads it")
        if sink := self.find_sink(name):
            raise Error(f"{sink['label']} is a sink; name its view, {views[sink['view']]['label']}")
        known = suggest(name, (view["label"] for view in views.values())) or f". This {self.noun} has none"
        raise Error(f"there is no materialized view {name}{known}")

    def select(self, names: Iterable[str]) -> list[str]:
        """Return the keys of the named views, or of all views if none is named."""
        return list(dict.fromkeys(map(self.find, names))) or list(self.views)

    def find_source(self, name: str) -> str | None:
        """Return the key of the declared source that a user has named, if that is the name of one."""
        for key, source in self.declared.items() if isinstance(name, str) else ():
            if name == source["label"] or is_name_of(name, self.database, source["path"]):
                return key
        return None

    def find_sink(self, name: str) -> DeclaredSink | None:
        for sink in self.sinks.values() if isinstance(name, str) else ():
            if name == sink["label"] or is_name_of(name, self.database, sink["path"]):
                return sink
        return None

    def split_off_sinks(self, names: Sequence[str]) -> tuple[list[DeclaredSink], list[str]]:
        """Return the named sinks, and the other names. Without names, return all sinks."""
        found = [(name, self.find_sink(name)) for name in names]
        sinks = {sink["key"]: sink for _, sink in found if sink} if names else self.sinks
        return list(sinks.values()), [name for name, sink in found if not sink]

    def select_with_sources(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the keys of the named views, and those of the named sources. Without names, return all of both."""
        if not names:
            return list(self.views), list(self.declared)
        sources = {name: key for name in names if (key := self.find_source(name))}
        views = (self.find(name) for name in names if not isinstance(name, str) or name not in sources)
        return list(dict.fromkeys(views)), list(dict.fromkeys(sources.values()))

    def declared_readers(self, source: str) -> list[str]:
        """List the views that read a declared source, other than through another materialized view."""
        return [key for key, view in self.views.items() if self.declared[source]["input"] in source_keys(view)]

    def with_ancestors(self, keys: Iterable[str]) -> list[str]:
        return list(parents_first(self.views, keys))

    def with_dependents(self, keys: Iterable[str]) -> list[str]:
        found = set(keys)
        for key, view in self.views.items():
            if found.intersection(view["parents"]):
                found.add(key)
        return [key for key in self.views if key in found]

    def consumer_cursors(self, key: str) -> list[int]:
        return [cursor for (view, _), cursor in self.consumers.items() if view == key and cursor is not None]

    def has_consumers(self, key: str) -> bool:
        return any(view == key for view, _ in self.consumers)

    def invalidate_consumers(self, key: str) -> None:
        """Make a view's consumers fail, because the changes that they have read cannot be continued."""
        self.consumers |= {consumer: None for consumer in self.consumers if consumer[0] == key}

    def forget_consumers(self, key: str) -> None:
        """Remove a view's consumers and sinks."""
        self.consumers = {consumer: cursor for consumer, cursor in self.consumers.items() if consumer[0] != key}
        self.sinks = {name: sink for name, sink in self.sinks.items() if sink["view"] != key}

    def is_broken(self, key: str) -> bool:
        """Tell whether a view waits for a repair. Such a view is due, whatever its lag."""
        return False


def parents_first(views: Mapping[str, V], keys: Iterable[str]) -> dict[str, V]:
    """Return these views and their ancestors, each after those that it reads."""
    ordered: dict[str, V] = {}

    def visit(key: str, trail: tuple[str, ...]) -> None:
        if key in views and key not in ordered and key not in trail:
            for parent in views[key]["parents"]:
                visit(parent, (*trail, key))
            ordered[key] = views[key]

    for key in keys:
        visit(key, ())
    return ordered
