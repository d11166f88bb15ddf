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
from gpupca.field.cells import sources as cells
from gpupca.field.cells.maps import CellMap
from gpupca.field.infill import Infill
from gpupca.field.labels import Grid, Samples, Space
from gpupca.field.pairing import check_same_labels, check_same_samples
from gpupca.field.steps import Anomalies, Detrend, Keep, Record, Season, Standardize, Step
from gpupca.field.weights import Weighting
from gpupca.sources.clock import Clock
from gpupca.sources.dates.forecasts import VALID
from gpupca.sources.formats.catalogs import Access
from gpupca.sources.opening import open_sources
from gpupca.sources.roles import named_role
from gpupca.sources.source import Source

CLIMATOLOGIES = {"month": "month", "dayofyear": "day", "day-of-year": "day", "day": "day"}
FOR_USERS = (
    *("select", "masked", "weighted", "balanced", "shape", "dtype", "then"),
    *("anomalies", "detrend", "season", "standardize"),
    *("remove_mean", "mean", "regridded"),
)
"""What `dir`, `help` and completion show of a Field. The rest is for the engine."""


class _ForUsers(type):
    def __dir__(cls) -> list[str]:
        return list(FOR_USERS)


@dataclass(frozen=True, eq=False, repr=False)
class Field(metaclass=_ForUsers):
    """Data and the steps that prepare it. Each method returns a new Field and reads no data."""

    sources: tuple[Source, ...]
    weightings: tuple[Weighting, ...]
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

    def mean(self, over: str | Sequence[str]) -> "Field":
        """The weighted mean over "lat", "lon", "level", "space" or a sample dimension, or several.

        Cells count with the field's weights, which by default follow their areas.
        """
        sources, hows = [], []
        for source, weighting in zip(self.sources, self.weightings, strict=True):
            dims = cells.dimensions_named(source, _names(over))
            counts = weights.cell_weights(source, weighting)
            sources.append(
                cells.mapped(source, cells.cell_map("mean", source, dims, counts, self.steps))
            )
            hows.append(weights.on_new_cells(source, sources[-1], weighting))
        return self._on_cells(sources, hows)

    def remove_mean(self, over: str | Sequence[str] = "space") -> "Field":
        """Subtract the area-weighted mean of each map."""
        sources = []
        for source in self.sources:
            dims, areas = (
                cells.dimensions_named(source, _names(over)),
                weights.cell_weights(source, "auto"),
            )
            sources.append(
                cells.mapped(source, cells.cell_map("remove_mean", source, dims, areas, self.steps))
            )
        return self._on_cells(sources, self.weightings)

    def regridded(self, like: Any) -> "Field":
        """Area means on the latitude-longitude grid of another field or of a result.

        Missing and masked cells do not count, and a new cell without any other is missing.
        """
        sources, hows = [], []
        for source, weighting, grid in zip(
            self.sources, self.weightings, self._grids_of(like), strict=True
        ):
            new = cells.regridded(source, grid, self.steps)
            over = set(new.averaging.over)
            factors = () if isinstance(weighting, str) else weighting
            if any(over & set(own.dims) for own in factors if not isinstance(own, str)):
                raise InputError(f"{self.label}: give your own weights after regridding")
            sources.append(new)
            hows.append(weights.on_new_cells(source, new, weighting))
        return self._on_cells(sources, hows)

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

    @property
    def cell_maps(self) -> tuple[tuple[CellMap, ...], ...]:
        """For each variable, the steps that made its cells. `steps` holds those along time."""
        return tuple(map(cells.maps_of, self.sources))

    @property
    def has_steps(self) -> bool:
        return bool(self.steps) or any(self.cell_maps)

    def before_mixing(self) -> "Field":
        """The whole record, with only the steps that scale it."""
        return replace(self, steps=tuple(step for step in self.steps if step.scales_cells)[-1:])

    def as_stored_matrix(self) -> "Field":
        """A 2-D field without weights, whose samples are its first axis whatever that is called."""
        (source,) = self.sources
        if source.repeats is not None:
            # A matrix keeps all its rows, whatever their dates.
            rows = source.index[source.time_dim]
            copies = source.repeats[np.isin(source.repeats[:, 0], rows), 1]
            index = source.index | {source.time_dim: np.union1d(rows, copies)}
            source = replace(source, index=index, repeats=None)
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
        for how in reversed(max(self.cell_maps, key=len)):
            lines.insert(len(how.earlier), str(how))
        return lines

    def check_same_samples(self) -> None:
        check_same_samples(self.sources)

    def __repr__(self) -> str:
        def axes(sizes: dict[str, int]) -> str:
            return " x ".join(f"{dim} {size}" for dim, size in sizes.items()) or "1"

        lines = [f"<gpupca.Field {self.label}>", f"  samples  {axes(self.samples.sizes)}"]
        lines += [f"  cells    {axes(grid.sizes)}" for grid in self.space.grids]
        lines += [f"  steps    {'; '.join(self.describe_steps())}"] if self.has_steps else []
        lines.append(f"  weights  {self.weighting}")
        if self.level_note:
            lines.append(f"           {self.level_note}")
        return "\n".join(lines)

    def at_times(self, positions: np.ndarray) -> "Field":
        check_same_labels(self.sources)
        return replace(self, sources=tuple(s.take(s.time_dim, positions) for s in self.sources))

    def _on_cells(self, sources: Sequence[Source], hows: Sequence[Weighting]) -> "Field":
        steps = tuple(step.before_cell_map() for step in self.steps)
        return replace(self, sources=tuple(sources), weightings=tuple(hows), steps=steps)

    def _grids_of(self, like: Any) -> list[Grid]:
        """One for each variable: that of the same name, or else the one in the same place."""
        space = like if isinstance(like, Space) else getattr(like, "space", None)
        if isinstance(space, Space):
            grids = space.grids
        else:
            grids = tuple(map(Grid.of, open_sources(like, None, None, None, None, Access({}, {}))))
        by_name = {grid.name: grid for grid in grids}
        in_place = grids if len(grids) == len(self.sources) else grids[:1] * len(self.sources)
        return [
            by_name.get(own.name, grid) for own, grid in zip(self.sources, in_place, strict=True)
        ]

    def _select(self, key: str, wanted: Any) -> "Field":
        names = [select.coordinate_for(source, key) for source in self.sources]
        first = self.sources[0]
        if key == VALID and key != first.time_dim and self.samples.clock.leads:
            return self._select_times(wanted, "selecting by valid_time")
        along_time = key == first.time_dim and named_role(key) not in ("member", "lead")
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

    def _select_times(self, wanted: Any, by_valid_time: str = "") -> "Field":
        def positions(clock: Clock) -> np.ndarray:
            return select.select_times(
                clock.by_time(by_valid_time) if by_valid_time else clock, wanted
            )

        with naming(self.label):
            if not self.steps:
                kept = (s.take(s.time_dim, positions(Samples.of(s).clock)) for s in self.sources)
                return replace(self, sources=tuple(kept))
            step = Keep.of(positions(self.samples.clock))
        return self.then(step)

    def _by_variable(self, value: Any) -> list[tuple[int, Any]]:
        names = [source.name for source in self.sources]
        if not isinstance(value, Mapping):
            return [(i, value) for i in range(len(names))]
        if unknown := set(value) - set(names):
            raise InputError(f"the field has no variable {unknown.pop()!r}, only {names}")
        return [(names.index(name), own) for name, own in value.items()]


def _names(over: str | Sequence[str]) -> list[str]:
    names = list(over) if isinstance(over, list | tuple) else [over]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"a mean is over a dimension's name, or a list of them, not {over!r}")
    return list(map(str, names))
