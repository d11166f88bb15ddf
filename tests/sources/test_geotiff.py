"""GeoTIFF stacks."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca.errors import InputError
from gpupca.sources.formats.geotiff import dates_in
from tests.helpers import assert_contract, climate, coslat

pytest.importorskip("rioxarray")
rasterio = pytest.importorskip("rasterio")

FIELD = climate(12, 33, 36).isel(lat=slice(None, None, -1))
GRID = {"crs": "EPSG:4326", "transform": rasterio.Affine(10, 0, -5, 0, -5, 82.5)}


def write_tiff(path, values, descriptions=None, scales=None, **profile):
    profile = GRID | {"dtype": "float32", "nodata": -9999} | profile
    count, height, width = values.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as raster:
        raster.write(np.nan_to_num(values, nan=-9999).astype(profile["dtype"]))
        raster.descriptions = descriptions or raster.descriptions
        raster.scales = scales or raster.scales
    return path


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_bands_are_samples_each_with_its_own_scale(tmp_path, interleave, split):
    scales = 0.01 + 0.0001 * np.arange(12)
    packed = np.round(FIELD / scales[:, None, None])
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}
    layout = {"dtype": "int32", "interleave": interleave, **tiles}
    path = write_tiff(tmp_path / "ndvi_2001.tif", packed.values, scales=list(scales), **layout)
    result = gpupca.eof(pickle.loads(pickle.dumps(gpupca.open_field(path))), 3)
    assert_contract(result, packed * scales[:, None, None] * coslat(FIELD))
    assert result.run.weights == "coslat"


def test_bands_are_dated_by_their_descriptions(tmp_path):
    descriptions = FIELD.time.dt.strftime("%Y_%m_%d_NDVI").values.tolist()
    result = gpupca.eof(write_tiff(tmp_path / "x.tif", FIELD.values, descriptions), 2)
    np.testing.assert_array_equal(result.pcs.time, FIELD.time)


def test_a_file_for_each_date(tmp_path, cli):
    (tmp_path / "in").mkdir()
    for number, name in enumerate(FIELD.time.dt.strftime("%b.v2020.%Y.%m.tif").values):
        write_tiff(tmp_path / "in" / name, FIELD.values[[number]])
        (tmp_path / "in" / f"{name}.aux.xml").write_text("<PAMDataset></PAMDataset>")
    fit = ["eof", tmp_path / "in", "--modes", 3, "--checkpoint", tmp_path / "passes"]
    assert cli(*fit, "-o", tmp_path / "eof.nc")[0] == 0
    result = gpupca.load(tmp_path / "eof.nc")
    assert_contract(result, FIELD * coslat(FIELD))
    np.testing.assert_array_equal(result.pcs.time, FIELD.time)
    projected = result.project(tmp_path / "in/Mar.v2020.1980.03.tif")
    np.testing.assert_allclose(projected.values.ravel(), result.pcs[2], atol=1e-3)


def test_files_without_dates_follow_their_names(tmp_path):
    for number in range(6):
        write_tiff(tmp_path / f"scene{5 * number}.tif", FIELD.values[2 * number : 2 * number + 2])
    ours, theirs = gpupca.eof(tmp_path, 2), gpupca.eof(FIELD, 2)
    np.testing.assert_allclose(ours.pcs, theirs.pcs, atol=1e-3)


def test_dated_files_of_several_bands_need_a_word(tmp_path):
    for day in range(4):
        write_tiff(tmp_path / f"S2_2020010{day + 1}.tif", FIELD.values[3 * day : 3 * day + 3])
    with pytest.raises(InputError, match="sample_dim"):
        gpupca.open_field(tmp_path)
    weighted = (FIELD * coslat(FIELD)).values
    for dim, samples in (("time", 4), ("band", 12)):
        result = gpupca.eof(gpupca.open_field(tmp_path, sample_dim=dim), 2)
        assert_contract(result, weighted.reshape(samples, -1))


def test_another_grid_and_a_cut_file_are_errors(tmp_path):
    first = write_tiff(tmp_path / "2001.tif", FIELD.values[:1])
    shifted = rasterio.Affine(10, 0, 0, 0, -5, 82.5)
    write_tiff(tmp_path / "2002.tif", FIELD.values[1:2], transform=shifted)
    with pytest.raises(InputError, match="grids differ"):
        gpupca.open_field(tmp_path)
    first.write_bytes(write_tiff(first, FIELD.values).read_bytes()[:20_000])
    with pytest.raises(InputError, match="truncated"):
        gpupca.eof(first)


@pytest.mark.parametrize(
    ("names", "dates"),
    [
        (["MOD13A2.A2020049.h18v04.061.2020335022518"], ["2020-02-18"]),
        (["chirps-v2.0.1981.01.31", "chirps-v2.0.1981.02.01"], ["1981-01-31", "1981-02-01"]),
        (["S1_20200101T060102", "S1_20200101T183000"], ["2020-01-01T06:01", "2020-01-01T18:30"]),
        (["t_2020010100", "t_2020010106"], ["2020-01-01T00", "2020-01-01T06"]),
        (["base1991_2001", "base1991_2002"], ["2001", "2002"]),
        (["rain_199912", "rain_200001"], ["1999-12", "2000-01"]),
        (["frame_0999", "frame_2000"], None),
    ],
)
def test_dates_in_names(names, dates):
    np.testing.assert_array_equal(dates_in(names), dates and np.array(dates, "M8"))


@pytest.mark.parametrize(
    "spelling", ["tas_%m_%Y_V.2.1", "ndvi_%d-%m-%Y", "%m-%d-%Y_rain", "sm.%d.%m.%Y"]
)
def test_names_that_end_in_the_year_are_dated(spelling):
    dates = pd.date_range("2018-11", periods=16, freq="MS")
    found = dates_in(list(dates.strftime(spelling)))
    np.testing.assert_array_equal(found.astype("M8[s]"), dates)
