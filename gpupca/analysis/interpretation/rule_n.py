"""Rule N: the variance fractions that noise of the data's size would give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.analysis.revisit import fitted_matrix
from gpupca.backend import Array, select_device
from gpupca.backend.threads import blas_threads
from gpupca.contracts.panel import ByCell, Panel
from gpupca.errors import InputError
from gpupca.field.steps import removed_terms
from gpupca.results.eof import EofResult
from gpupca.results.gap_errors import GapErrors
from gpupca.results.times import lag_one, successive
from gpupca.solvers.noise import Spectra, leading_noise
from gpupca.solvers.normal import observed_mask

NOISES = ("white", "red", "resampled")
DIRECT_WORK = 3e6
"""Up to this samples x cells x the lesser of the two, whole fields are cheap enough to simulate."""
SHUFFLED_WORK = 5e7
EXACT_TIMES = 600
UNSEEN_SHARE = 0.02
"""Modes that leave less of the variance than this can stand in for the data."""
SPARSE_MARGIN = 2.0
"""Gaps are simulated only by how much each cell and each sample lacks. With true gaps, the largest
eigenvalue of noise is higher by this multiple of the excess kurtosis over the root of the size."""
TRACY_WIDOM_POWER = 2 / 3
"""The relative spread of noise's largest eigenvalue falls with this power of the field's sides."""
LOST_SHARE = 1e-4
"""Modes that leave less than this hold the very values, which can then be shuffled."""
TABULATED_WAVES = 20_000
LEAST_MEMORY, MOST_MEMORY = -0.99, 0.999
PEAKS_FOR_A_TIME = 20
"""More would fall on the times as evenly as the rest."""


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
    sample_cover: np.ndarray | None = None
    """For noise that has the data's gaps, the share of each sample that is observed."""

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
    if kind == "red":
        # The gap model fills in the slow modes of red noise, much as the complete noise has them.
        noise = replace(noise, memory=_memory(result, data) if memory is None else memory)
        return _gaussian(noise, count, draws, generator), noise.memory
    if result.gap_errors:
        # A shuffle would move the gaps too, so resampled noise is normal here.
        fractions = _zero_filled(result, result.gap_errors, noise, count, draws, generator)
        if _holds_every_mode(result, noise):
            pairs = _seen_in_pairs(noise, result.gap_errors.cell_cover[_varying(result)].mean())
            fractions = np.maximum(fractions, _gaussian(pairs, count, draws, generator))
        return fractions, 0.0
    if kind == "resampled":
        return _resampled(result, noise, data, count, draws, generator), 0.0
    return _gaussian(noise, count, draws, generator), 0.0


