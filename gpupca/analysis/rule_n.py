"""Rule N: the variance fractions that noise of the data's size would give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.analysis.revisit import fitted_matrix
from gpupca.backend import Array, select_device
from gpupca.errors import InputError
from gpupca.field.steps import Detrend, Standardize
from gpupca.results.eof import EofResult
from gpupca.results.times import lag_one, removed_terms, successive
from gpupca.seam import Panel, Rows
from gpupca.solvers.noise import leading_noise

NOISES = ("white", "red", "resampled")
DIRECT_WORK = 3e6
"""Up to this samples x cells x the lesser of the two, whole fields are cheap enough to simulate."""
SHUFFLED_WORK = 5e7
EXACT_CELLS = 4000
UNSEEN_SHARE = 0.02
"""Modes that leave less of the variance than this can stand in for the data."""


class NotApplicable(InputError):
    """The rule cannot be applied to this result alone."""


@dataclass(frozen=True)
class Noise:
    """Independent cells, each an AR(1) series."""

    variances: np.ndarray
    """Of each cell; they add up to 1."""
    samples: int
    degrees: int
    """The samples, less what centring and the steps take."""
    standardized: bool
    memory: float = 0.0

    @property
    def work(self) -> float:
        return self.samples * len(self.variances) * min(self.samples, len(self.variances))


def null_fractions(
    result: EofResult,
    kind: str,
    data: Any,
    memory: float | None,
    count: int,
    draws: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """draws x count of leading variance fractions, and the noise's lag-1 autocorrelation."""
    noise = noise_like(result, kind)
    if kind == "resampled":
        return _resampled(result, noise, data, count, draws, generator), 0.0
    if kind == "red":
        noise = replace(noise, memory=_memory(result, data) if memory is None else memory)
    spectrum = _time_spectrum(noise)
    if noise.work > DIRECT_WORK:
        return _reduced(noise, lambda _: spectrum[None], count, draws, generator), noise.memory

    def field() -> np.ndarray:
        values = generator.normal(size=(noise.degrees, len(noise.variances)))
        values *= np.sqrt(spectrum)[:, None]
        lengths = np.linalg.norm(values, axis=0) if noise.standardized else 1
        return values * (np.sqrt(noise.variances) / lengths)

    return _direct(field, count, draws), noise.memory


def noise_like(result: EofResult, kind: str) -> Noise:
    preparation, present = result.preparation, np.isfinite(result.scores[:, 0])
    standardized = any(isinstance(step, Standardize) for step in preparation.steps)
    variances = np.nan_to_num(result.cell_variances)
    if kind == "white" and not standardized:
        # The same variance in every cell, seen through the same weights as the data.
        for cells in result.space.slices:
            weights = np.where(variances[cells] > 0, preparation.scale[cells] ** 2, 0)
            variances[cells] = weights * variances[cells].sum() / (weights.sum() or 1)
    terms = removed_terms(preparation.steps, result.samples).shape[1]
    taken = terms if preparation.center or terms > 1 else 0
    samples, variances = int(present.sum()), variances[variances > 0]
    return Noise(variances / variances.sum(), samples, max(1, samples - taken), standardized)


def _time_spectrum(noise: Noise) -> np.ndarray:
    """The eigenvalues of the centred series' covariance in time, which add up to 1."""
    angles = np.pi * np.arange(1, noise.degrees + 1) / (noise.degrees + 1)
    spectrum = 1 / (1 - 2 * noise.memory * np.cos(angles) + noise.memory**2)
    return spectrum / spectrum.sum()


def _direct(field: Callable[[], np.ndarray], count: int, draws: int) -> np.ndarray:
    fractions = np.zeros((draws, count))
    for row in fractions:
        values = field()
        values = values if len(values) <= values.shape[1] else values.T
        found = np.linalg.eigvalsh(values @ values.T)[::-1].clip(0)
        row[: len(found)] = found[:count] / found.sum()
    return fractions


