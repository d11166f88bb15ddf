"""A task's eigenvalues in float64, in bounded memory and with none of gpupca's solvers.

The matrix is cut along its long side into panels P, so that the short side's Gram matrix is
G = Σ P Pᵀ. A small G is formed, and given to LAPACK. Otherwise the eigenvalues are the Ritz values
of the block Krylov space [Q, G Q, G² Q, ...], which rise to them with each pass.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpupca.backend import resources
from gpupca.bench.survey import exact_type, pieces, values_of
from gpupca.bench.task import Task
from gpupca.bench.timing import Row, Work
from gpupca.errors import ConvergenceError

Panels = Callable[[], Iterator[np.ndarray]]
LARGEST_GRAM = 3000
"""Up to this order, forming G costs no more than the passes of an iteration."""
PANEL_VALUES = 2**22
"""32 MB in float64."""
SHARE_FOR_VALUES = 0.25
"""Of the memory. One piece is read while another is held, with a chunk inflated beside it."""
PANELS_IN_A_PIECE = 8
"""At least. Cutting and widening a panel takes some six times its values' stored size."""
SPARE_VECTORS = 20
"""Beyond the modes, so that close eigenvalues at the edge do not slow the iteration."""
SETTLED, MOST_PASSES = 1e-10, 100
"""The relative rise in one pass at which a Ritz value is taken as exact."""
ROUND_OFF = 1e-13
"""Of the first eigenvalue: what float64 leaves uncertain in any eigenvalue of G."""
LEAST_SCORED = 1e-10
"""Of the first eigenvalue. Smaller ones are hardly known, and have no relative error."""


def reference(path: str, modes: int, memory: int) -> Work:
    """A contender, so that it runs under the limits too."""
    task = Task.load(path)

    def work() -> Row:
        return {"_eigenvalues": eigenvalues(task, modes, resources.free_bytes(memory)).tolist()}

    return work


def eigenvalues(task: Task, modes: int, memory: int) -> np.ndarray:
    """`memory` is the bytes that are free for it."""
    panels, short = _panels(task, memory), min(task.shape)
    if short <= max(LARGEST_GRAM, 4 * modes):
        gram = np.zeros((short, short))
        for panel in panels():
            gram += panel @ panel.T
        squares = np.linalg.eigvalsh(gram)[::-1][:modes]
    else:
        squares = _by_iteration(panels, short, modes)
    return squares / (task.shape[0] - 1)


def largest_error(found: Sequence[float], exact: Sequence[float]) -> float:
    """The largest relative error of an eigenvalue. One that was not found counts as 0."""
    scored = np.array([value for value in exact if value > LEAST_SCORED * exact[0]])
    padded = np.concatenate([found, np.zeros(len(scored))])[: len(scored)]
    return float(abs(padded / scored - 1).max(initial=0))


def _panels(task: Task, memory: int) -> Panels:
    """Short side x a stretch of the long side. A field that has no room is read in each pass."""
    (source,) = task.opening.field().sources
    is_wide = task.shape[0] <= task.shape[1]
    dims = source.space_dims if is_wide else (source.time_dim,)
    room = int(SHARE_FOR_VALUES * memory) // exact_type(source).itemsize
    cut = list(pieces(source, dims, room))
    kept = values_of(source) if len(cut) == 1 else None
    column_of = np.cumsum(task.complete) - 1
    step = max(1, min(PANEL_VALUES, room // PANELS_IN_A_PIECE) // min(task.shape))

    def panels() -> Iterator[np.ndarray]:
        for piece, rows, cells in cut:
            values = values_of(piece) if kept is None else kept
            all_rows = np.flatnonzero(task.samples[rows])
            all_cells = np.flatnonzero(task.complete[cells])
            for start in range(0, len(all_cells if is_wide else all_rows), step):
                if is_wide:
                    own = all_cells[start : start + step]
                    block = values.take(own, axis=1)[all_rows]
                else:
                    own = all_cells
                    block = values[all_rows[start : start + step]].take(own, axis=1)
                columns = column_of[cells[own]]
                panel = block - task.means[columns]
                panel *= task.weights[columns]
                yield panel if is_wide else panel.T

    return panels


def _by_iteration(panels: Panels, short: int, modes: int) -> np.ndarray:
    block = np.random.default_rng(0).standard_normal((short, modes + SPARE_VECTORS))
    basis, projected = np.empty((short, 0)), np.empty((0, 0))
    before: np.ndarray = np.zeros(modes)
    for _ in range(MOST_PASSES):
        block = block[:, : short - basis.shape[1]]
        # Once is not enough where the block lies almost wholly within the basis.
        for _ in range(3):
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        image = np.zeros_like(block)
        for panel in panels():
            image += panel @ (panel.T @ block)
        basis = np.hstack([basis, block])
        projected = np.pad(projected, (0, block.shape[1]))
        projected[:, -block.shape[1] :] = basis.T @ image
        ritz = np.linalg.eigvalsh(projected, "U")[::-1][:modes]
        if basis.shape[1] == short or (ritz - before <= SETTLED * ritz + ROUND_OFF * ritz[0]).all():
            return ritz
        block, before = image, ritz
    raise ConvergenceError(f"the reference has not settled in {MOST_PASSES} passes")
