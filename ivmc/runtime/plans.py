"""Shows views' operators and dependencies to people, as text and as Mermaid diagrams."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ivmc.errors import one_line
from ivmc.sql.quoting import SCHEMA

if TYPE_CHECKING:
    from ivmc.compiler.ir.nodes import Strategy
    from ivmc.compiler.plan.operators import Operator
    from ivmc.runtime.records import DeclaredSource

_WIDTH = 120
_MARKUP = frozenset('"#%&*:;<>[]`{}|$\\')


@dataclass(frozen=True)
class Pass:
    """A pass holds the plan, as text, after one rewrite."""

    name: str
    plan: str


@dataclass(frozen=True)
class SourceSpace:
    """This measures what the capture of a source keeps, for all the views that read it."""

    source: str
    mode: str
    rows: int
    bytes: int


@dataclass(frozen=True)
class Plan:
    """A plan says how a view is maintained, and `str()` gives its tree of operators. A source or a sink has none."""

    view: str
    strategy: Strategy | Literal["source", "sink"]
    reason: str  # why it is recomputed, where a source's rows come from, or where a sink's go
    reads: tuple[str, ...]  # its sources, and the views that it is built on
    operators: Sequence[Operator] = field(repr=False)  # inputs first
    sizes: Mapping[str, int] = field(repr=False)  # the rows of each table of state
    bytes: Mapping[str, int] = field(default_factory=dict, repr=False)  # the estimated bytes of each
    sources: tuple[SourceSpace, ...] = ()
    parked: str = ""  # why it is recomputed until steps are tried again
    passes: tuple[Pass, ...] = field(default=(), repr=False)  # empty unless they were asked for
    verdict: str = ""  # what a refresh costs and what would help, in plain words; empty unless the view exists
    freeze: str = ""  # which rows are frozen, and how far the open range is pushed down

    def __str__(self) -> str:
        if not self.operators:
            return one_line(f"{self.view}: {self.strategy}, {self.reason}")
        head = f"{self.view}: {self.strategy}" + (f", because {self.reason}" if self.reason else "")
        lines = [*textwrap.wrap(self.verdict, _WIDTH), *[""] * bool(self.verdict)]
        lines.append(head + (self.parked and f"; parked, because {self.parked}"))
        lines += textwrap.wrap(self.freeze, _WIDTH)
        lines += self._tree(len(self.operators) - 1, "", "", set())
        lines += (f"{s.mode} capture of {s.source} keeps {_in_words(s.rows, s.bytes)}" for s in self.sources)
        for before, one in zip((None, *self.passes), self.passes, strict=False):
            is_same = before and before.plan == one.plan
            lines += [f"-- after {one.name}: no change"] if is_same else [f"-- after {one.name}", *one.plan.split("\n")]
        return "\n".join(map(one_line, lines))

    def mermaid(self) -> str:
        """Return a flowchart of the operators."""
        return Pipeline((self,)).mermaid(circuits=True)

    def _tree(self, index: int, first: str, margin: str, shown: set[int]) -> Iterator[str]:
        operator = self.operators[index]
        if index in shown:
            yield f"{first}{operator['title']} (as above, maintained once)"
            return
        shown.add(index)
        yield first + operator["title"]
        children, state = operator["inputs"], operator["state"]
        facts = [
            f"{operator['strategy']}: {operator['rule']}" + ("; monotone" if operator["monotone"] else ""),
            *operator["notes"],
        ]
        if state:
            space = f", {_in_words(self.sizes[state], self.bytes.get(state, 0))}" if state in self.sizes else ""
            facts.append(f"state: {SCHEMA}.{state}{space}")
        yield from (margin + ("│   " if children else "    ") + fact for fact in facts)
        for position, child in enumerate(children, 1):
            last = position == len(children)
            branch, indent = ("└─ ", "   ") if last else ("├─ ", "│  ")
            yield from self._tree(child, margin + branch, margin + indent, shown)


@dataclass(frozen=True)
class Pipeline:
    """A pipeline holds the plans of several views, parents first. `str()` says what each reads."""

    plans: tuple[Plan, ...]

    def __str__(self) -> str:
        return "\n".join(
            one_line(f"{plan.view}: {plan.strategy}" + (f", reads {', '.join(plan.reads)}" if plan.reads else ""))
            for plan in self.plans
        )

    def mermaid(self, circuits: bool = False) -> str:
        """Return a flowchart of the views and their sources, or with `circuits`, of each view's operators."""
        return "\n    ".join(["flowchart LR", *(self._circuits() if circuits else self._views())])

    def _views(self) -> Iterator[str]:
        views = {plan.view: f"v{i}" for i, plan in enumerate(self.plans)}
        outside = dict.fromkeys(name for plan in self.plans for name in plan.reads if name not in views)
        sources = {name: f"s{i}" for i, name in enumerate(outside)}
        nodes = sources | views
        yield from (f"{node}[({_caption(name)})]" for name, node in sources.items())
        for plan in self.plans:
            yield f"{views[plan.view]}[{_caption(plan.view, plan.strategy)}]"
            yield from (f"{nodes[name]} --> {views[plan.view]}" for name in plan.reads)

    def _circuits(self) -> Iterator[str]:
        """Draw each view's operators, with cylinders for those that keep state."""
        for number, plan in enumerate(self.plans):
            view = f"v{number}"
            for i, operator in enumerate(plan.operators):
                caption = _caption(operator["title"], operator["strategy"])
                yield f"{view}_{i}[({caption})]" if operator["state"] else f"{view}_{i}[{caption}]"
                yield from (f"{view}_{child} --> {view}_{i}" for child in operator["inputs"])
            last = f"{view}_{len(plan.operators) - 1} --> " if plan.operators else ""
            yield f"{last}{view}([{_caption(plan.view)}])"


def origin_of(source: DeclaredSource) -> str:
    """Say where a declared source's rows come from."""
    options = source["options"]
    if "postgres" in options:
        return f"replicated from {options.get('table', source['path'][-1])} in PostgreSQL"
    if "iceberg" in options:
        return f"read from {options['iceberg']} in the Iceberg catalog {options.get('catalog', '')}".rstrip()
    return "written by ivmc load"


def _caption(*lines: str) -> str:
    """Quote a node's text, and escape whatever Mermaid could read as syntax, HTML, Markdown or a directive."""
    escaped = ("".join(f"#{ord(c)};" if c in _MARKUP else c for c in one_line(line)) for line in lines)
    return '"' + "<br>".join(escaped) + '"'


def _in_words(rows: int, size: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)} in {byte_size(size)}"


def byte_size(count: int) -> str:
    unit, size = next((one for one in (("GB", 1e9), ("MB", 1e6)) if count >= one[1]), ("kB", 1e3))
    return f"{count / size:.1f} {unit}"
