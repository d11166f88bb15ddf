"""What `PCA` and `IncrementalPCA` share: the fitted probabilistic model, and adding a batch."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpupca.analysis.plain.inputs import dense_batches
from gpupca.analysis.plain.modes import Modes
from gpupca.analysis.plain.routes import leading_modes
from gpupca.analysis.request import Request
from gpupca.backend import CPU, Array
from gpupca.compat.sklearn.base import Decomposer, placed
from gpupca.compat.sklearn.stream import Seen, directions_to_keep, rows_with
from gpupca.errors import InputError
from gpupca.sources.packing import float_type
from gpupca.sources.reader import is_lazy

NEGLIGIBLE_SHARE = 1e-6
"""Of the variance. If `fit` forgot no more, that cannot cost `partial_fit` its accuracy."""
SMALLEST_DEVIATION = 1e-18
"""Its square still has all its digits in single precision."""


class PrincipalModel(Decomposer):
    whiten: bool
    _sketch: np.ndarray | None = None
    """Rows that stand for the samples so far, as in `Seen`."""
    _scatter: np.ndarray | None = None
    """Their scatter matrix, if `fit` formed that."""
    _squares: float | None = None

    def transform(self, X: Any) -> Array:
        return self._transformed(X)

    def inverse_transform(self, X: Any) -> Array:
        if is_lazy(X):
            return self._lazily_expanded(X)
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

    def _check_whiten(self) -> None:
        if not isinstance(self.whiten, bool | np.bool_):
            raise InputError(f"whiten must be True or False, not {self.whiten!r}")

    def _seen(self) -> Seen:
        """The samples so far. Their total variance is spread evenly over the features."""
        samples, features = int(self.n_samples_seen_), self.components_.shape[1]
        if np.isnan(self.mean_).any():
            raise InputError("partial_fit cannot go on from a fit with features that are all NaN")
        squares = self._squares
        if squares is None:
            squares = float(self.singular_values_[0]) ** 2 / (
                self.explained_variance_ratio_[0] or 1
            )
        rows = self._sketch if self._scatter is None else rows_with(self._scatter)
        if rows is None:
            rows = self.singular_values_.astype(float)[:, None] * self.components_
            if np.vdot(rows, rows) < (1 - NEGLIGIBLE_SHARE) * squares:
                warnings.warn(
                    "the model remembers only its components of the samples so far, as "
                    "scikit-learn's does; for a more exact result, give the first batch to "
                    "partial_fit too, or to IncrementalPCA.fit",
                    stacklevel=4,
                )
        return Seen(samples, self._exact_mean(), np.full(features, squares / features), rows)

    def _with_batch(self, batch: np.ndarray, first: bool, request: Request) -> tuple[Modes, Seen]:
        """The modes of all samples so far: those to be remembered, which are more than wanted."""
        seen, dtype, at_hand = Seen.of(batch), float_type(batch.dtype), len(batch)
        if not first:
            before, dtype = self._seen(), self.components_.dtype
            seen, at_hand = before.joined(seen), max(at_hand, len(before.rows))
        kept = directions_to_keep(request.problem, (seen.samples, batch.shape[1]), at_hand)
        rows = seen.rows
        if len(rows) < kept:
            rows = np.pad(rows, ((0, kept - len(rows)), (0, 0)))
        modes = leading_modes(rows, with_count(request, kept), center=False, scores=False)
        self._remember(modes)
        by_cell, squares = modes.by_cell.astype(dtype), float(seen.squares.sum())
        return replace(modes, by_cell=by_cell, mean=seen.mean, squares=squares), seen

    def _remember(self, modes: Modes) -> None:
        self._sketch, self._scatter = modes.singular[:, None] * CPU.get(modes.by_cell), None

    def _conclude(self, modes: Modes, count: int, samples: int) -> None:
        degrees = max(1, samples - 1)
        variances, total = modes.singular**2 / degrees, modes.squares / degrees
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
        self._squares = modes.squares

    def _deviations(self) -> np.ndarray:
        deviations = np.sqrt(self.explained_variance_)
        if np.isfinite(deviations).all() and (deviations > SMALLEST_DEVIATION).all():
            return deviations
        # The variances may have left the number type's range.
        return self.singular_values_ / max(1, self.n_samples_seen_ - 1) ** 0.5

    def _whitened(self, scores: np.ndarray) -> np.ndarray:
        if self.whiten:
            deviations = self._deviations()
            scores /= np.where(deviations > 0, deviations, np.inf)
        return scores

    def _model_variances(self) -> np.ndarray:
        return np.maximum(self._deviations().astype(float) ** 2, self.noise_variance_)

    def _is_singular(self) -> bool:
        complete = self.n_components_ == np.count_nonzero(~np.isnan(self.mean_))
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
        cells = ~np.isnan(self.mean_)
        patterns, variances = self.components_[:, cells].astype(float), self._model_variances()
        parts = []
        for batch in dense_batches(matrix):
            anomalies = (batch - self._exact_mean()).compress(cells, axis=1)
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


def with_count(request: Request, count: int) -> Request:
    return replace(request, problem=replace(request.problem, modes=count, fraction=None))
