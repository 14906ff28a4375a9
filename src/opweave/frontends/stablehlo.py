"""`ow.to_stablehlo`: a model or a function as text for XLA, IREE and their kin."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from opweave import extras
from opweave.core.device import pjrt
from opweave.core.primitive import context
from opweave.core.spec import TensorSpec
from opweave.core.tensor import Tensor
from opweave.core.variable import current_array
from opweave.core.weight import Weight
from opweave.errors import OpweaveError, ShapeError, UnsupportedError
from opweave.execution.function import Function
from opweave.execution.tracing import trace_function
from opweave.execution.weights import Preparation
from opweave.ir.types import TensorType
from opweave.models.model import Model
from opweave.operations import asarray
from opweave.passes.prepare import split_prepare

_INPUTS = (TensorSpec, Tensor, np.ndarray, np.generic)


def to_stablehlo(what: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Return the call `what(*args, **kwargs)` as a StableHLO module that holds its weights.

    The arguments are examples, or `TensorSpec`s in their place; by default the declared ones. The
    module takes and returns tensors in order, those in a dict by sorted key. It has one more
    result, a bool that is false where the call would have raised an error.
    """
    extras.require("ow.to_stablehlo", "pjrt")
    if not callable(what):
        raise OpweaveError(f"ow.to_stablehlo takes a model or a function, not {what!r:.60}.")
    if context.trace is not None:
        raise OpweaveError("ow.to_stablehlo cannot be called in a function that is being traced.")
    if isinstance(what, Model) and not (args or kwargs):
        kwargs = dict(what.inputs)
    elif isinstance(what, Function) and not (args or kwargs):
        args = tuple(what.input_signature or ())
    arguments: Any = args, kwargs
    paths, leaves, structure = optree.tree_flatten_with_path(arguments)
    given = {at: leaf for at, leaf in zip(paths, leaves, strict=True) if isinstance(leaf, _INPUTS)}

    def flat_function(*tensors: Tensor) -> Any:
        fed = dict(zip(given, tensors, strict=True))
        nested: Any = structure.unflatten(map(fed.get, paths, leaves))
        return optree.tree_map(asarray, what(*nested[0], **nested[1]))

    tracing = trace_function(flat_function, [_type_of(at, leaf) for at, leaf in given.items()])
    if tracing.written:
        name = tracing.written[0].name
        raise UnsupportedError(f"StableHLO keeps no state, but the call assigns to {name!r}.")
    prepare, run = split_prepare(tracing.graph)
    weights = Preparation(prepare)([Weight(current_array(v)) for v in tracing.read])
    return pjrt().stablehlo_text(run, weights)


def _type_of(path: tuple[Any, ...], leaf: Any) -> TensorType:
    if not isinstance(leaf, TensorSpec):
        return asarray(leaf).type
    if leaf.kind != "dense" or leaf.dtype is None or leaf.shape is None or None in leaf.shape:
        raise ShapeError(
            f"StableHLO is written for fixed types and sizes, but the input {path[-1]!r} is "
            f"{leaf}. Pass an example, or a TensorSpec with every size."
        )
    return TensorType(leaf.dtype, leaf.shape)
