"""Which files a folder stands for, and files that are not what their names say."""

import bz2
import gzip
import shutil

import pytest

import gpupca
from gpupca.errors import InputError
from tests.helpers import assert_contract, climate, coslat, write_netcdf

FIELD = climate(24)
NAMES = [f"wrfout_d01_198{year}-01-01_00:00:00" for year in (0, 1)]


@pytest.fixture
def run(tmp_path):
    write_netcdf(tmp_path / NAMES[0], FIELD[:12], "NETCDF3_64BIT")
    write_netcdf(tmp_path / NAMES[1], FIELD[12:])
    (tmp_path / "README").write_text("CDF files, made from GRIB input")
    (tmp_path / "rsl.out.0000").write_text("Timing for main")
    (tmp_path / f"{NAMES[0]}.md5").write_text("d41d8cd98f00b204e9800998ecf8427e")
    (tmp_path / "wrfout_d01.log").touch()
    (tmp_path / "wrf.exe").write_bytes(b"\x7fELF\x02\x01" + bytes(100))
    (tmp_path / "lost").symlink_to(tmp_path / "nowhere")
    (tmp_path / "figures").mkdir()
    return tmp_path


def test_strays_beside_files_without_a_suffix_change_nothing(run):
    assert_contract(gpupca.eof(f"{run}/wrfout_*", 3), FIELD * coslat(FIELD))
    write_netcdf(run / f"{NAMES[1]}.bak", FIELD[12:] + 1)
    (run / "quicklook.tif").write_bytes(b"II*\0" + bytes(100))
    assert_contract(gpupca.eof(run, 3), FIELD * coslat(FIELD))


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"<html>404</html>", "HTML")])
def test_a_damaged_file_of_the_series_is_not_taken_for_a_stray(run, content, cause):
    (run / NAMES[0].replace("1980", "1982")).write_bytes(content)
    for source in (run, f"{run}/wrfout_*"):
        with pytest.raises(InputError, match=f"1982.*{cause}"):
            gpupca.open_field(source)


def test_a_second_download_is_left_out(tmp_path):
    write_netcdf(tmp_path / "sst.nc", FIELD)
    write_netcdf(tmp_path / "sst.nc.1", FIELD + 1)
    assert gpupca.open_field(tmp_path).paths == (str(tmp_path / "sst.nc"),)


@pytest.mark.parametrize("kind", ["zip", "tar", "gzip", "bzip2", "HTML", "XML", "JSON"])
def test_a_download_is_named_as_what_it_is(tmp_path, kind):
    (tmp_path / "inner").mkdir()
    data = write_netcdf(tmp_path / "inner/sst.nc", FIELD).read_bytes()
    path = tmp_path / "download.nc"
    contents = {
        "gzip": gzip.compress(data),
        "bzip2": bz2.compress(data),
        "HTML": b"\xef\xbb\xbf\n<!-- proxy -->\n<!DOCTYPE HTML>\n<title>Sign in</title>",
        "XML": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
        "JSON": b'{"error": "quota"}',
    }
    if kind in contents:
        path.write_bytes(contents[kind])
    else:
        shutil.move(shutil.make_archive(tmp_path / "made", kind, tmp_path / "inner"), path)
    with pytest.raises(InputError, match=f"download.nc: this is (an? )?{kind}"):
        gpupca.open_field(path)


def test_a_folder_of_archives_says_so(tmp_path):
    (tmp_path / "sst.nc.gz").write_bytes(gzip.compress(b"CDF\x01"))
    with pytest.raises(InputError, match=r"sst\.nc\.gz is a gzip archive"):
        gpupca.open_field(tmp_path)


def test_backend_kwargs_reach_xarray(tmp_path, cli):
    FIELD.to_netcdf(tmp_path / "x.nc", group="a")
    (FIELD * 2).to_netcdf(tmp_path / "x.nc", "a", group="b")
    with gpupca.options(checkpoint=tmp_path / "passes"):
        for group, field in (("a", FIELD), ("b", FIELD * 2)):
            opened = gpupca.open_field(tmp_path / "x.nc", backend_kwargs={"group": group})
            assert_contract(gpupca.eof(opened, 2), field * coslat(field))
    assert cli("info", tmp_path / "x.nc", "--backend-kwargs", "group=b")[0] == 0
    assert "grop" in cli("info", tmp_path / "x.nc", "--backend-kwargs", "grop=b")[2]
