"""A prepared field is the same however it is cut into blocks, pieces and runs of cells."""

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.backend import parallel
from gpupca.results import prepared, rendering
from tests.helpers import climate


@pytest.mark.parametrize("threads", [1, 3])
def test_anomalies_with_land_and_gaps_in_small_pieces(threads, monkeypatch):
    monkeypatch.setattr(rendering, "BLOCK_VALUES", 700)
    monkeypatch.setattr(prepared, "PIECE_VALUES", 200)
    monkeypatch.setattr(prepared, "RUN_VALUES", 1)
    monkeypatch.setattr(prepared, "FEWEST_CELLS", 7)
    monkeypatch.setattr(parallel, "BYTES_FOR_A_THREAD", 1)
    data = climate(60, 8, 10)
    # Some runs are all land, one cell is missing for a whole block, and one has a single gap.
    data[:, 2:4], data[:20, 5, 5], data[33, 6, 6] = np.nan, np.nan, np.nan
    with gpupca.options(threads=threads):
        found = gpupca.open_field(data).anomalies().to_xarray()
    by_month = data.astype(float).groupby("time.month")
    expected = (by_month - by_month.mean()).drop_vars("month")
    xr.testing.assert_allclose(found, expected, atol=1e-4)
