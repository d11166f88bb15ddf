"""What each cell is multiplied by, so that equal areas count equally."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.align import on_grid
from gpupca.field.areas import Geometry, cell_areas, has_areas, levels
from gpupca.field.areas.geometry import check_latitudes
from gpupca.field.areas.repeats import Repeats, find_repeats
from gpupca.sources.external import is_external
from gpupca.sources.positions import degrees
from gpupca.sources.source import Source

NAMED = ("auto", "coslat", "area", "volume", "none")
MEANINGS = {
    "coslat": "the square root of cos(latitude)",
    "area": "the square root of each cell's area",
    "volume": "the square root of each cell's volume",
    "custom": "the given array",
}
AT_POLE = np.cos(np.pi / 2)
"""Next to nothing; a size of exactly 0 would be taken for an unknown one."""
Factor = str | xr.Variable
"""One of NAMED, or the user's own weights on the stored grid."""
Weighting = str | tuple[Factor, ...]
"""The factors that the user asked for; or a default, one of NAMED, which the first replaces."""


class Weighed(NamedTuple):
    """What a weighting comes to on one variable's cells."""

    values: np.ndarray | None
    explanation: str
    """For summaries: the weights' name, what they are, and why they were chosen."""
    copies: int = 0
    """How many cells repeat another, and share its weight."""


def multiplied(source: Source, weighting: Weighting, how: Any) -> tuple[Source, Weighting]:
    """After a call of `weighted(how)`. The source changes if `how` masks some cells."""
    earlier = () if isinstance(weighting, str) else weighting
    if isinstance(how, str):
        if how not in NAMED:
            raise InputError(f"weights must be an array or one of {NAMED}: {how!r}")
        if how == "volume" and levels.stated_volumes(source) is None:
            levels.thicknesses(source)  # To refuse it now, and not in the analysis.
        return source, (() if how == "none" else (*earlier, how))
    values = on_grid(how, source, "the weights' array").astype(float)
    if (values < 0).any() or np.isinf(values.values).any():
        raise InputError("weights must be finite and not negative")
    factor = source.unselected(values)
    if values.isnull().any():
        source = source.masked(values.notnull())
    return source, (*earlier, factor)


def on_new_cells(old: Source, new: Source, weighting: Weighting) -> Weighting:
    """After a mean or a regridding, which has used up the weights along the dimensions it took."""
    if isinstance(weighting, str):
        return weighting
    factors: list[Factor] = []
    for factor in weighting:
        if isinstance(factor, str):
            factors.append(factor if factor == "volume" and levels.level_name(new) else "auto")
        elif gone := [dim for dim in factor.dims if dim not in new.dims]:
            selected = factor.isel({dim: old.index[str(dim)] for dim in gone})
            factors.append((selected**2).mean(gone) ** 0.5)
        else:
            factors.append(factor)
    return tuple(factors)


def weighting_name(source: Source, weighting: Weighting) -> str:
    """With what "auto" comes to on this grid, as in "coslat x custom"."""
    return " x ".join(_names(Geometry(source), weighting)) or "none"


def level_note(sources: Iterable[Source], weightings: Iterable[Weighting]) -> str:
    """What the summary says if there are levels, and no weights that tell them apart."""
    for source, weighting in zip(sources, weightings, strict=True):
        if levels.level_count(source) < 2:
            continue
        name = str(levels.level_name(source))
        (dim,) = source.stored_coords[name].dims if name in source.stored_coords else (name,)
        factors = (weighting,) if isinstance(weighting, str) else weighting
        if not any(f == "volume" if isinstance(f, str) else dim in f.dims for f in factors):
            return "levels count equally; the weights 'volume' count their thickness"
    return ""


def cell_weights(source: Source, weighting: Weighting) -> np.ndarray | None:
    """A weight for each selected cell; None for no weights."""
    return weighed(source, weighting).values


def weighed(source: Source, weighting: Weighting) -> Weighed:
    grid = Geometry(source)
    factors, explanation = _factors(grid, weighting), _explanation(grid, weighting)
    if not factors:
        return Weighed(None, explanation)
    repeats = find_repeats(grid) if any(isinstance(factor, str) for factor in factors) else None
    weights = np.ones(source.cell_count)
    for factor in factors:
        if not isinstance(factor, str):
            weights *= np.nan_to_num(source.flat(source.selected(factor)))
        elif factor == "coslat":
            weights *= np.sqrt(source.flat(_cosines(grid)))
        else:
            weights *= np.sqrt(_relative_sizes(source, _sizes(grid, factor), repeats))
    if repeats:
        weights *= np.sqrt(source.flat(repeats.shares))
    return Weighed(weights, explanation, repeats.copies if repeats else 0)


