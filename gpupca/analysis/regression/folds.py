"""The PCs of every sample, from a PCA that has seen only some of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.eof import eof
from gpupca.analysis.regression.grams import sample_gram
from gpupca.analysis.revisit import at_times
from gpupca.backend import Array
from gpupca.contracts.costs import Pricing
from gpupca.engine.matrix import Matrix
from gpupca.field.field import Field
from gpupca.field.steps import removed_terms
from gpupca.results.projection import fitted_scores
from gpupca.solvers.lanczos import gaussian, leading_eigenpairs

HeldOutPcs = Callable[[Sequence[np.ndarray], int], Iterator[np.ndarray]]
"""(the training rows of each fit, modes) -> for each, samples x up to that many PCs."""
MOST_SAMPLES_FOR_GRAM = 10_000
FEW_SAMPLES = 1000
"""The Gram matrix of so many is cheap, even if they outnumber the cells."""
RESIDUAL = 1e-6
"""To which a fold's eigenpairs are found, relative to their values."""
ROUND_OFF = {32: 1e-6, 64: 1e-13}
"""By the bits of the data's numbers, the share of the first eigenvalue that another must exceed."""
FOLD_COPIES = 4
"""Of the Gram matrix, that a fold's eigenproblem may take."""
MOST_AT_ONCE, BUDGET_PARTS = 4, 32
"""Up to so many folds are solved side by side, if one such part of the budget has room for them."""


def steps_are_linear(field: Field) -> bool:
    """Whether no scale is fitted on the data, so that sums of products can fit the steps again."""
    return not (field.scales_cells or (field.balance and len(field.sources) > 1))


def gram_for_folds(matrix: Matrix, beside: Pricing | None = None) -> Array | None:
    """The samples' inner products, which hold the PCA of any subset of them.

    None where that is not exact (a scale or gaps fitted on the data), or is the slower way.
    """
    field, (samples, cells) = matrix.field, matrix.field.shape
    if not steps_are_linear(field) or samples > min(MOST_SAMPLES_FOR_GRAM, max(FEW_SAMPLES, cells)):
        return None
    return sample_gram(matrix, 1 + FOLD_COPIES * at_once(matrix, samples), beside)


def from_gram(matrix: Matrix, gram: Array) -> HeldOutPcs:
    """The mean, climatology and trend are linear in time, so they too are fitted on the subset."""
    device, terms = matrix.device, removed_terms(matrix.field.steps, matrix.field.samples)
    total = matrix.squared_norm() or 1

    def of_fold(training: np.ndarray, modes: int) -> np.ndarray:
        rows, basis = device.put(training), device.put(terms[training])
        fit = device.put(np.linalg.pinv(terms[training]))
        own = gram[rows[:, None], rows]
        own /= total
        # (1 - basis fit) own (1 - basis fit)ᵀ, in one update.
        half = fit @ own
        half -= (half @ fit.T) @ basis.T / 2
        device.add_product(
            own, -device.xp.hstack([basis, half.T]), device.xp.vstack([half, basis.T])
        )
        vectors = leading_vectors(matrix, own, modes)
        weights = np.zeros((len(terms), vectors.shape[1]))
        weights[training] = device.get(vectors - fit.T @ (basis.T @ vectors))
        scores = device.get(device.put(weights.T) @ gram).T / total
        return scores - terms @ (device.get(fit) @ scores[training])

    def pcs(trainings: Sequence[np.ndarray], modes: int) -> Iterator[np.ndarray]:
        for group in in_groups(matrix, len(gram), lambda rows: of_fold(rows, modes), trainings):
            yield from group

    return pcs


def leading_vectors(matrix: Matrix, gram: Array, modes: int) -> Array:
    """The eigenvectors of a fold's Gram matrix, without those that are round-off."""
    device, floor = matrix.device, ROUND_OFF[np.finfo(matrix.dtype).bits]
    values, vectors = leading_eigenpairs(device, gram, modes, RESIDUAL, gaussian(len(gram), 0))
    return vectors[:, device.put(values > floor * values[0])]


def at_once(matrix: Matrix, size: int) -> int:
    """How many folds' eigenproblems of that size may be solved side by side."""
    fold_bytes = FOLD_COPIES * 8 * size**2
    return max(1, min(MOST_AT_ONCE, matrix.budget // BUDGET_PARTS // fold_bytes))


def in_groups(
    matrix: Matrix, size: int, solve: Callable[[np.ndarray], Any], trainings: Sequence[np.ndarray]
) -> Iterator[list[Any]]:
    """What `solve` returns for each fold, as many at a time as `at_once` allows."""

    def side_by_side(group: Sequence[np.ndarray]) -> list[Any]:
        def share(run: slice) -> list[Any]:
            return [solve(training) for training in group[run]]

        shares = matrix.device.in_shares(share, len(group), len(group) * 8 * size**2)
        return [found for own in shares for found in own]

    step = at_once(matrix, size)
    for start in range(0, len(trainings), step):
        yield side_by_side(trainings[start : start + step])


def from_refits(matrix: Matrix) -> HeldOutPcs:
    """From a fit of all steps and of the modes to the training times alone."""
    field, members = matrix.field, matrix.field.input_samples.members
    field = replace(field, steps=tuple(step.for_part_of_record() for step in field.steps))

    def of_fold(training: np.ndarray, modes: int) -> np.ndarray:
        # The fit reads the data itself, and needs the memory of the matrix's panels.
        matrix.release()
        times = np.unique(matrix.pipeline.sources(training) // members)
        fit = eof(at_times(field, times), modes)
        whole = fit.preparation.field_for(field, fit.space)
        scores = fitted_scores(whole, fit.preparation, fit.patterns, fit.gap_model).values
        return np.nan_to_num(scores[:, fit.variances > 0].astype(float))

    return lambda trainings, modes: (of_fold(training, modes) for training in trainings)
