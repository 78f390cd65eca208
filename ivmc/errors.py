"""The errors that ivmc raises, and helpers that format their messages."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # except tab and line feed
# DuckDB includes a traceback when Python code, such as a file system, raises an error. The line after it is the cause.
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:  .*\n)*")
_S3_ANSWER = re.compile(r"<\?xml.*<Message>(.*)</Message>.*</Error>", re.DOTALL)
_DECORATION = re.compile(r"\x1b\[[\d;]*m|↳")


class Error(Exception):
    """An operation failed. The message says what happened, where, and what to do next."""


class BusyError(Error):
    """Another process holds the database, or another connection is refreshing it. Try again later."""


class SinkError(Error):
    """Some sinks could not be written. What the call did to the views is committed, and is in `results`."""

    def __init__(self, failures: Iterable[str], results: Sequence[Any]) -> None:
        ending = "The views are up to date. Each refresh tries again, and one with --mode full writes every row anew."
        super().__init__("\n".join([*failures, ending]))
        self.results = results


class FrozenRowsError(Error):
    """An operation would lose frozen rows, or some of their values."""

    @classmethod
    def of(cls, view: str, rows: int, cause: str) -> "FrozenRowsError":
        return cls(
            f"{view} would lose values of {rows:,} frozen row{'s' * (rows != 1)}, which nothing can compute again: "
            f"{cause}. To give those up, use --discard-frozen (discard_frozen=True in Python and in dbt)"
        )


class AbortedError(Error):
    """An operation failed inside the user's transaction, which is now aborted."""


class MissingTableError(Error):
    """A query names a table that does not exist."""


class ReadOnlyError(Error):
    """The database is read-only, and the operation needs to write, even if it would roll back."""


class NoRuleError(Error):
    """A query has no incremental plan. The compiler catches this and recomputes the view."""


class NondeterministicError(NoRuleError):
    """A query is not deterministic: it can return different rows for the same data."""


class StartOverError(Error):
    """The transaction cannot continue, but a retry will avoid the cause."""


def one_line(text: str) -> str:
    """Escape line breaks and control characters, so that the text stays inside a SQL comment or a table cell."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable(text: str) -> str:
    """Escape control characters, so that a terminal displays them instead of interpreting them."""
    return _CONTROL.sub(lambda found: one_line(found[0]), text)


def brief(error: BaseException) -> str:
    """Return DuckDB's message without its excerpt of a statement that the user did not write, or a Python traceback."""
    return _TRACEBACK.sub("", str(error).split("\n\nLINE ")[0]).strip()


def cause(error: BaseException) -> str:
    """Return a library's message as one line, without colour codes or the XML around an error from S3."""
    text = _S3_ANSWER.sub(r"(\1)", _DECORATION.sub(" ", brief(error)))
    return " ".join(text.split()) or type(error).__name__


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the close matches, or else up to ten known names."""
    import difflib  # imported late, to keep start-up fast

    by_case = {candidate.lower(): candidate for candidate in known}
    if near := difflib.get_close_matches(name.lower(), by_case):
        return f". Did you mean {' or '.join(by_case[match] for match in near)}?"
    return f". There are: {', '.join(sorted(by_case.values())[:10])}" if by_case else ""
