"""A random sketch of the matrix, which stands in for it between passes.

The sketch is S = A Ω. Each column of A is added, with a random sign, to one of the m columns of S,
so E[Ω Ωᴴ] = I (CountSketch: Martinsson and Tropp, Acta Numerica 29, 2020, section 9). That takes
one cheap pass, and every column enters it, so no mode is absent.

Its leading eigenvectors Q are a start whose eigenvalues are off by about ε = (variance beyond Q) /
(m λ). A true pass then gives A Aᴴ Q. Lanczos can go on from there without passes, taking A Aᴴ
wherever it is known and S Sᴴ on the rest of the space (the subspace projected approximate matrix:
Shepard, Wagner, Tilson and Minkoff, Journal of Computational Physics 172, 2001). The sketch's error
now touches only the small correction to Q, so each true pass shrinks the error by about ε again.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gpupca.backend import CPU, thin
from gpupca.backend.cpu import adjoint, widened
from gpupca.contracts.costs import Demand
from gpupca.contracts.panel import BySample, Into, Panel
from gpupca.solvers.lanczos import Lanczos
from gpupca.solvers.problem import Gaps
from gpupca.solvers.scaling import Scaled

FEWEST_SUMS = 64
"""Of each panel's columns. A mode that lies in one panel keeps its variance to within a fifth."""
OFFSETS, SCRAMBLER = 32_749, 2_654_435_761
"""Two primes, by which panels take their random signs from different places in one sequence."""
PROBED_ROWS = 8
"""Of each panel, on which neighbouring columns are compared."""


@dataclass(frozen=True)
class Sketch:
    """On the host."""

    rows: np.ndarray
    """Sᵀ."""
    squared_norm: float
    """Of the matrix itself."""
    roughness: float
    """The share of the variance that neighbouring columns do not have in common."""

    @property
    def noise(self) -> float:
        """The largest eigenvalue that the sketch would show for the rough share, if it is white."""
        width, size = self.rows.shape
        # The upper edge of the Marchenko-Pastur law.
        return self.roughness * self.squared_norm / size * (1 + math.sqrt(size / width)) ** 2

    def error(self, eigenvalues: np.ndarray, count: int) -> float:
        """ε for the last of `count` modes, in a block with these eigenvalues."""
        beyond, last = max(0.0, self._total - eigenvalues.sum()), eigenvalues[count - 1]
        return beyond / (len(self.rows) * last) if last else math.inf

    @cached_property
    def _total(self) -> float:
        """Its own sum of squares, which is a few percent off the matrix's."""
        return float(CPU.column_squares(self.rows).sum())

    def normal(self, block: np.ndarray) -> np.ndarray:
        """S Sᴴ block, in pieces that stay in cache between their two products."""
        left = adjoint(block).astype(self.rows.dtype)
        step = max(1, CPU.panel_bytes // self.rows[0].nbytes)

        def share(run: slice) -> np.ndarray:
            own, total = self.rows[run], np.zeros(block.shape, widened(block.dtype))
            for start in range(0, len(own), step):
                piece = own[start : start + step].T
                total += thin.product(piece, adjoint(thin.left_product(left, piece)))
            return total

        return np.sum(CPU.in_shares(share, len(self.rows), self.rows.nbytes), axis=0)

    def take_over(self, lanczos: Lanczos) -> None:
        """Have the further steps of an iteration, which has taken one true step, use the sketch."""
        (known,), remainder = lanczos.basis, lanczos.remainder.copy()

        def normal(block: np.ndarray) -> np.ndarray:
            # Later blocks are orthogonal to the known one, so this is their true coupling to it.
            coupling = adjoint(remainder) @ block
            image = self.normal(block)
            return image + known @ (coupling - adjoint(known) @ image)

        lanczos.apply = normal


@dataclass(frozen=True)
class SketchOfSamples:
    """A preview that gives each panel of samples its own rows of S, which are not yet centred."""

    width: int
    seed: int

    def __call__(self, panel: Panel, scale: np.ndarray) -> tuple[Any, ...]:
        factors = scale * _signs(self.seed, len(scale))
        return (BySample(_signed_sums(panel.values, factors, self.width)),)


def sketched(matrix: Scaled, demand: Demand, seed: int) -> Sketch | Gaps | None:
    """None if the demand has no sketch, or has counted on a preview that could not run."""
    operator = matrix.source(demand.coarse)
    if demand.preview and (sums := operator.take_preview()) is not None:
        return _from_preview(matrix, sums)
    if not demand.sketch:
        return None
    length = operator.split_length
    rows, (differences, squares) = operator.sweep(_sketch_of_panel, demand.sketch, length, seed)
    if operator.has_gaps:
        return Gaps()
    matrix.measure(demand.coarse)
    if matrix.gain != 1:
        rows *= matrix.gain
    return Sketch(rows, matrix.squared_norm, float(differences / squares) if squares else 1.0)


def _from_preview(matrix: Scaled, sums: np.ndarray) -> Sketch:
    """The sketch's own norm stands for the matrix's, and its roughness is not measured."""
    has_data = sums.any(axis=1)
    # Taking out the mean of the samples commutes with adding up cells.
    means = sums.sum(axis=0, dtype=np.float64) / max(1, has_data.sum())
    CPU.by_column(np.subtract, sums, means.astype(sums.dtype))
    sums[~has_data] = 0
    matrix.assume(float(CPU.column_squares(sums).sum()))
    if matrix.gain != 1:
        sums *= matrix.gain
    return Sketch(sums.T, matrix.squared_norm, roughness=1.0)


def _sketch_of_panel(panel: Panel, width: int, length: int, seed: int) -> tuple[Any, ...]:
    """Signed sums of the panel's columns, and how much neighbouring columns differ.

    Neighbours go to different sums, so a mode that lies in a few cells keeps its variance exactly.
    """
    values, first, last = panel.values, int(panel.cells[0]), int(panel.cells[-1])
    columns, start = values.shape[1], width * first // length
    count = min(columns, max(FEWEST_SUMS, width * (last + 1) // length - start))
    offset = first * SCRAMBLER % OFFSETS
    signs = _signs(seed, 1 << (OFFSETS + columns).bit_length())[offset : offset + columns]
    sums = _signed_sums(values, signs, count).T

    stride = math.ceil(len(values) / PROBED_ROWS)
    probed = values[first % PROBED_ROWS * stride // PROBED_ROWS :: stride]
    probed = probed.astype(widened(values.dtype))
    steps = np.diff(probed, axis=1)
    texture = np.array([np.vdot(steps, steps).real / 2, np.vdot(probed, probed).real])
    return Into(width + FEWEST_SUMS, start + np.arange(count), sums), texture


def _signed_sums(values: np.ndarray, signs: np.ndarray, count: int) -> np.ndarray:
    """Each row's values times `signs`, added in turn to `count` sums."""
    signs, columns = signs.astype(values.dtype, copy=False), values.shape[1]
    even = columns // count * count
    groups = values[:, :even].reshape(len(values), -1, count)
    sums = np.einsum("rgc,gc->rc", groups, signs[:even].reshape(-1, count))
    sums[:, : columns - even] += values[:, even:] * signs[even:]
    return sums


@lru_cache(maxsize=2)
def _signs(seed: int, length: int) -> np.ndarray:
    """A longer sequence begins with a shorter one."""
    return np.copysign(1, np.random.default_rng(seed).random(length, np.float32) - 0.5)
