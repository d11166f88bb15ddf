"""Rows of figures as a Markdown table, which also reads well in a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpupca.bench.timing import Row

TITLES = {"seconds": "best call", "first_run": "first call"}
"""For the keys that do not speak for themselves."""
LEADING = ("case", "contender", "seconds", "ratio")
FULL_FROM = 1000
"""Three digits would give such a figure an exponent."""


def table(rows: Sequence[Row], titles: Mapping[str, str] = TITLES) -> str:
    """With a column for each key that any row has, unless it holds several values."""
    present = dict.fromkeys(key for row in rows for key in row if not isinstance(row[key], dict))
    columns = list(dict.fromkeys(key for key in (*LEADING, *present) if key in present))
    lines = [[titles.get(key, key.replace("_", " ")) for key in columns], ["---"] * len(columns)]
    lines += [[shown(row.get(key), key) for key in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def shown(value: Any, key: str = "") -> str:
    if value is None:
        return ""
    if not isinstance(value, float):
        # A note may repeat what a file holds, which must not reach the terminal as control codes.
        return "".join(c if c.isprintable() else " " for c in str(value)).replace("|", "/")
    if key == "error" and 0 < value < 0.01:
        return f"{value:.0e}".replace("e-0", "e-")
    return f"{value:.0f}" if abs(value) >= FULL_FROM - 0.5 else f"{value:.3g}"
