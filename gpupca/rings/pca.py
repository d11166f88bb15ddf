"""The growth trend as the first principal component of the series, aligned by cambial age."""

import numpy as np

from gpupca.engine.operators.arrays import GappyOperator
from gpupca.errors import ConvergenceError, InputError
from gpupca.rings.classical import Growth
from gpupca.rings.spline import smooth
from gpupca.rings.stand import Stand, classes
from gpupca.solvers.als import Als, Model

FEWEST_SERIES = 3
CLIMATE_POWER = 10.0
"""The prior long-run variance of the chronology, in years: a century's mean may stray by 30%."""
AGE_SHIFT = 5
AGE_STIFFNESS = 1.0
"""Of the age curve's spline in log(age + AGE_SHIFT), for a long-run noise variance of 1."""
BAND_WIDTH = 0.04
"""In log(age + AGE_SHIFT)."""
BLOCK_YEARS = 50
LEAST_NOISE = 0.02
WEIGHING_ROUNDS = 4
TOLERANCE = 3e-5
MOST_ROUNDS = 1000
REMEMBERED_ROUNDS = 12


def plain(stand: Stand, penalty: float | None = None) -> Growth:
    """The paper's form: each centred series, reconstructed without the first component."""
    _check_depth(stand)
    ages, position = stand.age_classes
    means = stand.spread(stand.means(stand.width))
    scores, loadings, iterations = np.zeros(len(ages)), np.zeros(len(stand.counts)), 0
    if np.abs(stand.width - means).max() > 1e-12 * means.max():
        table = np.full((len(loadings), len(ages)), np.nan)
        table[stand.series, position] = stand.width - means
        als = _solver(table, len(stand.width), penalty)
        model = als.ordered(als.fit(als.start(1), 1e-5))
        assert model.split is not None
        loadings, scores, iterations = model.whole[0], model.split[0], model.iterations
    size = np.copysign(np.sqrt((loadings**2).mean()) or 1, loadings.sum())
    curve = np.maximum(means + stand.spread(loadings) * scores[position], 0.01 * means)
    indices = 1 + (stand.width - curve) / means
    return Growth(
        curve,
        {"curve": "component", "loading": loadings / size},
        np.maximum(stand.width.mean() + scores * size, 0.01 * stand.width.mean()),
        np.maximum(indices, 0),
        {"iterations": iterations, "indices_raised_to_0": int((indices < 0).sum())},
    )


def signal_free(stand: Stand) -> Growth:
    """Width = loading x age curve x chronology, with the first two as the growth curve."""
    _check_depth(stand)
    problem = _SignalFree(stand)
    state, rounds = _fixed_point(problem)
    loadings, knots = np.split(state, [len(stand.counts)])
    loadings, common = np.exp(loadings), np.exp(problem.at_each_age(knots))
    curve = stand.spread(loadings) * common[problem.age]
    # The scale is free: give the loadings and the indices a mean of 1.
    scale = (stand.width / curve).mean()
    fits = {"curve": "component", "loading": loadings / loadings.mean()}
    common *= scale * loadings.mean()
    return Growth(curve * scale, fits, common, facts={"iterations": rounds})


