"""ALS that learns its penalties: variational Bayesian PCA (Ilin and Raiko, JMLR 11, 2010).

Each factor has a Gaussian prior whose covariance C is that of all factors on its side, so with the
noise σ² its penalty is P = σ² C⁻¹. A half-step gives its mean, and also its covariance
σ² (W_j W_jᵀ + P)⁻¹. That is added to its outer product, in C and in the other side's equations:

    W_j W_jᵀ  becomes  Σ_observed (w_i w_iᵀ + Cov w_i)

So what the observations leave open is kept, where plain ALS would take it for zero. Modes that
noise could explain are dropped.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpupca.backend import Array
from gpupca.solvers import als, normal
from gpupca.solvers.als import Als, LowRank, Model
from gpupca.solvers.normal import Ridge

SPACE_POWER, TIME_POWER, MOST_CAUTION = 0.25, 0.6, 3.0
"""The noise in a cell's loadings grows by these powers of the gaps' clustering, up to that much.

Where the modes beyond the model's leak into it, a region that is seen for a short time gets
loadings on modes that it has no part in. The slower those modes, the fewer independent values
that time holds. The tuning fields of the suite `gap_kinds` in benchmarks/ chose these.
"""
MOMENTUM = 0.7
"""The share of an iteration's change that the next one starts with. It saves about half of them."""
SETTLED = 0.05
"""Until the noise changes by less than this, a weak mode may yet rise above it."""
LENIENCY = 1.1
"""A mode is kept if it explains its cost over this. The largest mode of noise with gaps reaches
0.87 of its cost, and once kept it fills the gaps and grows by half."""
MOST_PARDONED = 0.3
"""Of the short side's cost. A far longer side costs nearly all that any weak mode explains, so
the leniency alone would let noise pass there."""
LEAST_TOLERANCE = 1e-4
"""Beyond this, hundreds of iterations would change the modes by far less than their errors."""


