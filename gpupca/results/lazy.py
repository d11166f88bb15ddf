"""Dask input gives Dask output."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from gpupca import settings
from gpupca.engine.executors.clients import as_a_client
from gpupca.errors import in_use
from gpupca.field.field import Field
from gpupca.results.projection import How
from gpupca.sources.reader import is_lazy, whole_box

Project = Callable[[Any, How], xr.DataArray]


def projected_in_kind(project: Project, data: Any, how: How) -> xr.DataArray:
    """For Dask input, labels and dates are checked now, and the values when they are computed."""
    inputs = _dask_inputs(data)
    if not inputs:
        return project(data, how)
    if (cluster := in_use("distributed")) and cluster.futures_of(inputs):
        # A task cannot be handed futures unseen, and one pass over persisted chunks is quick.
        return project(data, how).chunk()
    import dask.array

    labels = project(data, replace(how, labels_only=True))
    labels.attrs.pop("variance_fraction", None)
    # One task, which runs a whole job: the checks, and steps such as a trend, need all chunks.
    job = partial(_values, project, data, how, settings.current(), labels.dtype)
    values = dask.array.from_delayed(dask.delayed(job)(), labels.shape, labels.dtype)
    return labels.copy(data=values)


def _values(
    project: Project, data: Any, how: How, options: settings.Settings, dtype: np.dtype
) -> np.ndarray:
    with settings.options(**asdict(options)), as_a_client():
        return project(data, how).values.astype(dtype, copy=False)


def _dask_inputs(data: Any) -> list[Any]:
    if isinstance(data, list | tuple):
        return [own for member in data for own in _dask_inputs(member)]
    if not isinstance(data, Field):
        return [data] if is_lazy(data) else []
    if not data.space.is_lazy:
        return []
    from gpupca.sources.dask_arrays import DaskReader

    readers = (part.reader for source in data.sources for part in source.parts)
    stored = (own for reader in readers for own, _ in reader.beneath(whole_box(reader.shape)))
    return [reader.array for reader in stored if isinstance(reader, DaskReader)]
