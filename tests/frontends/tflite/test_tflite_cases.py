"""Holds both back ends to LiteRT's reference kernels, as make_tflite_fixtures.py ran them."""

import zipfile

import numpy as np
import pytest
from formats.support import TFLITE, tflite_calls, tflite_file

import opweave as ow

with zipfile.ZipFile(TFLITE) as archive:
    CASES = [name.removesuffix(".npz") for name in archive.namelist() if name.endswith(".npz")]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("case", CASES)
def test_matches_the_reference_kernels(case, backend, tmp_path):
    model = ow.load(tflite_file(tmp_path, case), backend=backend)
    for inputs, outputs in tflite_calls(case):
        results = model(inputs)
        assert results.keys() == outputs.keys()
        for name, want in outputs.items():
            got = np.asarray(results[name])
            if want.dtype.kind == "S":
                assert got.tolist() == want.tolist()
            elif want.dtype.kind == "f" and "int" not in case:
                np.testing.assert_allclose(got, want, 1e-4, 1e-5, strict=True)
            elif want.dtype.kind == "f" and case.startswith("detection"):
                np.testing.assert_allclose(got, want, 0, 1e-6, strict=True)  # Boxes need `exp`.
            else:
                np.testing.assert_array_equal(got, want, strict=True)
