"""The result: conventions, projection, reconstruction and the file."""

import dataclasses

import h5py
import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca import GpupcaError
from gpupca.results import base, rendering
from tests.helpers import assert_contract, climate, coslat, matrix_with

FIELD = climate(48, 12, 16)


@pytest.fixture(scope="module")
def fit():
    return gpupca.eof(FIELD, 5)


@pytest.mark.parametrize("shape", [(5000, 20), (60000, 20), (20, 60000)])
@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_float32_with_a_large_mean(shape, solver, device):
    values = (101_300 + matrix_with(np.geomspace(1, 0.01, 20), *shape) * 500).astype("f4")
    assert_contract(gpupca.eof(values, 10, solver=solver), values)


def test_uncentred_fractions_are_of_the_uncentred_total():
    result = gpupca.eof(FIELD, 48, center=False)
    assert_contract(result, FIELD * coslat(FIELD), center=False)
    assert result.variance_fraction.sum() == pytest.approx(1)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_the_poles_are_finite_and_reconstruct(solver, split):
    field = climate(20, 30, 40, land=False)
    field["lat"] = np.linspace(-90, 90, 30, dtype="f4")
    result = gpupca.eof(field, 19, solver=solver)
    np.testing.assert_allclose(result.reconstruct(), field, atol=1e-3)


def test_the_short_side_is_used():
    values = matrix_with(np.arange(1, 11) ** -1.0, 100, 200_000, "f4")
    with gpupca.options(memory=gpupca.backend.resources.resident_bytes() + 800e6):
        singular = gpupca.svd(values, 3, solver="exact")[1]
    np.testing.assert_allclose(singular, [1, 1 / 2, 1 / 3], rtol=1e-5)


def test_left_out_modes_are_ten_or_what_the_data_allow():
    assert [gpupca.eof(FIELD[:times]).modes for times in (48, 5)] == [10, 4]


def test_nothing_mutates(fit):
    before = fit.eofs.copy(deep=True)
    with pytest.raises(ValueError, match="read-only"):
        fit.eofs.values[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.total = 1
    fit.eofs.attrs["x"] = fit.eofs.lat.attrs["x"] = 1
    xr.testing.assert_identical(fit.eofs, before)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: f.values,
        lambda f: f.isel(lat=slice(None, None, -1)),
        lambda f: f.assign_coords(lon=(f.lon + 180) % 360 - 180).sortby("lon"),
        lambda f: f.assign_coords(lat=f.lat + 1e-6, lon=f.lon - 1e-6),
        lambda f: f.rename(lat="latitude", lon="longitude").transpose("longitude", "time", ...),
        lambda f: f.reindex(lat=[*f.lat.values, 89.0], fill_value=np.float32(1)),
        lambda f: f.expand_dims(height=[2.0]).assign_attrs(units="kelvin").to_dataset(name="tos"),
        lambda f: f.astype(float).chunk(time=5),
    ],
)
def test_projection_aligns_by_coordinates(fit, change, device):
    np.testing.assert_allclose(fit.project(change(FIELD)), fit.pcs, atol=1e-4)


def test_new_dates_members_and_single_maps(fit, split):
    later = FIELD[:5].assign_coords(
        time=xr.date_range("2100", periods=5, calendar="360_day", use_cftime=True)
    )
    pcs = fit.project(later.expand_dims(scenario=["a", "b"]))
    assert pcs.dims == ("time", "scenario", "mode") and (pcs.time == later.time).all()
    np.testing.assert_allclose(pcs.sel(scenario="b"), fit.pcs[:5], atol=1e-4)
    for one in (FIELD[3], FIELD[3].drop_vars("time"), FIELD.values[3]):
        assert fit.project(one).dims == ("mode",)
        np.testing.assert_allclose(fit.project(one), fit.pcs[3], atol=1e-4)


def test_projection_reports_shares_of_the_new_variance(fit, split):
    np.testing.assert_allclose(
        fit.project(FIELD).attrs["variance_fraction"], fit.variance_fraction, 1e-5
    )
    other = 2 * FIELD[:20] - 280
    pcs = fit.project(other)
    expected = pcs.var("time") / (other * coslat(other)).var("time").sum()
    np.testing.assert_allclose(pcs.attrs["variance_fraction"], expected, rtol=1e-4)


@pytest.mark.parametrize("moving", [False, True])
def test_more_missing_cells_get_least_squares(fit, moving, split, device):
    hidden = np.random.default_rng(0).random(FIELD.shape if moving else FIELD.shape[1:]) < 0.2
    data = FIELD.where(~hidden).where(FIELD.time != FIELD.time[7])
    pcs = fit.project(data)
    weighted = ((data - FIELD.astype(float).mean("time")) * coslat(FIELD)).values.reshape(48, -1)
    for row in (0, 30):
        seen = ~np.isnan(weighted[row])
        expected = np.linalg.lstsq(fit.patterns[:, seen].T, weighted[row, seen])[0]
        np.testing.assert_allclose(pcs[row], expected, atol=1e-3)
    assert pcs.isnull().any("mode").values.nonzero()[0].tolist() == [7]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign_attrs(units="m"), "in m, but .* in K"),
        (lambda f: f.assign_coords(lon=f.lon + 3), "regrid"),
        (lambda f: f.isel(lat=slice(3, None)), "lacks 3 of the 12 values of lat"),
        (lambda f: f.values[:, :5], r"shape \(48, 5, 16\)"),
        (lambda f: f.mean("lon"), "lon"),
        (lambda f: f * np.nan, "no data"),
    ],
)
def test_projection_refuses(fit, change, message):
    with pytest.raises(GpupcaError, match=message):
        fit.project(change(FIELD))


