"""docs/api.txt is the promise to users, so no change to the public API may pass it by."""

import difflib
import re
import runpy
from pathlib import Path

import pytest

import opweave as ow

SCRIPT = Path(__file__).parent.parent / "scripts" / "make_api_listing.py"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def lines(script):
    return script["page"]().splitlines()


def test_the_listing_matches_the_code(script, lines):
    listed = script["PAGE"].read_text().splitlines()
    changes = "\n".join(
        difflib.unified_diff(listed, lines, "docs/api.txt", "code", n=0, lineterm="")
    )
    assert not changes, (
        f"The public API has changed:\n{changes}\n"
        "A line that goes or changes may break users. If that is meant, or lines are only added, "
        "run python scripts/make_api_listing.py."
    )


def test_every_released_line_still_holds(script, lines):
    assert set(script["RELEASED"].read_text().splitlines()) - set(lines) == set()


@pytest.mark.parametrize(
    ("line", "holds"),
    [
        ("ow.f(x: int, /, y=1, *, z=2, w=3) -> int", True),
        ("ow.f(x, /, y=1, *, z=2, w)", False),
        ("ow.f(x, /, w=0, y=1, *, z=2)", False),
        ("ow.f(x, /, y=0, *, z=2)", False),
        ("ow.f(x, /, y=1)", False),
    ],
)
def test_a_released_line_is_kept_only_if_its_calls_still_work(script, line, holds):
    assert script["extends"](line, "ow.f(x, /, y=1, *, z=2)") == holds


def test_the_stub_matches_the_code(script):
    assert script["STUB"].read_text() == script["stub"](), "Run python scripts/make_api_listing.py."


def test_every_exported_name_is_listed(lines):
    listed = {re.match(r"(class |module )?([\w.]*)", line)[2] for line in lines}
    modules = {"ow": ow, "ow.nn": ow.nn, "ow.random": ow.random, "ow.train": ow.train}
    exported = {f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__}
    assert exported - listed == set()
