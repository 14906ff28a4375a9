"""The SignatureDefs in a TFLite file's metadata, which only TensorFlow Serving reads."""

import dataclasses
import struct
from collections.abc import Mapping
from typing import Any

from flatbuffers import flexbuffers

from opweave.errors import FormatError, UnsupportedError
from opweave.formats import protos
from opweave.formats.files import parse_binary
from opweave.frontends.interface import Choice
from opweave.models.definition import Definition

_NAME = "signature_defs_metadata"


def read(metadata: Mapping[str, memoryview]) -> dict[str, Any]:
    """They are a FlexBuffer map of messages."""
    if _NAME not in metadata:
        return {}
    try:
        found = flexbuffers.GetRoot(bytes(metadata[_NAME])).AsMap
        messages = {key.AsKey: found[key.AsKey].AsStringBytes for key in found.Keys}
    except (TypeError, ValueError, LookupError, AssertionError, struct.error):
        raise FormatError(f"The model's {_NAME} is damaged.") from None
    return {key: parse_binary(data, protos.SignatureDef) for key, data in messages.items()}


def define(file: Any, message: Any) -> Definition:
    known = {info.name for info in file.model.subgraphs[0].tensors}
    # Early converters dropped the ":0" from the names of tensors.
    inputs, outputs = (
        {
            key: x.name if x.name in known else x.name.partition(":")[0]
            for key, x in sorted(ends.items())
        }
        for ends in (message.inputs, message.outputs)
    )
    if any(len(set(ends.values())) < len(ends) for ends in (inputs, outputs)):
        raise UnsupportedError("It gives one tensor two names.")
    signature = next(iter(file.signatures), None)
    cut = file.define(Choice(signature, list(inputs.values()), list(outputs.values())))
    return dataclasses.replace(
        cut,
        inputs={key: cut.inputs[name] for key, name in inputs.items()},
        outputs={key: cut.outputs[name] for key, name in outputs.items()},
        wiring=cut.wiring._replace(
            inputs={key: cut.wiring.inputs[name] for key, name in inputs.items()},
            outputs={key: cut.wiring.outputs[name] for key, name in outputs.items()},
        ),
    )
