"""Text for a terminal, as the tools print it."""

from __future__ import annotations

from collections.abc import Sequence

SOURCE_COLUMNS = 60


def printable(text: str) -> str:
    """Source text must not reach a terminal as escape sequences."""
    return "".join(c if c.isprintable() else " " for c in text)


def excerpt(source: str) -> str:
    """A source line, cut to fit a table."""
    text = printable(source)
    return text if len(text) <= SOURCE_COLUMNS else text[: SOURCE_COLUMNS - 3] + "..."


def aligned_table(rows: Sequence[Sequence[str]], aligns: Sequence[str]) -> str:
    """`aligns` has a "<" or a ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{align}{width}" for align, width in zip(aligns, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)
