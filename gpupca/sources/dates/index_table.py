"""An index in a table: a header, and under it times and values."""

import re

import numpy as np

from gpupca.errors import InputError
from gpupca.output import PathLike
from gpupca.sources import tables
from gpupca.sources.clock import Clock
from gpupca.sources.dates import time_columns
from gpupca.sources.dates.time_columns import Column, could_be_time, kind_of, month_of
from gpupca.sources.tables import MISSING, NUMBER, LineError, Row, cell

MISSING_CODES = (-9.99, -99, -99.9, -99.99, 99.99, -999, -999.9, -999.99, -9999)
LONGEST_PREAMBLE = 200
"""Rows above the header, comments aside. No more are searched for one that names a time."""
LAYOUT = "it must have a header, and under it rows of a year or a date, and numbers"


def read_index(path: PathLike, name: str | None) -> tuple[str, Clock | None, np.ndarray]:
    """The column's name, its times in order, and its values. Rows may have no times but a count."""
    with tables.lines_of(path) as lines:
        columns = _columns(tables.rows_of(_with_header_uncommented(lines)))
        clock, columns = time_columns.read_times(columns)
        if name is None and clock and not clock.calendar and _are_months(columns[:12]):
            clock, column = _by_month(clock, columns[:12])
        else:
            column = _choose(columns, name)
        values = _values(column)
        if clock is None:
            return column.title, None, values
        kept = _each_time_once(clock, column, values)
        return column.title or "index", clock[kept], values[kept]


def _with_header_uncommented(lines: list[str]) -> list[str]:
    """NumPy's `savetxt` writes its header as a comment, right above the values."""
    first = next((i for i, line in enumerate(lines) if line.strip() and line[0] != "#"), 0)
    if not first or not re.match(r"\s*\d", lines[first]):
        return lines
    return [*lines[: first - 1], lines[first - 1].lstrip("# "), *lines[first:]]


def _columns(rows: list[Row]) -> list[Column]:
    """Without the titles above the header, the remarks below the values, and empty columns."""
    start, at = _titled_header(rows) or _plain_header(rows)
    title_line, titles = rows[start]
    body = _body([row for row in rows[start + 1 :] if row[1] != titles], at)
    if at == 0 and not kind_of(titles[0]):
        titles = tables.with_corner(titles, body)
    for row in body:
        tables.check_width(row, (title_line, titles))
    lines = [line for line, _ in body]
    columns = [
        Column(title, [cell(cells, place) for _, cells in body], lines)
        for place, title in enumerate(titles)
    ]
    return [column for column in columns if column.title or any(column.texts)]


def _titled_header(rows: list[Row]) -> tuple[int, int] | None:
    """The first row of names that has a time's name over times, and that column."""
    for start, (_, titles) in enumerate(rows[:LONGEST_PREAMBLE]):
        below = [cells for _, cells in rows[start + 1 : start + 3]]
        if not below or not _could_be_header(titles, below[0]):
            continue
        for at, title in enumerate(titles):
            if kind_of(title) and any(could_be_time(cell(cells, at)) for cells in below):
                return start, at
    return None


def _could_be_header(titles: list[str], below: list[str]) -> bool:
    """Unlike "Year, 2024", or a title over the row that really names the times."""
    names = [title for title in titles if title and not could_be_time(title)]
    by_month = sum(map(bool, map(month_of, titles))) == 12
    names_below = any(kind_of(text) and "yyyy" not in text.lower() for text in below)
    return (len(names) > 1 or by_month) and not names_below


