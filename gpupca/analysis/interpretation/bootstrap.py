"""How much modes depend on the sample."""

from dataclasses import replace

import numpy as np

from gpupca import settings
from gpupca.analysis.interpretation.retention import Spectrum
from gpupca.backend import Device, select_device
from gpupca.backend.budget import require_memory
from gpupca.errors import InputError
from gpupca.results.bootstrap import BootstrapResult
from gpupca.results.eof import EofResult, require_eof
from gpupca.results.footprint import Footprint
from gpupca.results.modes import mode_positions
from gpupca.results.significance import generator_for
from gpupca.results.timed import timed
from gpupca.results.times import lag_one

MOST_BY_DEFAULT = 20
FOOTPRINT = Footprint(series=12, patterns=8)
"""The PCs and a resample of them in double precision; the patterns' errors and their intervals."""
RESAMPLE_COPIES = 5
"""Of all the resamples' eigenvectors."""
FEWEST_BLOCKS = 8
BARTLETT_DEGREES = 1.5
"""A variance from overlapping blocks has this many degrees of freedom for each that fits in."""


@timed
def bootstrap(
    result: EofResult,
    modes: int | None = None,
    *,
    draws: int = 500,
    block: int | None = None,
    level: float = 0.95,
    seed: int = 0,
) -> BootstrapResult:
    """Intervals for eigenvalues and patterns, from resampling blocks of times. No data is read.

    Each resample is decomposed among the result's own modes. What it would take from the modes
    that were not computed follows from the variance that each cell has left. That part is
    approximate, so fit about twice the modes that you want intervals for. The errors that gaps
    cause are added.

    Args:
        modes: how many leading modes; by default all, up to 20.
        block: times in a block; by default from the PCs' autocorrelation.
    """
    from scipy.special import stdtrit

    result, generator = require_eof(result, "bootstrap"), generator_for(draws, seed)
    level = settings.real_number("level", level, 0, 0.9999)
    rank = int(np.count_nonzero(result.variances))
    count = min(rank, MOST_BY_DEFAULT) if modes is None else settings.whole_number("modes", modes)
    mode_positions(count, rank)
    if result.patterns.dtype.kind == "c":
        raise InputError("bootstrap needs a real field: use the rule 'north' on a complex one")
    resamples = RESAMPLE_COPIES * 8 * draws * rank * count
    require_memory(FOOTPRINT.beside(result, rank) + resamples, "the bootstrap")
    fit = result if rank == result.modes else result.truncated(rank)
    memory, members = lag_one(fit.samples, fit.scores), fit.samples.members
    scores = fit.scores.astype(float)
    if fit.gap_errors:
        # The PCs lack the variance that the gaps leave open.
        squares = np.nansum(scores**2, axis=0) / (np.isfinite(scores[:, 0]).sum() - 1)
        scores *= np.sqrt(fit.variances / squares)
    scores = scores.reshape(-1, members, rank)
    scores = scores[np.isfinite(scores[:, :, 0]).any(axis=1)]
    block = _block_length(block, len(scores), abs(memory[:count]).max())
    values, turns = _resampled(scores, block, count, draws, fit.preparation.center, generator)

    # A share of the error lies outside the fitted modes, and what is inside shrinks to make room.
    outside = _beyond_the_fit(fit, memory)[:count]
    if fit.gap_errors:
        outside += fit.gap_errors.patterns[:count] ** 2
        relative = fit.gap_errors.eigenvalues[:count] / fit.variances[:count]
        values *= np.exp(relative * generator.standard_normal(values.shape))
    turns /= np.sqrt(1 + outside)
    likeness = turns[:, np.arange(count), np.arange(count)].copy()
    changes = (turns - np.eye(rank, count)).transpose(2, 0, 1) / np.sqrt(draws)
    device = select_device(settings.current().device)
    errors = _squared_errors(device, fit, changes, outside / (1 + outside))
    width = float(stdtrit(max(2, BARTLETT_DEGREES * len(scores) / block - 1), (1 + level) / 2))
    run = replace(fit.run, device=device.description, seed=int(seed))
    arrays = (fit.patterns[:count], np.sqrt(errors), fit.variances[:count], values, likeness)
    return BootstrapResult(run, fit.space, *arrays, level, block, width)


