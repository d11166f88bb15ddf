"""Alternating least squares over the observed values: one pass for each iteration.

The model is A ≈ Wᵀ S, and the objective is

    Σ_observed (a_ij - w_i · s_j)² + Σ_i w_iᵀ P_i w_i + Σ_j s_jᵀ P_j s_j

Given W, each column s_j solves (W_j W_jᵀ + P_j) s_j = W_j a_j, where W_j has the rows at which it
is observed, and likewise for W given S. A penalty λ gives P = λ n I for n observations (Zhou,
Wilkinson, Schreiber and Pan, AAIM 2008); otherwise see `variational`. A panel solves its own
columns and adds their part of the rows' equations, so both half-steps share the pass.

After the modes come terms that are known on the samples' side: the functions of time of a
climatology or a trend, and last the ones that carry each cell's mean. Their factors on the cells'
side are fitted with the modes'. A `Model` is of gain x A, and `Als.factors` gives it in true units.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import widened
from gpupca.contracts.operator import SweptOperator
from gpupca.contracts.panel import AlongSplit
from gpupca.errors import ConvergenceError
from gpupca.solvers import als_panels, normal
from gpupca.solvers.lanczos import EXTRA_VECTORS, FEWEST_BLOCKS, Lanczos
from gpupca.solvers.normal import Ridge, pair_products, solve_ridge
from gpupca.solvers.patchiness import patchiness_of, scatter_of
from gpupca.solvers.scaling import Scaled

DEFAULT_TOLERANCE = 1e-3
MOST_ITERATIONS = 500
START_STEPS = 2
"""Of Lanczos. More would only fit the zeros in the gaps better."""
LEAST_START_MODE, LEAST_START_NOISE = 1e-6, 0.05
"""Shares of the variance that keep the first penalties finite and above 0."""
LEAST_FREEDOM = 0.2
"""The share of the observed values that is always left to measure the noise."""
TAIL_PLACE = 0.7
"""The modes beyond a model's are judged by the one at this share of its rank. The last ones have
shrunk, and fade where the gaps are large, however strong the field's further modes are."""
NO_RIDGE = Ridge(np.zeros(0), np.zeros(0))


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
    """Each pair is of the whole side and of the split side."""

    whole: Array
    split: Array | None
    amplitudes: np.ndarray
    """Each mode's root mean square."""
    noise: float
    """The variance that the modes leave."""
    ridges: tuple[Ridge, ...] = ()
    """The penalties for the next step."""
    objectives: tuple[float, ...] = ()
    iterations: int = 0
    counts: tuple[Array, ...] = ()
    """Observed values in each row and in each column."""
    covariance: Array | None = None
    """Of each of the whole side's factors, packed, if they are not taken as certain."""
    spreads: tuple[np.ndarray, ...] = ()
    """2 x terms x terms: the sum of the factors' covariances, and that weighted by the counts."""
    patchiness: float = 1.0
    persistence: float = 1.0
    """How much the gaps cluster in space, and in time. See `patchiness_of`."""
    caution: float = 1.0
    """What multiplies the noise in the loadings, where held-out values have chosen that."""
    tail_is_open: bool = True
    """Whether the field may have further modes as strong as the last, since none has faded."""


class LowRank(NamedTuple):
    """A model in true units and on the host: data ≈ by_sample.T @ by_cell."""

    by_sample: np.ndarray
    by_cell: np.ndarray
    sample_ridge: Ridge
    doubts: np.ndarray
    """What each cell counts for in the ridge."""
    noise: float
    open_loadings: np.ndarray
    """modes x modes: the covariance that the gaps add to the loadings, summed over the cells."""


