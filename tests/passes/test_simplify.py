"""Each rewrite as text before and after and by value, and cases in which it must not fire."""

import numpy as np
import pytest
from passes.harness import OPEN, assert_same_values, random, rewritten, rules_of, traced

import opweave as ow
from opweave import dtypes
from opweave import operations as ops
from opweave.ir.text import to_text
from opweave.passes import algebra, folding, loops, strides, views
from opweave.passes.prepare import split_prepare
from opweave.passes.simplify import simplify

RULES = rules_of(algebra, folding, loops, strides, views)
MAGIC = 12582912.0  # 1.5 * 2**23: adding it to a float32 rounds to a whole number.

W, A, B, S = random(4, 9), random(9, seed=1), random(9, seed=2), random(9, seed=3)
WEIGHTS, BIAS, MEAN, VARIANCE = (ow.Variable(x) for x in (W, A, B, S))
INFINITE, ROUNDER = (ow.Variable(np.full(9, n, np.float32)) for n in (np.inf, MAGIC))


def batch_norm(x):
    return (x @ WEIGHTS + BIAS - MEAN) * (1 / ops.sqrt(VARIANCE + 0.5)) + B


def downsample(x):
    y = ops.relu(ops.conv(x, random(3, 3, 2, 2), (1, 1)))
    return y[:, ::2, ::2], y


def recur(rows, test, start=0, step=1):
    def body(values):
        return values[0] + step, values[1] + ops.gather(rows, values[0]) @ W

    return ops.while_loop(test, body, [ow.asarray(start), ops.zeros([1, 9])])[1]


def count(rows):
    return ops.from_dims(rows.type.shape[0], dtypes.int32)


def checked_loop(rows):
    def body(values):
        ops.require(rows.type.shape[0] - 2, "Too short.")
        return values[0] + 1, values[1] + ops.gather(rows, values[0]) @ W

    initial = [ow.asarray(0), ops.zeros([1, 9])]
    return ops.while_loop(lambda v: v[0] < count(rows), body, initial)[1]


