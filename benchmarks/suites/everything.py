"""Every public function on fields, and its command. A command's time includes starting Python."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import gpupca
from benchmarks.harness import Bench
from benchmarks.suites.shapes import SIZES, shapes
from gpupca.bench.timing import Row, Work

JOBS = {
    "info": (lambda j: gpupca.open_field(j.data), "info {data}"),
    "eof": (lambda j: gpupca.eof(j.data, 20), "eof {data} --modes 20 -o {out}"),
    "eof, 200 modes": (lambda j: gpupca.eof(j.data, 200), "eof {data} --modes 200 -o {out}"),
    "eof, 80% of the variance": (
        lambda j: gpupca.eof(j.data, 0.8),
        "eof {data} --modes 0.8 -o {out}",
    ),
    "eof, tall": (lambda j: gpupca.eof(j.tall, 20).pcs, "eof {tall} --modes 20 -o {out}"),
    "eof, all steps": (
        lambda j: gpupca.eof(gpupca.open_field(j.data).anomalies().detrend().standardize(), 20),
        "eof {data} --anomalies month --detrend --standardize --modes 20 -o {out}",
    ),
    "eof, gaps": (lambda j: gpupca.eof(j.cloudy, 10), "eof {cloudy} --modes 10 -o {out}"),
    "fill": (lambda j: gpupca.fill(j.cloudy, 10).filled, "fill {cloudy} --modes 10 -o {out}"),
    "svd": (lambda j: gpupca.svd(j.matrix, 20), None),
    "save": (lambda j: j.result.save(j.out), None),
    "load": (lambda j: gpupca.load(j.saved), None),
    "project": (lambda j: j.result.project(j.data), "project {saved} {data} -o {out}"),
    "reconstruct": (lambda j: j.result.reconstruct(), "reconstruct {saved} -o {out}"),
    "maps": (
        lambda j: (j.result.regression_maps(), j.result.correlation_maps()),
        "maps {saved} -o {out}",
    ),
    "retain": (lambda j: gpupca.retain(j.result, "rule-n"), "retain {saved}"),
    "rotate": (lambda j: gpupca.rotate(j.result, 10), "rotate {saved} --modes 10 -o {out}"),
    "bootstrap": (lambda j: gpupca.bootstrap(j.result, 5), "bootstrap {saved} --modes 5 -o {out}"),
    "congruence": (lambda j: gpupca.congruence(j.result, j.result), "congruence {saved} {saved}"),
    "pc_regression": (
        lambda j: gpupca.pc_regression(j.data, j.data, lead=1),
        "pc_regression {data} --target {data} --lead 1 -o {out}",
    ),
    "plot": (
        lambda j: gpupca.plot.save_sheet(j.result, f"{j.out}.png"),
        "plot {saved} -o {out}.png",
    ),
    "extended_eof": (
        lambda j: gpupca.extended_eof(j.data, 5),
        "extended_eof {data} --lags 5 -o {out}",
    ),
    "ssa": (lambda j: gpupca.ssa(j.data, 12), "ssa {data} --window 12 -o {out}"),
    "hilbert_eof": (lambda j: gpupca.hilbert_eof(j.data), "hilbert_eof {data} -o {out}"),
    "mca": (lambda j: gpupca.mca(j.data, j.other), "mca {data} {other} -o {out}"),
    "cca": (lambda j: gpupca.cca(j.data, j.other), "cca {data} {other} -o {out}"),
    "pop": (lambda j: gpupca.pop(j.data), "pop {data} -o {out}"),
    "ica": (lambda j: gpupca.ica(j.data), "ica {data} -o {out}"),
}


class Job:
    """The inputs of one size."""

    def __init__(self, folder: str, size: str) -> None:
        specs, place = shapes(size), Path(folder)
        self.spec = wide = specs["wide"][0]
        self.data, self.tall, self.other = (
            specs[name][0].path(place) for name in ("wide", "tall", "turbulent")
        )
        self.cloudy = replace(wide, texture="cloudy").path(place)
        self.saved = place / f"result-{size}.nc"
        if not self.saved.exists():
            gpupca.eof(self.data, 20).save(self.saved)
        self._scratch = tempfile.TemporaryDirectory(dir=place)
        self.out = Path(self._scratch.name, "out.nc")


def run(bench: Bench) -> None:
    for size in SIZES:
        for name, (_, words) in JOBS.items():
            if bench.wants(case := f"{size}-{name}"):
                Job(str(bench.folder), size)
                bench.measure(case, "Python", function, bench.folder, size, name, runs=2)
                if words:
                    bench.measure(case, "command", command, bench.folder, size, words, runs=2)
    for words in ("--help", "demo {out}.demo"):
        bench.measure(words.split()[0], "command", command, bench.folder, "small", words)


def function(folder: str, size: str, name: str) -> Work:
    job = Job(folder, size)
    job.result = gpupca.load(job.saved)
    if name == "svd":
        job.matrix = np.concatenate(list(job.spec.blocks(range(job.spec.times))))
        job.matrix = job.matrix.compress(~job.spec.land.reshape(-1), axis=1) - 288

    def work() -> Row:
        JOBS[name][0](job)
        return {}

    return work


def command(folder: str, size: str, words: str) -> Work:
    job = Job(folder, size)

    def work() -> Row:
        arguments = [word.format(**vars(job)) for word in words.split()]
        done = subprocess.run([sys.executable, "-m", "gpupca", *arguments], capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        return {"peak_MB": ""}

    return work
