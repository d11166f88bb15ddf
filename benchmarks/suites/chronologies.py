"""Tree rings: what the default method keeps of a known climate, and how it behaves on real sites.

The real sites are those of rings/bank.tar.xz in the folder GPUPCA_REAL_DATA, if that is set.
"""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Bench
from gpupca import rings
from gpupca.rings.comparison import low_pass

STANDS = 60
STUDY = [
    *((shape, "staggered") for shape in ("exponential", "hump", "linear", "rising")),
    *((shape, design) for design in ("living", "pithless") for shape in ("exponential", "hump")),
    *(("exponential", d) for d in ("mixed-shapes", "disturbed", "sparse", "biased", "even-aged")),
]
SPLITS = 3
FEWEST_TREES = 8
SHORTEST_OVERLAP = 50


def run(bench: Bench) -> None:
    for shape, design in STUDY:
        if bench.wants(case := f"stands:{design}:{shape}"):
            _stands(bench, case, shape, design)
    archive = Path(os.environ.get("GPUPCA_REAL_DATA", bench.folder), "rings", "bank.tar.xz")
    if archive.exists() and bench.wants("sites"):
        _sites(bench, list(_read_all(archive, bench.folder)))


def _stands(bench: Bench, case: str, shape: str, design: str) -> None:
    """Medians over the stands, but the band's coverage is over all their years."""
    stands = [rings.synthetic_stand(seed, shape, design) for seed in range(STANDS)]
    methods = rings.METHODS if (shape, design) == STUDY[0] else ("pca", "rcs")
    skills = {
        method: pd.DataFrame(s.skill(rings.detrend(s.widths, method).chronology) for s in stands)
        for method in methods
    }
    for method, skill in skills.items():
        row = skill.median().to_dict() | {"coverage": skill["coverage"].mean()}
        if method != "rcs":
            row["beats_rcs"] = int((skill["low_error"] < skills["rcs"]["low_error"]).sum())
        bench.add(case, method, **row)


def _read_all(archive: Path, folder: Path) -> Iterator[pd.DataFrame]:
    path = folder / "site.rwl"
    with tarfile.open(archive) as bank:
        for member in bank:
            if stream := bank.extractfile(member):
                path.write_bytes(stream.read())
                yield rings.read(path)


def _sites(bench: Bench, sites: list[pd.DataFrame]) -> None:
    deep = [site for site in sites if (site.count(axis=1) >= 5).sum() >= 20]
    random = np.random.default_rng(1)
    halves = [pair for site in sites for pair in _halves(site, random)]
    for method in ("pca", "rcs"):
        changes = np.abs(np.log([_rise(site, method) for site in deep]))
        agreement = pd.DataFrame(filter(None, (_agreement(pair, method) for pair in halves)))
        bench.add(
            "sites",
            method,
            sites=len(deep),
            doubles_or_halves=int((changes > np.log(2)).sum()),
            changes_by_half=int((changes > np.log(1.5)).sum()),
            splits=len(agreement),
            low_correlation=agreement["correlation"].median(),
            low_error=agreement["difference"].median(),
            coverage=agreement["within_bands"].mean(),
        )


def _rise(widths: pd.DataFrame, method: str) -> float:
    """The last quarter of the chronology over its first, where five series or more hold it."""
    index = rings.detrend(widths, method).chronology.query("depth >= 5")["index"]
    quarter = len(index) // 4
    return index.iloc[-quarter:].mean() / index.iloc[:quarter].mean()


def _tree(name: str) -> str:
    """Most names end in a letter or digit for the core."""
    return name[:-1]


def _halves(site: pd.DataFrame, random: np.random.Generator) -> Iterator[list[pd.DataFrame]]:
    trees = site.columns.map(_tree)
    if trees.nunique() < FEWEST_TREES:
        return
    for _ in range(SPLITS):
        chosen = trees.isin(random.permutation(trees.unique())[: trees.nunique() // 2])
        yield [site.loc[:, chosen], site.loc[:, ~chosen]]


def _agreement(halves: list[pd.DataFrame], method: str) -> dict[str, float] | None:
    """Under a 100-year spline, where each half has three series; and yearly, against the bands."""
    a, b = (rings.detrend(half, method).chronology_with(trees=_tree) for half in halves)
    shared = (a["depth"] >= 3) & (b["depth"] >= 3)
    if shared.sum() < SHORTEST_OVERLAP:
        return None
    a, b = (half[shared] / half["index"][shared].mean() for half in (a, b))
    low_a, low_b = low_pass(a["index"]), low_pass(b["index"])
    reach = np.hypot(a["upper"] - a["index"], b["upper"] - b["index"])
    return {
        "correlation": low_a.corr(low_b),
        "difference": (low_a - low_b).std(),
        "within_bands": ((a["index"] - b["index"]).abs() <= reach).mean(),
    }
