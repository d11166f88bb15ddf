"""Trend and correlation maps of the field that some modes stand for, with Monte Carlo tests.

Each statistic is linear in the PCs, so a random draw costs one number for each mode.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.backend import select_device
from gpupca.backend.budget import require_memory
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.labels import Labelled, Space
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.steps import Step
from gpupca.results.fitted import FittedModes
from gpupca.results.footprint import TESTED_MAPS
from gpupca.results.indices import index_values, open_series
from gpupca.results.modes import numbered
from gpupca.results.times import clock_of, lag_one, paired_rows, pairing, successive

MOST_DRAWS = 100_000
LEAST_TIMES = 8
FEWEST_DRAWS, LEVEL = 20, 0.95
"""A map's `limit` is what chance exceeds one time in twenty."""
STEPS_IN_A_BREAK = 5
"""A break in the record counts as a few steps, after which little memory is left."""
VALUES_IN_A_BATCH = 1 << 20
LEAST_MEMORY = -0.95
TABULATED_MEMORIES = 200
PROBED_CELLS = 100


@dataclass(frozen=True, eq=False, repr=False)
class TestedMap:
    """A map, or one for each of some modes, and how often chance gives one as strong."""

    space: Space
    name: str
    description: str
    per: str | None
    """What follows the data's units in the map's; None if it has no units."""
    rows: np.ndarray
    """The values, their p-values and their limits: 3 x cells, or 3 x modes x cells."""
    field_p_value: Any
    """Of the map as a whole, free of the multiplicity of the tests at each cell."""
    samples: int
    modes: np.ndarray | None = None
    """Their positions."""

    @property
    def values(self) -> Labelled:
        """The map itself."""
        return self._label(self.rows[0], self.name, self.description, self.per)

    @property
    def p_value(self) -> Labelled:
        """The two-sided p-value at each cell."""
        return self._label(self.rows[1], "p_value", "two-sided p-value", None)

    @property
    def limit(self) -> Labelled:
        """The size that chance exceeds one time in twenty."""
        return self._label(self.rows[2], "limit", "95% limit of chance", self.per)

    def __repr__(self) -> str:
        whole = ", ".join(f"{p:.3g}" for p in np.atleast_1d(self.field_p_value))
        return f"<gpupca map: {self.description}, p = {whole} as a whole>"

    def _label(self, values: np.ndarray, name: str, description: str, per: str | None) -> Labelled:
        coords = {} if self.modes is None else numbered(self.modes)
        in_units = per is not None
        found = self.space.label(
            values, name, list(coords), coords, in_units, long_name=description
        )
        for array in found.data_vars.values() if self.space.grids[1:] else [found]:
            if per and "units" in array.attrs:
                array.attrs["units"] += per
        return found


def trend_map(result: FittedModes, chosen: np.ndarray, draws: int, seed: int) -> TestedMap:
    generator, samples = _generator(result, draws, seed), result.samples
    if any(step.removes_trend for step in result.preparation.steps):
        raise InputError("this result was detrended, so it has no trend: fit again without that")
    require_memory(TESTED_MAPS.beside(result, len(chosen)), "the trend map")
    clock = clock_of(samples)
    by_member = result.scores[:, chosen].astype(float).reshape(len(clock), samples.members, -1)
    scores = np.ma.masked_invalid(by_member).mean(axis=1).filled(np.nan)
    present = np.isfinite(scores[:, 0])
    check_times(int(present.sum()))
    times = clock.years_since(1970) if clock.calendar else clock.values
    times = (times - times[present].mean()) * present
    weights = times / (times @ times)
    slopes = weights @ np.nan_to_num(scores)
    residuals = scores - scores[present].mean(axis=0) - np.outer(times, slopes)
    memory = lag_one(replace(samples, shape=(len(clock),)), residuals)
    steps = np.where(successive(samples)[:: samples.members], 1, STEPS_IN_A_BREAK)
    places = np.append(0, np.cumsum(steps))
    spaced = np.bincount(places, weights)
    null = _red_noise_slopes(spaced, residuals[present], memory, draws, generator)
    unit = "year" if clock.calendar else f"unit of {samples.dims[0]}"
    maps = result.in_data_units(result.patterns[chosen])
    rows, whole = _tested(result, chosen, maps, slopes, null)
    per = " year-1" if clock.calendar else ""
    return TestedMap(result.space, "trend", f"trend per {unit}", per, rows, whole, present.sum())


