"""The trajectory matrix of a few long series, multiplied by FFT.

If the series were padded with zeros, A Aᵀ would be the block Toeplitz matrix of their lagged
products. The true one lacks the windows that hang over the two ends. So after one transform of the
whole record, each product needs transforms of only twice the window's length.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.fft import next_fast_len

from gpupca.backend import Array
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.contracts.operator import Normal
from gpupca.engine import products
from gpupca.engine.derived.sliding import slid
from gpupca.engine.matrix import Matrix
from gpupca.engine.operators.panels import LEAST_WEIGHT

FLOPS_PER_ENTRY = 1e4
"""What the transforms of one entry of a vector take, in operations of a matrix product."""
SMALL = 500
"""Up to this many rows, the exact solver takes no time worth saving."""


class Trajectory:
    """A[(cell, lag), t] = x[t + lag, cell]. Implements `contracts.Operator`."""

    cells_are_split = has_gaps = False
    dtype = np.dtype(float)

    def __init__(self, matrix: Matrix, window: int, check: Callable[[], None]) -> None:
        """Reads the series, unless `check` refuses them."""
        self.matrix, self.device = matrix, matrix.device
        xp, (length, cells) = self.device.xp, matrix.field.shape
        self.window, self.windows, self.size = window, length - window + 1, cells * window
        self._fft_size = next_fast_len(2 * window, real=True)
        self._own_bytes = 8 * (length * (4 * cells + 8) + 2 * cells**2 * self._fft_size)
        thin = products.thin_products(cells, 2)
        matrix.adopt(lambda shape: [self._with_own_bytes(demand) for demand in thin(shape)])
        self._cells = matrix.surveyed().cells
        check()
        self.series = xp.zeros((length, cells))
        (self.series[:, self.device.put(np.flatnonzero(self._cells))],) = products.series_of(
            matrix, cells
        )
        nothing = xp.zeros((window - 1, cells))
        head, tail = (nothing, self.series[: window - 1]), (self.series[self.windows :], nothing)
        self._ends = [xp.fft.rfft(xp.concatenate(end).T, self._fft_size) for end in (head, tail)]
        self._toeplitz = self._lagged_products()

    def squared_norm(self) -> float:
        time = np.arange(len(self.series))
        coverage = np.minimum(np.minimum(time, time[::-1]) + 1, min(self.window, self.windows))
        return float(self.device.get((self.series**2).sum(axis=1)) @ coverage)

    @property
    def rank_limit(self) -> int:
        return min(self.windows, self.window * int(self._cells.sum()))

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.windows, bool), self._cells.repeat(self.window)

    def sides(self, whole: Array, split: Array) -> tuple[Array, Array]:
        return split, whole

    def cheapest(self, price: Pricing) -> Demand | None:
        return self.matrix.cheapest(self._in_memory(price))

    def adopt(self, price: Pricing) -> Demand:
        return self.matrix.adopt(self._in_memory(price))

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """As weak as each series, so that undoing a tiny weight does not magnify the start."""
        sizes = self.device.get(self.device.column_squares(self.series)) ** 0.5
        factors = (sizes / sizes.max()).clip(LEAST_WEIGHT).repeat(self.window)
        return generator.standard_normal((self.size, count), np.float32) * factors[:, None]

    def gram(self, dtype: np.dtype) -> Array:
        return self.normal(self.device.xp.eye(self.size)).image

    def normal(self, block: Array, keep: bool = False, rough: bool = False) -> Normal:
        xp, cells = self.device.xp, len(self._cells)
        vectors = block.T.reshape(-1, cells, self.window)
        image = xp.empty(vectors.shape)
        for some in self.device.spans(len(vectors), 2 * cells * self._fft_size):
            spectra = xp.fft.rfft(vectors[some], self._fft_size)
            total = (self._toeplitz @ spectra.T).T if cells > 1 else self._toeplitz.T * spectra
            for end in self._ends:
                overhang = xp.fft.irfft((end * spectra.conj()).sum(axis=1), self._fft_size)
                back = xp.fft.rfft(overhang[:, : self.window - 1], self._fft_size)
                total -= end * back.conj()[:, None]
            image[some] = xp.fft.irfft(total, self._fft_size)[..., : self.window]
        image = image.reshape(len(vectors), -1).T
        if not keep:
            return Normal(image)
        return Normal(image, slid(self.device, self.series, vectors.transpose(0, 2, 1), 1))

    def _in_memory(self, price: Pricing) -> Pricing:
        def in_memory(demand: Demand) -> Demand:
            vectors = self.size if demand.solver == "exact" else demand.passes * demand.block
            flops = demand.serial_flops + FLOPS_PER_ENTRY * vectors * self.size
            return self._with_own_bytes(
                replace(demand, passes=1, flops=0, lane_bytes=0, serial_flops=flops)
            )

        demands = list(map(in_memory, price(Shape(self.size, self.windows, 8, False))))
        if self.size <= SMALL and demands and demands[-1].solver == "exact":
            demands = demands[-1:]
        return lambda shape: demands

    def _with_own_bytes(self, demand: Demand) -> Demand:
        return replace(demand, shared_bytes=demand.shared_bytes + self._own_bytes)

    def _lagged_products(self) -> Array:
        """frequencies x cells x cells: the spectrum of Σ x[t + j, c] x[t, d] for |j| < window."""
        xp, window, cells = self.device.xp, self.window, len(self._cells)
        size = next_fast_len(len(self.series) + window, real=True)
        spectra = xp.fft.rfft(self.series.T, size)
        near = xp.zeros((self._fft_size, cells, cells))
        for cell in range(cells):
            sums = xp.fft.irfft(spectra[cell:] * spectra[cell].conj(), size).T
            ahead, behind = sums[:window], sums[1 - window :]
            near[:window, cell:, cell] = ahead
            near[1 - window :, cell:, cell] = behind
            near[0, cell, cell:] = ahead[0]
            near[1:window, cell, cell:] = behind[::-1]
            near[1 - window :, cell, cell:] = ahead[:0:-1]
        return xp.fft.rfft(near, axis=0)
