"""The result of an EOF analysis."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.labels import Labelled, label_modes
from gpupca.field.operations.fitted import VARIANCE
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Run
from gpupca.results.gap_errors import ModesWithGaps
from gpupca.results.modes import Modes, some_modes
from gpupca.results.projection import How, projected
from gpupca.results.reports import summary_of, write_numbers
from gpupca.results.scores import Scores


@dataclass(frozen=True, eq=False, repr=False)
class EofResult(ModesWithGaps):
    """What `eof` returns. The prepared, weighted data ≈ `pcs` @ `eofs`.

    Those two are xarray objects. `scores` and `patterns` are the same numbers without labels.
    """

    kind = "eof"

    @property
    def eofs(self) -> Labelled:
        """The patterns, of unit length in the weighted space, and NaN at masked cells."""
        return self.space.label_modes(self.patterns, "eofs", long_name="EOFs of unit length")

    @property
    def pcs(self) -> xr.DataArray:
        """The principal components: the prepared data's projection on each pattern."""
        return self.samples.label(self.scores, "pcs", long_name="principal components")

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The variance of each mode's PC."""
        return label_modes(self.variances, "eigenvalues", long_name="variance of each mode")

    @property
    def cell_variances(self) -> np.ndarray:
        """Each cell's variance in the weighted space; they add up to `total`."""
        return self.preparation.fitted[VARIANCE][0] * self.preparation.scale**2

    def truncated(self, modes: Modes) -> Self:
        """The same result with only some of its modes, numbered anew from 1."""
        chosen = np.sort(some_modes(modes, self.modes))
        kept = {"patterns": self.patterns[chosen], "variances": self.variances[chosen]}
        return replace(self, scores=self.scores[:, chosen], **kept, **self._gaps_of_modes(chosen))

    def turned(self, turns: np.ndarray) -> Self:
        turns = turns.astype(self.patterns.dtype)
        patterns, scores = self.patterns * turns[:, None], self.scores * turns.conj()
        return replace(self, patterns=patterns, scores=scores)

    def projection(self, data: Any, how: How, regress: bool = False) -> tuple[Scores, np.ndarray]:
        mixing = np.asarray if regress else None
        found = projected(self, data, how, self.patterns, self.gap_model, mixing)
        return found, found.values

    def summary(self) -> dict[str, Any]:
        fractions = self.variances / self.total
        return summary_of(
            self.run,
            self.samples.size,
            self.space.size,
            modes=self.modes,
            compression_ratio=self.compression.ratio,
            total_variance=self.total,
            eigenvalues=self.variances,
            variance_fraction=fractions,
            cumulative_fraction=np.cumsum(fractions),
            **self._gap_summary(),
        )

    def write(self, writer: Writer) -> None:
        self.run.write(writer)
        writer.samples("samples", self.samples)
        writer.space("space", self.space)
        unit = "EOFs of unit length in the weighted space"
        writer.array("eofs", self.patterns, ["mode", self.space], long_name=unit)
        writer.array("pcs", self.scores, [self.samples, "mode"], long_name="principal components")
        write_numbers(writer, self.eigenvalues, self.variance_fraction, self.total_variance)
        writer.preparation(self.preparation, self.space)
        self._write_gaps(writer)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        space, samples = reader.space("space"), reader.samples("samples")
        return cls(
            run=Run.read(reader),
            space=space,
            samples=samples,
            preparation=reader.preparation(space),
            patterns=reader.array("eofs", ["mode", space]),
            scores=reader.array("pcs", [samples, "mode"]),
            variances=reader.array("eigenvalues", ["mode"]),
            total=float(reader.array("total_variance", [])),
            **cls._read_gaps(reader, space, samples),
        )


def require_eof(result: Any, purpose: str) -> EofResult:
    """`result`, if it is one of `eof`."""
    if isinstance(result, EofResult):
        return result
    kind = getattr(result, "kind", None)
    if not isinstance(kind, str):
        raise InputError(f"{purpose} takes what eof or load returns, not {type(result).__name__}")
    raise InputError(
        f"{purpose} does not apply to a result of the kind {kind!r}: use the result of eof"
        + (" that was rotated" if kind == "rotated" else "")
    )
