"""Goes back to the data that a result was fitted on, for what the modes do not hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.engine import products
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.engine.planning.pricing import whole_series
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.preparation import open_like
from gpupca.field.steps import without_selections
from gpupca.results.eof import EofResult

SAME_PC, SAME_PC_WITH_GAPS = 0.01, 0.9
"""By how much of its length the data's first PC may differ from the result's. Gaps count as zeros
here, where the fit estimated them."""


def at_times(field: Field, positions: np.ndarray) -> Field:
    """The field at some positions of its input's time axis, which are all that its steps see."""
    return replace(field.at_times(positions), steps=without_selections(field.steps))


@contextmanager
def fitted_matrix(result: EofResult, data: Any) -> Iterator[Matrix]:
    """The matrix behind `result`, in panels of whole series. `data` may cover more than it."""
    preparation, field = result.preparation, open_like(data, result.space)
    wrong = InputError(f"{field.label} is not the data that this result was fitted on")
    positions = preparation.times_in(field)
    if len(positions) != len(preparation.clock):
        raise wrong
    field = preparation.field_for(at_times(replace(field, steps=()), positions), result.space)
    field = replace(field, steps=preparation.steps)
    if field.samples.size != result.samples.size:
        raise wrong
    with open_matrix(field, center=preparation.center, preparation=preparation) as matrix:
        matrix.adopt(whole_series("noise fit", 20, 32 * field.samples.size))
        scores = matrix.device.get(products.times(matrix, result.patterns[:1].conj().T))[:, 0]
        expected = np.nan_to_num(result.scores[:, 0]).astype(scores.dtype)
        mismatch = np.linalg.norm(scores - expected) / np.linalg.norm(expected)
        if mismatch > (SAME_PC_WITH_GAPS if result.gap_model else SAME_PC):
            raise wrong
        yield matrix
