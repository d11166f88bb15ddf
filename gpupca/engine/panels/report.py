"""What a surveying pass measures."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpupca.backend import CPU
from gpupca.engine.merge import Outputs

PREFIX = "report"


@dataclass
class Report:
    """A panel fills it with a sweep's outputs, and after the pass it holds their totals.

    Counts are of observed values. One that is the same for all cells has a single column.
    """

    input_sample_counts: Any = None
    input_cell_counts: Any = None
    """Both before the steps, which may hide gaps. Panels of samples give the second."""
    input_cells: Any = None
    """How many cells hold data, from panels of cells."""
    input_squares: Any = None
    """Roughly, the sum of squares that enters a map of the times."""
    sums: dict[str, Any] = field(default_factory=dict)
    counts: dict[str, Any] = field(default_factory=dict)
    """The moments of each operation that panels of samples wait for: terms x cells."""
    fitted: dict[str, Any] = field(default_factory=dict)
    """The coefficients that panels of cells have fitted: cells x terms."""
    sample_counts: Any = None
    cell_counts: Any = None
    """Both after the steps. Panels of cells give the second."""
    lost: Any = None
    """Observed values that the steps could not use."""

    def outputs(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self).items():
            if isinstance(value, dict):
                yield from ((f"{PREFIX}/{name}/{key}", own) for key, own in value.items())
            elif value is not None:
                yield f"{PREFIX}/{name}", value

    @classmethod
    def take_from(cls, outputs: Outputs) -> "Report":
        """Remove a pass's report from its outputs, and bring it to the host."""
        report = cls()
        for path in [path for path in outputs if path.startswith(PREFIX)]:
            _, name, *key = path.split("/", 2)
            total = CPU.get(outputs.pop(path))
            if key:
                getattr(report, name)[key[0]] = total
            else:
                setattr(report, name, total)
        return report
