"""Matrices on disk, in Dask, on a GPU or known by their products give what an array gives."""

import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

import gpupca
from gpupca.errors import InputError
from gpupca.sources import sparse
from tests.helpers import matrix_with, planning_with


def counts(samples, cells, dtype="f4"):
    generator = np.random.default_rng(0)
    rates = np.exp(matrix_with([3.0, 2, 1.5, 1], samples, cells) * (samples * cells) ** 0.5 / 5)
    return generator.poisson(0.1 * rates).astype(dtype)


def write_x(root, matrix):
    """AnnData's layout, in an HDF5 file or a Zarr group."""
    root.create_group("obs")
    group = root.create_group("X")
    group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": list(matrix.shape)})
    for name in ("data", "indices", "indptr"):
        group[name] = getattr(matrix, name)


def h5ad(values, path, form=scipy.sparse.csr_array):
    with h5py.File(path := path / "cells.h5ad", "w") as file:
        write_x(file, form(values))
    return path


def dense_h5ad(values, path):
    with h5py.File(path := path / "cells.h5ad", "w") as file:
        file["X"] = values
    return path


def anndata_zarr(values, path):
    root = pytest.importorskip("zarr").open_group(path / "cells.zarr", mode="w")
    write_x(root, scipy.sparse.csr_array(values))
    return str(path / "cells.zarr")


def npy(values, path):
    np.save(path / "x.npy", values)
    return path / "x.npy"


def in_dask(chunks):
    return lambda values, _: da.from_array(scipy.sparse.csr_matrix(values), chunks, asarray=False)


KINDS = {
    "csr": lambda values, _: scipy.sparse.csr_matrix(values),
    "csc": lambda values, _: scipy.sparse.csc_array(values),
    "h5ad": h5ad,
    "h5ad by cells": lambda values, path: h5ad(values, path, scipy.sparse.csc_array),
    "dense h5ad": dense_h5ad,
    "anndata in zarr": anndata_zarr,
    "dask rows": in_dask((70, -1)),
    "dask columns": in_dask((-1, 70)),
    "dask tiles": in_dask((120, 100)),
    "npy": npy,
    "zarr": lambda values, _: pytest.importorskip("zarr").array(values, chunks=(100, 100)),
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sparse, "BLOCK_VALUES", 1000)


