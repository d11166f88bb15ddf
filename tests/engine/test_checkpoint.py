"""Jobs that are killed and run again."""

import dask.array as da
import numpy as np
import pytest

import gpupca
from gpupca.engine.executors import executor
from tests.helpers import climate, write_netcdf

FIELD = climate(120, 20, 30)
GAPPY = FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.1)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("solver", "data"),
    [("exact", FIELD), ("randomized", FIELD), ("auto", GAPPY)],
    ids=["exact", "randomized", "als"],
)
def test_a_job_stopped_after_every_pass_gives_the_same_result(
    solver, data, split, device, tmp_path, monkeypatch
):
    field = gpupca.open_field(write_netcdf(tmp_path / "x.nc", data[:48, :10])).standardize()
    field = field.anomalies() if data is FIELD else field
    expected, run, ran = gpupca.eof(field, 2, solver=solver), executor.Threads.run, []

    def once(self, task, *arguments):
        if ran[-1] not in (None, task.number):
            raise Killed
        ran[-1] = task.number
        return run(self, task, *arguments)

    monkeypatch.setattr(executor.Threads, "run", once)
    result = None
    with gpupca.options(checkpoint=tmp_path / "saved"):
        while result is None and len(ran) < 100:
            ran.append(None)
            try:
                result = gpupca.eof(field, 2, solver=solver)
            except Killed:
                continue
    assert ran == list(range(1, result.run.passes + 1))
    assert result.run.counts["resumed_passes"] == result.run.passes - 1
    np.testing.assert_allclose(result.variances, expected.variances, rtol=1e-5)
    np.testing.assert_allclose(result.patterns, expected.patterns, atol=1e-4)


def resumed(data, folder, **settings):
    with gpupca.options(checkpoint=folder):
        result = gpupca.eof(data, **{"modes": 3, "solver": "randomized"} | settings)
    return result.run.counts.get("resumed_passes", 0), result


def test_other_input_or_settings_never_use_a_checkpoint(tmp_path):
    path, saved = write_netcdf(tmp_path / "x.nc", FIELD), tmp_path / "saved"
    field = gpupca.open_field(path)
    first = resumed(field, saved)[1]
    assert resumed(field, saved)[0] == first.run.passes
    for other in (
        field.weighted("none"),
        field.detrend(),
        field.select(lat=(0, 90)),
        FIELD,
        FIELD + FIELD[0],
    ):
        assert resumed(other, saved)[0] == 0
    assert resumed(field, saved, seed=1)[0] == resumed(field, saved, center=False)[0] == 0
    assert resumed(write_netcdf(path, 2 * FIELD), saved)[0] == 0
    with pytest.raises(gpupca.GpupcaError, match="cannot tell whether"):
        resumed(da.from_array(FIELD.values), saved)


def test_a_damaged_checkpoint_is_never_used(tmp_path):
    expected, generator = resumed(FIELD, tmp_path)[1], np.random.default_rng(0)
    files = sorted(tmp_path.iterdir())
    originals = [file.read_bytes() for file in files]
    for trial in range(30):
        content = bytearray(originals[(trial + (trial == 0)) % len(files)])
        place = int(
            generator.integers(len(content)) if trial % 2 else generator.integers(-400, 200)
        )
        content[place] ^= (trial > 0) << trial % 8
        files[trial % len(files)].write_bytes(content[:place] if trial % 5 == 4 else content)
        np.testing.assert_array_equal(resumed(FIELD, tmp_path)[1].patterns, expected.patterns)
