"""The result of rotating some EOFs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.backend.cpu import adjoint
from gpupca.field.labels import Labelled, label_modes, mode_coordinate
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Run
from gpupca.results.eof import EofResult
from gpupca.results.maps import ModeMaps
from gpupca.results.projection import How, projected
from gpupca.results.reports import write_numbers
from gpupca.results.scores import Scores


@dataclass(frozen=True, eq=False, repr=False)
class RotatedResult(ModeMaps):
    """scores @ patterns is the same field as that of the modes that were rotated.

    Patterns have unit length, and are not orthogonal. PCs are uncorrelated except after promax,
    whose variance fractions therefore do not add up to their joint share.
    """

    kind = "rotated"

    unrotated: EofResult
    rotation: np.ndarray
    """T, in: rotated loadings = loadings @ T, where loadings are the EOFs times √λ."""
    method: str

    @classmethod
    def of(cls, run: Run, fit: EofResult, rotation: np.ndarray, method: str) -> Self:
        mixture = np.sqrt(fit.variances)[:, None] * rotation
        lengths = np.linalg.norm(mixture, axis=0)
        mixture = mixture / lengths
        patterns = mixture.T.astype(fit.patterns.dtype) @ fit.patterns
        scores = (fit.scores @ np.linalg.inv(mixture).T).astype(fit.scores.dtype)
        shared = (run, fit.space, fit.samples, fit.preparation)
        return cls(*shared, patterns, scores, lengths**2, fit.total, fit, rotation, method)

    @property
    def eofs(self) -> Labelled:
        """The rotated patterns, of unit length in the weighted space."""
        return self.space.label_modes(
            self.patterns, "eofs", long_name="rotated EOFs of unit length"
        )

    @property
    def pcs(self) -> xr.DataArray:
        """The series of the rotated patterns."""
        return self.samples.label(self.scores, "pcs", long_name="rotated principal components")

    @property
    def explained_variance(self) -> xr.DataArray:
        """The variance of each rotated PC."""
        return label_modes(self.variances, "explained_variance", long_name="variance of each PC")

    @property
    def rotation_matrix(self) -> xr.DataArray:
        return self._square(self.rotation, "rotation_matrix", "unrotated_mode")

    @property
    def pc_correlation(self) -> xr.DataArray:
        """The correlations among the rotated PCs."""
        return self._square(self.score_correlations(), "pc_correlation", "other_mode")

    def score_correlations(self) -> np.ndarray:
        return np.linalg.inv(adjoint(self.rotation) @ self.rotation).T

    def turned(self, turns: np.ndarray) -> Self:
        return self.of(self.run, self.unrotated, self.rotation * turns, self.method)

    def projection(self, data: Any, how: How, regress: bool = False) -> tuple[Scores, np.ndarray]:
        fit = self.unrotated
        mixture = np.linalg.inv(self.rotation).T * np.sqrt(self.variances / fit.variances[:, None])

        def rotated(scores: np.ndarray) -> np.ndarray:
            return (scores @ mixture).astype(scores.dtype)

        found = projected(fit, data, how, fit.patterns, fit.gap_model, rotated if regress else None)
        return found, rotated(found.values)

    def summary(self) -> dict[str, Any]:
        return {
            **self.run.summary(),
            "method": self.method,
            "modes": self.modes,
            "joint_variance_fraction": float(self.unrotated.variances.sum() / self.total),
            "explained_variance": self.variances.tolist(),
            "variance_fraction": (self.variances / self.total).tolist(),
        }

    def write(self, writer: Writer) -> None:
        self.run.write(writer)
        writer.value("method", self.method)
        writer.attrs["rotation"] = self.method
        self.unrotated.write(writer.nested("unrotated_"))
        name = "rotated EOFs of unit length in the weighted space"
        writer.array("eofs", self.patterns, ["mode", self.space], long_name=name)
        writer.array("pcs", self.scores, [self.samples, "mode"], **self.pcs.attrs)
        write_numbers(writer, self.explained_variance, self.variance_fraction, self.total_variance)
        writer.array("rotation_matrix", self.rotation, ["unrotated_mode", "mode"])

    @classmethod
    def read(cls, reader: Reader) -> Self:
        fit = EofResult.read(reader.nested("unrotated_"))
        rotation = reader.array("rotation_matrix", ["unrotated_mode", "mode"])
        return cls.of(Run.read(reader), fit, rotation, str(reader.value("method")))

    def _square(self, values: np.ndarray, name: str, rows: str) -> xr.DataArray:
        numbers = mode_coordinate(self.modes)
        return xr.DataArray(values, {rows: numbers["mode"].values, **numbers}, (rows, "mode"), name)
