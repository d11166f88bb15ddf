"""The lazy Field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError, naming
from gpupca.field import select, weights
from gpupca.field.align import on_grid
from gpupca.field.infill import Infill
from gpupca.field.labels import Grid, Samples, Space
from gpupca.field.pairing import check_same_samples
from gpupca.field.steps import Anomalies, Detrend, Keep, Record, Season, Standardize, Step
from gpupca.sources.clock import Clock
from gpupca.sources.roles import named_role
from gpupca.sources.source import Source

CLIMATOLOGIES = {"month": "month", "dayofyear": "day", "day-of-year": "day", "day": "day"}
FOR_USERS = (
    *("select", "masked", "weighted", "balanced", "shape", "dtype", "then"),
    *("anomalies", "detrend", "season", "standardize"),
)
"""What `dir`, `help` and completion show of a Field. The rest is for the engine."""


class _ForUsers(type):
    def __dir__(cls) -> list[str]:
        return list(FOR_USERS)


@dataclass(frozen=True, eq=False, repr=False)
class Field(metaclass=_ForUsers):
    """Data and the steps that prepare it. Each method returns a new Field and reads no data."""

    sources: tuple[Source, ...]
    weightings: tuple[weights.Weighting, ...]
    steps: tuple[Step, ...] = ()
    balance: bool = True
    infill: Infill | None = None
    """Set by an analysis that has modelled the gaps."""

    def select(self, /, **ranges: Any) -> "Field":
        """Keep a closed range `(low, high)`, a list of values or one value of each coordinate.

        `time`, `lat`, `lon` and `level` stand for whatever the file calls them. A range of
        longitudes runs eastward. Steps before a selection in time see the whole record.
        """
        field = self
        for key, wanted in ranges.items():
            field = field._select(key, wanted)
        return field

    def anomalies(self, by: str = "month", base: Any = None) -> "Field":
        """Remove the mean of each "month" or "dayofyear", taken over `base` = (first, last)."""
        if by not in CLIMATOLOGIES:
            raise InputError(f"anomalies are by 'month' or 'dayofyear', not {by!r}")
        base = (base.start, base.stop) if isinstance(base, slice) else base
        if base is not None and (not isinstance(base, tuple | list) or len(base) != 2):
            raise InputError(f"base must be a period such as (1991, 2020), not {base!r}")
        first, last = (None if end is None else str(end) for end in base or (None, None))
        return self.then(Anomalies(CLIMATOLOGIES[by], (first, last) if base else None))

    def detrend(self) -> "Field":
        """Remove each cell's least-squares line in time."""
        return self.then(Detrend())

    def season(self, months: str | int | Sequence[int]) -> "Field":
        """Average each complete season: a run of months such as "DJF" or [11, 12, 1]."""
        step = Season.parse(months)
        field = self.then(step)
        if self.steps:
            return field
        # No other step needs the other months, so they are never read.
        return field.at_times(np.flatnonzero(step.groups(self.samples.clock)[1] < len(step.months)))

    def standardize(self) -> "Field":
        """Give each cell mean 0 and variance 1. Constant cells contribute nothing."""
        return self.then(Standardize())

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

    def then(self, step: Step) -> "Field":
        """Add any `Step`, such as one of your own."""
        with naming(self.label):
            step.check(self.samples.clock)
        return replace(self, steps=(*self.steps, step))

    def __dir__(self) -> list[str]:
        return list(FOR_USERS)

    @property
    def mixes_times(self) -> bool:
        """Whether a step needs values at other times, so that gaps must be filled before it."""
        return any(step.mixes_times for step in self.steps)

    def before_mixing(self) -> "Field":
        """The whole record, with only the steps that scale it."""
        return replace(self, steps=tuple(step for step in self.steps if step.scales_cells)[-1:])

    def as_stored_matrix(self) -> "Field":
        """A 2-D field without weights, whose samples are its first axis whatever that is called."""
        (source,) = self.sources
        dims = [dim for dim in source.dims if dim not in source.dropped_dims]
        if source.time_dim != dims[0] or source.sample_dims[1:]:
            if self.steps or source.parts[1:] or source.stored_mask is not None:
                raise InputError(f"{self.label}: svd needs the samples on the first axis")
            clock = Clock(np.arange(source.stored_sizes[dims[0]], dtype=float))
            others = tuple(dim for dim in source.dims if dim != dims[0])
            source = replace(source, sample_dims=(dims[0],), space_dims=others, stored_clock=clock)
        return Field((source,), ("none",), self.steps)

    @cached_property
    def input_samples(self) -> Samples:
        """Before the steps."""
        return Samples.of(self.sources[0])

    @cached_property
    def input_times(self) -> np.ndarray:
        """For each time after the steps, the position before them that gives it its date."""
        clock = self.input_samples.clock
        times = np.arange(len(clock))
        for step in self.steps:
            if (kept := step.kept_times(clock[times])) is not None:
                times = times[kept]
        return times

    @cached_property
    def samples(self) -> Samples:
        """After the steps."""
        if np.array_equal(self.input_times, np.arange(len(self.input_samples.clock))):
            return self.input_samples
        return self.input_samples.at(self.input_times)

    def record(self, training: Clock | None = None) -> Record:
        """What the first step gets. `training` is the record of the fit, if it is another."""
        clock, members = self.input_samples.clock, self.input_samples.members
        if training is None:
            return Record(clock, members, clock)
        return Record(clock, members, training, fitting=False)

    @cached_property
    def space(self) -> Space:
        return Space(tuple(map(Grid.of, self.sources)))

    @property
    def shape(self) -> tuple[int, int]:
        """Samples and cells, masked ones included."""
        return self.samples.size, sum(source.cell_count for source in self.sources)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(source.dtype for source in self.sources))

    @property
    def label(self) -> str:
        return "; ".join(source.label for source in self.sources)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for source in self.sources for path in source.paths)

    @property
    def weighting(self) -> str:
        names = map(weights.weighting_name, self.sources, self.weightings)
        return ", ".join(dict.fromkeys(names))

    @property
    def level_note(self) -> str:
        """For summaries: that the levels count equally, if there are several and they do."""
        return weights.level_note(self.sources, self.weightings)

    @cached_property
    def weights(self) -> np.ndarray | None:
        """For each cell."""
        parts = list(map(weights.cell_weights, self.sources, self.weightings))
        if all(part is None for part in parts):
            return None
        sizes = (source.cell_count for source in self.sources)
        return np.concatenate(
            [np.ones(n) if w is None else w for w, n in zip(parts, sizes, strict=True)]
        )

    def describe_steps(self) -> list[str]:
        lines, record = [], self.record()
        for step in self.steps:
            lines.append(step.describe(record.clock))
            record = step.record_after(record)
        return lines

    def check_same_samples(self) -> None:
        check_same_samples(self.sources)

    def __repr__(self) -> str:
        def axes(sizes: dict[str, int]) -> str:
            return " x ".join(f"{dim} {size}" for dim, size in sizes.items()) or "1"

        lines = [f"<gpupca.Field {self.label}>", f"  samples  {axes(self.samples.sizes)}"]
        lines += [f"  cells    {axes(grid.sizes)}" for grid in self.space.grids]
        lines += [f"  steps    {'; '.join(self.describe_steps())}"] if self.steps else []
        lines.append(f"  weights  {self.weighting}")
        if self.level_note:
            lines.append(f"           {self.level_note}")
        return "\n".join(lines)

    def at_times(self, positions: np.ndarray) -> "Field":
        self.check_same_samples()
        return replace(self, sources=tuple(s.take(s.time_dim, positions) for s in self.sources))

    def _select(self, key: str, wanted: Any) -> "Field":
        names = [select.coordinate_for(source, key) for source in self.sources]
        first = self.sources[0]
        along_time = key == first.time_dim and named_role(key) != "member"
        if along_time or (named_role(key) == "time" and key not in first.space_dims):
            return self._select_times(wanted)
        if not any(names):
            known = {*first.dims, *(n for n, c in first.stored_coords.items() if c.dims)}
            raise InputError(
                f"{self.label} has no {key!r} to select by: {', '.join(sorted(known))}"
            )
        on_samples = names[0] in first.sample_dims or (
            names[0] in first.coords and set(first.coords[names[0]].dims) & set(first.sample_dims)
        )
        if on_samples and self.steps:
            raise InputError(f"select {key} before the other steps, which pool all samples")
        sources = (
            select.select_cells(source, name, wanted) if name else source
            for source, name in zip(self.sources, names, strict=True)
        )
        return replace(self, sources=tuple(sources))

    def _select_times(self, wanted: Any) -> "Field":
        with naming(self.label):
            if not self.steps:
                kept = (
                    s.take(s.time_dim, select.select_times(s.clock, wanted)) for s in self.sources
                )
                return replace(self, sources=tuple(kept))
            positions = select.select_times(self.samples.clock, wanted)
        return self.then(Keep.of(positions))

    def _by_variable(self, value: Any) -> list[tuple[int, Any]]:
        names = [source.name for source in self.sources]
        if not isinstance(value, Mapping):
            return [(i, value) for i in range(len(names))]
        if unknown := set(value) - set(names):
            raise InputError(f"the field has no variable {unknown.pop()!r}, only {names}")
        return [(names.index(name), own) for name, own in value.items()]
