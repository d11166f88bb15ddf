import copy
import inspect

import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from gpupca.compat.eofs import Eof, MultivariateEof, solution
from gpupca.errors import InputError
from tests.helpers import climate, coslat

FIELD = climate(20, 5, 6, "f8").assign_coords(year=("time", np.arange(20)), height=2.0)
VALUES, WEIGHTS = FIELD.values, coslat(FIELD).values[:, None]


@pytest.fixture(params=[False, True], ids=["at once", "on demand"])
def on_demand(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(solution, "ALL_AT_ONCE", 0)


def assert_like(ours, theirs, signs=None, axis=0):
    if isinstance(theirs, list):
        assert isinstance(ours, list)
        for pair in zip(ours, theirs, strict=True):
            assert_like(*pair, signs, axis)
        return
    assert type(ours) is type(theirs) and np.shape(ours) == np.shape(theirs)
    if isinstance(theirs, xr.DataArray):
        xr.testing.assert_identical(ours.copy(data=theirs.values), theirs)
    np.testing.assert_array_equal(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs))
    ours, theirs = (
        np.moveaxis(np.atleast_1d(np.ma.filled(a, 0)), axis, -1) for a in (ours, theirs)
    )
    ours = ours if signs is None else ours * signs
    np.testing.assert_allclose(ours, theirs, atol=1e-6 * np.nanmax(abs(theirs)))


def assert_same_answers(ours, theirs, fields):
    assert ours.neofs == theirs.neofs
    signs = np.sign((np.asarray(ours.pcs(npcs=4)) * np.asarray(theirs.pcs(npcs=4))).sum(axis=0))

    def compare(method, *arguments, axis=None):
        # Some of eofs' methods change its copy of the data, so each call gets a fresh one.
        answers = (getattr(s, method)(*arguments) for s in (ours, copy.deepcopy(theirs)))
        assert_like(*answers, None if axis is None else signs, axis or 0)

    for scaling in range(3):
        compare("pcs", scaling, 4, axis=1)
        compare("eofs", scaling, 4, axis=0)
        compare("eofsAsCovariance", 4, scaling, axis=0)
        for field in fields:
            compare("projectField", field, 4, scaling, scaling != 1, axis=-1)
    compare("eofsAsCorrelation", 4, axis=0)
    compare("totalAnomalyVariance")
    for count in (2, None, 99, -1):
        compare("eigenvalues", count)
        compare("varianceFraction", count)
        compare("northTest", count, count == 2)
    for modes in (3, [1, 2, 7], 99):
        compare("reconstructedField", modes)
    assert ours.pcs().shape == theirs.pcs().shape


@pytest.mark.parametrize(("center", "ddof", "weights"), [(True, 1, WEIGHTS), (False, 0, None)])
@pytest.mark.parametrize("kind", ["plain", "masked", "xarray", "tall"])
def test_matches_eofs(kind, center, ddof, weights, on_demand):
    theirs = pytest.importorskip("eofs.xarray" if kind == "xarray" else "eofs.standard").Eof
    data = {
        "plain": VALUES,
        "masked": np.ma.masked_invalid(VALUES),
        "xarray": FIELD,
        "tall": climate(200, 5, 3, "f8").values,
    }[kind]
    solvers = [make(data, weights, center, ddof) for make in (Eof, theirs)]
    assert_same_answers(*solvers, [data[3:9], data[2]])
    np.testing.assert_array_equal(*(solver.getWeights() for solver in solvers))


def test_multivariate_matches_eofs(on_demand):
    theirs = pytest.importorskip("eofs.multivariate.standard").MultivariateEof
    data = [np.ma.masked_invalid(VALUES), np.ma.masked_invalid(climate(20, 1, 9, "f8", 1)[:, 0])]
    solvers = [make(data, [WEIGHTS, None]) for make in (MultivariateEof, theirs)]
    assert_same_answers(*solvers, [[own[3:9] for own in data], [own[2] for own in data]])


