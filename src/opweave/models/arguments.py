"""From what a caller passes to the arrays that a model takes, changing no value on the way."""

import functools
import importlib
import itertools
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.tensor import DeviceTensor, Tensor, Traced, data_of, placed, tensor_of
from opweave.core.variable import Variable
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, OpweaveError, ShapeError, quoted, suggest
from opweave.models.specs import Port, SparseTensor, TensorSpec

Part = Array | Traced | DeviceTensor
_LITERALS = (list, tuple, range, bool, int, float, complex)


def flatten(
    ports: Mapping[str, Port], defaults: Mapping[str, Array], given: Mapping[Any, Any]
) -> list[Part]:
    """Return the parts of every input, in the order of `ports`."""
    if given.keys() != ports.keys():
        given = _complete(ports, defaults, given)
    parts: list[Part] = []
    for name, port in ports.items():
        try:
            if port.spec.kind == "dense":
                parts.append(convert(given[name], port.spec.dtype))
            else:
                parts += _composite_parts(given[name], port)
        except OpweaveError as error:
            message = f"The input {name!r} must be {port.spec}. {error.message}"
            if port.spec.scale is not None and _holds_floats(given[name]):
                message = (
                    f"The input {name!r} is quantised, so it must be {port.spec}, not floats. "
                    "To pass floats, load the model with floats=True, or --floats."
                )
            raise type(error)(message) from None
    return parts


@functools.cache
def _operations() -> Any:
    """Importing these takes longer than a compiled model's whole start."""
    return importlib.import_module("opweave.operations")


def _holds_floats(value: Any) -> bool:
    try:
        dtype = value.dtype if isinstance(value, Tensor) else _operations().to_array(value).dtype
    except OpweaveError:
        return False
    return dtypes.kind(dtype) == "f"


def check_shapes(ports: Mapping[str, Port], parts: Sequence[Array | Tensor]) -> None:
    """Fail unless the parts have the declared shapes; for symbolic sizes, fail in the run."""
    remaining = iter(parts)
    for name, port in ports.items():
        for spec, part in zip(port.parts, remaining, strict=False):
            if spec.shape is None:
                continue
            what = "the input" if port.spec.kind == "dense" else "a part of the input"
            message = _operations().literal(
                f"The shape of {what} {name!r} must fit {spec}, but it is "
            )
            shape = tensor_of(part).type.shape
            if len(spec.shape) != part.ndim:
                advice = _rank_advice(name, spec.shape, shape)
                _operations().require(-1, message + "{}.\n{}", shape, advice)
            for axis, (wanted, size) in enumerate(zip(spec.shape, shape, strict=True)):
                if wanted is not None:
                    advice = f"Pass {name!r} with the size {wanted} along axis {axis}."
                    _operations().require_equal(size, wanted, message + "{}.\n{}", shape, advice)


def _rank_advice(name: str, wanted: tuple[int | None, ...], given: tuple[Any, ...]) -> str:
    def fits(sizes: tuple[int | None, ...]) -> bool:
        return len(sizes) == len(given) and all(
            size is None or size == other for size, other in zip(sizes, given, strict=True)
        )

    if not wanted:
        return f"Pass {name!r} as a scalar."
    advice = f"Pass {name!r} with {len(wanted)} axes"
    if given and wanted[-1] == 1 and fits(wanted[:-1]):
        return f"{advice}: add a last axis of size 1, as x[..., None] does."
    if wanted[0] in (None, 1) and fits(wanted[1:]):
        return f"{advice}; for one example, add a first axis of size 1."
    return f"{advice}."


def spelt_as_in(names: Container[Any], name: Any) -> str | None:
    """Find an input's name among others, with or without ":0". A nameless first one is "#0"."""
    spellings = (name, f"{name}:0", str(name).removesuffix(":0"), name or "#0")
    return next((spelling for spelling in spellings if spelling in names), None)


