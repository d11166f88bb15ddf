"""EOFs under each kind of gap, against the complete field's, beside other ways to handle gaps.

Set GPUPCA_REAL_DATA to cut the gaps into real fields too. The errors are in percent, of the first
five modes: the eigenvalues' mean, the variance that the patterns' span loses, and the total's.

It runs on fields that no constant was chosen on. `--only tuning` runs it on those that were.
"""

import contextlib
import importlib.util
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import eigsh

import gpupca
from benchmarks.harness import Bench
from gpupca.bench.timing import Row

MONTHS, MODES = 240, 5
TRIALS = 8
"""Of each case, for the intervals. The first has too few eigenvalues to tell 90% from 98%."""
PEER_RANK, EM_ITERATIONS = 15, 30
NOISE_SHAPE, NOISE_TRIALS, NOISE_DRAWS = (MONTHS, 8, 18), 50, 39
"""The second largest of 39 draws is the limit of a test at 95%."""


class Synthetic(NamedTuple):
    seed: int
    decay: float
    """Mode k has the amplitude k^-decay."""
    memory: float
    """The modes' lag-1 autocorrelation."""
    noise: float


class Real(NamedTuple):
    file: str
    variable: str
    first: int
    """The first of its times that is used."""
    strides: tuple[int, int]
    """In latitude and longitude. They leave some 600 cells."""


Fields = dict[str, Synthetic | Real]
TUNING: Fields = {
    "tuning, synthetic": Synthetic(0, decay=0.6, memory=0.6, noise=0.3),
    "tuning, flat": Synthetic(1, decay=0.45, memory=0.2, noise=0.6),
    "tuning, late SST": Real("cobe2_global_5deg.nc", "sst", 480, (1, 3)),
    "tuning, early SST": Real("cobe2_global_5deg.nc", "sst", 0, (1, 3)),
    "tuning, regional SST": Real("cobe_sst.mon.mean.nc", "sst", 120, (2, 2)),
}
"""The fields on which the solver's constants and those of its errors were chosen."""
CHECKING: Fields = {
    "synthetic, steep": Synthetic(2, decay=0.9, memory=0.8, noise=0.15),
    "synthetic, noisy": Synthetic(3, decay=0.6, memory=0.4, noise=1.0),
    "global SST": Real("cobe2_global_5deg.nc", "sst", 240, (2, 2)),
    "air temperature": Real("A1B_north_america.nc", "air_temperature", 0, (2, 2)),
}
"""No constant may be fitted to these. The last has years, which are taken for months."""


class Trial(NamedTuple):
    field: xr.DataArray
    seen: np.ndarray


class Found(NamedTuple):
    eigenvalues: np.ndarray
    patterns: np.ndarray
    total: float


def run(bench: Bench) -> None:
    methods = {"anomalies first": anomalies_first, "pairwise": pairwise, "PPCA": probabilistic}
    if importlib.util.find_spec("pydineof"):
        methods["pydineof"] = dineof
    wanted = bench.only.partition(" ")[2]
    for case, trials, steps in cases(TUNING if "tuning" in bench.only else CHECKING):
        if not bench.wants(case):
            continue
        field, seen = trials[0]
        complete, gappy = prepared(field, steps), field.where(seen)
        if re.search(wanted, "gpupca"):
            fits = [(fitted(own.where(at), steps), fitted(own, steps)) for own, at in trials]
            result, covered = fits[0][0], pd.DataFrame([coverage(*pair) for pair in fits]).mean()
            found = Found(result.variances, result.patterns[:, sea(field)], result.total)
            bench.add(case, "gpupca", **errors(found, complete), **covered.to_dict())
        for name, method in methods.items():
            if re.search(wanted, name):
                bench.add(case, name, **errors(method(gappy, steps), complete))
    for kind, seen in kinds(NOISE_SHAPE, seed=0).items():
        if bench.wants(case := f"{kind}, noise") and re.search(wanted, "gpupca"):
            bench.add(case, "gpupca", rule_n_errs=rule_n_errs(seen))


def cases(fields: Fields) -> Iterator[tuple[str, list[Trial], bool]]:
    for name, source in fields.items():
        if isinstance(source, Real) and "GPUPCA_REAL_DATA" not in os.environ:
            continue
        seed = 1 + [*TUNING, *CHECKING].index(name)
        drawn = [trials_of(source, seed, number) for number in range(TRIALS)]
        for kind in drawn[0]:
            trials = [own[kind] for own in drawn]
            yield f"{kind}, plain, {name}", trials, False
            yield f"{kind}, with steps, {name}", trials, True


