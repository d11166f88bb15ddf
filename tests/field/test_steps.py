"""One table of recipes, each against xarray in float64."""

from functools import cache

import numpy as np
import pytest
import xarray as xr

import gpupca
from tests.field import oracles as x
from tests.helpers import assert_contract, climate, coslat


def on_centres(field):
    lats, lons = field.sizes["lat"], field.sizes["lon"]
    lat, lon = -90 + (np.arange(lats) + 0.5) * 180 / lats, (np.arange(lons) + 0.5) * 360 / lons
    return field.assign_coords(lat=("lat", lat, field.lat.attrs), lon=("lon", lon, field.lon.attrs))


def stacked(dim, labels, times):
    fields = [climate(times, 6, 9, seed=n, land=False) + n for n in range(len(labels))]
    return xr.concat(fields, dim).assign_coords({dim: labels}).transpose("time", ...)


DATA = {
    "monthly": climate(48, 8, 12),
    "daily": climate(800, 4, 6, freq="D", start="1980-01-20"),
    "hourly": climate(243, 4, 6, freq="6h"),
    "members": stacked("member", [3, 5, 8], 36),
    "levels": stacked("level", [850.0, 700.0, 200.0], 36),
}
DATA = {name: on_centres(field) for name, field in DATA.items()}
LIKE = on_centres(climate(2, 4, 4))
INDEX = DATA["monthly"].time.copy(data=np.random.default_rng(1).normal(size=48)).rename("nino")
THICKNESS = xr.DataArray([150, 325, 450], dims="level")
BAND = x.lanczos(41, 5) - x.lanczos(41, 20)

# name: the data, the steps, the same in xarray, and what of it `reconstruct` cannot undo
RECIPES = {
    "months": (
        "daily",
        lambda f: f.select(month="DJF"),
        lambda d: d.sel(time=d.time.dt.month.isin([12, 1, 2])),
    ),
    "months of harmonic anomalies": (
        "daily",
        lambda f: f.anomalies("dayofyear", harmonics=3).select(month=[1, 7]),
        lambda d: x.less_harmonics(d, 3).sel(time=d.time.dt.month.isin([1, 7])),
        lambda d: d.sel(time=d.time.dt.month.isin([1, 7])),
    ),
    "harmonics of one season": (
        "daily",
        lambda f: f.select(month=(12, 2)).anomalies("dayofyear", harmonics=3),
        lambda d: x.less_harmonics(d.sel(time=d.time.dt.month.isin([12, 1, 2])), 3),
        lambda d: d.sel(time=d.time.dt.month.isin([12, 1, 2])),
    ),
    "harmonics with a base, and a trend": (
        "daily",
        lambda f: f.anomalies("dayofyear", (1981, 1981), harmonics=2).detrend(),
        lambda d: x.detrended(x.less_harmonics(d, 2, base="1981")),
        lambda d: d,
    ),
    "by hour": (
        "hourly",
        lambda f: f.anomalies("hour"),
        lambda d: x.anomalies(d, "hour"),
        lambda d: d,
    ),
    "per member": (
        "members",
        lambda f: f.anomalies(per="member").detrend(order=2, per="member"),
        lambda d: x.detrended(x.anomalies(d, dims="time"), 2, "member"),
        lambda d: d,
    ),
    "cubic trend": ("monthly", lambda f: f.detrend(3), lambda d: x.detrended(d, 3), lambda d: d),
    "days": ("hourly", lambda f: f.resample("day"), lambda d: d.resample(time="D").mean()[:-1]),
    "anomalies of monthly means": (
        "daily",
        lambda f: f.resample("month").anomalies(),
        lambda d: x.anomalies(d.resample(time="MS").mean()[1:-1]),
        lambda d: d.resample(time="MS").mean()[1:-1],
    ),
    "years": ("members", lambda f: f.resample("year"), lambda d: d.resample(time="YS").mean()),
    "band pass": ("daily", lambda f: f.filter((5, 20), 41), lambda d: x.convolved(d, BAND)),
    "low pass": (
        "members",
        lambda f: f.filter((6, None), 9),
        lambda d: x.convolved(d, x.lanczos(9, 6)),
    ),
    "high pass": (
        "monthly",
        lambda f: f.filter((None, 6), 9),
        lambda d: d[4:-4] - x.convolved(d, x.lanczos(9, 6)),
    ),
    "global mean, then a region": (
        "monthly",
        lambda f: f.anomalies().remove_mean("space").select(lat=(0, 70), lon=(100, 270)),
        lambda d: (x.anomalies(d) - x.space_mean(x.anomalies(d))).sel(
            lat=slice(0, 70), lon=slice(100, 270)
        ),
        lambda d: d.sel(lat=slice(0, 70), lon=slice(100, 270)),
    ),
    "mean of each level's map": (
        "levels",
        lambda f: f.remove_mean(),
        lambda d: d - x.space_mean(d),
        lambda d: d,
    ),
    "zonal mean removed": (
        "monthly",
        lambda f: f.remove_mean("lon"),
        lambda d: d - d.mean("lon"),
        lambda d: d,
    ),
    "ensemble mean removed": (
        "members",
        lambda f: f.remove_mean("member").detrend(),
        lambda d: d - d.mean("member"),
    ),
    "index": (
        "monthly",
        lambda f: f.anomalies().regress_out(INDEX),
        lambda d: x.residual(x.anomalies(d), [INDEX]),
        lambda d: d,
    ),
    "MJO": (
        "daily",
        lambda f: (
            f.select(lat=(-30, 70))
            .anomalies("dayofyear", harmonics=3)
            .remove_mean(last=120)
            .mean("lat")
        ),
        lambda d: x.space_mean(x.less_recent_mean(x.less_harmonics(d[:, 1:], 3), 120), "lat"),
        lambda d: x.space_mean(x.less_recent_mean(d[:, 1:], 120), "lat"),
    ),
    "zonal mean": ("levels", lambda f: f.mean("lon"), lambda d: d.mean("lon")),
    "vertical mean": (
        "levels",
        lambda f: f.weighted("volume").mean("level"),
        lambda d: d.weighted(THICKNESS).mean("level"),
    ),
    "ensemble mean": (
        "members",
        lambda f: f.anomalies(per="member").mean("member"),
        lambda d: x.anomalies(d, dims="time").mean("member"),
        lambda d: d.mean("member"),
    ),
    "members of pooled anomalies": (
        "members",
        lambda f: f.anomalies().select(member=[3, 8]),
        lambda d: x.anomalies(d).sel(member=[3, 8]),
        lambda d: d.sel(member=[3, 8]),
    ),
    "one member's departure": (
        "members",
        lambda f: f.remove_mean("member").select(member=5),
        lambda d: (d - d.mean("member")).sel(member=5),
    ),
    "regridded": (
        "monthly",
        lambda f: f.detrend().regridded(LIKE).standardize(),
        lambda d: x.standardized(x.coarsened(x.detrended(d))),
        x.coarsened,
    ),
    "mean of standardized anomalies": (
        "monthly",
        lambda f: f.anomalies().standardize().mean("lon"),
        lambda d: x.standardized(x.anomalies(d)).mean("lon"),
        None,
    ),
    "standardized, less the global mean": (
        "monthly",
        lambda f: f.standardize().remove_mean().mean("lon"),
        lambda d: (x.standardized(d) - x.space_mean(x.standardized(d))).mean("lon"),
        None,
    ),
}
each_recipe = pytest.mark.parametrize("name", RECIPES)


