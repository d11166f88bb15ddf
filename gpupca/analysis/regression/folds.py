"""The PCs of every sample, from a PCA that has seen only some of them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpupca.analysis.eof import eof
from gpupca.analysis.revisit import at_times
from gpupca.engine import products
from gpupca.engine.matrix import Matrix
from gpupca.engine.planning.pricing import sample_gram
from gpupca.field.steps import removed_terms
from gpupca.results.projection import fitted_scores
from gpupca.solvers.lanczos import gaussian, leading_eigenpairs

HeldOutPcs = Callable[[np.ndarray, int], np.ndarray]
"""(training rows, modes) -> samples x at most that many modes, in any scale."""
MOST_SAMPLES_FOR_GRAM = 10_000


def from_gram(matrix: Matrix) -> HeldOutPcs | None:
    """From one pass: the samples' inner products hold the PCA of any subset of them.

    The mean, climatology and trend are linear in time, so they too are fitted again on the subset.
    None where that is not exact (a scale or gaps fitted on the data), or is the slower way.
    """
    field, (samples, cells) = matrix.field, matrix.field.shape
    if field.scales_cells or (field.balance and len(field.sources) > 1):
        return None
    if samples > min(MOST_SAMPLES_FOR_GRAM, max(1000, cells)):
        return None

    price = sample_gram(columns=1, passes=3, copies=5)
    if matrix.cheapest(price) is None:
        return None
    matrix.adopt(price)
    gram = products.sample_gram(matrix, matrix.dtype)
    if matrix.has_gaps:
        return None
    gram /= matrix.squared_norm() or 1
    device, terms = matrix.device, removed_terms(field.steps, field.samples)
    floor = 1e-6 if matrix.dtype == np.float32 else 1e-13

    def pcs(training: np.ndarray, modes: int) -> np.ndarray:
        rows, basis = device.put(training), device.put(terms)
        fit = device.put(np.linalg.pinv(terms[training]))
        overlaps = gram[:, rows]
        overlaps -= basis @ (fit @ overlaps[rows])
        overlaps -= (overlaps @ fit.T) @ basis[rows].T
        start = gaussian(len(training), 0)
        values, vectors = leading_eigenpairs(device, overlaps[rows], modes, 1e-6, start)
        return device.get(overlaps @ vectors)[:, values > floor * values[0]]

    return pcs


def from_refits(matrix: Matrix) -> HeldOutPcs:
    """From a fit of all steps and of the modes to the training times alone."""
    field, members = matrix.field, matrix.field.input_samples.members
    field = replace(field, steps=tuple(step.for_part_of_record() for step in field.steps))

    def pcs(training: np.ndarray, modes: int) -> np.ndarray:
        times = np.unique(matrix.pipeline.sources(training) // members)
        fit = eof(at_times(field, times), modes)
        whole = fit.preparation.field_for(field, fit.space)
        scores = fitted_scores(whole, fit.preparation, fit.patterns, fit.gap_model).values
        return np.nan_to_num(scores[:, fit.variances > 0].astype(float))

    return pcs
