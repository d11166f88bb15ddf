"""GeoTIFF stacks: a band for each sample, or a file for each date."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from gpupca.backend.cpu import Scratch
from gpupca.errors import InputError, require
from gpupca.sources import packing
from gpupca.sources.arrays import stand_in, with_readers, xarray_catalog
from gpupca.sources.dates.written import looks_like_date, read_dates
from gpupca.sources.reader import (
    Box,
    Catalog,
    FileStamp,
    Reader,
    WithLeadingAxis,
    box_shape,
    reading,
)

VARIABLE = "band_data"
"""As xarray calls it."""
YEAR = r"(?<!\d)(?P<year>(?:1[6-9]|2[0-2])\d\d)"
MONTH = r"[-_./]?(?P<month>0[1-9]|1[0-2])"
DAY = r"[-_./]?(?P<day>0[1-9]|[12]\d|3[01])"
HOUR = r"[T_ .-]?(?P<hour>[01]\d|2[0-3])(?:[:-]?(?P<minute>[0-5]\d)(?:[:-]?[0-5]\d)?)?"
DAY_OF_YEAR = r"[-_.]?(?P<yearday>(?!000)[0-2]\d\d|3[0-5]\d|36[0-6])"
DATE_SPELLINGS = (
    YEAR + MONTH + DAY + r"(?!T\d)",
    YEAR + MONTH + DAY + HOUR,
    YEAR + DAY_OF_YEAR,
    YEAR + MONTH,
    YEAR,
)
YEAR_LAST = re.compile(r"(?<![\dA-Za-z])(?:\d\d[-_.]){1,2}" + YEAR + r"(?!\d)")
"""Such as 15-06-1990, and CHELSA's 06_1990. Such names do not sort in order of time."""


class TiffReader(Reader):
    """Gives unpacked values, since each band has a scale and an offset of its own."""

    storage = "GeoTIFF"
    seekable = False
    portable = True
    bytes_per_second = 2e8

    def __init__(self, raster: Any, file: FileStamp, options: Mapping[str, Any]) -> None:
        self.file, self.options = file, options
        self.shape = (raster.count, raster.height, raster.width)
        self.dtype = packing.float_type(np.dtype(raster.dtypes[0]))
        self.scales = np.array(raster.scales)[:, None, None]
        self.offsets = np.array(raster.offsets)[:, None, None]
        by_pixel = raster.profile.get("interleave") == "pixel"
        self.chunks = (raster.count if by_pixel else 1, *raster.block_shapes[0])

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        bands, rows, columns = box
        out = scratch("box", box_shape(box), self.dtype)
        numbers = list(range(bands.start + 1, bands.stop + 1))
        # GDAL keeps every block that it has decoded until the file is closed.
        with self.file.opened(), _opened(self.file.path, self.options) as raster:
            window = (rows.start, rows.stop), (columns.start, columns.stop)
            raster.read(numbers, out=out, window=window)
            if raster.nodata is None or not np.isnan(raster.nodata):
                out[raster.read_masks(numbers, window=window) == 0] = np.nan
        if (self.scales != 1).any() or self.offsets.any():
            out *= self.scales[bands]
            out += self.offsets[bands]
        return out

    def identity(self) -> object:
        # Files beside it may hold its mask, or its mark for missing values.
        beside = (Path(self.file.path + suffix) for suffix in (".msk", ".aux.xml"))
        files = [self.file, *(FileStamp.of(path) for path in beside if path.exists())]
        return files, self.scales, self.offsets, dict(self.options)


def geotiff_catalog(
    path: str, backend_kwargs: Mapping[str, Any], date: np.datetime64 | None, bands_are_cells: bool
) -> Catalog:
    """`date` is what the file's name tells. It dates a single band, or bands that are cells."""
    rioxarray = require("rioxarray", f"{path}: a GeoTIFF file")
    file = FileStamp.of(path)
    quietly = warnings.catch_warnings(action="ignore", category=UserWarning)
    with reading(path), quietly, _opened(file.path, backend_kwargs) as raster:
        reader: Reader = TiffReader(raster, file, dict(backend_kwargs))
        stack = _labelled(rioxarray.open_rasterio(raster, cache=False), raster, reader, path)
        band_dates = dates_in(raster.descriptions)
    if stack.dims[0] != "band":
        pass  # GDAL made the file from NetCDF, and kept its time axis.
    elif date is not None and len(stack) == 1:
        stack = _dated(stack, np.array([date]))
    elif band_dates is not None:
        stack = _dated(stack, band_dates)
    elif date is not None and bands_are_cells:
        stack, reader = stack.expand_dims(time=[date.astype("M8[s]")]), WithLeadingAxis(reader)
    else:
        # Without the bands' numbers, files join in the order of their names.
        stack = stack.drop_vars("band")
    return with_readers(xarray_catalog(stack, path, (file,)), {VARIABLE: lambda: reader})


