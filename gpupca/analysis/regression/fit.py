"""Principal component regression."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import combinations, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpupca.analysis.eof import budget_for_gaps
from gpupca.analysis.regression import folds as fold_pcs
from gpupca.analysis.regression import grams, validation
from gpupca.analysis.regression.scatters import from_scatters
from gpupca.analysis.regression.validation import CellSums, Model, Trial
from gpupca.backend import Array
from gpupca.contracts.costs import Pricing
from gpupca.engine import products
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.engine.planning.pricing import whole_series
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.field.steps import removed_terms
from gpupca.results.eof import EofResult
from gpupca.results.footprint import EOFS
from gpupca.results.indices import is_table, open_series
from gpupca.results.regression import RegressionResult
from gpupca.results.timed import timed
from gpupca.results.times import paired_rows, pairing
from gpupca.settings import whole_number
from gpupca.solvers.pricing import pricing
from gpupca.solvers.problem import Problem

MOST_FOLDS = {True: 20, False: 200}
"""When the modes are chosen too, every pair of folds needs a PCA."""
PREDICTOR_SHARE, TARGET_SHARE = 0.4, 0.3
"""Of the free memory. The rest is for the folds' own PCs, which may have to be fitted anew."""
FLOPS_OF_A_TERM = 3
"""For each value of the target and term of a model, to find its errors without a Gram matrix."""
SWEPT_FLOPS_OF_A_TERM = 60
"""The same for all the models of a usual job together, as the planner is told."""
BYTES_OF_A_TERM = 24
"""For each pair and fold: three arrays in double precision."""
GAPS_IN_A_RECORD = 50
"""The default gap is the lead plus one such part of the record."""


class Scheme(NamedTuple):
    """How the skill is measured."""

    most_modes: int
    choosing: bool
    """Whether the count of modes is chosen, or else is `most_modes`."""
    folds: int
    gap: int

    @property
    def fits(self) -> int:
        """To choose the count for one block, each of the others is held out with it."""
        couples = math.comb(self.folds, 2) if self.choosing else 0
        return self.folds + couples


class Validated(NamedTuple):
    modes: int
    models: list[Model]
    """One for each block, with the count of modes that the other blocks chose."""
    sums: CellSums
    skill_by_modes: np.ndarray


