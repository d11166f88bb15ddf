"""Dask input on the workers of a cluster."""

import os
from collections import Counter

import dask.array as da
import distributed
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

import gpupca
from gpupca.engine.executors import chunks, cluster
from tests.engine.test_cluster import IN_THIS_PROCESS
from tests.helpers import assert_contract, climate, coslat, matrix_with, oracle, planning_with

FIELD = climate(96, 12, 16)
WEIGHTED = FIELD * coslat(FIELD)
TALL = matrix_with(0.8 ** np.arange(20), 4000, 20) + 5
COMPUTED, FETCHED = Counter(), []


@pytest.fixture(scope="module")
def workers():
    with distributed.LocalCluster(n_workers=2, **IN_THIS_PROCESS) as own:
        yield own


@pytest.fixture
def client(workers, monkeypatch):
    fetch = chunks.HeldReader._fetch

    def noting(self, key, index):
        FETCHED.append(key)
        return fetch(self, key, index)

    monkeypatch.setattr(chunks.HeldReader, "_fetch", noting)
    COMPUTED.clear()
    FETCHED.clear()
    with distributed.Client(workers) as own:
        yield own


def counting(block, block_id=None):
    """Fails anywhere but on a worker."""
    distributed.get_worker()
    COMPUTED[block_id] += 1
    return block


def counted(values, shape):
    return da.from_array(values, shape).map_blocks(counting, meta=values[:0])


@pytest.mark.parametrize("shape", [(8, -1, -1), (-1, 4, 4), (40, 5, -1)], ids=str)
def test_each_chunk_is_computed_once_on_a_worker(client, split, shape):
    lazy = FIELD.copy(data=counted(FIELD.values, shape))
    result = gpupca.eof(lazy, 3)
    assert_contract(result, WEIGHTED)
    assert "2 workers" in result.run.device
    assert len(COMPUTED) == lazy.data.npartitions and set(COMPUTED.values()) == {1}


def test_only_selected_chunks_are_computed_and_none_is_left_behind(client):
    lazy = FIELD.copy(data=counted(FIELD.values, (12, -1, -1)))
    field = gpupca.open_field(lazy).select(time=("1982", "1984"))
    assert_contract(gpupca.eof(field, 2), WEIGHTED[24:60])
    assert sorted(COMPUTED) == [(2, 0, 0), (3, 0, 0), (4, 0, 0)]
    client.nthreads()  # The client releases futures in its own thread, before this call.
    assert not client.futures


def test_chunks_that_share_work_and_steps_that_make_new_cells(client):
    lazy = FIELD.copy(data=counted(FIELD.values, (6, -1, -1)))
    there, here = (
        gpupca.eof(gpupca.open_field(data - data.mean("time")).mean("lon").detrend(), 2)
        for data in (lazy, FIELD)
    )
    np.testing.assert_allclose(there.variances, here.variances, rtol=1e-4)
    assert "workers" in there.run.device and set(COMPUTED.values()) == {1}


@pytest.mark.parametrize("kind", ["dense", "sliced", "sparse", "wide"])
def test_persisted_chunks_are_used_where_they_lie(client, kind):
    values = TALL.T if kind == "wide" else TALL
    array = da.from_array(values, (-1, 500) if kind == "wide" else (500, -1)) * 1
    if kind == "sparse":
        array = array.map_blocks(scipy.sparse.csr_array, meta=scipy.sparse.csr_array((0, 0)))
    array = array.persist()
    distributed.wait(array)
    before = client.who_has(distributed.futures_of(array))
    rows = slice(700, 3900) if kind == "sliced" else slice(None)
    assert_contract(gpupca.eof(array[rows], 3), values[rows])
    assert not FETCHED and client.who_has(distributed.futures_of(array)) == before


def test_chunks_on_gpus(client, cupy):
    array = da.from_array(TALL, (500, 8)).map_blocks(cupy.asarray, meta=TALL[:0]).persist()
    assert_contract(gpupca.eof(array, 3), TALL)


def test_a_worker_fetches_the_pieces_that_whole_series_need(client):
    lazy = (FIELD.chunk(time=12) * 1).persist()
    with planning_with(prefers_cells_split=True):
        assert_contract(gpupca.eof(lazy, 3), WEIGHTED)


def test_chunks_without_room_are_computed_as_they_are_read(client, monkeypatch):
    monkeypatch.setattr(chunks, "HELD_PARTS", 1e12)
    array = da.random.default_rng(0).normal(size=(4000, 20), chunks=(500, -1)) * np.arange(20)
    assert_contract(gpupca.eof(array, 3), array.compute())


def test_files_opened_by_xarray_are_read_by_the_workers(client, tmp_path, monkeypatch):
    for number in range(4):
        FIELD[24 * number : 24 * (number + 1)].to_netcdf(tmp_path / f"{number}.nc")
    monkeypatch.delattr(chunks.HeldChunks, "_submit")
    with xr.open_mfdataset(str(tmp_path / "*.nc")) as opened:
        result = gpupca.eof(opened.sst, 3)
    assert "workers" in result.run.device
    assert_contract(result, WEIGHTED)


