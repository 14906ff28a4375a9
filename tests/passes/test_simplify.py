"""Each rewrite, as text before and after, and a case in which it must not fire."""

import numpy as np

import opweave as ow
from opweave import dtypes
from opweave import operations as ops
from opweave.execution.tracing import trace_function
from opweave.ir.types import TensorType
from opweave.ir.verify import verify
from opweave.passes.prepare import split_prepare
from opweave.passes.simplify import simplify


def ones(*shape):
    return ow.asarray(np.ones(shape, np.float32))


def simplified(function, *shape, strict=False):
    graph = simplify(trace_function(function, [TensorType(dtypes.float32, shape)]).graph, strict)
    verify(graph)
    return split_prepare(graph)[1]


def steps(function, *shape, strict=False):
    return " ".join(n.operation.name for n in simplified(function, *shape, strict=strict).nodes)


def test_views_merge():
    assert steps(lambda x: ops.reshape(ops.reshape(x, [24]), [4, 6]), 2, 3, 4) == "Reshape"
    assert steps(lambda x: ops.matrix_transpose(ops.matrix_transpose(x)), 2, 3) == ""
    assert steps(lambda x: ops.matrix_transpose(x), 1, 3) == "Reshape"
    assert steps(lambda x: x[1:][::-2], 9) == "Slice"


def test_paddings_merge_only_with_the_same_fill():
    assert steps(lambda x: ops.pad(ops.pad(x, [(1, 0)]), [(0, 2)]), 3) == "Pad"
    assert steps(lambda x: ops.pad(ops.pad(x, [(1, 0)], -0.0), [(0, 2)]), 3) == "Pad Pad"


def test_small_powers_become_products():
    assert steps(lambda x: (x**2, x**1), 3) == "multiply"
    assert steps(lambda x: x**3, 3) == "multiply multiply"
    assert steps(lambda x: x**3, 3, strict=True) == "pow"
    assert steps(lambda x: x * ones(1, 1), 3) == "multiply"


def normalised(x):
    return (x @ ones(4, 5) + ones(5) - ones(5) * 3) * (ones(5) * 2) + ones(5)


def test_batch_norm_folds_into_the_weights():
    assert steps(normalised, 3, 4) == "MatMul add"
    assert steps(normalised, 3, 4, strict=True) == "MatMul add subtract multiply add"


def test_a_scale_stays_if_it_varies_by_row_or_the_product_is_shared():
    assert steps(lambda x: (x @ ones(4, 5)) * (ones(3, 1) * 2), 3, 4) == "MatMul multiply"
    assert steps(lambda x: ((y := x @ ones(4, 5)) * 2, y), 3, 4) == "MatMul multiply"


def downsampled(x):
    y = ops.relu(ops.conv(x, ones(3, 3, 2, 2), (1, 1)))
    return ops.conv(y, ones(1, 1, 2, 4), (2, 2)), y


def test_a_stride_moves_back_unless_the_skipped_pixels_are_used():
    def sizes(function):
        return [node.outputs[0].type.shape[1] for node in simplified(function, 1, 10, 10, 2).nodes]

    assert sizes(lambda x: downsampled(x)[0]) == [4, 4, 4]
    assert sizes(downsampled) == [8, 8, 4, 4]


def test_a_loop_projects_its_inputs_beforehand_but_not_a_whole_embedding_table():
    def recur(rows):
        def body(values):
            return values[0] + 1, values[1] + ops.gather(rows, values[0]) @ ones(4, 4)

        return ops.while_loop(lambda v: v[0] < 9, body, [ow.asarray(0), ops.zeros([1, 4])])[1]

    assert steps(recur, 9, 1, 4) == "MatMul While"
    loop = simplified(lambda x: recur(ones(9, 1, 4)), 1).nodes[-1].operation
    assert "MatMul" in [node.operation.name for node in loop.body.nodes]
