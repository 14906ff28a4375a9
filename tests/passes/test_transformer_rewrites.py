"""The rewrites for transformers: as text before and after, by value, and on near misses."""

import math

import numpy as np
import pytest
from passes.harness import assert_same_values, random, rewritten, rules_of, traced

import opweave as ow
from opweave import operations as ops
from opweave.ir.text import to_text
from opweave.ir.verify import verify
from opweave.passes import attention, caches, matchers, slices
from opweave.passes.rewrite import rewrite
from opweave.passes.simplify import VIEW_RULES

RULES = rules_of(attention, caches, matchers)
SHAPE = 2, 3, 4
W, SCALE, OFFSET = random(4, 4), random(4, seed=1), random(4, seed=2)


def mean(x):
    return ops.mean(x, -1, keepdims=True)


def softmax(x, axis):
    weights = ops.exp(x - ops.max(x, 2, keepdims=True))
    return weights / ops.sum(weights, axis, keepdims=True)


def variance(x):
    centred = x - mean(x)
    return mean(centred * centred)


def shifted_normalize(x, centre):
    factor = 1 / ops.sqrt(variance(x) + 1e-3) * SCALE
    return x * factor + (OFFSET - centre * factor)


def fill_cache(x, positions):
    """Write a row along axis 1 in each iteration."""

    def body(values):
        step, cache = values
        return step + 1, ops.where((positions == step)[:, None], ops.sum(cache), cache)

    return ops.while_loop(lambda values: values[0] < 2, body, [ow.asarray(0), x])[1]


def scatter_rows(x, axis):
    def body(values):
        step, cache = values
        rows = ops.moveaxis(cache, axis, 0)
        return step + 1, ops.moveaxis(ops.scatter(rows, step, rows[0] * 2), 0, axis)

    return ops.while_loop(lambda values: values[0] < 2, body, [ow.asarray(0), x])[1]


# For each rule, a function on which it fires and a near miss.
CASES = {
    "match_softmax": (lambda x: softmax(x, 2), lambda x: softmax(x, 1)),
    "drop_shift_before_softmax": (
        lambda x: ops.softmax(x - ops.max(x, 2, keepdims=True)),
        lambda x: ops.softmax(x - ops.max(x, 1, keepdims=True)),
    ),
    "match_gelu": (
        lambda x: x * (0.5 * (1 + ops.erf(x / math.sqrt(2)))),
        lambda x: x * (0.5 * (1 + ops.erf(x / 1.414))),
    ),
    "match_normalize": (
        lambda x: (x - mean(x)) / ops.sqrt(variance(x) + 1e-3),
        lambda x: (x - mean(x)) / ops.sqrt(mean(x * x) + 1e-3),
    ),
    "match_shifted_normalize": (
        lambda x: shifted_normalize(x, mean(x)),
        lambda x: shifted_normalize(x, mean(x * x)),
    ),
    "match_attention": (
        lambda x: ops.softmax(x @ W @ x.mT * 0.5) @ x,
        lambda x: ops.tanh(x @ W @ x.mT * 0.5) @ x,
    ),
    "slice_of_concat": (
        lambda x: ops.concat([-x, x * x], axis=1)[:, :2],
        lambda x: ops.concat([-x, x * x], axis=1)[:, 2:4],
    ),
    "concat_of_slices": (
        lambda x: ops.concat([x[:, :1], x[:, 1:]], axis=1),
        lambda x: ops.concat([x[:, 1:], x[:, :1]], axis=1),
    ),
    "select_of_one_row": (
        lambda x: fill_cache(x, ow.asarray(np.array([0, 1, 2]))),
        lambda x: fill_cache(x, ow.asarray(np.array([0, 0, 1]))),
    ),
}
# The same for the passes that edit a whole graph.
EDITS = {
    slices.push_slices_back: (
        lambda x: ops.tanh(x @ W)[:, :1],
        lambda x: ops.softmax(x @ W, 1)[:, :1],
    ),
    caches.carry_as_scattered: (lambda x: scatter_rows(x, 1), lambda x: scatter_rows(x, 0)),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name, expect_text):
    hit, miss = (traced(SHAPE, function) for function in CASES[name])
    graph, fired = rewritten(hit.graph, RULES)
    assert name in fired
    expect_text(name, before=to_text(hit.graph), after=to_text(graph))
    assert_same_values(hit, graph, 2e-6)
    graph, fired = rewritten(miss.graph, RULES)
    assert name not in fired
    assert_same_values(miss, graph, 2e-6)


def test_every_rule_has_its_cases():
    assert {rule.function.__name__ for rule in RULES} == set(CASES)


@pytest.mark.parametrize("edit", EDITS)
def test_edit(edit, expect_text):
    hit, miss = (traced(SHAPE, function) for function in EDITS[edit])
    before = rewrite(hit.graph, VIEW_RULES)
    edited = edit(before)
    assert edited is not before
    verify(after := rewrite(edited, VIEW_RULES))
    expect_text(edit.__name__, before=to_text(before), after=to_text(after))
    assert_same_values(hit, after, 2e-6)
    unchanged = rewrite(miss.graph, VIEW_RULES)
    assert edit(unchanged) is unchanged
