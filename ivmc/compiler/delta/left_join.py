"""A left join: Δ = ΔL ⟕ new(R) + old(L) ⋈ ΔR − pad(old(L) ⋈ ΔW).

The witness W has one row for each left row that has a match, so L ⟕ R = L ⋈ R + pad(L − L ⋈ W). Both of those joins are
bilinear, which gives the equation. Semi, anti, mark and full joins are lowered to this.
"""

from __future__ import annotations

from collections.abc import Iterator

from ivmc.compiler.delta.join import NO_EQUALITY
from ivmc.compiler.delta.probe import Probe
from ivmc.compiler.delta.rule import Description, Rule, Show, title
from ivmc.compiler.delta.zset import ZSet, union
from ivmc.compiler.ir.effects import is_null_with
from ivmc.compiler.ir.nodes import Join, LeftJoin, Node, Project
from ivmc.compiler.ir.properties import equalities, is_unique
from ivmc.compiler.ir.scalars import all_of, is_null, keep, null_as, reads_only


class LeftJoinRule(Rule[LeftJoin]):
    def delta(self) -> ZSet:
        return union(*self._left_terms(), *self._right_terms()).with_phantoms()

    def _left_terms(self) -> Iterator[ZSet]:
        step, (left, right, *witness) = self.step, self.node.inputs
        if not step.varies(left):
            return
        changes = step.join_delta(left)
        if not self.node.residual:
            yield self._extend(changes, left)
            return
        # A residual witness covers only the left rows that exist, so the padding must follow it and not R.
        conditions, witnessed = self.node.conditions, self.node.witnessed
        yield changes.join(step.join_side(right, Probe.joining(changes, right, conditions, left)), conditions)
        matched = step.join_side(witness[0], Probe.joining(changes, witness[0], witnessed, left))
        yield self._pad(changes.anti_join(matched, witnessed))

    def _right_terms(self) -> Iterator[ZSet]:
        step, (left, right, *witness) = self.step, self.node.inputs
        conditions = self.node.conditions
        purpose = f"Left join: old {title(left)} ⋈ Δ{title(right)}"
        affected = None
        if step.varies(right):
            changes = step.join_delta(right)
            probe = Probe.joining(changes, left, conditions, right)
            affected = step.join_side(left, probe, old=True)
            if not witness:
                pairs = step.materialize(changes.join(affected, conditions), "pairs", purpose)
                yield from (pairs, self._pad(pairs).negate())
                return
            if probe and not self.node.residual:  # the witness changes only at these keys, so look them up once
                affected = step.materialize(probe.exactly(affected), "affected", purpose)
            yield changes.join(affected, conditions)
        if witness and step.varies(witness[0]):
            flips = step.net_delta(witness[0])
            if affected is None or self.node.residual:
                affected = step.join_side(left, Probe.joining(flips, left, self.node.witnessed, witness[0]), old=True)
            yield self._pad(flips.join(affected, self.node.witnessed)).negate()

    def contents(self, probe: Probe | None) -> ZSet:
        step, (left, right, *_) = self.step, self.node.inputs
        if on_left := probe and probe.onto(left.columns):
            return self._by_left(on_left)
        whole = step.contents(left).left_join(step.contents(right), self.node.conditions)
        on_right = probe and probe.onto(right.columns)
        strict = [m for m in (on_right.matches if on_right else ()) if is_null_with(m.right, right.columns)]
        if not probe or not strict:
            return whole
        # A key that is not NULL can only be found in a row that has a match.
        match = strict[0]
        found = Probe(probe.keys, (match._replace(null_safe=False),))
        matched = step.matching(Join((left, right), self.node.conditions), found)
        if not match.null_safe:
            return matched
        nulls = step.materialize(probe.keys.where(is_null(match.left)), "nulls", "Left join: is a key NULL?")
        return union(matched, whole.where(is_null(match.right)).if_any(nulls))

    def _by_left(self, probe: Probe) -> ZSet:
        """Look up the left rows, then their matches. A chain of joins to one table takes all its keys from that."""
        step, chain, first = self.step, [self.node], self.node.input
        while isinstance(below := _below_selections(first), LeftJoin) and probe.onto(below.input.columns) == probe:
            chain.insert(0, below)
            first = below.input
        rows = keys = step.reusable(step.matching(first, probe), "left", f"Left join: matching {title(first)}")
        for join in chain:
            right, rows = join.inputs[1], rows.select(join.input.columns)
            if not all(reads_only(match.left, keys.columns) for match in equalities(join.conditions, right.columns)):
                rows = keys = step.reusable(rows, "left", f"Left join: matching {title(join.input)}")
            rows = rows.left_join(step.join_side(right, Probe.joining(keys, right, join.conditions)), join.conditions)
        return rows

    def _extend(self, rows: ZSet, changed: Node) -> ZSet:
        right, conditions = self.node.inputs[1], self.node.conditions
        return rows.left_join(self.step.join_side(right, Probe.joining(rows, right, conditions, changed)), conditions)

    def _pad(self, rows: ZSet) -> ZSet:
        left, right, *_ = self.node.inputs
        return rows.project({**keep(left.columns), **{column: null_as(column) for column in right.columns}})

    def describe(self, show: Show) -> Description:
        right = self.node.inputs[1]
        keyed = equalities(self.node.conditions, right.columns) or is_unique(right, ())
        witness = "the last input" if self.node.inputs[2:] else "it"
        rule = f"an inner join, plus padding where {witness} has no match"
        notes = [] if keyed else [NO_EQUALITY]
        return Description(f"Left join on {show([all_of(self.node.conditions)])}", rule, notes=notes)


def _below_selections(node: Node) -> Node:
    """Descend through the projections that only pick columns."""
    while isinstance(node, Project) and all(column is value for column, value in node.outputs.items()):
        node = node.input
    return node
