"""Zarr, NetCDF-4 and kerchunk references at URLs, in mappers and in stores."""

import base64
import json
import pickle
import shutil
import traceback
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.engine.rows import read_times
from gpupca.errors import InputError
from gpupca.sources.formats import remote
from tests.helpers import assert_contract, climate, coslat, write_netcdf
from tests.sources.server import serving

fsspec = pytest.importorskip("fsspec")
zarr = pytest.importorskip("zarr")
pytest.importorskip("aiohttp")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

SMALL = climate(24, 8, 10)
SECRET = "s3cr3t"
FORMS = ["x.nc", "x.zarr", "v2.zarr", "sharded.zarr", "refs.json"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0))
    with serving(tmp_path) as running:
        yield running


def publish(server, name, field=SMALL, chunks=(6, 4, 5)):
    """Write `field` in the form that `name` stands for, and return its URL."""
    path = server.folder / name
    if name == "refs.json":
        kerchunk = pytest.importorskip("kerchunk.hdf")
        url = publish(server, "x.nc", field, chunks)
        with (server.folder / "x.nc").open("rb") as stream:
            references = kerchunk.SingleHdf5ToZarr(stream, url, inline_threshold=0).translate()
        path.write_text(json.dumps(references))
    elif name.endswith(".nc"):
        write_netcdf(path, field, zlib=True, chunksizes=chunks)
    else:
        encoding = {"chunks": chunks}
        if name == "sharded.zarr":
            encoding["shards"] = tuple(2 * n for n in chunks)
        version = 2 if name == "v2.zarr" else 3
        field.to_dataset().to_zarr(path, mode="w", encoding={"sst": encoding}, zarr_format=version)
    return f"{server.url}/{name}"


def values_of(field):
    (source,) = field.sources
    return read_times(field.sources, np.arange(len(source.clock)), np.dtype(float))


def assert_holds(field, expected=SMALL):
    np.testing.assert_array_equal(values_of(field), expected.values.reshape(len(expected), -1))


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


@pytest.mark.parametrize("name", FORMS)
def test_a_region_fetches_only_its_chunks_and_several_at_once(server, name):
    field = climate(40, 64, 128, land=False)
    url = publish(server, name, field, (10, 16, 32))
    whole = size_of(server.folder / name.replace("refs.json", "x.nc"))
    region = gpupca.open_field(url).select(lat=(41, 80), lon=(0, 179))
    assert server.sent < 0.05 * whole
    server.reset()
    server.latency = 0.1
    with gpupca.options(threads=1):
        result = gpupca.eof(region, 3)
    expected = field.sel(lat=slice(41, 80), lon=slice(0, 179))
    assert_contract(result, expected * coslat(expected))
    # The region is an eighth of the chunks.
    assert server.sent < 0.17 * whole
    assert server.most_at_once > 1


def test_a_region_of_a_contiguous_dataset_fetches_only_its_rows(server):
    field = climate(12, 64, 128)
    write_netcdf(server.folder / "x.nc", field, contiguous=True)
    region = gpupca.open_field(f"{server.url}/x.nc").select(lat=(61, 80), lon=(90, 200))
    server.reset()
    assert_holds(region, field.sel(lat=slice(61, 80), lon=slice(90, 200)))
    assert server.sent < field.nbytes / 8


def test_a_long_chunk_index_and_scattered_times_are_fetched_together(server):
    field = climate(400, 16, 16)
    data = field.to_dataset()
    encoding = {"sst": {"chunksizes": (1, 16, 16)}, "time": {"chunksizes": (40,)}}
    data.to_netcdf(server.folder / "x.nc", unlimited_dims="time", encoding=encoding)
    server.latency = 0.01
    opened = gpupca.open_field(f"{server.url}/x.nc").select(time="1990")
    assert server.most_at_once > 1
    assert_holds(opened, field.sel(time="1990"))


@pytest.mark.parametrize(
    "layout",
    [
        {"dtype": ">i2"},
        {"dtype": "f8", "chunks": (3, 40, 5), "fletcher32": True, "compression": "lzf"},
        {"dtype": ">f4", "chunks": (2, 70, 3), "shuffle": True, "compression": "gzip"},
        {"dtype": "f4", "chunks": (4, 40, 4), "maxshape": (9, None, 11)},
        {"dtype": "f8", "chunks": (4, 20, 11)},
        {"dtype": ">f4", "chunks": (4, 30, 9), "shuffle": True, "compression": "gzip"},
        {"dtype": "i2", "chunks": (4, 60, 9), "compression": "gzip"},
    ],
)
@pytest.mark.parametrize("file", [{}, {"libver": "latest", "userblock_size": 512}])
def test_any_hdf5_layout_gives_h5pys_values(server, layout, file):
    with h5py.File(server.folder / "x.h5", "w", **file) as handle:
        dataset = handle.create_dataset("a/b", (9, 70, 11), fillvalue=7, **layout)
        dataset[:5] = np.arange(5 * 770).reshape(5, 70, 11)
        expected = xr.DataArray(dataset[()])
    assert_holds(gpupca.open_field(f"{server.url}/x.h5"), expected)


