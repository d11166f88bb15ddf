"""Maps that repeat a time, as where runs were restarted or downloads overlap."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.joining.merging import read_picked
from gpupca.sources.roles import role_of
from gpupca.sources.source import MemberRecord, Source

COMPARED_VALUES = 2**18
"""How many values of each copy are held at once, unless a single map has more."""
SINGLE_PRECISION = float(np.finfo(np.float32).eps)


def without_repeats(source: Source, slack: float = 0.0) -> Source:
    """Select each time's first map. Times count as one if they are within `slack` of each other.

    `source` has all its times. Nothing is read: `check_repeats` compares the maps later.
    """
    clock, count = source.stored_clock, len(source.stored_clock)
    # Plain numbers may well repeat within a file, and an axis that never advances holds no times.
    meaningless = len(source.parts) == 1 and not (clock.calendar and clock.advances)
    if meaningless or (np.diff(clock.values) > slack).all():
        return source
    order = np.argsort(clock.values, kind="stable")
    times = np.empty(count, int)
    times[order] = np.cumsum(np.diff(clock.values[order], prepend=-np.inf) > slack)
    keys = np.column_stack([times, *_other_labels(source)])
    _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    pairs = np.column_stack([firsts[groups.reshape(-1)], np.arange(count)])
    owners = source.part_numbers(pairs) if clock.calendar is None else pairs
    repeated = owners[:, 0] != owners[:, 1]
    if not repeated.any():
        return source
    index = source.index | {source.time_dim: np.flatnonzero(~repeated)}
    return replace(source, index=index, repeats=pairs[repeated])


def check_repeats(source: Source) -> None:
    """Refuse a selected time whose maps differ in the selected cells."""
    for record, pairs in _selected_repeats(source):
        _compare(record, pairs)


def count_repeats(source: Source) -> int:
    """How many maps of the selected times are left out."""
    return sum(len(pairs) for _, pairs in _selected_repeats(source))


def _selected_repeats(source: Source) -> Iterator[tuple[Source, np.ndarray]]:
    """Each record that has repeats, with those pairs whose time is selected."""
    for member in source.members_with_repeats:
        if member.number in source.index[source.dims[0]]:
            yield from _selected_repeats(_selected_record(source, member))
    if source.repeats is not None:
        yield source, source.repeats[np.isin(source.repeats[:, 0], source.index[source.time_dim])]


def _compare(source: Source, pairs: np.ndarray) -> None:
    for run in _runs(source, pairs):
        differing = _differing(source, run)
        if differing.any():
            pair = run[differing.argmax()]
            files = dict.fromkeys(source.parts[n].origin for n in source.part_numbers(pair))
            raise InputError(
                f"{' and '.join(files)}: {source.name} has two different maps for "
                f"{source.stored_clock.describe(pair[0])}; remove one, select a period without "
                "it, or join ensemble members with concat='member'"
            )


def _selected_record(ensemble: Source, member: MemberRecord) -> Source:
    record, members_dim = member.record, ensemble.dims[0]
    shared = set(record.dims) - {record.time_dim, members_dim}
    record = replace(record, index=record.index | {dim: ensemble.index[dim] for dim in shared})
    selected = np.isin(member.places, ensemble.index[record.time_dim])
    return record.take(record.time_dim, np.flatnonzero(selected))


def _other_labels(source: Source) -> Iterator[np.ndarray]:
    """Numbers for what else tells samples apart, where members or leads share the time axis."""
    for name, coordinate in source.stored_coords.items():
        tells = role_of(name, coordinate.attrs) in ("member", "lead") and name != "expver"
        if tells and coordinate.dims == (source.time_dim,):
            yield np.unique(coordinate.values.astype(str), return_inverse=True)[1]


def _runs(source: Source, pairs: np.ndarray) -> Iterator[np.ndarray]:
    """Pairs whose first maps can be read together, and so can their second."""
    extents = [np.ptp(index) + 1 for dim, index in source.index.items() if dim != source.time_dim]
    longest = max(1, COMPARED_VALUES // math.prod(extents))
    jumps = (np.diff(pairs, axis=0) != 1) | (np.diff(source.part_numbers(pairs), axis=0) != 0)
    for run in np.split(pairs, np.flatnonzero(jumps.any(axis=1)) + 1):
        for start in range(0, len(run), longest):
            yield run[start : start + longest]


def _differing(source: Source, run: np.ndarray) -> np.ndarray:
    """For each pair, whether its maps differ by more than their storage explains."""
    ours, theirs = (_maps(source, positions) for positions in run.T)
    packings = [source.parts[number].packing for number in source.part_numbers(run[0])]
    rounding = 0.0
    if packings[0] != packings[1]:
        rounding = sum(abs(p.scale) / 2 for p in packings if p.dtype.kind in "iu" and p.scale != 1)
    same = np.isclose(ours, theirs, rtol=SINGLE_PRECISION, atol=1.01 * rounding, equal_nan=True)
    return ~same.reshape(len(run), -1).all(axis=1)


def _maps(source: Source, positions: np.ndarray) -> np.ndarray:
    """The selected part of maps that follow each other in one file, with time first."""
    picked = read_picked(source, source.index | {source.time_dim: positions})
    return np.moveaxis(picked, source.dims.index(source.time_dim), 0)
