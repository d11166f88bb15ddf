"""Each backend beside the library that it stands in for, on the same array in memory.

Both sides run with their defaults, since the promise is about changing one import. `error` is the
largest relative error of the ten leading squared singular values, against float64.
"""

import tracemalloc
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
CELL_MODES = 50
"""scanpy's default."""
ROUGH = 0.3
"""The `tol` at which noise comes out about as wrong as by scikit-learn's default."""

# Rows, columns, type, and the power by which the singular values fall; 0 is pure noise.
SMALL, SQUARE = (100, 5000, "f8", 0.6), (1000, 1000, "f4", 0.6)
NARROW, TALL, WIDE = (200_000, 50, "f4", 0.6), (50_000, 500, "f4", 0.6), (500, 50_000, "f4", 0.6)
LARGE, NOISE = (1000, 100_000, "f4", 0.6), (1000, 1000, "f4", 0.0)
CORPUS = (100_000, 30_000, 100)
"""Documents, words, and words in a document."""
CELLS = [(30_000, 2000, 250), (8000, 12_000, 900)]
"""Cells, genes, and counts in a cell."""


def run(bench: Bench) -> None:
    jobs = [
        ("PCA", "scikit-learn", pca, [SMALL, SQUARE, NARROW, TALL, WIDE, LARGE]),
        ("PCA.fit_transform", "scikit-learn", pca_scores, [TALL]),
        ("PCA.all", "scikit-learn", pca_all, [SQUARE, NARROW, TALL]),
        ("IncrementalPCA", "scikit-learn", batches, [NARROW, WIDE]),
        ("TruncatedSVD", "scikit-learn", truncated, [SQUARE, TALL, WIDE]),
        ("Eof", "eofs", eofs, [SQUARE, WIDE]),
        ("EOF", "xeofs", xeofs, [SQUARE]),
    ]
    for job, peer, contender, arrays in jobs:
        for array in arrays:
            if bench.wants(case := _name(job, *array)):
                path = dense_file(bench.folder, *array)
                _add(bench, case, "gpupca", contender, path)
                _add(bench, case, peer, contender, path)
    if bench.wants(case := _name("PCA.all", *TALL)):
        _add(bench, case, "scikit-learn-float64", all_in_double, dense_file(bench.folder, *TALL))
    _noise(bench)
    _sparse(bench)


def _noise(bench: Bench) -> None:
    """At our accuracy, and at that of scikit-learn's default."""
    for suffix, ours, theirs in (("", pca, pca_arpack), ("-rough", rough, pca)):
        if bench.wants(case := _name("PCA", *NOISE) + suffix):
            path = dense_file(bench.folder, *NOISE)
            _add(bench, case, "gpupca", ours, path)
            _add(bench, case, "scikit-learn" + "-arpack" * (theirs is pca_arpack), theirs, path)


def _sparse(bench: Bench) -> None:
    if bench.wants(case := "TruncatedSVD-{}x{}-sparse".format(*CORPUS)):
        path = sparse_file(bench.folder, *CORPUS)
        _add(bench, case, "gpupca", truncated, path)
        _add(bench, case, "scikit-learn", truncated, path)
        _add(bench, case, "scikit-learn-arpack", arpack, path)
    for cells in CELLS:
        if bench.wants(case := "PCA-{}x{}-sparse".format(*cells)):
            path = cell_file(bench.folder, *cells)
            _add(bench, case, "gpupca", single_cell, path, runs=1)
            _add(bench, case, "scanpy", single_cell, path, runs=1)


def _name(job: str, rows: int, columns: int, dtype: str, decay: float) -> str:
    return f"{job}-{rows}x{columns}-{dtype}" + "-noise" * (not decay)


def _add(bench: Bench, case: str, name: str, contender: Any, path: Path, runs: int = 0) -> None:
    row = bench.measure(case, name, contender, name == "gpupca", path, runs=runs)
    if row and "_squares" in row:
        truth = np.load(_truth_file(path))[-1 if contender not in (truncated, arpack) else 0]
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


def cell_file(folder: Path, cells: int, genes: int, counts: int) -> Path:
    """Logarithms of Poisson counts, whose rates follow 30 programmes of a tenth of the genes."""
    path = folder / f"backend-{cells}x{genes}-cells.npz"
    if _truth_file(path).exists():
        return path
    from sklearn.decomposition import PCA

    generator = np.random.default_rng(0)
    levels = np.exp(1.3 * generator.normal(size=genes))
    programmes = generator.normal(size=(30, genes)) * (generator.random((30, genes)) < 0.1)
    programmes *= 0.7 * np.arange(1, 31)[:, None] ** -0.5
    blocks = []
    for _ in range(cells // 1000):
        rates = levels * np.exp(generator.normal(size=(1000, 30)) @ programmes)
        rates *= counts / rates.sum(axis=1, keepdims=True)
        blocks.append(scipy.sparse.csr_matrix(np.log1p(generator.poisson(rates)).astype("f4")))
    matrix = scipy.sparse.vstack(blocks)
    scipy.sparse.save_npz(path, matrix, compressed=False)
    np.save(_truth_file(path), [PCA(MODES).fit(matrix.astype(float)).singular_values_ ** 2])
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


def pca_arpack(ours: bool, path: str) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit(X), MODES, svd_solver="arpack")


def rough(ours: bool, path: str) -> Work:
    svd, values = import_module("gpupca").svd, np.load(path)

    def work() -> dict[str, Any]:
        singular = svd(values, MODES, center=True, tol=ROUGH)[1]
        return {"_squares": (singular.astype(float) ** 2).tolist()}

    return work


def all_in_double(ours: bool, path: str) -> Work:
    """What scikit-learn needs to get the weak components of float32 data right."""
    return _estimator(ours, "PCA", path, lambda model, X: model.fit(X.astype(float)))


def single_cell(ours: bool, path: str) -> Work:
    """`extra_MB` is the most that the call allocates, without the libraries and the matrix."""
    matrix = scipy.sparse.load_npz(path)
    if ours:
        model = import_module("gpupca").PCA(CELL_MODES)

        def variances() -> np.ndarray:
            model.fit_transform(matrix)
            return model.explained_variance_
    else:
        scanpy = import_module("scanpy")
        data = scanpy.AnnData(matrix)

        def variances() -> np.ndarray:
            scanpy.pp.pca(data, CELL_MODES)
            return data.uns["pca"]["variance"]

    tracemalloc.start()
    variances()
    extra = round(tracemalloc.get_traced_memory()[1] / 1e6)
    tracemalloc.stop()

    def work() -> dict[str, Any]:
        squares = variances()[:MODES].astype(float) * (matrix.shape[0] - 1)
        return {"_squares": squares.tolist(), "extra_MB": extra}

    return work


def pca_scores(ours: bool, path: str) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit_transform(X), MODES)


def pca_all(ours: bool, path: str) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit(X))


def batches(ours: bool, path: str) -> Work:
    def fit(model: Any, values: np.ndarray) -> None:
        for batch in np.array_split(values, 10):
            model.partial_fit(batch)

    return _estimator(ours, "IncrementalPCA", path, fit, MODES)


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