def _squared_errors(
    device: Device, fit: EofResult, changes: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """Of each pattern at each cell.

    Args:
        changes: for each pattern, draws x the fit's modes: how much of each it takes on.
        outside: the share of each that lies beyond them, and falls where variance is left.
    """
    real = fit.patterns.dtype
    errors = np.empty((len(changes), fit.space.size), real)
    left = fit.cell_variances / fit.total
    with device.active():
        roots = device.put(np.linalg.qr(changes, "r"), real)
        shares = device.put(fit.variances / fit.total)
        for cells in device.spans(fit.space.size, fit.modes * real.itemsize):
            patterns = device.put(fit.patterns[:, cells])
            left[cells] -= device.get(shares @ (patterns * patterns))
            for mode in range(len(changes)):
                moved = roots[mode] @ patterns
                errors[mode, cells] = device.get((moved * moved).sum(axis=0))
    left = left.clip(0) / (np.nansum(left.clip(0)) or 1)
    errors += np.outer(outside, left).astype(real)
    return errors


def _block_length(block: int | None, times: int, memory: float) -> int:
    if times < FEWEST_BLOCKS:
        raise InputError(
            f"a bootstrap needs at least {FEWEST_BLOCKS} times with data, and there are {times}"
        )
    if block is None:
        # The length with the least squared error for the variance of an AR(1) series' mean.
        best = (2 * memory / (1 - memory**2)) ** (2 / 3) * (1.5 * times) ** (1 / 3)
        return int(np.clip(round(best), 1, times // FEWEST_BLOCKS))
    if settings.whole_number("block", block) > times // 2:
        raise InputError(f"block must be at most {times // 2}, half of the times, not {block}")
    return int(block)


def _resampled(
    scores: np.ndarray,
    block: int,
    count: int,
    draws: int,
    center: bool,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (draws x count) and eigenvectors (draws x modes x count) of resamples."""
    times, _, rank = scores.shape
    values, turns = np.empty((draws, count)), np.empty((draws, rank, count))
    present = np.isfinite(scores[:, :, 0])
    times_of_rows = np.nonzero(present)[0]
    # With a row of ones, one product also gives the sums and the count.
    series = np.vstack([np.ones(len(times_of_rows)), scores[present].T]).copy("C")
    weighted = np.empty_like(series)
    for draw in range(draws):
        starts = generator.integers(times, size=(-(-times // block), 1))
        # Weighting each time by how often it is drawn is faster than copying it so often.
        drawn = np.bincount((starts + np.arange(block)).ravel()[:times] % times, minlength=times)
        np.multiply(series, np.sqrt(drawn)[times_of_rows], out=weighted)
        moments = weighted @ weighted.T
        size, sums = moments[0, 0], moments[0, 1:]
        scatter = moments[1:, 1:] - center * np.outer(sums, sums) / size
        found, vectors = np.linalg.eigh(scatter / (size - 1))
        vectors = vectors[:, ::-1][:, :count]
        values[draw] = found[::-1][:count].clip(0)
        turns[draw] = vectors * np.where(vectors.diagonal() < 0, -1, 1)
    return values, turns


def _beyond_the_fit(fit: EofResult, memory: np.ndarray) -> np.ndarray:
    """For each mode, the expected square of its resampled pattern's part in the other modes.

    To first order that is Σ λ μ / (n (λ - μ)²) over their eigenvalues μ, which are taken to fall
    geometrically from the last known one, with the memory of the last known PCs.
    """
    from scipy.optimize import brentq

    spectrum = Spectrum(fit)
    values, steps = spectrum.values[:, None], np.arange(1, spectrum.rank - spectrum.count + 1)
    rest = spectrum.rest / spectrum.values[-1]
    if not rest:
        return np.zeros(fit.modes)
    ratio = 1 if rest >= len(steps) else brentq(lambda r: (r**steps).sum() - rest, 0, 1)
    others = values[-1] * ratio**steps
    shared = memory * np.median(memory[-3:])
    mixing = values * others * ((1 + shared) / (1 - shared) / spectrum.samples)[:, None]
    # Neighbours that are too close for the first order mix fully, and no further.
    return (mixing / ((values - others) ** 2 + 2 * mixing)).sum(axis=1)
