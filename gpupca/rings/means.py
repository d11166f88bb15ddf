"""Means of many series in each year, or at each age."""

import numpy as np

from gpupca.errors import InputError

MEANS = ("biweight", "arithmetic")
BIWEIGHT_REACH = 9
"""Values this many median absolute deviations from the median get no weight."""


def check_mean(mean: str) -> None:
    if mean not in MEANS:
        raise InputError(f"mean is {' or '.join(map(repr, MEANS))}, not {mean!r}")


def group_means(values: np.ndarray, groups: np.ndarray, size: int, mean: str) -> np.ndarray:
    """The mean of each of the groups 0 to size - 1, or NaN for an empty one."""
    depth = np.bincount(groups, minlength=size)
    if mean == "arithmetic":
        return np.bincount(groups, values, size) / np.where(depth, depth, np.nan)
    # Narrow integers are sorted in linear time.
    order = np.argsort(groups.astype(np.min_scalar_type(size)), kind="stable")
    table, rows = np.full((size, depth.max()), np.inf), np.arange(size)
    skipped = rows * table.shape[1] - (np.cumsum(depth) - depth)
    cells = np.arange(len(values)) + np.repeat(skipped, depth)

    def medians(numbers: np.ndarray) -> np.ndarray:
        table.ravel()[cells] = numbers
        table.sort(axis=1)
        return (table[rows, (depth - 1) // 2] + table[rows, depth // 2]) / 2

    values = values[order]
    weights = np.abs(values - np.repeat(medians(values), depth))
    weights /= np.repeat(BIWEIGHT_REACH * medians(weights) + 1e-6 * (values.mean() or 1), depth)
    weights = np.maximum(1 - weights**2, 0) ** 2
    means, starts = np.full(size, np.nan), (np.cumsum(depth) - depth)[depth > 0]
    means[depth > 0] = np.add.reduceat(weights * values, starts) / np.add.reduceat(weights, starts)
    return means
