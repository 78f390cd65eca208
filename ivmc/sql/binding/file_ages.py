"""Gives the files under a frozen view a source of their own, which knows when a file holds only frozen rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ivmc.compiler.ir import graph, types
from ivmc.compiler.ir.boundary import FileAges
from ivmc.compiler.ir.effects import is_fragile
from ivmc.compiler.ir.freeze import Freeze, ages, atoms
from ivmc.compiler.ir.nodes import Node
from ivmc.compiler.ir.scalars import FALSE, Cast, Column, Op, Scalar, call, case, coalesce, number, op, reads_only
from ivmc.compiler.plan.open_range import confined_sources
from ivmc.sql.binding.binder import Binder
from ivmc.sql.binding.freeze import as_sql
from ivmc.sql.names import derived_stem
from ivmc.sql.quoting import digest
from ivmc.sql.settings import EVALUATING

_SUMMARY = Column("summary", "VARCHAR[]")


def track_file_ages(root: Node, view: str, freeze: Freeze, binder: Binder, settings: Mapping[str, str]) -> Node:
    evaluating = {name: settings[name] for name in EVALUATING if name in settings}
    for scan, own, _ in confined_sources(root, freeze):
        if scan.source["files"]:
            found, source = _file_ages(view, own, scan.fields, binder), scan.source
            key = derived_stem(source["key"], digest([found, evaluating]))
            source = source | {"key": key, "ages": found, "settings": source["settings"] | evaluating}
            root = graph.swap(root, scan, replace(scan, source=source))
    return root


def _file_ages(view: str, freeze: Freeze, fields: Mapping[Column, str], binder: Binder) -> FileAges:
    """Sum a file up as the row that would be the last to freeze: with its greatest ages, and its least conditions."""
    newest = {value: _greatest(_tried(value)) for value in (freeze.age, *ages(freeze.predicate, freeze.boundary))}
    untimed = (atom for atom in atoms(freeze.predicate) if reads_only(atom, freeze.columns))
    always = {atom: call("bool_and", coalesce(_tried(atom), FALSE)) for atom in untimed}
    summary = [*newest.items(), *always.items()]
    stored = {
        value: Cast((call("list_extract", _SUMMARY, number(position)),), type_)
        for position, ((value, _), type_) in enumerate(zip(summary, binder.types([*newest, *always]), strict=True), 1)
    }
    names = {column: f"s.c{position}" for position, column in enumerate(freeze.columns)}
    return FileAges(
        view=view,
        fields=[fields[column] for column in freeze.columns],
        is_open=as_sql(freeze.in_variables("file_boundary").is_open, names),
        summary=[as_sql(Cast((aggregate,), types.VARCHAR), names) for _, aggregate in summary],
        is_frozen=as_sql(freeze.over(stored).in_variables("file_boundary").is_frozen, {_SUMMARY: _SUMMARY.name}),
        age_type=freeze.age_type,
    )


def _tried(value: Scalar) -> Scalar:
    return Op("TRY", (value,)) if is_fragile(value) else value


def _greatest(age: Scalar) -> Scalar:
    """A row without an age never freezes, and so neither does its file."""
    return case(op(call("count", age), "=", call("count_star")), call("max", age))
