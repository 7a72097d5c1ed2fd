"""Formatting numbers and tables as Markdown."""

import re
from collections.abc import Iterable, Sequence

_SI_PREFIXES = (("G", 1e9), ("M", 1e6), ("k", 1e3))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table. The first column is aligned left, and the others right."""
    alignments = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(_format_row(row) for row in [header, alignments, *rows])


def format_si(value: float) -> str:
    """Return `value` with three significant digits and an SI prefix, as in "1.25 M"."""
    for prefix, factor in _SI_PREFIXES:
        # A value that rounds up to `factor` takes its prefix.
        if abs(value) >= factor * 0.9995:
            return f"{value / factor:.3g} {prefix}"
    return f"{value:.3g}"


def _format_row(cells: Sequence[object]) -> str:
    return "| " + " | ".join(map(_escape_cell, cells)) + " |"


def _escape_cell(cell: object) -> str:
    """Escape the text of `cell`, so that it cannot break the table or be read as markup."""
    single_line = " ".join(str(cell).split())
    return re.sub(r"[\\|<\[]", r"\\\g<0>", single_line)