# A rule's name, and then what the case shows: the input's shape and a function.
FIRES = {
    "merge_reshapes": ((2, 3, 4), lambda x: ops.reshape(ops.reshape(x, [24]), [4, 6])),
    "merge_transposes": (
        (2, 3, 4),
        lambda x: ops.permute_dims(ops.permute_dims(x, [1, 0, 2]), [0, 2, 1]),
    ),
    "merge_transposes.unit_axis": ((1, 3), ops.matrix_transpose),
    "merge_slices": ((9,), lambda x: x[1:][::-2]),
    "merge_pads": ((3,), lambda x: ops.pad(ops.pad(x, [(1, 0)]), [(0, 2)])),
    "drop_factor_of_one": ((3,), lambda x: (x * 1 / 1) ** 1 + 2),
    "square_by_product": ((3,), lambda x: ow.raw.Pow(x, 2.0)),
    "cube_by_products": ((3,), lambda x: ow.raw.Pow(x, 3.0)),
    "cube_by_products.half": ((3,), lambda x: ops.astype(x, dtypes.float16) ** 3),
    "fold_scale": ((3, 4), lambda x: (x @ W + A) * S),
    "fold_scale.variable_bias": ((3, 4), lambda x: (x @ WEIGHTS + BIAS) * 0.125),
    "fold_scale.batch_norm": ((3, 4), batch_norm),
    "merge_biases": ((3, 4), lambda x: x @ W + A - B),
    "slice_before_pointwise_conv": (
        (1, 5, 5, 2),
        lambda x: ops.conv(x, random(1, 1, 2, 9), (2, 2)),
    ),
    "push_stride_back": ((1, 10, 10, 2), lambda x: downsample(x)[0]),
    "hoist_product_of_rows": ((OPEN, 1, 4), lambda x: recur(x, lambda v: v[0] < count(x))),
    "hoist_product_of_rows.down": ((200, 1, 4), lambda x: recur(x, lambda v: v[0] >= 0, 199, -1)),
}
STAYS = {
    "merge_reshapes.not_adjacent": ((2, 3), lambda x: ops.reshape(-ops.reshape(x, [6]), [3, 2])),
    "merge_transposes.single": ((2, 3), ops.matrix_transpose),
    "merge_slices.reversal": ((9,), lambda x: x[::-1]),
    "merge_pads.other_fill": ((3,), lambda x: ops.pad(ops.pad(x, [(1, 0)], -0.0), [(0, 2)])),
    "drop_factor_of_one.broadcast": ((3,), lambda x: x * ow.ones((1, 1))),
    "square_by_product.other_power": ((3,), lambda x: x**2.5),
    "cube_by_products.several_powers": ((2,), lambda x: x ** ow.asarray([3.0, 1.0])),
    "fold_scale.by_row": ((3, 4), lambda x: (x @ W) * random(3, 1)),
    "fold_scale.shared": ((3, 4), lambda x: ((y := x @ W) * 2, y)),
    "fold_scale.infinity": ((3, 4), lambda x: (x @ W) * np.inf),
    "fold_scale.variable": ((3, 4), lambda x: (x @ W) * INFINITE),
    "fold_scale.huge_weights": ((3, 4), lambda x: (x * 1e-30 @ (W * 1e35)) * 1e5),
    "fold_scale.tiny": ((3, 4), lambda x: (x * 1e30 @ (W * 1e-20)) * 1e-30),
    "fold_scale.rounded": ((3, 4), lambda x: (x @ W + MAGIC) * 2.0**-15),
    "fold_scale.half": ((3, 4), lambda x: ops.astype(x, "float16") @ ops.astype(W, "float16") * 3),
    "merge_biases.rounding": ((3, 4), lambda x: x @ W + MAGIC - MAGIC),
    "merge_biases.bias_and_rounding": ((3, 4), lambda x: x @ W + A + MAGIC - MAGIC),
    "merge_biases.variable": ((3, 4), lambda x: x @ W + ROUNDER - ROUNDER),
    "slice_before_pointwise_conv.window": (
        (1, 5, 5, 2),
        lambda x: ops.conv(x, random(2, 2, 2, 3), (2, 2)),
    ),
    "push_stride_back.shared": ((1, 10, 10, 2), downsample),
    "hoist_product_of_rows.few_trips": ((99, 1, 4), lambda x: recur(x, lambda v: v[0] < 3)),
    "hoist_product_of_rows.open": ((OPEN, 1, 4), lambda x: recur(x, lambda v: v[0] < 3)),
    "hoist_product_of_rows.early_exit": (
        (200, 1, 4),
        lambda x: recur(x, lambda v: (v[0] < 200) & (ops.sum(v[1] * v[1]) < 1)),
    ),
    "hoist_product_of_rows.embedding": ((1,), lambda x: recur(random(3, 1, 4), lambda v: v[0] < 3)),
    "hoist_product_of_rows.checked": ((OPEN, 1, 4), checked_loop),
}


@pytest.mark.parametrize("case", FIRES)
def test_rule_fires(case, expect_text):
    tracing = traced(*FIRES[case])
    graph, fired = rewritten(tracing.graph, RULES)
    assert case.partition(".")[0] in fired
    expect_text(case, before=to_text(tracing.graph), after=to_text(graph))
    assert_same_values(tracing, graph, 1e-6)
    assert_same_values(tracing, simplify(tracing.graph, False), 1e-6)


@pytest.mark.parametrize("case", STAYS)
def test_rule_does_not_fire(case):
    tracing = traced(*STAYS[case])
    assert rewritten(tracing.graph, RULES)[1] == set()
    assert_same_values(tracing, simplify(tracing.graph, False), 0)


def test_every_rule_has_both_kinds_of_case():
    names = {rule.function.__name__ for rule in RULES}
    for cases in FIRES, STAYS:
        assert {case.partition(".")[0] for case in cases} == names


@pytest.mark.parametrize("case", [c for c in FIRES if c.startswith(("cube", "fold", "merge_b"))])
def test_strict_leaves_inexact_rules_out(case):
    graph = traced(*FIRES[case]).graph
    assert to_text(simplify(graph, True)) == to_text(graph)


def test_folded_weights_are_prepared(expect_text):
    prepare, run = split_prepare(simplify(traced((3, 4), batch_norm).graph, False))
    assert [node.operation.name for node in run.nodes] == ["MatMul", "add"]
    expect_text("split_prepare", prepare=to_text(prepare), run=to_text(run))
