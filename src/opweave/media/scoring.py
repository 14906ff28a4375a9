"""Calling a model on one photo or sound."""

from pathlib import Path
from typing import Any

from opweave.errors import FormatError, OpweaveError, quoted
from opweave.media.inputs import Preparation, as_input
from opweave.models.model import Model


def call_on_file(model: Model, path: Path, how: Preparation) -> tuple[dict[str, Any], str]:
    """Return the results, and a sentence that says what was done to the file."""
    specs = {k: x for k, x in model.inputs.items() if k not in model.instance.defaults}
    if len(specs) != 1:
        raise OpweaveError(f"A photo or a sound is one input, but the model has {quoted(specs)}.")
    ((name, spec),) = specs.items()
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FormatError(f"Cannot read '{path}': {error.strerror}.") from None
    array, note = as_input(path, data, spec, how)
    return model({name: array}), note
