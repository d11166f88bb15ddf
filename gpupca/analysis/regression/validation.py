"""Blocked cross-validation of a regression on PCs, for a target of any size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gpupca.analysis.regression.folds import HeldOutPcs
from gpupca.backend import Array
from gpupca.contracts.panel import ByCell, Panel
from gpupca.engine.matrix import Matrix
from gpupca.engine.merge import as_slice
from gpupca.errors import InputError
from gpupca.solvers.scaling import gain_for

BATCH_BYTES = 64 << 20
"""Of the weights of the models that share a pass over the target."""
MOST_IN_BASELINE = 0.5
"""If the pairs' own baseline has a larger share of their squares, a Gram matrix lacks digits."""
ROUND_OFF = 1e-6
"""Errors that differ by less than this share of the baseline's are equal."""


class CellSums(NamedTuple):
    """At each cell of the target, sums over the held-out departures from its baseline."""

    observed: np.ndarray
    predicted: np.ndarray
    """Both are sums of squares."""
    products: np.ndarray

    def skill(self) -> float:
        return float(1 - self._misses().sum() / self.observed.sum())

    def local_skill(self) -> np.ndarray:
        return 1 - self._misses() / self._where_varying()

    def correlation(self) -> np.ndarray:
        """0 where nothing is predicted."""
        predicted = np.where(self.predicted > 0, self.predicted, np.inf)
        return self.products / np.sqrt(self._where_varying() * predicted)

    def _misses(self) -> np.ndarray:
        return self.observed + self.predicted - 2 * self.products

    def _where_varying(self) -> np.ndarray:
        return np.where(self.observed > 0, self.observed, np.nan)


@dataclass(frozen=True)
class Model:
    """A fit that is linear in the target Y: its prediction of Y[rows] is design @ weights @ Y.

    The first terms are the baseline, and each further one is a PC.
    """

    weights: np.ndarray
    design: np.ndarray
    rows: np.ndarray
    pairs: np.ndarray
    """Which pairs it predicts."""

    def first(self, terms: int) -> "Model":
        return Model(self.weights[:terms], self.design[:, :terms], self.rows, self.pairs)