def _reduced(
    noise: Noise,
    in_time: Callable[[int], np.ndarray],
    count: int,
    draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """The side with fewer effective degrees is kept as it is; of the other, only that number."""
    device, spectrum = select_device(settings.current().device), _time_spectrum(noise)
    times, cells = (1 / (shares @ shares) for shares in (spectrum, noise.variances))
    if cells >= times:
        return leading_noise(device, in_time, cells, count, draws, generator)
    largest = np.sort(noise.variances)[::-1][: max(EXACT_CELLS, noise.samples)]
    found = leading_noise(device, lambda _: largest[None], times, count, draws, generator)
    # Very many weak cells add the same to every eigenvalue.
    return found + (1 - largest.sum()) / times


def _memory(result: EofResult, data: Any) -> float:
    """The cells' lag-1 autocorrelations, averaged with their variances as weights."""
    samples, present = result.samples, np.isfinite(result.scores[:, 0])
    fractions = result.variances / result.total
    if data is not None:
        pairs = successive(samples) & present[samples.members :] & present[: -samples.members]
        with fitted_matrix(result, data) as matrix:
            unit = np.nanmax(result.cell_variances) ** -0.5
            sums = matrix.sweep(_lagged, pairs[None].astype(matrix.dtype), samples.members, unit)
            lagged, squares = (float(matrix.device.get(own).sum()) for own in sums)
        found = lagged / max(1, pairs.sum()) * present.sum() / squares
    elif fractions.sum() >= 1 - UNSEEN_SHARE:
        found = float(fractions @ lag_one(samples, result.scores) / fractions.sum())
    else:
        # The leading modes of red noise are its slowest, so their PCs would overstate its memory.
        raise NotApplicable(_needs_data("red") + ", or give its autocorrelation")
    # Taking out the mean and the trend lowers the estimate.
    slow = 1 + any(isinstance(step, Detrend) for step in result.preparation.steps)
    return float(np.clip(found + slow * (1 + found) / present.sum(), -0.99, 0.999))


def _resampled(
    result: EofResult,
    noise: Noise,
    data: Any,
    count: int,
    draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Each cell's own values in a random order."""
    present, varying = np.isfinite(result.scores[:, 0]), result.cell_variances > 0
    small = noise.work <= SHUFFLED_WORK and result.samples.size * result.space.size <= SHUFFLED_WORK
    if data is None and (not small or result.variances.sum() < (1 - 1e-4) * result.total):
        raise NotApplicable(_needs_data("resampled"))
    if data is None:
        values = result.scores[present] @ result.patterns[:, varying]
    else:
        with fitted_matrix(result, data) as matrix:
            unit, get = np.nanmax(result.cell_variances) ** -0.5, matrix.device.get
            if not small:
                tails = (get(own)[varying].astype(float) for own in matrix.sweep(_tails, unit))
                in_time = _with_tails(noise, *tails, generator)
                return _reduced(noise, in_time, count, draws, generator)
            values = get(matrix.sweep(_series)[0])[np.ix_(varying, present)].T
    values = values.astype(float)
    # Shuffling gives back the degrees of freedom that the steps took, so as many are dropped.
    rows = min(noise.samples, noise.degrees + result.preparation.center)

    def field() -> np.ndarray:
        shuffled = generator.permuted(values, axis=0)[:rows]
        return shuffled - result.preparation.center * shuffled.mean(axis=0)

    return _direct(field, count, draws)


def _with_tails(
    noise: Noise,
    squares: np.ndarray,
    fourths: np.ndarray,
    peaks: np.ndarray,
    generator: np.random.Generator,
) -> Callable[[int], np.ndarray]:
    """Shuffled data differs from Gaussian noise in how unevenly its variance falls on the times.

    The cells' largest values are thrown on random times, as far as the excess kurtosis goes, and
    what is left of that is spread as a gamma variate.
    """
    size, total = noise.degrees, squares.sum()
    excess = max(0, (fourths - 3 * squares**2 / noise.samples).sum() / total**2)
    peaks = np.sort(peaks)[::-1][: 20 * size] / total
    peaks = peaks[np.cumsum(peaks**2) <= excess + 2 * peaks[0] ** 2 / np.sqrt(size)]
    rest = 1 - peaks.sum()
    shape = min(1e12, rest**2 / (size * max(excess - peaks @ peaks, 1e-30)))

    def in_time(count: int) -> np.ndarray:
        shares = generator.gamma(shape, rest / size / shape, (count, size))
        for row in shares:
            row += np.bincount(generator.integers(size, size=len(peaks)), peaks, size)
        return shares / shares.sum(axis=1, keepdims=True)

    return in_time


def _needs_data(kind: str) -> str:
    return f"Rule N with {kind} noise needs the data that was fitted: pass it as data= or --data"


def _lagged(panel: Panel, pairs: Array, members: int, unit: float) -> tuple[Any, ...]:
    values = panel.values * float(unit)
    lagged = pairs @ (values[members:] * values[:-members])
    return Rows(lagged[0]), Rows(panel.device.column_squares(values))


def _tails(panel: Panel, unit: float) -> tuple[Any, ...]:
    values, column_squares = panel.values * float(unit), panel.device.column_squares
    squares = values * values
    return Rows(column_squares(values)), Rows(column_squares(squares)), Rows(squares.max(axis=0))


def _series(panel: Panel) -> tuple[Any, ...]:
    return (Rows(panel.values.T),)
