"""The ways in which files spell a unit of time, its origin and its calendar."""

import re
from typing import Any

import numpy as np

from gpupca.sources.dates.written import NotADate, read_dates
from gpupca.sources.sample_roles import SINCE

DAY = 86400.0
SECONDS = {
    "nanoseconds": 1e-9,
    "microseconds": 1e-6,
    "milliseconds": 1e-3,
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": DAY,
    "pentads": 5 * DAY,
    "weeks": 7 * DAY,
    "common_years": 365 * DAY,
}
MONTHS = {"months": 1, "seasons": 3, "years": 12}
"""Those who write these mean the calendar's, and not a twelfth of UDUNITS' tropical year."""
ABBREVIATIONS = {
    **{"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "msec": "milliseconds"},
    **{"s": "seconds", "sec": "seconds", "min": "minutes", "h": "hours", "hr": "hours"},
    **{"d": "days", "wk": "weeks", "mon": "months", "yr": "years"},
}
CALENDARS = {
    "standard": r"(mixed)?gregorian|utc|tai",
    "proleptic_gregorian": r"proleptic(gregorian)?|iso8601",
    "noleap": r"(gregorian)?noleaps?(years?)?|365(d|days?)?",
    "all_leap": r"allleap|366(d|days?)?",
    "360_day": r"360(d|days?)?|thirtydaymonths|uniform30day",
}
"""CF's name for each, and its other names without their punctuation."""


def unit_name(unit: str) -> str:
    """As `SECONDS` and `MONTHS` spell it, if it is one of theirs."""
    unit = unit.strip().lower()
    singular = unit.removesuffix("s")
    return ABBREVIATIONS.get(unit) or ABBREVIATIONS.get(singular) or f"{singular}s"


def are_years(numbers: np.ndarray) -> bool:
    """Whether numbers without a unit are likely to be years, and not counters or days."""
    return bool(numbers.min() >= 1000 and numbers.max() < 3000)


def calendar_of(attrs: dict[str, Any]) -> str:
    name = str(attrs.get("calendar") or attrs.get("calendar_type") or "standard").strip().lower()
    letters = re.sub(r"[-_ ]", "", name)
    return next((cf for cf, others in CALENDARS.items() if re.fullmatch(others, letters)), name)


def split_units(units: str) -> tuple[str, str] | None:
    """The unit and the origin of "days since 1950-01-01", in spellings that cftime reads."""
    parts = SINCE.split(units.strip(), maxsplit=1)
    if len(parts) < 2:
        return None
    return unit_name(parts[0]), _origin(parts[1])


def _origin(text: str) -> str:
    if year_first := re.match(r"(-?\d{1,5})(?:[-/](\d\d?)(?:[-/](\d\d?))?)?(?=$|[ T_Z])", text):
        # Models count from 0000-00-00, by which they mean the start of the year 0.
        month, day = (max(1, int(part or 1)) for part in year_first.groups()[1:])
        rest = re.sub("^_", " ", text[year_first.end() :])
        return f"{year_first[1]}-{month:02}-{day:02}{rest}"
    try:
        year, month, day, second = read_dates([text])[:, 0].astype(int).tolist()
    except NotADate:
        return text
    time_of_day = f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}"
    return f"{year:04}-{month:02}-{day:02} {time_of_day}"
