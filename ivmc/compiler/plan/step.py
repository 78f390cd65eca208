"""Plans one step of a view's circuit. Rules say what they need, and this decides on the statements that provide it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ivmc.compiler.delta.probe import Probe
from ivmc.compiler.delta.rule import Neighbourhood, Rule, Sources, StatefulRule, title
from ivmc.compiler.delta.rules import RULES
from ivmc.compiler.delta.zset import HANDLE, SkipCondition, Table, ZSet, either, union
from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.identity import is_simple_column, spelling
from ivmc.compiler.ir.nodes import Aggregate, Arrangement, Filter, Join, Node, Project, Recur, Region, Scan, Window
from ivmc.compiler.ir.properties import free_leaves, is_monotone, is_unique, never_null, sources
from ivmc.compiler.ir.scalars import ZERO, Column, Scalar, is_null, variable_value
from ivmc.compiler.plan import barriers, latest, neighbours
from ivmc.compiler.plan.arrangement import ArrangementRule, maintain_arrangement
from ivmc.compiler.plan.estimates import LARGE, Estimates
from ivmc.compiler.plan.joins import JoinPlan
from ivmc.compiler.plan.key_ranges import KeyRanges
from ivmc.compiler.plan.statements import Action, Append, ApplyDelta, Assign, Create, Remove, ReplaceGroups, Take

_RULES: dict[type[Node], type[Rule[Any]]] = {**RULES, Arrangement: ArrangementRule}

Placement = Callable[[Node, str, Sequence[Column]], Table]  # gives the state of a node a table, named after a noun


class Planner:
    """Implements the `Step` that rules see."""

    def __init__(
        self,
        root: Node,
        sources: Sources,
        estimates: Estimates,
        place: Placement,
        shared: Mapping[Node, Table],
        owner: str = "",
        may_take: bool = False,
    ) -> None:
        """`shared` has the arrangements that other statements maintain. `owner` prefixes temporary tables' names.

        If `may_take`, rows of a large state are deleted as they are looked up, which saves a pass and needs no MERGE.
        """
        self._may_take, self._taken = may_take, dict[Node, ZSet]()
        self.root, self.estimates, self._shared, self._owner = root, estimates, shared, owner
        self.bindings: dict[Recur, ZSet] = {}
        self.sources = sources
        self._rules: dict[Node, Rule[Any]] = {}
        # Inputs first. Inside a recursion nothing is stored.
        own = (self.rule(node) for node in graph.nodes(root) if node not in shared and not free_leaves(node))
        self.stateful = [rule for rule in own if isinstance(rule, StatefulRule)]
        self.tables = {**shared, **{r.node: place(r.node, r.noun, r.stored_columns) for r in self.stateful}}
        self._deltas: dict[Node, ZSet] = {}
        self._readers = graph.readers(root)
        self._key_ranges = KeyRanges(root, estimates)
        self._statements: list[Action] = []
        self._serial = 0
        self._is_stepping = False  # until a step is planned, state is freshly built and has no retractions

    def rule(self, node: Node) -> Rule[Any]:
        if node not in self._rules:  # a rule may ask about a node that it has built itself
            self._rules[node] = _RULES[type(node)](node, self)
        return self._rules[node]

    def plan_step(self) -> tuple[list[Action], ZSet | None]:
        """Return the step's statements and the root's delta. Inputs go first, so a rule finds their state updated."""
        self._is_stepping = True
        for rule in self.stateful:
            if self.varies(rule.node):
                self.delta(rule.node)
        return [*self._key_ranges.statements(self.sources.delta), *self._statements], self._deltas.get(self.root)

    # Deltas

    def varies(self, node: Node) -> bool:
        return bool(sources(node))

    def delta(self, node: Node) -> ZSet:
        if node not in self._deltas:
            rows = self._maintain_arrangement(node) if isinstance(node, Arrangement) else self.rule(node).delta()
            self._deltas[node] = rows.select(node.columns)
            if self._readers[node] > 1 and not self._deltas[node].is_table:
                self.net_delta(node)
        return self._deltas[node]

    def _maintain_arrangement(self, node: Arrangement) -> ZSet:
        changes = self._without_phantoms(node.input, is_selective=True)
        if node not in self._shared:
            for statement in maintain_arrangement(node, self.tables[node], changes, self):
                self._statements.append(statement)
        return changes

    def net_delta(self, node: Node) -> ZSet:
        self._deltas[node] = self.consolidated(self.delta(node), "delta", f"Δ{title(node)}, consolidated")
        return self._deltas[node]

    def join_delta(self, node: Node, joined_by: Join | None = None) -> ZSet:
        rows = self.delta(node)
        if joined_by and rows.is_table and JoinPlan(joined_by, self, self.estimates).takes_raw_delta(node):
            return rows
        return self._without_phantoms(node)

    def _without_phantoms(self, node: Node, is_selective: bool = False) -> ZSet:
        """Return a delta without phantoms. A large table's log is consolidated only if something in it can cancel.

        If `is_selective`, the few rows that a filter leaves of the log are materialized either way.
        """
        rows, scan = self.delta(node), graph.below(node, Project, Filter, Arrangement)
        if not (rows.is_table and isinstance(scan, Scan) and self.estimates.is_large(scan)):
            return self.net_delta(node)
        if not rows.phantoms:
            return rows
        settled, purpose = rows.consolidate(), f"Δ{title(node)}, consolidated"
        settled = settled.needing([SkipCondition("retracts", scan.source["key"])])
        if is_selective:
            found = self.materialize(either(settled, rows), "delta", purpose)
        else:
            if overlap := self._key_ranges.overlap(scan):
                settled = settled.needing([overlap])
            settled = self.materialize(settled, "delta", purpose)
            found = either(settled, rows.needing([SkipCondition("skipped", settled.table_name)]))
        self._deltas[node] = replace(found, phantoms=False)
        return self._deltas[node]

    def input_delta(self, node: Node) -> ZSet:
        return barriers.without_harmful_phantoms(node, self.delta(node.input))

    def if_retracts(self, node: Node, rows: ZSet) -> ZSet:
        if not is_monotone(node):
            return rows
        return rows.needing(SkipCondition("retracts", key) for key in sorted(sources(node)))

    # Contents

    def contents(self, node: Node, probe: Probe | None = None) -> ZSet:
        rows = self.rule(node).contents(probe)
        if isinstance(node, Arrangement) and self._is_stepping:
            rows = rows.consolidate()
        return barriers.above_projection(node, probe, rows).select(node.columns)

    def matching(self, node: Node, probe: Probe | None) -> ZSet:
        rows = self.contents(node, probe)
        if not probe or (self._is_pushed_down(node, probe) and _reaches_a_table(node, probe.matches[0].right)):
            return rows
        return probe.exactly(rows)

    def arrives_in_order(self, node: Node, value: Scalar, keys: Sequence[Column]) -> bool:
        return latest.arrives_in_order(node, value, keys, self.estimates)

    def latest_rows(self, node: Node, value: Column, deleted: ZSet) -> ZSet:
        return latest.latest(node, value, deleted, self, self.estimates)

    def input_contents(self, node: Node, probe: Probe | None) -> ZSet:
        return barriers.below_filter(node, probe, self.contents(node.input, probe))

    def join_side(self, node: Node, probe: Probe | None, old: bool = False, signed: bool = False) -> ZSet:
        if signed and isinstance(node, Arrangement):  # the caller accepts retractions, so they are not consolidated
            explicit = None if self._is_pushed_down(node, probe) else probe
            new = self.look_up(node, self.state(node), explicit).with_phantoms()
        else:
            new = self.contents(node, None if self._is_pushed_down(node, probe) and _is_one_table(node) else probe)
        # old = new − Δ. The caller has already made the delta cheap to read.
        return union(new, self.delta(node).negate()).with_phantoms() if old and self.varies(node) else new

    def join_term(self, join: Join, start: Node, rows: ZSet, old: Collection[Node] | None = None) -> ZSet:
        return JoinPlan(join, self, self.estimates).term(start, rows, old)

    def join_contents(self, join: Join, probe: Probe | None) -> ZSet:
        return JoinPlan(join, self, self.estimates).contents(probe)

    def look_up(self, node: Node, rows: ZSet, probe: Probe | None) -> ZSet:
        if not probe:
            return rows
        key = self.estimates.best_key(node, [match.right for match in probe.matches])
        if not isinstance(key, Column) or types.is_nested(key.type):
            return probe.exactly(rows)
        match = next(match for match in probe.matches if match.right == key)
        found = rows.within(key, probe.keys, match.left, self._key_ranges.variable(node, probe, key))
        if len(probe.matches) > 1 and self.estimates.is_large(node):
            found = found.barrier()  # otherwise the join comes first, and compares every row with each key's bounds
        # NULL keys get their own term, because an OR of the two conditions would skip no block of the table.
        return union(found, rows.where(is_null(key))) if match.null_safe and not never_null(key, node) else found

    def _is_pushed_down(self, node: Node, probe: Probe | None) -> bool:
        """Tell whether the engine itself pushes a join's keys down to the scan, as it does for one plain equality."""
        if not probe or len(probe.matches) > 1 or probe.matches[0].null_safe:
            return False
        return not self._key_ranges.variable(node, probe, probe.matches[0].right)

    # State

    def state(self, node: Node, with_handles: bool = False) -> ZSet:
        return self.tables[node].read(HANDLE) if with_handles else self.tables[node].read()

    def apply(self, node: Node, changes: ZSet, purpose: str, among: ZSet | None = None) -> None:
        rule, removed = self.rule(node), self.if_retracts(node, changes.negative())
        assert isinstance(rule, StatefulRule)
        if taken := self._taken.get(node):
            remaining = union(taken.select(changes.columns), changes).consolidate()
            self._statements.append(Append(purpose, self.tables[node], remaining.expand()))
            return
        probe = Probe.sharing(removed, node, rule.lookup_keys or rule.stored_columns, node)
        candidates = among or self.look_up(node, self.state(node, with_handles=True), probe)
        has_duplicates = not is_unique(node, node.columns)
        action = ApplyDelta(purpose, self.tables[node], changes.positive(), removed, candidates, has_duplicates)
        self._statements.append(action)

    def take(self, node: Node, probe: Probe | None, name: str, purpose: str) -> ZSet | None:
        key = probe and self.estimates.best_key(node, [match.right for match in probe.matches])
        is_large = self.estimates.is_large(node) and self.estimates.rows(node) >= LARGE
        if not (probe and isinstance(key, Column) and is_simple_column(key) and self._may_take):
            return None
        if not is_large and not isinstance(node, Region):
            return None
        match, rows = next(match for match in probe.matches if match.right == key), self.state(node)
        keys, conditions = probe.join_terms()
        searches = [rows.within(key, probe.keys, match.left, ranges := self._key_ranges.variable(node, probe, key))]
        if len(probe.matches) > 1 or ranges:
            searches = [searches[0].having_match(keys, conditions)]
        if match.null_safe and not never_null(key, node):
            searches.append(rows.where(is_null(key)).having_match(keys, conditions))
        table = Table.scratch(self.unique_name(name), rows.columns)
        self._statements.append(Take(purpose, table, self.tables[node], searches))
        self._taken[node] = table.read()
        return table.read()

    def put_back(self, node: Node, rows: ZSet, purpose: str) -> None:
        self._statements.append(Append(purpose, self.tables[node], rows))

    def rows_near(self, node: Window, changes: ZSet, neighbourhood: Neighbourhood) -> ZSet:
        return neighbours.near(node, changes, neighbourhood, self, self.estimates)

    def replace_rows(self, node: Node, handles: ZSet, rows: ZSet, purpose: str) -> None:
        self._statements += [Remove(purpose, self.tables[node], handles), Append("", self.tables[node], rows)]

    def stored_groups(self, node: Aggregate, changes: ZSet) -> tuple[ZSet, ZSet]:
        stored, estimates = self.state(node, with_handles=True), self.estimates
        are_few = estimates.is_large(node) and estimates.distinct(node.input, node.keys) < LARGE
        if not node.keys or are_few:  # reading all groups costs less than one more statement
            return changes, stored
        changes = self.materialize(changes, "partial", "Aggregate: sum the changes by group")
        probe = Probe.sharing(changes, node, node.keys, node.input)
        if taken := self.take(node, probe, "stored", "Aggregate: take those groups out of the state"):
            return changes, taken.extend({HANDLE: ZERO})
        return changes, self.look_up(node, stored, probe)

    def replace_groups(
        self, node: Aggregate, groups: ZSet, old: Mapping[Column, Column], count: Column, alive: Scalar
    ) -> None:
        is_large = self.estimates.is_large(node) and self.estimates.rows(node) >= LARGE
        has_spellings = any(map(spelling, node.columns))
        purpose = "Aggregate: merge the groups into the state"
        action = ReplaceGroups(purpose, self.tables[node], groups, node.keys, count, alive, is_large, has_spellings)
        self._statements.append(replace(action, are_taken=node in self._taken))

    # Temporary tables

    def unique_name(self, noun: str) -> str:
        self._serial += 1
        return f"{self._owner}{self._serial}_{noun}"

    def materialize(self, rows: ZSet, name: str, purpose: str) -> ZSet:
        table = Table.scratch(self.unique_name(name), rows.values)
        self._statements.append(Create(purpose, table, rows))
        return replace(table.read(), net=rows.net, phantoms=rows.phantoms)

    def constant(self, value: ZSet, name: str, purpose: str) -> Scalar:
        variable = f"_ivmc_{self.unique_name(name)}"
        self._statements.append(Assign(purpose, variable, value))
        return variable_value(variable)

    def reusable(self, rows: ZSet, name: str, purpose: str) -> ZSet:
        return rows if rows.is_table else self.materialize(rows, name, purpose)

    def consolidated(self, rows: ZSet, name: str, purpose: str) -> ZSet:
        return self.reusable(rows.consolidate(), name, purpose)


def _is_one_table(node: Node) -> bool:
    node = graph.below(node, Project)
    return isinstance(node, Scan) or (node.stateful and not isinstance(node, Arrangement))


def _reaches_a_table(node: Node, key: Scalar) -> bool:
    """Tell whether a probe for this key is passed all the way down to a table."""
    if not isinstance(key, Column) or free_leaves(node):
        return False
    if isinstance(node, Project | Filter):
        return _reaches_a_table(node.input, node.outputs[key] if isinstance(node, Project) else key)
    return isinstance(node, Scan) or node.stateful
