"""What the readers of both formats collect, and the frame that it becomes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.rings.stand import Stand, check_size
from gpupca.rings.wild import wild_rings

WIDEST_USUAL_MM = 50


@dataclass(frozen=True)
class Record:
    """One series, in mm, with NaN where it has no value."""

    name: str
    years: np.ndarray
    widths: np.ndarray

    def measured(self) -> "Record":
        known = self.widths >= 0
        return Record(self.name, self.years[known], self.widths[known])


def assembled(records: list[Record], notes: list[str]) -> pd.DataFrame:
    """Every year from the first ring to the last."""
    records = [record.measured() for record in records]
    dated = [record.years for record in records if len(record.years)]
    if not dated:
        raise InputError("it holds no ring widths")
    first = int(min(years.min() for years in dated))
    last = int(max(years.max() for years in dated))
    check_size(first, last, len(records))
    values = np.full((len(records), last - first + 1), np.nan)
    for row, record in zip(values, records, strict=True):
        row[record.years - first] = record.widths
    names = _distinct_names(records, notes)
    if any("\ufffd" in name for name in names):
        notes.append("some names are not UTF-8: give the encoding, such as cp1252, to keep them")
    if np.median(np.concatenate([record.widths for record in records])) > WIDEST_USUAL_MM:
        notes.append(f"most widths are above {WIDEST_USUAL_MM}: they are read as they are, as mm")
    frame = pd.DataFrame(values.T, pd.RangeIndex(first, last + 1, name="year"), names, copy=False)
    frame.attrs["notes"] = notes + [ring.description for ring in wild_rings(Stand.of(frame))]
    return frame


def _distinct_names(records: list[Record], notes: list[str]) -> list[str]:
    """A name that is used twice gets _2, _3 and so on."""
    taken = {record.name for record in records}
    uses: dict[str, int] = {}
    names = []
    for record in records:
        name = record.name
        if name in uses:
            while name in taken:
                uses[record.name] += 1
                name = f"{record.name}_{uses[record.name]}"
            taken.add(name)
            notes.append(f"the name {record.name} is used again: that series is called {name}")
        uses.setdefault(record.name, 1)
        names.append(name)
        if not len(record.years):
            notes.append(f"{name} has no rings")
    return names