def test_lists_globs_and_folders_of_urls(server):
    (server.folder / "run").mkdir()
    (server.folder / "run/README").write_text("three files")
    urls = [publish(server, f"run/{i}.nc", SMALL[8 * i : 8 * i + 8]) for i in (2, 0, 1)]
    server.latency = 0.02
    assert_holds(gpupca.open_field(urls))
    assert server.most_at_once >= 3
    server.latency = 0
    assert_holds(gpupca.open_field([urls[0], server.folder / "run/0.nc", urls[2]]))
    for pattern in ("run/*.nc", "run/"):
        assert_holds(gpupca.open_field(f"{server.url}/{pattern}"))
    members = gpupca.open_field([urls[0], urls[0]], concat="member")
    assert members.samples.sizes == {"time": 8, "member": 2}


def test_mappers_stores_and_references(server):
    url, folder = publish(server, "v2.zarr"), server.folder / "v2.zarr"
    references = json.loads(fsspec.open(publish(server, "refs.json")).open().read())
    files = [file for file in folder.rglob("*") if file.is_file()]
    in_memory = zarr.storage.MemoryStore()
    SMALL.to_dataset().to_zarr(in_memory)
    SMALL.to_dataset().to_zarr(f"memory://{folder.parent.name}/store")
    shutil.make_archive(server.folder / "x", "zip", folder)
    for source in (
        fsspec.get_mapper(url),
        fsspec.get_mapper("reference://", fo=references),
        zarr.storage.FsspecStore.from_url(url, read_only=True),
        zarr.storage.LocalStore(folder),
        zarr.storage.ZipStore(server.folder / "x.zip"),
        in_memory,
        zarr.open_group(folder, mode="r"),
        fsspec.open(f"{server.url}/x.nc"),
        {str(file.relative_to(folder)): file.read_bytes() for file in files},
        references,
        server.folder / "refs.json",
        f"file://{folder}",
        f"memory://{folder.parent.name}/store",
    ):
        assert_holds(gpupca.open_field(source))
    assert_holds(gpupca.open_field("reference://", storage_options={"fo": references}))


def test_a_store_without_consolidated_metadata_needs_a_listing(server):
    SMALL.to_dataset().to_zarr(server.folder / "store", consolidated=False, group="ocean")
    options = {"backend_kwargs": {"group": "ocean"}}
    assert_holds(gpupca.open_field(f"{server.url}/store", **options))
    server.listings = False
    with pytest.raises(InputError, match="consolidate"):
        gpupca.open_field(f"{server.url}/store", **options)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("status", [403, 503])
def test_a_chunk_that_is_refused_is_an_error_and_never_a_gap(server, name, status):
    field = gpupca.open_field(publish(server, name))
    server.refusal = lambda request: status
    with pytest.raises(InputError, match=f"HTTP {status}"):
        gpupca.eof(field, 2)


def test_a_passing_failure_is_tried_again(server):
    field, seen = gpupca.open_field(publish(server, "x.zarr")), set()
    server.refusal = lambda request: request.path not in seen and (seen.add(request.path) or 503)
    assert_holds(field)


