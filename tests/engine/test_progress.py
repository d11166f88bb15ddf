"""What a batch log gets, on a clock that only the tests move."""

import re

import numpy as np
import pytest

import gpupca
from gpupca.engine import progress
from gpupca.settings import Settings
from tests.helpers import climate

FIELD = climate(48, 6, 8)
GAPPY = FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.1)


@pytest.fixture
def clock(monkeypatch):
    now = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


def test_each_short_job_gets_one_line(clock, capsys):
    for job in (lambda: gpupca.eof(GAPPY, 2), lambda: gpupca.mca(FIELD, FIELD, 2)):
        with gpupca.options(progress=True):
            assert job().run.passes > 3
        assert capsys.readouterr().err.count("\n") == 1


def test_a_resumed_job_says_so_once(clock, capsys, tmp_path):
    with gpupca.options(checkpoint=tmp_path):
        gpupca.eof(FIELD, 2)
        with gpupca.options(progress=True):
            assert gpupca.eof(FIELD, 2).run.counts["resumed_passes"] > 1
    assert capsys.readouterr().err == "gpupca: pass 1 is in the checkpoint, so the job resumes\n"


@pytest.mark.parametrize("passes", [3, 1080])
def test_a_job_of_three_hours_shows_how_far_it_is(passes, clock, capsys):
    settings, seconds = Settings(progress=True), 3 * 3600 // passes
    for number in range(1, passes + 1):
        with progress.reporting(settings, f"pass {number}", "on cpu", seconds) as tick:
            for _ in range(seconds):
                clock[0] += 1
                tick(1)
    first, *lines = capsys.readouterr().err.splitlines()
    assert first == "gpupca: starting pass 1 (on cpu)" and len(lines) < 40
    times = [0]
    for line in lines:
        pattern = r"gpupca: pass (\d+) is (\d+)% done after (\d):(\d\d):(\d\d)"
        number, percent, *elapsed = map(int, re.fullmatch(pattern, line).groups())
        times.append(np.dot(elapsed, [3600, 60, 1]))
        assert number - 1 + percent / 100 == pytest.approx(times[-1] / seconds, abs=0.01)
    assert np.diff([*times, clock[0]]).max() <= 600
