"""Three of xeofs' preprocessing steps with fewer copies, and with means in double precision.

As xeofs has them they take longer than its SVD, and ten times as long as this engine's. Their state
is the same, so a saved model loads as xeofs' own.
"""

from typing import Any, Self

import numpy as np
import xarray as xr
from xeofs.preprocessing.multi_index_converter import MultiIndexConverter
from xeofs.preprocessing.sanitizer import Sanitizer
from xeofs.preprocessing.scaler import Scaler

from gpupca.backend import CPU
from gpupca.backend.cpu import widened
from gpupca.sources.packing import float_type

LEAST_DEVIATION = np.finfo(np.float32).eps
"""xeofs divides by no less than this."""


class InPlaceScaler(Scaler):
    def fit(self, X: Any, sample_dims: Any, feature_dims: Any, weights: Any = None) -> Self:
        self._verify_input(X, "data")
        # xeofs is left to find the weights only.
        center, standardize = self.with_center, self.with_std
        self.with_center: bool = False
        self.with_std: bool = False
        super().fit(X, sample_dims, feature_dims, weights)
        self.with_center, self.with_std = center, standardize
        if center or standardize:
            mean = X.reduce(_mean, sample_dims)
            if standardize:
                squares = _elementwise(_squared_anomalies, X, mean)
                deviation = np.sqrt(squares.reduce(_mean, sample_dims))
                self.std_ = deviation.clip(min=LEAST_DEVIATION).compute()
            if center:
                self.mean_ = mean.compute()
        return self

    def transform(self, X: Any) -> Any:
        self._verify_input(X, "X")
        factor = self.weights_ * self.coslat_weights_ if self.with_coslat else self.weights_
        factor = factor / self.std_ if self.with_std else factor
        return _elementwise(_scaled, X, self.mean_ if self.with_center else 0.0, factor)


class LabelsOnlyConverter(MultiIndexConverter):
    """Its input is the scaler's own array, so the values need no further copy."""

    def transform(self, X: Any) -> Any:
        labels = super().transform(X.coords.to_dataset())
        return X.drop_vars(list(X.coords)).assign_coords(labels.coords)


class OnePassSanitizer(Sanitizer):
    def transform(self, X: xr.DataArray) -> xr.DataArray:
        dims = (self.sample_name, self.feature_name)
        if not (self.check_nans and isinstance(X.data, np.ndarray) and X.dims == dims):
            return super().transform(X)
        self._check_input_coords(X)
        valid = ~np.isnan(X.data)
        samples, features = valid.any(axis=1), valid.any(axis=0)
        complete = np.count_nonzero(valid) == samples.sum() * features.sum()
        if not (complete and np.array_equal(features, self.is_valid_feature)):
            return super().transform(X)
        values = X.data if samples.all() else X.data[samples]
        values = values if features.all() else values.compress(features, axis=1)
        kept = X.coords.to_dataset().isel(dict(zip(dims, (samples, features), strict=True)))
        return xr.DataArray(values, kept.coords, dims, X.name, X.attrs)


def _elementwise(function: Any, *operands: Any) -> Any:
    return xr.apply_ufunc(
        function,
        *operands,
        join="inner",
        dataset_join="inner",
        dask="parallelized",
        keep_attrs=True,
    )


def _mean(values: Any, axis: Any = None) -> Any:
    wide = widened(values.dtype)
    if isinstance(values, np.ndarray):
        with CPU.active():
            mean = values.mean(axis, dtype=wide)
        unknown = np.isnan(mean)
        # Skipping NaN takes a copy, which cells that are always missing do not need.
        if not unknown.any() or (unknown == np.isnan(np.fmax.reduce(values, axis))).all():
            return mean
    counts = (~np.isnan(values)).sum(axis)
    return np.nansum(values, axis, dtype=wide) / np.where(counts > 0, counts, np.nan)


def _scaled(values: np.ndarray, mean: Any, factor: Any) -> np.ndarray:
    """(values - mean) * factor, in the values' precision."""
    real = np.finfo(float_type(values.dtype)).dtype
    dtype = np.result_type(real, *(1j for v in (values, mean, factor) if np.iscomplexobj(v)))
    rough = np.asarray(mean, dtype)
    out = np.empty(np.broadcast_shapes(values.shape, rough.shape, np.shape(factor)), dtype)
    np.subtract(values, rough, out=out, dtype=dtype)
    if dtype != widened(dtype):
        out -= np.asarray(mean - rough, dtype)
    if np.any(factor != 1):
        out *= np.asarray(factor, dtype)
    return out


def _squared_anomalies(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return np.square(abs(_scaled(values, mean, 1)), dtype=float)
