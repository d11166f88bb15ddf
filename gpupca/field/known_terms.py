"""The functions of time that a field's steps remove, for a model of its gaps to fit as well.

Fitted to the observed values alone, a climatology or a trend would take part of the signal. Left to
the modes, its errors in the gaps would turn into false modes.
"""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from gpupca.backend import CPU
from gpupca.field.field import Field
from gpupca.field.pipeline import Pipeline
from gpupca.field.steps import Anomalies
from gpupca.sources.clock import Clock

MOST_TERMS = 26
"""Room for the hours of a day and a trend. Of more, such as the days of a year, the smoothest are
kept: each term adds to every normal matrix, and a few years do not determine each day's mean."""
DEPENDENT = 1e-9
"""A combination whose variance is under this share of the largest is taken for zero."""


def independent_terms(field: Field, present: np.ndarray) -> np.ndarray:
    """terms x functions: what makes them orthonormal over the `present` samples.

    The smoothest come last, and the very last is 1.
    """
    products = roughness = 0.0
    members = field.input_samples.members
    for rows, functions in _functions(field, field.input_samples.clock):
        seen, changes = functions[present[rows]], functions[members:] - functions[:-members]
        products = products + seen.T @ seen / present.sum()
        roughness = roughness + changes.T @ changes
    assert isinstance(products, np.ndarray)
    ones, means = np.eye(len(products))[-1], products[-1]
    sizes = np.sqrt(products.diagonal())
    centring = (np.eye(len(products)) - np.outer(means, ones)) / np.where(sizes, sizes, 1)[:, None]
    variances, directions = np.linalg.eigh(centring @ products @ centring.T)
    kept = variances > DEPENDENT * max(variances[-1], 1)
    terms = (directions[:, kept] / np.sqrt(variances[kept])).T @ centring
    roughest_first = np.linalg.eigh(terms @ roughness @ terms.T)[1].T[::-1]
    return np.vstack([roughest_first @ terms, ones])


def known_terms(field: Field, training: Clock, combination: np.ndarray) -> np.ndarray:
    """terms x samples before the steps, for the `independent_terms` of the `training` record."""
    return np.hstack([combination @ functions.T for _, functions in _functions(field, training)])


def _functions(field: Field, training: Clock) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of samples, each with its samples x functions. The last function is 1."""
    on_this_record = takewhile(
        lambda step: step.only_subtracts or not step.mixes_times, field.steps
    )
    steps = [step for step in on_this_record if step.only_subtracts]
    if any(step.averages_times for step in field.steps) and training.calendar:
        # A season's mean needs the climatology of each month in it.
        steps.append(Anomalies("month", None))
    record = field.record(training)
    regressions = Pipeline.of(steps, record, center=True).regressions
    time_bytes = 8 * record.members * sum(regression.terms for regression in regressions)
    for times in CPU.spans(len(record.clock), time_bytes):
        first, last, _ = times.indices(len(record.clock))
        rows = np.arange(first * record.members, last * record.members)
        yield rows, np.hstack([regression.basis(rows, slice(None)) for regression in regressions])
