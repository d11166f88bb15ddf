"""One variable, with its axes and the part of it that is selected."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gpupca.sources.clock import Clock
from gpupca.sources.packing import Packing, float_type
from gpupca.sources.reader import Reader


@dataclass(frozen=True)
class Part:
    """The variable's stretch in one file."""

    reader: Reader
    packing: Packing
    origin: str


@dataclass(frozen=True, eq=False)
class MemberRecord:
    """One of an ensemble's members, as its own files have it."""

    number: int
    record: "Source"
    places: np.ndarray
    """Where its times lie among the ensemble's."""


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    origin: str
    """How messages name its files."""
    parts: tuple[Part, ...]
    """They follow each other along the first sample dimension."""
    dims: tuple[str, ...]
    """In the order of storage."""
    sample_dims: tuple[str, ...]
    space_dims: tuple[str, ...]
    index: dict[str, np.ndarray]
    """For each dimension, the stored positions that are selected."""
    attrs: dict[str, Any]
    stored_coords: dict[str, xr.Variable]
    stored_extras: dict[str, xr.Variable]
    """Bounds, cell areas and the grid mapping."""
    stored_clock: Clock
    dating: str = ""
    """For summaries: how the dates were read."""
    undated: int = 0
    """How many records were left out at the ends of its files, since they have no date."""
    lat: str | None = None
    lon: str | None = None
    lat_doubt: str | None = None
    """Why a latitude that is there could not be matched to an axis."""
    bare: bool = False
    """Whether the dimensions' names are made up."""
    dropped_dims: frozenset[str] = frozenset()
    """Dimensions of length 1 that results leave out."""
    stored_mask: xr.Variable | None = None
    """False for cells that are left out."""
    paths: tuple[str, ...] = ()
    repeats: np.ndarray | None = None
    """pairs x 2: a stored position along time, and a later one of that time, not in `index`."""
    members_with_repeats: tuple["MemberRecord", ...] = ()
    nest: tuple[str, ...] | None = None
    """What tells its domain from others, if it has positions for each time and so may move."""

    @property
    def label(self) -> str:
        return self.origin if self.name == "data" else f"{self.origin}: {self.name}"

    @property
    def time_dim(self) -> str:
        return self.sample_dims[0]

    @property
    def sample_count(self) -> int:
        return math.prod(self.shape(self.sample_dims))

    @property
    def cell_count(self) -> int:
        return math.prod(self.shape(self.space_dims))

    @property
    def has_valid_range(self) -> bool:
        return any(
            part.packing.low is not None or part.packing.high is not None for part in self.parts
        )

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(*{float_type(part.packing.dtype) for part in self.parts})

    @cached_property
    def part_starts(self) -> np.ndarray:
        axis = self.dims.index(self.time_dim)
        return np.cumsum([0] + [part.reader.shape[axis] for part in self.parts])

    @cached_property
    def stored_sizes(self) -> dict[str, int]:
        sizes = dict(zip(self.dims, self.parts[0].reader.shape, strict=True))
        return sizes | {self.time_dim: int(self.part_starts[-1])}

    @cached_property
    def coords(self) -> dict[str, xr.Variable]:
        return {name: self.selected(variable) for name, variable in self.stored_coords.items()}

    @property
    def clock(self) -> Clock:
        return self.stored_clock[self.index[self.time_dim]]

    def part_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Which part holds each of some stored positions along time."""
        return np.searchsorted(self.part_starts, positions, side="right") - 1

    def with_dimension_renamed(self, old: str, new: str) -> "Source":
        """For a sample dimension. Its coordinates keep their names."""

        def renamed(dims: Iterable[Hashable]) -> tuple[str, ...]:
            return tuple(new if dim == old else str(dim) for dim in dims)

        if old == new:
            return self
        coords = dict(self.stored_coords)
        for name, own in coords.items():
            if old in own.dims:
                coords[name] = xr.Variable(renamed(own.dims), own.values, own.attrs, own.encoding)
        return replace(
            self,
            dims=renamed(self.dims),
            sample_dims=renamed(self.sample_dims),
            index=dict(zip(renamed(self.index), self.index.values(), strict=True)),
            stored_coords=coords,
            dropped_dims=frozenset(renamed(self.dropped_dims)),
        )

    def shape(self, dims: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(len(self.index[dim]) for dim in dims)

    def is_plain_matrix(self, dtype: np.dtype) -> bool:
        """Whether the stored values are the matrix as they are: all of them, samples first."""
        return (
            len(self.parts) == 1
            and self.parts[0].packing == Packing(dtype)
            and self.dims == (self.time_dim, *self.space_dims)
            and not self.narrowed
            and self.stored_mask is None
        )

    def selected(self, stored: xr.Variable) -> xr.Variable:
        """The selected part of something that is given on the stored grid."""
        changed = {dim: self.index[str(dim)] for dim in stored.dims if dim in self.narrowed}
        return stored.isel(changed) if changed else stored

    def flat(self, variable: xr.Variable) -> np.ndarray:
        """A value for each cell, from a variable on some of the selected space dimensions."""
        present = [dim for dim in self.space_dims if dim in variable.dims]
        values = variable.values.transpose([variable.dims.index(dim) for dim in present])
        shape = [len(self.index[dim]) if dim in present else 1 for dim in self.space_dims]
        return np.broadcast_to(values.reshape(shape), self.shape(self.space_dims)).reshape(-1)

    def take(self, dim: str, positions: np.ndarray) -> "Source":
        return replace(self, index=self.index | {dim: self.index[dim][positions]})

    def unselected(self, variable: xr.Variable) -> xr.Variable:
        """The inverse of `selected`, with zeros outside the selection."""
        dims = [str(dim) for dim in variable.dims]
        stored = np.zeros([self.stored_sizes[dim] for dim in dims], variable.dtype)
        stored[np.ix_(*(self.index[dim] for dim in dims))] = variable.values
        return xr.Variable(dims, stored, fastpath=True)

    def masked(self, keep: xr.Variable) -> "Source":
        """Leave out the cells where `keep`, on some of the selected dimensions, is false."""
        stored = self.unselected(keep)
        both = stored if self.stored_mask is None else stored & self.stored_mask
        return replace(self, stored_mask=both)

    @cached_property
    def mask(self) -> np.ndarray | None:
        return None if self.stored_mask is None else self.flat(self.selected(self.stored_mask))

    @cached_property
    def narrowed(self) -> set[str]:
        """The dimensions that are not taken whole and in order."""
        return {
            dim
            for dim, index in self.index.items()
            if len(index) != self.stored_sizes[dim] or (index[1:] < index[:-1]).any()
        }
