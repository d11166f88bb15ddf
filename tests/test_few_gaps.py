"""A long field with hardly any gaps, whose SVD is corrected instead of fitted by ALS."""

import numpy as np
import pytest

import gpupca
from gpupca.analysis import few_gaps
from gpupca.backend import CPU
from gpupca.field.mask import Mask
from tests.helpers import planning_with
from tests.test_gap_kinds import spectrum

SAMPLES, CELLS = 200, 600
SAMPLE, CELL = np.ogrid[:SAMPLES, :CELLS]
GAPS = {
    "scattered": np.random.default_rng(0).random((SAMPLES, CELLS)) < 0.0015,
    "a third of a map": (SAMPLE == 5) & (CELL < 200),
    "a short series": (SAMPLE < 120) & (CELL == 300),
}


@pytest.fixture(autouse=True)
def long_enough(monkeypatch, small_panels):
    monkeypatch.setattr(few_gaps, "can_be_thinned", lambda whole, split: True)
    with planning_with(prefers_cells_split=True):
        yield


def field(amplitudes):
    """With land and an empty sample."""
    generator = np.random.default_rng(1)
    series = generator.normal(size=(SAMPLES, len(amplitudes))) * amplitudes
    values = 280 + series @ generator.normal(size=(len(amplitudes), CELLS))
    values += 0.1 * generator.normal(size=values.shape)
    values[7], values[:, 400:420] = np.nan, np.nan
    return values.astype("f4")


def without_holes(values):
    return np.delete(np.delete(values, 7, axis=0), np.s_[400:420], axis=1)


@pytest.mark.parametrize("kind", GAPS)
def test_the_modes_are_the_complete_fields(kind, device):
    complete = field([3, 2, 1.5])
    gappy = np.where(GAPS[kind], np.nan, complete)
    result, truth = gpupca.eof(gappy, 3), gpupca.eof(complete, 3)
    assert result.run.counts["iterations"] == 1
    assert result.run.passes <= 6
    expected = spectrum(without_holes(complete))
    np.testing.assert_allclose(result.variances, expected[:3], rtol=2e-4)
    assert result.total == pytest.approx(expected.sum(), rel=2e-4)
    sizes = np.sqrt(result.variances)
    np.testing.assert_allclose(result.scores / sizes, truth.scores / sizes, atol=0.01)
    np.testing.assert_allclose(result.project(gappy) / sizes, result.scores / sizes, atol=1e-4)
    covered = abs(result.scores - truth.scores) < 2 * result.pc_errors.values
    assert np.delete(covered, 7, axis=0).mean() > 0.85


def test_a_mode_that_the_zeros_make_is_not_returned():
    complete = field([30, 20, 0.1])
    result = gpupca.eof(np.where(GAPS["a third of a map"], np.nan, complete), 3)
    assert result.run.counts["iterations"] > 1
    np.testing.assert_allclose(result.variances, spectrum(without_holes(complete))[:3], rtol=0.01)


@pytest.mark.parametrize("missing", [0, 0.002, 0.4])
def test_a_mask_counts_and_zeroes_its_gaps(missing):
    observed = np.random.default_rng(2).random((70, 300)) >= missing
    mask, values = Mask(CPU, observed), np.ones(observed.shape)
    mask.zero_gaps(values)
    np.testing.assert_array_equal(values, observed)
    np.testing.assert_array_equal(mask.column_counts, observed.sum(axis=0))
    np.testing.assert_array_equal(mask.row_counts, observed.sum(axis=1))
    np.testing.assert_array_equal(mask.first_rows(), observed.argmax(axis=0))