@timed
def pc_regression(
    predictor: Any,
    target: Any,
    modes: int | str = "auto",
    *,
    lead: int = 0,
    folds: int = 5,
    gap: int | None = None,
    max_modes: int = 20,
) -> RegressionResult:
    """Predict an index or a field from the PCs of a field.

    The skill is out of sample. Each block of time is predicted with steps, EOFs, a count of modes
    and slopes that all come from the other blocks.

    Args:
        predictor: a Field, or anything that `open_field` takes.
        target: the same; or a pandas Series, a CSV file or plain numbers. It is paired with the
            predictor by date, and predicted after its own steps, such as anomalies.
        modes: a count, or "auto": the fewest, from 0 to `max_modes`, whose cross-validated error
            is within one standard error of the least.
        lead: how many of the predictor's time steps later the target is.
        folds: how many blocks.
        gap: times on each side of a block that its fit does not use; by default the lead plus
            a fiftieth of the record.
    """
    if isinstance(predictor, EofResult):
        raise InputError(
            "the predictor must be the field and not its EOFs, which have seen every sample and "
            "would flatter the skill"
        )
    choosing = isinstance(modes, str) and modes == "auto"
    if choosing:
        most = whole_number("max_modes", max_modes, 0)
    else:
        most = whole_number("modes, if not 'auto',", modes, 0)
    lead, folds = whole_number("lead", lead, 0), whole_number("folds", folds, 2 + choosing)
    if folds > MOST_FOLDS[choosing]:
        raise InputError(f"folds must be at most {MOST_FOLDS[choosing]} with modes={modes!r}")
    field = open_field(predictor)
    wanted = field if _is_the_same(predictor, target) else open_series(target)
    if "c" in field.dtype.kind + wanted.dtype.kind:
        raise InputError("pc_regression needs real data, and this is complex")
    with pairing(field.label, wanted.label):
        left, right, shift = paired_rows(field.samples, wanted.samples, lead)
    if gap is None:
        gap = lead + math.ceil(len(left) // field.samples.members / GAPS_IN_A_RECORD)
    scheme = Scheme(most, choosing, folds, whole_number("gap", gap, 0))

    with _opened(field, wanted) as (matrix, observed):
        trial, gram = _first_passes(matrix, observed, left, right, scheme)
        found = _cross_validated(trial, matrix, gram, scheme)
        pca = grams.eofs_from(matrix, gram, max(found.modes, 1))
        slopes, offset, series = _fit(trial, pca, found.modes, found.models)
    verified, held_out = _on_times(wanted, trial.right, series)
    first_times = field.samples.clock.describe(trial.times[0]), verified.clock.describe(0)
    facts = {"target": wanted.label, "lead": lead, "pairs": len(trial.left)}
    facts |= {"first_pair": " predicts ".join(first_times), "folds": folds, "gap": scheme.gap}
    dtype = np.result_type(wanted.dtype, np.float32)
    return RegressionResult(
        run=replace(pca.run, paths=field.paths + wanted.paths),
        pca=pca,
        target=wanted.space,
        slopes=slopes.astype(dtype),
        maps=np.array([offset, found.sums.local_skill(), found.sums.correlation()], dtype),
        modes=found.modes,
        skill=found.sums.skill(),
        curve=found.skill_by_modes,
        shift=shift,
        facts=facts,
        verified=verified,
        held_out=held_out,
    )


def _first_passes(
    matrix: Matrix, target: Matrix, left: np.ndarray, right: np.ndarray, scheme: Scheme
) -> tuple[Trial, Array | None]:
    """The pairs of rows that both hold data, and the predictor's Gram matrix where that pays."""
    baseline = removed_terms(target.field.steps, target.field.samples)
    terms = min(scheme.most_modes, *matrix.field.shape) + 2
    held_bytes = BYTES_OF_A_TERM * len(left) * scheme.folds * terms
    sweeps = whole_series("regression", SWEPT_FLOPS_OF_A_TERM * terms, held_bytes, copies=5)
    _require_budget(matrix, target, sweeps, terms)
    target.adopt(sweeps)
    all_terms = scheme.fits * (baseline.shape[1] + scheme.most_modes)
    gram, target_gram = _grams(matrix, target, sweeps, all_terms)
    if not matrix.usage.passes:
        matrix.adopt(products.thin_products(columns=terms - 1, passes=3))
    both = matrix.surveyed().samples[left] & target.surveyed().samples[right]
    if matrix.has_gaps:
        _require_budget(matrix, target, sweeps, terms)
    left, right = left[both], right[both]
    times = left // matrix.field.samples.members
    blocks = validation.time_blocks(times, scheme.folds)
    return Trial(target, baseline, left, right, times, blocks, scheme.gap, target_gram), gram


def _cross_validated(trial: Trial, matrix: Matrix, gram: Array | None, scheme: Scheme) -> Validated:
    most = _affordable(trial, matrix, scheme.most_modes, scheme.choosing)
    pcs = _pcs_of_folds(trial, matrix, gram, most)
    models = list(trial.models(pcs, [[fold] for fold in range(scheme.folds)], most))
    in_order_of_time = np.argsort(np.hstack([model.pairs for model in models]))
    errors = np.vstack(trial.errors(models))[in_order_of_time]
    count, counts = most, [most] * scheme.folds
    if scheme.choosing:
        count = validation.fewest_modes(errors, trial.times)
        counts = validation.nested_choices(trial, pcs, most)
    terms = trial.baseline.shape[1]
    models = [model.first(terms + own) for model, own in zip(models, counts, strict=True)]
    sums = trial.by_cell(models)
    if not sums.observed.sum() > 0:
        label = trial.target.field.label
        raise InputError(f"{label} is constant at the times that the predictor has")
    return Validated(count, models, sums, 1 - errors.sum(axis=0) / errors[:, 0].sum())


def _is_the_same(predictor: Any, target: Any) -> bool:
    if isinstance(predictor, str | Path) and isinstance(target, str | Path):
        return str(predictor) == str(target) and not is_table(target)
    return predictor is target and not isinstance(target, pd.Series | list | tuple)


@contextmanager
def _opened(field: Field, wanted: Field) -> Iterator[tuple[Matrix, Matrix]]:
    """A field that predicts its own future is read and held once, if both roles cut it alike."""
    if wanted is field and field.shape[0] <= field.shape[1]:
        with open_matrix(field, share=PREDICTOR_SHARE + TARGET_SHARE, complete_for=None) as matrix:
            yield matrix, matrix
        return
    with (
        open_matrix(field, share=PREDICTOR_SHARE, complete_for=None) as matrix,
        open_matrix(wanted, share=TARGET_SHARE, complete_for=None) as observed,
    ):
        yield matrix, observed


def _require_budget(matrix: Matrix, target: Matrix, sweeps: Pricing, modes: int) -> None:
    """Refuse now what would fail in a later fit, and name a budget for the whole job."""
    with_gaps = partial(budget_for_gaps, matrix, modes)
    needed = max(target.least_budget(sweeps), with_gaps() if matrix.has_gaps else 0)
    matrix.foresee(EOFS.bytes(matrix, modes) + EOFS.bytes(target, modes), needed)
    matrix.foresee_gaps(with_gaps)
    matrix.outlook(pricing(Problem(modes), "auto"))


def _grams(
    matrix: Matrix, target: Matrix, sweeps: Pricing, terms: int
) -> tuple[Array | None, Array | None]:
    """Of the predictor and of the target, where each pays. All models have `terms` together."""
    shared = fold_pcs.gram_for_folds(matrix, sweeps) if target is matrix else None
    target_gram = shared
    samples, cells = target.field.shape
    if target_gram is None and samples <= min(cells, FLOPS_OF_A_TERM * terms):
        target_gram = grams.sample_gram(target, 1, sweeps)
    _check_target(target)
    gram = shared if target is matrix else fold_pcs.gram_for_folds(matrix)
    return gram, target_gram


def _pcs_of_folds(
    trial: Trial, matrix: Matrix, gram: Array | None, modes: int
) -> fold_pcs.HeldOutPcs:
    if gram is not None:
        return fold_pcs.from_gram(matrix, gram)
    if modes and matrix is not trial.target:
        folds = [trial.left[trial.training([fold])] for fold in range(trial.blocks.max() + 1)]
        if pcs := from_scatters(matrix, folds, modes):
            return pcs
    return fold_pcs.from_refits(matrix)


def _check_target(target: Matrix) -> None:
    survey, label = target.surveyed(), target.field.label
    if survey.missing_fraction:
        raise InputError(f"{label} has gaps, and a target must not: use fill first")
    if not survey.squared_norm:
        raise InputError(f"{label} is constant, so there is nothing to predict")


def _affordable(trial: Trial, matrix: Matrix, modes: int, choosing: bool) -> int:
    """As many modes as the smallest training set allows, up to `modes`."""
    field, held_out = matrix.field, combinations(range(trial.blocks.max() + 1), 1 + choosing)
    fewest = min(len(trial.training(blocks)) for blocks in held_out)
    terms = max(trial.baseline.shape[1], removed_terms(field.steps, field.samples).shape[1])
    if fewest < terms + 2:
        raise InputError(
            f"a gap of {trial.gap} leaves a fold {fewest} samples to train on, and it needs "
            f"{terms + 2}: use a longer record, more folds or a shorter gap"
        )
    limit = min(fewest - terms - 1, matrix.rank_limit)
    if modes > limit and not choosing:
        raise InputError(f"{modes} modes were asked for, and the training samples allow {limit}")
    return min(modes, limit)


def _fit(
    trial: Trial, pca: EofResult, count: int, models: Sequence[Model]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slopes and offset from all pairs; for an index, also it and its hindcast. In its units."""
    target, preparation = trial.target, trial.target.preparation()
    scores = pca.scores[trial.left].astype(float)
    scores[:, count:] = 0
    means = scores.mean(axis=0)
    solution = np.linalg.pinv(scores - means)
    weights = np.zeros((len(trial.baseline), pca.modes + 1))
    np.add.at(weights, trial.right, np.vstack([solution, 1 / len(scores) - means @ solution]).T)
    fitted = preparation.in_data_units(
        target.device.get(products.transposed_times(target, weights)).T
    )
    # Anomalies are predicted as anomalies: only the means that were removed last come back.
    last = takewhile(lambda op: op.name.startswith("mean"), target.pipeline.regressions[::-1])
    level = sum(preparation.fitted[op.name][0] for op in last)
    series = np.empty((0, len(scores)))
    if target.field.shape[1] == 1:
        values = target.device.get(products.times(target, np.ones((1, 1))))[:, 0]
        hindcast = np.empty(len(scores))
        for model in models:
            hindcast[model.pairs] = model.design @ (model.weights @ values)
        series = preparation.in_data_units(np.array([values[trial.right], hindcast])) + level
    return fitted[:-1], fitted[-1] + level, series


def _on_times(target: Field, rows: np.ndarray, series: np.ndarray) -> tuple[Any, np.ndarray]:
    """The target's samples that were predicted, and on them the mean of each pair's `series`."""
    samples = target.samples
    times, places = np.unique(rows // samples.members, return_inverse=True)
    verified, places = samples.at(times), places * samples.members + rows % samples.members
    counts = np.bincount(places, minlength=verified.size)
    sums = np.array([np.bincount(places, own, verified.size) for own in series])
    return verified, sums.reshape(-1, verified.size) / np.where(counts, counts, np.nan)
