"""Reading the Tucson decadal format (.rwl), as the tree-ring data bank holds it."""

from collections.abc import Iterator
from itertools import groupby, pairwise

import numpy as np

from gpupca.errors import InputError
from gpupca.rings.files.records import Record
from gpupca.rings.files.tucson_lines import (
    COARSE_END,
    ENDS,
    FINE_END,
    GAP,
    Line,
    is_header,
    parse,
    resembles_data,
)
from gpupca.sources.tables import LineError

Numbered = tuple[int, Line]
HEADER_LINES = 3
LONGEST_SILENT_JUMP = 100
"""Years that a series may skip without a stop marker, before a mistyped year is likelier."""


def check_precision(precision: float) -> None:
    if precision not in (0.01, 0.001):
        raise InputError(f"the precision is 0.01 or 0.001, not {precision!r}")


def records(lines: list[str], precision: float | None, notes: list[str]) -> list[Record]:
    """A name that resumes in later years on the very next line is one series with a gap."""
    found, stretches = [], []
    for _, group in groupby(_data_lines(lines, notes), lambda numbered: numbered[1].name):
        run = _with_hyphenated_name(list(group))
        pieces: list[Record] = []
        for segment in _segments(run, notes):
            piece = _measured(segment, precision, notes)
            if pieces and len(piece.years) and piece.years[0] <= pieces[-1].years[-1]:
                found.append(_joined(pieces, notes))
                pieces = []
            if len(piece.years):
                pieces.append(piece)
                stretches.append(piece)
        found.append(_joined(pieces or [piece], notes))
    notes += _doubtful_units(stretches)
    return found


def _doubtful_units(stretches: list[Record]) -> Iterator[str]:
    """A wrong stop marker makes a stretch ten times too wide or too narrow."""
    means = np.array([stretch.widths.mean() for stretch in stretches])
    typical = np.median(means) if len(means) > 2 else 0
    for stretch, mean in zip(stretches, means, strict=True):
        if typical and len(stretch.years) >= 10 and not typical / 6 < mean < 6 * typical:
            yield (
                f"{stretch.name} is {mean / typical:.2g} times as wide as most series from "
                f"{stretch.years[0]} to {stretch.years[-1]}: check its stop marker"
            )


def _joined(pieces: list[Record], notes: list[str]) -> Record:
    for before, after in pairwise(pieces):
        notes.append(f"{after.name} stops in {before.years[-1]} and resumes in {after.years[0]}")
    years, widths = zip(*((piece.years, piece.widths) for piece in pieces), strict=True)
    return Record(pieces[0].name, np.concatenate(years), np.concatenate(widths))


def _data_lines(lines: list[str], notes: list[str]) -> Iterator[Numbered]:
    before: Line | None = None
    skipped: list[tuple[int, str]] = []
    for number, text in _without_header(_texts(lines), notes):
        line = parse(text, before)
        if text[0] == "#" and not (line and line.aligned and text[1] not in " #"):
            continue
        if line is None:
            skipped.append((number, text))
            continue
        if skipped:
            _check_skipped(skipped, before, line)
            skipped = []
        if line.stray:
            notes.append(f"line {number} has {line.stray!r} in {line.name}, which is no width")
        yield number, line
        before = line
    _check_skipped(skipped, before, None)


def _texts(lines: list[str]) -> list[tuple[int, str]]:
    """The lines that hold anything, with their numbers."""
    # DOS ended files with Ctrl-Z, and joined files keep their byte order marks.
    texts = (text.rstrip(" \t\x1a\x0c\xa0").lstrip("\ufeff").replace("\xa0", " ") for text in lines)
    return [(number, text) for number, text in enumerate(texts, 1) if text]


def _without_header(texts: list[tuple[int, str]], notes: list[str]) -> list[tuple[int, str]]:
    """A header may hold anything, so it is told by what follows: the first line of a series."""
    lines = [parse(text, None) for _, text in texts[: HEADER_LINES + 2]]
    openings = (
        (start, line)
        for start, (line, after) in enumerate(pairwise([*lines, None]))
        if line and _opens_series(line, after)
    )
    if not (opening := next(openings, None)):
        return texts
    start, line = opening
    # A damaged line of that series is no header.
    if any(line.name in text[:8] and not is_header(text) for _, text in texts[:start]):
        return texts
    for number, text in texts[:start]:
        if not is_header(text) and resembles_data(text, line.name):
            notes.append(f"line {number} is taken for a header: {text[:80]!r}")
    return texts[start:]


def _opens_series(line: Line, after: Line | None) -> bool:
    carries_on = after is not None and (after.name, after.year) == (line.name, line.next_year)
    return carries_on or line.values[-1] in ENDS or line.next_year % 10 == 0


