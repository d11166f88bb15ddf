"""Which series are cores of one tree, where nobody has said.

Names suggest it, but ABC012 may be the second core of tree 1, or tree 12. So the rings decide:
cores of one tree share more of their yearly changes than the stand as a whole does.
"""

import re

import numpy as np
import pandas as pd

TREE_IN_NAME = (r"(.*\d)[^a-z\d]*[a-z].*", r"(.+)\d")
"""Letters after the tree's number name the core, as in ABC01A and ABC01NW; or a last digit does."""
MOST_CORES = 4
"""Of a tree, on average. Larger groups are plots, or runs of trees that are numbered in turn."""
LEAST_LIKENESS = 0.08
"""Trees that only stand side by side share less than this."""
STANDARD_ERRORS = 4
"""By which the likeness must exceed that of chance."""


def found_trees(indices: pd.DataFrame) -> np.ndarray:
    """For each series, the number of its tree. Without evidence of cores, each series is one."""
    count, best = indices.shape[1], float(STANDARD_ERRORS)
    trees = np.arange(count)
    for pattern in TREE_IN_NAME:
        names = [_tree_name(pattern, str(name).casefold()) for name in indices.columns]
        candidate, distinct = pd.factorize(np.array(names, object))
        if count / MOST_CORES <= len(distinct) < count:
            likeness, pairs = _likeness(indices.to_numpy(), candidate)
            evidence = likeness * pairs**0.5
            if likeness > LEAST_LIKENESS and evidence > best:
                trees, best = candidate, evidence
    return trees


def _tree_name(pattern: str, name: str) -> str:
    match = re.fullmatch(pattern, name)
    return match[1] if match else name


def _likeness(values: np.ndarray, tree: np.ndarray) -> tuple[float, int]:
    """The correlation within trees of what each year's mean leaves, and its count of pairs.

    It is that of the changes from year to year, which hardly depend on the growth curves.
    """
    changes = np.diff(values, axis=0)
    year, series = np.nonzero(np.isfinite(changes))
    own = changes[year, series]
    sizes = np.sqrt(np.bincount(series, own * own) / np.bincount(series).clip(1))
    own /= np.where(sizes > 0, sizes, 1)[series]
    own -= (np.bincount(year, own) / np.bincount(year).clip(1))[year]
    group = pd.factorize(year * len(tree) + tree[series])[0]
    cores, sums, squares = (np.bincount(group, weights) for weights in (None, own, own * own))
    products, spread = (sums**2 - squares).sum(), ((cores - 1) * squares).sum()
    return float(products / (spread or np.inf)), int((cores * (cores - 1)).sum()) // 2
