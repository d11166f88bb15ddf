"""Every solver on every kind of operator, against a float64 SVD of the matrix it stands for."""

from contextlib import ExitStack

import numpy as np
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse.linalg import aslinearoperator

import gpupca
from gpupca.analysis.relatives.delays import Delays
from gpupca.backend import CPU
from gpupca.engine.derived.filtered import Filtered
from gpupca.engine.derived.trajectory import Trajectory
from gpupca.engine.filled import filled
from gpupca.engine.matrix import open_matrix
from gpupca.engine.operators.arrays import DenseOperator, ProductOperator
from gpupca.engine.operators.panels import PanelOperator
from gpupca.engine.operators.sparse import Blocks, SparseOperator
from gpupca.solvers import auto
from gpupca.solvers.problem import Gaps, Problem
from gpupca.sources.sparse import sparse_rows
from tests.helpers import matrix_with

LAGS, MODES = 3, 4


def opened(values, stack):
    return stack.enter_context(
        open_matrix(gpupca.open_field(values), center=False, complete_for=None)
    )


def panels(values, stack):
    return PanelOperator(opened(values, stack)), values


def dense(values, stack):
    return DenseOperator(values), values


def sparse(values, stack, form=scipy.sparse.csr_array):
    values = np.where(abs(values) > np.median(abs(values)), values, 0).astype(float)
    mean = values.mean(axis=0)
    squares = ((values - mean) ** 2).sum()
    blocks = Blocks(sparse_rows(form(values)), values.dtype, CPU, 1 << 30)
    return SparseOperator(blocks, mean, squares), values - mean


def sparse_by_cells(values, stack):
    return sparse(values, stack, scipy.sparse.csc_array)


def products(values, stack):
    operator = ProductOperator(aslinearoperator(values), True, 1 << 30, exact_norm=True)
    return operator, values - values.mean(axis=0, dtype=float)


def gap_filled(values, stack):
    generator, size = np.random.default_rng(1), float(abs(values).mean()) ** 0.5
    by_sample, by_cell = (size * generator.normal(size=(length, 2)) for length in values.shape)
    gaps = generator.random(values.shape) < 0.2
    complete = np.where(gaps, by_sample @ by_cell.T, values)
    matrix = opened(np.where(gaps, np.nan, values).astype(values.dtype), stack)
    matrix.surveyed()
    return PanelOperator(filled(matrix, by_sample, by_cell, None, (complete**2).sum())), complete


def with_lags(values):
    return sliding_window_view(values, LAGS, axis=0).reshape(len(values) - LAGS + 1, -1)


def lagged(values, stack):
    matrix = opened(values, stack)
    return Filtered(matrix, Delays(matrix, LAGS, 1, centred=False), lambda: None), with_lags(values)


def trajectory(values, stack):
    return Trajectory(opened(values[:, :20], stack), LAGS, lambda: None), with_lags(values[:, :20])


@pytest.mark.parametrize("size", [1, 1e-24, 1e24])
@pytest.mark.parametrize("shape", [(60, 200), (200, 60)], ids=["wide", "tall"])
@pytest.mark.parametrize("solver", ["exact", "randomized", "auto"])
@pytest.mark.parametrize(
    "kind", [panels, dense, sparse, sparse_by_cells, products, gap_filled, lagged, trajectory]
)
def test_table(kind, solver, shape, size, small_panels):
    values = (size * matrix_with(np.arange(1, 61) ** -0.9, *shape)).astype("f4")
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        operator, matrix = kind(values, stack)
        found = auto.solve(operator, Problem(MODES), solver)
        by_sample, by_cell = map(operator.device.get, (found.by_sample, found.by_cell))
        squared_norm = operator.squared_norm()
    matrix = matrix.astype(float) / size
    singular = np.linalg.svd(matrix, compute_uv=False)
    np.testing.assert_allclose((found.singular / size) ** 2, singular[:MODES] ** 2, 1e-5)
    np.testing.assert_allclose(matrix @ by_cell.T, by_sample.T * singular[:MODES], atol=1e-5)
    np.testing.assert_allclose(by_cell @ by_cell.T, np.eye(MODES), atol=1e-4)
    assert squared_norm / size**2 == pytest.approx((singular**2).sum(), 1e-5)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_gaps_are_an_outcome_of_the_first_pass(solver, split):
    values = matrix_with(np.arange(1, 61) ** -0.9, 60, 200)
    values[3, 5] = np.nan
    with ExitStack() as stack:
        matrix = opened(values, stack)
        assert isinstance(auto.solve(PanelOperator(matrix), Problem(MODES), solver), Gaps)
    assert matrix.usage.passes == 1
