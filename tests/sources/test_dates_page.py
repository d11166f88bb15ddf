"""The manual's page on dates runs."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/dates.md"


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for text in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S):
        exec(text, names)
    assert names["winters"].shape == (5, 50)
