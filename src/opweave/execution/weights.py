"""The weight store: running a `prepare` graph, and holding each weight once.

A prepared array has a key that says how it is computed and from which weights, so all programs
that prepare the same weights share it. A loaded weight that packing only permutes is dropped, and
rebuilt from its packed form if anyone asks for it.
"""

import contextlib
import dataclasses
import functools
import math
import mmap
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import xxhash

from opweave import config
from opweave.core.primitive import Const, Primitive, origin
from opweave.core.tensor import Tensor
from opweave.core.weight import Weight, unique_name
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.ir.graph import Graph, Value
from opweave.primitives.shape import Concat, Pad, Reshape, Transpose
from opweave.runtime.memory import ALIGNMENT, aligned_copy

# Primitives whose result has every element of every operand.
_LOSSLESS = (Reshape, Transpose, Pad, Concat)
# A smaller weight is not worth dropping, and is copied if that aligns it to a cache line.
_LARGE_BYTES = 1 << 18

# The steps from a weight to its packed form: each a primitive, and its operands' shapes with None
# for the weight's own.
Packing: TypeAlias = Sequence[tuple[Primitive, Sequence[tuple[int, ...] | None]]]

_prepared: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()
_constant_names: dict[int, bytes] = {}


class Preparation:
    """Gives the outputs of a `prepare` graph from the weights that are its inputs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._packings = graph, _packings(graph)

    def __call__(self, sources: Sequence[Weight]) -> list[Array]:
        graph, keys = self._graph, _keys(self._graph, sources)
        ready = {value: _prepared.get(keys[value]) for value in graph.outputs}
        for value, array in ready.items():
            if array is not None:
                drop_sources(sources, self._packings.get(value, ()), array)
        missing = tuple(value for value, array in ready.items() if array is None)
        needed = dataclasses.replace(graph, outputs=missing).pruned()
        last_use = {value: node for node in needed.nodes for value in node.inputs}
        weights = dict(zip(graph.inputs, sources, strict=True))
        arrays: dict[Value, Array] = {}
        given = set(weights)  # These lie in the memory of a source or of a constant.

        def array_of(value: Value) -> Array:
            if value not in arrays:
                arrays[value] = np.asarray(weights[value].peek())
            return arrays[value]

        def keep(value: Value) -> None:
            if value in ready and ready[value] is None:
                array = array_of(value)
                is_ready = array.flags.c_contiguous and array.flags.aligned
                stays = value in given and is_ready and array.nbytes >= _LARGE_BYTES
                if not (stays or array.dtype.hasobject):
                    array = aligned_copy(array)
                    drop_sources(sources, self._packings.get(value, ()), array)
                ready[value] = _prepared[keys[value]] = array

        for value in graph.inputs:
            keep(value)
        for node in needed.nodes:
            assert isinstance(node.operation, Primitive)
            with origin(*node.origins):
                try:
                    (result,) = node.operation.evaluate(*(Tensor(array_of(v)) for v in node.inputs))
                    arrays[node.outputs[0]] = array = result.numpy()
                    if isinstance(node.operation, Const) or any(
                        v in given and np.may_share_memory(array, arrays[v]) for v in node.inputs
                    ):
                        given.add(node.outputs[0])
                    keep(node.outputs[0])
                except MemoryError as error:
                    raise OpweaveError(f"There is not enough memory: {error}") from None
            for value in {*node.inputs, *node.outputs}:
                if last_use.get(value, node) is node:
                    del arrays[value]
        return [array for array in ready.values() if array is not None]

    def manifest(self, sources: Sequence[Weight]) -> list[tuple[bytes, Any]]:
        """Return each prepared array's key, and how each source that it holds whole is packed."""
        keys = _keys(self._graph, sources)
        return [(keys[value], self._packings.get(value, ())) for value in self._graph.outputs]


def share(key: bytes, array: Array) -> Array:
    """Offer a prepared array to later programs, and return the one that all of them use."""
    return _prepared.setdefault(key, array)


