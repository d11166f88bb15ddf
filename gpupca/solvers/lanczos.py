"""Block Lanczos for the leading eigenpairs of a positive semidefinite matrix M.

Each step makes the last product orthonormal to the basis B, adds it as a block Q, and forms M Q.
The Ritz pairs are the eigenpairs (θ, y) of Bᴴ M B, with the vectors B y. What M Q has outside the
basis, the remainder R, gives their residuals for free: R times the last block of y (Golub and
Van Loan, Matrix Computations, 2013, section 10.3.6). A full basis restarts from its best Ritz
vectors (Wu and Simon, SIAM Journal on Matrix Analysis 22, 2000).
"""

import math
from collections.abc import Callable

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import adjoint, widened
from gpupca.solvers.linalg import Draw, inner_products, orthonormalize, project_out

FEWEST_BLOCKS = 3
"""A restart keeps half of the blocks, and needs room to go on."""
ROUND_OFF = 1e-13
"""Ritz values under this share of the first are too uncertain to divide by."""
LONGEST_STEP = 10
"""A residual that is more times its Ritz value would swamp the vector in a power step."""

EXTRA_VECTORS = 8
ITERATIVE_RATIO, SMALLEST_ITERATIVE = 10, 400
"""`eigh` is faster on a matrix that is not this many blocks large, or is smaller than that."""
GRAM_DEPTH = 8
FLOOR = 1e-4
"""Eigenvalues under this share of the first are held to the residual of one that size."""
FIRST_LOOK = 3
"""Only a matrix of very low rank converges in fewer steps."""
TELLING_STEPS = 4
"""After this many, the rate of convergence tells whether `eigh` would be faster."""


class Lanczos:
    """Keeps every block and reorthogonalises; restarts from the Ritz vectors at `depth` blocks."""

    def __init__(
        self,
        apply: Callable[[Array], Array],
        device: Device,
        start: Array,
        draw: Draw,
        depth: int,
    ) -> None:
        """`apply` returns a new array. `start` sets the block's width and type, and is consumed."""
        self.apply, self.device, self.draw = apply, device, draw
        self.depth = max(FEWEST_BLOCKS, depth)
        self.size, self.width = start.shape
        self.basis: list[Array] = []
        self.steps = 0
        self.remainder = start
        self._projected = np.zeros((0, 0), widened(start.dtype))
        self.values = self.residuals = np.zeros(0)
        self._coefficients = self._projected

    @property
    def exhausted(self) -> bool:
        return len(self._projected) >= self.size

    @property
    def has_room(self) -> bool:
        """Whether the space holds another whole block."""
        return len(self._projected) + self.width <= self.size

    @property
    def beyond(self) -> float:
        """About the largest eigenvalue that the block does not hold.

        It is what the block's own last one may yet rise to: the next is found far more slowly.
        """
        last = min(self.width, len(self.values)) - 1
        value, residual = float(self.values[last]), float(self.residuals[last])
        if 2 * residual >= value:
            return value + residual
        # With a gap of half the value, the rise is of second order.
        return value + 2 * residual * (residual / value)

    def extend(self) -> None:
        """One product. The Ritz pairs are out of date until `solve` is called."""
        device, block = self.device, self.remainder
        must_restart = len(self.basis) >= self.depth
        must_restart &= len(self._projected) + 2 * self.width <= self.size
        if must_restart and not len(self.values):
            self.solve()
        if not self.has_room:
            # What is left of the space is narrower than a block, so any basis of it will do.
            block = device.put(self.draw(self.size - len(self._projected)), block.dtype)
            project_out(device, block, self.basis)
        block = orthonormalize(device, block, self.basis, self.draw)
        if must_restart:
            self._restart()
        self.basis.append(block)
        self.remainder = self.apply(block).astype(block.dtype, copy=False)
        column = device.get(device.xp.concatenate(project_out(device, self.remainder, self.basis)))
        self._projected = np.pad(self._projected, (0, block.shape[1]))
        self._projected[:, -block.shape[1] :] = column
        self.steps += 1
        self.values = self.residuals = np.zeros(0)

    def solve(self) -> None:
        """Find the Ritz values, largest first, and the lengths of their residuals."""
        values, vectors = np.linalg.eigh(self._projected, "U")
        self.values, self._coefficients = values[::-1].clip(0), vectors[:, ::-1]
        last = self._coefficients[-self.remainder.shape[1] :]
        squares = last.conj() * (inner_products(self.device, self.remainder) @ last)
        self.residuals = np.sqrt(squares.sum(axis=0).real.clip(0)) * (not self.exhausted)

    def vectors(self, count: int) -> Array:
        """Up to `count` Ritz vectors after one more power step, which the remainder gives free."""
        values, residuals = self.values[:count], self.residuals[:count]
        vectors = self._combine(self._coefficients[:, :count])
        if not self.exhausted:
            sound = values > np.maximum(residuals / LONGEST_STEP, ROUND_OFF * values[0])
            step = np.divide(1, values, np.zeros(len(values)), where=sound)
            last = self._coefficients[-self.remainder.shape[1] :, :count] * step
            self.device.add_product(vectors, self.remainder, self.device.put(last, vectors.dtype))
        return orthonormalize(self.device, vectors, (), self.draw)

    def parts(self, vectors: Array) -> np.ndarray:
        """The components of some vectors along all Ritz vectors."""
        in_basis = self.device.xp.concatenate([adjoint(block) @ vectors for block in self.basis])
        return adjoint(self._coefficients) @ self.device.get(in_basis)

    def _combine(self, coefficients: np.ndarray) -> Array:
        on_device = self.device.put(np.ascontiguousarray(coefficients), self.basis[0].dtype)
        start = self.basis[0].shape[1]
        total = self.basis[0] @ on_device[:start]
        for block in self.basis[1:]:
            self.device.add_product(total, block, on_device[start : start + block.shape[1]])
            start += block.shape[1]
        return total

    def _restart(self) -> None:
        kept = self.depth // 2
        width, dtype = self.width, self.basis[0].dtype
        transform = self.device.put(
            np.ascontiguousarray(self._coefficients[:, : kept * width]), dtype
        )
        for rows in self.device.spans(self.size, len(transform) * dtype.itemsize):
            mixed = self.device.xp.concatenate([b[rows] for b in self.basis], axis=1) @ transform
            for number, block in enumerate(self.basis[:kept]):
                block[rows] = mixed[:, number * width : (number + 1) * width]
        del self.basis[kept:]
        self._projected = np.diag(self.values[: kept * width]).astype(self._projected.dtype)


