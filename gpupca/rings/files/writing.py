"""Writing series as .rwl or CSV, and chronologies as .crn or CSV."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError, OutputError
from gpupca.output import PathLike, as_text_cell, atomic
from gpupca.rings.files.tucson import check_precision
from gpupca.rings.files.tucson_lines import COARSE_END, FINE_END, GAP
from gpupca.rings.stand import Stand, checked

NO_INDEX = 9990
"""What a .crn file holds for a year without a value."""


def write(frame: pd.DataFrame, path: PathLike, *, precision: float = 0.001) -> None:
    """Write by the file's suffix: series as .rwl, a chronology as .crn, and either as .csv.

    precision: 0.001 or 0.01, the unit of a .rwl file in mm.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".rwl":
        text = as_rwl(frame, precision)
    elif suffix == ".crn":
        text = as_crn(frame, Path(path).stem)
    elif suffix == ".csv":
        checked(frame)
        text = as_csv(pd.DataFrame(frame).rename_axis("year"))
    else:
        raise OutputError(f"cannot write {path}: its name must end in .rwl, .crn or .csv")
    with atomic(path) as temporary:
        temporary.write_text(text, "utf-8")


def as_csv(frame: pd.DataFrame) -> str:
    def text(label: Any) -> Any:
        return as_text_cell(label) if isinstance(label, str) else label

    frame = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(text)
    return frame.rename(index=text, columns=text).to_csv(float_format="%.10g", lineterminator="\n")


def as_rwl(widths: pd.DataFrame, precision: float = 0.001) -> str:
    check_precision(precision)
    stand = Stand.of(widths)
    # Rounding must not turn a narrow ring into an absent one, or a wide one into a stop marker.
    units = np.maximum(np.rint(np.minimum(stand.width, 1e6) / precision), stand.width > 0)
    if precision == 0.01:
        units[units == COARSE_END] -= 1
    if units.max() > 99999:
        raise InputError(f"a .rwl file has no room for the width {stand.width.max():g}; write CSV")
    lines, used = [], set()
    for label, start, end in zip(stand.names, stand.starts, stand.ends + 1, strict=True):
        years = stand.year[start:end]
        first, name = int(years[0]), str(label).strip()
        _check_years(first, int(years[-1]) + 1)
        room = 8 if first > -1000 else 7
        hazards = name.startswith("#") or name[7:] == "-" or not name.isprintable() or name in used
        if hazards or not 0 < len(name) <= room:
            raise InputError(
                f"a .rwl file cannot hold the name {label!r}: it takes distinct names of 1 to "
                f"{room} characters, with no # first and no - eighth; rename it or write CSV"
            )
        used.add(name)
        values = np.full(years[-1] - first + 2, GAP)
        values[years - first] = units[start:end]
        values[-1] = COARSE_END if precision == 0.01 else FINE_END
        for year, decade in _decades(first, len(values)):
            fields = "".join(f"{value:6d}" for value in values[decade].tolist())
            lines.append(f"{name}{year:{12 - len(name)}d}{fields}\n")
    return "".join(lines)


def as_crn(chronology: pd.DataFrame, site: str) -> str:
    """The data bank's format: each year's index x 1000 in 4 columns, and its depth in 3."""
    frame, years = checked(chronology)
    if not {"index", "depth"} <= set(frame.columns) or frame["index"].isna().all():
        raise InputError("a .crn file holds a chronology: a frame with columns index and depth")
    known = frame["index"].notna().to_numpy()
    years, index, depth = years[known], frame["index"][known], frame["depth"][known].fillna(0)
    first, last = int(years[0]), int(years[-1])
    _check_years(first, last)
    units = np.rint(index.to_numpy() * 1000)
    if len(far := np.flatnonzero((units < 0) | (units >= NO_INDEX))):
        raise InputError(
            f"a .crn file has no room for the index {index.iloc[far[0]]:.3f} of {years[far[0]]}"
        )
    origin = first // 10 * 10
    fields = np.tile([NO_INDEX, 0], (last // 10 * 10 + 10 - origin, 1))
    fields[years - origin] = np.column_stack([units, depth.clip(0, 999)])
    code = re.sub(r"[^A-Za-z0-9]", "", site).upper()[: 6 if first > -1000 else 5] or "SITE"
    lines = []
    for year, decade in _decades(origin, len(fields)):
        values = "".join(f"{value:4d}{count:3d}" for value, count in fields[decade].tolist())
        lines.append(f"{code}{max(year, first):{10 - len(code)}d}{values}\n")
    return "".join(lines)


def _decades(first: int, count: int) -> Iterator[tuple[int, slice]]:
    for decade in range(first // 10 * 10, first + count, 10):
        year = max(decade, first)
        yield year, slice(year - first, decade + 10 - first)


def _check_years(first: int, last: int) -> None:
    if first < -9999 or last > 9999:
        raise InputError(f"the Tucson formats have no room for the years {first} to {last}")
