"""Observed values hidden under cloud-shaped masks, to test how well gaps are filled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.panel import ByCell, BySample, Into, Panel
from gpupca.engine.matrix import Edit, Matrix
from gpupca.engine.rows import read_times
from gpupca.errors import InputError
from gpupca.field.labels import Space

CLOUDS = 16
HIDDEN_SHARE = 0.04
MOST_COVER = 0.45
"""A larger cloud would leave its sample far worse observed than any real one."""
FEWEST_POINTS, MOST_POINTS = 50, 100_000


@dataclass(frozen=True)
class Points:
    """A sample of the hidden values, as the matrix holds them."""

    rows: np.ndarray
    cells: np.ndarray
    values: np.ndarray


def withhold(matrix: Matrix, seed: int) -> tuple[Matrix, float, Points]:
    """The matrix with some samples partly under clouds, its count of values, and hidden points."""
    generator, survey = np.random.default_rng(seed), matrix.surveyed()
    # A field with hardly any gaps has no clouds to lend.
    makers = [_real_clouds] * (survey.missing_fraction > 0.05) + [_made_up_clouds]
    for make in makers:
        hidden = make(matrix, generator) & survey.cells
        clear, cloud_of = _placed(matrix, hidden, generator)
        points = _fetched(matrix, clear, cloud_of, generator)
        clouds = Edit(_under_clouds, (ByCell(clear.T), BySample(cloud_of)), np.nan)
        observed, squares = map(float, matrix.edited(clouds).sweep(_totals))
        if len(points.values) >= min(FEWEST_POINTS, 0.01 * observed + 1):
            return matrix.edited(replace(clouds, squared_norm=squares)), observed, points
    raise InputError(f"{matrix.field.label} has too few observed values to hold some out")


def _real_clouds(matrix: Matrix, generator: np.random.Generator) -> np.ndarray:
    """The gaps of some samples, drawn in proportion to how much of the missing data they hold."""
    survey, field = matrix.surveyed(), matrix.field
    missing = (survey.shape[1] - survey.sample_counts) * survey.samples
    rows = np.sort(generator.choice(len(missing), CLOUDS, p=missing / missing.sum()))
    members = field.samples.members
    times, places = np.unique(rows // members, return_inverse=True)
    maps = read_times(field.sources, field.input_times[times], field.dtype)
    gaps = np.isnan(maps[places * members + rows % members]) & survey.cells
    for cloud in gaps:
        if (cover := cloud.sum() / survey.shape[1]) > MOST_COVER:
            cloud &= blobs(field.space, MOST_COVER / cover, generator)
    return gaps


def _made_up_clouds(matrix: Matrix, generator: np.random.Generator) -> np.ndarray:
    return np.array([blobs(matrix.field.space, 0.3, generator) for _ in range(CLOUDS)])


def blobs(space: Space, cover: float, generator: np.random.Generator) -> np.ndarray:
    """Patches about a sixth of the grid across; single cells where cells have no order."""
    masks = []
    for grid in space.grids:
        long = [size for size in grid.shape if size > 1]
        height = generator.standard_normal(
            [min(size, 8) for size in long] if long[1:] else grid.size
        )
        for axis, size in enumerate(long if long[1:] else ()):
            knots, places = height.shape[axis], np.linspace(0, height.shape[axis] - 1, size)
            spread = (1 - abs(places[:, None] - np.arange(knots))).clip(0)
            height = np.moveaxis(np.tensordot(spread, height, (1, axis)), 0, axis)
        masks.append(height.reshape(-1) >= np.quantile(height, 1 - cover))
    return np.concatenate(masks)


def _placed(
    matrix: Matrix, hidden: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Clouds go on the better observed samples, which they make as bad as the field's own.

    Returns clouds x cells, false where a cloud hides, and each sample's cloud. The last is clear.
    """
    survey = matrix.surveyed()
    samples, cells = survey.shape
    cover = max(hidden.sum() / (len(hidden) * cells), 1e-3)
    count = int(np.clip(max(HIDDEN_SHARE / cover * samples, 30), 1, max(1, 0.3 * samples)))
    ranked = np.argsort(-survey.sample_counts, kind="stable")[: max(count, samples // 2)]
    cloud_of = np.full(len(survey.samples), len(hidden))
    cloud_of[generator.choice(ranked, count, replace=False)] = generator.permutation(
        max(count, len(hidden))
    )[:count] % len(hidden)
    return np.vstack([~hidden, np.ones(hidden.shape[1], bool)]), cloud_of


def _fetched(
    matrix: Matrix, clear: np.ndarray, cloud_of: np.ndarray, generator: np.random.Generator
) -> Points:
    """One pass reads some of the hidden values."""
    clouded = np.flatnonzero(cloud_of < len(clear) - 1)
    under = [np.flatnonzero(~cloud) for cloud in clear]
    hidden = [under[cloud] for cloud in cloud_of[clouded]]
    share = min(1, MOST_POINTS / max(1, sum(map(len, hidden))))
    chosen = [cells[generator.random(len(cells)) < share] for cells in hidden]
    rows, cells = np.repeat(clouded, list(map(len, chosen))), np.concatenate(chosen)
    # As one object, so that they stay on the host.
    (found,) = matrix.sweep(_at_points, Points(rows, cells, np.zeros(0)))
    values, observed = matrix.device.get(found).T
    return Points(rows[observed > 0], cells[observed > 0], values[observed > 0].astype(float))


def _at_points(panel: Panel, points: Points) -> tuple[Any, ...]:
    """The value at each point that the panel has, and 1 if it is observed."""
    device, inside = panel.device, np.isin(points.rows, panel.samples)
    inside[inside] = np.isin(points.cells[inside], panel.cells)
    rows = _positions(points.rows[inside], panel.samples)
    at = device.put(rows), device.put(_positions(points.cells[inside], panel.cells))
    found = device.xp.ones((len(rows), 2), panel.values.dtype)
    found[:, 0] = panel.values[at]
    if panel.observed is not None:
        found[:, 1] = device.xp.broadcast_to(panel.observed, panel.values.shape)[at]
    return (Into(len(inside), np.flatnonzero(inside), found),)


def _positions(wanted: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    order = np.argsort(numbers, kind="stable")
    return order[np.searchsorted(numbers, wanted, sorter=order)]


def _totals(panel: Panel) -> tuple[Any, ...]:
    assert panel.observed is not None
    return panel.observed.sum(), panel.device.column_squares(panel.values).sum()


def _under_clouds(panel: Panel, clear: Array, cloud_of: Array) -> Panel:
    seen = panel.device.xp.ascontiguousarray(clear.T)[cloud_of]
    if panel.observed is not None:
        seen &= panel.observed
    return replace(panel, values=panel.values * seen, observed=seen)
