"""Fits text for people into 100 columns."""

import shlex
import textwrap
from collections.abc import Iterable, Sequence

from kuik.documents.text import printable

WIDTH = 100
_MAX_PARAGRAPH = 1_000_000
_CONTINUED = " \\"


def paragraph(text: str, indent: int = 0) -> list[str]:
    margin = " " * indent
    line = printable(text, _MAX_PARAGRAPH)
    if line and indent + len(line) <= WIDTH:
        return [margin + line]  # textwrap is slow, and a report may have 100,000 lines.
    return textwrap.wrap(line, WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False)


def command_lines(words: Sequence[str], lead: str) -> list[str]:
    """Wraps a command so that a shell reads the same words when it is pasted."""
    lines = [lead.removesuffix(" ")]
    for word in map(shlex.quote, words):
        if len(lines[-1]) + 1 + len(word) + len(_CONTINUED) > WIDTH:
            lines[-1] += _CONTINUED
            lines.append(" " * len(lead))
        lines[-1] += f" {word}"
        # A backslash also joins the halves of a word, unless that is in quotes.
        while len(lines[-1]) + len(_CONTINUED) > WIDTH and not word.startswith("'"):
            cut = WIDTH - len(_CONTINUED)
            lines[-1:] = [lines[-1][:cut] + "\\", lines[-1][cut:]]
    return lines


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Aligns columns. There are no lines if there are no rows."""
    cells = [[printable(str(cell), 2000) for cell in row] for row in (header, *rows)]
    if len(cells) == 1:
        return []
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def shortened(digest: str) -> str:
    return digest[: len("sha256:") + 12]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
