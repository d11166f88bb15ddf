"""Forecasts that are kept in one file for each start, for each lead, or for each map."""

from dataclasses import replace

import numpy as np
import xarray as xr

from gpupca.sources.clock import Clock, holds_dates
from gpupca.sources.dates import forecasts
from gpupca.sources.dates.time_axis import time_coordinate
from gpupca.sources.joining.merging import Tabled
from gpupca.sources.joining.repeats import check_repeats, without_repeats
from gpupca.sources.packing import Packing
from gpupca.sources.roles import role_of
from gpupca.sources.source import Part, Source


def is_start_or_lead(name: str, coordinate: xr.Variable) -> bool:
    return holds_dates(coordinate) or role_of(name, coordinate.attrs) == "lead"


def as_forecasts(joined: Source) -> Source | None:
    """The maps of joined files by their starts and leads; None if they all have the same lead.

    Forecasts that never overlap make one record. Others become a table of starts by leads.
    """
    dim, coords = joined.time_dim, joined.stored_coords
    lead, valid = forecasts.find_lead(coords, dim), time_coordinate(coords, dim)
    if not lead or not valid or not joined.stored_clock.calendar:
        return None
    if len(np.unique(coords[lead].values)) == 1:
        return None
    source = without_repeats(joined)
    times = source.clock.values
    start = forecasts.find_start({n: c for n, c in coords.items() if n != valid}, dim)
    if start and len(np.unique(times)) < len(times):
        return _tabled(source, start, lead)
    source = source.take(dim, np.argsort(times, kind="stable"))
    # The files' own axis, of starts or of leads, no longer tells the samples apart.
    return source.with_dimension_renamed(dim, valid)


def _tabled(source: Source, start: str, lead: str) -> Source:
    check_repeats(source)
    dim, kept = source.time_dim, source.index[source.time_dim]
    coords = {name: c for name, c in source.stored_coords.items() if dim not in c.dims}
    places = []
    for name in (start, lead):
        own = source.coords[name]
        labels, place = np.unique(own.values, return_inverse=True)
        coords[name] = xr.Variable(name, labels, own.attrs, own.encoding)
        places.append(place)
    table = np.full((coords[start].size, coords[lead].size, 2), -1)
    parts = source.part_numbers(kept)
    table[tuple(places)] = np.column_stack([parts, kept - source.part_starts[parts]])
    reader = Tabled(source.parts, source.dims.index(dim), table, source.dtype)
    index = {start: np.arange(len(table)), lead: np.arange(table.shape[1])}
    index |= {other: source.index[other] for other in source.dims if other != dim}
    clock = forecasts.date_by_lead(coords, Clock.of(coords[start].values), start, lead)
    return replace(
        source,
        parts=(Part(reader, Packing(reader.dtype), source.origin),),
        dims=tuple(index),
        sample_dims=(start, lead, *source.sample_dims[1:]),
        index=index,
        stored_coords=coords,
        stored_clock=clock,
        repeats=None,
    )
