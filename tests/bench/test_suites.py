"""The suites in benchmarks/, without timing anything."""

import inspect
import json
import pkgutil
import re
from importlib import import_module

import pytest

import gpupca
from benchmarks import jobs, report, suites, tables
from benchmarks.__main__ import save
from benchmarks.harness import Bench
from benchmarks.sections import SECTIONS
from benchmarks.suites.everything import parameters
from gpupca.cli import commands
from gpupca.field.field import FOR_USERS
from tests.test_docs import public_names

HEADING = {"suite": "engine", "version": "1.0", "machine": "2 cores"}


def test_the_page_of_timings_is_up_to_date():
    written = (report.DOCS / "timings.md").read_text(encoding="utf-8")
    is_current = written == report.page(report.saved_reports())
    assert is_current, "run python -m benchmarks.report"


def test_every_suite_loads_and_has_its_words():
    for module in pkgutil.iter_modules(suites.__path__):
        assert callable(import_module(f"benchmarks.suites.{module.name}").run)
        assert f"{module.name}-cpu" in SECTIONS


def test_everything_has_every_public_function_and_command():
    every = (jobs.JOBS | jobs.OF_NO_SIZE).values()
    assert not commands().keys() - {job.command.split()[0] for job in every if job.command}
    called = set(re.findall(r"\.(\w+)\(", inspect.getsource(jobs)))
    members = [gpupca, gpupca.plot, gpupca.rings]
    functions = {
        name
        for name in public_names()
        if any(inspect.isfunction(getattr(module, name, None)) for module in members)
    }
    assert not (functions | set(FOR_USERS)) - called - {"options", "then", "shape", "dtype"}
    inputs = jobs.Inputs("", "", "small")
    for job in every:
        needed = {*parameters(job), *re.findall(r"{(\w+)}", job.command or "")}
        assert needed <= set(dir(inputs))


def saved(path, only, heading, *rows):
    bench = Bench(path.parent, only=only)
    for case, name, seconds in rows:
        bench.add(case, name, seconds=seconds, _private=1)
    save(bench, heading, path)
    return [tuple(row.values()) for row in json.loads(path.read_text())["rows"]]


def test_only_updates_its_own_rows(tmp_path):
    path = tmp_path / "engine-cpu.json"
    saved(path, "", HEADING, ("a", "gpupca", 2), ("a", "peer", 8), ("b", "gpupca", 3))
    rows = saved(path, "a", HEADING, ("a", "gpupca", 1), ("a", "new", 5))
    assert rows == [
        ("a", "gpupca", 1, 1),
        ("a", "peer", 8, 8),
        ("a", "new", 5, 5),
        ("b", "gpupca", 3, 1),
    ]
    assert saved(path, "no such case", HEADING | {"version": "2.0"}) == rows
    assert saved(path, "", HEADING, ("b", "gpupca", 4)) == [("b", "gpupca", 4, 1)]


@pytest.mark.parametrize("other", [{"version": "2.0"}, {"machine": "64 cores"}])
def test_rows_of_two_machines_or_versions_are_never_mixed(other, tmp_path):
    path = tmp_path / "engine-cpu.json"
    saved(path, "", HEADING, ("a", "gpupca", 2), ("b", "gpupca", 3))
    assert saved(path, "a", HEADING | other, ("a", "gpupca", 1)) == [("a", "gpupca", 1, 1)]


def test_the_lead_is_over_the_fastest_peer_that_finished():
    rows = []
    for case, ours in (("a", 1.0), ("b", 2.0), ("c", 8.0)):
        times = {"gpupca": ours, "gpupca exact": 0.1, "slow": 9.0, "fast": 4.0}
        rows += [{"case": case, "contender": name, "seconds": times[name]} for name in times]
        rows.append({"case": case, "contender": "stuck", "note": "stopped: no result"})
    assert tables.leads(rows) == {"a": 4, "b": 2, "c": 0.5}
    assert re.search(r"best call +\| 2 +\| 0.5 +\| 4 +\| 3 ", tables.against_the_fastest(rows)[0])
