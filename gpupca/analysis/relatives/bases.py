"""Orthonormal bases in which the methods do their small algebra."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.eof import eof_of
from gpupca.analysis.relatives.checks import require_even_steps, require_no_holes
from gpupca.analysis.relatives.combination import Combination
from gpupca.analysis.request import Request
from gpupca.backend import CPU, resources
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import ConvergenceError, InputError
from gpupca.field.field import Field
from gpupca.results.eof import EofResult
from gpupca.results.fitted import FittedModes
from gpupca.results.footprint import EOFS, Footprint
from gpupca.results.projection import How, projected
from gpupca.settings import whole_number
from gpupca.solvers.pricing import pricing

SHARP_TOLERANCE = 1e-7
COMBINED = Footprint(series=10, patterns=6)
"""Of a method that whitens the PCs in double precision, and combines them and their patterns."""


def leading_pcs(
    field: Field,
    most: int,
    name: str,
    tol: float | None,
    seed: int,
    sharp: bool = True,
    footprint: Footprint = COMBINED,
    least_budget: int = 0,
) -> EofResult:
    """Up to `most` PCs: fewer if the rest are round-off. `name` is the user's word for `most`.

    Correlations between PCs feel a pattern's error at first order, and eigenvalues only at second.
    So `sharp` aims beyond the default tolerance, as far as the data's own precision allows.
    `footprint` is the method's, and `least_budget` what the rest of its job needs.
    """
    with _opened(field, most, name, tol, seed) as (matrix, request):
        matrix.foresee(footprint.bytes(matrix, most), least_budget)
        if sharp and tol is None:
            problem = replace(request.problem, tolerance=SHARP_TOLERANCE)
            with suppress(ConvergenceError):
                return eof_of(matrix, replace(request, problem=problem))
        return eof_of(matrix, request)


def leading_pcs_of_both(
    fields: list[Field], counts: Sequence[int], tol: float | None, seed: int
) -> Iterator[EofResult]:
    """One after the other. The second's needs are known before the first is read."""
    with (
        _opened(fields[0], counts[0], "pca_modes", tol, seed) as (first, _),
        _opened(fields[1], counts[1], "pca_modes", tol, seed) as (second, request),
    ):
        # By then the first has also loaded its libraries.
        libraries = resources.LIBRARY_BYTES
        held = libraries + EOFS.bytes(first, counts[0])
        later = libraries + COMBINED.bytes(first, counts[0]) + COMBINED.bytes(second, counts[1])
        price = pricing(request.problem, "auto")
        budget = max(second.least_budget(price, held), second.budget_for(later))
    yield leading_pcs(fields[0], counts[0], "pca_modes", tol, seed, least_budget=budget)
    yield leading_pcs(fields[1], counts[1], "pca_modes", tol, seed)


@contextmanager
def _opened(
    field: Field, most: int, name: str, tol: float | None, seed: int
) -> Iterator[tuple[Matrix, Request]]:
    request = replace(Request.of(whole_number(name, most), "auto", tol, seed), insists=False)
    request.check_shape(field, True)
    with open_matrix(field, dtype=request.dtype, complete_for=None) as matrix:
        yield matrix, request


def pcs_in_time(
    field: Field,
    most: int,
    method: str,
    tol: float | None,
    seed: int,
    footprint: Footprint = COMBINED,
) -> Combination:
    """The leading PCs at unit variance, for a method that filters or lags them.

    Members may start and end at different times, but none may have a hole.
    """
    require_even_steps(field, method)
    basis = leading_pcs(field, most, "pca_modes", tol, seed, footprint=footprint)
    filled = ~np.isnan(basis.scores[:, 0])
    by_member = filled.reshape(-1, field.samples.members)
    started = np.logical_or.accumulate(by_member)
    unfinished = np.logical_or.accumulate(by_member[::-1])[::-1]
    holes = started & unfinished & ~by_member
    require_no_holes(field, ~holes, method)
    return Combination.filtered(basis, whitened(basis.scores[filled])[1])


def member_records(series: np.ndarray, members: int) -> list[np.ndarray]:
    """Samples x modes as times x modes for each ensemble member, without its empty times."""
    # The rows are times, each with all its members.
    records = (series[member::members].astype(float) for member in range(members))
    filled = (own[~np.isnan(own[:, 0])] for own in records)
    return [own for own in filled if len(own)]


def whitened(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Series of identity covariance, and the matrix that makes them from `scores`."""
    white, triangle = np.linalg.qr(scores.astype(float))
    factor = np.sqrt(len(scores) - 1) * np.sign(triangle.diagonal())
    return white * factor, np.linalg.inv(triangle) * factor


def spanned(patterns: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Real patterns as weights @ orthonormal rows, which are NaN at masked cells."""
    # NumPy's QR would make several copies in double precision.
    from scipy.linalg import qr

    used = np.flatnonzero(cells)
    rows = np.full((min(len(patterns), len(used)), len(cells)), np.nan, patterns.dtype)
    if len(rows) == len(used):
        rows[:, used] = np.eye(len(used))
        return patterns[:, used], rows
    # The first cells take the round-off of all, which a pole's tiny weight would magnify.
    used = used[np.argsort(-CPU.column_squares(patterns)[used], kind="stable")]
    columns, triangle = qr(patterns.take(used, axis=1).T, overwrite_a=True, mode="economic")
    rows[:, used] = columns.T
    return triangle.T, rows


def inner_products_with(
    data: Any, how: How, fit: FittedModes, rows: np.ndarray
) -> tuple[Field, np.ndarray]:
    """Other data as it was prepared, and its scores on orthonormal rows."""
    found = projected(fit, data, how, rows)
    if found.field.dtype.kind == "c":
        raise InputError(f"{found.field.label} is complex, and the modes were fitted on real data")
    return found.field, found.values
