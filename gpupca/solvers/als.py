"""Alternating least squares over the observed values: one pass for each iteration.

The model is A ≈ Wᵀ S, and the objective is

    Σ_observed (a_ij - w_i · s_j)² + Σ_i w_iᵀ P_i w_i + Σ_j s_jᵀ P_j s_j

Given W, each column s_j solves (W_j W_jᵀ + P_j) s_j = W_j a_j, where W_j has the rows at which it
is observed, and likewise for W given S. A penalty λ gives P = λ n I for n observations (Zhou,
Wilkinson, Schreiber and Pan, AAIM 2008); otherwise see `penalties`. A panel solves its own columns
and adds their part of the rows' equations, so both half-steps share the pass.

With a mean, both factors have one more row: ones on the samples' side, and each cell's mean on the
other. A `Model` is of gain x A, and `Als.factors` gives it in true units.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import widened
from gpupca.contracts.operator import SweptOperator
from gpupca.contracts.panel import AlongSplit, Panel
from gpupca.errors import ConvergenceError
from gpupca.solvers import normal, penalties
from gpupca.solvers.lanczos import EXTRA_VECTORS, FEWEST_BLOCKS, Lanczos
from gpupca.solvers.normal import Ridge, observed_mask, pair_products, solve_ridge
from gpupca.solvers.penalties import Coverage
from gpupca.solvers.scaling import Scaled

DEFAULT_TOLERANCE = 1e-3
MOST_ITERATIONS = 500
START_STEPS = 2
"""Of Lanczos. More would only fit the zeros in the gaps better."""
LEAST_START_MODE, LEAST_START_NOISE = 1e-6, 0.05
"""Shares of the variance that keep the first penalties finite and above 0."""
SETTLED = 0.02
"""Once the noise changes by less than this, the penalties stay, and the objective cannot rise."""


@dataclass(frozen=True)
class Model:
    whole: Array
    split: Array | None
    amplitudes: np.ndarray
    """Each mode's root mean square over the observed values."""
    noise: float
    """The variance that the modes leave."""
    ridges: tuple[Ridge, Ridge] | None = None
    """The penalties of the whole and the split side, with which the factors were solved."""
    objectives: tuple[float, ...] = ()
    """After each iteration with those penalties."""
    iterations: int = 0
    counts: tuple[Array, ...] = ()
    """Observed values in each row and in each column."""


class LowRank(NamedTuple):
    """A model in true units and on the host: data ≈ means + by_sample.T @ by_cell."""

    by_sample: np.ndarray
    by_cell: np.ndarray
    means: np.ndarray
    sample_ridge: Ridge
    noise: float


