"""The growth trend as the first principal component of the series, aligned by cambial age."""

import numpy as np

from gpupca.errors import ConvergenceError, InputError
from gpupca.rings.classical import Growth
from gpupca.rings.spline import smooth
from gpupca.rings.stand import Stand, classes
from gpupca.solvers.als import Als, Coverage, Model
from gpupca.solvers.dense import DenseMatrix

FEWEST_SERIES = 3
CLIMATE_POWER = 10.0
"""The prior long-run variance of the chronology, in years: a century's mean may stray by 30%."""
AGE_SHIFT = 10
AGE_STIFFNESS = 3.0
"""Of the age curve's spline in log(age + AGE_SHIFT), for a long-run noise variance of 1."""
BLOCK_YEARS = 50
TOLERANCE = 1e-5
MOST_ROUNDS = 400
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
        als = _solver(table, stand, penalty)
        model = als.ordered(als.fit(als.start(1), 1e-6))
        assert model.split is not None
        loadings, scores, iterations = model.whole[0], model.split[0], model.iterations
    size = np.copysign(np.sqrt((loadings**2).mean()) or 1, loadings.sum())
    curve = np.maximum(means + stand.spread(loadings) * scores[position], 0.01 * means)
    return Growth(
        curve,
        {"curve": "component", "loading": loadings / size},
        stand.width.mean() + scores * size,
        1 + (stand.width - curve) / means,
        {"iterations": iterations},
    )


def signal_free(stand: Stand) -> Growth:
    """Width = loading x age curve x chronology, with the first two as the growth curve."""
    _check_depth(stand)
    problem = _SignalFree(stand)
    state, rounds = _fixed_point(problem)
    loadings, common, _ = (np.exp(part) for part in problem.parts(state))
    curve = stand.spread(loadings) * common[problem.age]
    # The scale is free: give the loadings and the indices a mean of 1.
    scale = (stand.width / curve).mean()
    fits = {"curve": "component", "loading": loadings / loadings.mean()}
    common *= scale * loadings.mean()
    return Growth(curve * scale, fits, common, facts={"iterations": rounds})


class _SignalFree:
    """One round of the fit, on the logarithms of loadings, age curve and chronology."""

    def __init__(self, stand: Stand) -> None:
        self.stand = stand
        self.ages, self.age = stand.age_classes
        self.years, self.year = classes(stand.year)
        self.age_depth, self.year_depth = np.bincount(self.age), np.bincount(self.year)
        self.table = np.full((len(stand.counts), len(self.ages)), np.nan)
        self.cells = stand.series * len(self.ages) + self.age
        since = stand.year - stand.spread(stand.year[stand.starts])
        self.blocks = np.flatnonzero(
            np.diff(stand.series, prepend=-1) | np.diff(since // BLOCK_YEARS, prepend=0)
        )
        self.block_sizes = np.diff(self.blocks, append=len(since))

    def parts(self, state: np.ndarray) -> list[np.ndarray]:
        return np.split(state, np.cumsum(self.table.shape))

    def first(self) -> np.ndarray:
        means = self.stand.means(self.stand.width)
        level = np.log(means).mean()
        common = np.full(len(self.ages), level)
        return np.concatenate([np.log(means) - level, common, np.zeros(len(self.years))])

    def improved(self, state: np.ndarray) -> np.ndarray:
        stand = self.stand
        loadings, common, signal = self.parts(state)
        # Dividing by the fit so far weighs narrow and wide rings alike, and removes the climate.
        ratios = stand.width * stand.spread(np.exp(-loadings))
        ratios *= np.exp(-common)[self.age]
        ratios *= np.exp(-signal)[self.year]
        noise = self._long_run_variance(ratios)
        by_series, by_age = self._component(ratios)

        x = np.log(self.ages + AGE_SHIFT)
        looseness = AGE_STIFFNESS * max(noise, 0.01) / self.age_depth
        common = smooth(x, common + np.minimum(by_age - 1, 3), looseness)

        # A short or noisy series says little about its vigour, so it leans on the stand's.
        measured = np.exp(loadings) * by_series
        vigour_prior = noise / max(np.log(np.maximum(measured, 1e-6)).var(), 1e-4)
        loadings = np.log((stand.counts * measured + vigour_prior) / (stand.counts + vigour_prior))

        indices = stand.width * stand.spread(np.exp(-loadings)) * np.exp(-common)[self.age]
        signal_prior = noise / CLIMATE_POWER
        totals = np.bincount(self.year, indices) + signal_prior
        signal = np.log(np.maximum(totals / (self.year_depth + signal_prior), 0.05))
        return self._pinned(loadings, common, signal, signal_prior / vigour_prior)

    def _component(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One ALS iteration from the fit so far, which in these units is all ones."""
        self.table.ravel()[self.cells] = ratios
        start = Model(np.ones((1, len(self.table))), None, np.ones(1), 1.0)
        model = _solver(self.table, self.stand, 1e-9).fit(start, 0, enough=lambda _: True)
        assert model.split is not None
        return model.whole[0], model.split[0]

    def _long_run_variance(self, ratios: np.ndarray) -> float:
        """n times the variance of the mean of n rings: it counts a tree's slow swings too."""
        means = np.add.reduceat(ratios, self.blocks) / self.block_sizes
        logs = np.log(np.maximum(means, 0.05))
        return float((self.block_sizes * logs**2).mean()) + 1e-4

    def _pinned(
        self, loadings: np.ndarray, common: np.ndarray, signal: np.ndarray, restraint: float
    ) -> np.ndarray:
        """Year = birth + age, so the data cannot say which factor a steady trend belongs to.

        Move the loadings' regression on birth year into the chronology. `restraint` holds the
        chronology level where birth years are too close together to give a slope.
        """
        births, years = self.stand.births - self.stand.births.mean(), self.years - self.years.mean()
        slope = (loadings @ births - restraint * (signal @ years)) / max(
            births @ births + restraint * (years @ years), 1e-12
        )
        ages = self.ages - 1 + self.stand.births.mean() - self.years.mean()
        levels = loadings.mean(), signal.mean()
        return np.concatenate(
            [
                loadings - slope * births - levels[0],
                common - slope * ages + sum(levels),
                signal + slope * years - levels[1],
            ]
        )


def _fixed_point(problem: _SignalFree) -> tuple[np.ndarray, int]:
    """Anderson's mixing: plain repetition needs hundreds of rounds on a long chronology."""
    state, images, changes, least = problem.first(), [], [], np.inf
    for rounds in range(1, MOST_ROUNDS + 1):
        image = problem.improved(state)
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
        if len(images) > 1 and rounds > 3:
            steps = np.diff(changes, axis=0)
            mix = np.linalg.lstsq(steps @ steps.T, steps @ change, rcond=1e-12)[0]
            leap = mix @ np.diff(images, axis=0)
            state = image - leap / max(1, np.abs(leap).max())
    raise ConvergenceError(
        f"the growth curve did not settle in {MOST_ROUNDS} rounds; these series share no age "
        "trend, so use the method 'spline'"
    )


def _solver(table: np.ndarray, stand: Stand, penalty: float | None) -> Als:
    return Als(DenseMatrix(table), Coverage(len(stand.width), *table.shape), False, penalty)


def _check_depth(stand: Stand) -> None:
    if len(stand.counts) < FEWEST_SERIES:
        raise InputError(
            f"a common growth trend needs at least {FEWEST_SERIES} series, and there are "
            f"{len(stand.counts)}; use the method 'spline' or 'negexp'"
        )
