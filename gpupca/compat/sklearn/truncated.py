"""Truncated SVD as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from gpupca.analysis.plain.routes import leading_modes
from gpupca.analysis.plain.scores import total_variance
from gpupca.backend import Array
from gpupca.compat.sklearn.base import Decomposer, placed
from gpupca.settings import whole_number
from gpupca.sources.reader import is_lazy

SQUARED_ROUND_OFF = 1e-24
"""Of the mean square. Constant data has no more variance, and no share can be taken of that."""


class TruncatedSVD(Decomposer):
    """A stand-in for `sklearn.decomposition.TruncatedSVD`: PCA without centring.

    X may be sparse, a path, a Dask, Zarr, h5py or CuPy array, or dense with NaN for gaps.

    Args:
        n_components: how many to keep.
        algorithm: "randomized" and "auto" take the fastest solver that meets the accuracy.
            "arpack" gives the components all the data's digits. "exact" and "als" insist on one.
        tol: the relative error allowed in a squared singular value, if it is less than 1e-5.
        random_state: of the random start. None is a fixed seed.
        n_iter, n_oversamples, power_iteration_normalizer: unused, as the solver runs until it has
            converged.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        if is_lazy(X):
            return self.fit(X)._transformed(X)
        return placed(self._fit(X), X)

    def transform(self, X: Any) -> Array:
        return self._transformed(X)

    def inverse_transform(self, X: Any) -> Array:
        if is_lazy(X):
            return self._lazily_expanded(X)
        return self._expanded(self._given_scores(X), X)

    def _fit(self, X: Any) -> np.ndarray:
        count = whole_number("n_components", self.n_components)
        matrix = self._matrix(X, reset=True)
        # scikit-learn gives a matrix with few samples as many components as it has.
        count = min(count, matrix.shape[0]) if count <= matrix.shape[1] else count
        modes = leading_modes(matrix, self._request(count, "algorithm"), center=False)
        total = total_variance(matrix)
        if not total > SQUARED_ROUND_OFF * modes.squares / matrix.shape[0]:
            total = np.inf
        self._keep(modes, count)
        scores = self._training_scores(modes, matrix)
        present = scores if modes.rows is None else scores[modes.rows]
        variances = present.var(axis=0, dtype=float)
        self.explained_variance_ = variances.astype(scores.dtype)
        self.explained_variance_ratio_ = (variances / total).astype(scores.dtype)
        return scores
