"""What each kind of job costs: its solver, its passes and its reads, and how it is cut."""

import json

import numpy as np
import pytest

import gpupca
from gpupca.backend import CPU
from gpupca.engine.planning.capacity import Capacity
from tests.helpers import climate, write_netcdf

WIDE, TALL = climate(96, 30, 40), climate(900, 6, 10)


def with_gaps(field):
    return field.where(np.random.default_rng(0).random(field.shape) > 0.2)


def recipe(field):
    return field.anomalies().detrend().standardize()


JOBS = {
    "exact": lambda field: gpupca.eof(field, 3, solver="exact"),
    "randomized": lambda field: gpupca.eof(field, 3, solver="randomized"),
    "uncentred": lambda field: gpupca.eof(field, 3, center=False, solver="exact"),
    "steps": lambda field: gpupca.eof(recipe(field), 3, solver="exact"),
    "season": lambda field: gpupca.eof(field.anomalies().season("DJF"), 3, solver="exact"),
    "two variables": lambda field: gpupca.eof([field, field], 3, solver="exact"),
    "extended_eof": lambda field: gpupca.extended_eof(field, 3, modes=2),
    "hilbert_eof": lambda field: gpupca.hilbert_eof(field, 2),
    "ssa": lambda field: gpupca.ssa(field, 4, 2),
    "mca": lambda field: gpupca.mca(field, field, 2),
}
COSTS = {
    "exact": [("exact", 2, 1), ("exact", 3, 1)],
    "randomized": [("randomized", 3, 1), ("randomized", 4, 1)],
    "uncentred": [("exact", 2, 1), ("exact", 2, 1)],
    "steps": [("exact", 2, 1), ("exact", 4, 1)],
    "season": [("exact", 2, 1), ("exact", 3, 2)],
    "two variables": [("exact", 3, 1), ("exact", 4, 1)],
    "extended_eof": [("exact", 3, 1), ("randomized", 11, 1)],
    "hilbert_eof": [("randomized", 4, 1), ("randomized", 10, 1)],
    "ssa": [("exact", 2, 1), ("randomized", 10, 1)],
    "mca": [("exact", 8, 1), ("randomized", 11, 1)],
}
"""For the wide field and the tall one."""


def cost(result):
    return result.run.solver, result.run.passes, round(result.run.reads)


@pytest.fixture(autouse=True)
def on_the_cpu(small_panels):
    with gpupca.options(device="cpu"):
        yield


@pytest.mark.parametrize("job", JOBS)
def test_complete_fields(job):
    assert [cost(JOBS[job](gpupca.open_field(field))) for field in (WIDE, TALL)] == COSTS[job]


@pytest.mark.parametrize(
    ("field", "steps", "passes", "reads"),
    [(WIDE, False, 12, 1), (WIDE, True, 13, 2), (TALL, False, 13, 1), (TALL, True, 17, 2)],
)
def test_fields_with_gaps(field, steps, passes, reads):
    field = gpupca.open_field(with_gaps(field))
    assert cost(gpupca.eof(recipe(field) if steps else field, 2)) == ("als", passes, reads)


@pytest.mark.parametrize(
    ("chunks", "memory", "plan"),
    [
        ((1, 40, 60), "1GB", ("19 of 128 cells", 3, 6, 1)),
        ((1, 40, 60), "2.5MB", ("200 of 2 samples", 3, 8, 1.98)),
        ((400, 2, 6), "2.5MB", ("40 of 60 cells", 3, 7, 1.98)),
        ((30, 7, 9), "2.5MB", ("39 of 63 cells", 3, 7, 1.92)),
    ],
)
def test_the_plan_follows_the_chunks_and_the_budget(chunks, memory, plan, cli, tmp_path):
    path = write_netcdf(tmp_path / "x.nc", climate(400, 40, 60), chunksizes=chunks, zlib=True)
    words = ["--modes", 4, "--memory", memory, "--threads", 3, "--device", "cpu", "--json"]
    shown = json.loads(cli("info", path, *words)[1])
    assert tuple(shown[name] for name in ("panels", "threads", "passes", "reads")) == plan


@pytest.mark.parametrize(
    ("threads", "gigabytes", "growth"), [(2, 100, 1), (16, 100, 2), (128, 100, 8), (128, 1, 1)]
)
def test_a_large_node_takes_larger_panels_while_each_thread_has_some(threads, gigabytes, growth):
    usual = Capacity.here(CPU, None, threads)
    grown = usual.with_pieces_for(gigabytes * 10**9)
    assert grown.panel_bytes == growth * usual.panel_bytes
    assert grown.box_bytes == growth * usual.box_bytes
