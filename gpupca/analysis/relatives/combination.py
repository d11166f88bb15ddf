"""Modes that are linear combinations of orthonormal ones, and the results that consist of such."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from gpupca import settings
from gpupca.backend import CPU, select_device
from gpupca.backend.budget import reserving
from gpupca.backend.cpu import widened
from gpupca.errors import InputError
from gpupca.field.labels import Labelled, Samples, Space, label_modes
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Result, Run
from gpupca.results.eof import EofResult
from gpupca.results.footprint import WAVES
from gpupca.results.given import given_scores
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.projecting import OwnSeries, Projecting
from gpupca.results.projection import How
from gpupca.results.rendering import Rendering, one_time_bytes
from gpupca.results.reports import summary_of, write_numbers
from gpupca.solvers.conventions import positive_turns
from gpupca.solvers.rotation import rotation_matrix

SPATIAL_AMPLITUDE = "amplitude in space"
SPATIAL_PHASE = {"long_name": "phase in space", "units": "radian"}


def rotation_of(loadings: np.ndarray, method: str, **options: Any) -> np.ndarray:
    """M such that M @ loadings (modes x cells) has a simple structure."""
    device = select_device(settings.current().device)
    return rotation_matrix(device, loadings.T, method, **options).T


def to_rotate(modes: Modes, strengths: np.ndarray, rotation: str | None) -> np.ndarray:
    """The positions of the modes that a user wants rotated."""
    if rotation:
        raise InputError(f"the result is rotated already ({rotation}); rotate the original one")
    chosen = mode_positions(modes, len(strengths))
    if len(chosen) < 2 or not strengths[chosen].all():
        raise InputError(
            f"a rotation needs two or more modes that are not zero; {len(chosen)} were chosen, and "
            f"the result has {np.count_nonzero(strengths)} such"
        )
    return chosen


@dataclass(frozen=True, eq=False)
class Combination(Projecting):
    """One field's modes. Its prepared data ≈ series @ patterns."""

    basis: EofResult
    filters: np.ndarray
    """basis modes x modes: series = basis.scores @ filters."""
    loadings: np.ndarray
    """modes x basis modes: patterns = loadings @ basis.patterns."""

    @classmethod
    def of(cls, basis: EofResult) -> Self:
        return cls(basis, np.eye(basis.modes), np.eye(basis.modes))

    @classmethod
    def filtered(cls, basis: EofResult, filters: np.ndarray) -> Self:
        """The modes whose series are `basis.scores @ filters`, for square filters."""
        return cls(basis, filters, np.linalg.inv(filters))

    def __len__(self) -> int:
        return len(self.loadings)

    def __getitem__(self, modes: np.ndarray) -> Self:
        return replace(self, filters=self.filters[:, modes], loadings=self.loadings[modes])

    @cached_property
    def series(self) -> np.ndarray:
        return self.combined(self.basis.scores)

    @cached_property
    def patterns(self) -> np.ndarray:
        patterns = self._narrowed(self.loadings) @ self.basis.patterns
        patterns.flags.writeable = False
        return patterns

    @property
    def lengths(self) -> np.ndarray:
        """Of the patterns."""
        return np.linalg.norm(self.loadings, axis=1)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of the series."""
        series = self.series[~np.isnan(self.series[:, 0])]
        return (abs(series.astype(widened(series.dtype))) ** 2).sum(axis=0) / (len(series) - 1)

    def joint_share(self) -> float:
        """Of the field's variance, that which the modes explain together. They may be oblique."""
        parts = self.filters @ self.loadings
        return float(self.basis.variances @ (abs(parts) ** 2).sum(axis=1) / self.basis.total)

    def combined(self, scores: np.ndarray) -> np.ndarray:
        series = self._narrowed(scores @ self.filters)
        series.flags.writeable = False
        return series

    def mixed(self, mixing: np.ndarray) -> Self:
        """The same data, with the patterns `mixing @ patterns`."""
        filters = self.filters @ np.linalg.inv(mixing)
        return replace(self, filters=filters, loadings=mixing @ self.loadings)

    def scaled(self, factors: np.ndarray) -> Self:
        """The same data, with each pattern multiplied by a factor."""
        loadings = self.loadings * factors[:, None]
        return replace(self, filters=self.filters / factors, loadings=loadings)

    def ranked_by(self, measure: np.ndarray) -> Self:
        """Turned to the eigenvectors of a symmetric measure of the series, the largest first.

        Series that are uncorrelated and have unit variance stay so.
        """
        ascending = np.linalg.eigh(measure).eigenvectors
        turned = self.mixed(ascending[:, ::-1].T)
        return turned.scaled(turned.positive_turns())

    def positive_turns(self) -> np.ndarray:
        """The factors that make each pattern's largest loading positive."""
        turns = positive_turns(CPU, np.nan_to_num(self.patterns))
        return turns / abs(turns.astype(widened(turns.dtype)))

    def label_patterns(self, name: str, long_name: str) -> Labelled:
        return self.basis.space.label_modes(self.patterns, name, long_name=long_name)

    def label_in_data_units(self, name: str) -> Labelled:
        deviations = np.sqrt(self.variances)[:, None]
        maps = self._narrowed(self.basis.preparation.in_data_units(self.patterns) * deviations)
        description = "patterns for one standard deviation of their series"
        return self.basis.space.label_modes(maps, name, data_units=True, long_name=description)

    def label_series(self, name: str, long_name: str) -> xr.DataArray:
        return self.basis.samples.label(self.series, name, long_name=long_name)

    def own_series(self) -> OwnSeries:
        return OwnSeries(self.basis.samples, self.series, self.variances, self.basis.preparation)

    def series_of(self, data: Any, how: How) -> tuple[Samples, np.ndarray]:
        found, scores = self.basis.projection(data, how)
        return found.field.samples, self.combined(scores)

    def projected(self, data: Any, how: How) -> xr.DataArray:
        samples, series = self.series_of(data, how)
        return samples.label(series, "series")

    def rendering(self, modes: Modes, pcs: Any, anomalies: bool) -> Rendering:
        """The real part of some modes' sum, in the data's units."""
        basis = self.basis
        size = WAVES.beside(basis, len(self)) + one_time_bytes(basis.samples, basis.space)
        with reserving(size, "the reconstruction"):
            samples: Samples | None = None
            if pcs is None:
                chosen = mode_positions(modes, len(self))
                series = self.series[:, chosen]
            else:
                samples, series, chosen = given_scores(pcs, modes, len(self), basis.samples)
            patterns = self.patterns[chosen]
            if patterns.dtype.kind == "c":
                series = np.hstack([series.real, -series.imag])
                patterns = np.vstack([patterns.real, patterns.imag])
            return basis.undone(series, patterns, samples, anomalies)

    def write(self, writer: Writer, patterns: tuple[str, str], series: tuple[str, str]) -> None:
        """`patterns` and `series` are each a name and a long name."""
        space, samples = self.basis.space, self.basis.samples
        writer.samples("samples", samples, with_clock=False)
        writer.space("space", space)
        writer.array(patterns[0], self.patterns, ["mode", space], long_name=patterns[1])
        writer.array(series[0], self.series, [samples, "mode"], long_name=series[1])
        inner = writer.nested("basis_")
        self.basis.write(inner)
        term = f"{inner.prefix}term"
        inner.array("filters", self.filters, [term, "mode"], long_name="basis pcs to series")
        inner.array("loadings", self.loadings, ["mode", term], long_name="basis eofs to patterns")

    @classmethod
    def read(cls, reader: Reader) -> Self:
        inner = reader.nested("basis_")
        small = (inner.array(name, ["row", "column"]) for name in ("filters", "loadings"))
        return cls(EofResult.read(inner), *small)

    def _narrowed(self, values: np.ndarray) -> np.ndarray:
        """In the basis' precision."""
        kind = np.complex64 if values.dtype.kind == "c" else np.float32
        return values.astype(np.result_type(kind, self.basis.patterns.real.dtype))


