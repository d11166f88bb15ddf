"""Maps of any field against PCs or an index, on the times that they have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gpupca.backend import Array
from gpupca.contracts.panel import ByCell, BySample, Panel
from gpupca.engine import products
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.engine.planning.pricing import whole_series
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.labels import Samples
from gpupca.field.placing import Placing, brings_steps, on_cells, weighted_by
from gpupca.field.preparation import open_like
from gpupca.field.steps import Step, without_selections
from gpupca.results.fitted import FittedModes
from gpupca.results.indices import index_values, open_series
from gpupca.results.modes import Modes, numbered, some_modes
from gpupca.results.moments import Moments, moments_of, with_room_for_maps
from gpupca.results.significance import (
    TestedMap,
    averaged_like,
    check_times,
    described,
    generator_for,
    random_phases,
)
from gpupca.results.times import paired_rows, pairing

NORMAL_95 = 1.96
"""A sum over many times is normal, so chance exceeds this many of its deviations one time in 20."""


class Series(NamedTuple):
    label: str
    samples: Samples
    values: np.ndarray
    """samples x series; NaN where they are missing."""
    steps: Sequence[Step]
    """That made their samples."""


class Chance(NamedTuple):
    """How often copies of each series with random phases are as strongly tied to the field."""

    p_values: np.ndarray
    limits: Moments
    """With the covariances that chance exceeds one time in twenty."""
    field_p_values: np.ndarray


def maps_against(
    field: Field,
    series: Series,
    draws: int,
    generator: np.random.Generator | None,
    modes: np.ndarray | None = None,
) -> dict[str, TestedMap]:
    """The field's "regression" and "correlation", in one pass.

    A `generator` tests them, in another pass for each series. The series are the PCs of `modes`,
    or else one index.
    """
    if "c" in (field.dtype.kind, series.values.dtype.kind):
        raise InputError("maps of other data need a real field and real series")
    field, values = _on_common_times(averaged_like(field, series.steps), series)
    count = values.shape[1]
    price = with_room_for_maps(products.thin_products(count + 2, 1), count)
    if generator:
        tests = whole_series("random phases", 2 * draws, 16 * draws * len(values), copies=4)
        price = with_room_for_maps(tests, 2 * count)
    with open_matrix(field.weighted("none").balanced(False), complete_for=None) as matrix:
        matrix.adopt(price)
        moments = moments_of(matrix, values)
        if np.isnan(moments.covariances).all():
            raise InputError(f"{field.label} has no data at the times of {series.label}")
        chance = generator and _chance(matrix, values, moments, field.weights, draws, generator)
        # Only standardizing is left in the scale, and maps are in the data's units.
        scale = matrix.surveyed().scale
    samples = int((~np.isnan(values[:, 0])).sum())

    def labelled(kind: str, as_map: Callable[[Moments], np.ndarray]) -> TestedMap:
        rows, whole = [as_map(moments)], np.full(count, np.nan)
        if chance:
            rows += [np.where(np.isnan(rows[0]), np.nan, chance.p_values), as_map(chance.limits)]
            whole = chance.field_p_values
        labels = field.space, *described(kind, series.label)
        if modes is None:
            return TestedMap(*labels, np.array(rows)[:, 0], float(whole[0]), samples)
        by_mode = xr.DataArray(whole, numbered(modes), "mode", "field_p_value")
        return TestedMap(*labels, np.array(rows), by_mode, samples, modes)

    return {
        "regression": labelled(
            "regression", lambda own: own.slopes / np.where(scale, scale, np.inf)
        ),
        "correlation": labelled("correlation", lambda own: own.correlations),
    }


def against_pcs(
    fit: FittedModes, data: Any, modes: Modes, tested: bool, draws: int, seed: int
) -> dict[str, TestedMap]:
    if data is None:
        raise InputError("significance is that of other data's maps: give data as well")
    chosen = some_modes(modes, fit.modes)
    pcs = Series("the PC", fit.samples, fit.scores[:, chosen], fit.preparation.steps)
    generator = generator_for(draws, seed) if tested else None
    return maps_against(open_series(data), pcs, draws, generator, chosen)


def against_index(
    fit: FittedModes, data: Any, index: Any, draws: int, seed: int
) -> dict[str, TestedMap]:
    generator, field = generator_for(draws, seed), _field_behind(fit, data)
    index = averaged_like(open_series(index), field.steps)
    series = Series(index.space.grids[0].name, index.samples, index_values(index)[:, None], ())
    return maps_against(field, series, draws, generator)


def _field_behind(fit: FittedModes, data: Any) -> Field:
    """Raw data on the fit's cells and with its steps. A Field with steps stays as it is."""
    if isinstance(data, Field) and brings_steps(data):
        return data
    field = on_cells(
        open_like(data, fit.space), fit.space, fit.preparation.cell_maps, Placing("own")
    )
    times = fit.preparation.times_in(field)
    if not field.steps and len(times) == len(fit.preparation.clock):
        field = replace(field.at_times(times), steps=fit.preparation.steps)
    else:
        field = replace(field, steps=field.steps + without_selections(fit.preparation.steps))
    return weighted_by(field, fit.space, fit.preparation.weights())