@contextmanager
def taking_less_than(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def singular_values(values, center=True):
    return np.linalg.svd(values - center * values.mean(axis=0, dtype=float), compute_uv=False)


@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD", "IncrementalPCA"])
@pytest.mark.parametrize("kind", KINDS)
def test_estimators(kind, name, small_blocks, tmp_path):
    pytest.importorskip("sklearn")
    values = counts(240, 90)
    matrix, model = KINDS[kind](values, tmp_path), getattr(gpupca, name)(3)
    scores = model.fit_transform(matrix)
    centred = name != "TruncatedSVD"
    np.testing.assert_allclose(model.singular_values_, singular_values(values, centred)[:3], 1e-5)
    expected = (values - centred * values.mean(axis=0)) @ model.components_.T
    np.testing.assert_allclose([scores, model.transform(matrix)], [expected] * 2, atol=2e-3)
    shares = expected.var(axis=0) / values.var(axis=0).sum()
    np.testing.assert_allclose(model.explained_variance_ratio_, shares, 1e-4)
    if centred:
        assert model.score(matrix) == pytest.approx(model.score(values))


@pytest.mark.parametrize("solver", ["auto", "exact", "randomized"])
@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
@pytest.mark.parametrize(("kind", "dtype"), [("csr", "f4"), ("csc", "f8"), ("h5ad", "i4")])
def test_sparse_on_either_device(kind, dtype, shape, solver, device, small_blocks, tmp_path):
    values = counts(*shape, dtype)
    u, s, vh = gpupca.svd(KINDS[kind](values, tmp_path), 4, center=True, solver=solver)
    np.testing.assert_allclose(s, singular_values(values)[:4], 5e-6)
    np.testing.assert_allclose((values - values.mean(axis=0)) @ vh.T, u * s, atol=1e-3 * s[0])


def test_sparse_products_run_on_the_gpu_though_it_cannot_hold_the_matrix(cupy, monkeypatch):
    sent, real = [], sparse.rows_of.__globals__["put"]

    def put(device, *arguments):
        sent.append(device.is_gpu)
        return real(device, *arguments)

    monkeypatch.setattr("gpupca.backend.sparse.put", put)
    monkeypatch.setattr("gpupca.engine.operators.sparse.CACHE_SHARE", 0)
    monkeypatch.setattr("gpupca.engine.operators.sparse.FEW_BYTES", 0)
    values = counts(400, 300)
    found = gpupca.svd(scipy.sparse.csr_array(values), 3)[1]
    np.testing.assert_allclose(found, singular_values(values, False)[:3], 5e-6)
    assert sum(sent) > 2


@pytest.mark.parametrize("kind", ["offset", "steep", "tiny"])
def test_sparse_float32_that_needs_double_precision(kind):
    values = counts(500, 200)
    if kind == "offset":
        values[:, :3] += 1e5
    values *= {"steep": 0.3 ** np.arange(200).clip(0, 8), "tiny": 1e-30}.get(kind, 1)
    found = gpupca.svd(scipy.sparse.csr_array(values), 6, center=True)[1]
    np.testing.assert_allclose(found, singular_values(values)[:6], 5e-6)


def test_sparse_input_is_neither_copied_nor_sorted():
    generator, rows = np.random.default_rng(0), 3000
    columns = (300 * generator.random(rows * 1000) ** 3).astype("i4")
    starts = np.arange(rows + 1, dtype="i4") * 1000
    matrix = scipy.sparse.csr_array((generator.random(len(columns), "f4"), columns.copy(), starts))
    with taking_less_than(matrix.data.nbytes), gpupca.options(threads=1, device="cpu"):
        found = gpupca.svd(matrix, 2, center=True)[1]
    assert (matrix.indices == columns).all()
    np.testing.assert_allclose(found, singular_values(matrix.toarray())[:2], 5e-6)


def test_an_h5ad_file_larger_than_the_budget(small_panels, tmp_path, monkeypatch):
    monkeypatch.setattr(sparse, "BLOCK_VALUES", 20_000)
    values = counts(8000, 200, float) + (np.arange(200) < 170)
    path = h5ad(values, tmp_path)
    budget = path.stat().st_size // 2
    with taking_less_than(budget), gpupca.options(memory=budget, threads=1, device="cpu"):
        found = gpupca.svd(path, 2, center=True)[1]
    np.testing.assert_allclose(found, singular_values(values)[:2], 5e-6)


def test_a_damaged_h5ad_file(tmp_path):
    with h5py.File(path := h5ad(counts(30, 20), tmp_path), "r+") as file:
        file["X/indices"][3] = 10**6
    with pytest.raises(InputError, match=r"cells\.h5ad.*corrupt"):
        gpupca.svd(path, 2)
    with pytest.raises(InputError, match=r"other\.h5ad"):
        gpupca.svd(tmp_path / "other.h5ad", 2)


def test_sparse_chunks_stay_on_their_workers(monkeypatch):
    from distributed import Client

    values = counts(500, 40, float)
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    monkeypatch.delattr(sparse._InDask, "read")
    with Client(n_workers=2, threads_per_worker=1, **local):
        found = gpupca.svd(in_dask((90, -1))(values, None).persist(), 3, center=True)[1]
    np.testing.assert_allclose(found, singular_values(values)[:3], 5e-6)


@pytest.mark.parametrize("shape", [(150_000, 40), (300, 20_000)])
def test_a_memory_map_of_bytes_is_not_converted_whole(shape, tmp_path):
    pytest.importorskip("sklearn")
    ramp = np.outer(np.arange(shape[0]) % 9, np.arange(shape[1]) % 5)
    values = (np.random.default_rng(0).integers(50, size=shape) + ramp).astype("u1")
    mapped, model = np.load(npy(values, tmp_path), mmap_mode="r"), gpupca.PCA(1)
    expected = model.fit(values.astype(float)).singular_values_
    gpupca.svd(da.ones((3, 3)), 1)  # Loading the engine takes memory too.
    streamed = planning_with(cache_limit=0, batch_bytes=1 << 20, panel_bytes=1 << 20)
    with streamed, gpupca.options(threads=1), taking_less_than(3 * values.size):
        model.fit_transform(mapped)
    np.testing.assert_allclose(model.singular_values_, expected, 5e-6)


@pytest.mark.parametrize("kind", ["map", "zarr"])
def test_eofs_leaves_an_array_on_disk(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("gpupca.analysis.plain.inputs.BATCH_VALUES", 1000)
    values = counts(40, 300, "i2")
    stored = np.load(npy(values, tmp_path), "r") if kind == "map" else KINDS[kind](values, None)
    solver = gpupca.compat.eofs.Eof(stored)
    assert isinstance(solver._solution.matrix, da.Array)
    np.testing.assert_allclose(solver.eigenvalues(3), singular_values(values)[:3] ** 2 / 39)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("shape", [(300, 400), (400, 9)])
def test_a_linear_operator_with_only_vector_products(shape, dtype, center):
    values = matrix_with(np.arange(1.0, min(shape) + 1) ** -1, *shape, dtype) + 0.01
    linear = LinearOperator(shape, values.__matmul__, values.conj().T.__matmul__, dtype=dtype)
    u, s, vh = gpupca.svd(linear, 5, center=center)
    centred = values - center * values.mean(axis=0)
    expected = np.linalg.svd(centred, compute_uv=False)
    assert u.dtype == dtype
    np.testing.assert_allclose(s, expected[:5], 5e-6)
    np.testing.assert_allclose(centred @ vh.conj().T, u * s, atol=1e-4)
    needed = np.searchsorted(np.cumsum(expected**2), 0.93 * (expected**2).sum()) + 1
    assert len(gpupca.svd(linear, 0.93, center=center)[1]) == needed


def test_bad_linear_operators():
    with pytest.raises(InputError, match="rmatvec"):
        gpupca.svd(LinearOperator((5, 5), np.cumsum, dtype=float), 2)
    with pytest.raises(InputError, match="NaN"):
        gpupca.svd(np.nan * LinearOperator((5, 5), np.copy, np.copy, dtype=float), 2)
    with pytest.raises(InputError, match="center"):
        gpupca.svd(np.eye(3), 2, center="no")


def test_the_first_svd_of_a_small_array_loads_no_labels():
    script = """
import sys, numpy, gpupca
for shape in (300, 200), (3000, 10), (5, 5):
    gpupca.svd(numpy.random.default_rng(0).random(shape), 4, center=True)
gpupca.svd([[1, 2], [3, 5]], 1), gpupca.svd(numpy.zeros((4, 4)), 1)
assert not {"xarray", "pandas", "dask"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
