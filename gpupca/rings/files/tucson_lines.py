"""One line of a Tucson file: a name, a year, and a decade of integers."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

GAP = -999
COARSE_END, FINE_END = 999, -9999
"""The stop markers of a series in 0.01 mm, and of one in 0.001 mm."""
ENDS = (COARSE_END, FINE_END)
LONGEST_SPACED_NAME = 12

_HEAD = re.compile(r"(.{7})(-\d{4})|(.{8})( {3}\d| {2}[-\d]\d| [-\d]\d\d|[-\d]\d{3})", re.ASCII)
_FIELDS = re.compile(r"(?:[ \d-]{5}\d| {6}|    NA|   NaN)+", re.ASCII)
_PLAIN_FIELDS = re.compile(r"(?: [ \d-]{4}\d)+", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,9}", re.ASCII)
_GLUED = re.compile(r"(\S{8,}?)(-?\d{4})( .*)", re.ASCII)
_HEADER = re.compile(r".{6} [123](\s|$)")
_MISSING = ("", "NA", "NaN")


class Line(NamedTuple):
    name: str
    year: int
    values: list[int]
    aligned: bool
    """Whether the values stood in their columns, so that a blank could not have been lost."""
    stray: str = ""
    """What stood among the values and was no number."""

    @property
    def next_year(self) -> int:
        return self.year + len(self.values)


def parse(text: str, before: Line | None) -> Line | None:
    """None if this is not a line of data. `text` has no trailing blanks."""
    line = _in_columns(text)
    if line and (before is None or line.name == before.name):
        return line
    if line is None and not text.isascii():
        line = _in_columns(_padded_to_letters(text))
    # A shifted line can pass for an aligned one with another name.
    if before and (line is None or not _stops(before)) and (sequel := _sequel(text, before)):
        return sequel
    if line or (is_header(text) and (before is None or _stops(before))):
        return line
    return _likeliest_reading(text) or _with_stray_characters(text, before)


def is_header(text: str) -> bool:
    """Whether the line has a site's code and then 1, 2 or 3, as the data bank's headers do."""
    return bool(_HEADER.match(text))


def resembles_data(text: str, name: str | None) -> bool:
    """Whether a line that did not parse is damaged data, not a header or a remark.

    `name` is that of the next line of data.
    """
    words = text.replace(",", " ").split()
    if name and re.match(re.escape(name) + r"\s*\S{3,5}\s+\S{0,5}\d", text):
        return True
    if is_header(text):
        return False
    numbers = sum(bool(re.fullmatch(r"-?[\d.]+", word)) for word in words[1:])
    return numbers >= 2 and numbers > 0.7 * (len(words) - 1)


def _stops(line: Line) -> bool:
    return line.values[-1] in ENDS


def _padded_to_letters(text: str) -> str:
    """Some programs pad a name to 8 bytes, not to 8 letters."""
    spare = next((n for n in range(1, 7) if len(text[: 8 - n].encode()) == 8), 0)
    return text[: 8 - spare] + " " * spare + text[8 - spare :]


def _sequel(text: str, before: Line) -> Line | None:
    """The line, if it has the name of the one before and goes on at its next year."""
    if not text.startswith(before.name):
        return None
    line = _free(before.name, text.removeprefix(before.name).split())
    return line if line and line.year == before.next_year else None


def _likeliest_reading(text: str) -> Line | None:
    readings = list(_readings(text))
    whole_decades = (reading for reading in readings if reading.next_year % 10 == 0)
    stopped = (reading for reading in readings if abs(reading.year) > 99 and _stops(reading))
    return next(chain(whole_decades, stopped, readings), None)


def _in_columns(text: str) -> Line | None:
    head = _HEAD.match(text)
    if not head or "\t" in head[0] or not (name := (head[1] or head[3]).strip()):
        return None
    body = text[12:]
    # The columns after the tenth value may hold the site's code, or the number of the line.
    if body[60:61] == " " and (body[59] == " " or not _FIELDS.fullmatch(body[60:])):
        body = body[:60].rstrip()
    values = _fields(body)
    return Line(name, int(head[2] or head[4]), values, True) if values else None


def _with_stray_characters(text: str, before: Line | None) -> Line | None:
    """Where the columns still date every value, a field that is no number is a missing one."""
    head = _HEAD.match(text)
    if not head or len(text) <= 12 or not (name := (head[1] or head[3]).strip()):
        return None
    words = [text[i : i + 6] for i in range(12, min(len(text), 72), 6)]
    stray = [word.strip() for word in words if not _FIELDS.fullmatch(word)]
    # Decimals mean another unit, and a blank inside a field means that the columns have shifted.
    if re.search(r"\d[.,]\d|\d\s+\d", "|".join(words)):
        return None
    year = int(head[2] or head[4])
    carries_on = before is not None and (before.name, before.next_year) == (name, year)
    if not carries_on and 2 * len(stray) >= len(words):
        return None
    values = [(_fields(word) or [GAP])[0] for word in words]
    return Line(name, year, values, True, " ".join([*stray, text[72:]]).strip())


def _fields(body: str) -> list[int] | None:
    try:
        if _PLAIN_FIELDS.fullmatch(body):
            words = body.split()
            return list(map(int, words)) if 6 * len(words) == len(body) else None
        if _FIELDS.fullmatch(body):
            return [_value(body[i : i + 6].strip()) for i in range(0, len(body), 6)]
    except ValueError:
        pass
    return None


def _value(word: str) -> int:
    return GAP if word in _MISSING else int(word)


def _free(name: str, words: list[str]) -> Line | None:
    if len(words) < 2 or not _INTEGER.fullmatch(words[0]):
        return None
    if not all(word in _MISSING or _INTEGER.fullmatch(word) for word in words[1:]):
        return None
    return Line(name, int(words[0]), [_value(word) for word in words[1:]], False)


def _readings(text: str) -> Iterator[Line]:
    """Each way to cut the line into a name, which may hold spaces and digits, and the rest."""
    text = text.lstrip()
    if (glued := _GLUED.fullmatch(text)) and (values := _fields(glued[3])):
        yield Line(glued[1], int(glued[2]), values, True)
    for count, word in enumerate(re.finditer(r"\S+", text)):
        if count and word.end() > LONGEST_SPACED_NAME:
            return
        name, rest = text[: word.end()], text[word.end() :]
        if "\t" in name or (count and "   " in name):
            return
        year = re.match(r"\s+(-?\d{1,9})", rest, re.ASCII)
        if year and (values := _fields(rest[year.end() :])):
            yield Line(name, int(year[1]), values, True)
        elif line := _free(name, rest.split()):
            yield line
