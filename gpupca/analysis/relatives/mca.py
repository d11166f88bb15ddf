"""Maximum covariance analysis: the SVD of two fields' cross-covariance."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.analysis.decompose import derived_modes
from gpupca.analysis.eof import result_of
from gpupca.analysis.relatives.checks import request_for
from gpupca.analysis.relatives.combination import Combination, rotation_of, to_rotate
from gpupca.analysis.relatives.cross import cross_filter
from gpupca.analysis.relatives.paired import (
    SIDES,
    PairedResult,
    joint_run,
    on_shared_times,
)
from gpupca.analysis.request import LEAST_TOLERANCE, Request
from gpupca.backend import CPU
from gpupca.backend.budget import require_memory
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.engine import products
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.labels import Labelled, label_modes
from gpupca.results.archive import Reader, Writer
from gpupca.results.eof import EofResult
from gpupca.results.footprint import Footprint
from gpupca.results.modes import Modes
from gpupca.results.reports import write_numbers
from gpupca.results.timed import timed
from gpupca.solvers.conventions import positive_turns, with_null_modes
from gpupca.solvers.linalg import inner_products, reciprocal, singular_pairs
from gpupca.solvers.problem import Factors

METHOD = "mca"
MAPS = {
    "homogeneous": "correlation of each cell with its own field's series",
    "heterogeneous": "correlation of each cell with the other field's series",
}
FINISHING_COPIES = 6
"""In double precision: a side's own modes, both sides' side by side, and what is made of those."""
FOOTPRINT = Footprint(series=10, patterns=8)
"""Of each side: its modes twice, its maps, and the series' correlations in double precision."""
LEAST_SHARE = 0.3
"""Of the free memory, for the smaller field."""


@dataclass(frozen=True, eq=False, repr=False)
class McaResult(PairedResult):
    """The cross-covariance ≈ left_patternsᵀ @ diag(singular_values) @ right_patterns."""

    kind = METHOD
    PATTERNS = "patterns of unit length in the weighted space"
    SERIES = "expansion coefficients"

    covariances: np.ndarray
    """Of each mode's two series."""
    total: float
    left_maps: np.ndarray
    right_maps: np.ndarray
    """2 x modes x cells: the homogeneous and the heterogeneous correlations."""
    rotation: str | None = None

    @property
    def singular_values(self) -> xr.DataArray:
        """The covariance of each pair of series."""
        name = "covariance of the two series"
        return label_modes(self.covariances, "singular_values", long_name=name)

    @property
    def squared_covariance_fraction(self) -> xr.DataArray:
        """Each mode's share of `total_squared_covariance`."""
        shares, name = self.covariances**2 / self.total, "share of the total squared covariance"
        return label_modes(shares, "squared_covariance_fraction", long_name=name)

    @property
    def total_squared_covariance(self) -> xr.DataArray:
        """The sum of squares of the whole cross-covariance matrix."""
        attrs = {"long_name": "sum of squares of the whole cross-covariance"}
        return xr.DataArray(self.total, name="total_squared_covariance", attrs=attrs)

    @property
    def left_homogeneous(self) -> Labelled:
        """The first field's correlation with its own series."""
        return self._map("left", "homogeneous")

    @property
    def right_homogeneous(self) -> Labelled:
        """The second field's correlation with its own series."""
        return self._map("right", "homogeneous")

    @property
    def left_heterogeneous(self) -> Labelled:
        """The correlation of the left field with the right series."""
        return self._map("left", "heterogeneous")

    @property
    def right_heterogeneous(self) -> Labelled:
        """The correlation of the right field with the left series."""
        return self._map("right", "heterogeneous")

    def rotated(self, modes: Modes = None, method: str = "varimax", **settings: Any) -> Self:
        """What `gpupca.rotate` returns: both sides' patterns, turned together as one."""
        chosen = to_rotate(modes, self.covariances, self.rotation)
        size = sum(FOOTPRINT.beside(side.basis, self.modes) for side in (self.left, self.right))
        require_memory(size, f"rotating {len(chosen)} modes")
        roots = np.sqrt(self.covariances[chosen] / self.covariances[0])
        sides = [side[chosen].scaled(roots) for side in (self.left, self.right)]
        mixing = rotation_of(np.hstack([side.patterns for side in sides]), method, **settings)
        sides = [side.mixed(mixing) for side in sides]
        covariances = sides[0].lengths * sides[1].lengths * self.covariances[0]
        order, signs = np.argsort(-covariances, kind="stable"), sides[0].positive_turns()
        left, right = (side.scaled(signs / side.lengths)[order] for side in sides)
        # A rotated series is a mix of the old ones, and so are its correlations with any cell.
        mixes = [
            (new.filters * np.sqrt(old.variances)[:, None] / np.sqrt(new.variances)).T
            for new, old in ((left, self.left), (right, self.right))
        ]
        return replace(
            self,
            left=left,
            right=right,
            covariances=covariances[order],
            left_maps=(np.stack(mixes) @ self.left_maps).astype(self.left_maps.dtype),
            right_maps=(np.stack(mixes[::-1]) @ self.right_maps).astype(self.right_maps.dtype),
            rotation=method,
        )

    def summary(self) -> dict[str, Any]:
        return self._summary(
            **{"rotation": self.rotation} if self.rotation else {},
            total_squared_covariance=self.total,
            singular_values=self.covariances,
            squared_covariance_fraction=self.squared_covariance_fraction.values,
            correlations=self.correlations.values,
        )

    def write(self, writer: Writer) -> None:
        super().write(writer)
        shares, total = self.squared_covariance_fraction, self.total_squared_covariance
        write_numbers(writer, self.singular_values, shares, total)
        writer.value("rotation", self.rotation)
        for side, maps in zip(SIDES, (self.left_maps, self.right_maps), strict=True):
            for (kind, description), values in zip(MAPS.items(), maps, strict=True):
                dims: list[Any] = ["mode", self._side(side).basis.space]
                writer.array(f"{side}_{kind}", values, dims, long_name=description)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        pair = cls._read_sides(reader)
        left_maps, right_maps = (
            np.stack([reader.array(f"{side}_{kind}", ["mode", own.basis.space]) for kind in MAPS])
            for side, own in zip(SIDES, pair[1:3], strict=True)
        )
        covariances = reader.array("singular_values", ["mode"])
        total = float(reader.array("total_squared_covariance", []))
        return cls(*pair, covariances, total, left_maps, right_maps, reader.value("rotation"))

    def _map(self, side: str, kind: str) -> Labelled:
        values = (self.left_maps if side == "left" else self.right_maps)[list(MAPS).index(kind)]
        space = self._side(side).basis.space
        return space.label_modes(values, f"{side}_{kind}", long_name=MAPS[kind])