def _zero_filled(
    result: EofResult,
    gaps: GapErrors,
    noise: Noise,
    count: int,
    draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """The gap model finds no mode in independent noise, so it fills the gaps with zeros.

    A result knows how much each cell and each sample lacks, but not where. So the fractions allow
    for the worst of gaps that are scattered and gaps that come in blocks.
    """
    cover, present = gaps.cell_cover[_varying(result)], np.isfinite(result.scores[:, 0])
    variances = noise.variances * cover
    seen = replace(
        noise, variances=variances / variances.sum(), sample_cover=gaps.sample_cover[present]
    )
    fractions = _gaussian(seen, count, draws, generator)
    typical = fractions.mean(axis=0)
    # Swaths cut a field into blocks, whose eigenvalues vary as those of smaller fields do.
    fractions = typical + (fractions - typical) * cover.mean() ** -TRACY_WIDOM_POWER
    sparseness = (1 / cover.mean() - 1) / (noise.samples * len(cover)) ** 0.5
    fractions *= (1 + SPARSE_MARGIN * sparseness) * (1 - float(gaps.open_share))
    # Each eigenvalue holds this share beyond the variance of its PC.
    squares = (result.scores[present].astype(float) ** 2).sum(axis=0)
    lacking = (result.variances - squares / max(1, present.sum() - 1)) / result.total
    return fractions + np.append(lacking, lacking[-1])[:count].clip(0)


def _holds_every_mode(result: EofResult, noise: Noise) -> bool:
    """A model of few samples or cells can, and then fills gaps with the noise's own covariance."""
    assert result.gap_model
    return len(result.gap_model.ridge.fixed) >= min(noise.degrees, len(noise.variances))


def _seen_in_pairs(noise: Noise, cover: float) -> Noise:
    """Complete noise whose covariances are as uncertain: only cover² of the long side has both."""
    short, long = sorted((noise.degrees, len(noise.variances)))
    shared = max(short, int(long * cover**2))
    if noise.degrees == long:
        return replace(noise, samples=shared, degrees=shared)
    variances = np.quantile(noise.variances, np.linspace(0, 1, shared))
    return replace(noise, variances=variances / variances.sum())


def _varying(result: EofResult) -> np.ndarray:
    return np.nan_to_num(result.cell_variances) > 0


def noise_like(result: EofResult, kind: str) -> Noise:
    preparation, present = result.preparation, np.isfinite(result.scores[:, 0])
    standardized = any(step.scales_cells for step in preparation.steps)
    variances = np.nan_to_num(result.cell_variances)
    if kind == "white" and not standardized:
        # The same variance in every cell, seen through the same weights as the data.
        for cells in result.space.slices:
            weights = np.where(variances[cells] > 0, preparation.scale[cells] ** 2, 0)
            variances[cells] = weights * variances[cells].sum() / (weights.sum() or 1)
    terms = removed_terms(preparation.steps, result.samples).shape[1]
    taken = terms if preparation.center or terms > 1 else 0
    samples, variances = int(present.sum()), variances[_varying(result)]
    return Noise(variances / variances.sum(), samples, max(1, samples - taken), standardized)


def _time_spectrum(noise: Noise) -> np.ndarray:
    """The eigenvalues of the centred series' covariance in time, which add up to 1."""
    if noise.sample_cover is not None:
        # The steps take their degrees of freedom evenly, but the fullest sample may keep its own.
        cover = np.quantile(noise.sample_cover, np.linspace(0, 1, noise.degrees))
        return cover / cover.sum()
    if noise.memory and noise.degrees <= EXACT_TIMES:
        times = np.arange(noise.degrees + 1)
        covariance = noise.memory ** abs(times - times[:, None])
        covariance -= covariance.mean(axis=0)
        spectrum = np.linalg.eigvalsh(covariance - covariance.mean(axis=1, keepdims=True))[1:]
        return spectrum / spectrum.sum()
    # An AR(1) covariance's eigenvectors are waves that fit the record. The slowest is the mean.
    size, grid = noise.degrees + 1, np.pi * np.linspace(0, 1, TABULATED_WAVES) ** 2
    lag = np.arctan2(noise.memory * np.sin(grid), 1 - noise.memory * np.cos(grid))
    angles = np.interp(np.pi * np.arange(2, size + 1), (size + 1) * grid + 2 * lag, grid)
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
    short: Spectra, long: np.ndarray, count: int, draws: int, generator: np.random.Generator
) -> np.ndarray:
    device = select_device(settings.current().device)
    # Its products are too small to gain from threads.
    with blas_threads(1):
        return leading_noise(device, short, long, count, draws, generator)


def _gaussian(noise: Noise, count: int, draws: int, generator: np.random.Generator) -> np.ndarray:
    spectrum = _time_spectrum(noise)
    if noise.work > DIRECT_WORK:
        short, long = sorted((spectrum, noise.variances), key=len)
        return _reduced(lambda _: short[None], long, count, draws, generator)

    def field() -> np.ndarray:
        values = generator.normal(size=(noise.degrees, len(noise.variances)))
        values *= np.sqrt(spectrum)[:, None]
        lengths = np.linalg.norm(values, axis=0) if noise.standardized else 1
        return values * (np.sqrt(noise.variances) / lengths)

    return _direct(field, count, draws)


def _memory(result: EofResult, data: Any) -> float:
    """The cells' lag-1 autocorrelations, averaged with their variances as weights."""
    samples, present = result.samples, np.isfinite(result.scores[:, 0])
    fractions = result.variances / result.total
    if data is not None:
        pairs = successive(samples) & present[samples.members :] & present[: -samples.members]
        with fitted_matrix(result, data) as matrix:
            unit = np.nanmax(result.cell_variances) ** -0.5
            sums = matrix.sweep(_lagged, pairs[None].astype(matrix.dtype), samples.members, unit)
            lagged, squares, both, seen = (matrix.device.get(own) for own in sums)
        # Each cell's own counts, since gaps hide more of the pairs than of the values.
        usable = both > 0
        found = float(
            (lagged[usable] / both[usable]).sum() / (squares[usable] / seen[usable]).sum()
        )
    elif fractions.sum() >= 1 - UNSEEN_SHARE:
        found = float(fractions @ lag_one(samples, result.scores) / fractions.sum())
    else:
        # The leading modes of red noise are its slowest, so their PCs would overstate its memory.
        raise NotApplicable(_needs_data("red") + ", or give its autocorrelation")
    trend = any(step.removes_trend for step in result.preparation.steps)
    if trend:
        # Fitting a line makes a series look less persistent than it is.
        found += (1 + found) / present.sum()
    return _unbiased(found, int(present.sum()))


