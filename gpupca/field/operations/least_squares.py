"""A regression on any few functions of time: a trend, harmonics, or an index."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpupca.backend import CPU, Array
from gpupca.backend.cpu import widened
from gpupca.field.operations.base import Moments, Regression
from gpupca.field.working import WorkingPanel

ROWS_AT_A_TIME = 1 << 14
LEAST_INDEPENDENCE = 1e-8
"""A function is left out where the others make up all but this share of it."""


class Functions(Protocol):
    """rows x functions. A long record is never held with all of them."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Powers:
    times: np.ndarray
    order: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.times), self.order

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.vander(self.times[rows], self.order + 1, increasing=True)[:, 1:]


@dataclass(frozen=True, eq=False)
class Waves:
    """The cosine and the sine of each harmonic."""

    cycles: np.ndarray
    harmonics: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cycles), 2 * self.harmonics

    def __getitem__(self, rows: Any) -> np.ndarray:
        turns = np.exp(2j * np.pi * (self.cycles[rows] % 1))
        return np.vander(turns, self.harmonics + 1, increasing=True)[:, 1:].copy().view(float)


class Orthonormal(NamedTuple):
    """The change from [1, functions] to uncorrelated columns of mean square 1, and back.

    Sums with those keep their digits where the given functions are nearly alike, as annual
    harmonics are within one season. The first column stays 1, so it can take a panel's offset.
    """

    from_given: np.ndarray
    to_given: np.ndarray
    """columns = [1, functions] @ to_given, and their coefficients = from_given @ the given's."""

    @classmethod
    def of(cls, functions: Functions) -> "Orthonormal":
        rows, count = functions.shape
        triangle = np.zeros((count + 1, count + 1))
        for start in range(0, rows, ROWS_AT_A_TIME):
            given = _with_ones(functions[start : start + ROWS_AT_A_TIME]) / np.sqrt(rows)
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, given]), "r"))
        means, sizes = triangle[0, 1:] / triangle[0, 0], np.linalg.norm(triangle[:, 1:], axis=0)
        sizes[sizes == 0] = 1
        _, spreads, right = np.linalg.svd(triangle[1:, 1:] / sizes)
        rank = int(np.count_nonzero(spreads > LEAST_INDEPENDENCE))
        from_given, to_given = np.zeros((2, count + 1, count + 1))
        from_given[0, 0] = to_given[0, 0] = 1
        from_given[0, 1:] = means
        from_given[1 : rank + 1, 1:] = spreads[:rank, None] * right[:rank] * sizes
        to_given[1:, 1 : rank + 1] = (right[:rank] / spreads[:rank, None] / sizes).T
        to_given[0, 1:] = -means @ to_given[1:, 1:]
        return cls(from_given, to_given)


