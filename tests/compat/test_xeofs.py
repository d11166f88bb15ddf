import importlib
import sys

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.errors import InputError, MissingPackageError
from tests.helpers import climate, coslat, oracle

# Importing xeofs changes this option for the whole process.
with xr.set_options(keep_attrs=xr.get_options()["keep_attrs"]):
    xeofs = pytest.importorskip("xeofs")

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning",
    "ignore::DeprecationWarning",
    "ignore::PendingDeprecationWarning",
    "ignore:Consolidated",
)
FIELD = climate(40, 6, 8, "f8")
OTHER = climate(40, 6, 8, "f8", seed=1).rename("wind")


@pytest.fixture(autouse=True)
def as_xeofs_sets_it():
    with xr.set_options(keep_attrs=True):
        yield


def assert_like(ours, theirs):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_like(*pair)
        return
    xr.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert getattr(ours, "name", None) == getattr(theirs, "name", None)


@pytest.mark.parametrize(
    ("data", "dim", "weights", "settings"),
    [
        (FIELD, "time", None, {"use_coslat": True}),
        (FIELD.where(FIELD.time != FIELD.time[3]), "time", None, {"standardize": True}),
        (FIELD.transpose("lon", "time", "lat"), "time", (FIELD.lat + 90)[::-1], {"n_modes": 0.6}),
        (FIELD.fillna(288), ("time", "lon"), None, {}),
        (xr.merge([FIELD, OTHER]), "time", None, {"use_coslat": True, "standardize": True}),
        ([FIELD, OTHER.mean("lon")], "time", None, {}),
        (FIELD.chunk(time=20), "time", None, {"standardize": True}),
    ],
    ids=["coslat", "empty time", "weights", "two sample dims", "dataset", "list", "dask"],
)
def test_matches_xeofs(data, dim, weights, settings):
    settings = {"n_modes": 3, **settings}
    ours = gpupca.compat.xeofs.EOF(**settings).fit(data, dim, weights)
    data = data.compute() if isinstance(data, xr.DataArray) else data
    theirs = xeofs.single.EOF(solver="full", **settings).fit(data, dim, weights)
    for method in ("components", "scores", "singular_values", "explained_variance_ratio"):
        assert_like(getattr(ours, method)(), getattr(theirs, method)())
    assert_like(ours.transform(data), theirs.transform(data))
    # xeofs itself cannot put a Dataset back together.
    if not isinstance(data, xr.Dataset):
        assert_like(*(model.inverse_transform(model.scores()) for model in (ours, theirs)))


def test_rotator():
    ours, theirs = (
        xeofs.single.EOFRotator(n_modes=3).fit(make(4, solver="full").fit(FIELD, "time"))
        for make in (gpupca.compat.xeofs.EOF, xeofs.single.EOF)
    )
    assert_like(ours.components(), theirs.components())
    assert_like(ours.transform(FIELD), theirs.transform(FIELD))


@pytest.mark.parametrize("engine", ["netcdf4", "zarr"])
def test_save_and_load(engine, tmp_path):
    pytest.importorskip("zarr")
    ours = gpupca.compat.xeofs.EOF
    model = ours(3, use_coslat=True).fit(FIELD, "time")
    xeofs.single.EOFRotator().fit(model)
    model.save(tmp_path / "model", engine=engine)
    loaded = (ours if engine == "zarr" else xeofs.single.EOF).load(tmp_path / "model", engine)
    assert_like(loaded.components(), model.components())
    assert_like(loaded.transform(FIELD), model.scores())


@pytest.mark.parametrize("center", [True, False])
def test_float32_with_a_large_mean_and_a_second_fit(center, device):
    field = (climate(600, 6, 8, "f8") + 101_300 * center - 288).astype("f4")
    model = gpupca.compat.xeofs.EOF(5, center=center, use_coslat=True).fit(OTHER, "time")
    model.fit(field, "time")
    eigenvalues, _, total = oracle(field * coslat(field), center)
    np.testing.assert_allclose(model.explained_variance(), eigenvalues[:5], rtol=1e-5)
    np.testing.assert_allclose(model.explained_variance_ratio(), eigenvalues[:5] / total, rtol=1e-5)


def test_gaps_are_refused_unless_the_check_is_off():
    complete = FIELD.fillna(288)
    field = complete.where((FIELD.time != FIELD.time[3]) | (FIELD.lat != -80) | (FIELD.lon != 0))
    with pytest.raises(ValueError, match="partial NaN"):
        gpupca.compat.xeofs.EOF().fit(field, "time")
    model = gpupca.compat.xeofs.EOF(check_nans=False).fit(field, "time")
    np.testing.assert_allclose(model.explained_variance(), oracle(complete)[0][:2], rtol=0.01)


@pytest.mark.parametrize("settings", [{"n_modes": 99}, {"n_modes": 0}, {"solver": "magic"}])
def test_mistakes(settings):
    with pytest.raises(InputError, match=r"modes|solver"):
        gpupca.compat.xeofs.EOF(**settings).fit(FIELD, "time")


@pytest.mark.parametrize("version", ["2.4.0", "3.0.3", "3.1.0"])
def test_other_versions_are_refused(version, monkeypatch):
    monkeypatch.setattr(xeofs, "__version__", version)
    monkeypatch.delitem(sys.modules, "gpupca.compat.xeofs", raising=False)
    with pytest.raises(MissingPackageError, match=r"pip install 'xeofs>=3\.0\.4,<3\.1'"):
        importlib.import_module("gpupca.compat.xeofs")


def test_normalised_scores_of_modes_without_variance():
    values = np.random.default_rng(1).normal(size=(12, 2)) @ np.arange(18.0).reshape(2, 9)
    field = xr.DataArray(values, {"time": range(12), "x": range(9)})
    model = gpupca.compat.xeofs.EOF(n_modes=5).fit(field, "time")
    scores = model.scores(normalized=True)
    np.testing.assert_allclose((scores**2).sum("time"), 1)
    np.testing.assert_allclose(model.inverse_transform(scores, normalized=True), field, atol=1e-10)
