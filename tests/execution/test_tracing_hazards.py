"""Programs that give a wrong result or never compile unless tracing takes special care."""

import itertools

import numpy as np
import pytest

import opweave as ow
from opweave.execution.tracing import trace_function
from opweave.ir import dims
from opweave.ir.types import TensorType


@pytest.mark.parametrize("size", [3, 9, 5000])
def test_an_array_that_is_rewritten_between_uses(size):
    def sums(x):
        mask, found = np.zeros(size, np.float32), []
        for index in range(3):
            mask[index] = 1
            found.append(ow.sum(x * mask))
        mask[:] = 7
        return ow.stack(found)

    x = ow.ones(size)
    assert ow.function(sums, backend="numpy")(x).numpy().tolist() == [1, 2, 3]
    assert ow.grad(lambda x: ow.sum(sums(x)))(x).numpy()[:3].tolist() == [3, 2, 1]


def test_an_array_that_is_rewritten_after_an_assignment():
    variable = ow.Variable(np.zeros(9, np.float32))

    @ow.function(backend="numpy")
    def assign(x):
        values = np.ones(9, np.float32)
        variable.assign(values)
        values[:] = 5
        return x + variable

    assert assign(ow.ones(9)).numpy().tolist() == [2] * 9
    assert variable.numpy().tolist() == [1] * 9


@pytest.mark.parametrize("op", ["Size", "Shape"])
def test_a_size_beyond_int32(op):
    def huge(x):
        return ow.broadcast_to(ow.reshape(x, [-1, 1]), [x.shape[0], 2**30])

    def size(x, out_type=ow.int32):
        return ow.sum(getattr(ow.raw, op)(ow.reshape(huge(x), [-1]), out_type=out_type))

    for signature in None, [ow.TensorSpec(ow.float32, [None])]:
        compiled = ow.function(size, input_signature=signature)
        assert int(compiled(ow.ones(1))) == 2**30
        with pytest.raises(ow.ShapeError, match="3221225472 does not fit int32"):
            compiled(ow.ones(3))
    assert int(ow.function(lambda x: size(x, ow.int64))(ow.ones(3))) == 3 * 2**30


def shrink(x):
    """Every step uses the size several times, in ways that do not simplify."""
    for _ in range(12):
        x = ow.concat([x[1:-1:2], x[-7:], x[2::3]])
    return x


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_long_chains_of_slices_on_an_open_axis(backend):
    compiled = ow.function(
        lambda x: ow.sum(shrink(x) * 2),
        input_signature=[ow.TensorSpec(ow.float32, [None])],
        backend=backend,
    )
    for length in (50, 0, 1, 8):
        x = np.arange(length, dtype=np.float32)
        wanted = x
        for _ in range(12):
            wanted = np.concatenate([wanted[1:-1:2], wanted[-7:], wanted[2::3]])
        assert float(compiled(x)) == wanted.sum() * 2


def test_a_loop_whose_sizes_come_from_a_registered_op():
    @ow.register_op("Positives", results=lambda x: ow.TensorSpec(x.dtype, [None]))
    def positives(x):
        return x[x > 0]

    def repeat(x):
        def body(state):
            return state[0] + 1, shrink(shrink(ow.raw.Positives(state[1] - 1)))

        return ow.while_loop(lambda state: state[0] < 3, body, (0, x))[1]

    x = ow.arange(40, dtype=ow.float32)
    np.testing.assert_array_equal(ow.function(repeat, backend="numpy")(x), repeat(x))


def test_trimming_both_ends_keeps_a_short_size():
    def trim(x):
        for _ in range(200):
            x = x[1:-1]
        return x

    size = dims.fresh()
    graph = trace_function(trim, [TensorType(np.dtype("float32"), (size,))]).graph
    assert graph.outputs[0].type.shape == (dims.maximum(size - 400, 0),)


def test_a_size_that_a_rewrite_makes_constant_is_still_bound():
    @ow.function
    def head(x, counts):
        return ow.raw.Slice(x, [0], ow.concat([ow.asarray([2]), counts * 2])[:1]) * 2

    assert head(ow.ones(5), ow.asarray(np.arange(100))).numpy().tolist() == [2, 2]


def test_every_small_slice_of_an_open_axis():
    size, ends = dims.Symbol(), [None, -4, -2, -1, 0, 1, 3]
    for part in itertools.starmap(slice, itertools.product(ends, ends, [1, 2, -1, -3])):
        types = [TensorType(np.dtype("float32"), (size.dim,))]
        (result,) = trace_function(lambda x, part=part: x[part], types).graph.outputs
        start = result.producer.operation.starts[0] if result.producer else 0
        for length in range(6):
            first, count = (
                dims.substitute(dim, {size: length}.get) for dim in (start, result.type.size)
            )
            assert [first + n * part.step for n in range(count)] == [*range(length)[part]]
