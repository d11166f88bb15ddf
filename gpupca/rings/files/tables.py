"""Ring widths and pith offsets in delimited text, as spreadsheets save it."""

import re
from itertools import takewhile

import numpy as np

from gpupca.errors import InputError
from gpupca.output import as_text_cell
from gpupca.rings.files.records import Record
from gpupca.sources.tables import (
    MISSING,
    NUMBER,
    YEAR_TITLE,
    Decimals,
    LineError,
    Row,
    cell,
    check_width,
    is_remarks,
    rows_of,
    whole_number,
    with_corner,
)

MISSING_NUMBERS = (-9, -9.99, -99, -99.9, -99.99, -999, -999.9, -9999)


def records(lines: list[str], notes: list[str]) -> list[Record]:
    """One column of years and one for each series, under a row of names."""
    rows = rows_of(lines)
    start, at = _header(rows)
    (title_line, titles), body = rows[start], _body(rows[start + 1 :], at, notes)
    if at == 0 and not YEAR_TITLE.fullmatch(titles[0]):
        titles = with_corner(titles, body)
    years, decimals = _years((title_line, titles), body, at), Decimals("a width in mm")
    suffix = "_raw" if titles[at].lower().startswith("age_") else ""
    found = []
    for column, title in enumerate(titles):
        texts = [cell(cells, column) for _, cells in body]
        if column == at or (not title and (column < at or not any(texts))):
            continue
        if is_remarks(texts):
            notes.append(f"the column {title or column + 1} holds only text, and is left out")
            continue
        if not title:
            raise LineError(title_line, f"column {column + 1} has values but no name")
        widths = _widths(body, texts, title, decimals)
        found.append(Record(_unguarded(title).removesuffix(suffix), years, widths))
    return found


def pith_offsets(lines: list[str]) -> dict[str, int]:
    """A name and an age on each row, under an optional header."""
    offsets: dict[str, int] = {}
    name_at, age_at, headed = 0, 1, False
    for number, cells in rows_of(lines):
        if not offsets and (columns := _pith_header(cells)):
            (name_at, age_at), headed = columns, True
            continue
        name, text = cell(cells, name_at), cell(cells, age_at)
        if (age := whole_number(text)) is None:
            if (offsets or headed) and text.lower() not in MISSING:
                raise LineError(number, f"expected a whole number of years, but found {text!r}")
        elif not name:
            raise LineError(number, f"the pith offset {text} has no series' name")
        elif offsets.setdefault(_unguarded(name), age) != age:
            raise LineError(number, f"series {name} has two pith offsets")
    if not offsets:
        raise InputError("it holds no pith offsets: each row needs a series' name and an age")
    return offsets


def _unguarded(name: str) -> str:
    return name[1:] if name.startswith("'") and as_text_cell(name) != name else name


def _pith_header(cells: list[str]) -> tuple[int, int] | None:
    """The columns of the names and of the ages, if this row is their header."""
    ages = [i for i, text in enumerate(cells) if re.search("pith|offset|^po$", text.lower())]
    if not ages or any(whole_number(text) is not None for text in cells):
        return None
    names = [i for i, text in enumerate(cells) if text and i != ages[0]]
    return (names[0], ages[0]) if names else None


def _header(rows: list[Row]) -> tuple[int, int]:
    """Which row has the names, and which column the years."""
    if titled := _titled_years(rows):
        return titled
    preamble = list(takewhile(lambda row: not _is_data(row[1]), rows))
    if not preamble or len(preamble) == len(rows):
        raise LineError(
            rows[0][0] if rows else 1,
            "expected a row of names, as in year,A1,A2, and under it one row for each year",
        )
    number, titles = preamble[-1]
    at = next(i for i, text in enumerate(rows[len(preamble)][1]) if text)
    if re.search(r"(?<![a-z])b\.?p(?![a-z])", cell(titles, at).lower()):
        raise LineError(number, "years before present run backwards; give calendar years")
    return len(preamble) - 1, at


def _titled_years(rows: list[Row]) -> tuple[int, int] | None:
    for start, (_, cells) in enumerate(rows):
        at = next((i for i, text in enumerate(cells) if YEAR_TITLE.fullmatch(text)), None)
        if at is not None and sum(map(bool, cells)) > 1:
            # A title such as "Year, 2024" has no year under it.
            below = [whole_number(cell(row, at)) for _, row in rows[start + 1 : start + 3]]
            if any(year is not None for year in below):
                return start, at
        if _is_data(cells) and sum(map(bool, map(NUMBER.fullmatch, cells))) > 1:
            break
    return None


def _is_data(cells: list[str]) -> bool:
    """A year and numbers. Names may be numbers too, but then the corner is a word or empty."""
    values = [text for text in cells if text.lower() not in MISSING]
    if not values or any(YEAR_TITLE.fullmatch(text) for text in values):
        return False
    if not cells[0] and all(text.isdigit() for text in values):
        return False
    return len(cells) > 1 and whole_number(values[0]) is not None


def _body(rows: list[Row], at: int, notes: list[str]) -> list[Row]:
    """Without a row of units above the values, or remarks and totals below them."""
    first, last = 0, len(rows)
    while first < last and not any(map(NUMBER.fullmatch, rows[first][1])):
        first += 1
    while first < last and not re.search(r"^\W*\d", cell(rows[last - 1][1], at)):
        number, cells = rows[last - 1]
        if NUMBER.fullmatch(next(filter(None, cells))):
            break
        notes.append(f"line {number} has no year, and is left out")
        last -= 1
    return rows[first:last]


def _years(header: Row, body: list[Row], at: int) -> np.ndarray:
    lines: dict[int, int] = {}
    for number, cells in body:
        year = whole_number(cell(cells, at))
        if year is None:
            raise LineError(number, f"expected a year, but found {cell(cells, at)!r}")
        if lines.setdefault(year, number) != number:
            raise LineError(
                number,
                f"the year {year} is on line {lines[year]} too; the table needs one row for each "
                "year and one column for each series",
            )
        check_width((number, cells), header)
    return np.array(list(lines), np.int64)


def _widths(body: list[Row], texts: list[str], name: str, decimals: Decimals) -> np.ndarray:
    owner = f"series {name}"
    read = [decimals.read(row[0], text, owner) for row, text in zip(body, texts, strict=True)]
    widths = np.array(read, float)
    widths[np.isin(widths, MISSING_NUMBERS)] = np.nan
    for wrong in np.flatnonzero((widths < 0) | np.isinf(widths)):
        raise LineError(
            body[wrong][0],
            f"{owner} has the width {texts[wrong]}; leave a missing value empty, and write 0 "
            "for an absent ring",
        )
    return widths
