"""Varimax, quartimax and promax rotations of real or complex loadings.

The criteria are quartic in the loadings, so one pass that sums their fourth moments is all that
the iteration needs. It then runs on the host, at a cost that does not depend on the cells.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import adjoint, widened
from gpupca.errors import ConvergenceError, InputError

METHODS = ("varimax", "quartimax", "promax")
MOST_MODES_FOR_MOMENTS = 48
"""The moments grow as modes⁴. Beyond this, each iteration goes over the loadings instead."""
MOST_ITERATIONS = 20_000
TOLERANCE = 1e-10

Cubes = Callable[[np.ndarray], np.ndarray]
"""T -> Lᴴ (B |B|²), where B = L T."""


def rotation_matrix(
    device: Device,
    loadings: Array,
    method: str = "varimax",
    *,
    power: float | None = None,
    normalize: bool = True,
) -> np.ndarray:
    """T (modes x modes, on the host) such that `loadings @ T` has a simple structure.

    Scores of unit variance that go with the loadings become `scores @ inv(T).T`, and keep unit
    variance. T is unitary except for promax. Its columns' order and signs are the caller's to set.

    Args:
        loadings: cells x modes, on the host or the device. Rows of NaN or zeros do not count.
        power: of promax, 4 by default.
        normalize: give every row the same length first (Kaiser normalisation).
    """
    check_method(method, power)
    rows = _Rows(device, loadings.T, bool(normalize), 1.0)
    with device.active():
        if not normalize:
            longest = max(float(abs(block).max()) for block in rows.blocks())
            rows = _Rows(device, loadings.T, False, longest or 1.0)
        count, gram, cubes = _moments(rows)
        if len(gram) < 2 or not count:
            return np.eye(len(gram), dtype=gram.dtype)
        turn = _climb(cubes, gram, 0 if method == "quartimax" else 1 / count)
        return _oblique(rows, gram, turn, power or 4) if method == "promax" else turn


def check_method(method: str, power: float | None) -> None:
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if power is not None and method != "promax":
        raise InputError(f"power is a setting of promax, not of {method}")
    if power is not None and not (isinstance(power, Real) and 1 <= power <= 20):
        raise InputError(f"power must be a number from 1 to 20, not {power!r}")


@dataclass(frozen=True)
class _Rows:
    """The loadings, modes x cells, as the criterion sees them."""

    device: Device
    values: Array
    normalize: bool
    unit: float

    def blocks(self, width: int = 0) -> Iterator[Array]:
        """In double precision, and short enough for temporaries of `width` rows."""
        device, wide = self.device, widened(self.values.dtype)
        modes, cells = self.values.shape
        for span in device.spans(cells, min(max(width, 2 * modes), 256) * wide.itemsize):
            block = device.put(self.values[:, span]).astype(wide, "C")
            squares = device.column_squares(block)
            used = squares > 0
            factor = squares**-0.5 if self.normalize else 1 / self.unit
            yield device.xp.where(used, block * factor, 0)

    def powers(self, turn: np.ndarray, power: float) -> np.ndarray:
        """Lᴴ (B |B|^(power - 1)), where B = L @ turn."""
        turned, total = self.device.put(turn.T), 0
        for block in self.blocks():
            rotated = turned @ block
            rotated *= abs(rotated) ** (power - 1)
            total = total + block.conj() @ rotated.T
        return self.device.get(total)


def _moments(rows: _Rows) -> tuple[int, np.ndarray, Cubes]:
    """The number of cells that count, Lᴴ L, and the cubes."""
    device, (modes, cells) = rows.device, rows.values.shape
    summed = modes <= MOST_MODES_FOR_MOMENTS and modes**2 <= 4 * cells
    count = gram = fourth = 0
    for block in rows.blocks(summed * modes * (modes + 1) // 2):
        count = count + block.any(axis=0).sum()
        gram = gram + block.conj() @ block.T
        if summed:
            pairs = _pair_products(device, block)
            fourth = fourth + pairs @ pairs.T
    if summed:
        return int(count), device.get(gram), _cubes_from(device.get(fourth), modes)
    return int(count), device.get(gram), lambda turn: rows.powers(turn, 3)


def _pair_products(device: Device, block: Array) -> Array:
    """conj(row i) x row j for i <= j; if complex, the real parts and then the imaginary ones."""
    modes, start = len(block), 0
    pairs = device.xp.empty((modes * (modes + 1) // 2, block.shape[1]), block.dtype)
    for mode in range(modes):
        device.xp.multiply(
            block[mode:], block[mode].conj(), out=pairs[start : start + modes - mode]
        )
        start += modes - mode
    return device.xp.concatenate([pairs.real, pairs.imag]) if pairs.dtype.kind == "c" else pairs


def _cubes_from(fourth: np.ndarray, modes: int) -> Cubes:
    first, second = np.triu_indices(modes)
    multiplicity = np.where(first == second, 1, 2)[:, None]

    def cubes(turn: np.ndarray) -> np.ndarray:
        # |B|² is a linear function of the pair products, with these coefficients.
        weights = multiplicity * turn[first] * turn[second].conj()
        if turn.dtype.kind == "c":
            real, imaginary = np.split(fourth @ np.vstack([weights.real, weights.imag]), 2)
            packed = real + 1j * imaginary
        else:
            packed = fourth @ weights
        grams = np.empty((modes, modes, modes), turn.dtype)
        grams[second, first] = packed.conj()
        grams[first, second] = packed
        return np.einsum("ijm,jm->im", grams, turn)

    return cubes


def _climb(cubes: Cubes, gram: np.ndarray, centring: float) -> np.ndarray:
    """Maximise Σ|B|⁴ - centring Σ(column sums of |B|²)² by the usual iteration of SVDs."""
    # The EOFs of symmetric data sit exactly at a minimum, from which only a nudge gets away.
    nudge = np.random.default_rng(0).normal(size=(2, *gram.shape)) * 1e-4
    start = np.eye(len(gram)) + nudge[0] + (1j * nudge[1] if gram.dtype.kind == "c" else 0)
    turn = point = _nearest_unitary(start)
    last, shift, streak = np.zeros_like(turn), 0.0, 0
    for _ in range(MOST_ITERATIONS):
        spread, quartic = gram @ point, cubes(point)
        gradient = quartic - centring * spread * (point.conj() * spread).sum(axis=0).real
        size = abs(quartic).max()
        ahead = _nearest_unitary(gradient + (shift + 1e-4) * size * point)
        step = ahead - point
        if abs(step).max() < TOLERANCE:
            return ahead
        agreement = np.vdot(step, last).real
        if not streak and agreement < -0.5 * np.vdot(last, last).real:
            # Varimax is not convex, and undamped steps can swing to and fro for ever.
            shift = min(2 * shift + 0.02, 4)
        # Momentum crosses flat stretches. It waits for short steps, so as to stay on the same hill.
        streak = streak + 1 if agreement > 0 and abs(step).max() < 1e-3 else 0
        last, turn = ahead - turn, ahead
        point = _nearest_unitary(turn + streak / (streak + 3) * last) if streak else turn
    raise ConvergenceError(
        f"the rotation did not settle in {MOST_ITERATIONS} iterations: rotate fewer modes"
    )


def _nearest_unitary(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _oblique(rows: _Rows, gram: np.ndarray, turn: np.ndarray, power: float) -> np.ndarray:
    """The least-squares fit to a power of the varimax loadings, scaled to scores of variance 1."""
    unit = gram.diagonal().real.clip(np.finfo(float).tiny) ** -0.5
    balanced = gram * unit * unit[:, None]
    if np.linalg.cond(balanced) < 1e12:
        fitted = unit[:, None] * np.linalg.solve(balanced, unit[:, None] * rows.powers(turn, power))
        fitted /= np.linalg.norm(fitted, axis=0)
        if np.linalg.cond(fitted) < 1e8:
            inverse = np.linalg.inv(fitted)
            return fitted * np.sqrt((inverse @ adjoint(inverse)).diagonal().real)
    raise InputError("promax makes some of these modes coincide: rotate fewer, or lower the power")
