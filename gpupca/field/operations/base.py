"""The kinds of operation, and what a pipeline may ask of each."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import widened
from gpupca.field.working import DeviceConstants, WorkingPanel

DENSE_GROUPS = 16
"""Up to this many groups, one matrix product sums them faster than gathering does."""

Fitted = dict[str, Array]
"""For each fitted operation, by name: terms x cells."""
Known = Callable[[str], Array | None]
"""An operation's coefficients for a panel's cells, if an earlier pass has found them."""


class Moments(NamedTuple):
    """Sums over some rows. Those of panels with other rows add up."""

    terms: np.ndarray
    """Which of the operation's terms the rows of `sums` and `counts` belong to."""
    sums: Array
    counts: Array
    """The same sums of ones: a single column if all cells agree."""

    @classmethod
    def of(cls, panel: WorkingPanel, terms: np.ndarray, sums: Array, counts: Array) -> "Moments":
        """From sums of the panel's `values`, which lack its offset."""
        sums = sums.astype(widened(sums.dtype))
        if panel.offset is not None:
            sums += counts * panel.offset
        return cls(terms, sums, counts)


@dataclass
class Progress:
    """What the operations fitted on one panel, and what they could only measure."""

    fitted: Fitted = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)
    finished: bool = True


class Operation(ABC):
    """Subclasses are frozen dataclasses, so that they can be sent and checkpointed."""

    @abstractmethod
    def run(self, panel: WorkingPanel, known: Known | None, progress: Progress) -> bool:
        """Whether it could be applied. With no `known`, the panel has whole series to fit on."""

    def look_ahead(self, panel: WorkingPanel, moments: dict[str, Moments]) -> None:  # noqa: B027
        """Do what is possible while an earlier regression waits for its coefficients."""

    @property
    def fitted(self) -> "FittedOperation | None":
        return None

    @property
    def regression(self) -> "Regression | None":
        return None

    @property
    def time_map(self) -> "TimeMap | None":
        return None

    def shared(self, panel: WorkingPanel, rows: int, what: str, make: Callable[[], Array]) -> Array:
        """What depends on the rows alone is made once for all panels that have all `rows`."""
        return panel.constants.shared((self, what) if len(panel.rows) == rows else None, make)


@dataclass(frozen=True, eq=False)
class FittedOperation(Operation):
    """Finds some numbers for each cell, from sums over its samples."""

    name: str

    @property
    def fitted(self) -> "FittedOperation":
        return self

    @property
    @abstractmethod
    def terms(self) -> int:
        """How many sums each cell has."""

    @abstractmethod
    def measure(self, panel: WorkingPanel) -> Moments: ...

    @abstractmethod
    def solve(self, sums: Array, counts: Array) -> Array:
        """The coefficients, from the moments of all rows."""

    def fit(self, panel: WorkingPanel) -> Array:
        """The coefficients, from a panel of whole series. Terms that it lacks get NaN."""
        terms, sums, counts = self.measure(panel)
        if len(terms) == self.terms:
            return self.solve(sums, counts)
        coefficients = panel.device.xp.full((self.terms, len(panel.cells)), np.nan, sums.dtype)
        coefficients[panel.device.put(terms)] = self.solve(sums, counts)
        return coefficients


class Regression(FittedOperation):
    """Removes each cell's least-squares fit to some functions of time."""

    @property
    def regression(self) -> "Regression":
        return self

    @abstractmethod
    def remove(self, panel: WorkingPanel, coefficients: Array) -> None:
        """Subtract the fit, and with it the panel's offset."""

    @abstractmethod
    def basis(self, rows: np.ndarray, terms: slice) -> np.ndarray:
        """rows x terms: the functions that the coefficients multiply."""

    @abstractmethod
    def level_and_swing(self, coefficients: Array) -> tuple[Array, Array]:
        """For each cell, the size of what is removed, and of its change over the record."""

    def run(self, panel: WorkingPanel, known: Known | None, progress: Progress) -> bool:
        if known is None:
            coefficients = progress.fitted[self.name] = self.fit(panel)
        elif (coefficients := known(self.name)) is None:
            return False
        self.remove(panel, coefficients)
        return True

    def look_ahead(self, panel: WorkingPanel, moments: dict[str, Moments]) -> None:
        moments[self.name] = self.measure(panel)


class TimeMap(Operation):
    """Replaces the rows by linear combinations of them, and treats the panel's offset likewise.

    Unless a subclass gives `destinations`, each panel holds whole series.
    """

    @property
    def time_map(self) -> "TimeMap":
        return self

    @property
    def destinations(self) -> np.ndarray | None:
        """For each row, the one new row that it becomes, or -1; None if it may enter any."""
        return None

    @property
    def together(self) -> np.ndarray | None:
        """Given with `destinations`: rows with one number, other than -1, must share a panel."""
        return self.destinations

    @abstractmethod
    def apply(self, panel: WorkingPanel) -> None:
        """End with `panel.replace_rows`, for the new rows whose sources the panel has."""

    @abstractmethod
    def sources(self, new_rows: np.ndarray) -> np.ndarray:
        """The rows, in order, that some new rows need. All rows will always do."""

    def run(self, panel: WorkingPanel, known: Known | None, progress: Progress) -> bool:
        self.apply(panel)
        return True

    def look_ahead(self, panel: WorkingPanel, moments: dict[str, Moments]) -> None:
        self.apply(panel)


class GroupSums:
    """Sums a panel's rows by label. Rows labelled -1 are left out."""

    def __init__(self, labels: np.ndarray, constants: DeviceConstants) -> None:
        put, rows = constants.device.put, np.flatnonzero(labels >= 0)
        lowest = labels[rows].min(initial=labels.max())
        sizes = np.bincount(labels[rows] - lowest)
        self.groups = np.flatnonzero(sizes) + lowest
        sizes = sizes[sizes > 0]
        self.sizes = put(sizes[:, None], np.float64)
        self.index = None
        if len(self.groups) <= DENSE_GROUPS:
            self.weights = put(labels == self.groups[:, None], constants.real)
            return
        used = np.arange(sizes.max()) < sizes[:, None]
        index = np.zeros(used.shape, np.intp)
        index[used] = rows[np.argsort(labels[rows], kind="stable")]
        self.index, self.weights = put(index), put(used[:, None, :], constants.real)

    def __call__(self, values: Array) -> Array:
        if self.index is None:
            return self.weights @ values
        return (self.weights @ values[self.index])[:, 0]

    def counts(self, observed: Array | None) -> Array:
        if observed is None:
            return self.sizes
        return self(observed.astype(self.weights.dtype)).astype(np.float64)
