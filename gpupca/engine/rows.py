"""Plain reads on the host, for output that repeats the input's values."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from gpupca.backend import CPU, Array
from gpupca.engine.merge import as_slice
from gpupca.engine.planning import layout
from gpupca.engine.planning.layout import CellBox, TimeBox
from gpupca.errors import InputError
from gpupca.field.opening import open_field
from gpupca.sources.source import Source


def as_matrix(source: Source, times: TimeBox, box: CellBox, raw: Array) -> Array:
    """A box's stored numbers as rows x cells, both of the whole box."""
    dtype = source.parts[times.part].packing.dtype
    raw = raw if raw.dtype == dtype else raw.view(dtype)
    order = [source.dims.index(dim) for dim in (*times.sides, *box.sides)]
    rows = math.prod(side.stop - side.start for side in times.sides.values())
    return raw.transpose(order).reshape(rows, -1)


def read_times(sources: Sequence[Source], times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """rows x cells at some positions along time, unpacked, with NaN where missing or masked."""
    sources = [source.take(source.time_dim, times) for source in sources]
    values = np.full((sources[0].sample_count, sum(s.cell_count for s in sources)), np.nan, dtype)
    edges, scratch = [layout.time_edges(source) for source in sources], CPU.scratch()
    for box in layout.cell_boxes(sources, max(1, 2**20 // len(values)), False, None):
        source, rows = sources[box.variable], 2**20 // len(box.cells)
        for own in layout.time_boxes(
            source, edges[box.variable], slice(0, len(times)), rows, False
        ):
            part = source.parts[own.part]
            raw = CPU.get(part.reader.read(layout.box_of(source, own, box), scratch))
            raw = as_matrix(source, own, box, raw)
            raw = raw if own.picks is None else raw[own.picks]
            raw = raw if box.picks is None else raw[:, box.picks]
            # In double precision, as other readers unpack.
            exact = dtype if part.packing.scale == 1 and not part.packing.offset else float
            unpacked = part.packing.unpack(CPU, raw, np.empty(raw.shape, exact))
            values[own.rows, as_slice(box.cells)] = unpacked
    return values


def read_first_members(sources: Sequence[Source], times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """One map for each time, since no plan has room for all the members of an ensemble."""
    for dim in range(1, len(sources[0].sample_dims)):
        sources = [source.take(source.sample_dims[dim], np.arange(1)) for source in sources]
    return read_times(sources, times, dtype)


def read_map(path: str, variable: str | None) -> xr.DataArray | np.ndarray:
    """A mask or weights from a file; without labels if the file has none."""
    field = open_field(path, variable)
    (source,) = field.sources
    if source.clock.calendar and len(source.clock) > 1:
        raise InputError(f"{field.label} varies in time, so it cannot be a mask or weights")
    values = read_times(field.sources, np.arange(len(source.clock)), np.dtype(float))
    values = values.reshape((*field.samples.shape, -1))
    labelled = field.space.label(values, "map", field.samples.dims, field.samples.coords)
    return labelled.values if source.bare else labelled
