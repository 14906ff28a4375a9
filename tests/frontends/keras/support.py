import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np

ARCHIVE = Path(__file__).parents[2] / "fixtures" / "keras.zip"
with zipfile.ZipFile(ARCHIVE) as _archive:
    CASES = sorted({name.partition("/")[0] for name in _archive.namelist()})


def model_file(cases, name):
    return cases / name / f"model{Path(name).suffix}"


def recorded(cases, name):
    """Return the inputs, and the outputs that Keras gave."""
    with np.load(cases / name / "io.npz") as arrays:
        groups = [
            [arrays[f"{role}/{n}"] for n in range(sum(key.startswith(role) for key in arrays))]
            for role in ("in", "out")
        ]
    return [[x.astype(object) if x.dtype.kind == "S" else x for x in group] for group in groups]


def assert_matches_keras(model, cases, name, tolerance=2e-5):
    inputs, expected = recorded(cases, name)
    results = model(dict(zip(model.inputs, inputs, strict=True)))
    for port, want in zip(model.outputs, expected, strict=True):
        got = np.asarray(results[port])
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=port, strict=True)
        else:
            np.testing.assert_array_equal(got, want, err_msg=port, strict=True)


def edited(source, folder, change):
    """Return a copy of an .h5 file after `change(file, layers)`, with the layers' JSON by name."""
    path = Path(shutil.copy(source, folder / "edited.h5"))
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(file, {layer["name"]: layer for layer in config["config"]["layers"]})
        file.attrs["model_config"] = json.dumps(config)
    return path
