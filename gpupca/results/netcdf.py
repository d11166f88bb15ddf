"""Datasets and their coordinates, to NetCDF-4 and back."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import xarray as xr

from gpupca.output import PathLike
from gpupca.results import cf
from gpupca.sources.clock import EPOCH, MONTH_DAYS, Clock, decode_time, holds_dates
from gpupca.sources.dates.time_units import SECONDS, split_units
from gpupca.sources.reader import NETCDF_LOCK, contiguous_chunks
from gpupca.stopping import uninterrupted

CONFORMED = "gpupca_conformed"
"""The global attribute that holds, as JSON, how the input's coordinates were changed to suit CF."""
CHUNK_VALUES = 1 << 18
"""A chunk of a megabyte or two fits in the library's cache."""
CHECKED_BYTES = 4 << 20
"""HDF5's checksum triples the time to write an array, so larger ones rely on the file's alone."""
DATE_RESOLUTION = 1e-6
"""Of cftime's dates, in seconds."""


@contextmanager
def new_netcdf(dataset: xr.Dataset, path: PathLike) -> Iterator[Any]:
    """Write a field's coordinates, and yield the open `netCDF4.Dataset` for its variables."""
    with _written(cf.conform(dataset, only_add=True)[0], path) as file:
        yield file


def write_netcdf(dataset: xr.Dataset, path: PathLike) -> None:
    """As CF wants it, and so that `load_netcdf` gives `dataset` back."""
    dataset, record = cf.conform(dataset)
    dataset.attrs[CONFORMED] = json.dumps(record)
    with _written(dataset, path):
        pass


def with_chunk_checksums(dataset: xr.Dataset) -> xr.Dataset:
    """HDF5's own checksums, which every program that reads the file verifies."""
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if variable.ndim and 0 < variable.nbytes <= CHECKED_BYTES and variable.dtype.kind != "U":
            variable.encoding |= {"fletcher32": True, "chunksizes": variable.shape}
    return dataset


def load_netcdf(path: PathLike) -> xr.Dataset:
    """The whole file, with its times and coordinates left as they were given to be stored."""
    undecoded: dict[str, Any] = {"decode_coords": False, "decode_times": False}
    undecoded["decode_timedelta"] = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    with NETCDF_LOCK, uninterrupted():
        dataset = xr.load_dataset(path, engine="netcdf4", **undecoded)
    return cf.restore(dataset, json.loads(dataset.attrs.get(CONFORMED, "{}")))


@contextmanager
def _written(dataset: xr.Dataset, path: PathLike) -> Iterator[Any]:
    import netCDF4

    unlimited = dataset.encoding.get("unlimited_dims", [])
    # The netCDF library lists unlimited dimensions in the order of their coordinates.
    first = [dim for dim in unlimited if dim in dataset.variables]
    dataset = dataset[[*first, *(name for name in dataset.variables if name not in first)]]
    for variable in dataset.variables.values():
        if set(variable.dims) & set(unlimited) and variable.dtype.kind != "U":
            # The library would make a chunk of each row.
            chunks = contiguous_chunks(variable.shape, CHUNK_VALUES)
            variable.encoding.setdefault("chunksizes", chunks)
    # `to_netcdf` would import dask.distributed to choose a lock, which takes longer than writing.
    with NETCDF_LOCK, ExitStack() as closing:
        store = xr.backends.NetCDF4DataStore(netCDF4.Dataset(path, "w"))
        closing.callback(uninterrupted()(store.close))
        with uninterrupted():
            dataset.dump_to_store(store, unlimited_dims=unlimited)
        yield store.ds


def storable(variable: xr.Variable, clock: Clock | None = None) -> xr.Variable:
    """A coordinate in a form that NetCDF can hold and other tools can read.

    A time axis may come with its `clock`, which spares making a Python object of each date.
    """
    if clock is not None and _tells_the_dates(clock, variable):
        return _counted(variable, clock)
    values, attrs = variable.values, dict(variable.attrs)
    encoding: dict[str, Any] = {"_FillValue": None}
    if holds_dates(variable):
        attrs = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
        encoding |= _date_encoding(variable)
    elif values.dtype.kind == "m":
        encoding["dtype"] = np.dtype(float)
    elif values.dtype.kind == "S" and not values.ndim:
        values = np.zeros((), np.int32)
    elif values.dtype.kind in "OST":
        values = np.array([_text(value) for value in values.flat]).reshape(values.shape)
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    if "since" in str(attrs.get("units", "")):
        # Other readers would stop at units that cannot be decoded.
        attrs["undecoded_units"] = attrs.pop("units")
    return xr.Variable(variable.dims, values, attrs, encoding)


def _tells_the_dates(clock: Clock, variable: xr.Variable) -> bool:
    """Whether these are the clock's dates in a model's calendar, and it holds them exactly."""
    if clock.calendar not in MONTH_DAYS or not holds_dates(variable):
        return False
    unit, _ = split_units(variable.encoding.get("units", EPOCH)) or ("", "")
    seconds, ends = clock.values.round(), Clock.of(variable[[0, -1]].values)
    return (
        unit in SECONDS
        and ends.calendar == clock.calendar
        and np.array_equal(ends.values, seconds[[0, -1]])
        and abs(clock.values - seconds).max() < DATE_RESOLUTION
    )


def _counted(dates: xr.Variable, clock: Clock) -> xr.Variable:
    """The numbers that xarray would make of the dates, with their units."""
    import cftime

    units, calendar = _date_encoding(dates).get("units", EPOCH), str(clock.calendar)
    origin = cftime.date2num(cftime.num2date(0, units, calendar), EPOCH, calendar)
    unit, _ = split_units(units) or ("", "")
    attrs = dates.attrs | {"units": units, "calendar": calendar}
    numbers = (clock.values.round() - origin) / SECONDS[unit]
    return xr.Variable(dates.dims, numbers, attrs, {"_FillValue": None})


def _date_encoding(variable: xr.Variable) -> dict[str, Any]:
    encoding = {k: v for k, v in variable.encoding.items() if k in ("units", "calendar")}
    if "units" in encoding:
        # Readers warn about a year that is not written with four digits.
        encoding["units"] = re.sub(r"(?<=since )\d+", lambda y: y[0].zfill(4), encoding["units"])
    return encoding | {"dtype": np.dtype(float)}


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def restored(variable: xr.Variable) -> xr.Variable:
    """Undoes `storable` on a variable of `load_netcdf`."""
    # Not made from its values, which would make every date in a model's calendar.
    variable = decode_time(variable).to_base_variable()
    attrs = {"units" if k == "undecoded_units" else k: v for k, v in variable.attrs.items()}
    variable.attrs = {k: v for k, v in attrs.items() if k not in ("coordinates", "cdi")}
    encoding = {k: v for k, v in variable.encoding.items() if k in ("units", "calendar", "dtype")}
    variable.encoding = encoding if "units" in encoding else {}
    return variable