@timed
def mca(
    left: Any,
    right: Any,
    modes: int | float | None = None,
    *,
    lag: int = 0,
    tol: float | None = None,
    seed: int = 0,
) -> McaResult:
    """The pairs of patterns whose series covary most. No large cells x cells matrix is formed.

    Args:
        left, right: each a Field, or anything that `open_field` takes, without gaps. They are
            aligned by time.
        modes: a count, or the fraction of the squared covariance to reach. Left out, it is 10, or
            as many as the data allow.
        lag: pair each left time with the right one this many steps later.
        tol, seed: as for `eof`.

    Examples:
        >>> left = np.random.default_rng(0).normal(size=(100, 6))
        >>> mca(left, left[:, :4], modes=3).right_patterns.shape
        (3, 4)
    """
    fit = partial(_fit, request_for(modes, "auto", tol, seed))
    (sides, covariances, total), shift, unpaired = on_shared_times(left, right, lag, METHOD, fit)
    (first, left_maps), (second, right_maps) = sides
    run = joint_run(first.run, second.run, unpaired)
    both = Combination.of(first), Combination.of(second)
    return McaResult(run, *both, int(lag), shift, covariances, total, left_maps, right_maps)


Side = tuple[EofResult, np.ndarray]
"""One field's patterns and series, and its correlation maps."""


