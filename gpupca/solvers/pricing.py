"""What the solvers expect to need. These guesses choose a plan, and never change an answer.

The counts of steps are those of the suite `shapes` in benchmarks/, at the default tolerance.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from gpupca.contracts.costs import COARSE_LEVELS, Demand, Pricing, Shape, gram_lane_bytes
from gpupca.solvers.lanczos import EXTRA_VECTORS, ITERATIVE_RATIO
from gpupca.solvers.problem import Problem, padded, rounded_up
from gpupca.solvers.sketch import SketchOfSamples

PRODUCT_FLOPS = 4
"""For each value and vector in A Aᴴ Q: a multiplication and an addition, there and back."""
GRAM_FLOPS = 0.75
"""For each value and row of A Aᴴ. It is 1, but BLAS runs faster here than on thin products."""
GRAM_COPIES = 8
"""Of the Gram matrix, in the data's precision, that adding it up and `eigh` take."""
SMALL_GRAM = 4096
"""A Gram matrix up to this size may be worth it even on the longer side."""
EIGH_FLOPS = 13
"""For each cube of a matrix's size: products of so many operations take as long as `eigh`."""
GRAM_LANCZOS_FLOPS = 120
"""For each entry of the Gram matrix and each vector: some sixty products."""

OVERSAMPLING, WIDER = 12, 1.25
"""The narrowest block has this many vectors more than modes, or is that many times wider."""
NARROW_STEPS, MIDDLE_STEPS, WIDE_STEPS = 4.6, 4, 3
"""How many products each of the three blocks usually takes to converge."""
WIDEST, WIDEST_IF_ROUGH = 2.0, {True: 2.5, False: 3.0}
"""The widest block over the narrowest, and that by `cells_are_split` for TF32 products.

Those are bound by memory, so a wider block costs nothing. Split samples need it most, since they do
without the last half step.
"""
BASIS_VECTORS, FEWEST_BLOCKS, MOST_BLOCKS = 600, 6, 12
"""The Krylov basis restarts at about that many vectors, beyond which its own algebra dominates."""
SHALLOW_BLOCKS, RESTART_STEPS = 4, 0.1
"""The basis of a job that is short of memory, and the steps that its restarts cost."""
ROUGH_SPEEDUP, FREE_ROUGH_WIDTH = 4, 16
"""TF32 products are this much faster, and up to that width bound by memory alone."""

SKETCH_COLUMNS, SKETCH_VALUES = 8192, 2**24
"""The largest sketch. A wider one would seldom save another pass."""
PREVIEW_VALUES, STEERED_BLOCKS = 2**25, 6
"""The largest sketch from the first read of data that does not fit, and the basis beside it."""
SKETCH_COMPRESSION = 20
"""The matrix is at least this many times wider, so that all steps on a sketch cost half a pass."""
ALL_SKETCHES, COLUMNS_FOR_ANY_LANE = 8, 2048
"""Each lane adds up a sketch of its own. Together they are that many times narrower than the
matrix, unless this leaves each fewer columns than that."""
SKETCH_OVERSAMPLING = 8
"""A sketch that is not this many times wider than the block saves less than its pass costs."""
SKETCH_FLOPS, SKETCH_STEPS, STEPS_SAVED = 12, 7, 3
"""For each value, to make it. Then the steps taken on it, and the passes that those save."""
HALVINGS, STEPS_FOR_A_HALVING = (0, 0.5, 1, 1.5, 2, 3), 0.3
"""Beside a coarse copy there may be room only for a narrower sketch, which saves fewer steps."""

FINEST_FOR_A_COPY = 1e-6
"""A finer tolerance takes so many reads after the copy that it saves none."""
LAST_READ_BLOCKS = 2
"""On the long side, beside the lanes' sums: the block, and what the copy makes of it."""

