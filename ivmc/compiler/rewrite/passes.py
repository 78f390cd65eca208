"""Lists the logical passes, which lead from SQL's operators to those that have a delta rule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from ivmc.compiler.ir.nodes import Node
from ivmc.compiler.ir.scalars import NewColumns
from ivmc.compiler.rewrite.aggregates import lower_aggregates
from ivmc.compiler.rewrite.clock import join_clock
from ivmc.compiler.rewrite.constants import drop_constant_keys
from ivmc.compiler.rewrite.counts import count_values
from ivmc.compiler.rewrite.decorrelate import decorrelate
from ivmc.compiler.rewrite.firsts import lower_firsts
from ivmc.compiler.rewrite.frames import order_windows
from ivmc.compiler.rewrite.joins import lower_joins
from ivmc.compiler.rewrite.prune import prune
from ivmc.compiler.rewrite.pushdown import push_down
from ivmc.compiler.rewrite.remember import remember_calls
from ivmc.compiler.rewrite.sets import lower_sets
from ivmc.compiler.rewrite.ties import break_ties
from ivmc.compiler.rewrite.tighten import tighten
from ivmc.compiler.rewrite.windows import lower_windows

# These need no binder, so a planner that has statistics can run them again on a plan of its own.
LOWER_GROUPINGS: tuple[tuple[str, Callable[[Node], Node]], ...] = (
    ("count_values", count_values),
    ("lower_aggregates", lower_aggregates),
    ("tighten", tighten),
    ("prune", prune),
    ("break_ties", break_ties),
    ("order_windows", order_windows),
)


def passes(new_columns: NewColumns, functions: Collection[str] = ()) -> tuple[tuple[str, Callable[[Node], Node]], ...]:
    """List the passes in order, by name. `functions` names the Python functions that the user has registered."""
    return (
        ("lower_sets", lower_sets),
        ("push_down", push_down),
        ("decorrelate", decorrelate),
        ("push_down", push_down),
        ("drop_constant_keys", drop_constant_keys),
        ("push_down", push_down),
        ("join_clock", lambda root: join_clock(root, new_columns)),
        ("lower_joins", lambda root: lower_joins(root, new_columns)),
        ("push_down", push_down),
        ("lower_windows", lower_windows),
        ("lower_firsts", lower_firsts),
        ("prune", prune),  # an aggregate that nothing reads must not decide its grouping's rule
        *LOWER_GROUPINGS,
        ("remember_calls", lambda root: remember_calls(root, new_columns, functions)),
    )


def lowered(root: Node, new_columns: NewColumns, functions: Collection[str] = ()) -> Iterator[tuple[str, Node]]:
    """Run the passes, and yield each one's name with the plan after it."""
    for name, apply in passes(new_columns, functions):
        root = apply(root)
        yield name, root
