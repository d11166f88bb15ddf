"""Cell areas, from the best description of the grid that a file has.

`Geometry` says what kind of grid a source has, and `cell_areas` picks the method for that kind.
"""

from gpupca.field.areas.geometry import Geometry
from gpupca.field.areas.methods import cell_areas, has_areas

__all__ = ["Geometry", "cell_areas", "has_areas"]
