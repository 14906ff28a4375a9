"""One subgraph as LiteRT holds it: numbered tensors with shapes and values, run in place."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.variable import Variable, commit
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.execution.options import Options
from opweave.formats.tflite import Signature, TensorInfo
from opweave.frontends.interface import Choice
from opweave.frontends.tflite.loader import File, SignaturePlan
from opweave.models import arguments
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.models.specs import Port, TensorSpec


class ArgumentError(OpweaveError, ValueError):
    """A fault for which LiteRT raises ValueError."""


class RunError(OpweaveError, RuntimeError):
    """A fault for which LiteRT raises RuntimeError."""


class Subgraph:
    """`instances` are those of all the file's subgraphs so far, which share their variables."""

    def __init__(self, file: File, number: int, instances: list[Instance], keeps_all: bool) -> None:
        self._file, self._number, self._instances = file, number, instances
        subgraph = file.model.subgraphs[number]
        self.tensors = subgraph.tensors
        self.indices = {info: index for index, info in enumerate(self.tensors)}
        self.inputs = [self.indices[info] for info in subgraph.inputs]
        self.outputs = [self.indices[info] for info in subgraph.outputs]
        made = (info for operator in subgraph.operators for info in operator.outputs)
        self._computed = [self.indices[x] for x in made if isinstance(x.dtype, np.dtype)]
        self._kept = list(dict.fromkeys(self.outputs + (self._computed if keeps_all else [])))
        self._shapes = [info.shape or () for info in self.tensors]
        self._values: dict[int, Array] = {}
        self._model: Model | None = None
        self._is_allocated = self._are_shapes_stale = False

    def details(self, index: int) -> dict[str, Any]:
        info, shape = self._info(index), self._shape(index)
        found, is_string = info.quantization, info.dtype == dtypes.string
        scales = np.array(found.scales if found else (), np.float32)
        zero_points = np.array(found.zero_points if found else (), np.int32)
        is_uniform = scales.size == 1
        return {
            "name": info.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(info.signature or shape, np.int32),
            "dtype": np.bytes_ if is_string else getattr(info.dtype, "type", np.object_),
            "quantization": (float(scales[0]), int(zero_points[0])) if is_uniform else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": found.axis if found else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, sizes: Sequence[int], strict: bool) -> None:
        info, shape = self._info(index), tuple(sizes)
        if index not in self.inputs:
            raise ArgumentError(f"Tensor {index}, {info.name!r}, is not an input.")
        if min(shape, default=0) < 0:
            raise ArgumentError(f"{info.name!r} cannot have the shape {list(shape)}.")
        declared = info.signature or self._shapes[index]
        fits = len(shape) == len(declared) and all(
            size in (-1, new) for size, new in zip(declared, shape, strict=True)
        )
        if strict and not fits:
            raise RunError(
                f"With strict=True only the sizes -1 of {list(declared)} may change, "
                f"so {info.name!r} cannot have the shape {list(shape)}."
            )
        if shape != self._shapes[index]:
            self._shapes[index], self._is_allocated, self._are_shapes_stale = shape, False, True

    def allocate(self) -> None:
        """As in LiteRT, nothing happens unless an input has been resized since the last time."""
        if self._is_allocated:
            return
        if self._model is None:
            try:
                self._model = Model(self._instance(self._kept))
            except OpweaveError as error:
                raise RunError(error.message, node=error.node) from error
        old, self._values = self._values, {}
        for index in self.inputs:
            is_same = index in old and old[index].shape == self._shapes[index]
            self._values[index] = old[index] if is_same else self._zeros(index)
        self._is_allocated = True
        self.reset_variables()

    def value(self, index: int) -> Array:
        """Return the tensor's own array, which is writable for an input."""
        info = self._info(index)
        if (variable := self._variable(info)) is not None:
            return variable.numpy()
        if index not in self._values and info.value is not None:
            return info.value
        if index not in self._values and self._is_allocated and index in self._kept:
            return self._zeros(index)
        if index not in self._values:
            advice = "Call allocate_tensors() first."
            if self._is_allocated:
                advice = "To keep every tensor, pass experimental_preserve_all_tensors=True."
            raise ArgumentError(f"Tensor {index}, {info.name!r}, has no value. {advice}")
        return self._values[index]

    def set(self, index: int, value: Any) -> None:
        info, array = self._info(index), np.asarray(value)
        if array.dtype.kind in "SUO":
            array = np.asarray(arguments.convert(value, dtypes.string))
        shape, what = self._shapes[index], f"Cannot set tensor {index}, {info.name!r}"
        if array.dtype != info.dtype or array.shape != shape:
            wanted = TensorSpec(info.dtype if isinstance(info.dtype, np.dtype) else None, shape)
            given = TensorSpec(array.dtype, array.shape)
            raise ArgumentError(f"{what}: it is {wanted}, but the value is {given}.")
        if not self._is_allocated:
            raise ArgumentError(f"{what}: call allocate_tensors() first.")
        if index in self.inputs:
            self._values[index][...] = array
        elif (variable := self._variable(info)) is not None:
            commit(variable, array.copy())
        else:
            raise ArgumentError(f"{what}: it is neither an input nor a variable.")

    def invoke(self) -> None:
        if self._model is None or not self._is_allocated:
            raise RunError("Call allocate_tensors() before invoke(), and again after a resize.")
        values = self._values
        try:
            results = self._model({str(index): values[index] for index in self.inputs})
        except OpweaveError as error:
            raise RunError(error.message, node=error.node) from error
        for index in self._kept:
            if index not in self.inputs:
                values[index] = results[str(index)].numpy()

    def reset_variables(self) -> None:
        """Reset variable tensors, such as a fused LSTM's state. Resource variables stay."""
        for info in self.tensors:
            if info.value is not None and (variable := self._variable(info)) is not None:
                commit(variable, info.value)

    def _info(self, index: int) -> TensorInfo:
        if not 0 <= index < len(self.tensors):
            raise ArgumentError(f"There is no tensor {index}; there are {len(self.tensors)}.")
        return self.tensors[index]

    def _variable(self, info: TensorInfo) -> Variable | None:
        has_one = info.is_variable and self._model is not None
        return self._instances[0].resources.get(info) if has_one else None

    def _zeros(self, index: int) -> Array:
        dtype: Any = self.tensors[index].dtype
        return np.full(self._shape(index), b"" if dtype == dtypes.string else 0, dtype)

    def _shape(self, index: int) -> tuple[int, ...]:
        if index in self.inputs:
            return self._shapes[index]
        if index in self._values:
            return self._values[index].shape
        if self._are_shapes_stale and self._is_allocated:
            self._are_shapes_stale = False
            with contextlib.suppress(OpweaveError):  # `invoke` reports it.
                self._infer_shapes()
        return self._shapes[index]

    def _infer_shapes(self) -> None:
        """A size that depends on the data is known only after a run."""
        tracing = self._instance(self._computed).trace([self._values[x] for x in self.inputs])
        results = tracing.graph.outputs[: tracing.nesting.num_leaves]
        shapes: Any = tracing.nesting.unflatten(value.type for value in results)
        for name, (_, shape) in shapes.items():
            if all(isinstance(size, int) for size in shape):
                self._shapes[int(name)] = shape

    def _instance(self, outputs: Sequence[int]) -> Instance:
        ends = ({str(x): self.tensors[x] for x in side} for side in (self.inputs, outputs))
        definition = SignaturePlan(self._file, Choice(), Signature(self._number, *ends)).define()
        # LiteRT lets an input take any shape, and leaves it to the ops to refuse.
        inputs = {
            k: Port.dense(TensorSpec(x.spec.dtype, None)) for k, x in definition.inputs.items()
        }
        first = next(iter(self._instances), None)
        instance = Instance(dataclasses.replace(definition, inputs=inputs), Options(), twin=first)
        self._instances[:] = [first or instance]
        return instance
