"""Carries out the second half of compiling a view: from its logical plan, by statistics, to printed statements."""

from __future__ import annotations

import uuid
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from ivmc.backends.duckdb.capture.reading import CapturedSources
from ivmc.backends.duckdb.deploy.delta_code import print_delta
from ivmc.backends.duckdb.deploy.freezing_code import is_open_sql, print_freezing, stored_frozen, with_sort_keys
from ivmc.backends.duckdb.deploy.shared_arrangements import SharedArrangement, shared_arrangements
from ivmc.backends.duckdb.records import Arrangement, Code, StoredView, fenced, with_frozen_rows
from ivmc.compiler.delta.zset import Table
from ivmc.compiler.ir import graph
from ivmc.compiler.ir.nodes import Node, Scan, Store, Strategy, TopK, Window
from ivmc.compiler.ir.scalars import Column
from ivmc.compiler.plan import view as planning
from ivmc.compiler.plan.estimates import Estimates, Statistics
from ivmc.compiler.plan.open_range import OpenPlan, only_open
from ivmc.compiler.plan.operators import Operator
from ivmc.compiler.plan.passes import tuned, with_regions
from ivmc.compiler.plan.searches import searched_sources
from ivmc.errors import NondeterministicError
from ivmc.project.binding import BoundView, printed
from ivmc.sql.binding.query import is_zoned
from ivmc.sql.built_ins import as_written
from ivmc.sql.names import label, quote
from ivmc.sql.printing.expressions import expression_printer
from ivmc.sql.printing.live import Live
from ivmc.sql.printing.names import Names
from ivmc.sql.printing.statements import Writer
from ivmc.sql.quoting import SCHEMA, own
from ivmc.sql.template import Statement, plain
from ivmc.version import __version__


@dataclass(frozen=True)
class Compiled:
    view: StoredView
    code: Code
    passes: list[tuple[str, Node]]


