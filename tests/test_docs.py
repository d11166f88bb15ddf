"""Every snippet and command in the manual runs, and every link leads somewhere.

`python -m tests.test_docs` draws the tutorial's figures anew.
"""

import re
import runpy
import shlex
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import pytest
from PIL import Image

import gpupca
from gpupca import registry
from gpupca.cli import commands, main

ROOT = Path(__file__).parents[1]
TUTORIAL = "docs/tutorial.md"
DEMO_FILES = {}
# The backend's and the relatives' pages are run beside those packages' own tests.
TOPICS = ("recipes", "gaps", "hpc", "weights", "interpretation", "figures", "moving", "tree-rings")
# The page on indices is run in test_recipes.py, and the one on dates in sources/.
TOPICS += ("clusters", "projection", "index", "conventions", "format", "api")
TOPICS += ("beyond-memory", "gpu")
PAGES = ["README.md", "docs/input.md", "docs/steps.md", *(f"docs/{topic}.md" for topic in TOPICS)]


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page in ("docs/hpc.md", "docs/beyond-memory.md"):
        # Its budgets are for a fresh process on a CPU, and this one has run other tests.
        monkeypatch.setattr(gpupca.settings, "_byte_count", lambda memory: 1 << 40)
    run_page(page, cli, {})


def write_demo(cli):
    """Each page starts from the demo's files, which are made once."""
    if not DEMO_FILES:
        assert cli("demo", ".")[0] == 0
        DEMO_FILES.update({path: path.read_bytes() for path in Path().glob("demo_*")})
    for path, content in DEMO_FILES.items():
        path.write_bytes(content)


def run_page(page, cli, names):
    write_demo(cli)
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.S)
    assert blocks
    for language, text in blocks:
        if language == "python":
            exec(text, names)
            continue
        for line in re.findall(r"^gpupca (?!demo \.$)(.*)$", text, re.M):
            status, _, err = cli(*shlex.split(line, comments=True))
            assert status == 0, (line, err)


def test_the_tutorial_prints_and_draws_what_it_shows(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, text = [], (ROOT / TUTORIAL).read_text()
    run_page(TUTORIAL, cli, {"print": lambda value: printed.append(str(value))})
    assert printed == re.findall(r"```text\n(.*?)\n```", text, re.S)
    shown = re.findall(r"\]\(tutorial/(.*)\)", text)
    assert shown and all(Path(name).exists() for name in shown)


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
            assert heading in [anchor(title) for title in titles]


def anchor(title):
    """As GitHub and MkDocs make it."""
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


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
    code = re.findall(r"`([^`\n]+)`", (ROOT / "docs/api.md").read_text())
    assert not public_names() - set(re.findall(r"\w+", " ".join(code)))
    assert not commands().keys() - set(code)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        run_page(TUTORIAL, lambda *words: (main(words), "", ""), {})
        for name in re.findall(r"\]\(tutorial/(.*)\)", (ROOT / TUTORIAL).read_text()):
            # A palette takes a third of the bytes.
            Image.open(name).convert("RGB").quantize().save(ROOT / "docs/tutorial" / name)
