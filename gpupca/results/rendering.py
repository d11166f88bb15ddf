"""A field that is computed some times at a time, so that it may be of any size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.backend import resources
from gpupca.backend.parallel import shares, side_by_side
from gpupca.field.labels import KEPT_ATTRIBUTES, Labelled, Samples, Space
from gpupca.output import PathLike, atomic, writes_csv
from gpupca.results.archive import Writer
from gpupca.results.netcdf import new_netcdf
from gpupca.results.tables import labels_along, write_csv
from gpupca.sources.reader import is_lazy

BYTES_PER_VALUE = 80
"""What computing a block takes, with its double-precision temporaries."""
BLOCK_VALUES = 1 << 21


@dataclass(frozen=True)
class Layer:
    """One of the arrays that are rendered together."""

    suffix: str
    """Added to the variable's name; empty for the field itself."""
    dtype: np.dtype
    attrs: dict[str, Any] = field(default_factory=dict)
    data_units: bool = True


@dataclass(frozen=True, eq=False)
class Rendering:
    samples: Samples
    space: Space
    layers: Sequence[Layer]
    compute: Callable[[slice, Sequence[int]], list[np.ndarray]]
    """(rows, which layers) -> rows x cells for each. The rows are whole times."""
    preferred_times: int = 1
    """Blocks are multiples of this where memory allows, as of an input's chunks."""

    def in_kind(self, scores: Any) -> Labelled:
        """Lazy also if the fit's input or the `scores` that were given are."""
        return self.labelled(lazy=self.space.is_lazy or is_lazy(scores))

    def labelled(self, layer: int = 0, lazy: bool = False) -> Labelled:
        """In memory if it fits easily, and otherwise as a lazy Dask array."""
        own, shape = self.layers[layer], (self.samples.size, self.space.size)
        values: Any
        if not lazy and shape[0] * shape[1] * own.dtype.itemsize <= _room() // 3:
            values = self._in_memory(layer, _room() // 2)
        else:
            import dask.array

            def block(block_info: Any) -> np.ndarray:
                rows = slice(*block_info[None]["array-location"][0])
                return self.compute(rows, [layer])[0].astype(own.dtype, copy=False)

            lengths = tuple(
                r.stop - r.start for r in self._blocks(_room() // resources.thread_count())
            )
            meta = np.empty((0, 0), own.dtype)
            values = dask.array.map_blocks(block, chunks=(lengths, shape[1:]), meta=meta)
        values = values.reshape((*self.samples.shape, shape[1]))
        name = own.suffix.lstrip("_") or None
        labelled = self.space.label(
            values, name, self.samples.dims, self.samples.coords, own.data_units, **own.attrs
        )
        order = [dim for dim in self.space.grids[0].order if dim in labelled.dims]
        return labelled.transpose(*order, ...) if len(order) == len(labelled.dims) else labelled

    def save(self, path: PathLike, history: str, inputs: Sequence[PathLike] = ()) -> None:
        if (own := self.layers[0]).dtype.kind == "c":
            real = np.finfo(own.dtype).dtype

            def parts(rows: slice, _: Sequence[int]) -> list[np.ndarray]:
                (values,) = self.compute(rows, [0])
                return [values.real, values.imag]

            layers = [
                replace(own, dtype=real),
                replace(own, suffix=f"{own.suffix}_imag", dtype=real),
            ]
            return replace(self, layers=layers, compute=parts).save(path, history, inputs)
        if writes_csv(path, is_table=all(len(grid.dims) < 2 for grid in self.space.grids)):
            return self._save_table(path, inputs)
        return self._save_netcdf(path, history, inputs)

    def _in_memory(self, layer: int, room: int) -> np.ndarray:
        """The blocks are computed by as many threads as have `room` for one each."""
        values = np.empty((self.samples.size, self.space.size), self.layers[layer].dtype)
        blocks = list(self._blocks(room))
        block_bytes = BYTES_PER_VALUE * values[blocks[0]].size
        threads = len(shares(min(len(blocks), room // block_bytes), values.nbytes))

        def fill(first: int) -> None:
            for rows in blocks[first::threads]:
                values[rows] = self.compute(rows, [layer])[0]

        side_by_side(fill, range(threads))
        return values

    def _save_table(self, path: PathLike, inputs: Sequence[PathLike]) -> None:
        """A row for each sample, and a column for each station."""
        names = []
        for grid in self.space.grids:
            labels = labels_along(grid, grid.dims[0]) if grid.dims else [grid.name]
            if grid.dims and self.space.grids[1:]:
                labels = [f"{grid.name}_{label}" for label in labels]
            names += labels
        titles = [name + layer.suffix for layer in self.layers for name in names]
        layers = range(len(self.layers))
        blocks = (np.hstack(self.compute(rows, layers)) for rows in self._blocks(_room()))
        write_csv(path, self.samples, titles, blocks, inputs)

    def _save_netcdf(self, path: PathLike, history: str, inputs: Sequence[PathLike]) -> None:
        writer = Writer(
            [grid.name + layer.suffix for grid in self.space.grids for layer in self.layers]
        )
        writer.samples("samples", self.samples, with_clock=False)
        writer.space("space", self.space)
        writer.attrs["history"] = history
        blocks = list(self._blocks(_room()))
        with atomic(path, inputs) as temporary, new_netcdf(writer.dataset(), temporary) as file:
            # Every value gets written, so filling first would only double the work.
            file.set_fill_off()
            variables = [self._create(file, writer, layer) for layer in self.layers]
            for rows in blocks:
                arrays = self.compute(rows, range(len(self.layers)))
                times = slice(rows.start // self.samples.members, rows.stop // self.samples.members)
                for values, targets in zip(arrays, variables, strict=True):
                    for target, cells in zip(targets, self.space.slices, strict=True):
                        dated = bool(self.samples.dims)
                        shape = (-1, *target.shape[1:]) if dated else target.shape
                        target[times if dated else ...] = values[:, cells].reshape(shape)

    def _create(self, file: Any, writer: Writer, layer: Layer) -> list[Any]:
        variables = []
        for grid in self.space.grids:
            dims, shape = writer.expand([self.samples, grid], [0, 0])
            for dim, length in zip(dims, shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, length)
            fill = np.nan if layer.dtype.kind == "f" else False
            variable = file.createVariable(
                grid.name + layer.suffix, layer.dtype, dims, fill_value=fill
            )
            variable.set_auto_maskandscale(False)
            kept = KEPT_ATTRIBUTES[:3] if not layer.suffix else ("units",) * layer.data_units
            attrs = {key: grid.attrs[key] for key in kept if key in grid.attrs} | layer.attrs
            attrs.setdefault("long_name", (grid.name + layer.suffix).replace("_", " "))
            attrs.setdefault("units", "1")
            if not layer.suffix and self.layers[1:]:
                attrs["ancillary_variables"] = " ".join(
                    grid.name + o.suffix for o in self.layers[1:]
                )
            attrs |= writer.placement(self.samples, attrs)
            variable.setncatts(attrs | writer.placement(grid, attrs))
            variables.append(variable)
        return variables

    def _blocks(self, room: int) -> Iterator[slice]:
        members = self.samples.members
        one_time = members * self.space.size
        affordable = room // one_time_bytes(self.samples, self.space)
        wanted = max(1, BLOCK_VALUES // one_time // self.preferred_times) * self.preferred_times
        step = max(1, min(wanted, affordable)) * members
        return (
            slice(row, min(row + step, self.samples.size))
            for row in range(0, self.samples.size, step)
        )


def one_time_bytes(samples: Samples, space: Space) -> int:
    """The least that rendering a field takes."""
    return BYTES_PER_VALUE * samples.members * space.size


def _room() -> int:
    return max(0, resources.free_bytes(settings.current().memory) - resources.LIBRARY_BYTES)
