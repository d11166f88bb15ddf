"""A summary as text."""

from typing import Any

MOST_ROWS = 20


def as_text(summary: dict[str, Any]) -> str:
    """Facts line by line, then a table of what each mode has."""
    table = {
        k: v for k, v in summary.items() if v and isinstance(v, list) and isinstance(v[0], float)
    }
    facts = {name.replace("_", " "): v for name, v in summary.items() if name not in table}
    width = max(map(len, facts), default=0)
    lines = [f"{name:<{width}}  {_shown(value)}" for name, value in facts.items()]
    count = max(map(len, table.values()), default=0)
    if count:
        titles = [f"{name.replace('_', ' '):>12}" for name in table]
        lines += ["", "mode  " + "  ".join(titles)]
        for row in range(min(count, MOST_ROWS)):
            cells = (
                f"{values[row]:>{len(title)}{'.5f' if 'fraction' in title else '.6g'}}"
                for title, values in zip(titles, table.values(), strict=True)
            )
            lines.append(f"{row + 1:>4}  " + "  ".join(cells))
        lines += [f" ...  and {count - MOST_ROWS} more"] * (count > MOST_ROWS)
    return "\n".join(lines)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(own)}" for name, own in value.items())
    if isinstance(value, list):
        return "; ".join(map(_shown, value))
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
