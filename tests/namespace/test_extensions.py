"""`ow.linalg` and `ow.fft` against NumPy's, eager and compiled, and the standard's exceptions."""

import numpy as np
import pytest

import opweave as ow


def definite(xp, x):
    return x @ xp.conj(x).mT + xp.eye(x.shape[-1], dtype=x.dtype)


def rebuilt(xp, vectors, values):
    return (vectors * values[..., None, :]) @ xp.linalg.inv(vectors)


NORMS = "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf
# Each takes square matrices. What is defined only up to sign is put together again.
SMOOTH = {
    "cholesky": lambda xp, x: [xp.linalg.cholesky(definite(xp, x), upper=u) for u in (False, True)],
    "cross": lambda xp, x: [xp.linalg.cross(x[..., :3, :], x[0, :3, :1] ** 2, axis=-2)],
    "det": lambda xp, x: [xp.linalg.det(x), xp.linalg.slogdet(x).logabsdet],
    "diagonal": lambda xp, x: [xp.linalg.diagonal(x[:, 1:], offset=k) for k in (-1, 0, 2, 9)],
    "trace": lambda xp, x: [xp.linalg.trace(x, offset=1)],
    "eigh": lambda xp, x: [abs(each) for each in xp.linalg.eigh(xp.real(x))],
    "eigvalsh": lambda xp, x: [xp.linalg.eigvalsh(definite(xp, x))],
    "solve": lambda xp, x: [xp.linalg.solve(x, y) for y in (x[0, 0], x[0, :, :2])],
    "power": lambda xp, x: [xp.linalg.matrix_power(x, n) for n in (-2, 0, 1, 5)],
    "outer": lambda xp, x: [xp.linalg.outer(x[0, 0], x[1, 0, 1:])],
    "matrix_norm": lambda xp, x: [xp.linalg.matrix_norm(x[:, 1:], ord=n) for n in NORMS],
    "vector_norm": lambda xp, x: [
        xp.linalg.vector_norm(x, axis=(0, 2), ord=n, keepdims=True) for n in (*NORMS[2:], 0, 0.5)
    ],
    "real_fft": lambda xp, x: [
        xp.fft.irfft(x, n=5, axis=1, norm="ortho"),
        xp.fft.irfftn(x, s=(3, 4), axes=(2, 0), norm="forward"),
        xp.fft.hfft(x),
        xp.abs(xp.fft.rfft(xp.real(x), n=7)),
        xp.real(xp.fft.rfftn(xp.real(x), axes=(0, 1))),
        xp.imag(xp.fft.ihfft(xp.real(x), norm="forward")),
    ],
    "shift": lambda xp, x: [xp.fft.fftshift(x), xp.fft.ifftshift(x, axes=1)],
}
OTHERS = {
    "eig": lambda xp, x: [
        rebuilt(xp, *xp.linalg.eig(x)[::-1]),
        xp.sum(xp.linalg.eigvals(x), axis=1),
    ],
    "qr": lambda xp, x: [xp.matmul(*xp.linalg.qr(x[..., 1:], mode="complete"))],
    "svd": lambda xp, x: [abs(each) for each in xp.linalg.svd(x[:, 1:], full_matrices=False)],
    "rank": lambda xp, x: [xp.linalg.matrix_rank(x[..., :2] @ x[..., :2, :])],
    "pinv": lambda xp, x: [xp.linalg.pinv(x[:, 1:]), xp.linalg.pinv(x, rtol=0.5)],
    "fft": lambda xp, x: [
        xp.fft.fft(x, n=2),
        xp.fft.ifftn(x, s=(-1, 6), axes=(0, 1), norm="ortho"),
    ],
    "frequencies": lambda xp, x: [
        function(x.shape[1], d=0.5, **({"dtype": ow.float64} if xp is ow else {}))
        for function in (xp.fft.fftfreq, xp.fft.rfftfreq)
    ],
}


