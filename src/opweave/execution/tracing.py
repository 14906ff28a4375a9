"""Turning a Python function over tensors into a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import optree

from opweave.core.device import HOST, Device, common_device
from opweave.core.tensor import Tensor
from opweave.core.trace import Trace
from opweave.core.variable import Variable
from opweave.execution.pattern import Arguments
from opweave.ir.graph import Graph
from opweave.ir.types import TensorType

# Takes tensors by position, and returns tensors nested in tuples, lists and dicts.
FlatFunction: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Tracing:
    """A function's graph. Its last inputs are the variables `read`, its last outputs `written`."""

    graph: Graph
    nesting: optree.PyTreeSpec
    read: tuple[Variable, ...]
    written: tuple[Variable, ...]
    device: Device = HOST


def trace_function(
    function: FlatFunction, arguments: Arguments, *, keeps_composites: bool = False
) -> Tracing:
    """Trace with these types. An array in their place is traced as a constant, and still passed."""
    trace = Trace()
    trace.keeps_composites = keeps_composites
    with trace.active():
        tensors: list[Tensor] = []
        for argument in arguments:
            if isinstance(argument, TensorType):
                tensors.append(trace.input(argument))
            else:
                trace.input(Tensor(argument).type)
                tensors.append(Tensor(argument.copy()))
        outputs, nesting = optree.tree_flatten(function(*tensors))
        graph = trace.finish([*outputs, *trace.written.values()])
    read, written = tuple(trace.variables), tuple(trace.written)
    device = common_device([*trace.devices, *(variable.device for variable in read + written)])
    return Tracing(graph, nesting, read, written, device)
