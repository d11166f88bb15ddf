"""Series and other labelled arrays as CSV or plain NetCDF, and scores back from either."""

import csv
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.labels import Axes
from gpupca.output import PathLike, as_text_cell, atomic, writes_csv
from gpupca.results.indices import local_path
from gpupca.results.netcdf import load_netcdf, restored, storable, write_netcdf
from gpupca.sources.clock import Clock, holds_dates
from gpupca.sources.dates.index_table import read_index
from gpupca.sources.reader import reading

MODE_TITLE = re.compile(r"(?:pc|mode|index)?[ _]?(\d+)", re.IGNORECASE)
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d*)?(e[+-]\d+)?")
"""Such as a latitude. It starts like a formula, and is none."""


def write_csv(
    path: PathLike,
    rows: Axes,
    titles: Sequence[str],
    blocks: Iterable[np.ndarray],
    inputs: Sequence[PathLike] = (),
) -> None:
    """A column for each dimension of `rows`, and then the blocks' columns. NaN is left empty."""
    labels = itertools.product(*(map(_cell, labels_along(rows, dim)) for dim in rows.dims))
    with (
        atomic(path, inputs) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        table = csv.writer(file, lineterminator="\r\n")
        table.writerow(map(_cell, [*rows.dims, *titles]))
        for block in blocks:
            for values, own in zip(block, labels, strict=False):
                table.writerow([*own, *(str(value) if value == value else "" for value in values)])


def labels_along(axes: Axes, dim: str) -> list[str]:
    """Dates in any calendar are written as 1990-06-15, with the time of day if any has one."""
    coordinate = axes.coords.get(dim)
    if coordinate is None or coordinate.dims != (dim,):
        return list(map(str, range(axes.sizes[dim])))
    if holds_dates(coordinate):
        fields = Clock.of(coordinate.values).fields
        form = "{:04}-{:02}-{:02} {:02}:{:02}" if fields[3].any() else "{:04}-{:02}-{:02}"
        return [form.format(y, m, d, s // 3600, s // 60 % 60) for y, m, d, s in fields.T.tolist()]
    if coordinate.dtype.kind in "iuf":
        return list(map(str, coordinate.values))
    if coordinate.dtype.kind == "m":
        return list(map(str, pd.to_timedelta(coordinate.values)))
    return list(map(str, storable(coordinate).values))


def save_series(
    path: PathLike, series: xr.DataArray, name: str, history: str, **more: xr.Variable
) -> None:
    """samples x modes under `name`. Only a NetCDF file has room for `more`."""
    parts = {"": series.real}
    if series.dtype.kind == "c":
        parts["_imag"] = series.imag
    if not writes_csv(path):
        variables = {name + suffix: part.variable for suffix, part in parts.items()}
        save_netcdf(path, xr.Dataset(variables | more, series.coords), history, series.dims[0])
        return
    numbers, stem = series["mode"].values, name.removesuffix("s")
    titles = [f"{stem}{number}{suffix}" for suffix in parts for number in numbers]
    values = np.hstack([part.values.reshape(-1, len(numbers)) for part in parts.values()])
    coords = {str(own): coordinate for own, coordinate in series.coords.variables.items()}
    write_csv(
        path, Axes(tuple(map(str, series.dims[:-1])), series.shape[:-1], coords), titles, [values]
    )


def save_netcdf(
    path: PathLike, dataset: xr.Dataset, history: str, time: Any, inputs: Sequence[PathLike] = ()
) -> None:
    coords = {name: storable(own) for name, own in dataset.coords.variables.items()}
    variables: Mapping[Any, xr.Variable] = dataset.data_vars.variables
    dataset = xr.Dataset(variables, coords, {"history": history})
    # CF lets time stand before other dimensions if it is the unlimited one.
    dataset.encoding["unlimited_dims"] = [] if time == "mode" else [time]
    with atomic(path, inputs) as temporary:
        write_netcdf(dataset, temporary)


def read_scores(path: str) -> xr.DataArray:
    """What `gpupca project` wrote, or a table with the columns pc1, pc2 and so on."""
    path = str(local_path(path, "a file of scores"))
    with reading(path):
        if Path(path).suffix.lower() == ".csv":
            return _scores_in_table(path)
        dataset = load_netcdf(path)
    if "pcs" not in dataset:
        raise InputError(f"{path} has no variable pcs, as gpupca project writes")
    values = dataset["pcs"].values
    if "pcs_imag" in dataset:
        values = values + 1j * dataset["pcs_imag"].values
    dims = dataset["pcs"].dims
    coords = {dim: restored(dataset.variables[dim]) for dim in dims if dim in dataset.variables}
    return xr.DataArray(values, coords, dims)


def _cell(label: str) -> str:
    return label if NEGATIVE_NUMBER.fullmatch(label) else as_text_cell(label)


def _scores_in_table(path: str) -> xr.DataArray:
    table = pd.read_csv(path, encoding="utf-8-sig", skipinitialspace=True)
    numbers = {title: int(found[1]) for title in table if (found := MODE_TITLE.fullmatch(title))}
    others = [title for title in table if title not in numbers]
    if not numbers or len(others) > 1:
        raise InputError(
            f"{path} must have the columns pc1, pc2 and so on, and at most one of dates or names"
        )
    name = "index" if next(iter(numbers)).lower().startswith("index") else "pcs"
    coords: dict[str, Any] = {"mode": list(numbers.values())}
    if others and others[0].lower() in ("time", "date"):
        _, clocks, columns = zip(*(read_index(path, title) for title in numbers), strict=True)
        coords["time"] = clocks[0].coordinate(("time",)) if clocks[0].calendar else clocks[0].values
        return xr.DataArray(np.column_stack(columns), coords, ("time", "mode"), name)
    dim = others[0] if others and others[0].isidentifier() else "sample"
    if others:
        coords[dim] = table[others[0]].to_numpy()
    return xr.DataArray(table[list(numbers)].to_numpy(), coords, (dim, "mode"), name)