def test_a_graph_that_cannot_be_sent_runs_here(client, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        result = gpupca.eof(da.from_array(file.create_dataset("x", data=TALL), 500), 2)
    assert "workers" not in result.run.device
    assert_contract(result, TALL)


def test_an_error_in_the_graph_is_the_users_own(client):
    def failing(block):
        raise ZeroDivisionError(os.getpid())

    with pytest.raises(ZeroDivisionError):
        gpupca.eof(da.from_array(TALL, 500).map_blocks(failing, meta=TALL[:0]), 2)


def test_lost_chunks_are_computed_again(monkeypatch):
    run = cluster.Cluster.run
    with distributed.LocalCluster(n_workers=2, **IN_THIS_PROCESS) as own, own.get_client():

        def losing_one(self, task, known, tick):
            if task.number == 2:
                own.sync(own.workers[0].close)
            return run(self, task, known, tick)

        monkeypatch.setattr(cluster.Cluster, "run", losing_one)
        result = gpupca.eof(counted(TALL, (500, -1)), 3)
    np.testing.assert_allclose(result.variances, oracle(TALL)[0][:3], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_pca_of_a_tall_array_takes_one_look_at_each_chunk(client, monkeypatch, dtype):
    pytest.importorskip("sklearn")
    values = (TALL + np.linspace(1000, 1000.1, 4000)[:, None]).astype(dtype)
    monkeypatch.delattr(cluster, "Cluster")
    model = gpupca.PCA(4).fit(counted(values, ((1, 0, 999, *[250] * 12), -1)))
    np.testing.assert_allclose(model.explained_variance_, oracle(values)[0][:4], rtol=1e-6)
    np.testing.assert_allclose(model.mean_, values.mean(axis=0, dtype=float), rtol=1e-7)
    assert set(COMPUTED.values()) == {1}


def test_pca_of_a_tall_array_with_an_empty_column(client):
    pytest.importorskip("sklearn")
    values = np.ma.masked_array(TALL, np.broadcast_to(np.arange(20) == 3, TALL.shape))
    model = gpupca.PCA(4).fit(da.from_array(values, (500, -1), asarray=False))
    expected = oracle(values.filled(np.nan))[0][:4]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-5)


def long_matrix(shape, dtype, mean=20_000):
    """Too large for a Gram matrix to pay. By default its mean dwarfs it."""
    values = 300 * matrix_with(0.7 ** np.arange(12), *shape, np.result_type(dtype, float))
    return (values + mean * (1 + np.arange(shape[1]) % 7 / 1e4)).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "cut", "dtype", "center"),
    [
        ((900, 700), ((1, 0, 299, 200, 200, 200), -1), "f4", True),
        ((700, 900), (-1, (1, 0, 299, 200, 200, 200)), "f4", True),
        ((600, 800), (-1, 300), "c16", True),
        ((800, 600), (300, -1), "c16", True),
        ((900, 700), (400, -1), "i4", False),
    ],
)
def test_persisted_chunks_are_multiplied_without_a_copy(
    client, monkeypatch, shape, cut, dtype, center
):
    values = long_matrix(shape, dtype)
    monkeypatch.delattr(cluster, "Cluster")
    lazy = counted(values, cut).persist()
    left, singular, right = gpupca.svd(lazy, 3, center=center, solver="randomized")
    exact = values.astype(np.result_type(dtype, float))
    exact -= center * exact.mean(axis=0)
    np.testing.assert_allclose(singular, np.linalg.svd(exact, compute_uv=False)[:3], rtol=5e-6)
    np.testing.assert_allclose(exact @ right.conj().T / singular, left, atol=1e-5)
    assert set(COMPUTED.values()) == {1}


@pytest.mark.parametrize("mean", [2, 20_000])
@pytest.mark.parametrize("shape", [(900, 700), (700, 900)])
def test_pca_of_persisted_chunks(client, monkeypatch, shape, mean):
    pytest.importorskip("sklearn")
    values = long_matrix(shape, "f4", mean)
    monkeypatch.delattr(cluster, "Cluster")
    model = gpupca.PCA(2).fit(client.persist(da.from_array(values, (700, 700))))
    variances = oracle(values)[0]
    np.testing.assert_allclose(model.explained_variance_, variances[:2], rtol=1e-5)
    total = values.var(axis=0, ddof=1, dtype=float).sum()
    np.testing.assert_allclose(model.explained_variance_ratio_, variances[:2] / total, rtol=1e-5)
    np.testing.assert_allclose(model.mean_, values.mean(axis=0, dtype=float), rtol=1e-7)


def test_persisted_chunks_with_an_empty_column_go_to_the_engine(client):
    values = long_matrix((900, 700), "f4")
    masked = np.ma.masked_array(values, np.broadcast_to(np.arange(700) == 3, values.shape))
    lazy = da.from_array(masked, (300, -1), asarray=False).persist()
    singular = gpupca.svd(lazy, 2, center=True)[1]
    np.testing.assert_allclose(singular**2 / 899, oracle(masked.filled(np.nan))[0][:2], rtol=1e-5)
