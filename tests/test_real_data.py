"""Public files as they are, against xarray and float64 NumPy, and published values."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from tests.helpers import assert_contract, coslat

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
COMPLETE = {
    "A1B_north_america.nc": ("air_temperature", "coslat"),
    "Tstorm.cdf": ("t", "coslat"),
    "cobe_sst.mon.mean.nc": ("sst", "coslat"),
    "era5_cancities.nc": ("tas", "none"),
    "hgt.nc": ("HGT", "coslat"),
    "hgt_djf.nc": ("z", "coslat"),
    "o3_GFDL-ESM4.nc": ("o3", "coslat"),
    "ostia_monthly.nc": ("surface_temperature", "coslat"),
    "rotpole_pr.nc": ("pr", "area"),
    "siconc_CanESM5_2020.nc": ("siconc", "area"),
    "split_ssr": ("ssr", "coslat"),
    "sst_CMIP6_ensemble.nc": ("sst", "coslat"),
    "sst_ndjfm_anom.nc": ("sst", "coslat"),
    "total_column_co2.nc": ("tcco2", "coslat"),
}


@pytest.mark.parametrize("name", COMPLETE)
def test_each_complete_file(real_data, name, tmp_path):
    path, (variable, weighting) = real_data / "grid" / name, COMPLETE[name]
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    datasets = [xr.load_dataset(file, decode_times=False) for file in files]
    time = "timestep" if name == "Tstorm.cdf" else "time"
    field = xr.concat([dataset[variable] for dataset in datasets], time).astype(float)
    if weighting == "area":
        areas = (
            datasets[0].areacello if "areacello" in datasets[0] else np.cos(np.radians(field.rlat))
        )
        field = field * np.sqrt(areas.astype(float) / areas.where(areas > 0).mean())
    field = field * coslat(field) if weighting == "coslat" else field
    field = field.stack(sample=[dim for dim in (time, "member") if dim in field.dims])
    gpupca.eof(gpupca.open_field(path, "tas" if "era5" in name else None), 3).save(
        tmp_path / "x.nc"
    )
    result = gpupca.load(tmp_path / "x.nc")
    assert result.run.weights == weighting
    assert_contract(
        result, field.transpose("sample", ...), tolerance=3e-5 if "rotpole" in name else 1e-5
    )
    np.testing.assert_allclose(
        result.project(path), result.pcs, atol=1e-5 * float(abs(result.pcs).max())
    )


def test_a_swath_in_plain_hdf5(real_data):
    import h5py

    path, name = real_data / "grid/MLS-Aura_IWC.he5", "HDFEOS/SWATHS/IWC/Data Fields/L2gpValue"
    with h5py.File(path) as file:
        values = file[name][:]
    values[values == np.float32(-999.99)] = np.nan
    assert_contract(gpupca.eof(gpupca.open_field(path, name), 3), values)


@pytest.mark.parametrize(
    ("name", "variable"),
    [("icon_ta_ps_850.nc", "ta"), ("pre.8912.mon.nc", "pre"), ("alboranSST_small.nc", "SST")],
)
def test_each_file_with_gaps(real_data, name, variable):
    path = real_data / "grid" / name
    with netCDF4.Dataset(path) as file:
        values = file[variable][:].filled(np.nan)
    field = gpupca.open_field(path, "ta" if variable == "ta" else None)
    result, filled = gpupca.eof(field), gpupca.fill(field).filled.values
    observed, sea = ~np.isnan(values), ~np.isnan(values).all(axis=0)
    assert result.run.solver == "als"
    assert result.run.counts["missing_fraction"] == pytest.approx(1 - observed[:, sea].mean())
    np.testing.assert_array_equal(filled[observed], values[observed])
    assert (np.isnan(filled) == ~sea).all()
    if variable != "SST":
        # So little is missing that filling it with the mean is nearly as good.
        anomalies = values.copy()
        anomalies[:, sea] = np.where(
            observed[:, sea], values[:, sea], np.nanmean(values[:, sea], axis=0)
        )
        weights = 1 if field.weights is None else field.weights
        rough = gpupca.eof(anomalies.reshape(len(values), -1) * weights, 3)
        np.testing.assert_allclose(result.variances[:3], rough.variances, rtol=0.15)


@pytest.mark.parametrize(
    ("name", "fractions"),
    [
        ("hgt_djf.nc", [0.40690, 0.18022, 0.10470, 0.08463]),
        ("sst_ndjfm_anom.nc", [0.48986, 0.12919, 0.07131, 0.06391]),
    ],
)
def test_published_variance_fractions(real_data, name, fractions, cli, tmp_path):
    status, out, _ = cli("eof", real_data / "grid" / name, "--modes", 4, "-o", tmp_path / "x.nc")
    assert status == 0 and all(f"{fraction:.5f}" in out for fraction in fractions)
    np.testing.assert_allclose(
        xr.load_dataset(tmp_path / "x.nc").variance_fraction, fractions, atol=5e-6
    )


@pytest.mark.parametrize("solver", ["exact", "randomized"])
@pytest.mark.parametrize("weighting", ["equal", "latitude", "area"])
def test_the_reference_solutions_of_eofs(real_data, weighting, solver):
    def reference(name):
        return np.load(real_data / "ref/eofs" / f"{name}.npy")

    field = gpupca.open_field(reference("sst"))
    if weighting != "equal":
        weights = reference(f"weights.{weighting}")
        field = field.weighted(weights[:, None] if weights.ndim == 1 else weights)
    result = gpupca.eof(field, 14, solver=solver)
    signs = np.sign(np.nansum(result.eofs * reference(f"eofs.{weighting}"), axis=(1, 2)))
    np.testing.assert_allclose(result.eigenvalues, reference(f"eigenvalues.{weighting}"), rtol=1e-5)
    np.testing.assert_allclose(
        result.eofs * signs[:, None, None], reference(f"eofs.{weighting}"), atol=1e-5
    )
    np.testing.assert_allclose(result.pcs * signs, reference(f"pcs.{weighting}"), atol=1e-4)
    shares = reference(f"variance.{weighting}")
    np.testing.assert_allclose(result.variance_fraction, shares / shares.sum(), rtol=1e-5)


def test_the_first_pc_of_winter_sst_is_nino_34(real_data):
    table = pd.read_csv(real_data / "ref/indices/enso_data.csv")
    index = table.set_index(pd.to_datetime(table["datetime"]))["Nino34"]
    winters = (
        (index - index.groupby(index.index.month).transform("mean")).rolling(5, center=True).mean()
    )
    winters = winters[winters.index.month == 1].dropna()
    pc = gpupca.eof(real_data / "grid/sst_ndjfm_anom.nc", 1).pcs[:, 0]
    ours, theirs = (
        pd.Series(pc.values, pc.time.dt.year.values),
        pd.Series(winters.values, winters.index.year),
    )
    assert ours.corr(theirs) == pytest.approx(0.98, abs=0.01)