@dataclass(frozen=True, eq=False)
class LeastSquares(Regression):
    """Removes a constant and multiples of `functions`, fitted separately in each group of rows.

    A group's moments are its normal equations: the upper triangle of the matrix, row by row, in
    `counts`, and the right-hand side in the first rows of `sums`.
    """

    functions: Functions
    labels: np.ndarray
    fitted_on: np.ndarray
    """`labels`, with -1 outside the base period."""
    groups: int

    @property
    def size(self) -> int:
        """How many coefficients a group has."""
        return self.functions.shape[1] + 1

    @property
    def terms(self) -> int:
        return self.groups * self.size * (self.size + 1) // 2

    @cached_property
    def orthonormal(self) -> Orthonormal:
        return Orthonormal.of(self.functions)

    def measure(self, panel: WorkingPanel) -> Moments:
        xp, shape = panel.device.xp, (self.groups, self.terms // self.groups)
        patterns = 1 if panel.observed is None else panel.observed.shape[1]
        sums = xp.zeros((*shape, len(panel.cells)), widened(panel.values.dtype))
        counts = xp.zeros((*shape, patterns), np.float64)
        for group, rows, columns in self._by_group(panel, fitting=True):
            sums[group, : self.size] = columns.T @ panel.values[rows]
            counts[group] = self._normal_matrix(panel, rows, columns.astype(np.float64))
        if panel.offset is not None:
            sums[:, : self.size] += counts[:, : self.size] * panel.offset
        flat = (own.reshape(self.terms, -1) for own in (sums, counts))
        return Moments(np.arange(self.terms), *flat)

    def fit(self, panel: WorkingPanel) -> Array:
        return panel.device.put(self.solve(*self.measure(panel)[1:]))

    def solve(self, sums: Array, counts: Array) -> np.ndarray:
        """On the host. NaN for a group that has no observation."""
        sums, counts = (
            CPU.get(own).reshape(self.groups, -1, own.shape[1]) for own in (sums, counts)
        )
        normal = np.zeros((self.size, self.size, *counts[:, 0].shape))
        normal[np.triu_indices(self.size)] = counts.swapaxes(0, 1)
        solved = _eliminated(normal, sums[:, : self.size].swapaxes(0, 1).copy())
        coefficients = self.orthonormal.to_given @ solved.swapaxes(0, 1)
        return np.where(counts[:, :1] > 0, coefficients, np.nan).reshape(-1, sums.shape[2])

    def remove(self, panel: WorkingPanel, coefficients: Array) -> None:
        device, values = panel.device, panel.writable()
        from_given = panel.constants.shared(
            (self, "change"), lambda: device.put(self.orthonormal.from_given)
        )
        changes = -(from_given @ coefficients.reshape(self.groups, self.size, -1))
        if panel.offset is not None:
            changes[:, 0] += panel.offset
        unknown = device.xp.isnan(changes[:, 0])
        if bool(unknown.any()):
            panel.restrict(~unknown[device.put(self.labels[panel.rows])])
            changes = device.xp.nan_to_num(changes)
        changes = changes.astype(values.dtype)
        for group, rows, columns in self._by_group(panel, fitting=False):
            if self.groups == 1:
                device.add_product(values, columns, changes[group])
            else:
                values[rows] += columns @ changes[group]
        panel.offset = None
        panel.zero_missing()

    def basis(self, rows: np.ndarray, terms: slice) -> np.ndarray:
        groups, functions = np.divmod(np.arange(self.groups * self.size)[terms], self.size)
        given = _with_ones(self.functions[rows])
        return given[:, functions] * (self.labels[rows, None] == groups)

    def level_and_swing(self, coefficients: Array) -> tuple[Array, Array]:
        by_function = coefficients.reshape(self.groups, self.size, -1)
        sizes = []
        for row in self.orthonormal.from_given.tolist():
            size: Array = abs(sum(share * by_function[:, i] for i, share in enumerate(row)))
            size[size != size] = 0
            sizes.append(size)
        level = sizes[0].max(axis=0)
        return level, sum(own.max(axis=0) for own in sizes[1:]) + level - sizes[0].min(axis=0)

    def _by_group(self, panel: WorkingPanel, fitting: bool) -> Iterator[tuple[int, Array, Array]]:
        """Each group's rows in the panel, and the orthonormal functions there, on the device."""
        put, labels = panel.device.put, self.fitted_on if fitting else self.labels

        def columns(rows: np.ndarray) -> Array:
            given = _with_ones(self.functions[rows])
            return put(given @ self.orthonormal.to_given, panel.constants.real)

        def make() -> list[tuple[int, Array, Array]]:
            own = labels[panel.rows]
            if self.groups == 1 and not own.any():
                return [(0, slice(None), columns(panel.rows))]
            places = {
                int(group): np.flatnonzero(own == group) for group in np.unique(own[own >= 0])
            }
            return [(group, put(rows), columns(panel.rows[rows])) for group, rows in places.items()]

        return iter(self.shared(panel, len(labels), f"columns {fitting}", make))

    def _normal_matrix(self, panel: WorkingPanel, rows: Array, columns: Array) -> Array:
        xp = panel.device.xp
        if panel.observed is None:
            products = columns.T @ columns
            return xp.concatenate([products[i, i:] for i in range(self.size)])[:, None]
        observed = panel.observed[rows].astype(np.float64)
        return xp.concatenate(
            [(columns[:, i:].T * columns[:, i]) @ observed for i in range(self.size)]
        )


def _with_ones(functions: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(functions)), functions])


def _eliminated(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve many symmetric systems in place. An unknown that its system leaves open gets 0."""
    size = len(right)
    floors = [LEAST_INDEPENDENCE * upper[i, i] for i in range(size)]
    inverse_pivots = []
    for i in range(size):
        inverse_pivots.append(1 / np.where(upper[i, i] > floors[i], upper[i, i], np.inf))
        for later in range(i + 1, size):
            factor = upper[i, later] * inverse_pivots[i]
            upper[later, later:] -= factor * upper[i, later:]
            right[later] -= factor * right[i]
    for i in reversed(range(size)):
        right[i] -= (upper[i, i + 1 :] * right[i + 1 :]).sum(axis=0)
        right[i] *= inverse_pivots[i]
    return right
