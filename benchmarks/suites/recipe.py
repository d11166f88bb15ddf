"""Field steps: what they add to a plain fit, and the first four recipes of docs/indices.md.

Each recipe starts from compressed files that hold 2 GB. xarray gets the settings that suit it best:
Dask chunks of a file each, float32 throughout, the reduction first, and xeofs on data in memory.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np

from benchmarks.fields import Spec
from benchmarks.harness import Bench
from benchmarks.machine import THREADS
from benchmarks.suites.engine import CPU_CASES
from gpupca.bench import peers
from gpupca.bench.timing import Row, Work

YEAR = 365
INPUTS = {
    "pdo": [Spec(1920, 360, 720, compressed=True, seed=2)],
    "nao": [
        Spec(480, 180, 360, compressed=True, seed=3),
        Spec(20 * YEAR, 180, 360, compressed=True, daily=True, seed=4),
    ],
    "model": [
        Spec(480, 72, 144, compressed=True, seed=5),
        Spec(1920, 360, 720, compressed=True, seed=2),
    ],
    "mjo": [Spec(7 * YEAR, 180, 360, compressed=True, daily=True, seed=s) for s in (6, 7, 8)],
}
"""Each is a folder with a file for each ten years of months, or each year of days."""
BASE = (1905, 1914)


def run(bench: Bench) -> None:
    for case, spec in CPU_CASES.items():
        if bench.wants(case):
            path, by = spec.path(bench.folder), "dayofyear" if spec.daily else "month"
            bench.measure(case, "plain fit", peers.ours, bench.task(path), 20)
            bench.measure(case, "anomalies, detrend, standardize", with_steps, path, by, None)
            bench.measure(case, "the same and DJF", with_steps, path, by, "DJF")
    recipes(bench)


def recipes(bench: Bench, coarser: int = 1) -> None:
    """`coarser` divides the grids' sides, for a quick trial."""
    for case, specs in INPUTS.items():
        if not bench.wants(case):
            continue
        smaller = (replace(s, lats=s.lats // coarser, lons=s.lons // coarser) for s in specs)
        folders = [_archive(spec, bench.folder) for spec in smaller]
        bench.measure(case, "gpupca", ours, case, folders, None, runs=2)
        bench.measure(case, "gpupca in 1 GB", ours, case, folders, "1GB", runs=2)
        bench.measure(case, "inflating alone", inflating, folders, runs=2)
        bench.measure(case, "xarray + xeofs", theirs, case, folders, runs=1)


def _archive(spec: Spec, parent: Path) -> Path:
    folder, length = parent / f"archive-{spec.name}", YEAR if spec.daily else 120
    folder.mkdir(exist_ok=True)
    for start in range(0, spec.times, length):
        spec.path(folder, range(start, start + length))
    return folder


def with_steps(path: str, by: str, season: str | None) -> Work:
    from gpupca import eof, open_field

    def work() -> Row:
        field = open_field(path).anomalies(by).detrend()
        result = eof((field.season(season) if season else field).standardize(), 20)
        return {"passes": result.run.passes}

    return work


def inflating(folders: list[str]) -> Work:
    """Reads and inflates every chunk on all threads, and does nothing with it."""

    def work() -> Row:
        with ThreadPoolExecutor(THREADS) as pool:
            paths = (path for folder in folders for path in Path(folder).glob("*.nc"))
            sizes = [sum(pool.map(_inflated_size, _chunks(path))) for path in paths]
        return {"GB": sum(sizes) / 1e9}

    return work


def _chunks(path: Path) -> Iterator[tuple[bytes, int]]:
    with h5py.File(path) as file:
        data = file["sst"]
        for time in range(len(data)):
            yield data.id.read_direct_chunk((time, 0, 0))[1], data.nbytes // len(data)


def _inflated_size(chunk: tuple[bytes, int]) -> int:
    return len(deflate.zlib_decompress(*chunk))


def ours(case: str, folders: list[str], memory: str | None) -> Work:
    import gpupca

    recipe = {"pdo": pdo, "nao": nao, "model": model, "mjo": mjo}[case]

    def work() -> Row:
        with gpupca.options(memory=memory):
            return {"answer": float(recipe(gpupca, *map(gpupca.open_field, folders)))}

    return work


def pdo(gpupca: Any, sst: Any) -> Any:
    field = sst.anomalies().remove_mean("space").select(lat=(20, 70), lon=(110, 260))
    return gpupca.eof(field, 2).variance_fraction[0]


def nao(gpupca: Any, monthly: Any, daily: Any) -> Any:
    fit = gpupca.eof(monthly.select(lat=(20, 80), lon=(-90, 40)).anomalies(base=BASE), 2)
    return fit.index(daily.anomalies("dayofyear", BASE, harmonics=3), 1).std()


def model(gpupca: Any, observed: Any, simulated: Any) -> Any:
    fit = gpupca.eof(observed.select(lat=(20, 70), lon=(110, 260)).anomalies(), 2)
    return abs(fit.evaluate(simulated, 1, regrid=True).pattern_correlation[0])


def mjo(gpupca: Any, *variables: Any) -> Any:
    field = gpupca.open_field(variables).select(lat=(-15, 15)).anomalies("dayofyear", harmonics=3)
    return gpupca.eof(field.remove_mean(last=120).mean("lat"), 2).variance_fraction[0]


def theirs(case: str, folders: list[str]) -> Work:
    import xarray as xr
    import xeofs  # noqa: F401  (so that its import is not timed)

    recipe = {"pdo": their_pdo, "nao": their_nao, "model": their_model, "mjo": their_mjo}[case]
    joining: Any = {"combine": "nested", "concat_dim": "time", "join": "override"}

    def work() -> Row:
        paths = (sorted(Path(folder).glob("*.nc")) for folder in folders)
        fields = (xr.open_mfdataset(own, chunks={"time": -1}, **joining).sst for own in paths)
        return {"answer": float(recipe(*fields))}

    return work


def their_pdo(sst: Any) -> Any:
    # The mean of the anomalies is the anomaly of the mean, so only the region is loaded.
    departures = sst - sst.weighted(_areas(sst)).mean(["lat", "lon"])
    region = departures.sel(lat=slice(20, 70), lon=slice(110, 260)).load()
    return _eofs(_anomalies(region)).explained_variance_ratio()[0]


def their_nao(monthly: Any, daily: Any) -> Any:
    def atlantic(field: Any) -> Any:
        return field.sel(lat=slice(20, 80), lon=(field.lon >= 270) | (field.lon <= 40)).load()

    base = slice(*map(str, BASE))
    fit = _eofs(_anomalies(atlantic(monthly), base))
    pattern = fit.components().sel(mode=1) * _areas(monthly) ** 0.5
    days = _without_harmonics(atlantic(daily), base)
    projection = days.fillna(0).dot(pattern.fillna(0).astype("f4"))
    return projection.std() / fit.scores().sel(mode=1, time=base).std(ddof=1)


def their_model(observed: Any, simulated: Any) -> Any:
    import xarray as xr

    region = observed.sel(lat=slice(20, 70), lon=slice(110, 260)).load()
    pattern = _eofs(_anomalies(region)).components().sel(mode=1)
    # The grids nest, so blocks of 5 x 5 cells give the area means with no regridding library.
    first = {d: abs(simulated[d] - region[d][0]).argmin(d).item() - 2 for d in ("lat", "lon")}
    fine = simulated.isel({d: slice(i, i + 5 * region.sizes[d]) for d, i in first.items()}).load()
    areas = _areas(fine).where(fine[0].notnull())
    sums, covered = (own.coarsen(lat=5, lon=5).sum() for own in (fine * areas, areas))
    field = _anomalies((sums / covered).assign_coords(lat=region.lat, lon=region.lon))
    roots = _areas(region) ** 0.5
    projection = field.fillna(0).dot((pattern * roots).fillna(0))
    regression = xr.cov(field, projection, "time")
    return abs(xr.corr(regression, pattern / roots, weights=roots**2))


def their_mjo(*variables: Any) -> Any:
    prepared = []
    for field in variables:
        tropics = field.sel(lat=slice(-15, 15))
        band = _without_harmonics(tropics.weighted(_areas(tropics)).mean("lat").load())
        band = (band - band.rolling(time=120).mean().shift(time=1))[120:]
        prepared.append(band / band.var("time").sum() ** 0.5)
    return _eofs(prepared, use_coslat=False).explained_variance_ratio()[0]


def _areas(field: Any) -> Any:
    return np.cos(np.radians(field.lat)).astype("f4")


def _anomalies(field: Any, base: slice = slice(None)) -> Any:
    return field.groupby("time.month") - field.sel(time=base).groupby("time.month").mean()


def _without_harmonics(field: Any, base: slice = slice(None)) -> Any:
    angles = 2 * np.pi / YEAR * np.outer(np.arange(len(field)), [1, 2, 3])
    terms = np.column_stack([np.ones(len(field)), np.cos(angles), np.sin(angles)]).astype("f4")
    rows = field.indexes["time"].slice_indexer(base.start, base.stop)
    values = field.values.reshape(len(field), -1)
    values = values - values[0]
    values -= terms @ (np.linalg.pinv(terms[rows]) @ values[rows])
    return field.copy(data=values.reshape(field.shape))


def _eofs(field: Any, use_coslat: bool = True) -> Any:
    import xeofs

    return xeofs.single.EOF(2, use_coslat=use_coslat, random_state=0).fit(field, "time")
