"""Tensor's operators against NumPy's, eager and compiled."""

import operator

import numpy as np
import pytest
from frontends.graphs import node, placeholder, write

import opweave as ow

COMMON = "add sub mul floordiv mod lt le gt ge eq ne"
OPERATORS = {
    "float32": f"{COMMON} truediv",
    "float64": f"{COMMON} truediv",
    "int32": f"{COMMON} and_ or_ xor",
    "uint8": f"{COMMON} and_ or_ xor",
    "bool": "and_ or_ xor eq ne",
}
# The later pairs reuse what was compiled for changing sizes, also where a size turns out to be 1.
SHAPES = [((2, 3), (2, 3)), ((4, 5), (4, 1)), ((3, 2), (1, 2)), ((1, 7), (6, 7)), ((0, 3), (1, 3))]


def draw(rng, shape, dtype):
    """No element is zero, unless it is a bool."""
    values = rng.integers(1, 10, shape) * rng.choice([-1, 1], shape)
    return values > 0 if dtype == "bool" else values.astype(dtype)


def eager(function):
    return lambda *arrays: function(*map(ow.asarray, arrays))


@pytest.fixture(params=["eager", "numpy", "native"])
def run(request):
    return eager if request.param == "eager" else ow.function(backend=request.param)


def assert_agree(compiled, function, *arrays):
    for got, want in zip(compiled(*arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", OPERATORS)
def test_binary_operators_broadcast(run, dtype):
    def function(x, y):
        return [getattr(operator, name)(x, y) for name in OPERATORS[dtype].split()]

    rng, compiled = np.random.default_rng(0), run(function)
    for shapes in SHAPES:
        assert_agree(compiled, function, *(draw(rng, shape, dtype) for shape in shapes))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_scalars_and_arrays_work_on_either_side(run, dtype):
    array = np.array([2, -3, 5], dtype)

    def function(x):
        binaries = [getattr(operator, name) for name in COMMON.split()]
        pairs = (x, 3), (3, x), (array, x)
        return [-x, abs(x), x**2, 2 ** abs(x), *(f(*pair) for f in binaries for pair in pairs)]

    assert_agree(run(function), function, draw(np.random.default_rng(1), (2, 3), dtype))


def test_matrix_products(run):
    def function(x, y):
        return [x @ y]

    rng, compiled = np.random.default_rng(2), run(function)
    for left, right in [((), ()), ((2,), ()), ((), (2,)), ((3, 1, 2), (5,))]:
        for depth in (4, 7, 1, 0):
            x, y = draw(rng, (*left, depth), "float32"), draw(rng, (depth, *right), "float32")
            assert_agree(compiled, function, x, y)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x + x[:2], ow.ShapeError),
        (lambda x: x @ x[:2], ow.ShapeError),
        (lambda x: x + np.ones(3, "float32"), ow.DTypeError),
        (lambda x: x + 0.5, ow.DTypeError),
        (lambda x: x + 2**40, ow.DTypeError),
        (lambda x: x + None, ow.DTypeError),
        (lambda x: 1 // x, ow.OpweaveError),
        (lambda x: 1 % x, ow.OpweaveError),
        (lambda x: x**-x, ow.OpweaveError),
    ],
)
def test_bad_operands_are_refused(run, function, error):
    with pytest.raises(error):
        run(function)(np.arange(3, dtype="int32"))


@pytest.mark.parametrize("module", ["mine", "opweave.mine"])
def test_operators_mean_the_same_in_every_module(module):
    names = {"__name__": module, "x": ow.asarray([1, 2], dtype=ow.int8), "y": ow.asarray([1, 0])}
    assert eval("x + y", names).dtype == ow.int64
    assert [each.tolist() for each in eval("x[y], x << 8", names)] == [[2, 1], [0, 0]]


@pytest.mark.parametrize("op", ["SquaredDifference", "Greater", "Xlogy", "AddV2"])
def test_a_graphs_ops_still_promote_nothing(op, tmp_path):
    inputs = placeholder("x", shape=[]), placeholder("y", "DOUBLE", shape=[])
    model = ow.load(write(tmp_path, *inputs, node("z", op, "x", "y")), backend="numpy")
    with pytest.raises(ow.DTypeError, match="float32 and float64"):
        model(x=1.0, y=2.0)
