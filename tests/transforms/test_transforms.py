"""The transforms as users call them: nested, through control flow, and with bad input."""

import numpy as np
import pytest

import opweave as ow
from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Call, producer
from opweave.execution.lock import Lock
from opweave.execution.options import Options
from opweave.execution.stages import compile_program
from opweave.execution.tracing import trace_function
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.ir.verify import verify
from opweave.passes.in_place import update_in_place
from opweave.primitives.control import While
from opweave.primitives.elementwise import ADD
from opweave.primitives.indexing import Scatter
from opweave.primitives.shape import Broadcast

X = np.random.default_rng(0).normal(size=(4, 3))
WAYS = {"eager": lambda f: f, "numpy": ow.function(backend="numpy"), "native": ow.function}
each_way = pytest.mark.parametrize("run", WAYS.values(), ids=WAYS)


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-7)


def differences(function, x):
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    values = [[float(function(ow.asarray(x + way * step))) for step in steps] for way in (1, -1)]
    return np.subtract(*values).reshape(x.shape) / 2e-6


def compiled(function, *types):
    tracing = trace_function(function, types)
    verify(tracing.graph)
    return compile_program(tracing, Options(profile=True), Lock())


@each_way
def test_nested_arguments_argnums_and_aux(run):
    def loss(weights, power, x):
        return ow.sum(weights["w"] * x**power), {"x": x * 2, "unused": weights["b"][0]}

    weights = {"w": X, "b": [X[0]]}
    (value, aux), (by_weights, by_x) = run(ow.value_and_grad(loss, (0, -1), True))(weights, 2, X)
    close(value, (X**3).sum())
    close(aux["x"], X * 2)
    close(by_weights["w"], X**2)
    close(by_weights["b"][0], np.zeros(3))
    close(by_x, 2 * X * X)


def test_aux_may_hold_anything():
    assert ow.grad(lambda x: (x * x, "note"), has_aux=True)(3.0)[1] == "note"


def test_a_pullback_can_be_mapped_into_a_jacobian():
    y, pullback = ow.vjp(lambda x: ow.tanh(X @ x), X[0])
    close(ow.vmap(pullback)(np.eye(4))[0], (1 - np.asarray(y)[:, None] ** 2) * X)


@each_way
def test_transforms_nest_in_any_order(run):
    def row_loss(w, x):
        return ow.sin(ow.sum(w * x))

    each = np.cos(X @ X[0])[:, None] * X
    close(run(ow.vmap(ow.grad(row_loss), (None, 0)))(X[0], X), each)
    close(run(ow.grad(lambda w: ow.sum(ow.vmap(row_loss, (None, 0))(w, X))))(X[0]), each.sum(0))
    close(run(ow.vmap(ow.vmap(ow.grad(ow.grad(ow.sin))), 1, 1))(X), -np.sin(X))


def test_an_inner_gradient_does_not_mistake_the_outer_argument_for_its_own():
    assert float(ow.grad(lambda x: x * ow.grad(lambda y: x + y)(x))(2.0)) == 1


def test_half_and_mixed_types_keep_their_types():
    x = X.astype(np.float16)
    got = ow.grad(lambda x: ow.sum(ow.astype(x, ow.float32) ** 2))(x)
    np.testing.assert_array_equal(got, 2 * x, strict=True)


def test_python_may_branch_on_values_eagerly():
    def doubled_until_large(x):
        while x < 10:
            x = x * x if x > 2 else x * 2
        return x

    assert float(ow.grad(doubled_until_large)(2.0)) == 16
    assert float(ow.grad(ow.grad(doubled_until_large))(2.0)) == 8
    with pytest.raises(ow.OpweaveError, match=r"ow\.cond"):
        ow.function(ow.grad(doubled_until_large))(np.float32(2))
    with pytest.raises(ow.OpweaveError, match="not known"):
        ow.grad(lambda x: x * float(x))(2.0)


@each_way
def test_variables_are_read_and_assigned_once(run):
    calls, scale = ow.Variable(np.float64(0)), ow.Variable(X)

    def loss(x):
        calls.assign_add(1)
        return ow.sum(x * scale) * calls

    gradient = run(ow.grad(loss))
    close(gradient(X), X)
    close(gradient(X), 2 * X)


@ow.custom_gradient
def clipped_backward(x, scale):
    return x * scale, lambda grad: (ow.clip(grad * scale, -1, 1), 3 * ow.sum(grad))


@each_way
def test_custom_gradients(run):
    def loss(x, scale):
        return ow.sum(clipped_backward(x, scale) * x)

    def mapped_loss(xs, scale):
        return ow.sum(ow.vmap(loss, (0, None))(xs, scale))

    scale = np.float64(2)
    close(run(loss)(X, scale), 2 * (X * X).sum())
    for function in (loss, mapped_loss):
        by_x, by_scale = run(ow.grad(function, (0, 1)))(X, scale)
        close(by_x, np.clip(2 * X, -1, 1) + 2 * X)
        close(by_scale, 3 * X.sum())


