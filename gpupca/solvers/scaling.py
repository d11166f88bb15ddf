"""Keeps a solver's numbers within their type's range, whatever the data's units.

Eigenvalues are squares of the data, and their residuals' lengths need fourth powers. So a solver
works on gain x A. The gain goes on the thin factors, which leaves the panels in true units, and it
is a power of two, which changes no digit.
"""

import math
from functools import partial
from typing import cast

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.operator import Normal, Operator, SweptOperator, can_square, in_range
from gpupca.errors import InputError


def gain_for(squares: float, dtype: np.dtype) -> float:
    """A factor that brings a matrix with this sum of squares `in_range`."""
    if not squares or in_range(squares, dtype):
        return 1.0
    exponent = round(math.log2(squares) / 2)
    # Entries of unit vectors are small, and must not vanish when they carry the gain.
    if abs(exponent) > np.finfo(dtype).maxexp - 8:
        raise InputError(
            f"the data's norm, {squares**0.5:.0e}, is too near the limits of {np.dtype(dtype)}; "
            "give it in other units, or in double precision"
        )
    return 2.0**-exponent


class Scaled:
    """gain x A, for an operator that has adopted a plan. The first product finds the gain."""

    def __init__(self, operator: Operator, seed: int) -> None:
        self.operator, self.device, self.dtype = operator, operator.device, operator.dtype
        self.size, self.cells_are_split = operator.size, operator.cells_are_split
        self.draw = partial(operator.random, np.random.default_rng(seed))
        self.gain, self.squared_norm = 1.0, math.nan

    def source(self, coarse: bool) -> SweptOperator:
        """Only an operator of panels is ever priced with a sketch or a coarse copy."""
        operator = cast(SweptOperator, self.operator)
        return operator.coarse() if coarse else operator

    def measure(self, coarse: bool = False) -> None:
        """Learn the norm, and with it the gain."""
        self.assume(self.source(coarse).squared_norm())

    def assume(self, squares: float) -> None:
        """Take this for the sum of squares of A."""
        self.gain = gain_for(squares, self.dtype)
        self.squared_norm = squares * self.gain * self.gain

    def measure_again(self) -> None:
        """Learn the true norm, after one from a coarse copy."""
        self.squared_norm = self.operator.squared_norm() * self.gain * self.gain

    def normal(
        self, block: Array, keep: bool = False, rough: bool = False, coarse: bool = False
    ) -> Normal:
        operator = self.source(coarse)
        if math.isnan(self.squared_norm):
            found = operator.normal(block, keep, rough)
            self.measure(coarse)
            if self.gain == 1:
                return found
            if not keep and can_square(operator.squared_norm(), self.dtype):
                return Normal(found.image * self.gain * self.gain)
        if self.gain == 1:
            return operator.normal(block, keep, rough)
        image, halfway = operator.normal(block * self.gain, keep, rough)
        return Normal(image * self.gain, halfway)

    def gram(self, dtype: np.dtype) -> Array:
        gram = self.operator.gram(dtype)
        self.measure()
        if self.gain != 1:
            # One at a time, since the gain's square may be out of range.
            gram *= self.gain
            gram *= self.gain
        return gram