class Als:
    def __init__(
        self,
        operator: SweptOperator,
        values: float,
        known: np.ndarray | bool,
        penalty: float = 0.0,
        seed: int = 0,
    ) -> None:
        """`values` counts those observed. `known` is terms x samples, or True for just a mean."""
        self.operator, self.device, self.seed = operator, operator.device, seed
        self.matrix = Scaled(operator, seed)
        self.matrix.measure()
        self.penalty = penalty * self.matrix.gain
        samples, cells = operator.present()
        if not isinstance(known, np.ndarray):
            known = np.ones((int(known), len(samples)))
        self.known = self.device.put(known, operator.dtype)
        self.sample_side, self.cell_side = self._by_side(0, 1)
        self.coverage = Coverage(values, *self._by_side(int(samples.sum()), int(cells.sum())))
        self.round_off = 10 * float(np.finfo(operator.dtype).eps)

    def on_part(self, operator: Any, coverage: Coverage, known: Array) -> Self:
        """A solver for some of the same matrix's values, whose models suit this one."""
        other, gain = copy(self), self.matrix.gain
        other.operator, other.coverage, other.known = operator, coverage, known
        other.matrix = Scaled(operator, self.seed)
        other.matrix.gain, other.matrix.squared_norm = gain, operator.squared_norm() * gain * gain
        return other

    def shares_models_with(self, other: "Als") -> bool:
        """For a solver of some of the same cells: whether it is turned and scaled alike."""
        turned_alike = self.operator.cells_are_split and other.operator.cells_are_split
        known = [self.device.get(own.known) for own in (self, other)]
        return turned_alike and self.matrix.gain == other.matrix.gain and np.array_equal(*known)

    def start(self, rank: int) -> Model:
        """From a rough SVD of what the known terms leave, with zeros in the gaps."""
        matrix, coverage, device = self.matrix, self.coverage, self.device
        known, squared_norm, fit = self._known_terms_alone()

        def apply(block: Array) -> Array:
            rows = block.T.astype(matrix.dtype, "C") * matrix.gain
            return self.operator.sweep(als_panels.residual_normal, rows, *fit)[0] * matrix.gain

        first = matrix.draw(min(rank + EXTRA_VECTORS, matrix.size))
        first = device.put(first, widened(matrix.dtype))
        lanczos = Lanczos(apply, device, first, matrix.draw, FEWEST_BLOCKS)
        while lanczos.steps < START_STEPS and not lanczos.exhausted:
            lanczos.extend()
        lanczos.solve()
        variance = max(squared_norm, self.round_off * matrix.squared_norm) / coverage.values
        squares = lanczos.values[:rank] / (coverage.values * (1 - coverage.missing))
        amplitudes = np.sqrt(np.maximum(squares, LEAST_START_MODE * variance))
        noise = max(variance - squares.sum(), LEAST_START_NOISE * variance)
        modes = (lanczos.vectors(rank) * device.put(np.sqrt(amplitudes * coverage.whole))).T
        whole = device.xp.concatenate([modes.astype(matrix.dtype), known])
        return Model(whole, None, amplitudes, noise)

    def resized(self, model: Model, rank: int) -> Model:
        """A warm start with more or fewer modes. New ones begin at random."""
        amplitudes, known = model.amplitudes[:rank], model.whole[len(model.amplitudes) :]
        modes = model.whole[: len(amplitudes)]
        if (more := rank - len(modes)) > 0:
            size = min(amplitudes[-1], (model.noise / more) ** 0.5)
            new = self.matrix.draw(more).T
            new *= np.sqrt(size * self.coverage.whole / (new**2).sum(axis=1, keepdims=True))
            modes = self.device.xp.concatenate([modes, self.device.put(new, modes.dtype)])
            amplitudes = np.append(amplitudes, np.full(more, size))
        whole = self.device.xp.concatenate([modes, known])
        start = Model(whole, None, amplitudes, model.noise)
        return replace(start, iterations=model.iterations, caution=model.caution)

    def fit(
        self, model: Model, tolerance: float, enough: Callable[[Model], bool] | None = None
    ) -> Model:
        """Iterate until the objective falls by less than `tolerance` of itself, or `enough`."""
        model = replace(model, ridges=self.ridges(model), objectives=())
        for _ in range(MOST_ITERATIONS):
            model = self.step(model)
            # Balancing the factors is itself a descent step.
            model = self.turned(model, *self.ordering(model))
            if enough and enough(model):
                return model
            allowed = tolerance * model.objectives[-1] + self.round_off * self.matrix.squared_norm
            if model.objectives[1:] and model.objectives[-2] - model.objectives[-1] <= allowed:
                return model
        raise self._failure()

    def ridges(self, model: Model) -> tuple[Ridge, ...]:
        rank = len(model.amplitudes)
        return (Ridge(np.zeros(rank), np.full(rank, self.penalty)),) * 2

    def step(self, model: Model) -> Model:
        """Both half-steps, in one pass."""
        model, error = self._half_steps(model, (0.0, 0.0))
        assert model.split is not None
        rank, coverage, objective = len(model.amplitudes), self.coverage, error
        for side, factors in enumerate((model.whole, model.split)):
            penalised = model.ridges[side].diagonal(self.device, model.counts[side])
            objective += float((penalised * factors[:rank] ** 2).sum(dtype=np.float64))
        cells = (coverage.whole, coverage.split)[self.cell_side]
        fitted = rank * (coverage.whole + coverage.split) + len(self.known) * cells
        freedom = max(coverage.values - fitted, LEAST_FREEDOM * coverage.values)
        return replace(model, noise=error / freedom, objectives=(*model.objectives, objective))

    def ordering(self, model: Model) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The amplitudes, and for each side the change of terms that leaves the product as it is.

        After it the modes are orthogonal to each other and to the known functions of time, in
        order, and equally long on both sides.
        """
        rank, terms = len(model.amplitudes), len(model.whole)
        of_samples, of_cells = (self.moments(model, s) for s in (self.sample_side, self.cell_side))
        slopes = of_samples[:rank, rank:] @ np.linalg.pinv(of_samples[rank:, rank:])
        sample_root = _root(of_samples[:rank, :rank] - slopes @ of_samples[rank:, :rank])
        cell_root = _root(of_cells[:rank, :rank])
        left, amplitudes, right = np.linalg.svd(sample_root.T @ cell_root)
        amplitudes = np.maximum(amplitudes, self.round_off * amplitudes[0] + np.finfo(float).tiny)
        for_samples, for_cells = np.eye(terms), np.eye(terms)
        for_samples[:rank, :rank] = right @ cell_root.T / amplitudes[:, None] ** 0.5
        for_samples[:rank, rank:] = -for_samples[:rank, :rank] @ slopes
        for_cells[:rank, :rank] = left.T @ sample_root.T / amplitudes[:, None] ** 0.5
        for_cells[rank:, :rank] = slopes.T
        return amplitudes, self._by_side(for_samples, for_cells)

    def turned(self, model: Model, amplitudes: np.ndarray, turns: tuple[np.ndarray, ...]) -> Model:
        assert model.split is not None
        whole, split = (
            self.device.put(turn, factors.dtype) @ factors
            for turn, factors in zip(turns, (model.whole, model.split), strict=True)
        )
        return replace(model, whole=whole, split=split, amplitudes=amplitudes)

    def moments(self, model: Model, side: int) -> np.ndarray:
        """The mean products of a side's terms, weighted as the penalty weighs them."""
        return self._products(model, side, model.counts[side]) / self.coverage.values

    def factors(self, model: Model) -> LowRank:
        assert model.split is not None
        rank, gain = len(model.amplitudes), self.matrix.gain
        sides = self.operator.sides(model.whole.T, model.split.T)
        by_sample, by_cell = (self.device.get(side).T.copy() for side in sides)
        by_sample[:rank] /= gain**0.5
        by_cell[:rank] /= gain**0.5
        by_cell[rank:] /= gain
        ridge = model.ridges[self.sample_side].times(1 / gain)
        doubts, noise = np.ones(by_cell.shape[1]), model.noise / gain / gain
        return LowRank(by_sample, by_cell, ridge, doubts, noise, np.zeros((rank, rank)))

    def tail(self, model: Model) -> float:
        """How strong the modes beyond the model's may be, as a multiple of the noise."""
        cells = (self.coverage.whole, self.coverage.split)[self.cell_side]
        weak = model.amplitudes[int(TAIL_PLACE * len(model.amplitudes))]
        tail = cells * weak**2 / model.noise
        if not model.tail_is_open:
            # A last mode that stands far above the noise is the end of the spectrum.
            tail *= (1 - self.determined(model)[-1]) ** 2
        return float(max(1, tail))

    def coherence(self, model: Model) -> float:
        """How many residuals count as one: 1 if they are independent, or the gaps scattered."""
        return max(1, min(model.patchiness, self.tail(model)))

    def memory(self, model: Model) -> float:
        """The same in time, among the residuals of one cell."""
        return max(1, min(model.persistence, self.tail(model)))

    def determined(self, model: Model) -> np.ndarray:
        """The share of each mode's variance that the observations determine."""
        shares = np.ones(len(model.amplitudes))
        for spread, count in zip(
            model.spreads, (self.coverage.whole, self.coverage.split), strict=False
        ):
            shares *= 1 - spread[0].diagonal()[: len(shares)] / (count * model.amplitudes)
        return shares

    def _by_side(self, of_samples: Any, of_cells: Any) -> tuple[Any, Any]:
        if self.operator.cells_are_split:
            return of_samples, of_cells
        return of_cells, of_samples

    def _half_steps(self, model: Model, noises: tuple[float, float]) -> tuple[Model, float]:
        """The next factors, and the expected sum of their squared errors.

        The factors' covariances follow from each side's `noises`. With 0 they are certain.
        """
        matrix, device = self.matrix, self.device
        known = self._by_side(self.known, None)
        whole = device.xp.ascontiguousarray(model.whole, matrix.dtype)
        products = pair_products(device, whole, model.covariance)
        outputs = self.operator.sweep(
            als_panels.iteration,
            whole * matrix.gain,
            products,
            model.ridges[1],
            None if known[1] is None else AlongSplit(known[1].T),
            matrix.gain,
            noises[1],
        )
        sums, right, split, split_counts, scatter, split_products, *split_spread = outputs
        whole, covariance = solve_ridge(
            device, sums, right, model.ridges[0], known[0], noises[0] > 0
        )
        counts, spreads = (sums[-1].copy(), split_counts), []
        if covariance is not None:
            covariance *= noises[0]
            for packed in (als_panels.spread_of(device, covariance, counts[0]), *split_spread):
                spread = normal.unpacked(device.get(packed).astype(float))
                certain = (0, len(whole) - spread.shape[1])
                spreads.append(np.pad(spread, [(0, 0), certain, certain]))
        of_rows = scatter_of(device, sums), split_products
        of_columns = scatter, products @ counts[0].clip(0, 1)
        rank, values = len(model.amplitudes), self.coverage.values
        patchiness, persistence = (
            patchiness_of(device.get(own), device.get(complete), rank, values)
            for own, complete in self._by_side(of_rows, of_columns)
        )
        error = matrix.squared_norm - als_panels.explained(device, sums, right, whole, covariance)
        model = replace(model, whole=whole, split=split.T, counts=counts, covariance=covariance)
        model = replace(model, patchiness=patchiness, persistence=persistence)
        model = replace(model, spreads=tuple(spreads), iterations=model.iterations + 1)
        return model, max(error, self.round_off * matrix.squared_norm)

    def _known_terms_alone(self) -> tuple[Array, float, tuple[Any, ...]]:
        """The whole side's factors of a fit without modes, the squares it leaves, and the fit."""
        matrix, whole = self.matrix, self.known
        if not self.operator.cells_are_split:
            whole = self.device.xp.zeros((len(self.known), matrix.size), matrix.dtype)
        if len(whole) <= 1:
            # The panels have lost their observed means already.
            return whole, matrix.squared_norm, ()
        without_modes = Model(whole, None, np.zeros(0), 0.0, (NO_RIDGE, NO_RIDGE))
        model, squares = self._half_steps(without_modes, (0.0, 0.0))
        assert model.split is not None
        return model.whole, squares, (model.whole / matrix.gain, AlongSplit(model.split.T))

    def _products(self, model: Model, side: int, weights: Array) -> np.ndarray:
        factors: Array = (model.whole, model.split)[side]
        total = np.zeros((len(factors), len(factors)))
        for columns in self.device.spans(len(weights), 8 * len(factors)):
            part = factors[:, columns].astype(np.float64)
            total += self.device.get((part * weights[columns]) @ part.T)
        return total

    def _failure(self) -> ConvergenceError:
        return ConvergenceError(
            f"ALS did not converge in {MOST_ITERATIONS} iterations, with "
            f"{self.coverage.missing:.0%} of the values missing; ask for fewer modes, raise "
            "penalty or tol, or leave out the cells and times that are hardly observed"
        )


def _root(products: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(products)
    return vectors * np.sqrt(values.clip(0))
