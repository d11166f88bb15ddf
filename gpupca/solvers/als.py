"""Alternating least squares over the observed values: one pass for each iteration.

The model is A ≈ wholeᵀ @ split. With a mean, both factors have one more row: ones on the
samples' side, and each cell's mean on the other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import widened
from gpupca.errors import ConvergenceError
from gpupca.seam import Demand, Panel, Rows, Shape, Sweepable
from gpupca.solvers import normal
from gpupca.solvers.finish import as_rows, normal_product
from gpupca.solvers.lanczos import Lanczos
from gpupca.solvers.normal import Ridge, observed_mask, pair_count, pair_products, solve_ridge

DEFAULT_TOLERANCE = 1e-3
MOST_ITERATIONS = 500


@dataclass(frozen=True)
class Coverage:
    """How much of A is observed. Rows and columns without any value do not count."""

    values: float
    whole: int
    split: int

    @property
    def missing(self) -> float:
        return 1 - self.values / (self.whole * self.split)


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


def demands(rank: int, shape: Shape) -> list[Demand]:
    terms, item = rank + 1, shape.itemsize
    packed = (pair_count(terms) + terms + 1) * item
    passes = 20
    return [
        Demand(
            "als",
            passes=passes,
            flops=passes * (4 * (pair_count(terms) + terms) + terms**3 / shape.whole),
            shared_bytes=4 * packed * shape.whole + 6 * terms * item * (shape.whole + shape.split),
            lane_bytes=packed * shape.whole,
            panel_copies=1.5 + 3 * packed / (item * shape.whole),
            serial_flops=passes * 10 * terms**3 * shape.whole,
            block=terms,
        )
    ]


def sample_demands(rank: int, shape: Shape) -> list[Demand]:
    """For one half-step that solves the samples' factors, on whichever side they are."""
    (demand,) = demands(rank, shape)
    samples = shape.whole if shape.cells_are_split else shape.split
    packed = pair_count(rank + 1) * shape.itemsize * (3 * samples + shape.whole)
    shared = packed + 3 * (rank + 1) * shape.itemsize * (shape.whole + shape.split)
    flops = demand.flops / demand.passes / 2
    return [replace(demand, passes=2, flops=flops, shared_bytes=shared, serial_flops=0)]


def iteration(
    panel: Panel, whole: Array, products: Array, ridge: Ridge, fixed: bool
) -> tuple[Any, ...]:
    """Solve the panel's own columns, and add what the other half-step needs from them."""
    mask = observed_mask(panel)
    sums = products @ mask
    split = solve_ridge(panel.device, sums, whole @ panel.values, ridge, fixed)
    return (*normal.sums_for_whole(panel, split, mask), Rows(split.T), Rows(sums[-1]))


