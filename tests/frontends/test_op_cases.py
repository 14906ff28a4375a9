"""Holds both back ends to TensorFlow's answers, from scripts/fixtures/make_op_cases.py."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave import dtypes

# Bytes in a real component -> relative and absolute tolerance, the latter scaled by the results.
TOLERANCES = {2: (1e-2, 1e-2), 4: (1e-4, 1e-5), 8: (1e-10, 1e-11)}


def read_cases():
    for path in sorted((Path(__file__).parents[1] / "fixtures" / "ops").glob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            for name, case in json.loads(archive.read("cases.json")).items():
                yield pytest.param(case, id=f"{path.stem}.{name}")


def decode(group):
    def array(dtype, shape, data):
        if dtype == "object":
            return np.array([bytes.fromhex(item) for item in data], object).reshape(shape)
        return np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)

    return {name: array(**stored) for name, stored in group.items()}


def assert_matches(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if dtypes.kind(want.dtype) not in "fc":
        assert got.tolist() == want.tolist()
        return
    rtol, atol = TOLERANCES[dtypes.real_part(want.dtype).itemsize]
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    got, want = got.astype(wide), want.astype(wide)
    typical = np.median(np.abs(want[np.isfinite(want)])) if np.isfinite(want).any() else 0
    np.testing.assert_allclose(got, want, rtol, atol * max(typical, 1))


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("case", list(read_cases()))
def test_matches_tensorflow(case, backend, tmp_path):
    good, bad, want = (decode(case[group]) for group in ("good", "bad", "want"))
    path = tmp_path / "graph.pb"
    path.write_bytes(bytes.fromhex(case["graph"]))
    model = ow.load(path, inputs=list(good), outputs=list(want), backend=backend)
    for name, value in bad.items():
        with pytest.raises(ow.OpweaveError) as caught:
            model(good | {name: value})
        assert not isinstance(caught.value, ow.UnsupportedError)
        assert caught.value.node
    results = model(good)
    for name, value in want.items():
        assert_matches(np.asarray(results[name]), value)
