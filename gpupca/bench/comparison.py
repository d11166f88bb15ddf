"""gpupca and each installed peer, on the user's own files."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import IO, Any

from gpupca import settings
from gpupca.backend import gpu_count, resources, select_device
from gpupca.bench import gpu_peers, machine, peers, reference
from gpupca.bench.processes import Limits, measure
from gpupca.bench.survey import task_of
from gpupca.bench.table import shown, table
from gpupca.bench.task import Opening, Task
from gpupca.bench.timing import OK, Row
from gpupca.errors import DeviceError, InputError
from gpupca.version import __version__


@dataclass(frozen=True)
class Peer:
    title: str
    package: str
    """The distribution whose version is reported."""
    contender: Callable[..., Any]
    needs_gpu: bool = False


PEERS = {
    "torch-cuda": Peer("torch on the GPU", "torch", gpu_peers.torch_lowrank, needs_gpu=True),
    "dask-cuda": Peer("Dask + CuPy", "dask", gpu_peers.dask_compressed, needs_gpu=True),
    "cuml": Peer("cuML", "cuml", gpu_peers.cuml_truncated, needs_gpu=True),
    "scipy": Peer("SciPy svds", "scipy", peers.scipy_svds),
    "torch": Peer("torch.svd_lowrank", "torch", peers.torch_lowrank),
    "sklearn": Peer("scikit-learn", "scikit-learn", peers.scikit_learn),
    "gram": Peer("NumPy Gram script", "numpy", peers.numpy_gram),
    "dask": Peer("Dask svd_compressed", "dask", peers.dask_compressed),
    "xeofs": Peer("xeofs", "xeofs", peers.xeofs_eof),
    "eofs": Peer("eofs", "eofs", peers.eofs_eof),
}
DEFAULT_MODES = 10
WITH_GAPS = "gpupca, modelling the gaps"
COLUMNS = ("contender", "seconds", "ratio", "first_run", "whole_process", "peak_MB", "error")
REFERENCE_PATIENCE = 5
"""Times the limit of a contender. It works in float64, and every error depends on it."""
SECONDS_TO_START_A_GPU = 120


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` measured. It prints as a table."""

    facts: dict[str, Any]
    """The input, the matrix, the machine and the limits."""
    rows: list[Row]
    """One for each contender, gpupca first. Only those whose `status` is "ok" have figures."""
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return self.facts | {"rows": self.rows, "notes": self.notes}

    def __repr__(self) -> str:
        heading = (
            "{input}\n{modes} modes of {samples:,} samples x {cells:,} cells in {dtype}, "
            "with the weights {weights}\ngpupca {version} on {machine}, device {device}\n"
            "Each process had {threads} threads, {timeout:g} s and {memory_MB:,} MB."
        ).format_map(self.facts | {"input": shown(self.facts["input"])})
        finished = [row for row in self.rows if row["status"] == OK]
        figures = [{key: row.get(key) for key in COLUMNS} for row in finished]
        lines = [heading, "", table(figures), ""] if finished else [heading, ""]
        for row in self.rows:
            if phases := row.get("phases"):
                spent = ", ".join(f"{shown(seconds)} s {name}" for name, seconds in phases.items())
                lines.append(f"{row['contender']}: {spent}")
            if row["status"] != OK:
                lines.append(f"{row['contender']}: {row['status']} ({shown(row['note'])})")
        return "\n".join(lines + self.notes)


def compare(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    variable: str | None = None,
    modes: int | None = None,
    *,
    peers: Sequence[str] | None = None,
    repeats: int = 3,
    timeout: float = 300,
    select: Mapping[str, Any] | None = None,
    weights: str = "auto",
    **opening: Any,
) -> Comparison:
    """Time gpupca and each installed peer from the same files to the same weighted modes.

    The device, the threads and the limit on memory are those of `gpupca.options`. Cells with gaps
    are left out for all, since no peer takes them, and gpupca is also timed with them.

    Args:
        source: a path, glob, folder or URL, or a list of them.
        variable: its name, if the source has several.
        modes: a count. Left out, it is 10, or as many as the data allow.
        peers: some of "scipy", "torch", "sklearn", "gram", "dask", "xeofs" and "eofs", and with a
            GPU "torch-cuda", "dask-cuda" and "cuml". By default all.
        repeats: the most calls in each process.
        timeout: the seconds after which a process is stopped.
        select: the arguments of `Field.select`, as in {"lat": (20, 80)}.
        weights: "auto", "coslat", "area", "volume" or "none".
        opening: further arguments of `open_field`, such as `sample_dim` or `concat`.
    """
    repeats, asked = settings.whole_number("repeats", repeats), settings.current()
    modes = None if modes is None else settings.whole_number("modes", modes)
    limits = Limits(
        settings.real_number("timeout", timeout, 0),
        memory=asked.memory or resources.default_budget(),
        threads=asked.threads or resources.thread_count(),
    )
    limits, device = _with_device(limits, asked.device)
    chosen = _chosen(peers, limits.device != "cpu")
    how = _opening(source, {"variable": variable, **opening}, select or {}, weights)
    _announce("reading the field, to find its land and gaps")
    task, field = task_of(how, limits.threads), how.field()
    samples, cells = task.shape
    most = min(samples - 1, cells + task.cells_with_gaps)
    if modes is not None and modes > most:
        raise InputError(f"{field.label} has at most {most} modes, and {modes} were asked for")
    modes = modes or min(DEFAULT_MODES, most)
    rows, notes = _race(task, modes, chosen, repeats, limits)
    facts = {"input": field.label, "samples": samples, "cells": cells, "dtype": task.dtype}
    facts |= {"cells_with_gaps": task.cells_with_gaps, "weights": field.weighting, "modes": modes}
    facts |= {"version": __version__, "machine": machine.processor(), "device": device}
    facts |= {"threads": limits.threads, "timeout": limits.seconds}
    facts |= {"memory_MB": round(limits.memory / 1e6), "peers_reader": task.parts[0].library}
    return Comparison(facts, rows, notes + _notes(task, modes))


