"""The result file: flat arrays and labels in, one CF NetCDF dataset out, and back."""

import itertools
import json
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gpupca.field.cells.maps import CellMap
from gpupca.field.labels import Axes, Grid, Namespace, Samples, Space, mode_coordinate
from gpupca.field.preparation import Preparation
from gpupca.field.steps import Step
from gpupca.results import cdo, quantities
from gpupca.results.netcdf import restored, storable
from gpupca.sources.clock import Clock, Leads

FORMAT = 1
LAYOUT = "gpupca_layout"
"""The global attribute that holds, as JSON, all that is not an array."""

Dim = str | Space | Samples
"""A plain dimension's name, or the cells or samples that one axis of a flat array stands for."""


class _Origin(NamedTuple):
    """What a variable of the file was called by the result that gave it."""

    prefix: str
    name: str
    grid: Grid | None
    imaginary: bool


class Writer:
    """Collects a result's arrays. Add a Space or Samples before any array that lies on it."""

    def __init__(self, taken: Sequence[str] = (), kind: str = "") -> None:
        self.prefix, self.kind = "", kind
        self.layout: dict[str, Any] = {}
        self.variables: dict[str, xr.Variable] = {}
        self.attrs: dict[str, Any] = {}
        self._names = Namespace(["mode", *taken])
        self._axes: dict[Axes, Axes] = {}
        self._renamed: dict[Axes, dict[str, str]] = {}
        self._contents = cdo.Contents()
        self._fitted: set[str] = set()
        self._spaces: dict[str, Space] = {}
        self._origins: dict[str, _Origin] = {}
        self._clocks: dict[str, Clock] = {}

    def nested(self, prefix: str) -> "Writer":
        """The same file, with a prefix on every name: for a part of a result."""
        part = copy(self)
        part.prefix += prefix
        return part

    def value(self, name: str, value: Any) -> None:
        """Anything that JSON can hold."""
        self.layout[self.prefix + name] = value

    def array(self, name: str, values: Any, dims: Sequence[Dim], **attrs: Any) -> None:
        """`long_name` and `units` come from `quantities` unless they are given."""
        values, space = np.asarray(values), next((d for d in dims if isinstance(d, Space)), None)
        if space is None:
            self.value(f"array {name}", [self._add(name, "", values, dims, None, attrs)])
            return
        stored = []
        for grid, cells in zip(space.grids, space.slices, strict=True):
            part = values[tuple(cells if dim is space else slice(None) for dim in dims)]
            on_grid = [grid if dim is space else dim for dim in dims]
            suffix = f"_{grid.name}" if len(space.grids) > 1 else ""
            stored.append(self._add(name, suffix, part, on_grid, grid, attrs))
        self.value(f"array {name}", stored)

    def space(self, name: str, space: Space) -> None:
        self._spaces[self.prefix + name] = space
        grids = []
        for grid in space.grids:
            own = {
                key: getattr(grid, key) for key in ("name", "attrs", "lat", "lon", "bare", "order")
            }
            grids.append(own | self._add_axes(grid, self.prefix.rstrip("_") or grid.name))
        self.value(name, grids)

    def samples(self, name: str, samples: Samples, with_clock: bool = True) -> None:
        self.value(name, self._add_axes(samples, self.prefix.rstrip("_") or name))
        self._clocks |= dict.fromkeys(self._axes[samples].dims[:1], samples.clock)
        if with_clock:
            self._clock(f"{name}_clock", samples.clock)

    def preparation(self, preparation: Preparation, space: Space) -> None:
        self.value("steps", [step.to_json() for step in preparation.steps])
        self.value(
            "preparation", [preparation.center, preparation.members, list(preparation.fitted)]
        )
        self._clock("input_clock", preparation.clock)
        self.array("scale", preparation.scale, [space])
        for name, values in preparation.fitted.items():
            terms = [f"{self.prefix}{name}_term"] if len(values) > 1 else []
            self.array(name, values if terms else values[0], [*terms, space])
            self._fitted.add(self.prefix + name)
        if preparation.labels:
            self.value("input_labels", preparation.labels)
        if preparation.labels and (leads := preparation.clock.leads):
            self.value("input_leads", [leads.amounts.tolist(), leads.in_months])
        if any(preparation.cell_maps):
            self.value("cell_maps", list(map(len, preparation.cell_maps)))
            maps = (how for own in preparation.cell_maps for how in own)
            for number, how in enumerate(maps, 1):
                self.nested(f"before_{number}_")._cell_map(how)

    def _cell_map(self, how: CellMap) -> None:
        space, earlier = Space((how.grid,)), [step.to_json() for step in how.earlier]
        self.value("map", [how.kind, how.over, how.weights.shape, earlier])
        self.space("space", space)
        self.array("weights", how.weights.reshape(-1), [f"{self.prefix}weight"])
        if how.standardizing is not None:
            self.array("standardizing", how.standardizing, [f"{self.prefix}term", space])
        if how.means is not None:
            dims = [f"{self.prefix}sample", f"{self.prefix}series"]
            units = "1" if how.standardizes else how.grid.attrs.get("units", "1")
            self.array("means", how.means, dims, long_name=str(how), units=units)
        if how.cells is not None:
            self.array("cells", how.cells.astype(np.int32), [f"{self.prefix}cell"])
        if how.covered is not None:
            self.array("covered", how.covered.astype(np.int8), [space])

    def expand(self, dims: Sequence[Any], lengths: Sequence[int]) -> tuple[list[str], list[int]]:
        """The file's dimensions and their lengths."""
        names: list[str] = []
        shape: list[int] = []
        for dim, length in zip(dims, lengths, strict=True):
            if isinstance(dim, Axes):
                names += self._axes[dim].dims
                shape += dim.shape
                continue
            while self._names.sizes.setdefault(dim, length) != length:
                dim = (
                    self.prefix + dim
                    if self.prefix and not dim.startswith(self.prefix)
                    else f"{dim}_"
                )
            if dim.rstrip("_").endswith("mode"):
                self._contents.modes.append(dim)
                numbers = mode_coordinate(length)["mode"]
                self._names.variables[dim] = xr.Variable(dim, numbers.values, numbers.attrs)
            names.append(dim)
            shape.append(length)
        return names, shape

    def placement(self, axes: Axes, attrs: dict[str, Any]) -> dict[str, str]:
        """The attributes that tie a variable to its grid."""
        stored = self._axes[axes]
        renamed = dict(zip(axes.extras, stored.extras, strict=True))
        mapping = renamed.get(getattr(axes, "attrs", {}).get("grid_mapping", ""))
        found = {"grid_mapping": mapping} if mapping else {}
        if auxiliary := [
            name for name, c in stored.coords.items() if c.dims and name not in stored.dims
        ]:
            found["coordinates"] = " ".join([*attrs.get("coordinates", "").split(), *auxiliary])
        return found

    def units(self, name: str) -> str:
        attrs: dict[str, Any] = {}
        origins = {origin.prefix + origin.name: origin for origin in self._origins.values()}
        self._describe(attrs, origins[name])
        return attrs["units"]

    def dataset(self) -> xr.Dataset:
        extras = {name for axes in self._axes.values() for name in axes.extras}
        labels = {n: storable(v, self._clocks.get(n)) for n, v in self._names.variables.items()}
        variables = {name: labels.pop(name) for name in sorted(extras)}
        for extra in variables.values():
            extra.encoding["coordinates"] = None
        for name, variable in self.variables.items():
            variables[name] = variable = variable.copy(deep=False)
            if name in self._origins:
                self._describe(variable.attrs, self._origins[name])
            # A scalar time, such as a forecast's start, would confuse readers on other variables.
            variable.encoding["coordinates"] = variable.attrs.pop("coordinates", None)
        dataset = xr.Dataset(variables, labels, self.attrs)
        if self._origins:
            cdo.arrange(dataset, self._contents)
        return dataset

    def _add(
        self,
        name: str,
        suffix: str,
        values: np.ndarray,
        dims: Sequence[Any],
        grid: Grid | None,
        attrs: dict[str, Any],
    ) -> str:
        """Store an array on one grid at most, and return the name that it got."""
        names, shape = self.expand(dims, values.shape)
        own = self.prefix + name + suffix
        while own in self._names.variables or own in self._names.sizes:
            own += "_"
        for samples in (self._axes[dim] for dim in dims if isinstance(dim, Samples)):
            self._contents.times += samples.dims[:1]
            self._contents.labels += samples.coords.keys() - samples.dims
        if grid:
            attrs = attrs | self.placement(grid, attrs)
        parts = {own: values.real}
        if values.dtype.kind == "c":
            parts[f"{own}_imag"] = values.imag
        for key, part in parts.items():
            self.variables[key] = xr.Variable(names, part.reshape(shape), attrs)
            self._origins[key] = _Origin(self.prefix, name, grid, imaginary=key != own)
            if grid:
                horizontal = [self._renamed[grid].get(dim, dim) for dim in cdo.map_dims(grid)]
                self._contents.stacks[key] = [dim for dim in names if dim not in horizontal]
            else:
                self._contents.series.append(key)
        self.layout[f"dims {own}"] = names
        return own

    def _describe(self, attrs: dict[Any, Any], origin: _Origin) -> None:
        fitted = origin.prefix + origin.name in self._fitted
        quantity = quantities.quantity(self.kind, origin.prefix, origin.name, fitted)
        attrs.setdefault("long_name", quantity.long_name)
        if origin.imaginary:
            attrs["long_name"] += ", imaginary part"
        target = quantities.data_units(self._spaces.get("target"))
        data = origin.grid.attrs.get("units", "") if origin.grid else ""
        if origin.grid in getattr(self._spaces.get("target"), "grids", ()):
            target = data
        weighted = self._weighted_units(origin.prefix)
        attrs.setdefault("units", quantities.units_of(quantity, data, weighted, target))

    def _weighted_units(self, prefix: str) -> list[str]:
        """Of the fit at `prefix`, or else of those that it is built on, or that it is part of."""
        found = {}
        for name, space in self._spaces.items():
            fit = name.removesuffix("space")
            if run := self.layout.get(f"{fit}run"):
                found[fit] = quantities.weighted_units(space, run["steps"])
        if prefix in found:
            return [found[prefix]]
        beneath = [units for fit, units in found.items() if fit.startswith(prefix)]
        above = [units for fit, units in found.items() if prefix.startswith(fit)]
        return beneath[:2] or above[-1:]

    def _add_axes(self, axes: Axes, suffix: str) -> dict[str, Any]:
        if axes not in self._renamed:
            self._names.taken |= self.variables.keys()
            self._renamed[axes] = self._names.add(axes, suffix)
        renamed = self._renamed[axes]
        self._axes[axes] = axes.renamed(renamed)
        listed = {"coords": list(axes.coords), "extras": list(axes.extras)}
        return {"dims": axes.dims, "shape": axes.shape, "renamed": renamed, **listed}

    def _clock(self, name: str, clock: Clock) -> None:
        self.value(f"{name}_calendar", clock.calendar)
        attrs = {"long_name": "position along the samples' axis"}
        if clock.calendar:
            attrs = {"long_name": "seconds after 1970-01-01", "units": "s"}
        self.array(name, clock.values, [f"{self.prefix}{name}_step"], **attrs)


