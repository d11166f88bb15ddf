"""Incremental PCA as a scikit-learn estimator."""

from dataclasses import replace
from functools import reduce
from typing import Any, Self

import numpy as np
from sklearn.utils import assert_all_finite

from gpupca.analysis.plain.inputs import dense_batches
from gpupca.analysis.plain.routes import leading_modes
from gpupca.analysis.request import Request
from gpupca.compat.requests import to_ten_digits
from gpupca.compat.sklearn.base import as_input_error
from gpupca.compat.sklearn.model import PrincipalModel
from gpupca.compat.sklearn.stream import WHOLE_SKETCH, Seen, directions_to_keep
from gpupca.errors import InputError
from gpupca.settings import whole_number
from gpupca.solvers.problem import Problem

BATCH_FOR_A_FEATURE = 5
"""scikit-learn's default."""


class IncrementalPCA(PrincipalModel):
    """A stand-in for `sklearn.decomposition.IncrementalPCA` that forgets less.

    `fit` gives what `PCA` gives. So does `partial_fit` with up to 256 features, or no more than a
    batch has samples. Otherwise it remembers 20 more than twice the components.

    Args:
        n_components: a count; by default, as many as the first batch allows.
        whiten: give the scores unit variance.
        batch_size: `fit` holds no more samples at a time, or else four million values.
            By default five times the features.
        copy: unused, as X is never changed.

    Examples:
        >>> model = IncrementalPCA(2)
        >>> for batch in np.random.default_rng(0).normal(size=(3, 50, 6)):
        ...     model = model.partial_fit(batch)
        >>> model.n_samples_seen_
        150
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        matrix = self._matrix(X, reset=True)
        samples, features = matrix.shape
        self.batch_size_ = BATCH_FOR_A_FEATURE * features
        if self.batch_size is not None:
            self.batch_size_ = whole_number("batch_size", self.batch_size)
        count = self._first_count(samples, features)
        if self.n_components is None:
            count = min(count, self.batch_size_)
        if features <= max(WHOLE_SKETCH, min(samples, self.batch_size_)):
            self._add(matrix, count, max(self.batch_size_, count), first=True)
        else:
            self._fit_wide(matrix, count)
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add a batch of samples to those of earlier calls, or of `fit`. X is always checked."""
        first = not self.__sklearn_is_fitted__()
        matrix = self._matrix(X, reset=first)
        count = self._first_count(*matrix.shape) if first else len(self.components_)
        if self.n_components not in (None, count):
            raise InputError(
                f"n_components has changed from {count} to {self.n_components} since the last batch"
            )
        self._add(matrix, count, min(matrix.shape), first)
        return self

    def _new_matrix(self, X: Any) -> Any:
        matrix = super()._new_matrix(X)
        if isinstance(matrix, np.ndarray):
            with as_input_error():
                assert_all_finite(matrix, input_name="X")
        return matrix

    def _first_count(self, samples: int, features: int) -> int:
        self._check_whiten()
        if self.n_components is None:
            return min(samples, features)
        count = whole_number("n_components", self.n_components)
        if count > min(samples, features):
            raise InputError(
                f"n_components={count} must not exceed n_features={features}, "
                f"nor the first batch's n_samples={samples}"
            )
        return count

    def _add(self, matrix: Any, count: int, batch_size: int, first: bool) -> None:
        request = to_ten_digits(Request.of(count, "auto", None, 0), np.dtype(float))
        for batch in dense_batches(matrix, batch_size):
            modes, seen = self._with_batch(batch, first, request)
            self._conclude(modes, count, seen.samples)
            self.var_, first = seen.squares / seen.samples, False

    def _fit_wide(self, matrix: Any, count: int) -> None:
        """Batches would forget directions, so the solver makes its passes over all samples."""
        parts = (Seen.of(batch).without_rows() for batch in dense_batches(matrix))
        seen = reduce(lambda sum_, part: sum_.joined(part).without_rows(), parts)
        kept = directions_to_keep(Problem(count), matrix.shape, 0)
        modes = leading_modes(matrix, Request.of(kept, "auto", None, 0), center=True, scores=False)
        self._remember(modes)
        self._conclude(modes, count, seen.samples)
        self.var_ = seen.squares / seen.samples

    def _seen(self) -> Seen:
        return replace(super()._seen(), squares=self.var_ * self.n_samples_seen_)
