"""PCA as a scikit-learn estimator."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from gpupca.analysis.plain.inputs import dense_batches
from gpupca.analysis.plain.modes import TALL, Modes
from gpupca.analysis.plain.routes import leading_modes
from gpupca.analysis.request import Request
from gpupca.backend import Array
from gpupca.compat.requests import EXACT_SIDE, to_all_digits
from gpupca.compat.sklearn.base import placed
from gpupca.compat.sklearn.evidence import likeliest_rank
from gpupca.compat.sklearn.model import PrincipalModel
from gpupca.errors import InputError
from gpupca.solvers.problem import FRACTION_SLACK
from gpupca.sources.reader import is_lazy

KEPT_VALUES = 1 << 22
"""`fit` keeps a copy of so small an array, in case `partial_fit` follows. The spare directions that
that needs would take longer to find than the components."""


class PCA(PrincipalModel):
    """A stand-in for `sklearn.decomposition.PCA`, with the `partial_fit` of `IncrementalPCA`.

    X may also be a path, or a Dask, Zarr, h5py or CuPy array. It is not loaded whole, and may have
    NaN for gaps.

    Args:
        n_components: a count; the fraction of the variance to reach; "mle"; or None for all.
        whiten: give the scores unit variance. Components without variance get scores of 0.
        svd_solver: "auto" and "randomized" take the fastest solver that meets the accuracy.
            "arpack", "full" and "covariance_eigh" give the components all the data's digits.
            "exact" is the Gram solver, and "als" the one for gaps.
        tol: the relative error allowed in a variance, if it is less than 1e-5.
        random_state: of the random start. None is a fixed seed.
        copy, iterated_power, n_oversamples, power_iteration_normalizer: unused, as X is never
            changed and the solver runs until it has converged.

    Examples:
        >>> PCA(2).fit_transform(np.random.default_rng(0).normal(size=(50, 6))).shape
        (50, 2)
    """

    _first_batch: Any = None

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(self._matrix(X, reset=True, least_samples=2), scores=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        if is_lazy(X):
            return self.fit(X)._transformed(X)
        matrix = self._matrix(X, reset=True, least_samples=2)
        # A tall matrix is projected afterwards, which spares scaling the scores twice.
        modes = self._fit(matrix, scores=matrix.shape[0] < TALL * matrix.shape[1])
        return placed(self._whitened(self._training_scores(modes, matrix)), X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch of complete samples to those of earlier calls, or of `fit`.

        With up to 256 features, or no more than a batch has samples, this gives what `fit` gives on
        all batches. Otherwise it remembers 20 more than twice the components, and loses the rest.
        """
        first = not self.__sklearn_is_fitted__()
        matrix = self._matrix(X, reset=first)
        self._sum_up()
        for batch in dense_batches(matrix, min(matrix.shape)):
            samples = len(batch) if first else len(batch) + int(self.n_samples_seen_)
            request = self._request(self._wanted((samples, batch.shape[1])), "svd_solver")
            modes, _ = self._with_batch(batch, first, request)
            self._conclude(modes, self._count(modes, request, samples), samples)
            first = False
        return self

    def _fit(self, matrix: Any, scores: bool) -> Modes:
        request = self._request(self._wanted(matrix.shape), "svd_solver")
        if max(matrix.shape) <= EXACT_SIDE:
            request = to_all_digits(request)
        if self.n_components is None:
            # Samples and features without values lower the count of all components.
            request = replace(request, insists=False)
        modes = leading_modes(matrix, request, center=True, scores=scores)
        samples = matrix.shape[0] if modes.rows is None else int(modes.rows.sum())
        self._conclude(modes, self._count(modes, request, samples), samples)
        self._sketch = self._scatter = self._first_batch = None
        if self.n_components_ < min(matrix.shape) and not modes.gap_model:
            self._scatter = modes.scatter
            if modes.scatter is None:
                self._first_batch = _copy_if_small(matrix)
        return modes

    def _sum_up(self) -> None:
        """Turn the samples that `fit` kept into what `partial_fit` would remember of them."""
        if self._first_batch is not None:
            batch = np.concatenate(list(dense_batches(self._first_batch)))
            self._first_batch = None
            if np.isfinite(batch).all():
                self._with_batch(
                    batch, True, self._request(max(1, self.n_components_), "svd_solver")
                )

    def __getstate__(self) -> dict[str, Any]:
        # No saved model holds samples.
        self._sum_up()
        return super().__getstate__()

    def _count(self, modes: Modes, request: Request, samples: int) -> int:
        if self.n_components == "mle":
            return likeliest_rank(modes.singular**2 / max(1, samples - 1), samples)
        if self.n_components == 0:
            return 0
        return request.problem.count(modes.singular**2, modes.squares, len(modes.singular))

    def _wanted(self, shape: tuple[int, int]) -> int | float:
        """`n_components` as the count or fraction to solve for."""
        wanted, most = self.n_components, min(shape)
        self._check_whiten()
        if wanted == "mle" and shape[0] < shape[1]:
            raise InputError("n_components='mle' is only supported if n_samples >= n_features")
        if wanted is None and self.svd_solver == "arpack":
            return max(1, most - 1)
        if wanted is None or wanted == "mle":
            return most
        if isinstance(wanted, Integral) and not isinstance(wanted, bool):
            if not 0 <= int(wanted) <= most:
                raise InputError(
                    f"n_components={wanted} must be between 0 and min(n_samples, n_features)={most}"
                )
            return max(1, int(wanted))
        if isinstance(wanted, Real) and 0 < float(wanted) < 1:
            # scikit-learn's components exceed the fraction, where the solvers' reach it.
            return min(float(wanted) * (1 + 2 * FRACTION_SLACK), 1 - FRACTION_SLACK)
        raise InputError(
            "n_components must be a count, a fraction between 0 and 1, 'mle' or None, "
            f"not {wanted!r}"
        )


def _copy_if_small(matrix: Any) -> Any:
    if isinstance(matrix, np.ndarray) and matrix.size <= KEPT_VALUES:
        return matrix.copy("K")
    if issparse(matrix) and matrix.shape[0] * matrix.shape[1] <= KEPT_VALUES:
        return matrix.copy()
    return None
