"""Matchers, and slices that go back through a network: what is left, and that values stay."""

import math

import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops
from opweave.execution.tracing import trace_function
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.ir.verify import verify
from opweave.passes.prepare import split_prepare
from opweave.passes.simplify import simplify

rng = np.random.default_rng(0)
X = rng.standard_normal((3, 7, 8), np.float32)
SCALE, OFFSET, W, UP = (
    ow.asarray(rng.standard_normal(s, np.float32)) for s in (8, 8, (8, 8), (8, 20))
)


def simplified(function, shape=X.shape, strict=False):
    tracing = trace_function(function, [TensorType(X.dtype, shape)], keeps_composites=True)
    verify(graph := simplify(tracing.graph, strict))
    np.testing.assert_allclose(ow.function(function)(X), function(ow.asarray(X)), 1e-4, 1e-4)
    return split_prepare(graph)[1].nodes


def steps(function, **options):
    return " ".join(node.operation.name for node in simplified(function, **options))


def softmax(x, shift=1, total=1):
    weights = ops.exp(x - ops.max(x, shift, keepdims=True))
    return weights / ops.sum(weights, total, keepdims=True)


def mean(x):
    return ops.mean(x, -1, keepdims=True)


def layer_norm(x):
    return (x - mean(x)) / ops.sqrt(mean((x - mean(x)) ** 2) + 1e-3)


def keras_layer_norm(x):
    centred = x - mean(x)
    variance = ops.maximum(mean(centred * centred) - mean(centred) * mean(centred), 0)
    factor = 1 / ops.sqrt(variance + 1e-3) * SCALE
    return x * factor + (OFFSET - mean(x) * factor)


@pytest.mark.parametrize(
    ("function", "found"),
    [
        (softmax, "Softmax"),
        (lambda x: ops.softmax(x - ops.max(x, -1, keepdims=True)), "Softmax"),
        (layer_norm, "Normalize"),
        (keras_layer_norm, "Normalize multiply add"),
        (lambda x: x * (0.5 * (1 + ops.erf(x / math.sqrt(2)))), "Gelu"),
        (lambda x: 0.5 * x * ops.erfc(-x * math.sqrt(0.5)), "Gelu"),
    ],
)
def test_a_formula_is_found_unless_strict(function, found):
    assert steps(function) == found
    assert steps(function, strict=True) != found


@pytest.mark.parametrize(
    "function",
    [
        lambda x: softmax(x, shift=2),
        lambda x: (x - mean(x)) / ops.sqrt(mean(x * x) + 1e-3),
        lambda x: 0.5 * x * (1 + ops.erf(x / 1.414)),
        lambda x: 0.5 * x * ops.erfc(x * math.sqrt(0.5)),
    ],
)
def test_a_near_miss_is_left_alone(function):
    assert {"Softmax", "Normalize", "Gelu"}.isdisjoint(steps(function).split())


@pytest.mark.parametrize(
    "function",
    [
        softmax,
        layer_norm,
        keras_layer_norm,
        lambda x: 0.5 * x * ops.erfc(-x * math.sqrt(0.5)),
        lambda x: softmax(x @ x.mT, -1, -1) @ x,
    ],
)
def test_a_formula_of_weights_alone_is_prepared(function):
    """A decoder's constant prompt goes through its first layer like this."""
    weights = ow.Variable(X[::-1])
    assert steps(lambda x: x + function(+weights)) == "add"


def dense(x, weights):
    """As TensorFlow writes it, with the batch and the tokens in one axis."""
    rows = ow.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
    return ow.reshape(rows @ weights, (*x.shape[:2], weights.shape[1]))


def block(x):
    x = keras_layer_norm(x + ow.nn.attention(dense(x, W), x, x, causal=True))
    return ops.gelu(dense(x, UP))


def products(nodes):
    kept = (node for node in nodes if node.operation.name in ("MatMul", "Attention"))
    return [node.outputs[0].type.size for node in kept]


@pytest.mark.parametrize("token", [0, -1])
def test_only_the_token_that_is_read_is_computed(token):
    assert products(simplified(lambda x: block(x)[:, token])) == [3 * 8, 3 * 8, 3 * 20]
    batch, length = dims.fresh(least=1), dims.fresh(least=1)
    nodes = simplified(lambda x: block(x)[:, token], (batch, length, 8))
    assert products(nodes) == [batch * 8, batch * 8, batch * 20]


@pytest.mark.parametrize(
    "read",
    [
        lambda y: y[:, 0] + y[:, 1],
        lambda y: y[:, 0] + ops.sum(y, 1),
        lambda y: ops.softmax(y, 1)[:, 0],
    ],
)
def test_a_slice_stops_where_other_tokens_matter(read):
    assert products(simplified(lambda x: read(dense(x, UP)))) == [3 * 7 * 20]
