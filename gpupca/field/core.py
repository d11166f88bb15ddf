"""What a Field is, and what the engine asks of it. `field` adds the methods that users call."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpupca.errors import InputError, naming
from gpupca.field import weights
from gpupca.field.cells.maps import CellMap
from gpupca.field.cells.sources import maps_of
from gpupca.field.infill import Infill
from gpupca.field.labels import Grid, Samples, Space
from gpupca.field.pairing import check_same_labels, check_same_samples
from gpupca.field.steps import Record, Step
from gpupca.field.weights import Weighed, Weighting
from gpupca.sources.clock import Clock
from gpupca.sources.reader import IN_DASK
from gpupca.sources.source import Source


@dataclass(frozen=True, eq=False, repr=False)
class FieldCore:
    sources: tuple[Source, ...]
    weightings: tuple[Weighting, ...]
    steps: tuple[Step, ...] = ()
    """Those along the samples. A map of the cells is part of its source."""
    balance: bool = True
    infill: Infill | None = None
    """Set by an analysis that has modelled the gaps."""

    def then(self, step: Step) -> Self:
        """Add any `Step`, such as one of your own."""
        with naming(self.label):
            step.check(self.samples.clock)
        return replace(self, steps=(*self.steps, step))

    @property
    def mixes_times(self) -> bool:
        """Whether a step needs values at other times, so that gaps must be filled before it."""
        return any(step.mixes_times for step in self.steps)

    @property
    def scales_cells(self) -> bool:
        """Whether a step fits a scale to each cell."""
        before_maps = any(how.standardizes for maps in self.cell_maps for how in maps)
        return before_maps or any(step.scales_cells for step in self.steps)

    @property
    def cell_maps(self) -> tuple[tuple[CellMap, ...], ...]:
        """For each variable, the steps that made its cells."""
        return tuple(map(maps_of, self.sources))

    @property
    def has_steps(self) -> bool:
        return bool(self.steps) or any(self.cell_maps)

    def before_mixing(self) -> Self:
        """The whole record, with only the steps that scale it."""
        return replace(self, steps=tuple(step for step in self.steps if step.scales_cells)[-1:])

    def as_stored_matrix(self) -> Self:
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
        return type(self)((source,), ("none",), self.steps)

    @cached_property
    def input_samples(self) -> Samples:
        """Before the steps."""
        source = self.sources[0]
        samples = Samples.of(source)
        # What xarray's sel(model="c") leaves still says whose coefficients a step must use.
        apart = {getattr(step, "per", None) for step in self.steps}
        single = {name: c for name, c in source.coords.items() if name in apart and not c.dims}
        return replace(samples, coords=samples.coords | single) if single else samples

    @cached_property
    def input_times(self) -> np.ndarray:
        """For each time after the steps, the position before them that gives it its date."""
        record = self.record()
        times = np.arange(len(record.clock))
        for step in self.steps:
            if (kept := step.kept_times(record.clock)) is not None:
                times = times[kept]
            record = step.record_after(record)
        return times

    @cached_property
    def samples(self) -> Samples:
        """After the steps."""
        samples = self.input_samples
        for step in self.steps:
            samples = step.samples_after(samples)
        return samples

    def record(self, training: Clock | None = None) -> Record:
        """What the first step gets. `training` is the record of the fit, if it is another."""
        samples = self.input_samples
        record = Record(samples.clock, samples.members, samples.clock)
        if self.steps:
            record = Record.of(samples)
        return record if training is None else replace(record, training=training, fitting=False)

    @cached_property
    def space(self) -> Space:
        is_lazy = any(source.parts[0].reader.storage == IN_DASK for source in self.sources)
        return Space(tuple(map(Grid.of, self.sources)), is_lazy)

    @property
    def shape(self) -> tuple[int, int]:
        """Samples and cells, masked ones included."""
        return self.samples.size, sum(source.cell_count for source in self.sources)

    @property
    def dtype(self) -> np.dtype:
        """The number type in which the field is computed."""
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
    def weighed(self) -> list[Weighed]:
        """For each variable."""
        return list(map(weights.weighed, self.sources, self.weightings))

    @cached_property
    def weights(self) -> np.ndarray | None:
        """For each cell."""
        parts = [own.values for own in self.weighed]
        if all(part is None for part in parts):
            return None
        if len(parts) == 1:
            return parts[0]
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

    def at_times(self, positions: np.ndarray) -> Self:
        check_same_labels(self.sources)
        return replace(self, sources=tuple(s.take(s.time_dim, positions) for s in self.sources))
