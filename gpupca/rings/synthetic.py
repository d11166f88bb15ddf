"""Made-up stands with a known climate, to see what a method keeps of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from gpupca.errors import InputError

YEARS = np.arange(1446, 2012)
TREES = 64
LOW_SIGMA = 25
PACE = 0.4
"""Two trees in three age between 1.5 times slower and 1.5 times faster than the stand."""
SHAPES = {
    "exponential": lambda age: 0.5 + 2.0 * np.exp(-age / 60),
    "hump": lambda age: 0.5 + 2.0 * (age / 30) * np.exp(1 - age / 30),
    "linear": lambda age: 2.0 - 1.5 * age / 600,
    "rising": lambda age: 1.6 - 1.1 * np.exp(-age / 100),
}
DESIGNS = (
    "staggered",
    "living",
    "pithless",
    "mixed-shapes",
    "disturbed",
    "sparse",
    "biased",
    "even-aged",
)


@dataclass(frozen=True, eq=False)
class SyntheticStand:
    widths: pd.DataFrame
    climate: pd.Series

    def skill(self, chronology: pd.DataFrame) -> dict[str, float]:
        """Against the true climate, both scaled to mean 1. "low" is after a 25-year Gaussian.

        `coverage` is the share of the years in which the band holds the true climate.
        """
        index = chronology["index"].dropna()
        found, true = ((v / v.mean()).to_numpy() for v in (index, self.climate[index.index]))
        low_found, low_true = (gaussian_filter1d(v, LOW_SIGMA) for v in (found, true))
        skill = {
            "correlation": float(np.corrcoef(found, true)[0, 1]),
            "low_correlation": float(np.corrcoef(low_found, low_true)[0, 1]),
            "low_amplitude": float(np.polyfit(low_true, low_found, 1)[0]),
            "low_error": float(np.sqrt(np.mean((low_found - low_true) ** 2))),
        }
        if "lower" in chronology:
            band = chronology.loc[index.index, ["lower", "upper"]] / index.mean()
            skill["coverage"] = float(np.mean((band["lower"] <= true) & (true <= band["upper"])))
        return skill


def synthetic_stand(
    seed: int = 0, shape: str = "exponential", design: str = "staggered", pace: float = PACE
) -> SyntheticStand:
    """64 trees over 566 years, with width = vigour x age curve x climate x noise.

    Each tree ages at its own pace, whose logarithm has the standard deviation `pace`.

    staggered: living and dead trees of 120 to 400 years, spread over the period.
    living: all trees reach the last year.
    pithless: staggered, with up to 60 inner rings unmeasured and no record of how many.
    disturbed: staggered, and each tree has its own decades of suppression and release.
    mixed-shapes: staggered, and the paces differ still more.
    sparse: staggered, with only 16 trees.
    even-aged: all trees start in the first 20 years, so age and time can hardly be told apart.
    biased: staggered, and later trees are more vigorous by 10% a century.
    """
    if shape not in SHAPES or design not in DESIGNS:
        raise InputError(f"the shapes are {', '.join(SHAPES)}; the designs {', '.join(DESIGNS)}")
    if not 0 <= pace <= 2:
        raise InputError(f"the pace is a standard deviation from 0 to 2, not {pace!r}")
    random, span = np.random.default_rng(seed), len(YEARS)

    def slow(sigma: float, size: float) -> np.ndarray:
        wave = gaussian_filter1d(random.standard_normal(span + 600), sigma)[300:-300]
        return size * (wave - wave.mean()) / wave.std()

    def red(memory: float, size: float) -> np.ndarray:
        shocks = random.standard_normal(span + 50) * size * (1 - memory**2) ** 0.5
        return np.convolve(shocks, memory ** np.arange(51), "valid")

    climate = np.exp(slow(40, 0.13) + red(0.3, 0.15))
    lengths = random.integers(120, 401, TREES)
    # Births beyond either end are moved to it, so that both ends have a few trees.
    starts = np.clip(random.integers(-40, span - lengths + 41), 0, span - lengths)
    starts[0], starts[1] = 0, span - lengths[1]
    if design == "living":
        lengths = np.append(span, random.integers(120, span + 1, TREES - 1))
        starts = span - lengths
    elif design == "even-aged":
        starts = np.append(0, random.integers(0, 20, TREES - 1))
        lengths = span - starts
    elif design == "sparse":
        starts, lengths = starts[:16], lengths[:16]
    # From a generator of their own, so that the stand is otherwise the same at any pace.
    paces = np.random.default_rng([seed, 1]).lognormal(0, pace, len(starts))
    widths = np.full((span, len(starts)), np.nan)
    for tree, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        age = np.arange(1.0, length + 1)
        log = random.normal(0, 0.25) + red(0.5, 0.25)
        if design == "pithless":
            age += random.integers(0, 61)
        elif design == "disturbed":
            log += slow(15, 0.2)
        elif design == "mixed-shapes":
            age *= random.lognormal(0, PACE)
        elif design == "biased":
            log += 0.001 * start
        age *= paces[tree]
        own = slice(start, start + length)
        widths[own, tree] = SHAPES[shape](np.minimum(age, 600)) * (climate * np.exp(log))[own]
    years = pd.Index(YEARS, name="year")
    names = [f"SYN{tree + 1:02}" for tree in range(len(starts))]
    return SyntheticStand(pd.DataFrame(widths.round(3), years, names), pd.Series(climate, years))
