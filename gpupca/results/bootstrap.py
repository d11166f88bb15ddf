"""The result of a bootstrap."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.field.labels import Labelled, Space, label_modes, mode_coordinate
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Result, Run

BOUNDS = {"bound": ["lower", "upper"]}


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapResult(Result):
    """Intervals for the leading eigenvalues and patterns."""

    kind = "bootstrap"

    space: Space
    patterns: np.ndarray
    errors: np.ndarray
    variances: np.ndarray
    replicates: np.ndarray
    """draws x modes: the eigenvalues of each resample."""
    likeness: np.ndarray
    """draws x modes: the congruence of each resample's pattern with the fitted one."""
    level: float
    block: int
    width: float
    """Half an interval, in standard errors."""

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The eigenvalues of the fit itself."""
        return label_modes(self.variances, "eigenvalues", long_name="variance of each mode")

    @property
    def eigenvalue_interval(self) -> xr.DataArray:
        """bound x mode. It is centred on the fit, since resampling spreads the eigenvalues."""
        relative = self.replicates.std(axis=0, ddof=1) / self.replicates.mean(axis=0)
        bounds = self.variances * np.exp(np.outer([-1, 1], self.width * relative))
        coords = BOUNDS | mode_coordinate(len(self.variances))
        return xr.DataArray(bounds, coords, ("bound", "mode"), "eigenvalue_interval")

    @property
    def eofs(self) -> Labelled:
        """The patterns of the fit itself."""
        return self.space.label_modes(self.patterns, "eofs", long_name="EOFs of unit length")

    @property
    def eof_error(self) -> Labelled:
        """The standard error of each loading."""
        return self.space.label_modes(self.errors, "eof_error", long_name="standard error")

    @property
    def eof_interval(self) -> Labelled:
        """The lower and upper bound of each loading, along the dimension `bound`."""
        half, coords = self.width * self.errors, BOUNDS | mode_coordinate(len(self.variances))
        bounds = np.array([self.patterns - half, self.patterns + half])
        return self.space.label(bounds, "eof_interval", ["bound", "mode"], coords)

    @property
    def congruence(self) -> xr.DataArray:
        """The congruence with the fitted pattern that `level` of the resamples reach."""
        return label_modes(np.quantile(self.likeness, 1 - self.level, axis=0), "congruence")

    def summary(self) -> dict[str, Any]:
        lower, upper = self.eigenvalue_interval.values.tolist()
        how = {"draws": len(self.replicates), "block": self.block, "level": self.level}
        table = {"eigenvalues": self.variances.tolist(), "lower": lower, "upper": upper}
        table["congruence"] = self.congruence.data.tolist()
        return {**self.run.summary(), **how, **table}

    def write(self, writer: Writer) -> None:
        self.run.write(writer)
        writer.space("space", self.space)
        writer.value("settings", [self.level, self.block, self.width])
        maps, half = ("mode", self.space), self.width * self.errors
        writer.array("eofs", self.patterns, maps, long_name="EOFs of unit length")
        writer.array("eof_error", self.errors, maps, long_name="standard error of the EOFs")
        writer.array("eigenvalues", self.variances, ["mode"], long_name="variance of each mode")
        bounds = zip(BOUNDS["bound"], (-1, 1), self.eigenvalue_interval.values, strict=True)
        for bound, sign, values in bounds:
            name = f"{bound} end of the {self.level:.4g} interval"
            writer.array(f"eigenvalue_{bound}", values, ["mode"], long_name=name)
            writer.array(f"eof_{bound}", self.patterns + sign * half, maps, long_name=name)
        writer.array("resampled_eigenvalues", self.replicates, ["draw", "mode"])
        writer.array("resampled_congruence", self.likeness, ["draw", "mode"])

    @classmethod
    def read(cls, reader: Reader) -> Self:
        space = reader.space("space")
        return cls(
            Run.read(reader),
            space,
            reader.array("eofs", ["mode", space]),
            reader.array("eof_error", ["mode", space]),
            reader.array("eigenvalues", ["mode"]),
            reader.array("resampled_eigenvalues", ["draw", "mode"]),
            reader.array("resampled_congruence", ["draw", "mode"]),
            *reader.value("settings"),
        )