def _complete(
    ports: Mapping[str, Port], defaults: Mapping[str, Array], given: Mapping[Any, Any]
) -> dict[str, Any]:
    """Return the arguments under their ports' names, with the defaults filled in."""
    named: dict[str, Any] = {}
    for key, value in given.items():
        if (name := spelt_as_in(ports, key)) is None:
            raise OpweaveError(f"The model has no input {key!r}.{suggest(str(key), ports)}")
        for part_name, part in _spread(name, value, ports):
            if part_name in named:
                raise OpweaveError(f"The input {part_name!r} is given twice.")
            named[part_name] = part
    if missing := [name for name in ports if name not in named and name not in defaults]:
        wanted = ", ".join(f"{name!r} as {ports[name].spec}" for name in missing)
        raise OpweaveError(f"The call lacks {quoted(missing)}.\nPass {wanted}.")
    return {**defaults, **named}


def _spread(name: str, value: Any, ports: Mapping[str, Port]) -> list[tuple[str, Any]]:
    """TensorFlow 2 exports a sparse or ragged argument x as the dense inputs x, x_1, x_2..."""
    parts = _sparse_fields(value) or _ragged_fields(value) or [value]
    names = [name, *(f"{name}_{number}" for number in range(1, len(parts)))]
    if all(each in ports and ports[each].spec.kind == "dense" for each in names):
        return list(zip(names, parts, strict=True))
    return [(name, value)]


