"""Formats the reports that are printed."""

from collections.abc import Sequence


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """A table with aligned columns, whose first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *body = rows
    lines = (map(str.ljust, row, widths) for row in (heading, ["-" * n for n in widths], *body))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_bytes(count: int) -> str:
    """A size, in the largest decimal unit that fits."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} B"
