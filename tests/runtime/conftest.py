import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run_scenario():
    """Run a function of scenarios.py in a new process, which must exit cleanly."""

    def run(name, *arguments, threads=2):
        result = subprocess.run(
            [sys.executable, Path(__file__).with_name("scenarios.py"), name, *arguments],
            env=os.environ | {"OPWEAVE_THREADS": str(threads)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (result.returncode, result.stdout) == (0, "passed\n"), result.stderr

    return run
