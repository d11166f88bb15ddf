"""What a fit to a field with gaps keeps, and the scores of other maps with gaps."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.engine import products
from gpupca.engine.filled import filled
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.infill import Infill
from gpupca.field.labels import Space
from gpupca.field.preparation import Preparation
from gpupca.results.archive import Reader, Writer
from gpupca.solvers.normal import Ridge, regress_samples
from gpupca.solvers.pricing import sample_regression


@dataclass(frozen=True, eq=False)
class GapModel:
    """How an ALS fit fills a map: a ridge regression of its observed cells on these loadings."""

    loadings: np.ndarray
    """terms x cells, in the weighted space; 0 at masked cells."""
    ridge: Ridge
    before_steps: Preparation | None = None
    """Given if the model is of the record before the steps, in this weighted space of its own."""

    def infill(
        self, weights: np.ndarray, rows: np.ndarray, allowance: np.ndarray | None = None
    ) -> Infill:
        raw = self.before_steps
        assert raw is not None
        loadings = np.nan_to_num(raw.in_data_units(self.loadings)).astype(self.loadings.dtype)
        mean = np.where(raw.cells, np.ravel(raw.removed(slice(1))), np.nan)
        return Infill(weights, loadings, mean, rows, allowance)

    def write(self, writer: Writer, space: Space) -> None:
        writer.array("gap_loadings", self.loadings, ["gap_term", space])
        writer.value("gap_ridge", [self.ridge.fixed.tolist(), self.ridge.counted.tolist()])
        if self.before_steps:
            writer.nested("gap_").preparation(self.before_steps, space)

    @classmethod
    def read(cls, reader: Reader, space: Space) -> "GapModel | None":
        if not reader.has("gap_ridge"):
            return None
        ridge, raw = Ridge(*map(np.array, reader.value("gap_ridge"))), reader.nested("gap_")
        loadings = reader.array("gap_loadings", ["gap_term", space])
        return cls(loadings, ridge, raw.preparation(space) if raw.has("preparation") else None)


def filled_before_steps(field: Field, model: GapModel | None) -> tuple[Field, GapModel | None]:
    """The field to project, and the model for any gaps that it has after its steps."""
    if model and model.before_steps:
        return _filled(field, model), None
    return field, model


def gappy_scores(matrix: Matrix, patterns: np.ndarray, model: GapModel | None) -> np.ndarray:
    """Of maps that `model` fills or, without one, by least squares on their observed cells."""
    if model:
        weights = sample_factors(matrix, model)[0]
        complete = filled(matrix, weights, model.loadings.T)
        return matrix.device.get(products.times(complete, patterns.T))
    nothing = np.zeros(len(patterns))
    return sample_factors(matrix, GapModel(patterns, Ridge(nothing, nothing)))[0]


def _filled(field: Field, model: GapModel) -> Field:
    raw = field.before_mixing()
    with open_matrix(raw, preparation=model.before_steps, complete_for=None) as matrix:
        matrix.adopt(sample_regression(len(model.loadings)))
        weights, sums = sample_factors(matrix, model)
    return replace(field, infill=model.infill(weights, sums[-1] > 0))


def sample_factors(
    matrix: Matrix, model: GapModel, means: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's regression on the loadings (samples x terms), and its packed normal matrix."""
    require_real(matrix)
    return regress_samples(PanelOperator(matrix), model.loadings, model.ridge, means)


def require_real(matrix: Matrix) -> None:
    if matrix.dtype.kind == "c":
        raise InputError(f"{matrix.field.label}: complex data with gaps that move is not supported")
