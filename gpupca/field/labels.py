"""The dimensions and coordinates that turn the engine's flat arrays back into fields."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.sources.clock import Clock
from gpupca.sources.dates.forecasts import leads_of
from gpupca.sources.source import Source

Labelled = Any
"""A DataArray; for a field of several variables, a Dataset with one for each."""
KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "grid_mapping")


@dataclass(frozen=True, eq=False)
class Axes:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, xr.Variable]
    extras: dict[str, xr.Variable] = field(default_factory=dict)
    """Bounds and the like, which only files have room for."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    def renamed(self, names: Mapping[str, str]) -> Self:
        def convert(variables: dict[str, xr.Variable]) -> dict[str, xr.Variable]:
            return {
                names.get(name, name): xr.Variable(
                    [names.get(str(dim), dim) for dim in v.dims],
                    v.data,
                    {k: names.get(a, a) if k == "bounds" else a for k, a in v.attrs.items()},
                    v.encoding,
                )
                for name, v in variables.items()
            }

        if not names:
            return self
        dims = tuple(names.get(dim, dim) for dim in self.dims)
        return replace(self, dims=dims, coords=convert(self.coords), extras=convert(self.extras))


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(Axes):
    """Time, then any leads and ensemble members. No dimensions at all for a single map."""

    clock: Clock
    """One entry for each time: for forecasts, the start. `dates` has one for each sample."""

    def __post_init__(self) -> None:
        # The leads come from the coordinates, so whatever keeps those keeps the dates.
        if leads := leads_of(self.coords, dict(zip(self.dims, self.shape, strict=False))):
            object.__setattr__(self, "clock", replace(self.clock, leads=leads))

    @classmethod
    def of(cls, source: Source) -> "Samples":
        dims, coords = _visible(source, source.sample_dims)
        return cls(dims, source.shape(dims), _without_lost_bounds(coords, {}), clock=source.clock)

    @property
    def members(self) -> int:
        """How many samples each time has."""
        return self.size // len(self.clock)

    @cached_property
    def dates(self) -> Clock:
        """The true date of each sample, in the order of the matrix's rows."""
        return self.clock.by_row(self.members)

    def at(self, times: np.ndarray) -> "Samples":
        """The samples at some positions along time."""
        if not self.dims:
            return self
        time = self.dims[0]
        coords = {n: c.isel({time: times}, missing_dims="ignore") for n, c in self.coords.items()}
        return Samples(self.dims, (len(times), *self.shape[1:]), coords, clock=self.clock[times])

    def without(self, dim: str) -> "Samples":
        """After a mean over that dimension."""
        sizes = {own: size for own, size in self.sizes.items() if own != dim}
        coords = {name: c for name, c in self.coords.items() if dim not in (name, *c.dims)}
        clock = replace(self.clock, leads=None)
        return Samples(tuple(sizes), tuple(sizes.values()), coords, clock=clock)

    @cached_property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """Along each dimension after time, as text. A single selected value counts as one."""
        single = {
            name: 1 for name, c in self.coords.items() if not c.dims and name not in self.dims
        }
        labels = {}
        for dim, size in (dict(list(self.sizes.items())[1:]) | single).items():
            values = self.coords[dim].values.reshape(-1) if dim in self.coords else np.arange(size)
            text = tuple(f"{v:.7g}" if values.dtype.kind == "f" else str(v) for v in values)
            # Labels that repeat identify nothing.
            labels[dim] = text if len(set(text)) == size else tuple(map(str, range(size)))
        return labels

    def label(self, values: np.ndarray, name: str, **attrs: Any) -> xr.DataArray:
        """Label samples x modes."""
        coords = {name: c.load() for name, c in self.coords.items()}
        coords |= mode_coordinate(values.shape[1])
        shaped = values.reshape(*self.shape, values.shape[1])
        return xr.DataArray(shaped, coords, (*self.dims, "mode"), name, attrs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Grid(Axes):
    """One variable's cells."""

    name: str
    attrs: dict[str, Any]
    lat: str | None = None
    lon: str | None = None
    bare: bool = False
    order: tuple[str, ...] = ()
    """The input's dimensions as it stores them, those of the samples included."""

    @classmethod
    def of(cls, source: Source) -> "Grid":
        dims, coords = _visible(source, source.space_dims)
        coords |= {n: c for n, c in source.coords.items() if not c.dims}
        described = {c.attrs.get("bounds") for c in coords.values()}
        described.add(source.attrs.get("grid_mapping"))
        hidden = dict.fromkeys(source.dropped_dims, 0)
        extras = {
            name: source.selected(extra).isel(hidden, missing_dims="ignore")
            for name, extra in source.stored_extras.items()
            if name in described
        }
        coords = _without_lost_bounds(coords, extras)
        attrs = {key: str(source.attrs[key]) for key in KEPT_ATTRIBUTES if key in source.attrs}
        if attrs.get("grid_mapping") not in extras:
            attrs.pop("grid_mapping", None)
        known: dict[str, Any] = {"lat": source.lat, "lon": source.lon, "bare": source.bare}
        known |= {"name": source.name, "attrs": attrs, "order": source.dims}
        return cls(dims, source.shape(dims), coords, extras, **known)


@dataclass(frozen=True, eq=False)
class Space:
    """All cells: those of each variable's grid, flattened, one grid after the other."""

    grids: tuple[Grid, ...]
    is_lazy: bool = False
    """Whether the input was a Dask array. That is not saved."""

    @property
    def size(self) -> int:
        return sum(grid.size for grid in self.grids)

    @cached_property
    def slices(self) -> list[slice]:
        ends = np.cumsum([grid.size for grid in self.grids]).tolist()
        return [slice(end - grid.size, end) for grid, end in zip(self.grids, ends, strict=True)]

    def label(
        self,
        values: Any,
        name: str | None,
        leading: Sequence[str] = (),
        coords: Mapping[str, Any] | None = None,
        data_units: bool = False,
        **attrs: Any,
    ) -> Labelled:
        """Label an array whose last axis is the cells.

        With no `name` the result takes the variable's own name and attributes.
        """
        names, arrays = Namespace(), {}
        for grid, cells in zip(self.grids, self.slices, strict=True):
            grid = grid.renamed(names.add(grid, grid.name)) if len(self.grids) > 1 else grid
            kept = KEPT_ATTRIBUTES[:3] if name is None else ("units",) if data_units else ()
            arrays[grid.name] = xr.DataArray(
                values[..., cells].reshape((*values.shape[:-1], *grid.shape)),
                {**grid.coords, **(coords or {})},
                (*leading, *grid.dims),
                name or grid.name,
                {key: grid.attrs[key] for key in kept if key in grid.attrs} | attrs,
            )
        return xr.Dataset(arrays) if len(arrays) > 1 else arrays.popitem()[1]

    def label_modes(self, values: np.ndarray, name: str, **attrs: Any) -> Labelled:
        """Label modes x cells."""
        return self.label(values, name, ["mode"], mode_coordinate(len(values)), **attrs)


class Namespace:
    """Lets several grids share one dataset: equal axes are shared, and clashing ones renamed."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self.sizes: dict[str, int] = {}
        self.variables: dict[str, xr.Variable] = {}
        self.taken = set(taken)

    def add(self, axes: Axes, suffix: str) -> dict[str, str]:
        """Returns the new names that `axes` needs."""
        own = axes.coords | axes.extras
        sizes = {str(d): n for v in own.values() for d, n in v.sizes.items()} | axes.sizes
        names = {}
        for name in sorted(self._clashes(axes, sizes)):
            names[name] = f"{name}_{suffix}"
            while names[name] in self.variables.keys() | self.sizes.keys() | own.keys():
                names[name] += "_"
        renamed = axes.renamed(names)
        self.variables |= renamed.coords | renamed.extras
        self.sizes |= {names.get(dim, dim): size for dim, size in sizes.items()}
        return names

    def _clashes(self, axes: Axes, sizes: dict[str, int]) -> set[str]:
        """The names that already mean something else, and those that depend on them."""
        own = axes.coords | axes.extras
        clashes = self.taken & (own.keys() | sizes.keys())
        clashes |= {dim for dim, size in sizes.items() if self.sizes.get(dim, size) != size}
        for name, variable in own.items():
            if name in self.variables and not variable.equals(self.variables[name]):
                clashes |= {name, *map(str, variable.dims if name in axes.coords else ())}
        clashes |= {n for n, v in own.items() if n in self.variables and clashes & set(v.dims)}
        clashes |= {n for n in own if n in self.sizes and n not in self.variables}
        return clashes


def _without_lost_bounds(
    coords: dict[str, xr.Variable], extras: dict[str, xr.Variable]
) -> dict[str, xr.Variable]:
    for name, coordinate in coords.items():
        if "bounds" in coordinate.attrs and coordinate.attrs["bounds"] not in extras:
            coords[name] = coordinate.copy(deep=False)
            del coords[name].attrs["bounds"]
    return coords


def mode_coordinate(count: int) -> dict[str, xr.Variable]:
    return {"mode": _mode_numbers(count)}


@lru_cache(maxsize=8)
def _mode_numbers(count: int) -> xr.Variable:
    numbers = np.arange(1, count + 1, dtype=np.int32)
    numbers.flags.writeable = False
    return xr.IndexVariable("mode", numbers, {"long_name": "mode number"})


def label_modes(values: np.ndarray, name: str, **attrs: Any) -> xr.DataArray:
    """Label one number for each mode."""
    return xr.DataArray(values, mode_coordinate(len(values)), "mode", name, attrs)


def _visible(
    source: Source, dims: tuple[str, ...]
) -> tuple[tuple[str, ...], dict[str, xr.Variable]]:
    hidden = {dim: 0 for dim in dims if dim in source.dropped_dims}
    coords = {
        name: coordinate.isel(hidden, missing_dims="ignore") if hidden else coordinate
        for name, coordinate in source.coords.items()
        if coordinate.dims and set(coordinate.dims) <= set(dims)
    }
    return tuple(dim for dim in dims if dim not in hidden), coords
