"""Delimited text as people and spreadsheets save it: its rows, and the numbers in them."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpupca.errors import InputError
from gpupca.output import PathLike

Row = tuple[int, list[str]]
"""A line's number in the file, and its cells."""
LARGEST_FILE = 200_000_000
MISSING = frozenset(["", "na", "nan", "n/a", "#n/a", "null", "none", "-", "–", "—", ".", "?"])  # noqa: RUF001
YEAR_TITLE = re.compile(
    r"(calendar.)?(years?|yrs?|jahr|ann[ée\ufffd]e|a[ñn\ufffd]o|anno)"
    r"([ _(\[]+(ad|ce|a\.d\.)[)\]]?)?|age_(ce|ad)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_COMMENT = re.compile(r'"?(sep=|#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?))')
"""A spreadsheet's errors begin like comments, and are cells."""
_WHOLE = re.compile(
    r"([-+]?(?:\d{1,3}(?:[,. \xa0\u202f']\d{3})+|\d{1,9}))(?:[.,]0{1,2})?", re.ASCII
)


class LineError(InputError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")


@contextmanager
def lines_of(path: PathLike, encoding: str | None = None) -> Iterator[list[str]]:
    """Errors from the block get the file's name. `encoding` is given if the user can choose it."""
    try:
        file = Path(path).expanduser()
        if file.stat().st_size > LARGEST_FILE:
            raise InputError(f"it is larger than the limit of {LARGEST_FILE // 10**6} MB")
        with file.open(encoding=encoding or "utf-8", errors="replace", newline="") as stream:
            text = stream.read(LARGEST_FILE).removeprefix("\ufeff")
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    try:
        if "\0" in text.rstrip("\0"):
            choice = ", or give the encoding, such as utf-16" if encoding else " in UTF-8"
            raise InputError(
                f"it is not {encoding or 'utf-8'} text; save a workbook as CSV{choice}"
            )
        # Two conversions of line ends leave CR CR LF, which is still one.
        yield re.split(r"\r\r\n|\r\n|\r|\n", text.rstrip("\0"))
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def rows_of(lines: list[str]) -> list[Row]:
    """The rows that hold anything."""
    kept = [
        (number, line)
        for number, line in enumerate(lines, 1)
        if line.strip() and not _COMMENT.match(line)
    ]
    delimiter = _delimiter([line for _, line in kept])
    texts = ((line.strip() if delimiter == " " else line) + "\n" for _, line in kept)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((kept[reader.line_num - 1][0], cells))
    except csv.Error as error:
        raise LineError(kept[reader.line_num - 1][0], f"{error}; is a quote not closed?") from error
    return rows


def cell(cells: list[str], column: int) -> str:
    """Rows often end with their last value."""
    return cells[column] if column < len(cells) else ""


def check_width(row: Row, header: Row) -> None:
    (line, cells), (title_line, titles) = row, header
    if any(cells[len(titles) :]):
        raise LineError(
            line,
            f"there are more values than the {len(titles)} names on line {title_line}; is a "
            "decimal comma not quoted?",
        )


def with_corner(titles: list[str], body: list[Row]) -> list[str]:
    """R leaves the column of the rows' names out of the header."""
    if not titles[0] or not all(len(cells) == len(titles) + 1 and cells[-1] for _, cells in body):
        return titles
    return ["", *titles]


def is_remarks(texts: list[str]) -> bool:
    """Whether a column holds words alone."""
    starts = [text[0] for text in texts if text.lower() not in MISSING]
    return bool(starts) and all(map(str.isalpha, starts))


def whole_number(text: str) -> int | None:
    """Also with its thousands grouped, or with the decimals of a spreadsheet's format."""
    if "e" in text.lower() and NUMBER.fullmatch(text):
        value = _as_float(text)
        return int(value) if value.is_integer() and abs(value) < 1e9 else None
    match = _WHOLE.fullmatch(text.replace("\u2212", "-"))
    if not match or len(text) > 12 or (re.fullmatch(r"-?0\D\d+", match[1])):
        return None
    return int(re.sub(r"[^-\d]", "", match[1]))


class Decimals:
    """Reads numbers, and holds them all to one decimal mark. Each distinct text is parsed once."""

    def __init__(self, meaning: str = "a number") -> None:
        self.meaning = meaning
        self._known: dict[str, float] = {}
        self._first_lines: dict[str, int] = {}

    def read(self, line: int, text: str, owner: str) -> float:
        """NaN for a missing value. `owner` is what messages call the column."""
        if text not in self._known:
            missing = text.lower() in MISSING
            self._known[text] = np.nan if missing else self._parsed(line, text, owner)
        return self._known[text]

    def _parsed(self, line: int, text: str, owner: str) -> float:
        if not NUMBER.fullmatch(text):
            raise LineError(line, f"{owner} has {text[:40]!r}, which is not {self.meaning}")
        for mark in set(text) & set(".,"):
            self._first_lines.setdefault(mark, line)
        if len(self._first_lines) == 2:
            raise LineError(
                line,
                f"{owner} has {text!r}, but line {min(self._first_lines.values())} has the other "
                "decimal mark; use one, and no thousands separators",
            )
        return _as_float(text)


def _as_float(text: str) -> float:
    return float(text.replace("\u2212", "-").replace(",", "."))


def _delimiter(lines: list[str]) -> str:
    """That of the rows in the middle, which are no titles or remarks."""
    sample = lines[len(lines) // 2 :][:21]
    # A comma comes last: beside any other separator, it is a decimal comma.
    return next((d for d in "\t;|," if 2 * sum(d in line for line in sample) > len(sample)), " ")
