"""From the user's data to a Field."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.sources.describe import SampleDim
from gpupca.sources.opening import open_sources
from gpupca.sources.source import Source


def open_field(
    source: Any,
    variable: str | Sequence[str] | None = None,
    *,
    sample_dim: SampleDim = None,
    lat: Any = None,
) -> Field:
    """Describe what to analyse. Only coordinates are read.

    Args:
        source: a path, glob, folder or list of paths; an xarray DataArray or Dataset; an
            h5py.Dataset; a NumPy, masked, Dask or CuPy array with samples on axis 0; or a list of
            Fields or DataArrays, to be analysed together.
        variable: its name, if the source has several. A list makes a multivariate field.
        sample_dim: the dimension, or dimensions, of the samples. By default time and members.
        lat: latitudes, or the name of their dataset, where the source does not mark them.
    """
    fields = source if isinstance(source, list | tuple) else [source]
    if fields and all(isinstance(field, Field) for field in fields):
        if variable is not None or sample_dim is not None or lat is not None:
            raise InputError("variable, sample_dim and lat cannot be changed on an open Field")
        if any(field.steps != fields[0].steps for field in fields):
            raise InputError("fields that are analysed together must have the same steps")
        if len(fields) == 1:
            return fields[0]
        sources = [source for field in fields for source in field.sources]
        hows = tuple(how for field in fields for how in field.weightings)
        return Field(_distinct(sources), hows, fields[0].steps)
    sources = open_sources(source, variable, sample_dim, lat)
    return Field(_distinct(sources), ("auto",) * len(sources))


def _distinct(sources: list[Source]) -> tuple[Source, ...]:
    names = [source.name for source in sources]
    return tuple(
        replace(source, name=f"{source.name}_{i + 1}") if names.count(source.name) > 1 else source
        for i, source in enumerate(sources)
    )
