"""Every public function and command, at three sizes. A command's time includes starting Python."""

import inspect
import re
import shlex
import tempfile

from benchmarks.commands import command
from benchmarks.harness import Bench
from benchmarks.jobs import JOBS, OF_NO_SIZE, Inputs, Job
from benchmarks.suites.shapes import SIZES
from gpupca.bench.timing import Row, Work

MOST_CALLS = 2
"""There are some 400 rows, and a third call seldom beats the second."""
IN_MEMORY = ("matrix", "array")
"""Inputs as large as the field, which only the contender's own process should hold."""


def run(bench: Bench) -> None:
    for size in SIZES:
        _run_jobs(bench, size, {f"{size}-{name}": name for name in JOBS})
    _run_jobs(bench, "small", {name: name for name in OF_NO_SIZE})


def _run_jobs(bench: Bench, size: str, cases: dict[str, str]) -> None:
    calls = min(MOST_CALLS, bench.repeats)
    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
        for case, name in cases.items():
            if not bench.wants(case):
                continue
            job, place = (JOBS | OF_NO_SIZE)[name], (bench.folder, scratch, size)
            # The files are made here, so that they count in no contender's time or memory.
            words = command_line(job, inputs := Inputs(*place))
            for needed in set(parameters(job)) - set(IN_MEMORY):
                getattr(inputs, needed)
            if job.function:
                bench.measure(case, "Python", function, *place, name, runs=calls)
            if words:
                bench.measure(case, "command", command, words, runs=calls)


def parameters(job: Job) -> list[str]:
    return list(inspect.signature(job.function).parameters) if job.function else []


def command_line(job: Job, inputs: Inputs) -> list[str]:
    def named(match: re.Match[str]) -> str:
        return str(getattr(inputs, match[1]))

    return [re.sub(r"{(\w+)}", named, word) for word in shlex.split(job.command or "")]


def function(folder: str, scratch: str, size: str, name: str) -> Work:
    job, inputs = (JOBS | OF_NO_SIZE)[name], Inputs(folder, scratch, size)
    arguments = [getattr(inputs, needed) for needed in parameters(job)]

    def work() -> Row:
        job.function(*arguments)
        return {}

    return work
