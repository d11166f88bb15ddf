"""The leading eigenvalues of Gaussian noise, drawn without making the noise.

The noise is C^½ Z D^½, where Z has independent entries, and the diagonal C and D belong to its
short and its long side. Lanczos' method needs Z D Zᵀ only along the directions that it visits, and
since Z looks the same in every orthonormal basis, each new part is drawn when it is first needed.
The cost does not depend on the long side.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpupca.backend import Array, Device

Spectra = Callable[[int], np.ndarray]
"""That many diagonals of C, as rows; or one row, which stands for all."""
SETTLED = 5e-4
"""The relative change in an eigenvalue below which more steps are not worth their cost."""
MOST_HEAVY = 256


@dataclass(frozen=True)
class LongSide:
    """Z D Zᵀ as its few heavy columns, plus scale x a Wishart matrix + shift x I for the others.

    The last two have the same first three cumulants as what they stand for.
    """

    heavy: np.ndarray
    scale: float = 0
    degrees: int = 0
    shift: float = 0

    @classmethod
    def of(cls, variances: np.ndarray, size: int) -> Self:
        ordered = np.sort(variances)[::-1]
        if len(ordered) <= 2 * MOST_HEAVY and ordered[-1] < ordered[0]:
            return cls(ordered)
        light = ordered[min(MOST_HEAVY, len(ordered) - 1) :]
        # A column matters by itself only if it could stand out of the others' spectrum.
        least = max(1.5 * (light**3).sum() / (light @ light), 0.2 * np.sqrt(light @ light / size))
        heavy, light = np.split(ordered, [(ordered[:MOST_HEAVY] > least).sum()])
        relative = light / light[0]
        degrees = max(1, int((relative @ relative) ** 3 / (relative**3).sum() ** 2 + 1e-3))
        scale = light[0] * np.sqrt(relative @ relative / degrees)
        return cls(heavy, scale, degrees, max(0, light.sum() - scale * degrees))


def leading_noise(
    device: Device,
    spectra: Spectra,
    variances: np.ndarray,
    count: int,
    draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """draws x count: the largest eigenvalues of C Z D Zᵀ, where D holds `variances`."""
    first = spectra(1)
    size = first.shape[1]
    long = LongSide.of(variances, size)
    # Eigenvector m of such a matrix lives in the first size^(1/3) (3πm/2)^(2/3) Lanczos vectors.
    steps = min(size, int(count + 20 + 1.2 * size ** (1 / 3) * (4.7 * count) ** (2 / 3)))
    if np.ptp(first) <= 1e-9 * first.max() and not len(long.heavy):
        values = _white(size, long.degrees, min(steps, long.degrees), count, draws, generator)
        return (values * long.scale + long.shift * (np.arange(count) < size)) * first[0, 0]
    with device.active():
        if 2.5 * steps > size:
            whole = [_whole(device, spectra(1)[0], long, generator) for _ in range(draws)]
            return np.pad(whole, ((0, 0), (0, count)))[:, :count]
        trial = _projected(device, first, long, steps, 2, generator)
        best, needed = _ritz_values(trial, count), steps
        while (fewer := int(0.9 * needed)) > count:
            if (_ritz_values(trial[..., :fewer, :fewer], count) < (1 - SETTLED) * best).any():
                break
            needed = fewer
        steps, found = min(steps, int(1.05 * needed) + 2), []
        batch = max(1, device.span_bytes // (2 * size * (3 * steps + len(long.heavy))))
        for start in range(0, draws, batch):
            own = min(batch, draws - start)
            matrices = _projected(device, spectra(own), long, steps, own, generator)
            found.append(_ritz_values(matrices, count))
    return np.vstack(found)


def _white(
    size: int, degrees: int, steps: int, count: int, draws: int, generator: np.random.Generator
) -> np.ndarray:
    """With C and D even, Lanczos' matrix is known in closed form (Dumitriu and Edelman, 2002)."""
    from scipy.linalg import eigvalsh_tridiagonal

    found = np.zeros((draws, count))
    for row in found:
        along, across = (
            2 * generator.standard_gamma((most - np.arange(steps)) / 2)
            for most in (degrees, size - 1)
        )
        beside = np.sqrt(along[1:] * across[:-1])
        values = eigvalsh_tridiagonal(along + across, beside, lapack_driver="sterf")[::-1][:count]
        row[: len(values)] = values.clip(0)
    return found


