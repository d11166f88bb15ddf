"""Dask input gives Dask output, and nothing is computed until that is."""

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

import gpupca
from gpupca.errors import InputError
from tests.engine.test_cluster import IN_THIS_PROCESS
from tests.engine.test_dask_input import COMPUTED, counted
from tests.helpers import climate, matrix_with

FIELD = climate(72)
MATRIX = matrix_with(0.7 ** np.arange(12), 200, 12) + 3


def unreadable(values, chunks):
    def fail(block):
        raise AssertionError("computed")

    return da.from_array(values, chunks).map_blocks(fail, meta=values[:0])


@pytest.mark.parametrize("steps", ["fitted", "own"])
@pytest.mark.parametrize("analysis", ["eof", "hilbert_eof"])
def test_project(analysis, steps):
    fit = getattr(gpupca, analysis)(gpupca.open_field(FIELD).anomalies().season("JJA"), 2)
    fit.project(FIELD.copy(data=unreadable(FIELD.values, 10)), steps)
    lazy = fit.project(FIELD.chunk(time=10), steps)
    assert dask.is_dask_collection(lazy)
    xr.testing.assert_allclose(lazy.compute(), fit.project(FIELD, steps), atol=1e-4)


def test_unsuited_values_are_refused_when_they_are_computed():
    lazy = gpupca.eof(FIELD, 2).project((FIELD - FIELD.mean("time")).chunk(time=10))
    with pytest.raises(InputError, match="anomalies already"):
        lazy.compute()


def test_reconstruct():
    eager, lazy = gpupca.eof(FIELD, 3), gpupca.eof(FIELD.chunk(time=10), 3)
    expected = eager.reconstruct()
    assert not dask.is_dask_collection(expected)
    for field in (lazy.reconstruct(), eager.reconstruct(pcs=eager.pcs.chunk())):
        assert dask.is_dask_collection(field)
        xr.testing.assert_allclose(field.compute(), expected, atol=1e-3)


def test_on_a_cluster():
    fit = gpupca.eof(FIELD, 3)
    COMPUTED.clear()
    with distributed.Client(n_workers=2, **IN_THIS_PROCESS):
        field = FIELD.copy(data=counted(FIELD.values, (12, -1, -1)))
        pcs = fit.project(gpupca.open_field(field))
        assert not COMPUTED
        np.testing.assert_allclose(pcs, fit.pcs, atol=1e-3)
        assert list(COMPUTED.values()) == [1] * 6
        pcs = fit.project(field.persist())
        np.testing.assert_allclose(fit.reconstruct(pcs=pcs), fit.reconstruct(), atol=1e-3)


@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD"])
def test_transform_and_back(name):
    pytest.importorskip("sklearn")
    model = getattr(gpupca, name)(3).fit(MATRIX)
    gappy = MATRIX.copy()
    gappy[:50], gappy[60, 2] = np.nan, np.nan
    expected = model.transform(gappy)
    restored = model.inverse_transform(expected)
    model.inverse_transform(model.transform(unreadable(MATRIX, 50)))
    scores = model.transform(da.from_array(gappy, (50, 5)))
    back = model.inverse_transform(scores)
    assert isinstance(model.fit_transform(da.from_array(MATRIX[::-1] ** 2, 50)), da.Array)
    np.testing.assert_allclose(scores.compute(), expected, atol=1e-9)
    np.testing.assert_allclose(back.compute(), restored, atol=1e-9)


def test_transform_of_sparse_chunks():
    pytest.importorskip("sklearn")
    model = gpupca.PCA(3, whiten=True).fit(MATRIX)
    chunks = da.from_array(scipy.sparse.csr_matrix(MATRIX), (50, -1), asarray=False)
    np.testing.assert_allclose(model.transform(chunks).compute(), model.transform(MATRIX), 1e-6)
