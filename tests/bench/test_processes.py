"""Each way in which a contender's process can end."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gpupca.bench.processes import Limits, measure
from tests.bench import contenders

AMPLE = Limits(60, threads=3)


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def all_ended(report):
    for pid in map(int, report.read_text().split()):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_the_row_is_of_the_best_call(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    row = measure(contenders.counting, ["a"], 3, AMPLE)
    assert (row["status"], row["calls"], row["threads"]) == ("ok", ["a", "a"], "3")
    assert row["seconds"] < row["first_run"] < row["whole_process"]
    # Not the peak of this process, which has loaded xarray.
    assert 1 < row["peak_MB"] < 60


@pytest.mark.parametrize(
    ("contender", "arguments", "status", "note"),
    [
        (contenders.missing, [], "not installed", "needs no_such_peer"),
        (contenders.failing, ["value"], "failed", "too much"),
        (contenders.failing, ["memory"], "out of memory", "too much"),
        (contenders.failing, ["crash"], "failed", "Aborted"),
        (contenders.growing, [], "out of memory", "needs over 100 MB"),
    ],
)
def test_a_contender_without_a_result(contender, arguments, status, note, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = measure(contender, arguments, 2, Limits(60, memory=100_000_000))
    assert row == {"status": status, "note": note}


def test_a_module_in_the_working_folder_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(path).absolute()) for path in sys.path])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").write_text("raise SystemExit(3)")
    assert measure(contenders.missing, [], 1, AMPLE)["status"] == "not installed"


def test_the_time_limit_keeps_the_calls_that_finished():
    assert measure(contenders.slow_the_second_time, [], 2, Limits(2))["status"] == "ok"


def test_the_time_limit_ends_all_that_a_contender_started(tmp_path):
    report = tmp_path / "pids"
    waiting = lambda process: soon(report.exists)  # noqa: E731
    row = measure(contenders.hanging_with_a_child, [report], 1, Limits(0.5), waiting)
    assert row == {"status": "stopped", "note": "no result after 0.5 s"}
    assert soon(lambda: all_ended(report))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_survives_the_caller(number, tmp_path):
    report = tmp_path / "pids"
    script = (
        "import signal, sys; from gpupca.bench.processes import Limits, measure;"
        "from tests.bench import contenders;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "measure(contenders.hanging_with_a_child, sys.argv[1:], 1, Limits(60))"
    )
    words, root = [sys.executable, "-c", script, report], Path(__file__).parents[2]
    with subprocess.Popen(words, cwd=root, stderr=subprocess.DEVNULL) as caller:
        assert soon(report.exists)
        assert not all_ended(report)
        caller.send_signal(number)
    assert soon(lambda: all_ended(report))
