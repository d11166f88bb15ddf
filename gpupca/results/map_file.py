"""The file of `gpupca maps`: some PCs, and labelled maps of any kind."""

from typing import Any

import numpy as np
import xarray as xr

from gpupca.field.labels import Samples, Space
from gpupca.output import PathLike, atomic
from gpupca.results.archive import Writer
from gpupca.results.netcdf import write_netcdf


def save_maps(
    path: PathLike,
    samples: Samples,
    pcs: xr.DataArray,
    space: Space,
    maps: dict[str, Any],
    history: str,
) -> None:
    writer, scores = Writer(), pcs.values.reshape(-1, pcs.sizes["mode"])
    writer.samples("samples", samples, with_clock=False)
    writer.space("space", space)
    writer.array("pcs", scores, [samples, "mode"], **pcs.attrs)
    for name, labelled in maps.items():
        _add_map(writer, space, name, labelled)
    writer.attrs["history"] = history
    dataset = writer.dataset()
    numbers = dataset["mode"].variable.copy(data=pcs["mode"].values)
    with atomic(path) as temporary:
        write_netcdf(dataset.assign_coords(mode=numbers), temporary)


def _add_map(writer: Writer, space: Space, name: str, labelled: Any) -> None:
    """Through the writer, which keeps the grids' bounds and mappings."""
    arrays = [labelled[grid.name] for grid in space.grids] if space.grids[1:] else [labelled]
    modes = [arrays[0].sizes["mode"]] if "mode" in arrays[0].dims else []
    values = np.concatenate([array.values.reshape(*modes, -1) for array in arrays], axis=-1)
    writer.array(name, values, [*["mode"] * len(modes), space])
    for stored, array in zip(writer.layout[f"array {name}"], arrays, strict=True):
        writer.variables[stored].attrs.update(array.attrs)