def test_a_custom_gradient_has_a_gradient():
    @ow.custom_gradient
    def rounded(x):
        return ow.round(x), lambda grad: grad * x * x

    assert float(ow.grad(ow.grad(rounded))(3.0)) == 6


def test_a_custom_gradient_does_not_lose_that_of_a_captured_value():
    def loss(w):
        return ow.custom_gradient(lambda x: (x * w, lambda grad: grad * w))(w)

    with pytest.raises(ow.OpweaveError, match="as an argument"):
        ow.grad(loss)(2.0)


@each_way
def test_stop_gradient_holds_at_every_order(run):
    def loss(x):
        return x * x * ow.stop_gradient({"x": x})["x"]

    close(run(ow.vmap(ow.grad(ow.grad(loss))))(X[0]), 2 * X[0])


def test_inference_records_no_gradient_markers():
    graph = trace_function(lambda x: ow.stop_gradient(ops.relu(x)), [ow.asarray(X).type]).graph
    assert [node.operation.name for node in graph.nodes] == ["Const", "maximum"]


def branching(x):
    return ow.sum(ow.cond(x[0, 0] > 0, lambda: ow.sqrt(x[0, 0]) * x, lambda: x * x[1]))


def scanning(x):
    def step(state, row):
        state = ow.tanh(state[0] * row[0] + ow.asarray(x)[0])
        return [state], [state * row[0]]

    (last,), (ys,) = ops.scan(step, [x[1]], [x], reverse=True)
    return ow.sum(last) + ow.sum(ys * ys)


def looping(x):
    """The data decides how often it turns."""
    (y,) = ops.while_loop(lambda y: ow.sum(y[0] ** 2) < 200, lambda y: [y[0] * 1.3 + x[0]], [x])
    return ow.sum(ow.sin(y))


def selecting(x):
    """The data decides a size."""
    flat = ow.reshape(x, (-1,))
    return ow.sum(ow.take(flat, ow.nonzero(flat > 0)[0]) ** 3)


CONTROL = [branching, scanning, looping, selecting]


@each_way
@pytest.mark.parametrize("function", CONTROL)
def test_gradients_through_control_flow(function, run):
    gradient = run(ow.grad(function))
    for x in (X, -X):
        close(gradient(x), differences(function, x))


@pytest.mark.parametrize("run", [WAYS["eager"], WAYS["numpy"]], ids=["eager", "numpy"])
@pytest.mark.parametrize("function", CONTROL)
def test_control_flow_under_two_transforms(function, run):
    def slope(x):
        return ow.sum(ow.grad(function)(x) * X)

    np.testing.assert_allclose(run(ow.grad(slope))(X), differences(slope, X), 1e-5, 1e-6)
    xs = np.stack([X, -X, 2 * X])
    want = [ow.grad(function)(x) for x in xs]
    close(run(ow.vmap(ow.grad(function)))(xs), want)
    close(run(ow.grad(lambda xs: ow.sum(ow.vmap(function)(xs))))(xs), want)


def test_a_loop_over_a_symbolic_length_stays_native_and_in_place():
    type = TensorType(dtypes.float64, (dims.fresh(least=2), 3))
    program = compiled(ow.grad(scanning), type)
    for x in (X, X[:2]):
        close(program(x), differences(scanning, x))
    assert all(kernel.native for kernel in program.kernels)
    for node in trace_function(ow.grad(scanning), [type]).graph.nodes:
        if isinstance(node.operation, While):
            wide = [n for n in node.operation.body.nodes if n.outputs and n.outputs[0].type == type]
            assert all(isinstance(each.operation, Scatter) for each in wide)


def test_a_mapped_loop_and_its_gradient_write_their_lists_in_place():
    type = TensorType(dtypes.float64, (5, 40, 3))
    graph = update_in_place(trace_function(ow.vmap(ow.grad(scanning)), [type]).graph)
    bodies = [node.operation.body for node in graph.nodes if isinstance(node.operation, While)]
    scatters = [n.operation for b in bodies for n in b.nodes if isinstance(n.operation, Scatter)]
    assert scatters and all(scatter.in_place for scatter in scatters)


def test_symbolic_sizes_that_may_be_one_broadcast_either_way():
    def gradient(x, y):
        return ow.grad(lambda x: ow.sum(ow.vmap(ow.sin)(x) * y))(x)

    program = compiled(gradient, *(TensorType(dtypes.float64, (dims.fresh(), 3)) for _ in "xy"))
    close(program(X, X), np.cos(X) * X)
    close(program(X[:1], X), np.cos(X[:1]) * X.sum(0))
    close(program(X, X[:1]), np.cos(X) * X[:1])
    close(program(X[:1], X[:0]), np.zeros((1, 3)))


