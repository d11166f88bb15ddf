"""What the usual kinds of sweep need, for `Matrix.adopt`."""

from dataclasses import replace

from gpupca.contracts.costs import Demand, Pricing, Shape, gram_lane_bytes

MOST_COLUMNS = 2048
"""Wider products are no faster."""


def thin_products(columns: int, passes: int) -> Pricing:
    """Products with that many columns."""

    def price(shape: Shape) -> list[Demand]:
        vector = columns * shape.itemsize
        shared = 3 * (shape.whole + shape.split) * vector
        flops = 4 * columns * passes
        return [Demand("products", passes, flops, shared, shape.whole * vector, block=columns)]

    return price


def whole_series(name: str, flops: float, shared_bytes: int = 0, copies: float = 3) -> Pricing:
    """A function that needs all samples of each cell, and makes `copies` of its panel."""

    def price(shape: Shape) -> list[Demand]:
        shared = shared_bytes + 64 * shape.split
        return [Demand(name, 1, flops, shared, shared_bytes, copies, whole_series=True)]

    return price


def sample_gram(columns: int, passes: int, copies: int, serial_flops: float = 0) -> Pricing:
    """The samples' Gram matrix, of which the job holds `copies`, and then thin products."""

    def price(shape: Shape) -> list[Demand]:
        (thin,), size = thin_products(columns, passes)(shape), shape.whole
        matrix_bytes = 8 * size**2
        demand = replace(
            thin,
            flops=thin.flops + 1.5 * size,
            shared_bytes=matrix_bytes + max(thin.shared_bytes, (copies - 1) * matrix_bytes),
            lane_bytes=gram_lane_bytes(shape),
            serial_flops=serial_flops,
            whole_series=True,
        )
        return [demand]

    return price


def sample_normals(samples: int, columns: int, widest: int) -> Pricing:
    """`products.sample_normal` on `columns` in all. The demand's `block` is how many at a time."""

    def price(shape: Shape) -> list[Demand]:
        column_bytes, passes = 5 * 8 * samples, 1
        if not shape.cells_are_split:
            column_bytes, passes = column_bytes + 3 * shape.whole * shape.itemsize, 2
        widths = (widest >> shift for shift in range(widest.bit_length()))
        return [
            Demand(
                "products",
                passes=1 + passes * -(-columns // width),
                flops=4 * columns,
                shared_bytes=width * column_bytes,
                lane_bytes=width * shape.whole * shape.itemsize,
                panel_copies=width / shape.whole,
                block=width,
            )
            for width in widths
            if width <= MOST_COLUMNS
        ]

    return price
