"""Where the time goes, on a clock that only the tests move."""

import json

import numpy as np
import pytest

import gpupca
from gpupca.engine import phases
from gpupca.engine.panels.load import Loader
from gpupca.engine.panels.prepare import Preparer
from gpupca.results.eof import EofResult
from gpupca.solvers import auto
from tests.helpers import climate, write_netcdf
from tests.test_saved import FOLDER, GAPPY, MAKERS

FIELD = climate(48, 12, 16)


@pytest.fixture
def taking(monkeypatch):
    """`taking(owner, name)` makes a function take a second, and returns the list of its calls."""
    everyones = []
    monkeypatch.setattr(phases, "perf_counter", lambda: float(len(everyones)))

    def slowed(owner, name):
        original, calls = getattr(owner, name), []

        def slow(*args, **kwargs):
            calls.append(name)
            everyones.append(name)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, slow)
        return calls

    return slowed


def test_each_second_goes_to_its_phase(taking, split, device):
    work = {
        "reading": taking(Loader, "_read"),
        "preparing": taking(Preparer, "prepare"),
        "finishing": taking(EofResult, "__post_init__"),
    }
    with gpupca.options(threads=1):
        run = gpupca.eof(gpupca.open_field(FIELD).anomalies(), 3).run
    assert all(work.values())
    assert run.seconds == pytest.approx(sum(map(len, work.values())))
    if device == "cpu":
        # A GPU has several lanes, which see each other move this clock.
        expected = {name: len(calls) for name, calls in work.items()}
        assert run.phases == pytest.approx(expected | {"solving": 0})


def test_threads_that_overlap_share_the_wall_time(monkeypatch):
    monkeypatch.setattr(phases, "perf_counter", iter([0.0, 1.0, 9.0, 11.0]).__next__)
    with phases.stopwatch() as watch:
        phases.begin(phases.SOLVING)
        phases.begin(phases.SOLVING, np.array([18.0, 6.0, 0.0, 0.0]))
        assert watch.lap().tolist() == [1 + 6, 2, 2, 0]


@pytest.mark.parametrize("name", [*MAKERS, "fill"])
def test_every_analysis_counts_all_of_its_time(name, taking):
    reads = taking(Loader, "_read")
    with gpupca.options(threads=1):
        run = MAKERS.get(name, lambda: gpupca.fill(GAPPY, 2))().run
    assert tuple(run.phases) == phases.NAMES
    assert run.seconds == sum(run.phases.values()) == run.phases["reading"] == len(reads)


def test_a_rotation_adds_to_the_time_of_its_fit(taking):
    from gpupca.analysis.interpretation import rotation

    taking(rotation, "rotation_matrix")
    taking(auto, "solve")
    fit = gpupca.eof(FIELD, 3)
    rotated = gpupca.rotate(fit)
    assert (fit.run.seconds, rotated.run.seconds) == (1, 2)
    assert rotated.run.phases["solving"] == fit.run.phases["solving"] + 1


def test_a_fit_within_a_result_has_its_phases_too(taking):
    reads = taking(Loader, "_read")
    with gpupca.options(threads=1):
        assert gpupca.fill(GAPPY, 2).result.run.phases["reading"] == len(reads)


def test_phases_are_printed_and_saved(cli, tmp_path):
    path, out = write_netcdf(tmp_path / "sst.nc", FIELD), tmp_path / "eof.nc"
    printed = json.loads(cli("eof", path, "-o", out, "--json")[1])["phases"]
    assert tuple(printed) == phases.NAMES
    assert gpupca.load(out).run.phases == pytest.approx(printed, abs=1e-3)


def test_an_older_result_has_none():
    fit = gpupca.load(FOLDER / "eof.nc")
    assert fit.run.phases == gpupca.rotate(fit).run.phases == {}
