"""Small fields over central Europe, on each kind of grid. Each cell's mean is its latitude."""

import numpy as np
import pandas as pd
import xarray as xr

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
POLE_LAT, POLE_LON = 40.0, -170.0


def field_on(dims, coords, latitudes, **attrs):
    noise = np.random.default_rng(0).normal(size=(12, *latitudes.shape))
    coords = {"time": pd.date_range("2001", periods=12, freq="MS"), **coords}
    values = latitudes + noise - noise.mean(axis=0)
    return xr.DataArray(values, coords, ("time", *dims), "t", {"units": "K", **attrs})


def regular():
    lat, lon = np.arange(42, 56, 3), np.arange(5, 20, 4)
    return field_on(("lat", "lon"), {"lat": lat, "lon": lon}, lat[:, None] + 0.0 * lon)


def curvilinear():
    rows, columns = np.mgrid[:5, :4]
    lat, lon = 42 + 3 * rows + 0.4 * columns, 4 + 4 * columns + 0.5 * rows
    coords = {"nav_lat": (("y", "x"), lat, NORTH), "nav_lon": (("y", "x"), lon, EAST)}
    coords["x"] = ("x", np.arange(4), {"axis": "X"})
    return field_on(("y", "x"), coords, lat)


def rotated():
    rlat, rlon = np.arange(-4.0, 1), np.arange(-1.0, 4)
    pole, y, x = np.radians(POLE_LAT), np.radians(rlat)[:, None], np.radians(rlon)
    lat = np.arcsin(np.sin(y) * np.sin(pole) + np.cos(y) * np.cos(pole) * np.cos(x))
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": POLE_LAT,
        "grid_north_pole_longitude": POLE_LON,
    }
    lon = 180 + POLE_LON + np.degrees(np.arcsin(np.cos(y) * np.sin(x) / np.cos(lat)))
    coords = {
        "rlat": ("rlat", rlat, {"standard_name": "grid_latitude", "units": "degrees"}),
        "rlon": ("rlon", rlon, {"standard_name": "grid_longitude", "units": "degrees"}),
        "lat": (("rlat", "rlon"), np.degrees(lat), NORTH),
        "lon": (("rlat", "rlon"), lon, EAST),
        "pole": ((), 0, mapping),
    }
    return field_on(("rlat", "rlon"), coords, np.degrees(lat), grid_mapping="pole")


def forecasts():
    leads = xr.Variable("step", pd.to_timedelta([0, 24], "h"))
    field = xr.concat([regular(), regular()], leads).transpose("time", ...)
    return field.assign_coords(valid_time=field.time + field.step)


LEVELS = xr.Variable("plev", [850, 500], {"units": "mb"})
GRIDS = {
    "regular": regular(),
    "curvilinear": curvilinear(),
    "rotated": rotated(),
    "rotated without latitudes": rotated().drop_vars(["lat", "lon"]),
    "levels": xr.concat([regular(), regular()], LEVELS).transpose("time", ...),
    "forecasts": forecasts(),
    "members": xr.concat([regular(), regular()], xr.Variable("member", [1, 2])),
}
