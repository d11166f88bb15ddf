"""Guesses at how the Krylov iteration will go on, by which it decides when to stop or give up.

The last pass checks every answer, so a wrong guess here costs passes and never accuracy.

After q steps, the error of an eigenvalue λ has shrunk by 1 / T_q(2 λ / μ - 1)², where T_q is
Chebyshev's polynomial and μ the largest eigenvalue beyond the block (Saad, SIAM Journal on
Numerical Analysis 17, 1980).
"""

import math

import numpy as np

from gpupca.solvers import accuracy
from gpupca.solvers.lanczos import Lanczos
from gpupca.solvers.problem import Problem, padded, rounded_up
from gpupca.solvers.sketch import Sketch

CROWDED = 0.995
"""Eigenvalues within this ratio of the last wanted one may hide further ones from the block."""
TYPICAL_TAIL = 0.6
"""Residuals mostly belong to eigenvalues this far below the largest that they could."""
SLOWEST_RATE, FASTEST_RATE = 0.9, 0.01
"""What is assumed of an error that did not fall in the last step, and of one that fell to 0."""
SMOOTH = 0.3
"""Below this `Sketch.roughness`, what neighbours do not share is taken for white noise."""
NOISE_RATIO = 0.98
"""Of the eigenvalues of noise across a block. A sketch spreads them out much more."""
RATIO_RANGE = 1e-9, 0.999
"""Away from 0 and 1, where the rate of convergence would be infinite or 0."""
SHARP = 0.05
"""Of `Sketch.error`. A pass of plain Lanczos leaves a like share of the error, or less."""
RIVAL, CLOSEST_OUTSIDER = 0.5, 0.6
"""A sketch may understate a mode that lies in one panel. So the block takes all that it shows with
the first share of the last wanted eigenvalue, and must at least hold those above the second."""
STEERED_SHARES = {True: 0.12, False: 0.5}
"""Of the sketch's ε, with and without the last half step: measured on the suite `realistic`."""
SKETCH_HEAD_START = 0.8
"""The share of the wanted digits that a start from the sketch still lacks."""


def beyond(lanczos: Lanczos, count: int) -> float:
    """The largest eigenvalue that the residuals of `count` wanted pairs may belong to."""
    values, last = lanczos.values, float(lanczos.values[count - 1])
    if padded(count) < len(values) and values[padded(count)] > CROWDED * last:
        return max(lanczos.beyond, last)
    return lanczos.beyond


def error_now(lanczos: Lanczos, count: int) -> float:
    values, residuals = lanczos.values[: lanczos.width], lanczos.residuals[: lanczos.width]
    return float(accuracy.estimated_errors(values, residuals, beyond(lanczos, count), count).max())


def finishing_factor(lanczos: Lanczos, count: int, rate: float, half_step: bool) -> float:
    """The share of the error that the free power step and the last pass will leave.

    `rate` is the share that the last step left, or 0 if that is unknown.
    """
    at_most = float(accuracy.half_step_factor(lanczos.values[:count], beyond(lanczos, count))[-1])
    ratio = at_most
    if rate:
        # The μ / λ at which Chebyshev's bound falls at that rate.
        root = math.sqrt(min(rate, 1))
        ratio = min(at_most, 4 * root / (1 + root) ** 2)
    factor = (TYPICAL_TAIL * ratio) ** 2
    return factor * at_most if half_step else factor


def passes_left(expected: float, target: float, rate: float) -> int:
    rate = min(rate or FASTEST_RATE, SLOWEST_RATE)
    return math.ceil(math.log(target / expected) / math.log(rate))


def is_sharp(sketch: Sketch, lanczos: Lanczos, count: int) -> bool:
    """Whether the sketch tells the wanted modes from the rest, and gains more than Lanczos does."""
    values = lanczos.values[: lanczos.width]
    if padded(count) > len(values) or lanczos.beyond > CLOSEST_OUTSIDER * values[count - 1]:
        return False
    return sketch.error(values, count) < SHARP


def steered_width(lanczos: Lanczos, count: int) -> int:
    """How many of the sketch's vectors to multiply: those that may yet prove to be wanted."""
    rivals = int((lanczos.values > RIVAL * lanczos.values[count - 1]).sum())
    return min(lanczos.width, max(padded(count), rounded_up(rivals + 1)))


def steered_factor(sketch_error: float, half_step: bool) -> float:
    """The share of a pass's error that steps on the sketch and the last pass will leave."""
    return sketch_error * STEERED_SHARES[half_step]


def passes_after(sketch: Sketch, lanczos: Lanczos, count: int, problem: Problem) -> int:
    """How many plain Lanczos will take, after these steps on the sketch."""
    last_wanted = lanczos.values[min(count, lanczos.width) - 1]
    ratio = lanczos.values[lanczos.width - 1] / (last_wanted or 1)
    if sketch.roughness < SMOOTH and last_wanted < sketch.noise:
        ratio = NOISE_RATIO
    ratio = float(np.clip(ratio, *RATIO_RANGE))
    rate = 2 * math.acosh(2 / ratio - 1)
    return round(-SKETCH_HEAD_START * math.log(problem.tolerance) / rate)
