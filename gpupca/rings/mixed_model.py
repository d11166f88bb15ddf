"""Telling slow climate from age in a stand, and knowing how well that can be done.

The logarithm of a series' mean width in a block of about ten years is modelled as

    climate(block) + curve(age) + drift x birth year + own(series, age) + red noise.

Calendar year is birth year plus age, so the widths alone do not determine the first three terms.
The curve may be any smooth function, while climate and drift have Gaussian priors about 0. What
the stand's spread of ages leaves open therefore goes to the curve, as it does in the regional
curve, and what it determines stays in the climate. `own` is a series' vigour and its own way of
ageing: a few smooth functions of age, whose covariance over the series is learnt as in
probabilistic PCA. Everything is Gaussian, so one linear solve (Henderson's equations, with the
series' own terms eliminated) gives the estimate and its covariance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gpupca.rings.stand import Stand, classes

BLOCK_YEARS = 10
MOST_BLOCKS = 200
"""Longer records get longer blocks, which bounds the size of the solve."""
NARROWEST_BLOCK = 0.05
"""Of the series' mean width: a block of absent rings has no logarithm."""

CLIMATE_SPREAD = 0.21
CLIMATE_MEMORY = 120
"""The slow climate's standard deviation in log width, and its e-folding time in years. Larger
values keep more of a true trend, and let more real sites double; the suite `chronologies` of
the benchmarks measures both."""
WEATHER_SPREAD = 0.2
"""The standard deviation of the common signal that is new in each year."""
DRIFT_SPREAD = 0.0003
"""Of log vigour with each year of birth: 3% a century, as sampling for size might give."""
LONGEST_DRIFT = 400
"""Years of birth. A bias of sampling does not go on adding up over millennia."""

AGE_SHIFT = 5
"""Curves are smooth in log(age + AGE_SHIFT): supple in youth, and stiff in old age."""
KNOT_SPACING = 0.3
CURVE_BENDING = 0.5
"""The variance that the common curve's slope gains in a unit of log age."""
OWN_WIDTH = 0.8
"""In log age, of the bumps by which a series departs from the common curve."""

# Where the estimates of the variances start, and what a stand of a few series leans on.
VIGOUR_SPREAD = 0.3
OWN_SPREAD = 0.22
NOISE_SPREAD = 0.2
NOISE_MEMORY = 0.4
PRIOR_SERIES = 6
PRIOR_BLOCKS = 3
LEAST_NOISE = 0.03
MOST_MEMORY = 0.9
EM_STEPS = 5


@dataclass(frozen=True)
class SlowError:
    """The variance of the log chronology's slow part in each of the stand's years."""

    from_trees: np.ndarray
    """From the chance of which trees were cored. It grows if series are cores of one tree."""
    undetermined: np.ndarray
    """From what the stand's ages cannot tell apart."""
    block_noise: float
    """The variance of one series' noise in a block, which `from_trees` has counted."""


@dataclass(frozen=True)
class Fit:
    common: np.ndarray
    """The log of the common curve, at each of the stand's age classes."""
    departures: np.ndarray
    """Of each ring's log curve from the common one."""
    error: SlowError
    trend: float
    """Of the log climate, in a year."""
    trend_with_free_drift: float
    """The same, if vigour may follow birth year to any degree."""


def fit(stand: Stand) -> Fit:
    """Solve with the starting variances, learn the stand's own from the misfit, and solve again."""
    design = _Design(stand)
    first = _Solution(design, _Variances.starting(design.own.shape[1]))
    final = _Solution(design, first.learnt_variances())
    drift = final.effects[-1] * design.drift_unit
    _, age = stand.age_classes
    departures = stand.spread(drift * design.births)
    for shape, amounts in zip(design.own_shapes.T, final.own.T, strict=True):
        departures += shape[age] * stand.spread(amounts)
    return Fit(
        design.curve_shapes @ final.effects[design.curve],
        departures,
        final.slow_error(),
        design.trend(final.effects),
        design.trend(final.effects_with_free_drift()),
    )


