"""An index in any of the forms in which people keep one."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpupca.engine import products
from gpupca.engine.matrix import open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.sources.arrays import xarray_catalog
from gpupca.sources.describe import describe
from gpupca.sources.reader import reading
from gpupca.sources.variables import choose_variable

MISSING_CODES = (-9.99, -99, -99.9, -99.99, 99.99, -999, -999.9, -999.99, -9999)


def is_table(data: Any) -> bool:
    return isinstance(data, str | Path) and Path(data).suffix.lower() == ".csv"


def open_series(data: Any, variable: str | None = None) -> Field:
    """What `open_field` takes; and a list of numbers, a pandas Series, or a CSV file."""
    if is_table(data):
        path = Path(data).expanduser()
        return _series_field(_read_csv(path, variable), None, str(path), str(path.absolute()))
    if isinstance(data, pd.Series):
        return _series_field(data, variable, "the Series")
    if isinstance(data, list | tuple) and data and isinstance(data[0], int | float | np.number):
        data = np.array(data, float)
    return open_field(data, variable)


def index_values(field: Field) -> np.ndarray:
    """A field of one cell after its steps, about its mean; NaN where it is missing."""
    if field.shape[1] != 1:
        raise InputError(
            f"{field.label} has {field.shape[1]} values at each time, and an index has one"
        )
    with open_matrix(field.weighted("none"), dtype=np.float64) as matrix:
        matrix.adopt(products.thin_products(1, 1))
        values = matrix.device.get(products.times(matrix, np.ones((1, 1))))[:, 0]
        return np.where(matrix.surveyed().rows, values, np.nan)


def _series_field(series: pd.Series, variable: str | None, origin: str, *paths: str) -> Field:
    times = series.index
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    times = times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
    values, name = series.to_numpy(float, na_value=np.nan), str(series.name or "index")
    catalog = xarray_catalog(xr.DataArray(values, {"time": times.to_numpy()}, "time", name))
    catalog = replace(catalog, origin=origin)
    source = describe(catalog, choose_variable(catalog, variable), None, None)
    return Field((replace(source, paths=paths),), ("auto",))


def _read_csv(path: Path, column: str | None) -> pd.Series:
    """A header; then dates, years, or year and month in the first columns, and numbers."""
    with reading(str(path)):
        stored = path.read_bytes()
    try:
        table = _by_time(pd.read_csv(io.BytesIO(stored), comment="#", skipinitialspace=True))
        names = list(map(str, table.columns))
        name = names[0] if column is None and len(names) == 1 else column
        series = table[name].astype(float).sort_index() if name in names else None
    except ValueError as error:
        raise InputError(
            f"{path} must have a header, years or dates such as 1990-06-15 in its first column, "
            f"and numbers after commas: {str(error).splitlines()[0]}"
        ) from None
    if series is None:
        raise InputError(f"{path}: name the column to use, one of: {', '.join(names)}")
    coded = series.isin(MISSING_CODES)
    if coded.any() and abs(series[coded]).max() > 2 * abs(series[~coded]).max():
        raise InputError(
            f"{path}: {series[coded].iloc[0]:g} looks like a code for a missing value; "
            "leave those cells empty"
        )
    return series


def _by_time(table: pd.DataFrame) -> pd.DataFrame:
    names = [str(name).strip().lower() for name in table.columns]
    if names[0][:4].isdigit() or len(names) < 2:
        raise ValueError("it has no header, or only one column")
    if table.empty:
        raise ValueError("it has no rows")
    if names[:2] == ["year", "month"]:
        count = 2 + (names[2:3] == ["day"])
        parts = {"day": 1} | {name: table.iloc[:, i] for i, name in enumerate(names[:count])}
        return table.iloc[:, count:].set_axis(pd.to_datetime(pd.DataFrame(parts)))
    times = table.iloc[:, 0]
    if times.dtype.kind not in "iuf" or times.min() > 99_999:
        dates = times.astype(str).str.replace(r"^(\d{4})(\d\d)$", r"\1-\2", regex=True)
        times = pd.to_datetime(dates, format="ISO8601")
    return table.iloc[:, 1:].set_axis(times)
