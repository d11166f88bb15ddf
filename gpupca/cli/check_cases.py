"""What `gpupca check` solves, through the public API, and the float64 answers to expect."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import psutil
import xarray as xr

import gpupca
from gpupca.stopping import tidying

MODES = 5
SHAPES = {"wide": (240, 6000), "tall": (6000, 240), "streamed": (240, 200_000)}
"""Samples and cells. They are too many for a fit in float64 to stand in for one in float32."""
STREAMING_BYTES = 160 << 20
"""Memory for the streamed case on a CPU: enough for any plan, and less than its file."""
LEAST_CORRELATION = 0.9999
"""What the manual promises of patterns."""


@dataclass(frozen=True)
class Case:
    solver: str
    dtype: str
    shape: str
    variant: str = ""
    tolerance: float = 1e-5
    """The eigenvalues' relative error."""

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.solver, self.dtype, self.shape, self.variant]))


GAPS, FILE, STEPS = "with gaps", "from a file", "file with steps"
# Missing values lose information, so there the complete data's answer holds only roughly.
CASES = [
    Case("exact", "float32", "wide"),
    Case("exact", "float64", "tall", tolerance=1e-10),
    Case("exact", "complex128", "wide", tolerance=1e-10),
    Case("randomized", "float32", "wide"),
    Case("randomized", "float32", "tall"),
    Case("randomized", "float64", "wide"),
    Case("randomized", "complex64", "tall"),
    Case("als", "float32", "wide", GAPS, tolerance=1e-3),
    Case("als", "float64", "tall", GAPS, tolerance=1e-3),
    Case("exact", "int16", "wide", STEPS),
    Case("randomized", "float32", "streamed", FILE),
]


def outcome(case: Case, device: str) -> dict[str, Any]:
    """Solve the case under the current options. `device` is where it should run: cpu or cuda."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="gpupca-check-")
        with tidying(folder.cleanup):
            found = _measure(case, device, Path(folder.name) / "data.nc")
    except Exception as error:
        # A broken installation fails in any way at all, and the other cases still tell something.
        found = {"problem": f"{type(error).__name__}: {error}"}
    return {"name": case.name, "passed": "problem" not in found, **found}


def _measure(case: Case, device: str, path: Path) -> dict[str, Any]:
    data, size, (eigenvalues, patterns) = _data_and_answer(case, path)
    memory = None
    if case.shape == "streamed" and device == "cpu":
        memory = psutil.Process().memory_info().rss + STREAMING_BYTES
    started = time.perf_counter()
    with gpupca.options(memory=memory):
        result = gpupca.eof(data, MODES, solver=case.solver)
    seconds = time.perf_counter() - started

    error = abs(result.eigenvalues.values / eigenvalues - 1).max()
    eofs = np.nan_to_num(result.eofs.values.reshape(MODES, -1))
    correlation = abs((eofs.conj() * patterns).sum(axis=1)).min()
    if not np.isfinite(error + correlation):
        return {"problem": "the result is not finite"}
    found: dict[str, Any] = {
        "error": float(error),
        "tolerance": case.tolerance,
        "passes": result.run.passes,
        "reads": result.run.reads,
        "seconds": seconds,
        "MB/s": size / seconds / 1e6,
    }
    if not result.run.device.startswith(device):
        found["problem"] = f"it ran on {result.run.device}"
    elif error > case.tolerance:
        found["problem"] = f"eigenvalues are off by {error:.1e}, over {case.tolerance:.0e}"
    elif correlation < min(LEAST_CORRELATION, 1 - case.tolerance):
        found["problem"] = f"a pattern correlates with the true one at only {correlation:.5f}"
    return found


def _data_and_answer(case: Case, path: Path) -> tuple[Any, int, tuple[np.ndarray, np.ndarray]]:
    """What `eof` is given, its bytes, and its true eigenvalues and patterns."""
    generator = np.random.default_rng(0)
    values = _sample_matrix(*SHAPES[case.shape], np.result_type(case.dtype, "f4"), generator)
    if case.variant == STEPS:
        field, prepared = _packed_field(values, path)
        return field, values.nbytes, _answer(prepared)
    answer = _answer(values)
    if case.variant == FILE:
        with h5py.File(path, "w") as file:
            file["values"] = values
        return path, values.nbytes, answer
    if case.variant == GAPS:
        values[generator.random(values.shape) < 0.1] = np.nan
    return values, values.nbytes, answer


def _sample_matrix(
    samples: int, cells: int, dtype: np.dtype, generator: np.random.Generator
) -> np.ndarray:
    """Modes that halve in amplitude from one to the next, about a large mean."""
    amplitudes = 10 * 0.5 ** np.arange(4 * MODES)
    scores = generator.normal(size=(samples, len(amplitudes))) * amplitudes
    patterns: np.ndarray = generator.normal(size=(len(amplitudes), cells))
    if dtype.kind == "c":
        patterns = patterns + 1j * generator.normal(size=patterns.shape)
    values = scores.astype(dtype) @ patterns.astype(dtype)
    values += 280
    return values


def _packed_field(values: np.ndarray, path: Path) -> tuple[Any, np.ndarray]:
    """Weighted anomalies of a packed, compressed file with land: as a Field, and as a matrix."""
    scale, offset, fill = 2.0**-7, 280.0, -32768
    lat, lon = np.linspace(-59, 59, 60), np.arange(values.shape[1] // 60)
    ocean = np.arange(values.shape[1]) % 7 > 0
    stored = np.where(ocean, np.round((values - offset) / scale), fill).astype(np.int16)
    coords = {
        "time": pd.date_range("2001-01-01", periods=len(values), freq="MS"),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    packing = {"scale_factor": scale, "add_offset": offset, "_FillValue": fill}
    maps = stored.reshape(len(values), len(lat), len(lon))
    variable = xr.Variable(list(coords), maps, packing, {"zlib": True, "complevel": 1})
    xr.Dataset({"values": variable}, coords).to_netcdf(path)

    years = (stored * scale).reshape(-1, 12, *maps.shape[1:])
    anomalies = (years - years.mean(axis=0)) * np.sqrt(np.cos(np.radians(lat)))[:, None]
    field = gpupca.open_field(path).weighted("coslat").anomalies("month")
    return field, anomalies.reshape(values.shape)


def _answer(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenvalues and patterns, by NumPy alone, from the short side's Gram matrix."""
    centred = values.astype(np.result_type(values.dtype, np.float64))
    centred -= centred.mean(axis=0)
    samples, cells = centred.shape
    if samples > cells:
        squares, vectors = np.linalg.eigh(centred.T @ centred.conj())
        patterns = vectors.T[::-1][:MODES]
    else:
        squares, vectors = np.linalg.eigh(centred @ centred.conj().T)
        patterns = vectors.conj().T[::-1][:MODES] @ centred
    patterns = patterns / np.linalg.norm(patterns, axis=1, keepdims=True)
    return squares[::-1][:MODES] / (samples - 1), patterns
