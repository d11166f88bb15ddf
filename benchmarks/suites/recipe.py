"""Field steps: what they add to a plain fit, and a winter NAO index from raw monthly files."""

from pathlib import Path

from benchmarks import peers
from benchmarks.fields import Spec
from benchmarks.harness import Bench, Row
from benchmarks.peers import Work
from benchmarks.suites.engine import CPU_CASES

ARCHIVE = Spec(1920, 360, 720, compressed=True, seed=2)


def run(bench: Bench) -> None:
    for case, spec in CPU_CASES.items():
        if bench.wants(case):
            path, by = spec.path(bench.folder), "dayofyear" if spec.daily else "month"
            bench.measure(case, "plain fit", peers.ours, path, 20)
            bench.measure(case, "anomalies, detrend, standardize", with_steps, path, by, None)
            bench.measure(case, "the same and DJF", with_steps, path, by, "DJF")
    if bench.wants("nao"):
        (folder := bench.folder / "archive").mkdir(exist_ok=True)
        for start in range(0, ARCHIVE.times, 120):
            ARCHIVE.path(folder, range(start, start + 120))
        bench.measure("nao", "gpupca", nao, folder)
        bench.measure("nao", "xarray + xeofs, loaded first", nao_by_xarray, folder, True, runs=2)
        bench.measure("nao", "xarray + xeofs, lazy steps", nao_by_xarray, folder, False, runs=1)


def with_steps(path: str, by: str, season: str | None) -> Work:
    from gpupca import eof, open_field

    def work() -> Row:
        field = open_field(path).anomalies(by).detrend()
        result = eof((field.season(season) if season else field).standardize(), 20)
        return {"passes": result.run.passes}

    return work


def nao(folder: str) -> Work:
    from gpupca import eof, open_field

    def work() -> Row:
        field = open_field(folder).select(lat=(20, 80), lon=(-80, 40))
        result = eof(field.anomalies("month").detrend().season("DJF"), 4)
        return {"passes": result.run.passes, "first_fraction": float(result.variance_fraction[0])}

    return work


def nao_by_xarray(folder: str, load: bool) -> Work:
    import xarray as xr
    import xeofs

    def work() -> Row:
        with xr.open_mfdataset(sorted(Path(folder).glob("*.nc")), chunks={"time": 120}) as dataset:
            field = dataset.sst.sel(lat=slice(20, 80))
            field = field.sel(lon=(field.lon >= 280) | (field.lon <= 40))
            field = field.load() if load else field
            field = field.groupby("time.month") - field.groupby("time.month").mean()
            steps = xr.DataArray(range(len(field.time)), dims="time").astype("f4")
            steps -= steps.mean()
            field = field - steps * xr.dot(field, steps, dim="time") / (steps**2).sum()
            winters = (
                field.isel(time=slice(11, -1))
                .coarsen(time=3)
                .mean()
                .isel(time=slice(None, None, 4))
            )
            model = xeofs.single.EOF(4, use_coslat=True, random_state=0).fit(winters.load(), "time")
            return {"first_fraction": float(model.explained_variance_ratio()[0])}

    return work
