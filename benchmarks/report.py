"""python -m benchmarks.report: writes docs/timings.md and the chart, from the saved figures."""

import json
import re
from pathlib import Path
from typing import Any

from benchmarks.sections import OLDER_FIELDS, OPENING, SECTIONS, Section
from benchmarks.tables import LAYOUTS, by_case, leads

RESULTS, DOCS = Path(__file__).parent / "results", Path(__file__).parents[1] / "docs"
OURS, THEIRS = "#1f6fb4", "#b4b4b4"
INCHES_FOR_A_BAR, BARS_FOR_TITLES = 0.27, 3
"""The chart's height follows its bars, with room for each part's titles."""
Report = dict[str, Any]


def saved_reports(folder: Path = RESULTS) -> dict[str, Report]:
    """In the page's order."""
    paths = {path.stem: path for path in folder.glob("*.json")}
    if unknown := sorted(paths.keys() - SECTIONS.keys()):
        raise LookupError(f"benchmarks/sections.py does not say what {unknown[0]}.json measures")
    return {name: json.loads(paths[name].read_text()) for name in SECTIONS if name in paths}


def page(reports: dict[str, Report]) -> str:
    sections = (_section(name, SECTIONS[name], report) for name, report in reports.items())
    text = "\n".join([OPENING, *sections])
    # The linter keeps this sign out of the source.
    return re.sub(r"(?<=\s)x(?=\s)", "\N{MULTIPLICATION SIGN}", text)


def _section(name: str, section: Section, report: Report) -> str:
    command = report["suite"] + (" --device cuda" if name.endswith("-cuda") else "")
    origin = [f"Suite `{command}`, with version {report['version']}, on {report['machine']}."]
    rows = [row for row in report["rows"] if row["case"] != "machine"]
    for limits in (row for row in report["rows"] if row["case"] == "machine"):
        origin.append(f"Its measured limits are {limits['note'].replace('_', ' ')}.")
    # The whole process has been timed for as long as the fields have followed real ones.
    keys = {key for row in rows for key in row}
    if section.uses_fields and "first_run" in keys and "whole_process" not in keys:
        origin.append(OLDER_FIELDS)
    tables = LAYOUTS[section.layout](rows)
    return "\n\n".join([f"## {section.title}", section.text, "\n".join(origin), *tables]) + "\n"


def chart(reports: dict[str, Report]) -> Any:
    from matplotlib.figure import Figure

    drawn = {"realistic-cpu": _draw_leads, "engine-cpu": _draw_times, "engine-cuda": _draw_times}
    names = [name for name in drawn if name in reports]
    heights = []
    for name in names:
        cases = by_case(reports[name]["rows"])
        bars = len(cases) if drawn[name] is _draw_leads else max(map(len, cases.values()))
        heights.append(INCHES_FOR_A_BAR * (bars + BARS_FOR_TITLES))
    figure = Figure((11, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(names), 1, squeeze=False, height_ratios=heights)
    for name, part in zip(names, parts.flat, strict=True):
        report = reports[name]
        shows = drawn[name](part, [row for row in report["rows"] if "seconds" in row])
        title = f"{shows}: version {report['version']} on {report['machine']}"
        part.suptitle(title, fontweight="bold", fontsize=10)
    return figure


def _draw_leads(part: Any, rows: list[dict[str, Any]]) -> str:
    ratios = leads(rows)
    _draw_bars(part.subplots(), ratios, dict.fromkeys(ratios, OURS))
    return "The fastest peer's time over gpupca's"


def _draw_times(part: Any, rows: list[dict[str, Any]]) -> str:
    cases = by_case(rows)
    for axes, case in zip(part.subplots(1, len(cases), squeeze=False).flat, cases, strict=True):
        seconds = {row["contender"]: row["seconds"] for row in cases[case]}
        _draw_bars(axes, seconds, {name: OURS if "gpupca" in name else THEIRS for name in seconds})
        axes.set_title(case, fontsize=10)
    return "Seconds for 20 modes"


def _draw_bars(axes: Any, lengths: dict[str, float], colours: dict[str, str]) -> None:
    names = sorted(lengths, key=lambda name: -lengths[name])
    bars = axes.barh(names, [lengths[n] for n in names], color=[colours[n] for n in names])
    axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
    axes.set(xticks=[], xlim=(0, 1.25 * lengths[names[0]]))
    axes.tick_params(labelsize=8, length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    reports = saved_reports()
    (DOCS / "timings.md").write_text(page(reports), encoding="utf-8")
    chart(reports).savefig(DOCS / "performance.png", dpi=90)


if __name__ == "__main__":
    main()
