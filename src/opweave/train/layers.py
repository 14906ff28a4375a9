"""The layers that a new head needs."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import nn, random
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.errors import OpweaveError
from opweave.models.training import is_training
from opweave.train.arguments import expect_at_least


class Dense:
    """`activation(x @ kernel + bias)`. As in Keras, it starts Glorot-uniform, with no bias."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Callable[[Tensor], Tensor] | None = None,
        *,
        name: str = "head",
        seed: int = 0,
    ) -> None:
        expect_at_least(1, inputs=inputs, outputs=outputs)
        expect_at_least(0, seed=seed)
        if not (activation is None or callable(activation)):
            raise OpweaveError(f"activation is a function such as ow.nn.relu, not {activation!r}.")
        limit = math.sqrt(6 / (inputs + outputs))
        generator = np.random.default_rng([seed, inputs, outputs, *name.encode()])
        kernel = generator.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)
        self.kernel: Variable = Variable(kernel, name=f"{name}/kernel")
        self.bias: Variable = Variable(np.zeros(outputs, np.float32), name=f"{name}/bias")
        self._activation = activation

    @property
    def variables(self) -> dict[str, Variable]:
        """Its kernel and bias, by name."""
        return {variable.name: variable for variable in (self.kernel, self.bias)}

    def __call__(self, x: Any, /) -> Tensor:
        """Apply it along the last axis."""
        kernel = self.kernel.read()
        x, size = ops.asarray(x, dtype=kernel.dtype), kernel.type.shape[0]
        message = "{!r} takes {} features on the last axis, not {}."
        x = ops.conform(x, (*x.type.shape[:-1], size), message, self.kernel.name, size, x.type)
        y = x @ kernel + self.bias.read()
        return y if self._activation is None else self._activation(y)


class Dropout:
    """In training, zero each element with the probability `rate` and scale up the others."""

    def __init__(self, rate: float, *, seed: int = 0) -> None:
        if not (isinstance(rate, numbers.Real) and 0 <= float(rate) < 1):
            raise OpweaveError(f"rate must be at least 0 and below 1, not {rate!r:.60}.")
        expect_at_least(0, seed=seed)
        self._rate: float = float(rate)
        self._key: Tensor = random.key(seed)
        self._calls: Variable = Variable(np.int64(0), name="dropout/calls", trainable=False)

    def __call__(self, x: Any, /) -> Tensor:
        """Outside training, return x as it is."""
        if not is_training.get():
            return ops.asarray(x)
        self._calls.assign_add(1)
        return nn.dropout(x, self._rate, random.fold_in(self._key, self._calls.read()))
