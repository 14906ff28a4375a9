import dataclasses

import numpy as np
import pytest

import opweave as ow
from opweave.backends import cpu
from opweave.backends.cpu import target
from opweave.execution.dispatch import Dispatcher
from opweave.execution.options import Options


def emulated(real, cache_bytes):
    return dataclasses.replace(
        real, cache_bytes=cache_bytes, pair_dot=None, byte_dot=None, byte_pairs=None
    )


# LLVM lowers any vector width, so every target's tiling can run on the processor at hand. The tiny
# cache makes small tensors take the paths that are meant for large ones.
TARGETS = [
    target.host_target(),
    emulated(target.AVX2, 16 << 10),
    emulated(target.AVX512_VNNI, 32 << 10),
    emulated(target.NEON_DOT, 16 << 10),
    target.PORTABLE,
]


@pytest.fixture
def use_target(monkeypatch):
    def use(number):
        monkeypatch.setattr(cpu, "host_target", lambda: TARGETS[number % len(TARGETS)])

    return use


@pytest.fixture
def compare():
    """Run a function on both back ends for each list of inputs, and return the native kernels."""

    def run(function, *calls, tolerance=2e-5, strict=False):
        native = Dispatcher(function, Options("native", strict, profile=True))
        for arrays in calls:
            wanted = function(*map(ow.Tensor, arrays))
            for got, want in zip(native(*arrays), wanted, strict=True):
                got, want = got.numpy(), want.numpy()
                assert (got.dtype, got.shape) == (want.dtype, want.shape)
                if want.dtype.kind == "f":
                    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                    np.testing.assert_allclose(got, want, tolerance, tolerance * scale)
                else:
                    np.testing.assert_array_equal(got, want)
        return native.program_for(arrays).kernels

    return run
