"""The command as a process of its own."""

import subprocess
import sys

from tests.helpers import climate, write_netcdf

# xarray turns a masked Dask array's mask into NaN only if it knows the array for what it is.
PROGRAM = """
import sys, gpupca.__main__
try:
    gpupca.__main__.run()
except SystemExit as end:
    assert not end.code and not {"dask", "cupy", "sparse"} & sys.modules.keys()
"""
PROBE = """
import dask.array, numpy as np, xarray as xr
masked = dask.array.from_array(np.ma.masked_equal([1.0, 2.0], 2.0))
labelled = xr.Dataset({"a": ("x", masked)})
print(np.isnan(labelled.a.values).tolist(), "dask.array<chunksize=(2,)" in repr(labelled))
"""


def test_xarray_knows_a_dask_array_that_comes_after_the_command_began(tmp_path):
    data = write_netcdf(tmp_path / "in.nc", climate(24, 3, 4))
    words = ["eof", data, "-o", tmp_path / "x.nc", "--device", "cpu", "--threads", "1"]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM + PROBE, *words], capture_output=True, text=True
    )
    # Older versions of xarray drop the mask in any case.
    alone = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    assert alone.stdout.endswith("True\n") and done.stdout.endswith(alone.stdout), done.stderr
