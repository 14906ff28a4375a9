"""One table of examples drives the gradient and batching tests of every primitive."""

import inspect
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops
from opweave.core.primitive import Primitive
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.stages import compile_program
from opweave.execution.tracing import trace_function
from opweave.ir.types import TensorType
from opweave.primitives import elementwise, indexing, linalg, reduce, shape
from opweave.primitives.indexing import Gather


class Case(NamedTuple):
    """An operand is a shape, for floats drawn from `span`, or else an array."""

    function: object
    operands: list
    span: tuple = (-2, 2)

    def draw(self, seed):
        random = np.random.default_rng(seed)
        return [
            random.uniform(*self.span, x) if isinstance(x, tuple) else np.roll(x, seed)
            for x in self.operands
        ]


def unary(names, span=(-2, 2)):
    return {name: Case(getattr(ops, name), [(2, 3)], span) for name in names.split()}


def binary(names, span=(-2, 2)):
    return {name: Case(getattr(ops, name), [(2, 1, 3), (2, 1)], span) for name in names.split()}


def through_complex(function):
    def parts(x, y):
        z = ops.astype(function(ops.complex(x, y)), np.dtype(np.complex128))
        return ops.real(z) + 2 * ops.imag(z)

    return Case(parts, [(3,), (3,)], (0.2, 0.7))


def scatter(combine):
    operands = [(4, 2), np.array([3, 0, 3, 7, -1]), (5, 2)]
    return Case(lambda x, places, rows: ops.scatter(x, places, rows, combine), operands)


def conv(image, kernel, *layout):
    return Case(lambda x, w: ops.conv(x, w, *layout), [image, kernel])


