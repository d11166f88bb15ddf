"""Steps along a sample dimension, such as an ensemble's members or a forecast's leads."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.operations.base import Operation
from gpupca.field.operations.time_maps import AverageRows, KeepRows, SubtractMeans
from gpupca.field.steps.base import Record, Step
from gpupca.sources.clock import Clock


@dataclass(frozen=True)
class AlongSamples(Step):
    dims: tuple[str, ...]
    """Other than time."""
    over_time: bool

    ignores_time_step = True

    @property
    def names(self) -> str:
        return " and ".join(("time",) * self.over_time + self.dims)

    def groups(self, record: Record) -> np.ndarray:
        """For each row, a number that it shares with those that it is averaged with."""
        places, count = np.zeros(record.members, int), 1
        for dim, labels in record.labels.items():
            if dim not in map(record.dimension, self.dims):
                places, count = places * len(labels) + record.places_along(dim), count * len(labels)
        times = np.arange(len(record.clock)) * (not self.over_time)
        return (times[:, None] * count + places).reshape(-1)


@dataclass(frozen=True)
class Mean(AlongSamples):
    """Other data that lacks the dimension is its own mean."""

    def __str__(self) -> str:
        return f"mean over {self.names}"

    def operations(self, record: Record) -> list[Operation]:
        groups = self.groups(record)
        return [AverageRows(groups, groups)]

    def kept_times(self, clock: Clock) -> np.ndarray | None:
        return np.array([len(clock) // 2]) if self.over_time else None

    def record_after(self, record: Record) -> Record:
        record = super().record_after(record)
        for dim in filter(None, map(record.dimension, self.dims)):
            record = record.without(dim)
        return record

    def samples_after(self, samples: Samples) -> Samples:
        record, samples = Record.of(samples), super().samples_after(samples)
        for dim in filter(None, map(record.dimension, self.dims)):
            samples = samples.without(dim)
        if self.over_time and len(samples.dims) == 1:
            return samples.without(samples.dims[0])
        return samples

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        return earlier


@dataclass(frozen=True)
class RemoveMean(AlongSamples):
    """The mean is always that of the data at hand, so nothing of it is fitted."""

    def __str__(self) -> str:
        return f"mean over {self.names} removed"

    def operations(self, record: Record) -> list[Operation]:
        groups = self.groups(record)
        if np.bincount(groups).max() == 1:
            raise InputError(f"the {self} leaves nothing, since it is that of a single sample")
        return [SubtractMeans(groups)]


@dataclass(frozen=True)
class KeepMembers(Step):
    """A selection after other steps. Other data that lacks these labels keeps all its own."""

    dim: str
    labels: tuple[str, ...]
    drops: bool
    """Whether a single value was asked for, so that the dimension goes."""

    ignores_time_step = True

    @property
    def can_be_undone(self) -> bool:
        return True

    def __str__(self) -> str:
        which = ", ".join(self.labels) if len(self.labels) < 4 else f"{len(self.labels)} values"
        return f"{self.dim} selected: {which}"

    def operations(self, record: Record) -> list[Operation]:
        if (found := self._found(record)) is None:
            return []
        kept = np.tile(np.isin(record.places_along(found[0]), found[1]), len(record.clock))
        return [KeepRows(np.where(kept, np.cumsum(kept) - 1, -1))]

    def record_after(self, record: Record) -> Record:
        return record if (found := self._found(record)) is None else record.take(*found)

    def samples_after(self, samples: Samples) -> Samples:
        found = self._found(Record.of(samples))
        if found is None or found[0] not in samples.dims:
            return samples
        dim, positions = found
        picks = {dim: positions[0] if self.drops else positions}
        coords = {n: c.isel(picks, missing_dims="ignore") for n, c in samples.coords.items()}
        sizes = samples.sizes | {dim: len(positions)}
        if self.drops:
            del sizes[dim]
        clock = replace(samples.clock, leads=None)
        return Samples(tuple(sizes), tuple(sizes.values()), coords, clock=clock)

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        return earlier

    def _found(self, record: Record) -> tuple[str, np.ndarray] | None:
        dim = record.dimension(self.dim)
        if dim is None or not set(self.labels) <= set(record.labels[dim]):
            return None
        return dim, np.flatnonzero(np.isin(record.labels[dim], self.labels))
