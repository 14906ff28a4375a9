"""Constants, placeholders, ops that pass values on, and function calls."""

from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.formats.graph import FunctionRef
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import lowers


@lowers("Const", "HostConst")
def const(*, value: Array) -> Tensor:
    return Tensor(value)


@lowers("Placeholder", "PlaceholderV2")
def placeholder() -> None:
    raise OpweaveError("The outputs need this placeholder, but it is not among the inputs.")


@lowers("Identity", "Snapshot", "PreventGradient", "GuaranteeConst", "PlaceholderWithDefault")
def identity(input: Any) -> Any:
    return input


@lowers("StopGradient")
def stop_gradient(input: Any) -> Any:
    return ops.stop_gradient(input) if isinstance(input, Tensor) else input


@lowers("IdentityN")
def identity_n(input: list[Any]) -> list[Any]:
    return input


@lowers("NoOp", "ControlTrigger")
def no_op() -> None:
    return None


@lowers("PartitionedCall", "StatefulPartitionedCall")
def call(args: list[Any], *, f: FunctionRef, scope: Scope) -> list[Any]:
    return scope.call(f, args, scope.used)


@lowers("BatchFunction")
def batch_function(tensors: list[Any], *, f: FunctionRef, scope: Scope) -> list[Any]:
    """In TensorFlow it gathers concurrent calls, which changes no result. Our server does that."""
    return scope.call(f, tensors)


@lowers("DeviceIndex")
def device_index(*, device_names: tuple[bytes, ...]) -> Tensor:
    """Every model takes its branch for the CPU, whatever runs it."""
    return ops.asarray((*device_names, b"CPU").index(b"CPU"), dtype=dtypes.int32)
