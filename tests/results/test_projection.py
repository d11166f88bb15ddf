"""`project` and `index`, against xarray in float64."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca import open_field
from gpupca.errors import InputError
from tests.helpers import climate, coslat


def seasonal(seed=0, **how):
    field = climate(120, 8, 12, seed=seed, **how)
    cycle = 12 * np.sin(np.radians(field.lat)) * np.cos(field.time.dt.dayofyear * np.pi / 182.5)
    return (field + cycle).transpose(*field.dims).astype("f4").rename("sst").assign_attrs(units="K")


OBSERVED = seasonal()
MODEL = (seasonal(1, land=False, start="2031-01") + 3 * np.cos(OBSERVED.lon)).assign_attrs(
    units="K"
)
MODEL = MODEL.rename("sst")


def anomalies(field, by="month", base=slice(None)):
    field = field.astype(float)
    means = field.sel(time=base).groupby(f"time.{by}").mean()
    return (field.groupby(f"time.{by}") - means).drop_vars(by).assign_attrs(field.attrs)


def on(fit, prepared):
    return xr.dot((prepared * coslat(prepared)).fillna(0), fit.eofs.fillna(0), dim=["lat", "lon"])


def close(found, expected, atol=2e-3):
    np.testing.assert_allclose(found, expected, atol=atol)


@pytest.fixture(scope="module")
def fit():
    return gpupca.eof(open_field(OBSERVED).anomalies(), 3)


def test_each_choice_of_steps(fit, split, device):
    own = on(fit, anomalies(MODEL))
    close(fit.project(MODEL, steps="own"), own)
    close(fit.project(open_field(MODEL).anomalies()), own)
    close(fit.project(anomalies(MODEL), steps="none"), own)
    observed = OBSERVED.astype(float).groupby("time.month").mean()
    close(fit.project(MODEL), on(fit, MODEL.groupby("time.month") - observed))


def test_a_selection_after_own_steps_keeps_its_anomalies(fit):
    one = fit.project(open_field(OBSERVED).anomalies().select(time="1985-06"))
    close(one, fit.pcs.sel(time="1985-06"))


def test_a_field_that_is_only_selected_is_raw(fit):
    winter = fit.project(open_field(OBSERVED).select(month="DJF"))
    close(winter, fit.pcs[fit.pcs.time.dt.season == "DJF"])


def test_own_steps_keep_the_zero_of_their_base(fit):
    field = open_field(MODEL).anomalies(base=(2031, 2033))
    close(fit.project(field), on(fit, anomalies(MODEL, base=slice("2031", "2033"))))


def test_standardizing_is_the_fits_unless_the_data_has_its_own():
    fit = gpupca.eof(open_field(OBSERVED).anomalies().standardize(), 2)
    ours, theirs = anomalies(OBSERVED), anomalies(2 * MODEL)
    close(fit.project(2 * MODEL, steps="own"), on(fit, theirs / theirs.std("time", ddof=1)))
    scaled = on(fit, theirs / ours.std("time", ddof=1))
    close(fit.project(theirs, steps="none"), scaled)
    close(fit.project(open_field(2 * MODEL).anomalies()), scaled)


def test_own_steps_with_gaps(fit, split):
    holed = MODEL.where(np.random.default_rng(0).random(MODEL.shape) > 0.1)
    weighted = anomalies(holed) * coslat(holed)
    row = weighted[7].values.ravel()
    seen = ~np.isnan(row + fit.patterns[0])
    expected = np.linalg.lstsq(fit.patterns[:, seen].T, row[seen])[0]
    close(fit.project(holed, steps="own")[7], expected)


@pytest.mark.parametrize(
    ("units", "factor", "offset"), [("degC", 1, -273.15), ("degF", 1.8, -459.67), ("mK", 1e3, 0)]
)
def test_units_are_converted(fit, units, factor, offset, split):
    raw = (OBSERVED.astype(float) * factor + offset).astype("f4").assign_attrs(units=units)
    before = raw.copy(deep=True)
    close(fit.project(raw), fit.pcs)
    close(fit.project(raw, steps="own"), fit.pcs)
    close(fit.project(anomalies(raw), steps="none"), fit.pcs)
    xr.testing.assert_identical(raw, before)


def test_a_fit_of_anomalies_takes_anomalies_on_another_scale():
    ready = anomalies(OBSERVED)
    fit = gpupca.eof(ready, 2)
    close(fit.project((1.8 * ready).assign_attrs(units="degF")), fit.pcs)
    with pytest.raises(InputError, match="'own'"):
        fit.project(OBSERVED)


def test_a_packed_file_in_other_units(fit, tmp_path):
    packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 15, "_FillValue": -32768}
    (OBSERVED - 273.15).assign_attrs(units="degC").to_netcdf(
        tmp_path / "c.nc", encoding={"sst": packing}
    )
    close(fit.project(tmp_path / "c.nc"), fit.pcs, 5e-3)


@pytest.mark.parametrize("labels", [["a", "b", "c"], [5, 7, 9]])
def test_a_scalar_coordinate_says_whose_climatology_to_remove(labels):
    models = xr.concat([seasonal(seed, land=False) + 3 * seed for seed in range(3)], "model")
    models = models.assign_coords(model=labels)
    fit = gpupca.eof(open_field(models).anomalies(per="model").detrend(per="model"), 2)
    one, expected = models.sel(model=labels[2]), fit.pcs.sel(model=labels[2])
    assert fit.project(one).model == labels[2]
    close(fit.project(one), expected)
    close(fit.project(one, steps="own"), expected)
    close(fit.project(one[5]), expected[5])
    with pytest.raises(InputError, match="this data has model other"):
        fit.project(one.assign_coords(model="other"))


@pytest.mark.parametrize("steps", ["fitted", "own"])
def test_a_coarser_grid_gives_each_cell_the_value_of_the_one_around_it(steps):
    fine = seasonal(land=False).assign_coords(lat=np.arange(8) * 20.0 - 70)
    fit, coarse = gpupca.eof(open_field(fine).anomalies(), 3), fine.coarsen(lat=2, lon=2).mean()
    spread = fine.copy(data=coarse.values.repeat(2, axis=1).repeat(2, axis=2)).astype(float)
    climatology = (fine if steps == "fitted" else spread).groupby("time.month").mean()
    weighted = (spread.groupby("time.month") - climatology) * coslat(fine)
    expected = (weighted * fit.eofs).sum(["lat", "lon"]) / fit.pcs.std("time", ddof=1)
    found = fit.index(coarse, regrid=True, steps=steps, check=False)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_another_grid(fit):
    lat = (OBSERVED.lat.values[:, None] + np.array([-1, 1]) * 160 / 28).ravel().clip(-89, 89)
    finer = OBSERVED.isel(lat=np.arange(8).repeat(2), lon=np.arange(12).repeat(2))
    finer = finer.assign_coords(lat=lat, lon=np.arange(24) * 15 - 7.5)
    with pytest.raises(InputError, match="regrid=True"):
        fit.project(finer)
    close(fit.project(finer, regrid=True), fit.pcs)
    close(fit.project(open_field(finer).regridded(fit)), fit.pcs)
    close(fit.project(open_field(finer + 5).anomalies(), regrid=True), fit.pcs)


def test_standardizing_before_a_mean_is_done_once():
    fit = gpupca.eof(open_field(OBSERVED).anomalies().standardize().mean("lat"), 2)
    close(fit.project(2 * OBSERVED, "own"), fit.pcs)
    close(fit.project(anomalies(OBSERVED), "none"), fit.pcs)
    with pytest.raises(InputError, match="needs that step too"):
        fit.project(open_field(OBSERVED).anomalies().standardize())


def test_maps_of_the_cells_are_repeated():
    land_free = seasonal(land=False)
    field = open_field(land_free).anomalies().remove_mean("space").select(lat=(-40, 40)).mean("lat")
    fit = gpupca.eof(field, 2)
    for data, steps in ((land_free, "fitted"), (land_free + 2, "own"), (field, "fitted")):
        close(fit.project(data, steps), fit.pcs)
    ready = anomalies(land_free)
    ready = ready - ready.weighted(coslat(ready) ** 2).mean(["lat", "lon"])
    close(fit.project(ready, "none"), fit.pcs)
    band = ready.sel(lat=slice(-40, 40))
    close(fit.project(band.weighted(coslat(band) ** 2).mean("lat"), "none"), fit.pcs)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (anomalies, "anomalies already"),
        (lambda f: anomalies(f)[3], "times as large"),
        (lambda f: f[:14].resample(time="5D").interpolate(), "time step is 5 days"),
        (lambda f: f.resample(time="YS").mean(), "longer time step"),
        (lambda f: open_field(f).detrend(), "remove no climatology"),
    ],
)
def test_unsuited_data_is_refused_with_the_choices(fit, change, cause):
    with pytest.raises(InputError, match=f"{cause}.*'own'.*'none'"):
        fit.project(change(OBSERVED))
    assert fit.project(change(OBSERVED), check=False).notnull().all()


def test_anomalies_of_a_field_with_a_small_mean_are_noticed():
    rain = (anomalies(OBSERVED) + 0.7).rename("rain")
    with pytest.raises(InputError, match="anomalies already"):
        gpupca.eof(open_field(rain).anomalies(), 2).project(anomalies(rain))


def test_raw_data_is_not_anomalies(fit):
    with pytest.raises(InputError, match="times as large"):
        fit.project(OBSERVED, steps="none")


def test_what_may_be_meant_is_not_refused(fit):
    close(fit.project(OBSERVED[::12]), fit.pcs[::12])
    close(fit.project(OBSERVED[[0, 1, 50]]), fit.pcs[[0, 1, 50]])
    assert fit.project(OBSERVED + 5).notnull().all()


def test_a_trend_is_carried_only_so_far():
    fit = gpupca.eof(open_field(OBSERVED).anomalies().detrend(), 2)
    assert fit.project(seasonal(start="1989-01")).notnull().all()
    with pytest.raises(InputError, match=r"2040-12-01 lies far outside.*'own'"):
        fit.project(MODEL)


def test_a_base_period_that_the_data_lacks():
    fit = gpupca.eof(open_field(OBSERVED).anomalies(base=(1981, 1985)), 2)
    with pytest.raises(InputError, match=r"base period.*steps of its own"):
        fit.project(MODEL, steps="own")
    with pytest.raises(InputError, match="not 'refit'"):
        fit.project(MODEL, steps="refit")


def test_a_trend_that_was_saved_without_dates_projects_dated_data(tmp_path):
    days = np.arange(120) * 30.0 + 15
    attrs = {"units": "days since 1950-01-01", "calendar": "360"}
    fit = gpupca.eof(open_field(OBSERVED.assign_coords(time=days)).detrend(), 2)
    # As the release that knew no calendar "360" saved it.
    samples = replace(fit.samples, coords={"time": xr.Variable("time", days, attrs)})
    replace(fit, samples=samples).save(tmp_path / "old.nc")
    dated = OBSERVED.assign_coords(time=("time", days, attrs))
    old = gpupca.load(tmp_path / "old.nc")
    close(old.project(dated[30:]), fit.pcs[30:])
    close(old.reconstruct(pcs=old.project(dated)), fit.reconstruct())


def test_index_on_a_base_period():
    fit = gpupca.eof(open_field(OBSERVED).anomalies(base=(1982, 1986)).detrend(), 3)
    in_base = fit.pcs.sel(time=slice("1982", "1986"))
    expected = (fit.pcs - in_base.mean("time")) / in_base.std("time", ddof=1)
    close(fit.index(), expected)
    close(fit.index(OBSERVED[5:9], [3]), expected[5:9, 2:])
    close(fit.index(OBSERVED + 2, steps="own"), expected)
    assert fit.index(modes=[3]).mode.values.tolist() == [3]
    late = fit.index(base=(1987, None)).sel(time=slice("1987", None))
    close([late.mean("time"), late.std("time", ddof=1)], [[0] * 3, [1] * 3])
    with pytest.raises(InputError, match="0 samples in the base"):
        fit.index(base=(2000, 2010))


def test_index_without_a_base(fit):
    close(
        fit.index(anomalies(MODEL), steps="none"),
        on(fit, anomalies(MODEL)) / fit.pcs.std("time", ddof=1),
    )


KINDS = {
    "rotated": lambda f: gpupca.rotate(gpupca.eof(f, 3), method="promax"),
    "hilbert": lambda f: gpupca.hilbert_eof(f, 2),
    "extended": lambda f: gpupca.extended_eof(f, 3, modes=2),
    "ssa": lambda f: gpupca.ssa(f, 3, 2),
    "pop": lambda f: gpupca.pop(f, 3),
    "lfca": lambda f: gpupca.lfca(f, 24, pca_modes=4),
    "mca": lambda f: gpupca.mca(f, f, 2),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_result(kind):
    result = KINDS[kind](open_field(OBSERVED).anomalies().detrend())
    series = result.project(OBSERVED)
    biased = (OBSERVED - 270).assign_attrs(units="degC")
    close(result.project(biased, steps="own"), series)
    close(result.index(biased, steps="own"), result.index())
    close(result.index().std("time", ddof=1), 1, 0.02)
    close(result.reconstruct(pcs=series), result.reconstruct())
    with pytest.raises(InputError, match="'none'"):
        result.project(anomalies(OBSERVED))


def test_evaluation_of_a_model(fit, split, device):
    found = fit.evaluate(MODEL, [1, 3])
    model = anomalies(MODEL).where(OBSERVED[0].drop_vars("time").notnull())
    pcs = on(fit, model).sel(mode=[1, 3])
    maps = (xr.cov(model, pcs, "time") / pcs.std("time", ddof=1)).transpose("mode", ...)
    areas = (coslat(model) ** 2).broadcast_like(model[0])
    close(found.regression_maps, maps)
    close(found.variance_fraction, pcs.var("time") / (model.var("time") * areas).sum(), 1e-5)
    observed = fit.regression_maps([1, 3])
    close(found.pattern_correlation, xr.corr(maps, observed, ["lat", "lon"], weights=areas), 1e-4)
    close(found.amplitude_ratio, pcs.std("time") / fit.pcs.std("time"), 1e-4)


def test_observations_evaluate_as_perfect(fit):
    for result in (fit, gpupca.rotate(fit, method="promax")):
        found = result.evaluate(OBSERVED)
        close([found.pattern_correlation, found.amplitude_ratio], 1, 1e-4)
        close(found.variance_fraction, result.variance_fraction, 1e-5)


@pytest.mark.parametrize("clouds", [False, True])
@pytest.mark.parametrize("step", ["remove_mean", "mean"])
def test_a_mean_over_other_cells_never_meets_the_fits_climatology(step, clouds, tmp_path):
    whole = seasonal(land=False) + 25 * coslat(OBSERVED).astype("f4") ** 2
    whole = whole.rename("sst").assign_attrs(units="K")
    ocean = whole.where((whole.lat > whole.lat.min()) | (whole.lon > 100))
    cloudy = ocean.where(np.random.default_rng(0).random(ocean.shape) > 0.02)
    field = open_field(cloudy if clouds else ocean).anomalies()
    field = field.mean("lat") if step == "mean" else field.remove_mean().select(lat=(0, 90))
    gpupca.eof(field, 2).save(tmp_path / "fit.nc")
    fit = gpupca.load(tmp_path / "fit.nc")

    np.testing.assert_allclose(fit.index(ocean), fit.index(), atol=0.3 if clouds else 1e-3)
    close(fit.index(whole), fit.index(ocean))
    less = ocean.where(ocean.lat > ocean.lat.min())
    with pytest.raises(InputError, match=r"lacks .*% of the area.*'own'"):
        fit.index(less)
    assert abs(fit.index(less, steps="own").mean()) < 1e-3
