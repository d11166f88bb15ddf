"""Varimax, quartimax and promax rotations of real or complex loadings.

The criteria are quartic in the loadings, so one pass that sums their fourth moments is all that
the iteration needs. It then runs on the host, at a cost that does not depend on the cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import adjoint, widened
from gpupca.errors import ConvergenceError, InputError

METHODS = ("varimax", "quartimax", "promax")
MOST_MODES_FOR_MOMENTS = 48
"""The moments grow as modes⁴. Beyond this, each iteration goes over the loadings instead."""
MOST_ITERATIONS, MOST_SWEEPS = 2000, 3000
TOLERANCE = 1e-10
ROUND_OFF = 1e-14
"""Of a sum in double precision over many cells, as a share of its terms."""
NUDGE = 1e-4
"""The EOFs of symmetric data sit exactly at a minimum, from which only a nudge gets away."""
LEAST_DAMPING, FIRST_DAMPING, MOST_DAMPING = 1e-4, 0.02, 4
"""Varimax is not convex, and undamped steps can swing to and fro for ever."""
SHORT_STEP = 1e-3
"""Momentum crosses flat stretches. It waits for steps this short, so as to stay on one hill."""
WORST_CONDITION, WORST_OBLIQUE_CONDITION = 1e12, 1e8
"""Of the loadings' inner products and of promax's result, beyond which too few digits are left."""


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
        count, gram, moments = _moments(rows)
        if len(gram) < 2 or not count:
            return np.eye(len(gram), dtype=gram.dtype)
        turn = _climb(moments, gram, 0 if method == "quartimax" else 1 / count)
        return _oblique(rows, gram, turn, power or 4) if method == "promax" else turn


def working_bytes(modes: int, dtype: np.dtype) -> int:
    """What `rotation_matrix` takes beside the loadings: the moments, a block's, and their sum."""
    summed = min(modes, MOST_MODES_FOR_MOMENTS)
    pairs = summed * (summed + 1) // 2 * widened(dtype).itemsize // 8
    return 3 * 8 * pairs**2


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

    def cubes(self, turn: np.ndarray) -> np.ndarray:
        return self.powers(turn, 3)

    def planes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For pairs of columns a and b of B: the 3 x 3 sums of products of |a|² - |b|² and the
        real and imaginary parts of 2 a conj(b). Turning the pair mixes those three linearly."""
        left, right, total = self.device.put(first.T), self.device.put(second.T), 0
        for block in self.blocks(4 * len(first)):
            a, b = left @ block, right @ block
            mixed = 2 * a * b.conj()
            parts = self.device.xp.stack(
                [abs(a) ** 2 - abs(b) ** 2, mixed.real, mixed.imag], axis=1
            )
            total = total + parts @ parts.transpose(0, 2, 1)
        return self.device.get(total)


class _Summed:
    """`cubes` and `planes` from the sums of products of `_pair_products`."""

    def __init__(self, fourth: np.ndarray, modes: int) -> None:
        self.fourth, (self.first, self.second) = fourth, np.triu_indices(modes)

    def cubes(self, turn: np.ndarray) -> np.ndarray:
        packed = self.fourth @ self._weights(turn[self.first] * turn[self.second].conj())
        if turn.dtype.kind == "c":
            packed = packed[: len(self.first)] + 1j * packed[len(self.first) :]
        grams = np.empty((len(turn), *turn.shape), turn.dtype)
        grams[self.second, self.first] = packed.conj()
        grams[self.first, self.second] = packed
        return np.einsum("ijm,jm->im", grams, turn)

    def planes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        (aa, ab), (ba, bb) = (
            [left[self.first] * right[self.second].conj() for right in (first, second)]
            for left in (first, second)
        )
        weights = self._weights(np.hstack([aa - bb, ab + ba, 1j * (ba - ab)]))
        shape = (len(weights), 3, -1)
        images = (self.fourth @ weights).reshape(shape)
        return np.einsum("fip,fjp->pij", weights.reshape(shape), images)

    def _weights(self, forms: np.ndarray) -> np.ndarray:
        """Upper triangles of Hermitian forms in a row of L, as weights on its pair products."""
        forms = forms * np.where(self.first == self.second, 1, 2)[:, None]
        return np.vstack([forms.real, forms.imag])[: len(self.fourth)]


def _moments(rows: _Rows) -> tuple[int, np.ndarray, _Rows | _Summed]:
    """The number of cells that count, Lᴴ L, and the cheaper source of the higher moments."""
    device, (modes, cells) = rows.device, rows.values.shape
    summed = modes <= MOST_MODES_FOR_MOMENTS and modes**2 <= 4 * cells
    count = gram = fourth = 0
    for block in rows.blocks(summed * modes * (modes + 1) // 2):
        count = count + block.any(axis=0).sum()
        gram = gram + block.conj() @ block.T
        if summed:
            pairs = _pair_products(device, block)
            fourth = fourth + pairs @ pairs.T
    return int(count), device.get(gram), _Summed(device.get(fourth), modes) if summed else rows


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


def _climb(moments: _Rows | _Summed, gram: np.ndarray, centring: float) -> np.ndarray:
    """Maximise Σ|B|⁴ - centring Σ(column sums of |B|²)² by the usual iteration of SVDs."""
    nudge = np.random.default_rng(0).normal(size=(2, *gram.shape)) * NUDGE
    start = np.eye(len(gram)) + nudge[0] + (1j * nudge[1] if gram.dtype.kind == "c" else 0)
    turn = point = _nearest_unitary(start)
    last, shift, streak = np.zeros_like(turn), 0.0, 0
    for _ in range(MOST_ITERATIONS):
        spread, quartic = gram @ point, moments.cubes(point)
        gradient = quartic - centring * spread * (point.conj() * spread).sum(axis=0).real
        size = abs(gradient).max()
        if size <= ROUND_OFF * abs(quartic).max():
            return point
        ahead = _nearest_unitary(gradient + (shift + LEAST_DAMPING) * size * point)
        step = ahead - point
        # If one mode dominates, the gradient is a small difference and carries more round-off.
        if abs(step).max() < TOLERANCE + 10 * ROUND_OFF * abs(quartic).max() / size:
            return ahead
        agreement = np.vdot(step, last).real
        if not streak and agreement < -0.5 * np.vdot(last, last).real:
            # The step went more than half the way back.
            shift = min(2 * shift + FIRST_DAMPING, MOST_DAMPING)
        streak = streak + 1 if agreement > 0 and abs(step).max() < SHORT_STEP else 0
        last, turn = ahead - turn, ahead
        point = _nearest_unitary(turn + streak / (streak + 3) * last) if streak else turn
    return _by_pairs(moments, gram, centring, turn)


def _by_pairs(
    moments: _Rows | _Summed, gram: np.ndarray, centring: float, turn: np.ndarray
) -> np.ndarray:
    """Kaiser's best turn of each pair of columns, which weak modes do not slow down."""
    seats = np.arange(len(turn) + len(turn) % 2)
    for _ in range(MOST_SWEEPS):
        gain = size = 0.0
        for _ in seats[1:]:
            # As in a tournament: disjoint pairs play at once, and all but one move on a seat.
            seats[1:] = np.roll(seats[1:], 1)
            pairs = np.array([seats, seats[::-1]])[:, : len(seats) // 2]
            left, right = pairs[:, pairs.max(axis=0) < len(turn)]
            sums = adjoint(turn) @ gram @ turn
            mixed = 2 * sums[right, left]
            means = np.array([(sums[left, left] - sums[right, right]).real, mixed.real, mixed.imag])
            a, b = turn[:, left], turn[:, right]
            plain = moments.planes(a, b)
            centred = plain - centring * np.einsum("ip,jp->pij", means, means)
            values, vectors = np.linalg.eigh(centred)
            gains = values[:, -1] - centred[:, 0, 0]
            best = vectors[:, :, -1].T * np.where(vectors[:, 0, -1] < 0, -1, 1)
            best[:, gains <= ROUND_OFF / 10 * plain.trace(axis1=1, axis2=2)] = [[1], [0], [0]]
            cosine = np.sqrt((1 + best[0]) / 2)
            sine = (best[1] + 1j * best[2] if turn.dtype.kind == "c" else best[1]) / (2 * cosine)
            turn[:, left], turn[:, right] = cosine * a + sine * b, cosine * b - sine.conj() * a
            gain, size = gain + gains.clip(0).sum(), size + plain[:, 0, 0].sum() / len(turn)
        if gain <= 10 * ROUND_OFF * size:
            return _nearest_unitary(turn)
    raise ConvergenceError(
        f"the rotation did not settle in {MOST_SWEEPS} sweeps: rotate fewer modes"
    )


def _nearest_unitary(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _oblique(rows: _Rows, gram: np.ndarray, turn: np.ndarray, power: float) -> np.ndarray:
    """The least-squares fit to a power of the varimax loadings, scaled to scores of variance 1."""
    unit = gram.diagonal().real.clip(np.finfo(float).tiny) ** -0.5
    balanced = gram * unit * unit[:, None]
    if np.linalg.cond(balanced) < WORST_CONDITION:
        fitted = unit[:, None] * np.linalg.solve(balanced, unit[:, None] * rows.powers(turn, power))
        fitted /= np.linalg.norm(fitted, axis=0)
        if np.linalg.cond(fitted) < WORST_OBLIQUE_CONDITION:
            inverse = np.linalg.inv(fitted)
            return fitted * np.sqrt((inverse @ adjoint(inverse)).diagonal().real)
    raise InputError("promax makes some of these modes coincide: rotate fewer, or lower the power")
