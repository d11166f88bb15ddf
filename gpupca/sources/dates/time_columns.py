"""Which of a table's columns say when its rows are, and what they say."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.clock import DAY, Clock, decode_time, holds_dates
from gpupca.sources.dates.time_axis import fields_of_digits, on_calendar
from gpupca.sources.dates.time_units import are_years
from gpupca.sources.dates.written import NotADate, looks_like_date, month_number, read_dates
from gpupca.sources.tables import NUMBER, YEAR_TITLE, Decimals, LineError, whole_number

CALENDAR = "proleptic_gregorian"
TITLES = {
    "year": rf"{YEAR_TITLE.pattern}|yyyy|jaar|(decimal|dec|frac\w*).?year|year.?(decimal|frac\w*)",
    "month": r"months?|mon|mth|mo|mm|monat|mois|mes|mês|mese|maand|seas(on)?",
    "day": r"day|dd|tag|jour|d[ií]a|giorno|dag",
    "hour": r"hour|hr|hh|stunde|heure|hora",
    "date": r"(\w+[ _])?(dates?|datum|fecha)\b.*|date.?time|yyyy-?mm(-?dd)?|year.?month|period",
    "time": r"(valid.)?time\b.*|timestamp|zeit|t|.* since \d.*",
}
"""In lower case. A `time` may hold plain numbers, whereas those of a `date` are always dates."""
ROW_NUMBER_TITLE = re.compile(r"|index|unnamed: 0|rows?|n|n[or]\.?|id|sample")
SPREADSHEET_EPOCH = -25569 * DAY
"""December 30, 1899, from which spreadsheets count the days."""
SERIALS = range(3_000, 110_000)
"""Of 1908 to 2200, one of which a record reaches. Smaller numbers could be years."""
GROUPED = re.compile(
    r"[-+]?\d{1,3}(?:(?:(,)\d{3})+\.\d+|(?:(\.)\d{3})+,\d+|(?:([ '\xa0\u202f])\d{3})+(?:[.,]\d+)?)"
)
SEASONS = "DJFMAMJJASONDJ"
LATEST_TIMESTAMP = 1.8e9
"""Ten digits from here on may be YYYYMMDDhh, from the year 1800."""


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    texts: list[str]
    lines: list[int]

    @property
    def kind(self) -> str | None:
        return kind_of(self.title)

    @property
    def holds_numbers(self) -> bool:
        return any(map(NUMBER.fullmatch, self.ungrouped))

    @cached_property
    def ungrouped(self) -> list[str]:
        """Without the separator of thousands, where some number leaves no doubt which that is."""
        grouped = next(filter(None, map(GROUPED.fullmatch, self.texts)), None)
        if grouped is None:
            return self.texts
        separator = next(filter(None, grouped.groups()))
        return [re.sub(rf"(?<=\d)[{separator}](?=\d{{3}}(\D|$))", "", t) for t in self.texts]

    def numbers(self) -> np.ndarray:
        decimals, owner = Decimals(), f"the column {self.title}".strip()
        read = [
            decimals.read(*each, owner) for each in zip(self.lines, self.ungrouped, strict=True)
        ]
        return np.array(read, float)

    def error(self, row: int, problem: str) -> LineError:
        return LineError(self.lines[row], f"{self.texts[row][:40]!r} {problem}")


def kind_of(title: str) -> str | None:
    return next(
        (kind for kind, names in TITLES.items() if re.fullmatch(names, title.lower())), None
    )


def could_be_time(text: str) -> bool:
    known = NUMBER.fullmatch(text) or whole_number(text) is not None or month_of(text)
    return bool(known or GROUPED.fullmatch(text) or looks_like_date(text))


def month_of(text: str) -> int | None:
    """From its number or name. A running season such as DJF stands for its middle month."""
    if len(text) == 3 and text in SEASONS:
        return SEASONS.index(text) + 1
    number = whole_number(text) or month_number(text)
    return number if number and 1 <= number <= 12 else None


def read_times(columns: list[Column]) -> tuple[Clock | None, list[Column]]:
    """The rows' times, or None if they are only numbered; and the columns that are left."""
    numbered = _counts_rows(columns[0])
    columns = columns[1:] if numbered else columns
    timely = [c for place, c in enumerate(columns) if _is_time(c, place, len(columns))]
    used = _time_columns(timely) or _untitled_times(columns, numbered)
    if not used:
        return None, columns
    left = [column for column in columns if column not in timely + used]
    if used[1:] and used[0].kind == "year":
        return _from_parts(used), left
    if used[1:]:
        texts = [" ".join(pair) for pair in zip(used[0].texts, used[1].texts, strict=True)]
        return _from_text(Column(used[0].title, texts, used[0].lines)), left
    return _from_one_column(used[0]), left


def dated(fields: np.ndarray, column: Column) -> Clock:
    try:
        return on_calendar(fields, CALENDAR)
    except ValueError as error:
        raise InputError(f"the column {column.title} does not hold dates: {error}") from None


def whole_numbers(column: Column) -> np.ndarray:
    numbers = [whole_number(text) for text in column.texts]
    if None in numbers:
        raise column.error(numbers.index(None), f"is not a whole number, as a {column.kind} is")
    return np.array(numbers)


def _counts_rows(column: Column) -> bool:
    """pandas and R write the rows' numbers first."""
    if not ROW_NUMBER_TITLE.fullmatch(column.title.lower()):
        return False
    counters = (list(map(str, range(first, first + len(column.texts)))) for first in (0, 1))
    return column.texts in counters


