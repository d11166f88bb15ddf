"""The matrix of a field, or of a field with its gaps filled, for a solver."""

import itertools
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import adjoint, widened
from gpupca.contracts.operator import Normal, can_square
from gpupca.contracts.panel import AlongSplit, Gram, Panel, PanelFunction
from gpupca.engine.matrix import Matrix

LEAST_WEIGHT = 1e-12
"""Of the largest. No entry of a random vector is 0, so that no cell is left out."""
MAP_STRENGTH = 3
"""A real map in a random vector is this many times as long as the noise."""
MAPS_OF_A_READ = 8
"""Maps are read for a start only if they cost under one part in this many of a pass."""


class PanelOperator:
    """Implements `contracts.SweptOperator`."""

    def __init__(self, matrix: Matrix, on_copy: bool = False) -> None:
        self.matrix, self.device, self.dtype = matrix, matrix.device, matrix.dtype
        self.cheapest, self.adopt, self.release = matrix.cheapest, matrix.adopt, matrix.release
        self._on_copy = on_copy

    @property
    def cells_are_split(self) -> bool:
        return self.matrix.passes.plan.cells_are_split or self._is_turned

    @property
    def size(self) -> int:
        if self.cells_are_split:
            return self.matrix.field.shape[0]
        return len(self.matrix.passes.panel_cells())

    @property
    def split_length(self) -> int:
        if self._is_turned:
            return len(self.matrix.passes.panel_cells())
        samples, cells = self.matrix.field.shape
        return cells if self.cells_are_split else samples

    @property
    def rank_limit(self) -> int:
        return self.matrix.rank_limit

    @property
    def has_gaps(self) -> bool:
        return self.matrix.has_gaps

    def squared_norm(self) -> float:
        rough = self.matrix.passes.coarse_squared_norm
        return rough if self._on_copy and rough is not None else self.matrix.squared_norm()

    def coarse(self) -> "PanelOperator":
        return PanelOperator(self.matrix, on_copy=True)

    def take_preview(self) -> Array | None:
        previewed = self.matrix.passes.previewed
        return previewed.popitem()[1] if previewed else None

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        if self.cells_are_split:
            return self.matrix.sweep(function, *arguments, coarse=self._on_copy)
        return self.matrix.sweep(_on_transposed, function, *arguments, coarse=self._on_copy)

    def normal(self, block: Array, keep: bool = False, rough: bool = False) -> Normal:
        # The order in memory that BLAS multiplies fastest with these panels.
        rows = adjoint(block).astype(self.dtype, "C" if self.cells_are_split else "K", copy=False)
        if rough:
            return Normal(*self.sweep(_rough_normal, rows))
        return Normal(*self.sweep(_normal, rows, keep))

    def gram(self, dtype: np.dtype) -> Array:
        (gram,) = self.sweep(_gram, dtype)
        if dtype == widened(dtype) or self.has_gaps or can_square(self.squared_norm(), dtype):
            return gram
        del gram
        return self.gram(widened(dtype))

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        passes, real = self.matrix.passes, np.finfo(self.dtype).dtype
        vectors = generator.random((self.size, count), real)
        vectors -= 0.5
        if self.cells_are_split:
            return vectors
        if (weights := self.matrix.field.weights) is not None:
            # A pole's weight is near 1e-8, and dividing by it must not magnify what started here.
            weights = self.on_whole_side(weights)
            vectors *= (weights / (weights.max() or 1)).clip(LEAST_WEIGHT)[:, None].astype(real)
        cheap = MAPS_OF_A_READ * count * passes.work.chunk_rows <= passes.work.rows
        rereads = passes.plan.cached < 1 and not passes.plan.per_byte and not passes.options.scratch
        if cheap and rereads and passes.work.rows < self.size and not passes.given:
            self._add_maps(vectors, generator)
        return vectors

    def on_whole_side(self, by_cell: np.ndarray) -> np.ndarray:
        return by_cell[self.matrix.passes.panel_cells()]

    def sides(self, whole: Array, split: Array) -> tuple[Array, Array]:
        if self.cells_are_split:
            return whole, split
        return split, self.matrix.for_all_cells(whole)

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        survey = self.matrix.surveyed()
        return survey.samples, survey.cells

    @property
    def _is_turned(self) -> bool:
        return self._on_copy and self.matrix.passes.plan.demand.turned

    def _add_maps(self, vectors: np.ndarray, generator: np.random.Generator) -> None:
        """Noise on the long side holds so little of any mode that it costs half a pass."""
        field, passes = self.matrix.field, self.matrix.passes
        times = len(field.input_samples.clock)
        chosen = np.sort(generator.choice(times, vectors.shape[1] + 1, replace=False))
        maps = passes.executor.read_maps(field.sources, chosen, self.dtype).real
        passes.executor.values_read += maps.size
        cells, scale = passes.panel_cells(), passes.surveyor.for_samples.scale
        for vector, (first, second) in zip(vectors.T, itertools.pairwise(maps), strict=True):
            # A difference, so that the mean is not in it.
            change = (second - first)[cells].astype(float)
            change = np.nan_to_num(change if scale is None else change * scale[cells])
            if length := np.linalg.norm(change):
                vector += change * (MAP_STRENGTH * np.linalg.norm(vector) / length)


def _on_transposed(panel: Panel, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
    observed = None if panel.observed is None else panel.observed.T
    turned = Panel(panel.device, panel.values.T, observed, panel.cells, panel.samples)
    return function(turned, *arguments)


def _normal(panel: Panel, rows: Array, keep: bool) -> tuple[Any, ...]:
    """A Aᴴ Q for `rows` = Qᴴ, and with `keep` also Aᴴ Q: both while the panel is in cache."""
    halfway = adjoint(panel.left_product(rows))
    image = panel.times(halfway)
    return (image, AlongSplit(halfway)) if keep else (image,)


def _rough_normal(panel: Panel, rows: Array) -> tuple[Any, ...]:
    with panel.device.rough_products():
        return (panel.values @ adjoint(rows @ panel.values),)


def _gram(panel: Panel, dtype: np.dtype) -> tuple[Any, ...]:
    return (Gram(panel.values, dtype),)
