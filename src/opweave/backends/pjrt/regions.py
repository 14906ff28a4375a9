"""The parts of a program that XLA compiles, once for each combination of sizes."""

import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.backends.pjrt.buffers import jit
from opweave.backends.pjrt.elementwise import Buffer
from opweave.backends.pjrt.faults import Faults
from opweave.backends.pjrt.lowering import Lowering
from opweave.core.device import Device
from opweave.core.primitive import Const
from opweave.ir.graph import Graph, Value
from opweave.primitives.control import While
from opweave.runtime import cancel

# A region drops the code that it used least recently beyond this many combinations of sizes.
MAX_SHAPES = 32
_MAX_LITERAL = 64
# A loop's stretches start at this many iterations, and grow until one takes this long.
_FIRST_ITERATIONS, _STRETCH_SECONDS = 256, 0.05


class Region:
    """Call it with the values of `symbols`, its graph's inputs, and `weights`."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self.graph, self.symbols = graph, tuple(graph.free_symbols)
        self._literals = {v: a for v in graph.captures if (a := _literal(v)) is not None}
        self.weights = [value for value in graph.captures if value not in self._literals]
        self._faults = Faults(graph)
        # A cycle would keep the compiled code and the graph's constants after the program has gone.
        this = weakref.proxy(self)
        self._compiled: Callable[[tuple[int, ...]], Any] = functools.lru_cache(MAX_SHAPES)(
            lambda sizes: jit(lambda *arguments: this._trace(sizes, *arguments), device)
        )

    def __call__(self, sizes: tuple[int, ...], inputs: list[Any], weights: list[Buffer]) -> Any:
        cancel.check()
        status, results = self._compiled(sizes)(inputs, weights)
        self._raise_fault(status, sizes)
        return results

    def _trace(self, sizes: tuple[int, ...], *arguments: Any) -> Any:
        inputs, weights = arguments
        lowering = self._lowering(sizes, inputs, weights)
        return lowering.run(self.graph, self._faults.clear(), inputs)

    def _lowering(self, sizes: Sequence[int], inputs: list[Any], weights: list[Any]) -> Lowering:
        captured = dict(zip([*self.graph.inputs, *self.weights], inputs + weights, strict=True))
        named = dict(zip(self.symbols, sizes, strict=True))
        return Lowering(self._faults, named, captured | self._literals)

    def _raise_fault(self, status: Buffer | None, sizes: Sequence[int]) -> None:
        self._faults.raise_first(status, dict(zip(self.symbols, sizes, strict=True)).__getitem__)


class Loop(Region):
    """A region of one loop. XLA code cannot be stopped, so it runs in stretches of iterations."""

    def __call__(self, sizes: tuple[int, ...], inputs: list[Any], weights: list[Buffer]) -> Any:
        (node,) = self.graph.nodes
        given = dict(zip([*self.graph.inputs, *self.weights], inputs + weights, strict=True))
        carried = [(given | self._literals)[value] for value in node.inputs]
        iterations, goes_on = _FIRST_ITERATIONS, True
        while goes_on:
            cancel.check()
            start = time.perf_counter()
            state, flag = self._compiled(sizes)(inputs, weights, carried, np.int64(iterations))
            status, carried = state
            self._raise_fault(status, sizes)
            goes_on = bool(flag)
            if time.perf_counter() - start < _STRETCH_SECONDS:
                iterations *= 2
        return carried

    def _trace(self, sizes: tuple[int, ...], *arguments: Any) -> Any:
        inputs, weights, carried, iterations = arguments
        loop = self.graph.nodes[0].operation
        assert isinstance(loop, While)
        state = self._faults.clear(), carried
        return self._lowering(sizes, inputs, weights).repeat(loop, state, iterations)


def _literal(value: Value) -> Any:
    """Return a constant that is built into the code, or None.

    Floats stay arguments: XLA regroups sums and products of constants, which changes results.
    """
    constant = value.producer.operation if value.producer else None
    if isinstance(constant, Const) and constant.array.dtype.kind in "biu":
        return constant.array if constant.array.size <= _MAX_LITERAL else None
    return None