def drop_sources(
    sources: Sequence[Weight], packings: Sequence[tuple[int, Packing]], packed: Array
) -> None:
    for index, steps in packings:
        sources[index].drop(functools.partial(_unpack, packed, steps, sources[index].type[1]))


def spill_sources(sources: Sequence[Weight], prepared: Sequence[Array]) -> None:
    """Move to a nameless file the loaded weights that the program reads only in a narrower form.

    They cannot be rebuilt from that, and saving or packing again needs them exactly. Where there
    is no room for the file, they stay in memory.
    """
    arrays = {each: np.asarray(each.peek()) for each in sources if each.can_drop}
    unused = {
        weight: array
        for weight, array in arrays.items()
        if array.nbytes >= _LARGE_BYTES and not array.dtype.hasobject
        if not any(np.may_share_memory(array, each) for each in prepared)
    }
    if not unused:
        return
    import tempfile  # It is slow to import, and few models need it.

    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=config.cache_dir()) as file:
        starts = []
        for array in unused.values():
            starts.append(file.seek(-(-file.tell() // ALIGNMENT) * ALIGNMENT))
            file.write(_bytes_of(array))
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for (weight, array), start in zip(unused.items(), starts, strict=True):
            spilled = np.frombuffer(mapped, array.dtype, array.size, start).reshape(array.shape)
            weight.drop(spilled.view)


def _bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _unpack(packed: Array, steps: Packing, shape: tuple[int, ...]) -> Array:
    """Pack the elements' indices in the same way, to see where each one went."""
    if all(isinstance(primitive, Reshape) for primitive, _ in steps):
        return packed.reshape(shape)
    size = math.prod(shape)
    indices: Any = np.arange(size, dtype=np.min_scalar_type(size)).reshape(shape)
    for primitive, shapes in steps:
        operands = [indices if s is None else np.full(s, size, indices.dtype) for s in shapes]
        indices = primitive.reference(*operands)
    elements = np.empty(size + 1, packed.dtype)  # All that is not the weight's goes to the last.
    elements[indices] = packed
    elements.flags.writeable = False
    return elements[:size].reshape(shape)


def _packings(graph: Graph) -> dict[Value, list[tuple[int, Packing]]]:
    """Return for each value the large inputs that it holds whole, and the steps from each."""
    found: dict[Value, list[tuple[int, Packing]]] = {
        value: [(index, ())]
        for index, value in enumerate(graph.inputs)
        if value.type.size * value.type.dtype.itemsize >= _LARGE_BYTES
        and not value.type.dtype.hasobject
    }
    for node in graph.nodes:
        if isinstance(primitive := node.operation, _LOSSLESS):
            packings: dict[int, Packing] = {}
            for position, operand in enumerate(node.inputs):
                for index, steps in found.get(operand, ()):
                    shapes: list[Any] = [value.type.shape for value in node.inputs]
                    shapes[position] = None
                    packings[index] = (*steps, (primitive, shapes))
            found[node.outputs[0]] = list(packings.items())
    return found


def _keys(graph: Graph, sources: Sequence[Weight]) -> dict[Value, bytes]:
    keys = dict(zip(graph.inputs, (source.name for source in sources), strict=True))
    for node in graph.nodes:
        if isinstance(node.operation, Const):
            keys[node.outputs[0]] = _constant_name(node.operation.array)
        else:
            parts = [repr(node.operation).encode(), *(keys[value] for value in node.inputs)]
            keys[node.outputs[0]] = xxhash.xxh3_128_digest(b"|".join(parts))
    return keys


def content_name(array: Array) -> bytes:
    return xxhash.xxh3_128_digest(_bytes_of(array)) + f"{array.dtype.type}{array.shape}".encode()


def _constant_name(array: Array) -> bytes:
    """A constant is read-only, so it is hashed once."""
    if id(array) not in _constant_names:
        _constant_names[id(array)] = unique_name() if array.dtype.hasobject else content_name(array)
        weakref.finalize(array, _constant_names.pop, id(array), None).atexit = False
    return _constant_names[id(array)]
