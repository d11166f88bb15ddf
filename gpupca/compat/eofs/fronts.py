"""`Eof` and `MultivariateEof`, with the eofs library's names, arguments and scalings."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr

from gpupca.backend import CPU, Array
from gpupca.backend.cpu import adjoint
from gpupca.compat.eofs.solution import Solution
from gpupca.compat.eofs.variable import Variable
from gpupca.errors import InputError


class Analysis:
    """What is the same for one variable and for several. Maps come back as `_as_given` says."""

    def __init__(self, variables: list[Variable], ddof: float) -> None:
        lengths = [variable.samples for variable in variables]
        if len(set(lengths)) > 1:
            raise InputError(f"the data sets must have the same number of times, not {lengths}")
        if not isinstance(ddof, int | float | np.number) or not ddof < lengths[0]:
            raise InputError(f"ddof must be a number below the {lengths[0]} times, not {ddof!r}")
        self._variables, self._samples = variables, lengths[0]
        self._degrees = lengths[0] - ddof
        self._solution = Solution(_joined([variable.matrix for variable in variables]))
        matrix, ends = self._solution.matrix, np.cumsum([v.cells.sum() for v in variables])
        self._parts = [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]
        for variable, part in zip(variables, self._parts, strict=True):
            variable.matrix = matrix[:, part]
        self._real = np.finfo(matrix.dtype).dtype
        self.neofs: int = self._solution.size
        """How many modes there are."""

    def pcs(self, pcscaling: int = 0, npcs: int | None = None) -> Any:
        """Time x mode. Scaling 1 divides by the root of the eigenvalue, and 2 multiplies by it."""
        series = self._pcs(pcscaling, self._count(npcs))
        return self._series(series, self._variables[0].labels, "pcs")

    def eofs(self, eofscaling: int = 0, neofs: int | None = None) -> Any:
        """Patterns of unit length, or scaled as the `pcs` can be."""
        patterns = self._patterns(eofscaling, self._count(neofs))
        parts = [patterns[:, part] for part in self._parts]
        return self._mode_maps(parts, "empirical_orthogonal_functions")

    def eofsAsCorrelation(self, neofs: int | None = None) -> Any:
        """The correlation of each PC with the data at each cell."""
        series = self._pcs(0, self._count(neofs))
        series -= series.mean(axis=0)
        with CPU.active():
            series /= np.sqrt(CPU.column_squares(series))
            parts = [variable.correlations(series) for variable in self._variables]
        return self._mode_maps(parts, "correlation_between_pcs_and_{}")

    def eofsAsCovariance(self, neofs: int | None = None, pcscaling: int = 1) -> Any:
        """The covariance of each PC with the data, unweighted, at each cell."""
        series = self._pcs(pcscaling, self._count(neofs))
        series = (series - series.mean(axis=0)) / self._degrees
        parts = [variable.covariances(series) for variable in self._variables]
        return self._mode_maps(parts, "covariance_between_pcs_and_{}")

    def eigenvalues(self, neigs: int | None = None) -> Any:
        """Each mode's variance, largest first."""
        return self._by_mode(self._eigenvalues(neigs), "eigenvalues")

    def varianceFraction(self, neigs: int | None = None) -> Any:
        """Each mode's share of the whole field's variance."""
        return self._by_mode(self._eigenvalues(neigs) / self._total(), "variance_fractions")

    def totalAnomalyVariance(self) -> Any:
        """The sum of all eigenvalues, computed or not."""
        return self._real.type(self._solution.squares / self._degrees)

    def northTest(self, neigs: int | None = None, vfscaled: bool = False) -> Any:
        """The eigenvalues' sampling errors after North et al. (1982), for independent times."""
        errors = self._eigenvalues(neigs) * np.sqrt(2 / self._samples)
        return self._by_mode(errors / self._total() if vfscaled else errors, "typical_errors")

    def reconstructedField(self, neofs: int | Iterable[int]) -> Any:
        """The anomalies, unweighted, from so many leading modes or from those numbered from 1."""
        if isinstance(neofs, Iterable):
            numbers = list(neofs)
            if not all(isinstance(n, Integral) and 1 <= int(n) <= self.neofs for n in numbers):
                raise InputError(f"mode numbers run from 1 to {self.neofs}, not {numbers}")
            chosen, which = np.array(numbers, int) - 1, "EOFs_" + "_".join(map(str, numbers))
        else:
            chosen, which = np.arange(0 if neofs == 0 else self._count(neofs)), f"{neofs}_EOFs"
        count = int(chosen.max(initial=0)) + 1
        series, patterns = self._pcs(0, count)[:, chosen], self._patterns(0, count)[chosen]
        fields = []
        for variable, part in zip(self._variables, self._parts, strict=True):
            field: Any = variable.maps(variable.unweighted(series @ patterns[:, part]))
            if (labels := variable.labels) is not None:
                attrs = {"long_name": f"{labels.name}_reconstructed_with_{which}"}
                field = xr.DataArray(
                    field, _coords(labels, labels.dims), labels.dims, labels.name, attrs
                )
            fields.append(field)
        return self._as_given(fields)

    def getWeights(self) -> Any:
        """The weights on the grid, or None."""
        weights = [None if v.weights is None else v.weights.copy() for v in self._variables]
        return None if all(own is None for own in weights) else self._as_given(weights)

    def _as_given(self, by_variable: list[Any]) -> Any:
        return by_variable

    def _project(self, fields: Sequence[Any], count: Any, scaling: int, weighted: bool) -> Any:
        if len(fields) != len(self._variables):
            raise InputError(f"the EOFs are of {len(self._variables)} fields, not {len(fields)}")
        parts = [v.columns_of(f, weighted) for v, f in zip(self._variables, fields, strict=True)]
        if len({part.shape[:-1] for part in parts}) > 1:
            raise InputError("the fields must have the same number of times, or all have none")
        patterns = self._patterns(scaling, self._count(count))
        with CPU.active():
            series = np.asarray(_joined(parts) @ adjoint(patterns))
        if not np.isfinite(series).all():
            raise InputError("the field is missing or infinite at cells where the EOFs have values")
        field, labels = fields[0], self._variables[0].labels
        if labels is None or not isinstance(field, xr.DataArray):
            return series
        if series.ndim == 2 and set(labels.dims[1:]) <= set(field.dims):
            field = field.transpose(..., *labels.dims[1:])
        return self._series(series, field, "pseudo_pcs", long_name=f"{field.name}_pseudo_pcs")

    def _count(self, wanted: Any) -> int:
        """A negative count leaves out that many of the last modes."""
        counted = wanted is None or isinstance(wanted, Integral)
        if counted and (count := len(range(self.neofs)[:wanted])):
            return count
        raise InputError(f"the number of modes must be a whole number from 1, not {wanted!r}")

    def _eigenvalues(self, wanted: Any) -> np.ndarray:
        return self._solution.squared_singular(self._count(wanted)) / self._degrees

    def _total(self) -> float:
        return self._solution.squares / self._degrees or np.inf

    def _scale(self, scaling: Any, count: int) -> np.ndarray:
        """A mode without variance is not divided by round-off: it becomes 0."""
        if not isinstance(scaling, Real) or scaling not in (0, 1, 2):
            raise InputError(f"the scaling must be 0, 1 or 2, not {scaling!r}")
        roots = self._solution.modes(count).singular[:count] / np.sqrt(self._degrees)
        if scaling == 1:
            return 1 / np.where(roots > 0, roots, np.inf)
        return roots if scaling == 2 else np.ones(count)

    def _pcs(self, scaling: int, count: int) -> np.ndarray:
        scale = self._scale(scaling, count)
        modes: Any = self._solution.modes(count)
        return modes.by_sample[:count].T * (scale * modes.singular[:count]).astype(self._real)

    def _patterns(self, scaling: int, count: int) -> np.ndarray:
        scale = self._scale(scaling, count).astype(self._real)
        return self._solution.modes(count).by_cell[:count] * scale[:, None]

    def _by_mode(self, values: np.ndarray, name: str) -> Any:
        values = values.astype(self._real)
        if self._variables[0].labels is None:
            return values
        return xr.DataArray(values, _modes(len(values)), "mode", name, {"long_name": name})

    def _series(self, values: Array, labels: xr.DataArray | None, name: str, **attrs: str) -> Any:
        if labels is None:
            return values
        dims = labels.dims[: values.ndim - 1]
        coords = {**_coords(labels, dims), **_modes(values.shape[-1])}
        return xr.DataArray(values, coords, (*dims, "mode"), name, attrs)

    def _mode_maps(self, parts: list[np.ndarray], long_name: str) -> Any:
        fields = []
        for variable, part in zip(self._variables, parts, strict=True):
            maps: Any = variable.maps(part)
            if (labels := variable.labels) is not None:
                dims, attrs = labels.dims[1:], {"long_name": long_name.format(labels.name)}
                coords = {**_modes(len(part)), **_coords(labels, dims)}
                maps = xr.DataArray(maps, coords, ("mode", *dims), "eofs", attrs)
            fields.append(maps)
        return self._as_given(fields)


