"""The leading eigenvalues of Gaussian noise, drawn without making the noise.

Let Z be size x degrees with independent entries, and C diagonal. Lanczos' method on C Z Zᵀ needs Z
only along the directions that it visits, and since Z looks the same in every orthonormal basis,
each new part can be drawn when it is first needed. That gives a small tridiagonal matrix whose
leading eigenvalues have the right distribution, at a cost that does not depend on `degrees`.
"""

from collections.abc import Callable

import numpy as np

from gpupca.backend import Device

Spectra = Callable[[int], np.ndarray]
"""That many diagonals of C, as rows; or one row, which stands for all."""
SETTLED = 3e-4
"""The relative change in an eigenvalue below which more steps are not worth their cost."""


def leading_noise(
    device: Device,
    spectra: Spectra,
    degrees: float,
    count: int,
    draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """draws x count: the largest eigenvalues of C Z Zᵀ / degrees, which may be a fraction."""
    first = spectra(1)
    size = first.shape[1]
    rank = min(size, int(np.ceil(degrees - 1e-6)))
    # Eigenvector m of such a matrix lives in its first size^(1/3) (3πm/2)^(2/3) rows.
    steps = min(rank, int(count + 20 + 1.2 * size ** (1 / 3) * (4.7 * count) ** (2 / 3)))
    if np.ptp(first) <= 1e-9 * first.max():
        diagonal, beside = _white(size, degrees, steps, draws, generator)
        return _eigenvalues(diagonal, beside, count) * first[0, 0] / degrees
    with device.active():
        trial = _coloured(device, first, degrees, steps, 2, generator)
        best, needed = _eigenvalues(*trial, count), steps
        while (fewer := int(0.9 * needed)) > count:
            shorter = _eigenvalues(*(part[:, :fewer] for part in trial), count)
            if (shorter < (1 - SETTLED) * best).any():
                break
            needed = fewer
        steps, found = min(steps, int(1.1 * needed) + 2), []
        batch = max(1, 2 * device.span_bytes // (4 * steps * size))
        for start in range(0, draws, batch):
            own = min(batch, draws - start)
            matrices = _coloured(device, spectra(own), degrees, steps, own, generator)
            found.append(_eigenvalues(*matrices, count))
    return np.vstack(found) / degrees


def _white(
    size: int, degrees: float, steps: int, draws: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """With C = I the matrix is that of Dumitriu and Edelman (2002)."""
    along, across = (
        2 * generator.standard_gamma((most - np.arange(steps)) / 2, (draws, steps))
        for most in (degrees, size - 1)
    )
    return along + across, np.sqrt(along * np.roll(across, 1, axis=1))


def _coloured(
    device: Device,
    spectra: np.ndarray,
    degrees: float,
    steps: int,
    draws: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The diagonals, and the entries before them, of Bᵀ C B, where Z Zᵀ = B Bᵀ.

    Column t of B is a chi variate along basis vector t, plus Gaussian noise outside the basis.
    The next basis vector is what is new in C times that column.
    """
    xp, size, unit = device.xp, spectra.shape[1], spectra.max()
    real = np.float32 if size > 4 * steps and degrees < 1e3 * size else np.float64
    weights = device.put(spectra / unit, real)
    # Each draw takes its numbers in one run, so that they do not depend on the size of the batch.
    normal, chi = np.empty((draws, steps + 1, size), real), np.empty((draws, steps, 1))
    for draw in range(draws):
        generator.standard_normal(dtype=real, out=normal[draw])
        chi[draw, :, 0] = np.sqrt(generator.chisquare(degrees - np.arange(steps)))
    basis, lengths = device.put(normal), device.put(chi, real)
    diagonal, beside = xp.zeros((draws, steps)), xp.zeros((draws, steps))
    pair, image = basis[:, :2].copy(), xp.zeros((draws, size), real)
    for step in range(steps):
        known, pair[:, 1] = basis[:, :step], basis[:, step + 1]
        if step:
            pair -= (known @ pair.transpose(0, 2, 1)).transpose(0, 2, 1) @ known
        vector, noise = pair[:, 0], pair[:, 1]
        vector /= xp.sqrt(_dot(vector, vector)) + np.finfo(real).tiny
        basis[:, step] = vector
        column = noise + (lengths[:, step] - _dot(noise, vector)) * vector
        beside[:, step] = _dot(column, image)[:, 0]
        image = weights * column
        diagonal[:, step] = _dot(column, image)[:, 0]
        # Taking out the two large parts first leaves one round of orthogonalisation little to do.
        recent = basis[:, max(0, step - 1) : step + 1]
        pair[:, 0] = image - ((recent @ image[:, :, None]) * recent).sum(axis=1)
    return device.get(diagonal) * unit, device.get(beside) * unit


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).sum(axis=1, keepdims=True)


def _eigenvalues(diagonals: np.ndarray, beside: np.ndarray, count: int) -> np.ndarray:
    from scipy.linalg import eigvalsh_tridiagonal

    found = np.zeros((len(diagonals), count))
    for row, diagonal, off in zip(found, diagonals, beside, strict=True):
        values = eigvalsh_tridiagonal(diagonal, off[1:], lapack_driver="sterf")[::-1][:count]
        row[: len(values)] = values.clip(0)
    return found
