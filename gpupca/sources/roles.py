"""What a variable or a dimension stands for, from CF attributes and usual names."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from gpupca.sources import sample_roles

PREFIX = r"(nav_|x|t|u|v|c|geo|grid_|grid_center_)?"
SUFFIX = r"(_?\d+|_?2d|_rho|_psi|_[tuvcm]|_grid_[tuvw]|cell|edge|vertex)?"
"""With which models say where on a staggered grid or a mesh a position lies."""
NAMES = {
    "lat": rf"{PREFIX}lat(itude)?s?{SUFFIX}|gphi[tuvf]",
    "lon": rf"{PREFIX}lon(g|gitude)?s?{SUFFIX}|glam[tuvf]",
    **sample_roles.NAMES,
    "level": r"(p|z|n)?lev(el)?s?|pressure(_level)?|isobaric\w*|depth[tuvw]?|height|altitude|z",
}
STANDARD_NAMES = {"latitude": "lat", "longitude": "lon", **sample_roles.STANDARD_NAMES}
NOT_GEOGRAPHIC = ("grid_latitude", "grid_longitude", "projection_")
AXES = {"T": "time", "Z": "level", "E": "member"}


def marked_role(attrs: dict[str, Any], dtype: np.dtype | None = None) -> str | None:
    """The role that CF attributes declare; "plane" for a rotated or projected axis."""
    role = _role_by_meaning(str(attrs.get("standard_name", "")), str(attrs.get("units", "")))
    if role:
        return role
    if dtype is not None and dtype.kind == "M":
        return "time"
    return "level" if "positive" in attrs else AXES.get(str(attrs.get("axis", "")).upper())


@lru_cache
def _role_by_meaning(standard_name: str, units: str) -> str | None:
    standard_name, units = standard_name.strip(), units.strip().lower()
    if standard_name.startswith(NOT_GEOGRAPHIC):
        return "plane"
    if standard_name in STANDARD_NAMES:
        return STANDARD_NAMES[standard_name]
    if match := re.fullmatch(r"degrees?[_ ]?(n|north|e|east)", units):
        return "lat" if match[1][0] == "n" else "lon"
    if " since " in units or sample_roles.SINCE.search(units):
        return "time"
    return None


@lru_cache
def named_role(name: str) -> str | None:
    return next((role for role, names in NAMES.items() if re.fullmatch(names, name.lower())), None)


def role_of(name: str, attrs: dict[str, Any], dtype: np.dtype | None = None) -> str | None:
    return marked_role(attrs, dtype) or named_role(name)