def index_map(
    result: FittedModes, index: Any, kind: str, chosen: np.ndarray, draws: int, seed: int
) -> TestedMap:
    """`kind` is "regression", "correlation", or "filtered" for that of the modes' sum."""
    generator = _generator(result, draws, seed)
    require_memory(TESTED_MAPS.beside(result, len(chosen)), "the map against an index")
    field = averaged_like(open_series(index), result.preparation.steps)
    with pairing(result.run.input, field.label):
        left, right, _ = paired_rows(result.samples, field.samples)
    series = index_values(field)[right].real
    scores = result.scores[np.ix_(left, chosen)].astype(float)
    present = np.isfinite(series) & np.isfinite(scores[:, 0])
    check_times(int(present.reshape(-1, result.samples.members).any(axis=1).sum()))
    if np.ptp(series[present]) == 0:
        raise InputError(f"{field.label} is constant, so nothing correlates with it")
    series = np.where(present, series - series[present].mean(), 0)
    scores = scores[present] - scores[present].mean(axis=0)

    def per_deviation(indices: np.ndarray) -> np.ndarray:
        used = indices[:, present]
        return used @ scores / (used.std(axis=1, ddof=1, keepdims=True) * (len(scores) - 1))

    copies = random_phases(series, result.samples.members, draws, generator)
    null = np.vstack([per_deviation(batch) for batch in copies])
    maps = result.in_data_units(result.patterns[chosen])
    if kind != "regression":
        variances = _variances(scores, maps)
        if kind == "correlation":
            # What the modes leave of each cell is taken to vary alike at the common times.
            left_out = result.preparation.fitted[VARIANCE][0] - _variances(
                result.scores[:, chosen], maps
            )
            variances += left_out.clip(0)
        maps = maps / np.where(variances > 0, np.sqrt(variances), np.nan)
    rows, whole = _tested(result, chosen, maps, per_deviation(series[None])[0], null)
    name, description, per = described(kind, field.space.grids[0].name)
    if per is None:
        rows = rows.clip(-1, 1)
    return TestedMap(result.space, name, description, per, rows, whole, len(scores))


def described(kind: str, index: str) -> tuple[str, str, str | None]:
    """The name, description and `per` of a map against an index."""
    if kind == "regression":
        return kind, f"regression on {index}, per standard deviation", ""
    if kind == "filtered":
        return "correlation", f"correlation of the filtered reconstruction with {index}", None
    return kind, f"correlation with {index}", None


def averaged_like(field: Field, steps: Sequence[Step]) -> Field:
    """After those of another record's steps that average, if it has a shorter time step."""
    for step in steps:
        if step.averages_times and step.would_average(field.samples.clock):
            field = field.then(step)
    return field


