"""What the command says of its input, and of words that it cannot place."""

import pytest

from gpupca.cli import main
from tests.helpers import climate, write_netcdf


def test_info_says_that_levels_count_equally(tmp_path, capsys):
    field = climate(24, 3, 4).expand_dims(depth=[5.0, 50.0], axis=1)
    path = str(write_netcdf(tmp_path / "in.nc", field))
    for words, said in (([], True), (["--select", "depth=5"], False)):
        assert main(["info", path, "--device", "cpu", *words]) == 0
        assert ("levels count equally" in capsys.readouterr().out) == said


@pytest.mark.parametrize(
    "words",
    [
        ["info", "in.nc", "--from", "http://me:s3cr3t@127.0.0.1/x.nc"],
        ["info", "in.nc", "--from=http://127.0.0.1/x.nc?token=s3cr3t"],
        ["info", "in.nc", "--storage_options", "secret=s3cr3t"],
        ["http://me:s3cr3t@127.0.0.1/x.nc"],
    ],
)
def test_a_mistyped_command_repeats_no_secret(words, capsys):
    with pytest.raises(SystemExit):
        main(words)
    error = capsys.readouterr().err
    assert "error" in error and "s3cr3t" not in error