def _whole(
    device: Device, spectrum: np.ndarray, long: LongSide, generator: np.random.Generator
) -> np.ndarray:
    """All eigenvalues, which is the cheaper way to many of them."""
    size, columns = len(spectrum), np.arange(min(len(spectrum), long.degrees))
    bartlett = np.tril(generator.normal(size=(size, len(columns))))
    bartlett[columns, columns] = generator.chisquare(long.degrees - columns) ** 0.5
    heavy = generator.normal(size=(size, len(long.heavy))) * np.sqrt(long.heavy)
    factor = np.hstack([heavy, bartlett * np.sqrt(long.scale)]) * np.sqrt(spectrum)[:, None]
    gram = device.gram(device.put(factor)) + device.xp.diag(device.put(long.shift * spectrum))
    return device.get(device.xp.linalg.eigvalsh(gram))[::-1].clip(0)


def _projected(
    device: Device,
    spectra: np.ndarray,
    long: LongSide,
    steps: int,
    draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """draws x 2 x steps x steps: S C S and S, where S = Z D Zᵀ, in a Krylov basis of C S.

    The Wishart matrix is B Bᵀ in Bartlett's form: column t of B is a chi variate along basis
    vector t, and Gaussian noise outside the basis so far. Later columns do not touch that vector.
    """
    xp, size, unit, lead = device.xp, spectra.shape[1], spectra.max(), len(long.heavy) + 1
    real, columns = np.float32, min(steps, long.degrees)
    normal, chi = np.empty((draws, lead + columns, size), real), np.empty((draws, columns, 1, 1))
    for draw in range(draws):
        generator.standard_normal(dtype=real, out=normal[draw])
        chi[draw, :, 0, 0] = generator.chisquare(long.degrees - np.arange(columns)) ** 0.5
    factor, lengths = device.put(normal), device.put(chi, real)
    weights = device.put(spectra[:, None] / unit, real)
    scales = device.put(np.append(long.heavy, np.full(columns, long.scale)), real)
    basis, images = xp.empty((2, draws, steps, size), real)
    vector = factor[:, :1].copy()
    for step in range(steps):
        for _ in range(2 * (step > 0)):
            vector -= _along(vector, basis[:, :step]) @ basis[:, :step]
        vector /= xp.sqrt(_along(vector, vector)) + float(np.finfo(real).tiny)
        basis[:, step : step + 1] = vector
        if step < columns:
            column, known = factor[:, lead + step : lead + step + 1], basis[:, : step + 1]
            column -= _along(column, known) @ known
            column += lengths[:, step] * vector
        drawn = factor[:, 1 : lead + min(step + 1, columns)]
        image = (_along(vector, drawn) * scales[: drawn.shape[1]]) @ drawn
        image += float(long.shift) * vector
        images[:, step : step + 1], vector = image, weights * image
    pair = _along(images * weights, images), _along(basis, images)
    return device.get(xp.stack(pair, axis=1)) * np.array([unit, 1])[:, None, None]


def _along(vectors: Array, rows: Array) -> Array:
    return vectors @ rows.transpose(0, 2, 1)


def _ritz_values(matrices: np.ndarray, count: int) -> np.ndarray:
    from scipy.linalg import eigh

    found = np.zeros((len(matrices), count))
    for row, (top, bottom) in zip(found, matrices, strict=True):
        # The asymmetry shows the round-off, which must not make `bottom` indefinite.
        floor = 4 * np.linalg.norm(bottom - bottom.T) + 1e-14 * bottom.trace()
        values = eigh(top, bottom + floor * np.eye(len(top)), eigvals_only=True)[::-1][:count]
        row[: len(values)] = values.clip(0)
    return found