def field_of(name, data=None):
    kind, steps = RECIPES[name][:2]
    return steps(gpupca.open_field(DATA[kind] if data is None else data))


@cache
def expected(name):
    kind, _, oracle = RECIPES[name][:3]
    return oracle(DATA[kind].astype(float)).transpose(*x.pooled(oracle(DATA[kind])), ...)


def as_matrix(values):
    weighted = values * coslat(values) if "lat" in values.dims else values
    return weighted.stack(sample=x.pooled(values)).transpose("sample", ...)


@each_recipe
def test_the_prepared_field(name):
    found = field_of(name).to_xarray()
    np.testing.assert_allclose(found.transpose(*expected(name).dims), expected(name), 2e-7, 3e-6)


@each_recipe
def test_the_modes(name, split, device):
    assert_contract(gpupca.eof(field_of(name), 3), as_matrix(expected(name)))


@each_recipe
def test_it_is_saved_repeated_and_undone(name, tmp_path):
    field, (kind, _, *oracles) = field_of(name), RECIPES[name]
    gpupca.eof(field, 1 - 1e-12, tol=1e-9).save(tmp_path / "fit.nc")
    result = gpupca.load(tmp_path / "fit.nc")
    assert result.summary()["steps"] == field.describe_steps()
    for steps in ("fitted", "own"):
        found = result.project(DATA[kind], steps=steps)
        np.testing.assert_allclose(found[..., :2], result.pcs[..., :2], atol=1e-4)
    if oracles[-1]:
        found, undone = result.reconstruct(), oracles[-1](DATA[kind].astype(float))
        np.testing.assert_allclose(found, undone.transpose(*found.dims), atol=2e-4)


@each_recipe
def test_with_gaps_that_move(name):
    """Warm and cold cells go missing by turns, which must not show in a mean."""
    data = DATA[RECIPES[name][0]]
    data = data + 30 * np.cos(np.radians(data.lon + data.lat))
    gappy = data.where(np.random.default_rng(2).random(data.shape) > 0.01)
    field, oracle = field_of(name, gappy), RECIPES[name][2](gappy.astype(float))
    maps_follow_steps = [bool(how.earlier) for how in field.cell_maps[0]]
    if name != "MJO":
        values = field.to_xarray()
        error = np.nanstd(values.values - oracle.transpose(*values.dims).values) / np.nanstd(oracle)
        assert error < (0.02 if any(maps_follow_steps) else 1e-6)
    # A mean of raw values is simply that of the cells that were observed.
    if all(maps_follow_steps):
        found, complete = gpupca.eof(field, 1), gpupca.eof(field_of(name, data), 1)
        np.testing.assert_allclose(found.variances, complete.variances, 0.1)
