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
from gpupca.field.known_terms import known_terms
from gpupca.field.labels import Space
from gpupca.field.preparation import Preparation
from gpupca.results.archive import Reader, Writer
from gpupca.solvers.normal import Regressed, Ridge, regress_samples
from gpupca.solvers.pricing import sample_regression


@dataclass(frozen=True, eq=False)
class GapModel:
    """How an ALS fit fills a map: a ridge regression of its observed cells on these loadings."""

    loadings: np.ndarray
    """terms x cells, in the weighted space. The ridge's modes come first, then any known terms."""
    ridge: Ridge
    doubts: np.ndarray
    """What each cell counts for in the ridge, since its loadings are uncertain."""
    combination: np.ndarray | None = None
    """What makes the known terms from the steps' functions of time. Without it, a term is 1."""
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
        writer.array("gap_doubts", self.doubts, [space])
        if self.combination is not None:
            writer.array("gap_combination", self.combination, ["gap_known", "gap_function"])
        if self.before_steps:
            writer.nested("gap_").preparation(self.before_steps, space)

    @classmethod
    def read(cls, reader: Reader, space: Space) -> "GapModel | None":
        if not reader.has("gap_ridge"):
            return None
        ridge, raw = Ridge(*map(np.array, reader.value("gap_ridge"))), reader.nested("gap_")
        loadings = reader.array("gap_loadings", ["gap_term", space])
        model = cls(loadings, ridge, np.ones(space.size))
        if reader.has("array gap_doubts"):
            model = replace(model, doubts=reader.array("gap_doubts", [space]))
        if reader.has("array gap_combination"):
            combination = reader.array("gap_combination", ["gap_known", "gap_function"])
            model = replace(model, combination=combination)
        if raw.has("preparation"):
            model = replace(model, before_steps=raw.preparation(space))
        return model


def filled_before_steps(field: Field, model: GapModel | None) -> tuple[Field, GapModel | None]:
    """The field to project, and the model for any gaps that it has after its steps."""
    if model and model.before_steps:
        return _filled(field, model), None
    return field, model


def gappy_scores(matrix: Matrix, patterns: np.ndarray, model: GapModel | None) -> np.ndarray:
    """Of maps that `model` fills or, without one, by least squares on their observed cells."""
    if model:
        weights = sample_factors(matrix, model).weights
        complete = filled(matrix, weights, model.loadings.T)
        return matrix.device.get(products.times(complete, patterns.T))
    nothing = np.zeros(len(patterns))
    unpenalised = GapModel(patterns, Ridge(nothing, nothing), np.ones(patterns.shape[1]))
    return sample_factors(matrix, unpenalised).weights


def _filled(field: Field, model: GapModel) -> Field:
    raw, known = model.before_steps, None
    assert raw is not None
    if model.combination is not None:
        known = known_terms(field, raw.clock, model.combination)
    with open_matrix(field.before_mixing(), preparation=raw, complete_for=None) as matrix:
        matrix.adopt(sample_regression(len(model.loadings)))
        regressed = sample_factors(matrix, model, known)
    return replace(field, infill=model.infill(regressed.weights, regressed.present))


def sample_factors(
    matrix: Matrix, model: GapModel, known: np.ndarray | None = None, invert: bool = False
) -> Regressed:
    """Each sample's regression on the loadings. `known` is terms x samples, by default ones."""
    require_real(matrix)
    if known is None:
        known = np.ones((len(model.loadings) - len(model.ridge.fixed), matrix.field.shape[0]))
    operator = PanelOperator(matrix)
    return regress_samples(operator, model.loadings, model.ridge, known, model.doubts, invert)


def require_real(matrix: Matrix) -> None:
    if matrix.dtype.kind == "c":
        raise InputError(f"{matrix.field.label}: complex data with gaps that move is not supported")
