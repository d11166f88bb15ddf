"""What a result knows of its field's gaps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.field.labels import Samples, Space, label_modes
from gpupca.results.archive import Reader, Writer
from gpupca.results.gap_model import GapModel
from gpupca.results.maps import ModeMaps

MOST_EIGENVALUE_ERROR = 0.25
"""Beyond this relative error, an eigenvalue's 95% interval spans more than a factor of three."""
MOST_PATTERN_ERROR = 0.25
"""Beyond this squared error, a pattern is expected to be over 30 degrees from the true one."""


@dataclass(frozen=True, eq=False)
class GapErrors:
    """Standard errors: how far the gaps may have moved the modes from the complete field's."""

    eigenvalues: np.ndarray
    pcs: np.ndarray
    """samples x modes."""
    patterns: np.ndarray
    """The expected length of each unit pattern's error."""
    cell_cover: np.ndarray
    sample_cover: np.ndarray
    """The share of each cell's values that was observed, and of each sample's."""
    open_share: np.ndarray
    """The share of the total variance that neither observed nor filled values hold."""

    def of_modes(self, chosen: np.ndarray | slice) -> "GapErrors":
        eigenvalues, patterns = self.eigenvalues[chosen], self.patterns[chosen]
        return replace(self, eigenvalues=eigenvalues, pcs=self.pcs[:, chosen], patterns=patterns)

    def write(self, writer: Writer, space: Space, samples: Samples) -> None:
        for member, (name, dims, meaning) in _saved(space, samples).items():
            writer.array(name, getattr(self, member), dims, long_name=meaning)

    @classmethod
    def read(cls, reader: Reader, space: Space, samples: Samples) -> "GapErrors | None":
        if not reader.has("array eigenvalue_errors"):
            return None
        saved = _saved(space, samples).items()
        return cls(**{member: reader.array(name, dims) for member, (name, dims, _) in saved})


def _saved(space: Space, samples: Samples) -> dict[str, tuple[str, list[Any], str]]:
    return {
        "eigenvalues": ("eigenvalue_errors", ["mode"], "standard error that the gaps cause"),
        "pcs": ("pc_errors", [samples, "mode"], "standard error that the gaps cause"),
        "patterns": ("gap_pattern_errors", ["mode"], "length of the error that the gaps cause"),
        "open_share": ("gap_open_share", [], "share of the variance that the gaps leave open"),
        "cell_cover": ("gap_cell_cover", [space], "share of the samples that were observed"),
        "sample_cover": ("gap_sample_cover", [samples], "share of the cells that were observed"),
    }


@dataclass(frozen=True, eq=False, repr=False)
class ModesWithGaps(ModeMaps):
    """The members of `EofResult` that matter where the field had gaps."""

    gap_model: GapModel | None = None
    gap_errors: GapErrors | None = None

    @property
    def eigenvalue_errors(self) -> xr.DataArray:
        """The standard error of each eigenvalue, against the complete field's; 0 without gaps."""
        errors = (
            self.gap_errors.eigenvalues if self.gap_errors else self._without_errors((self.modes,))
        )
        return label_modes(errors, "eigenvalue_errors", long_name="standard error from the gaps")

    @property
    def pc_errors(self) -> xr.DataArray:
        """The standard error of each value of the PCs, against the complete field's."""
        errors = self.gap_errors.pcs if self.gap_errors else self._without_errors(self.scores.shape)
        return self.samples.label(errors, "pc_errors", long_name="standard error from the gaps")

    @property
    def undetermined(self) -> xr.DataArray:
        """Whether the gaps leave each mode's variance or pattern too uncertain to interpret."""
        marks = np.zeros(self.modes, bool)
        if self.gap_errors:
            marks |= self.gap_errors.eigenvalues > MOST_EIGENVALUE_ERROR * self.variances
            marks |= self.gap_errors.patterns**2 > MOST_PATTERN_ERROR
        return label_modes(marks, "undetermined", long_name="left undetermined by the gaps")

    def _without_errors(self, shape: tuple[int, ...]) -> np.ndarray:
        """A file of version 0.2 with gaps does not know its errors."""
        return np.full(shape, np.nan if self.gap_model else 0.0)

    def _gaps_of_modes(self, chosen: np.ndarray) -> dict[str, Any]:
        """The fields that change when only the `chosen` modes are kept."""
        return {"gap_errors": self.gap_errors and self.gap_errors.of_modes(chosen)}

    def _gap_summary(self) -> dict[str, Any]:
        if not self.gap_errors:
            return {}
        summary: dict[str, Any] = {"gap_error": self.gap_errors.eigenvalues}
        if numbers := (np.flatnonzero(self.undetermined) + 1).tolist():
            summary["undetermined_modes"] = numbers
        return summary

    def _write_gaps(self, writer: Writer) -> None:
        if self.gap_model:
            self.gap_model.write(writer, self.space)
        if self.gap_errors:
            self.gap_errors.write(writer, self.space, self.samples)

    @staticmethod
    def _read_gaps(reader: Reader, space: Space, samples: Samples) -> dict[str, Any]:
        errors = GapErrors.read(reader, space, samples)
        return {"gap_model": GapModel.read(reader, space), "gap_errors": errors}
