"""Jobs whose plan changes on the way."""

from dataclasses import replace

import numpy as np

import gpupca
from gpupca.engine import products
from gpupca.engine.matrix import open_matrix
from gpupca.engine.operators.panels import PanelOperator
from tests.helpers import climate, planning_with, write_netcdf

FIELD = climate(400, 12, 16, "f8")


def test_a_new_plan_keeps_the_order_of_the_cells(small_panels, tmp_path):
    """ALS holds its factors in that order while it asks for a higher rank."""
    path = write_netcdf(tmp_path / "x.nc", FIELD, chunksizes=(100, 4, 4), zlib=True)
    with planning_with(prefers_cells_split=False), open_matrix(gpupca.open_field(path)) as matrix:
        passes, orders = matrix.passes, []
        # Under a modest budget, a plan with fewer lanes has larger boxes.
        for box_bytes in (1 << 12, 1 << 18):
            passes.capacity = replace(passes.capacity, box_bytes=box_bytes)
            matrix.release()
            matrix.adopt(products.thin_products(1, 3))
            orders.append(PanelOperator(matrix).on_whole_side(np.arange(FIELD[0].size)))
    np.testing.assert_array_equal(*orders)


def test_a_checkpoint_resumes_after_a_wrong_guess_of_the_land(small_panels, tmp_path):
    field = FIELD.copy()
    field[:2, :3] = np.nan
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=(2, 12, 16), zlib=True)
    with planning_with(prefers_cells_split=False), gpupca.options(checkpoint=tmp_path / "saved"):
        first, second = gpupca.eof(path, 2), gpupca.eof(path, 2)
    assert second.run.counts["resumed_passes"] == first.run.passes
    np.testing.assert_array_equal(second.patterns, first.patterns)


def test_scratch_serves_a_job_that_began_with_a_plan_for_one_pass(small_panels, tmp_path):
    path = write_netcdf(tmp_path / "x.nc", FIELD, chunksizes=(400, 2, 4), zlib=True)
    with (
        planning_with(prefers_cells_split=True, cache_limit=0, host_cache_limit=0),
        gpupca.options(scratch=tmp_path),
        open_matrix(gpupca.open_field(path)) as matrix,
    ):
        matrix.surveyed()
        matrix.adopt(products.thin_products(1, 4))
        for _ in range(4):
            products.transposed_times(matrix, np.ones((len(FIELD), 1)))
        assert matrix.usage.reads < 2.1