class VariationalAls(Als):
    settled = SETTLED

    def fit(
        self, model: Model, tolerance: float, enough: Callable[[Model], bool] | None = None
    ) -> Model:
        """Iterate until the modes' variances change by under `tolerance` of the field's."""
        tolerance = max(tolerance, LEAST_TOLERANCE)
        ahead = model = replace(model, ridges=model.ridges or self.ridges(model))
        for count in range(als.MOST_ITERATIONS):
            before, model = model, self.step(ahead)
            change = model.whole - before.whole
            amplitudes, turns = self.ordering(model)
            model = self.turned(model, amplitudes, turns)
            change = self.device.put(turns[0], change.dtype) @ change
            settled = abs(model.noise - before.noise) <= self.settled * model.noise
            converged = settled and count > 0 and _moved(before, model) <= tolerance
            done = bool(enough and enough(model))
            # New modes that began at random need two iterations to rise.
            if converged or (settled and count > 1):
                kept = self._beyond_noise(model)
                if not (converged or done):
                    kept |= amplitudes > before.amplitudes
                if not kept.any():
                    return self._without_modes(model)
                model, change = self._leading(model, change, np.flatnonzero(kept)[-1] + 1)
            model = replace(model, ridges=self.ridges(model))
            if done or (converged and len(model.amplitudes) == len(amplitudes)):
                return model
            # Nesterov's schedule: the first changes are large, and say little of the next.
            ahead = replace(model, whole=model.whole + min(count / (count + 3), MOMENTUM) * change)
        raise self._failure()

    def ridges(self, model: Model) -> tuple[Ridge, ...]:
        """For a model whose modes are in order, so that the samples' prior is diagonal."""
        rank, terms = len(model.amplitudes), len(model.whole)
        if model.split is None:
            variance = self.matrix.squared_norm / self.coverage.values
            prior = np.diag(np.append(model.amplitudes, np.full(terms - rank, variance)))
        else:
            prior = self.moments(model, self.cell_side)
        # The mean is the last term, and is not penalised.
        held = terms - min(1, len(self.known))
        sizes = np.sqrt(np.outer(prior.diagonal(), prior.diagonal()))[:held, :held]
        correlation = prior[:held, :held] / sizes + self.round_off * np.eye(held)
        joint = self.caution(model) * model.noise * np.linalg.inv(correlation) / sizes
        return self._by_side(
            _for_samples(model), replace(als.NO_RIDGE, joint=np.pad(joint, (0, terms - held)))
        )

    def caution(self, model: Model) -> float:
        clustering = self.coherence(model) ** SPACE_POWER * self.memory(model) ** TIME_POWER
        return min(clustering, MOST_CAUTION)

    def step(self, model: Model) -> Model:
        noises = self._by_side(model.noise, self.caution(model) * model.noise)
        model, error = self._half_steps(model, noises)
        return replace(model, noise=float(error / self.coverage.values))

    def moments(self, model: Model, side: int) -> np.ndarray:
        """The expected products of a side's terms, averaged over its rows or columns."""
        products = self._products(model, side, model.counts[side] > 0) + model.spreads[side][0]
        return products / (self.coverage.whole, self.coverage.split)[side]

    def turned(self, model: Model, amplitudes: np.ndarray, turns: tuple[np.ndarray, ...]) -> Model:
        turn = turns[0]
        if self.operator.cells_are_split:
            # The samples' known terms have no covariance.
            turn = turn[: len(amplitudes), : len(model.amplitudes)]
        return replace(
            super().turned(model, amplitudes, turns),
            covariance=normal.turned(self.device, model.covariance, turn),
            spreads=tuple(t @ spread @ t.T for t, spread in zip(turns, model.spreads, strict=True)),
        )

    def factors(self, model: Model) -> LowRank:
        """A loading's covariance is summed up as one diagonal matrix times the cell's doubt."""
        found, rank, gain = super().factors(model), len(model.amplitudes), self.matrix.gain
        counts = self.operator.sides(*(own[:, None] for own in model.counts))[1]
        counts = self.device.get(counts)[:, 0].astype(float)
        doubts = 1 / (counts + rank)
        spread, weighted = model.spreads[self.cell_side][:, :rank, :rank]
        ridge = Ridge(found.sample_ridge.fixed, weighted.diagonal() / (counts @ doubts) / gain)
        samples, cells = self._by_side(self.coverage.whole, self.coverage.split)
        noise = self.caution(model) * model.noise
        if_complete = np.diag(noise / (samples * model.amplitudes + noise / model.amplitudes))
        open_loadings = (spread - cells * if_complete) / gain
        return found._replace(sample_ridge=ridge, doubts=doubts, open_loadings=open_loadings)

    def cut(self, model: Model, rank: int) -> Model:
        """Its leading modes, with the others counted as noise."""
        dropped = model.amplitudes[rank:]
        if not len(dropped):
            return model
        model = replace(model, noise=model.noise + float(dropped @ dropped))
        shorter = self._leading(model, model.whole, rank)[0]
        kept = np.r_[:rank, len(model.amplitudes) : len(model.whole)]
        for_cells = model.ridges[self.cell_side]
        assert for_cells.joint is not None
        for_cells = replace(for_cells, joint=for_cells.joint[np.ix_(kept, kept)])
        ridges = self._by_side(_for_samples(shorter), for_cells)
        return replace(shorter, ridges=ridges, tail_is_open=True)

    def _beyond_noise(self, model: Model) -> np.ndarray:
        """Whether each mode explains more than it costs to describe.

        The largest modes of pure noise are fixed points of the iteration too, and fail this test
        (Nakajima, Tomioka, Sugiyama and Babacan, JMLR 16, 2015).
        """
        explained = self.coverage.values * model.amplitudes**2 / model.noise
        lengths = sorted((self.coverage.whole, self.coverage.split))
        short_cost, long_cost = (length * np.log1p(explained / length) for length in lengths)
        return explained + self.pardoned(explained, short_cost) > short_cost + long_cost

    def pardoned(self, explained: np.ndarray, short_cost: np.ndarray) -> np.ndarray:
        """By how much a mode may fall short of its cost."""
        return np.minimum((LENIENCY - 1) * explained, MOST_PARDONED * short_cost)

    def _leading(self, model: Model, change: Array, rank: int) -> tuple[Model, Array]:
        if rank == len(model.amplitudes):
            return model, change
        kept = np.r_[:rank, len(model.amplitudes) : len(change)]
        choice = np.eye(len(change))[kept]
        model = self.turned(model, model.amplitudes[:rank], (choice, choice))
        return replace(model, tail_is_open=False), change[self.device.put(kept)]

    def _without_modes(self, model: Model) -> Model:
        """A model always has one mode. Here it is zero."""
        model = self._leading(model, model.whole, 1)[0]
        fading = np.diag([self.round_off] + [1] * len(self.known))
        model = self.turned(model, model.amplitudes * self.round_off**2, (fading, fading))
        return replace(model, ridges=self.ridges(model))


def _for_samples(model: Model) -> Ridge:
    return Ridge(model.noise / model.amplitudes, np.zeros(len(model.amplitudes)))


def _moved(before: Model, after: Model) -> float:
    """The change in the modes' variances, as a share of the field's."""
    variance = after.amplitudes @ after.amplitudes + after.noise
    return float(abs(after.amplitudes**2 - before.amplitudes**2).sum() / variance)
