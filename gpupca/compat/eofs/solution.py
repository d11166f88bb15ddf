"""The modes of a prepared matrix, found when they are first asked for."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpupca.analysis.plain.modes import Modes
from gpupca.analysis.plain.planned import matrix_field
from gpupca.analysis.plain.routes import leading_modes
from gpupca.analysis.request import Request
from gpupca.backend import Array
from gpupca.backend.cpu import adjoint, widened
from gpupca.compat.requests import to_ten_digits
from gpupca.engine.matrix import open_matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.solvers.pricing import pricing
from gpupca.solvers.problem import Problem

ALL_AT_ONCE = 2e7
"""Up to this many operations, all modes cost no more than a few."""
FEWEST = 5
"""Scripts ask for a mode or two at a time, and a pass serves this many as well."""
SAME_DIRECTION = 0.999
"""A known mode with less of its length among the new ones has equals beyond them."""


class Solution:
    def __init__(self, matrix: Array) -> None:
        self.matrix, self.size = matrix, min(matrix.shape)
        self._modes: Modes | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def modes(self, count: int) -> Modes:
        """At least that many. Those that were handed out before stay as they were."""
        with self._lock:
            known = self._modes
            held = len(known.singular) if known else 0
            if known and count <= held:
                return known
            cheap = self.matrix.size * self.size <= ALL_AT_ONCE
            count = self.size if cheap else min(self.size, max(count, 2 * held, FEWEST))
            self._modes = self._beyond(known, count)
            return self._modes

    def squared_singular(self, count: int) -> np.ndarray:
        held = len(self._modes.singular) if self._modes else 0
        if count > held and 4 * count >= self.size and self.matrix.size * self.size > ALL_AT_ONCE:
            return self._spectrum[:count]
        return self.modes(count).singular[:count] ** 2

    @property
    def squares(self) -> float:
        if self._modes is None and "_spectrum" in vars(self):
            return float(self._spectrum.sum())
        return self.modes(1).squares

    @cached_property
    def _spectrum(self) -> np.ndarray:
        """All squared singular values, without the factors, which are as large as the matrix."""
        with open_matrix(matrix_field(self.matrix), center=False) as matrix:
            matrix.adopt(pricing(Problem(1), "exact"))
            gram = PanelOperator(matrix).gram(widened(matrix.dtype))
            values = matrix.device.get(matrix.device.xp.linalg.eigvalsh(gram))
            return values[::-1][: self.size].clip(0)

    def _beyond(self, known: Modes | None, count: int) -> Modes:
        """`count` modes or more, turned so that they start with the known ones.

        A second solution may choose other signs where two loadings tie, and other directions where
        eigenvalues do, as those of a travelling wave always do.
        """
        request = to_ten_digits(Request.of(count, "auto", None, 0), self.matrix.dtype)
        found: Any = leading_modes(self.matrix, request, center=False)
        if known is None or not (held := int(np.count_nonzero(known.singular))):
            return found
        overlap = found.by_cell @ adjoint(known.by_cell[:held])
        turn, triangle = np.linalg.qr(overlap, mode="complete")
        if abs(triangle.diagonal()).min() < SAME_DIRECTION and count < self.size:
            return self._beyond(known, min(self.size, 4 * count))
        # Each mode keeps its sign: the known ones from before, and the others from now.
        phases = np.concatenate([triangle.diagonal(), turn.diagonal()[held:].conj()])
        turn *= np.divide(phases, abs(phases), np.ones_like(phases), where=phases != 0)
        by_cell, by_sample = adjoint(turn) @ found.by_cell, turn.T @ found.by_sample
        return replace(found, by_cell=by_cell, by_sample=by_sample)