def leading_eigenpairs(
    device: Device, gram: Array, count: int, residual: float, draw: Draw
) -> tuple[np.ndarray, Array]:
    """The `count` largest eigenvalues, on the host, and eigenvectors of a Gram matrix."""
    found = iterated_eigenpairs(device, gram, count, residual, draw)
    return found or dense_eigenpairs(device, gram, count)


def iterated_eigenpairs(
    device: Device, gram: Array, count: int, residual: float, draw: Draw
) -> tuple[np.ndarray, Array] | None:
    """None where `dense_eigenpairs` is faster."""
    size, width = len(gram), count + EXTRA_VECTORS
    if size <= max(SMALLEST_ITERATIVE, ITERATIVE_RATIO * width):
        return None

    def apply(block: Array) -> Array:
        # BLAS is faster with the thin factor on the left.
        return adjoint(adjoint(block) @ gram)

    lanczos = Lanczos(apply, device, device.put(draw(width), gram.dtype), draw, GRAM_DEPTH)
    # After this many steps the dense solver would have been as fast.
    if not _converges(lanczos, count, residual, size // (2 * width)):
        return None
    return lanczos.values[:count], lanczos.vectors(count)


def dense_eigenpairs(device: Device, gram: Array, count: int) -> tuple[np.ndarray, Array]:
    values, vectors = device.xp.linalg.eigh(gram)
    return device.get(values)[::-1][:count].clip(0), vectors[:, ::-1][:, :count].copy()


def gaussian(size: int, seed: int) -> Draw:
    generator = np.random.default_rng(seed)
    return lambda count: generator.standard_normal((size, count))


def _converges(lanczos: Lanczos, count: int, residual: float, most_steps: int) -> bool:
    """The Ritz pairs cost as much as a step, so they are found only when they may be good."""
    excess, stride = math.inf, FIRST_LOOK
    while lanczos.steps < most_steps:
        stride = min(stride, most_steps - lanczos.steps)
        for _ in range(stride):
            lanczos.extend()
        lanczos.solve()
        values = lanczos.values[:count]
        allowed = residual * np.maximum(values, FLOOR * values[0]) + np.finfo(float).tiny
        previous, excess = excess, float((lanczos.residuals[:count] / allowed).max())
        if excess <= 1:
            return True
        # Convergence speeds up, though hardly to twice its present rate.
        needed = stride * math.log(excess) / max(2 * math.log(previous / excess), 1e-9)
        if lanczos.steps >= TELLING_STEPS and lanczos.steps + needed > most_steps:
            break
        stride = max(1, math.ceil(needed))
    return False
