"""Modes of one field, and the way from them back to the data's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpupca.field.labels import Labelled, Samples, Space
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.preparation import Preparation
from gpupca.results.base import Result
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.rendering import Layer, Rendering


@dataclass(frozen=True, eq=False, repr=False)
class FittedModes(Result):
    """Prepared data ≈ scores @ patterns."""

    space: Space
    samples: Samples
    preparation: Preparation
    patterns: np.ndarray
    """modes x cells: unit length in the weighted space, NaN at masked cells."""
    scores: np.ndarray
    """samples x modes; NaN for samples without data."""
    variances: np.ndarray
    total: float

    def __post_init__(self) -> None:
        # A file holds a forecast's leads once, among the coordinates of the samples.
        if leads := self.samples.clock.leads:
            clock = replace(self.preparation.clock, leads=leads)
            object.__setattr__(self, "preparation", replace(self.preparation, clock=clock))
        super().__post_init__()

    @property
    def modes(self) -> int:
        return len(self.variances)

    def reconstruct(self, modes: Modes = None) -> Labelled:
        """The field from some modes, in the data's own units, with every step undone.

        A field too large for memory comes back as a lazy Dask array.
        """
        return self.reconstruction(modes).labelled()

    def reconstruction(self, modes: Modes = None) -> Rendering:
        """What `reconstruct` computes; its `save` streams to a file."""
        chosen = mode_positions(modes, self.modes)
        return self.rendered(self.scores[:, chosen], self.patterns[chosen])

    def rendered(self, scores: np.ndarray, patterns: np.ndarray) -> Rendering:
        """scores @ patterns, taken from the weighted space back to the data's units."""
        preparation, empty = self.preparation, self._empty_samples()
        maps = preparation.in_data_units(patterns).astype(patterns.dtype)
        maps[:, ~preparation.cells] = np.nan

        def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
            values = scores[rows] @ maps
            values += preparation.removed(rows, values.dtype)
            if not len(maps):
                values[:, ~preparation.cells] = np.nan
            values[empty[rows]] = np.nan
            return [values]

        # With fewer times in a block, reading the maps would outweigh writing the block.
        times = max(1, min(len(maps), 16) // self.samples.members)
        return Rendering(self.samples, self.space, [Layer("", patterns.dtype)], compute, times)

    def in_data_units(self, weighted: np.ndarray) -> np.ndarray:
        """NaN at cells that vary but had no weight: the modes say nothing about those."""
        unseen = (self.preparation.scale == 0) & (self.preparation.fitted[VARIANCE][0] > 0)
        maps = self.preparation.in_data_units(weighted)
        maps[..., unseen] = np.nan
        return maps

    def _empty_samples(self) -> np.ndarray:
        return np.isnan(self.scores[:, 0])
