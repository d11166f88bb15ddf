"""Scores that a user gives to `reconstruct`, and what the steps take from maps at their dates."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.pipeline import Pipeline
from gpupca.field.preparation import Preparation
from gpupca.field.steps import Record, without_selections
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.suitability import check_trend
from gpupca.results.times import MEAN_MONTH, MONTHLY, UNEVENNESS, on_clock, stamps, usual_step
from gpupca.sources.clock import DAY, Clock, holds_dates

Removed = Callable[[slice, DTypeLike], np.ndarray | float]
"""Like `Preparation.removed`, for rows of the given scores."""
LONGER = 1.05
"""Of a record's count of steps, since its usual step may exceed its mean one."""


class Given(NamedTuple):
    samples: Samples
    scores: np.ndarray
    """samples x the chosen modes."""
    chosen: np.ndarray
    """Their positions among the result's."""


def given_scores(pcs: Any, modes: Modes, available: int, fitted: Samples) -> Given:
    """A DataArray names its modes. In a plain array they are the leading ones, on the last axis."""
    pcs = _labelled(pcs, modes, available)
    offered = mode_positions(np.atleast_1d(pcs["mode"].values).tolist(), available)
    chosen = offered if modes is None else mode_positions(modes, available)
    if lacking := sorted(set(chosen + 1) - set(offered + 1)):
        raise InputError(f"pcs has no mode {lacking[0]}")
    samples = _samples_of(pcs.isel(mode=0, drop=True), fitted)
    values = pcs.sel(mode=chosen + 1).transpose(*samples.dims, "mode").values
    if np.isinf(values).any():
        raise InputError("pcs holds an infinite value")
    return Given(samples, values.reshape(samples.size, len(chosen)), chosen)


def removed_at(samples: Samples, preparation: Preparation, fitted: Samples) -> Removed:
    """The mean, climatology and trend at the dates of `samples`; without dates, the mean alone."""
    if (rows := rows_among(samples, fitted)) is not None:
        return _of_rows(preparation.removed, rows)
    varies = any(step.only_subtracts for step in preparation.steps)
    if not varies or not _has_times(samples, fitted):
        mean = preparation.mean()
        return lambda rows, dtype: mean.astype(dtype)
    if samples.clock.calendar:
        preparation = preparation.with_dates(fitted)
    try:
        return _at_new_dates(samples, preparation)
    except InputError as error:
        raise InputError(
            f"the climatology and trend cannot be put back at the dates of pcs: {error}. "
            "anomalies=True (--anomalies) leaves them out"
        ) from None


def with_more_times(samples: Samples, count: int, fitted: Samples) -> Samples:
    """Evenly spaced samples, and `count` more times after their last."""
    if not samples.dims:
        raise InputError("pcs must be a series: each of its samples starts a window")
    if not _has_times(samples, fitted):
        length = len(samples.clock) + count
        coords = {n: c for n, c in samples.coords.items() if samples.dims[0] not in c.dims}
        clock = Clock(np.arange(length, dtype=float))
        return Samples(samples.dims, (length, *samples.shape[1:]), coords, clock=clock)
    clock, step = samples.clock, usual_step(fitted.clock.values)
    if not np.allclose(np.diff(clock.values), step, rtol=UNEVENNESS):
        raise InputError("pcs must be an unbroken series, at the time step of the fit")
    more = _continued(clock[-1:], step, np.arange(count) + 1)
    return on_clock(samples, replace(clock, values=np.append(clock.values, more.values)))


def _continued(clock: Clock, step: float, steps: np.ndarray) -> Clock:
    """Times that lie whole `steps` from the clock's first. Months are the calendar's."""
    first = Clock(clock.values[:1].repeat(len(steps)), clock.calendar)
    if clock.calendar and step > MONTHLY:
        return first.months_later(steps * round(step / MEAN_MONTH))
    return replace(first, values=first.values + steps * step)


def _labelled(pcs: Any, modes: Modes, available: int) -> xr.DataArray:
    if not isinstance(pcs, xr.DataArray):
        pcs = _with_dimensions(pcs)
    if "mode" not in pcs.dims and "mode" in pcs.coords:
        pcs = pcs.expand_dims("mode", -1)
    if pcs.dtype.kind not in "iufc" or "mode" not in pcs.dims or not pcs.size:
        raise InputError("pcs must hold numbers along a dimension 'mode', or on its last axis")
    if pcs.name == "index":
        raise InputError("an index is standardized: reconstruct takes the PCs, or projections")
    if "mode" in pcs.coords:
        return pcs
    named = mode_positions(modes, available) + 1
    if len(named) == pcs.sizes["mode"]:
        return pcs.assign_coords(mode=named)
    return pcs.assign_coords(mode=np.arange(pcs.sizes["mode"]) + 1)


def _with_dimensions(pcs: Any) -> xr.DataArray:
    if isinstance(pcs, pd.DataFrame):
        coords = {str(pcs.index.name or "sample"): pcs.index.to_numpy()}
        dims = [*coords, "mode"]
        if pcs.columns.name == "mode":
            coords["mode"] = pcs.columns.to_numpy()
        return xr.DataArray(pcs.to_numpy(), coords, dims)
    try:
        values = np.atleast_1d(np.asarray(pcs))
    except ValueError:
        raise InputError("pcs must be an array of samples x modes") from None
    if values.ndim > 2:
        raise InputError("pcs with more than two axes must be a DataArray, which names them")
    return xr.DataArray(values, dims=("sample", "mode")[-values.ndim :])


