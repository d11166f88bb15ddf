"""Pattern congruence between two results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from gpupca.backend.budget import require_memory
from gpupca.backend.cpu import adjoint
from gpupca.errors import InputError
from gpupca.field.labels import label_modes
from gpupca.results.footprint import MAPS, Footprint
from gpupca.results.maps import ModeMaps
from gpupca.results.modes import Modes, some_modes
from gpupca.results.text import as_text

FOOTPRINT = Footprint(series=0, patterns=5)
"""Both sets of patterns on their common cells, and again in double precision."""


@dataclass(frozen=True, eq=False, repr=False)
class Congruence:
    """Tucker's coefficients: the cosines between patterns, on the cells that both have."""

    matrix: xr.DataArray
    """mode x other_mode, with signs."""
    cells: int
    subspace: float
    """The mean squared cosine of the angles between the two sets; 1 if they only mix."""

    @property
    def matches(self) -> xr.DataArray:
        """For each mode its partner, chosen one to one for the best total; 0 if none is left."""
        return self._paired(
            np.broadcast_to(self.matrix["other_mode"], self.matrix.shape), "matches"
        )

    @property
    def coefficients(self) -> xr.DataArray:
        """The absolute congruence of each mode with its partner."""
        return self._paired(abs(self.matrix.values), "coefficients")

    def summary(self) -> dict[str, Any]:
        return {
            "common_cells": self.cells,
            "subspace_overlap": self.subspace,
            "matches": self.matches.values.astype(float).tolist(),
            "congruence": self.coefficients.values.tolist(),
        }

    def __repr__(self) -> str:
        return f"<gpupca congruence>\n{as_text(self.summary())}"

    def _paired(self, table: np.ndarray, name: str) -> xr.DataArray:
        from scipy.optimize import linear_sum_assignment

        rows, columns = linear_sum_assignment(abs(self.matrix.values) ** 2, maximize=True)
        values = np.zeros(len(table), table.dtype)
        values[rows] = table[rows, columns]
        return label_modes(values, name).assign_coords(mode=self.matrix["mode"])


def congruence(first: Any, second: Any, modes: Modes = None) -> Congruence:
    """Compare the patterns of two results, plain or rotated, of any periods and domains.

    Each cell of `first` is paired with the nearest of `second`, whose patterns are given the
    weights of `first`. `second` may also be maps in the data's units. `modes` applies to both.
    """
    for side in (first, second) if hasattr(second, "run") else (first,):
        if not isinstance(side, ModeMaps):
            kind = getattr(side, "kind", type(side).__name__)
            raise InputError(f"congruence compares results of eof or rotate, not {kind!r}")
    counts = first.modes, getattr(second, "modes", 1)
    size = FOOTPRINT.beside(first, sum(counts))
    if isinstance(second, ModeMaps):
        size += MAPS.beside(second, second.modes)
    require_memory(size, "comparing these patterns")
    sides = [first.patterns, first.weighted_like(second)]
    chosen = [some_modes(modes, len(side)) for side in sides]
    common = np.isfinite(sides[0][0]) & np.isfinite(sides[1][chosen[1]]).all(axis=0)
    if common.sum() < 2:
        raise InputError("the two sets of patterns have fewer than 2 cells with data in common")
    both = np.vstack([side[own][:, common] for side, own in zip(sides, chosen, strict=True)])
    both = both.astype(np.result_type(both.dtype, float), copy=False)
    cosines, split = both @ adjoint(both), len(chosen[0])
    lengths = np.sqrt(cosines.diagonal().real)
    cosines /= np.where(lengths > 0, lengths, 1) * np.where(lengths > 0, lengths, 1)[:, None]
    ours, theirs = (
        np.linalg.pinv(own, 1e-10, hermitian=True)
        for own in (cosines[:split, :split], cosines[split:, split:])
    )
    between = cosines[:split, split:]
    overlap = np.trace(ours @ between @ theirs @ adjoint(between)).real / min(between.shape)
    coords = {"mode": np.int32(chosen[0] + 1), "other_mode": np.int32(chosen[1] + 1)}
    matrix = xr.DataArray(between, coords, list(coords), "congruence")
    return Congruence(matrix, int(common.sum()), float(min(overlap, 1)))
