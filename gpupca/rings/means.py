"""Means of many series in each year, or at each age."""

from collections.abc import Iterator

import numpy as np

from gpupca.errors import InputError

MEANS = ("biweight", "arithmetic")
BIWEIGHT_REACH = 9
"""Values this many median absolute deviations from the median get no weight."""
LEAST_REACH = 1e-6
"""Of the values' mean. It keeps the weights defined where most values are equal."""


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
    least_reach = LEAST_REACH * (values.mean() or 1)
    weights /= np.repeat(BIWEIGHT_REACH * medians(weights) + least_reach, depth)
    weights = np.maximum(1 - weights**2, 0) ** 2
    means, starts = np.full(size, np.nan), (np.cumsum(depth) - depth)[depth > 0]
    means[depth > 0] = np.add.reduceat(weights * values, starts) / np.add.reduceat(weights, starts)
    return means


def biweights_of_others(values: np.ndarray) -> np.ndarray:
    """For each entry of years x series, the biweight mean of that year's other values, or NaN.

    Leaving out one value gives one of three medians, and each of those one of three median
    deviations. So nine sets of weights serve all series, however many there are.
    """
    means = np.full(values.shape, np.nan)
    rows, columns = np.nonzero(np.isfinite(values))
    if not len(rows):
        return means
    known = values[rows, columns]
    means[:] = group_means(known, rows, len(values), "biweight")[:, None]

    # Each year's values side by side, since most series are absent in most years.
    depth = np.bincount(rows, minlength=len(values))
    places = np.arange(len(rows)) - (depth.cumsum() - depth)[rows]
    table = np.full((len(values), depth.max() + 1), np.nan)
    table[rows, places] = known
    summands, found = np.nan_to_num(table), np.full(table.shape, np.nan)
    least_reach = LEAST_REACH * (known.mean() or 1)
    for median, has_median in _medians_of_others(table, depth):
        deviations = abs(table - median)
        for spread, has_spread in _medians_of_others(deviations, depth):
            # Unlike maximum, fmax gives the padding the weight 0.
            weights = np.fmax(1 - (deviations / (BIWEIGHT_REACH * spread + least_reach)) ** 2, 0)
            weights *= weights
            own = has_median & has_spread & (depth > 1)[:, None]
            np.divide(_of_others(weights * summands), _of_others(weights), out=found, where=own)
    means[rows, columns] = found[rows, places]
    return means


def _medians_of_others(table: np.ndarray, depth: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Each median that a row has without one of its entries, and which entries give it."""
    ordered, others = np.sort(table, axis=1), (depth - 1).clip(1)[:, None]
    lower, upper = (others - 1) // 2, others // 2
    low, above_low, high, above_high = (
        np.take_along_axis(ordered, place, axis=1) for place in (lower, lower + 1, upper, upper + 1)
    )
    yield (above_low + above_high) / 2, table <= low
    yield (low + above_high) / 2, (low < table) & (table <= high)
    yield (low + high) / 2, high < table


def _of_others(table: np.ndarray) -> np.ndarray:
    return table.sum(axis=1, keepdims=True) - table
