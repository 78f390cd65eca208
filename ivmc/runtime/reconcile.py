"""Brings the stored views in line with their definitions: creates, replaces and drops them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ivmc.errors import Error, FrozenRowsError, SinkError
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.catalog import Catalog
from ivmc.runtime.plans import origin_of
from ivmc.runtime.records import frozen_rows
from ivmc.runtime.reports import Action, Captured, Draft
from ivmc.runtime.selection import Request
from ivmc.runtime.sink_records import checked_sinks, destination, remove_sink, store_sink

if TYPE_CHECKING:
    from ivmc.compiler.ir.nodes import Strategy
    from ivmc.project.capture import CaptureOptions
    from ivmc.project.viewfile import Entry

NOTHING_CREATED = "Nothing was created."


@dataclass(frozen=True)
class Created:
    """This reports what `create` did to one view, source or sink."""

    view: str
    action: Action
    strategy: Strategy | Literal["source", "sink"]
    reason: str  # why its strategy is rescan or recompute, where a source's rows come from, or where a sink's go
    sources: tuple[Captured, ...]
    warnings: tuple[str, ...] = ()  # about dependencies that the database does not hold, such as Python functions


def create(
    backend: Backend,
    entries: Sequence[Entry],
    options: CaptureOptions,
    strict: bool,
    dry_run: bool,
    discards_frozen: bool = False,
) -> list[Created]:
    def work(transaction: Transaction) -> tuple[list[Created], list[str]]:
        results = deploy(backend, transaction, entries, options, strict, dry_run, discards_frozen=discards_frozen)
        labels, catalog = {result.view for result in results}, transaction.catalog
        sinks = catalog.sinks.items()
        return results, [key for key, one in sinks if labels & {one["label"], catalog.views[one["view"]]["label"]}]

    results, sinks = backend.transact(work, not dry_run, NOTHING_CREATED)
    if not dry_run and not backend.joins_transaction:
        fill_sinks(backend, sinks, results)
    return results


def fill_sinks(backend: Backend, keys: Sequence[str], results: Sequence[Created]) -> None:
    """Write sinks after the commit that has these results."""
    if keys and (failures := backend.sinks().deliver(keys, Request())):
        raise SinkError(failures.values(), results)


def deploy(
    backend: Backend,
    transaction: Transaction,
    entries: Sequence[Entry],
    options: CaptureOptions,
    strict: bool = False,
    dry_run: bool = False,
    is_alone: bool = False,
    discards_frozen: bool = False,
) -> list[Created]:
    """Create or replace views in an open transaction. Report on the given definitions, and on views they change."""
    before = set(transaction.catalog.views)
    deployment = transaction.deployment(options, strict, is_alone, discards_frozen)
    of_sinks = [entry for entry in entries if entry.kind == "sink"]
    has_sinks = bool(of_sinks or transaction.catalog.sinks)
    with deployment.binding([entry for entry in entries if entry.kind != "sink"], is_trial=dry_run):
        keys = [key for key in deployment.bound if key in deployment.given or key in deployment.changed]
        unedited = {key: _stored(transaction, key) for key in deployment.unedited}
        drafts = unedited | {key: deployment.draft(key) for key in keys if strict or dry_run or has_sinks}
        for key, entry in deployment.given.items() if strict else ():
            if reason := _why_not_incremental(drafts[key]):
                raise entry.error(f"{drafts[key].view['label']} is refused as not strictly incremental: {reason}")
        sinks = checked_sinks(backend, transaction, of_sinks, {key: draft.view for key, draft in drafts.items()})
    if not dry_run:
        reasons = {key: "it was redefined" if key in before else "it was created" for key in deployment.given}
        deployment.build(dict.fromkeys(keys, "what it reads was redefined") | reasons)
        drafts = unedited | {key: _stored(transaction, key) for key in keys}
        for sink in (sink for sink, action in sinks if action != "unchanged"):
            store_sink(transaction, sink)
    sources = ((transaction.catalog.declared[key], action) for key, action in deployment.declared.items())
    results = [Created(source["label"], action, "source", origin_of(source), ()) for source, action in sources] + [
        Created(
            view=draft.view["label"],
            action="unchanged" if key not in deployment.changed else "replaced" if key in before else "created",
            strategy=draft.view["strategy"],
            reason=_why_not_incremental(draft),
            sources=tuple(deployment.sources(key)),
            warnings=tuple(deployment.warnings(key)),
        )
        for key, draft in drafts.items()
    ]
    return results + [Created(sink["label"], action, "sink", destination(sink), ()) for sink, action in sinks]


def _stored(transaction: Transaction, key: str) -> Draft:
    """Return a stored view, with its operators only if one of them has to be named as a rescan."""
    view = transaction.catalog.views[key]
    return Draft(view, transaction.operators(key) if view["strategy"] == "rescan" else ())


def _why_not_incremental(draft: Draft) -> str:
    rescans = (f"{one['title']} {one['rule']}" for one in draft.operators if one["strategy"] == "rescan")
    return draft.view["reason"] or next(rescans, "")


def drop(backend: Backend, names: Sequence[str], cascade: bool, force: bool, discards_frozen: bool) -> list[str]:
    """Drop the named views, sources and sinks. Without names, drop all but the sources whose rows exist only here."""

    def work(transaction: Transaction) -> list[str]:
        catalog = transaction.catalog
        named_sinks, others = catalog.split_off_sinks(names)
        named, sources = catalog.select_with_sources(others) if others or not names else ([], [])
        sources = [key for key in sources if names or catalog.declared[key]["options"]]
        readers = (view for key in sources for view in catalog.declared_readers(key))
        labels = {key: catalog.views[key]["label"] for key in catalog.with_dependents([*named, *readers])}
        sinks = [sink for sink in catalog.sinks.values() if sink in named_sinks or sink["view"] in labels]
        others = [label for key, label in labels.items() if key not in named]
        others += (sink["label"] for sink in sinks if sink not in named_sinks)
        if others and not cascade:
            advice = "Name them too, or use --cascade (cascade=True in Python)"
            raise Error(
                f"other views{' or sinks' * bool(sinks)} read what you would drop: {', '.join(others)}. {advice}"
            )
        if not discards_frozen:
            refuse_dropping_frozen(catalog, labels)
        dropped = [*labels.values(), *(catalog.declared[key]["label"] for key in sources)]
        for sink in sinks:
            remove_sink(transaction, sink["key"])
        transaction.drop(list(labels), sources, force)
        return [*dropped, *(sink["label"] for sink in sinks)]

    return backend.transact(work)


def refuse_dropping_frozen(catalog: Catalog, views: Iterable[str]) -> None:
    for key in views:
        if rows := frozen_rows(catalog.states[key]):
            raise FrozenRowsError.of(catalog.views[key]["label"], rows, "they would be dropped with the view")
