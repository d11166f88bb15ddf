"""Tree rings: speed against dplPy."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Bench

COUNTERPARTS = {
    "pca": ("sfrcs", {"plot": False, "verbose": False}),
    "spline": ("detrend", {"fit": "Spline"}),
    "negexp": ("detrend", {"fit": "ModNegExp"}),
    "rcs": ("rcs", {"fit": "Spline", "plot": False}),
}
"""dplPy has no PCA: its signal-free regional curve is the nearest method."""


def run(bench: Bench) -> None:
    path = _site(bench.folder)
    bench.measure("read", "gpupca", ours, path, None, False, runs=5)
    bench.measure("read", "dplPy", theirs, path, None, False, runs=5)
    for method in COUNTERPARTS:
        for case, chronology in ((f"{method}-indices", False), (f"{method}-chronology", True)):
            runs = 20 if method == "rcs" else 0
            bench.measure(case, "gpupca", ours, path, method, chronology, runs=runs)
            bench.measure(case, "dplPy", theirs, path, method, chronology, runs=runs)
    bench.measure("file-to-chronology", "gpupca", whole_job, path)


def ours(path: str, method: str | None, chronology: bool) -> Callable[[], Any]:
    from gpupca import rings

    widths = rings.read(path)

    def work() -> dict[str, Any]:
        if method is None:
            return {"site": Path(path).name, "rings": int(rings.read(path).count().sum())}
        result = rings.detrend(widths, method)
        return {"years": len(result.chronology if chronology else result.indices)}

    return work


def theirs(path: str, method: str | None, chronology: bool) -> Callable[[], Any]:
    import dplpy

    warnings.simplefilter("ignore")
    widths = dplpy.readers(path, verbose=False)

    def work() -> dict[str, Any]:
        if method is None:
            return {"rings": int(dplpy.readers(path, verbose=False).count().sum())}
        function, settings = COUNTERPARTS[method]
        indices = getattr(dplpy, function)(widths, **settings)
        return {"years": len(dplpy.chron(indices, plot=False) if chronology else indices)}

    return work


def whole_job(path: str) -> Callable[[], Any]:
    from gpupca import rings

    return lambda: {"years": len(rings.detrend(rings.read(path)).chronology)}


def _site(folder: Path) -> Path:
    """The data bank's ca667 if GPUPCA_REAL_DATA has it, and else a made-up site of its size."""
    from gpupca import rings

    real = Path(os.environ.get("GPUPCA_REAL_DATA", folder), "rings", "ca667.rwl")
    if real.exists():
        return real
    random, years = np.random.default_rng(0), 4655
    climate, widths = random.lognormal(0, 0.25, years), np.full((years, 311), np.nan)
    for column, place in zip(widths.T, np.linspace(0, 1, 311), strict=True):
        age = np.arange(random.integers(150, 770))
        own = int(place * (years - len(age))) + age
        growth = random.lognormal(0, 0.3) * (0.4 + np.exp(-age / 80))
        column[own] = growth * climate[own] * random.lognormal(0, 0.25, len(age))
    frame = pd.DataFrame(widths, np.arange(years) - 2649).add_prefix("S")
    rings.write(frame, folder / "long.rwl")
    return folder / "long.rwl"
