"""A start for ALS on a long matrix, from a few of its columns.

A few thousand columns determine the whole side's factors nearly as well as all. So the iterations
run on those, in memory, and the matrix itself often needs only one, or half of one.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.panel import AlongSplit, Into, Panel, PanelFunction, Product
from gpupca.solvers import als_panels, conjugate
from gpupca.solvers.als import Als, Coverage, Model
from gpupca.solvers.normal import observed_mask, pair_products
from gpupca.solvers.pricing import THINNED_COLUMNS
from gpupca.solvers.variational import VariationalAls

HARDLY_TURNED = 0.01
"""If an iteration moves less of the modes' variance than this out of their span, the next one
would change the eigenvalues by about its square."""


class Thinned:
    """Some columns of a solver's matrix as one panel, with what ALS asks of an operator."""

    def __init__(self, solver: Als) -> None:
        operator, device = solver.operator, solver.device
        self.device, self.dtype, self.size = device, operator.dtype, operator.size
        self.cells_are_split, self.random = operator.cells_are_split, operator.random
        present = np.flatnonzero(operator.present()[int(self.cells_are_split)])
        generator = np.random.default_rng(solver.seed)
        self.columns = np.sort(generator.choice(present, THINNED_COLUMNS, replace=False))
        # In a tuple, so that they stay on the host.
        values, mask = operator.sweep(_gathered, (self.columns,))
        self.panel = Panel(device, values.T, mask.T > 0, np.arange(self.size), self.columns)

    def squared_norm(self) -> float:
        return float(self.device.column_squares(self.panel.values).sum())

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        panel = self.panel
        observed: Array = panel.observed

        def share(own: slice) -> list[Any]:
            part = replace(panel, values=panel.values[:, own], observed=observed[:, own])
            given = (one.values[own] if isinstance(one, AlongSplit) else one for one in arguments)
            outputs = function(replace(part, cells=panel.cells[own]), *given)
            return [one.left @ one.right if isinstance(one, Product) else one for one in outputs]

        shares = self.device.in_shares(share, len(self.columns), panel.values.nbytes)
        return tuple(map(self._merged, zip(*shares, strict=True)))

    def sides(self, whole: Array, split: Array) -> tuple[Array, Array]:
        return (whole, split) if self.cells_are_split else (split, whole)

    def among_all(self, model: Model, length: int) -> Model:
        """Its model as one of the matrix, which has `length` columns and no data in the others."""
        assert model.split is not None
        xp, columns = self.device.xp, self.device.put(self.columns)
        split = xp.zeros((len(model.split), length), model.split.dtype)
        counts = xp.zeros(length, model.counts[1].dtype)
        split[:, columns], counts[columns] = model.split, model.counts[1]
        return replace(model, split=split, counts=(model.counts[0], counts))

    def _merged(self, outputs: tuple[Any, ...]) -> Array:
        if isinstance(outputs[0], AlongSplit):
            return self.device.xp.concatenate([own.values for own in outputs])
        return sum(outputs[1:], outputs[0])


def thinned_solver(solver: Als) -> Als:
    """One pass gathers its columns."""
    part, known = Thinned(solver), solver.known
    if not part.cells_are_split:
        known = known[:, solver.device.put(part.columns)]
    seen: Array = part.panel.observed
    coverage = Coverage(float(seen.sum()), int(seen.any(axis=1).sum()), THINNED_COLUMNS)
    return solver.on_part(part, coverage, known)


def continued(solver: Als, thinned: Model, rank: int, tolerance: float) -> Model:
    """The fit to the whole matrix, from that to some of its columns."""
    if isinstance(solver, VariationalAls) and _samples_are_known(solver, thinned, rank):
        return _with_all_cells(solver, solver.cut(thinned, rank))
    start = replace(solver.resized(thinned, rank), patchiness=thinned.patchiness)
    start = replace(start, persistence=thinned.persistence)
    if rank > len(thinned.amplitudes):
        # All columns may show modes that a few could not tell from noise.
        return solver.fit(start, tolerance)
    return solver.fit(start, tolerance, _near(solver, start))


def _samples_are_known(solver: Als, thinned: Model, rank: int) -> bool:
    """Whether further cells could hardly turn the samples' factors, or show further modes."""
    if not solver.operator.cells_are_split or rank > len(thinned.amplitudes):
        return False
    amplitudes = thinned.amplitudes[:rank]
    return bool(_doubt(solver, thinned, rank) < HARDLY_TURNED * (amplitudes @ amplitudes))


def loss_in_the_gaps(solver: Als, thinned: Model) -> float:
    """The share by which the samples' errors raise an estimate's variance, through the loadings."""
    rank, coverage = len(thinned.amplitudes), solver.coverage
    fitted_share = len(thinned.whole) * coverage.split / coverage.values
    return _doubt(solver, thinned, rank) / thinned.noise * fitted_share


def _doubt(solver: Als, thinned: Model, rank: int) -> float:
    """The variance that the errors of the samples' factors give a value."""
    doubts = thinned.spreads[0][0].diagonal()[:rank] / solver.coverage.whole
    return float(doubts @ thinned.amplitudes[:rank])


def _with_all_cells(solver: Als, thinned: Model) -> Model:
    """Half an iteration, at under half the cost. The few cells' covariances stand for all."""
    device, whole = solver.device, thinned.whole
    products = pair_products(device, whole, thinned.covariance)
    arguments = whole * solver.matrix.gain, products, thinned.ridges[1]
    if len(whole) < conjugate.FEWEST_TERMS:
        split, counts = solver.operator.sweep(als_panels.own_columns, *arguments)
    else:
        more = solver.matrix.gain, thinned.noise, *conjugate.Preconditioned.of(device, thinned)
        split, counts = solver.operator.sweep(conjugate.own_columns, *arguments, *more)
    spreads = thinned.spreads[0], thinned.spreads[1] * solver.coverage.split / THINNED_COLUMNS
    return replace(
        thinned,
        split=split.T,
        counts=(thinned.counts[0], counts),
        spreads=spreads,
        iterations=thinned.iterations + 1,
    )


def _near(solver: Als, start: Model) -> Callable[[Model], bool]:
    span = np.linalg.qr(solver.device.get(start.whole).T.astype(float))[0]

    def hardly_turned(model: Model) -> bool:
        modes = solver.device.get(model.whole[: len(model.amplitudes)]).astype(float)
        modes *= model.amplitudes[:, None] ** 0.5
        return bool(((modes @ span) ** 2).sum() > (1 - HARDLY_TURNED) * (modes**2).sum())

    return hardly_turned


def _gathered(panel: Panel, chosen: tuple[np.ndarray]) -> tuple[Any, ...]:
    (columns,) = chosen
    own = np.flatnonzero(np.isin(panel.cells, columns, kind="table"))
    index, rows = panel.device.put(own), np.searchsorted(columns, panel.cells[own])
    observed = panel.observed
    if observed is not None:
        observed = panel.device.xp.broadcast_to(observed, panel.values.shape).take(index, axis=1)
    part = replace(panel, values=panel.values.take(index, axis=1), observed=observed)
    return Into(len(columns), rows, part.values.T), Into(len(columns), rows, observed_mask(part).T)
