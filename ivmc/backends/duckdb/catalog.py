"""Loads and stores the views of a database, their sources and their consumers."""

from __future__ import annotations

import json
from collections.abc import Collection, Hashable, Sequence

from ivmc.backends.duckdb.capture.base import Capture
from ivmc.backends.duckdb.capture.methods import capture_of
from ivmc.backends.duckdb.capture.record import CaptureRecord
from ivmc.backends.duckdb.entries import TABLES, Entries, Values, as_json
from ivmc.backends.duckdb.executor import Executor
from ivmc.backends.duckdb.migration import FORMAT, migrate
from ivmc.backends.duckdb.records import (
    Code,
    SourceState,
    StoredSource,
    StoredState,
    StoredView,
    Subscription,
    frozen_table,
    managed_rows,
    new_source_state,
    rows_table,
)
from ivmc.runtime.catalog import Catalog, parents_first
from ivmc.runtime.records import frozen_rows, path_of, source_keys
from ivmc.sources.lakes.tables import CATALOG_SCAN
from ivmc.sql.catalog import Name, Objects, has_schema
from ivmc.sql.names import label, stem
from ivmc.sql.quoting import own, qualified
from ivmc.sql.session import Session

_MOST_CODE = 256
_CODE: dict[str, Code] = {}  # by revision, for a process that refreshes again and again


