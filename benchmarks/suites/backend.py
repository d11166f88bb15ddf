"""Each backend beside the library that it stands in for, on the same array in memory.

Both sides run with their defaults, since the promise is about changing one import. `error` is the
largest relative error of the ten leading squared singular values, against float64.
"""

import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.harness import Bench

MODES = 10
Work = Callable[[], dict[str, Any]]

# Rows, columns, type, and the power by which the singular values fall; 0 is pure noise.
SMALL = [
    (100, 50, "f8", 0.6),
    (1000, 50, "f8", 0.6),
    (300, 300, "f8", 0.6),
    (100, 5000, "f8", 0.6),
    (10_000, 100, "f8", 0.6),
    (1000, 1000, "f4", 0.6),
]
MEDIUM = [(200_000, 50, "f4", 0.6), (50_000, 500, "f4", 0.6), (500, 50_000, "f4", 0.6)]
LARGE = [(2_500_000, 200, "f4", 0.6), (1000, 500_000, "f4", 0.6), (1000, 250_000, "f8", 0.6)]
NOISE = [(1000, 1000, "f4", 0.0)]
SPARSE = [(2000, 5000, 50), (100_000, 30_000, 100), (20_000, 500_000, 300)]
"""Documents, words, and words in a document."""


def run(bench: Bench) -> None:
    every = SMALL + MEDIUM + LARGE
    jobs = [
        ("PCA", "scikit-learn", pca, every + NOISE),
        ("PCA.fit_transform", "scikit-learn", pca_scores, every),
        ("PCA.all", "scikit-learn", pca_all, SMALL + MEDIUM),
        ("PCA.partial_fit", "scikit-learn", pca_batches, [SMALL[1], SMALL[4], *MEDIUM[1:]]),
        ("TruncatedSVD", "scikit-learn", truncated, every),
        ("Eof", "eofs", eofs, every[:-1]),
        ("EOF", "xeofs", xeofs, every[:-1]),
    ]
    for job, peer, contender, arrays in jobs:
        for rows, columns, dtype, decay in arrays:
            case = f"{job}-{rows}x{columns}-{dtype}" + "-noise" * (not decay)
            if bench.wants(case):
                path = dense_file(bench.folder, rows, columns, dtype, decay)
                _compare(bench, case, peer, contender, path, quick=rows * columns <= 10**7)
    for rows, columns, words in SPARSE:
        if bench.wants(case := f"TruncatedSVD-{rows}x{columns}-sparse"):
            path = sparse_file(bench.folder, rows, columns, words)
            _compare(bench, case, "scikit-learn", truncated, path, quick=False)
            _add(bench, case, "scikit-learn-arpack", arpack, path, 0)


def _compare(bench: Bench, case: str, peer: str, contender: Any, path: Path, quick: bool) -> None:
    for name in ("gpupca", peer):
        _add(bench, case, name, contender, path, 3 * bench.repeats * quick)


def _add(bench: Bench, case: str, name: str, contender: Any, path: Path, runs: int) -> None:
    row = bench.measure(case, name, contender, name == "gpupca", path, runs=runs)
    if row and "_squares" in row:
        truth = np.load(_truth_file(path))[int(contender not in (truncated, arpack))]
        row["error"] = float(abs(np.array(row["_squares"]) / truth - 1).max())


