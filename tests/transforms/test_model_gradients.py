"""Holds loaded graphs' gradients to TensorFlow's, from scripts/fixtures/make_gradient_cases.py."""

from pathlib import Path

import numpy as np
import pytest

import opweave as ow

RECORDED = dict(np.load(Path(__file__).parents[1] / "fixtures" / "gradients.npz"))
WAYS = {
    "eager": lambda gradient: gradient,
    "numpy": ow.function(backend="numpy"),
    "native": ow.function,
    "mapped": lambda gradient: lambda x: ow.vmap(gradient)(np.stack([x + 1, x]))[1],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", sorted({key.split(".")[0] for key in RECORDED}))
def test_matches_tensorflow(name, way, tmp_path):
    kinds = "graph", "x", "cotangent", "gradient"
    graph, x, cotangent, want = (RECORDED[f"{name}.{kind}"] for kind in kinds)
    (tmp_path / "graph.pb").write_bytes(graph.tobytes())
    model = ow.load(tmp_path / "graph.pb", inputs=["x:0"], outputs=["y:0"])
    gradient = ow.grad(lambda x: ow.sum(model({"x:0": x})["y:0"] * cotangent))
    np.testing.assert_allclose(WAYS[way](gradient)(x), want, 1e-4, 1e-5, equal_nan=False)
