"""PCA as a scikit-learn estimator."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpupca.analysis.plain.blocks import centred
from gpupca.analysis.plain.modes import Modes
from gpupca.analysis.plain.routes import is_sparse, leading_modes
from gpupca.backend import CPU, Array
from gpupca.compat.requests import EXACT_SIDE, to_all_digits
from gpupca.compat.sklearn.base import Decomposer, placed
from gpupca.compat.sklearn.evidence import likeliest_rank
from gpupca.errors import InputError
from gpupca.sources.packing import float_type

WHOLE_SKETCH = 256
"""With no more features than this, `partial_fit` remembers every component and so is exact."""
BATCH_VALUES = 1 << 22


class PCA(Decomposer):
    """A stand-in for `sklearn.decomposition.PCA`, with the `partial_fit` of `IncrementalPCA`.

    X may also be a Dask, h5py or CuPy array, which is not loaded whole, and may have NaN for gaps.

    Args:
        n_components: a count; the fraction of the variance to reach; "mle"; or None for all.
        whiten: give the scores unit variance. Components without variance get scores of 0.
        svd_solver: "auto", "arpack" and "randomized" take the fastest solver that meets the
            accuracy; "full", "covariance_eigh" and "exact" the exact one; "als" the one for gaps.
        tol: the relative error allowed in a variance, if it is less than 1e-5.
        random_state: of the random start. None is a fixed seed.
        copy, iterated_power, n_oversamples, power_iteration_normalizer: unused, as X is never
            changed and the solver runs until it has converged.

    Example:
        >>> PCA(2).fit_transform(np.random.default_rng(0).normal(size=(50, 6))).shape
        (50, 2)
    """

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
        matrix = self._matrix(X, reset=True, least_samples=2)
        # A tall matrix is projected afterwards, which spares scaling the scores twice.
        modes = self._fit(matrix, scores=matrix.shape[0] < 10 * matrix.shape[1])
        return placed(self._whitened(self._training_scores(modes, matrix)), X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch of complete samples to those of earlier calls, or of `fit`.

        With up to 256 features, or no more than a batch has samples, this gives what `fit` gives on
        all batches. Otherwise it remembers 20 more than twice the components, and loses the rest.
        """
        first = not self.__sklearn_is_fitted__()
        matrix = self._matrix(X, reset=first)
        batch = _dense(matrix)
        if not np.isfinite(batch).all() or not (first or np.isfinite(self._mean).all()):
            raise InputError("partial_fit cannot handle NaN or infinity; fit handles NaN")
        stack, mean = centred(batch, np.dtype(float))
        samples, features = batch.shape
        squares, dtype = float(np.vdot(stack, stack)), float_type(batch.dtype)
        if not first:
            # The scatter of all samples is that of each part, and that of the two means.
            seen, step = self.n_samples_, mean - self._mean
            between = step * np.sqrt(seen * samples / (seen + samples))
            past = self._sketch
            if past is None:
                past = self.singular_values_[:, None] * self.components_
            stack = np.vstack([past, stack, between])
            squares += self._squares + between @ between
            mean = self._mean + step * samples / (seen + samples)
            samples, dtype = samples + seen, self.components_.dtype
        wanted = self._wanted((samples, features))
        affordable = max(WHOLE_SKETCH, len(batch), len(stack) - len(batch) - 1)
        bounded = features > affordable and isinstance(wanted, int)
        kept = min(samples, features, 2 * int(wanted) + 20 if bounded else features)
        if len(stack) < kept:
            stack = np.pad(stack, ((0, kept - len(stack)), (0, 0)))
        request = self._request(kept, "svd_solver")
        modes = leading_modes(stack, request, center=False, scores=False)
        sketch = modes.singular[:, None] * modes.by_cell
        modes = replace(modes, by_cell=modes.by_cell.astype(dtype), mean=mean, squares=squares)
        count = self._request(wanted, "svd_solver").problem.count(modes.singular**2, squares, kept)
        self._conclude(modes, count, samples)
        self._sketch: np.ndarray | None = sketch
        return self

    def transform(self, X: Any) -> Array:
        return placed(self._whitened(self._scores(self._new_matrix(X))), X)

    def inverse_transform(self, X: Any) -> Array:
        scores = self._given_scores(X)
        return self._expanded(scores * self._deviations() if self.whiten else scores, X)

    def get_covariance(self) -> np.ndarray:
        """The features' covariance under the probabilistic PCA model."""
        check_is_fitted(self)
        return self._spectral(self._model_variances(), self.noise_variance_)

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance`."""
        check_is_fitted(self)
        if self._is_singular():
            raise InputError("the model's covariance is singular: use fewer components")
        return self._spectral(1 / self._model_variances(), 1 / (self.noise_variance_ or np.inf))

    def score_samples(self, X: Any) -> Array:
        """Each sample's log-likelihood under the probabilistic PCA model.

        That of a sample with gaps is the likelihood of its observed values.
        """
        return placed(self._log_likelihoods(X), X)

    def score(self, X: Any, y: Any = None) -> float:
        """The samples' mean log-likelihood."""
        return float(self._log_likelihoods(X).mean())

    def _fit(self, matrix: Any, scores: bool) -> Modes:
        request = self._request(self._wanted(matrix.shape), "svd_solver")
        if max(matrix.shape) <= EXACT_SIDE:
            request = to_all_digits(request, float_type(matrix.dtype))
        if self.n_components is None:
            # Samples and features without values lower the count of all components.
            request = replace(request, insists=False)
        modes = leading_modes(matrix, request, center=True, scores=scores)
        samples = matrix.shape[0] if modes.rows is None else int(modes.rows.sum())
        self._conclude(modes, len(modes.singular), samples)
        self._sketch = None
        return modes

    def _wanted(self, shape: tuple[int, int]) -> int | float:
        """`n_components` as the count or fraction to solve for."""
        wanted, most = self.n_components, min(shape)
        if not isinstance(self.whiten, bool | np.bool_):
            raise InputError(f"whiten must be True or False, not {self.whiten!r}")
        if wanted == "mle" and shape[0] < shape[1]:
            raise InputError("n_components='mle' is only supported if n_samples >= n_features")
        if wanted is None or wanted == "mle":
            return most
        if isinstance(wanted, Integral) and not isinstance(wanted, bool):
            if not 0 <= int(wanted) <= most:
                raise InputError(
                    f"n_components={wanted} must be between 0 and min(n_samples, n_features)={most}"
                )
            return max(1, int(wanted))
        if isinstance(wanted, Real) and 0 < float(wanted) < 1:
            return float(wanted)
        raise InputError(
            "n_components must be a count, a fraction between 0 and 1, 'mle' or None, "
            f"not {wanted!r}"
        )

    def _conclude(self, modes: Modes, count: int, samples: int) -> None:
        degrees = max(1, samples - 1)
        variances, total = modes.singular**2 / degrees, modes.squares / degrees
        if self.n_components == "mle":
            count = likeliest_rank(variances, samples)
        elif self.n_components == 0:
            count = 0
        self._keep(modes, count)
        variances, dtype = variances[:count], self.components_.dtype
        others = min(samples, int(np.count_nonzero(~np.isnan(modes.mean)))) - count
        spent = count and not variances[-1]
        left = 0.0 if spent or others <= 0 else max(0.0, total - variances.sum()) / others
        self.mean_ = modes.mean.astype(dtype)
        self.explained_variance_ = variances.astype(dtype)
        self.explained_variance_ratio_ = (variances / (total or np.inf)).astype(dtype)
        self.noise_variance_ = float(left)
        self.n_components_, self.n_samples_, self.n_samples_seen_ = count, samples, samples
        self._squares: float = modes.squares

    def _deviations(self) -> np.ndarray:
        return self.singular_values_ / max(1, self.n_samples_ - 1) ** 0.5

    def _whitened(self, scores: np.ndarray) -> np.ndarray:
        if self.whiten:
            scores /= np.where(self.singular_values_ > 0, self._deviations(), np.inf)
        return scores

    def _model_variances(self) -> np.ndarray:
        return np.maximum(self._deviations().astype(float) ** 2, self.noise_variance_)

    def _is_singular(self) -> bool:
        complete = self.n_components_ == np.count_nonzero(~np.isnan(self._mean))
        return not (self.noise_variance_ or (complete and self.singular_values_.all()))

    def _spectral(self, along: np.ndarray, across: float) -> np.ndarray:
        """The matrix with these eigenvalues along the components, and one other across them."""
        weights = (along - across).astype(self.components_.dtype)
        matrix = (self.components_.T * weights) @ self.components_
        matrix[np.diag_indices_from(matrix)] += across
        return matrix

    def _log_likelihoods(self, X: Any) -> np.ndarray:
        matrix = self._new_matrix(X)
        if self._is_singular():
            return np.full(matrix.shape[0], -np.inf)
        cells = ~np.isnan(self._mean)
        patterns, variances = self.components_[:, cells].astype(float), self._model_variances()
        parts = []
        for batch in _batches(matrix):
            anomalies = (batch - self._mean).compress(cells, axis=1)
            if np.isinf(anomalies).any():
                raise InputError("X holds infinity")
            parts.append(_log_density(anomalies, patterns, variances, self.noise_variance_))
        return np.concatenate(parts)


def _log_density(
    anomalies: np.ndarray, patterns: np.ndarray, variances: np.ndarray, noise: float
) -> np.ndarray:
    """Of a Gaussian with `variances` along orthonormal `patterns` and `noise` across them."""
    scores, across = anomalies @ patterns.T, patterns.shape[1] - len(patterns)
    total = scores**2 @ (1 / variances) + np.log(2 * np.pi * variances).sum()
    if across:
        residuals = anomalies - scores @ patterns
        total += CPU.column_squares(residuals.T) / noise + across * np.log(2 * np.pi * noise)
    density = -total / 2
    for row in np.flatnonzero(np.isnan(anomalies).any(axis=1)):
        # The observed values are a Gaussian of the same kind, with patterns of their own.
        seen = ~np.isnan(anomalies[row])
        loadings = patterns[:, seen] * np.sqrt(variances - noise)[:, None]
        _, singular, own = np.linalg.svd(loadings, full_matrices=False)
        density[row] = _log_density(anomalies[row, seen][None], own, singular**2 + noise, noise)[0]
    return density


def _batches(matrix: Any) -> Iterator[np.ndarray]:
    step = max(1, BATCH_VALUES // matrix.shape[1])
    return (_dense(matrix[start : start + step]) for start in range(0, matrix.shape[0], step))


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else CPU.get(matrix)
