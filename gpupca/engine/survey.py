"""What the first passes find out about the field."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpupca.engine.job import Job, Knowledge
from gpupca.field.pipeline import VARIANCE, Fitted

Found = Mapping[Hashable, np.ndarray]


@dataclass(frozen=True, eq=False)
class Survey:
    fitted: Fitted
    """The steps' coefficients for every cell; NaN where it is masked."""
    cell_counts: np.ndarray
    row_counts: np.ndarray
    """Observed values in each cell, and in each sample."""
    lost: int
    """Observed values that the steps could not use."""

    @classmethod
    def of_columns(cls, found: Found, job: Job) -> "Survey":
        """From panels of whole series, each of which fitted its own cells."""
        counts = found.get((VARIANCE, "observed"), np.zeros(job.cell_count))
        fitted = {k[0]: v.T for k, v in found.items() if isinstance(k, tuple) and k[-1] == "fitted"}
        return cls._of(fitted, counts, found, job)

    @classmethod
    def of_rows(cls, found: Found, job: Job, knowledge: Knowledge, cells: np.ndarray) -> "Survey":
        counts = np.zeros(job.cell_count)
        counts[cells] = _counts(found, (VARIANCE, "counts"))
        return cls._of(knowledge.fitted, counts, found, job)

    @classmethod
    def _of(cls, fitted: Fitted, counts: np.ndarray, found: Found, job: Job) -> "Survey":
        for values in fitted.values():
            values[:, counts == 0] = np.nan
        rows = found.get(("rows",), np.zeros(job.pipeline.rows))
        return cls(fitted, counts, rows, int(found.get(("lost",), 0)))

    @property
    def cells(self) -> np.ndarray:
        return self.cell_counts > 0

    @property
    def rows(self) -> np.ndarray:
        return self.row_counts > 0

    @property
    def missing_fraction(self) -> float:
        """Of the cells and samples that hold any data."""
        return float(1 - self.row_counts.sum() / (int(self.rows.sum()) * int(self.cells.sum())))


def learn_from_rows(found: Found, job: Job, knowledge: Knowledge, cells: np.ndarray) -> Knowledge:
    """Solve what a pass over panels of rows has measured for `cells`."""
    names = {key[0] for key in found if isinstance(key, tuple) and key[-1] == "sums"}
    totals = {name: (found[name, "sums"], _counts(found, (name, "counts"))) for name in names}
    filled, present = None, knowledge.present
    if ("census", 0) in found:
        seen = np.broadcast_to(_counts(found, ("census", 1)), cells.shape) > 0
        row_counts = found["census", 0]
        filled = row_counts > 0 if np.isin(row_counts, (0, seen.sum())).all() else None
        present = np.zeros(job.cell_count, bool)
        present[cells[seen]] = True
    fitted = dict(knowledge.fitted)
    for name, values in job.pipeline.solve(totals, knowledge.fitted, filled).items():
        fitted[name] = np.full((len(values), job.cell_count), np.nan, values.dtype)
        fitted[name][:, cells] = values
    return replace(knowledge, fitted=fitted, present=present, guessed=False)


def _counts(found: Found, key: tuple[object, ...]) -> np.ndarray:
    """Panels without gaps count in a single column, which stands for all."""
    parts = (v for k, v in found.items() if isinstance(k, tuple) and k[:-1] == key)
    return sum(parts, np.zeros(1))