class Reader:
    """Gives back what a Writer was given, under the same names."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self.prefix, self.dataset, self.attrs = "", dataset, dataset.attrs
        self.layout = json.loads(dataset.attrs[LAYOUT])

    def nested(self, prefix: str) -> "Reader":
        part = copy(self)
        part.prefix += prefix
        return part

    def has(self, name: str) -> bool:
        return any(self.prefix + key in self.layout for key in (name, f"array {name}"))

    def value(self, name: str) -> Any:
        return self.layout[self.prefix + name]

    def array(self, name: str, dims: Sequence[Dim]) -> np.ndarray:
        space, parts = next((dim for dim in dims if isinstance(dim, Space)), None), []
        for own, grid in zip(
            self.value(f"array {name}"), space.grids if space else [None], strict=True
        ):
            if list(self.dataset.variables[own].dims) != self.layout[f"dims {own}"]:
                raise ValueError(f"the dimensions of {own} are not as they were written")
            values = self.dataset.variables[own].values
            if f"{own}_imag" in self.dataset:
                values = values + 1j * self.dataset.variables[f"{own}_imag"].values
            shape, lengths = [], list(values.shape)
            for dim in (grid if dim is space else dim for dim in dims):
                if isinstance(dim, Axes):
                    shape.append(dim.size)
                    del lengths[: len(dim.dims)]
                else:
                    shape.append(lengths.pop(0))
            parts.append(values.reshape(shape))
        return np.concatenate(parts, list(dims).index(space)) if space and parts[1:] else parts[0]

    def space(self, name: str) -> Space:
        grids = []
        for stored in self.value(name):
            own = {key: stored[key] for key in ("name", "attrs", "lat", "lon", "bare")}
            grids.append(Grid(**vars(self._axes(stored)), **own, order=tuple(stored["order"])))
        return Space(tuple(grids))

    def samples(self, name: str) -> Samples:
        return Samples(**vars(self._axes(self.value(name))), clock=self._clock(f"{name}_clock"))

    def preparation(self, space: Space) -> Preparation:
        center, members, names = self.value("preparation")
        fitted = {}
        for name in names:
            plain = self.dataset[self.value(f"array {name}")[0]].ndim == len(space.grids[0].dims)
            fitted[name] = np.atleast_2d(self.array(name, [space] if plain else ["term", space]))
        steps = tuple(map(Step.from_json, self.value("steps")))
        clock, scale = self._clock("input_clock"), self.array("scale", [space])
        if self.has("input_leads"):
            amounts, in_months = self.value("input_leads")
            clock = replace(clock, leads=Leads(np.array(amounts), in_months))
        labels = self.layout.get(f"{self.prefix}input_labels", {})
        labels = {dim: tuple(own) for dim, own in labels.items()}
        numbers = itertools.count(1)
        cell_maps = tuple(
            tuple(self.nested(f"before_{next(numbers)}_")._cell_map() for _ in range(count))
            for count in self.layout.get(f"{self.prefix}cell_maps", ())
        )
        return Preparation(steps, center, clock, members, fitted, scale, cell_maps, labels)

    def _cell_map(self) -> CellMap:
        (kind, over, shape, earlier), space = self.value("map"), self.space("space")
        weights, standardizing = self.array("weights", ["weight"]).reshape(shape), None
        if self.has("standardizing"):
            standardizing = self.array("standardizing", ["term", space])
        steps = tuple(map(Step.from_json, earlier))
        means = self.array("means", ["sample", "series"]) if self.has("means") else None
        cells = self.array("cells", ["cell"]) if self.has("cells") else None
        covered = self.array("covered", [space]).astype(bool) if self.has("covered") else None
        fitted = standardizing, means, cells, covered
        return CellMap(kind, space.grids[0], tuple(over), weights, steps, *fitted)

    def _axes(self, stored: dict[str, Any]) -> Axes:
        renamed = stored["renamed"]
        coords, extras = (
            {
                (own := renamed.get(n, n)): restored(self.dataset.variables[own])
                for n in stored[kind]
            }
            for kind in ("coords", "extras")
        )
        axes = Axes((), tuple(stored["shape"]), coords, extras)
        return replace(
            axes.renamed({new: old for old, new in renamed.items()}), dims=tuple(stored["dims"])
        )

    def _clock(self, name: str) -> Clock:
        return Clock(self.array(name, ["step"]), self.value(f"{name}_calendar"))
