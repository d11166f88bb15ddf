"""What lets CDO read a result. It gives a variable a time axis, a vertical axis and a map."""

import re
from collections.abc import Hashable, Mapping, Sequence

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


def counts_modes(dim: Hashable) -> bool:
    return str(dim).rstrip("_").endswith("mode")


def arrange(
    dataset: xr.Dataset,
    stacks: Mapping[str, Sequence[str]],
    series: Sequence[str],
    times: Sequence[str],
) -> None:
    """Give CDO a time axis and vertical axes, and have it pass over what fits on neither.

    `stacks` has, for each variable on a grid, its dimensions besides the map.
    `series` are the arrays on no grid.
    `times` are the dimensions along which samples follow one another.
    """
    modes = [str(dim) for dim in dataset.dims if counts_modes(dim)]
    unlimited = list(dict.fromkeys(times))
    if any(len(stack) == 2 and stack[0] == "mode" for stack in stacks.values()):
        # The maps need the vertical axis for something else, so the modes are CDO's time steps.
        modes.remove("mode")
        unlimited.insert(0, "mode")
    steps = unlimited[0] if unlimited else None
    for name, stack in stacks.items():
        _place_map(dataset.variables[name], stack, steps)
    for name in series:
        _place_series(dataset, name, steps, modes)
    if steps != "mode" and _modes_can_be_vertical(dataset, unlimited):
        for dim in modes:
            dataset.variables[dim].attrs.update(VERTICAL)
        return
    # CDO takes the first unlimited dimension for time, and CF lets those stand before any other.
    dated = [dim for dim in unlimited[1:] if dim in dataset and is_dated(dataset.variables[dim])]
    dataset.encoding["unlimited_dims"] = unlimited[:1] + dated
    for dim in modes:
        _mark_vertical(dataset, dim)


def _place_map(variable: xr.Variable, stack: Sequence[str], steps: str | None) -> None:
    if len([dim for dim in stack if dim != steps or dim != variable.dims[0]]) > 1:
        # CDO would abort on it, and so read nothing else either.
        variable.attrs["cdi"] = "ignore"


def _place_series(dataset: xr.Dataset, name: str, steps: str | None, modes: list[str]) -> None:
    variable = dataset.variables[name]
    levels = variable.dims[1:] if variable.dims[:1] == (steps,) else variable.dims
    if len(levels) <= 1 and set(levels) <= set(modes):
        return
    if steps == "mode" == levels[-1] and not any(map(counts_modes, levels[:-1])):
        # CDO skips a variable whose steps do not come first, so it gets a copy in which they do.
        dim = "_".join(map(str, levels[:-1])) + "_number"
        values = variable.values.reshape(-1, variable.shape[-1]).T
        dataset[f"{name}_by_mode"] = xr.Variable(("mode", dim), values, variable.attrs)
        numbers = np.arange(1, values.shape[1] + 1, dtype=np.int32)
        dataset.coords[dim] = xr.Variable(dim, numbers, VERTICAL)
    # CDO would take it for a map without coordinates, and refuse to regrid the file.
    dataset.variables[name].attrs["cdi"] = "ignore"


def _modes_can_be_vertical(dataset: xr.Dataset, times: Sequence[str]) -> bool:
    """CF wants time, the vertical, latitude and longitude last, and in that order."""
    letters: dict[Hashable, str] = {dim: "Z" for dim in dataset.dims if counts_modes(dim)}
    for dim in dataset.sizes.keys() & dataset.coords.keys():
        coordinate = dataset.variables[dim]
        role = role_of(str(dim), coordinate.attrs)
        letter = (
            "T" if is_dated(coordinate) else LETTERS.get(role, coordinate.attrs.get("axis", "-"))
        )
        letters.setdefault(dim, letter)
    orders = {
        "".join(letters.get(dim, "-") for dim in variable.dims)
        for variable in dataset.data_vars.variables.values()
        if any(map(counts_modes, variable.dims))
    }
    # CDO finds the time axis by itself only if there is one, with dates.
    one_time = [letters.get(dim) for dim in times] in ([], ["T"])
    return one_time and all(re.fullmatch("-*T?Z?Y?X?", order) for order in orders)


def _mark_vertical(dataset: xr.Dataset, dim: str) -> None:
    """CDO takes a dimension for vertical if any variable on it says so; CF asks its coordinate."""
    attrs = VERTICAL | {"long_name": "mode number, as a level for CDO"}
    dataset[f"{dim}_level"] = xr.Variable(dim, dataset.variables[dim].values, attrs)
