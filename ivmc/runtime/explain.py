"""Explains stored views, and those in files that have not been created."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ivmc.runtime.backend import Backend, Transaction
from ivmc.runtime.frozen import describe_freeze
from ivmc.runtime.plans import Pass, Plan, SourceSpace, origin_of
from ivmc.runtime.records import View, source_keys
from ivmc.runtime.reports import Draft
from ivmc.runtime.sink_records import destination
from ivmc.runtime.verdict import verdict

if TYPE_CHECKING:
    from ivmc.project.viewfile import Entry


def stored_plans(backend: Backend, names: Sequence[str], passes: bool) -> list[Plan]:
    """Explain a view, a source or a sink, or all views. For passes, a view is compiled again."""
    with backend.inspect() as transaction:
        if names and (source := transaction.catalog.find_source(names[0])):
            declared = transaction.catalog.declared[source]
            return [Plan(declared["label"], "source", origin_of(declared), (), (), {})]
        if names and (sink := transaction.catalog.find_sink(names[0])):
            view = transaction.catalog.views[sink["view"]]["label"]
            return [Plan(sink["label"], "sink", f"{view} is {destination(sink)}", (view,), (), {})]
        views = [transaction.catalog.views[key] for key in transaction.catalog.select(names)]
        plans = [_stored_plan(transaction, view) for view in views]
    if not passes:
        return plans
    from ivmc.project.viewfile import entry_of

    again = (plans_of(backend, [entry_of(view["definition"], view["label"])], passes)[0] for view in views)
    return [replace(plan, passes=compiled.passes) for plan, compiled in zip(plans, again, strict=True)]


def _stored_plan(transaction: Transaction, view: View) -> Plan:
    key, catalog = view["key"], transaction.catalog
    tables = transaction.storage(key).tables
    sources = ((one["source"]["label"], transaction.describe(key, one["source"]["key"])) for one in view["inputs"])
    steps, operators = [run for _, run in transaction.history([key]) if "costliest" in run], transaction.operators(key)
    advice = {source: text for source in source_keys(view) if (text := transaction.capture_advice(key, source))}
    return replace(
        _plan(Draft(view, operators), catalog.views),
        sizes={name: space.rows for name, space in tables.items()},
        bytes={name: space.bytes for name, space in tables.items()},
        sources=tuple(SourceSpace(label, one.mode, *one.space) for label, one in sources if one and one.has_snapshot),
        parked=catalog.states[key]["parked"],
        freeze=describe_freeze(view, catalog.states[key]),
        verdict=verdict(view, catalog.states[key], steps[-1] if steps else None, operators, advice),
    )


def plans_of(backend: Backend, entries: Sequence[Entry], passes: bool) -> list[Plan]:
    """Explain the views as `create` would compile them, in the place of any that have their names."""
    from ivmc.compiler.ir.display import display
    from ivmc.project.capture import CaptureOptions
    from ivmc.sql.printing.expressions import expression_printer

    def work(transaction: Transaction) -> list[Plan]:
        deployment = transaction.deployment(CaptureOptions("auto"), strict=False, is_alone=True, discards_frozen=True)
        replacing = [
            replace(one, replaces=True, optional=False) if one.kind == "materialized" else one
            for one in entries
            if one.kind != "sink"
        ]
        with deployment.binding(replacing, is_trial=True):
            drafts = {key: deployment.draft(key) for key in deployment.bound if key in deployment.given}
        views = {**transaction.catalog.views, **{key: draft.view for key, draft in drafts.items()}}
        return [replace(_plan(draft, views), passes=shown(draft) if passes else ()) for draft in drafts.values()]

    def shown(draft: Draft) -> tuple[Pass, ...]:
        show = expression_printer()
        return tuple(Pass(name, display(root, show)) for name, root in draft.passes)

    return backend.transact(work, commit=False)


def _plan(draft: Draft, views: Mapping[str, View]) -> Plan:
    view = draft.view
    sources = (one["source"]["label"] for one in view["inputs"] if one["source"]["key"] not in views)
    reads = dict.fromkeys([*sources, *(views[key]["label"] for key in view["parents"] if key in views)])
    plan = Plan(view["label"], view["strategy"], view["reason"], tuple(reads), draft.operators, {})
    return replace(plan, freeze=describe_freeze(view, None))
