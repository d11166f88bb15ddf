"""A sparse matrix less each cell's mean, of which only the products are formed.

With S the stored rows, the centred matrix is S - outer(by_row, by_column). One of those vectors is
the mean and the other is all ones, depending on whether the stored rows are samples or cells.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import CPU, Array, Device, sparse
from gpupca.backend.cpu import adjoint, widened
from gpupca.backend.parallel import shares
from gpupca.backend.sparse import Block
from gpupca.contracts.costs import Demand, Pricing
from gpupca.contracts.operator import Normal
from gpupca.engine.operators.arrays import UNIT_VECTORS, UnplannedOperator
from gpupca.sources.sparse import SparseRows, runs_of

PRODUCT_COST, PAIR_COST, READ_COST = 10, 200, 1500
"""In operations of dense algebra: one on a stored value, one pair of them in a sparse Gram
product, and reading one from a file."""
MOMENT_VALUES = 1 << 17
"""Moments are taken of this many stored values at a time, since they need double precision."""
LEAST_VARYING = 0.1
"""With less of the squares about the mean, taking the mean's off the total would cost digits."""
DENSE_VALUES = 1 << 19
"""A piece that is made dense for a Gram product has this many values, or is square."""
CACHE_SHARE = 0.5
"""Of the free memory, for blocks. The rest is for the solver, and for what its price overlooks."""
FEW_BYTES = 16 << 20
"""Less memory than this is not worth any time."""
READ_COPIES = 4
"""A lane takes this many times a block's bytes while it reads and converts one."""
MERGED_AT_ONCE = 4
"""Of the outputs of a cluster's tasks."""


class Output(NamedTuple):
    """What a sweep's function returns for some blocks."""

    sums: tuple[Array, ...] = ()
    rows: tuple[Array, ...] = ()
    """Arrays with a row for each stored row, to be joined."""


class Blocks:
    """Sweeps the blocks of a sparse matrix, and keeps on the device those that fit there."""

    def __init__(
        self, source: SparseRows, dtype: np.dtype, device: Device, room: int, client: Any = None
    ) -> None:
        """`room` is the device's free memory. With a Dask `client`, the blocks stay on workers."""
        self.source, self.dtype, self.device = source, dtype, device
        self.nbytes = source.stored_values * (dtype.itemsize + 4)
        self._work = int(PRODUCT_COST * self.nbytes)
        self._kept: dict[int, Any] = {}
        self._client, self._tasks = client, client.persist(source.tasks()) if client else None
        self._at_hand = bool(client or (source.in_memory and not device.is_gpu))
        self.lanes = 1 if device.is_gpu else len(shares(len(source.runs), self._work))
        self.free = room - self.lanes * READ_COPIES * self.nbytes / len(source.runs)
        """What is left for the solver."""
        self.read_again = not self._at_hand and self.nbytes > CACHE_SHARE * self.free
        self._room = 0.0
        if not (self._at_hand or self.read_again):
            self._room, self.free = CACHE_SHARE * self.free, self.free - self.nbytes

    def leave(self, size: float) -> None:
        """Keep as many blocks as leave the solver this many bytes."""
        if self.read_again and not self._kept:
            self._room = (self.free - size) * CACHE_SHARE
            self.free -= self._room

    def sweep(self, function: Callable[..., Output], by_row: Array, *arguments: Any) -> Output:
        """Merge function(block, its part of `by_row`, *arguments) over the blocks."""

        def share(numbers: slice) -> Output:
            runs = list(enumerate(self.source.runs))[numbers]
            return merged(function(self._block(n), by_row[run], *arguments) for n, run in runs)

        if self._tasks:
            return self._on_cluster(function, by_row, arguments)
        return merged(self.device.in_shares(share, len(self.source.runs), self._work))

    def moments(self, center: bool) -> tuple[np.ndarray, float]:
        """Each cell's mean, or zeros, and the sum of squares about it. On the host."""
        samples, cells = self.source.shape
        mean = np.zeros(cells, widened(self.dtype))
        if self.source.transposed:
            found = self._on_host(_moments_of_rows, mean, center)
            return np.concatenate(found.rows), float(found.sums[0])
        unused = np.empty(samples, bool)
        if not center:
            return mean, float(self._on_host(_squares, unused).sums[0])
        sums, about_zero = self._on_host(_column_sums, unused).sums
        mean = sums / samples
        squares = float(about_zero - samples * np.vdot(mean, mean).real)
        if squares > LEAST_VARYING * about_zero:
            return mean, squares
        counts, squares = self._on_host(_column_squares, unused, mean).sums
        return mean, float(squares + (samples - counts) @ abs(mean) ** 2)

    def _on_host(self, function: Callable[..., Output], by_row: Array, *arguments: Any) -> Output:
        host = self
        if self.device.is_gpu:
            host = Blocks(self.source, self.dtype, CPU, 0)
        return host.sweep(function, by_row, *arguments)

    def _block(self, number: int) -> Block:
        if (block := self._kept.get(number)) is not None:
            return block
        rows = self.source.read(number)
        block = sparse.put(self.device, rows, self.dtype)
        size = rows.nnz * (self.dtype.itemsize + rows.indices.itemsize) + rows.indptr.nbytes
        if self._at_hand and rows.dtype == self.dtype:
            # A view, which takes no room.
            size = 0
        if size <= self._room:
            self._room -= size
            self._kept[number] = block
        return block

    def _on_cluster(self, function: Callable[..., Output], by_row: Array, arguments: Any) -> Output:
        from dask import delayed

        shared = delayed(arguments, traverse=False)
        outputs = [
            delayed(_on_worker)(function, rows, self.dtype, by_row[run], shared)
            for rows, run in zip(self._tasks or (), self.source.runs, strict=True)
        ]
        return merged_on_cluster(self._client, outputs)


