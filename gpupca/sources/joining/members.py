"""An ensemble whose members are stored apart, as one variable with a further sample dimension.

Its times are those that any member has. Where a member lacks one, its sample is missing.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from gpupca.backend import CPU, Array
from gpupca.backend.cpu import Scratch
from gpupca.errors import InputError
from gpupca.sources.arrays import ArrayReader, stand_in
from gpupca.sources.clock import Clock
from gpupca.sources.joining import series
from gpupca.sources.joining.common_times import common_times
from gpupca.sources.packing import Packing
from gpupca.sources.reader import Box, Reader, box_shape
from gpupca.sources.roles import role_of
from gpupca.sources.source import MemberRecord, Part, Source


@dataclass(frozen=True, eq=False)
class Member:
    parts: tuple[Part, ...]
    times: np.ndarray
    """The positions of its maps among the ensemble's times, ascending."""
    part_numbers: np.ndarray
    positions: np.ndarray
    """For each of those, the part that holds it, and where."""
    inner: tuple[int, int] | None
    """The axis and position of this member, if its files have the members' dimension."""

    def stretches(self, wanted: slice) -> Iterator[tuple[Part, slice, slice]]:
        """Runs of times that take one read: the part, their place in it and within `wanted`."""
        low, high = self.times.searchsorted([wanted.start, wanted.stop]).tolist()
        times, parts = self.times[low:high] - wanted.start, self.part_numbers[low:high]
        positions = self.positions[low:high]
        breaks = (np.diff(times) != 1) | (np.diff(positions) != 1) | (np.diff(parts) != 0)
        edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), high - low] if high > low else []
        for first, end in itertools.pairwise(edges):
            stored, place, count = int(positions[first]), int(times[first]), end - first
            yield (
                self.parts[parts[first]],
                slice(stored, stored + count),
                slice(place, place + count),
            )