def _on_common_times(field: Field, series: Series) -> tuple[Field, np.ndarray]:
    """The field, and the series at its samples."""
    with pairing(field.label, series.label):
        ours, theirs, _ = paired_rows(field.samples, series.samples)
        values = np.full((field.samples.size, series.values.shape[1]), np.nan)
        values[ours] = series.values[theirs]
        by_time = values.reshape(-1, field.samples.members, values.shape[1])
        times = np.flatnonzero(~np.isnan(by_time).all(axis=(1, 2)))
        check_times(len(times))
    deviations = np.nanstd(values, axis=0, ddof=1)
    if not deviations.all():
        raise InputError(f"{series.label} is constant, so nothing correlates with it")
    if not field.steps:
        # No step needs the other times, so they are never read.
        field, values = field.at_times(times), by_time[times].reshape(-1, values.shape[1])
    return field, (values - np.nanmean(values, axis=0)) / deviations


def _chance(
    matrix: Matrix,
    values: np.ndarray,
    moments: Moments,
    weights: np.ndarray | None,
    draws: int,
    generator: np.random.Generator,
) -> Chance:
    used, members = ~np.isnan(values[:, 0]), matrix.field.samples.members
    # The phases are those of the stretch that the series cover.
    first, last = np.flatnonzero(used)[[0, -1]] // members
    span = slice(first * members, (last + 1) * members)
    areas = np.ones(matrix.field.shape[1]) if weights is None else (weights / weights.max()) ** 2
    found = []
    for own in np.nan_to_num(values.T):
        copies = np.zeros((len(own), 1 + draws), matrix.dtype)
        copies[:, 0], column = own, 1
        for batch in random_phases(own[span], members, draws, generator):
            deviations = batch[:, used[span]].std(axis=1, ddof=1)
            copies[span, column : column + len(batch)] = batch.T / deviations
            column += len(batch)
        outputs = matrix.sweep(_as_strong, BySample(copies), BySample(used * 1.0), ByCell(areas))
        found.append([matrix.device.get(output) for output in outputs])
    as_strong, mean_squares, strengths = map(np.array, zip(*found, strict=True))
    p_values = (as_strong + 1) / (draws + 1)
    limits = replace(moments, covariances=NORMAL_95 * np.sqrt(mean_squares) / moments.pairs)
    return Chance(p_values, limits, (strengths >= strengths[:, :1]).mean(axis=1))


def _as_strong(panel: Panel, series: Array, used: Array, areas: Array) -> tuple[Any, ...]:
    """`series` is the true one and then its copies. The panel holds whole series.

    By cell, how many copies covary as strongly and their mean square; and for each series, the
    sum of its squared correlations over the area.
    """
    device, xp, values = panel.device, panel.device.xp, panel.values
    paired = used[:, None] if panel.observed is None else used[:, None] * panel.observed
    means = (used @ values) / paired.sum(axis=0).clip(1, None)
    values = (values - means) * paired
    squares = device.column_squares(values)
    shares = areas / xp.where(squares > 0, squares, np.inf)
    as_strong, mean_squares = xp.zeros((2, values.shape[1]))
    strengths = xp.zeros(series.shape[1])
    for cells in device.spans(values.shape[1], 16 * series.shape[1]):
        squared = (values[:, cells].T @ series).astype(np.float64) ** 2
        as_strong[cells] = (squared[:, 1:] >= squared[:, :1]).sum(axis=1)
        mean_squares[cells] = squared[:, 1:].mean(axis=1)
        strengths += shares[cells] @ squared
    return ByCell(as_strong), ByCell(mean_squares), strengths