ALS_PASSES, ALS_START_BLOCKS, ALS_STATISTICS = 20, 3, 12
THINNED_COLUMNS, LEAST_THINNING = 4000, 5
"""ALS starts on that many columns, if the matrix has so many times as many."""


class Block(NamedTuple):
    width: int
    steps: float
    """How many products it usually takes to converge, without a sketch."""


def pricing(problem: Problem, solver: str) -> Pricing:
    """The ways to solve `problem` with "exact", "randomized", or either for "auto"."""

    def price(shape: Shape) -> list[Demand]:
        demands = []
        if solver != "exact":
            demands += randomized_demands(problem, shape)
        if solver != "randomized":
            demands += exact_demands(problem, shape)
        return demands

    return price


def exact_demands(problem: Problem, shape: Shape) -> list[Demand]:
    size, item = shape.whole, shape.itemsize
    if size > max(2 * shape.split, SMALL_GRAM):
        return []
    count = min(size, padded(problem.modes))
    between: float = EIGH_FLOPS * size**3
    if problem.fraction is None and size > ITERATIVE_RATIO * (count + EXTRA_VECTORS):
        between = min(between, GRAM_LANCZOS_FLOPS * size**2 * (count + EXTRA_VECTORS))
    factor_bytes = count * (size + shape.split) * item
    demand = Demand(
        "exact",
        passes=2,
        flops=GRAM_FLOPS * size + PRODUCT_FLOPS * count,
        shared_bytes=GRAM_COPIES * size**2 * item + 3 * factor_bytes,
        lane_bytes=gram_lane_bytes(shape),
        serial_flops=between,
        block=count,
    )
    return [demand]


def randomized_demands(problem: Problem, shape: Shape) -> list[Demand]:
    demands = _krylov_demands(problem, shape)
    if not shape.may_copy or problem.tolerance < FINEST_FOR_A_COPY:
        return demands
    on_copy = [_on_copy(demand, shape) for demand in demands]
    if shape.may_turn and shape.whole > shape.split:
        on_copy += _on_turned_copy(problem, shape)
    return demands + on_copy


