"""What a map of the cells must know of the steps that were called before it.

An earlier `standardize` is fitted on the old cells, in a pass of its own. So is a baseline, but
only once a read has shown that the gaps move. For an analysis it is a model of the old cells' gaps.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.cells.averaging import Baseline
from gpupca.field.cells.maps import CellMap
from gpupca.field.cells.readers import LessTheMean
from gpupca.field.cells.sources import MappedSource, maps_of
from gpupca.field.field import Field
from gpupca.field.infill import Infill
from gpupca.field.operations.base import Fitted
from gpupca.field.pipeline import Pipeline
from gpupca.field.steps import Step, without_selections
from gpupca.sources.source import Source

MONTHS = 12
"""A cell's level is taken from this many samples, so that it is not one season's."""
MOST_SERIES = 1000
"""So many removed means are kept: one for each level, or for each latitude of a fine grid."""
MOST_VALUES_READ_AGAIN = 1 << 29
"""A cluster's workers keep their means to themselves. One thread finds these in some seconds."""


class Fit(NamedTuple):
    pipeline: Pipeline
    fitted: Fitted
    scale: np.ndarray


Fitter = Callable[[Field], Fit]
"""Fits a field's steps, and its mean, on the observed values."""
Modeller = Callable[[Field], Infill | None]
"""Models a field's gaps together with what its steps subtract, if it can."""
FirstMap = Callable[[Source], np.ndarray]
"""Reads it, from wherever the data is."""


def with_fitted_maps(
    field: Field, fit: Fitter, model: Modeller | None = None, gaps_move: bool = False
) -> Field:
    """With new readers, which keep no means from an earlier job: the data may have changed."""
    if not any(map(maps_of, field.sources)):
        return field
    sources = tuple(_fitted(own, fit, model, gaps_move) for own in field.sources)
    return replace(field, sources=sources)


def watching_gaps(source: Source, as_observed: bool) -> Source:
    """Its reads raise `GapsMove` if a map lacks a baseline that it needs."""
    if not isinstance(source, MappedSource):
        return source
    old, earlier = source.averaging.source, source.cell_map.earlier
    matters = not source.averaging.baseline and (not as_observed or _remove_something(earlier))
    old = watching_gaps(old, as_observed)
    averaging = replace(source.averaging, source=old, refuses_moving_gaps=matters)
    watching = source.reading(averaging)
    for part, copy in zip(source.parts, watching.parts, strict=True):
        if isinstance(part.reader, LessTheMean) and isinstance(copy.reader, LessTheMean):
            part.reader.stand_in = copy.reader
    return watching


def covered_cells(source: Source, first_map: FirstMap) -> list[np.ndarray | None]:
    """For each of a job's maps of the cells that takes a mean, which old cells hold any data."""
    if not isinstance(source, MappedSource):
        return []
    old, baseline = source.averaging.source, source.averaging.baseline
    earlier = covered_cells(old, first_map)
    if source.cell_map.kind == "regridded":
        return [*earlier, None]
    # A job that got by without a baseline has found the same gaps in every map.
    covered = ~np.isnan(baseline.mean if baseline else first_map(old)).reshape(-1)
    return [*earlier, covered if covered.any() else None]


def maps_with_means(source: Source, first_map: FirstMap) -> tuple[CellMap, ...]:
    """Its maps of the cells. If the last only removes a mean, it keeps what the job found of it."""
    pairs = zip(maps_of(source), covered_cells(source, first_map), strict=True)
    maps = tuple(replace(how, covered=covered) for how, covered in pairs)
    if not isinstance(source, MappedSource) or maps[-1].kind != "remove_mean":
        return maps
    last = replace(maps[-1], means=_means(source, maps[-1].over))
    if last.standardizes:
        old = source.averaging.source
        numbers = np.arange(old.cell_count).reshape(old.shape(old.space_dims))
        stored = old.unselected(xr.Variable(old.space_dims, numbers))
        last = replace(last, cells=source.flat(source.selected(stored)))
    return (*maps[:-1], last)


def _means(source: Source, over: tuple[str, ...]) -> np.ndarray | None:
    if source.cell_count // math.prod(source.shape(over)) > MOST_SERIES:
        return None
    beneath = math.prod(source.stored_sizes[dim] for dim in source.space_dims)
    may_read = source.sample_count * beneath <= MOST_VALUES_READ_AGAIN
    times, found = source.index[source.time_dim], []
    numbers = source.part_numbers(times)
    for run in np.split(np.arange(len(times)), np.flatnonzero(np.diff(numbers)) + 1):
        number = numbers[run[0]]
        reader = source.parts[number].reader
        assert isinstance(reader, LessTheMean)
        index = source.index | {source.time_dim: times[run] - source.part_starts[number]}
        if (means := reader.means_at([index[dim] for dim in source.dims], may_read)) is None:
            return None
        order = [source.dims.index(dim) for dim in (*source.sample_dims, *source.space_dims)]
        found.append(means.transpose(order))
    return np.concatenate(found).reshape(source.sample_count, -1)


def _fitted(source: Source, fit: Fitter, model: Modeller | None, gaps_move: bool) -> Source:
    if not isinstance(source, MappedSource):
        return source
    how, old = source.cell_map, source.averaging.source
    steps, shared = how.earlier, tuple(dim for dim in old.sample_dims if dim in source.index)
    # Only a job's own field has one, which spares its later matrices the fit.
    baseline = source.averaging.baseline
    if source.shape(shared) != old.shape(shared):
        # Cross-validation has left out some times since the steps were called.
        old = replace(old, index=old.index | {dim: source.index[dim] for dim in shared})
        steps = tuple(step.for_part_of_record() for step in without_selections(steps))
        baseline = None
    old = _fitted(old, fit, model, gaps_move)
    if how.standardizes and how.standardizing is None:
        how = replace(how, standardizing=_standardizing(fit(Field((old,), ("none",), steps))))
    if gaps_move and not baseline and (model or _remove_something(steps)):
        baseline = _baseline(old, steps, fit, model)
    averaging = replace(
        source.averaging, source=old, standardizing=how.standardizing, baseline=baseline
    )
    return replace(source.reading(averaging), cell_map=how)


def _remove_something(steps: tuple[Step, ...]) -> bool:
    """After selections alone, a mean of the observed values is just what was asked for."""
    return any(step.mixes_times or step.scales_cells for step in steps)


def _standardizing(fit: Fit) -> np.ndarray:
    """Any level near the data's will do, since the field's steps go on to remove what is left."""
    removed = np.atleast_2d(
        fit.pipeline.removed(fit.fitted, slice(MONTHS), fit.fitted["mean"].dtype)
    )
    level = np.nansum(removed, axis=0) / np.isfinite(removed).sum(axis=0).clip(1)
    return np.stack([level, fit.scale])


def _baseline(
    source: Source, steps: tuple[Step, ...], fit: Fitter, model: Modeller | None
) -> Baseline | Infill | None:
    """Projected data may be too short for a climatology of its own, or even for a mean."""
    for own in (tuple(step for step in steps if step.only_subtracts), ()):
        field = Field((source,), ("none",), own)
        with suppress(InputError):
            if model and (infill := model(field)):
                return infill
            pipeline, fitted, _ = fit(field)
            return Baseline(pipeline, fitted)
    return None
