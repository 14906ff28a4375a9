"""Between the JSON of the REST protocol and arrays."""

import base64
import functools
import json
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from opweave import dtypes
from opweave.config import MAX_RANK
from opweave.dtypes import Array, DType
from opweave.errors import suggest
from opweave.formats import protos
from opweave.serve.models import examples, json_numbers
from opweave.serve.models.json_numbers import Numbers
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import RequestError, TooLargeError, UnimplementedError

# Outside large tensors of numbers, where a parsed value takes up to 100 bytes.
_MAX_VALUES = 48_000_000
_MAX_TENSOR_BYTES = 2**31
# The JSON types that each kind of element takes. A dict is {"b64": ...}.
_ACCEPTED: dict[str, set[type]] = {
    "f": {float, int},
    "i": {int},
    "u": {int},
    "b": {bool},
    "O": {str, dict},
}
# For an input whose type the model does not declare.
_GUESSED = {float: dtypes.float32, int: dtypes.int32, bool: dtypes.bool_}
_FEATURE_LISTS = {
    float: ("float_list", dtypes.float32),
    int: ("int64_list", dtypes.int64),
    bool: ("int64_list", dtypes.bool_),
    str: ("bytes_list", dtypes.string),
    dict: ("bytes_list", dtypes.string),
}


def parse_prediction(body: bytes) -> dict[str, Any]:
    """As `parse`, but a large tensor in the place of an input is left as `Numbers`."""
    rest, tensors = json_numbers.set_aside(body)
    if not tensors:
        return parse(body)
    try:
        document = parse(rest)
    except RequestError:
        return parse(body)  # This names the right place.
    instances = document.get("instances")
    named = [document.get("inputs"), *(instances if type(instances) is list else ())]
    for holder in [document, *(each for each in named if type(each) is dict)]:
        for key, value in holder.items():
            is_input = key in ("instances", "inputs") if holder is document else key != "b64"
            if is_input and type(value) is str and value in tensors:
                holder[key] = tensors.pop(value)
    return parse(body) if tensors else document


def parse(body: bytes) -> dict[str, Any]:
    if len(body) > _MAX_VALUES and sum(map(body.count, b",[{")) > _MAX_VALUES:
        raise TooLargeError(f"The JSON has more than {_MAX_VALUES:,} values. Use gRPC.")
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        try:  # Only the slower parser takes NaN and Infinity.
            document = json.loads(body)
        except RecursionError:
            raise RequestError("JSON Parse error: it is nested too deeply.") from None
        except ValueError as error:
            raise RequestError(f"JSON Parse error: {error}") from None
    if type(document) is not dict:
        raise RequestError(f"JSON Value: {_shown(document)} Is not object")
    if type(document.get("signature_name", "")) is not str:
        raise RequestError("The 'signature_name' key must be a string value.")
    return document