@pytest.mark.parametrize("name", SMOOTH | OTHERS)
def test_results_are_numpys(name):
    case, rng = (SMOOTH | OTHERS)[name], np.random.default_rng(0)
    compiled = ow.function(lambda x: case(ow, x), backend="numpy")
    for size, turn in ((3, 0), (4, 0), (5, 0), (4, 1j)):
        x = rng.normal(size=(2, size, size)) + turn * rng.normal(size=(2, size, size))
        for results in (case(ow, ow.asarray(x)), compiled(x)):
            for got, want in zip(results, case(np, x), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-9)
                assert got.shape == want.shape
                assert got.dtype == want.dtype or name == "eig"


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_are_finite_differences(name):
    def total(xp, x):
        return sum(xp.sum(xp.sin(y)) for y in SMOOTH[name](xp, x))

    x, way = np.random.default_rng(1).normal(size=(2, 2, 3, 3))
    slope = (total(np, x + 1e-6 * way) - total(np, x - 1e-6 * way)) / 2e-6
    gradient = ow.grad(lambda x: total(ow, x))(ow.asarray(x))
    assert np.vdot(gradient, way) == pytest.approx(slope, rel=1e-4)


def test_native_code_calls_them_and_vmap_maps_them():
    def f(xp, x):
        return xp.linalg.solve(definite(xp, x), xp.abs(xp.fft.fft(x))) + 1

    x = np.random.default_rng(2).normal(size=(2, 3, 3)).astype("float32")
    got = ow.function(ow.vmap(lambda x: f(ow, x)))(x)
    np.testing.assert_allclose(got, f(np, x), rtol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("misuse", "kind"),
    [
        (lambda x: x[2], IndexError),
        (lambda x: x[0, 0, 0], IndexError),
        (lambda x: x[np.array([True])], IndexError),
        (lambda x: ow.expand_dims(x, 3), IndexError),
        (lambda x: ow.squeeze(x, 0), ValueError),
        (lambda x: ow.broadcast_shapes((2,), (3,)), ValueError),
        (lambda x: x.item(), ValueError),
        (lambda x: x & x, TypeError),
        (lambda x: ow.linalg.inv(x), ValueError),
        (lambda x: ow.linalg.inv(x[:, :2]), ow.OpweaveError),
        (lambda x: ow.linalg.cross(x.T, x.T), ValueError),
        (lambda x: ow.linalg.matrix_norm(x, ord=3), ow.OpweaveError),
        (lambda x: ow.fft.fft(x, n=0), ValueError),
        (lambda x: ow.fft.fftn(x, s=(2, 2), axes=0), ValueError),
        (lambda x: ow.fft.fft(x, norm="both"), ow.OpweaveError),
        (lambda x: ow.fft.rfft(x * 1j), TypeError),
    ],
)
def test_a_misuse_raises_the_standards_exception_and_ours(misuse, kind):
    with pytest.raises(kind) as caught:
        misuse(ow.ones((2, 3)))
    assert isinstance(caught.value, ow.OpweaveError)


class EarlyConsumer:
    """Asks for a tensor as libraries did before DLPack had versions."""

    def __init__(self, x):
        self.__dlpack__ = lambda **_: x.__dlpack__()
        self.__dlpack_device__ = x.__dlpack_device__


def test_dlpack_without_arguments_copies_only_what_is_read_only():
    for x in (ow.ones((2, 3)), ow.Variable([1.0, 2.0])):
        copy = np.from_dlpack(EarlyConsumer(x))
        assert copy.tolist() == x.tolist() and not np.shares_memory(copy, x)
        with pytest.raises(BufferError):
            x.__dlpack__(copy=False)
    array = np.arange(3)
    assert np.shares_memory(np.from_dlpack(EarlyConsumer(ow.asarray(array))), array)


def test_results_become_python_values():
    assert ow.asarray([[1, 2]]).tolist() == [[1, 2]]
    assert [ow.asarray([x]).item() for x in (0.5, True, "é")] == [0.5, True, "é".encode()]
