"""Algebra on thin matrices. The thin ones stay on the device; the small ones are on the host."""

from collections.abc import Callable, Sequence

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import adjoint, widened

Draw = Callable[[int], np.ndarray]
"""That many random columns."""
NOISE = {32: 2e-6, 64: 1e-12}
"""By a number's bits, the share of the first singular value under which others are round-off."""
DEPENDENT = 1e-14
"""Unit columns depend on each other if their inner products have an eigenvalue under this."""
WELL_CONDITIONED = 0.1
"""With none under this, one round leaves them orthonormal to round-off."""
MOSTLY_KEPT = 0.5
"""A column that loses more of its length to the basis has gained round-off along it."""
MOST_ROUNDS = 8


def inner_products(device: Device, thin: Array) -> np.ndarray:
    """thinᴴ @ thin in double precision."""
    wide = widened(thin.dtype)

    def share(run: slice) -> Array:
        own, total = thin[run], 0
        for rows in device.spans(len(own), thin.shape[1] * wide.itemsize):
            part = own[rows].astype(wide, copy=False)
            total = total + adjoint(part) @ part
        return total

    return sum(map(device.get, device.in_shares(share, len(thin), thin.nbytes)))


def combinations(device: Device, weights: np.ndarray, thin: Array) -> Array:
    """weights @ thinᵀ, in the type of `thin`."""
    on_device = device.put(weights, thin.dtype)
    rows = device.xp.empty((len(weights), len(thin)), thin.dtype)

    def share(run: slice) -> None:
        device.xp.matmul(on_device, thin[run].T, out=rows[:, run])

    device.in_shares(share, len(thin), thin.nbytes)
    return rows


def transform(device: Device, thin: Array, square: np.ndarray) -> None:
    """thin @= square, with no large temporary."""
    on_device = device.put(square, thin.dtype)

    def share(run: slice) -> None:
        own = thin[run]
        for rows in device.spans(len(own), thin[0].nbytes):
            own[rows] = device.product(own[rows], on_device)

    device.in_shares(share, len(thin), thin.nbytes)


def project_out(device: Device, block: Array, basis: Sequence[Array]) -> list[Array]:
    """Remove from `block`, in place, its parts in some orthonormal blocks, and return those."""
    parts = []
    for known in basis:
        parts.append(adjoint(known) @ block)
        device.add_product(block, known, -parts[-1])
    return parts


def orthonormalize(device: Device, block: Array, basis: Sequence[Array], draw: Draw) -> Array:
    """Make `block` orthonormal and orthogonal to `basis`, in place, changing it least.

    Each round multiplies by the inverse square root of the columns' inner products (SVQB:
    Stathopoulos and Wu, SIAM Journal on Scientific Computing 23, 2002). That takes only matrix
    products, where a tall QR is slow, above all on a GPU. Columns that depend on the others are
    replaced by random ones.
    """
    floor = max(DEPENDENT, 100 * float(np.finfo(block.dtype).eps) ** 2)
    for attempt in range(MOST_ROUNDS):
        if attempt:
            project_out(device, block, basis)
        lengths, inverse, values, vectors = _of_unit_columns(inner_products(device, block))
        sound = values > floor
        mixing = inverse[:, None] * vectors * (sound / np.sqrt(values.clip(floor)))
        if sound.all():
            mixing = mixing @ adjoint(vectors)
        transform(device, block, mixing)
        if not sound.all():
            count = int((~sound).sum())
            block[:, :count] = device.put(draw(count), block.dtype)
            continue
        clear_of_basis = not basis or (attempt > 0 and lengths.min() > MOSTLY_KEPT)
        if values[0] > WELL_CONDITIONED and clear_of_basis:
            break
    return block


def singular_pairs(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A thin matrix's singular values and right vectors, from its `inner_products`.

    Columns of very different lengths keep their accuracy, which `eigh(gram)` would lose.
    """
    lengths, _, values, vectors = _of_unit_columns(gram)
    round_off = 1e-15 * len(values)
    roots = np.sqrt(np.where(values > round_off, values, 0))
    _, singular, rows = np.linalg.svd(roots[:, None] * adjoint(vectors) * lengths)
    return singular, adjoint(rows)


def _of_unit_columns(gram: np.ndarray) -> tuple[np.ndarray, ...]:
    """The columns' lengths and their inverses, and the eigenpairs of the columns' cosines."""
    lengths = np.sqrt(gram.diagonal().real)
    inverse = np.divide(1, lengths, np.zeros(len(gram)), where=lengths > 0)
    return lengths, inverse, *np.linalg.eigh(gram * inverse * inverse[:, None])


def reciprocal(singular: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """1 / singular values, with 0 for those that are round-off."""
    noise = NOISE[np.finfo(dtype).bits] * singular[0]
    return np.divide(1, singular, np.zeros(len(singular)), where=singular > noise)


def without_round_off(singular: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.where(reciprocal(singular, dtype) > 0, singular, 0)
