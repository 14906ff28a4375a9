"""Failed checks, as a value. XLA code cannot raise, so it runs on and returns the first failure.

A status is a vector of words: the number of the failed node counting from 1, or else 0, and then
the bits of the elements for its message.
"""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from opweave.backends.pjrt.elementwise import Buffer
from opweave.dtypes import DType
from opweave.ir.dims import Dim, Symbol
from opweave.ir.graph import Graph, Node
from opweave.primitives.checks import Check, Require


class Faults:
    """The checks of one graph. Without any, its status is None."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = [n for n in graph.walk() if isinstance(n.operation, Check | Require)]
        self._numbers = {node: number for number, node in enumerate(self._nodes, 1)}
        self._width = max((max(len(node.inputs), 1) for node in self._nodes), default=0)

    def clear(self) -> Buffer | None:
        return jnp.zeros(self._width, np.uint64) if self._nodes else None

    def check(self, status: Buffer, node: Node, passed: Buffer, *details: Buffer) -> Buffer:
        if not passed.size:
            return status
        flags = passed.reshape(-1)
        index = lax.argmin(flags.astype(np.uint8), 0, np.int64) if details else 0
        found = [jnp.broadcast_to(x, passed.shape).reshape(-1)[index] for x in details]
        return jnp.where(flags.all(), status, self.fail(status, node, found))

    def fail(self, status: Buffer, node: Node, details: Sequence[Buffer] = ()) -> Buffer:
        words = [jnp.asarray(self._numbers[node], np.uint64), *map(_as_word, details)]
        failed = jnp.pad(jnp.stack(words), (0, self._width - len(words)))
        return jnp.where(status[0] == 0, failed, status)

    def raise_first(self, status: Buffer | None, value_of: Callable[[Symbol], Dim]) -> None:
        if status is None or not (words := np.asarray(status))[0]:
            return
        node = self._nodes[int(words[0]) - 1]
        if isinstance(node.operation, Check):
            types = [value.type.dtype for value in node.inputs[1:]]
            pairs = zip(words[1:], types, strict=False)
            error = node.operation.error([word.astype(_bits(t)).view(t) for word, t in pairs])
        else:
            assert isinstance(node.operation, Require)
            error = node.operation.error(value_of)
        error.node = node.origin
        raise error


def _bits(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _as_word(element: Buffer) -> Buffer:
    return element.view(_bits(element.dtype)).astype(np.uint64)
