"""Every snippet and command in the manual runs, and every link leads somewhere."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

import gpupca
from gpupca import registry
from gpupca.cli import commands

ROOT = Path(__file__).parents[1]
# The backend's and the relatives' pages are run beside those packages' own tests.
TOPICS = ("recipes", "gaps", "hpc", "weights", "interpretation", "figures", "moving", "tree-rings")
TOPICS += ("clusters", "projection", "index")  # The page on indices is run in test_recipes.py.
PAGES = ["README.md", "docs/input.md", "docs/steps.md", *(f"docs/{topic}.md" for topic in TOPICS)]


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == "docs/hpc.md":
        # Its budgets are for a fresh process on a CPU, and this one has run other tests.
        monkeypatch.setattr(gpupca.settings, "_byte_count", lambda memory: 1 << 40)
    run_page(page, cli, {})


def run_page(page, cli, names):
    assert cli("demo", ".")[0] == 0
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.S)
    assert blocks
    for language, text in blocks:
        if language == "python":
            exec(text, names)
        for line in re.findall(r"^gpupca (.*)$", text, re.M) if language == "sh" else ():
            status, _, err = cli(*shlex.split(line, comments=True))
            assert status == 0, (line, err)


def test_the_worked_examples_of_contributing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "worked", module := ModuleType("worked"))
    # So that the page's registry line is gone afterwards.
    monkeypatch.setitem(registry.ANALYSES, "maf", None)
    del registry.ANALYSES["maf"]
    run_page("CONTRIBUTING.md", cli, vars(module))


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_links(page):
    for target, heading in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)$", path.read_text(), re.M)
            assert heading in [title.lower().replace(" ", "-") for title in titles]


def public_names():
    # The package also holds submodules and what it imports for itself.
    names = {name for name in dir(gpupca) if name[0] != "_" and callable(getattr(gpupca, name))}
    names = {name for name in names if getattr(gpupca, name).__module__.startswith("gpupca")}
    return names | {*gpupca.plot.__all__, *gpupca.rings.__all__}


def test_the_reference_has_every_public_name():
    pages = runpy.run_path(str(ROOT / "docs/site/hooks.py"))["reference"]()
    listed = {name: member for _, members in pages.values() for name, member in members.items()}
    assert not public_names() - {name.rpartition(".")[2] for name in listed}
    assert not [name for name, member in listed.items() if not member.__doc__]


def test_the_api_page_has_every_public_name_and_command():
    code = re.findall(r"`([^`]+)`", (ROOT / "docs/api.md").read_text())
    assert not public_names() - set(re.findall(r"\w+", " ".join(code)))
    assert not commands().keys() - set(code)
