"""An output never replaces a file that the command reads."""

import pytest

from tests.helpers import climate, write_netcdf


@pytest.mark.parametrize(
    "words",
    [
        ("pc_regression", "sst.nc", "--target", "sst.nc", "--target-then", "regridded grids/a.nc"),
        ("mca", "sst.nc", "sst.nc", "--right-then", "regridded grids/a.nc"),
        ("eof", "sst.nc", "--then", "regridded grids/*.nc"),
        ("eof", "sst.nc", "--then", "regridded grids"),
    ],
)
def test_the_file_of_a_step_survives(cli, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grids").mkdir()
    for name in ("sst.nc", "grids/a.nc"):
        write_netcdf(tmp_path / name, climate(96, 3, 4))
    before = (tmp_path / "grids/a.nc").read_bytes()
    status, _, error = cli(*words, "-o", "grids/a.nc")
    assert status == 1 and "would overwrite the input" in error
    assert (tmp_path / "grids/a.nc").read_bytes() == before