def convert(value: Any, dtype: DType | None) -> Part:
    """Return a value with the given element type. Only the rounding of floats may change it."""
    if type(value) is np.ndarray and not value.dtype.hasobject and value.dtype is dtype:
        return value
    if isinstance(value, Variable):
        value = value.read()
    if isinstance(value, Traced):
        return _convert_traced(value, dtype)
    if isinstance(value, DeviceTensor):
        if dtype is None or value.dtype == dtype:
            return value
        # Only the host can tell whether the conversion changes a value.
        return data_of(placed(tensor_of(convert(value.numpy(), dtype)), value.device))
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise DTypeError("It has masked elements; fill them in first.")
    if dtype is None:
        return _operations().asarray(value).numpy()
    array = _operations().to_array(value)
    if array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    is_literal = isinstance(value, _LITERALS) and not isinstance(value, np.generic)
    if not _may_convert(array.dtype, dtype, is_literal):
        raise _type_error(array.dtype)
    if is_literal and array.dtype == dtypes.float64 and dtype.kind in "iu":
        # NumPy rounds a whole list to float64 if it has a float, or an integer beyond int64.
        return _whole_numbers(np.asarray(value, object), dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        changed = _changed(array, converted)
    if changed.any():
        raise _value_error(array.flat[changed.argmax()], dtype)
    return converted


def _whole_numbers(numbers: Array, dtype: DType) -> Array:
    least, greatest = dtypes.extremes(dtype)
    for number in numbers.flat:
        if not (least <= number <= greatest and number == int(number)):
            raise _value_error(number, dtype)
    return numbers.astype(dtype)


def _value_error(number: Any, dtype: DType) -> DTypeError:
    return DTypeError(f"It holds {number}, which {dtypes.name(dtype)} cannot represent.")


def _may_convert(source: DType, target: DType, is_literal: bool) -> bool:
    targets = {"b": "", "i": "iufc", "u": "iufc", "f": "fc", "c": "c", "O": ""}
    if is_literal:  # JSON and its writers make no difference between 1, 1.0 and true.
        targets |= dict.fromkeys("bif", "biufc")
    return dtypes.kind(target) in targets[dtypes.kind(source)]


def _changed(array: Array, converted: Array) -> Array:
    rounds = array.dtype in (dtypes.float64, dtypes.complex128)
    if rounds and dtypes.kind(converted.dtype) in "fc":
        return np.isfinite(array) & ~np.isfinite(converted)
    if converted.dtype.kind == "c" and array.dtype.kind != "c":
        converted = converted.real
    changed = (converted.astype(array.dtype) != array) & (array == array)
    if converted.dtype.kind in "biu":
        changed |= ((converted < 0) != (array < 0)) | (array != array)
    return changed | (np.isfinite(array) & ~np.isfinite(converted))


def _convert_traced(value: Traced, dtype: DType | None) -> Any:
    if dtype is None or value.dtype == dtype:
        return value
    rounds = value.dtype == dtypes.float64 and dtypes.kind(dtype) == "f"
    lossless = np.can_cast(value.dtype, dtype) and _may_convert(value.dtype, dtype, False)
    if not (rounds or lossless):
        raise _type_error(value.dtype)
    return _operations().astype(value, dtype)


def _type_error(dtype: DType) -> DTypeError:
    return DTypeError(f"It is {dtypes.name(dtype)}; convert it first if that is what you mean.")


def _fields(value: Any, names: Sequence[str]) -> list[Any]:
    if isinstance(value, Mapping):
        return [value[name] for name in names] if set(value) == set(names) else []
    if all(hasattr(value, name) for name in names):
        return [getattr(value, name) for name in names]
    return []


def _sparse_fields(value: Any) -> list[Any]:
    return _fields(value, SparseTensor._fields)


def _ragged_fields(value: Any) -> list[Any]:
    match _fields(value, ("flat_values", "nested_row_splits")):
        case [values, list() | tuple() as splits]:
            return [values, *splits]
    return []


def _composite_parts(value: Any, port: Port) -> list[Part]:
    kind, count = port.spec.kind, len(port.parts)
    fields = _sparse_fields(value) if kind == "sparse" else _ragged_fields(value)
    if not fields and kind == "ragged" and isinstance(value, list | np.ndarray):
        fields = _split_rows(value, count - 1)
    elif not fields and isinstance(value, tuple):
        fields = list(value)
    if len(fields) != count:
        forms = {
            "sparse": "an object or dict with indices, values and dense_shape, or those as a tuple",
            "ragged": f"nested lists, or a tuple of the values and {count - 1} row splits",
        }
        raise DTypeError(f"Pass {forms.get(kind, f'a tuple of its {count} components')}.")
    parts = [convert(field, spec.dtype) for field, spec in zip(fields, port.parts, strict=True)]
    arrays = [np.asarray(part) for part in parts if not isinstance(part, Traced)]
    if len(arrays) == count and kind == "sparse":
        indices = _checked_sparse(port.spec, *arrays)[0]
        return parts if indices.size else [indices, *parts[1:]]
    if len(arrays) == count and kind == "ragged":
        _check_ragged(*arrays)
    return parts


def _split_rows(rows: Any, depth: int) -> list[Any]:
    """Return nested lists as their flat values, and the row splits of each ragged axis."""
    splits = []
    try:
        for _ in range(depth):
            if any(isinstance(row, str | bytes | Mapping) for row in rows):
                raise TypeError
            splits.append([0, *itertools.accumulate(map(len, rows))])
            rows = [item for row in rows for item in row]
    except TypeError:
        raise ShapeError(f"Pass lists nested {depth + 1} deep.") from None
    return [rows, *splits]


def _checked_sparse(spec: TensorSpec, indices: Array, values: Array, shape: Array) -> list[Array]:
    if not indices.size and not values.size:  # An empty list has no second axis.
        indices = indices.reshape(0, shape.size)
    if (values.ndim, shape.ndim) != (1, 1) or indices.shape != (values.size, shape.size):
        raise ShapeError(
            f"Indices of the shape {list(indices.shape)} do not fit values of the shape "
            f"{list(values.shape)} and the dense shape {shape.tolist()}."
        )
    sizes = shape.tolist()
    wanted = sizes if spec.shape is None else spec.shape
    if len(wanted) != len(sizes) or any(
        size < 0 or declared not in (None, size)
        for declared, size in zip(wanted, sizes, strict=True)
    ):
        raise ShapeError(f"Its dense shape is {sizes}.")
    return [indices, values, shape]


def _check_ragged(values: Array, *splits: Array) -> None:
    if not values.ndim or any(each.ndim != 1 or not each.size for each in splits):
        raise ShapeError("Its values need an axis, and its row splits must be lists of positions.")
    counts = [*(each.size - 1 for each in splits[1:]), len(values)]
    for each, count in zip(splits, counts, strict=True):
        if each[0] != 0 or each[-1] != count or (each[1:] < each[:-1]).any():
            raise ShapeError(f"Its row splits must rise from 0 to {count}.")
