"""The memory that work on modes takes outside the passes, until its outcome is saved.

An analysis tells `Matrix.foresee` of it, so that a job is refused before its first pass. Work on a
finished result asks `backend.budget`. tests/engine/test_peak_memory.py holds these figures against
the peaks of real processes.
"""

from typing import TYPE_CHECKING, NamedTuple

from gpupca.engine.matrix import Matrix
from gpupca.field.labels import Samples, Space

if TYPE_CHECKING:
    from gpupca.results.fitted import FittedModes

BYTES_FOR_A_LINE, BYTES_FOR_A_TERM = 64, 16
"""Labels, weights and masks of each sample and cell; and each number fitted for a cell."""
BYTES_FOR_AN_OBJECT = 300
"""Names, and dates in a model's calendar, are Python objects while they are saved."""


class Footprint(NamedTuple):
    """How many copies of the modes the work holds at the most, in the data's number type."""

    series: float
    patterns: float
    lags: int = 1
    """How many maps make one pattern."""

    def bytes(self, matrix: Matrix, modes: int) -> int:
        """For an analysis of that matrix."""
        field = matrix.field
        copies = self._values(modes, *field.shape) * field.dtype.itemsize
        fitted = BYTES_FOR_A_TERM * matrix.pipeline.terms * field.shape[1]
        return copies + fitted + label_bytes(field.samples, field.space)

    def beside(self, result: "FittedModes", modes: int) -> int:
        """For work on that many of a result's modes, beyond the result itself."""
        values = self._values(modes, result.samples.size, result.space.size)
        return values * result.patterns.itemsize + label_bytes(result.samples, result.space)

    def _values(self, modes: int, samples: int, cells: int) -> int:
        modes = min(modes, samples, cells * self.lags)
        return int(modes * (self.series * samples + self.patterns * cells * self.lags))


def label_bytes(samples: Samples, space: Space) -> int:
    """What coordinates, bounds and areas take while they are saved."""
    total = BYTES_FOR_A_LINE * (samples.size + space.size)
    for axes in (samples, *space.grids):
        for label in (*axes.coords.values(), *axes.extras.values()):
            total += label.size * (
                label.dtype.itemsize + BYTES_FOR_AN_OBJECT * label.dtype.hasobject
            )
    return total


EOFS = Footprint(series=3, patterns=2)
"""The result, and the copies that the file's library takes."""
WAVES = Footprint(series=18, patterns=10)
"""Complex combinations of modes, which are saved with their amplitudes and phases."""
MAPS = Footprint(series=1, patterns=8)
"""One kind of map for each mode, made in double precision."""
TESTED_MAPS = Footprint(series=12, patterns=10)
"""One map from all the modes, whose series are tested in double precision."""
SCORES = Footprint(series=8, patterns=2)
"""A projection, and its shares of the variance in double precision."""
RENDERED = Footprint(series=2, patterns=5)
"""The modes of a reconstruction, whose patterns are put in the data's units in double precision."""
