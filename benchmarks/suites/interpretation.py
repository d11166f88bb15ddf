"""Rotation, Rule N, the bootstrap, PC regression and figures: their speed and calibration."""

import io
import warnings

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import gpupca
from benchmarks.harness import Bench


def run(bench: Bench) -> None:
    for method in ("varimax", "promax"):
        case = f"{method}, 1,000,000 cells x 10 modes"
        rows = [
            bench.measure(case, "gpupca", rotate_gpupca, method),
            bench.measure(case, "xeofs", rotate_xeofs, method, runs=1),
        ]
        if all(row and "_fractions" in row for row in rows):
            ours, theirs = (np.array(row["_fractions"]) for row in rows)
            rows[1]["variance_difference"] = float(abs(theirs / ours - 1).max())
    for noise in ("white", "red", "resampled"):
        bench.measure(f"Rule N, {noise}, 1000 x 200,000", "gpupca", rule_n, noise, runs=1)
    case = "bootstrap, 1000 x 200,000"
    bench.measure(case, "gpupca, 500 resamples", bootstrap)
    bench.measure(case, "gpupca, one refit", refit)
    case = "PC regression, 1000 x 50,000"
    bench.measure(case, "gpupca, nested", regression_gpupca)
    bench.measure(case, "scikit-learn, not nested", regression_sklearn, runs=1)
    bench.measure("correlation map, 1,000,000 cells, 1000 draws", "gpupca", tested_map)
    bench.measure("sheet, 1,000,000 cells", "gpupca", sheet, runs=2)
    for check in (rule_n_sizes, bootstrap_coverage, map_sizes, regression_skill):
        if bench.wants(case := f"calibration: {check.__name__}"):
            for name, value in check().items():
                bench.add(case, name, value=float(value))


def red(generator, shape, memory):
    """AR(1) series of variance 1 down the columns."""
    shocks = generator.standard_normal(shape, np.float32)
    shocks[1:] *= (1 - memory**2) ** 0.5
    return lfilter(np.float32([1]), np.float32([1, -memory]), shocks, axis=0) if memory else shocks


def blobs(times, rows, columns, count=14):
    """Overlapping round patterns with persistent amplitudes, in white noise."""
    generator = np.random.default_rng(0)
    y, x = np.linspace(0, 1, rows)[:, None], np.linspace(0, 1, columns)
    patterns = [
        np.exp(-((y - north) ** 2 + (x - east) ** 2) / 0.03).ravel() * 0.9**i
        for i, (north, east) in enumerate(generator.random((count, 2)))
    ]
    values = red(generator, (times, count), 0.6) @ np.float32(patterns)
    for row in values:
        row += 0.3 * generator.standard_normal(len(row), np.float32)
    coords = {"time": np.arange(times), "y": y[:, 0], "x": x}
    return xr.DataArray(values.reshape(times, rows, columns), coords, list(coords), "v")


def rotate_gpupca(method):
    fit = gpupca.eof(blobs(40, 1000, 1000), 10)
    return lambda: {"_fractions": gpupca.rotate(fit, 10, method).variance_fraction.values.tolist()}


def rotate_xeofs(method):
    import xeofs

    # With its default iterations the last modes, and so the rotation, would differ by 4%.
    model = xeofs.single.EOF(n_modes=10, solver_kwargs={"n_oversamples": 30})
    fit = model.fit(blobs(40, 1000, 1000), "time")

    def work():
        rotator = xeofs.single.EOFRotator(10, power=4 if method == "promax" else 1).fit(fit)
        return {"_fractions": rotator.explained_variance_ratio().values.tolist()}

    return work


def rule_n(noise):
    field = blobs(1000, 400, 500)
    fit, data = gpupca.eof(field, 20), {} if noise == "white" else {"data": field}
    return lambda: {"modes": gpupca.retain(fit, "rule-n", noise=noise, **data).modes}


def bootstrap():
    fit = gpupca.eof(blobs(1000, 400, 500), 20)
    return lambda: {"modes": len(gpupca.bootstrap(fit, 10).variances)}


def refit():
    field = blobs(1000, 400, 500)
    return lambda: {"modes": gpupca.eof(field, 10).modes}


def _predictable():
    values = blobs(1000, 200, 250).values.reshape(1000, -1)
    index = values[:, :20_000].mean(axis=1)
    return values, index + index.std() * np.random.default_rng(1).normal(size=1000)


def regression_gpupca():
    values, index = _predictable()
    return lambda: {"skill": gpupca.pc_regression(values, index).skill}


