"""A job for every public function and command, and the inputs that they take.

A job is a function, a command line, or both. The function's parameters and the command's braces
name attributes of `Inputs`, which are made before anything is timed.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gpupca
from benchmarks.fields import Spec
from benchmarks.suites.shapes import shapes

MODES = 20
STANDS = {"small": 1, "medium": 4, "large": 16}
"""How many synthetic stands make up the site of each size."""
COARSER = 3
"""Each side of the grid to which fields are regridded is this many times shorter."""


class Job(NamedTuple):
    function: Callable[..., Any] | None
    command: str | None = None


class Inputs:
    """Those of one size. Files are kept in `folder`, and outputs go to `scratch`."""

    def __init__(self, folder: str | Path, scratch: str | Path, size: str) -> None:
        self.folder, self.size, self.specs = Path(folder), size, shapes(size)
        self.spec, self.scratch = self.specs["wide"][0], Path(scratch)
        self.out, self.figure = self.scratch / "out.nc", self.scratch / "out.png"

    @cached_property
    def data(self) -> Path:
        return self.spec.path(self.folder)

    @cached_property
    def tall(self) -> Path:
        """A daily record."""
        return self.specs["tall"][0].path(self.folder)

    @cached_property
    def other(self) -> Path:
        """On the same grid and times."""
        return self.specs["turbulent"][0].path(self.folder)

    @cached_property
    def cloudy(self) -> Path:
        return replace(self.spec, texture="cloudy").path(self.folder)

    @cached_property
    def coarse(self) -> Path:
        lats, lons = self.spec.lats // COARSER, self.spec.lons // COARSER
        return Spec(self.spec.times, lats, lons).path(self.folder)

    @cached_property
    def saved(self) -> Path:
        return self._once("result.nc", lambda path: gpupca.eof(self.data, MODES).save(path))

    @cached_property
    def saved_coarse(self) -> Path:
        return self._once("coarse.nc", lambda path: gpupca.eof(self.coarse, MODES).save(path))

    @cached_property
    def series(self) -> Path:
        """An index."""
        return self._once("index.nc", lambda path: self.result.index(modes=1)[:, 0].to_netcdf(path))

    @cached_property
    def mask(self) -> Path:
        return self._once("mask.nc", self.keep.to_netcdf)

    @cached_property
    def keep(self) -> Any:
        return (self.result.eofs[0] > 0).astype(float)

    @cached_property
    def result(self) -> Any:
        return gpupca.load(self.saved)

    @cached_property
    def field(self) -> Any:
        return gpupca.open_field(self.data)

    @cached_property
    def matrix(self) -> np.ndarray:
        """The ocean's anomalies."""
        values = np.concatenate(list(self.spec.blocks(range(self.spec.times))))
        return values.compress(~self.spec.land.reshape(-1), axis=1) - 288

    @cached_property
    def array(self) -> Any:
        """A DataArray in memory."""
        return self.field.to_xarray().load()

    @cached_property
    def widths(self) -> pd.DataFrame:
        stands = (gpupca.rings.synthetic_stand(seed).widths for seed in range(STANDS[self.size]))
        widths = pd.concat(stands, axis=1).sort_index()
        return widths.set_axis([f"T{number:05}" for number in range(widths.shape[1])], axis=1)

    @cached_property
    def indices(self) -> pd.DataFrame:
        return gpupca.rings.detrend(self.widths, "spline").indices

    @cached_property
    def site(self) -> Path:
        return self._once("site.rwl", lambda path: gpupca.rings.write(self.widths, path))

    @cached_property
    def pith(self) -> Path:
        ages = pd.Series(1, self.widths.columns.rename("series"), name="pith_offset")
        return self._once("pith.csv", ages.to_csv)

    def _once(self, name: str, write: Callable[[Path], object]) -> Path:
        """In the scratch folder, since what this version writes may not be what the last did."""
        if not (path := self.scratch / name).exists():
            write(path)
        return path


def _fit(field: Any) -> Any:
    return gpupca.eof(field, MODES)


def _step(function: Callable[..., Any], options: str) -> Job:
    return Job(function, f"eof {{data}} {options} --modes {MODES} -o {{out}}")


def _drawn(figure: Any, path: Path) -> None:
    gpupca.plot.save_figure(figure, path)


def _own_panels(result: Any, figure: Path) -> None:
    plot, grid = gpupca.plot, result.space.grids[0]
    page = plot.new_figure(3 * plot.page_ratio(grid), 9)
    axes = page.subplots(3)
    plot.draw_pattern(axes[0], grid, result.patterns[0])
    plot.draw_series(axes[1], result.samples, result.scores[:, 0])
    plot.draw_scree(axes[2], result)
    plot.save_figure(page, figure)


