"""The result of a regression on PCs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.labels import Labelled, Samples, Space
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Result, Run
from gpupca.results.cells import cells_at
from gpupca.results.eof import EofResult
from gpupca.results.projection import How
from gpupca.results.rendering import Layer, Rendering
from gpupca.results.times import Shift

MAPS = {
    "intercept": "prediction when the predictor has no anomaly",
    "local_skill": "share of the variance predicted out of sample",
    "local_correlation": "correlation of the out-of-sample predictions with the target",
}


@dataclass(frozen=True, eq=False, repr=False)
class RegressionResult(Result):
    """target ≈ offset + PCs @ slopes, in the target's units and after its steps."""

    kind = "pc_regression"

    pca: EofResult
    """Of the predictor. It has one mode even if the regression uses none."""
    target: Space
    slopes: np.ndarray
    """The modes of `pca` x the target's cells."""
    maps: np.ndarray
    """The rows of MAPS x the target's cells."""
    modes: int
    """How many PCs the model uses."""
    skill: float
    """1 - the squared error out of sample over that of the target's climatology."""
    curve: np.ndarray
    shift: Shift
    facts: dict[str, Any]
    verified: Samples
    held_out: np.ndarray
    """For an index, 2 x `verified`: the target and its predictions out of sample."""

    @property
    def space(self) -> Space:
        return self.pca.space

    @property
    def coefficients(self) -> Labelled:
        """For an index, the map whose sum over cells with the predictor's anomalies, in their own
        units, is the prediction less `intercept`. For a field, `pc_coefficients`."""
        return self.coefficients_at() if self.target.size == 1 else self.pc_coefficients

    @property
    def pc_coefficients(self) -> Labelled:
        """On the target's grid, its change for one standard deviation of each PC."""
        values = (self.slopes * np.sqrt(self.pca.variances)[:, None])[: self.modes]
        name = "target per standard deviation of the PC"
        return self.target.label_modes(values, "pc_coefficients", data_units=True, long_name=name)

    @property
    def intercept(self) -> Labelled:
        """The prediction when the predictor has no anomaly."""
        return self._map("intercept")

    @property
    def local_skill(self) -> Labelled:
        """At each cell of the target, the share of its variance that is predicted out of sample."""
        return self._map("local_skill")

    @property
    def local_correlation(self) -> Labelled:
        """At each cell, the correlation of the target with its predictions out of sample."""
        return self._map("local_correlation")

    @property
    def skill_by_modes(self) -> xr.DataArray:
        """The cross-validated skill of each fixed count of modes, from 0."""
        return xr.DataArray(self.curve, {"modes": np.arange(len(self.curve))}, "modes", "skill")

    @property
    def hindcast(self) -> xr.DataArray:
        """For an index, its predictions by the fits that had not seen them."""
        if self.target.size > 1:
            raise InputError("the hindcast is kept for an index only; for a field see local_skill")
        samples = self.verified
        values = self.held_out[1].reshape(samples.shape)
        return xr.DataArray(values, samples.coords, samples.dims, "hindcast")

    def coefficients_at(self, **point: Any) -> Labelled:
        """On the predictor's grid, the coefficients of the target's cell at a point."""
        name = "target per unit of the predictor's anomaly"
        return self.space.label(self.coefficient_values(**point), "coefficients", long_name=name)

    def coefficient_values(self, **point: Any) -> np.ndarray:
        cells = cells_at(self.target, point) if point else np.arange(self.target.size)
        if len(cells) != 1 or np.isnan(self.slopes[0, cells[0]]):
            raise InputError("name one cell of the target that has data, as in lat=10, lon=80")
        return self.slopes[:, cells[0]] @ self.pca.patterns * self.pca.preparation.scale

    def predict(self, data: Any, **as_in_project: Any) -> Labelled:
        """The target from other predictor data, labelled with the times that it is valid for."""
        return self.prediction(data, **as_in_project).labelled()

    def prediction(self, data: Any, **as_in_project: Any) -> Rendering:
        """What `predict` computes; its `save` streams to a file."""
        found, scores = self.pca.projection(data, How(**as_in_project))

        def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
            return [scores[rows] @ self.slopes + self.maps[0]]

        samples = self.shift.of_samples(found.field.samples)
        return Rendering(samples, self.target, [Layer("", self.slopes.dtype)], compute)

    def summary(self) -> dict[str, Any]:
        found = {"modes": self.modes, "skill": self.skill}
        if self.target.size == 1:
            found["correlation"] = float(self.maps[2, 0])
        curve = {"skill_with_that_many": self.curve[1:].tolist()}
        how = self.run.summary()
        return {"predictor": how.pop("input"), **self.facts, **how, **found, **curve}

    def write(self, writer: Writer) -> None:
        self.run.write(writer)
        self.pca.write(writer.nested("predictor_"))
        writer.space("target", self.target)
        writer.samples("verified", self.verified)
        writer.value("model", [self.modes, self.skill, vars(self.shift), self.facts])
        name = "target per unit of the PC"
        writer.array("slopes", self.slopes, ["mode", self.target], long_name=name)
        for (name, description), values in zip(MAPS.items(), self.maps, strict=True):
            writer.array(name, values, [self.target], long_name=description)
        writer.array("skill", self.skill, [], long_name=MAPS["local_skill"])
        writer.array("skill_by_modes", self.curve, ["count"], long_name="skill with 0, 1... modes")
        if self.target.size == 1:
            writer.array("coefficients", self.coefficient_values(), [self.space])
            writer.array("observed", self.held_out[0], [self.verified])
            writer.array("hindcast", self.held_out[1], [self.verified])

    @classmethod
    def read(cls, reader: Reader) -> Self:
        target, verified = reader.space("target"), reader.samples("verified")
        modes, skill, shift, facts = reader.value("model")
        series = ("observed", "hindcast") if target.size == 1 else ()
        return cls(
            run=Run.read(reader),
            pca=EofResult.read(reader.nested("predictor_")),
            target=target,
            slopes=reader.array("slopes", ["mode", target]),
            maps=np.array([reader.array(name, [target]) for name in MAPS]),
            modes=modes,
            skill=skill,
            curve=reader.array("skill_by_modes", ["count"]),
            shift=Shift(**shift),
            facts=facts,
            verified=verified,
            held_out=np.array([reader.array(name, [verified]) for name in series]),
        )

    def _map(self, name: str) -> Labelled:
        values, in_units = self.maps[list(MAPS).index(name)], name == "intercept"
        return self.target.label(values, name, (), None, in_units, long_name=MAPS[name])
