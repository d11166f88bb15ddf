"""What a command or a script imports, as a process of its own."""

import subprocess
import sys

import pytest

from tests.helpers import climate, write_netcdf

COMMAND = """
import sys, gpupca.__main__
try:
    gpupca.__main__.run()
except SystemExit as end:
    assert not end.code
"""
SCRIPT = """
import sys, gpupca
with gpupca.options(device="cpu"):
    gpupca.eof(sys.argv[2], 2).save(sys.argv[4])
    assert gpupca.load(sys.argv[4]).eofs.size
"""
LEAN = 'assert not {"dask.array", "cupy", "sparse"} & sys.modules.keys()'
# xarray turns a masked Dask array's mask into NaN only if it knows the array for what it is.
PROBE = """
import dask.array, numpy as np, xarray as xr
masked = dask.array.from_array(np.ma.masked_equal([1.0, 2.0], 2.0))
labelled = xr.Dataset({"a": ("x", masked)})
print(np.isnan(labelled.a.values).tolist(), "dask.array<chunksize=(2,)" in repr(labelled))
"""


@pytest.mark.parametrize("program", [COMMAND, SCRIPT], ids=["command", "script"])
def test_xarray_knows_a_dask_array_that_comes_after_the_job_began(tmp_path, program):
    data = write_netcdf(tmp_path / "in.nc", climate(24, 3, 4))
    words = ["eof", data, "-o", tmp_path / "x.nc", "--device", "cpu", "--threads", "1"]
    done = subprocess.run(
        [sys.executable, "-c", program + LEAN + PROBE, *words], capture_output=True, text=True
    )
    # Older versions of xarray drop the mask in any case.
    alone = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    assert alone.stdout.endswith("True\n") and done.stdout.endswith(alone.stdout), done.stderr
