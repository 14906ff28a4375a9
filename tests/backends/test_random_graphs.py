"""Seeded random graphs: native code against the NumPy references, with fixed and changing sizes."""

import os
import random

import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops

# Set OPWEAVE_TEST_SEEDS=START:STOP to search further.
SEEDS = range(*map(int, os.environ.get("OPWEAVE_TEST_SEEDS", "0:40").split(":")))


def weights(draw, *shape):
    values = np.random.default_rng(draw.getrandbits(32)).uniform(-1, 1, shape)
    return ow.Tensor((values / np.sqrt(np.prod(shape[:-1]) or 1)).astype(np.float32))


def shape_of(x):
    return x.type.shape


# Each step maps a [batch, height, width, channels] tensor to another. It draws the same numbers
# whether the first two sizes are integers or symbols.


def activation(draw, x):
    return draw.choice([ops.relu, ops.tanh, ops.sigmoid, ops.erf, ops.abs, ops.softmax])(x)


def affine(draw, x):
    channels = shape_of(x)[-1]
    return x * weights(draw, channels) - weights(draw, draw.choice([1, channels]))


def convolution(draw, x):
    window = draw.choice([(1, 1), (1, 1), (3, 3), (3, 3), (2, 3), (1, 9), (5, 1)])
    strides = draw.choice([(1, 1), (1, 1), (2, 2), (1, 3)])
    dilations = draw.choice([(1, 1), (1, 1), (2, 2)]) if strides == (1, 1) else (1, 1)
    channels = shape_of(x)[-1]
    groups = draw.choice([1, 1, 1, channels, 2 - channels % 2])
    filters = groups * draw.choice([1, 2] if groups > 2 else [1, 2, 5, 8, 16, 24, 35])
    kernel = weights(draw, *window, channels // groups, filters)
    return ops.conv(x, kernel, strides, "SAME", dilations, groups)


def residual(draw, x):
    channels = shape_of(x)[-1]
    wide = ops.relu(x @ weights(draw, channels, 32))
    mixed = ops.conv(wide, weights(draw, 3, 3, 1, 32), (1, 1), "SAME", groups=32)
    return x + mixed @ weights(draw, 32, channels)


def pool(draw, x):
    window, strides = draw.choice([((2, 2), (2, 2)), ((3, 3), (1, 1)), ((4, 3), (1, 2))])
    return draw.choice([ops.max_pool, ops.avg_pool])(x, window, strides, "SAME")


def normalise(draw, x):
    axes = draw.choice([[3], [1], [1, 2], [2, 3], [0, 1, 2]])
    return x - draw.choice([ops.mean, ops.max, ops.min])(x, axes, keepdims=True)


def attend(draw, x):
    scores = ops.tanh(x @ ops.matrix_transpose(x))
    return ops.softmax(scores) @ x


def join(draw, x):
    axis = draw.choice([1, 2, 3, 3])
    other = draw.choice([ops.flip(x, axis=axis), ops.tanh(x), x])
    return ops.concat([x, other], axis=axis) if shape_of(x)[3] * shape_of(x)[2] < 900 else x


def pad(draw, x):
    widths = [(0, 0), *((draw.randint(0, 2), draw.randint(0, 1)) for _ in range(3))]
    return ops.pad(x, widths, draw.choice([0.0, 0.5]))


def rearrange(draw, x):
    batch, height, width, channels = shape_of(x)
    if draw.random() < 0.5:
        return ops.permute_dims(x, [0, 1, 3, 2])
    return ops.reshape(ops.permute_dims(x, [0, 2, 1, 3]), [batch, height, width, channels])


def cut(draw, x):
    parts = [slice(None), slice(None, None, 2), slice(None, None, -1), slice(-5, None)]
    return x[:, draw.choice(parts), draw.choice(parts), draw.choice(parts)]


def gather(draw, x):
    axis = draw.choice([2, 3])
    if shape_of(x)[axis] == 0:
        return x
    best = ops.argmax(ops.floor(weights(draw, 5, shape_of(x)[axis]) * 9), 1)
    return ops.gather(x, best, axis)


def running_total(draw, x):
    return ops.tanh(ops.cumulative_sum(x, draw.randint(0, 3)))


def recur(draw, x):
    batch, height, width, channels = shape_of(x)
    inward, around = weights(draw, channels, channels), weights(draw, channels, channels)
    rows = ops.moveaxis(x, 1, 0)

    def body(values):
        i, state, outputs = values
        state = ops.tanh(rows[i] @ inward + state @ around)
        return i + 1, state, ops.scatter(outputs, i, state)

    initial = [ops.asarray(0), ops.zeros([batch, width, channels]), ops.zeros(shape_of(rows))]
    return ops.moveaxis(ops.while_loop(lambda v: v[0] < height, body, initial)[2], 0, 1)


STEPS = [activation, affine, convolution, convolution, convolution, residual, pool, normalise]
STEPS += [attend, join, pad, rearrange, cut, gather, running_total, recur]


def random_network(seed, most_steps):
    def network(x):
        draw, values = random.Random(seed), [x]
        for _ in range(draw.randint(2, most_steps)):
            values.append(draw.choice(STEPS)(draw, values[-1]))
        return [values[-1], *draw.sample(values, draw.choice([0, 0, 1]))]

    return network


@pytest.mark.parametrize("seed", SEEDS)
def test_native_matches_reference(seed, compare, use_target):
    use_target(seed)
    network = random_network(seed, 6)
    draw, data = random.Random(-seed), np.random.default_rng(seed)
    batch, height = draw.choice([1, 2]), draw.choice([1, 7, 14, 29])
    rest = draw.choice([1, 5, 14, 30]), draw.choice([1, 3, 8, 17, 32])
    later = draw.choice([[(3, height), (1, height)], [(batch, 9), (batch, 2)], [(3, 10), (5, 33)]])
    sizes = [(batch, height), *later]
    sizes += [(0, later[0][1]) if later[0][0] != batch else (batch, 0), later[0]]
    calls = [[data.uniform(-2, 2, (*size, *rest)).astype(np.float32)] for size in sizes]
    kernels = compare(network, *calls, tolerance=1e-4)
    assert all(k.native or k.kind in ("Reshape", "Transpose", "Slice") for k in kernels)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_run_of_changing_shapes(seed, compare, use_target):
    """One axis changes at a time, so each size, 0 and 1 included, meets axes that are open."""
    use_target(seed)
    draw, data = random.Random(-seed), np.random.default_rng(seed)
    shape, calls = [draw.choice([0, 1, 2, 5]) for _ in range(3)], []
    channels = draw.choice([1, 8, 17])
    for _ in range(6):
        calls.append([data.uniform(-2, 2, (*shape, channels)).astype(np.float32)])
        shape[draw.randrange(3)] = draw.choice([0, 0, 1, 1, 3, 12])
    compare(random_network(seed, 3), *calls, tolerance=1e-4)