WITH_ZEROS = np.array([[1.0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])
CASES = {
    **unary("negative abs exp expm1 sin cos atan sinh cosh tanh asinh sigmoid erf erfc"),
    **unary("floor ceil round relu softmax log_softmax"),
    **unary("sqrt log log1p acosh", (1.2, 3)),
    **unary("tan asin acos atanh", (-0.8, 0.8)),
    **binary("add subtract multiply maximum minimum atan2"),
    **binary("divide pow fmod remainder", (0.5, 3)),
    "where": Case(lambda x, y: ops.where(x > y, x * y, y), [(2, 3), (3,)]),
    "complex_abs": through_complex(ops.abs),
    "complex_conj": through_complex(lambda z: ops.conj(z) * z * z),
    "complex_pow": through_complex(lambda z: ops.pow(z, ops.exp(z)) / ops.sqrt(z)),
    "complex_matmul": through_complex(lambda z: ops.matmul(z[:, None], z[None])),
    "reshape": Case(lambda x: ops.reshape(x, [3, 2]), [(2, 3)]),
    "transpose": Case(lambda x: ops.permute_dims(x, [2, 0, 1]), [(2, 3, 4)]),
    "broadcast": Case(lambda x: ops.broadcast_to(x, [2, 3, 4]), [(3, 1)]),
    "slice": Case(lambda x: ops.index(x, np.s_[1:, ::-1, 1::3, 5::-2]), [(3, 2, 6, 7)]),
    "empty_slice": Case(lambda x: ops.index(x, np.s_[:, -9::-1]), [(4, 3)]),
    "slices": Case(
        lambda x: x[:, 1:3] * x[:, 2:4] * x[:, 5:7] + x[:1, :2] * x[1:, :2][0], [(2, 8)]
    ),
    "concat": Case(lambda x, y: ops.concat([x, y, x], axis=1), [(2, 1), (2, 3)]),
    "pad": Case(lambda x, fill: ops.pad(x, [(1, 0), (2, 1)], fill), [(2, 3), ()]),
    "sum": Case(lambda x: ops.sum(x, [0, 2]), [(2, 3, 4)]),
    "prod": Case(lambda x: ops.prod(x, [0, 2]), [(2, 3, 2)]),
    "prod_with_zeros": Case(lambda x: ops.prod(x * WITH_ZEROS, 1), [(3, 4)]),
    "max": Case(lambda x: ops.max(x, 1), [(2, 3)]),
    "min": Case(ops.min, [(2, 3)]),
    "argmax": Case(lambda x: ops.gather(x, ops.argmax(x, 1), 1), [(2, 3)]),
    "cumulative_sum": Case(lambda x: ops.cumulative_sum(x, 1), [(2, 4)]),
    "cumulative_prod": Case(lambda x: ops.cumulative_prod(x, 0), [(4, 2)]),
    "cumulative_zeros": Case(lambda x: ops.cumulative_prod(x * WITH_ZEROS, 1), [(3, 4)]),
    "gather": Case(ops.gather, [(4, 2), np.array([[3, 0], [3, 1]])]),
    "gather_inner": Case(lambda x, i: ops.gather(x, i, 1), [(2, 4, 3), np.array([[3], [0]])]),
    "gather_clamped": Case(lambda x, i: Gather(0)(x, i), [(3,), np.array([-2, 1, 9])]),
    **{f"scatter_{each}": scatter(each) for each in ["set", "add", "multiply", "max", "min"]},
    "matmul": Case(ops.matmul, [(2, 3), (3, 4)]),
    "matmul_shared": Case(ops.matmul, [(2, 2, 3), (3, 4)]),
    "matmul_batched": Case(ops.matmul, [(2, 1, 2, 3), (3, 3, 2)]),
    "conv": conv((2, 5, 6, 2), (3, 2, 2, 3), [2, 1], "SAME"),
    "conv_wide_border": conv((1, 3, 2), (2, 2, 2), [3], [(4, 5)]),
    "conv_pointwise": conv((2, 4, 3, 2), (1, 1, 2, 3), [2, 1]),
    "conv_dilated": conv((1, 9, 1), (3, 1, 2), [1], "VALID", [2]),
    "conv_grouped": conv((2, 6, 4), (2, 2, 6), [2], "VALID", [1], 2),
    "depthwise": conv((2, 4, 5, 3), (3, 3, 1, 3), [1, 2], "SAME", [1, 1], 3),
    "depthwise_twice": conv((2, 7, 2), (2, 1, 4), [1], "VALID", [2], 2),
    "max_pool": Case(lambda x: ops.max_pool(x, [3, 2], [2, 2], "SAME"), [(2, 5, 4, 2)]),
    "max_pool_tiled": Case(lambda x: ops.max_pool(x, [2, 3], [2, 3], "VALID"), [(2, 5, 6, 2)]),
    "avg_pool": Case(lambda x: ops.avg_pool(x, [3], [2], "SAME"), [(2, 6, 2)]),
    "global_pool": Case(lambda x: ops.avg_pool(x, [2, 3], [1, 1], "VALID"), [(2, 2, 3, 2)]),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def call(function, operands):
    return np.asarray(function(*map(ops.asarray, operands)))


def float_places(operands):
    return tuple(place for place, x in enumerate(operands) if x.dtype.kind == "f")


def scalar_of(function):
    """It is not linear, so that the second derivatives of linear primitives are exercised too."""

    def scalar(*operands):
        y = function(*map(ops.asarray, operands))
        return ops.sum(ops.sin(y * 0.3 + np.arange(y.size).reshape(y.shape) * 1.0))

    return scalar


def slope_of(scalar, place, direction):
    return lambda *operands: ops.sum(ow.grad(scalar, place)(*operands) * direction)


def check_against_differences(scalar, operands, random):
    for place in float_places(operands):
        direction = random.normal(size=operands[place].shape)

        def at(step, place=place, direction=direction):
            moved = np.asarray(operands[place] + step * direction)
            return call(scalar, [*operands[:place], moved, *operands[place + 1 :]])

        got = call(slope_of(scalar, place, direction), operands)
        np.testing.assert_allclose(got, (at(1e-6) - at(-1e-6)) / 2e-6, rtol=1e-6, atol=1e-7)


@each_case
def test_gradients_match_finite_differences(case):
    operands = [np.asarray(x) for x in case.draw(0)]
    check_against_differences(scalar_of(case.function), operands, np.random.default_rng(1))


@each_case
def test_second_gradients_match_finite_differences(case):
    operands, random = [np.asarray(x) for x in case.draw(0)], np.random.default_rng(2)
    for place in float_places(operands):
        slope = slope_of(scalar_of(case.function), place, random.normal(size=operands[place].shape))
        check_against_differences(slope, operands, random)


@each_case
def test_batching_matches_a_loop(case):
    examples = [case.draw(seed) for seed in range(3)]
    columns = [np.stack(column) for column in zip(*examples, strict=True)]
    for axes in itertools.product([0, None], repeat=len(columns)):
        if 0 in axes:
            operands = [x if axis == 0 else x[0] for x, axis in zip(columns, axes, strict=True)]
            rows = [
                [x[row if axis == 0 else 0] for x, axis in zip(columns, axes, strict=True)]
                for row in range(3)
            ]
            want = np.stack([call(case.function, row) for row in rows])
            got = call(ow.vmap(case.function, axes), operands)
            np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "slice",
        "prod",
        "gather_inner",
        "scatter_set",
        "conv",
        "depthwise",
        "max_pool",
        "max_pool_tiled",
        "avg_pool",
    ],
)
def test_gradients_compile_with_no_host_op(name):
    operands = CASES[name].draw(0)
    gradient = ow.grad(scalar_of(CASES[name].function), float_places(operands))
    tracing = trace_function(gradient, [TensorType(x.dtype, x.shape) for x in operands])
    program = compile_program(tracing, Options(profile=True), Lock())
    for got, want in zip(program(*operands), gradient(*operands), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12)
    assert all(kernel.native for kernel in program.kernels)


def test_the_table_covers_every_primitive_with_a_gradient():
    seen = set()
    for case in CASES.values():
        types = [TensorType(x.dtype, x.shape) for x in map(np.asarray, case.draw(0))]
        for node in trace_function(case.function, types).graph.nodes:
            seen |= {node.operation.name, type(node.operation).__name__}
    wanted = set()
    for module in (elementwise, indexing, linalg, reduce, shape):
        for name, item in vars(module).items():
            if inspect.isclass(item) and issubclass(item, Primitive):
                wanted |= {name} if item.vjp is not Primitive.vjp else set()
            elif isinstance(item, elementwise.Elementwise) and item.vjps:
                wanted.add(item.name)
    assert wanted <= seen
