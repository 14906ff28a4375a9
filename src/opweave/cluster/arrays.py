"""Calling a model on the rows of .npy and .npz files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from opweave.dtypes import Array
from opweave.errors import OpweaveError, quoted
from opweave.formats import numpy_files
from opweave.models.model import Model
from opweave.sql.engine import Rows
from opweave.sql.evaluation import models
from opweave.sql.writers import tables

# The inputs of one call: 13 images of 224x224x3 floats, whose activations are far larger.
_CALL_BYTES = 8 * 1024 * 1024


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def score(model: Model, path: Path, keep: Sequence[str]) -> tables.Results:
    inputs, kept = _read(path, list(model.inputs), keep)
    size = _count_rows({**inputs, **kept})
    step = _CALL_BYTES * size // max(sum(x.nbytes for x in inputs.values()), 1)
    is_fixed = any(spec.shape and spec.shape[0] for spec in model.inputs.values())
    step = 1 if is_fixed else min(max(step, 1), models.BATCH_ROWS)
    yield Rows((), [], 0)
    for start in range(0, size, step):
        stop = min(start + step, size)
        found = {name: pa.array(x[start:stop]) for name, x in kept.items()}
        given = {name: np.asarray(x[start:stop]) for name, x in inputs.items()}
        found |= models.output_columns(model, given, stop - start)
        yield Rows(tuple(found), list(found.values()), stop - start)


def _read(
    path: Path, wanted: Sequence[str], keep: Sequence[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the arrays for the model's inputs, and those to keep."""
    with path.open("rb") as file, numpy_files.reading(file.read(8), "It"):
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return _pick({"arr_0": stored}, wanted, keep)
        with stored:
            return _pick(stored, wanted, keep)


def _pick(
    stored: Mapping[str, Array], wanted: Sequence[str], keep: Sequence[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    names = {name.removesuffix(":0"): name for name in stored}
    keys = {name: names.get(name.removesuffix(":0")) for name in wanted}
    others = [name for name in stored if name not in keep]
    if len(wanted) == len(others) == 1 and not keys[wanted[0]]:
        keys = {wanted[0]: others[0]}
    missing = [name for name, key in keys.items() if not key]
    if missing := missing + [name for name in keep if name not in stored]:
        holds = "one with no name" if list(stored) == ["arr_0"] else quoted(stored) or "none"
        raise OpweaveError(f"It has no array called {quoted(missing)}; it holds {holds}.")
    kept = {name: np.asarray(stored[name]) for name in keep}
    for name, x in kept.items():
        if x.ndim != 1:
            raise OpweaveError(f"To be kept, {name!r} must have one axis, but it has {x.ndim}.")
    return {name: np.asarray(stored[key]) for name, key in keys.items() if key}, kept


def _count_rows(found: Mapping[str, Array]) -> int:
    sizes = {x.shape[:1] for x in found.values()}
    if len(sizes) != 1 or () in sizes:
        shapes = ", ".join(f"{name!r} is {list(x.shape)}" for name, x in found.items())
        raise OpweaveError(f"Arrays need the same number of rows on their first axis: {shapes}.")
    return sizes.pop()[0]
