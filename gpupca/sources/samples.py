"""Which of a variable's dimensions hold the samples, and when each was taken."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.clock import Clock, decode_time
from gpupca.sources.reader import Catalog, Stored, WithLeadingAxis
from gpupca.sources.roles import named_role, role_of
from gpupca.sources.source import Part, Source


def with_samples(
    catalog: Catalog,
    variable: Stored,
    part: Part,
    dims: list[str],
    coords: dict[str, xr.Variable],
    extras: dict[str, xr.Variable],
    given: str | Sequence[str] | None,
) -> Source:
    """The variable as dated samples, with nothing yet known of its cells but their dimensions."""
    coords = dict(coords)
    sample_dims = sample_dimensions(f"{catalog.origin}: {variable.name}", dims, coords, given)
    one_map = not sample_dims
    if one_map:
        part = replace(part, reader=WithLeadingAxis(part.reader))
        sample_dims = (_promote_scalar_time(coords),)
        dims = [*sample_dims, *dims]
    sizes = dict(zip(dims, part.reader.shape, strict=True))
    clock = _decode_times(coords, extras, sample_dims[0], sizes[sample_dims[0]])
    return Source(
        name=variable.short_name,
        origin=catalog.origin,
        parts=(part,),
        dims=tuple(dims),
        sample_dims=sample_dims,
        space_dims=tuple(dim for dim in dims if dim not in sample_dims),
        index={dim: np.arange(size) for dim, size in sizes.items()},
        attrs={},
        stored_coords=coords,
        stored_extras={n: v for n, v in extras.items() if not set(v.dims) & set(sample_dims)},
        stored_clock=clock,
        dropped_dims=frozenset(sample_dims if one_map else ()),
    )


def sample_dimensions(
    label: str, dims: list[str], coords: dict[str, xr.Variable], given: str | Sequence[str] | None
) -> tuple[str, ...]:
    """Time first, then ensemble members. Empty if the variable is one map."""
    advice = f"name the sample dimension with --sample-dim or sample_dim=: {', '.join(dims)}"
    roles = {dim: _dimension_role(dim, coords) for dim in dims}
    if given is not None:
        chosen = [given] if isinstance(given, str) else list(np.atleast_1d(given).tolist())
        if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(dims):
            raise InputError(f"{label} has no dimension {given!r}; {advice}")
        return tuple(sorted(chosen, key=lambda dim: roles[dim] != "time"))
    times = [dim for dim in dims if roles[dim] == "time"]
    long = [dim for dim in times if dim not in coords or coords[dim].size > 1]
    if len(long) > 1:
        raise InputError(f"{label} has several time axes ({', '.join(long)}); {advice}")
    chosen = (long or times)[:1] + [dim for dim in dims if roles[dim] == "member"]
    if chosen or not dims:
        return tuple(chosen)
    placed = {d for n, c in coords.items() if role_of(n, c.attrs) in ("lat", "lon") for d in c.dims}
    free = [dim for dim in dims if roles[dim] is None and dim not in placed]
    if len(free) > 1 and free[0] != dims[0]:
        raise InputError(f"{label} has no axis that is marked as time; {advice}")
    return tuple(free[:1])


def _dimension_role(dim: str, coords: dict[str, xr.Variable]) -> str | None:
    if dim in coords:
        own = coords[dim]
        dated = own.dtype == object and own.size and hasattr(own.values.flat[0], "calendar")
        if role := "time" if dated else role_of(dim, own.attrs, own.dtype):
            return role
    along = {role_of(n, c.attrs, c.dtype) for n, c in coords.items() if c.dims == (dim,)}
    return named_role(dim) or next((role for role in ("time", "member") if role in along), None)


def time_coordinate(coords: dict[str, xr.Variable], dim: str) -> str | None:
    along = [
        n for n, c in coords.items() if c.dims == (dim,) and role_of(n, c.attrs, c.dtype) == "time"
    ]
    return dim if dim in coords and (dim in along or not along) else next(iter(along), None)


def _promote_scalar_time(coords: dict[str, xr.Variable]) -> str:
    """Make the date of a single map an axis, so that files of one map each can be joined."""
    scalars = [
        n for n, c in coords.items() if not c.dims and role_of(n, c.attrs, c.dtype) == "time"
    ]
    name = min(scalars, key=lambda n: n != "time", default="sample")
    if scalars:
        scalar = coords[name]
        coords[name] = xr.Variable(name, scalar.values[None], scalar.attrs, scalar.encoding)
    return name


def _decode_times(
    coords: dict[str, xr.Variable], extras: dict[str, xr.Variable], dim: str, length: int
) -> Clock:
    name = time_coordinate(coords, dim)
    raw = coords[name] if name else None
    for other, coordinate in coords.items():
        coords[other] = decode_time(coordinate)
    if name is None or raw is None:
        return Clock(np.arange(length, dtype=float))
    bounds = extras.get(coords[name].attrs.pop("bounds", None) or raw.attrs.get("bounds", ""))
    if bounds is not None and bounds.shape == (length, 2) and _alike(bounds, raw):
        start, end = bounds.values.T
        # Some models stamp a mean with the end of its period: January's says February 1.
        if (raw.values == end.astype(raw.dtype)).all() and (start < end).all():
            attrs = {key: value for key, value in raw.attrs.items() if key != "bounds"}
            raw = xr.Variable(dim, start + (end - start) / 2, attrs, raw.encoding)
            coords[name] = decode_time(raw)
    if (written := Clock.of_written_dates(name, raw)) is not None:
        return written
    return Clock.of_decoded(coords[name], raw)


def _alike(ours: xr.Variable, theirs: xr.Variable) -> bool:
    return ours.dtype == theirs.dtype or {ours.dtype.kind, theirs.dtype.kind} <= set("iuf")
