"""Pickling what a frontend made of a file, so that the copy needs no file."""

import io
import types
from typing import Any

import numpy as np


def dumps(definition: Any) -> bytes:
    """A definition holds closures, parsed messages and views of a file's bytes."""
    import cloudpickle
    from google.protobuf.message import Message

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Message):
                return _message, (
                    value.DESCRIPTOR.full_name.removeprefix("opweave."),
                    value.SerializeToString(),
                )
            if isinstance(value, types.MappingProxyType):
                return dict, (dict(value),)
            if type(value) is np.ndarray and not value.flags.writeable:
                return _read_only, (value.copy(),)
            return super().reducer_override(value)

    Pickler(file := io.BytesIO()).dump(definition)
    return file.getvalue()


def _message(name: str, content: bytes) -> Any:
    from opweave.formats import protos

    return protos.message_class(name).FromString(content)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
