"""What results report in the same way: their summary, and small labelled arrays."""

from typing import Any

import numpy as np
import xarray as xr

from gpupca.results.archive import Writer
from gpupca.results.base import Run


def write_numbers(writer: Writer, *arrays: xr.DataArray) -> None:
    for array in arrays:
        writer.array(str(array.name), array.values, list(map(str, array.dims)), **array.attrs)


def summary_of(run: Run, samples: int, cells: int, **more: Any) -> dict[str, Any]:
    how = run.summary()
    facts = {"input": how.pop("input"), "samples": samples, "cells": cells, **how, **more}
    return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in facts.items()}
