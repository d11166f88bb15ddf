"""The machine's limits: how fast it reads, copies, inflates and multiplies."""

import os
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

THREADS = len(os.sched_getaffinity(0))


def describe(device: str) -> str:
    from gpupca.bench.machine import processor

    text = processor()
    if device == "cuda":
        import cupy

        text = f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()} with {text}"
    return text


def best(work: Callable[[], Any], runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def limits(path: str, device: str) -> Callable[[], dict[str, float]]:
    """A contender that reports rates, with all cores: GB/s and GFLOP/s. `path` is a large file."""
    import deflate

    pool, generator = ThreadPoolExecutor(THREADS), np.random.default_rng(0)
    size, step = min(Path(path).stat().st_size, 8 << 30), 4 << 20

    def on_all(work: Callable[[int], Any]) -> float:
        return best(lambda: list(pool.map(work, range(THREADS))))

    def read(lane: int) -> None:
        buffer = bytearray(step)
        with Path(path).open("rb", buffering=0) as file:
            for offset in range(lane * step, size, THREADS * step):
                os.preadv(file.fileno(), [buffer], offset)

    def measure() -> dict[str, float]:
        source = np.ones((THREADS, 1 << 27), np.uint8)
        target = source.copy()
        noisy = (288 + generator.standard_normal(1 << 18, np.float32)).view(np.uint8)
        noisy.view(np.float32)[np.sin(np.arange(1 << 18) / 30) > 0.7] = np.nan
        packed = zlib.compress(noisy.reshape(-1, 4).T.tobytes(), 1)
        square = generator.standard_normal((4096, 4096), np.float32)

        def inflate(lane: int) -> None:
            for _ in range(100):
                deflate.zlib_decompress(packed, noisy.size)

        rates = {
            "read_GB/s": size / on_all(read) / 1e9,
            "copy_GB/s": source.size / on_all(lambda i: np.copyto(target[i], source[i])) / 1e9,
            "inflate_GB/s": 100 * THREADS * noisy.size / on_all(inflate) / 1e9,
            "GFLOP/s": 2 * 4096**3 / best(lambda: square @ square) / 1e9,
        }
        return rates | (_gpu_limits() if device == "cuda" else {})

    return measure


def _gpu_limits() -> dict[str, float]:
    import cupy
    import cupyx

    def timed(work: Callable[[], Any]) -> float:
        return best(lambda: (work(), cupy.cuda.Device().synchronize()))

    pinned, source = cupyx.zeros_pinned(1 << 29, np.uint8), cupy.ones(1 << 29, np.uint8)
    target, square = source.copy(), cupy.random.standard_normal((8192, 8192), np.float32)
    return {
        "to_GPU_GB/s": pinned.size / timed(lambda: target.set(pinned)) / 1e9,
        "GPU_memory_GB/s": 2 * source.size / timed(lambda: cupy.copyto(target, source)) / 1e9,
        "GFLOP/s": 2 * 8192**3 / timed(lambda: square @ square) / 1e9,
    }
