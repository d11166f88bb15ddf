"""Files of ring widths and of pith offsets."""

import re
from pathlib import Path

import pandas as pd

from gpupca.errors import InputError
from gpupca.output import PathLike
from gpupca.rings.files import tables, tucson
from gpupca.rings.files.records import assembled
from gpupca.sources.tables import YEAR_TITLE, lines_of


def read(
    path: PathLike, *, precision: float | None = None, encoding: str = "utf-8"
) -> pd.DataFrame:
    """Ring widths in mm from a Tucson file or a table: years down, series across.

    NaN is unmeasured and 0 is an absent ring. `frame.attrs["notes"]` lists what had to be decided.

    precision: 0.01 or 0.001, the unit in mm of any Tucson series that lacks its stop marker.
    """
    if precision is not None:
        tucson.check_precision(precision)
    notes: list[str] = []
    with lines_of(path, encoding) as lines:
        if _is_table(Path(path), lines):
            return assembled(tables.records(lines, notes), notes)
        return assembled(tucson.records(lines, precision, notes), notes)


def read_pith_offsets(path: PathLike, *, encoding: str = "utf-8") -> pd.Series:
    """From a table of names and ages. The age is the first ring's: 1 means the pith is there."""
    with lines_of(path, encoding) as lines:
        return pd.Series(tables.pith_offsets(lines), name="pith_offset").rename_axis("series")


def _is_table(path: Path, lines: list[str]) -> bool:
    if (suffix := path.suffix.lower()) == ".crn":
        raise InputError("a .crn file holds a chronology, not ring widths")
    if suffix in (".csv", ".tsv", ".rwl"):
        return suffix != ".rwl"
    head = [line for line in lines[:1000] if line.strip() and not line.startswith("#")][:20]
    corners = (re.split(r"[,;\t ]", line.strip())[0].strip('"') for line in head)
    separated = sum(bool(re.search(r"\d\"?[,;]", line)) for line in head)
    return 2 * separated > len(head) or any(map(YEAR_TITLE.fullmatch, corners))