class Eof(Analysis):
    """A stand-in for `eofs.standard.Eof` and `eofs.xarray.Eof`. Modes are computed when asked for.

    Args:
        dataset: a NumPy, masked or Dask array, or a DataArray, with time first. Results are of the
            same kind. `array` is the name that `eofs.xarray` gives it.
        weights: multiply the data. They broadcast against it or, as a DataArray, align by name.
        center: remove the mean over time. Cells that are missing at any time are then left out.
        ddof: variances are divided by the number of times less this.

    Examples:
        >>> Eof(np.random.default_rng(0).normal(size=(20, 3, 4))).eofs(neofs=2).shape
        (2, 3, 4)
    """

    def __init__(
        self,
        dataset: Any = None,
        weights: Any = None,
        center: bool = True,
        ddof: float = 1,
        *,
        array: Any = None,
    ) -> None:
        super().__init__([Variable(array if dataset is None else dataset, weights, center)], ddof)

    def projectField(
        self,
        field: Any = None,
        neofs: int | None = None,
        eofscaling: int = 0,
        weighted: bool = True,
        *,
        array: Any = None,
    ) -> Any:
        """Pseudo-PCs of another field, or of one map. No mean is removed from it."""
        return self._project([array if field is None else field], neofs, eofscaling, weighted)

    def _as_given(self, by_variable: list[Any]) -> Any:
        return by_variable[0]


