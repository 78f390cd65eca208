"""Printed statements, as templates from which a refresh leaves out the terms that it knows to be empty."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NotRequired, TypeAlias, TypedDict

from ivmc.errors import one_line
from ivmc.sql.quoting import identifier, is_plain

# These are skip conditions. A script assumes that every skip condition holds.
CANNOT_RETRY = "cannot retry"  # a failed statement cannot be rolled back and tried another way
HAS_READ_ROWS = "has read rows"  # a log holds flags, or rows that an earlier step has seen

VARIABLE_CURSOR = "_ivmc_cursor"  # holds the step up to which the view that is being refreshed has read its logs


def condition(event: str, subject: str = "") -> str:
    """Name a skip condition. `SkipCondition` lists the events."""
    return f"{event} {subject}"


class Terms(TypedDict):
    """The terms of a sum. Those known to be empty are left out; `otherwise` stands in if all are."""

    terms: list[Template]
    separator: str
    otherwise: Template | None


# A list of strings among the pieces names skip conditions: unless one of them holds, the enclosing term is empty.
Template: TypeAlias = "list[str | list[str] | Terms]"


class Taking(TypedDict):
    deletes: Template  # a WITH clause, which has to start the whole statement
    like: str  # a query with the same columns that changes nothing


class Statement(TypedDict):
    rule: str  # the comment that says what it does
    sql: Template  # only the query, if the statement creates a temporary table or sets a variable
    makes: str | None  # the temporary table that it fills
    sets: str | None  # the variable that it sets
    writes: str | None  # the bookkeeping table that it changes
    # The tables whose sizes decide if it needs the optimizer, keyed by their text in the SQL. None if it always does.
    reads: dict[str, list[str]] | None
    has_frames: bool  # it has window frames, which DuckDB sums row by row while the optimizer is off
    without_merge: Template | None  # an equivalent of this MERGE that can be prepared
    pairs_rows: bool  # `without_merge` has an UPDATE … FROM, which is a cross product without the optimizer
    takes: NotRequired[Taking]  # present if the query reads rows that the statement deletes


def plain(
    sql: str,
    rule: str = "",
    *,
    makes: str | None = None,
    sets: str | None = None,
    writes: str | None = None,
    reads: list[list[str]] | None = None,
) -> Statement:
    return Statement(
        rule=rule,
        sql=[sql],
        makes=makes,
        sets=sets,
        writes=writes,
        reads=None if reads is None else {path[-1]: path for path in reads},
        has_frames=False,
        without_merge=None,
        pairs_rows=False,
    )


def render(template: Template, holding: Container[str] | None = None) -> str | None:
    """Return the SQL text, or None if its result is known to be empty. Without `holding`, every condition holds."""
    pieces = []
    for part in template:
        if isinstance(part, str):
            pieces.append(part)
        elif isinstance(part, list):
            if holding is not None and not any(name in holding for name in part):
                return None
        else:
            terms = [text for term in part["terms"] if (text := render(term, holding)) is not None]
            fallback = None if terms or part["otherwise"] is None else render(part["otherwise"], holding)
            if not terms and fallback is None:
                return None
            pieces.append(part["separator"].join(terms) if terms else fallback or "")
    return "".join(pieces)


def whole(statement: Statement, sql: str) -> str:
    """Wrap a statement's rendered query in the CREATE or SET that stores its result, if it has one."""
    if table := statement["makes"]:
        return f"CREATE OR REPLACE TEMP TABLE {_own_name(table)} AS\n{sql}"
    return f"SET VARIABLE {_own_name(statement['sets'])} = (\n{sql})" if statement["sets"] else sql


def cleanup(statements: Sequence[Statement]) -> list[Statement]:
    """Drop the temporary tables that these statements make, and the variables that they set."""
    drops = [f"DROP TABLE temp.{_own_name(s['makes'])}" for s in statements if s["makes"]]
    drops += [f"RESET VARIABLE {_own_name(s['sets'])}" for s in statements if s["sets"]]
    return [plain(sql, "" if i else "Clean up") for i, sql in enumerate(dict.fromkeys(drops))]


def script(statements: Iterable[Statement]) -> str:
    """Print statements as a SQL script, each under its comment."""
    texts = (
        (f"\n-- {one_line(s['rule'])}\n" if s["rule"] else "") + whole(s, render(s["sql"]) or "").rstrip("\n") + ";\n"
        for s in statements
    )
    return "".join(texts).lstrip("\n")


def _own_name(name: str) -> str:
    """Quote a generated name if needed. One that starts with `_ivmc` is never a keyword, so none is looked up."""
    return name if is_plain(name) else identifier(name)
