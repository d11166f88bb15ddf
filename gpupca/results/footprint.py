"""The memory that an analysis takes once its passes are over, until its result is saved.

An analysis tells `Matrix.foresee` of it, so that a job is refused before its first pass.
tests/engine/test_budget.py holds these figures against the peaks of real processes.
"""

from typing import NamedTuple

from gpupca.engine.matrix import Matrix
from gpupca.field.labels import Samples, Space

BYTES_FOR_A_LINE, BYTES_FOR_A_TERM = 64, 16
"""Labels, weights and masks of each sample and cell; and each number fitted for a cell."""
BYTES_FOR_AN_OBJECT = 300
"""Names, and dates in a model's calendar, are Python objects while they are saved."""


class Footprint(NamedTuple):
    """How many copies of its modes an analysis holds at the most, in the data's number type."""

    series: float
    patterns: float
    lags: int = 1
    """How many maps make one pattern."""

    def bytes(self, matrix: Matrix, modes: int) -> int:
        field = matrix.field
        samples, cells = field.shape
        modes = min(modes, samples, cells * self.lags)
        values = modes * (self.series * samples + self.patterns * cells * self.lags)
        fitted = BYTES_FOR_A_TERM * matrix.pipeline.terms * cells
        return int(values * field.dtype.itemsize) + fitted + label_bytes(field.samples, field.space)


def label_bytes(samples: Samples, space: Space) -> int:
    """What coordinates, bounds and areas take while they are saved."""
    total = BYTES_FOR_A_LINE * (samples.size + space.size)
    for axes in (samples, *space.grids):
        for label in (*axes.coords.values(), *axes.extras.values()):
            total += label.size * (
                BYTES_FOR_AN_OBJECT if label.dtype == object else label.dtype.itemsize
            )
    return total


EOFS = Footprint(series=3, patterns=2)
"""The result, and the copies that the file's library takes."""
WAVES = Footprint(series=18, patterns=10)
"""Complex combinations of modes, which are saved with their amplitudes and phases."""
