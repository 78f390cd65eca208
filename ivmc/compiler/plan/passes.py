"""Lists the physical passes, which use statistics. They change what a step costs, and never its result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.nodes import Node, Remember, Scan
from ivmc.compiler.plan.arrange import add_arrangements
from ivmc.compiler.plan.counts import skip_counts
from ivmc.compiler.plan.estimates import Estimates
from ivmc.compiler.plan.nest import nest_joins
from ivmc.compiler.plan.reduce import reduce_groupings
from ivmc.compiler.plan.regions import form_regions
from ivmc.compiler.plan.single_rows import gather_single_rows
from ivmc.compiler.rewrite.passes import LOWER_GROUPINGS
from ivmc.compiler.rewrite.prune import prune
from ivmc.compiler.rewrite.pushdown import push_down

Pass = Callable[[Node, Estimates], Node]

# These need a source that is large enough for its statistics to be trusted.
FOR_LARGE_SOURCES: tuple[tuple[str, Pass], ...] = (
    ("skip_counts", skip_counts),
    ("reduce_groupings", reduce_groupings),
    ("push_down", lambda root, _: push_down(root)),
    ("nest_joins", nest_joins),
    ("prune", lambda root, _: prune(root)),
)
FIRST: tuple[tuple[str, Pass], ...] = (("gather_single_rows", lambda root, _: gather_single_rows(root)),)
LAST: tuple[tuple[str, Pass], ...] = (("add_arrangements", add_arrangements),)


def with_regions(logical: Sequence[tuple[str, Node]], estimates: Estimates) -> list[tuple[str, Node]]:
    """Take the plan after each logical pass. Where regions pay, form them and lower the groupings again."""
    first = [name for name, _ in logical].index(LOWER_GROUPINGS[0][0])
    before, after, last = logical[first - 1][1], logical[first + len(LOWER_GROUPINGS) - 1][1], logical[-1][1]
    if after is not last or not _fields(before) <= _fields(last) or (root := form_regions(before, estimates)) is before:
        return list(logical)
    passes = [*logical[:first], ("form_regions", root)]
    for name, apply in LOWER_GROUPINGS:
        passes.append((name, apply(passes[-1][1])))
    return passes


def _fields(root: Node) -> set[tuple[str, str]]:
    """List the fields that a plan reads, by source. Only those of the last logical plan are captured."""
    scans = (node for node in graph.nodes(root) if isinstance(node, Scan))
    return {(scan.source["key"], field) for scan in scans for field in scan.fields.values()}


def tuned(root: Node, estimates: Estimates) -> Iterator[tuple[str, Node]]:
    """Run the passes, and yield each one's name with the plan after it."""
    may_move_operators = estimates.is_large(root) and not any(isinstance(node, Remember) for node in graph.nodes(root))
    for name, apply in (*FIRST, *(FOR_LARGE_SOURCES if may_move_operators else ()), *LAST):
        root = apply(root, estimates)
        yield name, root
