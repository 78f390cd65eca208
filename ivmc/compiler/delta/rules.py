"""Maps each kind of node to its delta rule."""

from __future__ import annotations

from typing import Any

from ivmc.compiler.delta.aggregate import AggregateRule
from ivmc.compiler.delta.asof_join import AsofJoinRule, KeyedAsofJoinRule
from ivmc.compiler.delta.counted import CountedGroupByRule
from ivmc.compiler.delta.fixpoint import FixpointRule
from ivmc.compiler.delta.join import JoinRule
from ivmc.compiler.delta.keyed import GroupByRule, WindowRule
from ivmc.compiler.delta.leaves import RecurRule, ScanRule, ValuesRule
from ivmc.compiler.delta.left_join import LeftJoinRule
from ivmc.compiler.delta.linear import LinearRule, UnionRule
from ivmc.compiler.delta.ordered_window import OrderedWindowRule
from ivmc.compiler.delta.region import RegionRule
from ivmc.compiler.delta.remember import RememberRule
from ivmc.compiler.delta.rule import Rule
from ivmc.compiler.delta.store import RerunRule, StoreRule
from ivmc.compiler.delta.threshold import ThresholdRule
from ivmc.compiler.delta.top_k import TopKRule
from ivmc.compiler.ir import nodes

RULES: dict[type[nodes.Node], type[Rule[Any]]] = {
    nodes.Scan: ScanRule,
    nodes.Values: ValuesRule,
    nodes.Recur: RecurRule,
    **dict.fromkeys((nodes.Project, nodes.Filter, nodes.Unnest, nodes.Generate, nodes.Repeat), LinearRule),
    nodes.Union: UnionRule,
    nodes.Join: JoinRule,
    nodes.LeftJoin: LeftJoinRule,
    nodes.AsofJoin: AsofJoinRule,
    nodes.Aggregate: AggregateRule,
    nodes.GroupBy: GroupByRule,
    nodes.Window: WindowRule,
    nodes.OrderedWindow: OrderedWindowRule,
    nodes.CountedGroupBy: CountedGroupByRule,
    nodes.KeyedAsofJoin: KeyedAsofJoinRule,
    nodes.Threshold: ThresholdRule,
    nodes.Rerun: RerunRule,
    nodes.TopK: TopKRule,
    nodes.Fixpoint: FixpointRule,
    nodes.Region: RegionRule,
    nodes.Store: StoreRule,
    nodes.Remember: RememberRule,
}
