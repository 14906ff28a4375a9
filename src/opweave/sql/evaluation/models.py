"""Model calls: columns to a model's inputs, and its outputs to a column."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import OpweaveError, quoted, suggest
from opweave.models import arguments
from opweave.models.model import Model
from opweave.models.specs import TensorSpec
from opweave.sql import columns, values
from opweave.sql.columns import Column
from opweave.sql.evaluation import examples, kernels
from opweave.sql.request import SelectError
from opweave.sql.syntax import Key, Steps

# Rows in one call: enough to hide the call's cost, and few enough for a large model's activations.
BATCH_ROWS = 1024
Names = Sequence[Key | None]
# The arguments that feed each input or feature, by their indices.
Binding = dict[str, list[int]]


class Scorer:
    """One call in a query. `names` are those of its arguments, or None if it takes the row."""

    def __init__(self, name: str, model: Model, names: Names | None, is_labelled: bool) -> None:
        self._name, self._model = name, model
        self._features = model.instance.features
        self._rows = BATCH_ROWS
        for port, spec in (*model.inputs.items(), *model.outputs.items()):
            if spec.kind != "dense" or spec.shape == ():
                raise self._error(f"{port!r} is {spec}, not a dense tensor with an axis of rows.")
        for port, spec in model.inputs.items():
            if spec.shape and spec.shape[0] is not None:
                self._rows = 1
                if spec.shape[0] != 1:
                    raise self._error(f"{port!r} is {spec}, but its first size must be free or 1.")
        if names is not None and len(names) == 1 and not self._by_name(names, self._features):
            self._features = {}  # The argument is a record already.
        self._binding = None if names is None else self._bind(names, is_labelled)

    def steps_into_result(self, steps: Steps) -> Steps:
        """Check the name of an output, and drop it if that output is the whole result."""
        outputs = [name.removesuffix(":0") for name in self._model.outputs]
        if isinstance(key := steps[0], Key):
            if values.find_name(key, outputs) is None:
                raise self._error(f"It has no output {key.name!r}.{suggest(key.name, outputs)}")
            return steps[1:] if len(outputs) == 1 else steps
        if len(outputs) > 1:
            raise self._error(f"Pick one of its outputs first: {quoted(outputs)}.")
        return steps

    def __call__(self, args: list[Column], size: int, notes: Counter[str]) -> Column:
        binding = self._binding
        if binding is None:
            names, args = columns.spread(args[0])
            binding = self._bind_row([Key(name) for name in names])
        args = [columns.packed(arg) for arg in args]
        present = np.ones(size, bool)
        if not self._features:  # As with any function, a NULL argument makes the result NULL.
            for name, indices in binding.items():
                is_text = self._model.inputs[name].dtype == dtypes.string
                for index in indices:
                    present &= _present(args[index], size, counts_blanks=is_text)
        rows = np.flatnonzero(present)
        notes[f"Rows that got NULL from {self._name!r}, as an input was empty"] += size - len(rows)
        if not len(rows):
            return [None] * size
        try:
            pieces = [
                self._score(binding, args, rows[start : start + self._rows])
                for start in range(0, len(rows), self._rows)
            ]
        except OpweaveError as error:
            raise self._error(str(error), getattr(error, "code", "ModelFailed")) from None
        if len({piece.type for piece in pieces}) > 1:
            raise self._error("The shape of its output changes from one batch to another.")
        result = pa.concat_arrays(pieces)
        if len(rows) < size:
            result = result.take(columns.from_numpy(np.cumsum(present) - 1, present))
        return result

    def _error(self, message: str, code: str = "EvaluatorInvalidArguments") -> SelectError:
        return SelectError(code, f"Cannot call the model {self._name!r}. {message}")

    @property
    def _targets(self) -> list[str]:
        return list(self._features or self._model.inputs)

    def _by_name(self, names: Names, targets: Iterable[str]) -> Binding:
        binding: Binding = {}
        for target in targets:
            spelling = target.removesuffix(":0")
            indices = [at for at, key in enumerate(names) if key and key.matches(spelling)]
            if len(indices) > 1:
                raise self._error(f"{target!r} is given twice.", "AmbiguousFieldName")
            if indices:
                binding[target] = indices
        return binding

    def _bind_row(self, names: Names) -> Binding:
        if binding := self._by_name(names, self._targets):
            return binding
        return self._bind(names, is_labelled=False)

    def _bind(self, names: Names, is_labelled: bool) -> Binding:
        targets = self._targets
        binding = self._by_name(names, targets)
        if len(binding) == len(names) > 0:
            return binding
        if not is_labelled and not self._features and names:
            if len(targets) == 1:
                return {targets[0]: list(range(len(names)))}
            positions = {target: [at] for at, target in enumerate(targets)}
            if len(names) == len(targets) and all(positions[t] == binding[t] for t in binding):
                return positions
        what = "features" if self._features else "inputs"
        raise self._error(f"Its {what} are {quoted(targets)}. Name each argument with AS.")

    def _score(self, binding: Binding, args: list[Column], rows: Array) -> pa.Array:
        size, specs = len(rows), self._model.inputs
        given = {name: [columns.take(args[at], rows) for at in binding[name]] for name in binding}
        if self._features:
            cells = {name: _cells(column, size) for name, (column,) in given.items()}
            inputs = dict.fromkeys(specs, examples.pack(self._features, cells, size))
        else:
            inputs = {name: _tensor(name, specs[name], given[name], size) for name in given}
        outputs = output_columns(self._model, inputs, size)
        arrays = list(outputs.values())
        return arrays[0] if len(arrays) == 1 else pa.StructArray.from_arrays(arrays, list(outputs))


def output_columns(model: Model, inputs: dict[str, Array], size: int) -> dict[str, pa.Array]:
    """Call the model on `size` rows."""
    outputs = model(inputs).items()
    return {name.removesuffix(":0"): _column(name, y.numpy(), size) for name, y in outputs}


def _present(column: Column, size: int, counts_blanks: bool) -> Array:
    if isinstance(column, pa.Array):
        column = column if counts_blanks else kernels.blank_as_null(column)
        return columns.to_numpy(column.is_valid())[0]
    cells = columns.each_value(column, size)
    cells = cells if counts_blanks else map(values.blank_as_null, cells)
    return np.array([not values.is_absent(x) for x in cells])


def _cells(column: Column, size: int) -> list[Any]:
    is_binary = isinstance(column, pa.BinaryArray | pa.LargeBinaryArray)
    return column.to_pylist() if is_binary else columns.to_values(column, size)


def _tensor(name: str, spec: TensorSpec, given: list[Column], size: int) -> Array:
    """Join the values and arrays of each row, and give them the input's shape."""
    dtype = spec.dtype or dtypes.float32
    parts = [_elements(column, dtype, size) for column in given]
    joined = parts[0]
    if len(parts) > 1:
        joined = np.concatenate([part.reshape(size, -1) for part in parts], axis=1)
    if spec.shape is not None and joined.ndim != len(spec.shape):
        shape = [-1 if n is None else n for n in spec.shape[1:]]
        try:
            joined = joined.reshape(size, *shape)
        except ValueError:
            count = math.prod(joined.shape[1:])
            raise OpweaveError(f"{name!r} is {spec}, but a row gives {count} values.") from None
    return np.asarray(arguments.convert(joined, dtype))


