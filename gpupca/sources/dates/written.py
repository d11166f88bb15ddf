"""Dates as people and programs write them: as text, or as numbers such as 19900615."""

import re
from collections.abc import Sequence

import numpy as np

from gpupca.errors import InputError

Moment = tuple[int, int, int, float]
"""Year, month, day and second of the day."""

MONTH_WORDS = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février fevrier febrero febbraio fevereiro februari",
    "march märz maerz mrz mär mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre decembre diciembre dicembre dezembro",
)
"""In English, German, French, Spanish, Italian, Portuguese and Dutch."""
_TIME_OF_DAY = re.compile(
    r"(?:[t_ ]|, )\s*(\d\d?):(\d\d)(?::(\d\d?(?:[.,]\d+)?))?"
    r"\s*([ap]m)?\s*(?:z|utc|gmt|[-+][\d:]+)?$"
)
_ISO_HOUR = re.compile(r"(?<=\d\d)[t_](\d\d)(\d\d)?(\d\d(?:\.\d+)?)?()z?$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+")
_DIGITS = re.compile(r"(\d{4})(\d\d)(\d\d)?(?:(\d\d)(\d\d)?(\d\d)?)?")


class NotADate(InputError):
    """The text at `position` is no date, or could be more than one."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


def month_number(word: str) -> int | None:
    """Of a month's name, or of enough of its start to tell which it is."""
    word = word.lower().rstrip(".")
    fitting = [
        number
        for number, names in enumerate(MONTH_WORDS, 1)
        if len(word) >= 3 and any(name.startswith(word) for name in names.split())
    ]
    return fitting[0] if len(fitting) == 1 else None


def read_dates(texts: Sequence[str]) -> np.ndarray:
    """Year, month, day and second of the day: 4 x texts. Time zones are left aside.

    Whether the day or the month comes first is decided once, from all the texts.
    """
    readings, failures = [], []
    for day_first in (True, False):
        try:
            readings.append(_read_all(texts, day_first))
        except NotADate as failure:
            failures.append(failure)
        if readings and not any(re.match(r"\s*\d\d?[-/ ]\d\d?\D", text) for text in texts):
            break
    if not readings:
        raise max(failures, key=lambda failure: failure.position)
    if len(readings) == 1 or np.array_equal(readings[0], readings[1]):
        return readings[0]
    return _monthly_reading(texts, *readings)


def looks_like_date(text: str) -> bool:
    """Also with a year of two digits, which `read_dates` refuses; but not 1.25."""
    if re.fullmatch(r"\d+[.,]\d+", text):
        return False
    return bool(_moment(text, True, century=2000) or _moment(text, False, century=2000))


def _read_all(texts: Sequence[str], day_first: bool) -> np.ndarray:
    moments = []
    for position, text in enumerate(texts):
        moment = _moment(text, day_first)
        if moment is None:
            problem = "is not a date like the others" if position else "is not a date"
            if _moment(text, day_first, century=2000):
                problem = "does not say its century"
            raise NotADate(f"{text[:40]!r} {problem}; write dates as 1990-06-15", position)
        moments.append(moment)
    return np.array(moments, float).T


def _monthly_reading(texts: Sequence[str], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same day of each month, for years on end, is likelier than January 1 to 12 of each."""
    for reading in (first, second):
        year, month, day, _ = reading
        months = np.unique(12 * year + month)
        same_day = (day == day[0]).all()
        if same_day and len(np.unique(year)) > 1 and len(np.unique(month)) > 1 and len(months) > 2:
            return reading
    position = int((first != second).any(axis=0).argmax())
    raise NotADate(
        f"{texts[position]!r} could have the day or the month first; write dates as 1990-06-15",
        position,
    )


def _moment(text: str, day_first: bool, century: int | None = None) -> Moment | None:
    text, second = _without_time_of_day(text.strip(" \0").lower())
    date: tuple[int, int, int] | None
    if digits := _DIGITS.fullmatch(text):
        year, month, day, *time_of_day = (int(part or -1) for part in digits.groups())
        second += float(np.maximum(time_of_day, 0) @ [3600, 60, 1])
        date = year, month, abs(day)
    else:
        date = _date(_WEEKDAY.sub("", text), day_first, century)
    if date is None or not (1 <= date[1] <= 12 and 1 <= date[2] <= 31 and second <= 86400):
        return None
    return *date, second


def _without_time_of_day(text: str) -> tuple[str, float]:
    match = _TIME_OF_DAY.search(text) or _ISO_HOUR.search(text)
    if not match or len(text[: match.start()]) < len("1990-6"):
        return text, 0.0
    hour, minute, second = (float((part or "0").replace(",", ".")) for part in match.groups()[:3])
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "pm")
    return text[: match.start()], 3600 * hour + 60 * minute + second


def _date(text: str, day_first: bool, century: int | None) -> tuple[int, int, int] | None:
    # Such as 3rd, "15 de junio de 1990", 1990m06 and 1990年6月15日.
    text = re.sub(r"(?<=\d)(st|nd|rd|th|er|m(?=\d)|[年月日])|\b(de|of)\b", " ", text)
    if not re.fullmatch(r"\w[-\w/., ]*", text):
        return None
    numbers, words = re.findall(r"[0-9]+", text), re.findall(r"[^\W\d_]+", text)
    if len(numbers) + len(words) not in (2, 3) or len(words) > 1 or max(map(len, numbers)) > 4:
        return None
    if len(numbers[0]) == 4:
        year, others, day_first = int(numbers[0]), numbers[1:], False
    elif len(numbers[-1]) == 4 or (century and len(numbers[-1]) == 2):
        year, others = int(numbers[-1]), numbers[:-1]
        # No country writes the month first with dots.
        day_first = day_first or "." in text
    else:
        return None
    month_and_day = _month_and_day([int(other) for other in others], words, day_first)
    return year, *month_and_day


def _month_and_day(numbers: list[int], words: list[str], day_first: bool) -> tuple[int, int]:
    if words:
        return month_number(words[0]) or 0, numbers[0] if numbers else 1
    if len(numbers) == 1:
        return numbers[0], 1
    first, second = numbers
    return (second, first) if day_first else (first, second)
