"""Jobs that are killed and run again."""

import gc
import json
import shutil

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.engine.executors import executor
from tests.helpers import climate, write_hdf5, write_netcdf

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


SHAPE = 40, 6, 5


def write_virtual(path, source, name="x"):
    layout = h5py.VirtualLayout(SHAPE, "f8")
    layout[:] = h5py.VirtualSource(source, name, SHAPE)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def write_link(path, target):
    with h5py.File(path, "w") as file:
        file["x"] = h5py.ExternalLink(target, "x")


def part(folder, values, name="part.h5"):
    write_hdf5(folder / name, values, "x")


def raw_part(folder, values):
    values.tofile(folder / "values.bin")


def virtual(folder):
    write_virtual(folder / "all.h5", "part.h5")
    return folder / "all.h5"


def virtual_of_virtual_by_a_link(folder):
    write_virtual(folder / "inner.h5", "part.h5")
    write_link(folder / "link.h5", "inner.h5")
    write_virtual(folder / "all.h5", "link.h5")
    return folder / "all.h5"


def link(folder):
    write_link(folder / "all.h5", "part.h5")
    return folder / "all.h5"


def external_storage(folder):
    storage = [(folder / "values.bin", 0, h5py.h5f.UNLIMITED)]
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_dataset("x", SHAPE, "f8", external=storage)
    return folder / "all.h5"


def last_of_series(folder, values):
    part(folder, values, "part-1.h5")


def series(folder):
    part(folder, np.random.default_rng(1).normal(size=SHAPE), "part-0.h5")
    endless, source = h5py.h5s.UNLIMITED, h5py.h5s.create_simple(SHAPE)
    whole = h5py.h5s.create_simple(SHAPE, (endless, *SHAPE[1:]))
    whole.select_hyperslab((0, 0, 0), (endless, 1, 1), SHAPE, SHAPE)
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_virtual(whole, b"part-%b.h5", b"x", source)
    with h5py.File(folder / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_DOUBLE, whole, layout)
    return folder / "all.h5"


def members(folder):
    part(folder, np.random.default_rng(1).normal(size=SHAPE), "first.h5")
    return [folder / "first.h5", virtual(folder)]


def zarr_array(folder, values):
    xr.Dataset({"x": (["time", "a", "b"], values)}).to_zarr(
        folder / "part.zarr", mode="w", consolidated=False
    )


def linked_zarr(folder):
    (store := folder / "all.zarr").mkdir()
    shutil.copy(folder / "part.zarr/zarr.json", store)
    (store / "x").symlink_to(folder / "part.zarr/x")
    return store


def references(folder):
    chunks = pytest.importorskip("kerchunk.hdf").SingleHdf5ToZarr(str(folder / "part.h5"))
    (folder / "all.json").write_text(json.dumps(chunks.translate()))
    return folder / "all.json"


@pytest.mark.parametrize(
    ("write_values", "front", "how"),
    [
        (part, virtual, {}),
        (part, virtual, {"backend_kwargs": {"engine": "netcdf4"}}),
        (part, virtual_of_virtual_by_a_link, {}),
        (part, link, {}),
        (last_of_series, series, {}),
        (raw_part, external_storage, {}),
        (part, members, {"concat": "member"}),
        (zarr_array, linked_zarr, {}),
        (part, references, {}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_checkpoint_knows_every_file_behind_its_input(write_values, front, how, tmp_path):
    if front in (linked_zarr, references):
        pytest.importorskip("zarr")
    values = np.random.default_rng(0).normal(size=SHAPE)
    write_values(tmp_path, values)
    source = front(tmp_path)

    def fit():
        return resumed(gpupca.open_field(source, **how), tmp_path / "saved")

    first = fit()[1]
    assert fit()[0] == first.run.passes
    gc.collect()
    write_values(tmp_path, 3 * values)
    skipped, changed = fit()
    assert not skipped and changed.total > 4 * first.total


def test_a_part_that_changes_after_it_was_opened_is_an_error(tmp_path):
    part(tmp_path, np.random.default_rng(0).normal(size=SHAPE))
    field = gpupca.open_field(virtual(tmp_path))
    part(tmp_path, np.random.default_rng(1).normal(size=SHAPE))
    with pytest.raises(gpupca.GpupcaError, match=r"part\.h5: the file changed"):
        gpupca.eof(field, 2)
