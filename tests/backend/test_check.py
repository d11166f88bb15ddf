"""`gpupca check` passes on a sound device, and fails on one that computes wrongly."""

import json
import tempfile

import pytest

from gpupca import backend
from gpupca.cli import check, check_cases
from tests import cuda_rules

pytestmark = pytest.mark.usefixtures("small")


@pytest.fixture
def small(monkeypatch):
    shapes = {"wide": (120, 1200), "tall": (1200, 120), "streamed": (120, 3000)}
    monkeypatch.setattr(check_cases, "SHAPES", shapes)
    monkeypatch.setattr(check, "PRODUCT_SIZE", {"cpu": 256, "cuda": 256})


def test_every_solver_passes_and_nothing_is_left(device, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    status, out, err = cli("check", "--device", device, "--json")
    report = json.loads(out)
    assert (status, err, report["passed"]) == (0, "", True), report["checks"]
    assert report["device"].startswith(device)
    assert ("cupy" in report["versions"]) == ("to_GPU_GB/s" in report["rates"]) == (device != "cpu")
    assert "float32_GFLOP/s" in report["rates"] and "numpy" in report["versions"]
    solvers = {found["name"].partition(",")[0] for found in report["checks"]}
    assert solvers == {"exact", "randomized", "als"}
    assert all(found["error"] <= found["tolerance"] for found in report["checks"])
    assert not list(tmp_path.glob("gpupca-check-*"))


def test_a_card_that_always_rounds_to_tf32_fails(machine, cli, monkeypatch):
    monkeypatch.setattr(cuda_rules, "get_compute_type", lambda _: cuda_rules.TF32_COMPUTE_TYPE)
    monkeypatch.setattr(check_cases, "CASES", check_cases.CASES[:2])
    status, out, err = cli("check")
    assert status == 1 and "1 of 2 checks failed on cuda:0" in err
    assert "FAILED  exact, float32, wide" in out and "ok      exact, float64, tall" in out


def test_a_crash_is_reported_and_the_other_cases_run(machine, cupy, cli, monkeypatch):
    monkeypatch.setattr(cupy, "RawModule", None)
    monkeypatch.setattr(check_cases, "CASES", check_cases.CASES[:2])
    status, out, _ = cli("check", "--json")
    report = json.loads(out)
    assert status == 1 and not report["passed"]
    assert [found["problem"][:9] for found in report["checks"]] == ["TypeError"] * 2


def test_it_says_why_there_is_no_gpu(cli, monkeypatch):
    monkeypatch.setattr(backend, "_cuda_problem", lambda: "no NVIDIA driver was found")
    monkeypatch.setattr(check_cases, "CASES", check_cases.CASES[:1])
    status, out, _ = cli("check", "--device", "auto")
    assert status == 0 and "no NVIDIA driver" in out and "passed on cpu" in out
    status, out, err = cli("check", "--device", "cuda")
    assert (status, out) == (1, "") and "no NVIDIA driver" in err
