"""The CPU's rearranged operations against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupca.backend import cpu, thin
from tests.helpers import matrix_with


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_large_gram_matrix_is_made_in_blocks(dtype, monkeypatch):
    monkeypatch.setattr(cpu, "LARGEST_GRAM", 5)
    values = matrix_with(np.ones(9), 23, 9, dtype)
    np.testing.assert_allclose(cpu.CPU.gram(values), values @ values.conj().T, atol=1e-14)


@settings(max_examples=200)
@given(
    rows=st.integers(0, 150),
    inner=st.integers(1, 60),
    columns=st.integers(1, 9),
    order=st.sampled_from("CF"),
    skip=st.integers(1, 2),
    streams=st.sampled_from([5, 12]),
    tile=st.sampled_from([(8, 4), (40, 7)]),
)
def test_thin_operations_agree_with_numpy(rows, inner, columns, order, skip, streams, tile):
    generator = np.random.default_rng(rows)
    tall = np.asarray(generator.normal(size=(rows * skip, inner)), order=order)[::skip]
    right, left = generator.normal(size=(inner, columns)), generator.normal(size=(columns, rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(thin, "SMALL_PRODUCT", 24 * inner * columns)
        patch.setattr(thin, "LONG_ROW", 100)
        patch.setattr(thin, "STREAMS", streams)
        patch.setattr(thin, "TILE", tile)
        patch.setattr(thin, "has_small_products", lambda: True)
        np.testing.assert_allclose(thin.product(tall, right), tall @ right, atol=1e-12)
        np.testing.assert_allclose(thin.left_product(left, tall), left @ tall, atol=1e-12)
        np.testing.assert_allclose(thin.product(tall, right[:, 0]), tall @ right[:, 0], atol=1e-12)
        expected = tall - right[:, 0]
        thin.by_column(np.subtract, tall, right[:, 0])
    np.testing.assert_array_equal(tall, expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(32, 9000, 24), (7, 30_001, 8), (64, 5120, 56), (1, 40_000, 32)])
def test_products_with_a_few_whole_maps_agree_with_numpy(shape, order, monkeypatch):
    monkeypatch.setattr(thin, "has_small_products", lambda: True)
    (maps, cells, width), generator = shape, np.random.default_rng(0)
    flat, series = generator.normal(size=(maps, cells)), generator.normal(size=(maps, width))
    patterns = np.asarray(generator.normal(size=(cells, width)), order=order)
    np.testing.assert_allclose(thin.product(flat, patterns), flat @ patterns, atol=1e-10)
    np.testing.assert_allclose(thin.product(flat.T, series), flat.T @ series, atol=1e-10)
