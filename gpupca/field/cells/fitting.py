"""What a map of the cells must know of the steps that were called before it.

An earlier `standardize` is fitted on the old cells, in a pass of its own. So is a `Baseline`, but
only once a read has shown that the gaps move.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpupca.errors import InputError
from gpupca.field.cells.averaging import Baseline
from gpupca.field.cells.sources import MappedSource, maps_of
from gpupca.field.field import Field
from gpupca.field.operations.base import Fitted
from gpupca.field.pipeline import Pipeline
from gpupca.field.steps import Step, without_selections
from gpupca.sources.source import Source

MONTHS = 12
"""A cell's level is taken from this many samples, so that it is not one season's."""


class Fit(NamedTuple):
    pipeline: Pipeline
    fitted: Fitted
    scale: np.ndarray


Fitter = Callable[[Field], Fit]
"""Fits a field's steps, and its mean, on the observed values."""


def with_fitted_maps(field: Field, fit: Fitter, gaps_move: bool = False) -> Field:
    """With new readers, which keep nothing from an earlier job: the data may have changed."""
    if not any(map(maps_of, field.sources)):
        return field
    return replace(field, sources=tuple(_fitted(own, fit, gaps_move) for own in field.sources))


def watching_gaps(source: Source) -> Source:
    """Its reads raise `GapsMove` if a map that follows other steps needs a baseline."""
    if not isinstance(source, MappedSource):
        return source
    old, earlier = source.averaging.source, source.cell_map.earlier
    matters = _remove_something(earlier)
    averaging = replace(source.averaging, source=watching_gaps(old), refuses_moving_gaps=matters)
    return source.reading(averaging)


def _fitted(source: Source, fit: Fitter, gaps_move: bool) -> Source:
    if not isinstance(source, MappedSource):
        return source
    how, old = source.cell_map, source.averaging.source
    steps, shared = how.earlier, tuple(dim for dim in old.sample_dims if dim in source.index)
    if source.shape(shared) != old.shape(shared):
        # Cross-validation has left out some times since the steps were called.
        old = replace(old, index=old.index | {dim: source.index[dim] for dim in shared})
        steps = tuple(step.for_part_of_record() for step in without_selections(steps))
    old = _fitted(old, fit, gaps_move)
    if how.standardizes and how.standardizing is None:
        how = replace(how, standardizing=_standardizing(fit(Field((old,), ("none",), steps))))
    baseline = None
    if gaps_move and _remove_something(steps):
        baseline = _baseline(old, steps, fit)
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


def _baseline(source: Source, steps: tuple[Step, ...], fit: Fitter) -> Baseline | None:
    """Projected data may be too short for a climatology of its own, or even for a mean."""
    for own in (tuple(step for step in steps if step.only_subtracts), ()):
        with suppress(InputError):
            pipeline, fitted, _ = fit(Field((source,), ("none",), own))
            return Baseline(pipeline, fitted)
    return None
