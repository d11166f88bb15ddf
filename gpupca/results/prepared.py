"""What a Field's own methods need of the engine: its prepared values, and an index's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.backend import CPU
from gpupca.backend.cpu import widened
from gpupca.engine.matrix import open_matrix
from gpupca.engine.planning.layout import chunk_lengths
from gpupca.engine.rows import read_times
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.operations.base import Fitted
from gpupca.field.pipeline import Pipeline
from gpupca.field.steps import RegressOut
from gpupca.field.working import DeviceConstants, WorkingPanel
from gpupca.results.indices import open_series
from gpupca.results.rendering import Layer, Rendering
from gpupca.results.significance import averaged_like
from gpupca.sources.source import Source

PIECE_VALUES = 1 << 21
"""How much of the input goes through the steps at once. A year's mean needs 365 maps."""
CHUNK_PIECES = 4
"""A piece grows up to this many times, so that a chunk is inflated less often."""
MOST_INDICES = 100
"""A series with more values at each time is a field that was given by mistake."""


def rendering_of(field: Field) -> Rendering:
    """The field after its steps. They are fitted now, and applied as each block is read."""
    field = field.weighted("none").balanced(False)
    fitted: Fitted = {}
    with open_matrix(field, center=False, complete_for=None, as_observed=True) as matrix:
        pipeline = matrix.pipeline
        if pipeline.regressions or any(how.earlier for own in field.cell_maps for how in own):
            fitted = matrix.surveyed().fitted
        sources = matrix.field.sources
    scale, members = pipeline.scale(fitted, field.dtype), field.input_samples.members
    dtype = field.dtype

    def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
        wanted = np.arange(rows.start, rows.stop)
        times = np.unique(pipeline.sources(wanted) // members)
        values = np.empty((len(wanted), field.shape[1]), dtype)
        for piece, cells in _pieces(sources, PIECE_VALUES // (len(times) * members)):
            raw = read_times([piece], times, widened(dtype))
            inputs = (times[:, None] * members + np.arange(members)).reshape(-1)
            panel = _through_steps(pipeline, fitted, raw, inputs, cells)
            own = panel.values[np.searchsorted(panel.rows, wanted)]
            values[:, cells] = own if scale is None else own * scale[cells]
        return [values]

    attrs = {"units": "1"} if pipeline.standardizes else {}
    deep = max(chunk_lengths(source)[source.time_dim] for source in sources)
    # Each block reads a window's length again, so blocks are at least as long as that.
    window = len(pipeline.sources(np.zeros(1, int))) // members * pipeline.needs_whole_series
    times = max(1, deep * len(field.samples.clock) // len(field.input_samples.clock), window)
    return Rendering(field.samples, field.space, [Layer("", dtype, attrs)], compute, times)


def regression_on(series: Any, field: Field) -> RegressOut:
    """The step for `regress_out`. A finer series is averaged as the field's samples are."""
    index = averaged_like(open_series(series), field.steps)
    samples, ours = index.samples, field.samples
    if samples.members > 1 or index.shape[1] > MOST_INDICES:
        raise InputError(
            f"{index.label} has {samples.members * index.shape[1]} values at each time; "
            "regress_out takes one index, or a few, with a dimension of time"
        )
    values = rendering_of(index).compute(slice(0, samples.size), [0])[0]
    if values.dtype.kind == "c" or np.isinf(values).any():
        raise InputError(f"{index.label}: an index must be real and finite")
    clock = samples.dates
    if clock.calendar is None and not samples.coords:
        if samples.size != len(ours.clock):
            raise InputError(
                f"{index.label} has {samples.size} values and no times, and the field has "
                f"{len(ours.clock)} times"
            )
        clock = ours.clock.by_time("an index without times")
    name = index.sources[0].name
    columns = tuple(map(tuple, np.where(np.isnan(values), np.array(None), values).T.tolist()))
    name = "an index" if name == "data" else name
    return RegressOut(name, tuple(clock.values.tolist()), clock.calendar, columns)


def _pieces(sources: Sequence[Source], most: int) -> Iterator[tuple[Source, np.ndarray]]:
    """Slabs of about `most` cells, or of one chunk, and their numbers in the field."""
    first = 0
    for source in sources:
        cells = np.arange(first, first + source.cell_count)
        first += source.cell_count
        long = [dim for dim in source.space_dims if len(source.index[dim]) > 1]
        if not long:
            yield source, cells
            continue
        length, chunk = len(source.index[long[0]]), chunk_lengths(source)[long[0]]
        rows = cells.reshape(length, -1)
        step = max(1, most // rows.shape[1])
        if not source.parts[0].reader.seekable:
            step = max(step // chunk * chunk, min(chunk, CHUNK_PIECES * step))
        for start in range(0, length, step):
            own = np.arange(start, min(start + step, length))
            yield source.take(long[0], own), rows[own].reshape(-1)


def _through_steps(
    pipeline: Pipeline, fitted: Fitted, raw: np.ndarray, rows: np.ndarray, cells: np.ndarray
) -> WorkingPanel:
    """With NaN where a value is missing."""
    panel = WorkingPanel(DeviceConstants(CPU, raw.dtype), raw, rows, cells)
    with CPU.active():
        panel.mark_missing()
        panel.simplify_observed()
        pipeline.advance(panel, lambda name: fitted[name][:, cells] if name in fitted else None)
    if panel.observed is None:
        return panel
    return replace(panel, values=np.where(panel.observed, panel.values, np.nan))
