"""The public face of the op registry: listing it, and adding a user's op to it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import opweave.frontends.tensorflow.lowerings  # noqa: F401
from opweave import operations
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.frontends.graph.frames import V1_OPS
from opweave.frontends.graph.registry import REGISTRY, F, Op
from opweave.frontends.tensorflow.host.user import UserCall, expect_results
from opweave.models.specs import TensorSpec
from opweave.models.supplied import USER_SUPPLIED


@dataclass(frozen=True)
class OpInfo:
    """An op's inputs, the attributes that affect it, and the defaults of those that have one.

    The name of an input that takes a list of tensors starts with "*".
    """

    inputs: tuple[str, ...]
    attributes: tuple[str, ...]
    defaults: Mapping[str, Any]


def ops() -> dict[str, OpInfo]:
    """Return every supported TensorFlow op, by name."""
    listed = dict.fromkeys(V1_OPS, OpInfo(("*inputs",), (), {}))
    listed |= {name: _describe(op) for name, op in REGISTRY.items()}
    return dict(sorted(listed.items()))


def _describe(op: Op) -> OpInfo:
    defaults = {
        name: parameter.default
        for name, parameter in zip(op.attribute_names, op.attributes, strict=True)
        if parameter.default is not parameter.empty
    }
    inputs = tuple("*" * each.is_list + each.name.removesuffix("_") for each in op.inputs)
    return OpInfo(inputs, op.attribute_names, defaults)


def register_op(
    name: str, *, outputs: Sequence[str] = (), results: Callable[..., Any] | None = None
) -> Callable[[F], F]:
    """Return a decorator that supplies a missing TensorFlow op to the models loaded afterwards.

    The function takes the op's inputs by position and its attributes as keyword-only parameters.
    For an op with several outputs, it returns a tuple and `outputs` has their TensorFlow names.

    Without `results` it works on tensors, and is compiled with the model. With `results` it is
    NumPy code, run on arrays. `results` is then called with the inputs as tensors and with the
    same attributes, and returns a `TensorSpec` for each output, with None for a size that the
    data decides.
    """
    if not isinstance(name, str):
        raise OpweaveError('register_op needs the name of the op: @ow.register_op("MyOp").')
    if name in V1_OPS or (name in REGISTRY and not isinstance(REGISTRY[name], _UserOp)):
        raise OpweaveError(f"The op {name!r} is built in, and cannot be replaced.")

    def register(function: F) -> F:
        lowering = _lowering(name, function, results, len(outputs))
        REGISTRY[name] = _UserOp(name, lowering, tuple(outputs))
        USER_SUPPLIED.add(name)
        return function

    return register


class _UserOp(Op):
    """An op that may be registered again, as happens when a notebook's cell is rerun."""


def _lowering(
    name: str, function: Callable[..., Any], results: Callable[..., Any] | None, count: int
) -> Callable[..., Any]:
    def lowering(*groups: Any, **attrs: Any) -> Any:
        inputs = [x for group in groups for x in (group if isinstance(group, list) else [group])]
        if results is None:
            made = expect_results(name, function(*inputs, **attrs), count)
        else:
            specs = expect_results(name, results(*inputs, **attrs), count)
            made = _call_on_host(name, functools.partial(function, **attrs), inputs, specs)
        tensors = tuple(map(operations.asarray, made))
        return tensors if count else tensors[0]

    parameters = inspect.signature(function).parameters.values()
    schema = inspect.Signature([_schema_parameter(name, parameter) for parameter in parameters])
    lowering.__signature__ = schema  # type: ignore[attr-defined]
    return lowering


def _schema_parameter(op: str, parameter: inspect.Parameter) -> inspect.Parameter:
    """Replace the user's annotation by the one that the registry reads."""
    if parameter.kind is parameter.VAR_KEYWORD or parameter.name == "scope":
        raise OpweaveError(f"The function for {op!r} cannot take {parameter}.")
    if parameter.kind is parameter.KEYWORD_ONLY:
        is_binary = parameter.annotation in (bytes, "bytes")
        return parameter.replace(annotation=bytes if is_binary else str)
    is_list = parameter.kind is parameter.VAR_POSITIONAL
    return parameter.replace(annotation=list[Tensor] if is_list else Tensor)


def _call_on_host(
    op: str, function: Callable[..., Any], inputs: Sequence[Tensor], specs: Sequence[Any]
) -> tuple[Tensor, ...]:
    for spec in specs:
        if not isinstance(spec, TensorSpec) or spec.dtype is None or spec.shape is None:
            raise OpweaveError(f"The results of {op!r} need a TensorSpec with a type and a shape.")

    types = [(spec.dtype, spec.shape) for spec in specs]
    run = UserCall(op, function, tuple(spec.dtype for spec in specs))
    return operations.host_call(run, inputs, types, shapes=tuple(spec.shape for spec in specs))
