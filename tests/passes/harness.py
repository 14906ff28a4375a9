"""Running rules on traced functions, to see which fire and that values stay."""

import dataclasses

import numpy as np

import opweave as ow
from opweave import dtypes
from opweave.execution.tracing import trace_function
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.ir.verify import verify
from opweave.passes.rewrite import Rule, rewrite
from opweave.transforms.replay import Replay

OPEN = dims.fresh(least=1)


def random(*shape, seed=0):
    return ow.asarray(np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32))


def rules_of(*modules):
    return [rule for each in modules for rule in vars(each).values() if isinstance(rule, Rule)]


def traced(shape, function):
    return trace_function(function, [TensorType(dtypes.float32, shape)], keeps_composites=True)


def rewritten(graph, rules):
    """Return the graph after one sweep, and the names of those that fired."""
    fired = set()

    def watched(rule):
        def function(*arguments):
            if (result := rule.function(*arguments)) is not None:
                fired.add(rule.function.__name__)
            return result

        return dataclasses.replace(rule, function=function)

    graph = rewrite(graph, list(map(watched, rules)))
    verify(graph)
    return graph, fired


def assert_same_values(tracing, graph, tolerance):
    shape = [7 if size == OPEN else size for size in graph.inputs[0].type.shape]
    x = ow.asarray(np.random.default_rng(9).normal(size=shape).astype(np.float32))
    operands = [x, *(variable.read() for variable in tracing.read)]
    before, after = (Replay({}).call(each, operands) for each in (tracing.graph, graph))
    for got, want in zip(after, before, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * 10)
