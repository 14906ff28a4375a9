"""mypy checks this file along with the source. It is never run.

An `ignore` that mypy does not need is an error too, so each one marks code that must be rejected.
"""

from typing import TYPE_CHECKING, assert_type

import numpy as np

import opweave as ow
from opweave.backends import pjrt
from opweave.core.device import DeviceRuntime
from opweave.core.tensor import Operators
from opweave.namespace import operators


@ow.function
def double(x: ow.Tensor) -> ow.Tensor:
    return x * 2


class Scaler:
    @ow.function(strict=True)
    def both(self, x: ow.Tensor) -> tuple[ow.Tensor, ow.Tensor]:
        return x, -x


if TYPE_CHECKING:
    x = ow.asarray([1.0])
    for_each = [ow.sum(x), ow.sin(x), ow.add(x, 1), x @ x, x == x, x[0], 1 + ow.Variable(x)]
    assert_type(for_each, list[ow.Tensor])
    assert_type(ow.nn.relu(x), ow.Tensor)
    assert_type(ow.nn.conv2d(x, x), ow.Tensor)
    assert_type(ow.random.normal(ow.random.key(0)), ow.Tensor)
    assert_type(double(np.ones(2)), ow.Tensor)
    assert_type(double.explain(), str)
    assert_type(Scaler().both(x), tuple[ow.Tensor, ow.Tensor])
    assert_type(ow.vmap(double)(x), ow.Tensor)
    assert_type(ow.load("model")(x=x), dict[str, ow.Tensor])
    assert_type(ow.__version__, str)

    ow.lod("model")  # type: ignore[attr-defined]
    ow.nn.rellu(x)  # type: ignore[attr-defined]
    ow.sum(x, axes=0)  # type: ignore[call-arg]
    ow.sin(x, x)  # type: ignore[call-arg]
    ow.function(double, backend=1)  # type: ignore[call-overload]

    # The modules that lower layers reach through a protocol do implement it.
    behind_operators: Operators = operators
    behind_devices: DeviceRuntime[ow.Tensor] = pjrt
