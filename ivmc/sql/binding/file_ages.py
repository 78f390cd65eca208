"""Gives the files under a frozen view a source of their own, which knows when a file holds only frozen rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.boundary import FileAges
from ivmc.compiler.ir.freeze import Freeze, ages, atoms, tried
from ivmc.compiler.ir.nodes import Node
from ivmc.compiler.ir.scalars import (
    FALSE,
    Cast,
    Column,
    Scalar,
    all_of,
    call,
    case,
    coalesce,
    columns_of,
    number,
    op,
    reads_only,
)
from ivmc.compiler.plan.open_range import Confined, confined_scans
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.freeze import as_sql
from ivmc.sql.names import derived_stem
from ivmc.sql.quoting import digest
from ivmc.sql.settings import EVALUATING

_SUMMARY = Column("summary", "VARCHAR[]")


def track_file_ages(
    root: Node, view: str, freeze: Freeze, freeze_range: str, binder: Binder, settings: Mapping[str, str]
) -> Node:
    """Give each scan its own source. That changes with the predicate's text, whose new boundary may be earlier."""
    evaluating, tracked = {name: settings[name] for name in EVALUATING if name in settings}, dict[Node, Node]()
    for one in confined_scans(root, freeze):
        if (source := one.scan.source)["files"]:
            found = _file_ages(view, one, binder)
            key = derived_stem(source["key"], digest([found, evaluating, freeze_range]))
            source = source | {"key": key, "ages": found, "settings": source["settings"] | evaluating}
            tracked[one.scan] = replace(one.scan, source=source)
    return graph.transform(root, lambda node: tracked.get(node, node))


def _file_ages(view: str, confined: Confined, binder: Binder) -> FileAges:
    """Sum a file up as the row that would be the last to freeze: with its greatest ages, and its least conditions."""
    freeze = confined.freeze
    is_open = all_of([freeze.in_variables("file_boundary").is_open, *confined.conditions])
    read = columns_of(*freeze.columns, *confined.conditions)
    newest = {value: _greatest(tried(value)) for value in (freeze.age, *ages(freeze.predicate, freeze.boundary))}
    untimed = (atom for atom in atoms(freeze.predicate) if reads_only(atom, freeze.columns))
    always = {atom: call("bool_and", coalesce(tried(atom), FALSE)) for atom in untimed}
    summary = [*newest.items(), *always.items()]
    stored = {
        value: Cast((call("list_extract", _SUMMARY, number(position)),), type_)
        for position, ((value, _), type_) in enumerate(zip(summary, binder.types([*newest, *always]), strict=True), 1)
    }
    names = {column: f"s.c{position}" for position, column in enumerate(read)}
    return FileAges(
        view=view,
        fields=[confined.scan.fields[column] for column in read],
        is_open=as_sql(is_open, names),
        summary=[as_sql(Cast((aggregate,), types.VARCHAR), names) for _, aggregate in summary],
        is_frozen=as_sql(freeze.over(stored).in_variables("file_boundary").is_frozen, {_SUMMARY: _SUMMARY.name}),
        age_type=freeze.age_type,
    )


def _greatest(age: Scalar) -> Scalar:
    """A row without an age never freezes, and so neither does its file."""
    return case(op(call("count", age), "=", call("count_star")), call("max", age))
