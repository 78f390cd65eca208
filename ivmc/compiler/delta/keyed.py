"""A keyed operator: Δ = f(new(R)|K) − S|K, where S is the stored result and K is the keys of ΔR.

The operator works on one group or partition at a time, so only the touched keys can change, and those are recomputed.
This serves every such operator that has no algebraic rule.
"""

from __future__ import annotations

from typing import TypeVar

from ivmc.compiler.delta.probe import Probe
from ivmc.compiler.delta.rule import Description, GroupwiseRule, Show
from ivmc.compiler.delta.zset import ZSet, union
from ivmc.compiler.ir.nodes import CountedGroupBy, GroupBy, Window
from ivmc.compiler.ir.scalars import keep

K = TypeVar("K", GroupBy, CountedGroupBy, Window)


class KeyedRule(GroupwiseRule[K]):
    name: str

    def delta(self) -> ZSet:
        step, node = self.step, self.node
        changes = step.delta(node.input).consolidate().select(node.keys)
        touched = step.materialize(changes.distinct(), "touched", f"{self.name}: the keys that the changes touch")
        probe = Probe.sharing(touched, node.input, node.keys, node.input)
        new, old = self.evaluate(step.matching(node.input, probe)), step.matching(node, probe)
        if not probe:
            new, old = new.if_any(touched), old.if_any(touched)
        return self.store(union(new, old.negate()), self.name, "recompute them, less what was stored")

    def _describe(self, title: str, show: Show) -> Description:
        if not self.node.keys:
            return Description(title, "has no key to narrow by, so it rereads its whole input", "rescan")
        return Description(title, f"recomputes the touched {self.noun}", "keyed", [f"key: {show(self.node.keys)}"])


class GroupByRule(KeyedRule[GroupBy]):
    name, noun = "Aggregate", "groups"

    def evaluate(self, rows: ZSet) -> ZSet:
        return rows.expand().group(self.node.keys, {**keep(self.node.keys), **self.node.measures})

    def describe(self, show: Show) -> Description:
        return self._describe(f"Aggregate {show(self.node.measures.values())}", show)


class WindowRule(KeyedRule[Window]):
    name, noun = "Window", "partitions"

    def evaluate(self, rows: ZSet) -> ZSet:
        return rows.expand().window(self.node.calls, *self.node.qualify)

    def describe(self, show: Show) -> Description:
        qualify = f" qualify {show(self.node.qualify)}" if self.node.qualify else ""
        return self._describe(f"Window {show(self.node.calls.values())}{qualify}", show)
