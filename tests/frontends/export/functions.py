"""Functions to save, which cover every primitive. scripts/checks/check_saving.py uses them."""

import numpy as np

import opweave as ow
from opweave import operations as ops
from opweave.primitives.elementwise import MAXIMUM
from opweave.primitives.reduce import Cumulative

RANDOM = np.random.default_rng(0)
CASES = {}
UNARY = """negative abs floor ceil round sqrt exp expm1 log log1p sin cos tan asin acos atan sinh
    cosh tanh asinh acosh atanh sigmoid erf erfc"""
BINARY = "add subtract multiply maximum minimum equal not_equal less less_equal pow fmod"
ON_INTEGERS = """truncate_divide floor_divide remainder bitwise_and bitwise_or bitwise_xor
    bitwise_left_shift bitwise_right_shift"""


def floats(*shape, dtype=np.float32):
    return RANDOM.uniform(-2, 2, shape).astype(dtype)


def case(*shapes, dtype=np.float32):
    """Register a function whose arguments have these shapes, with None for the batch."""

    def register(function):
        CASES[function.__name__] = function, [ow.TensorSpec(dtype, shape) for shape in shapes]

    return register


def arguments(specs, batch):
    shapes = [[batch if size is None else size for size in spec.shape] for spec in specs]
    return [floats(*shape, dtype=spec.dtype) for spec, shape in zip(specs, shapes, strict=True)]


@case([None, 3], [3])
def arithmetic(x, y):
    results = [getattr(ops, name)(x) for name in UNARY.split()]
    results += [getattr(ops, name)(x, y) for name in [*BINARY.split(), "divide", "atan2"]]
    z, half = ops.complex(x, y), ops.astype(x, ow.float16)
    results += [ops.conj(z) * z, ops.real(z), ops.imag(z), ops.abs(z), half * half]
    return [*results, ops.bitcast(x, ow.int32), (x > 0) ^ (y > 0) & ~(x > y) | (x > 1)]


@case([None, 3])
def integers(x):
    results = []
    for dtype in (ow.int8, ow.uint16, ow.int32, ow.uint32, ow.uint64):
        a = ops.astype(ops.astype(x * 50, ow.int32), dtype)
        b = ops.astype(ops.abs(x) * 3 + 1, dtype)
        results += [getattr(ops, name)(a, b) for name in f"{BINARY} {ON_INTEGERS}".split()]
        results += [-a, abs(a), ~a, ops.sum(a, 0), ops.max(a, 1), ops.argmin(a, 1)]
        results += [ops.cumulative_sum(a, 1), ops.matmul(a, ops.matrix_transpose(b))]
    return results


@case([None, 4])
def movement(x):
    rows = ops.astype(x[:, 0] * 3, ow.int64)
    table = ops.full((3, 4), 1.5, dtype=ow.float32)
    return [
        *(x[::-1, 3:0:-2], x[1::2], ow.reshape(x, (-1, 2)).T, ow.concat([x, x[:1] * 2])),
        *(ops.pad(x, [(1, 2), (0, 1)], 7), ow.arange(x.shape[0]), ow.tile(x, (2, 1))),
        ops.gather(table, rows, clamp=True),
        *(ops.scatter(table, rows, x, how) for how in ("set", "add", "multiply", "max", "min")),
        *(ow.mean(x, axis=0), ow.prod(x, axis=1), ow.any(x > 1, axis=1), ow.argmax(x, axis=1)),
        *(ow.cumulative_prod(x, axis=1), Cumulative(MAXIMUM, 0)(x)),
    ]


KERNELS = [floats(3, 3, 4, 2), floats(2, 2, 1, 8), floats(2, 2, 2, 6), floats(2, 2, 2, 1, 3)]


@case([None, 6, 6, 4])
def windows(x):
    plain, depthwise, grouped, cube = map(ow.asarray, KERNELS)
    whole = ops.astype(x * 9, ow.int32)
    return [
        *(ops.conv(x, plain, [2, 1], "SAME"), ops.conv(x, plain, [1, 1], dilations=[2, 1])),
        *(ops.conv(x, depthwise, [2, 2], groups=4), ops.conv(x, grouped, [1, 2], groups=2)),
        *(ops.conv(x[:, 0], plain[0], [2]), ops.conv(x[:, 0], depthwise[0], [2], groups=4)),
        *(ops.conv(x[..., None], cube, [1, 2, 1], dilations=[d, 1, 1]) for d in (1, 2)),
        ops.conv(whole, ops.astype(grouped * 9, ow.int32), [2, 2], groups=2),
        *(ops.max_pool(x, [3, 2], [2, 2], "SAME"), ops.avg_pool(x, [3, 3], [2, 2], "SAME")),
        *(ops.sum_pool(x[:, 0], [2], [2], "VALID"), ops.max_pool(whole, [2, 2], [1, 2], "VALID")),
        ow.grad(lambda kernel: ow.sum(ow.tanh(ops.conv(x, kernel, [2, 2], "SAME") / 9)))(plain),
    ]


WEIGHTS = ow.Variable(floats(3, 3), name="dense/weights")


@case([None, 3])
def control(x):
    def step(state):
        turn, h, history = state
        h = ow.cond(turn % 2 == 0, lambda: ow.tanh(h @ WEIGHTS), lambda: h + x)
        return turn + 1, h, ow.concat([history, h[:1]])

    start = ow.asarray(0), x, x[:1]
    _, h, history = ow.while_loop(lambda state: state[0] < x.shape[0] + 2, step, start)
    _, sums = ow.scan(lambda total, row: (total + row, total), ow.zeros(3), x)
    return [h, history, sums, ow.cond(ow.sum(x) > 0, lambda: x[:1], lambda: x * 2)]


@case([None, 4])
def on_the_host(x):
    key, marked = ow.random.key(7), ow.where(x > 1, ow.nan, ow.round(x))
    words = ow.raw.AsString(x, precision=1)
    return [
        *(ow.argsort(marked, axis=0), ow.argsort(marked, descending=True), *ow.nonzero(x > 0)),
        ow.searchsorted(ow.sort(x[0]), x, side="right"),
        *(ow.random.uniform(key, x.shape), ow.random.normal(ow.random.split(key)[1], (3,))),
        *(ow.random.randint(key, (3,), 0, 9), ow.random.categorical(key, x)),
        *(words, ow.raw.StringToHashBucketFast(words, num_buckets=9), *ow.raw.TopKV2(x, 2)),
        *ow.raw.Unique(ow.round(x[:, 0])),
        *ow.raw.UnicodeDecode(words[:, 0], input_encoding="UTF-8")[:2],
    ]


@case([None, 3, 3])
def extensions(x):
    definite, la, fft = x @ x.mT + ow.eye(3), ow.linalg, ow.fft
    return [
        *(la.inv(definite), la.cholesky(definite), *la.slogdet(definite), la.eigvalsh(definite)),
        *(la.svdvals(x), la.pinv(definite[:, 1:]), ow.matmul(*la.qr(x, mode="complete"))),
        ow.grad(lambda y: ow.sum(la.cholesky(y)))(definite),
        *(fft.fft(x, n=4), fft.ifftn(x), fft.rfft(ow.astype(x, ow.float64), axis=0)),
        fft.irfftn(fft.rfftn(x, axes=(1, 2)), s=(3, 3), axes=(1, 2), norm="ortho"),
    ]
