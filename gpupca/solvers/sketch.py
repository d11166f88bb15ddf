"""Vectors to start from, found in a random sketch of the matrix.

The sketch is A Ω, where the sparse Ω has a few random combinations of each panel's columns and
E[Ω Ωᴴ] = I (Martinsson and Tropp, Acta Numerica 29, 2020, section 9). It takes one cheap pass, and
its leading eigenvectors save more than a full one. Every column enters it, so no mode is absent.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gpupca.backend import CPU, thin
from gpupca.backend.cpu import adjoint, widened
from gpupca.contracts.costs import Demand
from gpupca.contracts.panel import Into, Panel
from gpupca.solvers.lanczos import Lanczos
from gpupca.solvers.problem import Gaps
from gpupca.solvers.scaling import Scaled

COMBINATIONS = 16
"""Of each half of a panel's columns."""
OFFSETS, SCRAMBLER = 32_749, 2_654_435_761
"""Two primes, by which panels take their random numbers from different places in one sequence."""
PROBED_ROWS = 8
"""Of each panel, on which neighbouring columns are compared."""
STEPS = 3
"""Of Lanczos on the sketch, after which its error is small beside the sketch's own."""


@dataclass(frozen=True)
class Sketch:
    """The leading eigenpairs of a sketch, and what its pass saw of the matrix."""

    vectors: np.ndarray
    values: np.ndarray
    """Some more than the vectors, of which the last are too low."""
    roughness: float
    """The share of the variance that neighbouring columns do not have in common."""
    noise: float
    """The largest eigenvalue that the sketch would show for that share alone, if it is white."""


def sketched(matrix: Scaled, start: np.ndarray, demand: Demand, seed: int) -> Sketch | Gaps:
    """On the host."""
    operator, width = matrix.source(demand.coarse), demand.sketch
    length = operator.split_length
    rows, (differences, squares) = operator.sweep(_sketch_of_panel, width, length, seed)
    if operator.has_gaps:
        return Gaps()
    matrix.measure(demand.coarse)
    rows *= matrix.gain

    def normal(block: np.ndarray) -> np.ndarray:
        def share(run: slice) -> np.ndarray:
            return rows[run].T @ adjoint(adjoint(block) @ rows[run].T)

        return np.sum(CPU.in_shares(share, len(rows), rows.nbytes), axis=0)

    lanczos = Lanczos(normal, CPU, start.astype(matrix.dtype), matrix.draw, STEPS)
    while lanczos.steps < STEPS and not lanczos.exhausted:
        lanczos.extend()
    lanczos.solve()
    size, count = start.shape
    roughness = float(differences / squares) if squares else 1.0
    # The upper edge of the Marchenko-Pastur law.
    noise = roughness * matrix.squared_norm / size * (1 + math.sqrt(size / len(rows))) ** 2
    return Sketch(lanczos.vectors(count), lanczos.values, roughness, noise)


def _sketch_of_panel(panel: Panel, width: int, length: int, seed: int) -> tuple[Any, ...]:
    """Random combinations of the panel's columns, and how much neighbouring columns differ."""
    values, first = panel.values, int(panel.cells[0])
    middle, mixed = values.shape[1] // 2, []
    for start, half in ((first, values[:, :middle]), (first + middle, values[:, middle:])):
        size, offset = half.shape[1] * COMBINATIONS, start * SCRAMBLER % OFFSETS
        mixing = _random(seed, 1 << (OFFSETS + size).bit_length())[offset : offset + size]
        mixing = (mixing * COMBINATIONS**-0.5).astype(values.dtype, copy=False)
        mixed.append(thin.product(half, mixing.reshape(-1, COMBINATIONS)))
    places = width * first // length + np.arange(2 * COMBINATIONS)

    stride = math.ceil(len(values) / PROBED_ROWS)
    probed = values[first % PROBED_ROWS * stride // PROBED_ROWS :: stride]
    probed = probed.astype(widened(values.dtype))
    steps = np.diff(probed, axis=1)
    texture = np.array([np.vdot(steps, steps).real / 2, np.vdot(probed, probed).real])
    return Into(width + 2 * COMBINATIONS, places, np.hstack(mixed).T), texture


@lru_cache(maxsize=2)
def _random(seed: int, length: int) -> np.ndarray:
    """Uniform, of unit variance. A longer sequence begins with a shorter one."""
    return (np.random.default_rng(seed).random(length, np.float32) - 0.5) * 12**0.5