class Als:
    def __init__(
        self,
        operator: SweptOperator,
        values: float,
        mean: bool,
        penalty: float | None = None,
        seed: int = 0,
    ) -> None:
        """`values` counts the observed ones. A `penalty` of None takes them from the data."""
        self.operator, self.device, self.mean = operator, operator.device, mean
        self.matrix = Scaled(operator, seed)
        self.matrix.measure()
        self.penalty = None if penalty is None else penalty * self.matrix.gain
        samples, self.cells = (int(np.count_nonzero(side)) for side in operator.present())
        self.coverage = Coverage(values, self.cells, samples)
        if operator.cells_are_split:
            self.coverage = Coverage(values, samples, self.cells)
        self.round_off = 10 * float(np.finfo(operator.dtype).eps)

    def on_part(self, operator: SweptOperator, values: float, seed: int) -> "Als":
        """A solver for the same matrix with fewer `values` observed, whose models suit this one."""
        other, gain = copy(self), self.matrix.gain
        other.operator, other.coverage = operator, replace(self.coverage, values=values)
        other.matrix = Scaled(operator, seed)
        other.matrix.gain, other.matrix.squared_norm = gain, operator.squared_norm() * gain * gain
        return other

    def start(self, rank: int) -> Model:
        """From a rough randomized SVD of the matrix with zeros in its gaps."""
        matrix, coverage = self.matrix, self.coverage

        def apply(block: Array) -> Array:
            return matrix.normal(block).image

        first = matrix.draw(min(rank + EXTRA_VECTORS, matrix.size))
        first = self.device.put(first, widened(matrix.dtype))
        lanczos = Lanczos(apply, self.device, first, matrix.draw, FEWEST_BLOCKS)
        while lanczos.steps < START_STEPS and not lanczos.exhausted:
            lanczos.extend()
        lanczos.solve()
        variance = matrix.squared_norm / coverage.values
        squares = lanczos.values[:rank] / (coverage.values * (1 - coverage.missing))
        amplitudes = np.sqrt(np.maximum(squares, LEAST_START_MODE * variance))
        noise = max(variance - squares.sum(), LEAST_START_NOISE * variance)
        scale = self.device.put(np.sqrt(amplitudes * coverage.whole))
        return Model(self._with_mean((lanczos.vectors(rank) * scale).T), None, amplitudes, noise)

    def resized(self, model: Model, rank: int) -> Model:
        """A warm start with more or fewer modes. New ones begin at random."""
        model = self.ordered(model)
        amplitudes = model.amplitudes[:rank]
        modes = model.whole[: len(amplitudes)]
        if (more := rank - len(modes)) > 0:
            size = max(amplitudes[-1], (model.noise / more) ** 0.5)
            new = self.matrix.draw(more).T
            new *= np.sqrt(size * self.coverage.whole / (new**2).sum(axis=1, keepdims=True))
            modes = self.device.xp.concatenate([modes, self.device.put(new, modes.dtype)])
            amplitudes = np.append(amplitudes, np.full(more, size))
        whole = self._with_mean(modes)
        return Model(whole, None, amplitudes, model.noise, iterations=model.iterations)

    def fit(
        self, model: Model, tolerance: float, enough: Callable[[Model], bool] | None = None
    ) -> Model:
        """Iterate until the objective falls by less than `tolerance` of itself, or `enough`."""
        settled = self.penalty is not None
        for count in range(MOST_ITERATIONS):
            previous = model
            if not settled or self.penalty is not None:
                # With λ, balancing the factors is itself a descent step.
                model = self.ordered(model)
            if not settled or model.ridges is None:
                model = replace(model, ridges=self._ridges(model), objectives=())
            model = self.step(model)
            settled |= count > 0 and abs(model.noise - previous.noise) <= SETTLED * model.noise
            if (enough and enough(model)) or self._has_converged(model.objectives, tolerance):
                return model
        raise ConvergenceError(
            f"ALS did not converge in {MOST_ITERATIONS} iterations, with "
            f"{self.coverage.missing:.0%} of the values missing; ask for fewer modes, raise "
            "penalty or tol, or leave out the cells and times that are hardly observed"
        )

    def step(self, model: Model) -> Model:
        """Both half-steps, in one pass."""
        matrix, device, rank = self.matrix, self.device, len(model.amplitudes)
        assert model.ridges is not None
        ones_on_whole = self.mean and matrix.cells_are_split
        ones_on_split = self.mean and not matrix.cells_are_split
        whole = device.xp.ascontiguousarray(model.whole, matrix.dtype)
        sums, right, split, split_counts = self.operator.sweep(
            _iteration,
            whole * matrix.gain,
            pair_products(device, whole),
            model.ridges[1],
            ones_on_split,
            matrix.gain,
        )
        whole, split = solve_ridge(device, sums, right, model.ridges[0], ones_on_whole), split.T
        counts = sums[-1].copy(), split_counts
        error = max(matrix.squared_norm - _explained(device, sums, right, whole), 0)
        objective = error
        for ridge, count, factors in zip(model.ridges, counts, (whole, split), strict=True):
            penalised = ridge.diagonal(device, count) * factors[:rank] ** 2
            objective += float(penalised.sum(dtype=np.float64))
        means = self.mean * self.cells
        noise = error / penalties.freedom(self.coverage, model.amplitudes, model.noise, means)
        return replace(
            model,
            whole=whole,
            split=split,
            counts=counts,
            noise=max(noise, self.round_off * matrix.squared_norm / self.coverage.values),
            objectives=(*model.objectives, objective),
            iterations=model.iterations + 1,
        )

    def ordered(self, model: Model) -> Model:
        """The same product, with the modes orthogonal, in order, and equally long on both sides."""
        if model.split is None:
            return model
        device, rank = self.device, len(model.amplitudes)
        whole, split = model.whole.copy(), model.split.copy()
        if self.mean and self.matrix.cells_are_split:
            self._centre(whole, split, model.counts[0])
        elif self.mean:
            self._centre(split, whole, model.counts[1])
        whole_root = self._root(whole[:rank], model.counts[0])
        split_root = self._root(split[:rank], model.counts[1])
        left, amplitudes, right = np.linalg.svd(whole_root.T @ split_root)
        least = self.round_off * amplitudes[0] + np.finfo(float).tiny
        inverse = np.maximum(amplitudes, least)[:, None] ** -0.5
        whole[:rank] = device.put(inverse * (right @ split_root.T), whole.dtype) @ whole[:rank]
        split[:rank] = device.put(inverse * (left.T @ whole_root.T), split.dtype) @ split[:rank]
        return replace(model, whole=whole, split=split, amplitudes=amplitudes)

    def factors(self, model: Model) -> LowRank:
        assert model.split is not None and model.ridges is not None
        rank, gain = len(model.amplitudes), self.matrix.gain
        sides = self.operator.sides(model.whole.T, model.split.T)
        by_sample, by_cell = (self.device.get(side).T for side in sides)
        return LowRank(
            by_sample[:rank] / gain**0.5,
            by_cell[:rank] / gain**0.5,
            by_cell[rank] / gain if self.mean else np.zeros_like(by_cell[0]),
            model.ridges[0 if self.matrix.cells_are_split else 1].times(1 / gain),
            model.noise / gain / gain,
        )

    def _has_converged(self, objectives: tuple[float, ...], tolerance: float) -> bool:
        if len(objectives) < 2:
            return False
        allowed = tolerance * objectives[-1] + self.round_off * self.matrix.squared_norm
        return objectives[-2] - objectives[-1] <= allowed

    def _centre(self, by_sample: Array, by_cell: Array, counts: Array) -> None:
        """Move the series' means into the cells' means, weighted as the penalty weighs them."""
        weights = counts if self.penalty is not None else counts > 0
        centre = by_sample[:-1] @ weights.astype(by_sample.dtype) / weights.sum()
        by_sample[:-1] -= centre[:, None].astype(by_sample.dtype)
        by_cell[-1] += centre.astype(by_cell.dtype) @ by_cell[:-1]

    def _root(self, factors: Array, counts: Array) -> np.ndarray:
        """A square root of the modes' mean products over the observed values."""
        weighted = (factors * counts**0.5).astype(np.float64)
        products = self.device.get(weighted @ weighted.T) / self.coverage.values
        values, vectors = np.linalg.eigh(products)
        return vectors * np.sqrt(values.clip(0))

    def _ridges(self, model: Model) -> tuple[Ridge, Ridge]:
        if self.penalty is None:
            return penalties.ridges(self.coverage, model.amplitudes, model.noise)
        rank = len(model.amplitudes)
        ridge = Ridge(np.zeros(rank), np.full(rank, self.penalty))
        return ridge, ridge

    def _with_mean(self, modes: Array) -> Array:
        """The cells' means start at 0: the panels have lost their observed means already."""
        xp = self.device.xp
        last = xp.full((int(self.mean), modes.shape[1]), self.matrix.cells_are_split, modes.dtype)
        return xp.concatenate([modes, last]).astype(self.matrix.dtype)


def _iteration(
    panel: Panel, whole: Array, products: Array, ridge: Ridge, last_is_one: bool, gain: float
) -> tuple[Any, ...]:
    """Solve the panel's own columns, and add what the other half-step needs from them."""
    mask = observed_mask(panel)
    sums = products @ mask
    split = solve_ridge(panel.device, sums, whole @ panel.values, ridge, last_is_one)
    for_whole = normal.sums_for_whole(panel, split, mask, gain)
    return (*for_whole, AlongSplit(split.T), AlongSplit(sums[-1]))


def _explained(device: Device, sums: Array, right: Array, factors: Array) -> float:
    """By how much `factors` lower the sum of squares, from their normal equations."""
    first, second = normal.pairs(len(factors))
    twice = device.put(np.where(first == second, 1.0, 2.0))
    total = 2 * (factors * right).sum(dtype=np.float64)
    for columns in device.spans(factors.shape[1], len(first) * 8):
        products = pair_products(device, factors[:, columns].astype(np.float64))
        products *= sums[:, columns]
        total -= (twice @ products[:-1]).sum()
    return float(total)
