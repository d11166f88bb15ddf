"""The date of a map whose file gives it only in its global attributes, as satellite products do."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.sources.clock import DAY, Clock
from gpupca.sources.dates.written import read_dates
from gpupca.sources.reader import NETCDF_LOCK, Catalog

COMPOSITE = 0.8 * DAY
"""A map that covers this long is of whole days, though its first orbit may begin hours earlier."""


def coverage_date(catalog: Catalog) -> Clock | None:
    attrs = _global_attributes(catalog.origin)
    start, end = (_moment(attrs.get(f"time_coverage_{side}")) for side in ("start", "end"))
    if start is not None and end is not None and end.values[0] - start.values[0] >= COMPOSITE:
        return Clock(np.floor(start.values / DAY + 0.5) * DAY, start.calendar)
    return start


def _moment(text: Any) -> Clock | None:
    with suppress(ValueError):
        return Clock.of_fields(read_dates([str(text)]), "standard")
    return None


def _global_attributes(path: str) -> dict[str, Any]:
    if not Path(path).is_file():
        return {}
    import netCDF4

    with suppress(OSError), NETCDF_LOCK, netCDF4.Dataset(Path(path).absolute()) as dataset:
        return {name: dataset.getncattr(name) for name in dataset.ncattrs() if "coverage" in name}
    return {}
