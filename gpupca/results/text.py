"""A summary as text: first the result, then what it was made from, and how."""

import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from gpupca.results import wording

Summary = dict[str, Any]
Rows = list[tuple[str, str]]
"""A title and a line of text. Several lines may have one title."""

MOST_ROWS, WIDTH = 20, 100
SIDES = ("", "left_", "right_")
"""What a key may begin with. An analysis of two fields describes each."""
COUNTING_MODES = {"validation_curve", "skill_with_that_many"}
"""Columns whose rows are counts of modes, and not single ones."""


def as_text(summary: Summary) -> str:
    """Each part takes the keys that it shows, and any that are left are listed as they are."""
    rest = dict(summary)
    findings, table = wording.findings(summary), _table(rest)
    account = [*_input(rest), *_counts(rest), *_run(rest), *_written(rest)]
    facts = _rows(rest, list(rest))
    parts = [textwrap.fill(" ".join(findings), WIDTH), table, _aligned(facts), _aligned(account)]
    return "\n\n".join(filter(None, parts))


def as_list(facts: Summary) -> str:
    """A line for each, in their own order."""
    return _aligned(_rows(dict(facts), facts))


def _table(rest: Summary) -> str:
    """A row for each mode, and a column for each list of floats."""
    names = [name for name, own in rest.items() if _is_list_of(float, own)]
    columns = {name: rest.pop(name) for name in names}
    if not columns:
        return ""
    count = max(map(len, columns.values()))
    numbers = rest.pop("mode_numbers", range(1, count + 1))
    if _is_list_of(int, rest.get("modes")):
        numbers = rest.pop("modes")
    elif rest.get("modes") == count and not COUNTING_MODES & columns.keys():
        del rest["modes"]
    first = "modes" if COUNTING_MODES & columns.keys() else "mode"
    titles = [f"{_title(name):>12}" for name in columns]
    lines = ["  ".join([first, *titles])]
    for row, number in enumerate(numbers[:MOST_ROWS]):
        cells = (
            f"{values[row]:>{len(title)}{'.5f' if 'fraction' in title else '.6g'}}"
            for title, values in zip(titles, columns.values(), strict=True)
        )
        lines.append("  ".join([f"{number:>{len(first)}}", *cells]))
    if count > MOST_ROWS:
        lines.append(f" ...  and {count - MOST_ROWS} more")
    return "\n".join(lines)


def _input(rest: Summary) -> Rows:
    """The words for samples and weights take the place of the bare count and name."""
    rows = _rows(rest, ("input", "predictor", "target"))
    sampling, weighting = _said(rest, "sampling", "samples"), _said(rest, "weighting", "weights")
    if sampling:
        rest.pop("samples", None)
    if weighting:
        rest.pop("weights", None)
    rows += sampling + _rows(rest, ["samples"]) + _said(rest, "dates", "dates")
    rows += _rows(rest, ["cells"])
    rows += [("steps", _shown(step)) for step in rest.pop("steps", ())]
    rows += _said(rest, "preparation", "steps")
    return rows + weighting + _rows(rest, ["weights"])


def _counts(rest: Summary) -> Rows:
    rows = []
    for title, phrases in wording.COUNTS.items():
        for key, phrase in phrases.items():
            rows += _said(rest, key, title, phrase)
    return rows


def _run(rest: Summary) -> Rows:
    if "seconds" not in rest:
        return []
    passes = wording.counted(rest.pop("passes"), "pass|passes")
    if resumed := sum(rest.pop(f"{side}resumed_passes", 0) for side in SIDES):
        passes += f" ({resumed} from the checkpoint)"
    solver = f"{rest.pop('solver')} on {rest.pop('device')}"
    if iterations := sum(rest.pop(f"{side}iterations", 0) for side in SIDES):
        solver += f", {wording.counted(iterations, 'iteration|iterations')}"
    reads = wording.counted(rest.pop("reads"), "read|reads")
    time = f"{rest.pop('seconds'):.2f} s"
    if phases := rest.pop("phases", None):
        time += ": " + ", ".join(f"{name} {seconds:.2f}" for name, seconds in phases.items())
    return [("solver", _shown(f"{solver}, {passes}, {reads} of the input")), ("time", time)]


def _written(rest: Summary) -> Rows:
    return _rows(rest, ("output", "files", "variables", "figure")) if "output" in rest else []


def _said(rest: Summary, key: str, title: str, phrase: Callable[[Any], str] = str) -> Rows:
    """One line if two fields agree, and otherwise one for each."""
    said = {side: phrase(rest.pop(side + key)) for side in SIDES if side + key in rest}
    if len(said) == 2 and said.get("left_") == said.get("right_"):
        return [(title, _shown(f"both: {said['left_']}"))]
    return [(title, _shown(side.replace("_", ": ") + text)) for side, text in said.items()]


def _rows(rest: Summary, names: Iterable[str]) -> Rows:
    rows = []
    for name in names:
        if name.endswith("_bytes"):
            rows.append((_title(name.removesuffix("_bytes")), wording.size(rest.pop(name))))
        elif name in rest:
            rows.append((_title(name), _shown(rest.pop(name))))
    return rows


def _aligned(rows: Rows) -> str:
    width, lines, last = max((len(title) for title, _ in rows), default=0), [], None
    for title, text in rows:
        lines.append(f"{'' if title == last else title:<{width}}  {text}")
        last = title
    return "\n".join(lines)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _title(name: str) -> str:
    return name.replace("_", " ")


def _shown(value: Any) -> str:
    """Names come from files, and must not carry a terminal's control codes."""
    if isinstance(value, list):
        return (", " if _is_list_of(int, value) else "; ").join(map(_shown, value))
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
