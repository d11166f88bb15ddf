"""A Field's steps as they were fitted, to be repeated on other data and undone."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from gpupca.errors import InputError
from gpupca.field.align import aligned
from gpupca.field.field import Field
from gpupca.field.labels import Space
from gpupca.field.opening import open_field
from gpupca.field.pipeline import Fitted, Pipeline, without_selections
from gpupca.field.steps import Anomalies, Season, Step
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

    @property
    def cells(self) -> np.ndarray:
        return ~np.isnan(self.scale)

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline.of(self.steps, self.clock, self.members, self.center)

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
        try:
            self._check_climatology(field)
            _ = field.samples
        except InputError as error:
            raise InputError(f"{field.label}: {error}") from None
        return field

    def _check_climatology(self, field: Field) -> None:
        first = next((step for step in field.steps if isinstance(step, Anomalies)), None)
        if first is None or any(isinstance(step, Season) for step in field.steps):
            return
        clock = field.samples.dates
        fitted = ~np.isnan(self.fitted["climatology"]).all(axis=1)
        unknown = np.flatnonzero(~fitted[first.groups(clock, self.clock)[0]])
        if unknown.size:
            raise InputError(
                f"the climatology was fitted on no date like {clock.describe(unknown[0])}"
            )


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
