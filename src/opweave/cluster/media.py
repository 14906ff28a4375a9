"""The row of results for one photo or sound."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from opweave.media.inputs import Preparation
from opweave.media.labels import Labels
from opweave.media.scoring import call_on_file
from opweave.models.model import Model
from opweave.sql.engine import Rows
from opweave.sql.writers import tables


def score(model: Model, path: Path, how: Preparation, labels: Labels | None) -> tables.Results:
    results, _ = call_on_file(model, path, how)
    found = {"file": pa.array([os.fsencode(path).decode(errors="backslashreplace")])}
    if labels:
        (ranking,) = labels.rank(model, results, is_one=True)
        names, scores = zip(*ranking, strict=True)
        found |= {"labels": pa.array([names]), "scores": pa.array([scores])}
    else:
        for name, result in results.items():
            found[name.removesuffix(":0") + "_" * (name == "file")] = pa.array([_cell(result)])
    yield Rows(tuple(found), list(found.values()), 1)


def _cell(result: object) -> object:
    """Lists may differ in length between files, as a sound's frames do."""
    array = np.asarray(result)
    return (array[0] if array.shape[:1] == (1,) else array).tolist()
