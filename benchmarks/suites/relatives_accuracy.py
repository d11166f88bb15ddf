"""The relatives of PCA on a float32 file, against dense float64 versions of each method."""

from typing import Any

import numpy as np
import scipy.signal
import xarray as xr

import gpupca
from benchmarks.fields import Spec
from benchmarks.harness import Bench
from gpupca.analysis.relatives.hilbert import DEFAULT_PADDING
from tests.relatives import oracles

FIELD = Spec(600, 48, 96)
MODES, LAGS = 10, 4


def run(bench: Bench) -> None:
    path = FIELD.path(bench.folder)
    with xr.open_dataset(path) as file:
        field = file.sst.load()
    halves = field[:, 24:], field[:, :24]
    (values, valid), (left, in_left), (right, _) = map(oracles.prepared, (field, *halves))

    def report(case: str, found: Any, truth: Any, patterns: Any = None, rows: Any = None) -> None:
        errors = {"value_error": float(abs(np.asarray(found) / truth[: len(found)] - 1).max())}
        if patterns is not None:
            likeness = oracles.likeness(patterns.astype(rows.dtype), rows[: len(patterns)])
            errors["pattern_error"] = float(1 - likeness.min())
        bench.add(case, "gpupca", **errors)

    with gpupca.options(device=bench.device):
        trajectory = oracles.lagged(values, LAGS)
        for result, matrix in (
            (gpupca.extended_eof(path, LAGS), trajectory - trajectory.mean(axis=0)),
            (gpupca.ssa(path, LAGS), trajectory),
            (gpupca.hilbert_eof(path), oracles.analytic(values, DEFAULT_PADDING)),
        ):
            _, singular, rows = np.linalg.svd(matrix, full_matrices=False)
            patterns = oracles.flat(result.eofs, valid)
            report(result.kind, result.eigenvalues, singular**2 / (len(matrix) - 1), patterns, rows)

        result = gpupca.mca(*halves)
        columns, singular, _ = np.linalg.svd(left.T @ right / (len(left) - 1), full_matrices=False)
        patterns = oracles.flat(result.left_patterns, in_left)
        report("mca", result.singular_values, singular, patterns, columns.T)

        truth = oracles.canonical_correlations(oracles.pcs(left, 20)[0], oracles.pcs(right, 20)[0])
        report("cca", gpupca.cca(*halves).correlations, truth)

        scores = oracles.pcs(values, MODES)[0]
        factors = np.linalg.eigvals(np.linalg.lstsq(scores[:-1], scores[1:])[0])
        report("pop", np.sort(gpupca.pop(path).eigenvalues), np.sort(factors))
    for padding in (DEFAULT_PADDING, None, 100):
        bench.add("padding", str(padding), transform_error=padding_error(padding))


def padding_error(padding: float | None) -> float:
    """The RMS error of the transform of 500 steps of waves of period near 12, over their RMS."""
    generator = np.random.default_rng(0)
    periods, phases = generator.normal(12, 0.6, 100), generator.uniform(0, 2 * np.pi, 100)
    long = np.cos(2 * np.pi * np.arange(4500)[:, None] / periods + phases)
    truth = scipy.signal.hilbert(long, axis=0)[2000:2500]
    truth -= truth.mean(axis=0)
    result = gpupca.hilbert_eof(truth.real, 100, padding=padding)
    return float((result.pcs.values @ result.eofs.values - truth).imag.std() / truth.real.std())
