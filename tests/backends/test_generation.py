"""Decoding loops: the cache is written in place, whichever way the graph updates it."""

import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops
from opweave.backends import cpu
from opweave.execution.tracing import trace_function
from opweave.passes.in_place import update_in_place
from opweave.primitives.control import While
from opweave.primitives.ranking import TopK

rng = np.random.default_rng(0)
HEADS, ROOM, DEPTH, STEPS = 2, 70, 8, 40
MIX = ow.asarray(rng.standard_normal((DEPTH, DEPTH), np.float32) / 2)


def written(cache, row, step, axis):
    rows = ops.scatter(ops.moveaxis(cache, axis, 0), step[None], ops.moveaxis(row, axis, 0))
    return ops.moveaxis(rows, 0, axis)


def attend(x, keys, values, seen):
    return ops.softmax(x @ keys.mT + ops.where(seen, 0.0, -1e4)) @ values


def write_then_read(x, cache, step):
    cache = written(cache, ops.stack([x @ MIX, x]), step, 2)
    return attend(x, cache[0], cache[1], ops.iota(ROOM) <= step), cache


def select_then_read(x, cache, step):
    cache = ops.where(ops.iota(ROOM)[:, None] == step, ops.stack([x @ MIX, x]), cache)
    return attend(x, cache[0], cache[1], ops.iota(ROOM) <= step), cache


def append_then_write(x, cache, step):
    """As Hugging Face's `generate` has it."""
    keys, values = (ops.concat(pair, axis=1) for pair in ([cache[0], x @ MIX], [cache[1], x]))
    places, both = ops.iota(ROOM + 1), ops.stack([keys, values])
    seen = (places < step) | (places == ROOM)
    return attend(x, keys, values, seen), written(both[:, :, :-1], both[:, :, -1:], step, 2)


def decoder(layer):
    def turn(values):
        step, x, cache = values
        y, cache = layer(x, cache, step)
        return step + 1, ops.tanh(y @ MIX + x), cache

    def decode(x):
        start = ow.asarray(np.int64(0)), x, ops.zeros((2, HEADS, ROOM, DEPTH), dtype=x.dtype)
        return ops.while_loop(lambda values: values[0] < STEPS, turn, start)[1:]

    return decode


@pytest.mark.parametrize("layer", [write_then_read, select_then_read, append_then_write])
def test_a_turn_never_copies_the_cache(compare, layer):
    x = rng.standard_normal((HEADS, 1, DEPTH), np.float32)
    kernels = compare(decoder(layer), [x], tolerance=1e-3)
    assert all(kernel.native for kernel in kernels)
    each_turn = [kernel for kernel in kernels if kernel.calls >= STEPS]
    assert "attention" in [kernel.kind for kernel in each_turn]
    whole = [k.kind for k in each_turn if str(ROOM) in k.result and str(DEPTH) in k.result]
    assert whole == ["scatter"]

    graph = trace_function(decoder(layer), [ow.Tensor(x).type], keeps_composites=True).graph
    nodes = update_in_place(cpu.optimise(graph, False)).nodes
    (loop,) = (node.operation for node in nodes if isinstance(node.operation, While))
    assert len(loop.in_place) == 1
    assert not any(node.inputs[0].type.size > ROOM * DEPTH for node in reductions(loop.body))


def reductions(graph):
    return [node for node in graph.nodes if node.operation.name == "Reduce"]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_views_of_the_old_cache_keep_its_old_values(backend):
    def turn(values):
        step, cache, total, kept = values
        old = cache.mT[::-1]
        new = ops.scatter(cache, step[None], (total + 1)[None])
        late = ops.sum(old, 1) * ops.sum(new, 0) / 50 + ops.max(cache, 0)
        return step + 1, new, ops.tanh(late), kept + old[0]

    def run(cache):
        start = ow.asarray(np.int64(0)), cache, cache[0], cache[1]
        return ops.while_loop(lambda values: values[0] < 4, turn, start)

    cache = ow.asarray(rng.standard_normal((4, 4), np.float32))
    for got, want in zip(ow.function(run, backend=backend)(cache), run(cache), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64"])
def test_top_k_and_arg_max_rank_ties_and_nan_as_numpy_does(compare, use_target, dtype):
    use_target(len(dtype))

    def ranks(x):
        tops = [TopK(k)(x) for k in (1, 5, x.type.shape[-1] // 2, x.type.shape[-1])]
        return [*tops, ops.argmax(x, 1), ops.argmin(x, 1)]

    rows = [rng.integers(0, 40, (3, length)).astype(dtype) for length in (333, 200, 5, 64)]
    for x in rows if "float" in dtype else ():
        x[0], x[1, ::3], x[1, 1] = -np.inf, np.nan, -np.inf
    rows[1].sort()
    assert all(kernel.native for kernel in compare(ranks, *([x] for x in rows)))
