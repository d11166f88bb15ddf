"""An index in any of the forms in which people keep one."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpupca.engine import products
from gpupca.engine.matrix import open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field, open_field
from gpupca.sources.reader import reading


def open_series(data: Any, variable: str | None = None) -> Field:
    """What `open_field` takes; and a list of numbers, a pandas Series, or a CSV file."""
    if isinstance(data, str | Path) and Path(data).suffix.lower() == ".csv":
        data, variable = _read_csv(Path(data).expanduser(), variable), None
    if isinstance(data, pd.Series):
        times = data.index.to_timestamp() if isinstance(data.index, pd.PeriodIndex) else data.index
        times = times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
        values, name = data.to_numpy(float, na_value=np.nan), str(data.name or "index")
        data = xr.DataArray(values, {"time": times.to_numpy()}, "time", name)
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


def _read_csv(path: Path, column: str | None) -> pd.Series:
    """A header; then dates or years in the first column, and numbers in the others."""
    try:
        with reading(str(path)):
            table = pd.read_csv(path, index_col=0, comment="#", skipinitialspace=True)
        if pd.notna(pd.to_numeric(str(table.index.name)[:4], errors="coerce")):
            raise ValueError("it has no header")
        if table.index.dtype.kind not in "iuf" or table.index.min() > 99_999:
            dates = table.index.astype(str).str.replace(r"^(\d{4})(\d\d)$", r"\1-\2", regex=True)
            table.index = pd.to_datetime(dates, format="ISO8601")
        names = list(map(str, table.columns))
        if column in names or (column is None and len(names) == 1):
            return table[column or names[0]].astype(float).sort_index()
    except ValueError as error:
        raise InputError(
            f"{path} must have a header, years or dates such as 1990-06-15 in its first column, "
            f"and numbers after commas: {str(error).splitlines()[0]}"
        ) from None
    raise InputError(f"{path}: name the column to use, one of: {', '.join(names)}")
