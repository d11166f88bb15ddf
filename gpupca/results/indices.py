"""An index in any of the forms in which people keep one."""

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
from gpupca.output import PathLike
from gpupca.results.times import TABLE_TIMES
from gpupca.sources.arrays import xarray_catalog
from gpupca.sources.dates.index_table import read_index
from gpupca.sources.describe import describe
from gpupca.sources.formats.remote import is_url, public_name
from gpupca.sources.variables import choose_variable

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def is_table(data: Any) -> bool:
    return isinstance(data, str | Path) and Path(data).suffix.lower() in TABLE_SUFFIXES


def local_path(path: PathLike, what: str) -> Path:
    if is_url(path):
        raise InputError(f"{public_name(str(path))}: {what} is read from disk; download it first")
    return Path(path).expanduser()


def open_series(data: Any, variable: str | None = None) -> Field:
    """What `open_field` takes; and a list of numbers, a pandas Series, or a table."""
    if is_table(data):
        return _table_field(local_path(data, "a table"), variable)
    if isinstance(data, pd.Series):
        return _series_field(data, variable)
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
        return np.where(matrix.surveyed().samples, values, np.nan)


def _series_field(series: pd.Series, variable: str | None) -> Field:
    times = series.index
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if times.inferred_type in ("date", "datetime"):
        times = pd.DatetimeIndex(times)
    if isinstance(times, pd.DatetimeIndex):
        times = times.tz_localize(None)
    values, name = series.to_numpy(float, na_value=np.nan), str(series.name or "index")
    return _field(
        xr.DataArray(values, {"time": times.to_numpy()}, "time", name), variable, "the Series"
    )


def _table_field(path: Path, column: str | None) -> Field:
    name, clock, values = read_index(path, column)
    index = xr.DataArray(values, dims="time", name=name)
    if clock is not None:
        times = xr.Variable("time", clock.values)
        if clock.calendar:
            times = clock.coordinate(("time",))
        elif not (clock.values % 1).any():
            times = times.astype(int)
        times.attrs |= TABLE_TIMES
        index = index.assign_coords(time=times)
    return _field(index, None, str(path), str(path.absolute()))


def _field(index: xr.DataArray, variable: str | None, origin: str, *paths: str) -> Field:
    catalog = replace(xarray_catalog(index), origin=origin)
    source = describe(catalog, choose_variable(catalog, variable), None, None)
    return Field((replace(source, paths=paths),), ("auto",))