@each_way
def test_random_numbers_are_drawn_once(run):
    random = np.random.default_rng(0)

    def noisy(x):
        return x * ops.host_call(lambda: random.normal(size=3), [], [x.type], effect=True)[0]

    def loss(x):
        (y,), _ = ops.scan(lambda state, _: ([noisy(state[0])], []), [x], [], length=3)
        y = ow.cond(x[0] > 0, lambda: noisy(y), lambda: y)
        return ow.sum(y), y

    gradient, y = run(ow.grad(loss, has_aux=True))(X[0])
    close(gradient, y / X[0])


def test_the_gradient_of_an_embedding_is_rows_added_to_zeros():
    def check(table, ids):
        match producer(ow.grad(lambda table: ow.sum(ops.gather(table, ids) ** 2))(table)):
            case Call(Scatter(combine=combine), [zeros, _, rows]):
                assert (combine, rows.shape) == (ADD, (6, 8))
                assert isinstance(producer(zeros).primitive, Broadcast)
                return []
        pytest.fail("It is not a scatter.")

    trace_function(check, [TensorType(dtypes.float32, (9999, 8)), TensorType(dtypes.int32, (2, 3))])


def test_a_host_op_is_refused_only_on_the_differentiated_path():
    def doubled(x):
        return ops.host_call(np.negative, [x], [x.type])[0] * -2

    close(ow.grad(lambda x: ow.sum(x * ow.stop_gradient(doubled(x))))(X), 2 * X)
    close(ow.vmap(doubled)(X), 2 * X)
    with pytest.raises(ow.UnsupportedError, match="negative has no gradient"):
        ow.grad(lambda x: ow.sum(doubled(x)))(X)


@each_way
def test_mapped_axes_nest_and_may_be_empty(run):
    def function(pair, shift):
        return {"sum": pair[0] + pair[1] + shift, "same": shift, "repeated": shift}

    mapped = run(ow.vmap(function, [(0, -1), None], {"sum": 1, "same": None, "repeated": 0}))
    for x in (X, X[:0]):
        got = mapped((x, x.T), X[0])
        close(got["sum"], (2 * x + X[0]).T)
        assert (got["same"].shape, got["repeated"].shape) == ((3,), x.shape)


@each_way
def test_a_mapped_index_is_still_checked(run):
    with pytest.raises(ow.OpweaveError, match="index 3 is out of range"):
        run(ow.vmap(ops.gather))(X, np.arange(4))


@each_way
def test_scan_of_nothing_gives_empty_stacks(run):
    def function(x):
        return ops.scan(lambda state, row: (row, [row[0][:2]]), [ow.asarray(X[0])], [ow.asarray(x)])

    (last,), (ys,) = run(function)(X[:0])
    close(last, X[0])
    assert ys.shape == (0, 2)


def custom(backward):
    return ow.grad(lambda x: ow.sum(ow.custom_gradient(lambda x: (x, backward))(x)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.grad(3), "Only a function"),
        (lambda: ow.grad(ow.sin)(X), "returns a scalar"),
        (lambda: ow.grad(lambda x: None)(X), "returns a scalar"),
        (lambda: ow.grad(ow.argmax)(X), "returns a float"),
        (lambda: ow.grad(ow.sum)(np.arange(3)), "must hold floats"),
        (lambda: ow.grad(ow.sum, 1)(X), "1 positional"),
        (lambda: ow.grad(ow.sum, (0, -1))(X), "twice"),
        (lambda: ow.grad(ow.sum, "x"), "argnums must be"),
        (lambda: ow.grad(ow.sum, has_aux=True)(X), "a pair"),
        (lambda: ow.vjp(ow.sin, X)[1](X[0]), "has the shape"),
        (lambda: ow.vjp(lambda x: (x, x), X)[1](X), "several are needed"),
        (lambda: custom(None)(X), "must return"),
        (lambda: custom(lambda grad: grad[0])(X), "has the shape"),
        (lambda: custom(lambda grad: (grad, grad))(X), "nesting"),
        (lambda: ow.vmap(ow.add)(X, X.T), "one size"),
        (lambda: ow.vmap(ow.add, (0,))(X, X), "in_axes does not fit"),
        (lambda: ow.vmap(ow.sin, None)(X), "at least one"),
        (lambda: ow.vmap(ow.sin, 2)(X), "out of range"),
        (lambda: ow.vmap(ow.sin, "0"), "integer or None"),
        (lambda: ow.vmap(ow.sin, 0, None)(X), "differs between examples"),
        (lambda: ow.vmap(ow.Variable(X[0]).assign)(X), "another value"),
        (lambda: ow.vmap(lambda x: ow.nonzero(x > 0))(X), "sizes"),
        (lambda: ops.scan(lambda *_: ([], []), [], []), "or a length"),
        (lambda: ops.scan(lambda *_: ([], []), [], [ow.asarray(X)], length=3), "differ"),
        (lambda: ops.scan(lambda _, x: (x, []), [ow.asarray(X)], [ow.asarray(X)]), "keep its type"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ow.OpweaveError, match=message):
        call()
