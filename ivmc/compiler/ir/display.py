"""Prints a plan as indented text, for `explain --passes`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields

from ivmc.compiler.ir import graph
from ivmc.compiler.ir.nodes import Accumulator, Node, Scan
from ivmc.compiler.ir.scalars import Scalar, call

_LEFT_OUT = ("inputs", "output", "recur", "domain", "stateful", "body", "leaves", "touched")


def display(root: Node, show: Callable[[Iterable[Scalar]], str]) -> str:
    """Print the plan. A node with several readers is numbered and written out once."""
    shared = [node for node, readers in graph.readers(root).items() if readers > 1]
    heads = {node: _head(node, show) for node in graph.nodes(root)}  # inputs first, so that they get the plain names
    lines, seen, waiting = [], set(), [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        number = f"#{shared.index(node) + 1} " if node in shared else ""
        lines.append("  " * depth + number + ("as above" if node in seen else heads[node]))
        if node not in seen:
            waiting += ((child, depth + 1) for child in reversed(node.inputs))
        seen.add(node)
    return "\n".join(lines)


def _head(node: Node, show: Callable[[Iterable[Scalar]], str]) -> str:
    def text(value: object) -> str:
        if isinstance(value, Scalar | Accumulator):
            return show([value if isinstance(value, Scalar) else call(value.kind, *value.args)])
        if isinstance(value, Mapping):
            return ", ".join(text(k) if k is v else f"{text(k)} = {text(v)}" for k, v in value.items())
        return f"({', '.join(map(text, value))})" if isinstance(value, tuple) else str(value)

    if isinstance(node, Scan):
        return f"Scan {node.source['label']} {text(node.columns)}"
    values = {field.name: getattr(node, field.name) for field in fields(node) if field.name not in _LEFT_OUT}
    details = "; ".join(f"{name}: {text(value)}" for name, value in values.items() if value)
    return f"{type(node).__name__} {details}".rstrip()
