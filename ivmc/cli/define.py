"""The commands that define views: compile, create and drop."""

from __future__ import annotations

import os

import click

import ivmc
from ivmc.cli import options
from ivmc.cli.database import Database
from ivmc.cli.progress import progress
from ivmc.cli.terminal import labelled, remark, report, show_code, table
from ivmc.errors import SinkError, one_line

_PARTS = {
    "setup": "run once, to create and fill the views",
    "refresh": "run after each change",
    "rebuild": "run to recompute the views from scratch",
    "drop": "run to remove the views",
}


@click.command(short_help="Write SQL scripts that maintain views without ivmc.")
@options.paths
@options.database(required=False)
@click.option("--part", type=click.Choice(list(_PARTS)), help="Only this script. Default: all four.")
@click.option("--out", type=options.FILE, metavar="DIR", help="Write setup.sql, refresh.sql, ... into this folder.")
@options.capture
@options.dialect
def compile(
    db: Database,
    paths: list[options.ViewFiles],
    part: str | None,
    out: str | None,
    capture: dict[str, str],
    dialect: str | None,
) -> None:
    """Write the SQL scripts that maintain views from any DuckDB client. Nothing is changed. Not on Spark.

    PATH is a view file, a folder of them, or - for standard input. Without a database, the files must hold the
    CREATE TABLE statements.

    \b
    Example:
      ivmc compile views.sql --db shop.duckdb --out scripts
    """
    repeatable = "-" not in map(os.fspath, paths)
    program = db.consult(lambda con: ivmc.compile(paths, con, capture, dialect=dialect), repeatable)
    scripts = {name: getattr(program, name) for name in ([part] if part else _PARTS)}
    if out is not None:
        from ivmc.cli.script_files import write_scripts

        write_scripts(out, scripts)
        remark(f"wrote {', '.join(f'{name}.sql' for name in scripts)} to {out}")
    elif part:
        show_code(scripts[part])
    else:
        show_code("\n".join(f"-- ==== {name}: {_PARTS[name]} ====\n\n{text}" for name, text in scripts.items()))


@click.command(short_help="Create views, or bring them in line with their files.")
@options.paths
@options.database()
@options.capture
@click.option("--strict", is_flag=True, help="Refuse a view whose strategy is rescan or recompute.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--discard-frozen", is_flag=True, help="Give up the frozen rows and values that an edit cannot keep.")
@options.dialect
@options.as_json
def create(
    db: Database,
    paths: list[options.ViewFiles],
    capture: dict[str, str],
    strict: bool,
    dry_run: bool,
    discard_frozen: bool,
    dialect: str | None,
    as_json: bool,
) -> None:
    """Create and fill views. Run again, it rebuilds only those that were edited.

    PATH is a view file, a folder of them, or - for standard input.

    \b
    Example:
      ivmc create models/ --db shop.duckdb
    """
    failure = None
    with db.open_or_create(dry_run) as con, progress("compiling"):
        try:
            results = ivmc.create(
                con, paths, capture, strict, dialect=dialect, dry_run=dry_run, discard_frozen=discard_frozen
            )
        except SinkError as error:  # the views are committed, so a new database has to stay
            results, failure = list(error.results), error
    sources = dict.fromkeys(source for result in results for source in result.sources)
    views = ((r.view, r.action, r.strategy + (r.reason and f": {r.reason}")) for r in results)
    captures = table(["source", "capture"], ((s.source, s.mode) for s in sources))
    notes = labelled((s.source, text) for s in sources for text in (s.warning, s.note))
    report(results, as_json, table(["view", "action", "strategy"], views), captures, notes)
    if dry_run:
        remark("this was a dry run; nothing was changed")
    if failure:
        raise failure


@click.command(short_help="Drop views, sources and sinks, and their bookkeeping.")
@options.views
@options.database()
@click.option("--all", "every", is_flag=True, help="Drop every view, and every source but those that load fills.")
@click.option("--cascade", is_flag=True, help="Also drop the views and sinks that read these.")
@click.option("--force", is_flag=True, help="Drop a replica even if its server is gone, and leave its slot there.")
@click.option("--discard-frozen", is_flag=True, help="Drop views even if they have frozen rows.")
@options.as_json
def drop(
    db: Database, views: tuple[str, ...], every: bool, cascade: bool, force: bool, discard_frozen: bool, as_json: bool
) -> None:
    """Drop views, with their consumers, and the state and capture that only they need. Drop sources, with their rows.

    Dropping a sink leaves its data where it is.

    \b
    Example:
      ivmc drop daily_sales --db shop.duckdb --cascade
    """
    if bool(views) == every:
        raise click.UsageError("either name the views to drop, or give --all")
    with db.open() as con:
        names = ivmc.drop(con, *views, cascade=cascade, all=every, force=force, discard_frozen=discard_frozen)
    report(names, as_json, "\n".join(f"dropped {one_line(name)}" for name in names))
