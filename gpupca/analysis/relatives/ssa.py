"""Singular spectrum analysis of one series or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.fft import next_fast_len

from gpupca.analysis.decompose import derived_modes
from gpupca.analysis.relatives.bases import spanned
from gpupca.analysis.relatives.checks import real_field, request_for, require_unbroken
from gpupca.analysis.relatives.delays import Delays, check_record
from gpupca.analysis.relatives.lagged import LaggedResult
from gpupca.backend import CPU
from gpupca.backend.budget import require_memory
from gpupca.contracts.operator import Operator
from gpupca.engine.derived.filtered import Filtered
from gpupca.engine.derived.trajectory import Trajectory
from gpupca.engine.matrix import open_matrix
from gpupca.errors import InputError
from gpupca.field.labels import Labelled, label_modes, mode_coordinate
from gpupca.results.archive import Writer
from gpupca.results.footprint import Footprint
from gpupca.results.indices import open_series
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.timed import timed
from gpupca.settings import whole_number

METHOD = "ssa"
FEW_SERIES = 128
"""Up to this many are held in memory and multiplied by FFT. More are swept like any field."""
COMPONENTS = "reconstructed components"
PADDING, SHORTEST_TRANSFORM = 16, 512
"""A pattern is padded to so many windows, so that its spectrum's peak is found finely."""