FITS = {
    "info": Job(lambda data: gpupca.open_field(data), "info {data}"),
    "eof": _step(lambda data: _fit(data), ""),
    "eof, 200 modes": Job(lambda data: gpupca.eof(data, 200), "eof {data} --modes 200 -o {out}"),
    "eof, 80% of the variance": Job(
        lambda data: gpupca.eof(data, 0.8), "eof {data} --modes 0.8 -o {out}"
    ),
    "eof, tall": Job(lambda tall: _fit(tall).pcs, "eof {tall} --modes 20 -o {out}"),
    "eof, two members": Job(
        lambda data, other: _fit(gpupca.open_field([data, other], concat="member")),
        "eof {data} {other} --concat member --modes 20 -o {out}",
    ),
    "eof, two variables": Job(
        lambda field, other: _fit(gpupca.open_field([field, gpupca.open_field(other)]).balanced())
    ),
    "eof, gaps": Job(lambda cloudy: gpupca.eof(cloudy, 10), "eof {cloudy} --modes 10 -o {out}"),
    "fill": Job(lambda cloudy: gpupca.fill(cloudy, 10).filled, "fill {cloudy} --modes 10 -o {out}"),
    "bench": Job(
        lambda data: gpupca.bench.compare(data, peers=["scipy"], repeats=1),
        "bench {data} --peers scipy --repeats 1",
    ),
}
STEPS = {
    "select": _step(lambda field: _fit(field.select(lat=(20, 80))), "--select lat=20:80"),
    "masked": _step(lambda field, keep: _fit(field.masked(keep)), "--mask {mask}"),
    "weighted": _step(lambda field: _fit(field.weighted("area")), "--weights area"),
    "anomalies": _step(lambda field: _fit(field.anomalies()), "--anomalies month"),
    "anomalies, harmonics": Job(
        lambda tall: _fit(gpupca.open_field(tall).anomalies("dayofyear", harmonics=3)),
        "eof {tall} --then 'anomalies dayofyear harmonics=3' --modes 20 -o {out}",
    ),
    "detrend": _step(lambda field: _fit(field.detrend()), "--detrend"),
    "standardize": _step(lambda field: _fit(field.standardize()), "--standardize"),
    "eof, all steps": _step(
        lambda field: _fit(field.anomalies().detrend().standardize()),
        "--anomalies month --detrend --standardize",
    ),
    "regress_out": _step(
        lambda field, series: _fit(field.regress_out(series)), "--then 'regress_out {series}'"
    ),
    "season": Job(
        lambda field: gpupca.eof(field.season("DJF"), 10),
        "eof {data} --season DJF --modes 10 -o {out}",
    ),
    "resample": Job(
        lambda field: gpupca.eof(field.resample("year"), 10),
        "eof {data} --then 'resample year' --modes 10 -o {out}",
    ),
    "filter": _step(lambda field: _fit(field.filter((6, 24))), "--then 'filter periods=6:24'"),
    "remove_mean": _step(lambda field: _fit(field.remove_mean()), "--then 'remove_mean space'"),
    "remove_mean, last": _step(
        lambda field: _fit(field.remove_mean(last=24)), "--then 'remove_mean last=24'"
    ),
    "mean": _step(lambda field: _fit(field.mean("lon")), "--then 'mean lon'"),
    "regridded": _step(
        lambda field, coarse: _fit(field.regridded(gpupca.open_field(coarse))),
        "--then 'regridded {coarse}'",
    ),
    "to_xarray": Job(lambda field: field.anomalies().to_xarray().load()),
}
RESULTS = {
    "save": Job(lambda result, out: result.save(out)),
    "load": Job(lambda saved: gpupca.load(saved)),
    "project": Job(lambda result, data: result.project(data), "project {saved} {data} -o {out}"),
    "project, regrid": Job(
        lambda saved_coarse, data: gpupca.load(saved_coarse).project(data, "own", regrid=True),
        "project {saved_coarse} {data} --steps own --regrid -o {out}",
    ),
    "index": Job(lambda result, other: result.index(other), "index {saved} {other} -o {out}"),
    "evaluate": Job(
        lambda result, other: result.evaluate(other), "evaluate {saved} {other} -o {out}"
    ),
    "reconstruct": Job(lambda result: result.reconstruct(), "reconstruct {saved} -o {out}"),
    "maps": Job(
        lambda result: (result.regression_maps(), result.correlation_maps()),
        "maps {saved} -o {out}",
    ),
    "maps of another field": Job(
        lambda result, other: result.regression_maps(data=other),
        "maps {saved} --data {other} -o {out}",
    ),
    "trend_map": Job(lambda result: result.trend_map(), "maps {saved} --trend -o {out}"),
    "maps against an index": Job(
        lambda result, series: (result.correlation_with(series), result.regression_on(series)),
        "maps {saved} --index {series} -o {out}",
    ),
    "scaled, anchored, truncated": Job(
        lambda result: result.truncated(10).anchored(result).scaled("sqrt")
    ),
    "local_variance": Job(lambda result: result.local_variance()),
    "retain": Job(lambda result: gpupca.retain(result, "rule-n"), "retain {saved}"),
    "rotate": Job(lambda result: gpupca.rotate(result, 10), "rotate {saved} --modes 10 -o {out}"),
    "bootstrap": Job(
        lambda result: gpupca.bootstrap(result, 5), "bootstrap {saved} --modes 5 -o {out}"
    ),
    "congruence": Job(
        lambda result: gpupca.congruence(result, result), "congruence {saved} {saved}"
    ),
    "plot": Job(
        lambda result, figure: gpupca.plot.save_sheet(result, figure), "plot {saved} -o {figure}"
    ),
    "plot.sheet": Job(lambda result, figure: _drawn(gpupca.plot.sheet(result, 1), figure)),
    "plot.scree": Job(lambda result, figure: _drawn(gpupca.plot.scree(result), figure)),
    "plot.biplot": Job(lambda result, figure: _drawn(gpupca.plot.biplot(result), figure)),
    "plot, own panels": Job(_own_panels),
}
RELATIVES = {
    "pc_regression": Job(
        lambda data: gpupca.pc_regression(data, data, lead=1),
        "pc_regression {data} --target {data} --lead 1 -o {out}",
    ),
    "extended_eof": Job(
        lambda data: gpupca.extended_eof(data, 5), "extended_eof {data} --lags 5 -o {out}"
    ),
    "ssa": Job(lambda data: gpupca.ssa(data, 12), "ssa {data} --window 12 -o {out}"),
    "hilbert_eof": Job(lambda data: gpupca.hilbert_eof(data), "hilbert_eof {data} -o {out}"),
    "mca": Job(lambda data, other: gpupca.mca(data, other), "mca {data} {other} -o {out}"),
    "cca": Job(lambda data, other: gpupca.cca(data, other), "cca {data} {other} -o {out}"),
    "rda": Job(lambda data, other: gpupca.rda(data, other), "rda {data} {other} -o {out}"),
    "pop": Job(lambda data: gpupca.pop(data), "pop {data} -o {out}"),
    "ica": Job(lambda data: gpupca.ica(data), "ica {data} -o {out}"),
    "lfca": Job(lambda data: gpupca.lfca(data, 24), "lfca {data} --cutoff 24 -o {out}"),
    "opa": Job(lambda data: gpupca.opa(data, 12), "opa {data} --max-lag 12 -o {out}"),
}
BACKENDS = {
    "svd": Job(lambda matrix: gpupca.svd(matrix, MODES)),
    "PCA": Job(lambda matrix: gpupca.PCA(MODES).fit_transform(matrix)),
    "IncrementalPCA": Job(lambda matrix: gpupca.IncrementalPCA(MODES, batch_size=100).fit(matrix)),
    "TruncatedSVD": Job(lambda matrix: gpupca.TruncatedSVD(MODES).fit_transform(matrix)),
    "compat.eofs.Eof": Job(
        lambda matrix: import_module("gpupca.compat.eofs").Eof(matrix).eofs(neofs=MODES)
    ),
    "compat.eofs.MultivariateEof": Job(
        lambda matrix: (
            import_module("gpupca.compat.eofs")
            .MultivariateEof(np.array_split(matrix, 2, axis=1))
            .eofs(neofs=MODES)
        )
    ),
    "compat.xeofs.EOF": Job(
        lambda array: (
            import_module("gpupca.compat.xeofs").EOF(MODES).fit(array, "time").components()
        )
    ),
}
RINGS = {
    "rings.read": Job(lambda site: gpupca.rings.read(site)),
    "rings.read_pith_offsets": Job(lambda pith: gpupca.rings.read_pith_offsets(pith)),
    "rings.write": Job(lambda widths, scratch: gpupca.rings.write(widths, scratch / "out.rwl")),
    "rings.detrend": Job(
        lambda widths: gpupca.rings.detrend(widths).chronology, "rings {site} -o {scratch}/one"
    ),
    "rings.compare": Job(
        lambda widths: gpupca.rings.compare(widths), "rings {site} --compare -o {scratch}/all"
    ),
    "rings.crossdate": Job(
        lambda widths: gpupca.rings.crossdate(widths), "rings {site} --crossdate -o {scratch}/dated"
    ),
    "rings.chronology": Job(lambda indices: gpupca.rings.chronology(indices)),
    "rings.prewhiten": Job(lambda indices: gpupca.rings.prewhiten(indices)),
    "rings.signal_strength": Job(lambda indices: gpupca.rings.signal_strength(indices, 50)),
    "rings.subsample_signal_strength": Job(
        lambda indices: gpupca.rings.subsample_signal_strength(indices)
    ),
}
JOBS = FITS | STEPS | RESULTS | RELATIVES | BACKENDS | RINGS
OF_NO_SIZE = {
    "--help": Job(None, "--help"),
    "check": Job(None, "check"),
    "demo": Job(None, "demo {scratch}/demo"),
    "rings.synthetic_stand": Job(lambda: gpupca.rings.synthetic_stand()),
}
