"""Builds one compiled view in the place of any earlier one, and keeps its readers' logs whole."""

from __future__ import annotations

import logging
import time

import duckdb

from ivmc.backends.duckdb.capture.log import log_of
from ivmc.backends.duckdb.capture.planning import view_capture
from ivmc.backends.duckdb.deploy import first_build
from ivmc.backends.duckdb.deploy.compiler import Compiled
from ivmc.backends.duckdb.deploy.exposure import exposure, hide
from ivmc.backends.duckdb.deploy.frozen_table import FrozenTable
from ivmc.backends.duckdb.failures import StatementError
from ivmc.backends.duckdb.freezer import at_boundary, share_boundary
from ivmc.backends.duckdb.logs import Logs
from ivmc.backends.duckdb.records import StoredView, new_state, rows_table
from ivmc.backends.duckdb.runner import Runner
from ivmc.runtime.records import Run, new_costs, new_run, path_of, source_keys
from ivmc.sql.catalog import view_comments
from ivmc.sql.quoting import identifier, own

_ASIDE = "temp._ivmc_old_log"


def open_log(logs: Logs, view: StoredView) -> None:
    """Make sure that a view logs its changes, for a reader that starts at this step."""
    catalog, key = logs.catalog, view["key"]
    if key not in catalog.sources or not catalog.objects.has_own(catalog.capture(key).log.name):
        catalog.put_source(view_capture(view["output"]["source"], view["output"]["fields"]))
        logs.executor.run(catalog.capture(key).log.create())
        catalog.reload_objects()
    logs.survey_later(key)


def build(logs: Logs, done: Compiled, table: FrozenTable, reason: str, children_can_step: bool) -> tuple[Run, bool]:
    """Build a view. Return the record of that, and whether its rows agree with the plain query's."""
    logging.getLogger("ivmc").info("building %s", done.view["label"])
    try:
        frozen, counts = table.fill(logs, done)
    except duckdb.Error as error:
        raise StatementError(done.view, "query", error) from error
    with at_boundary(logs.catalog, frozen):
        built = _build(logs, done, "; ".join([reason, *counts.notes()]), children_can_step)
    if frozen:
        logs.catalog.states[done.view["key"]]["frozen"] = frozen
        share_boundary(logs.catalog, done.view, frozen)
    return built


def _build(logs: Logs, done: Compiled, reason: str, children_can_step: bool) -> tuple[Run, bool]:
    catalog, view, key = logs.catalog, done.view, done.view["key"]
    old = catalog.views.get(key)
    comments = view_comments(catalog.session, path_of(old)) if old and catalog.is_exposed(old) else {}
    has_rows = old is not None and catalog.objects.has_own(rows_table(view)) and old["columns"] == view["columns"]
    has_rows = has_rows and (key not in catalog.sources or catalog.objects.has_own(log_of(key)))
    is_same = has_rows and old is not None and old["output"]["fields"] == view["output"]["fields"]
    if old:
        hide(catalog, old)
        catalog.drop_state(old)
    moves_log = key in catalog.sources and catalog.has_consumers(key) and has_rows and not is_same
    if old and moves_log:
        _set_log_aside(logs, old)
    elif key in catalog.sources and not is_same:
        catalog.remove_source(key)
        catalog.invalidate_consumers(key)  # changes to the old columns cannot be continued in the new ones
    elif key in catalog.sources:  # the log stays, but an earlier release may have printed its SQL
        catalog.put_source(view_capture(view["output"]["source"], view["output"]["fields"]))
    budget = first_build.budget(logs, done)
    work = Runner(logs, view, "if it pays" if children_can_step else "never")
    seconds = work.rebuild(done.code, has_rows=is_same, interrupt_at=time.perf_counter() + budget)
    if work.has_lost_delta and children_can_step:
        logs.invalidate(key, f"{view['label']} was rebuilt")
    if moves_log:
        _continue_log(logs, view)
    logs.executor.run_all(exposure(view, done.code, catalog.session.full_path(path_of(view)), comments))
    run = new_run("full", reason, work.seconds, *work.counts)
    catalog.put_view(view, done.code)
    catalog.reload_objects()
    rows = sum(view["planned_rows"].values())
    cost = seconds + sum(logs.seconds[source] for source in source_keys(view))
    state = catalog.states[key] = new_state(catalog.step, run, new_costs(seconds, rows, cost))
    checked = first_build.check(logs, done, seconds)
    state["costs"]["query_seconds"] = checked.query_seconds
    for source in source_keys(view):  # deleted rows that DuckDB still counts must not look like growth
        view["planned_rows"][source] = max(view["planned_rows"][source], logs.size(source))
    return run, checked.is_right


def _set_log_aside(logs: Logs, old: StoredView) -> None:
    """Save the log of a view that keeps its columns, but stores them under other names or with other sort keys.

    Every old row is retracted and every new one added. A consumer's read consolidates these, and sees what differs.
    """
    names, log = _stored_names(old), logs.catalog.capture(old["key"]).log.table
    logs.session.run(
        f"""CREATE TEMP TABLE {_ASIDE} AS SELECT {names}, _weight, _step FROM {log}
        UNION ALL SELECT {names}, -1, NULL FROM {own(rows_table(old))}"""
    )


def _continue_log(logs: Logs, view: StoredView) -> None:
    logs.catalog.put_source(view_capture(view["output"]["source"], view["output"]["fields"]))
    names, log = _stored_names(view), logs.catalog.capture(view["key"]).log
    logs.executor.run(log.create())
    into = f"INSERT INTO {log.table} ({names}, _weight, _step)"
    logs.session.run(f"{into} FROM {_ASIDE}; DROP TABLE {_ASIDE}")
    logs.session.run(f"{into} SELECT {names}, 1, NULL FROM {own(rows_table(view))}")
    logs.survey_later(view["key"])


def _stored_names(view: StoredView) -> str:
    return ", ".join(identifier(field["name"]) for field in view["output"]["fields"][: len(view["columns"])])
