"""Run the ```python blocks of each page in order. A block fenced as ```py is only shown."""

import re
import shutil
import sys
import textwrap
import types
from pathlib import Path
from unittest import mock

import pytest

import opweave.frontends.tensorflow.lowerings  # noqa: F401
from opweave.frontends.graph.registry import REGISTRY

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
# The last release's examples must run unchanged. Those that the docs still have run there.
CURRENT = {block for page in PAGES for block in BLOCK.findall(page.read_text("utf-8"))}
RELEASED = [
    page
    for page in sorted((ROOT / "tests" / "fixtures" / "released").glob("*.md"))
    if not CURRENT.issuperset(BLOCK.findall(page.read_text("utf-8")))
]


@pytest.mark.parametrize(
    "page", PAGES + RELEASED, ids=lambda page: "released-" * (page in RELEASED) + page.name
)
@mock.patch.dict(REGISTRY)  # A page may register ops.
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, module = page.read_text("utf-8"), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in BLOCK.finditer(text):
        # The blank lines make a traceback point at the line of the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        exec(compile(source, str(page), "exec"), vars(module))
