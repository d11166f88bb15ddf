"""The ways to lay out a suite's rows. Each gives paragraphs of Markdown."""

from statistics import median

from gpupca.bench.table import TITLES, shown, table
from gpupca.bench.timing import Row

SIZES = ("small", "medium", "large")
COMMAND = "gpupca command"
TIMES = ("seconds", "first_run", "whole_process")
OF_THE_FIRST = ("passes", "over_floor", "error")
"""What a table with a row for each case shows of gpupca's own run."""


def by_case(rows: list[Row]) -> dict[str, list[Row]]:
    cases: dict[str, list[Row]] = {}
    for row in rows:
        cases.setdefault(row["case"], []).append(row)
    return cases


def every_row(rows: list[Row]) -> list[str]:
    """Cases that time nothing have other columns, and so a table of their own."""
    timed = {row["case"] for row in rows if "seconds" in row}
    parts = [[row for row in rows if (row["case"] in timed) == own] for own in (True, False)]
    return [table(part) for part in parts if part]


def side_by_side(rows: list[Row]) -> list[str]:
    """A row for each case, and a column for each contender."""
    names, lines = dict.fromkeys(row["contender"] for row in rows), []
    for case, (first, *others) in by_case(rows).items():
        line = {"case": case, **names, first["contender"]: _time(first)}
        line |= {row["contender"]: _time(row, with_ratio=True) for row in others}
        line |= {key: first[key] for key in OF_THE_FIRST if key in first}
        if errors := [row["error"] for row in others if "error" in row and _is_peer(row)]:
            line["peers' errors"] = ", ".join(shown(error, "error") for error in errors)
        lines.append(line)
    return [table(lines, {name: name for name in names})]


def by_size(rows: list[Row]) -> list[str]:
    """A row for each job, and a column for each size in Python and as a command."""
    sized: dict[str, Row] = {}
    unsized: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row["contender"] != "Python"):
        size, _, job = row["case"].partition("-")
        if size in SIZES:
            sized.setdefault(job, {"case": job})[f"{row['contender']}, {size}"] = _time(row)
        else:
            unsized.setdefault(row["case"], {"case": row["case"]})[row["contender"]] = _time(row)
    return [table(list(lines.values())) for lines in (sized, unsized) if lines]


def against_the_fastest(rows: list[Row]) -> list[str]:
    """The median and the range over the cases, and then every row."""
    by_title = {TITLES.get(key, "whole process"): leads(rows, key) for key in TIMES}
    # A command is a process of its own, so it stands against the peers' whole processes.
    commands = [row for row in rows if row["contender"] == COMMAND and "seconds" in row]
    commands = [row | {"contender": "gpupca", "whole_process": row["seconds"]} for row in commands]
    by_title["whole command"] = leads([*commands, *filter(_is_peer, rows)], "whole_process")
    lines = []
    for title, found in by_title.items():
        if ratios := list(found.values()):
            spread = {"median": median(ratios), "least": min(ratios), "most": max(ratios)}
            heading = {"the fastest peer's time over gpupca's": title}
            lines.append(heading | spread | {"cases": len(ratios)})
    return [table(lines), *every_row(rows)] if lines else every_row(rows)


def leads(rows: list[Row], key: str = "seconds") -> dict[str, float]:
    """For each case, the fastest peer's time over gpupca's, however large that peer's error."""
    found = {}
    for case, own in by_case([row for row in rows if key in row]).items():
        theirs = [row[key] for row in own if _is_peer(row)]
        if theirs and own[0]["contender"] == "gpupca":
            found[case] = min(theirs) / own[0][key]
    return found


def _is_peer(row: Row) -> bool:
    return not row["contender"].startswith("gpupca")


def _time(row: Row, with_ratio: bool = False) -> str:
    if "seconds" not in row:
        return row["note"].partition(":")[0]
    ratio = f" ({shown(row['ratio'])}\N{MULTIPLICATION SIGN})" if with_ratio else ""
    return shown(row["seconds"]) + ratio


LAYOUTS = {
    "rows": every_row,
    "side by side": side_by_side,
    "by size": by_size,
    "against the fastest": against_the_fastest,
}