def dense_file(folder: Path, rows: int, columns: int, dtype: str, decay: float) -> Path:
    """Up to 300 modes with a first of unit variance, noise of deviation 0.5 and a mean of 10."""
    path = folder / f"backend-{rows}x{columns}-{dtype}-{decay}.npy"
    if _truth_file(path).exists():
        return path
    generator, rank = np.random.default_rng(0), min(rows, columns, 300)
    amplitudes = np.arange(1, rank + 1) ** -decay * bool(decay)
    patterns = generator.standard_normal((rank, columns), "f4") * amplitudes[:, None].astype("f4")
    values = np.lib.format.open_memmap(path, "w+", dtype, (rows, columns))
    for block in np.array_split(values, 1 + values.size // 2**25):
        block[...] = generator.standard_normal((len(block), rank), "f4") @ patterns
        block += 10 + 0.5 * generator.standard_normal(block.shape, "f4")
    mean, truths = values.mean(axis=0, dtype=float), []
    for shift in (0 * mean, mean):
        long, shifts = values, np.broadcast_to(shift, values.shape)
        long, shifts = (long, shifts) if rows > columns else (long.T, shifts.T)
        pieces = (np.array_split(array, 1 + values.size // 2**24) for array in (long, shifts))
        blocks = (block - own for block, own in zip(*pieces, strict=True))
        truths.append(np.linalg.eigvalsh(sum(block.T @ block for block in blocks))[::-1][:MODES])
    np.save(_truth_file(path), truths)
    return path


def sparse_file(folder: Path, rows: int, columns: int, words: int) -> Path:
    """TF-IDF of documents that each mix common words with those of one of 100 topics."""
    from scipy.sparse.linalg import svds

    path = folder / f"backend-{rows}x{columns}-sparse.npz"
    if _truth_file(path).exists():
        return path
    generator = np.random.default_rng(0)
    ranks = (columns ** generator.random((rows, words))).astype(int)
    topics = (100 ** generator.random((rows, 1))).astype(int) * (
        generator.random(ranks.shape) < 0.5
    )
    places = np.repeat(np.arange(rows), words), ((ranks + 977 * topics) % columns).ravel()
    counts = scipy.sparse.csr_array((np.ones(ranks.size), places), (rows, columns))
    counts.data *= np.log(rows / np.bincount(counts.indices)[counts.indices]) + 1
    scipy.sparse.save_npz(path, counts, compressed=False)
    np.save(_truth_file(path), [np.sort(svds(counts, MODES, random_state=0)[1])[::-1] ** 2])
    return path


def _truth_file(path: Path) -> Path:
    return path.with_suffix(".truth.npy")


def _estimator(
    ours: bool, name: str, path: str, fit: Any, *arguments: Any, **settings: Any
) -> Work:
    make = getattr(import_module("gpupca" if ours else "sklearn.decomposition"), name)
    values = scipy.sparse.load_npz(path) if path.endswith(".npz") else np.load(path)

    def work() -> dict[str, Any]:
        fit(model := make(*arguments, **settings), values)
        return {"_squares": (model.singular_values_[:MODES].astype(float) ** 2).tolist()}

    return work


def pca(ours: bool, path: str) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit(X), MODES)


def pca_scores(ours: bool, path: str) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit_transform(X), MODES)


def pca_all(ours: bool, path: str) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit(X))


def pca_batches(ours: bool, path: str) -> Work:
    def fit(model: Any, values: np.ndarray) -> None:
        for batch in np.array_split(values, 10):
            model.partial_fit(batch)

    return _estimator(ours, "PCA" if ours else "IncrementalPCA", path, fit, MODES)


def truncated(ours: bool, path: str, **settings: Any) -> Work:
    return _estimator(
        ours, "TruncatedSVD", path, lambda model, X: model.fit_transform(X), MODES, **settings
    )


def arpack(ours: bool, path: str) -> Work:
    """scikit-learn's setting that is as accurate."""
    return truncated(ours, path, algorithm="arpack")


def eofs(ours: bool, path: str) -> Work:
    make = import_module("gpupca.compat.eofs" if ours else "eofs.standard").Eof
    values = np.load(path)

    def work() -> dict[str, Any]:
        solver = make(values)
        solver.eofs(neofs=MODES), solver.pcs(npcs=MODES), solver.varianceFraction(MODES)
        return {"_squares": (solver.eigenvalues(MODES).astype(float) * (len(values) - 1)).tolist()}

    return work


def xeofs(ours: bool, path: str) -> Work:
    import xarray as xr

    warnings.simplefilter("ignore")
    make = import_module("gpupca.compat.xeofs" if ours else "xeofs.single").EOF
    values = np.load(path)
    field = xr.DataArray(values, {"time": range(len(values)), "x": range(values.shape[1])})

    def work() -> dict[str, Any]:
        model = make(MODES).fit(field, "time")
        return {"_squares": (model.singular_values().values.astype(float) ** 2).tolist()}

    return work