@dataclass(frozen=True)
class Compiler:
    built_ins: Container[str]  # the functions to call by their full names
    statistics: Statistics
    prefix: str = ""  # starts the names of a script's logs

    def compile(self, bound: BoundView, parents: Mapping[str, Sequence[str]], is_fallback: bool = False) -> Compiled:
        passes, estimates = list(bound.passes), Estimates(self.statistics)
        shared: dict[Node, SharedArrangement] = {}
        opened, frozen = None, None
        if bound.plan:
            # A script's capture is planned first. And no region or shared state can be kept for just an open range.
            stands_alone = bool(self.prefix or bound.freeze)
            passes = passes if stands_alone else with_regions(passes, estimates)
            passes += tuned(passes[-1][1], estimates)
            if bound.freeze:
                opened = only_open(passes[-1][1], bound.freeze.on(bound.stored))
                passes.append(("only_open", Store((opened.root,), "the result, with its frozen rows")))
                frozen = with_sort_keys(stored_frozen(bound.key, bound.freeze, bound.stored), bound.stored)
            logical, name = replace(bound.plan, root=passes[-1][1]), label(bound.path)
            shared = {} if stands_alone else shared_arrangements(logical.root, bound.definition["settings"])
            tables, arranged = self._own_tables(bound), {node: one.table for node, one in shared.items()}
            sources = CapturedSources(self.prefix)
            show, may_take = expression_printer(), not self.prefix  # a script keeps its MERGE statements
            plan = planning.plan_view(logical, name, tables, arranged, sources, estimates, show, may_take, frozen)
        else:
            plan = self._recomputed(bound)
        view = StoredView(
            key=bound.key,
            label=label(bound.path),
            definition=bound.definition,
            fingerprint=bound.fingerprint,
            columns=[list(column) for column in bound.columns],
            inputs=bound.inputs,
            declared=[],
            searched=searched_sources(bound.plan.root) if bound.plan else [],
            parents={key: list(path) for key, path in parents.items()},
            definitions=bound.references.definitions,
            names={},
            functions=dict.fromkeys(sorted(bound.references.functions), ""),
            temporary=bound.references.temporary,
            outside=bound.outside,
            relative_paths=bound.relative_paths,
            parquet_paths=bound.locations.parquet_paths,
            output=bound.output,
            reason=str(bound.refusal or ""),
            is_fallback=is_fallback,
            is_repeatable=not isinstance(bound.refusal, NondeterministicError),
            compiler=__version__,
            strategy=max((operator["strategy"] for operator in plan.operators), key=get_args(Strategy).index),
            tables=[table.path[-1] for table in plan.tables],
            planned_rows={one["source"]["key"]: self.statistics.rows(one["source"]) for one in bound.inputs},
            statements=len(plan.step.statements),
            revision=uuid.uuid4().hex,
        )
        if bound.freeze:
            view["open_range"] = bound.freeze.reach
        arrangements = {one.table.path[-1]: self._print_arrangement(one, estimates) for one in shared.values()}
        return Compiled(view, self._print(bound, plan, arrangements, opened), passes)

    def _print_arrangement(self, shared: SharedArrangement, estimates: Estimates) -> Arrangement:
        build, step = planning.plan_arrangement(shared.node, shared.table, CapturedSources(self.prefix), estimates)
        writer = Writer(shared.names, self.built_ins)
        return Arrangement(source=shared.source, build=writer.statements([build]), step=writer.statements(step))

    def _own_tables(self, bound: BoundView) -> planning.OwnTable:
        def table(suffix: str, columns: Sequence[Column]) -> Table:
            return Table((SCHEMA, f"{self.prefix if suffix == 'log' else ''}{bound.key}${suffix}"), tuple(columns))

        return table

    def _recomputed(self, bound: BoundView) -> planning.PhysicalPlan:
        """Plan a view that is only recomputed. Its table keeps the order of the query's rows."""
        table, holders = self._own_tables(bound), {column: column for column in bound.stored}
        rows, log = table("rows", bound.stored), table("log", ())
        result = planning.Result(label(bound.path), rows, log, holders, len(holders))
        operator = Operator(
            title="The whole query",
            rule="rerun",
            strategy="recompute",
            notes=[],
            monotone=False,
            state=result.table.path[-1],
            inputs=[],
        )
        return planning.PhysicalPlan(result, [result.table], [], planning.Delta([]), [], [operator], frozenset())

    def _print(
        self,
        bound: BoundView,
        plan: planning.PhysicalPlan,
        arrangements: dict[str, Arrangement],
        opened: OpenPlan | None,
    ) -> Code:
        names = Names()
        for column, holder in plan.result.holders.items():
            names.assign(holder, column.name)
        writer, stepping = Writer(names, self.built_ins), Writer(names, self.built_ins, plan.wide_keys)
        nodes, (recompute, *refill) = graph.nodes(bound.plan.root) if bound.plan else [], self._recompute(bound)
        remember, compare = plan.result.comparison()
        has_several_answers = bound.plan and any(map(_has_several_answers, nodes))
        code = Code(
            query=bound.query,
            lowered_query=self._lowered(bound.plan) if bound.plan and has_several_answers else None,
            zoned=not nodes or any(map(is_zoned, nodes)),
            operators=plan.operators,
            build=writer.statements(plan.build) or [recompute],
            arrangements=arrangements,
            recompute=recompute,
            refill=refill,
            step=print_delta(stepping, plan.step),
            uncancelled=writer.statements(plan.uncancelled),
            remember=writer.statements([remember])[0],
            compare=print_delta(writer, compare),
            shown=writer.text(plan.result.shown()),
        )
        if bound.freeze:
            code["freezing"] = print_freezing(bound.key, bound.freeze, plan, opened, writer)
        return code

    def _lowered(self, plan: planning.LogicalPlan) -> str:
        return printed(plan, Live(), Writer(Names(), self.built_ins))

    def _recompute(self, bound: BoundView) -> list[Statement]:
        """Return the statement that replaces the table of a view's rows, and then those that refill it.

        They use the query as its author wrote it, unless the view's order needs columns that this does not return, or
        the working directory would matter to it.
        """
        plan, query = bound.plan, as_written(bound.query)
        shows_file_names = plan and any(map(_shows_file_names, graph.nodes(plan.root)))
        if plan and (len(bound.stored) > plan.width or shows_file_names or bound.relative_paths):
            query = self._lowered(replace(plan, width=len(bound.stored), order=()))
        if bound.freeze:
            query, width = fenced(query, bound.freeze.parses_text), len(bound.columns)
            query = with_frozen_rows(bound.key, query, is_open_sql(bound.freeze), width, len(bound.stored) - width)
        table, header = bound.output["source"]["path"][-1], ", ".join(quote(column.name) for column in bound.stored)
        purpose = f"{label(bound.path)}: rerun the whole query"
        return [
            plain(f"CREATE OR REPLACE TABLE {own(table)} ({header}) AS\n{query}", purpose, writes=table),
            plain(f"DELETE FROM {own(table)}", f"{label(bound.path)}: remove its rows", writes=table, reads=[]),
            plain(f"INSERT INTO {own(table)} FROM (\n{query})", purpose, writes=table),
        ]


def _has_several_answers(node: Node) -> bool:
    """Tell whether the plain query may choose other tied rows, or show other file names under absolute paths."""
    return isinstance(node, TopK | Window) or _shows_file_names(node)


def _shows_file_names(node: Node) -> bool:
    if not isinstance(node, Scan):
        return False
    return bool(node.source["directory"]) and node.source["file_column"] in node.fields.values()