class SparseOperator(UnplannedOperator):
    """Implements `contracts.Operator`."""

    def __init__(self, blocks: Blocks, mean: np.ndarray | None, squares: float) -> None:
        """`squares` is the sum of squares about `mean`."""
        source, device, dtype = blocks.source, blocks.device, blocks.dtype
        super().__init__(source.shape, dtype, mean is not None, blocks.free)
        self.device, self._blocks, self._squares = device, blocks, squares
        self._centred = mean is not None
        by_sample = np.ones(self.shape[0])
        by_cell = np.zeros(self.shape[1]) if mean is None else mean
        self._shift = (by_cell, by_sample) if source.transposed else (by_sample, by_cell)
        self._by_row, self._by_column = (device.put(each, dtype) for each in self._shift)
        # Where the stored rows are the split side, one sweep makes both products.
        self._rows_are_split = source.transposed == self.cells_are_split

    def adopt(self, price: Pricing) -> Demand:
        demand = super().adopt(price)
        self._blocks.leave(self._bytes(demand))
        self._room = self._blocks.free
        return demand

    def normal(self, block: Array, keep: bool = False, rough: bool = False) -> Normal:
        block = self.device.xp.ascontiguousarray(block.conj(), self.dtype)
        if not self._rows_are_split:
            halfway = self._transposed_times(block).conj()
            return Normal(self._times(halfway), halfway)
        shift = self._by_column @ block
        found = self._blocks.sweep(_both_products, self._by_row, block, shift, keep)
        image, weights = found.sums
        self._subtract(image, self._by_column, weights)
        return Normal(image, self.device.xp.concatenate(found.rows) if keep else None)

    def gram(self, dtype: np.dtype) -> Array:
        if not self._rows_are_split:
            return super().gram(dtype)
        device, wide = self.device, widened(dtype)
        by_row, by_column = (device.put(each, wide) for each in self._shift)
        gram, overlaps = self._blocks.sweep(_gram, by_row, dtype, device).sums
        if self._centred:
            weight = (by_row.conj() @ by_row).real
            self._subtract(gram, overlaps - weight * by_column, by_column.conj())
            self._subtract(gram, by_column, overlaps.conj())
        return gram

    def scores(self, patterns: np.ndarray) -> np.ndarray:
        """The centred matrix @ patternsᴴ, on the host."""
        by_cell = self.device.put(np.ascontiguousarray(adjoint(patterns)), self.dtype)
        multiply = self._transposed_times if self._blocks.source.transposed else self._times
        return self.device.get(multiply(by_cell))

    def _times(self, by_column: Array) -> Array:
        found = self._blocks.sweep(_product, self._by_row, by_column, self._by_column @ by_column)
        return self.device.xp.concatenate(found.rows)

    def _transposed_times(self, by_row: Array) -> Array:
        (product,) = self._blocks.sweep(_transposed_product, by_row).sums
        self._subtract(product, self._by_column, self._by_row @ by_row)
        return product

    def _subtract(self, total: Array, left: Array, right: Array) -> None:
        if self._centred:
            self.device.add_product(total, left[:, None], -right[None])

    def _bytes(self, demand: Demand) -> float:
        return demand.shared_bytes + self._blocks.lanes * demand.lane_bytes

    def _operations(self, demand: Demand) -> float:
        stored = self._blocks.source.stored_values
        sweeps = demand.passes * (1 if self._rows_are_split else 2)
        operations = demand.operations(int(PRODUCT_COST * stored))
        if demand.solver == "exact":
            # Four operations for each vector: the last pass's, or the unit vectors too.
            vectors = demand.block
            operations = demand.serial_flops
            if self._rows_are_split:
                operations += min(_gram_costs(self.split_length, self.size, stored))
            else:
                vectors += self.size
                sweeps += 2 * math.ceil(self.size / UNIT_VECTORS)
            operations += 4 * vectors * PRODUCT_COST * stored
            if demand.shared_bytes > max(self._blocks.nbytes, FEW_BYTES):
                # To take more memory than the matrix itself, it must be twice as fast.
                operations *= 2
        return operations + self._blocks.read_again * sweeps * READ_COST * stored


