"""The table of TFLite ops, and the scope that applies them.

A lowering takes its inputs by position, as an `Operand` or as None if the file leaves one out.
Its keyword-only parameters choose among the op's options, `out` (an `Operand` without a value,
for the first output), `operator` and `scope`; `**options` takes the remaining options.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opweave.core.tensor import Tensor
from opweave.core.variable import state_variable
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, FormatError, UnsupportedError
from opweave.formats.graph import Node
from opweave.formats.tflite import Operator, Quantization, TensorInfo
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import REGISTRY, F, Ref

LOWERINGS: dict[str, Callable[..., Any]] = {}
_TAKE_BLOCKS = (("EMBEDDING_LOOKUP", 1), ("FULLY_CONNECTED", 1))


def lowers(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            assert name not in LOWERINGS, name
            LOWERINGS[name] = function
        return function

    return register


@dataclass(frozen=True, eq=False)
class Operand:
    """A value, and what the file says of its tensor."""

    info: TensorInfo
    value: Any = None

    @property
    def tensor(self) -> Tensor:
        value = self.value.variable.read() if isinstance(self.value, Ref) else self.value
        if not isinstance(value, Tensor):
            raise DTypeError(f"{self.info.name!r} is a handle where a tensor is needed.")
        if value.dtype != self.info.dtype:
            raise DTypeError(f"{self.info.name!r} is declared {self.dtype}, but is {value.type}.")
        return value

    @property
    def dtype(self) -> DType:
        if not isinstance(self.info.dtype, np.dtype):
            raise DTypeError(f"{self.info.name!r} is a handle where a tensor is needed.")
        return self.info.dtype

    @property
    def is_quantized(self) -> bool:
        return self.info.quantization is not None and self.dtype.kind in "iu"

    @property
    def quantization(self) -> Quantization:
        if self.info.quantization is None:
            raise FormatError(f"{self.info.name!r} has no scale and zero point.")
        return self.info.quantization

    @property
    def scales(self) -> Array:
        return self.quantization.scales

    @property
    def scale(self) -> np.float32:
        """In float32, so that arithmetic on scales rounds as the reference kernels' does."""
        if self.scales.size > 1:
            raise FormatError(f"{self.info.name!r} must have one scale, not {self.scales.size}.")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return int(self.quantization.zero_points[0])

    @property
    def limits(self) -> tuple[int, int]:
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def holding(self, tensor: Tensor) -> "Operand":
        return replace(self, value=tensor)


def tensorflow_op(name: str, *inputs: Any, scope: Scope | None = None, **attrs: Any) -> Any:
    """Apply the lowering of a TensorFlow op that means the same."""
    return REGISTRY[name]([x.value if isinstance(x, Operand) else x for x in inputs], attrs, scope)


class LiteScope(Scope):
    """Runs TFLite's ops, and leaves constants, Flex ops and users' ops to TensorFlow's table."""

    def _lower(self, node: Node, inputs: list[Any]) -> Any:
        if node.op == "VARIABLE":
            info = node.attrs["tensor"]
            first = state_variable(info.value, info.name)
            return Ref(self.resources.setdefault(info, first))
        if not is_builtin(node):
            return super()._lower(node, inputs)
        operator, function, values = node.attrs["_operator"], LOWERINGS[node.op], iter(inputs)
        operands = [info and Operand(info, next(values)) for info in operator.inputs]
        for position, info in enumerate(operator.inputs):
            if info and info.block_scales is not None and (node.op, position) not in _TAKE_BLOCKS:
                raise UnsupportedError(f"{node.op} cannot take {info.name!r}, which has blocks.")
        options = {key: node.attrs[key] for key in operator.options}
        out = Operand(operator.outputs[0]) if operator.outputs else None
        available = options | {"out": out, "operator": operator, "scope": self}
        named, takes_rest = _keywords(function)
        keywords = {key: available[key] for key in named if key in available}
        with np.errstate(all="ignore"):
            result = function(*operands, **(options | keywords if takes_rest else keywords))
        return list(result) if isinstance(result, tuple) else result


def is_builtin(node: Node) -> bool:
    return node.op in LOWERINGS and isinstance(node.attrs.get("_operator"), Operator)


@functools.cache
def _keywords(function: Callable[..., Any]) -> tuple[list[str], bool]:
    spec = inspect.getfullargspec(function)
    return spec.kwonlyargs, spec.varkw is not None
