"""From a field to its task: one untimed read finds the land and the gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpupca.bench import loader
from gpupca.bench.task import Opening, StoredPart, Task, only_cells
from gpupca.engine.planning.layout import chunk_lengths
from gpupca.engine.rows import read_times
from gpupca.errors import InputError
from gpupca.sources.source import Part, Source

PIECE_VALUES = 2**24
"""How much is read at once: 64 MB of float32."""
STORED_AGREEMENT = 1e-6
"""Two readers' values differ by their rounding to float32 at most."""


def task_of(opening: Opening, threads: int) -> Task:
    field = opening.field()
    if field.sources[1:]:
        raise InputError(f"{field.label}: bench takes one variable, since the peers do")
    if field.dtype.kind == "c":
        raise InputError(f"{field.label}: bench takes real values, and these are complex")
    (source,) = field.sources
    samples, counts, sums = _observed(source)
    if samples.sum() < 2:
        raise InputError(f"{field.label} has fewer than 2 samples with values")
    complete = counts == samples.sum()
    cells_with_gaps = int(np.count_nonzero(counts[~complete]))
    # Areas are relative to the mean of the cells that are not masked.
    weights = (only_cells(field, complete) if cells_with_gaps else field).weights
    task = Task(
        opening=opening,
        dtype=field.dtype.name,
        cells_with_gaps=cells_with_gaps,
        complete=complete,
        samples=samples,
        means=sums[complete] / samples.sum(),
        weights=np.ones(complete.sum()) if weights is None else weights[complete],
        **_through_gpupca(source, samples, complete),
    )
    try:
        direct = replace(task, **_as_stored(source, opening, samples, complete, threads))
        return direct if _reads_alike(direct, source) else task
    except (OSError, LookupError, ValueError, TypeError, RuntimeError, ImportError):
        # Each library has its own way to refuse a format, or a name that gpupca has made up.
        return task


def pieces(
    source: Source, dims: Sequence[str], most_values: int
) -> Iterator[tuple[Source, np.ndarray, np.ndarray]]:
    """The source halved along `dims` until it is small enough, with each piece's rows and cells."""

    def halved(piece: Source, rows: np.ndarray, cells: np.ndarray) -> Iterator[Any]:
        dim = next((dim for dim in dims if len(piece.index[dim]) > 1), None)
        if dim is None or rows.size * cells.size <= most_values:
            yield piece, rows.reshape(-1), cells.reshape(-1)
            return
        for half in np.array_split(np.arange(len(piece.index[dim])), 2):
            if dim == source.time_dim:
                yield from halved(piece.take(dim, half), rows[half], cells)
            else:
                axis = source.space_dims.index(dim)
                yield from halved(piece.take(dim, half), rows, cells.take(half, axis))

    all_rows = np.arange(source.sample_count).reshape(source.shape(source.sample_dims))
    all_cells = np.arange(source.cell_count).reshape(source.shape(source.space_dims))
    return halved(source, all_rows, all_cells)


def values_of(piece: Source) -> np.ndarray:
    """With NaN where missing. Packed numbers are unpacked in float64, so nothing is rounded."""
    times = np.arange(len(piece.index[piece.time_dim]))
    return read_times([piece], times, exact_type(piece))


def exact_type(source: Source) -> np.dtype:
    is_packed = any(part.packing.scale != 1 or part.packing.offset for part in source.parts)
    return np.dtype(float) if is_packed else source.dtype


