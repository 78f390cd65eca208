"""Brings one view up to date, in the way that the policy chooses."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ivmc.runtime import policy
from ivmc.runtime.backend import Maintenance, Reading, Transaction
from ivmc.runtime.failures import CannotStepError, TooCostlyError
from ivmc.runtime.policy import Action, Decision, Workload
from ivmc.runtime.records import RefreshMode, Run, changed_at, new_run, source_keys
from ivmc.runtime.reports import Timing
from ivmc.runtime.verdict import costliest
from ivmc.sources.base import UnknownChangesError

_MODES: dict[Action, RefreshMode] = {"skip": "skipped", "step": "incremental"}


def maintain(transaction: Transaction, key: str, mode: str, clock: Callable[[], float]) -> tuple[Run, Sequence[Timing]]:
    """Refresh a view and update its state. Return the record of the refresh, and the times of its statements."""
    start = clock()
    if repair := transaction.rebuilt.get(key):
        mode = "incremental"  # the view has just been built, so only a parent's step can have left it anything to do
    with transaction.maintenance(key, mode) as work:
        view, state = transaction.catalog.views[key], transaction.catalog.states[key]
        inputs = [transaction.input(key, source) for source in source_keys(view)]
        # A frozen view's sources are captured even while it is parked, so that time is no reason to park it.
        unavoidable = work.capture_seconds if "frozen" in state else 0
        load = _workload(work, inputs)._replace(capture_seconds=work.capture_seconds - unavoidable)
        try:
            work.check()
            load = _with_changes(load, inputs, work)
            decision = policy.decide(view, state, load, mode, clock())
            if repair and decision.action == "recompute" and not view["parents"]:
                decision = Decision("skip", "")
            if decision.action == "step" and not work.step(decision.deadline):
                decision = Decision("skip", "nothing that it reads changed")
        except (UnknownChangesError, CannotStepError) as error:
            load = load._replace(obstacle=str(error), is_too_costly=isinstance(error, TooCostlyError))
            decision = policy.decide(view, state, load, mode, clock())
        query_seconds = _replace_rows(work, decision.action)
        outcome = work.finish()
    seconds = clock() - start + work.capture_seconds
    counts = outcome.rows_added, outcome.rows_removed
    reported_mode = _MODES.get(decision.action, "full")
    run = repair or new_run(reported_mode, decision.reason, seconds, *counts, work.capture_seconds)
    run["reason"] = "; ".join([run["reason"], *outcome.notes])
    if decision.action == "step" and not repair:
        run["costliest"] = costliest(work.capture_shares, outcome.profile)
    costs = policy.learn(state, load, mode, decision.action, seconds - unavoidable, query_seconds)
    may_differ = any(counts) or repair or mode == "full" or (outcome.has_hidden_order and decision.action != "skip")
    state["changed_at"] = run["at"] if may_differ else changed_at(state)
    state.update({"last": run, "parked": decision.parked, "costs": costs})
    return run, [*outcome.capture_profile, *outcome.profile]


def _workload(work: Maintenance, inputs: Sequence[Reading]) -> Workload:
    rows = sum(source.rows for source, _ in inputs if source.is_data)
    return Workload(
        source_rows=rows,
        capture_seconds=work.capture_seconds,
        negligible_seconds=work.negligible_seconds(rows),
        can_rebuild=work.can_rebuild,
        can_recompute=work.can_recompute,
    )


def _with_changes(load: Workload, inputs: Sequence[Reading], work: Maintenance) -> Workload:
    changes = [(source, source.changes(position)) for source, position in inputs]
    if any(found.rows is None for _, found in changes):
        raise UnknownChangesError("the changes to its sources were not captured")
    rows = sum(found.rows or 0 for source, found in changes if source.is_data)
    purged = work.purged_rows()
    is_only_purge = purged > 0 and purged == rows
    has_changes = any(found.parts for source, found in changes if not (source.is_data and is_only_purge))
    return load._replace(has_changes=has_changes, changed_rows=rows - purged)


def _replace_rows(work: Maintenance, action: Action) -> float | None:
    """Carry out any action but a step. Return the seconds of the plain query, if that ran."""
    if action == "rebuild":
        work.rebuild()
    if action == "park":
        work.drop_state()
    return work.recompute() if action in ("park", "recompute") else None
