"""The ways to present modes, which plain and rotated results share."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from gpupca.backend.budget import require_memory
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.labels import Labelled, label_modes
from gpupca.field.operations.fitted import VARIANCE
from gpupca.results import cells, significance
from gpupca.results.evaluation import Evaluation, pattern_correlations
from gpupca.results.fitted import FittedModes
from gpupca.results.footprint import EOFS, MAPS
from gpupca.results.modes import Modes, numbered, some_modes
from gpupca.results.projecting import OwnSeries, Projecting
from gpupca.results.projection import How
from gpupca.results.quantities import weighted_units
from gpupca.results.regressed import against_index, against_pcs
from gpupca.results.scores import Scores
from gpupca.results.significance import TestedMap, check_times
from gpupca.sources.units import product

SCALINGS = {
    "unit": "of unit length",
    "sqrt": "of length sqrt(eigenvalue)",
    "inverse": "of length 1/sqrt(eigenvalue)",
    "max": "with a largest loading of 1",
}


class Scaled(NamedTuple):
    eofs: Labelled
    pcs: xr.DataArray


class Compression(NamedTuple):
    """How many numbers the field and its modes take, masked cells and the mean aside."""

    original: int
    stored: int

    @property
    def ratio(self) -> float:
        return self.original / self.stored


@dataclass(frozen=True, eq=False, repr=False)
class ModeMaps(FittedModes, Projecting):
    """A result whose prepared data ≈ scores @ patterns, with patterns of unit length."""

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the whole field's variance."""
        name = "share of the total variance"
        return label_modes(self.variances / self.total, "variance_fraction", long_name=name)

    @property
    def total_variance(self) -> xr.DataArray:
        """The variance of the whole weighted field, summed over its cells."""
        attrs = {"long_name": "total variance of the weighted field"}
        return xr.DataArray(self.total, name="total_variance", attrs=attrs)

    def turned(self, turns: np.ndarray) -> Self:
        """The result with each pattern multiplied by a sign or phase, and its PC to match."""
        raise NotImplementedError

    def projection(self, data: Any, how: How, regress: bool = False) -> tuple[Scores, np.ndarray]:
        """What was found of `data`, and its PCs. `regress` adds its slopes on them."""
        raise NotImplementedError

    def own_series(self) -> OwnSeries:
        return OwnSeries(self.samples, self.scores, self.variances, self.preparation)

    def projected(self, data: Any, how: How) -> xr.DataArray:
        """The attribute `variance_fraction` holds each mode's share of that data's variance."""
        return self._labelled_pcs(*self.projection(data, how))

    def evaluate(
        self,
        data: Any,
        modes: Modes = None,
        *,
        steps: str = "own",
        regrid: bool = False,
        check: bool = True,
    ) -> Evaluation:
        """A model's variance fraction, pattern correlation and amplitude for each of these modes.

        The arguments are those of `project`, but by default the model's own climatology is removed.
        """
        chosen = some_modes(modes, self.modes)
        if self.patterns.dtype.kind == "c":
            raise InputError("evaluate needs real patterns, and these are complex")
        found, scores = self.projection(data, How(steps, regrid, check), regress=True)
        check_times(int(found.filled.sum()))
        assert found.slopes is not None
        pcs = self._labelled_pcs(found, scores).isel(mode=chosen)
        deviations = np.nanstd(scores[:, chosen], axis=0, ddof=1, dtype=float)
        maps = found.slopes[chosen] * deviations[:, None]
        observed = self.regression_values(chosen) * self.preparation.scale
        weights = self.preparation.weights()
        numbers = {
            "variance_fraction": pcs.attrs.pop("variance_fraction")[chosen],
            "pattern_correlation": pattern_correlations(maps, observed, weights, self.space),
            "amplitude_ratio": deviations / np.sqrt(self.variances[chosen]),
        }
        table = xr.Dataset(
            {
                name: ("mode", own, {"long_name": name.replace("_", " "), "units": "1"})
                for name, own in numbers.items()
            },
            numbered(chosen),
        )
        in_units = self._regression_maps(self.in_data_units(maps), chosen)
        return Evaluation(found.field.label, pcs, in_units, table, found.field.paths)

    def score_correlations(self) -> np.ndarray:
        return np.eye(len(self.variances))

    @property
    def compression(self) -> Compression:
        """How many numbers the modes take, beside those of the field."""
        samples = int(np.isfinite(self.scores[:, 0]).sum())
        count = int(self.preparation.cells.sum())
        return Compression(samples * count, (count + samples + 1) * len(self.variances))

    def scaled(self, scaling: str, modes: Modes = None, *, pcs: str = "projections") -> Scaled:
        """EOFs in the weighted space, and PCs to match.

        Args:
            scaling: the EOFs' length: "unit", "sqrt" (√λ) or "inverse" (1/√λ); or "max", for a
                largest loading of 1.
            pcs: "projections" of the data on the scaled EOFs, with the variances λ, λ² and 1; or
                "amplitudes", with λ, 1 and λ², whose product with the EOFs gives the data back.
        """
        if scaling not in SCALINGS:
            raise InputError(f"scaling must be one of {', '.join(SCALINGS)}, not {scaling!r}")
        if pcs not in ("projections", "amplitudes"):
            raise InputError(f"pcs must be 'projections' or 'amplitudes', not {pcs!r}")
        chosen = some_modes(modes, self.modes)
        require_memory(EOFS.beside(self, len(chosen)), "scaling these modes")
        patterns, variances = self.patterns[chosen], self.variances[chosen]
        divides = scaling == "inverse" or (scaling, pcs) == ("sqrt", "amplitudes")
        if divides and not variances.all():
            raise InputError(
                f"mode {chosen[variances.argmin()] + 1} has no variance to divide by: "
                f"ask for the first {np.count_nonzero(self.variances)} modes only"
            )
        if scaling == "max":
            factors = 1 / np.nanmax(abs(patterns), axis=1)
        else:
            factors = variances ** {"unit": 0, "sqrt": 0.5, "inverse": -0.5}[scaling]
        factors = factors.astype(patterns.real.dtype)
        scores = self.scores[:, chosen] * (factors if pcs == "projections" else 1 / factors)
        name, units = f"EOFs {SCALINGS[scaling]}", weighted_units(self.space, self.run.steps)
        power = {"sqrt": 1, "inverse": -1}.get(scaling, 0)
        of_series = product([(units, 1), (units, power if pcs == "projections" else -power)])
        series = self.samples.label(scores, "pcs", long_name=f"{pcs} of {name}", units=of_series)
        attrs = {"long_name": name, "units": product([(units, power)])}
        return Scaled(
            self._label(patterns * factors[:, None], chosen, "eofs", **attrs),
            series.assign_coords(numbered(chosen)),
        )

    def regression_maps(
        self,
        modes: Modes = None,
        data: Any = None,
        *,
        significance: bool = False,
        draws: int = 1000,
        seed: int = 0,
    ) -> Labelled:
        """The anomaly, in the data's units, that goes with one standard deviation of each PC.

        Args:
            modes: a count or a list; by default all.
            data: any other field, with the steps that it should have. It is paired with the PCs by
                date, and only the times in common count.
            significance: test `data` against `draws` copies of each PC with random phases. The
                maps are then the `.values` of what is returned, beside their `.p_value`.
        """
        chosen = some_modes(modes, self.modes)
        if data is None and not significance:
            return self._regression_maps(self.regression_values(chosen), chosen)
        maps = against_pcs(self, data, modes, significance, draws, seed)["regression"]
        return maps if significance else maps.values

    def correlation_maps(
        self,
        modes: Modes = None,
        data: Any = None,
        *,
        significance: bool = False,
        draws: int = 1000,
        seed: int = 0,
    ) -> Labelled:
        """As `regression_maps`, each cell's correlation with each PC; NaN for constant cells."""
        chosen, name = some_modes(modes, self.modes), "correlation with PC"
        if data is None and not significance:
            values = self.correlation_values(chosen)
            return self._label(values, chosen, "correlation", long_name=name)
        maps = against_pcs(self, data, modes, significance, draws, seed)["correlation"]
        return maps if significance else maps.values

    def local_variance(self, modes: Modes = None) -> Labelled:
        """The share of each cell's variance that some modes explain together."""
        values = self.local_variance_values(some_modes(modes, self.modes))
        return self.space.label(values, "local_variance", long_name="share of variance explained")

    def trend_map(self, modes: Modes = None, *, draws: int = 1000, seed: int = 0) -> TestedMap:
        """The linear trend per year of the field that some modes stand for, against red noise."""
        return significance.trend_map(self, some_modes(modes, self.modes), draws, seed)

    def correlation_with(
        self,
        index: Any,
        modes: Any = None,
        *,
        data: Any = None,
        filtered: bool = False,
        draws: int = 1000,
        seed: int = 0,
    ) -> TestedMap:
        """The field's correlation with an index, tested against copies with random phases.

        Without `data` this is the covariance that the modes hold, over each cell's full variance.

        Args:
            index: a DataArray, a pandas Series, a Field, a NetCDF or CSV file, or plain numbers.
                It is paired with the samples by date.
            modes: a count or a list; by default all.
            data: for the exact correlation, the raw data of the fit, or any Field with steps. It
                may also stand in the place of `modes`.
            filtered: give the correlation of the modes' reconstruction, which is far higher than
                the field's where they explain little.
        """
        kind = "filtered" if filtered else "correlation"
        return self._against(index, kind, modes, data, draws, seed)

    def regression_on(
        self, index: Any, modes: Any = None, *, data: Any = None, draws: int = 1000, seed: int = 0
    ) -> TestedMap:
        """As `correlation_with`, in the data's units per standard deviation of the index."""
        return self._against(index, "regression", modes, data, draws, seed)

    def anchored(self, to: Any = None, /, modes: Modes = None, sign: int = 1, **point: Any) -> Self:
        """The result with signs chosen so that patterns are positive at a point, or like others.

        Args:
            to: a reference: one map for all modes, a map for each mode, or another result. It may
                have another domain or resolution. Or a point, as a dict.
            modes: those whose sign may change; by default all.
            sign: -1 makes them negative there, or opposite to the reference.
            point: coordinates, as in `lat=65, lon=-20`, and `variable` if there are several.
        """
        if type(to) is dict:
            to, point = None, {**to, **point}
        has_one_anchor = (to is not None) != bool(point)
        if not has_one_anchor or sign not in (1, -1):
            raise InputError("anchor either to a point or to a reference, with a sign of 1 or -1")
        chosen = some_modes(modes, self.modes)
        if point:
            agreement = self._at_point(point)[chosen]
        else:
            reference = self.weighted_like(to)
            if len(reference) > 1 or isinstance(to, ModeMaps):
                chosen = chosen[: len(reference)] if modes is None else chosen
                if chosen.max() >= len(reference):
                    raise InputError(f"the reference has only {len(reference)} modes")
                reference = reference[chosen]
            agreement = np.nansum(self.patterns[chosen] * reference.conj(), axis=1)
        if not agreement.any():
            where = (
                "the cell at that point is masked or constant" if point else "it is 0 or missing"
            )
            raise InputError(f"the anchor fixes no sign: {where}; choose another")
        turns = np.ones(len(self.variances), agreement.dtype)
        turns[chosen] = np.where(agreement == 0, 1, sign * np.sign(agreement).conj())
        return self.turned(turns)

    def weighted_like(self, reference: Any) -> np.ndarray:
        """Maps in the data's units, or another result's, in this one's weighted space."""
        if isinstance(reference, ModeMaps):
            maps = reference.in_data_units(reference.patterns)
            maps = cells.moved(maps, cells.matching_cells(self.space, reference.space))
        else:
            maps = cells.patterns_on(self.space, reference)
        return maps * self.preparation.scale

    def regression_values(self, chosen: np.ndarray) -> np.ndarray:
        """modes x cells, for modes given by position."""
        mixture = self.score_correlations()[chosen] * np.sqrt(self.variances)
        used = np.flatnonzero(mixture.any(axis=0) | np.isin(np.arange(len(mixture.T)), chosen))
        require_memory(MAPS.beside(self, len(used)), "making these maps")
        return self.in_data_units(mixture[:, used] @ self.patterns[used])

    def correlation_values(self, chosen: np.ndarray) -> np.ndarray:
        variances = self.preparation.fitted[VARIANCE][0]
        values = self.regression_values(chosen) * np.where(variances > 0, variances, np.nan) ** -0.5
        return values if values.dtype.kind == "c" else values.clip(-1, 1)

    def local_variance_values(self, chosen: np.ndarray) -> np.ndarray:
        values = self.correlation_values(chosen)
        inverse = np.linalg.inv(self.score_correlations()[np.ix_(chosen, chosen)])
        return (values.conj() * (inverse @ values)).real.sum(axis=0).clip(0, 1)

    def _labelled_pcs(self, found: Scores, scores: np.ndarray) -> xr.DataArray:
        shares = found.shares(scores, self.preparation.cells, self.preparation.center)
        attrs = {"long_name": "projected principal components", "variance_fraction": shares}
        return found.field.samples.label(scores, "pcs", **attrs)

    def _regression_maps(self, values: np.ndarray, chosen: np.ndarray) -> Labelled:
        name = "anomaly per standard deviation of PC"
        return self._label(values, chosen, "regression", data_units=True, long_name=name)

    def _against(
        self, index: Any, kind: str, modes: Any, data: Any, draws: int, seed: int
    ) -> TestedMap:
        if data is None and _is_data(modes):
            modes, data = None, modes
        if data is None:
            chosen = some_modes(modes, self.modes)
            return significance.index_map(self, index, kind, chosen, draws, seed)
        if modes is not None or kind == "filtered":
            raise InputError("with data the map is exact, so it takes neither modes nor filtered")
        return against_index(self, data, index, draws, seed)[kind]

    def _at_point(self, point: Mapping[str, Any]) -> np.ndarray:
        return np.nansum(self.patterns[:, cells.cells_at(self.space, point)], axis=1)

    def _label(self, values: np.ndarray, chosen: np.ndarray, name: str, **attrs: Any) -> Labelled:
        values = values.astype(self.patterns.dtype, copy=False)
        return self.space.label(values, name, ["mode"], numbered(chosen), **attrs)


def _is_data(modes: Any) -> bool:
    return (
        isinstance(modes, Field | xr.Dataset | str | os.PathLike) or getattr(modes, "ndim", 0) > 1
    )
