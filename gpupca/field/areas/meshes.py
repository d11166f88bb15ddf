"""Meshes that give only the centres of their cells, and how they are told from stations.

A point's cell is all that lies nearer to it than to any other point: its Voronoi cell. A mesh's
points lie near the middle of their cells, and stations lie anywhere in theirs. Each cell is found
from its nearest neighbours alone, since a triangulation of millions of points takes gigabytes.
"""

import numpy as np

from gpupca.field.areas import sphere

LEAST_POINTS = 100
"""Fewer could be stations that happen to lie evenly."""
TRIED_POINTS = 1000
"""Enough to know the share of well-formed cells within a few percent."""
NEIGHBOURS = 16
"""They enclose hexagons, triangles, and rectangles up to six times as long as wide."""
RAYS = 48
"""Directions in which a cell's edge is found. They give a square's area within 0.5%."""
OFF_CENTRE = 0.35
"""Of a cell's radius, how far its point may lie from its middle. Spectral elements need as much."""
WELL_FORMED = 2 / 3
"""The share of such cells in a mesh. Random points have 0.35, and meshes with coasts over 0.8."""
BLOCK_POINTS = 2048
"""Their rays and neighbours take 12 MB."""


class Mesh:
    """A list of points, given in degrees."""

    def __init__(self, lat: np.ndarray, lon: np.ndarray) -> None:
        from scipy.spatial import KDTree

        places, self.place_of_point, self.copies = np.unique(
            lat + 1j * (lon % 360), return_inverse=True, return_counts=True
        )
        self.places = sphere.unit_vectors(places.real, places.imag)
        self.tree = KDTree(self.places, balanced_tree=False)

    @classmethod
    def of(cls, lat: np.ndarray, lon: np.ndarray) -> "Mesh | None":
        """None for points that are scattered as stations are, or that lie along a track."""
        if len(lat) < LEAST_POINTS or not (abs(lat) <= 90.01).all() or not np.isfinite(lon).all():
            return None
        mesh = cls(lat.astype(float), lon.astype(float))
        count = len(mesh.places)
        if count < LEAST_POINTS:
            return None
        tried = np.random.default_rng(0).choice(count, min(count, TRIED_POINTS), replace=False)
        well_formed = np.isfinite(mesh._cell_areas(mesh.places[tried]))
        return mesh if well_formed.mean() > WELL_FORMED else None

    def areas(self) -> np.ndarray:
        """Of each point, on the unit sphere. Points in one place share its cell."""
        from scipy.spatial import KDTree

        blocks = np.split(self.places, range(BLOCK_POINTS, len(self.places), BLOCK_POINTS))
        areas = np.concatenate([self._cell_areas(block) for block in blocks])
        # At a coast or at the domain's edge, a Voronoi cell spreads where there is no mesh.
        at_edge = np.isnan(areas)
        if at_edge.any():
            inner = KDTree(self.places[~at_edge], balanced_tree=False)
            areas[at_edge] = areas[~at_edge][inner.query(self.places[at_edge])[1]]
        return (areas / self.copies)[self.place_of_point]

    def _cell_areas(self, centres: np.ndarray) -> np.ndarray:
        """NaN where the neighbours do not enclose the cell, or it lies to one side of its point."""
        distances, nearest = self.tree.query(centres, range(2, NEIGHBOURS + 2))
        steps = self.places[nearest] - centres[:, None]
        angles = 2 * np.pi * (np.arange(RAYS) + 0.5) / RAYS
        compass = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        rays = compass @ _tangents(centres)
        with np.errstate(divide="ignore", invalid="ignore"):
            # A ray u meets the bisector of the step s at the distance |s|² / (2 u·s).
            nearness = (2 * steps / distances[..., None] ** 2) @ rays.swapaxes(1, 2)
            radii = 1 / nearness.max(axis=1).clip(min=0)
            enclosed = radii.max(axis=1) < distances[:, -1] / 2
            squares = (radii**2).mean(axis=1)
            middles = 2 / 3 * (radii**3 @ compass) / (RAYS * squares[:, None])
            centred = np.vecdot(middles, middles) < OFF_CENTRE**2 * squares
        return np.where(enclosed & centred, np.pi * squares, np.nan)


def _tangents(points: np.ndarray) -> np.ndarray:
    """East and north at each point: points x 2 x 3."""
    lon = np.arctan2(points[:, 1], points[:, 0])
    east = np.stack([-np.sin(lon), np.cos(lon), np.zeros_like(lon)], axis=1)
    return np.stack([east, np.cross(points, east)], axis=1)
