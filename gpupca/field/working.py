"""A panel while it is being prepared."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import widened
from gpupca.field.mask import Mask, are_few


@dataclass
class DeviceConstants:
    """The device and number type of a job, and small arrays that many panels need there."""

    device: Device
    dtype: np.dtype
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def real(self) -> np.dtype:
        return np.finfo(self.dtype).dtype

    @cached_property
    def wide(self) -> "DeviceConstants":
        return DeviceConstants(self.device, widened(self.dtype))

    def shared(self, key: Hashable | None, make: Callable[[], Any]) -> Any:
        """What `make` returns, made once for each key. None is no key."""
        if key is None:
            return make()
        if key not in self._kept:
            made = make()
            # Another lane may read it at once, on a stream of its own.
            self.device.wait()
            self._kept.setdefault(key, made)
        return self._kept[key]


@dataclass
class WorkingPanel:
    constants: DeviceConstants
    values: Array
    """rows x cells. Missing values are NaN until `observed` is found, and zero after."""
    rows: np.ndarray
    cells: np.ndarray
    offset: Array | None = None
    """For each cell, in double precision, what must be added to `values`."""
    observed: Array | None = None
    """Booleans, rows x cells or rows x 1; None if nothing is missing."""
    stage: int = 0
    """How many operations have been applied."""
    borrowed: bool = False
    """Whether `values` is the caller's own memory."""
    sums: Array | None = None
    squares: Array | None = None
    """The columns' sums and sums of squares, while `values` has not changed."""
    allowance: Array | None = None
    """For each cell, variance that `values` lack because some are estimates."""
    lost: int = 0
    """Observed values that the operations could not use."""
    _mask: Mask | None = None

    @property
    def device(self) -> Device:
        return self.constants.device

    @property
    def mask(self) -> Mask:
        """Of `observed`, which is only ever replaced, never changed in place."""
        if self._mask is None or self._mask.observed is not self.observed:
            self._mask = Mask(self.device, self.observed)
        return self._mask

    def forget_mask(self) -> None:
        self._mask = None

    def writable(self) -> Array:
        """`values`, to be changed in place."""
        if self.borrowed:
            self.values, self.borrowed = self.values.copy(), False
        self.forget_sums()
        return self.values

    def forget_sums(self) -> None:
        self.sums = self.squares = None

    def column_sums(self) -> Array:
        if self.sums is None:
            ones = self.device.xp.ones(len(self.rows), self.values.dtype)
            # `@` keeps the GIL for a short result, and `dot` copies a strided matrix.
            is_packed = self.values.flags.c_contiguous
            self.sums = ones.dot(self.values) if is_packed else ones @ self.values
        return self.sums

    def column_squares(self) -> Array:
        if self.squares is None:
            self.squares = self.device.column_squares(self.values)
        return self.squares

    def column_counts(self) -> Array:
        """Observed values in each column: one number if that is the same for all."""
        xp = self.device.xp
        if self.observed is None:
            return xp.full(1, len(self.rows), np.float64)
        return self.mask.column_counts.astype(np.float64)

    def row_counts(self) -> Array:
        xp = self.device.xp
        if self.observed is None:
            return xp.full(len(self.rows), len(self.cells), np.float64)
        counts = self.mask.row_counts.astype(np.float64)
        return counts * (len(self.cells) // self.observed.shape[1])

    def mark_missing(self) -> None:
        """Replace NaN by zero, and note where it was."""
        xp = self.device.xp
        missing = xp.isnan(self.values)
        if count := int(xp.count_nonzero(missing)):
            few = are_few(count, missing.shape)
            if not few:
                xp.copyto(self.writable(), 0, where=missing)
            self.observed = xp.logical_not(missing, out=missing)
            if few:
                self.mask.zero_gaps(self.writable())

    def drop_unobserved_cells(self) -> None:
        if self.observed is not None:
            present = self.device.get(self.observed.any(axis=0))
            if not present.all():
                self.keep_columns(np.flatnonzero(present))

    def zero_missing(self) -> None:
        if self.observed is not None:
            self.mask.zero_gaps(self.values)

    def restrict(self, usable: Array) -> None:
        """Treat values as missing where `usable` is false."""
        before = self.row_counts().sum()
        self.observed = usable if self.observed is None else self.observed & usable
        self.lost += int(before - self.row_counts().sum())

    def shift(self) -> None:
        """Move each cell's first value to `offset`, so that no float32 sum carries a large mean."""
        values, xp = self.writable(), self.device.xp
        if self.observed is None:
            first = xp.where(xp.isfinite(values[0]), values[0], 0)
        else:
            first = values[self.mask.first_rows(), xp.arange(values.shape[1])]
        if self.observed is not None and self.mask.gaps is not None and self.offset is not None:
            # Only the cells whose first value is missing can still start from another than zero.
            late = xp.flatnonzero(first)
            values[:, late] -= first[late]
        else:
            self.device.by_column(xp.subtract, values, first)
        self.zero_missing()
        wide = first.astype(widened(first.dtype))
        self.offset = wide if self.offset is None else wide + self.offset

    def widened(self) -> "WorkingPanel":
        """A copy in double precision."""
        wide = self.constants.wide
        return replace(self, constants=wide, values=self.values.astype(wide.dtype), borrowed=False)

    def take_over(self, wide: "WorkingPanel", in_place: bool) -> None:
        """Become what a `widened` copy has become."""
        if in_place:
            values = self.writable().reshape(-1)[: wide.values.size].reshape(wide.values.shape)
            values[...] = wide.values
        else:
            values = wide.values.astype(self.constants.dtype)
        vars(self).update(vars(wide), constants=self.constants, values=values)
        self.forget_sums()

    def replace_rows(self, values: Array, rows: np.ndarray, observed: Array | None) -> None:
        """Take new values, in memory of their own, for other rows."""
        self.values, self.rows, self.observed, self.borrowed = values, rows, observed, False
        self.forget_sums()
        if len(rows):
            self.simplify_observed()

    def keep_columns(self, columns: np.ndarray) -> None:
        """Drop the other columns, within the memory that the panel has."""
        device = self.device
        index, values = device.put(columns), self.writable()
        packed = values.reshape(-1)[: len(values) * len(columns)].reshape(len(values), len(columns))
        for rows in device.spans(len(values), values[:1].nbytes):
            packed[rows] = values[rows].take(index, axis=1)
        self.values, self.cells = packed, self.cells[columns]
        self.offset = None if self.offset is None else self.offset[index]
        self.allowance = None if self.allowance is None else self.allowance[index]
        if self.observed is not None and self.observed.shape[1] > 1:
            self.observed = self.observed.take(index, axis=1)
        self.simplify_observed()

    def simplify_observed(self) -> None:
        """Use one column where all are alike, and None where nothing is missing."""
        if self.observed is None or not len(self.cells):
            self.observed = None
            return
        first = self.observed[:, :1]
        if bool((self.observed == first).all()):
            self.observed = None if bool(first.all()) else first.copy()
