"""The PJRT back end against the NumPy references, on JAX's CPU devices."""

import gc
import inspect
import os
import random
import subprocess
import sys
import threading
import weakref

import jax
import numpy as np
import pytest
from backends.test_random_graphs import STEPS
from frontends.graphs import DIGITS
from transforms.test_primitive_rules import CASES

import opweave as ow
from opweave import dtypes
from opweave import operations as ops
from opweave.backends.pjrt import buffers, regions
from opweave.backends.pjrt.rules import RULES, has_rule
from opweave.core.primitive import Primitive, origin
from opweave.errors import CancelledError
from opweave.execution.dispatch import Dispatcher
from opweave.execution.options import Options
from opweave.primitives import elementwise as ew
from opweave.primitives import indexing, linalg, reduce, shape
from opweave.runtime import cancel
from opweave.runtime.memory import aligned_copy

# Set OPWEAVE_TEST_SEEDS=START:STOP to search further.
SEEDS = range(*map(int, os.environ.get("OPWEAVE_TEST_SEEDS", "0:6").split(":")))
ELEMENTWISE = [item for item in vars(ew).values() if isinstance(item, ew.Elementwise)]


def compare(function, *calls, tolerance=2e-5):
    """Hold each call to the eager result, and return the kernels of the last."""
    compiled = Dispatcher(function, Options("pjrt", profile=True))
    for arrays in calls:
        wanted = function(*map(ow.Tensor, arrays))
        for got, want in zip(compiled(*arrays), wanted, strict=True):
            assert got.type == want.type
            assert got.device == ("cpu" if got.dtype == dtypes.string else "cpu:0")
            got, want = got.numpy(), want.numpy()
            if want.dtype.kind in "fc":
                scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                np.testing.assert_allclose(got, want, tolerance, tolerance * scale)
            else:
                np.testing.assert_array_equal(got, want)
    return compiled.program_for(arrays).kernels


def on_device(function):
    return ow.function(function, backend="pjrt")


def test_every_primitive_has_a_rule():
    classes = {
        item
        for module in (ew, indexing, linalg, reduce, shape)
        for item in vars(module).values()
        if inspect.isclass(item) and issubclass(item, Primitive)
    }
    abstract = {Primitive, shape.Movement, shape.View}
    assert classes - abstract - {indexing.Require} == set(RULES)
    assert [primitive.name for primitive in ELEMENTWISE if not has_rule(primitive)] == []


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        least, greatest = dtypes.extremes(dtype)
        small = np.array([0, 1, 2, 3, 7, 70, -1, -2, -7]).astype(dtype)
        return np.concatenate([small, np.array([least, greatest], dtype)])
    if dtype.kind == "c":
        return np.array([0.5 + 0.25j, -1.5 + 2j, 0.25 - 0.75j], dtype)
    return np.array([0, 0.3, -0.5, 1, -1, 1.5, 2.5, -7, 30, np.inf, -np.inf, np.nan], dtype)


@pytest.mark.parametrize(
    "name", ["?", "i1", "u1", "i4", "i8", "u8", "bfloat16", "f2", "f4", "f8", "c8"]
)
def test_elementwise_primitives_at_their_edges(name):
    dtype = np.dtype(name)
    chosen = [each for each in ELEMENTWISE if dtypes.kind(dtype) in each.kinds]
    chosen = [each for each in chosen if each != ew.COMPLEX or not dtypes.is_half(dtype)]
    binary = ELEMENTWISE[ELEMENTWISE.index(ew.ADD) :]

    def results(x, y):
        def operands(each):
            return [x == y, x, y] if each == ew.SELECT else [x, y] if each in binary else [x]

        return [each(*operands(each)) for each in chosen]

    values = edge_values(dtype)
    arrays = ow.Tensor(values[:, None]), ow.Tensor(values)
    for each, got, want in zip(chosen, on_device(results)(*arrays), results(*arrays), strict=True):
        assert got.type == want.type
        if dtypes.kind(want.dtype) in "fc":
            wide = np.complex128 if want.dtype.kind == "c" else np.float64
            got, want = np.asarray(got, wide), np.asarray(want, wide)
            np.testing.assert_allclose(got, want, 8 * ow.finfo(dtype).eps, 1e-37, err_msg=each.name)
        else:
            np.testing.assert_array_equal(got, want, each.name)


def test_the_cases_of_every_primitive_run_on_the_device():
    drawn = [(case.function, list(map(np.asarray, case.draw(0)))) for case in CASES.values()]

    def results(*arrays):
        given = iter(arrays)
        return [function(*[next(given) for _ in operands]) for function, operands in drawn]

    kernels = compare(results, [x for _, operands in drawn for x in operands], tolerance=1e-11)
    assert all(kernel.native for kernel in kernels)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_match_the_reference(seed):
    def network(x):
        draw = random.Random(seed)
        for _ in range(draw.randint(2, 6)):
            x = draw.choice(STEPS)(draw, x)
        return [x]

    draw, data = random.Random(-seed), np.random.default_rng(seed)
    rest = draw.choice([1, 5, 14]), draw.choice([1, 3, 8])
    calls = [[data.uniform(-2, 2, (*n, *rest)).astype(np.float32)] for n in [(1, 7), (3, 10)]]
    kernels = compare(network, *calls, tolerance=1e-4)
    assert all(kernel.native for kernel in kernels)


