"""Shapes, spectra and kinds of storage that nothing was tuned to, with every solver."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.fields import Spec
from benchmarks.harness import Bench
from benchmarks.suites.engine import floor, measure_limits
from gpupca.bench import peers
from gpupca.bench.timing import Row, Work

SIZES = {
    "small": [(240, 48, 96), (3000, 12, 24), (900, 30, 40), (30, 120, 240)],
    "medium": [(900, 240, 480), (60_000, 36, 60), (9000, 90, 130), (100, 720, 1440)],
    "large": [(1500, 400, 900), (240_000, 36, 60), (20_000, 140, 190), (500, 720, 1440)],
}
"""Wide, tall, square and short."""
PACKED = {"dtype": "i2", "scale_factor": 1e-3, "add_offset": 288.0, "_FillValue": -32767}
STORAGES: dict[str, Callable[[xr.Dataset, Path], object]] = {
    "contiguous": lambda data, path: data.to_netcdf(path),
    "float64": lambda data, path: data.astype(float).to_netcdf(path),
    "no-land": lambda data, path: data.fillna(data.sst.roll(lon=7).mean("lat")).to_netcdf(path),
    "netcdf3": lambda data, path: data.to_netcdf(path, format="NETCDF3_64BIT", engine="netcdf4"),
    "int16": lambda data, path: data.to_netcdf(path, encoding={"sst": PACKED}),
    "zarr": lambda data, path: data.to_zarr(
        path, encoding={"sst": {"chunks": (20, *data.sst.shape[1:])}}
    ),
    "many-files": lambda data, path: [
        data.isel(time=slice(t, t + 12)).to_netcdf(path / f"{t:04}.nc")
        for t in range(0, len(data.time), 12)
        if not path.mkdir(exist_ok=True)
    ],
}


def shapes(size: str) -> dict[str, tuple[Spec, int]]:
    wide, tall, square, short = (Spec(*shape, seed=1) for shape in SIZES[size])
    return {
        "wide": (wide, 20),
        "tall": (replace(tall, chunks=(100, tall.lats, tall.lons), daily=True), 20),
        "square": (replace(square, chunks=(10, square.lats, square.lons), daily=True), 20),
        "short": (short, 20),
        "1-mode": (wide, 1),
        "200-modes": (wide, 200),
        "steep": (replace(wide, decay=2.0), 20),
        "flat": (replace(wide, decay=0.05), 20),
        "turbulent": (replace(wide, texture="turbulent"), 20),
        "unordered": (replace(wide, texture="unordered"), 20),
        "tiles": (replace(wide, compressed=True, chunks=(50, wide.lats // 4, wide.lons // 6)), 20),
        "series": (replace(wide, compressed=True, chunks=(wide.times, 8, 12)), 20),
    }


def run(bench: Bench) -> None:
    bench.cache_only(medium := shapes("medium")["wide"][0].path(bench.folder))
    limits = measure_limits(bench, medium)
    for size in SIZES:
        runs = 10 if size == "small" else 2
        for name, (spec, modes) in shapes(size).items():
            if bench.wants(case := f"{size}-{name}"):
                _shape(bench, case, spec, modes, limits, runs)
        wide = shapes(size)["wide"][0]
        for name, write in STORAGES.items():
            if not bench.wants(case := f"{size}-{name}"):
                continue
            if not (path := bench.folder / f"storage-{case}").exists():
                data = xr.load_dataset(wide.path(bench.folder), decode_times=False)
                write(data.drop_encoding(), path)
                del data
            bench.cache_only(path)
            task = bench.task(path)
            ours = bench.measure(case, "gpupca", peers.ours, task, 20, runs=runs + 1)
            if ours and "seconds" in ours:
                stored = sum(file.stat().st_size for file in (*path.rglob("*"), path))
                weight = {"float64": 2, "no-land": 1 / (1 - wide.climate.land)}.get(name, 1)
                spec = replace(wide, compressed=name == "zarr")
                ours["over_floor"] = ours["seconds"] / floor(spec, 20, stored, limits, weight)
            bench.measure(case, "torch.svd_lowrank", peers.torch_lowrank, task, 20, runs=runs)
            bench.measure(case, "SciPy svds", peers.scipy_svds, task, 20, runs=runs)
            bench.score(case, path, 20)
    for shape in ((50, 18, 30), (65, 29, 49), (360, 30, 100)):
        for tool in ("gpupca", "eofs"):
            case = "labelled-" + "x".join(map(str, shape))
            bench.measure(case, tool, small_labelled, tool, *shape, runs=200)


def _shape(bench: Bench, case: str, spec: Spec, modes: int, limits: Row, runs: int) -> None:
    bench.cache_only(path := spec.path(bench.folder))
    task = bench.task(path)
    ours = bench.measure(case, "gpupca", peers.ours, task, modes, runs=runs + 1)
    if ours and "seconds" in ours:
        ours["over_floor"] = ours["seconds"] / floor(spec, modes, path.stat().st_size, limits)
    short = min(spec.times, spec.lats * spec.lons) <= 3000
    for solver in ("randomized", "exact")[: 1 + short]:
        bench.measure(case, f"gpupca {solver}", peers.ours, task, modes, solver, runs=runs)
    bench.measure(case, "torch.svd_lowrank", peers.torch_lowrank, task, modes, runs=runs)
    if modes <= 20:
        bench.measure(case, "SciPy svds", peers.scipy_svds, task, modes, runs=runs)
    if short:
        bench.measure(case, "NumPy Gram script", peers.numpy_gram, task, modes, runs=runs)
    bench.score(case, path, modes)


def small_labelled(tool: str, times: int, lats: int, lons: int) -> Work:
    """From a DataArray in memory to labelled patterns, PCs and variance fractions."""
    from eofs.xarray import Eof

    from gpupca import eof

    spec = Spec(times, lats, lons)
    time = xr.date_range("1950", periods=times, freq="MS")
    values = np.concatenate(list(spec.blocks(range(times)))).reshape(spec.shape)
    field = xr.DataArray(values, {"time": time, "lat": spec.lat, "lon": np.arange(lons)})

    def work() -> Row:
        if tool == "gpupca":
            result = eof(field, 4)
            _ = result.eofs, result.pcs, result.variance_fraction
        else:
            solver = Eof(field, weights=np.sqrt(np.cos(np.radians(spec.lat)))[:, None])
            _ = solver.eofs(neofs=4), solver.pcs(npcs=4), solver.varianceFraction(4)
        return {}

    return work
