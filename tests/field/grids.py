"""Global grids of every kind, each as a Dataset whose variable `v` samples a function."""

import numpy as np
import xarray as xr
from scipy.spatial import SphericalVoronoi

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
RADIUS = 6371e3


def vectors(lat, lon):
    phi, lam = np.radians(lat), np.radians(lon)
    parts = np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def angles(points):
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def tilted(lat, lon):
    """The true positions on a grid whose pole is moved by 40 degrees."""
    cos, sin = np.cos(np.radians(40)), np.sin(np.radians(40))
    return angles(vectors(lat, lon) @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]))


def dataset(function, lat, lon, dims, coords, attrs=None, **others):
    values = function(*np.broadcast_arrays(lat, lon))
    return xr.Dataset({"v": (("time", *dims), values, attrs), **others}, coords)


def on_axes(function, lat, lon):
    coords = {"lat": ("lat", lat, NORTH), "lon": ("lon", lon, EAST)}
    return dataset(function, lat[:, None], lon, ("lat", "lon"), coords)


def on_points(function, lat, lon, dims, **more):
    coords = {"lat": (dims, lat, NORTH), "lon": (dims, lon, EAST)}
    return dataset(function, lat, lon, dims, coords, **more)


def gaussian_latitudes(count):
    return np.degrees(np.arcsin(np.polynomial.legendre.leggauss(count)[0]))


def regular(function):
    return on_axes(function, np.arange(-90, 91, 3.0), np.arange(0, 360, 4.0))


def gaussian(function):
    return on_axes(function, gaussian_latitudes(48)[::-1].astype("f4"), np.arange(96) * 3.75)


def cyclic(function):
    return on_axes(function, np.arange(-88.5, 90, 3), np.arange(-180, 189, 4.0))


def stretched(function):
    even = np.arange(0, 360, 4.0)
    lon = (even + 35 * np.sin(np.radians(even)) + 180) % 360 - 180
    rows = np.linspace(-1, 1, 70)
    return on_axes(function, 88 * (0.4 * rows + 0.6 * rows**3), lon)


def on_rings(function, lat, counts, shifts):
    lon = np.concatenate(
        [(np.arange(n) + s) * 360 / n for n, s in zip(counts, shifts, strict=True)]
    )
    order = np.random.default_rng(0).permutation(len(lon))
    lat = np.repeat(lat, counts)
    return on_points(function, lat[order].astype("f4"), lon[order].astype("f4"), ("values",))


def octahedral(function):
    counts = 20 + 4 * np.minimum(np.arange(48), np.arange(48)[::-1])
    return on_rings(function, gaussian_latitudes(48), counts, np.zeros(48))


def healpix(function, side=16):
    """After Górski et al. (2005), equations 4 to 9."""
    ring = np.arange(1, 4 * side)
    from_pole = np.minimum(ring, ring[::-1])
    z = np.where(
        from_pole < side, 1 - from_pole**2 / (3 * side**2), 4 / 3 - 2 * from_pole / 3 / side
    )
    shifts = np.where(from_pole < side, 0.5, (ring - side + 1) % 2 / 2)
    lat = np.degrees(np.arcsin(z)) * np.sign(2 * side - ring)
    return on_rings(function, lat, 4 * from_pole.clip(max=side), shifts)


def cube_positions(count=24):
    """Gnomonic and equidistant, so that the areas differ fivefold."""
    a, b = np.meshgrid(*[(np.arange(count) + 0.5) * 2 / count - 1] * 2)
    face = np.stack([np.ones_like(a), a, b], axis=-1)
    return angles(np.array([s * np.roll(face, k, axis=-1) for k in range(3) for s in (1, -1)]))


def cubed_sphere(function):
    return on_points(function, *cube_positions(), ("nf", "Ydim", "Xdim"))


def cubed_sphere_with_faces_last(function):
    return on_points(function, *np.moveaxis(cube_positions(), 1, -1), ("j", "i", "face"))


def cubed_sphere_in_one_plane(function):
    return on_points(function, *np.reshape(cube_positions(), (2, -1, 24)), ("j", "i"))


def voronoi(count=2000):
    """A spiral of points, three times as dense in the north as in the south."""
    z = 2 * (np.arange(count) + 0.5) / count - 1
    lat, lon = np.degrees(np.arcsin(z + (1 - z**2) / 4)), np.arange(count) * 137.50776 % 360
    return lat, lon, SphericalVoronoi(vectors(lat, lon))


def mpas(function):
    lat, lon, mesh = voronoi()
    tables = {"latCell": np.radians(lat), "lonCell": np.radians(lon)}
    tables["areaCell"] = mesh.calculate_areas()
    others = {name: ("nCells", values) for name, values in tables.items()}
    return dataset(function, lat, lon, ("nCells",), {}, **others)


def icon(function):
    """Radians, and corners that repeat their last where a cell has fewer."""
    lat, lon, mesh = voronoi()
    mesh.sort_vertices_of_regions()
    most = max(map(len, mesh.regions))
    corners = mesh.vertices[[np.pad(r, (0, most - len(r)), "edge") for r in mesh.regions]]
    coords, others = {}, {}
    for name, centres, bounds in zip(("clat", "clon"), (lat, lon), angles(corners), strict=True):
        coords[name] = "ncells", np.radians(centres), {"units": "radian", "bounds": f"{name}_bnds"}
        others[f"{name}_bnds"] = ("ncells", "vertices"), np.radians(bounds)
    return dataset(function, lat, lon, ("ncells",), coords, **others)


def rotated(function):
    rlat, rlon = np.arange(-88.5, 90, 3), np.arange(0, 361, 4.0)
    coords = {
        "rlat": ("rlat", rlat, {"standard_name": "grid_latitude"}),
        "rlon": ("rlon", rlon, {"standard_name": "grid_longitude"}),
    }
    return dataset(function, *tilted(rlat[:, None], rlon), ("rlat", "rlon"), coords)


def ocean(function):
    """A moved pole, a halo column at each side, and a last row that folds back on itself."""
    rows, columns = np.arange(-88.5, 92, 3), np.arange(-3, 361, 3.0)
    return on_points(function, *np.float32(tilted(rows[:, None], columns)), ("y", "x"))


def gathered(function):
    whole = stretched(function)
    order = np.random.default_rng(0).permutation(whole.v[0].size)
    values = whole.v.values.reshape(len(whole.time), -1)[:, order]
    points = {"point": ("point", order, {"compress": "lat lon"})}
    return xr.Dataset({"v": (("time", "point"), values)}, {**whole.coords, **points})


def projected(function):
    """Plate carrée, in kilometres."""
    lat, lon = np.arange(-88.5, 90, 3), np.arange(-178.5, 180, 3)
    coords = {
        name: (name, np.radians(values) * RADIUS / 1e3, {"units": "km"})
        for name, values in (("y", lat), ("x", lon))
    }
    import pyproj

    crs = (), 0, {"crs_wkt": pyproj.CRS(f"+proj=eqc +R={RADIUS}").to_wkt()}
    attrs = {"grid_mapping": "crs"}
    return dataset(function, lat[:, None], lon, ("y", "x"), coords, attrs, crs=crs)


EVEN = (regular, gaussian, cyclic)
UNEVEN = (
    *(stretched, octahedral, healpix, cubed_sphere, cubed_sphere_with_faces_last),
    *(cubed_sphere_in_one_plane, mpas, icon, rotated, ocean, gathered, projected),
)
