"""What the lowerings of arithmetic leave in a graph, which comparing results cannot show."""

import numpy as np
import pytest

from opweave import dtypes
from opweave import operations as ops
from opweave.core import known
from opweave.execution.tracing import trace_function
from opweave.frontends.graph.registry import REGISTRY
from opweave.frontends.tensorflow import catalog  # noqa: F401  It fills the registry.
from opweave.ir import dims
from opweave.ir.types import TensorType

BATCH = dims.fresh(least=1)


def lower(name, *inputs, **attributes):
    return REGISTRY[name](inputs, attributes, None)


def nodes_of(function, *shapes):
    types = [TensorType(dtypes.float32, shape) for shape in shapes]
    return trace_function(function, types).graph.nodes


@pytest.mark.parametrize(
    ("equation", "shapes", "transposes"),
    [
        ("abc,cde->abde", [(BATCH, 5, 4), (4, 2, 3)], 0),
        ("abcd,cde->abe", [(BATCH, 5, 2, 3), (2, 3, 4)], 0),
        ("cd,...c->...d", [(4, 3), (BATCH, 5, 4)], 0),
        ("aecd,abcd->acbe", [(BATCH, 7, 2, 4), (BATCH, 5, 2, 4)], 2),
        ("acbe,aecd->abcd", [(BATCH, 2, 5, 7), (BATCH, 7, 2, 4)], 2),
    ],
)
def test_einsum_is_one_product_with_the_fewest_transposes(equation, shapes, transposes):
    nodes = nodes_of(lambda x, y: lower("Einsum", x, y, equation=equation), *shapes)
    names = [node.operation.name for node in nodes if node.operation.name != "Reshape"]
    assert sorted(names) == ["MatMul"] + ["Transpose"] * transposes


def test_einsum_puts_weights_on_the_right():
    weights = ops.asarray(np.ones((3, 4), "float32"))
    nodes = nodes_of(lambda x: lower("Einsum", weights, x, equation="ij,jk->ik"), (4, BATCH))
    (product,) = (node for node in nodes if node.operation.name == "MatMul")
    assert [value.is_weight_only for value in product.inputs] == [False, True]


def test_arithmetic_on_sizes_stays_known():
    def function(x):
        shape, four = ops.shape_of(x, dtypes.int32), ops.asarray(np.int32(4))
        size = lower("Prod", shape, ops.asarray([0]))
        rest = lower("FloorMod", lower("AddV2", shape[0], four), four)
        chosen = lower("SelectV2", lower("Equal", shape[1], four), size, rest)
        flag = lower("Cast", lower("Cast", size, DstT=dtypes.bool_), DstT=dtypes.int64)
        results = lower("Maximum", size, four), rest, chosen, flag
        assert [known.elements(r).item() for r in results] == [6 * BATCH, BATCH % 4, BATCH % 4, 1]
        return x

    # All that is left is the check that the open size fits an int32.
    assert [node.operation.name for node in nodes_of(function, (BATCH, 6))] == ["Require"]