def _unbiased(found: float, count: int) -> float:
    """The autocorrelation of AR(1) series that show this one once their means are taken out."""
    from scipy.optimize import brentq

    def excess(memory: float) -> float:
        first = (1 - memory**count) / (1 - memory) / count
        mean = ((1 + memory) - 2 * memory * first) / (1 - memory) / count
        return (memory + mean - 2 * (count * mean - first) / (count - 1)) / (1 - mean) - found

    if excess(LEAST_MEMORY) > 0:
        return LEAST_MEMORY
    if excess(MOST_MEMORY) < 0:
        return MOST_MEMORY
    return brentq(excess, LEAST_MEMORY, MOST_MEMORY)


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
    if data is None and (not small or result.variances.sum() < (1 - LOST_SHARE) * result.total):
        raise NotApplicable(_needs_data("resampled"))
    if data is None:
        values = result.scores[present] @ result.patterns[:, varying]
    else:
        with fitted_matrix(result, data) as matrix:
            unit, get = np.nanmax(result.cell_variances) ** -0.5, matrix.device.get
            if not small and noise.degrees > len(noise.variances):
                # Over so many times, the products of two cells add up to a Gaussian variate.
                return _gaussian(noise, count, draws, generator)
            if not small:
                tails = (get(own)[varying].astype(float) for own in matrix.sweep(_tails, unit))
                in_time, variances = _with_tails(noise, *tails, generator=generator)
                return _reduced(in_time, variances, count, draws, generator)
            values = get(matrix.sweep(_series)[0])[np.ix_(varying, present)].T
    values = values.astype(float)
    # Shuffling gives back the degrees of freedom that the steps took, so as many are dropped.
    rows = min(noise.samples, noise.degrees + result.preparation.center)

    def field() -> np.ndarray:
        shuffled = generator.permuted(values, axis=0)[:rows]
        return shuffled - result.preparation.center * shuffled.mean(axis=0)

    return _direct(field, count, draws)


def _with_tails(
    noise: Noise, *sums: np.ndarray, generator: np.random.Generator
) -> tuple[Spectra, np.ndarray]:
    """Shuffled data differs from Gaussian noise in how unevenly its variance falls on the times.

    The cells' largest values are thrown on random times, as far as the excess kurtosis goes, and
    what is left of that is spread as a gamma variate. Also returns the cells' remaining variances.
    """
    size, total = noise.degrees, sums[0].sum()
    squares, fourths, largest = sums[0] / total, sums[1] / total**2, sums[2] / total
    gaussian = 3 * (squares - largest) ** 2 / noise.samples
    excess = max(0, (fourths - 3 * squares**2 / noise.samples).sum(), (fourths - gaussian).max())
    cells = np.argsort(-largest)[: PEAKS_FOR_A_TIME * size]
    cells = cells[np.cumsum(largest[cells] ** 2) <= excess + largest.max() ** 2 / 2]
    peaks = largest[cells]
    squares[cells] = (squares[cells] - peaks).clip(1e-6 * peaks)
    rest = squares.sum()
    shape = min(1e12, rest**2 / (size * max(excess - peaks @ peaks, 1e-30)))

    def in_time(count: int) -> np.ndarray:
        shares = generator.gamma(shape, rest / size / shape, (count, size))
        for row in shares:
            row += np.bincount(generator.integers(size, size=len(peaks)), peaks, size)
        return shares / shares.sum(axis=1, keepdims=True)

    return in_time, squares / rest


def _needs_data(kind: str) -> str:
    return f"Rule N with {kind} noise needs the data that was fitted: pass it as data= or --data"


def _lagged(panel: Panel, pairs: Array, members: int, unit: float) -> tuple[Any, ...]:
    values = panel.values * float(unit)
    mask = observed_mask(panel)
    lagged, both = (pairs @ (own[members:] * own[:-members]) for own in (values, mask))
    squares = panel.device.column_squares
    return ByCell(lagged[0]), ByCell(squares(values)), ByCell(both[0]), ByCell(squares(mask))


def _tails(panel: Panel, unit: float) -> tuple[Any, ...]:
    values, column_squares = panel.values * float(unit), panel.device.column_squares
    squares = values * values
    return (
        ByCell(column_squares(values)),
        ByCell(column_squares(squares)),
        ByCell(squares.max(axis=0)),
    )


def _series(panel: Panel) -> tuple[Any, ...]:
    return (ByCell(panel.values.T),)
