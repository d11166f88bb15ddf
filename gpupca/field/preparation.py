"""A Field's steps as they were fitted, to be repeated on other data and undone."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from gpupca.errors import InputError, naming
from gpupca.field.align import aligned
from gpupca.field.field import Field
from gpupca.field.labels import Space
from gpupca.field.opening import open_field
from gpupca.field.operations.base import Fitted
from gpupca.field.pipeline import Pipeline
from gpupca.field.steps import Record, Step, without_selections
from gpupca.sources import sample_roles
from gpupca.sources.clock import Clock
from gpupca.sources.roles import role_of
from gpupca.sources.variables import NoSuchVariable


@dataclass(frozen=True, eq=False)
class Preparation:
    steps: tuple[Step, ...]
    center: bool
    clock: Clock
    members: int
    """Both of the record before the steps."""
    fitted: Fitted
    scale: np.ndarray
    """For each cell: weight x standardizing x its variable's factor; NaN where it is masked."""

    @classmethod
    def of(cls, field: Field, center: bool, fitted: Fitted, scale: np.ndarray) -> "Preparation":
        samples = field.input_samples
        return cls(field.steps, center, samples.clock, samples.members, fitted, scale)

    @property
    def cells(self) -> np.ndarray:
        return ~np.isnan(self.scale)

    @cached_property
    def pipeline(self) -> Pipeline:
        record = Record(self.clock, self.members, self.clock, fitting=False)
        return Pipeline.of(self.steps, record, self.center)

    def in_data_units(self, weighted: np.ndarray) -> np.ndarray:
        """Undo the scale along the last axis. A cell whose scale is 0 has no anomalies."""
        with np.errstate(divide="ignore"):
            return weighted * np.where(self.scale == 0, 0, 1 / self.scale)

    def removed(self, rows: slice, dtype: DTypeLike | None = None) -> np.ndarray | float:
        """The mean, climatology and trend of some analysed samples. Broadcasts to rows x cells."""
        dtype = dtype or np.result_type(*self.fitted.values())
        return self.pipeline.removed(self.fitted, rows, dtype)

    def field_for(self, data: Any, space: Space) -> Field:
        """Other data on the fitted cells, with the same steps."""
        field = open_like(data, space)
        if len(field.sources) != len(space.grids):
            names = ", ".join(grid.name for grid in space.grids)
            raise InputError(f"{field.label}: the modes were fitted on the variables {names}")
        by_name = {source.name: source for source in field.sources}
        named = all(grid.name in by_name for grid in space.grids)
        sources = [by_name[grid.name] for grid in space.grids] if named else field.sources
        ours = without_selections(self.steps)
        if field.steps and without_selections(field.steps) != ours:
            raise InputError(
                f"{field.label}: project repeats the fitted steps "
                f"({'; '.join(map(str, ours)) or 'none'}), so the data must not bring others"
            )
        field = replace(
            field,
            sources=tuple(map(aligned, sources, space.grids)),
            weightings=("none",) * len(sources),
            steps=field.steps or ours,
        )
        with naming(field.label):
            samples = field.samples
            if not any(step.averages_times for step in field.steps):
                for step in field.steps:
                    step.check_other_data(samples, self.clock, self.fitted)
        return field


def open_like(data: Any, space: Space) -> Field:
    """By the fitted variables' names if the data has them, or else by its only field."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, Field):
        return open_field(data)
    grid = space.grids[0]
    # Only a fit whose cells would be taken for samples needs to be told which the samples are.
    samples = None
    attrs = {name: coordinate.attrs for name, coordinate in grid.coords.items()}
    if any(role_of(dim, attrs.get(dim, {})) in sample_roles.NAMES for dim in grid.dims):
        samples = [dim for dim in grid.order if dim not in grid.dims]
    if isinstance(first, str | os.PathLike | xr.Dataset):
        with suppress(NoSuchVariable):
            return open_field(data, [grid.name for grid in space.grids], sample_dim=samples)
    return open_field(data, sample_dim=samples)
