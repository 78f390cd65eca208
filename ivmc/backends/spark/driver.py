"""What stays on Spark's driver from one call on a warehouse to the next, and what one such call works with."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import duckdb

from ivmc.backends.spark.binding import Scope, bind_view, empty_database, mentioned
from ivmc.backends.spark.catalog_tables import location_of, schemas_for, stand_in
from ivmc.backends.spark.cluster import Cluster
from ivmc.backends.spark.compiler import Circuit, compile_view
from ivmc.backends.spark.drafts import Drafts
from ivmc.backends.spark.feeds.opening import Feeds, parent_key
from ivmc.backends.spark.folder import Folder
from ivmc.backends.spark.printing.scalars import Translator
from ivmc.backends.spark.records import StoredView
from ivmc.compiler.ir.definition import all_sql
from ivmc.errors import BusyError, Error, brief
from ivmc.sources.stores import credentials, is_in_s3, plain_path
from ivmc.sql.binding.binder import Binder
from ivmc.sql.quoting import digest, fold


class Driver:
    """A folder, a Spark session, and the circuits that have been compiled for them."""

    def __init__(self, spark: Any, location: str) -> None:
        if "://" in (location := plain_path(location)) and not is_in_s3(location):
            raise Error(f"{location}: a warehouse's folder is a path that all machines have, or an s3:// address")
        location = location.rstrip("/") if is_in_s3(location) else os.path.abspath(location)
        if found := re.search(r"[][|^\\]|%[0-9A-Fa-f]{2}", location):
            raise Error(
                f"{location}: the deltalake library cannot write to a path with {found[0]} in it; choose another"
            )
        if os.path.isfile(location):
            raise Error(f"{location} is a file, and views on Spark are kept in a folder")
        self.location = location
        self.cluster = Cluster(spark)
        self.session = empty_database()
        self._lock = threading.RLock()
        # By view, each with a digest of what it was bound from, and with its sources' columns.
        self.circuits: dict[str, tuple[str, Circuit, object]] = {}
        self.translator = cache(lambda time_zone: Translator(Binder(empty_database(time_zone))))

    @contextmanager
    def open(self, runs_jobs: bool = True) -> Iterator[Operation]:
        """Begin a call, with the credentials that the environment has now. First finish a step that was cut short.

        A failure after another process has committed is raised as `BusyError`: that may have deleted files in use.
        """
        with (
            self._lock,
            self.cluster.required_settings() if runs_jobs else nullcontext(),
            closing(Drafts(Folder(self.location, credentials(self.session, self.location)))) as opened,
        ):
            opened.log.catch_up()
            try:
                yield Operation(self, opened)
            except (Error, duckdb.Error, OSError) as error:
                if not isinstance(error, BusyError) and not opened.may_have_committed and opened.log.has_moved():
                    raise opened.log.busy() from error
                if isinstance(error, Error):
                    raise
                raise Error(brief(error)) from error


class Operation:
    """What one call works with: the tables as it has changed them, and the one version of each source that it sees."""

    def __init__(self, driver: Driver, drafts: Drafts) -> None:
        self.driver, self.drafts, self.log = driver, drafts, drafts.log
        self.sources = Feeds(driver.session, drafts)
        self._location_of = cache(partial(location_of, driver.cluster))

    def scope(self, query: str, but_for: str = "") -> Scope:
        """Find what a query may use, going by its words. The view with the key `but_for` is left out."""
        objects, words = mentioned(query, self.log.contents["objects"])
        others = (view for key, view in self.log.views.items() if key != but_for)
        views = [view for view in others if fold(view["definition"]["name"]) in words]
        stand_ins, failures = [], list[Exception]()
        for table in (table for table in self.log.contents["catalog_tables"] if fold(table["path"][-1]) in words):
            stand_ins += schemas_for(table["path"])
            try:
                stand_ins.append(stand_in(table["path"], self._location_of(*table["name"])))
            except Error as error:
                failures.append(error)
        return Scope(stand_ins + objects, views, failures)

    def circuit(self, view: StoredView) -> Circuit:
        """Compile a view, unless its definition, what that mentions, and its sources' columns are all as before."""
        key, definition = view["key"], view["definition"]
        scope = self.scope(all_sql(definition), but_for=key)
        parents = [(one["key"], one["columns"]) for one in scope.views]
        given = digest((definition, view["folder"], scope.objects, parents), 32)
        known = self.driver.circuits.get(key)
        if known and known[0] == given and known[2] == self._columns(known[1]):
            return known[1]
        is_recomputed = definition["options"].get("refresh") == "full"
        translator = self.driver.translator(definition["settings"]["TimeZone"])
        circuit = compile_view(bind_view(key, definition, scope), view["folder"], is_recomputed, translator)
        self.driver.circuits[key] = given, circuit, self._columns(circuit)
        return circuit

    def _columns(self, circuit: Circuit) -> object:
        return [self.sources.open(one).columns for one in circuit.inputs if not parent_key(one["source"])]
