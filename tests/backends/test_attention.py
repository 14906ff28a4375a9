"""The attention kernels against NumPy, however a graph spells attention."""

import numpy as np
import pytest

import opweave as ow
from opweave import operations as ops

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def is_fused(kernels):
    kinds = [kernel.kind for kernel in kernels]
    return "attention" in kinds and not any("matmul" in kind for kind in kinds)


def padding(batch, keys):
    return np.arange(keys) < rng.integers(1, keys + 1, (batch, 1, 1, 1))


def by_hand(scores, axis=-1):
    weights = ops.exp(scores - ops.max(scores, axis, keepdims=True))
    return weights / ops.sum(weights, axis, keepdims=True)


def added_mask(q, k, v, seen):
    return ops.softmax(q @ k.mT * 0.3 + (1 - ops.astype(seen, q.dtype)) * -1e4) @ v


def causal(q, k, v, seen):
    return ow.nn.attention(q, k, v, mask=seen, causal=True)


def keys_first(q, k, v, seen):
    scores = ops.where(seen.mT, k @ q.mT / 4, -1e9)
    return (v.mT @ by_hand(scores, -2)).mT


def heads_in_the_batch(q, k, v, seen):
    batch, heads, rows, _ = q.shape
    q, k, v = (ow.reshape(x, (batch * heads, *x.shape[2:])) for x in (q, k, v))
    scores = ops.where(seen, ow.reshape(q @ k.mT, (batch, heads, rows, k.shape[1])), -np.inf)
    return ops.softmax(ow.reshape(scores, (batch * heads, rows, k.shape[1]))) @ v


def capped_and_masked_twice(q, k, v, seen):
    distance = ops.iota(q.shape[2])[:, None] - ops.iota(k.shape[2])
    scores = ops.tanh(q @ k.mT / 9) * 9 - ops.astype(ops.abs(distance), q.dtype) * 0.1
    return (ops.softmax(ops.where(seen, scores, -1e9)) * ops.astype(seen, q.dtype)) @ v


def shared_keys(q, k, v, seen):
    return by_hand(q @ k[:, :1].mT) @ v[:, :1]


FORMS = [added_mask, causal, keys_first, heads_in_the_batch, capped_and_masked_twice, shared_keys]


@pytest.mark.parametrize("seed", range(12))
def test_any_spelling_is_one_kernel(compare, use_target, seed):
    use_target(seed)
    draw = np.random.default_rng(seed).integers
    rows = int(draw(1, 4) if seed >= len(FORMS) else draw(4, 130))
    keys, depth, width = int(draw(2, 200)), int(draw(1, 40)), int(draw(1, 70))
    dtype = np.float64 if seed % 5 == 4 else np.float32
    shapes = (rows, depth), (keys, depth), (keys, width)
    arrays = [*(normal(2, 3, *shape, dtype=dtype) for shape in shapes), padding(2, keys)]
    assert is_fused(compare(lambda *xs: [FORMS[seed % len(FORMS)](*xs)], arrays))


def test_a_causal_mask_takes_no_memory(compare):
    attend = lambda x: [ow.nn.attention(x, x, x, causal=True)]  # noqa: E731
    assert is_fused(compare(attend, [normal(2, 32, 8)]))
    kernels = compare(attend, [normal(2, 400, 8)])
    assert not any("400, 400" in kernel.result for kernel in kernels)


def test_one_program_serves_all_lengths(compare):
    sizes = [(2, 5, 7), (3, 60, 150), (1, 1, 1), (2, 97, 72), (1, 3, 0)]
    calls = [
        [normal(n, 2, rows, 8), normal(n, 2, keys, 8), normal(n, 2, keys, 8)]
        for n, rows, keys in sizes
    ]
    assert is_fused(compare(lambda *xs: [ow.nn.attention(*xs, causal=True)], *calls[:-1]))
    compare(lambda q, k, v: [ops.softmax(q @ k.mT) @ v], calls[-1])


@pytest.mark.parametrize("rows", [1, 20])
def test_a_huge_score_outweighs_an_added_mask(compare, rows):
    q, k, v = np.abs(normal(1, 1, rows, 8)), normal(1, 1, 200, 8), normal(1, 1, 200, 8)
    seen = np.arange(200).reshape(1, 1, 1, -1) < 10
    huge, invalid = k.copy(), k.copy()
    huge[..., 170, :], invalid[..., 170, 0] = 1e5, np.nan
    calls = [[q, keys, v, seen] for keys in (k, huge, invalid)] + [[q, k, v, seen & False]]
    # With every key masked, the scores keep only the bits that 1e4 leaves them.
    assert is_fused(compare(lambda *xs: [added_mask(*xs)], *calls, tolerance=1e-3))


@pytest.mark.parametrize("rows", [2, 20])
def test_a_mask_after_the_softmax_clears_a_row_without_keys(compare, rows):
    def attend(q, k, v, before, after):
        weights = ops.softmax(ops.where(before, q @ k.mT, -np.inf))
        return [ops.where(after, weights, 0) @ v]

    q, k, v = normal(2, rows, 8), normal(2, 100, 8), normal(2, 100, 8)
    seen = rng.random((2, rows, 100)) < 0.5
    seen[0, 1] = seen[1, 0] = False
    one_more, invalid = seen.copy(), q.copy()
    one_more[0, 1, 90], invalid[1] = True, np.nan
    calls = [q, k, v, seen, seen], [q, k, v, seen, one_more], [invalid, k, v, seen, seen]
    assert is_fused(compare(attend, *calls))


@pytest.mark.parametrize("rows", [1, 20])
def test_masked_blocks_are_not_read(rows):
    q, k, v = normal(1, 1, rows, 8), normal(1, 1, 300, 8), normal(1, 1, 300, 8)
    seen = np.arange(300).reshape(1, 1, 1, -1) < 10
    wanted = added_mask(*map(ow.asarray, (q, k, v, seen)))
    v[..., 100:, :] = np.nan
    np.testing.assert_allclose(ow.function(added_mask)(q, k, v, seen), wanted, atol=1e-5)


def test_weights_that_are_returned_or_strict_stay_apart(compare):
    def with_weights(q, k):
        weights = ops.softmax(q @ k.mT)
        return [weights @ k, weights]

    arrays = [normal(9, 4), normal(7, 4)]
    assert not is_fused(compare(with_weights, arrays))
    assert not is_fused(compare(lambda *xs: with_weights(*xs)[:1], arrays, strict=True))


def test_transforms_see_the_bodies_of_composites():
    def attend(x):
        return ow.nn.attention(x, ow.nn.layer_norm(x), ow.nn.gelu(x), causal=True)

    def both(xs):
        return ow.vmap(attend)(xs), ow.grad(lambda x: ow.sum(attend(x) ** 2))(xs[0])

    xs = ow.asarray(normal(3, 6, 4))
    for got, wanted in zip(ow.function(both)(xs), both(xs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)