def trials_of(source: Synthetic | Real, seed: int, number: int) -> dict[str, Trial]:
    """Later trials draw the gaps and any synthetic field anew.

    Some kinds of gaps are not random, so they are also mirrored in latitude and in time.
    """
    shift = 100 * number
    if isinstance(source, Real):
        field = real(*source)
    else:
        field = synthetic(*source._replace(seed=source.seed + shift))
    mirrored = [axis for axis, odd in ((1, number % 2), (0, number // 2 % 2)) if odd]
    masks = {kind: np.flip(own, mirrored) for kind, own in kinds(field.shape, seed + shift).items()}
    # A cell without any value has no pattern to compare.
    return {kind: Trial(field.where(seen.any(axis=0)), seen) for kind, seen in masks.items()}


def labelled(values: np.ndarray) -> xr.DataArray:
    times = pd.date_range("1990-01", periods=MONTHS, freq="MS")
    return xr.DataArray(values.astype("f4"), {"time": times}, ("time", "y", "x"), name="field")


def synthetic(seed: int, decay: float, memory: float, noise: float) -> xr.DataArray:
    """Fifty smooth, red modes and noise, under a seasonal cycle and a trend."""
    generator, (rows, columns), count = np.random.default_rng(seed), (18, 36), 50
    rough = generator.normal(size=(count, rows, columns))
    maps = [gaussian_filter(own, 5 / k**0.4, mode="wrap") for k, own in enumerate(rough, 1)]
    maps = np.linalg.qr(np.reshape(maps, (count, -1)).T)[0].T * (rows * columns) ** 0.5
    series = generator.normal(size=(MONTHS, count))
    for month in range(1, MONTHS):
        series[month] = memory * series[month - 1] + (1 - memory**2) ** 0.5 * series[month]
    values = (series * np.arange(1, count + 1) ** -decay) @ maps
    values += noise * generator.normal(size=values.shape)
    values += np.outer(np.linspace(-0.5, 0.5, MONTHS), 1 + maps[2])
    cycle = np.outer(np.cos(np.arange(MONTHS) * np.pi / 6), np.linspace(-10, 10, rows))
    return labelled(280 + values.reshape(MONTHS, rows, columns) + cycle[:, :, None])


def real(name: str, variable: str, first: int, strides: tuple[int, int]) -> xr.DataArray:
    file = Path(os.environ["GPUPCA_REAL_DATA"], "grid", name)
    field = xr.load_dataset(file, decode_times=False)[variable]
    field = field[first : first + MONTHS, :: strides[0], :: strides[1]]
    return labelled(field.where(field.notnull().all("time")).sortby(field.dims[1]).values)


def kinds(shape: tuple[int, ...], seed: int) -> dict[str, np.ndarray]:
    """Where a field is observed."""
    generator = np.random.default_rng(seed)
    month, row, column = np.ogrid[: shape[0], : shape[1], : shape[2]]
    north, winter = row / shape[1], np.cos(month * np.pi / 6)
    height = gaussian_filter(generator.normal(size=shape), (0, 1.5, 1.5), mode="wrap")
    start = generator.integers(-MONTHS // 4, 3 * MONTHS // 4, shape[1:])
    length = generator.integers(MONTHS // 3, MONTHS, shape[1:])
    network = generator.random(shape[1:]) < 0.05
    seen = {
        "clouds": height > 0,
        "swaths": (column + 7 * month + row // 2) % 17 < 6,
        "polar night": (north - 0.5) * winter < 0.3,
        "ice seasons": north < 0.9 - 0.2 * winter + 0.05 * height / height.std(),
        "stations": (month >= start) & (month < start + length),
        "change of era": network | (month >= 0.6 * MONTHS),
        "late hemisphere": (north >= 0.5) | (month >= 0.6 * MONTHS),
        "empty months": (month % 37 != 20) | (generator.random(shape) < 0.01),
    }
    return {name: np.broadcast_to(own, shape) for name, own in seen.items()}


def sea(field: xr.DataArray) -> np.ndarray:
    return field.notnull().any("time").values.ravel()


def prepared(field: xr.DataArray, steps: bool) -> np.ndarray:
    """samples x cells, less the mean, or the climatology and trend, of the observed values."""
    values = field.values.reshape(MONTHS, -1)[:, sea(field)].astype(float)
    if not steps:
        return values - np.nanmean(values, axis=0)
    years = values.reshape(-1, 12, values.shape[1])
    means = np.nansum(years, axis=0) / np.isfinite(years).sum(axis=0).clip(1)
    values = (years - means).reshape(values.shape)
    times = np.arange(MONTHS)[:, None] + 0 * values
    times -= np.nanmean(times, axis=0)
    slopes = np.nansum(times * values, axis=0) / np.nansum(times**2, axis=0).clip(1)
    return values - slopes * times


def fitted(field: xr.DataArray, steps: bool) -> gpupca.EofResult:
    opened = gpupca.open_field(field)
    return gpupca.eof(opened.anomalies().detrend() if steps else opened, MODES)


def leading(covariance: np.ndarray) -> Found:
    values, vectors = eigsh(covariance, MODES, which="LA", v0=np.ones(len(covariance)))
    return Found(values[::-1], vectors.T[::-1], float(np.trace(covariance)))


def anomalies_first(gappy: xr.DataArray, steps: bool) -> Found:
    """The steps from the observed values alone, and then the same ALS."""
    result = gpupca.eof(prepared(gappy, steps).astype("f4"), MODES)
    return Found(result.variances, result.patterns, result.total)


def pairwise(gappy: xr.DataArray, steps: bool) -> Found:
    """Each covariance from the times that both cells have."""
    values = prepared(gappy, steps)
    seen, values = np.isfinite(values).astype(float), np.nan_to_num(values)
    return leading(values.T @ values / (seen.T @ seen - 1).clip(1))


def probabilistic(gappy: xr.DataArray, steps: bool) -> Found:
    """The expected covariance under Tipping and Bishop's model, fitted by EM from an SVD."""
    values = prepared(gappy, steps)
    seen, values = np.isfinite(values).astype(float), np.nan_to_num(values)
    _, singular, patterns = np.linalg.svd(values, full_matrices=False)
    loadings = (patterns[:PEER_RANK] * singular[:PEER_RANK, None]).T / MONTHS**0.5
    noise = (singular[PEER_RANK:] ** 2).sum() / seen.sum()
    for _ in range(EM_ITERATIONS):
        normal = np.tensordot(seen, loadings[:, :, None] * loadings[:, None], 1)
        inverse = np.linalg.inv(normal + noise * np.eye(PEER_RANK))
        scores = np.einsum("tkl,tl->tk", inverse, values @ loadings)
        moments = scores[:, :, None] * scores[:, None] + noise * inverse
        right = values.T @ scores
        loadings = np.linalg.solve(np.tensordot(seen.T, moments, 1), right[..., None])[..., 0]
        noise = ((values**2).sum() - (loadings * right).sum()) / seen.sum()
    filled = np.where(seen, values, scores @ loadings.T)
    covariance = np.cov(filled.T) + loadings @ (noise * inverse.mean(axis=0)) @ loadings.T
    return leading(covariance + np.diag(noise * (1 - seen.mean(axis=0))))


def dineof(gappy: xr.DataArray, steps: bool) -> Found:
    """pydineof fills the observed anomalies, which suits it better than the raw record."""
    from pydineof import run_2D

    values = np.full((MONTHS, gappy[0].size), np.nan)
    values[:, sea(gappy)] = prepared(gappy, steps)
    # It drops values under 0 and takes logarithms, which are nearly linear far from 0.
    shift = 100 * np.nanstd(values)
    data = gappy.copy(data=values.reshape(gappy.shape) + shift)
    data = data.assign_coords(y=data.y, x=data.x)
    mask = gappy.notnull().any("time")
    with contextlib.redirect_stdout(io.StringIO()):
        # Its filter over one day does nothing to months, and would take most of the time.
        filled = run_2D(data, mask=mask, nev=10, ncv=16, alpha=0, numit=0, seed=0)
    filled = filled.reindex_like(data).transpose(*data.dims).values.reshape(MONTHS, -1) - shift
    # It returns its modes' sum everywhere, which would lose the observed values' variance.
    filled = np.where(np.isnan(values), filled, values)
    return leading(np.cov(np.nan_to_num(filled[:, sea(gappy)]).T))


def rule_n_errs(seen: np.ndarray) -> float:
    """How often Rule N keeps a mode of white noise with these gaps, in percent. It should be 5."""
    generator, kept = np.random.default_rng(int(seen.sum())), []
    for trial in range(NOISE_TRIALS):
        result = gpupca.eof(np.where(seen, generator.normal(size=seen.shape), np.nan), 3)
        kept.append(gpupca.retain(result, "rule-n", draws=NOISE_DRAWS, seed=trial).modes > 0)
    return 100 * float(np.mean(kept))


def errors(found: Found, complete: np.ndarray) -> Row:
    covariance = np.cov(complete.T)
    truth = leading(covariance)
    held = np.trace(found.patterns @ covariance @ found.patterns.T) / truth.eigenvalues.sum()
    return {
        "eigenvalues": 100 * float(abs(found.eigenvalues / truth.eigenvalues - 1).mean()),
        "patterns": 100 * float(1 - held),
        "total": 100 * abs(found.total / truth.total - 1),
    }


def coverage(result: gpupca.EofResult, truth: gpupca.EofResult) -> Row:
    """How often the 95% intervals hold the complete field's values, in percent."""
    signs = np.sign(np.nansum(result.patterns * truth.patterns, axis=1))
    eigenvalues = abs(result.variances - truth.variances) <= 1.96 * result.eigenvalue_errors.values
    pcs = abs(result.scores * signs - truth.scores) <= 1.96 * result.pc_errors.values
    return {
        "eigenvalues_covered": 100 * float(eigenvalues.mean()),
        "pcs_covered": 100 * float(pcs[~np.isnan(result.scores)].mean()),
        "undetermined": int(result.undetermined.sum()),
    }
