"""Each kind of kernel against its NumPy reference, and what the plans must look like."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import dtypes
from opweave import operations as ops
from opweave.backends.cpu.arithmetic import RULES
from opweave.primitives import elementwise

RANDOM = np.random.default_rng(0)
EDGES = [0.0, 1e-42, 1e-20, 0.3, 0.5, 1.0, 2.5, 9.5, 88.0, 100.0, 1e30, np.inf]
NUMBERS = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
UNARY = {"negative", "abs", "invert", "sigmoid", "erf", "erfc"}


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def edges(dtype):
    if dtypes.kind(dtype) == "f":
        with np.errstate(over="ignore"):
            return np.array([np.nan, *EDGES, *(-x for x in EDGES)]).astype(dtype)
    low, high = dtypes.extremes(dtype)
    return np.concatenate([np.array([low, high], dtype), np.arange(-3, 10).astype(dtype)])


def kinds(kernels):
    return [kernel.kind for kernel in kernels]


@pytest.mark.parametrize("name", NUMBERS)
def test_every_elementwise_primitive_at_the_edges(name):
    dtype = np.dtype(name)
    chosen = [p for p in RULES if dtypes.kind(dtype) in p.kinds and p != elementwise.SELECT]

    def apply_all(x, y):
        unary = [p for p in chosen if p.name in UNARY or getattr(p.function, "nin", 2) == 1]
        return [p(y) if p in unary else p(x, y) for p in chosen]

    arrays = edges(dtype)[:, None], edges(dtype)
    results = zip(ow.function(apply_all)(*arrays), apply_all(*map(ow.Tensor, arrays)), strict=True)
    for primitive, (got, want) in zip(chosen, results, strict=True):
        if dtypes.kind(want.dtype) == "f":
            rtol = {2: 1e-2, 4: 1e-5, 8: 1e-12}[dtype.itemsize]
            got, want = (x.numpy().astype(np.float64) for x in (got, want))
            np.testing.assert_allclose(got, want, rtol, 1e-37, err_msg=primitive.name)
        else:
            np.testing.assert_array_equal(got, want, primitive.name)


@pytest.mark.parametrize("source", NUMBERS)
def test_casts(source, compare):
    x = np.abs(normal(37) * 40).astype(source)

    def cast_to_all(x):
        return [ops.astype(ops.astype(x, np.dtype(name)), dtypes.float64) for name in NUMBERS]

    compare(cast_to_all, [x], tolerance=0)


@pytest.mark.parametrize(
    ("name", "low", "high", "ulps"),
    [
        *[(name, -end, end, 2) for name in ("sin", "cos") for end in (7, 1e5, 1e8)],
        *[("exp", -87, 88, 2), ("expm1", -5, 5, 4), ("log", 0, 4, 2), ("log1p", -1, 4, 4)],
        *[("tanh", -10, 10, 7), ("erf", -5, 5, 7), ("sigmoid", -80, 30, 4), ("erfc", -4, 4, 24)],
    ],
)
def test_float32_functions_are_accurate(name, low, high, ulps):
    x = RANDOM.uniform(low, high, 100_000).astype(np.float32)
    function = getattr(ops, name)
    want = function(ow.Tensor(x.astype(np.float64))).numpy()
    error = np.abs(ow.function(function)(x).numpy() - want)
    assert (error / np.abs(np.spacing(want.astype(np.float32)))).max() <= ulps


def test_gelu_is_accurate_and_keeps_its_limits():
    x = np.linspace(-12, 12, 20_001, dtype=np.float32)
    want = ops.gelu(ow.Tensor(x.astype(np.float64))).numpy()
    np.testing.assert_allclose(ow.function(ops.gelu)(x), want, 1e-6, 1e-6)
    np.testing.assert_allclose(ow.function(ops.gelu, strict=True)(x), want, 1e-4)
    ends = np.float32([-1e30, -20, 0, 20, np.inf, np.nan])
    np.testing.assert_array_equal(ow.function(ops.gelu)(ends), np.maximum(ends, 0))


def test_saturating_functions_reach_one_exactly():
    x = np.array([-np.inf, -1e9, -20, 20, 1e9, np.inf], np.float32)
    for got in ow.function(lambda x: (ops.tanh(x), ops.erf(x)))(x):
        np.testing.assert_array_equal(got, np.sign(x))


def test_a_long_sum_does_not_drift():
    x = np.full((3_000_000, 2), 0.1, np.float32)
    total, columns = ow.function(lambda x: (ops.sum(x), ops.sum(x, 0)))(x)
    np.testing.assert_allclose(total, 600_000, 2e-5)
    np.testing.assert_allclose(columns, 300_000, 2e-5)


@pytest.mark.parametrize("target", range(5))
@pytest.mark.parametrize("storage", ["int8", "uint8"])
def test_quantised_layers_are_exact(storage, target, compare, use_target):
    use_target(target)

    def stored(*shape):
        return RANDOM.integers(0, 256, shape).astype(storage)

    def centred(x, zero_point):
        return ops.astype(ops.astype(ow.asarray(x), dtypes.int16) - zero_point, dtypes.int32)

    full, each, dense = stored(3, 3, 3, 200), stored(3, 3, 1, 3), stored(3, 21)
    zero = 0 if storage == "int8" else 121

    def layers(x):
        x = centred(x, 7)
        return [
            ops.conv(x, centred(full, zero), (2, 2), "SAME"),
            ops.conv(x, centred(each, zero), (1, 1), "SAME", groups=3),
            x @ centred(dense, zero),
        ]

    compare(layers, [stored(1, 9, 11, 3)], [stored(3, 9, 11, 3)])


def test_batch_norm_and_activation_fold_into_the_convolution(compare):
    kernel, bias, scale, shift = normal(1, 1, 8, 16), normal(16), normal(16), normal(16)

    def layer(x):
        return [ops.relu((ops.conv(x, ow.asarray(kernel), (1, 1)) + bias) * scale + shift)]

    assert kinds(compare(layer, [normal(1, 6, 6, 8)])) == ["matmul"]


def test_producers_write_straight_into_a_concatenation(compare):
    left, right = normal(8, 16), normal(8, 24)
    kernels = compare(
        lambda x: [ops.concat([x @ left, ops.tanh(x @ right)], axis=1)], [normal(9, 8)]
    )
    assert kinds(kernels) == ["matmul", "matmul"]


def test_strict_mode_keeps_a_nan_inside_its_window(compare):
    kernel, x = ow.asarray(normal(3, 3, 32, 32)), normal(1, 16, 16, 32)

    def layer(x):
        return [ops.conv(x, kernel, (1, 1))]

    assert "winograd" in kinds(compare(layer, [x]))[-1]
    x[0, 5, 5, 0] = np.nan
    assert kinds(compare(layer, [x], strict=True)) == ["conv"]


def test_large_layers_run_together_in_strips(compare):
    up, taps, down = normal(8, 64), ow.asarray(normal(3, 3, 1, 64)), normal(64, 8)

    def block(x):
        return [ops.conv(ops.relu(x @ up), taps, (2, 2), "SAME", groups=64) @ down]

    kernels = compare(block, [normal(1, 81, 80, 8)], [normal(3, 81, 80, 8)])
    assert kinds(kernels) == ["matmul + depthwise + matmul"]


def test_threads_with_small_stacks_can_run_strips_and_winograd(compare):
    up, kernel, x = normal(8, 32), ow.asarray(normal(3, 3, 32, 32)), normal(1, 96, 96, 8)

    def block(x):
        return [ops.conv(ops.relu(x @ up), kernel, (1, 1))]

    assert "winograd input + winograd conv" in kinds(compare(block, [x]))[-1]
    compiled = ow.function(block)
    (wanted,) = compiled(x)
    usual = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(3) as threads:
            results = list(threads.map(compiled, [x] * 6))
    finally:
        threading.stack_size(usual)
    assert all(np.array_equal(got, wanted) for (got,) in results)


@pytest.mark.parametrize("shape", [(701, 515), (3, 250, 515)])
def test_long_rows_are_normalised_in_one_pass_over_memory(compare, shape):
    longer = (shape[0] + 2, *shape[1:])
    kernels = compare(lambda x: [ow.nn.softmax(x)], [normal(*shape)], [normal(*longer)])
    assert kinds(kernels) == ["reduce + map + reduce + map"]


def test_views_and_unaligned_inputs_are_read_correctly(compare):
    unaligned = np.frombuffer(b"\0" + normal(12).tobytes(), np.float32, offset=1).reshape(3, 4)
    compare(lambda x: [x * 2], [normal(4, 3).T], [unaligned], [np.broadcast_to(normal(4), (3, 4))])


def test_a_fault_in_a_native_loop_gives_its_values():
    def total(x, count):
        def body(values):
            return values[0] + 1, values[1] + ops.gather(x, values[0])

        return ops.while_loop(lambda v: v[0] < count, body, [ow.asarray(0), ow.asarray(0.0)])[1]

    compiled, x = ow.function(total), np.ones(5, np.float32)
    with pytest.raises(ow.OpweaveError, match="index 5 is out of range for an axis of size 5"):
        compiled(x, np.int64(9))
    assert float(compiled(x, np.int64(4))) == 4


@pytest.mark.parametrize("place", [0, 45, 69])
def test_a_check_reports_the_first_bad_element(place):
    indices = np.zeros((2, 70), np.int32)
    indices[1, place:] = 7 + np.arange(70 - place)
    with pytest.raises(ow.OpweaveError, match="index 7 is out of range"):
        ow.function(ops.gather)(normal(5), indices)


@pytest.mark.parametrize("shape", [(40, 30, 64), (1, 90_000), (100_003,), (2, 70, 500)])
def test_long_reductions(shape, compare):
    def reductions(x):
        return [ops.sum(x), ops.max(x, range(x.ndim - 1)), ops.min(x, -1)]

    compare(reductions, [normal(*shape)])
