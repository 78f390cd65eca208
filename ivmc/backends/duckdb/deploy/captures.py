"""Installs each source's capture, and changes it in place without losing a change."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ivmc.backends.duckdb.capture.log import Log
from ivmc.backends.duckdb.capture.planning import CapturePlanner, mismatch
from ivmc.backends.duckdb.capture.record import CaptureRecord
from ivmc.backends.duckdb.logs import Logs, fingerprints_agree
from ivmc.compiler.ir.sources import Field, Input, SourceSpec, merged_inputs
from ivmc.project.capture import CaptureOptions
from ivmc.sql.binding.binder import Binder

_REFILL_SECONDS = 0.3  # where no reader needs the changes, a snapshot that takes longer to update is made again


class Installer:
    def __init__(self, binder: Binder, logs: Logs, options: CaptureOptions) -> None:
        self.logs, self.catalog, self.options = logs, logs.catalog, options
        self.notes: dict[str, str] = {}  # by source
        self._planner = CapturePlanner(binder)
        self._present: dict[str, list[Field] | None] = {}  # by source

    def problem(self, source: SourceSpec, fields: Iterable[Field]) -> str:
        """Say what has become of these fields of a source. Return an empty string if they are all there."""
        if source["key"] not in self._present:
            self._present[source["key"]] = self._planner.present_fields(source)
        return mismatch(source, fields, self._present[source["key"]])

    def plan(
        self,
        source: SourceSpec,
        new_inputs: Iterable[Input],
        others: Collection[str],
        is_given: bool,
        is_searched: bool,
        is_purged: bool,
    ) -> CaptureRecord:
        """Plan a capture of the columns that the new inputs need, and of those that `others` read and still exist.

        A source `is_purged` if a frozen view reads it, so it can be expected to lose rows.
        """
        key, views, old = source["key"], self.catalog.views, self.catalog.sources.get(source["key"])
        wanted = [one for view in others for one in views[view]["inputs"] if one["source"]["key"] == key]
        wanted += [Input(source=source, fields=old["fields"])] if old else []
        usable = [one for one in wanted if not self.problem(source, one["fields"])]
        fields = merged_inputs([Input(source=source, fields=[]), *usable, *new_inputs])[key]["fields"]
        choice = self.options.choice(source, old["requested"] if old else "auto", is_given)
        is_searched = is_searched or any(key in views[view]["searched"] for view in others)
        new = self._planner.plan(source, fields, choice, is_searched)
        if new["mode"] == "append" and (is_purged or any("open_range" in views[view] for view in others)):
            new["details"]["is_purged"] = True
        if old and not choice.is_new and old["mode"] != new["mode"]:
            because = f", because {new['hazard']}" if new["hazard"] else ""
            self.notes[key] = f"{source['label']} moved from {old['mode']} to {new['mode']} capture{because}"
        return new

    def install(self, new: CaptureRecord, others: Collection[str]) -> None:
        """Install a capture, and bring its log up to date. The `others` are readers that will not be rebuilt."""
        catalog, key = self.catalog, new["source"]["key"]
        old = catalog.sources.get(key)
        drift = catalog.capture(key).drift(self.logs.executor, catalog.objects) if old else ""
        if old and not drift and {**old, "requested": ""} == {**new, "requested": ""}:
            catalog.put_source(new)
            if not self.logs.is_suspended(key):
                self.logs.find(key, None if others else _REFILL_SECONDS)
            return
        kept, lost, before = None, "", dict[str, object]()
        if old:
            kept = [f for f in old["fields"] if f in new["fields"]] if catalog.objects.has_own(Log(old).name) else None
            if others and kept == old["fields"] and catalog.capture(key).is_intact(catalog.objects):
                lost, before = self._drain(old, new)
            else:
                lost = drift or f"the columns of {new['source']['label']} changed"
            catalog.capture(key).uninstall(self.logs.executor, catalog.objects)
        catalog.put_source(new)
        with self.logs.reading(key) as capture:
            self.logs.executor.run(capture.log.create(kept if others else None))
            capture.install(self.logs.executor)
            if old and before and not fingerprints_agree(before, capture.fingerprint(self.logs.executor, Log(old))):
                lost = f"{capture.label} changed while its capture was replaced"
        self.logs.mark_installed(key)
        if old:
            self._warn_readers(new["source"], others, lost, old["definition"] != new["definition"])

    def _drain(self, old: CaptureRecord, new: CaptureRecord) -> tuple[str, dict[str, object]]:
        """Log what the old capture has yet to see. Return why that failed, if it did, or else its fingerprint."""
        key = old["source"]["key"]
        if self.logs.is_suspended(key):
            return "", {}  # its readers are parked, or due for a rebuild
        self.catalog.put_source(self.catalog.capture(key).for_draining(new))
        lost = self.logs.find(key).lost
        self.logs.seal(key)
        self.catalog.reload_objects()  # `find` may have put a view in the place of the snapshot's table
        with self.logs.reading(key) as capture:
            return lost, {} if lost else capture.fingerprint(self.logs.executor, capture.log)

    def _warn_readers(self, source: SourceSpec, others: Iterable[str], lost: str, is_altered: bool) -> None:
        for key in others:
            state, read = self.catalog.states[key], merged_inputs(self.catalog.views[key]["inputs"])
            problem = self.problem(source, read[source["key"]]["fields"])
            state["stale"] = state["stale"] or lost or problem
            state["broken"] |= bool(problem)
            state["recheck"] = state["recheck"] or problem or (f"{source['label']} was altered" if is_altered else "")
