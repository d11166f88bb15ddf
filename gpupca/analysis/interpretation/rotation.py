"""Rotated EOFs."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.backend import CPU, select_device
from gpupca.backend.budget import require_memory
from gpupca.errors import InputError
from gpupca.results.eof import require_eof
from gpupca.results.footprint import Footprint
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.rotated import RotatedResult
from gpupca.results.timed import timed
from gpupca.solvers.conventions import positive_turns
from gpupca.solvers.rotation import check_method, rotation_matrix, working_bytes

FOOTPRINT = Footprint(series=6, patterns=4)
"""The chosen modes, their loadings and the rotated ones, with PCs in double precision."""


@timed
def rotate(result: Any, modes: Modes = None, method: str = "varimax", **how: Any) -> Any:
    """Rotate some modes towards a simple structure. The data is not needed.

    The loadings that are rotated are the EOFs times √λ. The rotated modes are in the order of
    their variance, and each pattern's largest loading is positive.

    Args:
        modes: a count, or a list of mode numbers; by default all that have variance.
        method: "varimax", "quartimax", or the oblique "promax".
        how: `power` of promax (4), and `normalize=False` to leave out Kaiser's normalisation.
    """
    if unknown := how.keys() - {"power", "normalize"}:
        raise InputError(f"rotate has the settings power and normalize, not {unknown.pop()!r}")
    check_method(method, how.get("power"))
    if hasattr(result, "rotated"):
        return result.rotated(modes, method, **how)
    fit = result.unrotated if isinstance(result, RotatedResult) else require_eof(result, "rotate")
    rank = int(np.count_nonzero(fit.variances))
    chosen = mode_positions(rank if modes is None else modes, fit.modes)
    if len(chosen) < 2:
        raise InputError(f"a rotation needs at least 2 modes, not {len(chosen)}: fit or name more")
    if chosen.max() >= rank:
        raise InputError(f"only the first {rank} modes have any variance: rotate those")
    size = FOOTPRINT.beside(fit, len(chosen)) + working_bytes(len(chosen), fit.patterns.dtype)
    require_memory(size, f"rotating {len(chosen)} modes")
    fit = fit if len(chosen) == fit.modes else fit.truncated((chosen + 1).tolist())
    device, relative = select_device(settings.current().device), fit.variances / fit.variances[0]
    loadings = fit.patterns * np.sqrt(relative).astype(fit.patterns.real.dtype)[:, None]
    turn = rotation_matrix(device, loadings.T, method, **how)
    turn = turn[:, np.argsort(-(relative @ abs(turn) ** 2), kind="stable")]
    rotated = turn.T.astype(loadings.dtype) @ loadings
    rotated[:, ~fit.preparation.cells] = 0
    name = f"promax, power {how.get('power') or 4:g}" if method == "promax" else method
    name += "" if how.get("normalize", True) else ", not normalised"
    run = replace(fit.run, device=device.description)
    turns = positive_turns(CPU, rotated).astype(turn.dtype)
    del loadings, rotated
    return RotatedResult.of(run, fit, turn * np.sign(turns), name)
