"""What the analyses of two fields share: their common times, and a result with two sides."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import xarray as xr

from gpupca.analysis.relatives.bases import leading_pcs_of_both
from gpupca.analysis.relatives.checks import empty_times, real_field
from gpupca.analysis.relatives.combination import Combination, DeclaredResult
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.labels import Labelled, label_modes
from gpupca.field.preparation import open_like
from gpupca.field.steps import Keep
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Run
from gpupca.results.eof import EofResult
from gpupca.results.modes import Modes
from gpupca.results.rendering import Rendering
from gpupca.results.reports import summary_of, write_numbers
from gpupca.results.times import Shift, paired_times, pairing
from gpupca.settings import whole_number

SIDES = ("left", "right")
DEFAULT_MODES = 5
MOST_DEFAULT_PCS = 20
SAMPLES_FOR_A_PC = 10
"""With so many, the PCs of two unrelated fields correlate by about 0.6 at most."""
Fit = TypeVar("Fit")


class EmptySamples(Exception):
    """Some samples turned out to hold no data. The argument marks those that do."""


def require_filled(filled: np.ndarray) -> None:
    """Have `on_shared_times` try again without the samples that are empty."""
    if not filled.all():
        raise EmptySamples(filled)


def on_shared_times(
    left: Any, right: Any, lag: int, method: str, fit: Callable[[list[Field]], Fit]
) -> tuple[Fit, Shift, dict[str, int]]:
    """`fit` of both fields at the times where both hold data; and how many were left out."""
    if isinstance(lag, bool) or not isinstance(lag, Integral):
        raise InputError(f"lag must be a whole number of time steps, not {lag!r}")
    fields = [real_field(left, method), real_field(right, method)]
    ours, theirs = (field.samples for field in fields)
    with pairing(fields[0].label, fields[1].label):
        if ours.members != theirs.members:
            raise InputError(f"they have {ours.members} and {theirs.members} members")
        *positions, shift = paired_times(ours, theirs, int(lag))
    while True:
        if len(positions[0]) * ours.members < 3:
            raise InputError(
                f"{fields[0].label} and {fields[1].label} hold data together at "
                f"{len(positions[0])} times, and {method} needs three"
            )
        paired = list(map(_at_times, fields, positions))
        try:
            found = fit(paired)
            break
        except EmptySamples as error:
            empty = empty_times(paired[0].samples, error.args[0])
        positions = [np.delete(own, empty) for own in positions]
    unpaired = {
        f"{side}_unpaired_times": len(field.samples.clock) - len(positions[0])
        for side, field in zip(SIDES, fields, strict=True)
    }
    return found, shift, {name: count for name, count in unpaired.items() if count}


def _at_times(field: Field, positions: np.ndarray) -> Field:
    """Steps such as a climatology still see the whole record."""
    if np.array_equal(positions, np.arange(len(field.samples.clock))):
        return field
    if field.steps:
        return replace(field, steps=(*field.steps, Keep.of(positions)))
    return field.at_times(positions)


def joint_run(left: Run, right: Run, counts: dict[str, int]) -> Run:
    def both(name: str) -> str:
        return ", ".join(dict.fromkeys(getattr(run, name) for run in (left, right)))

    runs = dict(zip(SIDES, (left, right), strict=True))
    return replace(
        left,
        input=f"{left.input} and {right.input}",
        solver=both("solver"),
        weights=both("weights"),
        passes=left.passes + right.passes,
        reads=max(left.reads, right.reads),
        steps=tuple(f"{side}: {step}" for side, run in runs.items() for step in run.steps),
        counts={f"{s}_{k}": v for s, run in runs.items() for k, v in run.counts.items()} | counts,
        assumed={f"{s}_{k}": v for s, run in runs.items() for k, v in run.assumed.items()},
        paths=left.paths + right.paths,
    )


@dataclass(frozen=True)
class PairedPcs:
    left: EofResult
    right: EofResult
    modes: int
    """How many pairs of patterns to find."""
    run: Run
    shift: Shift


def default_pcs(samples: int, modes: int | None) -> int:
    """Few enough that they do not correlate by chance, unless more `modes` were asked for."""
    return max(min(MOST_DEFAULT_PCS, math.ceil(samples / SAMPLES_FOR_A_PC)), modes or 1)


def paired_pcs(
    left: Any,
    right: Any,
    modes: int | None,
    pca_modes: int | tuple[int, int] | None,
    lag: int,
    method: str,
    tol: float | None,
    seed: int,
    least_right_pcs: int = 1,
) -> PairedPcs:
    """The leading PCs of two fields, at the times that they share.

    `least_right_pcs` raises the right field's default count, where more do not flatter the fit.
    """
    modes = None if modes is None else whole_number("modes", modes)
    given = None if pca_modes is None else _checked_counts(pca_modes, modes)

    def fit(fields: list[Field]) -> list[EofResult]:
        default = default_pcs(fields[0].shape[0], modes)
        counts = given or (default, max(default, least_right_pcs))
        bases = []
        for basis in leading_pcs_of_both(fields, counts, tol, seed):
            require_filled(~np.isnan(basis.scores[:, 0]))
            bases.append(basis)
        return bases

    (first, second), shift, unpaired = on_shared_times(left, right, lag, method, fit)
    run = joint_run(first.run, second.run, unpaired)
    rank = min(first.modes, second.modes)
    if modes is not None and modes > rank:
        raise InputError(f"{run.input}: {modes} modes were asked for, and the ranks allow {rank}")
    return PairedPcs(first, second, modes or min(DEFAULT_MODES, rank), run, shift)


def _checked_counts(pca_modes: int | tuple[int, int], modes: int | None) -> tuple[int, int]:
    counts = pca_modes if isinstance(pca_modes, tuple | list) else (pca_modes, pca_modes)
    if len(counts) != 2:
        raise InputError(f"pca_modes must be one count or two, not {pca_modes!r}")
    left, right = (whole_number("pca_modes", count) for count in counts)
    if modes is not None and modes > (fewest := min(left, right)):
        raise InputError(f"{modes} modes were asked for, and pca_modes allows {fewest}")
    return left, right


@dataclass(frozen=True, eq=False, repr=False)
class PairedResult(DeclaredResult):
    """Each left pattern's largest loading is positive, and paired series covary positively."""

    PATTERNS: ClassVar[str]
    SERIES: ClassVar[str]
    left: Combination
    right: Combination
    lag: int
    shift: Shift
    """From a left time to the right one that goes with it."""

    @property
    def modes(self) -> int:
        """How many pairs of modes there are."""
        return len(self.left)

    @property
    def left_patterns(self) -> Labelled:
        """The first field's patterns, in its weighted space."""
        return self.left.label_patterns("left_patterns", self.PATTERNS)

    @property
    def right_patterns(self) -> Labelled:
        """The second field's patterns, in its weighted space."""
        return self.right.label_patterns("right_patterns", self.PATTERNS)

    @property
    def left_patterns_in_data_units(self) -> Labelled:
        """The first field's patterns, with its weights and scales undone."""
        return self.left.label_in_data_units("left_patterns_in_data_units")

    @property
    def right_patterns_in_data_units(self) -> Labelled:
        """The second field's patterns, with its weights and scales undone."""
        return self.right.label_in_data_units("right_patterns_in_data_units")

    @property
    def left_series(self) -> xr.DataArray:
        """The first field's series."""
        return self.left.label_series("left_series", self.SERIES)

    @property
    def right_series(self) -> xr.DataArray:
        """The second field's series."""
        return self.right.label_series("right_series", self.SERIES)

    @property
    def correlations(self) -> xr.DataArray:
        """Of each mode's two series."""
        left, right = (
            own.series / np.sqrt(np.where(own.variances > 0, own.variances, np.inf))
            for own in (self.left, self.right)
        )
        values = ((left * right).sum(axis=0) / (len(left) - 1)).clip(-1, 1)
        return label_modes(values, "correlations", long_name="correlation of the two series")

    def project(self, data: Any, side: str | None = None, **as_for_eof: Any) -> xr.DataArray:
        """The series of other data on the "left" or the "right" patterns.

        By default that is the left, unless the data has the right variable's name and not the left.
        `steps`, `regrid` and `check` are as for a result of `eof`.
        """
        side = side or self._side_for(data)
        series = self._side(side).project(data, **as_for_eof).rename(f"{side}_series")
        return series.assign_attrs(long_name=f"projected {self.SERIES}")

    def index(
        self, data: Any = None, modes: Modes = None, side: str | None = None, **as_for_eof: Any
    ) -> xr.DataArray:
        """One side's series, or the projections of `data`, over the fit's standard deviations."""
        return self._side(side or self._side_for(data)).index(data, modes, **as_for_eof)

    def reconstruct(
        self, modes: Modes = None, side: str = "left", *, pcs: Any = None, anomalies: bool = False
    ) -> Labelled:
        """One field from some modes, in its own units, as for a result of `eof`."""
        return self.reconstruction(modes, side, pcs=pcs, anomalies=anomalies).in_kind(pcs)

    def reconstruction(
        self, modes: Modes = None, side: str = "left", *, pcs: Any = None, anomalies: bool = False
    ) -> Rendering:
        """What `reconstruct` computes; its `save` streams to a file."""
        return self._side(side).rendering(modes, pcs, anomalies)

    def summary(self) -> dict[str, Any]:
        return self._summary(**self._declared(), correlations=self.correlations.values)

    def write(self, writer: Writer) -> None:
        super().write(writer)
        writer.value("lag", self.lag)
        writer.value("shift", asdict(self.shift))
        write_numbers(writer, self.correlations)
        for side in SIDES:
            names = ("patterns", self.PATTERNS), ("series", self.SERIES)
            self._side(side).write(writer.nested(f"{side}_"), *names)
        self._write_numbers(writer)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        return cls(*cls._read_sides(reader), *map(reader.value, cls.SETTINGS))

    @staticmethod
    def _read_sides(reader: Reader) -> tuple[Run, Combination, Combination, int, Shift]:
        left, right = (Combination.read(reader.nested(f"{side}_")) for side in SIDES)
        return Run.read(reader), left, right, reader.value("lag"), Shift(**reader.value("shift"))

    def _summary(self, **more: Any) -> dict[str, Any]:
        left, right = self.left.basis, self.right.basis
        pair = " with ".join(own.samples.clock.describe(0) for own in (left, right))
        cells = left.space.size + right.space.size
        facts = {"lag": self.lag, "first_pair": pair, "modes": self.modes, **more}
        return summary_of(self.run, left.samples.size, cells, **facts)

    def _side_for(self, data: Any) -> str:
        if data is None:
            return "left"
        names = [source.name for source in open_like(data, self.left.basis.space).sources]
        left, right = ([g.name for g in c.basis.space.grids] for c in (self.left, self.right))
        return "right" if names == right != left else "left"

    def _side(self, side: str) -> Combination:
        if side not in SIDES:
            raise InputError(f"side must be 'left' or 'right', not {side!r}")
        return self.left if side == "left" else self.right