class _SignalFree:
    """One round of the fit, on the logarithms of the loadings and the age curve.

    The matrix has a row for each series and a column for each band of ages. Bands are single
    years in youth and widen with age, where the curve hardly changes.
    """

    def __init__(self, stand: Stand) -> None:
        self.stand = stand
        # An age with only absent rings would drag the curve to 0.
        self.width = np.maximum(stand.width, stand.spread(0.01 * stand.means(stand.width)))
        ages, self.age = stand.age_classes
        self.log_ages = np.log(ages + AGE_SHIFT)
        _, band = classes((self.log_ages / BAND_WIDTH).astype(int))
        self.band_sizes = np.bincount(band)
        self.knots = np.bincount(band, self.log_ages) / self.band_sizes
        self.years, self.year = classes(stand.year)
        self.year_depth = np.bincount(self.year)

        self.table = np.full((len(stand.counts), len(self.knots)), np.nan)
        self.runs, self.run_sizes = _runs(stand, band[self.age])
        self.cells = stand.series[self.runs], band[self.age[self.runs]]
        self.cell_sizes = self.band_sizes[self.cells[1]]
        self.series_weights, self.band_weights = (
            np.bincount(side, self.cell_sizes) for side in self.cells
        )
        self.blocks, self.block_sizes = _runs(stand, stand.age // BLOCK_YEARS)
        self.noise = self.vigour_variance = 1.0

    def at_each_age(self, common: np.ndarray) -> np.ndarray:
        return np.interp(self.log_ages, self.knots, common)

    def first(self) -> np.ndarray:
        means = np.log(self.stand.means(self.width))
        common = np.full(len(self.knots), means.mean())
        return np.concatenate([means - means.mean(), common])

    def improved(self, state: np.ndarray, reweigh: bool) -> np.ndarray:
        """With `reweigh`, the variances behind the priors are estimated anew."""
        loadings, common = np.split(state, [len(self.table)])
        ratios = np.exp(-self.at_each_age(common))[self.age]
        ratios *= self.width
        ratios *= self.stand.spread(np.exp(-loadings))
        signal = np.log(np.bincount(self.year, ratios) / self.year_depth)
        signal = _shrunk(signal, self.year_depth, self.noise / CLIMATE_POWER)
        # Dividing by the whole fit removes the climate, and weighs narrow and wide rings alike.
        ratios *= np.exp(-signal)[self.year]
        if reweigh:
            self.noise = self._long_run_variance(ratios)
        sums = np.add.reduceat(ratios, self.runs)

        wanted = common + np.minimum(self._half_step(sums, ages=True) - 1, 2)
        smoothed = smooth(self.knots, wanted, AGE_STIFFNESS * self.noise / self.band_weights)
        sums *= np.exp(common - smoothed)[self.cells[1]]

        measured = loadings + np.log(self._half_step(sums, ages=False))
        if reweigh:
            self.vigour_variance = max(float(measured.var()), 1e-4)
        # A short or noisy series says little about its vigour, so it leans on the stand's.
        loadings = _shrunk(measured, self.series_weights, self.noise / self.vigour_variance)
        return self._pinned(loadings, smoothed, signal)

    def _half_step(self, sums: np.ndarray, ages: bool) -> np.ndarray:
        """The factors by which ALS corrects the age curve, or the loadings."""
        # Where a series covers part of a band, the rest counts as fitting already.
        self.table[self.cells] = 1 + (sums - self.run_sizes) / self.cell_sizes
        fixed = np.ones(len(self.table)) if ages else np.sqrt(self.band_sizes)
        als = _solver(self.table if ages else (self.table * fixed).T, len(self.runs), 1e-9)
        model = als.fit(Model(fixed[None], None, np.ones(1), 1.0), 0, enough=lambda _: True)
        assert model.split is not None
        return model.split[0]

    def _long_run_variance(self, ratios: np.ndarray) -> float:
        """n times the variance of the mean of n rings: it counts a tree's slow swings too."""
        logs = np.log(np.add.reduceat(ratios, self.blocks) / self.block_sizes)
        return max(float((self.block_sizes * logs**2).mean()), LEAST_NOISE)

    def _pinned(self, loadings: np.ndarray, common: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """Year = birth + age, so the data cannot say which factor a steady trend belongs to.

        Move the loadings' regression on birth year into the chronology. `restraint` holds the
        chronology level where birth years are too close together to give a slope.
        """
        births, years = self.stand.births - self.stand.births.mean(), self.years - self.years.mean()
        restraint = self.vigour_variance / CLIMATE_POWER
        # What the slope costs in the age curve's spline. It matters only for a handful of rings.
        bending = self.vigour_variance * AGE_STIFFNESS * np.exp(2 * self.knots[-1]) / 2
        slope = (loadings @ births - restraint * (signal @ years)) / (
            births @ births + restraint * (years @ years) + bending
        )
        ages = np.exp(self.knots) - AGE_SHIFT - 1 + self.stand.births.mean() - self.years.mean()
        level = loadings.mean()
        common = common - slope * ages + level + signal.mean()
        return np.concatenate([loadings - slope * births - level, common])


def _fixed_point(problem: _SignalFree) -> tuple[np.ndarray, int]:
    """Anderson's mixing: plain repetition needs hundreds of rounds on a long chronology."""
    state = problem.first()
    for _ in range(WEIGHING_ROUNDS):
        state = problem.improved(state, reweigh=True)
    images: list[np.ndarray] = []
    changes: list[np.ndarray] = []
    least = np.inf
    for rounds in range(WEIGHING_ROUNDS + 1, MOST_ROUNDS + 1):
        image = problem.improved(state, reweigh=False)
        change = image - state
        if np.abs(change).max() < TOLERANCE:
            return image, rounds
        if (size := float(np.linalg.norm(change))) > 2 * least:
            images, changes, least = [], [], size
        least = min(least, size)
        images, changes = (
            [*images, image][-REMEMBERED_ROUNDS:],
            [*changes, change][-REMEMBERED_ROUNDS:],
        )
        state = image
        if len(images) > 1:
            steps = np.diff(changes, axis=0)
            mix = np.linalg.lstsq(steps @ steps.T, steps @ change, rcond=1e-12)[0]
            leap = mix @ np.diff(images, axis=0)
            state = image - leap / max(1, np.abs(leap).max())
    raise ConvergenceError(
        f"the growth curve did not settle in {MOST_ROUNDS} rounds; these series share no age "
        "trend, so use the method 'spline'"
    )


def _runs(stand: Stand, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the stretches of rings with one series and one label."""
    new = np.append(True, labels[1:] != labels[:-1])
    new[stand.starts] = True
    starts = np.flatnonzero(new)
    return starts, np.diff(starts, append=len(labels))


def _shrunk(logs: np.ndarray, counts: np.ndarray, prior_count: float) -> np.ndarray:
    return logs * counts / (counts + prior_count)


def _solver(table: np.ndarray, observed: int, penalty: float | None) -> Als:
    return Als(GappyOperator(table), observed, False, penalty)


def _check_depth(stand: Stand) -> None:
    if len(stand.counts) < FEWEST_SERIES:
        raise InputError(
            f"a common growth trend needs at least {FEWEST_SERIES} series, and there are "
            f"{len(stand.counts)}; use the method 'spline' or 'negexp'"
        )
