"""The modes of a lagged matrix: what the results of extended EOFs and SSA share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.analysis.relatives.bases import inner_products_with, spanned
from gpupca.analysis.relatives.checks import require_even_steps
from gpupca.backend import CPU
from gpupca.engine.derived.sliding import slid, spread_back
from gpupca.engine.matrix import Matrix
from gpupca.errors import InputError
from gpupca.field.labels import Labelled, Samples, label_modes, mode_coordinate
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Run
from gpupca.results.fitted import FittedModes
from gpupca.results.given import given_scores, with_more_times
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.projecting import OwnSeries, Projecting
from gpupca.results.projection import How
from gpupca.results.rendering import Rendering
from gpupca.results.reports import summary_of, write_numbers
from gpupca.solvers.problem import Factors

EOFS = "lagged patterns of unit length in the weighted space"
PCS = "principal components, at the first time of each window"


@dataclass(frozen=True, eq=False, repr=False)
class LaggedResult(FittedModes, Projecting):
    """Prepared data[t + l step] ≈ window_means[l] + scores[t] @ patterns[:, l].

    So `patterns` is modes x lags x cells and `scores` windows x modes. `samples` has every time.
    """

    step: int
    window_means: np.ndarray | None

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        found: Factors,
        seed: int,
        squared_norm: float,
        step: int = 1,
        window_means: np.ndarray | None = None,
    ) -> Self:
        """`found.by_cell` is modes x cells x lags, flattened."""
        field, get, dtype = matrix.field, matrix.device.get, matrix.field.dtype
        by_cell = get(found.by_cell).reshape(len(found.singular), field.shape[1], -1)
        patterns = by_cell.transpose(0, 2, 1).astype(dtype, "C")
        patterns[..., ~matrix.surveyed().cells] = np.nan
        scores = (get(found.by_sample).T * found.singular).astype(dtype)
        degrees = max(1, len(scores) - 1)
        # It may read a map, which the run must count.
        preparation = matrix.preparation()
        return cls(
            run=Run.of(matrix, found.solver, seed),
            space=field.space,
            samples=field.samples,
            preparation=preparation,
            patterns=patterns,
            scores=scores,
            variances=found.singular**2 / degrees,
            total=squared_norm / degrees,
            step=step,
            window_means=None if window_means is None else window_means.astype(dtype),
        )

    @property
    def lags(self) -> int:
        """How many lagged copies of the field a pattern spans."""
        return self.patterns.shape[1]

    @property
    def eofs(self) -> Labelled:
        """The patterns, with a map for each lag."""
        coords = mode_coordinate(self.modes) | {"lag": self._lag_coordinate()}
        return self.space.label(self.patterns, "eofs", ["mode", "lag"], coords, long_name=EOFS)

    @property
    def pcs(self) -> xr.DataArray:
        """The series, dated by the start of each window."""
        return self.window_starts.label(self.scores, "pcs", long_name=PCS)

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The variance of each mode's PC."""
        return label_modes(self.variances, "eigenvalues", long_name="variance of each mode")

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the lagged field's variance."""
        shares = self.variances / self.total
        return label_modes(shares, "variance_fraction", long_name="share of the lagged variance")

    @property
    def total_variance(self) -> xr.DataArray:
        """The variance of the whole lagged, weighted field."""
        name = "total variance of the lagged, weighted field"
        return xr.DataArray(self.total, name="total_variance", attrs={"long_name": name})

    @cached_property
    def window_starts(self) -> Samples:
        return self.samples.at(np.arange(len(self.scores) // self.samples.members))

    def own_series(self) -> OwnSeries:
        return OwnSeries(self.window_starts, self.scores, self.variances, self.preparation)

    def projected(self, data: Any, how: How) -> xr.DataArray:
        """The PCs of another evenly spaced record; NaN for windows that hold an empty time."""
        weights, rows = self._spanned(self.patterns)
        field, series = inner_products_with(data, how, self, rows)
        require_even_steps(field, self.kind)
        span, shift = (self.lags - 1) * self.step, self.step * field.samples.members
        if (times := len(field.samples.clock)) <= span:
            raise InputError(f"{field.label} has {times} times, and one window spans {span + 1}")
        scores = slid(CPU, np.nan_to_num(series).astype(float), weights, shift)
        empty = np.isnan(series[:, :1]).astype(float)
        scores[slid(CPU, empty, np.ones((1, self.lags, 1)), shift)[:, 0] > 0.5] = np.nan
        if self.window_means is not None:
            scores -= [np.nansum(own * self.window_means, dtype=float) for own in self.patterns]
        starts = field.samples.at(np.arange(times - span))
        return starts.label(scores.astype(series.dtype), "pcs", long_name=f"projected {PCS}")

    def reconstruction(
        self, modes: Modes = None, *, pcs: Any = None, anomalies: bool = False
    ) -> Rendering:
        """As for other results, averaged over the windows that hold each time."""
        if pcs is None:
            chosen = mode_positions(modes, self.modes)
            samples, scores = self.samples, self.scores[:, chosen]
        else:
            starts, scores, chosen = given_scores(pcs, modes, self.modes, self.samples)
            samples = with_more_times(starts, (self.lags - 1) * self.step, self.samples)
        patterns = self.patterns[chosen]
        if self.window_means is not None:
            scores = np.column_stack([scores, np.ones(len(scores))])
            patterns = np.concatenate([patterns, self.window_means[None]])
        weights, rows = self._spanned(patterns)
        averaged = self._averaged(scores, weights, samples)
        return self.undone(averaged, rows, None if pcs is None else samples, anomalies)

    def summary(self) -> dict[str, Any]:
        shares = self.variances / self.total
        return summary_of(
            self.run,
            self.samples.size,
            self.space.size,
            lags=self.lags,
            step=self.step,
            modes=self.modes,
            total_variance=self.total,
            eigenvalues=self.variances,
            variance_fraction=shares,
            cumulative_fraction=np.cumsum(shares),
        )

    def write(self, writer: Writer) -> None:
        self.run.write(writer)
        writer.samples("samples", self.samples)
        writer.space("space", self.space)
        writer.value("step", self.step)
        writer.array("eofs", self.patterns, ["mode", "lag", self.space], long_name=EOFS)
        writer.variables["lag"] = self._lag_coordinate()
        # On the record's own time axis, which other readers understand best.
        padded = np.full((self.samples.size, self.modes), np.nan, self.scores.dtype)
        padded[: len(self.scores)] = self.scores
        writer.array("pcs", padded, [self.samples, "mode"], long_name=PCS)
        write_numbers(writer, self.eigenvalues, self.variance_fraction, self.total_variance)
        if self.window_means is not None:
            writer.array("window_means", self.window_means, ["lag", self.space])
        writer.preparation(self.preparation, self.space)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        space, samples, step = (
            reader.space("space"),
            reader.samples("samples"),
            reader.value("step"),
        )
        patterns, centred = reader.array("eofs", ["mode", "lag", space]), reader.has("window_means")
        windows = samples.size - (patterns.shape[1] - 1) * step * samples.members
        return cls(
            run=Run.read(reader),
            space=space,
            samples=samples,
            preparation=reader.preparation(space),
            patterns=patterns,
            scores=reader.array("pcs", [samples, "mode"])[:windows],
            variances=reader.array("eigenvalues", ["mode"]),
            total=float(reader.array("total_variance", [])),
            step=step,
            window_means=reader.array("window_means", ["lag", space]) if centred else None,
        )

    @cached_property
    def _coverage(self) -> np.ndarray:
        """How many windows hold each sample."""
        starts = np.arange(self.lags) * self.step * self.samples.members
        changes = np.zeros(self.samples.size + 1)
        changes[starts] += 1
        changes[starts + len(self.scores)] -= 1
        return np.cumsum(changes[:-1])

    def _empty_samples(self) -> np.ndarray:
        return self._coverage == 0

    def _averaged(
        self, scores: np.ndarray, weights: np.ndarray, samples: Samples | None = None
    ) -> np.ndarray:
        """The mean over the windows that hold each sample: samples x columns of `weights`."""
        samples = samples or self.samples
        shift, known = self.step * samples.members, ~np.isnan(scores).any(axis=1, keepdims=True)
        sums = spread_back(np.where(known, scores, 0), weights, shift, samples.size)
        windows = spread_back(known, np.ones((1, self.lags, 1)), shift, samples.size).round()
        return sums / np.where(windows > 0, windows, np.nan)

    def _spanned(self, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The patterns in terms of the few maps that span them: modes x lags x maps, and those."""
        flat = patterns if len(patterns) else self.patterns[:1]
        weights, rows = spanned(flat.reshape(-1, self.space.size), self.preparation.cells)
        return weights.reshape(-1, self.lags, len(rows))[: len(patterns)], rows

    def _lag_coordinate(self) -> xr.Variable:
        lags = np.arange(self.lags, dtype=np.int32) * self.step
        return xr.Variable("lag", lags, {"long_name": "time steps after the window's start"})
