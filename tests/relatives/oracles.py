"""Dense float64 versions of each method, which share no code with gpupca."""

import numpy as np
import scipy.linalg
import scipy.signal

from tests.helpers import coslat


def prepared(field):
    """The centred, weighted matrix of the cells that hold data, and which those are."""
    labelled = hasattr(field, "coords")
    values = field.astype(float) * coslat(field) if labelled and "lat" in field.coords else field
    values = np.asarray(values, float).reshape(len(field), -1)
    valid = ~np.isnan(values).all(axis=0)
    return values[:, valid] - values[:, valid].mean(axis=0), valid


def lagged(values, lags, step=1):
    rows = len(values) - (lags - 1) * step
    return np.hstack([values[lag * step : lag * step + rows] for lag in range(lags)])


def analytic(values, padding):
    count = len(values)
    if padding is None:
        return scipy.signal.hilbert(values, axis=0)
    time = np.arange(-count, 2 * count)
    line = np.vander(time, 2) @ np.polyfit(np.arange(count), values, 1)
    rest, fading = values - line[count : 2 * count], np.exp(-np.arange(count) / padding)[:, None]
    padded = line + np.vstack([fading[::-1] * rest[0], rest, fading * rest[-1]])
    signal = scipy.signal.hilbert(padded, axis=0)[count : 2 * count]
    return signal - signal.mean(axis=0)


def diagonal_means(trajectory, window):
    """Series from a matrix shaped like `lagged(series, window)`."""
    rows = len(trajectory)
    blocks = trajectory.reshape(rows, window, -1)
    sums, counts = np.zeros((rows + window - 1, blocks.shape[2])), np.zeros(rows + window - 1)
    for lag in range(window):
        sums[lag : lag + rows] += blocks[:, lag]
        counts[lag : lag + rows] += 1
    return sums / counts[:, None]


def pcs(values, count):
    left, singular, rows = np.linalg.svd(values, full_matrices=False)
    return left[:, :count] * singular[:count], rows[:count]


def canonical_correlations(left, right):
    return np.sort(np.cos(scipy.linalg.subspace_angles(left, right)))[::-1]


def flat(labelled, valid=None):
    """modes x (all the rest), for the valid cells of each map."""
    values = np.asarray(labelled)
    if valid is not None:
        values = values.reshape(len(values), -1, len(valid))[..., valid]
    return values.reshape(len(values), -1)


def likeness(ours, theirs):
    """|cosine| of each pair of rows."""
    products = abs((ours.conj() * theirs).sum(axis=1))
    return products / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


def assert_modes(values, patterns, true_values, true_patterns, tolerance=1e-5, least=1e-6):
    """The accuracy contract, for values of at least `least` times the first."""
    count = len(values)
    promised = true_values[:count] >= least * true_values[0]
    np.testing.assert_allclose(
        np.asarray(values)[promised], true_values[:count][promised], tolerance
    )
    gaps = -np.diff(np.concatenate([[np.inf], true_values, [0]]))
    apart = (np.minimum(gaps[:-1], gaps[1:]) >= 0.01 * true_values)[:count]
    assert (likeness(patterns, true_patterns[:count])[promised & apart] >= 0.9999).all()
    np.testing.assert_allclose(patterns @ patterns.conj().T, np.eye(count), atol=2e-4)


def assert_eofs(result, matrix, valid, tolerance=1e-5):
    """`result` holds the leading modes of `matrix`, and its PCs are the projections on them."""
    _, singular, rows = np.linalg.svd(matrix, full_matrices=False)
    eigenvalues, patterns = singular**2 / (len(matrix) - 1), flat(result.eofs, valid)
    assert_modes(result.eigenvalues.values, patterns, eigenvalues, rows, tolerance)
    np.testing.assert_allclose(result.total_variance, eigenvalues.sum(), max(tolerance, 1e-9))
    scores = matrix @ patterns.conj().T
    ours = result.pcs.values.reshape(scores.shape)
    np.testing.assert_allclose(ours, scores, atol=1e-4 * abs(scores).max())
    largest = patterns[np.arange(len(patterns)), abs(patterns).argmax(axis=1)]
    np.testing.assert_allclose(largest, abs(largest), atol=1e-5)


def assert_mca(result, left, right, tolerance=1e-5):
    (x, in_x), (y, in_y) = prepared(left), prepared(right)
    u, singular, v = np.linalg.svd(x.T @ y / (len(x) - 1), full_matrices=False)
    values = result.singular_values.values
    ours = flat(result.left_patterns, in_x), flat(result.right_patterns, in_y)
    assert_modes(values, ours[0], singular, u.T, tolerance, 1e-3)
    assert_modes(values, ours[1], singular, v, tolerance, 1e-3)
    np.testing.assert_allclose(result.total_squared_covariance, (singular**2).sum(), 1e-5)
    covariances = ((x @ ours[0].T) * (y @ ours[1].T)).sum(axis=0) / (len(x) - 1)
    np.testing.assert_allclose(covariances, values, atol=1e-5 * values[0])


def wave(times=240, cells=24, period=12.0, noise=0.1, seed=0):
    """cos(2π (x / cells - t / period)): it travels towards higher x."""
    angles = 2 * np.pi * (np.arange(cells) / cells - np.arange(times)[:, None] / period)
    return np.cos(angles) + noise * np.random.default_rng(seed).normal(size=angles.shape)