def _untitled_times(columns: list[Column], numbered: bool) -> list[Column]:
    """The first column. But if the rows' numbers came first, any other may as well hold values."""
    if not numbered:
        return columns[:1]
    if len(columns) < 2:
        return []
    return list(filter(_evidently_holds_times, columns))[:1]


def _evidently_holds_times(column: Column) -> bool:
    """Dates; or years in order, perhaps with their months and days."""
    if not all(map(NUMBER.fullmatch, column.texts)):
        return looks_like_date(column.texts[0])
    numbers = column.numbers()
    in_order = (np.diff(numbers) >= 0).all() or (np.diff(numbers) <= 0).all()
    return bool(in_order) and any(are_years(numbers // 100**parts) for parts in range(4))


def _is_time(column: Column, place: int, count: int) -> bool:
    """Titles such as T, mm and bloom_date may also stand over values."""
    title, first = column.title.lower(), column.texts[0]
    if column.kind in ("date", "time") and place and title not in ("date", "time"):
        return looks_like_date(first) or _is_time_of_day(first)
    last = place == count - 1
    return column.kind is not None and (not last or title in TITLES)


def _is_time_of_day(text: str) -> bool:
    return bool(re.fullmatch(r"\d\d?:\d\d.*", text))


def _time_columns(columns: list[Column]) -> list[Column]:
    """One column; a date and a time of day; or a year and its parts."""
    titled = {column.kind: column for column in reversed(columns)}
    written = [c for c in columns if c.kind == "date" or looks_like_date(c.texts[0])]
    if written:
        return [written[0], *[c for c in columns if _is_time_of_day(c.texts[0])][:1]]
    if "year" in titled and "month" in titled:
        parts = ["year", "month", "day", "hour"] if "day" in titled else ["year", "month"]
        return [titled[part] for part in parts if part in titled]
    return [titled["year"]] if "year" in titled else columns[:1]


def _from_parts(columns: list[Column]) -> Clock:
    year, month, *finer = columns
    months = [month_of(text) for text in month.texts]
    if None in months:
        raise month.error(months.index(None), "is not a month")
    fields = np.array([whole_numbers(year), months, np.ones(len(months)), np.zeros(len(months))])
    for row, (column, factor) in enumerate(zip(finer, (1, 3600), strict=False), 2):
        fields[row] = whole_numbers(column) * factor
    return dated(fields, columns[-1])


def _from_one_column(column: Column) -> Clock:
    wholes = [whole_number(text) for text in column.texts]
    if None not in wholes:
        return _from_numbers(column, np.array(wholes, float))
    numeric = [bool(NUMBER.fullmatch(text)) for text in column.ungrouped]
    # 06.1990 is June.
    if 2 * sum(numeric) <= len(numeric) or all(map(_is_month_dot_year, column.texts)):
        return _from_text(column)
    if not all(numeric):
        raise column.error(numeric.index(False), "is not a time like the others")
    return _from_numbers(column, column.numbers())


def _is_month_dot_year(text: str) -> bool:
    return bool(re.fullmatch(r"(0?[1-9]|1[0-2])\.(1[89]|2[01])\d\d", text))


def _from_text(column: Column) -> Clock:
    try:
        return dated(read_dates(column.texts), column)
    except NotADate as error:
        raise LineError(column.lines[error.position], str(error)) from None


def _from_numbers(column: Column, numbers: np.ndarray) -> Clock:
    """Whole years, and numbers that are evidently no dates, stay as they are."""
    if not (abs(numbers) < 1e14).all():
        raise column.error(int(abs(numbers).argmax()), "is too large for a time")
    units = re.search(r"\w+ since [^)\]]+", column.title)
    if units and holds_dates(
        counted := decode_time(xr.Variable("t", numbers, {"units": units[0]}))
    ):
        return Clock.of(counted.values)
    if are_years(numbers) and (numbers % 1).any():
        return _from_decimal_years(column, numbers)
    digits = len(str(int(numbers.min())))
    if column.kind == "year":
        return Clock(numbers)
    if (
        column.title.lower() == "timestamp"
        and digits in (9, 10)
        and numbers.min() < LATEST_TIMESTAMP
    ):
        return Clock(numbers, CALENDAR)
    if digits in (6, 8, 10, 12, 14) and are_years(numbers // 10 ** (digits - 4)):
        return dated(fields_of_digits(numbers, digits), column)
    return _from_serials(column, numbers) or Clock(numbers)


def _from_decimal_years(column: Column, years: np.ndarray) -> Clock:
    hundredths = np.round(years % 1 * 100, 6)
    # 1990.01 to 1990.12 are the months' numbers.
    if np.isin(hundredths, range(1, 13)).all() and np.ptp(hundredths):
        return dated(fields_of_digits(np.round(years * 100), 6), column)
    return Clock.of_decimal_years(years, CALENDAR)


def _from_serials(column: Column, numbers: np.ndarray) -> Clock | None:
    """Days could count from any origin, so it takes a title or a monthly rhythm to tell."""
    if int(numbers.max()) not in SERIALS or numbers.min() < -SERIALS.stop:
        return None
    clock = Clock(np.round(SPREADSHEET_EPOCH + numbers * DAY), CALENDAR)
    days, next_days = clock.fields[2], Clock(clock.values + DAY, CALENDAR).fields[2]
    in_rhythm = len(days) > 2 and ((days == days[0]).all() or (next_days == 1).all())
    return clock if in_rhythm or column.kind in ("date", "month") else None
