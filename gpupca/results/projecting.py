"""`project` and `index`, for every kind of result that has series."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.preparation import Preparation
from gpupca.results.lazy import projected_in_kind
from gpupca.results.modes import Modes, some_modes
from gpupca.results.projection import How, Period


class OwnSeries(NamedTuple):
    samples: Samples
    values: np.ndarray
    """samples x modes."""
    variances: np.ndarray
    preparation: Preparation


class Projecting:
    """A subclass implements `projected` and `own_series`."""

    def projected(self, data: Any, how: How) -> xr.DataArray:
        raise NotImplementedError

    def own_series(self) -> OwnSeries:
        raise NotImplementedError

    def project(
        self, data: Any, steps: str = "fitted", *, regrid: bool = False, check: bool = True
    ) -> xr.DataArray:
        """The series of other data on these patterns.

        The data is aligned by its coordinates and converted to the fit's units. It may have
        further dimensions, or be one map. Dask input gives a lazy result.

        Args:
            data: anything that `open_field` takes. The steps of a Field, fitted on itself, take
                the place of the fit's.
            steps: "fitted" removes the fit's own mean, climatology and trend from raw data; "own"
                fits the same steps on this data; "none" takes data that are anomalies already.
            regrid: take the data from another grid to the fit's, keeping area means.
            check: refuse data that the steps evidently do not suit.
        """
        return projected_in_kind(self.projected, data, How(steps, regrid, check))

    def index(
        self,
        data: Any = None,
        modes: Modes = None,
        *,
        base: Period | None = None,
        steps: str = "fitted",
        regrid: bool = False,
        check: bool = True,
    ) -> xr.DataArray:
        """The fit's series, or the projections of `data`, over the fit's standard deviations.

        `base` is a period in which the fit's own index has mean 0 and variance 1: by default that
        of its anomalies. The other arguments are those of `project`.
        """
        own = self.own_series()
        chosen = some_modes(modes, len(own.variances))
        how = How(steps, regrid, check, _period(base, own.preparation))
        means, deviations = _moments(own, how.base)
        if not deviations[chosen].all():
            raise InputError(
                f"mode {chosen[deviations[chosen].argmin()] + 1} has no variance to divide by"
            )
        if data is None:
            series = own.samples.label(own.values, "index")
        else:
            series = self.projected(data, how)
        if data is not None and not how.repeats_the_fit(data):
            means = np.zeros_like(means)  # The data's own steps have set its zero.
        values = (series.values[..., chosen] - means[chosen]) / deviations[chosen]
        index = series.isel(mode=chosen).copy(data=values.astype(series.dtype)).rename("index")
        index.attrs = {"long_name": "standardized index", "units": "1"}
        return index


def _period(base: Any, preparation: Preparation) -> Period | None:
    if base is None:
        periods = (getattr(step, "base", None) for step in reversed(preparation.steps))
        return next(filter(None, periods), None)
    if isinstance(base, slice):
        return base.start, base.stop
    if not isinstance(base, tuple | list) or len(base) != 2:
        raise InputError(f"base must be a period such as (1991, 2020), not {base!r}")
    return base[0], base[1]


def _moments(own: OwnSeries, base: Period | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each series in the base period."""
    if base is None:
        return np.zeros(len(own.variances)), np.sqrt(own.variances)
    dates = own.samples.dates
    inside = own.values[dates.between(*base) & ~np.isnan(own.values[:, 0])]
    if len(inside) < 2:
        raise InputError(
            f"the fit runs from {dates.describe(0)} to {dates.describe(-1)}, and has {len(inside)} "
            f"samples in the base period {base[0]} to {base[1]}: give index another base"
        )
    inside = inside.astype(np.result_type(inside, float))
    return inside.mean(axis=0), inside.std(axis=0, ddof=1)
