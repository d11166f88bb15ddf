"""The libraries' own tests, run from their installed packages with our classes in place of theirs.

Each suite has a process of its own, since it changes global settings.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

OF_SKLEARN = "sklearn.decomposition.tests.test_"


@pytest.mark.parametrize(
    ("library", "modules", "least"),
    [
        (
            "sklearn",
            [OF_SKLEARN + name for name in ("pca", "incremental_pca", "truncated_svd")],
            350,
        ),
        ("eofs", ["eofs.tests"], 330),
    ],
)
def test_their_suite(library, modules, least, tmp_path):
    pytest.importorskip(library)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += ["-p", "tests.compat.their_suites", "--library", library, "--pyargs", *modules]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) >= least