def _plain_header(rows: list[Row]) -> tuple[int, int]:
    """The row over the values, whose first column is taken for their times."""
    complete = [i for i, (_, cells) in enumerate(rows) if _holds_time_and_value(cells)]
    if not complete:
        raise InputError(LAYOUT)
    first = complete[len(complete) // 2]
    at = next(place for place, text in enumerate(rows[first][1]) if text)
    first = next(i for i in complete if could_be_time(cell(rows[i][1], at)))
    while first and _is_row_of_values(rows[first - 1][1], at):
        first -= 1
    if not first:
        raise InputError(LAYOUT)
    return first - 1, at


def _holds_time_and_value(cells: list[str]) -> bool:
    first, *others = filter(None, cells)
    return could_be_time(first) and any(map(NUMBER.fullmatch, others))


def _is_row_of_values(cells: list[str], at: int) -> bool:
    """Even if its time is mistyped, since only totals and remarks may be left out in silence."""
    if could_be_time(cell(cells, at)):
        return len(cells) > 1
    return cell(cells, at)[:1].isdigit() and any(map(NUMBER.fullmatch, cells))


def _body(rows: list[Row], at: int) -> list[Row]:
    """Without a row of units above the values, or remarks and totals below them."""
    first, last = 0, len(rows)
    while first < last and not any(map(could_be_time, rows[first][1])):
        first += 1
    while first < last and not _is_row_of_values(rows[last - 1][1], at):
        last -= 1
    if first == last:
        raise InputError(LAYOUT)
    return rows[first:last]


def _are_months(columns: list[Column]) -> bool:
    return [month_of(column.title) for column in columns] == list(range(1, 13))


def _by_month(years: Clock, columns: list[Column]) -> tuple[Clock, Column]:
    """A row for each year and a column for each month, as most agencies publish their indices."""
    texts = [
        text for row in zip(*(column.texts for column in columns), strict=True) for text in row
    ]
    column = Column("index", texts, np.repeat(columns[0].lines, 12).tolist())
    months = np.tile(np.arange(1, 13), len(years))
    fields = np.array([years.values.repeat(12), months, np.ones(len(texts)), np.zeros(len(texts))])
    return time_columns.dated(fields, column), column


def _choose(columns: list[Column], name: str | None) -> Column:
    numeric = [column for column in columns if column.holds_numbers] or columns
    fitting = numeric
    if name is not None:
        fitting = [column for column in columns if column.title == name]
        fitting = fitting or [c for c in columns if c.title.casefold() == name.casefold()]
    if len(fitting) == 1:
        return fitting[0]
    if not numeric:
        raise InputError(LAYOUT)
    if name is not None and fitting:
        raise InputError(f"{len(fitting)} columns are called {name}; rename one")
    raise InputError(
        f"name the column to use, one of: {', '.join(c.title for c in numeric)}. A command takes "
        "FILE:COLUMN; in Python, give that column as a pandas Series"
    )


def _values(column: Column) -> np.ndarray:
    _refuse_grouped_thousands(column)
    values = column.numbers()
    coded = np.isin(values, MISSING_CODES)
    others = abs(values[~coded & ~np.isnan(values)])
    if coded.any() and abs(values[coded]).max() > 2 * others.max(initial=0):
        row = int(coded.argmax())
        raise column.error(row, "looks like a code for a missing value; leave those cells empty")
    return values


def _refuse_grouped_thousands(column: Column) -> None:
    """Beside 998, the value 1,013 could be a thousand times what a decimal mark makes it."""
    texts = [text.lstrip("+-\u2212") for text in column.ungrouped if text.lower() not in MISSING]
    grouped = [text for text in texts if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text)]
    small = [text for text in texts if re.fullmatch(r"\d{1,3}", text)]
    if not grouped or len(grouped) + len(small) < len(texts):
        return
    if "," in grouped[0] or any(len(text) == 3 for text in small):
        row = next(i for i, text in enumerate(column.ungrouped) if text.endswith(grouped[0]))
        raise column.error(row, "could have a decimal mark or a thousands separator; use neither")


def _each_time_once(clock: Clock, column: Column, values: np.ndarray) -> np.ndarray:
    """Rows in order of time. One that repeats another counts once."""
    _, firsts, times = np.unique(clock.values, return_index=True, return_inverse=True)
    earlier = values[firsts[times]]
    for row in np.flatnonzero((values != earlier) & ~(np.isnan(values) & np.isnan(earlier))):
        raise LineError(
            column.lines[row],
            f"{clock.describe(int(row))} has another value on line "
            f"{column.lines[firsts[times[row]]]}; the table needs one row for each time",
        )
    return firsts