class Als:
    def __init__(
        self,
        matrix: Sweepable,
        coverage: Coverage,
        mean: bool,
        penalty: float | None = None,
        seed: int = 0,
    ) -> None:
        """`penalty` is λ of the count-weighted objective; None takes penalties from the data."""
        self.matrix, self.device, self.coverage = matrix, matrix.device, coverage
        self.mean, self.penalty, self.generator = mean, penalty, np.random.default_rng(seed)
        self.round_off = 10 * float(np.finfo(matrix.dtype).eps)

    def start(self, rank: int) -> Model:
        """From a rough randomized SVD of the matrix with zeros in its gaps."""
        matrix, coverage = self.matrix, self.coverage

        def apply(block: Array) -> Array:
            return matrix.sweep(normal_product, as_rows(matrix, block), False)[0]

        first = self.device.put(self._draw(min(rank + 8, matrix.whole)), widened(matrix.dtype))
        lanczos = Lanczos(apply, self.device, first, self._draw, 3)
        while lanczos.steps < 2 and not lanczos.exhausted:
            lanczos.step()
        variance = matrix.squared_norm / coverage.values
        squares = lanczos.values[:rank] / (coverage.values * (1 - coverage.missing))
        amplitudes = np.sqrt(np.maximum(squares, 1e-6 * variance))
        noise = max(variance - squares.sum(), 0.05 * variance)
        scale = self.device.put(np.sqrt(amplitudes * coverage.whole))
        return Model(self._with_mean((lanczos.vectors(rank) * scale).T), None, amplitudes, noise)

    def resized(self, model: Model, rank: int) -> Model:
        """A warm start with more or fewer modes. New ones begin at random."""
        model = self.ordered(model)
        modes, amplitudes = model.whole[: len(model.amplitudes)][:rank], model.amplitudes[:rank]
        if (more := rank - len(modes)) > 0:
            size = max(amplitudes[-1], (model.noise / more) ** 0.5)
            new = self._draw(more).T
            new *= np.sqrt(size * self.coverage.whole / (new**2).sum(axis=1, keepdims=True))
            modes = self.device.xp.concatenate([modes, self.device.put(new, modes.dtype)])
            amplitudes = np.append(amplitudes, np.full(more, size))
        return Model(
            self._with_mean(modes), None, amplitudes, model.noise, iterations=model.iterations
        )

    def fit(
        self, model: Model, tolerance: float, enough: Callable[[Model], bool] | None = None
    ) -> Model:
        """Iterate until the objective falls by less than `tolerance` of itself, or `enough`."""
        settled = self.penalty is not None
        for count in range(MOST_ITERATIONS):
            previous = model
            if model.split is not None and (not settled or self.penalty is not None):
                # With λ, balancing the factors is itself a descent step.
                model = self.ordered(model)
            if not settled or model.ridges is None:
                model = replace(model, ridges=self._ridges(model), objectives=())
            model = self.step(model)
            settled |= count > 0 and abs(model.noise - previous.noise) <= 0.02 * model.noise
            if enough and enough(model):
                return model
            if len(model.objectives) > 1:
                fall = model.objectives[-2] - model.objectives[-1]
                if (
                    fall
                    <= tolerance * model.objectives[-1] + self.round_off * self.matrix.squared_norm
                ):
                    return model
        raise ConvergenceError(
            f"ALS did not converge in {MOST_ITERATIONS} iterations, with "
            f"{self.coverage.missing:.0%} of the values missing; ask for fewer modes, raise "
            "penalty or tol, or leave out the cells and times that are hardly observed"
        )

    def step(self, model: Model) -> Model:
        """Both half-steps, in one pass."""
        matrix, device, xp = self.matrix, self.device, self.device.xp
        assert model.ridges is not None
        ones_on_whole = self.mean and matrix.cells_are_split
        whole = xp.ascontiguousarray(model.whole, matrix.dtype)
        arguments = pair_products(device, whole), model.ridges[1], self.mean and not ones_on_whole
        sums, right, split, counts = matrix.sweep(iteration, whole, *arguments)
        del arguments
        whole, split = solve_ridge(device, sums, right, model.ridges[0], ones_on_whole), split.T
        counts = sums[-1].copy(), counts
        error = max(matrix.squared_norm - _explained(device, sums, right, whole), 0)
        rank = len(model.amplitudes)
        objective = error + sum(
            float((ridge.diagonal(device, n) * factors[:rank] ** 2).sum(dtype=np.float64))
            for ridge, n, factors in zip(model.ridges, counts, (whole, split), strict=True)
        )
        return replace(
            model,
            whole=whole,
            split=split,
            counts=counts,
            noise=self._noise(error, model),
            objectives=(*model.objectives, objective),
            iterations=model.iterations + 1,
        )

    def ordered(self, model: Model) -> Model:
        """The same product, with the modes orthogonal, in order, and equally long on both sides."""
        if model.split is None:
            return model
        device, rank = self.device, len(model.amplitudes)
        sides = [model.whole.copy(), model.split.copy()]
        if self.mean:
            time, cells = (0, 1) if self.matrix.cells_are_split else (1, 0)
            counts = model.counts[time] if self.penalty is not None else model.counts[time] > 0
            centre = sides[time][:rank] @ counts.astype(sides[time].dtype) / counts.sum()
            sides[time][:rank] -= centre[:, None].astype(sides[time].dtype)
            sides[cells][rank] += centre.astype(sides[cells].dtype) @ sides[cells][:rank]
        roots = []
        for factors, counts in zip(sides, model.counts, strict=True):
            weighted = (factors[:rank] * counts**0.5).astype(np.float64)
            values, vectors = np.linalg.eigh(
                device.get(weighted @ weighted.T) / self.coverage.values
            )
            roots.append(vectors * np.sqrt(values.clip(0)))
        left, amplitudes, right = np.linalg.svd(roots[0].T @ roots[1])
        inverse = np.maximum(amplitudes, self.round_off * amplitudes[0] + 1e-300)[:, None] ** -0.5
        transforms = inverse * (right @ roots[1].T), inverse * (left.T @ roots[0].T)
        for factors, transform in zip(sides, transforms, strict=True):
            factors[:rank] = device.put(transform, factors.dtype) @ factors[:rank]
        return replace(model, whole=sides[0], split=sides[1], amplitudes=amplitudes)

    def _ridges(self, model: Model) -> tuple[Ridge, Ridge]:
        """By default each mode is damped by what noise could have put there, and no more.

        The fixed part is a Gaussian prior of the mode's own size, which holds rows with few
        observations. The counted part is the uncertainty of the other side's factors.
        """
        ones = np.ones(len(model.amplitudes))
        if self.penalty is not None:
            return Ridge(0 * ones, self.penalty * ones), Ridge(0 * ones, self.penalty * ones)
        coverage, noise = self.coverage, model.noise
        size = np.maximum(model.amplitudes, self._weakest(noise))
        whole, split = (
            Ridge(noise / size, noise / (coverage.values / other * size + noise / size))
            for other in (coverage.split, coverage.whole)
        )
        return whole, split

    def _weakest(self, noise: float) -> float:
        """The amplitude of the largest mode of pure noise."""
        coverage = self.coverage
        return (noise / coverage.values) ** 0.5 * (coverage.whole**0.5 + coverage.split**0.5)

    def _noise(self, error: float, model: Model) -> float:
        coverage = self.coverage
        strength = (model.amplitudes / self._weakest(model.noise)) ** 2
        cells = coverage.split if self.matrix.cells_are_split else coverage.whole
        used = (strength / (1 + strength)).sum() * (
            coverage.whole + coverage.split
        ) + self.mean * cells
        floor = self.round_off * self.matrix.squared_norm / coverage.values
        return max(error / max(coverage.values - used, 0.2 * coverage.values), floor)

    def _with_mean(self, modes: Array) -> Array:
        """The cells' means start at 0: the panels have lost their observed means already."""
        xp = self.device.xp
        last = xp.full((int(self.mean), modes.shape[1]), self.matrix.cells_are_split, modes.dtype)
        return xp.concatenate([modes, last]).astype(self.matrix.dtype)

    def _draw(self, count: int) -> np.ndarray:
        return self.matrix.random(self.generator, count)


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
