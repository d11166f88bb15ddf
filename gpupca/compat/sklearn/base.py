"""What the estimators share: checks of their input, and the way to scores and back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gpupca.analysis.plain.inputs import home_of, is_field, is_on_disk, opened
from gpupca.analysis.plain.modes import Modes
from gpupca.analysis.plain.scores import scores_of
from gpupca.analysis.request import LEAST_TOLERANCE, Request
from gpupca.backend import CPU, Array, gpu_holding
from gpupca.backend.dlpack import borrowed
from gpupca.compat.requests import seed_of, to_all_digits
from gpupca.compat.sklearn.lazy import by_rows
from gpupca.errors import InputError
from gpupca.solvers.problem import DEFAULT_TOLERANCE
from gpupca.sources.packing import float_type
from gpupca.sources.reader import is_lazy
from gpupca.sources.sparse import SparseRows, sparse_rows

SOLVERS = {
    "auto": "auto",
    "arpack": "auto",
    "randomized": "auto",
    "full": "exact",
    "covariance_eigh": "exact",
    "exact": "exact",
    "als": "als",
}
"""scikit-learn's iterative solvers trade accuracy for time, so they stand for the fastest here."""
OF_ALL_DIGITS = ("arpack", "full", "covariance_eigh")
# The solvers find gaps and infinities in their first pass, which saves one for looking.
AS_FLOATS: dict[str, Any] = {"dtype": [np.float64, np.float32], "ensure_all_finite": False}


class Decomposer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    components_: np.ndarray
    tol: float
    random_state: Any
    _mean: np.ndarray | None = None
    """In double precision, where `mean_` has the type of the data."""
    _gap_model: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _request(self, modes: int | float, parameter: str) -> Request:
        """`parameter` is the one that names the solver."""
        solver, tol = getattr(self, parameter), self.tol
        if not isinstance(solver, str) or solver not in SOLVERS:
            raise InputError(f"{parameter} must be one of {', '.join(SOLVERS)}, not {solver!r}")
        if not (isinstance(tol, Real) and tol >= 0):
            raise InputError(f"tol must be a number that is not negative, not {tol!r}")
        tighter = max(tol, LEAST_TOLERANCE) if 0 < tol < DEFAULT_TOLERANCE else None
        request = Request.of(modes, SOLVERS[solver], tighter, seed_of(self.random_state))
        return to_all_digits(request) if solver in OF_ALL_DIGITS else request

    def _matrix(self, X: Any, reset: bool, least_samples: int = 1) -> Any:
        """X as floats in memory or, if it is on a GPU or is read on demand, as it is."""
        X = _on_demand(opened(X))
        if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf":
            X = np.ma.filled(X.astype(np.float32 if X.dtype == np.float32 else float), np.nan)
        with as_input_error():
            if not _stays_in_place(X):
                return validate_data(
                    self,
                    X,
                    reset=reset,
                    accept_sparse=("csr", "csc"),
                    ensure_min_samples=least_samples,
                    **AS_FLOATS,
                )
            if len(X.shape) != 2 or X.dtype.kind not in "biuf":
                raise ValueError(f"X must be a real 2-D matrix, not {X.dtype} of shape {X.shape}")
            if np.isnan(X.shape).any():
                raise ValueError("the shape of X is unknown: call compute_chunk_sizes() first")
            if X.shape[0] < least_samples:
                raise ValueError(f"X has {X.shape[0]} sample(s), and {least_samples} are needed")
            return validate_data(self, X, reset=reset, skip_check_array=True)

    def _keep(self, modes: Modes, count: int) -> None:
        self.components_ = np.array(CPU.get(modes.by_cell[:count]), order="C")
        self.singular_values_ = modes.singular[:count].astype(self.components_.dtype)
        self._mean, self._gap_model = modes.mean, modes.gap_model

    def _exact_mean(self) -> np.ndarray:
        """Users build and change models through their public attributes, which therefore count."""
        public, exact = getattr(self, "mean_", None), self._mean
        if public is None:
            return np.zeros(self.components_.shape[1]) if exact is None else exact
        if exact is not None and np.array_equal(exact.astype(public.dtype), public, equal_nan=True):
            return exact
        return public

    def _training_scores(self, modes: Modes, matrix: Any) -> np.ndarray:
        if modes.by_sample is None:
            return self._scores(matrix)
        scores = CPU.get(modes.by_sample[: len(self.components_)]).T * self.singular_values_
        if modes.rows is not None:
            scores[~modes.rows] = np.nan
        return scores

    def _scores(self, matrix: Any) -> np.ndarray:
        if not len(self.components_):
            return np.empty((matrix.shape[0], 0), self.components_.dtype)
        return scores_of(matrix, self._exact_mean(), self.components_, self._gap_model)

    def _whitened(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _transformed(self, X: Any) -> Array:
        matrix = self._new_matrix(X)
        if is_lazy(X):
            dtype = np.result_type(float_type(X.dtype), self.components_.dtype)
            # A copy, since the model may be fitted again before the answer is computed.
            return by_rows(copy(self)._of_chunk, X, len(self.components_), dtype)
        return placed(self._whitened(self._scores(matrix)), X)

    def _of_chunk(self, chunk: Any) -> Array:
        return placed(self._whitened(self._scores(chunk)), chunk)

    def _lazily_expanded(self, X: Any) -> Any:
        check_is_fitted(self)
        self._given_scores(np.zeros((1, *X.shape[1:])))
        dtype = np.result_type(float_type(X.dtype), self.components_.dtype)
        return by_rows(copy(self).inverse_transform, X, self.components_.shape[1], dtype)

    def _new_matrix(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._matrix(X, reset=False)

    def _given_scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = borrowed(X)
        with as_input_error():
            scores = check_array(
                X if gpu_holding(X) is None else CPU.get(X), ensure_min_features=0, **AS_FLOATS
            )
        if scores.shape[1] != len(self.components_):
            raise InputError(
                f"X has {scores.shape[1]} columns, and the model {len(self.components_)} components"
            )
        return scores

    def _expanded(self, scores: np.ndarray, like: Any) -> Array:
        """scores @ components + mean, computed where `like` is."""
        with (home := home_of(like)).active():
            values = home.put(scores) @ home.put(self.components_)
            values += home.put(self._exact_mean(), values.dtype)
        return values


def placed(values: np.ndarray, like: Any) -> Array:
    """CuPy in gives CuPy out."""
    if (home := home_of(like)) is CPU:
        return values
    with home.active():
        return home.put(values)


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def _on_demand(X: Any) -> Any:
    """A path as a field, and a sparse matrix that is not SciPy's as its blocks."""
    if isinstance(X, str | os.PathLike):
        from gpupca.analysis.plain.planned import matrix_field

        return matrix_field(X)
    if type(X) is np.memmap:
        return np.asarray(X)
    if isinstance(X, np.ndarray) or issparse(X):
        return X
    return sparse_rows(X) or X


def _stays_in_place(X: Any) -> bool:
    in_file = is_on_disk(X) or is_field(X) or isinstance(X, SparseRows)
    return in_file or is_lazy(X) or gpu_holding(X) is not None
