"""What a keyword of `select` means for a Field. After a step, it applies to that step's output."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpupca.errors import InputError, naming
from gpupca.field import select
from gpupca.field.core import FieldCore
from gpupca.field.labels import Samples
from gpupca.field.steps import Keep, KeepMembers, Months
from gpupca.sources.dates.forecasts import VALID
from gpupca.sources.roles import named_role

F = TypeVar("F", bound=FieldCore)


def selected(field: F, key: str, wanted: Any) -> F:
    first = field.sources[0]
    if key == "month" and key not in first.dims and first.clock.calendar:
        return _in_months(field, Months.parse(wanted))
    if _is_time(field, key):
        return _at_dates(field, wanted, by_valid_time=key == VALID and key != first.time_dim)
    names = [select.coordinate_for(source, key) for source in field.sources]
    if not any(names):
        known = {*first.dims, *(name for name, c in first.stored_coords.items() if c.dims)}
        raise InputError(f"{field.label} has no {key!r} to select by: {', '.join(sorted(known))}")
    name = names[0]
    if name and field.steps and set(select.dims_of(first, name)) & set(first.sample_dims):
        return _among_samples(field, name, wanted)
    sources = (
        select.select_cells(source, name, wanted) if name else source
        for source, name in zip(field.sources, names, strict=True)
    )
    return replace(field, sources=tuple(sources))


def _is_time(field: FieldCore, key: str) -> bool:
    first, role = field.sources[0], named_role(key)
    if key == first.time_dim:
        return role not in ("member", "lead")
    return role == "time" and key not in first.space_dims


def _in_months(field: F, step: Months) -> F:
    kept = field.then(step)
    if field.steps:
        return kept
    # No other step needs the other months, so they are never read.
    return kept.at_times(step.kept_times(field.samples.clock))


def _at_dates(field: F, wanted: Any, by_valid_time: bool) -> F:
    def positions(samples: Samples) -> np.ndarray:
        clock = samples.clock
        if by_valid_time:
            clock = clock.by_time("selecting by valid_time")
        return select.select_times(clock, wanted)

    with naming(field.label):
        if not field.steps:
            kept = (own.take(own.time_dim, positions(Samples.of(own))) for own in field.sources)
            return replace(field, sources=tuple(kept))
        step = Keep.of(positions(field.samples))
    return field.then(step)


def _among_samples(field: F, name: str, wanted: Any) -> F:
    """By a coordinate other than time, after steps that must still see all samples."""
    samples, first = field.samples, field.sources[0]
    (dim, *others) = select.dims_of(first, name)
    if others:
        raise InputError(f"{field.label}: {name} lies on several dimensions, so it cannot select")
    if dim not in (*samples.dims, *samples.coords):
        raise InputError(f"{field.label} has no {dim} left after its steps")
    coordinate = samples.coords.get(name)
    if coordinate is None:
        coordinate = select.counter(dim, samples.sizes[dim])
    with naming(field.label):
        positions = np.flatnonzero(select.inside(name, coordinate, wanted))
    if dim == first.time_dim:
        return field.then(Keep.of(positions))
    labels = tuple(samples.labels[dim][position] for position in positions)
    return field.then(KeepMembers(dim, labels, select.is_single(wanted) and len(labels) == 1))
