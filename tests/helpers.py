"""Test data, and a float64 oracle that shares no code with gpupca."""

from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from gpupca.engine.planning.capacity import adjusting


def planning_with(**changes):
    """Inside this block, jobs are planned as if their `Capacity` had these values."""
    return adjusting(lambda capacity: replace(capacity, **changes))


def matrix_with(spectrum, rows, columns, dtype=float, seed=0):
    """A matrix with exactly these singular values."""
    generator = np.random.default_rng(seed)

    def basis(length):
        vectors = generator.normal(size=(length, len(spectrum)))
        if np.dtype(dtype).kind == "c":
            vectors = vectors + 1j * generator.normal(size=vectors.shape)
        return np.linalg.qr(vectors)[0]

    return ((basis(rows) * spectrum) @ basis(columns).conj().T).astype(dtype)


def climate(times=60, lats=12, lons=16, dtype="f4", seed=0, land=True, freq="MS", start="1980-01"):
    """A labelled field with a mean, seasons, a trend, a falling spectrum and land."""
    generator = np.random.default_rng(seed)
    time = pd.date_range(start, periods=times, freq=freq)
    rank, cells = min(times, lats * lons), lats * lons
    values = matrix_with(np.arange(1, rank + 1) ** -0.8, times, cells, seed=seed)
    values = 288 + values / values.std()
    values += np.outer(np.cos(2 * np.pi * time.day_of_year / 365), generator.normal(size=cells))
    values += np.outer(np.linspace(-1, 1, times), generator.normal(size=cells) / 2)
    if land:
        values[:, generator.random(cells) < 0.2] = np.nan
    coords = {
        "time": time,
        "lat": ("lat", np.linspace(-80, 80, lats), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(lons) * 360 / lons, {"units": "degrees_east"}),
    }
    values = values.reshape(times, lats, lons).astype(dtype)
    return xr.DataArray(values, coords, list(coords), "sst", {"units": "K"})


def coslat(field):
    name = "lat" if "lat" in field.coords else "latitude"
    return np.sqrt(np.cos(np.radians(field[name].astype(float))).clip(0))


def write_hdf5(path, values, name="data", **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=values, **storage)
    return path


def write_netcdf(path, field, format="NETCDF4", **encoding):
    field.to_netcdf(path, format=format, encoding={field.name: encoding})
    return path


def oracle(values, center=True):
    """Eigenvalues, patterns (NaN at masked cells) and total variance of weighted values."""
    values = np.asarray(values)
    values = values.reshape(len(values), -1).astype(np.result_type(values.dtype, float))
    values = values[~np.isnan(values).all(axis=1)]
    valid = ~np.isnan(values).all(axis=0)
    values = values[:, valid] - center * values[:, valid].mean(axis=0)
    _, singular, rows = np.linalg.svd(values, full_matrices=False)
    patterns = np.full((len(rows), len(valid)), np.nan, rows.dtype)
    patterns[:, valid] = rows
    eigenvalues = singular**2 / (len(values) - 1)
    return eigenvalues, patterns, eigenvalues.sum()


def assert_contract(result, values, center=True, tolerance=1e-5):
    """The documented accuracy, against a float64 SVD of `values` (weighted, samples first)."""
    eigenvalues, patterns, total = oracle(values, center)
    count = result.modes
    promised = eigenvalues[:count] >= 1e-6 * eigenvalues[0]
    np.testing.assert_allclose(result.variances[promised], eigenvalues[:count][promised], tolerance)
    np.testing.assert_allclose(result.total, total, max(tolerance, 1e-9))
    np.testing.assert_array_equal(np.isnan(result.patterns), np.isnan(patterns[:count]))
    ours, theirs = np.nan_to_num(result.patterns), np.nan_to_num(patterns[:count])
    padded = np.concatenate([[np.inf], eigenvalues, [0]])
    apart = np.minimum(-np.diff(padded)[:-1], -np.diff(padded)[1:]) >= 0.01 * eigenvalues
    correlations = abs((ours.conj() * theirs).sum(axis=1))
    assert (correlations[promised & apart[:count]] >= 0.9999).all(), correlations
    np.testing.assert_allclose(ours.astype(theirs.dtype) @ ours.conj().T, np.eye(count), atol=2e-4)
    largest = ours[np.arange(count), abs(ours).argmax(axis=1)]
    assert (largest.real > 0).all() and (abs(largest.imag) < 1e-6).all()