def _fit(request: Request, fields: list[Field]) -> tuple[list[Side], np.ndarray, float]:
    """Both sides, the singular values and the total squared covariance."""
    sizes = np.array([field.shape[1] * field.dtype.itemsize for field in fields], float)
    shares = (sizes / sizes.sum()).clip(LEAST_SHARE, 1 - LEAST_SHARE)
    left_is_wider = fields[0].shape[1] > fields[1].shape[1]
    degrees = fields[0].shape[0] - 1
    with ExitStack() as stack:
        matrices = [
            stack.enter_context(
                open_matrix(field, dtype=request.dtype, share=share, complete_for=METHOD)
            )
            for field, share in zip(fields, shares, strict=True)
        ]
        narrow, wide = reversed(matrices) if left_is_wider else matrices
        finishing = _finishing(request.problem.modes)
        later = sum(FOOTPRINT.bytes(own, request.problem.modes) for own in matrices)
        narrow.foresee(later, max(own.least_budget(finishing) for own in matrices))
        cross = cross_filter(narrow, wide, request.problem)
        while True:
            product = cross.operator(wide)
            found = derived_modes(product, replace(request, solver=cross.solver), wide.field)
            squares = product.squared_norm()
            del product
            for matrix in matrices:
                matrix.hold(0)
                matrix.adopt(_finishing(len(found.singular)))
            patterns, wide_series, singular = _paired_patterns(narrow, wide, found, request.insists)
            if not cross.sharpened(wide, found.singular, singular / cross.norm, squares):
                break
            del found, patterns
        round_off = max(
            LEAST_TOLERANCE, *(float(np.finfo(matrix.dtype).eps) for matrix in matrices)
        )
        if not singular[0] / cross.norm > round_off * wide.squared_norm() ** 0.5:
            raise InputError(f"{fields[0].label} and {fields[1].label} have no covariance at all")
        squares = max(squares - cross.jitter * wide.squared_norm(), 0)
        total = (squares**0.5 * cross.norm / degrees) ** 2
        series = [_scores(narrow, patterns[0]), wide_series]
        if left_is_wider:
            patterns, series = patterns[::-1], series[::-1]
        signs = positive_turns(CPU, patterns[0])
        patterns = [own * signs[:, None] for own in patterns]
        series = [own * signs for own in series]
        sides = [
            _side(matrices[i], patterns[i], series[i], series[1 - i], found.solver, request)
            for i in (0, 1)
        ]
    return sides, singular / degrees, total


def _finishing(modes: int) -> Pricing:
    """The last products, beside which a side's series, patterns and maps take shape."""

    def price(shape: Shape) -> list[Demand]:
        count = min(modes, shape.whole, shape.split)
        (thin,) = products.thin_products(2 * count, passes=3)(shape)
        doubles = FINISHING_COPIES * count * (shape.whole + shape.split)
        return [replace(thin, shared_bytes=thin.shared_bytes + 8 * doubles)]

    return price


def _paired_patterns(
    narrow: Matrix, wide: Matrix, found: Factors, insists: bool
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The SVD of Xᵀ Y within the span of Y's patterns, by products with the data itself.

    Returns both sides' patterns, Y's series, and the singular values.
    """
    patterns = wide.device.get(found.by_cell)
    series = _scores(wide, patterns)
    size = np.linalg.norm(series) or 1.0
    images = narrow.device.get(products.transposed_times(narrow, series / size)).astype(float)
    singular, turn = singular_pairs(inner_products(CPU, images))
    coarsest = min(narrow.field.dtype, wide.field.dtype, key=lambda dtype: dtype.itemsize)
    inverse = reciprocal(singular, coarsest)
    count = len(singular) if insists else max(1, np.count_nonzero(inverse))
    singular = np.where(inverse > 0, singular, 0)[:count]
    own = (turn * inverse).T[:count] @ images.T
    own = with_null_modes(CPU, own, singular, narrow.surveyed().cells)
    return [own, turn.T[:count] @ patterns], series @ turn[:, :count], singular * size


def _scores(matrix: Matrix, patterns: np.ndarray) -> np.ndarray:
    return matrix.device.get(products.times(matrix, patterns.T)).astype(float)


def _side(
    matrix: Matrix,
    patterns: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    solver: str,
    request: Request,
) -> Side:
    series, dtype, count = np.hstack([own, other]), matrix.field.dtype, len(patterns)
    lengths = np.linalg.norm(series, axis=0)
    series /= np.where(lengths > 0, lengths, 1)
    by_sample, by_cell = (matrix.device.put(rows, dtype) for rows in (series.T[:count], patterns))
    found = Factors(by_sample, lengths[:count], by_cell, solver=solver)
    sums = matrix.device.get(products.transposed_times(matrix, series)).T
    cell_lengths = np.sqrt(matrix.surveyed().cell_variances * (len(series) - 1))
    maps = np.empty(sums.shape, dtype)
    np.divide(sums, np.where(cell_lengths > 0, cell_lengths, np.nan), out=maps, casting="same_kind")
    np.clip(maps, -1, 1, out=maps)
    return result_of(matrix, found, request.problem.seed), maps.reshape(2, count, -1)
