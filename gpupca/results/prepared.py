"""What a Field's own methods need of the engine: its prepared values, and an index's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backend import CPU
from gpupca.backend.cpu import widened
from gpupca.engine import products
from gpupca.engine.matrix import open_matrix
from gpupca.engine.merge import as_slice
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
"""How much of the input is read at once. A year's mean needs 365 maps."""
RUN_VALUES, FEWEST_CELLS = 1 << 17, 256
"""How much of that goes through the steps at once: it stays in cache, in rows not too short."""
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
            matrix.adopt(products.thin_products(columns=1, passes=1))
            fitted = matrix.surveyed().fitted
        sources = matrix.field.sources
    # Taking some cells of an array that lies by columns would copy it all, each time.
    fitted = {name: np.ascontiguousarray(values) for name, values in fitted.items()}
    steps = _FittedSteps(pipeline, fitted, pipeline.scale(fitted, field.dtype))
    members, dtype = field.input_samples.members, field.dtype

    def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
        wanted = np.arange(rows.start, rows.stop)
        times = np.unique(pipeline.sources(wanted) // members)
        values = np.empty((len(wanted), field.shape[1]), dtype)
        inputs = (times[:, None] * members + np.arange(members)).reshape(-1)
        width = max(FEWEST_CELLS, RUN_VALUES // len(inputs))
        for piece, cells in _pieces(sources, PIECE_VALUES // len(inputs)):
            raw = read_times([piece], times, _exact_type(piece, dtype))
            out = values[:, cells[0] : cells[-1] + 1]
            for start in range(0, len(cells), width):
                run = slice(start, start + width)
                steps.apply(raw[:, run], inputs, cells[run], wanted, out[:, run])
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
    """Slabs of about `most` cells, or of one chunk, and their consecutive numbers in the field."""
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


def _exact_type(source: Source, dtype: np.dtype) -> np.dtype:
    """The field's own type holds its values exactly, unless they are packed or are computed."""
    as_stored = all(
        part.packing.dtype == dtype and part.packing.scale == 1 and not part.packing.offset
        for part in source.parts
    )
    return dtype if as_stored else widened(dtype)


@dataclass(frozen=True)
class _FittedSteps:
    pipeline: Pipeline
    fitted: Fitted
    scale: np.ndarray | None

    def apply(
        self,
        raw: np.ndarray,
        rows: np.ndarray,
        cells: np.ndarray,
        wanted: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Write the `wanted` rows after the steps to `out`, with NaN where a value is missing."""
        # Without the land, most fields have no gaps, and take the steps' fast way.
        has_data = ~np.isnan(raw).all(axis=0)
        present = np.flatnonzero(has_data)
        if len(present) == len(cells):
            out[...] = self._through_steps(raw, rows, cells, wanted)
            return
        # The last column is for all cells without data. Gathering is faster than scattering.
        columns = np.full((len(wanted), len(present) + 1), np.nan, out.dtype)
        if len(present):
            ocean = raw.take(present, axis=1)
            columns[:, :-1] = self._through_steps(ocean, rows, cells[present], wanted)
        places = np.where(has_data, has_data.cumsum() - 1, len(present))
        out[...] = columns.take(places, axis=1)

    def _through_steps(
        self, raw: np.ndarray, rows: np.ndarray, cells: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        def known(name: str) -> np.ndarray | None:
            return self.fitted[name].take(cells, axis=1) if name in self.fitted else None

        wide = raw.astype(widened(raw.dtype), order="C")
        panel = WorkingPanel(DeviceConstants(CPU, wide.dtype), wide, rows, cells)
        with CPU.active():
            panel.mark_missing()
            panel.simplify_observed()
            self.pipeline.advance(panel, known)
        values = panel.values
        if panel.observed is not None:
            values = np.where(panel.observed, values, np.nan)
        values = values[as_slice(np.searchsorted(panel.rows, wanted))]
        return values if self.scale is None else values * self.scale[cells]
