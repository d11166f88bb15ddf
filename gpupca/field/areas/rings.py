"""Lists of points that lie on rings of latitude: reduced Gaussian, HEALPix and stacked grids."""

from dataclasses import dataclass

import numpy as np

from gpupca.field.areas import axes

DECIMALS = 4
"""To which the latitudes of one ring agree, even in float32."""
LEAST_POINTS = 4
"""On a ring, and of rings: HEALPix has four points around a pole. Fewer could be stations."""

LEAST_FILLED = 0.2
"""The share of an even grid that a list of its points must cover. The land covers 0.3."""


def lattice_steps(lat: np.ndarray, lon: np.ndarray) -> tuple[float, float] | None:
    """The steps of the even grid that the points are picked from; None for stations."""
    steps, size = [], 1.0
    for values in (lat, lon):
        gaps = np.diff(np.unique(values.round(DECIMALS)))
        # Many rows and columns, with several points on each.
        if not LEAST_POINTS <= len(gaps) < len(values) / LEAST_POINTS or np.isnan(gaps).any():
            return None
        multiples = gaps / gaps.min()
        if abs(multiples / multiples.round() - 1).max() > axes.EVEN_TOLERANCE:
            return None
        steps.append(float(gaps.min()))
        # The widest gap may be the rest of the globe.
        size *= multiples.sum() - multiples.max() + 2
    if not LEAST_FILLED * size <= len(lat) == len(np.unique(lat + 1j * lon)):
        return None
    return steps[0], steps[1]


@dataclass(frozen=True)
class Rings:
    lat: np.ndarray
    """Of each ring, from south to north."""
    counts: np.ndarray
    widths: np.ndarray
    """In degrees, the least distance between two points of each ring."""
    of_points: np.ndarray
    """The ring that each point lies on."""

    @classmethod
    def of(cls, lat: np.ndarray, lon: np.ndarray) -> "Rings | None":
        """None if the points share too few latitudes to be on rings."""
        rounded = lat.round(DECIMALS)
        distinct, counts = np.unique(rounded, return_counts=True)
        if 2 * len(distinct) > len(lat) or not np.isfinite(lat + lon).all():
            return None
        of_points = np.searchsorted(distinct, rounded)
        # Two turns apart, the rings sort in one go, and no step between rings is the least.
        ladder = np.sort(720.0 * of_points + lon % 360)
        steps = np.diff(ladder, append=np.inf)
        steps[steps < 10.0**-DECIMALS] = np.inf
        widths = np.minimum.reduceat(steps, np.cumsum(counts) - counts)
        return cls(distinct, counts, np.where(widths < 360, widths, np.nan), of_points)

    @property
    def closed(self) -> np.ndarray:
        """Which rings have evenly spaced points all the way around."""
        return abs(self.counts * self.widths / 360 - 1) < axes.EVEN_TOLERANCE

    @property
    def are_complete(self) -> bool:
        """Whether this can only be a grid, whatever its attributes say."""
        many = min(len(self.lat), self.counts.min()) >= LEAST_POINTS
        return bool(many and self.closed.all())

    @property
    def are_healpix(self) -> bool:
        """Whether there are 4n - 1 rings of 4, 8, ... 4n ... 8, 4 points."""
        numbers = np.arange(1, len(self.lat) + 1)
        expected = 4 * np.minimum(numbers, numbers[::-1]).clip(max=(len(self.lat) + 1) / 4)
        return np.array_equal(self.counts, expected)

    def areas(self) -> np.ndarray:
        """Of each point, on the unit sphere."""
        if self.are_healpix:
            return np.full(len(self.of_points), 4 * np.pi / len(self.of_points))
        widths = np.where(self.closed, 360 / self.counts, self.widths)
        return (axes.band_heights(self.lat) * np.radians(widths))[self.of_points]
