"""The relatives of PCA, each from a 1 GB file, against xeofs or scikit-learn.

`difference` is the largest relative difference of a peer's leading values from gpupca's.
"""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fields import Spec
from benchmarks.harness import Bench
from gpupca.bench import loader
from gpupca.bench.timing import Row, Work

FIELD = Spec(1000, 360, 720)
MODES, LAGS, PCS = 10, 4, 20
NORTH, SOUTH = (0, 90), (-90, 0)
"""The two fields of MCA and CCA are the halves of the one file."""
POINTS, WINDOW = 1_000_000, 10_000


def run(bench: Bench) -> None:
    contenders = {
        "extended_eof": {"xeofs on 100 PCs": xeofs_extended_on_pcs},
        "hilbert_eof": {"xeofs": theirs},
        "mca": {"xeofs": theirs},
        "cca": {"xeofs": theirs},
        "pop": {"xeofs": theirs},
        "ica": {"scikit-learn FastICA": fast_ica, "scikit-learn PCA, FastICA": reduced_ica},
        "ssa": {"xeofs on 100 PCs": xeofs_extended_on_pcs},
    }
    for method, others in contenders.items():
        if not bench.wants(method):
            continue
        path = FIELD.path(bench.folder)
        rows = [bench.measure(method, "gpupca", ours, path, method)]
        task = bench.task(path)
        rows += [bench.measure(method, n, peer, task, method, runs=1) for n, peer in others.items()]
        compare(rows)
    case = "ssa-1e6-points"
    compare(
        [bench.measure(case, "gpupca", our_ssa), bench.measure(case, "SciPy", scipy_ssa, runs=1)]
    )


def compare(rows: list[Row | None]) -> None:
    first, *others = rows
    for row in others:
        if first and row and "_values" in first and "_values" in row:
            row["difference"] = float(abs(np.divide(row["_values"], first["_values"]) - 1).max())


def ours(path: Path, method: str) -> Work:
    import dask.threaded  # noqa: F401
    import scipy.optimize  # noqa: F401

    import gpupca

    function = getattr(gpupca, method)

    def work() -> Row:
        field = gpupca.open_field(path)
        halves = field.select(lat=NORTH), field.select(lat=SOUTH)
        arguments, values = {
            "extended_eof": ((field, LAGS, 1, MODES), "eigenvalues"),
            "ssa": ((field, LAGS, MODES), "eigenvalues"),
            "hilbert_eof": ((field, MODES), "eigenvalues"),
            "mca": ((*halves, MODES), "singular_values"),
            "cca": ((*halves, 5, PCS), "correlations"),
            "pop": ((field, MODES), "eigenvalues"),
            "ica": ((field, MODES), "variance_fraction"),
        }[method]
        # With its padding, xeofs would need tens of gigabytes.
        settings = {"padding": None} if method == "hilbert_eof" else {}
        result = function(*arguments, **settings)
        _ = getattr(result, "left_patterns" if method in ("mca", "cca") else "patterns")
        found = {"passes": result.run.passes, "note": result.run.solver}
        return found | ({} if method == "ica" else leading(getattr(result, values)))

    return work


def leading(values: Any) -> Row:
    return {"_values": np.sort(abs(np.asarray(values)))[::-1].tolist()}


def theirs(path: Path, method: str, pcs: int | None = None) -> Work:
    """xeofs, given the weighted ocean cells by the same loader as the other peers.

    MCA gets 100 PCs of each field: without a reduction xeofs forms cells x cells.
    """
    import xarray as xr
    import xeofs

    task = loader.prepared(path)
    same = {"check_nans": False, "random_state": 0}

    def work() -> Row:
        values = xr.DataArray(loader.load(task), dims=("time", "cell"))
        values = values.assign_coords({dim: np.arange(size) for dim, size in values.sizes.items()})
        if method in ("mca", "cca"):
            south = int((~FIELD.land[: FIELD.lats // 2]).sum())
            kind, modes, count = {
                "mca": (xeofs.cross.MCA, MODES, 100),
                "cca": (xeofs.cross.CCA, 5, PCS),
            }[method]
            model = kind(modes, n_pca_modes=count, **same)
            model.fit(values[:, south:], values[:, :south], "time").components()
            if method == "mca":
                return leading(model.data["singular_values"])
            return leading(xr.corr(*model.scores(), "time"))
        if method == "pop":
            model = xeofs.single.POP(n_pca_modes=MODES, **same)
        elif method == "hilbert_eof":
            model = xeofs.single.HilbertEOF(MODES, padding=None, **same)
        else:
            model = xeofs.single.ExtendedEOF(MODES, 1, LAGS, n_pca_modes=pcs, **same)
        model.fit(values, "time").components()
        return leading(model.eigenvalues() if method == "pop" else model.explained_variance())

    return work


def xeofs_extended_on_pcs(path: Path, method: str) -> Work:
    """An approximation, and xeofs' nearest thing to SSA.

    Without the reduction, it takes some twenty times the file's size in memory.
    """
    return theirs(path, method, 100)


def fast_ica(path: Path, method: str) -> Work:
    from sklearn.decomposition import FastICA

    task = loader.prepared(path)

    def work() -> Row:
        FastICA(MODES, random_state=0).fit_transform(loader.load(task))
        return {}

    return work


def reduced_ica(path: Path, method: str) -> Work:
    """FastICA after a randomized PCA, which is far faster than its own full SVD."""
    from sklearn.decomposition import PCA, FastICA

    task = loader.prepared(path)

    def work() -> Row:
        pca = PCA(MODES, copy=False, svd_solver="randomized", random_state=0)
        unmixing = FastICA(random_state=0).fit(pca.fit_transform(loader.load(task)))
        _ = unmixing.mixing_.T @ pca.components_
        return {"note": f"{unmixing.n_iter_} of at most {unmixing.max_iter} iterations"}

    return work


def long_series() -> np.ndarray:
    """Two cycles in red noise."""
    from scipy.signal import lfilter

    time, noise = np.arange(POINTS), np.random.default_rng(0).normal(size=POINTS)
    cycles = np.sin(2 * np.pi * time / 365) + np.sin(2 * np.pi * time / 27) / 2
    return cycles + lfilter([1], [1, -0.7], noise)


def our_ssa() -> Work:
    import gpupca

    series, function = long_series(), gpupca.ssa

    def work() -> Row:
        result = function(series, WINDOW, MODES)
        _ = result.components
        return {"note": result.run.solver, **leading(result.eigenvalues)}

    return work


def scipy_ssa() -> Work:
    """ARPACK on FFT products with the trajectory matrix, and components by FFT."""
    from scipy.signal import oaconvolve
    from scipy.sparse.linalg import LinearOperator, svds

    series, windows = long_series(), POINTS - WINDOW + 1

    def work() -> Row:
        centred = series - series.mean()

        def product(vector: np.ndarray) -> np.ndarray:
            return oaconvolve(centred, vector.ravel()[::-1], "valid")

        trajectory = LinearOperator((windows, WINDOW), product, product, dtype=float)
        left, singular, right = svds(trajectory, MODES, tol=1e-3, random_state=0)
        coverage = oaconvolve(np.ones(windows), np.ones(WINDOW))
        _ = oaconvolve(left.T * singular[:, None], right, axes=1) / coverage
        return leading(singular**2 / (windows - 1))

    return work