def check_bands_are_samples(path: str, date: np.datetime64) -> None:
    """For one of several files with undated bands, which may as well be colours."""
    if np.datetime_data(date.dtype)[0] not in ("Y", "M"):
        raise InputError(
            f"{path}: each file has a date and several bands; say which are the samples with "
            "--sample-dim or sample_dim=: time, band"
        )


def _labelled(stack: Any, raster: Any, reader: Reader, path: str) -> xr.DataArray:
    """rioxarray's coordinates and grid mapping, around a stand-in for the values."""
    if not isinstance(stack, xr.DataArray) or stack.shape != reader.shape:
        raise InputError(f"{path}: its bands do not make one stack of maps")
    attrs = {}
    if units := raster.units[0] or stack.attrs.get("units"):
        attrs["units"] = units
    stack = stack.copy(data=stand_in(reader.shape, reader.dtype))
    if raster.crs:
        stack, attrs["grid_mapping"] = stack.rio.write_coordinate_system(), stack.rio.grid_mapping
    else:
        stack = stack.drop_vars("spatial_ref", errors="ignore")
    return xr.DataArray(stack.data, stack.coords, stack.dims, VARIABLE, attrs)


def _dated(stack: xr.DataArray, dates: np.ndarray) -> xr.DataArray:
    return stack.drop_vars("band").rename(band="time").assign_coords(time=dates.astype("M8[s]"))


def dates_in_names(paths: Sequence[str]) -> dict[str, np.datetime64]:
    """By path. Empty unless every name has a date of its own."""
    dates = dates_in([Path(path).stem for path in paths])
    return {} if dates is None else dict(zip(paths, dates, strict=True))


def dates_in(texts: Sequence[str | None]) -> np.ndarray | None:
    """The dates, if one spelling and place gives each text another."""
    for spelling in DATE_SPELLINGS:
        found = [list(re.finditer(spelling + r"(?!\d)", text or "")) for text in texts]
        for matches in zip(*found, strict=False):
            dates = [_date(match) for match in matches]
            if None not in dates and len(set(dates)) == len(dates):
                return np.array(dates)
    return _dates_with_year_last(texts)


def _dates_with_year_last(texts: Sequence[str | None]) -> np.ndarray | None:
    """It is an error if the day and the month cannot be told apart."""
    matches = [YEAR_LAST.search(text or "") for text in texts]
    written = [match[0].replace("_", "-") for match in matches if match]
    if not texts or len(set(written)) < len(texts) or not all(map(looks_like_date, written)):
        return None
    unit = "M" if len(written[0]) == len("06-1990") else "D"
    days = read_dates(written)[:3].T.astype(int)
    try:
        return np.array([f"{year}-{month:02}-{day:02}" for year, month, day in days], f"M8[{unit}]")
    except ValueError:
        return None


def _date(match: re.Match[str]) -> np.datetime64 | None:
    """In the unit of its last part."""
    parts = match.groupdict()
    text = "-".join(filter(None, map(parts.get, ("year", "month", "day"))))
    if "hour" in parts:
        text += f"T{parts['hour']}:{parts['minute'] or '00'}"
    try:
        date = np.datetime64(text)
    except ValueError:
        return None
    if "yearday" in parts:
        return date + np.timedelta64(int(parts["yearday"]) - 1, "D")
    return date


@contextmanager
def _opened(path: str, options: Mapping[str, Any]) -> Iterator[Any]:
    import rasterio

    # Listing a folder of thousands of files at each opening would take quadratic time.
    unlisted = rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE")
    with unlisted, rasterio.open(path, driver="GTiff", **options) as raster:
        yield raster