@dataclass(frozen=True, eq=False, repr=False)
class DeclaredResult(Result):
    """A result that is saved, read, summarised and drawn from what its subclass names here."""

    SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The subclass' own fields, in their order. They hold what JSON can, such as a cutoff."""
    NUMBERS: ClassVar[tuple[str, ...]] = ()
    """Its properties that give one number for each mode, labelled by `label_modes`."""

    def write(self, writer: Writer) -> None:
        self.run.write(writer)
        for name in self.SETTINGS:
            writer.value(name, getattr(self, name))

    def _write_numbers(self, writer: Writer) -> None:
        write_numbers(writer, *(getattr(self, name) for name in self.NUMBERS))

    def _declared(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in self.SETTINGS}
        return facts | {name: getattr(self, name).values for name in self.NUMBERS}


@dataclass(frozen=True, eq=False, repr=False)
class CombinedResult(DeclaredResult, Projecting):
    """The modes of one field. A subclass says what their patterns and series are called."""

    PATTERNS: ClassVar[tuple[str, str]]
    """Their name in a file, and their long name."""
    SERIES: ClassVar[tuple[str, str]]
    combination: Combination

    @property
    def modes(self) -> int:
        """How many modes there are."""
        return len(self.combination)

    @property
    def space(self) -> Space:
        return self.combination.basis.space

    @property
    def samples(self) -> Samples:
        return self.combination.basis.samples

    @property
    def patterns(self) -> Labelled:
        """In the weighted space."""
        return self.combination.label_patterns(*self.PATTERNS)

    @property
    def patterns_in_data_units(self) -> Labelled:
        """What one standard deviation of each mode's series adds to the field."""
        return self.combination.label_in_data_units("patterns_in_data_units")

    @property
    def series(self) -> xr.DataArray:
        """Each mode's series in time."""
        return self.combination.label_series(*self.SERIES)

    def own_series(self) -> OwnSeries:
        return self.combination.own_series()

    def projected(self, data: Any, how: How) -> xr.DataArray:
        samples, series = self.combination.series_of(data, how)
        return samples.label(series, self.SERIES[0], long_name=f"projected {self.SERIES[1]}")

    def reconstruct(
        self, modes: Modes = None, *, pcs: Any = None, anomalies: bool = False
    ) -> Labelled:
        """The field from some modes, in the data's own units, as for a result of `eof`."""
        return self.reconstruction(modes, pcs=pcs, anomalies=anomalies).in_kind(pcs)

    def reconstruction(
        self, modes: Modes = None, *, pcs: Any = None, anomalies: bool = False
    ) -> Rendering:
        """What `reconstruct` computes; its `save` streams to a file."""
        return self.combination.rendering(modes, pcs, anomalies)

    def summary(self) -> dict[str, Any]:
        return self._summary(**self._declared())

    def write(self, writer: Writer) -> None:
        super().write(writer)
        self.combination.write(writer, self.PATTERNS, self.SERIES)
        self._write_numbers(writer)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        return cls(Run.read(reader), Combination.read(reader), *map(reader.value, cls.SETTINGS))

    def _summary(self, **more: Any) -> dict[str, Any]:
        more |= {"modes": self.modes, "joint_variance_fraction": self.combination.joint_share()}
        return summary_of(self.run, self.samples.size, self.space.size, **more)