def _krylov_demands(problem: Problem, shape: Shape, halvings: float = 0) -> list[Demand]:
    """A narrow block does the least arithmetic, and a wide one the fewest passes.

    The sketch has its full width after no `halvings`.
    """
    modes = min(problem.modes, shape.whole, shape.split)
    narrow = rounded_up(max(modes + OVERSAMPLING, int(WIDER * modes)))
    rough = shape.on_gpu and shape.itemsize == 4 and shape.whole <= shape.split
    widening = WIDEST_IF_ROUGH[shape.cells_are_split] if rough else WIDEST
    blocks = [
        Block(narrow, NARROW_STEPS),
        Block(rounded_up(WIDER * narrow), MIDDLE_STEPS),
        Block(int(widening * narrow), WIDE_STEPS),
    ]
    sketch, demands = _sketch_width(shape, narrow, halvings), []
    for block in blocks:
        width, steps = min(block.width, shape.whole), block.steps
        if sketch:
            steps = max(1, steps - STEPS_SAVED) + halvings * STEPS_FOR_A_HALVING
        # The whole space is never exceeded.
        steps = min(steps, math.ceil(shape.whole / width))
        deep = max(FEWEST_BLOCKS, min(MOST_BLOCKS, BASIS_VECTORS // width))
        # A variance fraction may take as many modes as the block holds.
        kept = width if problem.fraction else modes
        for depth in (deep, SHALLOW_BLOCKS):
            demands.append(_krylov(shape, kept, Block(width, steps), depth, sketch, rough))
    return demands


def _on_copy(demand: Demand, shape: Shape) -> Demand:
    """Its last pass takes the whole block, and is followed by one more on the copy."""
    passes, block_bytes = demand.passes + 1, demand.block * shape.itemsize
    return replace(
        demand,
        passes=passes,
        flops=demand.flops * passes / demand.passes,
        shared_bytes=demand.shared_bytes + block_bytes * shape.split,
        coarse=True,
    )


def without_the_copy(problem: Problem, shape: Shape) -> Demand:
    """How an iteration goes on with the data itself, if its turned copy proves too coarse."""
    demands = _krylov_demands(problem, shape)
    return next(demand for demand in demands if demand.depth == SHALLOW_BLOCKS)


def _on_turned_copy(problem: Problem, shape: Shape) -> list[Demand]:
    """The job ends with reads of the data, whose vectors lie on the long side."""
    turned = shape._replace(whole=shape.split, split=shape.whole, cells_are_split=True)
    ending = without_the_copy(problem, shape)
    # Its basis is needed only once the copy has failed, and then takes the copy's place.
    smallest_copy = shape.whole * shape.split // max(COARSE_LEVELS)
    last_read = LAST_READ_BLOCKS * ending.block * (shape.whole + shape.split) * shape.itemsize
    ending = replace(ending, shared_bytes=max(last_read, ending.shared_bytes - smallest_copy))
    demands = []
    for halvings in HALVINGS:
        demand = _krylov_demands(problem, turned, halvings)[0]
        preview_bytes = 0
        # A variance fraction needs a better norm than a sketch has.
        if shape.may_preview and demand.sketch and not problem.fraction:
            demand, preview_bytes = _previewed(problem, turned, halvings)
        # The basis lives between the reads, and the factors are made from the data itself.
        while_reading = max(ending.shared_bytes, preview_bytes)
        between_reads = preview_bytes + (demand.depth + 1) * demand.block * turned.whole * 8
        demand = replace(
            demand,
            passes=demand.passes + 2,
            flops=demand.flops + PRODUCT_FLOPS * demand.block,
            shared_bytes=while_reading,
            lane_bytes=ending.lane_bytes,
            coarse=True,
            turned=True,
            turned_bytes=(between_reads - while_reading, demand.lane_bytes - ending.lane_bytes),
        )
        demands.append(demand)
    return demands


def _previewed(problem: Problem, turned: Shape, halvings: float) -> tuple[Demand, int]:
    """With the bytes of its sketch, which can be wide: all lanes fill one, in the first read."""
    demand = _krylov_demands(problem, turned._replace(lanes=1), halvings)[0]
    width = min(SKETCH_COLUMNS, PREVIEW_VALUES // turned.whole, turned.split // SKETCH_COMPRESSION)
    width = int(width / 2**halvings)
    row_bytes = turned.whole * turned.itemsize
    demand = replace(
        demand,
        passes=demand.passes - 1,
        lane_bytes=demand.block * row_bytes,
        depth=STEERED_BLOCKS,
        sketch=0,
        preview=SketchOfSamples(width, problem.seed),
    )
    return demand, width * row_bytes


def _sketch_width(shape: Shape, block: int, halvings: float) -> int:
    """0 where a sketch does not pay."""
    width = min(
        SKETCH_COLUMNS,
        SKETCH_VALUES // shape.whole,
        shape.split // SKETCH_COMPRESSION,
        max(COLUMNS_FOR_ANY_LANE, shape.split // (ALL_SKETCHES * shape.lanes)),
    )
    width = int(width / 2**halvings)
    too_narrow = min(width, shape.whole) < SKETCH_OVERSAMPLING * block
    if too_narrow or shape.whole > shape.split or shape.panels == 1:
        return 0
    return width


def _krylov(shape: Shape, modes: int, block: Block, depth: int, sketch: int, rough: bool) -> Demand:
    width, steps = block
    last_width = min(shape.whole, padded(modes))
    paid_width = max(width / ROUGH_SPEEDUP, FREE_ROUGH_WIDTH) if rough else width
    paid_steps = steps + RESTART_STEPS if depth == SHALLOW_BLOCKS else steps
    paid_steps += SKETCH_STEPS * sketch / shape.split
    # The basis is in double precision unless it lies on the long side.
    item = shape.itemsize if shape.whole > shape.split else max(8, shape.itemsize)
    entries = width * shape.whole
    basis_bytes = (min(depth * entries, shape.whole**2) + entries) * item
    factor_bytes = last_width * (shape.whole * item + 2 * shape.split * shape.itemsize)
    # Each step is made orthogonal to all before it three times, and solves a small eigenproblem.
    orthogonalising = 3 * PRODUCT_FLOPS * steps**2 * entries * width
    small_problems = 6 * (width * min(steps, depth)) ** 3
    return Demand(
        "randomized",
        passes=math.ceil(steps) + 1 + bool(sketch),
        flops=PRODUCT_FLOPS * (paid_width * paid_steps + last_width) + SKETCH_FLOPS * bool(sketch),
        shared_bytes=basis_bytes + factor_bytes,
        lane_bytes=max(width, sketch) * shape.whole * shape.itemsize,
        serial_flops=orthogonalising + small_problems,
        block=width,
        depth=depth,
        sketch=sketch,
        rough=rough,
    )


def als_iterations(rank: int) -> Pricing:
    terms = rank + 1

    def price(shape: Shape) -> list[Demand]:
        item, whole = shape.itemsize, shape.whole
        equations = (_pairs(terms) + terms + 1) * item
        # The whole side's sums and covariances, and their copies; then both factors.
        shared = 5 * equations * whole + 6 * terms * item * (whole + shape.split)
        # The start's basis, and what is known of each row and column, are in double precision.
        shared += 8 * (ALS_START_BLOCKS * (terms + EXTRA_VECTORS) * whole)
        shared += 8 * ALS_STATISTICS * (whole + shape.split)
        if can_be_thinned(whole, shape.split):
            shared += thinned_bytes(whole, terms, item)
        demand = Demand(
            "als",
            passes=ALS_PASSES,
            flops=ALS_PASSES * _als_flops(terms, shape),
            shared_bytes=shared,
            lane_bytes=equations * whole,
            # The mask, and the equations of the panel's own columns.
            panel_copies=1.5 + 3 * equations / (item * whole),
            serial_flops=ALS_PASSES * 10 * terms**3 * whole,
            block=terms,
        )
        return [demand]

    return price


def thinned_bytes(whole: int, terms: int, itemsize: int) -> int:
    return THINNED_COLUMNS * itemsize * (5 * whole + 4 * (_pairs(terms) + terms + 1))


def can_be_thinned(whole: int, split: int) -> bool:
    return split >= max(LEAST_THINNING * THINNED_COLUMNS, whole)


def sample_regression(rank: int, after_als: bool = False) -> Pricing:
    """Half an iteration, which solves the samples' factors on whichever side they are."""
    terms = rank + 1

    def price(shape: Shape) -> list[Demand]:
        (demand,) = als_iterations(rank)(shape)
        numbers = _pairs(terms) * (3 * shape.samples + shape.whole)
        numbers += 3 * terms * (shape.whole + shape.split)
        flops, shared = _als_flops(terms, shape) / 2, numbers * shape.itemsize
        if after_als:
            # The model is still held, and the open variance is computed next.
            shared += demand.shared_bytes
        return [replace(demand, passes=2, flops=flops, shared_bytes=shared, serial_flops=0)]

    return price


def als_and_regression(rank: int) -> Pricing:
    """The iterations, with room for the regression that follows them on the same panels."""

    def price(shape: Shape) -> list[Demand]:
        (als,) = als_iterations(rank)(shape)
        (last,) = sample_regression(rank + 1, after_als=True)(shape)
        return [replace(last, passes=als.passes, flops=als.flops, serial_flops=als.serial_flops)]

    return price


def _pairs(terms: int) -> int:
    return terms * (terms + 1) // 2


def _als_flops(terms: int, shape: Shape) -> float:
    return PRODUCT_FLOPS * (_pairs(terms) + terms) + terms**3 / shape.whole
