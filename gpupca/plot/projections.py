"""Which part of the globe a map shows, and where on the page each place lies."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpupca.errors import InputError

Pair = tuple[np.ndarray, np.ndarray]
POLES = {"north-polar": 1, "south-polar": -1}
WORLD_MAPS = {"robinson": "robin", "mollweide": "moll"}
"""With their names in PROJ."""
PROJECTIONS = ("auto", "latlon", *POLES, "lambert", *WORLD_MAPS)
RATIOS = (0.25, 2.0)
"""A map that is flatter or taller than this is stretched."""
TROPICS = 15
"""Cells that come closer to the equator than this latitude are no polar cap."""
NEAR_POLE = 75
USUAL_RIM = 20
"""The latitude at which a polar view of a wider field ends, as for the annular modes."""
SECTOR = 30
"""Cells go all round the globe if each sector of this many degrees has some."""


@dataclass(frozen=True)
class Region:
    west: float
    east: float
    south: float
    north: float

    @classmethod
    def around(cls, lon: np.ndarray, lat: np.ndarray, margin: float = 0) -> Self:
        """The box that holds these places, and a margin as a share of its longer side."""
        west, east, south, north = np.nanmin(lon), np.nanmax(lon), np.nanmin(lat), np.nanmax(lat)
        room = max(margin * (east - west), margin * (north - south), 1e-3)
        return cls(west - room, east + room, max(south - room, -90), min(north + room, 90))

    @property
    def middle(self) -> tuple[float, float]:
        return (self.west + self.east) / 2, (self.south + self.north) / 2

    def wrapped(self, lon: np.ndarray) -> np.ndarray:
        """The same longitudes, within 180° of the middle."""
        start = self.middle[0] - 180
        return (lon - start) % 360 + start

    def holds(self, lon: np.ndarray, lat: np.ndarray, room: float = 0) -> np.ndarray:
        across = (lon >= self.west - room) & (lon <= self.east + room)
        return across & (lat >= self.south - room) & (lat <= self.north + room)


@dataclass(frozen=True)
class Projection:
    """Longitude and latitude as they are. Subclasses bend them."""

    region: Region

    def forward(self, lon: np.ndarray, lat: np.ndarray) -> Pair:
        return lon, lat

    def inverse(self, x: np.ndarray, y: np.ndarray) -> Pair:
        return x, y

    @property
    def is_flat(self) -> bool:
        return type(self) is Projection

    @property
    def is_round(self) -> bool:
        return False

    @property
    def ratio(self) -> float:
        """Height over width on the page."""
        width, height = np.ptp(self.outline, axis=0)
        if self.is_flat:
            # True to scale at the middle latitude, or at 66° if that is nearer a pole.
            width *= max(np.cos(np.radians(self.region.middle[1])), 0.4)
        return float(np.clip(height / width, *RATIOS))

    @cached_property
    def outline(self) -> np.ndarray:
        """Points x (x, y) along the region's edge."""
        region = self.region
        lon = np.linspace(region.west, region.east, 181)
        lat = np.linspace(region.south, region.north, 181)
        sides = [(lon, lat[0]), (lon[-1], lat), (lon[::-1], lat[-1]), (lon[0], lat[::-1])]
        if self.is_round:
            sides = [(lon, min(region.south, region.north, key=abs))]
        lons, lats = np.hstack([np.broadcast_arrays(*side) for side in sides])
        return np.column_stack(self.forward(lons, lats))


@dataclass(frozen=True)
class Conic(Projection):
    """Lambert's conformal conic projection. A cone of 1 is the polar stereographic one."""

    pole: int
    cone: float = 1
    """The sine of the latitude at which the cone touches the globe."""

    def forward(self, lon: np.ndarray, lat: np.ndarray) -> Pair:
        radius = np.tan(np.radians(90 - self.pole * lat) / 2) ** self.cone
        angle = self.cone * np.radians(lon - self.region.middle[0])
        return radius * np.sin(angle), -self.pole * radius * np.cos(angle)

    def inverse(self, x: np.ndarray, y: np.ndarray) -> Pair:
        from_pole = 2 * np.degrees(np.arctan(np.hypot(x, y) ** (1 / self.cone)))
        from_middle = np.degrees(np.arctan2(x, -self.pole * y)) / self.cone
        return self.region.middle[0] + from_middle, self.pole * (90 - from_pole)

    @property
    def is_round(self) -> bool:
        return self.cone == 1


