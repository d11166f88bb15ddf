"""Hilbert EOFs: those of the analytic signal x + i H(x)."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.analysis.decompose import derived_modes
from gpupca.analysis.eof import result_of
from gpupca.analysis.relatives.bases import inner_products_with, spanned
from gpupca.analysis.relatives.checks import (
    real_field,
    request_for,
    require_even_steps,
    require_no_holes,
    require_unbroken,
)
from gpupca.analysis.relatives.combination import Combination, WaveResult, rotation_of, to_rotate
from gpupca.backend import CPU, Array, Device
from gpupca.backend.budget import require_memory
from gpupca.engine import products
from gpupca.engine.derived.filtered import Filter, Filtered
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.labels import Labelled, label_modes
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Run
from gpupca.results.footprint import WAVES
from gpupca.results.modes import Modes
from gpupca.results.projection import How
from gpupca.results.reports import write_numbers
from gpupca.results.timed import timed

METHOD = "hilbert_eof"
DEFAULT_PADDING = 2.0
EDGE_RANK = 96
"""HᵀH differs from the identity by a matrix whose numerical rank grows as log(times)."""
NORM_WIDTH = 24


class Analytic(Filter):
    """I + i H, where H pads a series, takes its Hilbert transform, crops that and centres it.

    The padding is as long as the record on each side. It follows the series' least-squares line,
    to which the end values decay. All of that is linear, so H has an adjoint.
    """

    is_complex = True

    def __init__(self, device: Device, shape: tuple[int, int, int], padding: float | None) -> None:
        """`shape` is times, members and cells."""
        times, members, cells = shape
        self.norm_bytes = 8 * (4 * times * min(EDGE_RANK, cells) + NORM_WIDTH * cells)
        self.device, self.times, self.members, self.padding = device, times, members, padding
        self.rows, self.size = times * members, times * (1 if padding is None else 3)
        self.serial_flops = 2e4 * self.rows**2
        # The transform is circular, so the padding before the record can come after the rest.
        tails, ends = np.zeros((self.size, 4)), np.zeros((times, 4))
        if padding is not None:
            time = np.r_[: 2 * times, -times:0] - (times - 1) / 2
            inside = time[:times]
            tails[times:, 0], tails[times:, 1] = 1, time[times:]
            ends[:, 0], ends[:, 1] = 1 / times, inside / (inside @ inside)
            fading = np.exp(-np.arange(times) / padding)
            tails[2 * times :, 2], tails[times : 2 * times, 3] = fading[::-1], fading
            for column, end in ((2, 0), (3, -1)):
                ends[:, column] = -ends[:, 0] - inside[end] * ends[:, 1]
                ends[end, column] += 1
        self._ends, self._echoes = device.put(ends), self._shifted(device.put(tails))

    def transform(self, values: Array, adjoint: bool = False) -> Array:
        """H or Hᵀ, down the columns of a real or complex array."""
        xp, wide = self.device.xp, complex if values.dtype.kind == "c" else float
        series = xp.ascontiguousarray(values, wide).view(float).reshape(self.times, -1)
        if adjoint:
            series = series - series.mean(axis=0)
            out = self._ends @ (self._echoes.T @ series)
            out -= self._shifted(series)
        else:
            out = self._shifted(series)
            self.device.add_product(out, self._echoes, self._ends.T @ series)
            out -= out.mean(axis=0)
        return out.reshape(len(values), -1).view(wide)

    def spread(self, block: Array, group: range) -> Array:
        return block - 1j * self.transform(block, adjoint=True)

    def gather(self, values: Array, group: range) -> Array:
        return values + 1j * self.transform(values)

    def sandwich(self, gram: Array) -> Array:
        half = self.transform(gram)
        total = (gram + self.transform(half.T)).astype(complex)
        total += 1j * (half - half.T)
        return total

    def squared_norm(self, matrix: Matrix) -> float:
        squares = self.device.column_squares
        if matrix.surveyed().cells.sum() <= 2 * EDGE_RANK:
            parts = (
                squares(self.transform(part)).sum()
                for part in products.series_of(matrix, NORM_WIDTH)
            )
            return matrix.squared_norm() + sum(map(float, parts))
        one = Analytic(CPU, (self.times, 1, 1), self.padding)

        def excess(block: np.ndarray) -> np.ndarray:
            return one.transform(one.transform(block), adjoint=True) - block

        probes = np.random.default_rng(0).standard_normal((self.times, min(self.times, EDGE_RANK)))
        span = np.linalg.qr(excess(probes))[0]
        values, vectors = np.linalg.eigh(span.T @ excess(span))
        # The others change the total by less than its round-off.
        used = np.flatnonzero(abs(values) > max(np.finfo(matrix.dtype).eps, 1e-13))
        total = 2 * matrix.squared_norm()
        for some in np.split(used, range(NORM_WIDTH, len(used), NORM_WIDTH)):
            for member in np.eye(self.members)[:, :, None]:
                images = products.transposed_times(matrix, np.kron(span @ vectors[:, some], member))
                total += float(self.device.get(squares(images)) @ values[some])
        return total

    def _shifted(self, series: Array) -> Array:
        """The circular Hilbert transform of the series, zeros appended, within the record."""
        xp = self.device.xp
        out = xp.empty((self.times, series.shape[1]))
        for columns in self.device.spans(series.shape[1], 16 * self.size):
            # The mean and the Nyquist frequency become imaginary, which `irfft` must not see.
            spectra = -1j * xp.fft.rfft(xp.ascontiguousarray(series[:, columns].T), self.size)
            spectra[:, 0] = 0
            spectra[:, -1] *= self.size % 2
            out[:, columns] = xp.fft.irfft(spectra, self.size)[:, : self.times].T
        return out


@dataclass(frozen=True, eq=False, repr=False)
class HilbertEofResult(WaveResult):
    """The analytic signal ≈ pcs @ eofs, and the data is its real part."""

    kind = METHOD
    PATTERNS = "eofs", "complex EOFs of unit length in the weighted space"
    SERIES = "pcs", "complex principal components"

    padding: float | None
    rotation: str | None = None

    @property
    def eofs(self) -> Labelled:
        """Another name for the complex `patterns`."""
        return self.patterns

    @property
    def pcs(self) -> xr.DataArray:
        """Another name for the complex `series`."""
        return self.series

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The variance of each complex mode."""
        own = self.combination
        variances = own.variances if self.rotation else own.basis.variances
        return label_modes(variances, "eigenvalues", long_name="variance of each complex mode")

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the total variance."""
        shares = self.eigenvalues.values / self.combination.basis.total
        return label_modes(shares, "variance_fraction", long_name="share of the total variance")

    @property
    def total_variance(self) -> xr.DataArray:
        """Of the analytic signal: about twice the field's."""
        return self.combination.basis.total_variance

    def projected(self, data: Any, how: How) -> xr.DataArray:
        """The PCs of another unbroken, evenly spaced record, which is transformed as a whole."""
        basis = self.combination.basis
        parts = np.vstack([basis.patterns.real, basis.patterns.imag])
        weights, rows = spanned(parts, basis.preparation.cells)
        field, scores = inner_products_with(data, how, basis, rows)
        require_even_steps(field, METHOD)
        require_no_holes(field, ~np.isnan(scores[:, 0]), METHOD)
        samples, (real, imaginary) = field.samples, np.split(scores @ weights.T, 2, axis=1)
        analytic = _analytic(CPU, field, self.padding).gather(real - 1j * imaginary, range(1))
        pcs = self.combination.combined(analytic)
        return samples.label(pcs, "pcs", long_name=f"projected {self.SERIES[1]}")

    def rotated(self, modes: Modes = None, method: str = "varimax", **settings: Any) -> Self:
        """What `gpupca.rotate` returns for this result."""
        variances = self.eigenvalues.values
        chosen = to_rotate(modes, variances, self.rotation)
        require_memory(WAVES.beside(self.combination.basis, self.modes), "rotating these modes")
        loaded = self.combination[chosen].scaled(np.sqrt(variances[chosen] / variances[0]))
        turned = loaded.mixed(rotation_of(loaded.patterns, method, **settings))
        turned = turned.scaled(turned.positive_turns() / turned.lengths)
        ordered = turned[np.argsort(-turned.variances, kind="stable")]
        return replace(self, combination=ordered, rotation=method)

    def summary(self) -> dict[str, Any]:
        return self._summary(
            padding=self.padding or "none",
            **{"rotation": self.rotation} if self.rotation else {},
            total_variance=self.combination.basis.total,
            eigenvalues=self.eigenvalues.values,
            variance_fraction=self.variance_fraction.values,
        )

    def write(self, writer: Writer) -> None:
        super().write(writer)
        write_numbers(writer, self.eigenvalues, self.variance_fraction, self.total_variance)
        writer.value("settings", [self.padding, self.rotation])

    @classmethod
    def read(cls, reader: Reader) -> Self:
        return cls(Run.read(reader), Combination.read(reader), *reader.value("settings"))


