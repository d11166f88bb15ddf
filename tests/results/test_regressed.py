"""Maps of other data against PCs and indices, against xarray in float64."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import gpupca
from gpupca import open_field
from gpupca.errors import InputError
from tests.helpers import climate
from tests.results.test_projection import OBSERVED, anomalies, close

OTHER = climate(96, 5, 7, seed=3, start="1983-01")
OTHER = OTHER.assign_coords(time=OTHER.time + np.timedelta64(14, "D"), lat=np.linspace(-90, 90, 5))


@pytest.fixture(scope="module")
def fit():
    return gpupca.eof(open_field(OBSERVED).anomalies(), 3)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_another_field_on_the_times_in_common(fit, gaps, split, device):
    data = OTHER.where(np.random.default_rng(0).random(OTHER.shape) >= gaps)
    pcs = fit.pcs[36:].sel(mode=[1, 3]).astype(float)
    for given, prepared in (
        (data, data.astype(float)),
        (open_field(data).anomalies(), anomalies(data)),
    ):
        common = prepared[:84].assign_coords(time=pcs.time)
        close(fit.correlation_maps([1, 3], data=given), xr.corr(pcs, common, "time"), 1e-4)
        slopes = xr.cov(pcs, common, "time") / pcs.where(common.notnull()).var("time", ddof=1)
        found = fit.regression_maps([1, 3], data=given)
        close(found, slopes * pcs.std("time", ddof=1), 1e-4)
    assert found.attrs["units"] == "K" and found.mode.values.tolist() == [1, 3]


def test_the_fits_own_field_gives_its_maps():
    field = open_field(OBSERVED).anomalies().standardize()
    fit = gpupca.eof(field, 2)
    close(fit.regression_maps(data=field), fit.regression_maps(), 1e-4)


def test_a_monthly_field_is_averaged_like_the_fit():
    fit = gpupca.eof(open_field(OBSERVED).season("JJA"), 2)
    close(fit.correlation_maps(data=OBSERVED), fit.correlation_maps(), 1e-4)


def test_correlation_with_an_index(fit, split, device):
    index = OBSERVED.mean(["lat", "lon"]) + fit.pcs.sel(mode=2, drop=True)
    exact = xr.corr(anomalies(OBSERVED), index, "time")
    close(fit.correlation_with(index, data=OBSERVED, draws=20).values, exact, 1e-4)
    close(
        fit.correlation_with(index, open_field(OBSERVED).anomalies(), draws=20).values, exact, 1e-4
    )
    held = xr.cov(fit.reconstruct(anomalies=True), index, "time") / index.std(ddof=1)
    close(fit.correlation_with(index).values, held / anomalies(OBSERVED).std("time", ddof=1), 1e-4)
    assert "filtered" in fit.correlation_with(index, filtered=True).values.long_name


def test_significance_allows_for_memory():
    generator = np.random.default_rng(0)
    red = lfilter([1], [1, -0.8], generator.normal(size=(300, 603)), axis=0)
    fit, noise = gpupca.eof(red[:, :3], 2), red[:, 3:]
    noise[:, :20] += fit.scores[:, :1]
    tested = fit.regression_maps(data=noise, significance=True, draws=400)
    significant = (tested.p_value < 0.05).values
    assert significant[0, :20].all() and 0.03 < significant[:, 20:].mean() < 0.075
    assert (significant == (abs(tested.values) > tested.limit)).mean() > 0.98
    assert tested.field_p_value[0] < 0.01 < tested.field_p_value[1]
    close(tested.values, fit.regression_maps(data=noise), 1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.regression_maps(data=climate(start="2020-01")), "share no time"),
        (lambda fit: fit.regression_maps(data=OBSERVED[:4]), "at least 8"),
        (lambda fit: fit.correlation_maps(significance=True), "give data"),
        (lambda fit: fit.correlation_with(fit.pcs[:, 0], data=OBSERVED, filtered=True), "exact"),
    ],
)
def test_refusals(fit, call, message):
    with pytest.raises(InputError, match=message):
        call(fit)