class DatabaseCatalog(Catalog):
    noun = "database"

    def __init__(self, session: Session) -> None:
        self.session, self.database = session, session.database
        self.reload()

    def reload(self) -> None:
        """Read the catalog as it is stored, so that another step can begin in the same transaction."""
        session = self.session
        self.objects = Objects(session)
        self._entries = Entries(session, self.objects.has_own("catalog"))
        values = self._entries.read()
        self._is_redefined = values["format"].get("") != FORMAT  # whether `views` or `sources` have to be stored
        if self._entries.exists:
            migrate(values)
        self.step: int = values["step"].get("", 0)
        self.views: dict[str, StoredView] = parents_first(values["view"], sorted(values["view"]))
        self.states: dict[str, StoredState] = values["state"]
        self.sources: dict[str, CaptureRecord] = values["source"]
        self.source_states: dict[str, SourceState] = values["source state"]
        self.declared: dict[str, StoredSource] = values["declared"]
        self.subscriptions: dict[str, Subscription] = values["subscription"]
        self.sinks = values["sink"]
        self.consumers = {tuple(json.loads(key)): cursor for key, cursor in values["consumer"].items()}
        self.newcomers = {tuple(json.loads(key)) for key in values["newcomer"]}
        self.tables: dict[str, str] = values["table"]  # the statement that a view file last had for each, by its name
        self._has_begun = False
        self._readers: dict[str, list[str]] | None = None  # by source; None until they are asked for
        self._captures: dict[str, Capture] = {}
        # The schemas of these views are gone. The next step removes what is left of them.
        self.forgotten = [view for view in list(self.views.values()) if not self._locate(view)]
        for view in self.forgotten:
            self._forget(view["key"])
        for source in self.declared.values():
            self._follow(source)

    def _follow(self, source: StoredSource) -> None:
        """Follow a source that was renamed in plain SQL. One that was dropped so keeps its rows, for `create`."""
        if source["shape"] and not self.shows(source) and (path := self._view_over(managed_rows(source))):
            source["path"], source["label"] = list(path), label(path)
            source["shape"]["whole"]["source"]["label"] = label(path)
            self._is_redefined = True

    def _view_over(self, table: str) -> tuple[str, str] | None:
        local = (entry for name, entry in self.objects.views.items() if not name[0])
        return next((entry.path for entry in local if entry.reads_own(table)), None)

    def shows(self, source: StoredSource) -> bool:
        """Tell whether a declared source's name still means the plain view that ivmc made for it."""
        entry = self.objects.views.get(self.objects.name(source["path"]))
        return entry is not None and (entry.reads_own(managed_rows(source)) or CATALOG_SCAN in entry.sql)

    def declared_at(self, path: Sequence[str]) -> StoredSource | None:
        name = self.objects.name
        return next((source for source in self.declared.values() if name(source["path"]) == name(path)), None)

    def declared_among(self, tables: Collection[Name]) -> list[str]:
        return [key for key, source in self.declared.items() if self.objects.name(source["path"]) in tables]

    def declared_readers(self, source: str) -> list[str]:
        return [key for key, view in self.views.items() if source in view["declared"]]

    def _locate(self, view: StoredView) -> bool:
        """Follow a view that was renamed in plain SQL. Return false if it was dropped along with its schema.

        A view that has frozen rows outlives its schema.
        """
        if self.is_exposed(view):
            return True
        if path := self._view_over(rows_table(view)):
            view["definition"]["schema"], view["definition"]["name"] = path
            view["label"] = view["output"]["source"]["label"] = label(path)
            self._is_redefined = True
            return True
        return bool(frozen_rows(self.states[view["key"]])) or has_schema(self.session, path_of(view)[:1])

    def is_exposed(self, view: StoredView) -> bool:
        """Tell whether a view's name still means the plain view over its rows, which a user can drop or replace."""
        entry = self.objects.views.get(self.objects.name(path_of(view)))
        return entry is not None and entry.reads_own(rows_table(view))

    @property
    def definitions(self) -> Hashable:
        """This value changes when a view is compiled again, or a source gets another capture."""
        return self._entries.texts("view", "source")

    def reload_objects(self) -> None:
        self.objects = Objects(self.session)

    def code(self, key: str) -> Code:
        revision = self.views[key]["revision"]
        if (code := _CODE.get(revision)) is None:
            if len(_CODE) >= _MOST_CODE:
                _CODE.clear()
            code = _CODE[revision] = self._entries.read_code(key)
        return code

    def capture(self, source: str) -> Capture:
        record, offset = self.sources[source], self.source_states[source]["offset"]
        known = self._captures.get(source)
        if not known or known.record is not record or known.offset is not offset:
            known = self._captures[source] = capture_of(record, offset)
        return known

    def opened_captures(self) -> list[Capture]:
        return [self.capture(source) for source in self._captures if source in self.sources]

    def key_for(self, path: Sequence[str]) -> str:
        """Return the key of the view with this name or, if there is none, an unused key."""
        for key, view in self.views.items():
            if self.objects.name(path_of(view)) == self.objects.name(path):
                return key
        key = stem(path)
        while key in self.views or key in self.sources or key in self.declared:
            key = stem(path, key)
        return key

    def renamed_parents(self, view: StoredView) -> dict[str, str]:
        """Return the new name of each renamed parent, by the name that the view's query still has for it."""
        return {
            label(path): self.views[key]["label"]
            for key, path in view["parents"].items()
            if key in self.views and not self.objects.exists(self.objects.name(path))
        }

    def readers(self, source: str) -> list[str]:
        if self._readers is None:
            self._readers = {}
            for key, view in self.views.items():
                for read in source_keys(view):
                    self._readers.setdefault(read, []).append(key)
        return list(self._readers.get(source, ()))

    def stepping_readers(self, source: str) -> list[str]:
        """List the readers of a source that need its log."""
        return [key for key in self.readers(source) if not self.states[key]["parked"] and not self.is_broken(key)]

    def is_broken(self, key: str) -> bool:
        return self.states[key]["broken"]

    def cursors(self, source: str) -> list[int]:
        """List the cursors of the views and consumers that still need a source's log."""
        return [*(self.states[key]["cursor"] for key in self.stepping_readers(source)), *self.consumer_cursors(source)]

    # Changing it

    def begin_step(self) -> None:
        """Number this step. Of two connections that try at once, the second fails here, before it has done anything."""
        if self._has_begun:
            return
        self._has_begun = self.session.has_begun_step = True
        if not self.objects.has_own(*TABLES):
            self._entries.create()
        self.step += 1
        self._entries.count_step(self.step)
        for view in self.forgotten:
            self._drop_tables_of(view)
        if self.forgotten:
            self.drop_unread_sources()

    def save(self) -> None:
        """Store all changes. When the last view and the last declared source are gone, drop the catalog itself."""
        if not self.views and not self.declared:
            self._entries.drop()
            return
        values: Values = {
            "state": self.states,
            "source state": self.source_states,
            "consumer": {as_json(name): cursor for name, cursor in self.consumers.items()},
            "newcomer": {as_json(name): True for name in self.newcomers if name in self.consumers},
            "sink": self.sinks,
            "table": self.tables,
            "subscription": self.subscriptions,
        }
        if self._is_redefined:  # only earlier formats have `progress` and `costs`
            values = {**values, "format": {"": FORMAT}, "view": self.views, "source": self.sources}
            values = {**values, "declared": self.declared, "progress": {}, "costs": {}}
        self._entries.write(values)

    def put_view(self, view: StoredView, code: Code) -> None:
        self._entries.write_code(view["key"], code)
        self.views = parents_first({**self.views, view["key"]: view}, [*self.views, view["key"]])
        self._is_redefined, self._readers = True, None

    def put_source(self, record: CaptureRecord) -> None:
        self.sources[record["source"]["key"]] = record
        self.source_states.setdefault(record["source"]["key"], new_source_state())
        self._is_redefined = True

    def put_declared(self, source: StoredSource) -> None:
        self.declared[source["key"]] = source
        self._is_redefined = True

    def remove_declared(self, key: str) -> None:
        """Drop a declared source, with its rows."""
        source = self.declared.pop(key)
        if self.shows(source):
            self.session.run(f"DROP VIEW {qualified(self.session.full_path(source['path']))}")
        self._drop_table(managed_rows(source))
        self._entries.forget(key)
        self._is_redefined = True

    def await_repair(self, key: str, reason: str) -> None:
        """Mark a view as broken. It keeps its rows but no log, and its next refresh binds and builds it again."""
        self.states[key].update({"broken": True, "recheck": reason})

    def remove_view(self, key: str) -> None:
        self._drop_tables_of(self.views[key])
        self._forget(key)

    def _drop_tables_of(self, view: StoredView) -> None:
        self.drop_state(view)
        self._drop_table(rows_table(view))
        if "open_range" in view:
            self._drop_table(frozen_table(view["key"]))
        self._entries.forget(view["key"])

    def _forget(self, key: str) -> None:
        self.forget_consumers(key)
        del self.views[key], self.states[key]
        self._is_redefined, self._readers = True, None

    def remove_source(self, key: str) -> None:
        capture = self.capture(key)
        capture.uninstall(Executor(self.session), self.objects)
        self._drop_table(capture.log.name)
        del self.sources[key], self.source_states[key]
        self._is_redefined = True

    def drop_unread_sources(self) -> None:
        for key in [key for key in self.sources if not self.readers(key) and not self.has_consumers(key)]:
            self.remove_source(key)

    def drop_state(self, view: StoredView) -> None:
        """Drop a view's tables, except that of its rows and the arrangements that other views use."""
        others = (one for key, one in self.views.items() if key != view["key"] and not self.states[key]["parked"])
        kept = {rows_table(view), *(name for one in others for name in one["tables"])}
        for name in (name for name in view["tables"] if name not in kept):
            self._drop_table(name)
            for state in self.source_states.values():
                state["arrangements"].pop(name, None)

    def _drop_table(self, name: str) -> None:
        self.session.run(f"DROP TABLE IF EXISTS {own(name)}")
