"""Each backend beside the library that it stands in for, on the same array in memory.

Both sides run with their defaults, since the promise is about changing one import. `error` is the
largest relative error of the ten leading squared singular values, against float64.

Where scikit-learn's default is not clearly slower but misses our accuracy, two more rows compare
like with like: `gpupca-rough` is `svd` with a `tol` that makes it no less accurate than that
default, and `scikit-learn-precise` has the setting that makes it as accurate as ours.
"""

import tracemalloc
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.harness import Bench, Row

MODES = 10
Work = Callable[[], dict[str, Any]]
CELL_MODES = 50
"""scanpy's default."""
PROMISED = 1e-5
CLEARLY_SLOWER = 1.25
TOLERANCES = 10, 7, 5, 3, 1
"""To try, as multiples of the error to match, since the error is mostly far below `tol`."""

# Rows, columns, type, and the power by which the singular values fall; 0 is pure noise.
SMALL, SQUARE = (100, 5000, "f8", 0.6), (1000, 1000, "f4", 0.6)
NARROW, TALL, WIDE = (200_000, 50, "f4", 0.6), (50_000, 500, "f4", 0.6), (500, 50_000, "f4", 0.6)
LARGE, NOISE = (1000, 100_000, "f4", 0.6), (1000, 1000, "f4", 0.0)
TINY, DOUBLE = (400, 300, "f4", 0.6), (2000, 600, "f8", 0.5)
CORPUS = (100_000, 30_000, 100)
"""Documents, words, and words in a document."""
CELLS = [(30_000, 2000, 250), (8000, 12_000, 900)]
"""Cells, genes, and counts in a cell."""


def run(bench: Bench) -> None:
    jobs = [
        (
            "PCA",
            "scikit-learn",
            pca,
            [TINY, SMALL, SQUARE, DOUBLE, NOISE, NARROW, TALL, WIDE, LARGE],
        ),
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
                _compare(bench, case, peer, contender, dense_file(bench.folder, *array))
    _sparse(bench)


def _compare(bench: Bench, case: str, peer: str, contender: Any, path: Path) -> None:
    ours = _add(bench, case, "gpupca", contender, path, True)
    theirs = _add(bench, case, peer, contender, path, False)
    if "error" not in ours or theirs.get("error", 0) <= PROMISED or peer != "scikit-learn":
        return
    if theirs["seconds"] > CLEARLY_SLOWER * ours["seconds"]:
        return
    if contender in (pca, truncated):
        _add(bench, case, "gpupca-rough", rough, path, theirs["error"], contender is pca)
    if contender is not batches:
        _add(bench, case, "scikit-learn-precise", precise, path, contender.__name__)


def _sparse(bench: Bench) -> None:
    if bench.wants(case := "TruncatedSVD-{}x{}-sparse".format(*CORPUS)):
        _compare(bench, case, "scikit-learn", truncated, sparse_file(bench.folder, *CORPUS))
    for cells in CELLS:
        if bench.wants(case := "PCA-{}x{}-sparse".format(*cells)):
            path = cell_file(bench.folder, *cells)
            _add(bench, case, "gpupca", single_cell, path, True, runs=1)
            _add(bench, case, "scanpy", single_cell, path, False, runs=1)


def _name(job: str, rows: int, columns: int, dtype: str, decay: float) -> str:
    return f"{job}-{rows}x{columns}-{dtype}" + "-noise" * (not decay)


def _add(
    bench: Bench, case: str, name: str, contender: Any, path: Path, *arguments: Any, runs: int = 0
) -> Row:
    row = bench.measure(case, name, contender, path, *arguments, runs=runs) or {}
    if "_squares" in row:
        row["error"] = _error(row["_squares"], path, center=not case.startswith("TruncatedSVD"))
    return row


def _error(squares: Any, path: Path, center: bool) -> float:
    truth = np.load(_truth_file(path))[-1 if center else 0]
    return float(abs(np.array(squares) / truth - 1).max())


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


def _load(path: str) -> Any:
    return scipy.sparse.load_npz(path) if path.endswith(".npz") else np.load(path)


def _estimator(
    ours: bool, name: str, path: str, fit: Any, *arguments: Any, **settings: Any
) -> Work:
    make = getattr(import_module("gpupca" if ours else "sklearn.decomposition"), name)
    values = _load(path)

    def work() -> dict[str, Any]:
        fit(model := make(*arguments, **settings), values)
        return {"_squares": (model.singular_values_[:MODES].astype(float) ** 2).tolist()}

    return work


def pca(path: str, ours: bool) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit(X), MODES)


def rough(path: str, error: float, center: bool) -> Work:
    svd, values = import_module("gpupca").svd, _load(path)

    def work() -> dict[str, Any]:
        singular = svd(values, MODES, center=center, tol=tol)[1]
        return {"_squares": (singular.astype(float) ** 2).tolist(), "tol": tol}

    for factor in TOLERANCES:
        tol = min(factor * error, 0.5)
        if _error(work()["_squares"], Path(path), center) <= error:
            break
    return work


def precise(path: str, job: str) -> Work:
    """ARPACK in place of a fixed number of iterations, and float64 in place of a float32 Gram."""
    if job == "truncated":
        return truncated(path, False, algorithm="arpack")
    rows, columns = np.load(path, mmap_mode="r").shape
    method = "fit_transform" if job == "pca_scores" else "fit"
    iterates = job != "pca_all" and rows < 10 * columns

    def fit(model: Any, values: np.ndarray) -> None:
        getattr(model, method)(values if iterates else values.astype(float))

    modes, solver = None if job == "pca_all" else MODES, "arpack" if iterates else "auto"
    return _estimator(False, "PCA", path, fit, modes, svd_solver=solver)


def single_cell(path: str, ours: bool) -> Work:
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


def pca_scores(path: str, ours: bool) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit_transform(X), MODES)


def pca_all(path: str, ours: bool) -> Work:
    return _estimator(ours, "PCA", path, lambda model, X: model.fit(X))


def batches(path: str, ours: bool) -> Work:
    def fit(model: Any, values: np.ndarray) -> None:
        for batch in np.array_split(values, 10):
            model.partial_fit(batch)

    return _estimator(ours, "IncrementalPCA", path, fit, MODES)


def truncated(path: str, ours: bool, **settings: Any) -> Work:
    return _estimator(
        ours, "TruncatedSVD", path, lambda model, X: model.fit_transform(X), MODES, **settings
    )


def eofs(path: str, ours: bool) -> Work:
    make = import_module("gpupca.compat.eofs" if ours else "eofs.standard").Eof
    values = np.load(path)

    def work() -> dict[str, Any]:
        solver = make(values)
        solver.eofs(neofs=MODES), solver.pcs(npcs=MODES), solver.varianceFraction(MODES)
        return {"_squares": (solver.eigenvalues(MODES).astype(float) * (len(values) - 1)).tolist()}

    return work


def xeofs(path: str, ours: bool) -> Work:
    import xarray as xr

    warnings.simplefilter("ignore")
    make = import_module("gpupca.compat.xeofs" if ours else "xeofs.single").EOF
    values = np.load(path)
    field = xr.DataArray(values, {"time": range(len(values)), "x": range(values.shape[1])})

    def work() -> dict[str, Any]:
        model = make(MODES).fit(field, "time")
        return {"_squares": (model.singular_values().values.astype(float) ** 2).tolist()}

    return work
