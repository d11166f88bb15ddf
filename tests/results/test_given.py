"""`reconstruct` from the user's own scores."""

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca import open_field
from gpupca.errors import InputError
from tests.helpers import climate, coslat

FIELD = climate(120, 2, 2, dtype="f8", land=False)
EARLY = open_field(FIELD[:72])


@pytest.fixture(scope="module")
def fit():
    return gpupca.eof(EARLY.anomalies().detrend(), 4)


def test_a_projection_comes_back_as_the_data(fit):
    pcs = fit.project(FIELD)
    xr.testing.assert_allclose(fit.reconstruct(pcs=pcs), FIELD)
    xr.testing.assert_allclose(fit.reconstruct(pcs=pcs[[90, 3, 4]].T), FIELD[[90, 3, 4]])
    np.testing.assert_allclose(fit.reconstruct(pcs=pcs.to_pandas()), FIELD)
    for time in (5, 100):
        np.testing.assert_allclose(fit.reconstruct(pcs=pcs[time]), FIELD[time])
    members = pcs.expand_dims(member=2)
    np.testing.assert_allclose(fit.reconstruct(pcs=members).isel(member=1), FIELD)


def test_seasons_at_new_dates():
    fit = gpupca.eof(EARLY.anomalies().detrend().season("JJA"), 4)
    summers = FIELD[FIELD.time.dt.season == "JJA"].coarsen(time=3).mean()
    np.testing.assert_allclose(fit.reconstruct(pcs=fit.project(FIELD)), summers)
    monthly = fit.project(open_field(FIELD).anomalies())
    with pytest.raises(InputError, match="anomalies=True"):
        fit.reconstruct(pcs=monthly)
    assert fit.reconstruct(pcs=monthly, anomalies=True).shape == FIELD.shape


def test_scores_without_dates_give_anomalies_or_the_mean(fit):
    centres = np.array([[1, 0], [0, -2]])
    expected = centres @ (fit.eofs[:2] / coslat(FIELD)).values.reshape(2, -1)
    np.testing.assert_allclose(
        fit.reconstruct(pcs=centres).values.reshape(2, -1), expected, atol=1e-9
    )
    named = xr.DataArray([[-2], [0]], {"regime": ["a", "b"], "mode": [2]})
    np.testing.assert_allclose(
        fit.reconstruct(pcs=named).sel(regime="a").values.ravel(), expected[1]
    )
    np.testing.assert_allclose(fit.reconstruct([2], pcs=[-2]).values.ravel(), expected[1])
    plain = gpupca.eof(FIELD, 4)
    np.testing.assert_allclose(plain.reconstruct(pcs=plain.scores[:5]), FIELD[:5])


def test_windows_at_new_dates():
    fit = gpupca.extended_eof(EARLY.anomalies(), 2, modes=8)
    xr.testing.assert_allclose(fit.reconstruct(pcs=fit.project(FIELD[80:])), FIELD[80:])


@pytest.mark.parametrize(
    ("pcs", "modes", "message"),
    [
        (lambda fit: np.ones((2, 5)), None, "the result has 4"),
        (lambda fit: fit.pcs[:, :2], 3, "no mode 3"),
        (lambda fit: fit.index(), None, "standardized"),
        (lambda fit: "pcs.nc", None, "must hold numbers"),
        (lambda fit: [[1, np.inf]], None, "infinite"),
        (lambda fit: [1j], None, "complex"),
        (
            lambda fit: fit.pcs[:1].assign_coords(time=[np.datetime64("2100-01")]),
            None,
            "far outside",
        ),
    ],
)
def test_bad_scores(fit, pcs, modes, message):
    with pytest.raises(InputError, match=message):
        fit.reconstruct(modes, pcs=pcs(fit))


@pytest.mark.parametrize(
    "steps",
    [
        lambda f: f.anomalies(per="member").detrend(2, per="member"),
        lambda f: f.anomalies(harmonics=2).resample("year"),
        lambda f: f.anomalies().filter((4, None), 7),
        lambda f: f.anomalies().select(month="JJA"),
    ],
)
def test_other_steps_at_new_dates(steps):
    members = xr.concat([FIELD, 2 * FIELD[::-1].assign_coords(time=FIELD.time)], "member")
    fit = gpupca.eof(steps(open_field(members[:, :72])), 4)
    found = fit.reconstruct(pcs=fit.project(members))
    kept = [step for step in fit.preparation.steps if not step.only_subtracts]
    expected = open_field(members).then(*kept).to_xarray() if kept else members
    np.testing.assert_allclose(found.transpose(*expected.dims), expected)
