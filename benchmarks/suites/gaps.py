"""Gap filling: time, and the error at hidden points, with the rank chosen by each tool.

Set GPUPCA_REAL_DATA to add clouds on real fields.
"""

import contextlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.fields import Spec
from benchmarks.harness import Bench
from gpupca.bench.timing import Row, Work

REAL = {
    "alboran": ("alboranSST_small.nc", "SST"),
    "cobe": ("cobe_sst.mon.mean.nc", "sst"),
    "ostia": ("ostia_monthly.nc", "surface_temperature"),
}


def run(bench: Bench) -> None:
    if bench.device == "cuda":
        for device in ("cuda", "cpu"):
            bench.measure("4GB-rank-10", f"gpupca on {device}", large, bench.folder, device, runs=2)
        return
    for job in ("complete", "eof", "eof with few gaps", "fill"):
        bench.measure("800x180000", job, long_field, job, runs=1 if job == "fill" else 2)
    cases = {f"synthetic-{cover}%": (None, cover) for cover in (20, 40, 70, 90)}
    if "GPUPCA_REAL_DATA" in os.environ:
        cases |= {name: (source, 40) for name, source in REAL.items()}
    for case, (source, cover) in cases.items():
        if bench.wants(case):
            path = made(bench.folder / f"gaps-{case}.nc", source, cover / 100)
            bench.measure(case, "gpupca", ours, path)
            bench.measure(case, "pydineof", dineof, path, runs=1)
            if case == "synthetic-40%":
                bench.measure(case, "statsmodels fill-em", fill_em, path, runs=1)


def clouds(shape: tuple[int, ...], cover: float, generator: np.random.Generator) -> np.ndarray:
    widths = [0, *(max(1, min(size / 5, max(shape[1:]) / 30)) for size in shape[1:])]
    height = gaussian_filter(generator.standard_normal(shape, np.float32), widths, mode="wrap")
    return height > np.quantile(height, 1 - cover)


def made(path: Path, source: tuple[str, str] | None, cover: float) -> Path:
    """ "gappy" is what a tool sees, and "truth" the values at the hidden points."""
    if path.exists():
        return path
    generator = np.random.default_rng(1)
    if source is None:
        modes = gaussian_filter(generator.standard_normal((10, 100, 200)), (0, 8, 8), mode="wrap")
        series = generator.standard_normal((600, 10)) * np.arange(1, 11) ** -0.7
        truth = 15 + np.tensordot(series, modes / modes.std(), 1)
        seen = truth + 0.2 * generator.standard_normal(truth.shape)
        hidden = clouds(truth.shape, cover, generator)
    else:
        file = Path(os.environ["GPUPCA_REAL_DATA"], "grid", source[0])
        seen = truth = xr.load_dataset(file, decode_times=False)[source[1]].values
        hidden = clouds(truth.shape, cover, generator)
        if np.isnan(truth).all(axis=0).mean() < np.isnan(truth).mean() - 0.05:
            # Its own clouds, moved onto every third image.
            hidden = (
                np.roll(np.isnan(truth), 1, axis=0)
                & (np.arange(len(truth)) % 3 == 0)[:, None, None]
            )
    gappy = np.where(hidden, np.nan, seen)
    # Only points that every tool fills are scored.
    hidden &= (~np.isnan(gappy)).sum(axis=0) >= 2
    dims = ("time", "y", "x")
    arrays = {"gappy": gappy, "truth": np.where(hidden, truth, np.nan)}
    times = np.datetime64("2000-01-01", "ns") + np.arange(len(truth)) * np.timedelta64(1, "D")
    coords = {"time": times, "y": np.arange(truth.shape[1]), "x": np.arange(truth.shape[2])}
    xr.Dataset({k: (dims, v.astype("f4")) for k, v in arrays.items()}, coords).to_netcdf(path)
    return path


def scored(filled: Any, truth: np.ndarray, **more: Any) -> Row:
    hidden = ~np.isnan(truth)
    misses = np.asarray(filled)[hidden] - truth[hidden]
    return {
        "error": float(np.sqrt(np.nanmean(misses**2))),
        "unfilled": int(np.isnan(misses).sum()),
        **more,
    }


def ours(path: str) -> Work:
    import dask.threaded  # noqa: F401

    from gpupca import fill

    data = xr.load_dataset(path)

    def work() -> Row:
        found = fill(data.gappy)
        return scored(
            found.filled, data.truth.values, modes=found.modes, passes=found.result.run.passes
        )

    return work


def dineof(path: str) -> Work:
    from pydineof import run_2D

    data = xr.load_dataset(path)
    most = min(len(data.time) - 7, 14 if "synthetic" in path else 40)
    sea = data.gappy.notnull().any("time")
    # It drops values under 0 and takes logarithms, which are nearly linear far from 0.
    shift = float(100 * data.gappy.std() - data.gappy.mean())

    def work() -> Row:
        with contextlib.redirect_stdout(io.StringIO()):
            filled = run_2D(data.gappy + shift, mask=sea, nev=most, ncv=most + 6, seed=0) - shift
        return scored(filled.transpose(*data.gappy.dims), data.truth.values)

    return work


def fill_em(path: str) -> Work:
    from statsmodels.multivariate.pca import PCA

    data = xr.load_dataset(path)
    values = data.gappy.values.reshape(len(data.time), -1)

    def work() -> Row:
        model = PCA(
            values.T, 10, standardize=False, missing="fill-em", max_em_iter=20, method="eig"
        )
        filled = model.projection.T.reshape(data.gappy.shape)
        return scored(filled, data.truth.values, note="given the rank, 20 iterations")

    return work


def long_field(job: str) -> Work:
    """200 slowly falling modes, complete or with 40% under clouds or 0.1% missing."""
    import gpupca

    generator, (times, rows, columns) = np.random.default_rng(0), (800, 300, 600)
    series = generator.standard_normal((times, 200), "f4") * np.arange(1, 201, dtype="f4") ** -0.6
    values = series @ generator.standard_normal((200, rows * columns), "f4")
    masks = clouds((41, rows, columns), 0.4, generator).reshape(41, -1)
    for time, own in enumerate(values):
        own += 0.3 * generator.standard_normal(len(own), "f4")
        if job == "eof with few gaps":
            own[generator.integers(len(own), size=len(own) // 1000)] = np.nan
        elif job != "complete":
            own[np.roll(masks[time % len(masks)], 997 * time)] = np.nan

    def work() -> Row:
        result = gpupca.fill(values).result if job == "fill" else gpupca.eof(values)
        return {"passes": result.run.passes, "first_eigenvalue": float(result.variances[0])}

    return work


def large(folder: str, device: str) -> Work:
    """10 modes of a field in memory with 40% under clouds."""
    import cupy

    import gpupca

    spec, generator = Spec(4000, 360, 720), np.random.default_rng(0)
    values, masks, row = (
        np.empty((4000, 360 * 720), "f4"),
        clouds((97, 360, 720), 0.4, generator),
        0,
    )
    masks = cupy.asarray(masks.reshape(97, -1))
    for block in spec.blocks(range(spec.times), cupy):
        hidden = masks[cupy.asarray(generator.integers(97, size=len(block)))]
        values[row : row + len(block)] = cupy.where(hidden, cupy.float32("nan"), block).get()
        row += len(block)

    def work() -> Row:
        with gpupca.options(device=device):
            result = gpupca.eof(values, 10)
        return {"passes": result.run.passes, "first_eigenvalue": float(result.variances[0])}

    return work
