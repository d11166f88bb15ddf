"""GRIB files and folders."""

import pickle

import numpy as np
import pytest

import gpupca
from gpupca.errors import InputError
from tests.helpers import assert_contract, climate, coslat

pytest.importorskip("cfgrib")
eccodes = pytest.importorskip("eccodes")

FIELD = climate(20, 9, 12, freq="D").isel(lat=slice(None, None, -1))
SURFACE = {"shortName": "2t"}
ALOFT = {"shortName": "t", "typeOfLevel": "isobaricInhPa", "level": 500}


def write_grib(path, field, keys, edition=2):
    """Appends a message for each map."""
    grid = {
        "Ni": 12,
        "Nj": 9,
        "iDirectionIncrementInDegrees": 30,
        "jDirectionIncrementInDegrees": 20,
    }
    for end, lat, lon in (("First", 80, 0), ("Last", -80, 330)):
        grid[f"latitudeOf{end}GridPointInDegrees"] = lat
        grid[f"longitudeOf{end}GridPointInDegrees"] = lon
    with path.open("ab") as stream:
        for day in field:
            message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
            date = {"dataDate": int(day.time.dt.strftime("%Y%m%d")), "dataTime": 0}
            for key, value in (
                grid | keys | date | {"bitsPerValue": 24, "bitmapPresent": 1}
            ).items():
                eccodes.codes_set(message, key, value)
            eccodes.codes_set_values(message, day.fillna(9999).values.astype(float).ravel())
            eccodes.codes_write(message, stream)
            eccodes.codes_release(message)
    return path


@pytest.mark.parametrize("names", [("a.grib2", "b.grb2"), ("gfs.pgrb2.d01", "gfs.pgrb2.d11")])
def test_a_folder_is_streamed_and_left_as_it_was(tmp_path, names, split):
    write_grib(tmp_path / names[0], FIELD[:19], SURFACE)
    write_grib(tmp_path / names[1], FIELD[19:], SURFACE)
    (tmp_path / f"{names[0]}.idx").write_text("1:0:d=1980010100:TMP:2 m above ground:anl:")
    before = set(tmp_path.iterdir())
    field = pickle.loads(pickle.dumps(gpupca.open_field(tmp_path)))
    result = gpupca.eof(field, 3)
    assert_contract(result, FIELD * coslat(FIELD))
    np.testing.assert_array_equal(result.pcs[result.pcs.dims[0]], FIELD.time)
    assert set(tmp_path.iterdir()) == before


def test_a_mixed_file_says_which_keys_to_give(tmp_path, cli):
    path = write_grib(tmp_path / "x.grib", FIELD, ALOFT)
    write_grib(path, FIELD * 2, {"shortName": "t", "typeOfLevel": "surface"})
    with pytest.raises(InputError, match=r"filter_by_keys.*'isobaricInhPa'.*'surface'"):
        gpupca.open_field(path, "t")
    with gpupca.options(checkpoint=tmp_path / "passes"):
        for level, field in (("isobaricInhPa", FIELD), ("surface", FIELD * 2)):
            keys = {"filter_by_keys": {"typeOfLevel": level}}
            result = gpupca.eof(gpupca.open_field(path, backend_kwargs=keys), 2)
            assert_contract(result, field * coslat(field))
    out, chosen = tmp_path / "eof.nc", ["--filter-by-keys", "typeOfLevel=surface"]
    assert cli("eof", path, *chosen, "--modes", 2, "-o", out)[0] == 0
    assert cli("project", out, path, *chosen, "-o", tmp_path / "pcs.nc")[0] == 0
    error = cli("info", path, "--filter-by-keys", "typeOfLevel=sea")[2]
    assert "no GRIB message has" in error and "'surface'" in error


def test_any_key_that_cfgrib_blames_is_offered(tmp_path):
    path = write_grib(tmp_path / "x.grib", FIELD[:10], ALOFT | {"centre": 7})
    write_grib(path, FIELD[10:], ALOFT | {"centre": 78})
    with pytest.raises(InputError, match=r"\{'centre': 'kwbc'\}; \{'centre': 'edzw'\}"):
        gpupca.open_field(path)


def test_naming_the_variable_may_be_enough(tmp_path):
    path = write_grib(tmp_path / "x.grib", FIELD[:10] * 2, SURFACE, edition=1)
    write_grib(path, FIELD, ALOFT, edition=1)
    with pytest.raises(InputError, match="'shortName': '2t'"):
        gpupca.open_field(path)
    assert_contract(gpupca.eof(gpupca.open_field(path, "t"), 2), FIELD * coslat(FIELD))


def test_repeated_messages_count_once_unless_they_differ(tmp_path):
    path = write_grib(tmp_path / "x.grib", FIELD, SURFACE)
    assert_contract(gpupca.eof(write_grib(path, FIELD[3:5], SURFACE), 2), FIELD * coslat(FIELD))
    write_grib(path, FIELD[7:8] + 1, SURFACE)
    with pytest.raises(InputError, match="two different maps for 19800108"):
        gpupca.eof(path, 2)


def test_a_folder_of_steps_for_each_member(tmp_path):
    for member in (1, 2):
        (tmp_path / f"e{member}").mkdir()
        for step in range(5):
            keys = SURFACE | {"step": 6 * step}
            day = (member * FIELD[step : step + 1]).assign_coords(time=FIELD.time[:1])
            write_grib(tmp_path / f"e{member}/gfs.f{6 * step:03}", day, keys)
    result = gpupca.eof(gpupca.open_field(tmp_path, concat="member"), 2)
    assert_contract(result, np.concatenate([k * FIELD[:5] * coslat(FIELD) for k in (1, 2)]))
    assert result.pcs.shape == (5, 2, 2)


def test_a_file_that_is_cut_short_is_an_error(tmp_path):
    path = write_grib(tmp_path / "x.grib", FIELD, SURFACE)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        gpupca.eof(path)
