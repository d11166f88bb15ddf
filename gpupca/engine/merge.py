"""Merges what a function returns for each panel into what the sweep returns.

This is the only place that gives the kinds of output their meaning.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import widened
from gpupca.contracts.panel import AlongSplit, ByCell, BySample, Gram, Into, Product, SumOf
from gpupca.engine.gram import GramSum

Outputs = dict[str, Array]
IN_PANEL_ORDER = " by cell"
"""Ends the name of a total whose rows are the cells that each panel of samples has."""


class Place(NamedTuple):
    """Where a panel lies on the split side."""

    cells_are_split: bool
    length: int
    index: Array
    """A slice, or indices on the device."""


class Placed:
    """Outputs of which each panel fills its own rows. All lanes share them."""

    def __init__(self, device: Device, shared: bool) -> None:
        self.device, self._shared, self._lock = device, shared, threading.Lock()
        self.arrays: Outputs = {}
        self.touched: dict[str, list[Array]] = {}

    def put(self, name: str, place: Place, values: Array) -> None:
        with self._lock:
            if name not in self.arrays:
                shape = (place.length, *values.shape[1:])
                self.arrays[name] = self.device.xp.zeros(shape, values.dtype)
                self.touched[name] = []
                if self._shared:
                    self.device.wait()
            self.touched[name].append(place.index)
        self.arrays[name][place.index] = values


class Sums:
    """One lane's running totals."""

    def __init__(self, placed: Placed) -> None:
        self.device, self.placed = placed.device, placed
        self.totals: Outputs = {}
        self.grams: dict[str, GramSum] = {}

    def add(self, outputs: Iterable[tuple[Any, Any]], place: Place | None) -> None:
        """One panel's outputs, each with its name or position. Plain sums need no `place`."""
        split = ByCell if place and place.cells_are_split else BySample
        for name, output in outputs:
            if place and isinstance(output, AlongSplit | split):
                values = output.values
                if isinstance(values, Product):
                    values = self.device.product(*values)
                self.placed.put(str(name), place, values)
            elif isinstance(output, ByCell):
                self._add(f"{name}{IN_PANEL_ORDER}", output.values)
            elif isinstance(output, BySample):
                self._add(str(name), output.values)
            else:
                self._add(str(name), output)

    def finish(self) -> None:
        while self.grams:
            name, gram = self.grams.popitem()
            self.totals[name] = gram.total()

    def _add(self, name: str, output: Any) -> None:
        device, total = self.device, self.totals.get(name)
        if isinstance(output, SumOf):
            for term in output.terms:
                self._add(name, term)
        elif isinstance(output, Gram):
            self.grams.setdefault(name, GramSum(device, output.dtype)).add(output.values)
        elif isinstance(output, Product) and total is None:
            self.totals[name] = device.product(*output)
        elif isinstance(output, Product):
            device.add_product(total, *output)
        elif isinstance(output, Into):
            shape = (output.length, *output.values.shape[1:])
            if total is None or total.shape < shape:
                add_to(self.totals, name, device.xp.zeros(shape, output.values.dtype))
            self.totals[name][compact(device, output.rows)] += output.values
        else:
            output = device.xp.asarray(output)
            first = total is None or total.shape < output.shape
            add_to(self.totals, name, output.astype(widened(output.dtype)) if first else output)


def add_to(totals: Outputs, name: str, part: Array) -> None:
    """`part` may become the total. Either may have a single column that stands for all."""
    if name not in totals:
        totals[name] = part
    elif totals[name].shape < part.shape:
        totals[name] = part + totals[name]
    else:
        totals[name] += part


def total_of(lanes: list[Sums]) -> Outputs:
    """Add up the finished lanes in order, emptying them."""
    totals = dict(lanes[0].placed.arrays)
    for lane in lanes:
        while lane.totals:
            add_to(totals, *lane.totals.popitem())
    return totals


@dataclass
class WorkerOutputs:
    """Some workers' part of a sweep's outputs, on the host."""

    sums: Outputs
    pieces: dict[str, list[tuple[int, np.ndarray, np.ndarray]]] = field(default_factory=dict)
    """Of each placed output: its length, some of its rows, and their values."""

    @classmethod
    def of(cls, outputs: Outputs, placed: Placed) -> "WorkerOutputs":
        get = placed.device.get
        own = cls({name: get(v) for name, v in outputs.items() if name not in placed.arrays})
        for name, array in placed.arrays.items():
            used = np.zeros(len(array), bool)
            for index in placed.touched[name]:
                used[index if isinstance(index, slice) else get(index)] = True
            rows = np.flatnonzero(used)
            own.pieces[name] = [(len(array), rows, get(array[compact(placed.device, rows)]))]
        return own

    @staticmethod
    def merged(*parts: "WorkerOutputs") -> "WorkerOutputs":
        total = WorkerOutputs({})
        for part in parts:
            for name, array in part.sums.items():
                total.sums[name] = total.sums.get(name, 0) + array
            for name, pieces in part.pieces.items():
                total.pieces.setdefault(name, []).extend(pieces)
        return total

    def outputs(self) -> Outputs:
        outputs = {name: np.require(array, requirements="W") for name, array in self.sums.items()}
        for name, pieces in self.pieces.items():
            length, _, example = pieces[0]
            outputs[name] = np.zeros((length, *example.shape[1:]), example.dtype)
            for _, rows, values in pieces:
                outputs[name][rows] = values
        return outputs


def compact(device: Device, index: np.ndarray) -> Array:
    """A slice if the indices are consecutive, or else the indices on the device."""
    compacted = as_slice(index)
    return compacted if isinstance(compacted, slice) else device.put(index)


def as_slice(index: np.ndarray) -> slice | np.ndarray:
    """A slice if the indices are consecutive, since that is much faster."""
    if len(index) and index[-1] - index[0] == len(index) - 1 and (index[1:] > index[:-1]).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index
