"""Prints results on standard output, and everything else on standard error."""

from __future__ import annotations

import codecs
import io
import json
import os
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import IO, Any, TextIO

import click

from ivmc.errors import one_line, printable

WIDTH, _SHORT_NAME, _INDENT = 120, 20, "  "
QUIET = "ivmc.quiet"
_ASCII = str.maketrans({"│": "|", "├": "+", "└": "`", "─": "-", "−": "-", "×": "x", "…": "...", "Δ": "delta "})


def is_quiet() -> bool:
    ctx = click.get_current_context(silent=True)  # there is none during completion
    return ctx is None or bool(ctx.meta.get(QUIET))


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def note(text: str) -> None:
    print(f"ivmc: {printable(text)}", file=sys.stderr, flush=True)


def remark(text: str) -> None:
    """Print a note, unless --quiet was given."""
    if not is_quiet():
        note(text)


def show(*blocks: str) -> None:
    """Print a report, with an empty line between its parts."""
    text = "\n\n".join(filter(None, blocks))
    if text and not is_quiet():
        print(text if "utf" in (sys.stdout.encoding or "").lower() else text.translate(_ASCII), flush=True)


def show_json(value: object, on_one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if on_one_line else 2, default=_plain), flush=True)


def report(result: object, as_json: bool, *blocks: str) -> None:
    """Print a command's result, either as JSON or as these blocks of text."""
    if as_json:
        show_json(result)
    else:
        show(*blocks)


def show_code(text: str) -> None:
    """Print text for other programs to read, in UTF-8 whatever the locale."""
    sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())
    sys.stdout.buffer.flush()


def rows_output() -> IO[bytes]:
    """Return standard output as a binary stream, which escapes control characters if it is a terminal."""
    return io.BufferedWriter(_Escaping()) if sys.stdout.isatty() else sys.stdout.buffer


class _Escaping(io.RawIOBase):
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        show_code(self._decoder.decode(bytes(data)))
        return len(data)


def _plain(value: Any) -> object:
    return value.isoformat() if isinstance(value, datetime) else asdict(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Align rows under a header, or return "" for no rows. A heading that starts with `>` aligns to the right.

    So that it fits, a long name in the first column gets a line of its own, and a long text in the last is wrapped.
    """
    lines = [[name.removeprefix(">") for name in header], *([_cell(value) for value in row] for row in rows)]
    if len(lines) == 1:
        return ""
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    last = widths[-1] if header[-1].startswith(">") else len(header[-1])
    widths[0] = min(widths[0], max(_SHORT_NAME, WIDTH - sum(widths[1:-1]) - last - 2 * (len(widths) - 1)))

    def padded(name: str, cell: str, width: int) -> str:
        padding = " " * (width - _width(cell))
        return padding + cell if name.startswith(">") else cell + padding

    def fitted(cells: list[str]) -> str:
        if _width(cells[0]) > widths[0]:
            return f"{cells[0]}\n{fitted(['', *cells[1:]])}"
        line = "  ".join(map(padded, header, cells, widths)).rstrip()
        if _width(line) <= WIDTH or header[-1].startswith(">") or not cells[-1]:
            return line
        start, margin = fitted([*cells[:-1], ""]), sum(widths[:-1]) + 2 * (len(widths) - 1)
        if margin > WIDTH // 2:
            return "\n".join([start, *_wrapped(cells[-1], _INDENT)])
        first, *rest = (" " * margin + part for part in _wrapped(cells[-1], "", "", WIDTH - margin))
        return "\n".join([start + first[_width(start) :], *rest])

    head, *body = map(fitted, lines)
    styled = is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")
    return "\n".join([click.style(head, bold=True) if styled else head, *body])


def labelled(notes: Iterable[tuple[str, str]]) -> str:
    """Put each text after the name that it is about, with its further lines indented. Empty texts are left out."""
    texts = (f"{one_line(name)}: {text}".split("\n") for name, text in notes if text)
    lines = (_wrapped(one_line(line), _INDENT * bool(i)) for text in texts for i, line in enumerate(text))
    return "\n".join(line for wrapped in lines for line in wrapped)


def _wrapped(text: str, first: str, others: str = _INDENT, width: int = WIDTH) -> list[str]:
    wrapper = textwrap.TextWrapper(width, first, others, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(text)


def _cell(value: object) -> str:
    return "?" if value is None else f"{value:,}" if isinstance(value, int) else one_line(str(value))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
