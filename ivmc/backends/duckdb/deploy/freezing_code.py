"""Prints the statements that move a frozen view's boundary."""

from __future__ import annotations

from collections.abc import Sequence

from ivmc.backends.duckdb.capture.reading import CapturedSources
from ivmc.backends.duckdb.deploy.delta_code import print_delta
from ivmc.backends.duckdb.records import FreezingCode, frozen_table
from ivmc.compiler.delta.zset import HANDLE, WEIGHT, Table, ZSet
from ivmc.compiler.ir.freeze import Freeze
from ivmc.compiler.ir.scalars import Column, keep, null_as
from ivmc.compiler.plan.freezing import Freezing
from ivmc.compiler.plan.oldest_rows import find_purge_by_notes, note_oldest
from ivmc.compiler.plan.open_range import OpenPlan
from ivmc.compiler.plan.statements import Append, ApplyDelta, Create, Remove
from ivmc.compiler.plan.view import PhysicalPlan
from ivmc.project.frozen_rows import ViewFreeze
from ivmc.sql.binding.freeze import as_sql, by_position
from ivmc.sql.printing.live import Live
from ivmc.sql.printing.statements import Writer
from ivmc.sql.quoting import SCHEMA


def stored_frozen(key: str, view: ViewFreeze, columns: Sequence[Column]) -> Table:
    """Return the table of frozen rows, whose columns have the view's names and stand for the first of these."""
    names = {column: named.name for column, named in zip(columns, view.columns, strict=False)}
    return Table((SCHEMA, frozen_table(key)), tuple(names), names)


def with_sort_keys(frozen: Table, columns: Sequence[Column]) -> ZSet:
    """Read the frozen rows with all the columns of the view's table. Hidden sort keys are not frozen."""
    return frozen.read().project({**{column: null_as(column) for column in columns}, **keep(frozen.columns)})


def is_open_sql(view: ViewFreeze) -> str:
    return as_sql(view.freeze.in_variables("boundary").is_open, by_position(view.columns))


def print_freezing(
    key: str, view: ViewFreeze, plan: PhysicalPlan, opened: OpenPlan | None, writer: Writer
) -> FreezingCode:
    result, sources = plan.result, CapturedSources()
    freezing, rows = Freezing(key, view.on(result.columns), result.columns), result.table.read()
    frozen = stored_frozen(key, view, result.columns)
    correction = Table.scratch(f"{key}_freezing_correction", (*result.columns, WEIGHT))
    changes, purpose = correction.read(), "Freeze: put back the rows that a purge has overtaken"
    put_back = ApplyDelta(
        purpose, result.table, changes.positive(), changes.negative(), result.table.read(HANDLE), True
    )
    restore = result.delta([Create(purpose, correction, freezing.correction()), put_back], changes)
    newly_frozen = Append("Freeze: keep those rows", frozen, freezing.newly_frozen().select(frozen.columns))
    stateful = opened.stateful.items() if opened else ()
    return FreezingCode(
        boundary=view.boundary_query,
        is_open=is_open_sql(view),
        is_fenced=view.parses_text,
        before=writer.statements([freezing.set_aside(freezing.before, rows)])[0],
        count_changes=writer.statements(freezing.count_changes(opened, sources) if opened else ()),
        find_purge=writer.statements(freezing.find_purge(opened, sources) if opened else ()),
        note_oldest=writer.statements(note_oldest(view.confined, Live(), is_captured=opened is not None)),
        find_purge_by_notes=writer.statements(find_purge_by_notes(view.confined, Live())),
        find_kept=writer.statements([freezing.set_aside(freezing.after, rows), *freezing.find_kept()]),
        freeze=writer.statements([newly_frozen])[0],
        restore=print_delta(writer, restore),
        trim=writer.statements(_trim(plan.states[node], freeze) for node, freeze in stateful),
    )


def _trim(state: Table, freeze: Freeze) -> Remove:
    passed = state.read(HANDLE).where(freeze.in_variables("next_boundary").is_frozen)
    return Remove("Freeze: delete their state", state, passed.select([HANDLE]))
