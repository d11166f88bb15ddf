"""The model."""

from typing import Any, Self

import numpy as np
import xarray as xr
import xeofs

from gpupca.analysis.plain.routes import leading_modes
from gpupca.analysis.request import Request
from gpupca.backend.cpu import adjoint, widened
from gpupca.compat.requests import EXACT_SIDE, seed_of, to_all_digits
from gpupca.compat.xeofs.preprocessing import InPlaceScaler, LabelsOnlyConverter, OnePassSanitizer
from gpupca.errors import InputError

SOLVERS = {"auto": "auto", "randomized": "auto", "full": "exact"}


class EOF(xeofs.single.EOF):
    """A stand-in for `xeofs.single.EOF`, with the same arguments and methods.

    xeofs' rotator takes it, and either class loads what the other saves. `solver_kwargs` is unused,
    and `fit` always computes, as the solver runs until it has converged.
    """

    def fit(self, X: Any, dim: Any, weights: Any = None) -> Self:
        # xeofs appends to the steps of an earlier fit, and goes on using those.
        self.preprocessor: Any = type(self.preprocessor)(**self.preprocessor.get_params())
        self.preprocessor.scaler.transformer_class = InPlaceScaler
        self.preprocessor.preconverter.transformer_class = LabelsOnlyConverter
        self.preprocessor.postconverter.transformer_class = LabelsOnlyConverter
        self.preprocessor.sanitizer.transformer_class = OnePassSanitizer
        return super().fit(X, dim, weights)

    def serialize(self) -> xr.DataTree:
        # xeofs' rotator renames an array of the model that it is given, which then cannot be saved.
        self.data.update({name: array.rename(name) for name, array in self.data.items()})
        return super().serialize()

    def _fit_algorithm(self, X: xr.DataArray) -> Self:
        sample, feature = self.sample_name, self.feature_name
        matrix = X.transpose(sample, feature).data
        if len(matrix) < 2:
            raise InputError("the data has fewer than two samples, and variance needs two")
        modes: Any = leading_modes(matrix, self._request(matrix), center=False)
        degrees, wide = len(matrix) - 1, widened(matrix.dtype)

        def labelled(values: np.ndarray, *dims: str) -> xr.DataArray:
            coords = {name: own for name, own in X.coords.variables.items() if own.dims == dims}
            numbers = np.arange(1, len(modes.singular) + 1)
            return xr.DataArray(values, {**coords, "mode": numbers}, (*dims, "mode"))

        # xeofs divides by the norms, so a mode without variance gets round-off, as it does there.
        round_off = np.finfo(modes.by_cell.dtype).eps * (modes.singular[0] or 1)
        norms = np.maximum(modes.singular, round_off)
        scores = modes.by_sample.T.astype(wide) * norms
        self.data.add(X, "input_data", allow_compute=False)
        self.data.add(labelled(adjoint(modes.by_cell).astype(wide), feature), "components")
        self.data.add(labelled(scores, sample), "scores")
        self.data.add(labelled(norms), "norms")
        self.data.add(labelled(modes.singular**2 / degrees), "explained_variance")
        self.data.add(xr.DataArray(modes.squares / degrees), "total_variance")
        self.data.set_attrs(self.attrs)
        return self

    def _request(self, matrix: Any) -> Request:
        given = self.get_params()
        if given["solver"] not in SOLVERS:
            raise InputError(f"solver must be one of {', '.join(SOLVERS)}, not {given['solver']!r}")
        modes = given["n_modes"]
        everything = isinstance(modes, float) and modes == 1
        request = Request.of(
            min(matrix.shape) if everything else modes,
            SOLVERS[given["solver"]],
            None,
            seed_of(given["random_state"]),
        )
        if given["solver"] == "full" or max(matrix.shape) <= EXACT_SIDE:
            return to_all_digits(request)
        return request
