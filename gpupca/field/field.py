"""The lazy Field, with the methods that users call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field import select, selection, steps, weights
from gpupca.field.align import on_grid
from gpupca.field.cells import steps as cells
from gpupca.field.core import FieldCore
from gpupca.field.labels import Labelled
from gpupca.settings import whole_number

CLIMATOLOGIES = {
    "month": "month",
    "dayofyear": "day",
    "day-of-year": "day",
    "day": "day",
    "hour": "hour",
}
MOST_HARMONICS, HIGHEST_ORDER = 30, 10
"""Beyond these a climatology by day, or a filter, is the better tool."""
FOR_USERS = (
    *("select", "masked", "weighted", "balanced", "shape", "dtype", "then", "to_xarray"),
    *("anomalies", "detrend", "regress_out", "standardize", "season", "resample", "filter"),
    *("remove_mean", "mean", "regridded"),
)
"""What `dir`, `help` and completion show of a Field. The rest is for the engine."""


class _ForUsers(type):
    def __dir__(cls) -> list[str]:
        return list(FOR_USERS)


@dataclass(frozen=True, eq=False, repr=False)
class Field(FieldCore, metaclass=_ForUsers):
    """Data and the steps that prepare it. Each method returns a new Field and reads no data."""

    def select(self, /, **ranges: Any) -> "Field":
        """Keep a closed range `(low, high)`, a list of values or one value of each coordinate.

        `time`, `lat`, `lon` and `level` stand for whatever the file calls them. A range of
        longitudes runs eastward. `month="DJF"` keeps those months. Steps before a selection see
        all the data.
        """
        field = self
        for key, wanted in ranges.items():
            field = selection.selected(field, key, wanted)
        return field

    def anomalies(
        self,
        by: str = "month",
        base: Any = None,
        *,
        harmonics: int | None = None,
        per: str | None = None,
    ) -> "Field":
        """Remove the mean of each "month", "dayofyear" or "hour".

        Args:
            base: the period (first, last) that the climatology is taken over.
            harmonics: fit only the mean and this many harmonics of the year, or by hour of the day.
            per: a sample dimension, such as a model or a lead, along which it is fitted separately.
        """
        if not isinstance(by, str) or by not in CLIMATOLOGIES:
            raise InputError(f"anomalies are by 'month', 'dayofyear' or 'hour', not {by!r}")
        if harmonics is not None:
            harmonics = _at_most("harmonics", harmonics, MOST_HARMONICS)
        return self.then(
            steps.Anomalies(CLIMATOLOGIES[by], _period(base), harmonics, **self._apart(per))
        )

    def detrend(self, order: int = 1, *, per: str | None = None) -> "Field":
        """Remove each cell's least-squares polynomial in time. `per` is as for `anomalies`."""
        return self.then(steps.Detrend(_at_most("order", order, HIGHEST_ORDER), **self._apart(per)))

    def regress_out(self, series: Any) -> "Field":
        """Remove each cell's mean and its regression on an index, which is read now.

        Args:
            series: a DataArray, pandas Series, Field, table or array with a value at each of the
                field's times. With a further dimension, such as `mode`, all are removed together.
        """
        from gpupca.results.prepared import regression_on

        return self.then(regression_on(series, self))

    def standardize(self) -> "Field":
        """Give each cell mean 0 and variance 1. Constant cells contribute nothing."""
        return self.then(steps.Standardize())

    def season(self, months: str | int | Sequence[int]) -> "Field":
        """Average each complete season: a run of months such as "DJF" or [11, 12, 1]."""
        step = steps.Season.parse(months)
        field = self.then(step)
        if self.steps:
            return field
        # No other step needs the other months, so they are never read.
        return field.at_times(steps.Months(step.months).kept_times(self.samples.clock))

    def resample(self, period: str) -> "Field":
        """Average each complete "day", "month" or "year"."""
        return self.then(steps.Resample(period))

    def filter(
        self, periods: tuple[float | None, float | None], window: int | None = None
    ) -> "Field":
        """Apply a Lanczos filter. Samples that its window does not cover are dropped.

        Args:
            periods: the shortest and the longest to keep, in samples. None leaves an end open.
            window: an odd number of weights; by default one more than twice the longer period.
        """
        return self.then(steps.Filter.of(periods, window))

    def remove_mean(
        self, over: str | Sequence[str] | None = None, *, last: int | None = None
    ) -> "Field":
        """Subtract a mean: by default the area-weighted one of each map.

        Args:
            over: "space", "lat", "lon", "level" or a sample dimension such as "member".
            last: instead, take the mean of this many samples before each.
        """
        if last is not None:
            if over is not None:
                raise InputError("remove_mean takes either over or last")
            return self.then(steps.RemoveRecentMean(whole_number("last", last)))
        of_samples, of_cells = self._dimensions("space" if over is None else over)
        if of_samples and of_cells:
            raise InputError("remove_mean is over the samples or over the cells, not over both")
        if of_samples:
            return self.then(steps.RemoveMean(*self._with_time_apart(of_samples)))
        return cells.without_mean(self, of_cells)

    def mean(self, over: str | Sequence[str]) -> "Field":
        """The mean over "lat", "lon", "level", "space" or a sample dimension, or over several.

        Cells count with the field's weights, which by default follow their areas.
        """
        of_samples, of_cells = self._dimensions(over)
        field = cells.mean(self, of_cells) if of_cells else self
        return field.then(steps.Mean(*self._with_time_apart(of_samples))) if of_samples else field

    def regridded(self, like: Any) -> "Field":
        """Area means on the latitude-longitude grid of another field or of a result.

        Missing and masked cells do not count, and a new cell without any other is missing.
        """
        return cells.regridded(self, like)

    def weighted(self, how: Any) -> "Field":
        """Weight by "auto", "coslat", "area", "volume", or an array that multiplies the data.

        The first call replaces the default, further calls multiply, and "none" starts afresh.
        NaN in an array masks the cell. With several variables, `how` may be a dict by name.
        """
        sources, hows = list(self.sources), list(self.weightings)
        for i, own in self._by_variable(how):
            sources[i], hows[i] = weights.multiplied(sources[i], hows[i], own)
        return replace(self, sources=tuple(sources), weightings=tuple(hows))

    def masked(self, keep: Any) -> "Field":
        """Use only the cells where `keep` is true or non-zero (and not NaN)."""
        sources = list(self.sources)
        for i, own in self._by_variable(keep):
            values = on_grid(own, sources[i], "the mask")
            sources[i] = sources[i].masked(
                xr.Variable(values.dims, np.nan_to_num(values.values) != 0)
            )
        return replace(self, sources=tuple(sources))

    def balanced(self, equal_variance: bool = True) -> "Field":
        """Whether several variables are each scaled to a total variance of 1, as by default."""
        return replace(self, balance=bool(equal_variance))

    def to_xarray(self) -> Labelled:
        """The field after its steps and before its weights: a lazy Dask array if it is large.

        The steps are fitted now, on the observed values, and gaps stay missing.
        """
        from gpupca.results.prepared import rendering_of

        return rendering_of(self).labelled()

    def __dir__(self) -> list[str]:
        return list(FOR_USERS)

    def _dimensions(self, over: str | Sequence[str]) -> tuple[list[str], list[str]]:
        """The sample dimensions among some names, and the other names."""
        names = list(over) if isinstance(over, list | tuple) else [over]
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"give the name of a dimension, or a list of them, not {over!r}")
        found = {str(name): self._sample_dimension(str(name)) for name in names}
        others = [name for name, dim in found.items() if dim is None]
        return [dim for dim in self.samples.dims if dim in found.values()], others

    def _sample_dimension(self, name: str) -> str | None:
        first, samples = self.sources[0], self.samples
        own = select.coordinate_for(first, name) or name
        dims = (first.time_dim,) if own == "time" else select.dims_of(first, own)
        if name in samples.dims:
            return name
        if len(dims) != 1 or dims[0] not in samples.dims:
            return None
        if own in samples.coords and len(set(samples.coords[own].values)) < samples.sizes[dims[0]]:
            raise InputError(
                f"{self.label}: {name} is no dimension, but labels groups of {dims[0]}"
            )
        return dims[0]

    def _with_time_apart(self, dims: list[str]) -> tuple[tuple[str, ...], bool]:
        time = self.sources[0].time_dim
        return tuple(dim for dim in dims if dim != time), time in dims

    def _apart(self, per: str | None) -> dict[str, Any]:
        """The settings of a step that is fitted separately along a dimension."""
        if per is None:
            return {}
        labels = self.samples.labels
        dim = self._sample_dimension(per) or per if isinstance(per, str) else None
        if dim not in labels:
            raise InputError(
                f"{self.label}: per must be a sample dimension other than time, not {per!r}; it "
                f"has {', '.join(self.samples.dims[1:]) or 'none'}"
            )
        return {"per": dim, "labels": labels[dim]}

    def _by_variable(self, value: Any) -> list[tuple[int, Any]]:
        names = [source.name for source in self.sources]
        if not isinstance(value, Mapping):
            return [(i, value) for i in range(len(names))]
        if unknown := set(value) - set(names):
            raise InputError(f"the field has no variable {unknown.pop()!r}, only {names}")
        return [(names.index(name), own) for name, own in value.items()]


def _period(base: Any) -> tuple[str | None, str | None] | None:
    if base is None:
        return None
    ends = (base.start, base.stop) if isinstance(base, slice) else base
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise InputError(f"base must be a period such as (1991, 2020), not {base!r}")
    first, last = (None if end is None else str(end) for end in ends)
    return first, last


def _at_most(name: str, value: int, most: int) -> int:
    if (number := whole_number(name, value, 0)) > most:
        raise InputError(f"{name} must be at most {most}, not {value}")
    return number