def dump(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def read_inputs(document: Mapping[str, Any], signature: Signature) -> Arrays:
    if "instances" in document and "inputs" in document:
        raise RequestError("Expecting only one of 'inputs' or 'instances' keys to exist.")
    if "instances" in document:
        columns = _columns(document["instances"], signature)
    elif "inputs" in document:
        columns = _named(document["inputs"], signature)
    else:
        raise RequestError("Missing 'inputs' or 'instances' key")
    inputs = {}
    for name, value in columns.items():
        try:
            inputs[name] = _tensor(value, signature.inputs[name].dtype)
        except RequestError as error:
            raise type(error)(f"Failed to process the input {name!r}. {error}") from None
    return inputs


def _columns(instances: Any, signature: Signature) -> dict[str, Any]:
    if type(instances) is Numbers:
        return _named(instances, signature)
    if type(instances) is not list or not instances:
        raise RequestError("Expecting 'instances' to be a list with at least one value.")
    if not _has_names(first := instances[0]):
        return _named(instances, signature)
    for name in first:
        if name not in signature.inputs:
            hint = suggest(name[:200], signature.inputs)
            raise RequestError(f"JSON object: does not have named input: {name:.200}.{hint}")
    for number, instance in enumerate(instances):
        if type(instance) is not dict or instance.keys() != first.keys():
            raise RequestError(f"Element {number} of 'instances' must have the keys of the first.")
    return {name: [instance[name] for instance in instances] for name in first}


def _named(value: Any, signature: Signature) -> dict[str, Any]:
    if _has_names(value):  # In this form TensorFlow Serving ignores other keys.
        return {name: value[name] for name in signature.inputs if name in value}
    if len(signature.inputs) != 1:
        names = list(signature.inputs)
        raise RequestError(f"The request has plain values, but must name the inputs {names}.")
    return dict.fromkeys(signature.inputs, value)


def _has_names(value: Any) -> bool:
    return type(value) is dict and not _is_base64(value)


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and type(value.get("b64")) is str


def _tensor(value: Any, dtype: DType | None) -> Array:
    """Flatten level by level. NumPy's own conversion would take "1", true and null as numbers."""
    shape: list[int] = []
    items, types = [value], {type(value)}
    while types and types <= {list, Numbers}:
        if Numbers in types:
            is_numeric = dtype is not None and dtypes.kind(dtype) in "fiu"
            if is_numeric and types == {Numbers} and len({each.shape for each in items}) == 1:
                return _joined(items, dtype, [*shape, *items[0].shape])
            items = [_parsed(each) if type(each) is Numbers else each for each in items]
        sizes = set(map(len, items))
        if len(sizes) > 1:
            raise RequestError(f"Its lists at level {len(shape)} differ in size.")
        if len(shape) == MAX_RANK:
            raise RequestError(f"It has more than {MAX_RANK} axes.")
        shape.append(sizes.pop())
        items = functools.reduce(operator.iadd, items, [])
        types = set(map(type, items))
    if dtype is None:
        guesses = (guess for kind, guess in _GUESSED.items() if kind in types)
        dtype = next(guesses, dtypes.string)
    return _elements(items, types, dtype).reshape(shape)


def _joined(tensors: list[Numbers], dtype: Any, shape: list[int]) -> Array:
    if len(shape) > MAX_RANK:
        raise RequestError(f"It has more than {MAX_RANK} axes.")
    if (count := math.prod(shape)) * dtype.itemsize > _MAX_TENSOR_BYTES:
        raise TooLargeError(f"It takes more than {_MAX_TENSOR_BYTES} bytes.")
    result, done = np.empty(count, dtype), 0
    try:
        for items in (items for each in tensors for items in each.pieces()):
            types: set[type] = {float} if dtypes.kind(dtype) == "f" else set(map(type, items))
            result[done : done + len(items)] = _elements(items, types, dtype)
            done += len(items)
    except orjson.JSONDecodeError as error:
        raise RequestError(f"JSON Parse error: {error.msg}") from None
    if done < count:
        raise RequestError("JSON Parse error: a list lacks a value.")
    return result.reshape(shape)


def _parsed(numbers: Numbers) -> Any:
    return parse(b'{"":%b}' % numbers.body[numbers.start : numbers.stop])[""]


def _elements(items: list[Any], types: set[type], dtype: DType) -> Array:
    if (accepted := _ACCEPTED.get(dtypes.kind(dtype))) is None:
        raise UnimplementedError(f"JSON has no form for {dtypes.name(dtype)}; use gRPC.")
    if not types <= accepted:
        odd = next(item for item in items if type(item) not in accepted)
        raise RequestError(
            f"JSON Value: {_shown(odd)} is not of expected type: {dtypes.name(dtype)}"
        )
    if dtype == dtypes.string:
        return np.array(list(map(_bytes, items)), dtype)
    try:
        with np.errstate(over="ignore"):
            if dtypes.is_bfloat16(dtype):
                return np.array(items, dtypes.float32).astype(dtype)
            return np.fromiter(items, dtype, len(items))
    except OverflowError:
        raise RequestError(f"It holds a number beyond {dtypes.name(dtype)}.") from None


def _bytes(value: str | dict[str, Any]) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        if _is_base64(value):  # TensorFlow Serving allows white space, and padding to be left out.
            text = "".join(value["b64"].split())
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise RequestError(f"Unable to decode a string or base64 value: {error}") from None
    raise RequestError("A JSON object is not formatted correctly for base64 data.")


def _shown(value: Any) -> str:
    if isinstance(value, list | dict | Numbers):
        return "{...}" if isinstance(value, dict) else "[...]"
    return json.dumps(value)[:60]


def read_examples(document: Mapping[str, Any], signature: Signature, max_bytes: int) -> Arrays:
    if type(listed := document.get("examples")) is not list:
        raise RequestError("The key 'examples' is expected, with a list as its value.")
    context = _example(document["context"]) if "context" in document else b""
    return examples.as_inputs(list(map(_example, listed)), context, signature, max_bytes)


def _example(features: Any) -> bytes:
    """As in TensorFlow Serving, 1 is an int64 feature and 1.0 a float feature."""
    if type(features) is not dict:
        raise RequestError(f"Example must be JSON object but got {_shown(features)}")
    example = protos.Example()
    for name, value in features.items():
        items = value if type(value) is list else [value]
        try:
            feature = example.features.feature[_bytes(name)]
            if items:
                field, dtype = _FEATURE_LISTS.get(type(items[0]), _FEATURE_LISTS[str])
                array = _elements(items, set(map(type, items)), dtype)
                values = array.astype(dtypes.int64) if dtype == dtypes.bool_ else array
                getattr(feature, field).value.extend(values.tolist())
        except RequestError as error:
            raise RequestError(f"Failed to process the feature {name!r:.200}. {error}") from None
    return example.SerializeToString()


def write_outputs(outputs: Arrays, *, by_row: bool) -> bytes:
    columns = {name: values(array, name) for name, array in outputs.items()}
    if not by_row:
        return dump({"outputs": next(iter(columns.values())) if len(columns) == 1 else columns})
    counts = {array.shape[:1] for array in outputs.values()}
    if len(counts) != 1 or () in counts:
        shapes = {name: list(array.shape) for name, array in outputs.items()}
        raise RequestError(
            f"The outputs have no batch size in common: {shapes}. Send 'inputs', not 'instances'."
        )
    if len(columns) == 1:
        return dump({"predictions": next(iter(columns.values()))})
    rows = zip(*columns.values(), strict=True)
    return dump({"predictions": [dict(zip(columns, row, strict=True)) for row in rows]})


def values(array: Array, name: str = "") -> Any:
    """Return an array in a form that `dump` takes, and whose rows can be iterated."""
    if array.dtype.kind == "c":
        raise UnimplementedError(f"JSON has no form for the complex output {name!r}; use gRPC.")
    if array.dtype == dtypes.string:
        return _mapped(_base64 if name.endswith("_bytes") else _text, array)
    if dtypes.is_half(array.dtype):
        array = array.astype(dtypes.float32)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        return _mapped(number, array)
    if not array.size:
        return array.tolist()
    return np.ascontiguousarray(array) if array.ndim else array[()]


def number(value: np.floating[Any]) -> Any:
    """Spell out NaN and the infinities, which orjson would write as null."""
    return value if math.isfinite(value) else orjson.Fragment(json.dumps(float(value)))


def _mapped(function: Any, array: Array) -> Any:
    return np.fromiter(map(function, array.flat), object, array.size).reshape(array.shape).tolist()


def _text(value: bytes) -> Any:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return _base64(value)


def _base64(value: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}
