"""What lets CDO read a result. It gives a variable a time axis, a vertical axis and a map."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from gpupca.field.labels import Grid
from gpupca.results.cf import is_dated
from gpupca.sources.roles import role_of

VERTICAL = {"axis": "Z", "positive": "up"}
LETTERS: dict[str | None, str] = {"level": "Z", "lat": "Y", "lon": "X"}


def map_dims(grid: Grid) -> list[str]:
    """The dimensions that CDO takes for horizontal ones."""
    if grid.lat in grid.coords and grid.lon in grid.coords:
        spanned = {*grid.coords[grid.lat].dims, *grid.coords[grid.lon].dims}
        if spanned:
            return [dim for dim in grid.dims if dim in spanned]
    attrs = {name: coordinate.attrs for name, coordinate in grid.coords.items()}
    return [dim for dim in grid.dims if role_of(dim, attrs.get(dim, {})) != "level"][-2:]


@dataclass
class Contents:
    """What the variables and dimensions of a file stand for."""

    stacks: dict[str, list[str]] = field(default_factory=dict)
    """For each array on a grid, its dimensions besides the map."""
    series: list[str] = field(default_factory=list)
    """The arrays on no grid."""
    labels: list[str] = field(default_factory=list)
    """The samples' auxiliary coordinates, such as the dates of forecasts."""
    times: list[str] = field(default_factory=list)
    """The dimensions along which samples follow one another."""
    modes: list[str] = field(default_factory=list)
    """The dimensions that count modes."""


def arrange(dataset: xr.Dataset, contents: Contents) -> None:
    """Give CDO a time axis and vertical axes, and have it pass over what fits on neither."""
    times, levels = list(dict.fromkeys(contents.times)), list(dict.fromkeys(contents.modes))
    if any(len(stack) == 2 and stack[0] == "mode" for stack in contents.stacks.values()):
        # The maps need the vertical axis for something else, so the modes are CDO's time steps.
        levels.remove("mode")
        times.insert(0, "mode")
    steps = next(iter(times), None)
    for name, stack in contents.stacks.items():
        _place_map(dataset.variables[name], stack, steps)
    for name in contents.series:
        _place_series(dataset, name, steps, levels)
    for name in contents.labels:
        if dataset.variables[name].dims != (steps,):
            dataset.variables[name].attrs["cdi"] = "ignore"
    if steps != "mode" and _in_cf_order(dataset, times, levels):
        for dim in levels:
            dataset.variables[dim].attrs.update(VERTICAL)
        return
    # CDO takes the first unlimited dimension for time, and CF lets those stand before any other.
    dated = [dim for dim in times[1:] if _cf_axis(dataset, dim) == "T"]
    dataset.encoding["unlimited_dims"] = times[:1] + dated
    for dim in levels:
        _mark_vertical(dataset, dim)


def _place_map(variable: xr.Variable, stack: Sequence[str], steps: str | None) -> None:
    in_steps = variable.dims[:1] == (steps,)
    if len(stack) - in_steps > 1:
        # CDO would abort on it, and so read nothing else either.
        variable.attrs["cdi"] = "ignore"


def _place_series(dataset: xr.Dataset, name: str, steps: str | None, levels: list[str]) -> None:
    variable = dataset.variables[name]
    dims = list(map(str, variable.dims))
    if dims[:1] == [steps]:
        del dims[0]
    if not dims or (len(dims) == 1 and dims[0] in levels):
        return
    if steps == "mode" == dims[-1] and dims[0] not in levels:
        # CDO skips a variable whose steps do not come first, so it gets a copy in which they do.
        dim = "_".join([*dims[:-1], "as_level"])
        values = variable.values.reshape(-1, variable.shape[-1]).T
        dataset[f"{name}_by_mode"] = xr.Variable(("mode", dim), values, variable.attrs)
        numbers = np.arange(1, values.shape[1] + 1, dtype=np.int32)
        dataset.coords[dim] = xr.Variable(dim, numbers, VERTICAL)
    # CDO would take it for a map without coordinates, and refuse to regrid the file.
    dataset.variables[name].attrs["cdi"] = "ignore"


def _in_cf_order(dataset: xr.Dataset, times: list[str], levels: list[str]) -> bool:
    """Whether time, the modes as a vertical axis, latitude and longitude come last, in order."""
    axes = {dim: _cf_axis(dataset, str(dim)) for dim in dataset.dims} | dict.fromkeys(levels, "Z")
    # CDO finds the time axis by itself only if there is one, with dates.
    if [axes[dim] for dim in times] not in ([], ["T"]):
        return False
    return all(
        re.fullmatch("-*T?Z?Y?X?", "".join(map(axes.__getitem__, variable.dims)))
        for variable in dataset.data_vars.variables.values()
        if set(levels) & set(variable.dims)
    )


def _cf_axis(dataset: xr.Dataset, dim: str) -> str:
    """One of T, Z, Y and X, or else a dash."""
    if dim not in dataset.variables:
        return "-"
    coordinate = dataset.variables[dim]
    if is_dated(coordinate):
        return "T"
    role = role_of(dim, coordinate.attrs)
    if role == "plane":
        return str(coordinate.attrs.get("axis", "-"))
    return LETTERS.get(role, "-")


def _mark_vertical(dataset: xr.Dataset, dim: str) -> None:
    """CDO takes a dimension for vertical if any variable on it says so; CF asks its coordinate."""
    attrs = VERTICAL | {"long_name": "mode number, as a level for CDO"}
    dataset[f"{dim}_as_level"] = xr.Variable(dim, dataset.variables[dim].values, attrs)
