"""What someone who adds an analysis may take for granted of a matrix."""

import numpy as np
import pytest

import gpupca
from gpupca.contracts.panel import ByCell, BySample, Product
from gpupca.engine import products
from gpupca.engine.matrix import open_matrix
from gpupca.engine.planning.pricing import whole_series
from gpupca.errors import InputError
from tests.helpers import assert_contract, climate, coslat, write_netcdf

FIELD = climate(90, 8, 10)


def prepared(field):
    values = (field.astype(float) * coslat(field)).values.reshape(len(field), -1)
    return np.nan_to_num(values - values.mean(axis=0))


def sum_of_squares(panel):
    return (panel.device.column_squares(panel.values).sum(),)


@pytest.mark.parametrize("size", [1e-25, 1, 1e7, 1e25])
def test_panels_and_products_are_in_true_units(size, split, device):
    field = ((FIELD - 288) * size).astype("f4")
    expected = prepared(field)
    with open_matrix(gpupca.open_field(field)) as matrix:
        for _ in range(2):
            assert float(matrix.sweep(sum_of_squares)[0]) == pytest.approx(
                (expected**2).sum(), 1e-5, 0
            )
        assert matrix.squared_norm() == pytest.approx((expected**2).sum(), 1e-5, 0)
        found = matrix.device.get(products.times(matrix, np.ones((80, 1))))
    np.testing.assert_allclose(found[:, 0], expected.sum(axis=1), atol=1e-4 * size)


def on_both_sides(panel, series, pattern):
    assert panel.values.shape == (len(panel.samples), len(panel.cells))
    return ByCell(series @ panel.values), BySample(Product(panel.values, pattern)), series.sum() * 0


def test_a_function_sees_samples_by_cells_whichever_side_is_split(split, device, tmp_path):
    path = write_netcdf(tmp_path / "x.nc", FIELD, chunksizes=(30, 3, 4))
    generator, expected = np.random.default_rng(0), prepared(FIELD)
    series, pattern = generator.normal(size=90), generator.normal(size=(80, 2))
    with open_matrix(gpupca.open_field(path)) as matrix:
        outputs = matrix.sweep(on_both_sides, BySample(series), ByCell(pattern))
        by_cell, by_sample, nothing = map(matrix.device.get, outputs)
    np.testing.assert_allclose(by_cell, series @ expected, atol=1e-3)
    np.testing.assert_allclose(by_sample, expected @ pattern, atol=1e-3)
    assert nothing == 0


def largest(panel):
    return (ByCell(panel.values.max(axis=0)),)


def test_a_function_can_ask_for_whole_series(split):
    with open_matrix(gpupca.open_field(FIELD)) as matrix:
        matrix.adopt(whole_series("largest", flops=1))
        found = matrix.device.get(matrix.sweep(largest)[0])
    np.testing.assert_allclose(found, prepared(FIELD).max(axis=0), atol=1e-4)


def test_no_attribute_makes_a_pass(split):
    with open_matrix(gpupca.open_field(FIELD).anomalies().standardize()) as matrix:
        for name in dir(matrix):
            getattr(matrix, name)
        assert matrix.usage.passes == matrix.usage.reads == 0


def test_gaps_are_refused_by_name_or_else_shown(split):
    gappy = gpupca.open_field(FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.1))
    with (
        open_matrix(gappy, complete_for="my method") as matrix,
        pytest.raises(InputError, match="has gaps, which my method cannot"),
    ):
        matrix.sweep(sum_of_squares)
    with open_matrix(gappy, complete_for=None) as matrix:
        assert not matrix.has_gaps
        matrix.sweep(sum_of_squares)
        assert matrix.has_gaps and matrix.surveyed().missing_fraction == pytest.approx(0.1, 0.2)


def test_a_checkpoint_never_gives_one_function_s_result_to_another(tmp_path):
    def scaled(factor):
        return lambda panel: (factor * sum_of_squares(panel)[0],)

    functions = [scaled(1), scaled(2), lambda panel: (3 * sum_of_squares(panel)[0],)]
    found = []
    for function in [*functions, sum_of_squares, sum_of_squares]:
        with gpupca.options(checkpoint=tmp_path), open_matrix(gpupca.open_field(FIELD)) as matrix:
            found.append(float(matrix.sweep(function)[0]))
    np.testing.assert_allclose(np.divide(found, found[0]), [1, 2, 3, 1, 1])
    assert matrix.usage.resumed_passes == matrix.usage.passes


def test_an_edited_function_does_not_find_its_old_passes(tmp_path):
    found = []
    for factor in (1, 2):
        exec(f"def edited(panel): return ({factor} * sum_of_squares(panel)[0],)", globals())
        with gpupca.options(checkpoint=tmp_path), open_matrix(gpupca.open_field(FIELD)) as matrix:
            found.append(float(matrix.sweep(globals()["edited"])[0]))
    assert found[1] == 2 * found[0]


FACTOR = 1


def scaled_by_a_global(panel):
    return tuple(np.multiply(FACTOR, squares) for squares in sum_of_squares(panel))


def through_a_helper(panel):
    return scaled_by_a_global(panel)


@pytest.mark.parametrize("function", [scaled_by_a_global, through_a_helper])
def test_a_checkpoint_knows_the_globals_that_a_function_uses(function, tmp_path, monkeypatch):
    found = []
    for factor in (1, 2, 2):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        with gpupca.options(checkpoint=tmp_path), open_matrix(gpupca.open_field(FIELD)) as matrix:
            found.append(float(matrix.sweep(function)[0]))
    assert found[1] == found[2] == 2 * found[0]
    assert matrix.usage.resumed_passes == matrix.usage.passes


def test_uncentred_seasons_keep_their_cells_from_pass_to_pass(split):
    result = gpupca.eof(gpupca.open_field(FIELD - 288).season("MAM"), 3, center=False)
    spring = (FIELD - 288)[FIELD.time.dt.season == "MAM"].groupby("time.year").mean()
    assert_contract(result, spring * coslat(FIELD), center=False)


def test_the_way_of_version_0_2_still_works():
    field = gpupca.open_field(FIELD)
    with open_matrix(field) as matrix:
        matrix.adopt(products.thin_products(columns=1, passes=1))
        index = matrix.device.get(products.times(matrix, np.ones((field.shape[1], 1))))
    np.testing.assert_allclose(index[:, 0], prepared(FIELD).sum(axis=1), atol=1e-6)
