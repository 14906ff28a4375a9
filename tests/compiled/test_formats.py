"""Compiled models of every released format still run."""

import sys
from pathlib import Path

import numpy as np
import pytest

import opweave as ow

FIXTURES = Path(__file__).parents[1] / "fixtures"
# The others never end, or give other numbers each time.
SIGNATURES = ["serving_default", "centre", "classify", "count", "echo", "look_up", "pair", "total"]


def inputs_for(model):
    if model.instance.features:
        return {name: [1, 2] for name in model.instance.features}
    return {
        name: np.full([2 if n is None else n for n in spec.shape or ()], fill, spec.dtype)
        for name, spec in model.inputs.items()
        for fill in [b"a" if spec.dtype == object else 1]
    }


@pytest.mark.skipif(sys.platform != "linux", reason="The fixtures hold code for Linux.")
@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("signature", SIGNATURES)
def test_it_gives_what_its_source_gives(version, signature):
    path = FIXTURES / "stored" / f"compiled-{version}.opweave"
    model = ow.load_compiled(path, signature=signature, verify=True)
    source = ow.load(FIXTURES / "models" / "serving", signature=signature, backend="numpy")
    for _ in range(3):  # The second call may follow the first's state, the third takes a fast path.
        got, expected = model(inputs_for(source)), source(inputs_for(source))
        assert {k: v.tolist() for k, v in got.items()} == {
            k: v.tolist() for k, v in expected.items()
        }
