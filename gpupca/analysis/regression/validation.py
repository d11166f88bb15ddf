"""Blocked cross-validation of a regression on PCs, for a target of any size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import matmul, mul
from typing import Any

import numpy as np

from gpupca.analysis.regression.folds import HeldOutPcs
from gpupca.backend import Array
from gpupca.contracts.panel import ByCell, Panel
from gpupca.engine.matrix import Matrix
from gpupca.errors import InputError

BATCH_BYTES = 64 << 20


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


@dataclass(frozen=True, eq=False)
class Trial:
    """Pairs of a predictor's sample and a target's, cut into blocks of time."""

    pcs: HeldOutPcs
    target: Matrix
    baseline: np.ndarray
    """target samples x terms: its mean, climatology and trend."""
    left: np.ndarray
    right: np.ndarray
    times: np.ndarray
    """For each pair, its position along the predictor's time axis."""
    blocks: np.ndarray
    gap: int

    def training(self, held_out: Sequence[int]) -> np.ndarray:
        """The pairs that are more than `gap` times from every block that is held out."""
        free = np.ones(len(self.times), bool)
        for block in held_out:
            own = self.times[self.blocks == block]
            free &= (self.times < own.min() - self.gap) | (self.times > own.max() + self.gap)
        return np.flatnonzero(free)

    def model(self, held_out: Sequence[int], modes: int) -> Model:
        training, pairs = self.training(held_out), np.flatnonzero(np.isin(self.blocks, held_out))
        scores = (
            self.pcs(self.left[training], modes) if modes else np.zeros((self.left.max() + 1, 0))
        )
        terms, rows = self.baseline.shape[1], self.right[training]
        scores = scores[self.left] - scores[self.left[training]].mean(axis=0)
        scores /= np.linalg.norm(scores[training], axis=0)
        # Orthonormal PCs let every count of modes share one fit.
        scores = scores @ np.linalg.inv(np.linalg.qr(scores[training], "r"))
        scores = np.pad(scores, ((0, 0), (0, modes - scores.shape[1])))
        basis = self.baseline[rows]
        fit, slopes = np.linalg.pinv(basis), scores[training].T
        weights = np.zeros((len(self.baseline), terms + modes))
        np.add.at(weights, rows, np.vstack([fit, slopes - (slopes @ basis) @ fit]).T)
        design = np.hstack([self.baseline[self.right[pairs]], scores[pairs]])
        return Model(weights.T, design, self.right[pairs], pairs)

    def errors(self, models: Iterable[Model]) -> list[np.ndarray]:
        """For each model, its pairs x (0, 1, 2... modes): squared errors summed over the cells."""
        found: list[np.ndarray] = []
        batch: list[Model] = []
        for model in models:
            batch.append(model)
            if len(batch) * model.weights.nbytes > BATCH_BYTES:
                found, batch = found + self._errors(batch), []
        return found + self._errors(batch)

    def by_cell(self, models: Sequence[Model], counts: Sequence[int]) -> tuple[np.ndarray, ...]:
        """Per cell Σ observed², Σ predicted² and Σ their product, as departures from the baseline;
        and for each pair the prediction, summed over the cells."""
        terms = self.baseline.shape[1]
        cut = [
            Model(m.weights[: terms + k], m.design[:, : terms + k], m.rows, m.pairs)
            for m, k in zip(models, counts, strict=True)
        ]
        *sums, totals = self._sweep(_cell_sums, cut)
        hindcast = np.empty(len(self.left))
        hindcast[np.concatenate([model.pairs for model in models])] = totals
        return (*sums, hindcast * self._size)

    @property
    def _size(self) -> float:
        """Of the target's typical value. Errors are summed in that unit, so their squares exist."""
        return (self.target.squared_norm() / math.prod(self.target.shape)) ** 0.5

    def _errors(self, models: Sequence[Model]) -> list[np.ndarray]:
        outputs, found = self._sweep(_error_sums, models) if models else [], []
        for i, model in enumerate(models):
            squares, products, overlaps = outputs[3 * i : 3 * i + 3]
            scores = model.design[:, self.baseline.shape[1] :]
            earlier = scores @ (2 * np.triu(overlaps, 1) + np.diag(overlaps.diagonal()))
            changes = np.column_stack([squares, scores * (earlier - 2 * products)])
            found.append(np.cumsum(changes, axis=1).clip(0))
        return found

    def _sweep(self, function: Any, models: Sequence[Model]) -> list[np.ndarray]:
        dtype = self.target.dtype
        arrays = [
            a for m in models for a in (m.weights.astype(dtype), m.design.astype(dtype), m.rows)
        ]
        outputs = self.target.sweep(function, self.baseline.shape[1], self._size, *arrays)
        return [self.target.device.get(output) for output in outputs]


def time_blocks(times: np.ndarray, folds: int) -> np.ndarray:
    distinct, places = np.unique(times, return_inverse=True)
    if len(distinct) < 2 * folds:
        raise InputError(
            f"{folds} folds need at least {2 * folds} times at which both records have data, "
            f"and there are {len(distinct)}"
        )
    return places * folds // len(distinct)


def nested_choices(trial: Trial, modes: int) -> list[int]:
    """For each block, the count of modes that a cross-validation of the others would choose."""
    folds = int(trial.blocks.max()) + 1
    couples = list(combinations(range(folds), 2))
    errors = np.zeros((folds, len(trial.blocks), modes + 1))
    models = (trial.model(couple, modes) for couple in couples)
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
    allowed = runs.std(axis=0, ddof=1) * count**0.5 + 1e-6 * errors[:, 0].sum()
    allowed[0] *= 2
    return int((runs.sum(axis=0) <= allowed).argmax())


def _departures(
    panel: Panel, terms: int, size: float, arrays: Sequence[Array]
) -> Iterable[tuple[Array, ...]]:
    """For each model: baseline, the held-out values less that, their PCs, and the slopes."""
    values = panel.values / size
    for weights, design, rows in zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True):
        fitted, observed = weights @ values, values[rows]
        # BLAS is slow at a product of one column and one row.
        baseline = (mul if terms == 1 else matmul)(design[:, :terms], fitted[:terms])
        observed -= baseline
        yield baseline, observed, design[:, terms:], fitted[terms:]


def _error_sums(panel: Panel, terms: int, size: float, *arrays: Array) -> tuple[Any, ...]:
    outputs = []
    for _, observed, _, slopes in _departures(panel, terms, size, arrays):
        squares = panel.device.column_squares(observed.T)
        outputs += [squares, panel.device.product(observed, slopes.T), slopes @ slopes.T]
    return tuple(outputs)


def _cell_sums(panel: Panel, terms: int, size: float, *arrays: Array) -> tuple[Any, ...]:
    xp, totals = panel.device.xp, []
    sums = xp.zeros((3, panel.values.shape[1]))
    for baseline, observed, scores, slopes in _departures(panel, terms, size, arrays):
        predicted = scores @ slopes if len(slopes) else xp.zeros_like(observed)
        for row, product in enumerate((observed**2, predicted**2, observed * predicted)):
            sums[row] += product.sum(axis=0, dtype=np.float64)
        totals.append((baseline + predicted).sum(axis=1))
    return ByCell(sums[0]), ByCell(sums[1]), ByCell(sums[2]), xp.concatenate(totals)