def test_floats_are_rounded_as_they_are_written():
    x = np.random.default_rng(0).random(500, np.float32)
    half = x.astype(np.float16)

    def results(x, half):
        return [x / np.float32(0.37), (x + 1e6) + -1e6, (half + 512) - 512]

    compare(results, [x, half], tolerance=0)


def test_host_ops_run_between_regions():
    def results(x, words):
        kept = ow.nonzero(ops.tanh(x) > 0)[0]
        return [ops.sum(ops.gather(x * 2, kept)), kept * 3, ops.gather(words, kept)]

    words = np.array([b"a", b"b\0", b"c"], object)
    calls = [[np.array(x, np.float32), words] for x in ([1, -1, 2], [-1, -2, -3], [1, 2, 3])]
    kernels = compare(results, *calls)
    kinds = [kernel.kind for kernel in kernels if kernel.kind not in ("Slice", "Reshape")]
    assert kinds == ["XLA region", "true_indices", "Gather", "XLA region"]


def test_branches_and_loops_whose_sizes_change_run_around_regions():
    def results(x, n):
        def grow(values):
            return [values[0] + 1, ops.concat([values[1], ops.tanh(values[1][:1])])]

        _, longer = ops.while_loop(lambda v: v[0] < n, grow, [ow.asarray(0), x])
        return ops.cond(n > 1, lambda: [longer * 2], lambda: [x[:1]])

    compare(results, *[[np.ones(2, np.float32), np.array(n)] for n in (0, 3)])


def test_an_index_out_of_range_picks_the_last_branch():
    def results(x, index):
        return ops.switch(index, [lambda: [x + 1], lambda: [x * 5], lambda: [-x]])

    kernels = compare(results, *[[np.array(2.0), np.array(n, np.int32)] for n in (0, 1, 7, -1)])
    assert [kernel.kind for kernel in kernels] == ["XLA region"]


def lookup(table, index):
    with origin("lookup"):
        return ow.take(table, index[None])[0]


def in_a_loop(table, index):
    return ow.while_loop(lambda i: i < 10, lambda i: i + lookup(table, index), ow.asarray(0))


def in_a_test(table, index):
    return ow.while_loop(lambda i: lookup(table, index + i) < 0, lambda i: i + 1, ow.asarray(0))


def in_a_branch(table, index):
    return ow.cond(index != 0, lambda: lookup(table, index), lambda: index)


def before_a_loop(table, index):
    step = lookup(table, index)
    return ow.while_loop(lambda i: i < 10, lambda i: i + step, ow.asarray(0))


def in_an_inner_loop(table, index):
    return ow.while_loop(lambda i: i < 3, lambda i: i + in_a_loop(table, index + i), ow.asarray(0))


@pytest.mark.parametrize(
    "function", [lookup, in_a_loop, in_a_test, in_a_branch, before_a_loop, in_an_inner_loop]
)
def test_a_failed_check_raises_what_numpy_raises(function):
    table = np.array([0, 4, 0])  # With an index clamped to either end, the loops would not end.
    errors = []
    for compiled in (on_device(function), ow.function(function, backend="numpy")):
        with pytest.raises(ow.OpweaveError) as raised:
            compiled(table, np.int64(-9))
        errors.append((type(raised.value), raised.value.message, raised.value.node))
        assert compiled(table, np.int64(1)) == function(ow.asarray(table), ow.asarray(1))
    assert errors[0] == errors[1]
    assert errors[0][2] == "lookup"


def test_the_first_failure_keeps_its_floats():
    @on_device
    def checked(x):
        ops.check(x < 1, "{} is not below 1.", x)
        ops.check(x < 0, "{} is not negative.", x)
        return x

    with pytest.raises(ow.OpweaveError, match=r"^2\.5 is not below 1"):
        checked(np.array([0.5, 2.5, 3], np.float32))


def test_sizes_that_do_not_fit_fail_only_in_a_branch_that_runs():
    @on_device
    def function(x, flag):
        return ow.cond(flag, lambda: ow.sum(ow.reshape(x, (2, 3))), lambda: ow.sum(-x))

    for size in (6, 6, 4, 5):
        assert float(function(np.ones(size, np.float32), np.False_)) == -size
    with pytest.raises(ow.ShapeError):
        function(np.ones(5, np.float32), np.True_)
    assert float(function(np.ones(6, np.float32), np.True_)) == 6


