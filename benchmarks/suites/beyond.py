"""Fields larger than the memory budget."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.fields import Spec
from benchmarks.harness import Bench
from benchmarks.machine import THREADS
from benchmarks.suites.engine import measure_limits
from gpupca.bench import loader, peers
from gpupca.bench.timing import Row, Work

MODES = 20
TEXTURES = {"smooth": "", "turbulent": "turbulent", "rain": "rain"}
STEPS = ["--anomalies", "month", "--detrend"]
WAYS = {
    "900MB": ["--memory", "900MB"],
    "900MB, anomalies and trend": ["--memory", "900MB", *STEPS],
    "900MB, scratch": ["--memory", "900MB", "--scratch", tempfile.gettempdir()],
    "in memory": [],
}
TENFOLD_WAYS = {"1GB": ["--memory", "1GB"], "1GB, anomalies and trend": ["--memory", "1GB", *STEPS]}
QUARTER, SLOW_STORAGE = Spec(8000, 180, 360, daily=True), 500e6
BATCH_MAPS = 100
"""What a peer that streams takes at once: 26 MB of the field QUARTER."""


def run(bench: Bench) -> None:
    if bench.device == "cuda":
        path = Spec(8000, 360, 720, daily=True).path(bench.folder)
        measure_limits(bench, path)
        for solver in ("randomized", "exact"):
            bench.measure("8GB-on-2.7GB-of-a-card", solver, on_small_card, path, solver, runs=2)
        return
    for name, texture in TEXTURES.items():
        if bench.wants(case := f"3.6GB-compressed-{name}"):
            path = Spec(3500, 360, 720, True, texture=texture).path(bench.folder)
            bench.cache_only(path)
            bench.measure(case, "inflating", inflating, path)
            for way in WAYS:
                runs = bench.repeats if way == "900MB" else 1
                bench.measure(case, way, command, path, WAYS[way], runs=runs)
            _compare_with_memory(bench, case)
    for name, texture in TEXTURES.items():
        if bench.wants(case := f"10GB-compressed-{name}"):
            path = Spec(9650, 360, 720, True, daily=True, texture=texture).path(bench.folder)
            bench.cache_only(path)
            for way, options in TENFOLD_WAYS.items():
                bench.measure(case, way, command, path, options, runs=1)
    if bench.wants(case := "2GB-in-a-quarter-at-500MB/s"):
        path = QUARTER.path(bench.folder)
        task = bench.task(path)
        slow: dict[str, Any] = {"runs": 1, "storage": (path, SLOW_STORAGE)}
        bench.measure(case, "gpupca", peers.ours, task, MODES, "auto", "518MB", **slow)
        dask = peers.dask_compressed, task, MODES, "cpu", False
        bench.measure(case, "Dask svd_compressed", *dask, **slow)
        bench.measure(case, "IncrementalPCA", incremental, task, MODES, **slow)
        bench.measure(case, "xeofs on Dask", xeofs_on_dask, path, MODES, **slow)
        bench.score(case, path, MODES)


def _compare_with_memory(bench: Bench, case: str) -> None:
    rows = {row["contender"]: row for row in bench.rows if row["case"] == case}
    expected = rows.get("in memory", {}).get("_eigenvalues")
    for way in ("900MB", "900MB, scratch"):
        if expected and "_eigenvalues" in rows.get(way, {}):
            rows[way]["off_by"] = float(
                abs(np.divide(rows[way]["_eigenvalues"], expected) - 1).max()
            )


def inflating(path: str) -> Work:
    """Every chunk read and inflated once on all cores, and thrown away."""
    import deflate

    with h5py.File(path) as file:
        chunks: list[Any] = []
        file["sst"].id.chunk_iter(chunks.append)
        size = 4 * int(np.prod(file["sst"].chunks))
    descriptor = os.open(path, os.O_RDONLY)

    def inflate(chunk: Any) -> None:
        deflate.zlib_decompress(os.pread(descriptor, chunk.size, chunk.byte_offset), size)

    def work() -> Row:
        list(ThreadPoolExecutor(THREADS).map(inflate, chunks))
        return {}

    return work


def command(path: str, options: list[str]) -> Work:
    """The whole of `gpupca eof`, from starting Python to the saved file."""
    words = ["eof", path, "--modes", str(MODES), "-o", f"{path}.out", "--json", "-q", *options]

    def work() -> Row:
        process = subprocess.Popen([sys.executable, "-m", "gpupca", *words], stdout=subprocess.PIPE)
        summary = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
        Path(f"{path}.out").unlink()
        costs = {name: summary[name] for name in ("reads", "passes")}
        return {"_eigenvalues": summary["eigenvalues"], "peak_MB": round(peak / 1e6), **costs}

    return work


def incremental(path: str, modes: int) -> Work:
    from sklearn.decomposition import IncrementalPCA

    task = loader.prepared(path)

    def work() -> Row:
        model, factors = IncrementalPCA(modes, copy=False), loader.factors(task)
        batches = loader.slabs(task, BATCH_MAPS * len(task.complete))
        for slab, stored in loader.read_all(task, batches):
            model.partial_fit(loader.as_maps(task, slab, stored).take(task.columns, 1) * factors)
        return peers.found(model.singular_values_, task.shape[0], passes=1, note="no PCs")

    return work


def xeofs_on_dask(path: str, modes: int) -> Work:
    import xarray as xr
    import xeofs

    def work() -> Row:
        with xr.open_dataset(path, chunks={"time": 2 * BATCH_MAPS}) as dataset:
            model = xeofs.single.EOF(modes, use_coslat=True, random_state=0)
            model.fit(dataset.sst, "time").components().load()
            return {"_eigenvalues": model.explained_variance().values.tolist()}

    return work


def on_small_card(path: str, solver: str) -> Work:
    """The host may keep nothing. The rate is that of the passes that read the file."""
    from dataclasses import replace

    import gpupca
    from gpupca.engine.executors.executor import Threads
    from gpupca.engine.planning.capacity import adjusting

    run, rates = Threads.run, []

    def timed(self: Any, *arguments: Any) -> Any:
        before, start = self.values_read, time.perf_counter()
        outputs = run(self, *arguments)
        rates.append(4 * (self.values_read - before) / (time.perf_counter() - start) / 1e9)
        return outputs

    Threads.run = timed

    def work() -> Row:
        rates.clear()
        with adjusting(lambda own: replace(own, gpu_bytes=int(2.7e9), host_cache_limit=0)):
            found = gpupca.eof(path, MODES, solver=solver).run
        return {"passes": found.passes, "reads": found.reads, "GB/s_a_read": max(rates)}

    return work
