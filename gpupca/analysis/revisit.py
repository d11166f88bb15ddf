"""Goes back to the data that a result was fitted on, for what the modes do not hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.pipeline import without_selections
from gpupca.field.preparation import open_like
from gpupca.results.eof import EofResult
from gpupca.seam import Demand, Panel, Product


def at_times(field: Field, positions: np.ndarray) -> Field:
    """The field at some positions of its input's time axis, which are all that its steps see."""
    return replace(field.at_times(positions), steps=without_selections(field.steps))


def by_cells(matrix: Matrix, name: str, flops: float, shared: int = 0, copies: float = 3) -> None:
    """Plan for panel functions that need each cell's whole series."""
    demand = Demand(name, 1, flops, shared + 64 * matrix.field.shape[1], shared, copies)
    matrix.adopt(lambda shape: [demand], cells_are_split=True)


@contextmanager
def fitted_matrix(result: EofResult, data: Any) -> Iterator[Matrix]:
    """The prepared matrix behind `result`, split by cells. `data` may cover more than it."""
    preparation, field = result.preparation, open_like(data, result.space)
    wrong = InputError(f"{field.label} is not the data that this result was fitted on")
    positions = np.flatnonzero(np.isin(field.input_samples.clock.values, preparation.clock.values))
    if len(positions) != len(preparation.clock):
        raise wrong
    field = preparation.field_for(at_times(replace(field, steps=()), positions), result.space)
    field = replace(field, steps=preparation.steps)
    if field.samples.size != result.samples.size:
        raise wrong
    with open_matrix(field, center=preparation.center, preparation=preparation) as matrix:
        by_cells(matrix, "noise fit", 20, 32 * field.samples.size)
        first = np.nan_to_num(result.patterns[0]).conj()[:, None].astype(matrix.dtype)
        scores = matrix.device.get(matrix.sweep(_scores, first)[0])[:, 0]
        expected = np.nan_to_num(result.scores[:, 0]).astype(scores.dtype)
        mismatch = np.linalg.norm(scores - expected) / np.linalg.norm(expected)
        if mismatch > (0.9 if result.gap_model else 0.01):
            raise wrong
        yield matrix


def _scores(panel: Panel, pattern: Array) -> tuple[Any, ...]:
    return (Product(panel.values, pattern[panel.index]),)