class _Design:
    """A row for each series in each block. The shared effects are climate, curve and drift."""

    def __init__(self, stand: Stand) -> None:
        self.years = stand.years
        last = stand.year.max()
        years_with_rings = np.count_nonzero(np.bincount(stand.row))
        length = max(BLOCK_YEARS, int(years_with_rings) // MOST_BLOCKS + 1)
        # Counted from the last year, where most series end together.
        blocks, block = classes((stand.year - last - 1) // length)
        self.block_years = last + (blocks + 0.5) * length + 0.5

        new_row = np.append(True, block[1:] != block[:-1])
        new_row[stand.starts] = True
        starts = np.flatnonzero(new_row)
        rings = np.diff(starts, append=len(block))
        self.series = np.searchsorted(stand.ends, starts)
        self.follows = np.append(False, np.diff(self.series) == 0)
        self.fullness = np.sqrt(rings / length)
        floor = NARROWEST_BLOCK * stand.means(stand.width)[self.series]
        logs = np.log(np.maximum(np.add.reduceat(stand.width, starts) / rings, floor))
        self.logs = logs - logs.mean()

        ages, age = stand.age_classes
        self.curve_shapes, self.own_shapes = _shapes(np.log(ages + AGE_SHIFT))
        mean_over_ages = sparse.csr_array(
            (np.repeat(1 / rings, rings), age, np.append(starts, len(age)))
        )
        self.own = mean_over_ages @ self.own_shapes
        self.births = stand.births - stand.births.mean()
        self.drift_unit = DRIFT_SPREAD * LONGEST_DRIFT / max(np.ptp(self.births), LONGEST_DRIFT)
        parts = [
            sparse.eye_array(len(blocks), format="csr")[block[starts]],
            mean_over_ages @ sparse.csr_array(self.curve_shapes),
            sparse.csr_array(self.drift_unit * self.births[self.series, None]),
        ]
        self.shared = sparse.hstack(parts, format="csr")
        self.climate, self.curve = slice(len(blocks)), slice(len(blocks), -1)

        self.prior = np.eye(self.shared.shape[1])
        self.prior[self.climate, self.climate] = _climate_precision(self.block_years, length)
        self.prior[self.curve, self.curve] = _curve_precision(self.curve_shapes.shape[1])

    def trend(self, effects: np.ndarray) -> float:
        years = self.block_years - self.block_years.mean()
        return float(years @ effects[self.climate] / max(years @ years, 1))


def _shapes(log_ages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each age: the common curve's cubic B-splines, and a series' own level and bumps."""
    span = np.ptp(log_ages)
    knots = np.arange(-1, span // KNOT_SPACING + 3)
    # On even knots they have a closed form, and SciPy's would be slow to import.
    away = abs((log_ages[:, None] - log_ages[0]) / KNOT_SPACING - knots)
    splines = ((2 - away).clip(0) ** 3 - 4 * (1 - away).clip(0) ** 3) / 6
    centres = np.linspace(log_ages[0], log_ages[-1], int(np.ceil(span / OWN_WIDTH)) + 1)
    bumps = np.exp(-(((log_ages[:, None] - centres) / OWN_WIDTH) ** 2))
    bumps /= np.sqrt((bumps**2).sum(axis=1).mean())
    return splines, np.column_stack([np.ones(len(log_ages)), bumps])


def _climate_precision(years: np.ndarray, block_length: int) -> np.ndarray:
    slow = CLIMATE_SPREAD**2 * np.exp(-np.abs(years[:, None] - years) / CLIMATE_MEMORY)
    return np.linalg.inv(slow + np.eye(len(years)) * WEATHER_SPREAD**2 / block_length)


def _curve_precision(size: int) -> np.ndarray:
    """Bends cost. So do slopes, a little, for the stand that has too few ages to give one."""
    slopes, bends = (np.diff(np.eye(size), order, axis=0) for order in (1, 2))
    return bends.T @ bends / (CURVE_BENDING * KNOT_SPACING**3) + 0.01 * slopes.T @ slopes


@dataclass(frozen=True)
class _Variances:
    own: np.ndarray
    """The covariance of a series' own terms."""
    noise: float
    memory: float
    """The noise's correlation from one block to the next."""

    @classmethod
    def starting(cls, terms: int) -> "_Variances":
        spreads = np.append(VIGOUR_SPREAD, np.full(terms - 1, OWN_SPREAD))
        return cls(np.diag(spreads**2), NOISE_SPREAD**2, NOISE_MEMORY)

    def whitening(self, design: _Design) -> sparse.csr_array:
        """Makes the rows' noise independent, and of variance 1."""
        memory = self.memory * design.follows
        scale = 1 / np.sqrt(self.noise * (1 - memory**2))
        diagonals = [scale * design.fullness, -(memory * scale)[1:] * design.fullness[:-1]]
        return sparse.diags_array(diagonals, offsets=[0, -1], format="csr")


class _Solution:
    """The posterior of all effects, for given variances."""

    def __init__(self, design: _Design, variances: _Variances) -> None:
        self.design, self.variances = design, variances
        whitening = variances.whitening(design)
        shared, own, logs = (whitening @ part for part in (design.shared, design.own, design.logs))
        terms = own.shape[1]
        # Each series has columns of its own, so their normal equations are a small block each.
        columns = design.series[:, None] * terms + np.arange(terms)
        by_series = sparse.csc_array(
            (own.ravel(), columns.ravel(), np.arange(len(own) + 1) * terms)
        ).tocsr()
        self.own_information = (by_series @ own).reshape(-1, terms, terms)
        own_covariance = self._own_covariance(variances.own)
        coupling = (by_series @ shared).toarray()
        absorbed = own_covariance @ coupling.reshape(len(own_covariance), terms, -1)
        absorbed = absorbed.reshape(coupling.shape)

        self.information = (shared.T @ shared).toarray() - coupling.T @ absorbed
        self.covariance = np.linalg.inv(self.information + design.prior)
        self.effects = self.covariance @ (shared.T @ logs - absorbed.T @ (by_series @ logs))
        self.own_evidence = (by_series @ (logs - shared @ self.effects)).reshape(-1, terms)
        self.own = self._own_terms(own_covariance)

    def _own_covariance(self, prior: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self.own_information + np.linalg.inv(prior))

    def _own_terms(self, covariance: np.ndarray) -> np.ndarray:
        return np.einsum("sij,sj->si", covariance, self.own_evidence)

    def learnt_variances(self) -> _Variances:
        """By EM with the shared effects held: each moment counts what the fit leaves uncertain."""
        design, prior = self.design, self.variances.own
        for _ in range(EM_STEPS):
            covariance = self._own_covariance(prior)
            own = self._own_terms(covariance)
            moments = own.T @ own + covariance.sum(axis=0) + PRIOR_SERIES * self.variances.own
            prior = moments / (len(own) + PRIOR_SERIES)

        shapes = design.own * design.fullness[:, None]
        misfit = (design.logs - design.shared @ self.effects) * design.fullness
        misfit -= np.einsum("ri,ri->r", shapes, own[design.series])
        uncertain = np.einsum("ri,rij->rj", shapes, covariance[design.series])
        squares = misfit @ misfit + np.sum(uncertain * shapes)
        lagged = misfit[1:] * misfit[:-1] + np.einsum("ri,ri->r", uncertain[1:], shapes[:-1])
        memory = lagged @ design.follows[1:] / max(design.follows.sum(), 1) / squares * len(misfit)
        freedom = len(misfit) - np.sum(self.covariance * self.information)
        noise = max(squares / max(freedom, 1), LEAST_NOISE**2)
        return _Variances(prior, noise, float(np.clip(memory, 0, MOST_MEMORY)))

    def effects_with_free_drift(self) -> np.ndarray:
        """Without the drift's prior, whose precision is 1: the formula of Sherman and Morrison."""
        response = self.covariance[-1]
        # The widths say nothing at all about the drift if all trees were born in one year.
        return self.effects + response * self.effects[-1] / max(1 - response[-1], 1e-9)

    def slow_error(self) -> SlowError:
        """About the mean of the period, as a chronology has no scale of its own."""
        design = self.design
        rows = self.covariance[design.climate]
        rows = rows - rows.mean(axis=0)
        prior = design.prior.copy()
        prior[design.climate, design.climate] *= self._climate_variance()
        parts = (np.sum(rows @ part * rows, axis=1) for part in (self.information, prior))
        from_trees, undetermined = (np.interp(design.years, design.block_years, v) for v in parts)
        return SlowError(from_trees, undetermined, self.variances.noise)

    def _climate_variance(self) -> float:
        """This site's over the prior's. What the stand hides is taken to be like what it shows."""
        own = self.design.climate
        precision, climate = self.design.prior[own, own], self.effects[own]
        determined = len(climate) - np.sum(precision * self.covariance[own, own])
        return (climate @ precision @ climate + PRIOR_BLOCKS) / (determined + PRIOR_BLOCKS)