@dataclass(frozen=True, eq=False)
class Trial:
    """Pairs of a predictor's sample and a target's, cut into blocks of time."""

    target: Matrix
    baseline: np.ndarray
    """target samples x terms: its mean, climatology and trend."""
    left: np.ndarray
    right: np.ndarray
    times: np.ndarray
    """For each pair, its position along the predictor's time axis."""
    blocks: np.ndarray
    gap: int
    gram: Array | None
    """The inner products of the target's samples, which give any model's errors without a pass."""

    def training(self, held_out: Sequence[int]) -> np.ndarray:
        """The pairs that are more than `gap` times from every block that is held out."""
        free = np.ones(len(self.times), bool)
        for block in held_out:
            own = self.times[self.blocks == block]
            free &= (self.times < own.min() - self.gap) | (self.times > own.max() + self.gap)
        return np.flatnonzero(free)

    def models(
        self, pcs: HeldOutPcs, held_out: Sequence[Sequence[int]], modes: int
    ) -> Iterator[Model]:
        """One for each set of blocks, from a fit that has not seen them."""
        trainings = [self.left[self.training(blocks)] for blocks in held_out]
        no_pcs = [np.zeros((self.left.max() + 1, 0))] * len(held_out)
        found = pcs(trainings, modes) if modes else no_pcs
        for blocks, scores in zip(held_out, found, strict=True):
            yield self._model(blocks, scores[self.left], modes)

    def errors(self, models: Iterable[Model]) -> list[np.ndarray]:
        """For each model, its pairs x (0, 1, 2... modes): squared errors summed over the cells."""
        found: list[np.ndarray] = []
        batch: list[Model] = []
        for model in models:
            batch.append(model)
            if len(batch) * model.weights.nbytes > BATCH_BYTES:
                found, batch = found + self._errors(batch), []
        return found + self._errors(batch)

    def by_cell(self, models: Sequence[Model]) -> CellSums:
        return CellSums(*self._sweep(_cell_sums, models))

    def _model(self, held_out: Sequence[int], scores: np.ndarray, modes: int) -> Model:
        training, pairs = self.training(held_out), np.flatnonzero(np.isin(self.blocks, held_out))
        terms, rows = self.baseline.shape[1], self.right[training]
        scores = scores - scores[training].mean(axis=0)
        scores /= np.linalg.norm(scores[training], axis=0)
        # Orthonormal PCs let every count of modes share one fit.
        scores = scores @ np.linalg.inv(np.linalg.qr(scores[training], "r"))
        scores = np.pad(scores, ((0, 0), (0, modes - scores.shape[1])))
        basis = self.baseline[rows]
        fit, slopes = np.linalg.pinv(basis), scores[training].T
        slopes = slopes - (slopes @ basis) @ fit
        # The baseline's terms are orthonormal where it predicts, so their sums do not cancel.
        functions, mixing = np.linalg.qr(self.baseline[self.right[pairs]])
        spare = terms - len(mixing)
        functions = np.pad(functions, ((0, 0), (0, spare)))
        fit = np.pad(mixing, ((0, spare), (0, 0))) @ fit
        weights = self._on_target_rows(np.vstack([fit, slopes]), rows)
        return Model(weights, np.hstack([functions, scores[pairs]]), self.right[pairs], pairs)

    def _on_target_rows(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From a column for each pair to one for each of the target's samples."""
        return np.array([np.bincount(rows, own, len(self.baseline)) for own in weights])

    @cached_property
    def _common_fit(self) -> np.ndarray:
        """The weights that give the baseline of all pairs. No model's errors depend on that."""
        return self._on_target_rows(np.linalg.pinv(self.baseline[self.right]), self.right)

    @cached_property
    def _gain(self) -> float:
        """The target is multiplied by it, so that the squares of its errors exist."""
        return gain_for(self.target.squared_norm(), self.target.dtype)

    @cached_property
    def _gram_will_do(self) -> bool:
        if self.gram is None:
            return False
        common = Model(self._common_fit, self.baseline[self.right], self.right, self.right)
        squares, products, _ = self._sums_from_gram(common)
        return bool((common.design * products).sum() <= MOST_IN_BASELINE * squares.sum())

    def _errors(self, models: Sequence[Model]) -> list[np.ndarray]:
        if self._gram_will_do or not models:
            sums: Iterable[Any] = map(self._sums_from_gram, models)
        else:
            outputs = self._sweep(_sample_sums, models)
            sums = zip(outputs[::3], outputs[1::3], outputs[2::3], strict=True)
        terms = self.baseline.shape[1]
        return [
            _errors_by_modes(m.design, terms, *own) for m, own in zip(models, sums, strict=True)
        ]

    def _sums_from_gram(self, model: Model) -> tuple[np.ndarray, ...]:
        """What `_sample_sums` adds up."""
        assert self.gram is not None
        device, gain = self.target.device, self._gain
        image = device.get(device.put(model.weights * gain) @ self.gram).T * gain
        squares = device.get(self.gram.diagonal())[model.rows] * gain * gain
        return squares, image[model.rows], model.weights @ image

    def _sweep(self, function: Any, models: Sequence[Model]) -> list[np.ndarray]:
        def cast(values: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(values, self.target.dtype)

        common = cast(self.baseline), cast(self._common_fit), self._gain
        weights = np.vstack([model.weights for model in models], dtype=self.target.dtype)
        held_out = [own for model in models for own in (cast(model.design), as_slice(model.rows))]
        outputs = self.target.sweep(function, *common, weights, *held_out)
        return [self.target.device.get(output) for output in outputs]


def time_blocks(times: np.ndarray, folds: int) -> np.ndarray:
    distinct, places = np.unique(times, return_inverse=True)
    if len(distinct) < 2 * folds:
        raise InputError(
            f"{folds} folds need at least {2 * folds} times at which both records have data, "
            f"and there are {len(distinct)}"
        )
    return places * folds // len(distinct)


def nested_choices(trial: Trial, pcs: HeldOutPcs, modes: int) -> list[int]:
    """For each block, the count of modes that a cross-validation of the others would choose."""
    folds = int(trial.blocks.max()) + 1
    couples = list(combinations(range(folds), 2))
    errors = np.zeros((folds, len(trial.blocks), modes + 1))
    models = trial.models(pcs, couples, modes)
    for couple, found in zip(couples, trial.errors(models), strict=True):
        errors[np.ix_(np.array(couple), np.isin(trial.blocks, couple))] = found
    others = [trial.training([fold]) for fold in range(folds)]
    return [fewest_modes(errors[i, own], trial.times[own]) for i, own in enumerate(others)]


def fewest_modes(errors: np.ndarray, times: np.ndarray) -> int:
    """The fewest modes whose error is within one standard error of the least.

    The best of many counts beats none by luck alone, so it must do so by two standard errors.
    """
    excess = errors - errors[:, [errors.sum(axis=0).argmin()]]
    distinct, places = np.unique(times, return_inverse=True)
    # Errors are correlated in time, so their scatter is judged from the sums of runs of them.
    count = max(2, round(2 * len(distinct) ** 0.5))
    runs = np.zeros((count, errors.shape[1]))
    np.add.at(runs, places * count // len(distinct), excess)
    allowed = runs.std(axis=0, ddof=1) * count**0.5 + ROUND_OFF * errors[:, 0].sum()
    allowed[0] *= 2
    return int((runs.sum(axis=0) <= allowed).argmax())


def _errors_by_modes(
    design: np.ndarray, terms: int, squares: np.ndarray, products: np.ndarray, overlaps: np.ndarray
) -> np.ndarray:
    """|y - d F|² = |y|² - 2 d F yᵀ + d F Fᵀ dᵀ, for the first `terms` columns of d and for more."""
    earlier = design @ (2 * np.triu(overlaps, 1) + np.diag(overlaps.diagonal()))
    changes = np.column_stack([squares, design * (earlier - 2 * products)])
    return np.cumsum(changes, axis=1)[:, terms:].clip(0)


def _fits(
    panel: Panel, baseline: Array, common_fit: Array, gain: float, weights: Array, *held_out: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """For each model: the held-out values y, their design d, and the coefficients F of its fit.

    The values first lose the baseline of all pairs, so that no later sum is a small difference.
    """
    level = panel.left_product(common_fit)
    # A single term is the mean, and BLAS is slow at a product of one column and one row.
    values = panel.values - (baseline[:1] * level if len(level) == 1 else baseline @ level)
    if gain != 1:
        values *= gain
    # One product for all models is twice as fast, if its result is no larger than the panel.
    fitted = weights @ values if len(weights) <= len(values) else None
    own = slice(0, 0)
    for design, rows in zip(held_out[::2], held_out[1::2], strict=True):
        own = slice(own.stop, own.stop + design.shape[1])
        yield values[rows], design, weights[own] @ values if fitted is None else fitted[own]


def _sample_sums(panel: Panel, *arguments: Any) -> tuple[Any, ...]:
    """For each model |y|², y Fᵀ and F Fᵀ."""
    device, outputs = panel.device, []
    for observed, _, fitted in _fits(panel, *arguments):
        squares = device.column_squares(observed.T)
        outputs += [squares, device.product(observed, fitted.T), fitted @ fitted.T]
    return tuple(outputs)


def _cell_sums(panel: Panel, baseline: Array, *arguments: Any) -> tuple[Any, ...]:
    device, terms = panel.device, baseline.shape[1]
    observed_squares, predicted_squares, products = device.xp.zeros((3, panel.values.shape[1]))
    for observed, design, fitted in _fits(panel, baseline, *arguments):
        level, slopes = fitted[:terms], fitted[terms:]
        sums, overlaps = design.T @ observed, design.T @ design
        of_level = overlaps[:, :terms] @ level
        observed_squares += device.column_squares(observed)
        observed_squares += (level * (of_level[:terms] - 2 * sums[:terms])).sum(axis=0)
        predicted_squares += (slopes * (overlaps[terms:, terms:] @ slopes)).sum(axis=0)
        products += (slopes * (sums[terms:] - of_level[terms:])).sum(axis=0)
    return ByCell(observed_squares), ByCell(predicted_squares), ByCell(products)
