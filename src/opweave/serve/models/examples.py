"""Classify and Regress: signatures that take tf.Example records, and what they must give."""

from collections.abc import Sequence

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import quoted
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import RequestError, TooLargeError

# The outputs that each method reads. A signature must have at least one of them, and no others.
_OUTPUTS = {"classify": ("classes", "scores"), "regress": ("outputs",)}
METHODS = tuple(_OUTPUTS)


def check_signature(method: str, signature: Signature) -> None:
    allowed = _OUTPUTS[method]
    if not signature.outputs or not set(signature.outputs) <= set(allowed):
        raise RequestError(
            f"To {method}, the outputs of a signature must be among {quoted(allowed)}, "
            f"but {signature.name!r} has {quoted(signature.outputs)}."
        )


def as_inputs(
    records: Sequence[bytes], context: bytes, signature: Signature, max_bytes: int
) -> Arrays:
    """Add the context's features to each record. To join serialised messages is to merge them."""
    if list(signature.inputs) != ["inputs"]:
        raise RequestError(
            f"A signature takes examples as its only input, 'inputs', "
            f"but {signature.name!r} has {quoted(signature.inputs)}."
        )
    if not records:
        raise RequestError("Input is empty: the request has no examples.")
    if (size := len(context) * len(records) + sum(map(len, records))) > max_bytes:
        raise TooLargeError(f"The examples take {size} bytes; the limit is {max_bytes}.")
    return {"inputs": np.array([context + record for record in records], dtypes.string)}


def classifications(outputs: Arrays, count: int) -> list[list[tuple[str, np.float32]]]:
    """Return each example's labels and scores. What the model does not give is "" or 0."""
    shape = next(iter(outputs.values())).shape
    labels = outputs.get("classes", np.full(shape, b"", dtypes.string))
    scores = outputs.get("scores", np.zeros(shape, dtypes.float32))
    fits = len(shape) == 2 and shape[0] == count and labels.shape == scores.shape
    if not fits or (labels.dtype, scores.dtype) != (dtypes.string, dtypes.float32):
        wanted = f"string classes and float32 scores of the shape [{count}, classes]"
        raise _form_error(wanted, outputs)
    return [
        [(label.decode(errors="replace"), score) for label, score in zip(*row, strict=True)]
        for row in zip(labels, scores, strict=True)
    ]


def regressions(outputs: Arrays, count: int) -> Array:
    values = outputs["outputs"]
    if values.dtype != dtypes.float32 or values.shape not in ((count,), (count, 1)):
        raise _form_error(f"float32 outputs of the shape [{count}] or [{count}, 1]", outputs)
    return values.reshape(count)


def _form_error(wanted: str, outputs: Arrays) -> RequestError:
    found = ", ".join(f"{dtypes.name(x.dtype)}{list(x.shape)} as {k!r}" for k, x in outputs.items())
    return RequestError(f"The signature must give {wanted}, but it gave {found}.")
