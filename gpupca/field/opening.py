"""From the user's data to a Field."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.errors import InputError
from gpupca.field.cells.sources import plain
from gpupca.field.field import Field
from gpupca.sources.describe import SampleDim
from gpupca.sources.formats.catalogs import Access
from gpupca.sources.joining.members import Ensemble
from gpupca.sources.opening import open_sources
from gpupca.sources.source import Source
from gpupca.sources.xarray_imports import postpone_array_libraries


def open_field(
    source: Any,
    variable: str | Sequence[str] | None = None,
    *,
    sample_dim: SampleDim = None,
    lat: Any = None,
    concat: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    backend_kwargs: Mapping[str, Any] | None = None,
) -> Field:
    """Describe what to analyse. Only coordinates are read.

    Args:
        source: a path, glob, folder or URL, or a list of them; a Zarr store, a mapper or kerchunk
            references; an xarray DataArray or Dataset; an h5py.Dataset; a NumPy, masked, Dask or
            CuPy array with samples on axis 0; or a list of Fields or DataArrays, to be analysed
            together.
        variable: its name, if the source has several. A list makes a multivariate field.
        sample_dim: the dimension, or dimensions, of the samples. By default time and members.
        lat: latitudes, or the name of their dataset, where the source does not mark them.
        concat: the name of a new sample dimension, such as "member". Each file, or each item of
            a list, is then one member along it. Members may differ in their dates.
        storage_options: for fsspec, which opens URLs. They are never shown or saved.
        backend_kwargs: for the format's xarray backend, such as GRIB's `filter_by_keys`.
    """
    postpone_array_libraries()
    access = Access(
        _options(storage_options, "storage_options"), _options(backend_kwargs, "backend_kwargs")
    )
    fields = source if isinstance(source, list | tuple) else [source]
    if fields and all(isinstance(field, Field) for field in fields):
        if variable is not None or sample_dim is not None or lat is not None:
            raise InputError("variable, sample_dim and lat cannot be changed on an open Field")
        if access != Access():
            raise InputError("storage_options and backend_kwargs are not for open Fields")
        return _together(fields) if concat is None else _as_members(fields, concat)
    sources = open_sources(source, variable, sample_dim, lat, concat, access)
    return Field(_distinct(sources), ("auto",) * len(sources))


def _together(fields: Sequence[Field]) -> Field:
    if any(field.steps != fields[0].steps for field in fields):
        raise InputError("fields that are analysed together must have the same steps")
    if len(fields) == 1:
        return fields[0]
    sources = [source for field in fields for source in field.sources]
    hows = tuple(how for field in fields for how in field.weightings)
    return Field(_distinct(sources), hows, fields[0].steps)


def _as_members(fields: Sequence[Field], dim: str) -> Field:
    """Such as several models, each regridded to one grid."""
    first, ensembles = fields[0], [Ensemble(dim) for _ in fields[0].sources]
    for field in fields:
        if field.steps or any(how.kind != "regridded" for own in field.cell_maps for how in own):
            raise InputError(
                f"{field.label}: only select and regridded can come before concat; call the other "
                f"steps after it, with per={dim!r} where each needs its own fit"
            )
        if len(field.sources) != len(first.sources) or not all(
            map(_same_cells, field.sources, first.sources)
        ):
            raise InputError(
                f"{field.label} and {first.label} do not have the same variables and cells; regrid "
                "them to one grid, and select and mask them after concat"
            )
        for ensemble, source in zip(ensembles, field.sources, strict=True):
            ensemble.add(plain(source), source.paths[0] if source.paths else "")
    return replace(first, sources=tuple(ensemble.source() for ensemble in ensembles))


def _same_cells(ours: Source, theirs: Source) -> bool:
    if ours.dims != theirs.dims or (ours.mask is None) != (theirs.mask is None):
        return False
    pairs = [(ours.index[dim], theirs.index[dim]) for dim in ours.dims if dim != ours.time_dim]
    return all(np.array_equal(*pair) for pair in pairs) and bool(np.all(ours.mask == theirs.mask))


def _options(given: Any, name: str) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{name} must be a dict, not a {type(given).__name__}")
    return given or {}


def _distinct(sources: list[Source]) -> tuple[Source, ...]:
    names = [source.name for source in sources]
    return tuple(
        replace(source, name=f"{source.name}_{i + 1}") if names.count(source.name) > 1 else source
        for i, source in enumerate(sources)
    )
