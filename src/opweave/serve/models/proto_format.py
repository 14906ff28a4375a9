"""Between the messages of the gRPC protocol and arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opweave import dtypes
from opweave.errors import OpweaveError, suggest
from opweave.formats.tensors import (
    decode_array_shape,
    decode_array_type,
    decode_tensor,
    encode_listed,
    encode_tensor,
)
from opweave.serve.models import examples
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import RequestError, TooLargeError


def read_inputs(request: Any, signature: Signature, max_bytes: int) -> Arrays:
    """A tensor may stand for far more than it spells out, so its full size is what is limited."""
    inputs, size = {}, 0
    for name, tensor in request.inputs.items():
        if name not in signature.inputs:
            hint = suggest(name[:200], signature.inputs)
            raise RequestError(f"input tensor alias not found in signature: {name:.200}.{hint}")
        try:
            dtype, spec = decode_array_type(tensor.dtype), signature.inputs[name]
            if spec.dtype is not None and dtype != spec.dtype:
                raise RequestError(f"It is {dtypes.name(dtype)}, but must be {spec}.")
            size += math.prod(decode_array_shape(tensor.tensor_shape)) * dtype.itemsize
            if size <= max_bytes:
                inputs[name] = decode_tensor(tensor)
        except OpweaveError as error:
            raise RequestError(f"Cannot read the input {name!r}. {error}") from None
    if size > max_bytes:
        raise TooLargeError(f"The inputs take {size} bytes; the limit is {max_bytes}.")
    return inputs


def chosen_outputs(request: Any, signature: Signature) -> Sequence[str]:
    names = list(request.output_filter)
    for name in names:
        if name not in signature.outputs:
            hint = suggest(name[:200], signature.outputs)
            raise RequestError(f"output tensor alias not found in signature: {name:.200}.{hint}")
    if len(set(names)) < len(names):
        raise RequestError("duplicate output tensor alias in output_filter.")
    return names or list(signature.outputs)


def write_outputs(outputs: Arrays, names: Sequence[str], as_content: bool) -> Mapping[str, Any]:
    # Clients read fields such as `float_val`, since by default TensorFlow Serving fills those.
    encode = encode_tensor if as_content else encode_listed
    return {name: encode(outputs[name]) for name in names}


def read_examples(request: Any, signature: Signature, max_bytes: int) -> Arrays:
    listed = getattr(request.input, request.input.WhichOneof("kind") or "example_list")
    return examples.as_inputs(listed.examples, listed.context, signature, max_bytes)
