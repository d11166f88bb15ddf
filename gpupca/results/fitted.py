"""Modes of one field, and the way from them back to the data's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backend.budget import require_memory
from gpupca.errors import InputError
from gpupca.field.labels import Labelled, Samples, Space
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.preparation import Preparation
from gpupca.results.base import Result
from gpupca.results.footprint import RENDERED
from gpupca.results.given import Removed, given_scores, removed_at, rows_among
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.rendering import Layer, Rendering, one_time_bytes
from gpupca.results.undoing import MapMeans, with_remaining_steps

SAME_DATA = 0.02
"""Scores within this share of the PCs are those of the data that was fitted."""


@dataclass(frozen=True, eq=False, repr=False)
class FittedModes(Result):
    """Prepared data ≈ scores @ patterns."""

    space: Space
    """The cells' labels. `space.grids` has a grid for each variable, for `plot.draw_pattern`."""
    samples: Samples
    """The samples' labels, for `plot.draw_series`."""
    preparation: Preparation
    patterns: np.ndarray
    """modes x cells: unit length in the weighted space, NaN at masked cells."""
    scores: np.ndarray
    """samples x modes; NaN for samples without data."""
    variances: np.ndarray
    total: float

    def __post_init__(self) -> None:
        # A file holds a forecast's leads among the coordinates of the samples, if no step took any.
        if not self.preparation.clock.leads and (leads := self.samples.clock.leads):
            clock = replace(self.preparation.clock, leads=leads)
            object.__setattr__(self, "preparation", replace(self.preparation, clock=clock))
        super().__post_init__()

    @property
    def modes(self) -> int:
        """How many modes there are."""
        return len(self.variances)

    def reconstruct(
        self, modes: Modes = None, *, pcs: Any = None, anomalies: bool = False
    ) -> Labelled:
        """The field from some modes, in the data's own units, with the steps undone.

        Its `long_name` lists those that cannot be. A field too large for memory, or one of Dask
        input, comes back as a lazy Dask array.

        Args:
            modes: by default all, or all that `pcs` has.
            pcs: other scores than the fit's, such as a projection or cluster centres. Those
                without dates get no climatology or trend back.
            anomalies: put back no mean, climatology or trend.
        """
        return self.reconstruction(modes, pcs=pcs, anomalies=anomalies).in_kind(pcs)

    def reconstruction(
        self, modes: Modes = None, *, pcs: Any = None, anomalies: bool = False
    ) -> Rendering:
        """What `reconstruct` computes; its `save` streams to a file."""
        if pcs is None:
            chosen = mode_positions(modes, self.modes)
            return self.undone(self.scores[:, chosen], self.patterns[chosen], None, anomalies)
        samples, scores, chosen = given_scores(pcs, modes, self.modes, self.samples)
        own_rows = self._rows_with(scores, chosen, samples)
        return self.undone(scores, self.patterns[chosen], samples, anomalies, own_rows)

    def undone(
        self,
        scores: np.ndarray,
        patterns: np.ndarray,
        samples: Samples | None,
        anomalies: bool,
        own_rows: np.ndarray | None = None,
    ) -> Rendering:
        """`rendered`, with each map's mean put back, and a name that says what is not.

        `own_rows` are the fit's rows that `samples` stand for, if the scores are the fit's own.
        """
        if samples is None:
            own_rows = np.arange(self.samples.size)
        space = with_remaining_steps(self.space, self.preparation, anomalies, own_rows is not None)
        means = MapMeans.of(self.preparation, self.space)
        fit = self if means is None else replace(self, preparation=means.preparation)
        rendering = replace(fit.rendered(scores, patterns, samples, anomalies), space=space)
        if means is None or own_rows is None or anomalies:
            return rendering

        def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
            (values,) = rendering.compute(rows, layers)
            values += means.anomalies_at(own_rows[rows])
            return [values]

        return replace(rendering, compute=compute)

    def rendered(
        self,
        scores: np.ndarray,
        patterns: np.ndarray,
        samples: Samples | None = None,
        anomalies: bool = False,
    ) -> Rendering:
        """scores @ patterns in the data's units, at the fit's samples or at others."""
        if scores.dtype.kind == "c" and patterns.dtype.kind != "c":
            raise InputError("pcs is complex, and the patterns are real")
        size = RENDERED.beside(self, len(patterns)) + one_time_bytes(self.samples, self.space)
        require_memory(size, "the reconstruction")
        preparation, scores = self.preparation, scores.astype(patterns.dtype, copy=False)
        maps = preparation.in_data_units(patterns).astype(patterns.dtype)
        maps[:, ~preparation.cells] = np.nan
        removed: Removed = preparation.removed
        if samples is None:
            samples, empty = self.samples, self._empty_samples()
        else:
            empty = np.isnan(scores).any(axis=1)
            if not anomalies:
                removed = removed_at(samples, preparation, self.samples)

        def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
            values = scores[rows] @ maps
            if not anomalies:
                values += removed(rows, values.dtype)
            if not len(maps):
                values[:, ~preparation.cells] = np.nan
            values[empty[rows]] = np.nan
            return [values]

        # With fewer times in a block, reading the maps would outweigh writing the block.
        times = max(1, min(len(maps), 16) // samples.members)
        return Rendering(samples, self.space, [Layer("", patterns.dtype)], compute, times)

    def in_data_units(self, weighted: np.ndarray) -> np.ndarray:
        """NaN at cells that vary but had no weight: the modes say nothing about those."""
        unseen = (self.preparation.scale == 0) & (self.preparation.fitted[VARIANCE][0] > 0)
        maps = self.preparation.in_data_units(weighted)
        maps[..., unseen] = np.nan
        return maps

    def _rows_with(
        self, scores: np.ndarray, chosen: np.ndarray, samples: Samples
    ) -> np.ndarray | None:
        """The fit's rows, if these are its scores. Other data at its dates had other means."""
        if (rows := rows_among(samples, self.samples)) is None:
            return None
        own = np.nan_to_num(self.scores[np.ix_(rows, chosen)])
        if np.linalg.norm(np.nan_to_num(scores) - own) > SAME_DATA * np.linalg.norm(own):
            return None
        return rows

    def _empty_samples(self) -> np.ndarray:
        return np.isnan(self.scores[:, 0])
