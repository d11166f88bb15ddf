"""Which of a file's variables is the field."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gpupca.errors import InputError
from gpupca.sources.reader import Catalog, Stored
from gpupca.sources.roles import role_of

REFERENCES = (
    *("bounds", "climatology", "coordinates", "cell_measures"),
    *("grid_mapping", "ancillary_variables"),
)
AREA_NAMES = re.compile(r"areacell[aorg]?|(cell|grid|nod|elem)_?area|areatriangle", re.I)
"""As CMIP, MPAS, ICON, CDO, SCRIP and FESOM call them."""
MESH_DIMENSIONS = {"ncol", "ncol_d", "cell", "cells", "ncells", "nCells", "lndgrid"}
"""On these, a variable called area is the cells'. Elsewhere it may be a catchment's or a fire's."""


class NoSuchVariable(InputError):
    """The name that was asked for is not in the file."""


def find_variable(catalog: Catalog, name: str) -> Stored | None:
    """By its full path, or by its last part if that is unique."""
    exact = catalog.variables.get(name.lstrip("/"))
    matches = [exact] if exact else [v for v in catalog.variables.values() if v.short_name == name]
    if len(matches) > 1:
        raise InputError(f"{catalog.origin}: {name!r} could be any of {listing(matches)}")
    return matches[0] if matches else None


def choose_variable(catalog: Catalog, name: str | None) -> Stored:
    name = name or catalog.main
    if name is None:
        choices = fields_in(catalog) or fields_in(catalog, least_dims=1)
        if len(choices) == 1:
            return choices[0]
        if choices:
            raise InputError(
                f"{catalog.origin}: it holds several fields; name one with --var or variable=: "
                f"{listing(choices)}"
            )
        raise InputError(
            f"{catalog.origin}: it holds no numeric variable with samples and cells"
            + (f", only {listing(list(catalog.variables.values()))}" if catalog.variables else "")
        )
    variable = find_variable(catalog, name)
    if variable is None:
        choices = fields_in(catalog) or list(catalog.variables.values())
        raise NoSuchVariable(f"{catalog.origin}: no variable {name!r}; it holds {listing(choices)}")
    if variable.dtype.kind not in "biufc":
        raise InputError(f"{catalog.origin}: {name} holds {variable.dtype} values, not numbers")
    return variable


def fields_in(catalog: Catalog, least_dims: int = 2) -> list[Stored]:
    """The variables that could be analysed, without those that only describe others."""
    everything = list(catalog.variables.values())
    described = set[str]().union(*map(_references, everything))
    fields = [
        variable
        for variable in everything
        if len(variable.shape) >= least_dims
        and variable.dtype.kind in "biufc"
        and variable.short_name not in described
        and not _is_coordinate(catalog, variable)
    ]
    timed = [variable for variable in fields if _has_time(catalog, variable)]
    if timed or not fields:
        return timed or fields
    most = max(len(variable.shape) for variable in fields)
    return [variable for variable in fields if len(variable.shape) == most]


def is_area(name: str, attrs: Mapping[Any, Any], dims: Sequence[Hashable]) -> bool:
    """Whether a variable holds the areas of cells, even if no `cell_measures` names it."""
    if attrs.get("standard_name") == "cell_area" or AREA_NAMES.fullmatch(name):
        return bool(dims)
    return name == "area" and len(dims) == 1 and dims[0] in MESH_DIMENSIONS


def is_volume(name: str, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable holds the volumes of cells, as CMIP's volcello does."""
    return name == "volcello" or attrs.get("standard_name") == "ocean_volume"


def neighbour(catalog: Catalog, variable: Stored, name: str) -> Stored | None:
    """The variable of that name in the same group or one above it."""
    group = variable.name
    while group:
        group = group.rpartition("/")[0]
        if found := catalog.variables.get(f"{group}/{name}".lstrip("/")):
            return found
    return None


def dimension_role(catalog: Catalog, variable: Stored, dim: str | None) -> str | None:
    if dim is None:
        return None
    axis = neighbour(catalog, variable, dim)
    return role_of(dim, axis.attrs, axis.dtype) if axis else role_of(dim, {})


def listing(variables: list[Stored], most: int = 30) -> str:
    names = [f"{v.name} ({' x '.join(map(str, v.shape)) or 'scalar'})" for v in variables[:most]]
    return ", ".join(names) + (f" and {len(variables) - most} more" if variables[most:] else "")


def _has_time(catalog: Catalog, variable: Stored) -> bool:
    return any(dimension_role(catalog, variable, dim) == "time" for dim in variable.dims)


def _is_coordinate(catalog: Catalog, variable: Stored) -> bool:
    """Or the bounds of one."""
    name = variable.short_name
    return (
        variable.dims == (name,)
        or name in catalog.coordinates
        or bool(re.search(r"(^|_)(bnds|bounds|vertices)(_|$)", name))
        or role_of(name, variable.attrs) in ("lat", "lon")
    )


def _references(variable: Stored) -> list[str]:
    """The names in its attributes. In "crs: x y" the word before the colon is one too."""
    words = " ".join(variable.text(key) for key in REFERENCES).split()
    return [*words, *variable.text("grid_mapping").replace(":", " ").split()]
