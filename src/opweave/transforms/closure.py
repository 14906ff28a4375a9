"""Tracing a function into a graph that is to be replayed where the function was called."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opweave.core.device import HOST, Device, common_device
from opweave.core.tensor import Tensor, placed, tensor_of
from opweave.core.trace import Trace, context
from opweave.core.variable import Variable, write
from opweave.ir.graph import Graph, Value
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class Closure:
    """A graph, and the tensors that it captures. Its last outputs are the variables `written`."""

    graph: Graph
    captured: dict[Value, Tensor]
    written: tuple[Variable, ...]
    # Where its replay runs, if that is eager.
    device: Device = HOST

    def placed(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """Move the operands or results of an eager replay to its device."""
        return [x if self.device == HOST else placed(x, self.device) for x in tensors]

    @property
    def results(self) -> tuple[Value, ...]:
        return self.graph.outputs[: len(self.graph.outputs) - len(self.written)]

    @property
    def assigned(self) -> tuple[Value, ...]:
        return self.graph.outputs[len(self.results) :]

    def assign(self, tensors: Sequence[Tensor]) -> None:
        for variable, tensor in zip(self.written, tensors, strict=True):
            write(variable, tensor)


def close_over(
    function: Callable[..., Sequence[Tensor]],
    types: Sequence[TensorType],
    trace: Trace | None = None,
    operands: Sequence[Tensor] = (),
) -> Closure:
    """Trace a function of tensors, by default in a new child of the current trace, if any.

    The `operands` that it will be replayed on have a say in its device.
    """
    trace = trace or Trace(context.trace)
    trace.keeps_composites = False  # A transform knows only the primitives in their bodies.
    with trace.active():
        results = function(*[trace.input(type) for type in types])
        graph = trace.finish([*results, *trace.written.values()])
    # An outermost trace has further inputs, for the variables that it reads.
    graph = dataclasses.replace(graph, inputs=graph.inputs[: len(types)])
    captured = captured_by(graph, trace)
    devices = [*trace.devices, *(x.device for x in (*operands, *captured.values()))]
    device = HOST if trace.parent else common_device(devices)
    return Closure(graph, captured, tuple(trace.written), device)


def captured_by(graph: Graph, trace: Trace) -> dict[Value, Tensor]:
    """Return the tensors from outside a trace that a part of its graph reads."""
    variables = {tensor.value: tensor_of(each._array) for each, tensor in trace.variables.items()}
    return {value: variables.get(value, trace.tensor_of(value)) for value in graph.captures}
