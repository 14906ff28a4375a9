import os
from pathlib import Path

import pytest


@pytest.fixture
def expect_text(request):
    """Compare text with this test's file in expected/. OPWEAVE_UPDATE_TEXT=1 writes the file."""

    def expect(name, **sections):
        text = "".join(f"# {title}\n{body}\n" for title, body in sections.items())
        path = Path(__file__).with_name("expected") / f"{name}.txt"
        if os.environ.get("OPWEAVE_UPDATE_TEXT"):
            path.write_text(text)
        assert text == path.read_text()

    return expect
