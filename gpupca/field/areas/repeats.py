"""Cells that a grid holds more than once: a repeated meridian, or an ocean model's halo and fold.

The copies share their cell's area. So it counts once, and every copy still has its patterns and
its reconstruction.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from gpupca.field.areas import axes, sphere
from gpupca.field.areas.geometry import Geometry
from gpupca.sources.joining.merging import read_picked
from gpupca.sources.positions import degrees
from gpupca.sources.source import Source

HALO = 4
"""Rows and columns at a grid's edge that may be copies or their originals: NEMO has up to 2 + 2."""
SAME_PLACE = 0.02
"""Of the distance to a cell's nearest neighbour: what is nearer than that is a copy."""
TRIED_MAPS = 16
"""Spread over the record, since it may begin with empty maps, or a member may begin late."""


@dataclass(frozen=True)
class Repeats:
    """The arrays are on some of the selected dimensions."""

    shares: xr.Variable
    """Of its area, what each cell counts with."""
    counted: xr.Variable
    """False for a copy that is masked or empty, and leaves the area to the others."""
    copies: int
    """How many of the selected cells repeat another."""


def find_repeats(grid: Geometry) -> Repeats | None:
    """None if no selected cell is repeated."""
    source, places = grid.source, _places(grid)
    if places is None or not set(places.dims) <= set(source.space_dims):
        return None
    places = source.selected(places)
    labels = places.values.reshape(-1)
    copies = len(labels) - int(np.count_nonzero(np.bincount(labels)))
    if not copies:
        return None
    # Models often leave their halo empty, and then the copy with the data must count in full.
    fitness = _unmasked(source, places) * (1 + _evidence_of_data(source, places))
    best = np.zeros(labels.max() + 1, int)
    np.maximum.at(best, labels, fitness)
    counted = fitness == best[labels]
    shares = 1 / np.bincount(labels, counted)[labels]
    on_places = [places.copy(data=own.reshape(places.shape)) for own in (shares, counted)]
    return Repeats(on_places[0], on_places[1], copies * source.cell_count // places.size)


def _places(grid: Geometry) -> xr.Variable | None:
    """A number for each stored column or cell, which its copies have too."""
    if grid.plane and grid.is_rotated:
        return _columns(degrees(grid.plane[1]))
    if grid.lat_lon_axes:
        return _columns(grid.lat_lon_axes[1])
    if grid.positions and grid.positions[0].ndim == 2:
        return _cells(*grid.positions)
    return None


def _columns(lon: xr.Variable | None) -> xr.Variable | None:
    if lon is None:
        return None
    east = axes.meridians(lon.values)
    return xr.Variable(lon.dims, np.unique(east, return_inverse=True, equal_nan=False)[1])


def _cells(lat: xr.Variable, lon: xr.Variable) -> xr.Variable | None:
    known = np.isfinite(lat.values)
    at_edge = np.ones(lat.shape, bool)
    at_edge[HALO:-HALO, HALO:-HALO] = False
    rows, columns = np.nonzero(at_edge & known & (abs(lat.values) < sphere.POLE))
    quadrants = np.unique(lon.values[rows, columns] % 360 // 90)
    if len(quadrants) < 4 or min(lat.shape) < 2:
        return None  # Only a grid that goes around the globe meets itself.
    from scipy.spatial import KDTree

    def points_at(j: np.ndarray, i: np.ndarray) -> np.ndarray:
        return sphere.unit_vectors(lat.values[j, i], lon.values[j, i])

    points = points_at(rows, columns)
    neighbours = points_at(abs(rows - 1), columns), points_at(rows, abs(columns - 1))
    spacing = np.fmin(*(np.linalg.norm(other - points, axis=1) for other in neighbours))
    # Across a fold, a cell's neighbour may be its own copy.
    reach = np.fmax(SAME_PLACE * spacing, 1e-9)
    copies = KDTree(points).query_ball_point(points, reach, return_sorted=True)
    labels = np.arange(lat.size).reshape(lat.shape)
    labels[rows, columns] = labels[rows, columns][[same[0] for same in copies]]
    return xr.Variable(lat.dims, labels)


def _unmasked(source: Source, places: xr.Variable) -> np.ndarray:
    if source.stored_mask is None:
        return np.ones(places.size, bool)
    return _anywhere(source.selected(source.stored_mask), places)


def _evidence_of_data(source: Source, places: xr.Variable) -> np.ndarray:
    """In the first map that is not blank: 2 for a value, 1 for a zero, and 0 for none."""
    for sample in np.unique(np.linspace(0, source.sample_count - 1, TRIED_MAPS).astype(int)):
        values = _one_map(source, places, sample)
        nonzero = _anywhere(abs(values) > 0, places)
        if nonzero.any():
            break
    return nonzero.astype(int) + _anywhere(values.notnull(), places)


def _one_map(source: Source, places: xr.Variable, sample: int) -> xr.Variable:
    """Of the first level."""
    mapped = {*places.dims}
    for name in filter(None, (source.lat, source.lon)):
        mapped |= {*source.stored_coords[name].dims}
    index = {dim: own if dim in mapped else own[:1] for dim, own in source.index.items()}
    positions = np.unravel_index(sample, source.shape(source.sample_dims))
    for dim, position in zip(source.sample_dims, positions, strict=True):
        index[dim] = source.index[dim][[position]]
    return xr.Variable(source.dims, read_picked(source, index))


def _anywhere(flags: xr.Variable, places: xr.Variable) -> np.ndarray:
    """For each of `places`, whether a flag is set along the other dimensions."""
    reduced = flags.any([dim for dim in flags.dims if dim not in places.dims])
    return reduced.set_dims(places.sizes).values.reshape(-1)