def test_reconstruction(fit, monkeypatch, tmp_path):
    mean = FIELD.astype(float).mean("time")
    for modes, chosen in ((None, range(1, 6)), (2, [1, 2]), ([4, 2], [2, 4]), (0, [])):
        anomalies = (fit.pcs * fit.eofs).sel(mode=list(chosen)).sum("mode") / coslat(FIELD)
        np.testing.assert_allclose(fit.reconstruct(modes), anomalies + mean, atol=1e-4)
    eager = fit.reconstruct()
    assert eager.name == "sst" and eager.units == "K"
    monkeypatch.setattr(rendering, "_room", lambda: 50_000)
    assert fit.reconstruct().chunks
    xr.testing.assert_allclose(fit.reconstruct().compute(), eager)
    fit.reconstruction().save(tmp_path / "x.nc", "history")
    xr.testing.assert_allclose(xr.load_dataarray(tmp_path / "x.nc"), eager)
    with pytest.raises(GpupcaError, match=r"mode 6 .* has 5"):
        fit.reconstruct(6)


@pytest.mark.parametrize(
    "data",
    [
        FIELD,
        FIELD.values,
        FIELD.values[:, 0, 1],
        FIELD + 1j * FIELD.roll(time=3),
        FIELD.convert_calendar("360_day", align_on="date"),
        FIELD.rename(lon="mode").assign_attrs(flag=True, nothing=None, table={"a": 1}),
        FIELD.assign_coords(scale=("lon", list("abcdefghijklmnop")), height=2.0),
        FIELD.stack(point=["lat", "lon"]),
        FIELD.expand_dims(member=["r1", "r2"]),
    ],
)
def test_results_save_and_load_whole(data, tmp_path):
    result = gpupca.eof(data)
    result.save(tmp_path / "x.nc")
    loaded = gpupca.load(tmp_path / "x.nc")
    for name in ("eofs", "pcs", "eigenvalues", "variance_fraction", "total_variance"):
        xr.testing.assert_identical(getattr(loaded, name), getattr(result, name))
        getattr(result, name).real.to_netcdf(tmp_path / f"{name}.nc")
    xr.testing.assert_identical(loaded.reconstruct(), result.reconstruct())
    loaded.reconstruction().save(tmp_path / "field.nc", "history")
    np.testing.assert_allclose(loaded.project(data), result.pcs, atol=1e-3)
    assert loaded.summary() == result.summary()


def test_the_file_is_plain_cf(fit, tmp_path):
    fit.save(tmp_path / "x.nc")
    dataset = xr.load_dataset(tmp_path / "x.nc")
    assert dataset.eofs.dims == ("mode", "lat", "lon") and dataset.pcs.dims == ("time", "mode")
    assert dataset.mode.values.tolist() == [1, 2, 3, 4, 5] and dataset.lat.units == "degrees_north"
    assert {"solver", "device", "weights", "passes", "seed", "history"} < set(dataset.attrs)
    assert dataset.gpupca_format == 1 and dataset.attrs["weights"] == "coslat"


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError(28, "No space left"), "No space left"), (RuntimeError("NetCDF: HDF error"), "quota")],
)
def test_an_earlier_result_survives_a_failed_save(fit, tmp_path, monkeypatch, error, message):
    fit.save(tmp_path / "x.nc")
    before = (tmp_path / "x.nc").read_bytes()

    def disk_full(dataset, path):
        path.write_bytes(b"half")
        raise error

    monkeypatch.setattr(base, "write_netcdf", disk_full)
    with pytest.raises(GpupcaError, match=rf"x\.nc: .*{message}"):
        fit.save(tmp_path / "x.nc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_load_refuses_what_it_cannot_read(fit, tmp_path):
    FIELD.to_netcdf(tmp_path / "field.nc")
    for name in ("newer", "edited", "cut"):
        fit.save(tmp_path / f"{name}.nc")
    with (
        h5py.File(tmp_path / "newer.nc", "r+") as newer,
        h5py.File(tmp_path / "edited.nc", "r+") as edited,
    ):
        newer.attrs["gpupca_format"], edited.attrs["gpupca_layout"] = 99, "{"
    (tmp_path / "cut.nc").write_bytes((tmp_path / "cut.nc").read_bytes()[:3000])
    causes = {
        "field": "not a result",
        "newer": "upgrade",
        "edited": "",
        "cut": "truncated",
        "no": "No such",
    }
    for name, cause in causes.items():
        with pytest.raises(GpupcaError, match=rf"{name}\.nc.*{cause}"):
            gpupca.load(tmp_path / f"{name}.nc")


def test_names_in_bytes_are_saved_as_text(tmp_path):
    names = np.array(["Zürich".encode()] * 16)
    gpupca.eof(FIELD.assign_coords(name=("lon", names)), 1).save(tmp_path / "x.nc")
    assert gpupca.load(tmp_path / "x.nc").eofs["name"][0] == "Zürich"


def test_a_name_stays_text_in_the_reprs():
    result = gpupca.eof(FIELD.rename("<script>\x1b[2J"), 2)
    assert "<script>" not in result._repr_html_() and "\x1b" not in repr(result)
    assert "variance fraction" in repr(result)


def test_a_numpy_seed_is_saved(fit, tmp_path):
    seed, small = np.int64(3), climate(40, 4, 5)
    gappy = small.where(np.random.default_rng(0).random(small.shape) > 0.1)
    for result in (
        gpupca.bootstrap(fit, 2, draws=20, seed=seed),
        gpupca.fill(gappy, 2, seed=seed).result,
    ):
        result.save(tmp_path / "x.nc")
        assert gpupca.load(tmp_path / "x.nc").run.seed == 3
