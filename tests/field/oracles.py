"""Each step in xarray and float64, sharing no code with gpupca."""

import numpy as np
import xarray as xr


def areas(field):
    return np.cos(np.radians(field.lat))


def space_mean(field, dims=("lat", "lon")):
    return field.weighted(areas(field)).mean(dims)


def coarsened(field):
    """On a global grid of cell centres, blocks of 2 x 3."""
    weights, blocks = areas(field) * field.notnull(), {"lat": 2, "lon": 3}
    return (field * weights).coarsen(blocks).sum() / weights.coarsen(blocks).sum()


def pooled(field):
    return [dim for dim in ("time", "member") if dim in field.dims]


def anomalies(field, by="month", dims=None):
    groups = field.groupby(f"time.{by}")
    return (groups - groups.mean(dims or pooled(field))).drop_vars(by)


def standardized(field):
    return (field - field.mean(pooled(field))) / field.std(pooled(field), ddof=1)


def years(field):
    return ((field.time - np.datetime64("2000-01-01")) / np.timedelta64(1, "D")).values / 365.2425


def residual(field, functions, per=None, base=slice(None)):
    """Of each cell's least squares on a constant and `functions` of time, over what it has."""
    if per:
        return xr.concat(
            [residual(field.isel({per: [i]}), functions) for i in range(field.sizes[per])], per
        )
    field = field.transpose(*pooled(field), ...)
    members = field.sizes.get("member", 1)
    design = np.column_stack([np.ones(len(field)), *functions]).repeat(members, axis=0)
    values = field.values.reshape(len(design), -1).copy()
    in_base = field.time.isin(field.time.sel(time=base)).values.repeat(members)
    for series in values.T:
        used = np.isfinite(series) & in_base
        series -= design @ np.linalg.lstsq(design[used], series[used])[0]
    return field.copy(data=values.reshape(field.shape))


def detrended(field, order=1, per=None):
    return residual(field, [(years(field) + 18) ** (n + 1) for n in range(order)], per)


def less_harmonics(field, count, **how):
    angles = [2 * np.pi * (n + 1) * years(field) for n in range(count)]
    return residual(field, [*np.cos(angles), *np.sin(angles)], **how)


def less_recent_mean(field, count):
    return (field - field.rolling(time=count).mean().shift(time=1)).isel(time=slice(count, None))


def lanczos(window, period):
    """Duchon's equations 5 to 7, scaled to a sum of 1."""
    half = window // 2 + 1
    k = np.arange(1, half)
    side = (
        np.sin(2 * np.pi * k / period) / (np.pi * k) * np.sin(np.pi * k / half) * half / (np.pi * k)
    )
    weights = np.concatenate([side[::-1], [2 / period], side])
    return weights / weights.sum()


def convolved(field, weights):
    windows = field.rolling(time=len(weights), center=True).construct("lag")
    half = len(weights) // 2
    return windows.dot(xr.DataArray(weights, dims="lag")).isel(time=slice(half, -half))
