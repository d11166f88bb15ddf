"""Figures."""

from typing import Any

from gpupca.output import PathLike, atomic


def save_sheet(result: Any, path: PathLike) -> None:
    """The leading patterns of a latitude-longitude field beside their PCs."""
    from matplotlib.figure import Figure

    figure = Figure((11, 8), layout="constrained")
    for mode, (left, right) in enumerate(figure.subplots(min(3, result.modes), 2, squeeze=False)):
        result.eofs[mode].plot(ax=left)
        result.pcs[:, mode].plot(ax=right)
    with atomic(path) as temporary:
        figure.savefig(temporary, format="png")