def _factors(grid: Geometry, weighting: Weighting) -> list[Factor]:
    """Without "auto" and "none"."""
    factors = []
    for factor in (weighting,) if isinstance(weighting, str) else weighting:
        if isinstance(factor, str) and factor == "auto":
            factor = _automatic(grid)
        if not isinstance(factor, str) or factor != "none":
            factors.append(factor)
    return factors


def _names(grid: Geometry, weighting: Weighting) -> list[str]:
    return [factor if isinstance(factor, str) else "custom" for factor in _factors(grid, weighting)]


def _automatic(grid: Geometry) -> str:
    if grid.measure is not None and is_external(grid.measure):
        return "area"
    # In doubt about the latitudes, cosines raise the error that says so.
    if grid.is_even or grid.source.lat_doubt:
        return "coslat"
    return "area" if has_areas(grid) else "none"


def _explanation(grid: Geometry, weighting: Weighting) -> str:
    names = _names(grid, weighting)
    meaning = " times ".join(MEANINGS[name] for name in names) or "all cells count equally"
    asked = (weighting,) if isinstance(weighting, str) else weighting
    automatic = len(asked) == 1 and isinstance(asked[0], str) and asked[0] == "auto"
    return f"{' x '.join(names) or 'none'}: {meaning}, {_reason(grid) if automatic else 'as asked'}"


def _reason(grid: Geometry) -> str:
    """For the automatic choice."""
    choice = _automatic(grid)
    if choice == "coslat":
        has_axes = grid.lat_lon_axes and grid.lon is not None
        return "since the grid is evenly spaced" if has_axes else "since only latitudes are given"
    if choice == "area" and grid.measure is not None:
        return "since the input states its areas"
    if choice == "area":
        return "since the grid is not even in latitude and longitude"
    return "since the input gives no grid or areas"


def _cosines(grid: Geometry) -> xr.Variable:
    """Of the selected latitudes."""
    source = grid.source
    if grid.lat is None:
        raise InputError(
            f"{source.label}: {source.lat_doubt or 'it has no latitudes'}, so cos(lat) weights "
            "cannot be made; give lat= (--lat) with an axis for each space dimension, as in "
            "lat[:, None], or choose the weights 'none'"
        )
    if grid.lat_lon_axes:
        lat = grid.lat_lon_axes[0]
    elif grid.positions:
        lat = grid.positions[0]
    else:
        lat = degrees(grid.lat)
    if grid.moves:
        lat = lat.mean(source.time_dim)
    lat = source.selected(grid.on_cells(lat))
    check_latitudes(lat.values, source)
    filled = _from_nearest(lat.values, np.isfinite(lat.values))
    return lat.copy(data=np.cos(np.radians(filled)).clip(0))


def _sizes(grid: Geometry, name: str) -> list[xr.Variable]:
    """What multiplies to the areas or the volumes of the selected cells."""
    selected = grid.source.selected
    if name == "area":
        return [selected(cell_areas(grid))]
    if (volumes := levels.stated_volumes(grid.source)) is not None:
        return [selected(volumes)]
    thicknesses = selected(levels.thicknesses(grid.source))
    across = _automatic(grid)
    if across == "none":
        return [thicknesses]  # As in profiles and sections.
    if across == "coslat":
        return [_cosines(grid).clip(min=AT_POLE), thicknesses]
    return [selected(cell_areas(grid)), thicknesses]


def _relative_sizes(
    source: Source, sizes: list[xr.Variable], repeats: Repeats | None
) -> np.ndarray:
    """For each selected cell, its size over the mean size of those that count."""
    product, counted = np.ones(source.cell_count), np.ones(source.cell_count, bool)
    for size in sizes:
        known = np.isfinite(size.values) & (size.values > 0)
        if not known.any():
            raise InputError(f"{source.label}: no selected cell has a positive area")
        product *= source.flat(size.copy(data=_from_nearest(size.values, known)))
        counted &= source.flat(size.copy(data=known))
    if source.mask is not None and (counted & source.mask).any():
        counted &= source.mask
    if repeats is None:
        return product / product.mean(where=counted)
    shares = source.flat(repeats.shares * repeats.counted)
    return product / np.average(product, weights=counted * shares)


def _from_nearest(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Ocean grids leave out their geometry over land, though a few such cells may hold data."""
    if known.all():
        return values
    from scipy.ndimage import distance_transform_edt

    return values[
        tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))
    ]
