"""Fields larger than the memory budget."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks import peers
from benchmarks.fields import Spec
from benchmarks.harness import Bench, Row
from benchmarks.peers import Work
from benchmarks.suites.engine import measure_limits

CASES = {
    "1.3GB-maps": (Spec(1250, 360, 720), "600MB"),
    "1.3GB-compressed-maps": (Spec(1250, 360, 720, True), "600MB"),
    "1.3GB-compressed-series": (Spec(1250, 360, 720, True, (1250, 12, 12)), "600MB"),
    "10GB-maps": (Spec(9650, 360, 720, daily=True), "1GB"),
    "10GB-compressed-maps": (Spec(9650, 360, 720, True, daily=True), "1GB"),
    "10GB-compressed-series": (Spec(9650, 360, 720, True, (9650, 6, 6), daily=True), "1GB"),
}
QUARTER = Spec(8000, 180, 360, daily=True)


def run(bench: Bench) -> None:
    if bench.device == "cuda":
        path = Spec(8000, 360, 720, daily=True).path(bench.folder)
        measure_limits(bench, path)
        bench.measure("8GB-on-a-5GB-card", "gpupca", streamed_to_gpu, path, "5GB", runs=2)
        return
    for case, (spec, memory) in CASES.items():
        if bench.wants(case):
            path = spec.path(bench.folder)
            rows = [
                bench.measure(
                    case,
                    f"gpupca in {budget or 'memory'}",
                    peers.ours,
                    path,
                    20,
                    "auto",
                    budget,
                    runs=runs,
                )
                for budget, runs in ((None, 2), (memory, 1))
            ]
            if all(row and "_eigenvalues" in row for row in rows):
                ratios = np.divide(*(row["_eigenvalues"] for row in rows))
                rows[1]["off_by"] = float(abs(ratios - 1).max())
    if bench.wants(case := "2GB-in-a-quarter"):
        path = QUARTER.path(bench.folder)
        bench.measure(case, "gpupca", peers.ours, path, 20, "auto", "518MB", runs=2)
        bench.measure(
            case, "Dask svd_compressed", peers.dask_compressed, path, 20, "cpu", False, runs=1
        )
        bench.measure(case, "IncrementalPCA", incremental, path, 20, runs=1)
        bench.measure(case, "xeofs on Dask", peers.xeofs_eof, path, 20, {"time": 200}, runs=1)
        peers.score(bench, case, path, 20)


def incremental(path: str, modes: int) -> Work:
    from sklearn.decomposition import IncrementalPCA

    def work() -> Row:
        model = IncrementalPCA(modes, copy=False)
        with h5py.File(path) as file:
            data = file["sst"]
            ocean = np.flatnonzero(~np.isnan(data[0]))
            weights = peers.weights_of(file)[ocean].astype(np.float32)
            for start in range(0, len(data), 100):
                maps = data[start : start + 100]
                model.partial_fit(maps.reshape(len(maps), -1).take(ocean, 1) * weights)
            return peers.found(model.singular_values_, len(data), passes=1, note="no PCs")

    return work


def streamed_to_gpu(path: str, card: str) -> Work:
    """Every pass reads the file again: neither the card nor the host may keep it."""
    import os

    from dask.utils import parse_bytes

    os.environ["CUPY_GPU_MEMORY_LIMIT"] = str(parse_bytes(card))
    import gpupca
    from gpupca.backend import resources
    from gpupca.engine.executors import executor

    gpupca.eof(
        np.random.default_rng(0).normal(size=(2000, 3000)).astype("f4"), 2, solver="randomized"
    )
    run, rates, budget = executor.Threads.run, [], resources.resident_bytes() + 2.2e9

    def timed(self: Any, *arguments: Any) -> Any:
        import time

        before, start = self.values_read, time.perf_counter()
        outputs = run(self, *arguments)
        rates.append(4 * (self.values_read - before) / (time.perf_counter() - start) / 1e9)
        return outputs

    executor.Threads.run = timed

    def work() -> Row:
        rates.clear()
        with gpupca.options(memory=budget):
            found = gpupca.eof(Path(path), 20, solver="randomized").run
        return {
            "passes": found.passes,
            "reads": found.reads,
            "GB/s_a_pass": float(np.median(rates)),
        }

    return work
