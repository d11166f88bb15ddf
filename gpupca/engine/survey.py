"""What the first passes find out about the field."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpupca.engine.merge import as_slice
from gpupca.engine.panels.report import Report
from gpupca.engine.planning.job import CellStatistics
from gpupca.engine.planning.workload import Workload
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.operations.base import Fitted
from gpupca.field.operations.fitted import VARIANCE


@dataclass(frozen=True, eq=False)
class Survey:
    fitted: Fitted
    """The steps' coefficients for every cell; NaN where it is masked."""
    scale: np.ndarray
    """All that multiplies each cell: its weight, its standardizing and its variable's factor."""
    cell_variances: np.ndarray
    """After that; NaN for masked cells."""
    squared_norm: float
    """The sum of squares of the whole matrix."""
    cell_counts: np.ndarray
    sample_counts: np.ndarray
    """Observed values in each cell, and in each sample."""
    lost: int
    """Observed values that the steps could not use."""

    @cached_property
    def cells(self) -> np.ndarray:
        """Which hold any data."""
        return self.cell_counts > 0

    @cached_property
    def samples(self) -> np.ndarray:
        return self.sample_counts > 0

    @cached_property
    def shape(self) -> tuple[int, int]:
        """How many samples and cells hold any data."""
        return int(np.count_nonzero(self.samples)), int(np.count_nonzero(self.cells))

    @cached_property
    def missing_fraction(self) -> float:
        """Among those."""
        return float(1 - self.sample_counts.sum() / math.prod(self.shape))


class Surveyor:
    """Turns what passes report into what later passes need to know, and at last into a Survey."""

    def __init__(self, field: Field, work: Workload, center: bool) -> None:
        self.field, self.work, self.pipeline, self.center = field, work, work.pipeline, center
        self.for_samples = CellStatistics(scale=field.weights)
        self.for_cells = self.for_samples
        """Panels of whole series fit themselves, so they need no coefficients."""
        self.survey: Survey | None = None
        self.has_gaps = False
        """Before or after the steps, as far as the passes have shown."""
        self.input_variance = 0.0
        """Roughly, and only where the steps make new times."""

    @property
    def steps_are_fitted(self) -> bool:
        return self.pipeline.terms_of.keys() - {VARIANCE} <= self.for_samples.fitted.keys()

    def assume_present(
        self, present: np.ndarray | None, guessed: bool, typical: np.ndarray | None = None
    ) -> None:
        self.for_samples = replace(
            self.for_samples, present=present, guessed=guessed, typical=typical
        )

    def learn_from_cells(self, report: Report) -> None:
        """From panels of whole series, which have fitted everything."""
        self._note_input(report)
        if not report.fitted:
            raise self._no_data()
        if report.input_cells is not None:
            self.has_gaps = _has_gaps(report.input_sample_counts, report.input_cells)
        fitted = {name: coefficients.T for name, coefficients in report.fitted.items()}
        self._know(fitted, report.cell_counts > 0)
        self._conclude(report, report.cell_counts)

    def learn_from_samples(self, report: Report, cells: np.ndarray) -> None:
        """From the moments of panels of samples, whose columns are `cells`."""
        self._note_input(report)
        count, places = self.field.shape[1], as_slice(cells)
        filled, present = None, self.for_samples.present
        if report.input_cell_counts is not None:
            seen = np.broadcast_to(report.input_cell_counts, cells.shape) > 0
            if not seen.any():
                raise self._no_data()
            self.has_gaps = _has_gaps(report.input_sample_counts, seen.sum())
            filled = None if self.has_gaps else report.input_sample_counts > 0
            if self.pipeline.regressions:
                # Panels that wait for a fit can still drop their empty cells.
                present = np.zeros(count, bool)
                present[places] = seen
        if not report.sums:
            raise self._no_data()
        fitted = dict(self.for_samples.fitted)
        for name, values in self.pipeline.solve(report.sums, report.counts, fitted, filled).items():
            fitted[name] = np.full((len(values), count), np.nan, values.dtype)
            fitted[name][:, places] = values
        self._know(fitted, present)
        if VARIANCE in fitted:
            cell_counts = np.zeros(count)
            cell_counts[places] = report.counts[VARIANCE]
            self._conclude(report, cell_counts)

    def _note_input(self, report: Report) -> None:
        if report.input_squares is not None:
            self.input_variance = float(report.input_squares) / self.pipeline.input_rows

    def _know(self, fitted: Fitted, present: np.ndarray | None) -> None:
        scale = _product(self.field.weights, self.pipeline.scale(fitted, self.work.dtype))
        self.for_samples = CellStatistics(fitted, present, False, scale, self.for_samples.typical)

    def _conclude(self, report: Report, cell_counts: np.ndarray) -> None:
        label, known, masked = self.field.label, self.for_samples, cell_counts == 0
        if masked.all():
            raise self._no_data()
        if self.center and np.count_nonzero(report.sample_counts) < 2:
            raise InputError(f"{label}: only one sample holds data, and variance needs two")
        scale = np.ones(len(masked)) if known.scale is None else known.scale
        variances = np.where(masked, 0, known.fitted[VARIANCE][0] * scale**2)
        if not np.isfinite(variances.sum()):
            raise InputError(f"{label}: its values are too large to be squared")
        if self.work.balances:
            factors = self._balancing_factors(variances)
            scale, variances = scale * factors, variances * factors**2
            self.for_samples = replace(known, scale=scale)
        squared_norm = float(variances @ cell_counts - variances.sum(where=cell_counts > 1))
        for values in (*known.fitted.values(), variances):
            values[..., np.flatnonzero(masked)] = np.nan
        counts = cell_counts, report.sample_counts, int(report.lost)
        self.survey = Survey(known.fitted, scale, variances, squared_norm, *counts)
        self.has_gaps |= self.survey.missing_fraction > 0
        self.for_cells = CellStatistics(present=self.survey.cells, scale=self.for_samples.scale)

    def _balancing_factors(self, variances: np.ndarray) -> np.ndarray:
        """For each cell, what gives its variable a total variance of 1."""
        factors = np.empty(len(variances))
        for source, cells in zip(self.field.sources, self.field.space.slices, strict=True):
            if not (total := variances[cells].sum()):
                raise InputError(f"{source.label} has no variance, so it cannot be balanced")
            factors[cells] = total**-0.5
        return factors

    def _no_data(self) -> InputError:
        limited = " or outside its valid range" * any(s.has_valid_range for s in self.field.sources)
        return InputError(f"{self.field.label} has no valid cell: every value is missing{limited}")


def _has_gaps(sample_counts: np.ndarray, cells: float) -> bool:
    """Whether a sample is neither complete nor empty."""
    return not np.isin(sample_counts, (0, cells)).all()


def _product(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is None or second is None:
        return second if first is None else first
    return first * second
