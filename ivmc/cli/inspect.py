"""The commands that change nothing: explain, status, history and verify."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

import ivmc
from ivmc.cli import options
from ivmc.cli.database import Database, utf8
from ivmc.cli.progress import progress
from ivmc.cli.terminal import labelled, remark, report, show, show_code, show_json, table
from ivmc.errors import one_line
from ivmc.runtime.plans import byte_size
from ivmc.runtime.verdict import duration

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

    from ivmc.runtime.status import SourceStatus


@click.command(short_help="Show how views are maintained.")
@click.argument("target", metavar="[VIEW|PATH]", required=False, type=options.FILE, shell_complete=options.view_names)
@options.database(required=False)
@click.option("--format", type=click.Choice(["text", "mermaid"]), default="text", help="Default: text.")
@click.option("--passes", is_flag=True, help="Also print the plan after each rewrite.")
@options.as_json
def explain(db: Database, target: str | None, format: str, passes: bool, as_json: bool) -> None:
    """Show a view's operators, each with its rule and its state.

    Given view files, show those of their views, without creating them. Given nothing, show what each view reads.

    \b
    Example:
      ivmc explain daily_sales --db shop.duckdb
      ivmc explain --db shop.duckdb --format mermaid
    """
    if as_json and format != "text":
        raise click.UsageError("give either --json or --format, not both")
    if db.path is None and not _may_be_path(target):
        raise click.UsageError("name a view file, or the database with --db or IVMC_DB")
    found = db.consult(lambda con: _explained(con, target, passes), repeatable=target != "-")
    pipeline = found if isinstance(found, ivmc.Pipeline) else ivmc.Pipeline((found,))
    if as_json:
        show_json(pipeline.plans if found is pipeline else found)
    elif format == "mermaid":
        show_code(pipeline.mermaid(circuits=target is not None) + "\n")
    else:
        show(*map(str, [pipeline] if target is None and not passes else pipeline.plans))


def _may_be_path(target: str | None) -> bool:
    return target is not None and (
        target == "-" or os.sep in target or target.lower().endswith(".sql") or os.path.exists(target)
    )


def _explained(con: Connection | None, target: str | None, passes: bool) -> ivmc.Plan | ivmc.Pipeline:
    """Explain a view or view files. A view wins over a file or a folder of the same name."""
    if target is None:
        return ivmc.explain(con, passes=passes)
    if con is not None:
        try:
            return ivmc.explain(con, utf8(target), passes=passes)
        except ivmc.Error:
            if not _may_be_path(target):
                raise
    return ivmc.explain(con, options.ViewFiles(target), passes=passes)


@click.command(short_help="Report on views, sources, consumers and sinks.")
@options.database()
@click.option("--max-age", type=options.seconds, metavar="DURATION", help="Exit 1 if a view is older, or failing.")
@options.as_json
def status(db: Database, max_age: float | None, as_json: bool) -> None:
    """Report each view's size, pending changes and last refresh, each source's capture, consumers and sinks.

    \b
    Example:
      ivmc status --db shop.duckdb --max-age 2h
    """
    with db.open(read_only=True) as con, progress("looking for changes"):
        found = ivmc.status(con, max_age=max_age)
    report(found, as_json, *_status_tables(found))
    if not found.views:
        remark(f"{db.path} holds no materialized views; `ivmc create` makes them")
    if not found.ok and (failed := [view.view for view in found.views if view.failed]):
        raise ivmc.Error(f"the latest refresh of {one_line(', '.join(failed))} did not succeed; see `ivmc history`")
    if not found.ok and (failed := [sink.sink for sink in found.sinks if sink.problem]):
        raise ivmc.Error(f"the latest delivery to {one_line(', '.join(failed))} did not succeed")
    if not found.ok:
        late = ", ".join(f"{view.view} ({duration(view.age)} ago)" for view in found.views if view.overdue)
        raise ivmc.Error(one_line(f"last refreshed longer ago than --max-age: {late}. Run `ivmc refresh`"))


def _status_tables(found: ivmc.Status) -> list[str]:
    sources = ((s.source, s.mode, s.pending, s.state_rows, byte_size(s.state_bytes)) for s in found.sources)
    views = (
        (v.view, v.strategy, v.rows, v.pending, byte_size(v.state_bytes), duration(v.age), v.mode, *times, v.reason)
        for v in found.views
        for times in [map(duration, (v.seconds, v.query_seconds))]
    )
    notes = [
        *((v.view, text) for v in found.views for text in (v.problem, v.parked and f"parked, because {v.parked}")),
        *((s.source, text) for s in found.sources for text in (s.problem, s.warning, s.advice)),
        *((c.consumer, c.problem) for c in found.consumers),
        *((s.sink, s.problem) for s in found.sinks),
    ]
    return [
        table(["view", "strategy", ">rows", ">pending", ">state", ">age", "mode", ">took", ">query", "reason"], views),
        table(["source", "capture", ">pending", ">state rows", ">state size"], sources),
        table(["slot", ">lag", "sources"], _slots(found.sources)),
        table(["consumer", "view", ">pending"], ((c.consumer, c.view, c.pending) for c in found.consumers)),
        table(["sink", "view", ">pending", "target"], ((s.sink, s.view, s.pending, s.target) for s in found.sinks)),
        labelled(notes),
    ]


def _slots(sources: Sequence[SourceStatus]) -> Iterator[tuple[str, str | None, str]]:
    for slot, lag in dict.fromkeys((one.slot, one.lag_bytes) for one in sources if one.slot):
        names = (one.source for one in sources if (one.slot, one.lag_bytes) == (slot, lag))
        yield slot, None if lag is None else byte_size(lag), ", ".join(names)


@click.command(short_help="List past refreshes, and failures.")
@options.views
@options.database()
@options.as_json
def history(db: Database, views: tuple[str, ...], as_json: bool) -> None:
    """List the latest refreshes of the named views, or of all, that had work to do or failed. Oldest first.

    \b
    Example:
      ivmc history daily_sales --db shop.duckdb
    """
    with db.open(read_only=True) as con:
        past = ivmc.history(con, *views)
    rows = (
        (f"{p.at:%Y-%m-%d %H:%M:%S}", p.view, p.mode, p.rows_added, p.rows_removed, duration(p.seconds), reason)
        for p in past
        for reason in [p.reason.partition("\n")[0]]
    )
    report(past, as_json, table(["at (UTC)", "view", "mode", ">added", ">removed", ">time", "reason"], rows))


@click.command(short_help="Compare views with a full recomputation.")
@options.views
@options.database()
@options.as_json
def verify(db: Database, views: tuple[str, ...], as_json: bool) -> None:
    """Compare views with a full recomputation, and tell a stale view from a wrong one. Nothing is changed.

    \b
    Example:
      ivmc verify --db shop.duckdb
    """
    with db.open(read_only=not os.access(db.path or "", os.W_OK)) as con, progress("verifying"):
        results = ivmc.verify(con, *views)
    rows = ((r.view, r.state, r.rows_missing, r.rows_extra, r.reason) for r in results)
    summary = table(["view", "state", ">missing", ">extra", "reason"], rows)
    report(results, as_json, summary, *map(_differences, results))
    if not results:
        remark(f"{db.path} holds no materialized views; `ivmc create` makes them")
    if failed := [f"{result.view} ({result.state})" for result in results if not result.ok]:
        raise ivmc.Error(one_line(f"not verified: {', '.join(failed)}"))


def _differences(result: ivmc.Verified) -> str:
    rows = (
        (f"{row.kind} x{row.copies}" if row.copies > 1 else row.kind, *("NULL" if v is None else v for v in row.values))
        for row in result.differences
    )
    return table([one_line(result.view), *map(one_line, result.columns)], rows)