def _elements(column: Column, dtype: Any, size: int) -> Array:
    kind = {"f": pa.float64(), "i": pa.int64()}.get(dtypes.kind(dtype))
    if kind and isinstance(column, pa.Array) and (array := kernels.parse(kind, column)):
        return columns.to_numpy(array)[0]
    convert = examples.converter(dtype)

    def nested(x: Any) -> Any:
        return list(map(nested, x)) if isinstance(x, list) else convert(x)

    try:
        return np.array(nested(_cells(column, size)), object if dtype == dtypes.string else None)
    except ValueError:
        raise OpweaveError("The arrays of the rows differ in length.") from None


def _column(name: str, output: Array, size: int) -> pa.Array:
    if output.shape[:1] != (size,) or dtypes.kind(output.dtype) == "c" or not output.size:
        raise OpweaveError(f"The output {name!r} does not have real values for each row.")
    flat = output.ravel()
    if flat.dtype == dtypes.string:
        array = pa.array([text.decode(errors="backslashreplace") for text in flat], pa.string())
    else:
        wide = {"f": dtypes.float64, "b": flat.dtype}.get(dtypes.kind(flat.dtype), dtypes.int64)
        array = columns.from_numpy(np.asarray(arguments.convert(flat, wide)))
    for length in reversed(output.shape[1:] if output.size > size else ()):
        array = pa.FixedSizeListArray.from_arrays(array, length)
    return array