def regression_sklearn():
    """One PCA for each fold, shared by all counts of modes, and one for the final fit."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import KFold

    values, index = _predictable()

    def work():
        errors = np.zeros(20)
        for train, test in KFold(5).split(values):
            pca = PCA(20, random_state=0, copy=False)
            known, new = pca.fit_transform(values[train]), pca.transform(values[test])
            for k in range(1, 21):
                fit = LinearRegression().fit(known[:, :k], index[train])
                errors[k - 1] += ((fit.predict(new[:, :k]) - index[test]) ** 2).sum()
        LinearRegression().fit(PCA(errors.argmin() + 1).fit_transform(values), index)
        return {"skill": 1 - errors.min() / index.var() / len(index)}

    return work


def tested_map():
    fit = gpupca.eof(blobs(40, 1000, 1000), 10)
    return lambda: {"p": fit.correlation_with(fit.scores[:, 0]).field_p_value}


def sheet():
    from gpupca import plot

    fit = gpupca.eof(blobs(40, 1000, 1000), 10)
    return lambda: plot.sheet(fit).savefig(io.BytesIO(), dpi=200)


def rule_n_sizes(fields=200):
    """How often the first mode of pure noise passes Rule N at 95%, against one threshold."""
    generator, found = np.random.default_rng(0), {}
    noises = {
        "white": lambda shape: red(generator, shape, 0),
        "red": lambda shape: red(generator, shape, 0.7),
        "resampled": lambda shape: generator.standard_t(5, shape).astype("f4"),
    }
    for shape in ((150, 4000), (3000, 150)):
        for noise, draw in noises.items():
            passed = []
            for seed in range(fields // 20):
                data = draw(shape)
                fit, how = gpupca.eof(data, 2), {"noise": noise, "data": data, "seed": seed}
                with warnings.catch_warnings(action="ignore"):
                    limit = gpupca.retain(fit, "rule-n", **how).limits[0] / fit.total
                for _ in range(20):
                    # The test is conditional on each cell's values, so shuffling is its null.
                    again = (
                        generator.permuted(data, axis=0) if noise == "resampled" else draw(shape)
                    )
                    again = again - again.mean(axis=0)
                    again = again if shape[0] < shape[1] else again.T
                    values = np.linalg.eigvalsh(again @ again.T)
                    passed.append(values[-1] / values.sum() > limit)
            found[f"{noise}, {shape[0]} x {shape[1]}: false positives"] = np.mean(passed)
    return found


def bootstrap_coverage(fields=150, times=400, cells=300):
    """How often 95% intervals hold the true eigenvalues and loadings of the first three modes."""
    generator, found = np.random.default_rng(0), {}
    variances = 60 * np.arange(1, cells + 1) ** -1.5 + 0.05
    truth = np.linalg.qr(generator.normal(size=(cells, cells)))[0]
    for memory in (0, 0.7):
        hits = []
        for seed in range(fields):
            data = red(generator, (times, cells), memory) * variances**0.5 @ truth
            intervals = gpupca.bootstrap(gpupca.eof(data, 6), 3, draws=200, seed=seed)
            signs = np.sign((intervals.patterns * truth[:3]).sum(axis=1, keepdims=True))
            pairs = (
                (intervals.eigenvalue_interval.values, variances[:3]),
                (intervals.eof_interval.values, signs * truth[:3]),
            )
            hits.append([((ends[0] < true) & (true < ends[1])).mean() for ends, true in pairs])
        for name, share in zip(("eigenvalues", "loadings"), np.mean(hits, axis=0), strict=True):
            found[f"autocorrelation {memory}: {name} covered"] = share
    return found


def map_sizes(fields=300, times=120):
    """The share of cells with p < 0.05 when there is no trend and no relation."""
    generator, found = np.random.default_rng(0), {}
    for memory in (0, 0.7):
        shares = []
        for seed in range(fields):
            data = red(generator, (times, 5), memory) @ generator.normal(size=(5, 40))
            fit, index = gpupca.eof(data, 5), red(generator, (times,), memory)
            maps = fit.trend_map(seed=seed), fit.correlation_with(index, seed=seed)
            shares.append([(own.p_value < 0.05).mean() for own in maps])
        for name, share in zip(("trend", "correlation"), np.mean(shares, axis=0), strict=True):
            found[f"autocorrelation {memory}: {name} false positives"] = share
    return found


def regression_skill(fields=40, times=200):
    """On a target that has nothing to do with the predictor, both with autocorrelation 0.7."""
    generator = np.random.default_rng(0)
    models = [
        gpupca.pc_regression(red(generator, (times, 300), 0.7), red(generator, (times,), 0.7))
        for _ in range(fields)
    ]
    return {
        "share that chooses no mode": np.mean([model.modes == 0 for model in models]),
        "mean skill": np.mean([model.skill for model in models]),
    }
