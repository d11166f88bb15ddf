"""A field with its gaps filled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gpupca.engine.planning.layout import chunk_lengths
from gpupca.engine.rows import read_times
from gpupca.field.field import Field
from gpupca.field.labels import Labelled
from gpupca.output import PathLike
from gpupca.results.base import Run
from gpupca.results.eof import EofResult
from gpupca.results.rendering import Layer, Rendering
from gpupca.results.text import as_text

MOST_TIMES = 32
"""In a block, unless the input's chunks have more. Larger blocks leave the cache."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A filled value's variance is its cell's `noise` + its sample's `doubts` @ `reach`."""

    noise: np.ndarray
    doubts: np.ndarray
    """samples x modes: the variance of each score."""
    reach: np.ndarray
    """modes x cells: the squared loadings."""

    def at(self, rows: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.noise[cells], np.einsum("ik,ki->i", self.doubts[rows], self.reach[:, cells])

    def scaled(self, factors: tuple[float, float]) -> "Uncertainty":
        return Uncertainty(self.noise * factors[0], self.doubts * factors[1], self.reach)


@dataclass(frozen=True, eq=False, repr=False)
class FillResult:
    """Arrays of an input on disk are computed when they are first asked for."""

    run: Run
    field: Field
    model: EofResult
    """The EOFs of the filled field, without any anomalies or detrending."""
    result: EofResult
    """The EOFs of the filled field, with all its steps."""
    weights: np.ndarray
    """samples x modes: the factors that go with the loadings of `model.gap_model`."""
    uncertainty: Uncertainty
    curve: np.ndarray
    validation_error: float
    """The root mean square error at held-out points, in the data's units."""
    calibration: dict[str, float]
    """The shares of held-out values that lay within one and two estimated errors."""

    @property
    def modes(self) -> int:
        return self.model.modes

    @cached_property
    def filled(self) -> Labelled:
        """The field. Masked cells, and samples without any data, stay NaN."""
        return self._rendering.labelled(0)

    @cached_property
    def flags(self) -> Labelled:
        """1 where a value was filled, and 0 elsewhere."""
        return self._rendering.labelled(1)

    @cached_property
    def errors(self) -> Labelled:
        """The estimated standard error of each filled value; NaN elsewhere."""
        return self._rendering.labelled(2)

    @property
    def validation_curve(self) -> xr.DataArray:
        """The error at held-out points, for each count of modes that was tried."""
        counts = {"modes": np.arange(1, len(self.curve) + 1)}
        return xr.DataArray(self.curve.copy(), counts, name="validation_error")

    def save(self, path: PathLike) -> None:
        """Stream the field, its flags and its errors to one NetCDF file."""
        history = f"{self.model.run.history}, gaps filled with {self.modes} modes"
        self._rendering.save(path, history, self.field.paths)

    def summary(self) -> dict[str, Any]:
        chosen = {"modes": self.modes, "validation_error": self.validation_error}
        curve = {"validation_curve": self.curve.tolist()}
        return self.run.summary() | chosen | self.calibration | curve

    def __repr__(self) -> str:
        return f"<gpupca filled field>\n{as_text(self.summary())}"

    @cached_property
    def _rendering(self) -> Rendering:
        field, result, doubt = self.field, self.model, self.uncertainty
        assert result.gap_model is not None
        model = result.rendered(self.weights, result.gap_model.loadings.astype(field.dtype))
        packings = (part.packing for source in field.sources for part in source.parts)
        # Unpacked values are kept exactly only in double precision.
        dtype = np.dtype(float) if any(p.scale != 1 or p.offset for p in packings) else field.dtype
        members, empty = field.samples.members, np.isnan(result.scores[:, 0])
        first = int(empty.argmin())
        has_estimates = ~np.isnan(model.compute(slice(first, first + 1), [0])[0])

        def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
            times = field.input_times[rows.start // members : rows.stop // members]
            values = read_times(field.sources, times, dtype)
            gaps = np.isnan(values)
            gaps &= has_estimates
            gaps[empty[rows]] = False
            arrays = {0: values, 1: gaps.view(np.int8)}
            if 0 in layers:
                np.copyto(values, model.compute(rows, [0])[0], where=gaps)
            if 2 in layers:
                weighted = np.sqrt(doubt.doubts[rows] @ doubt.reach + doubt.noise)
                arrays[2] = np.where(gaps, result.preparation.in_data_units(weighted), np.nan)
            return [arrays[layer] for layer in layers]

        flag = {"flag_values": np.array([0, 1], np.int8), "flag_meanings": "not_filled filled"}
        layers = [
            Layer("", dtype),
            Layer("_filled", np.dtype(np.int8), {"long_name": "filled value", **flag}, False),
            Layer("_error", field.dtype, {"long_name": "standard error of the filled value"}),
        ]
        deep = max(chunk_lengths(source)[source.time_dim] for source in field.sources)
        # Each block goes through all the loadings, so it should have about as many times as they.
        times = deep * max(1, min(self.modes, MOST_TIMES) // (members * deep))
        return Rendering(field.samples, field.space, layers, compute, times)