@dataclass(frozen=True, eq=False, repr=False)
class SsaResult(LaggedResult):
    """All of `components`, with `mean` and any climatology or trend, add up to the data."""

    kind = METHOD

    @property
    def window(self) -> int:
        """The window's length, in samples."""
        return self.lags

    @property
    def mean(self) -> Labelled:
        """The mean that was removed, in the data's units."""
        return self.space.label(self.preparation.mean(), "mean", data_units=True)

    @property
    def components(self) -> Labelled:
        """mode x time (x the series' own dimensions), in the data's units."""
        return self._label(
            self.group_sums(np.arange(self.modes)[:, None]), mode_coordinate(self.modes)
        )

    @property
    def periods(self) -> xr.DataArray:
        """Where each pattern's spectrum peaks, in time steps; infinite for a trend."""
        return label_modes(
            self._periods.copy(), "periods", long_name="dominant period in time steps"
        )

    @property
    def w_correlations(self) -> xr.DataArray:
        """Between the components, with each time weighted by the windows that hold it."""
        numbers = mode_coordinate(self.modes)["mode"].values
        coords = {"mode": numbers, "other_mode": numbers}
        attrs = {"long_name": "weighted correlation of the components"}
        return xr.DataArray(
            self._w_correlations.copy(), coords, list(coords), "w_correlations", attrs
        )

    def groups(self, threshold: float = 0.5) -> list[list[int]]:
        """The numbers of the modes, grouped where a chain of |w-correlations| exceeds this."""
        from scipy.sparse.csgraph import connected_components

        if not (isinstance(threshold, int | float) and 0 < threshold < 1):
            raise InputError(f"threshold must be a number between 0 and 1, not {threshold!r}")
        count, labels = connected_components(abs(self._w_correlations) > threshold, directed=False)
        return sorted((np.flatnonzero(labels == label) + 1).tolist() for label in range(count))

    def grouped(self, groups: Mapping[str, Modes] | Sequence[Modes] | None = None) -> Labelled:
        """The sum of each group's components, along the dimension `group`.

        Args:
            groups: lists of mode numbers, or a dict of them by name; by default `groups()`.
        """
        groups = self.groups() if groups is None else groups
        if not isinstance(groups, Mapping | Sequence) or isinstance(groups, str) or not groups:
            raise InputError(f"groups must be lists of mode numbers, not {groups!r}")
        members = groups.values() if isinstance(groups, Mapping) else groups
        chosen = [
            mode_positions(np.atleast_1d(np.asarray(own)).tolist(), self.modes) for own in members
        ]
        names = ["+".join(map(str, own + 1)) for own in chosen]
        names = list(map(str, groups)) if isinstance(groups, Mapping) else names
        return self._label(self.group_sums(chosen), {"group": xr.Variable("group", names)})

    def summary(self) -> dict[str, Any]:
        facts = {"window" if k == "lags" else k: v for k, v in super().summary().items()}
        del facts["step"]
        return facts | {"periods": self.periods.values.tolist()}

    def write(self, writer: Writer) -> None:
        super().write(writer)
        writer.array("periods", self.periods.values, ["mode"], **self.periods.attrs)
        if self.space.size <= FEW_SERIES:
            sums = self.group_sums(np.arange(self.modes)[:, None])
            writer.array(
                "components", sums, ["mode", self.samples, self.space], long_name=COMPONENTS
            )
            matrix = self.w_correlations
            writer.array("w_correlations", matrix.values, ["mode", "other_mode"], **matrix.attrs)

    @cached_property
    def _periods(self) -> np.ndarray:
        size = next_fast_len(max(PADDING * self.window, SHORTEST_TRANSFORM), real=True)
        peaks = []
        for pattern in self.patterns:
            series = spanned(pattern, self.preparation.cells)[0].T
            spans = CPU.spans(len(series), 16 * size)
            power = sum((abs(np.fft.rfft(series[span], size)) ** 2).sum(axis=0) for span in spans)
            peaks.append(np.argmax(power))
        return np.divide(size, peaks, np.full(self.modes, np.inf), where=np.greater(peaks, 0))

    @cached_property
    def _w_correlations(self) -> np.ndarray:
        weights, _ = self._spanned(self.patterns)
        root, products = np.sqrt(self._coverage)[:, None], np.zeros((self.modes, self.modes))
        for maps in CPU.spans(weights.shape[2], self.modes * self.samples.size):
            parts = np.empty((self.modes, self.samples.size * len(weights[0, 0, maps])))
            for mode, part in enumerate(parts):
                own = self._averaged(self.scores[:, [mode]], weights[[mode], :, maps])
                part[:] = (own * root).reshape(-1)
            parts /= np.sqrt(self.total)
            products += parts @ parts.T
        lengths = np.sqrt(products.diagonal())
        lengths = np.where(lengths > 0, lengths, np.inf)
        correlations = (products / lengths / lengths[:, None]).clip(-1, 1)
        np.fill_diagonal(correlations, 1)
        return correlations

    def group_sums(self, groups: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """groups x samples x cells, in the data's units. Here modes count from 0."""
        shape, dtype = (len(groups), self.samples.size, self.space.size), self.patterns.dtype
        size = int(np.prod(shape, dtype=float)) * dtype.itemsize
        what = f"holding {len(groups)} components, which reconstruct([mode]) gives one at a time,"
        require_memory(size, what)
        sums = np.empty(shape, dtype)
        for chosen, total in zip(groups, sums, strict=True):
            weights, rows = self._spanned(self.patterns[chosen])
            series = self._averaged(self.scores[:, chosen], weights).astype(dtype)
            np.matmul(series, self.preparation.in_data_units(rows).astype(dtype), out=total)
        return sums

    def _label(self, sums: np.ndarray, leading: dict[str, xr.Variable]) -> Labelled:
        samples = self.samples
        shaped = sums.reshape(len(sums), *samples.shape, -1)
        dims, coords = (*leading, *samples.dims), samples.coords | leading
        return self.space.label(shaped, "components", dims, coords, True, long_name=COMPONENTS)


@timed
def ssa(
    series: Any,
    window: int,
    modes: int | float | None = None,
    *,
    tol: float | None = None,
    seed: int = 0,
) -> SsaResult:
    """Split series into trends, oscillations and noise, by the SVD of their trajectory matrix.

    Args:
        series: one series, or several with time on axis 0: a Field, anything that
            `open_field` takes, a pandas Series or a CSV file; evenly spaced and without gaps.
        window: the length of the patterns, in time steps.
        modes, tol, seed: as for `eof`.

    Examples:
        >>> result = ssa(np.sin(np.arange(200) * np.pi / 6), window=24, modes=2)
        >>> result.components.shape, result.groups()
        ((2, 200), [[1, 2]])
    """
    field, request = real_field(open_series(series), METHOD), request_for(modes, "auto", tol, seed)
    window = whole_number("window", window, 2)
    check_record(field, window, METHOD)
    few = field.shape[1] <= min(FEW_SERIES, window) and field.samples.members == 1
    dtype = np.float64 if few else request.dtype
    with open_matrix(field, dtype=dtype, complete_for=METHOD) as matrix:
        # The components of a few series are saved too, each as long as the record.
        components = field.shape[1] if field.shape[1] <= FEW_SERIES else 0
        footprint = Footprint(series=12 + 2 * components, patterns=3, lags=window)
        matrix.foresee(footprint.bytes(matrix, request.problem.modes))
        check = partial(require_unbroken, matrix, METHOD)
        trajectory: Operator
        if few:
            trajectory = Trajectory(matrix, window, check)
        else:
            trajectory = Filtered(matrix, Delays(matrix, window, 1, centred=False), check)
        found = derived_modes(trajectory, request, field)
        return SsaResult.of(matrix, found, request.problem.seed, trajectory.squared_norm())
