"""Fields like real ones, whose shapes, storage and counts of modes are drawn from a seed."""

import math
from collections.abc import Iterator

import numpy as np

from benchmarks.climates import CLIMATES
from benchmarks.commands import command
from benchmarks.fields import Spec
from benchmarks.harness import Bench
from benchmarks.tables import COMMAND
from benchmarks.tuning import measure_tuned
from gpupca.bench import peers

SEED, CASES = 2027, 12
GIGABYTES, TIMES, MODES = (0.8, 2.0), (400, 20_000), (3, 30)
"""The ranges of the draws, which are even in the logarithm."""


def cases(seed: int = SEED) -> Iterator[tuple[str, Spec, int]]:
    """Each climate in turn. Every second is compressed, as most archives are."""
    generator, climates = np.random.default_rng(seed), list(CLIMATES)
    for number in range(CASES):
        gigabytes, times, modes = (
            math.exp(generator.uniform(*np.log(bounds))) for bounds in (GIGABYTES, TIMES, MODES)
        )
        lats = round(math.sqrt(gigabytes * 1e9 / 4 / times / 2))
        turn, kind = divmod(number, len(climates))
        compressed = bool((turn + kind) % 2)
        spec = Spec(round(times), lats, 2 * lats, compressed, seed=number, like=climates[kind])
        storage = ", compressed" if compressed else ""
        name = f"{spec.like} {spec.times}x{lats}x{spec.lons}, {round(modes)} modes{storage}"
        yield name, spec, round(modes)


def run(bench: Bench) -> None:
    for case, spec, modes in cases():
        if not bench.wants(case):
            continue
        bench.cache_only(path := spec.path(bench.folder))
        task = bench.task(path)
        bench.measure(case, "gpupca", peers.ours, task, modes)
        words = ["eof", path, "--modes", modes, "-o", bench.folder / "modes.nc"]
        bench.measure(case, COMMAND, command, list(map(str, words)), runs=2)
        measure_tuned(bench, case, path, modes)
        bench.score(case, path, modes)