def test_a_token_stops_an_endless_loop_and_leaves_variables():
    calls, token = ow.Variable(ow.asarray(0, device="cpu:1")), cancel.Token()

    @ow.function
    def count(step):
        calls.assign_add(1)
        return ow.while_loop(lambda i: i < 5000, lambda i: i + step, ow.asarray(0))

    assert int(count(np.int64(1))) == 5000
    threading.Timer(0.05, token.cancel).start()
    with pytest.raises(CancelledError), cancel.using(token):
        count(np.int64(0))
    assert calls.numpy() == 1


def test_a_region_keeps_code_for_its_latest_sizes(monkeypatch):
    compiled = []
    monkeypatch.setattr(regions, "MAX_SHAPES", 2)
    monkeypatch.setattr(regions, "jit", lambda *a: compiled.append(1) or buffers.jit(*a))
    function = ow.function(ow.sum, input_signature=[ow.TensorSpec("f4", [None])], backend="pjrt")
    counts = []
    for size in (2, 3, 2, 4, 2, 3):
        assert float(function(np.ones(size, np.float32))) == size
        counts.append(len(compiled))
    assert counts == [1, 2, 2, 3, 3, 4]


def test_weights_are_uploaded_once_and_freed_with_their_programs():
    weight = ow.Variable(np.eye(50, dtype=np.float32) * 3)
    function = on_device(lambda x: x @ weight)
    for rows in (1, 2, 3):
        np.testing.assert_array_equal(function(np.ones((rows, 50), np.float32)), 3)
    (held,) = [weakref.ref(x) for x in buffers._residents.values() if x.array.shape == (50, 50)]
    weight.assign(np.eye(50))
    np.testing.assert_array_equal(function(np.ones((1, 50), np.float32)), 1)
    del function
    gc.collect()
    assert held() is None


def test_results_share_no_memory_with_an_input():
    def results(x):
        unchanged = ow.while_loop(lambda y: y[0] < 0, lambda y: y + 1, x)
        return x, ow.reshape(x, (2, -1)), unchanged

    x = aligned_copy(np.ones(1024, np.float32))  # A CPU device adopts aligned memory.
    x.flags.writeable = True
    kept = on_device(results)(x)
    x[:] = 7
    assert [np.asarray(each).max() for each in kept] == [1, 1, 1]


def test_the_configuration_of_jax_is_left_alone():
    assert on_device(lambda x: x + 1)(np.int64(2**40)) == 2**40 + 1
    assert jax.numpy.arange(3).dtype == np.int32


def test_jax_loads_late_and_llvmlite_is_not_needed():
    script = f"""
import sys
sys.modules["llvmlite"] = None
import numpy as np, opweave as ow
assert ow.ones(2).device == ow.device("cpu") and "jax" not in sys.modules
model = ow.load({str(DIGITS)!r}, backend="pjrt")
print(model(image=np.zeros((1, 8, 8, 1), np.float32))["digit"].device)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu:0\n"


def run_module(text, *arrays):
    """Compile the text alone, as another program would."""
    client = jax.extend.backend.get_backend()
    first = client.local_devices()[0]
    with jax.enable_x64(True):
        code = client.compile_and_load(text, [first])
        return list(map(np.asarray, code.execute([jax.device_put(x, first) for x in arrays])))


def test_the_stablehlo_of_a_model_gives_its_results():
    model = ow.load(DIGITS, backend="numpy")
    image = np.random.default_rng(0).random((3, 8, 8, 1), np.float32)
    text = ow.to_stablehlo(model, image=ow.TensorSpec(np.float32, image.shape))
    digit, probabilities, passed = run_module(text, image)
    np.testing.assert_array_equal(digit, model(image=image)["digit"])
    np.testing.assert_allclose(probabilities, model(image=image)["probabilities"], atol=1e-5)
    assert passed


def test_stablehlo_reports_a_failed_check():
    table = np.array([0, 4, 0])
    text = ow.to_stablehlo(in_a_loop, table, np.int64(0))
    assert run_module(text, table, np.int64(1)) == [12, True]
    assert not run_module(text, table, np.int64(3))[-1]


def test_stablehlo_refuses_what_it_cannot_hold():
    def on_the_host(x):
        with origin("where"):
            return ow.nonzero(x)

    x, counter = np.ones(3, np.float32), ow.Variable(0, name="counter")
    with pytest.raises(ow.UnsupportedError, match=r"(?s)on the host.*node 'where'"):
        ow.to_stablehlo(on_the_host, x)
    with pytest.raises(ow.UnsupportedError, match="assigns to 'counter'"):
        ow.to_stablehlo(lambda: counter.assign_add(1))
    with pytest.raises(ow.UnsupportedError, match="no strings"):
        ow.to_stablehlo(lambda words: words, np.array([b"a"], object))
    with pytest.raises(ow.ShapeError, match=r"'image' is float32\[\?, 8, 8, 1\]"):
        ow.to_stablehlo(ow.load(DIGITS))