class MultivariateEof(Analysis):
    """A stand-in for `eofs.multivariate.standard.MultivariateEof`. Maps come back as lists.

    Args:
        datasets: arrays as `Eof` takes them, with the same times. They are not rescaled.
        weights: None, or an array or None for each.
    """

    def __init__(
        self,
        datasets: Sequence[Any],
        weights: Sequence[Any] | None = None,
        center: bool = True,
        ddof: float = 1,
    ) -> None:
        if not isinstance(datasets, Iterable) or not (datasets := list(datasets)):
            raise InputError("datasets must be a list of one or more arrays")
        weights = [None] * len(datasets) if weights is None else weights
        if not isinstance(weights, Iterable) or len(weights := list(weights)) != len(datasets):
            raise InputError(
                f"weights must list an array or None for all {len(datasets)} data sets"
            )
        pairs = zip(datasets, weights, strict=True)
        super().__init__([Variable(dataset, own, center) for dataset, own in pairs], ddof)

    def projectField(
        self,
        fields: Sequence[Any],
        neofs: int | None = None,
        eofscaling: int = 0,
        weighted: bool = True,
    ) -> Any:
        """Pseudo-PCs of one other field for each data set. No mean is removed from them."""
        return self._project(list(fields), neofs, eofscaling, weighted)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _modes(count: int) -> dict[Any, Any]:
    return {"mode": ("mode", np.arange(count), {"long_name": "eof_mode_number"})}


def _coords(labels: xr.DataArray, dims: Sequence[Any]) -> dict[Any, Any]:
    """The coordinates that lie along these dimensions."""
    return {
        name: coordinate
        for name, coordinate in labels.coords.variables.items()
        if coordinate.dims and set(coordinate.dims) <= set(dims)
    }
