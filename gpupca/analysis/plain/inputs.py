"""The kinds of matrix that `svd` and the backends take."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.backend import CPU, Device, gpu_holding, select_device
from gpupca.backend.dlpack import borrowed
from gpupca.errors import InputError, in_use, require
from gpupca.sources.reader import reading
from gpupca.sources.sparse import SparseRows, sparse_rows

BATCH_VALUES = 1 << 22


def opened(source: Any) -> Any:
    """An array as it is, another library's as a view, and AnnData's file as its matrix X."""
    if isinstance(source, list) and source and all(isinstance(row, list) for row in source):
        with suppress(ValueError):
            return np.array(source)
    if not isinstance(source, str | os.PathLike):
        return borrowed(source)
    path = Path(source).expanduser()
    if path.suffix.lower() == ".h5ad":
        import h5py

        with reading(str(source)):
            file = h5py.File(path, "r")
    elif (path / "X").is_dir() and (path / "obs").is_dir():
        with reading(str(source)):
            file = require("zarr", f"{source}: a Zarr store").open_group(path, mode="r")
    else:
        return source
    if "X" not in file:
        raise InputError(f"{source}: it has no matrix X")
    return file["X"]


def is_on_host(matrix: Any) -> bool:
    """Whether this is a plain 2-D array of numbers, and no option asks for the engine."""
    return (
        type(matrix) is np.ndarray
        and matrix.ndim == 2
        and matrix.size > 0
        and matrix.dtype.kind in "biufc"
        and may_skip_engine()
    )


def may_skip_engine() -> bool:
    """Whether no option is set that only the engine honours."""
    options = settings.current()
    on_cpu = options.device in ("auto", "cpu")
    return on_cpu and not (options.memory or options.checkpoint or options.progress)


def is_on_disk(array: Any) -> bool:
    """Whether this is an h5py or Zarr array, or a memory map that is larger than a batch."""
    if type(array) not in (np.ndarray, np.memmap):
        return _is_a(array, "h5py", "Dataset") or _is_a(array, "zarr", "Array")
    owner = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return array.size > BATCH_VALUES and isinstance(owner, mmap.mmap)


def is_linear_operator(matrix: Any) -> bool:
    return _is_a(matrix, "scipy.sparse.linalg", "LinearOperator")


def is_field(matrix: Any) -> bool:
    return _is_a(matrix, "gpupca.field.field", "Field")


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without loading the module."""
    return isinstance(value, getattr(in_use(module), name, ()))


def home_of(array: Any) -> Device:
    """The GPU that a CuPy array is on, and the CPU for anything else."""
    input_gpu = gpu_holding(array)
    return CPU if input_gpu is None else select_device("cuda", input_gpu)


def dense_batches(matrix: Any, samples: int = 1) -> Iterator[np.ndarray]:
    """All samples on the host, in order. A batch has at least `samples`, if so many are left."""
    length, cells = matrix.shape
    step, rows = max(samples, BATCH_VALUES // cells), sparse_rows(matrix)
    for start in range(0, length, step):
        run = slice(start, min(start + step, length))
        if rows is not None:
            yield _dense_samples(rows, run)
        elif is_field(matrix):
            from gpupca.engine.rows import read_times

            yield read_times(matrix.sources, np.arange(run.start, run.stop), matrix.dtype)
        else:
            yield CPU.get(matrix[run])


def _dense_samples(rows: SparseRows, run: slice) -> np.ndarray:
    parts = []
    for number, own in enumerate(rows.runs):
        if rows.transposed:
            parts.append(rows.read(number)[:, run].toarray())
        elif own.start < run.stop and run.start < own.stop:
            inside = slice(max(0, run.start - own.start), run.stop - own.start)
            parts.append(rows.read(number)[inside].toarray())
    stacked = np.concatenate(parts)
    return stacked.T if rows.transposed else stacked