@dataclass(frozen=True, eq=False, repr=False)
class RankedResult(CombinedResult):
    """Uncorrelated series of unit variance, ranked by something other than variance."""

    @property
    def eofs(self) -> Labelled:
        """The `patterns`: the weighted field's covariances with the series."""
        return self.patterns

    @property
    def pcs(self) -> xr.DataArray:
        """Another name for `series`."""
        return self.series

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the whole field's variance."""
        shares = self.combination.lengths**2 / self.combination.basis.total
        return label_modes(shares, "variance_fraction", long_name="share of the total variance")


@dataclass(frozen=True, eq=False, repr=False)
class WaveResult(CombinedResult):
    """Complex modes. Crests travel towards lower spatial phase as the temporal phase rises."""

    @property
    def spatial_amplitude(self) -> Labelled:
        """The absolute value of each complex pattern."""
        amplitude = abs(self.combination.patterns)
        return self.space.label_modes(amplitude, "spatial_amplitude", long_name=SPATIAL_AMPLITUDE)

    @property
    def spatial_phase(self) -> Labelled:
        """The angle of each complex pattern, in radians."""
        phase = np.angle(self.combination.patterns)
        return self.space.label_modes(phase, "spatial_phase", **SPATIAL_PHASE)

    @property
    def temporal_amplitude(self) -> xr.DataArray:
        """The absolute value of each complex series."""
        amplitude = abs(self.combination.series)
        return self.samples.label(amplitude, "temporal_amplitude", long_name="amplitude in time")

    @property
    def temporal_phase(self) -> xr.DataArray:
        """The angle of each complex series, in radians."""
        attrs = {"long_name": "phase in time", "units": "radian"}
        return self.samples.label(np.angle(self.combination.series), "temporal_phase", **attrs)

    def write(self, writer: Writer) -> None:
        super().write(writer)
        patterns, maps = self.combination.patterns, ("mode", self.space)
        writer.array("spatial_amplitude", abs(patterns), maps, long_name=SPATIAL_AMPLITUDE)
        writer.array("spatial_phase", np.angle(patterns), maps, **SPATIAL_PHASE)
        for array in (self.temporal_amplitude, self.temporal_phase):
            values = array.values.reshape(-1, self.modes)
            writer.array(str(array.name), values, [self.samples, "mode"], **array.attrs)
