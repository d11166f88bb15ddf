"""The peers at their fastest settings that reach five digits, found with the answer in hand."""

import json
import math
from pathlib import Path
from typing import Any

from benchmarks.harness import REFERENCE_SECONDS, Bench
from gpupca.bench import loader, peers, processes
from gpupca.bench.reference import largest_error
from gpupca.bench.timing import Row, Work
from gpupca.solvers.problem import DEFAULT_TOLERANCE

TORCH, SCIPY = "torch.svd_lowrank", "SciPy svds"
SETTINGS: dict[str, Any] = {TORCH: range(1, 13), SCIPY: (0.3, 0.1, 0.03, 0.01, 1e-3)}
"""Iterations and tolerances, the cheapest first."""
CONTENDERS = {TORCH: peers.torch_lowrank, SCIPY: peers.scipy_svds}
ROUND_OFF = 1e-3
"""An error under this that no longer halves is float32's, which no setting removes."""


def measure_tuned(bench: Bench, case: str, path: Path, modes: int, runs: int = 2) -> None:
    for name, contender in CONTENDERS.items():
        if not bench.wants(case, name) or not (setting := best_setting(bench, name, path, modes)):
            continue
        if row := bench.measure(case, name, contender, bench.task(path), modes, setting, runs=runs):
            row.setdefault("note", f"{'niter' if name == TORCH else 'tol'}={setting}")


def best_setting(bench: Bench, name: str, path: Path, modes: int) -> float | None:
    """None if the peer is not installed."""
    cached = bench.folder / f"{path.name}.{modes}.{name}.json"
    if not cached.exists():
        arguments = [name, bench.task(path), bench.reference(path, modes)]
        found = processes.measure(_search, arguments, 1, processes.Limits(REFERENCE_SECONDS))
        if "setting" not in found:
            return None
        cached.write_text(json.dumps(found["setting"]))
    return json.loads(cached.read_text())


def _search(name: str, task_path: str, exact: list[float]) -> Work:
    values = loader.load(loader.prepared(task_path))
    solve = peers.scipy_modes
    if name == TORCH:
        import torch

        values, solve = torch.from_numpy(values), peers.torch_modes

    def work() -> Row:
        best, least = None, math.inf
        for setting in SETTINGS[name]:
            found = peers.found(solve(values, len(exact), setting), len(values))
            error = largest_error(found["_eigenvalues"], exact)
            if least / 2 < error < ROUND_OFF:
                break
            best, least = setting, error
            if error <= DEFAULT_TOLERANCE:
                break
        return {"setting": best}

    return work
