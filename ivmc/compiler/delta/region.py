"""A region: Δ = f(new(R₁…Rₙ))|K − S|K, where S is the stored result and K is the keys that ΔR₁…ΔRₙ touch.

This is the keyed rule, for a whole tree f of joins and groupings. A row of the result can only change if one of the
input rows that it comes from has changed. Take the one that is nearest to the key: the rows between the two are
unchanged, so the new contents lead from it to the key.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from ivmc.compiler.delta.probe import Probe
from ivmc.compiler.delta.rule import Description, Show, StatefulRule
from ivmc.compiler.delta.zset import ZSet, union
from ivmc.compiler.ir import graph
from ivmc.compiler.ir.nodes import Join, Keyed, LeftJoin, Node, Region, Touched
from ivmc.compiler.ir.properties import Equality, never_null
from ivmc.compiler.ir.scalars import Column


class RegionRule(StatefulRule[Region]):
    @property
    def lookup_keys(self) -> tuple[Column, ...]:
        return (self.node.key,)

    @cached_property
    def _inputs(self) -> dict[Node, Node]:
        return dict(zip(self.node.leaves, self.node.inputs, strict=True))

    @cached_property
    def _body(self) -> Node:
        """Connect the body to the inputs, which passes may have rewritten since it was made."""

        def connected(node: Node) -> Node:
            return self._inputs.get(node) or graph.with_inputs(node, map(connected, node.inputs))

        return connected(self.node.body)

    def compute(self) -> ZSet:
        return self.step.contents(self._body).expand().select(self.node.columns)

    def delta(self) -> ZSet:
        step, node, column = self.step, self.node, self.node.key.twin("touched_")
        keys = self._keys(node.touched, column).distinct()
        keys = step.materialize(keys, "touched", "Region: the keys that the changes touch")
        probe = Probe(keys, (Equality(column, node.key, not never_null(node.key, node)),))
        new = step.matching(self._body, probe).expand().select(node.columns)
        new = step.materialize(new, "recomputed", "Region: recompute their rows")
        old = step.take(node, probe, "stored", "Region: take their rows out of the state")
        assert old, "regions are only planned for a backend that can take rows"
        step.put_back(node, new, "Region: store the new ones")
        return step.consolidated(union(new, old.negate()), "delta", "Region: the difference")

    def _keys(self, touched: Iterable[Touched], column: Column, is_net: bool = False) -> ZSet:
        """Select the keys. Those that are searched for come from net changes, since each may lead to many rows."""
        terms = []
        for leaf, value, by, among in touched:
            node = self._inputs[leaf]
            if by is None:
                rows = self.step.delta(node).consolidate() if is_net else self.step.delta(node)
            else:
                found = Column("found", "")
                keys = self._keys(among, found, is_net=True)
                rows = self.step.matching(node, Probe(keys, (Equality(found, by, null_safe=False),)))
            terms.append(rows.project({column: value}).unweighted())
        return union(*terms)

    def describe(self, show: Show) -> Description:
        own = [node for node in graph.nodes(self._body) if not any(node in graph.nodes(i) for i in self.node.inputs)]
        joins = sum(len(node.inputs) - 1 for node in own if isinstance(node, Join | LeftJoin))
        groupings = sum(isinstance(node, Keyed) for node in own)
        title = f"Region of {joins} join{'s' * (joins != 1)} and {groupings} grouping{'s' * (groupings != 1)}"
        return Description(title, "recomputes the rows of the touched keys", "keyed", [f"key: {show([self.node.key])}"])