def _race(
    task: Task, modes: int, chosen: list[Peer], repeats: int, limits: Limits
) -> tuple[list[Row], list[str]]:
    """The rows, and a note if they have no errors."""
    rows, notes = [], []

    def enter(name: str, package: str, contender: Callable[..., Any], *more: Any) -> Row:
        _announce(f"running {name}")
        row = {"contender": name, **measure(contender, [file, modes, *more], repeats, limits)}
        with suppress(PackageNotFoundError):
            row["version"] = __version__ if package == "gpupca" else version(package)
        return row

    ours = peers.ours, "auto", limits.memory, limits.threads
    # A file without a name, since it may hold a URL's credentials and must never be left behind.
    with tempfile.TemporaryFile() as file:
        task.write(file)
        if task.shape[1] >= modes:
            rows.append(enter("gpupca", "gpupca", *ours))
            rows += [enter(peer.title, peer.package, peer.contender) for peer in chosen]
            notes = _score(rows, file, modes, limits)
        if task.cells_with_gaps:
            rows.append(enter(WITH_GAPS, "gpupca", *ours, True))
    return [{key: row[key] for key in row if not key.startswith("_")} for row in rows], notes


def _score(rows: list[Row], file: IO[bytes], modes: int, limits: Limits) -> list[str]:
    """Give each row that finished its error, and its time over gpupca's."""
    finished = [row for row in rows if row["status"] == OK]
    if not finished:
        return []
    _announce("finding the float64 reference")
    patient = replace(limits, seconds=REFERENCE_PATIENCE * limits.seconds)
    exact = measure(reference.reference, [file, modes, limits.memory], 1, patient)
    for row in finished:
        if rows[0]["status"] == OK:
            row["ratio"] = row["seconds"] / rows[0]["seconds"]
        if exact["status"] == OK:
            row["error"] = reference.largest_error(row["_eigenvalues"], exact["_eigenvalues"])
    if exact["status"] == OK:
        return []
    return [f"No error is known. The float64 reference: {exact['status']} ({exact['note']})."]


def _notes(task: Task, modes: int) -> list[str]:
    notes, gappy, cells = [], task.cells_with_gaps, task.shape[1]
    if empty := len(task.samples) - task.shape[0]:
        notes.append(f"Samples without any value were left out: {empty:,}.")
    if gappy:
        notes.append(f"Of {cells + gappy:,} cells with values, {gappy:,} have gaps.")
    if cells < modes:
        return [*notes, f"No peer takes gaps, and too few cells are left for {modes} modes."]
    if gappy:
        notes.append(
            f"No peer takes gaps, so those cells were left out for all. Only '{WITH_GAPS}' "
            "keeps them: it solves another problem, and has no ratio or error."
        )
    if task.parts[0].library == "gpupca":
        notes.append("The peers have no loader of their own for this input, and used gpupca's.")
    return notes


def _opening(source: Any, options: dict[str, Any], select: Mapping[str, Any], how: Any) -> Opening:
    several = isinstance(source, list | tuple)
    if not all(isinstance(item, str | os.PathLike) for item in (source if several else [source])):
        raise InputError("bench takes paths or URLs, since each contender reads them for itself")
    if not isinstance(how, str) or not isinstance(options.get("lat") or "", str):
        raise InputError("bench takes the weights and lat by name, and not as arrays")
    selections = []
    for name, wanted in select.items():
        wanted = (wanted.start, wanted.stop) if isinstance(wanted, slice) else wanted
        selections.append((name, wanted, isinstance(wanted, tuple)))
    paths = list(map(os.fspath, source)) if several else os.fspath(source)
    return Opening(paths, options, selections, how)


def _chosen(names: Sequence[str] | None, has_gpu: bool) -> list[Peer]:
    if names is None:
        return [peer for peer in PEERS.values() if has_gpu or not peer.needs_gpu]
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        if name not in PEERS:
            raise InputError(f"there is no peer {name!r}; choose from {', '.join(PEERS)}")
        if PEERS[name].needs_gpu and not has_gpu:
            raise InputError(f"the peer {name} needs a GPU, and the device is the CPU")
    return [PEERS[name] for name in names]


def _with_device(limits: Limits, name: str) -> tuple[Limits, str]:
    """The limits with what `name` comes to on this machine, and that device's description."""
    if name == "cpu" or not gpu_count():
        return limits, select_device(name).description
    trial = Limits(SECONDS_TO_START_A_GPU)
    found = measure(machine.chosen_device, [name], 1, trial)
    if found["status"] != OK:
        raise DeviceError(found["note"])
    return replace(limits, device=name if found["is_gpu"] else "cpu"), found["description"]


def _announce(text: str) -> None:
    if settings.current().progress:
        print(f"gpupca: {text}", file=sys.stderr, flush=True)