@timed
def hilbert_eof(
    data: Any,
    modes: int | float | None = None,
    *,
    padding: float | None = DEFAULT_PADDING,
    solver: str = "auto",
    tol: float | None = None,
    seed: int = 0,
) -> HilbertEofResult:
    """Complex EOFs, each of which can hold a whole travelling wave.

    Args:
        data: a Field, or anything that `open_field` takes, evenly spaced and without gaps.
        padding: beyond both ends, each series decays to its linear trend with this e-folding
            time, in steps. None treats the record as periodic.
        modes, solver, tol, seed: as for `eof`.

    Examples:
        >>> wave = np.cos(np.arange(200)[:, None] / 2 - np.arange(12))
        >>> float(hilbert_eof(wave, modes=1).variance_fraction[0]) > 0.99
        True
    """
    field, request = real_field(data, METHOD), request_for(modes, solver, tol, seed)
    if padding is not None:
        if isinstance(padding, bool) or not (isinstance(padding, Real) and 0 < padding < np.inf):
            raise InputError(f"padding must be a positive number of steps or None, not {padding!r}")
        padding = float(padding)
    require_even_steps(field, METHOD)
    with open_matrix(field, dtype=request.dtype, complete_for=METHOD) as matrix:
        matrix.foresee(WAVES.bytes(matrix, request.problem.modes))
        analytic = _analytic(matrix.device, field, padding)
        signal = Filtered(matrix, analytic, partial(require_unbroken, matrix, METHOD))
        found = derived_modes(signal, request, field)
        total = signal.squared_norm() / (field.shape[0] - 1)
        basis = replace(result_of(matrix, found, request.problem.seed), total=total)
    return HilbertEofResult(basis.run, Combination.of(basis), padding)


def _analytic(device: Device, field: Field, padding: float | None) -> Analytic:
    if (times := len(field.samples.clock)) < 3:
        raise InputError(f"{field.label} has {times} times, and a Hilbert transform needs three")
    return Analytic(device, (times, field.samples.members, field.shape[1]), padding)
