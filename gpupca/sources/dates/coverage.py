"""The date of a map whose file gives it only in its global attributes, as satellite products do."""

from contextlib import suppress

import numpy as np

from gpupca.sources.clock import DAY, Clock
from gpupca.sources.dates.written import read_dates
from gpupca.sources.reader import Catalog

COMPOSITE = 0.8 * DAY
"""A map that covers this long is of whole days, though its first orbit may begin hours earlier."""


def coverage_date(catalog: Catalog) -> Clock | None:
    start, end = (_moment(catalog.text(f"time_coverage_{side}")) for side in ("start", "end"))
    if start is not None and end is not None and end.values[0] - start.values[0] >= COMPOSITE:
        return Clock(np.floor(start.values / DAY + 0.5) * DAY, start.calendar)
    return start


def _moment(text: str) -> Clock | None:
    with suppress(ValueError):
        return Clock.of_fields(read_dates([text]), "standard")
    return None