@pytest.mark.parametrize("module", ["standard", "xarray", "multivariate.standard"])
def test_has_every_method_and_argument(module):
    library = pytest.importorskip(f"eofs.{module}")
    ours = MultivariateEof if "multi" in module else Eof
    for name, method in inspect.getmembers(getattr(library, ours.__name__), inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            own = inspect.signature(getattr(ours, name)).parameters
            for place, parameter in enumerate(inspect.signature(method).parameters.values()):
                assert parameter.default in (parameter.empty, own[parameter.name].default)
                assert parameter.name in (list(own)[place], "array")


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(("file", "name"), [("sst_ndjfm_anom.nc", "sst"), ("hgt_djf.nc", "z")])
def test_the_data_of_the_published_examples(file, name, labelled):
    path = pytest.importorskip("eofs.examples").example_data_path(file)
    theirs = pytest.importorskip("eofs.xarray" if labelled else "eofs.standard").Eof
    with netCDF4.Dataset(path) as dataset:
        data, lat = dataset[name][:].astype(float), dataset["latitude"][:].astype(float)
    if labelled:
        data = xr.load_dataset(path)[name].astype(float)
    weights = np.sqrt(np.cos(np.radians(lat)).clip(0))[:, None]
    assert_same_answers(Eof(data, weights=weights), theirs(data, weights=weights), [data[:3]])


@pytest.mark.parametrize("weighting", ["equal", "latitude", "area"])
def test_reference_solutions(weighting, real_data, device):
    def reference(name):
        return np.load(real_data / "ref" / "eofs" / f"{name}.{weighting}.npy")

    sst = np.load(real_data / "ref" / "eofs" / "sst.npy")
    weights = None if weighting == "equal" else reference("weights")
    solver, count = Eof(sst, weights), len(reference("eigenvalues"))
    signs = np.sign((solver.pcs(npcs=count) * reference("pcs")).sum(axis=0))
    answers = {
        "eigenvalues": solver.eigenvalues(count),
        "variance": 100 * solver.varianceFraction(count),
        "errors": solver.northTest(count),
        "scaled_errors": solver.northTest(count, vfscaled=True),
        "pcs": solver.pcs(npcs=count) * signs,
        "eofs": (solver.eofs(neofs=count).T * signs).T,
        "eofscor": (solver.eofsAsCorrelation(count).T * signs).T,
        "eofscov": (solver.eofsAsCovariance(count).T * signs).T,
    }
    for name, ours in answers.items():
        # The covariance maps are stored with zeros on land.
        ours = np.nan_to_num(ours) if name == "eofscov" else ours
        np.testing.assert_allclose(ours, reference(name), rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("labelled", [False, True])
def test_dask(labelled):
    lazy = FIELD.chunk(time=10) if labelled else da.from_array(np.ma.masked_invalid(VALUES), 10)
    ours, expected = Eof(lazy, WEIGHTS), Eof(FIELD if labelled else VALUES, WEIGHTS)
    for method in ("eofsAsCorrelation", "eofsAsCovariance", "reconstructedField"):
        assert_like(getattr(ours, method)(3), getattr(expected, method)(3))
    assert_like(ours.projectField(lazy, 3), expected.projectField(FIELD if labelled else VALUES, 3))


def test_modes_are_computed_when_asked_for(monkeypatch):
    counts, solve = [], solution.leading_modes

    def counting(matrix, request, center):
        counts.append(request.problem.modes)
        return solve(matrix, request, center)

    monkeypatch.setattr(solution, "leading_modes", counting)
    values = climate(120, 40, 50, "f8").values
    solver = Eof(values)
    assert counts == []
    solver.eofs(neofs=1), solver.pcs(npcs=3)
    total = np.nansum(values.var(axis=0, ddof=1))
    np.testing.assert_allclose(solver.varianceFraction(2), solver.eigenvalues(2) / total)
    assert solver.varianceFraction().sum() == pytest.approx(1)
    assert counts == [5]


@pytest.mark.parametrize("equal", [2, 24])
def test_later_modes_continue_the_earlier(equal, monkeypatch):
    monkeypatch.setattr(solution, "ALL_AT_ONCE", 0)
    time, place = np.ogrid[:60, :200]
    waves = [np.cos(2 * np.pi * k * (time / 60 - place / 200)) for k in range(1, 25)]
    values = sum(wave / (1 + i // (equal // 2)) for i, wave in enumerate(waves))
    solver = Eof(values)
    patterns, series = solver.eofs(neofs=5), solver.pcs(npcs=5)
    for count in (9, None):
        np.testing.assert_allclose(solver.eofs(neofs=count)[:5], patterns, atol=1e-5)
        np.testing.assert_allclose(solver.pcs(npcs=count)[:, :5], series, atol=1e-3)
    np.testing.assert_allclose(solver.reconstructedField(60), values, atol=1e-6)


@given(shape=st.tuples(st.integers(2, 9), st.integers(1, 9)), complex_=st.booleans())
def test_all_modes_give_back_the_anomalies(shape, complex_):
    real, imaginary, weights = np.random.default_rng(0).random((3, *shape))
    values = real + 1j * imaginary if complex_ else real
    solver, anomalies = Eof(values, weights[0] + 0.1), values - values.mean(axis=0)
    np.testing.assert_allclose(solver.reconstructedField(solver.neofs), anomalies, atol=1e-9)
    np.testing.assert_allclose(solver.projectField(anomalies), solver.pcs(), atol=1e-9)
    assert np.isfinite(solver.pcs(pcscaling=1)).all()


def test_nothing_is_shared_with_the_caller():
    values = np.nan_to_num(VALUES)
    solver, expected = Eof(values, center=False), Eof(values.copy(), center=False).eofs()
    values[:] = 0
    solver.eofs()[:] = 0
    np.testing.assert_array_equal(copy.deepcopy(solver).eofs(), expected)


def test_float32_with_a_large_mean():
    values = (VALUES + 101_300).astype("f4")
    ours, wide = Eof(values), Eof(values.astype(float))
    assert ours.eofs().dtype == "f4"
    np.testing.assert_allclose(ours.eigenvalues(19), wide.eigenvalues(19), rtol=1e-5)


def test_labels_align():
    square = climate(20, 5, 5, "f8")
    ours = Eof(square, (coslat(square) * np.arange(5, 10))[::-1])
    assert_like(
        ours.eofs(), Eof(square, (coslat(square).values * np.arange(5, 10))[:, None]).eofs()
    )
    assert_like(ours.projectField(square[:, ::-1].transpose()), ours.projectField(square))


def test_moving_gaps_are_left_out_with_a_warning():
    values = np.nan_to_num(VALUES)
    values[3, 1, 2] = np.nan
    with pytest.warns(UserWarning, match="1 cells are missing at some times"):
        assert np.argwhere(np.isnan(Eof(values).eofs()[0])).tolist() == [[1, 2]]
    with pytest.raises(InputError, match="center=True"):
        Eof(values, center=False)


def test_a_weight_of_zero_is_missing_in_unweighted_maps():
    solver = Eof(np.nan_to_num(VALUES), np.arange(5.0)[:, None])
    for maps in (solver.reconstructedField(2), solver.eofsAsCovariance(2)):
        assert np.isnan(maps[:, 0]).all() and np.isfinite(maps[:, 1:]).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Eof(np.ones(5)), "another dimension"),
        (lambda: Eof(VALUES * np.nan), "no cell"),
        (lambda: Eof(np.array([[1, np.inf], [2, 3]])), "infinit"),
        (lambda: Eof(VALUES, np.ones(5)), "do not fit"),
        (lambda: Eof(VALUES, "coslat"), "array of numbers"),
        (lambda: Eof(VALUES, np.arange(20)[:, None, None]), "change with time"),
        (lambda: Eof(VALUES, ddof=20), "ddof"),
        (lambda: Eof(FIELD.transpose()), "first dimension"),
        (lambda: Eof(VALUES).pcs(3), "scaling"),
        (lambda: Eof(VALUES).eofs(neofs=0), "number of modes"),
        (lambda: Eof(VALUES).reconstructedField([0, 1]), "from 1 to 20"),
        (lambda: Eof(VALUES).projectField(VALUES[:, :2]), "cannot be projected"),
        (lambda: Eof(VALUES).projectField(VALUES[:, ::-1]), "missing"),
        (lambda: MultivariateEof([VALUES, VALUES[:4]]), "same number of times"),
        (lambda: MultivariateEof([VALUES, VALUES], [WEIGHTS]), "all 2"),
        (lambda: MultivariateEof([VALUES] * 2).projectField([VALUES]), "2 fields"),
        (lambda: MultivariateEof([VALUES] * 2).projectField([VALUES, VALUES[0]]), "same number"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
