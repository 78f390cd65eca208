"""Moves the boundary of a frozen view on Spark, around the work that brings its open rows up to date."""

from __future__ import annotations

from ivmc.backends.spark.compiler import Circuit, FrozenCircuit
from ivmc.backends.spark.executor import Executor
from ivmc.backends.spark.frozen_table import FrozenTable
from ivmc.backends.spark.records import StoredState
from ivmc.compiler.delta.zset import WEIGHT, Table, union
from ivmc.compiler.ir.boundary import purge_variables, variables
from ivmc.compiler.ir.scalars import FALSE, substitute
from ivmc.compiler.plan.statements import Append, Create
from ivmc.runtime.frozen import FreezeCounts


class Freezer:
    def __init__(
        self, executor: Executor, circuit: Circuit, frozen: FrozenCircuit, table: FrozenTable, state: StoredState
    ) -> None:
        self._executor, self._result, self._state, self._table = executor, circuit.result, state, table
        self._frozen, self._freezing = frozen, frozen.freezing
        self._target = table.transition.target()
        self._is_moving = False
        self.counts = FreezeCounts()
        self._notes = state["frozen"]["oldest"] if "frozen" in state else {}
        executor.set_variables(self._notes)

    def begin(self) -> None:
        """Set aside the rows that the boundary is going to pass, for a view whose definition is as it was."""
        self._is_moving = self._target["boundary"] != self._state["frozen"]["boundary"]
        self._executor.set_variables(variables("next_boundary", self._target["boundary"]))
        if self._is_moving and self._table.intact_files(self._result.path[-1]):
            self._set_aside(self._freezing.before)

    def _set_aside(self, table: Table) -> None:
        self._executor.bind(self._result)
        self._executor.run(self._freezing.set_aside(table, self._result.read()))

    def read_logs(self) -> int:
        """Look at the changes to the frozen range, and for a purge beyond it. Return the rows that have left it."""
        found = [row for query in self._frozen.count_changes for row in self._executor.collect_summary(query.rows)]
        self.counts.take_changes(next(iter(found), None), bool(self._frozen.find_purge))
        for action in self._frozen.find_purge if self._is_moving else ():
            self._executor.run(action)
        return self.counts.purged

    def finish(self, has_state: bool) -> None:
        if self._is_moving:
            self._move(has_state)
        if self.counts.outdates_notes:
            self._executor.set_variables(variables("next_boundary", self._target["boundary"]))
            found = (self._executor.collect_summary(query.rows) for query in self._frozen.note_oldest)
            self._notes = dict(row for rows in found for row in rows)
        self._state["frozen"] = {**self._state["frozen"], "oldest": self._notes}

    def _move(self, has_state: bool) -> None:
        executor, freezing, counts = self._executor, self._freezing, self.counts
        self._set_aside(freezing.after)
        self._find_kept()
        counts.frozen = executor.add_rows("Freeze: keep those rows", self._frozen.table, freezing.newly_frozen())
        if counts.kept:
            purpose = "Freeze: put back the rows that a purge has overtaken"
            correction = Table.scratch("freezing_correction", (*self._result.columns, WEIGHT))
            executor.run(Create(purpose, correction, freezing.correction()))
            executor.run(Append(purpose, self._result, correction.read()))
        for state, freeze in self._frozen.states.items() if has_state else ():
            executor.keep_only("Freeze: delete their state", state, freeze.in_variables("next_boundary").is_open)
        executor.check_files()
        self._state["frozen"] = {**self._target, "rows": self._state["frozen"]["rows"] + counts.frozen}

    def _find_kept(self) -> None:
        executor = self._executor
        ages = [age for feed in executor.feeds.values() if (age := feed.purged_age())]
        executor.set_variables(purge_variables([*ages, *self._table.purged_ages()], self.counts.suspects))
        by_notes = self._frozen.find_purge_by_notes if self._notes and not self.counts.has_changes else []
        for action in [*by_notes, *self._freezing.find_kept()] if executor.rows_in(self._freezing.before) else ():
            executor.run(action)
        self.counts.kept = executor.rows_in(self._freezing.kept)

    def fill(self) -> None:
        """Carry the frozen rows over, and add those that the query has between the old boundary and the new one."""
        executor, freezing, transition, frozen = self._executor, self._freezing, self._table.transition, self._frozen
        own = dict(zip(self._result.columns, frozen.view.columns, strict=True))
        stays, becomes = (
            substitute(one, {named: c for c, named in own.items()}) for one in transition.conditions(self._target)
        )
        if files := self._table.intact_files(self._result.path[-1]):
            old = transition.converted(executor.read_files("old rows", transition.old, files)).project(own)
            executor.run(Create("Freeze: the rows to freeze, before the build", freezing.before, old.where(becomes)))
        query = executor.plain_query(frozen.shared, frozen.query).where(becomes)
        executor.run(Create("Freeze: the query's rows", freezing.after, query))
        self.counts.suspects = transition.suspects
        self._find_kept()
        arrived = Table.scratch("freezing_arrived", self._result.columns)
        executor.run(Create("Freeze: those to keep", arrived, freezing.newly_frozen()))
        self.counts.frozen = executor.rows_in(arrived)
        files, condition = self._table.old_rows() or ([], FALSE)
        carried = transition.converted(executor.read_files("old frozen rows", transition.old, files).where(condition))
        executor.overwrite("Freeze: store them", frozen.table, union(carried.project(own).where(stays), arrived.read()))
        executor.check_files()
        self._state["frozen"] = {**self._target, "rows": executor.rows_in(frozen.table)}
        executor.set_variables(variables("boundary", self._target["boundary"]))
