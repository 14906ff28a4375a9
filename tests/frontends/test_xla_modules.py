"""XlaCallModule beyond the recorded cases: gradients, and modules that cannot run."""

import numpy as np
import pytest
from frontends.graphs import node, placeholder, write

import opweave as ow
from opweave import extras

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def graph_of(folder, module):
    attrs = {"module": 's: "' + "".join(f"\\{byte:03o}" for byte in module) + '"'}
    return write(folder, placeholder("x"), node("y", "XlaCallModule", "x", **attrs))


def exported(folder, function, shape="b, 4"):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
    return graph_of(folder, jax.export.export(jax.jit(function))(spec).mlir_module_serialized)


def layers(x):
    image, kernel = x.reshape(-1, 1, 2, 2), jnp.arange(8.0).reshape(2, 1, 2, 2) - 3
    y = lax.conv_general_dilated(image, kernel, (1, 1), [(1, 1), (1, 0)], lhs_dilation=(2, 1))
    pooled = lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "VALID")
    return jnp.sum(jax.nn.relu(pooled) ** 2) + jnp.sum(jax.nn.softmax(x @ x.T) * x[:, :1])


def indexing(x):
    picked = jnp.take_along_axis(x, jnp.argsort(x, 1)[:, :2], 1)
    updated = x.at[:, jnp.array([0, 0, 3])].add(x[:, 1:] ** 2)
    return jnp.sum(picked**2) + jnp.sum(jnp.sin(jnp.cumsum(jnp.sort(updated, 1), 1)))


def recurrence(x):
    def step(state, row):
        state = lax.cond(row[0] > 0, jnp.tanh, jnp.sin, state * row + 1)
        return state, state

    return jnp.sum(lax.scan(step, jnp.ones(4), x)[1] ** 2)


@pytest.mark.parametrize("function", [layers, indexing, recurrence])
def test_gradients_are_those_of_jax(function, tmp_path):
    model = ow.load(exported(tmp_path, function), backend="numpy")
    x = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    got = ow.grad(lambda x: model(x=x)["y:0"])(x)
    np.testing.assert_allclose(got, jax.jit(jax.grad(function))(x), rtol=1e-4, atol=1e-5)


def test_open_sizes_stay_dimensions_through_divisions(tmp_path):
    def halves(x):
        return x[: x.shape[0] // 2].sum(0) + x[::3].sum(0)

    model = ow.load(exported(tmp_path, halves))
    for rows in (2, 5, 7):
        x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4)
        np.testing.assert_array_equal(model(x=x)["y:0"], halves(x))
    assert all(kernel.native for kernel in model.profile({"x": x}, seconds=0))


def test_a_failed_assertion_gives_its_sizes(tmp_path):
    model = ow.load(exported(tmp_path, jnp.sin, "2 * half, 4"), backend="numpy")
    with pytest.raises(ow.OpweaveError, match=r"remainder 1.*'half'") as caught:
        model(x=np.zeros((3, 4), np.float32))
    assert caught.value.node == "y"
    with pytest.raises(ow.ShapeError, match=r"takes float32\[\?, 4\] here, not float32\[2, 5\]"):
        model(x=np.zeros((2, 5), np.float32))


def test_loading_names_what_has_no_lowering(tmp_path):
    def unusual(x):
        return jnp.linalg.eigvals(x).real, x.astype(jnp.float8_e5m2)

    with pytest.raises(ow.UnsupportedError, match=r"(?s)f8E5M2, at node 'y'.*@lapack_sgeev"):
        ow.load(exported(tmp_path, unusual, "4, 4"))


def test_a_damaged_module_is_refused_at_loading(tmp_path):
    with pytest.raises(ow.FormatError, match="damaged, or newer") as caught:
        ow.load(graph_of(tmp_path, b"ML\xefR\x0dcut short"))
    assert caught.value.node == "y"


def test_loading_asks_for_the_extra(tmp_path, monkeypatch):
    path = exported(tmp_path, jnp.cos)
    monkeypatch.setitem(extras._MODULES, "stablehlo", ("a_module_that_is_absent",))
    with pytest.raises(ow.UnsupportedError, match=r"XlaCallModule.*opweave\[stablehlo\]"):
        ow.load(path)
