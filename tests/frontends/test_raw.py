"""`ow.raw`: TensorFlow's ops called from Python, eager and compiled."""

import numpy as np
import pytest

import opweave as ow
from opweave.frontends.graph.frames import V1_OPS

X = np.float32([[3, 1, 2], [0, 5, 4]])


@pytest.fixture(params=["eager", "native"])
def run(request):
    return (lambda function: function) if request.param == "eager" else ow.function


@pytest.mark.parametrize(
    ("call", "want"),
    [
        (lambda x: ow.raw.AddV2(1, x, name="my_add"), X + 1),
        (lambda x: ow.raw.Sum(input=x, reduction_indices=[1], keep_dims=True), X.sum(1)[:, None]),
        (lambda x: ow.raw.ConcatV2([x, x], 0), np.concat([X, X])),
        (lambda x: ow.raw.SplitV(x, [1, 2], 1, num_split=2)[1], X[:, 1:]),
        (lambda x: ow.raw.TopKV2(x, 1).indices, np.int32([[0], [1]])),
        (lambda x: ow.raw.Cast(x, DstT=ow.int8), X.astype("int8")),
        (lambda x: ow.raw.Einsum([x, x], equation="ij,kj->ik"), X @ X.T),
        (lambda x: ow.raw.Const(value=[1], dtype=ow.float32), np.float32([1])),
        (lambda x: ow.raw.FloorDiv(-7, 2), np.int32(-4)),
        (lambda x: ow.raw.StringJoin(["a", "b"], separator="-"), np.array(b"a-b", object)),
        (
            lambda x: ow.raw.TensorListGetItem(
                ow.raw.TensorListFromTensor(x, [3]), 1, [3], element_dtype=ow.float32
            ),
            X[1],
        ),
    ],
)
def test_ops_give_their_results(run, call, want):
    np.testing.assert_array_equal(run(call)(X).numpy(), want, strict=True)


def test_symbolic_sizes_are_inputs():
    compiled = ow.function(lambda x: ow.raw.Reshape(x, [1, x.shape[0], -1]), backend="numpy")
    assert [compiled(np.ones((n, 2))).shape for n in (2, 3, 4)] == [(1, n, 2) for n in (2, 3, 4)]
    assert len(compiled.explain().splitlines()) == 2


def test_a_variable_is_a_handle_a_reference_or_a_tensor(run):
    variable = ow.Variable([1.0, 2.0])

    def update():
        ow.raw.AssignAddVariableOp(variable, [1.0, 1.0])
        ow.raw.AssignSub(variable, [0, 4])
        return ow.raw.Mul(variable, ow.raw.ReadVariableOp(variable, dtype=ow.float32))

    assert run(update)().numpy().tolist() == [4, 1]


def test_unnamed_resources_are_apart():
    first, second = (ow.raw.VarHandleOp(dtype=ow.int32, shape=[]) for _ in range(2))
    ow.raw.AssignVariableOp(first, 1)
    assert not ow.raw.VarIsInitializedOp(second)


def test_a_registered_op_is_there_and_sees_true_sizes():
    @ow.register_op("Scale")
    def scale(x, *, by=2):
        return x * by if x.shape[0] == 3 else x

    compiled = ow.function(lambda x: ow.raw.Scale(x, by=5), backend="numpy")
    assert [float(compiled(np.ones(n))[0]) for n in (2, 4, 3)] == [1, 1, 5]


def test_every_op_is_listed():
    assert ow.ops().keys() - V1_OPS == {*dir(ow.raw)}
    with pytest.raises(AttributeError, match="'AddV2'"):
        _ = ow.raw.AddV3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ow.raw.AddV2(x, np.float64(1), name="mine"), "must be float32"),
        (lambda x: ow.raw.AddV2(x, name="mine"), "'x', 'y'"),
        (lambda x: ow.raw.MatMul(x, x, name="mine"), "3 is not 2"),
        (lambda x: ow.raw.Sum(x, 0, keepdims=True, name="mine"), "'keep_dims'"),
        (lambda x: ow.raw.GatherV2(x, ow.argmax(x), 0, name="mine"), "4"),
    ],
)
def test_errors_name_the_node(run, call, message):
    with pytest.raises(ow.OpweaveError, match=message) as caught:
        run(call)(X)
    assert caught.value.node == "mine"


@pytest.mark.parametrize(("low", "high"), [(0, 40), (-5, 40), (0, 2**40)])
def test_unique_keeps_many_integers_in_order_of_appearance(run, low, high):
    x = np.random.default_rng(0).integers(low, high, 500)
    y, idx = map(np.asarray, run(lambda x: tuple(ow.raw.Unique(x)))(x))
    np.testing.assert_array_equal(y, x[np.sort(np.unique(x, return_index=True)[1])])
    np.testing.assert_array_equal(y[idx], x)


def test_many_strings_are_compared_by_content(run):
    wanted = np.array(b"pad", object)
    others = [wanted.item(), bytes(bytearray(b"pad")), b"", b"pads"]
    x = np.array(others * 150, object).reshape(20, 30).T
    equal, differs = run(lambda x, y: (ow.raw.Equal(x, y), ow.raw.NotEqual(x, y)))(x, wanted)
    np.testing.assert_array_equal(equal, x == wanted)
    np.testing.assert_array_equal(differs, x != wanted)


@pytest.mark.parametrize("sizes", [(1, 1, 8), (1, 4, 8), (3, 1, 8), (1, 1, 1)])
@pytest.mark.parametrize("first_length", [1, None])
def test_a_fourier_transform_over_axes_of_length_one(sizes, first_length):
    x = np.random.default_rng(0).random((2, *sizes), np.float32)
    lengths = [first_length or sizes[0], *sizes[1:]]
    expected = np.fft.rfftn(x, lengths, (1, 2, 3))
    spectrum = ow.raw.RFFT3D(input=x, fft_length=lengths)
    np.testing.assert_allclose(spectrum, expected, atol=1e-5)
    restored = ow.raw.IRFFT3D(input=spectrum, fft_length=lengths)
    np.testing.assert_allclose(restored, x[:, : lengths[0]], atol=1e-5)
