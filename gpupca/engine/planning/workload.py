"""What the planner needs to know of a field, none of which takes a read."""

import math
import re
from copy import copy
from functools import cached_property

import numpy as np

from gpupca.engine.planning.layout import chunk_lengths
from gpupca.engine.planning.plan import Plan
from gpupca.field.field import Field
from gpupca.field.operations.fitted import STANDARDIZING, VARIANCE
from gpupca.field.pipeline import Pipeline
from gpupca.sources.source import Source


class Workload:
    def __init__(self, field: Field, pipeline: Pipeline, dtype: np.dtype, fixed: bool) -> None:
        """`fixed` steps were fitted earlier."""
        self.label, self.sources, self.fills = field.label, field.sources, bool(field.infill)
        self.pipeline, self.dtype, self.fixed = pipeline, dtype, fixed
        self.balances = field.balance and len(field.sources) > 1
        self.all_cells = field.shape[1]
        self.cells = max(1, sum(map(_unmasked_cells, self.sources)))
        self.present_cells: int | None = None
        """How many hold data, once a pass has found that out."""
        self.precise = False
        """Whether the steps run in double precision, on a copy of each panel."""
        self.rows = pipeline.input_rows
        self.members = self.rows // len(self.sources[0].clock)
        self.data_bytes = self.rows * self.cells * dtype.itemsize
        self.fewest_rows = max(self.members, pipeline.longest_uncut_run)
        self._describe_storage()

    @property
    def is_ready_in_memory(self) -> bool:
        """Whether the caller's array is the matrix itself, so that panels can be views of it."""
        untouched = self.pipeline.changes_nothing and not self.fixed and len(self.sources) == 1
        return self.in_memory and untouched and self.sources[0].is_plain_matrix(self.dtype)

    @cached_property
    def only_centres(self) -> bool:
        """Whether all that the steps do is to take away a mean, and perhaps to scale."""
        names = [op.fitted.name if op.fitted else "" for op in self.pipeline.operations]
        # An operation that comes again has a number after its name.
        kinds = {re.sub(r"_\d+$", "", name) for name in names}
        return kinds - {STANDARDIZING, VARIANCE} == {"mean"}

    @property
    def copies_before_the_fit(self) -> bool:
        """Whether panels of samples can be copied coarsely while their mean is being fitted.

        Not before variables are balanced, or the rounding of one would drown the next.
        """
        return self.only_centres and not (self.balances or self.fixed)

    def without_empty_cells(self) -> "Workload":
        """Panels of samples never hold them. Panels of cells may, until they are looked at."""
        if self.present_cells is None:
            return self
        smaller = copy(self)
        smaller.cells = self.present_cells
        smaller.data_bytes = self.rows * smaller.cells * self.dtype.itemsize
        smaller.read_rate = self.read_rate * smaller.cells / self.cells
        return smaller

    def along(self, cells_are_split: bool) -> tuple[int, int]:
        """The split side's length, and the bytes of each line along it."""
        length = self.cells if cells_are_split else self.rows
        return length, self.data_bytes // length

    def describe_panels(self, plan: Plan) -> str:
        count = math.ceil(self.along(plan.cells_are_split)[0] / plan.panel_length)
        return f"{count} of {plan.panel_length} {'cells' if plan.cells_are_split else 'samples'}"

    def extra_passes(self, cells_are_split: bool) -> int:
        """Panels of samples cannot fit the steps alone, and no panel can balance variables."""
        if self.fixed:
            return 0
        several = len(self.sources) > 1
        if cells_are_split:
            return several
        return bool(self.pipeline.regressions) + (self.pipeline.standardizes or several)

    def _describe_storage(self) -> None:
        readers = [part.reader for source in self.sources for part in source.parts]
        self.seekable = all(reader.seekable for reader in readers)
        self.in_memory = all(reader.in_memory for reader in readers)
        self.on_gpu = self.in_memory and all(reader.gpu is not None for reader in readers)
        self.read_rate = min(reader.bytes_per_second for reader in readers)
        whole_chunks = (r for r in readers if not r.seekable)
        sizes = (math.prod(r.chunk_shape) * r.dtype.itemsize for r in whole_chunks)
        self.chunk_bytes = max(sizes, default=0) + max(r.working_bytes for r in readers)
        self.spread = max(map(_spread, self.sources))
        self.chunk_rows = self.chunk_cells = 1
        for source in self.sources:
            lengths = chunk_lengths(source)
            cells = math.prod(lengths[dim] for dim in source.space_dims)
            self.chunk_rows = max(self.chunk_rows, self.members * lengths[source.time_dim])
            self.chunk_cells = max(self.chunk_cells, cells)


def _unmasked_cells(source: Source) -> int:
    return source.cell_count if source.mask is None else int(source.mask.sum())


def _spread(source: Source) -> float:
    """How many values a read brings for each that is wanted."""
    chunks = dict(zip(source.dims, source.parts[0].reader.chunk_shape, strict=True))
    ratios = (
        min(chunks[dim], int(np.ptp(source.index[dim]) + 1) / len(source.index[dim]))
        for dim in source.narrowed
    )
    unmasked = max(_unmasked_cells(source) / source.cell_count, 1e-3)
    return math.prod(ratios) / unmasked
