"""Brings the stored views in line with their definitions: creates, replaces and drops them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ivmc.errors import Error
from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.plans import origin_of
from ivmc.runtime.reports import Action, Captured, Draft

if TYPE_CHECKING:
    from ivmc.compiler.ir.nodes import Strategy
    from ivmc.project.capture import CaptureOptions
    from ivmc.project.viewfile import Entry

NOTHING_CREATED = "Nothing was created."


@dataclass(frozen=True)
class Created:
    """This reports what `create` did to one view or source."""

    view: str
    action: Action
    strategy: Strategy | Literal["source"]
    reason: str  # why its strategy is rescan or recompute, or where a source's rows come from
    sources: tuple[Captured, ...]
    warnings: tuple[str, ...] = ()  # about dependencies that the database does not hold, such as Python functions


def create(
    backend: Backend, entries: Sequence[Entry], options: CaptureOptions, strict: bool, dry_run: bool
) -> list[Created]:
    return backend.transact(lambda one: deploy(one, entries, options, strict, dry_run), not dry_run, NOTHING_CREATED)


def deploy(
    transaction: Transaction,
    entries: Sequence[Entry],
    options: CaptureOptions,
    strict: bool = False,
    dry_run: bool = False,
    is_alone: bool = False,
) -> list[Created]:
    """Create or replace views in an open transaction. Report on the given definitions, and on views they change."""
    before = set(transaction.catalog.views)
    deployment = transaction.deployment(options, strict, is_alone)
    with deployment.binding(entries, is_trial=dry_run):
        keys = [key for key in deployment.bound if key in deployment.given or key in deployment.changed]
        unedited = {key: _stored(transaction, key) for key in deployment.unedited}
        drafts = unedited | {key: deployment.draft(key) for key in keys if strict or dry_run}
        for key, entry in deployment.given.items() if strict else ():
            if reason := _why_not_incremental(drafts[key]):
                raise entry.error(f"{drafts[key].view['label']} is refused as not strictly incremental: {reason}")
    if not dry_run:
        reasons = {key: "it was redefined" if key in before else "it was created" for key in deployment.given}
        deployment.build(dict.fromkeys(keys, "what it reads was redefined") | reasons)
        drafts = unedited | {key: _stored(transaction, key) for key in keys}
    sources = ((transaction.catalog.declared[key], action) for key, action in deployment.declared.items())
    return [Created(source["label"], action, "source", origin_of(source), ()) for source, action in sources] + [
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


def _stored(transaction: Transaction, key: str) -> Draft:
    """Return a stored view, with its operators only if one of them has to be named as a rescan."""
    view = transaction.catalog.views[key]
    return Draft(view, transaction.operators(key) if view["strategy"] == "rescan" else ())


def _why_not_incremental(draft: Draft) -> str:
    rescans = (f"{one['title']} {one['rule']}" for one in draft.operators if one["strategy"] == "rescan")
    return draft.view["reason"] or next(rescans, "")


def drop(backend: Backend, names: Sequence[str], cascade: bool, force: bool) -> list[str]:
    """Drop the named views and sources. Without names, drop all but the sources whose rows exist only here."""

    def work(transaction: Transaction) -> list[str]:
        catalog = transaction.catalog
        named, sources = catalog.select_with_sources(names)
        sources = [key for key in sources if names or catalog.declared[key]["options"]]
        readers = (view for key in sources for view in catalog.declared_readers(key))
        labels = {key: catalog.views[key]["label"] for key in catalog.with_dependents([*named, *readers])}
        if not cascade and (others := [label for key, label in labels.items() if key not in named]):
            advice = "Name them too, or use --cascade (cascade=True in Python)"
            raise Error(f"other views read what you would drop: {', '.join(others)}. {advice}")
        dropped = [*labels.values(), *(catalog.declared[key]["label"] for key in sources)]
        transaction.drop(list(labels), sources, force)
        return dropped

    return backend.transact(work)
