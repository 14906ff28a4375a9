"""The text form, the verifier and pruning, on traced graphs and on damaged copies of them."""

import dataclasses
import random

import numpy as np
import pytest

from opweave import dtypes
from opweave import operations as ops
from opweave.core.primitive import origin
from opweave.execution.tracing import trace_function
from opweave.ir import dims
from opweave.ir.graph import Node
from opweave.ir.text import to_text
from opweave.ir.types import TensorType
from opweave.ir.verify import verify


def graph_of(function):
    return trace_function(function, [TensorType(dtypes.float32, (dims.fresh(least=1), 4))]).graph


def branch(x, y):
    return ops.cond(ops.sum(x) > 0, lambda: [x + y], lambda: [x * 2])[0]


def loop(x, y):
    return ops.while_loop(lambda v: ops.sum(v[0]) < 9, lambda v: [v[0] + ops.exp(y)], [x])[0]


def data_dependent(x, y):
    (places,) = ops.host_call(np.flatnonzero, [y], [(dtypes.int64, [None])])
    return x + ops.astype(ops.sum(places), x.dtype)


STEPS = [
    lambda x, y: x * y,
    lambda x, y: ops.tanh(x[::-1]),
    lambda x, y: x - ops.mean(y, 0),
    lambda x, y: x @ np.eye(4, dtype="float32"),
    lambda x, y: ops.concat([x, y])[::2],
    branch,
    loop,
    data_dependent,
]


def random_graph(seed):
    def function(x):
        rng, values = random.Random(seed), [x]
        for _ in range(6):
            values.append(rng.choice(STEPS)(values[-1], rng.choice(values)))
        return values[-1]

    return graph_of(function)


def with_nodes(graph, nodes):
    return dataclasses.replace(graph, nodes=tuple(nodes))


def test_text_names_values_symbols_and_origins():
    def function(x):
        with origin("layer\none"):
            y = x * 2
        return ops.sum(y, 1, keepdims=True)

    assert to_text(graph_of(function)).splitlines() == [
        "graph(%0: float32[s0, 4]):",
        "  %1: float32[] = Const(array=2.0)",
        "  %2: float32[s0, 4] = multiply(%0, %1)  # layer\\none",
        "  %3: float32[s0, 1] = Reduce(%2, combine=add, axes=[1])",
        "  return %3",
    ]


@pytest.mark.parametrize("seed", range(12))
class TestRandomGraph:
    def test_text_is_the_same_for_every_trace(self, seed):
        assert to_text(random_graph(seed)) == to_text(random_graph(seed))

    def test_text_has_a_line_for_every_node(self, seed):
        graph = random_graph(seed)
        graphs = 1 + sum(len(node.operation.graphs) for node in graph.walk())
        assert len(to_text(graph).splitlines()) == len([*graph.walk()]) + 2 * graphs

    def test_it_verifies_but_not_without_any_one_node(self, seed):
        graph = random_graph(seed)
        verify(graph)
        for dropped in (node for node in graph.nodes if not node.has_effect):
            with pytest.raises(AssertionError):
                verify(with_nodes(graph, (node for node in graph.nodes if node is not dropped)))

    def test_a_use_before_its_definition_is_caught(self, seed):
        graph = random_graph(seed)
        with pytest.raises(AssertionError, match="before its definition"):
            verify(with_nodes(graph, reversed(graph.nodes)))

    def test_a_second_definition_is_caught(self, seed):
        graph = random_graph(seed)
        with pytest.raises(AssertionError, match="again"):
            verify(with_nodes(graph, [*graph.nodes, graph.outputs[0].producer]))

    def test_an_unbound_symbol_is_caught(self, seed):
        with pytest.raises(AssertionError, match="unbound symbol"):
            verify(dataclasses.replace(random_graph(seed), symbols=frozenset()))

    def test_a_wrong_type_is_caught_and_pruned_if_unused(self, seed):
        graph = random_graph(seed)
        last = graph.outputs[0].producer
        mistyped = Node(last.operation, last.inputs, [TensorType(dtypes.int8, ())])
        damaged = with_nodes(graph, [*graph.nodes, mistyped])
        with pytest.raises(AssertionError, match="is typed int8"):
            verify(damaged)
        assert damaged.pruned().nodes == graph.nodes