def random_phases(
    series: np.ndarray, members: int, draws: int, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """Copies of a series, some rows at a time, that keep its spectrum and so its memory."""
    by_time = series.reshape(-1, members)
    spectrum, batch = np.fft.rfft(by_time, axis=0), 1 + VALUES_IN_A_BATCH // len(series)
    for start in range(0, draws, batch):
        count = min(batch, draws - start)
        phases = np.exp(2j * np.pi * generator.random((count, len(spectrum), 1)))
        yield np.fft.irfft(spectrum * phases, len(by_time), axis=1).reshape(count, -1)


def _variances(scores: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Of each cell of scores @ maps, about zero."""
    scores = scores[~np.isnan(scores[:, 0])].astype(float)
    return ((np.linalg.qr(scores, "r") @ maps) ** 2).sum(axis=0) / (len(scores) - 1)


def generator_for(draws: int, seed: int) -> np.random.Generator:
    """Check the two settings that every Monte Carlo method has."""
    if settings.whole_number("draws", draws, FEWEST_DRAWS) > MOST_DRAWS:
        raise InputError(f"draws must be at most {MOST_DRAWS}, not {draws}")
    return np.random.default_rng(settings.whole_number("seed", seed, 0))


def _generator(result: FittedModes, draws: int, seed: int) -> np.random.Generator:
    if result.patterns.dtype.kind == "c":
        raise InputError("trend and index maps need a real field, and this one is complex")
    return generator_for(draws, seed)


def check_times(count: int) -> None:
    if count < LEAST_TIMES:
        raise InputError(
            f"a test needs at least {LEAST_TIMES} times with data, and there are {count}"
        )


def _red_noise_slopes(
    weights: np.ndarray,
    residuals: np.ndarray,
    memory: np.ndarray,
    draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """draws x modes: weights @ series, for AR(1) series like the residuals.

    Each draw has its own memory and variance, as uncertain as the record leaves them.
    """
    count, shape = len(residuals), (draws, len(memory))
    # Fitting a line makes the residuals look less persistent than the noise is.
    unbiased = (memory + (2 + 4 * memory) / count).clip(LEAST_MEMORY, 1 - 1 / count)
    drawn = unbiased + generator.normal(size=shape) * np.sqrt((1 - memory**2) / count)
    lagged = np.fft.irfft(abs(np.fft.rfft(weights, 2 * len(weights))) ** 2)[: len(weights)]
    table = np.tanh(np.linspace(-2, np.arctanh(1 - 0.5 / count), TABULATED_MEMORIES))
    gains = [(2 * _power_series(lagged, r) - lagged[0]) / (1 - r**2) for r in table]
    gain = np.exp(np.interp(drawn, table, np.log(gains))) * (1 - memory**2)
    root = np.linalg.qr(residuals, "r")
    mixed = generator.normal(size=(draws, len(root))) @ root
    return mixed * np.sqrt(gain / generator.chisquare(count - 3, (draws, 1)))


def _power_series(coefficients: np.ndarray, x: float) -> float:
    """For |x| < 1, without the powers that are round-off, which are most of a long record's."""
    tiny = np.finfo(float).eps
    count = min(len(coefficients), 1 + int(np.log(tiny) / np.log(max(abs(x), tiny))))
    return float(coefficients[:count] @ x ** np.arange(count))


def _tested(
    result: FittedModes, chosen: np.ndarray, maps: np.ndarray, found: np.ndarray, null: np.ndarray
) -> tuple[np.ndarray, float]:
    """`found` @ maps with its p-values and limits, and the p-value of the whole."""
    device, values = select_device(settings.current().device), found @ maps
    spread = np.linalg.norm(np.linalg.qr(null, "r") @ maps, axis=0) / np.sqrt(len(null))
    varying = np.flatnonzero(spread > 0)
    p_values, unit = np.where(abs(values) > 0, 0.0, 1), abs(null).max() or 1
    standard = (maps[:, varying] * (unit / spread[varying])).T
    with device.active():
        draws = device.put(null.T / unit, np.float32)
        sizes = device.put(abs(values[varying, None]) / spread[varying, None], np.float32)
        for cells in device.spans(len(varying), 8 * len(null)):
            chance = device.put(standard[cells], np.float32) @ draws
            as_strong = device.xp.abs(chance, out=chance) >= sizes[cells]
            p_values[varying[cells]] = device.get(as_strong.sum(axis=1, dtype=np.int32))
    p_values = np.where(values == 0, 1, (p_values + 1) / (len(null) + 1))
    # In units of its spread, chance is alike at all cells, so a few of them give the quantile.
    some = standard[:: 1 + len(standard) // PROBED_CELLS] @ null.T / unit
    limits = spread * (np.quantile(abs(some), LEVEL) if some.size else 0)
    patterns = np.nan_to_num(result.patterns[chosen])
    both = np.vstack([found, null])
    strength = ((both @ (patterns @ patterns.T)) * both).sum(axis=1)
    rows = np.array([values, np.where(np.isnan(values), np.nan, p_values), limits])
    return rows, float((strength >= strength[0]).mean())