def _observed(source: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether each sample has any value, and the count and the sum of each cell's values."""
    samples = np.zeros(source.sample_count, bool)
    counts, sums = np.zeros(source.cell_count, int), np.zeros(source.cell_count)
    chunks = chunk_lengths(source)
    # Cutting first where there are most chunks inflates each about once.
    dims = sorted(
        (source.time_dim, *source.space_dims), key=lambda dim: chunks[dim] / len(source.index[dim])
    )
    for piece, rows, cells in pieces(source, dims, PIECE_VALUES):
        values = values_of(piece)
        seen = ~np.isnan(values)
        if np.isinf(values).any():
            raise InputError(f"{source.label} has infinite values")
        samples[rows] |= seen.any(axis=1)
        counts[cells] += seen.sum(axis=0)
        sums[cells] += values.sum(axis=0, dtype=float, where=seen)
    return samples, counts, sums


def _through_gpupca(source: Source, samples: np.ndarray, complete: np.ndarray) -> dict[str, Any]:
    """For inputs such as GRIB and URLs: the field itself, as times x members x cells."""
    rows = samples.reshape(len(source.index[source.time_dim]), -1)
    depth = chunk_lengths(source)[source.time_dim]
    return {
        "parts": [StoredPart("gpupca", "", "", source.dtype.name, 1, 0, len(rows), int(depth))],
        "order": [0, 1, 2],
        "sample_axes": 2,
        "box": [(0, size) for size in (*rows.shape, source.cell_count)],
        "rows": rows,
        "columns": np.flatnonzero(complete),
    }


def _as_stored(
    source: Source, opening: Opening, samples: np.ndarray, complete: np.ndarray, threads: int
) -> dict[str, Any]:
    box = {dim: (int(index.min()), int(index.max()) + 1) for dim, index in source.index.items()}
    box[source.time_dim] = 0, source.stored_sizes[source.time_dim]

    def in_box(dims: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """Where the selection lies in the flattened box, and the box's shape."""
        shape = [box[dim][1] - box[dim][0] for dim in dims]
        grid = np.ix_(*(source.index[dim] - box[dim][0] for dim in dims))
        return np.ravel_multi_index(grid, shape).reshape(-1), shape

    places, shape = in_box(source.sample_dims)
    rows = np.zeros(shape, bool)
    rows.flat[places[samples]] = True
    return {
        "parts": [_stored_part(source, part, opening, threads) for part in source.parts],
        "order": [source.dims.index(dim) for dim in (*source.sample_dims, *source.space_dims)],
        "sample_axes": len(source.sample_dims),
        "box": [box[dim] for dim in source.dims],
        "rows": rows.reshape(len(rows), -1),
        "columns": in_box(source.space_dims)[0][complete],
    }


def _stored_part(source: Source, part: Part, opening: Opening, threads: int) -> StoredPart:
    # This also refuses a URL, which the netCDF library would fetch.
    path = Path(part.origin).expanduser().resolve(strict=True)
    axis, reader, packing = source.dims.index(source.time_dim), part.reader, part.packing
    times, depth, variable = reader.shape[axis], reader.chunk_shape[axis], source.name
    if path.is_dir():
        # Zarr decodes the chunks of one read in parallel.
        library, depth = "zarr", depth * (threads if depth > 1 else 1)
    elif h5py.is_hdf5(path):
        library, variable = (
            "h5py",
            _dataset_named(path, opening.options.get("variable") or variable),
        )
    else:
        library = "NumPy" if path.suffix == ".npy" else "netCDF4"
    if reader.storage == "contiguous":
        # Unless time comes first, a few times lie all over the file.
        depth = times if axis else 1
    packed = packing.dtype.name, packing.scale, packing.offset
    return StoredPart(library, str(path), variable, *packed, int(times), int(depth))


def _dataset_named(path: Path, name: str) -> str:
    """gpupca takes a variable's own name, without its groups."""

    def match(inner: str, item: Any) -> str | None:
        return inner if isinstance(item, h5py.Dataset) and inner.endswith(f"/{name}") else None

    with h5py.File(path, "r", locking=False) as file:
        found = name if isinstance(file.get(name), h5py.Dataset) else file.visititems(match)
    if found is None:
        raise KeyError(name)
    return found


def _reads_alike(task: Task, source: Source) -> bool:
    """Whether the peers' library finds gpupca's values at the first and the last time."""
    if task.rows.sum() != task.shape[0] or not task.shape[1]:
        return False
    stored_times = np.flatnonzero(task.rows.any(axis=1))
    for time in stored_times[[0, -1]]:
        one_time = replace(task, rows=task.rows & (np.arange(len(task.rows)) == time)[:, None])
        ((slab, stored),) = loader.read_all(one_time, loader.slabs(one_time, 1))
        theirs = loader.as_maps(task, slab, stored)[:, task.columns].astype(float)
        theirs = theirs * slab.part.scale + slab.part.offset
        position = np.flatnonzero(source.index[source.time_dim] == time)
        ours = values_of(source.take(source.time_dim, position))[:, task.complete]
        ours = ours[~np.isnan(ours[:, 0])]
        # Members may have been selected in another order, which changes no eigenvalue.
        if not np.allclose(np.sort(theirs, 0), np.sort(ours, 0), STORED_AGREEMENT, 0):
            return False
    return True