class MemberScratch(Scratch):
    """Buffers for a member's reader, whose box must not be the ensemble's."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch

    def __call__(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.scratch(f"member {name}", shape, dtype)


class EnsembleReader(Reader):
    """Gives floats less `base`, since each file is packed in its own way. Members come first."""

    def __init__(
        self, members: list[Member], shape: tuple[int, ...], time_axis: int, dtype: np.dtype
    ) -> None:
        self.members, self.shape, self.time_axis, self.dtype = members, shape, time_axis, dtype
        readers = [part.reader for member in members for part in member.parts]
        self.base = members[0].parts[0].packing.offset
        self.storage = readers[0].storage
        self.seekable = all(reader.seekable for reader in readers)
        self.in_memory = all(reader.in_memory for reader in readers)
        self.portable = all(reader.portable for reader in readers)
        self.bytes_per_second = min(reader.bytes_per_second for reader in readers)
        self.chunks = self._chunks()

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        out = scratch("box", box_shape(box), self.dtype)
        reads = list(self._reads(box))
        if sum(math.prod(box_shape(own)) for _, own, _ in reads) < out.size:
            out[...] = np.nan
        for part, own, _ in reads[1:]:
            part.reader.prefetch(own)
        for part, own, place in reads:
            raw = CPU.get(part.reader.read(own, MemberScratch(scratch))).view(part.packing.dtype)
            part.packing.unpack(CPU, raw.reshape(out[place].shape), out[place], self.base)
        return out

    def prefetch(self, box: Box) -> None:
        for part, own, _ in self._reads(box):
            part.reader.prefetch(own)

    def beneath(self, box: Box) -> Iterator[tuple[Reader, Box]]:
        for part, own, _ in self._reads(box):
            yield from part.reader.beneath(own)

    def identity(self) -> object:
        identities = []
        for member in self.members:
            stored = [(part.reader.identity(), part.packing) for part in member.parts]
            if any(identity is None for identity, _ in stored):
                return None
            identities.append((stored, member.times, member.positions, member.inner))
        return identities

    def _reads(self, box: Box) -> Iterator[tuple[Part, Box, tuple[Any, ...]]]:
        """Each part that `box` touches, the box to read in it, and its place in the box."""
        for number, member in enumerate(self.members[box[0]]):
            for part, stored, times in member.stretches(box[self.time_axis]):
                own, place = list(box), [number, *[slice(None)] * (len(box) - 1)]
                own[self.time_axis], place[self.time_axis] = stored, times
                del own[0]
                if member.inner:
                    axis, position = member.inner
                    own.insert(axis, slice(position, position + 1))
                yield part, tuple(own), tuple(place)

    def _chunks(self) -> tuple[int | tuple[int, ...], ...]:
        """In space those of the member with the largest, and in time those of the longest."""

        def chunk_size(member: Member) -> tuple[bool, int]:
            reader = member.parts[0].reader
            return not reader.seekable, math.prod(reader.chunk_shape)

        coarsest = max(self.members, key=chunk_size)
        chunks = [1, *coarsest.parts[0].reader.chunks]
        if coarsest.inner:
            del chunks[1 + coarsest.inner[0]]
        begins = np.zeros(self.shape[self.time_axis] + 1, bool)
        for member in sorted(self.members, key=lambda member: len(member.times)):
            begins[member.times[0] : member.times[-1] + 1] = False
            begins[member.times[self._chunk_begins(member)]] = True
            begins[member.times[-1] + 1] = True
        chunks[self.time_axis] = tuple(np.diff(np.flatnonzero(begins)).tolist())
        return tuple(chunks)

    def _chunk_begins(self, member: Member) -> np.ndarray:
        axis = self.time_axis - 1
        if member.inner and member.inner[0] <= axis:
            axis += 1
        begins = np.diff(member.part_numbers, prepend=-1) != 0
        for first, end in itertools.pairwise([*np.flatnonzero(begins), len(begins)]):
            reader = member.parts[member.part_numbers[first]].reader
            numbers = reader.chunk_numbers(axis, member.positions[first:end])
            begins[first + 1 : end] = np.diff(numbers) != 0
        return begins


class Ensemble:
    """Collects the members of one variable, and keeps the grid of the first alone."""

    def __init__(self, dim: str) -> None:
        self.dim = dim
        self.records: list[Source] = []
        self.names: list[str] = []
        self.inner: list[tuple[int, int] | None] = []
        self.labels: list[Any] = []
        self.paths: list[str] = []

    def add(self, source: Source, name: str) -> None:
        """A source that has the members' dimension brings all its members."""
        dim, source = self.dim, self._named(source)
        if dim == source.time_dim or dim in source.space_dims:
            raise InputError(
                f"{source.label} already has the dimension {dim}; concat names the members' "
                "dimension, and files are joined in time without it"
            )
        inner: list[tuple[int, int] | None] = [None]
        if dim in source.dims:
            inner = [(source.dims.index(dim), int(position)) for position in source.index[dim]]
        if not name and self.records:
            source = replace(source, origin=f"{self.dim} {len(self.records)}")
        record = self._checked(source)
        self.records += [record] * len(inner)
        self.names += [name] * len(inner)
        self.inner += inner
        self.paths += source.paths
        own = source.coords.get(dim)
        if own is not None and own.size == len(inner):
            self.labels += list(own.values.flat)

    def source(self) -> Source:
        first, dim = self.records[0], self.dim
        time = first.time_dim
        clock, timed, places = common_times(self.records)
        members = list(map(_member, self.records, places, self.inner))
        others = [own for own in first.dims if own != dim]
        sizes = first.stored_sizes | {time: len(clock), dim: len(members)}
        shape = tuple(sizes[own] for own in (dim, *others))
        dtype = np.result_type(*{record.dtype for record in self.records})
        reader = EnsembleReader(members, shape, 1 + others.index(time), dtype)
        origin = f"{first.origin} (an ensemble of {len(members)})"
        coords = {name: c for name, c in first.stored_coords.items() if time not in c.dims}
        return replace(
            first,
            origin=origin,
            parts=(Part(reader, Packing(dtype, offset=reader.base), origin),),
            dims=(dim, *others),
            sample_dims=(*(own for own in first.sample_dims if own != dim), dim),
            index=first.index | {time: np.arange(len(clock)), dim: np.arange(len(members))},
            stored_coords=coords | timed | self._coordinates(),
            stored_clock=clock,
            undated=sum(record.undated for record in set(self.records)),
            dropped_dims=first.dropped_dims if len(clock) == 1 else frozenset(),
            paths=tuple(self.paths),
            repeats=None,
            members_with_repeats=tuple(
                MemberRecord(number, record.with_dimension_renamed(record.time_dim, time), own)
                for number, (record, own) in enumerate(zip(self.records, places, strict=True))
                if record.repeats is not None
            ),
        )

    def _named(self, source: Source) -> Source:
        """A file's own label, such as GRIB's `number` or CMIP's `member_id`, is its member's."""
        coords = dict(source.stored_coords)
        if self.dim in coords or self.dim in source.dims:
            return source
        for name, own in source.stored_coords.items():
            along_members = set(own.dims) <= set(source.sample_dims[1:])
            if own.size == 1 and along_members and role_of(name, own.attrs) == "member":
                coords[self.dim] = coords.pop(name)
                source = replace(source, stored_coords=coords)
                if own.dims:
                    return source.with_dimension_renamed(str(own.dims[0]), self.dim)
                break
        return source

    def _checked(self, source: Source) -> Source:
        """Without what lies along the members' dimension, and without a second copy of the grid."""
        coords = source.stored_coords.items()
        shared = {name: c for name, c in coords if self.dim not in (name, *c.dims)}
        source = replace(source, stored_coords=shared)
        if not self.records:
            return source
        series.without_grid(self._one_map(source), self._one_map(self.records[0]))
        timed = {name: c for name, c in shared.items() if source.time_dim in c.dims}
        return replace(source, stored_coords=timed, stored_extras={})

    def _one_map(self, source: Source) -> Source:
        """What must agree between members: all but their times and their own members."""
        dims = tuple(dim for dim in source.dims if dim != self.dim)
        shape = tuple(source.stored_sizes[dim] for dim in dims)
        coords = source.stored_coords.items()
        return replace(
            source,
            parts=(replace(source.parts[0], reader=ArrayReader(stand_in(shape, source.dtype))),),
            dims=dims,
            sample_dims=tuple(dim for dim in source.sample_dims if dim != self.dim),
            stored_coords={name: c for name, c in coords if source.time_dim not in c.dims},
            stored_clock=Clock(np.arange(source.stored_sizes[source.time_dim], dtype=float)),
            nest=None,
        )

    def _coordinates(self) -> dict[str, xr.Variable]:
        """The members' own labels if each has another, or else numbers from 0; and their inputs."""
        labels = np.array(self.labels)
        if len(set(self.labels)) < len(self.records):
            labels = np.arange(len(self.records), dtype=np.int32)
        attrs = {"standard_name": "realization", "long_name": "ensemble member"}
        coords = {self.dim: xr.Variable(self.dim, labels, attrs)}
        if all(self.names):
            attrs = {"long_name": "the member's input"}
            coords[f"{self.dim}_input"] = xr.Variable(self.dim, np.array(self.names), attrs)
        return coords


def with_members_as_samples(ensemble: Source) -> Source:
    """Each member is one sample, whose cells are its whole record."""
    dim, *others = ensemble.dims
    clock = Clock(np.arange(ensemble.stored_sizes[dim], dtype=float))
    ensemble = replace(ensemble, dating=f"none; each {dim} is one sample")
    return replace(ensemble, sample_dims=(dim,), space_dims=tuple(others), stored_clock=clock)


def _member(record: Source, places: np.ndarray, inner: tuple[int, int] | None) -> Member:
    order = np.argsort(places)
    stored = record.index[record.time_dim][order]
    parts = record.part_numbers(stored)
    return Member(record.parts, places[order], parts, stored - record.part_starts[parts], inner)