def _check_skipped(skipped: list[tuple[int, str]], before: Line | None, after: Line | None) -> None:
    """Headers and remarks may stand between series, but nothing may be lost among them."""
    inside = before is not None and not set(before.values) & set(ENDS)
    inside &= not (before and after and before.next_year == after.year)
    for number, text in skipped:
        if inside or any(resembles_data(text, near and near.name) for near in (before, after)):
            raise LineError(
                number, f"expected a name, a year and whole numbers, but found {text[:80]!r}"
            )


def _with_hyphenated_name(run: list[Numbered]) -> list[Numbered]:
    """In ABCDEFG-1950 the hyphen is the name's if the years then run the right way."""
    lines = [line for _, line in run[:2]]
    if len(lines) < 2 or lines[0].year > -1000 or len(lines[0].name) != 7:
        return run
    if -lines[1].year != -lines[0].year + len(lines[0].values):
        return run
    return [(n, line._replace(name=f"{line.name}-", year=-line.year)) for n, line in run]


def _segments(run: list[Numbered], notes: list[str]) -> Iterator[list[Numbered]]:
    """Cut at each stop marker. A 999 is a value if its line is full and the next carries on."""
    segment: list[Numbered] = []
    for (number, line), (next_number, after) in pairwise([*run, (0, None)]):
        assert line is not None
        carries_on = after is not None and after.year == line.next_year
        values = line.values
        full = carries_on and (len(values) == 10 or line.next_year % 10 == 0)
        if FINE_END in values or (COARSE_END in values and not full):
            values = _without_padding(values)
        stops = values[-1] == FINE_END or (values[-1] == COARSE_END and not full)
        segment.append((number, line if values is line.values else line._replace(values=values)))
        if stops or after is None:
            yield segment
            segment = []
        elif not carries_on:
            _check_jump(number, line, next_number, after)
            notes.append(f"{line.name} skips the years {line.next_year} to {after.year - 1}")


def _without_padding(values: list[int]) -> list[int]:
    """Some programs fill the last line with zeros or markers after the stop marker."""
    tail = len(values)
    while tail and values[tail - 1] in (0, GAP, *ENDS):
        tail -= 1
    for marker in (FINE_END, COARSE_END):
        if marker in values[tail:]:
            return values[: values.index(marker, tail) + 1]
    return values


def _check_jump(number: int, line: Line, next_number: int, after: Line) -> None:
    if not 0 < after.year - line.next_year <= LONGEST_SILENT_JUMP:
        raise LineError(
            next_number,
            f"series {line.name} goes on at {after.year}, but line {number} ends at "
            f"{line.next_year - 1} with no stop marker; correct the year or the number of values, "
            "or end the series with 999 or -9999",
        )
    if after.year - line.next_year < 10 and not line.aligned:
        raise LineError(
            number,
            f"series {line.name} has too few values to reach {after.year}, and they are not in "
            f"columns, so their years are unknown; write {GAP} for each missing one",
        )


def _measured(segment: list[Numbered], precision: float | None, notes: list[str]) -> Record:
    last_number, last = segment[-1]
    values = np.array([value for _, line in segment for value in line.values])
    lengths = [len(line.values) for _, line in segment]
    shifts = np.array([line.year for _, line in segment]) - np.cumsum([0, *lengths[:-1]])
    years = np.arange(len(values)) + np.repeat(shifts, lengths)

    def line_of(position: np.integer) -> int:
        return segment[int(np.searchsorted(np.cumsum(lengths), position, "right"))][0]

    if values[-1] in ENDS:
        precision = 0.01 if values[-1] == COARSE_END else 0.001
        years, values = years[:-1], values[:-1]
    elif precision is None:
        raise LineError(
            last_number,
            f"series {last.name} ends with no stop marker, so its unit is unknown and it may be "
            "cut short; add 999 (0.01 mm) or -9999 (0.001 mm), or give the precision",
        )
    missing = values < 0
    codes = ", ".join(map(str, sorted(set(values[missing].tolist()) - {GAP})))
    if precision == 0.01 and (nines := values == COARSE_END).any():
        missing |= nines & (np.convolve(nines, [1, 0, 1])[1:-1] > 0)
        for position in np.flatnonzero(nines & ~missing):
            near = slice(max(position - 5, 0), position + 6)
            if values[near][~nines[near]].max(initial=0) < COARSE_END / 3:
                raise LineError(
                    line_of(position),
                    f"the 999 of series {last.name} in {years[position]} could be a ring of "
                    f"9.99 mm or a missing value; write 998 for a ring, or {GAP} for a gap",
                )
            notes.append(f"the 999 of {last.name} in {years[position]} is read as 9.99 mm")
    if missing.any():
        written = f", written as {codes}" if codes else ""
        notes.append(f"{last.name} has {missing.sum()} missing values{written}")
    return Record(last.name, years[~missing], values[~missing] / round(1 / precision))
