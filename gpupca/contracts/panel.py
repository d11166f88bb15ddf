"""A panel of the matrix, and what a function that is swept over all panels may take and return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import Array, Device


@dataclass(frozen=True)
class Panel:
    """A part of the prepared, weighted field, in true units and on the device. Never modify it."""

    device: Device
    values: Array
    """samples x cells, with zeros where a value is missing."""
    observed: Array | None
    """Booleans that broadcast to `values`; None if nothing is missing."""
    samples: np.ndarray
    cells: np.ndarray
    """The numbers that its rows and its columns have in the field, on the host."""

    def left_product(self, rows: Array) -> Array:
        """rows @ values, for a few rows."""
        return self.device.left_product(rows, self.values)

    def times(self, vectors: Array) -> "Product":
        """values @ vectors, as an output."""
        return Product(self.values, vectors)


class BySample(NamedTuple):
    """An array with a row for each sample.

    As an argument of a sweep it has all samples, and the function gets the panel's rows of it. As
    an output it has the panel's rows, and the sweep returns the total for all samples.
    """

    values: Any


class ByCell(NamedTuple):
    """The same for cells. In a total, masked cells hold zeros."""

    values: Any


class AlongSplit(NamedTuple):
    """The same for the side that is split among the panels. Only solvers need it."""

    values: Any


class Product(NamedTuple):
    """The output left @ right, which the sweep adds up without forming it for each panel."""

    left: Array
    right: Array


class SumOf(NamedTuple):
    """One output that is the sum of some others."""

    terms: tuple[Any, ...]


class Gram(NamedTuple):
    """The output values @ valuesᴴ, multiplied in `dtype` and added up in double precision."""

    values: Array
    dtype: np.dtype


class Into(NamedTuple):
    """An output to add to some rows of a total that has `length` rows."""

    length: int
    rows: np.ndarray
    values: Array


PanelFunction = Callable[..., tuple[Any, ...]]
"""(panel, *arguments) -> outputs. An output that is a plain array is added in double precision."""