def test_what_is_wrong_with_a_url_is_named(server):
    url = publish(server, "x.nc", climate(24, 30, 40))
    publish(server, "refs.json", climate(24, 30, 40))
    (server.folder / "page.nc").write_text("<!DOCTYPE html><html>Please log in</html>")
    (server.folder / "cut.nc").write_bytes((server.folder / "x.nc").read_bytes()[:30_000])
    write_netcdf(server.folder / "classic.nc", SMALL, "NETCDF3_64BIT")
    causes = {
        "lost.nc": "no such file",
        "lost.zarr": "no Zarr group",
        "page.nc": "HTML",
        "cut.nc": "truncated",
        "classic.nc": "NetCDF-3.*download",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            gpupca.eof(f"{server.url}/{name}")
    server.ranges = False
    for source in (url, f"{server.url}/refs.json"):
        with pytest.raises(InputError, match="range requests"):
            gpupca.eof(source)


def test_a_store_is_never_unpickled_or_evaluated(tmp_path):
    SMALL.to_dataset().to_zarr(tmp_path / "x.zarr", zarr_format=2, consolidated=False)
    description = tmp_path / "x.zarr/lat/.zarray"
    pickled = json.loads(description.read_text()) | {"compressor": {"id": "pickle"}}
    pickled |= {"dtype": "|O", "filters": [{"id": "vlen-utf8"}], "fill_value": None}
    description.write_text(json.dumps(pickled))
    with pytest.raises(InputError, match="lat is pickled"):
        gpupca.open_field(tmp_path / "x.zarr")
    with pytest.raises(InputError, match="not evaluated"):
        gpupca.open_field({"version": 1, "refs": {}, "gen": [{"key": "{{i}}"}]})


def credentials(server, url, how):
    """Make the server ask for the secret, and return the command's words that give it."""
    header = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()

    def refusal(request):
        known = request.headers["Authorization"] in (header, SECRET) or SECRET in request.path
        return None if known else 401

    server.refusal = refusal
    return {
        "password": [url.replace("://", f"://me:{SECRET}@")],
        "token": [f"{url}?token={SECRET}"],
        "options": [url, "--storage-options", json.dumps({"headers": {"Authorization": SECRET}})],
    }[how]


@pytest.mark.parametrize("name", ["x.nc", "x.zarr"])
@pytest.mark.parametrize("how", ["password", "token", "options"])
def test_credentials_are_used_and_never_shown(server, cli, name, how):
    url, out = publish(server, name), server.folder / "out"
    words = credentials(server, url, how)
    out.mkdir()
    runs = [
        cli("info", *words),
        cli("eof", *words, "--modes", 2, "-o", out / "a.nc", "--checkpoint", out / "passes"),
        cli("project", out / "a.nc", *words, "-o", out / "b.nc"),
        cli("eof", *words, "--var", "lost", "-o", out / "c.nc"),
    ]
    server.refusal = lambda request: 500
    runs.append(cli("eof", *words, "-o", out / "c.nc"))
    assert [run[0] for run in runs] == [0, 0, 0, 1, 1], runs
    assert url in runs[1][1] and url in runs[4][2] and SECRET not in str(runs)
    for path in out.rglob("*"):
        assert SECRET not in path.name
        assert path.is_dir() or SECRET.encode() not in path.read_bytes()


def test_an_error_does_not_carry_the_librarys_own(server):
    url = publish(server, "x.nc") + f"?token={SECRET}"
    field = gpupca.open_field(url)
    assert SECRET not in repr(field) + repr(field.sources)
    server.refusal = lambda request: 500
    for source in (field, url, f"zip://x.nc::{url}", Path(url)):
        with pytest.raises(InputError) as caught:
            gpupca.eof(source)
        assert caught.value.__context__ is None
        assert SECRET not in "".join(traceback.format_exception(caught.value))


@given(st.text("ab1:/@#%+=", min_size=1).map(lambda text: f"S{text}S"), st.booleans())
def test_no_password_is_left_in_a_name(password, port):
    host = "https://example.org" + ":8080" * port
    url = host.replace("://", f"://me:{password}@") + "/v1/x.nc?sig=S#S"
    assert remote.public_name(url) == f"{host}/v1/x.nc"
    assert remote.public_name(f"{host}/data@v1/x.nc") == f"{host}/data@v1/x.nc"


@pytest.mark.parametrize("name", ["x.nc", "x.zarr", "refs.json"])
def test_a_checkpoint_survives_a_new_token_and_not_new_data(server, name):
    url = publish(server, name)
    with gpupca.options(checkpoint=server.folder / "passes"):
        gpupca.eof(f"{url}?token=1", 2)
        assert gpupca.eof(f"{url}?token=2", 2).run.counts["resumed_passes"]
        other = climate(24, 8, 10, seed=1)
        publish(server, name, other)
        assert_contract(gpupca.eof(url, 2), other * coslat(other))


@pytest.mark.parametrize("name", ["x.nc", "x.zarr", "refs.json"])
def test_a_worker_is_sent_the_reader_and_not_the_data(server, name):
    field = gpupca.open_field(publish(server, name))
    assert field.sources[0].parts[0].reader.portable
    assert_holds(pickle.loads(pickle.dumps(field)))


def test_streaming_fetches_each_chunk_once_in_a_pass(server, split):
    field = climate(48, 16, 20)
    opened = gpupca.open_field(publish(server, "x.zarr", field, (12, 8, 10)))
    server.reset()
    result = gpupca.eof(opened, 3)
    assert_contract(result, field * coslat(field))
    # Some chunks are read beforehand, to find the land.
    assert server.requests <= 16 * result.run.reads + 4


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_maps_at_urls_and_in_datasets_are_dated_by_their_coverage(server, suffix):
    days = ["2020-03-02", "2020-03-01"]
    maps = [
        SMALL[i].drop_vars("time").to_dataset().assign_attrs(time_coverage_start=f"{day}T00:00:00Z")
        for i, day in enumerate(days)
    ]
    for i, own in enumerate(maps):
        (own.to_netcdf if suffix == "nc" else own.to_zarr)(server.folder / f"{i}.{suffix}")
    field = gpupca.open_field([f"{server.url}/{i}.{suffix}" for i in range(2)])
    assert [field.samples.clock.describe(i) for i in range(2)] == sorted(days)
    assert_holds(field, SMALL[[1, 0]])
    assert gpupca.open_field(maps[0]).samples.clock.describe(0) == days[0]