def merged(outputs: Iterable[Output], copy: bool = False) -> Output:
    """Without `copy`, the first output's sums are overwritten."""
    sums: list[Array] = []
    rows: list[Array] = []
    for output in outputs:
        rows += output.rows
        if not sums:
            sums = [own.copy() if copy else own for own in output.sums]
            continue
        for position, own in enumerate(output.sums):
            sums[position] += own
    return Output(tuple(sums), tuple(rows))


def merged_on_cluster(client: Any, outputs: list[Any]) -> Output:
    """Compute some delayed outputs, and merge them in a tree."""
    from dask import delayed

    from gpupca.engine.executors.watch import computed

    while len(outputs) > 1:
        firsts = range(0, len(outputs), MERGED_AT_ONCE)
        outputs = [delayed(merged)(outputs[i : i + MERGED_AT_ONCE], True) for i in firsts]
    return computed(client, outputs[0])


def _on_worker(
    function: Callable[..., Output], rows: Any, dtype: np.dtype, by_row: Array, arguments: Any
) -> Output:
    with CPU.active():
        return function(sparse.put(CPU, rows, dtype), by_row, *arguments)


def _product(block: Block, by_row: Array, vectors: Array, shift: Array) -> Output:
    product = block.rows @ vectors
    product -= by_row[:, None] * shift
    return Output(rows=(product,))


def _transposed_product(block: Block, vectors: Array) -> Output:
    return Output((block.transposed @ vectors,))


def _both_products(block: Block, by_row: Array, vectors: Array, shift: Array, keep: bool) -> Output:
    halfway = _product(block, by_row, vectors, shift).rows[0].conj()
    return Output((block.transposed @ halfway, by_row @ halfway), (halfway,) if keep else ())


def _gram_costs(height: int, width: int, stored: float) -> tuple[float, float]:
    """Of multiplying some rows as they are, and of making them dense first."""
    return PAIR_COST * stored * stored / max(1, height), float(height) * width * width


def _gram(block: Block, by_row: Array, dtype: np.dtype, device: Device) -> Output:
    """Sᵀ conj(S) and Sᵀ conj(by_row), in double precision."""
    rows, wide = block.rows, widened(dtype)
    height, width = rows.shape
    overlaps = block.transposed @ by_row.conj()
    as_sparse, as_dense = _gram_costs(height, width, rows.nnz)
    if as_sparse <= as_dense and not device.is_gpu:
        rows, transposed = sparse.put(device, rows, wide)
        return Output(((transposed @ rows.conj()).toarray(), overlaps))
    step = max(width, DENSE_VALUES // width)
    pieces = (
        rows[top : top + step].toarray().astype(dtype, copy=False) for top in range(0, height, step)
    )
    grams = (Output((device.gram(piece.T).astype(wide, copy=False),)) for piece in pieces)
    return Output((*merged(grams).sums, overlaps))


def _pieces(block: Block) -> Iterable[Any]:
    """Few enough rows at a time for double precision, with each entry stored once."""
    rows = block.rows
    is_canonical = rows.has_canonical_format
    for run in runs_of(rows.indptr, max(MOMENT_VALUES, rows.shape[1])):
        piece = sparse.rows_of(rows, run)
        if not is_canonical:
            piece = sparse.canonical(piece)
        piece.data = piece.data.astype(widened(rows.dtype), copy=False)
        yield piece


def _squares(block: Block, unused: Array) -> Output:
    return Output((sum(np.vdot(rows.data, rows.data).real for rows in _pieces(block)),))


def _column_sums(block: Block, unused: Array) -> Output:
    """And the sum of all squares."""
    pieces = (sparse.put(CPU, rows, rows.dtype) for rows in _pieces(block))
    return merged(
        Output((transposed @ np.ones(rows.shape[0]), np.vdot(rows.data, rows.data).real))
        for rows, transposed in pieces
    )


def _column_squares(block: Block, unused: Array, mean: np.ndarray) -> Output:
    """How many values each column stores, and the sum of their squares about its mean."""
    counts, squares = np.zeros(len(mean), int), np.float64(0)
    for rows in _pieces(block):
        deviations = rows.data - mean.take(rows.indices)
        squares += np.vdot(deviations, deviations).real
        counts += np.bincount(rows.indices, minlength=len(mean))
    return Output((counts, squares))


def _moments_of_rows(block: Block, unused: Array, center: bool) -> Output:
    means, squares = [], np.float64(0)
    for rows in _pieces(block):
        width, counts = rows.shape[1], np.diff(rows.indptr)
        means.append(rows @ np.full(width, center / width))
        deviations = rows.data - means[-1].repeat(counts)
        squares += np.vdot(deviations, deviations).real + (width - counts) @ abs(means[-1]) ** 2
    return Output((squares,), tuple(means))
