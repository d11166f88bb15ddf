"""A Field's steps as they were fitted, to be repeated on other data and undone."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from gpupca.errors import naming
from gpupca.field.cells.maps import CellMap
from gpupca.field.field import Field
from gpupca.field.labels import Samples, Space
from gpupca.field.opening import open_field
from gpupca.field.operations.base import Fitted
from gpupca.field.operations.fitted import STANDARDIZING
from gpupca.field.pipeline import Pipeline
from gpupca.field.placing import Placing, on_cells
from gpupca.field.steps import Record, Step, without_selections
from gpupca.sources import sample_roles
from gpupca.sources.clock import Clock, decode_time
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
    cell_maps: tuple[tuple[CellMap, ...], ...] = ()
    """For each variable, the steps that made its cells."""
    labels: dict[str, tuple[str, ...]] | None = None
    """Those of the members before the steps: see `Samples.labels`."""

    @classmethod
    def of(cls, field: Field, center: bool, fitted: Fitted, scale: np.ndarray) -> "Preparation":
        """Without any maps of the cells, of which only a job knows enough."""
        samples = field.input_samples
        record = samples.clock, samples.members
        return cls(field.steps, center, *record, fitted, scale, (), field.record().labels)

    @property
    def cells(self) -> np.ndarray:
        return ~np.isnan(self.scale)

    @cached_property
    def pipeline(self) -> Pipeline:
        record = Record(self.clock, self.members, self.clock, False, self.labels or {})
        return Pipeline.of(self.steps, record, self.center)

    def in_data_units(self, weighted: np.ndarray) -> np.ndarray:
        """Undo the scale along the last axis. A cell whose scale is 0 has no anomalies."""
        with np.errstate(divide="ignore"):
            return weighted * np.where(self.scale == 0, 0, 1 / self.scale)

    def removed(self, rows: slice, dtype: DTypeLike | None = None) -> np.ndarray | float:
        """The mean, climatology and trend of some analysed samples. Broadcasts to rows x cells."""
        dtype = dtype or np.result_type(*self.fitted.values())
        return self.pipeline.removed(self.fitted, rows, dtype)

    def mean(self) -> np.ndarray:
        """Each cell's mean after any climatology and trend are gone, in the data's units."""
        means = (values[0] for name, values in self.fitted.items() if name.startswith("mean"))
        return sum(means, np.where(self.cells, 0.0, np.nan))

    def weights(self) -> np.ndarray:
        """The scale without the standardizing: each cell's weight x its variable's factor."""
        if STANDARDIZING not in self.fitted:
            return self.scale
        return self.scale * np.sqrt(self.fitted[STANDARDIZING][0])

    def field_for(self, data: Any, space: Space) -> Field:
        """Other data on the fitted cells, with these steps unless it has some."""
        field = on_cells(open_like(data, space), space, self.cell_maps, Placing())
        with naming(field.label):
            return self.repeated_on(field)

    def repeated_on(self, field: Field) -> Field:
        """`field_for`, where the field is on the fitted cells already."""
        field = replace(field, steps=field.steps or without_selections(self.steps))
        samples = field.samples
        if not any(step.averages_times for step in field.steps):
            for step in field.steps:
                step.check_other_data(samples, self.clock, self.fitted)
        return field

    def times_in(self, field: Field) -> np.ndarray:
        """Where the record before a field's steps has the times that were fitted."""
        return np.flatnonzero(np.isin(field.input_samples.clock.values, self.clock.values))

    def with_dates(self, samples: Samples) -> "Preparation":
        """The same fit on dates, if the release that saved it could not decode those of `samples`.

        Its trend is then per unit of the time axis, and becomes one per year.
        """
        time = samples.coords.get(samples.dims[0]) if samples.dims else None
        if self.clock.calendar or time is None or not self.clock.advances:
            return self
        numbers = self.clock.values
        clock = Clock.of(decode_time(xr.Variable("time", numbers, time.attrs)).values)
        if clock.calendar is None:
            return self
        per_year = np.ptp(numbers) / np.ptp(clock.years_since(1970))
        fitted = dict(self.fitted)
        for name in fitted:
            if name.startswith("trend"):
                fitted[name] = fitted[name] * np.array([[1], [per_year]])
        return replace(self, clock=clock, fitted=fitted)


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