@dataclass(frozen=True)
class WorldMap(Projection):
    name: str

    def forward(self, lon: np.ndarray, lat: np.ndarray) -> Pair:
        return self._proj(lon - self.region.middle[0], lat)

    def inverse(self, x: np.ndarray, y: np.ndarray) -> Pair:
        """NaN off the globe."""
        lon, lat = np.nan_to_num(self._proj(x, y, inverse=True), nan=np.nan, posinf=np.nan)
        return lon + self.region.middle[0], lat

    @cached_property
    def _proj(self) -> Any:
        try:
            from pyproj import Proj
        except ImportError:
            needs = f"the projection {self.name} needs pyproj: pip install 'gpupca[maps]'"
            raise InputError(needs) from None
        return Proj(proj=WORLD_MAPS[self.name], R=1, over=True)


def projection_of(name: str, lon: np.ndarray, lat: np.ndarray, margin: float = 0) -> Projection:
    """For cells at these places, whose longitudes have no jump."""
    if name not in PROJECTIONS:
        raise InputError(f"projection must be one of {', '.join(PROJECTIONS)}, not {name!r}")
    region = Region.around(lon, lat, margin)
    all_round = len(np.unique(lon[np.isfinite(lon)] % 360 // SECTOR)) == 360 // SECTOR
    if name == "auto":
        name = _usual(region, all_round)
    if name == "latlon":
        return Projection(region)
    if name in POLES:
        return _polar(region, name)
    if all_round:
        region = _closed(region)
    if name == "lambert":
        return _lambert(region)
    return WorldMap(region, name)


def unwrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes without a jump: the cut lies in the widest stretch that has no cells."""
    distinct = np.unique(lon[np.isfinite(lon)] % 360)
    gaps = np.diff(distinct, append=distinct[0] + 360)
    own_gap = 360 - (np.nanmax(lon) - np.nanmin(lon))
    if own_gap >= 0 and gaps.max() <= max(1.5 * own_gap, 3):
        return lon
    west = distinct[(gaps.argmax() + 1) % len(gaps)]
    return (lon % 360 - west) % 360 + west - 360 * (west > 180)


def _usual(region: Region, all_round: bool) -> str:
    if all_round and round(region.south) >= TROPICS and region.north > NEAR_POLE:
        return "north-polar"
    if all_round and round(region.north) <= -TROPICS and region.south < -NEAR_POLE:
        return "south-polar"
    return "latlon"


def _polar(region: Region, name: str) -> Conic:
    pole = POLES[name]
    rim, top = sorted([pole * region.south, pole * region.north])
    if round(rim) < 0:
        rim = USUAL_RIM
    if top <= rim:
        raise InputError(f"the projection {name} starts at {rim}°, and no cell lies beyond that")
    return Conic(Region(-180, 180, *sorted([pole * rim, pole * 90])), pole)


def _lambert(region: Region) -> Conic:
    latitude = region.middle[1]
    if abs(latitude) < TROPICS:
        raise InputError(
            "the projection lambert is for a region outside the tropics, and this one reaches "
            f"from latitude {region.south:.0f} to {region.north:.0f}"
        )
    return Conic(region, int(np.sign(latitude)), np.sin(np.radians(abs(latitude))))


def _closed(region: Region) -> Region:
    """A region that goes all round, with its last cells' share of the globe."""
    middle = SECTOR * round(region.middle[0] / SECTOR)
    region = replace(region, west=middle - 180, east=middle + 180)
    if region.north > NEAR_POLE:
        region = replace(region, north=90)
    if region.south < -NEAR_POLE:
        region = replace(region, south=-90)
    return region