def _samples_of(series: xr.DataArray, fitted: Samples) -> Samples:
    """With the times first, if there are any."""
    coords = {str(name): coordinate.variable for name, coordinate in series.coords.items()}
    dims = tuple(map(str, series.dims))
    dated = [name for name in (*dims, *coords) if name in coords and holds_dates(coords[name])]
    times = [
        name for name in (*fitted.dims[:1], *dated) if name in coords and coords[name].ndim < 2
    ]
    if not times:
        clock = Clock(np.arange(series.shape[0] if dims else 1, dtype=float))
        return Samples(dims, series.shape, coords, clock=clock)
    time = coords[times[0]]
    dims = (*map(str, time.dims), *(dim for dim in dims if dim not in time.dims))
    shape = tuple(series.sizes[dim] for dim in dims)
    values = np.atleast_1d(time.values)
    if dims and not time.dims:
        values = values.repeat(shape[0])
    return Samples(dims, shape, coords, clock=Clock.of(values))


def _has_times(samples: Samples, fitted: Samples) -> bool:
    """Dates, or numbers on the fit's own axis."""
    if fitted.clock.calendar:
        return bool(samples.clock.calendar)
    return bool(fitted.dims) and fitted.dims[0] in samples.coords


def rows_among(samples: Samples, fitted: Samples) -> np.ndarray | None:
    """The rows of the fit that they are, if they are some of its times, members and leads."""
    if samples.dims[:1] not in ((), fitted.dims[:1]) or not set(samples.dims) <= set(fitted.dims):
        return None
    along = [
        _times_among(samples, fitted),
        *(_labels_among(samples, fitted, dim) for dim in fitted.dims[1:]),
    ]
    rows = xr.Variable((), 0)
    for dim, size, positions in zip(fitted.dims, fitted.shape, along, strict=False):
        if positions is None:
            return None
        rows = rows * size + xr.Variable(dim, positions)
    return rows.transpose(*samples.dims, ...).values.reshape(-1)


def _times_among(samples: Samples, fitted: Samples) -> np.ndarray | None:
    ours, theirs = fitted.clock, samples.clock
    if not _has_times(samples, fitted):
        unlabelled = not ours.calendar and len(theirs) == len(ours)
        return np.arange(len(ours)) if unlabelled else None
    if ours.calendar == theirs.calendar:
        return _positions(theirs.values, ours.values)
    if not ours.calendar:
        return None
    # A table's dates do not say which calendar they are in.
    return _positions(stamps(theirs), stamps(ours))


def _labels_among(samples: Samples, fitted: Samples, dim: str) -> np.ndarray | None:
    named = dim in samples.coords and dim in fitted.coords
    if not named and samples.sizes.get(dim) != fitted.sizes[dim]:
        return None
    return _positions(np.array(samples.labels[dim]), np.array(fitted.labels[dim]))


def _positions(wanted: np.ndarray, among: np.ndarray) -> np.ndarray | None:
    if not np.isin(wanted, among).all():
        return None
    order = np.argsort(among, kind="stable")
    return order[np.searchsorted(among, wanted, sorter=order)]


def _rows_of(times: np.ndarray, members: int) -> np.ndarray:
    return (times[:, None] * members + np.arange(members)).ravel()


def _at_new_dates(samples: Samples, preparation: Preparation) -> Removed:
    check_trend(samples.clock, preparation)
    steps, wanted = without_selections(preparation.steps), samples.clock
    clock = replace(wanted, values=np.unique(wanted.values))
    if any(step.mixes_times and not step.only_subtracts for step in steps):
        clock = replace(_record_behind(clock, preparation), leads=clock.leads)
    record = after = replace(
        Record.of(samples), clock=clock, training=preparation.clock, fitting=False
    )
    for step in steps:
        after = step.record_after(after)
    times = np.searchsorted(after.clock.values, wanted.values).clip(max=len(after.clock) - 1)
    unmade = after.clock.values[times] != wanted.values
    if unmade.any() or after.members != samples.members:
        raise InputError(
            f"the steps make no such sample as {wanted.describe(int(unmade.argmax()))}"
        )
    pipeline = Pipeline.of(steps, record, preparation.center)
    return _of_rows(partial(pipeline.removed, preparation.fitted), _rows_of(times, samples.members))


def _record_behind(clock: Clock, preparation: Preparation) -> Clock:
    """Times at the step of the fit's input, from which its steps would make those of `clock`."""
    step = usual_step(preparation.clock.values)
    # A year holds any season, and no window is longer than the record that it was fitted on.
    margin = len(preparation.clock)
    if clock.calendar:
        margin += int(366 * DAY / step)
    length = int(LONGER * np.ptp(clock.values) / step)
    return _continued(clock, step, np.arange(-margin, length + margin))


def _of_rows(removed: Removed, rows: np.ndarray) -> Removed:
    def of_given(given: slice, dtype: DTypeLike) -> np.ndarray:
        wanted = rows[given]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        parts = [np.atleast_2d(removed(slice(run[0], run[-1] + 1), dtype)) for run in runs]
        cells = max(part.shape[1] for part in parts)
        return np.vstack(
            [np.broadcast_to(p, (len(run), cells)) for p, run in zip(parts, runs, strict=True)]
        )

    return of_given
