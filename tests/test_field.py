"""Field steps and weights against xarray and float64 NumPy, with panels of columns and of rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca import GpupcaError
from tests.helpers import assert_contract, climate, coslat, write_netcdf

FIELD = climate(96, 12, 16)


def anomalies(field, base=None):
    reference = field.sel(time=slice(*base)) if base else field
    means = reference.groupby("time.month").mean()
    return (field.groupby("time.month") - means).drop_vars("month")


def detrended(field):
    days = ((field.time - field.time[0]) / np.timedelta64(1, "D")).where(field.notnull())
    days = days - days.mean("time")
    return field - field.mean("time") - days * (field * days).sum("time") / (days**2).sum("time")


def winters(field):
    grouped = field.resample(time="QS-DEC")
    means = grouped.mean(skipna=False).isel(
        time=(field.time.resample(time="QS-DEC").count() == 3).values
    )
    return means.isel(time=(means.time.dt.month == 12).values)


def standardized(field):
    return (field - field.mean("time")) / field.std("time", ddof=1)


STEPS = {
    "anomalies": (lambda f: f.anomalies(), anomalies),
    "base": (lambda f: f.anomalies(base=(1981, 1984)), lambda x: anomalies(x, ("1981", "1984"))),
    "detrend": (lambda f: f.detrend(), detrended),
    "season": (lambda f: f.season("DJF"), winters),
    "standardize": (lambda f: f.standardize(), standardized),
    "period": (
        lambda f: f.select(time=("1981-03", 1986)),
        lambda x: x.sel(time=slice("1981-03", "1986")),
    ),
}
CHAINS = [[name] for name in STEPS] + [
    ["base", "detrend", "season", "standardize"],
    ["standardize", "detrend", "anomalies"],
    ["detrend", "anomalies", "period", "standardize", "season"],
    ["season", "detrend"],
]


def chained(names, data):
    field, expected = gpupca.open_field(data), data.astype(float)
    for name in names:
        field, expected = STEPS[name][0](field), STEPS[name][1](expected)
    return field, expected.transpose("time", ...)


@pytest.mark.parametrize("names", CHAINS, ids="+".join)
def test_steps_are_applied_saved_repeated_and_undone(names, split, device, tmp_path):
    field, expected = chained(names, FIELD)
    gpupca.eof(field, len(expected) - 1).save(tmp_path / "x.nc")
    result = gpupca.load(tmp_path / "x.nc")
    assert_contract(gpupca.eof(field, min(20, result.modes)), expected * coslat(FIELD))
    scale = float(abs(result.pcs).max())
    np.testing.assert_allclose(result.project(field), result.pcs, atol=1e-5 * scale)
    raw = result.project(FIELD).sel(time=result.pcs.time)
    np.testing.assert_allclose(raw, result.pcs, atol=1e-5 * scale)
    kept = chained([name for name in names if name in ("season", "period")], FIELD)[1]
    np.testing.assert_allclose(result.reconstruct(), kept, atol=2e-4)


@pytest.mark.parametrize("empty", [False, True])
def test_all_steps_cost_at_most_one_more_pass(split, empty):
    data = FIELD.where(FIELD.time != FIELD.time[30]) if empty else FIELD
    field, expected = chained(["anomalies", "detrend", "standardize"], data)
    plain, prepared = (gpupca.eof(source, 3, solver="exact") for source in (data, field))
    assert_contract(prepared, expected * coslat(FIELD))
    assert prepared.run.passes <= plain.run.passes + 1


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_day_of_year_anomalies_go_by_date(calendar, split):
    field = climate(1500, 3, 4, land=False, freq="D")
    field["time"] = xr.date_range("1980-01-01", periods=1500, calendar=calendar, use_cftime=True)
    date = field.time.dt.month * 100 + field.time.dt.day
    date = date.where((date != 229) | (calendar == "360_day"), 228).rename("date")
    expected = field.astype(float).groupby(date) - field.astype(float).groupby(date).mean()
    result = gpupca.eof(gpupca.open_field(field).anomalies("dayofyear"), 12)
    assert_contract(result, expected * coslat(field))
    np.testing.assert_allclose(result.reconstruct(), field, atol=2e-4)
    other = field.isel(time=slice(90)).assign_coords(time=xr.date_range("2001-01-01", periods=90))
    assert result.project(other).notnull().all()


@pytest.mark.parametrize(
    ("freq", "times", "start", "months", "years"),
    [
        ("MS", 48, "1980-01", "DJF", [1981, 1982, 1983]),
        ("MS", 48, "1980-01", [11, 12, 1, 2, 3], [1981, 1982, 1983]),
        ("MS", 30, "1980-01", "march", [1980, 1981, 1982]),
        ("D", 1185, "1980-12-02", "DJF", [1982, 1983, 1984]),
        ("D", 1184, "1980-12-01", "DJF", [1981, 1982, 1983]),
    ],
)
def test_only_complete_seasons_count(freq, times, start, months, years):
    field = gpupca.open_field(
        climate(times + (start == "1980-12-02"), 3, 4, freq=freq, start=start)
    )
    assert gpupca.eof(field.season(months), 1).pcs.time.dt.year.values.tolist() == years


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda f: f.season("DJM"), "run of months"),
        (lambda f: f.season([1, 3]), "run of months"),
        (lambda f: f.season("J"), "run of months"),
        (lambda f: f.select(time=(1980, "1980-06")).season("DJF"), "no season with all"),
        (lambda f: f.anomalies("week"), "'month', 'dayofyear' or 'hour'"),
        (lambda f: f.anomalies(base=(1950, 1960)), "base period has no month"),
        (lambda f: f.select(time=(2050, None)), "runs from 1980-01-01 to 1987-12-01"),
        (lambda f: f.select(time="spring"), "not a date"),
        (lambda f: f.select(lat=(85, 89)), "nothing is selected"),
        (lambda f: f.select(depth=5), "no 'depth' to select by: lat, lon, time"),
        (lambda f: f.weighted("sqrt"), "weights must be"),
        (lambda f: f.weighted(-np.ones(12)), "not negative"),
        (lambda f: f.weighted(np.ones(5)), "does not fit"),
        (lambda f: gpupca.eof(f.masked(np.zeros((12, 16)))), "no cell"),
    ],
)
def test_mistakes(step, message):
    with pytest.raises(GpupcaError, match=message):
        step(gpupca.open_field(FIELD))


@given(
    west=st.integers(-180, 359),
    width=st.integers(50, 360),
    shift=st.sampled_from([0, -180]),
    reverse=st.booleans(),
)
def test_regions_in_either_convention(west, width, shift, reverse):
    field = FIELD.assign_coords(lon=(FIELD.lon - shift) % 360 + shift).sortby("lon")
    field = field.isel(lat=slice(None, None, -1 if reverse else 1))
    east = west + width if width == 360 or west + width < 360 else west + width - 360
    result = gpupca.eof(gpupca.open_field(field).select(lat=(50, -30), lon=(west, east)), 2)
    expected = field.assign_coords(lon=(field.lon - west) % 360 + west).sortby("lon")
    expected = expected.sel(
        lon=expected.lon <= west + width, lat=(field.lat >= -30) & (field.lat <= 50)
    )
    assert_contract(result, expected * coslat(expected))
    np.testing.assert_allclose(result.eofs.lon, expected.lon)
    np.testing.assert_allclose(result.project(FIELD), result.pcs, atol=1e-4)


def test_only_the_chunks_needed_are_read(tmp_path, monkeypatch):
    import deflate

    field = climate(48, 40, 80, land=False)
    path = write_netcdf(tmp_path / "x.nc", field, zlib=True, chunksizes=(12, 10, 10))
    inflate, calls = deflate.zlib_decompress, []
    monkeypatch.setattr(deflate, "zlib_decompress", lambda *a: calls.append(1) or inflate(*a))
    chosen = gpupca.open_field(path).select(time=(1981, 1982), lat=(-80, -5), lon=(-40, 40))
    assert not calls
    gpupca.eof(chosen, 2)
    assert len(calls) == 2 * 2 * 2


def test_levels():
    field = xr.concat([FIELD, FIELD[::-1].assign_coords(time=FIELD.time), 2 * FIELD], "plev")
    field["plev"] = "plev", [850.0, 500, 250], {"units": "hPa"}
    result = gpupca.eof(gpupca.open_field(field).select(level=250), 3)
    assert result.eofs.dims == ("mode", "lat", "lon") and result.eofs.plev == 250
    assert_contract(result, 2 * FIELD * coslat(FIELD))
    np.testing.assert_allclose(result.project(field), result.pcs, atol=1e-4)
    assert gpupca.open_field(field).select(plev=[850, 250]).shape == (96, 2 * 192)


@pytest.mark.parametrize("factor", [1, 1e-10, 1e-25])
def test_standardizing_ignores_units_and_constant_cells(factor, split, device):
    field = FIELD.copy()
    field[:, 3, :4] = 0.1
    field[:, 4, :2] = np.tile(np.linspace(270, 290, 12), 8)[:, None]
    field = field * np.float32(factor)
    result = gpupca.eof(gpupca.open_field(field).anomalies().standardize(), 3)
    expected = standardized(anomalies(field.astype(float)))
    expected[:, 3, :4] = expected[:, 4, :2] = 0
    assert_contract(result, expected * coslat(field))
    assert result.run.counts["constant_cells"] == 6
    np.testing.assert_allclose(result.reconstruct()[:, 3:5, :2], field[:, 3:5, :2], rtol=1e-6)


def test_weights_align_by_name_and_an_ambiguous_shape_is_refused():
    square = climate(30, 10, 10)
    weights = np.linspace(1, 2, 10)
    with pytest.raises(GpupcaError, match="fits more than one axis"):
        gpupca.open_field(square).weighted(weights)
    with pytest.raises(GpupcaError, match="fits more than one axis"):
        gpupca.open_field(square.values, lat=square.lat.values)
    named = xr.DataArray(weights, {"lat": square.lat})
    for how in (weights[:, None], named, named[::-1], named.rename(lat="latitude")):
        result = gpupca.eof(gpupca.open_field(square).weighted(how), 2)
        assert_contract(result, square * named)
    assert result.run.weights == "custom"
    bare = gpupca.open_field(square.values, lat=square.lat.values[:, None])
    assert_contract(gpupca.eof(bare, 2), square * coslat(square))


def test_masks_and_nan_weights_leave_cells_out(split):
    keep = (FIELD.lat > -20) & (FIELD.lon < 200)
    expected = FIELD.where(keep).sel(lat=slice(-50, None))
    field = gpupca.open_field(FIELD)
    for masked in (field.masked(keep), field.weighted(coslat(FIELD).where(keep))):
        assert_contract(gpupca.eof(masked.select(lat=(-50, 90)), 2), expected * coslat(expected))


def tilted_grid(lats, lons):
    """True latitudes and longitudes of a grid whose pole is tilted by 50 degrees."""
    phi, lam, tilt = *np.radians(np.meshgrid(lats, lons, indexing="ij")), np.radians(50)
    x, y, z = np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)
    x, z = x * np.cos(tilt) - z * np.sin(tilt), x * np.sin(tilt) + z * np.cos(tilt)
    return np.degrees(np.arcsin(z)), np.degrees(np.arctan2(-y, -x))


@pytest.mark.parametrize("known_by", ["measures", "vertices", "centres", "rotated axes"])
def test_cell_areas_on_a_rotated_grid(known_by):
    rlat, rlon = np.arange(12) * 4.0 + 10, np.arange(16) * 3.0 - 20
    lat, lon = tilted_grid(rlat, rlon)
    areas = np.broadcast_to(np.cos(np.radians(rlat))[:, None], lat.shape)
    dataset = xr.Dataset({"v": (("time", "j", "i"), FIELD.values)}, {"time": FIELD.time})
    if known_by == "rotated axes":
        dataset["j"] = "j", rlat, {"standard_name": "grid_latitude", "units": "degrees"}
        dataset["i"] = "i", rlon, {"standard_name": "grid_longitude", "units": "degrees"}
    else:
        dataset = dataset.assign_coords(lat=(("j", "i"), lat), lon=(("j", "i"), lon))
    if known_by == "measures":
        areas = areas * np.linspace(1e6, 3e6, 16)
        dataset["area"], dataset.v.attrs["cell_measures"] = (("j", "i"), areas), "area: area"
    if known_by == "vertices":
        corners = [
            tilted_grid(rlat + y, rlon + x) for y, x in ((-2, -1.5), (-2, 1.5), (2, 1.5), (2, -1.5))
        ]
        for name, values in zip(("lat", "lon"), np.moveaxis(corners, 0, -1), strict=True):
            dataset[f"{name}_v"], dataset[name].attrs["bounds"] = (
                (("j", "i", "nv"), values),
                f"{name}_v",
            )
    field = gpupca.open_field(dataset)
    assert field.weighting == "area"
    np.testing.assert_allclose(field.weights, np.sqrt(areas / areas.mean()).reshape(-1), rtol=3e-3)
    if known_by == "centres":
        result = gpupca.eof(field.select(lat=(55, 80)).weighted("none"), 2)
        inside = np.where((lat >= 55) & (lat <= 80), FIELD, np.nan)
        np.testing.assert_allclose(result.variances, gpupca.eof(inside, 2).variances)
        np.testing.assert_allclose(result.project(dataset), result.pcs, atol=1e-4)
        with pytest.raises(GpupcaError, match="regrid"):
            result.project(dataset.assign_coords(lat=dataset.lat - 1))


def test_cell_areas_on_a_projected_grid_without_latitudes():
    pytest.importorskip("pyproj")
    y, x, radius = np.arange(12) * 3e5, np.arange(16) * 3e5, 6371e3
    dataset = xr.Dataset({"v": (("time", "y", "x"), FIELD.values, {"grid_mapping": "crs"})})
    for name, values in (("y", y), ("x", x)):
        dataset[name] = (
            name,
            values,
            {"standard_name": f"projection_{name}_coordinate", "units": "m"},
        )
    polar = {"straight_vertical_longitude_from_pole": 0, "latitude_of_projection_origin": 90}
    polar |= {"scale_factor_at_projection_origin": 1, "earth_radius": radius}
    dataset["crs"] = (), 0, {"grid_mapping_name": "polar_stereographic", **polar}
    areas = (1 + (x**2 + y[:, None] ** 2) / (4 * radius**2)) ** -2
    expected = np.sqrt(areas / areas.mean()).reshape(-1)
    np.testing.assert_allclose(gpupca.open_field(dataset).weights, expected, rtol=2e-3)


def test_stations_are_not_weighted_and_project_in_any_order():
    stations = FIELD.stack(station=["lat", "lon"]).reset_index("station").T.dropna("station")
    result = gpupca.eof(stations, 3)
    assert result.run.weights == "none"
    assert_contract(result, stations.T)
    np.testing.assert_allclose(result.project(stations[::-1]), result.pcs, atol=1e-4)


@pytest.mark.parametrize("standardize", [False, True])
def test_several_variables_on_different_grids(standardize, split, device, tmp_path):
    other = (1000 * climate(96, 7, 9, seed=1)).rename("slp").assign_attrs(units="Pa")
    write_netcdf(tmp_path / "a.nc", FIELD), write_netcdf(tmp_path / "b.nc", other)
    field = gpupca.open_field(tmp_path / "?.nc", ["sst", "slp"]).anomalies()
    field = field.standardize() if standardize else field
    gpupca.eof(field, 84).save(tmp_path / "out.nc")
    result, parts = gpupca.load(tmp_path / "out.nc"), []
    for part in (FIELD, other):
        part = anomalies(part.astype(float))
        part = (standardized(part) if standardize else part) * coslat(part)
        parts.append((part / np.sqrt(part.var("time", ddof=1).sum())).values.reshape(96, -1))
    assert_contract(result, np.hstack(parts))
    assert result.eofs.sst.shape == (84, 12, 16) and result.eofs.slp.shape == (84, 7, 9)
    np.testing.assert_allclose(result.project([other, FIELD]), result.pcs, atol=1e-5)
    np.testing.assert_allclose(result.reconstruct().slp, other, rtol=1e-6)
    assert gpupca.eof(field.balanced(False), 1).total > 100
    with pytest.raises(GpupcaError, match="same samples"):
        gpupca.eof([FIELD, other[1:]])


def test_stations_that_share_or_lack_a_position_go_by_their_numbers():
    places = {"lat": ("station", [10, 10, np.nan, 30.0]), "lon": ("station", [5, 5, 6, 7.0])}
    coords = {"time": FIELD.time, "station": [100, 101, 102, 103], **places}
    stations = xr.DataArray(
        climate(96, 2, 2, land=False).values.reshape(96, 4), coords, ["time", "station"]
    )
    result = gpupca.eof(stations, 2)
    np.testing.assert_allclose(result.project(stations[:, ::-1]), result.pcs, atol=1e-4)


def test_variables_are_never_paired_by_position_against_their_labels():
    members = xr.concat([FIELD, 2 * FIELD], "member").assign_coords(member=["r1", "r2"])
    years = FIELD.assign_coords(time=np.arange(96))
    for pair in ([members, members[::-1]], [years, years.assign_coords(time=years.time + 10)]):
        with pytest.raises(GpupcaError, match="same samples"):
            gpupca.eof(pair)


def test_members_as_the_only_samples():
    members = xr.concat(
        [climate(12, 4, 5, seed=i, land=False) for i in range(5)],
        pd.Index(list("abcde"), name="member"),
    )
    field = gpupca.open_field(members, sample_dim="member")
    result = gpupca.eof(field.select(time=(members.time[2], "1980-06"), member=list("abcd")), 2)
    assert result.eofs.shape == (2, 4, 4, 5)
    np.testing.assert_allclose(result.project(members)[:4], result.pcs, atol=1e-4)
