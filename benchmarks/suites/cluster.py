"""Dask arrays and files on two worker processes, against dask-ml's PCA."""

import os
from typing import Any

import numpy as np

from benchmarks.fields import Spec
from benchmarks.harness import Bench
from gpupca.bench.processes import THREAD_SETTINGS
from gpupca.bench.timing import Row, Work

MODES = 10
ARRAYS = {
    "tall": ((1_000_000, 100), (50_000, -1)),
    "square": ((20_000, 4000), (1000, -1)),
    "wide": ((1000, 100_000), (-1, 5000)),
}
"""Of float32: the shape, and the chunks."""
FILES = {
    "maps": Spec(2000, 180, 360, daily=True),
    "series": Spec(500, 360, 720, True, (500, 12, 12)),
}
DASK_ML: dict[str, dict[str, Any]] = {
    "dask-ml": {},
    "dask-ml, 4 power iterations": {"svd_solver": "randomized", "iterated_power": 4},
}
"""Its defaults, and settings that reach three or four digits."""
PRIVATE: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


def run(bench: Bench) -> None:
    for case in ARRAYS:
        for name in ("gpupca", *DASK_ML):
            bench.measure(f"persisted-{case}", name, fit, name, case, runs=2)
    for chunks, spec in FILES.items():
        if bench.wants(case := f"traffic-{chunks}"):
            path = spec.path(bench.folder)
            for workers in (2, 4):
                bench.measure(case, f"{workers} workers", traffic, path, workers, runs=1)


def local_client(workers: int) -> Any:
    import distributed

    # Dask then gives each worker one BLAS thread. With more, they would fight over the cores.
    for name in THREAD_SETTINGS:
        os.environ.pop(name, None)
    return distributed.Client(n_workers=workers, threads_per_worker=1, **PRIVATE)


def known_array(shape: tuple[int, int], chunks: tuple[int, int]) -> tuple[Any, np.ndarray]:
    """A Dask array with a mean, and its leading variances, which are known without an SVD."""
    import dask.array as da

    generator, rank = np.random.default_rng(0), min(*shape, 100)
    left, right = (generator.standard_normal((length, rank), "f4") for length in shape)
    left *= np.arange(1, rank + 1, dtype="f4") ** -0.6
    scatters = np.cov(left, rowvar=False), right.T.astype(float) @ right
    variances = np.sort(np.linalg.eigvals(scatters[0] @ scatters[1]).real)[::-1]
    rows, columns = da.from_array(left, (chunks[0], -1)), da.from_array(right, (chunks[1], -1))
    return rows @ columns.T + np.float32(5), variances[:MODES]


def fit(name: str, case: str) -> Work:
    import distributed

    if name == "gpupca":
        from gpupca import PCA
    else:
        from dask_ml.decomposition import PCA

    client = local_client(2)
    array, variances = known_array(*ARRAYS[case])
    array = client.persist(array)
    distributed.wait(array)

    def work() -> Row:
        with client.as_current():
            model = PCA(MODES, random_state=0, **DASK_ML.get(name, {}))
            found = model.fit(array).explained_variance_
        return {"error": float(abs(found / variances - 1).max())}

    return work


def traffic(path: str, workers: int) -> Work:
    """Counts every byte on the loopback interface: scheduler, client and workers."""
    import psutil

    from gpupca import eof

    client = local_client(workers)
    eof(path, 1)

    def work() -> Row:
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        with client.as_current():
            run = eof(path, 20).run
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
        return {"passes": run.passes, "reads": run.reads, "MB_a_pass": sent / run.passes / 1e6}

    return work
