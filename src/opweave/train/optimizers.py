"""Optimisers, with the formulas and the defaults of Keras."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable, copy_on, state_variable, transaction, write
from opweave.errors import OpweaveError, suggest
from opweave.train.sparse import as_rows


def _counter() -> Variable:
    return state_variable(np.int64(0), "steps")


# The settings are frozen because compiled steps have them built in.
@dataclass(frozen=True, eq=False)
class Optimizer:
    """`learning_rate` is a number, a `Variable`, or a function of the number of steps so far."""

    learning_rate: float | Variable | Callable[[Tensor], Any]
    _: KW_ONLY
    by_rows: bool = True
    steps: Variable = field(default_factory=_counter, init=False, repr=False)
    _slots: dict[Variable, list[Variable]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not (callable(self.learning_rate) or isinstance(self.learning_rate, Variable)):
            self._expect_below(math.inf, "learning_rate")

    def update(self, variables: Mapping[str, Variable], gradients: Mapping[str, Any]) -> None:
        """Take one step on the variables that `gradients` names, eagerly or in `ow.function`."""
        if not (isinstance(variables, Mapping) and isinstance(gradients, Mapping)):
            raise OpweaveError("Variables and gradients go by name, in two dicts.")
        steps = self.steps.read()
        rate: Any = self.learning_rate
        if callable(rate):
            rate = rate(ops.astype(steps, dtypes.float32))
        rate = ops.asarray(rate, dtype=dtypes.float64)
        rate = ops.conform(rate, (), "A learning rate must be a scalar, not {}.", rate.type)
        with transaction():
            for name, gradient in gradients.items():
                if not isinstance(variable := variables.get(name), Variable):
                    hint = suggest(str(name), variables)
                    raise OpweaveError(f"There is no Variable for the gradient {name!r}.{hint}")
                self._update_one(variable, _fitted(name, gradient, variable), rate, steps + 1)
                if variable._constraint:
                    write(variable, variable._constraint(variable.read()))
            write(self.steps, steps + 1)

    def state(self, variables: Mapping[str, Variable]) -> dict[str, Variable]:
        """Return what it keeps for these variables, and its count of steps, by name."""
        return {"steps": self.steps} | {
            f"{slot.name}/{name}": slot
            for name, variable in variables.items()
            for slot in self._slots_of(variable)
        }

    def _slot_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _step(
        self, values: Sequence[Tensor], gradient: Tensor, rate: Tensor, number: Tensor
    ) -> Sequence[Tensor]:
        """Return the new weight and slots, element by element. `number` counts steps from 1."""
        raise NotImplementedError

    def _slots_of(self, variable: Variable) -> list[Variable]:
        if variable not in self._slots:
            dtype = dtypes.float32 if dtypes.is_half(variable.dtype) else variable.dtype
            zeros = np.broadcast_to(np.zeros((), dtype), tuple(map(int, variable.shape)))
            self._slots[variable] = [
                copy_on(state_variable(zeros, name), variable.device) for name in self._slot_names()
            ]
        return self._slots[variable]

    def _update_one(
        self, variable: Variable, gradient: Tensor, rate: Tensor, number: Tensor
    ) -> None:
        targets = [variable, *self._slots_of(variable)]
        indices, gradient = (self.by_rows and as_rows(gradient)) or (None, gradient)
        gradient = ops.widened(gradient)
        tables = [target.read() for target in targets]
        old = tables if indices is None else [ops.gather(x, indices, clamp=True) for x in tables]
        new = self._step(
            list(map(ops.widened, old)), gradient, ops.astype(rate, gradient.dtype), number
        )
        for target, table, value in zip(targets, tables, new, strict=True):
            value = ops.astype(value, target.dtype)
            write(target, value if indices is None else ops.scatter(table, indices, value))

    def _expect_below(self, limit: float, *settings: str) -> None:
        for name in settings:
            value = getattr(self, name)
            if not (isinstance(value, numbers.Real) and 0 <= float(value) < limit):
                raise OpweaveError(f"{name} must be at least 0 and below {limit}, not {value!r}.")
            object.__setattr__(self, name, float(value))  # A NumPy scalar would bring its type.


def _fitted(name: str, gradient: Any, variable: Variable) -> Tensor:
    ops.expect_kind(f"The update of {name!r}", variable.read(), "f")
    tensor = ops.asarray(gradient, dtype=variable.dtype)
    message = "The variable {!r} has the shape {}, but its gradient has {}."
    return ops.conform(tensor, variable.shape, message, name, variable.shape, tensor.type.shape)


@dataclass(frozen=True, eq=False)
class SGD(Optimizer):
    """Gradient descent, with plain or Nesterov momentum."""

    learning_rate: float | Variable | Callable[[Tensor], Any] = 0.01
    _: KW_ONLY
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._expect_below(1, "momentum")

    def _slot_names(self) -> Sequence[str]:
        return ("momentum",) if self.momentum else ()

    def _step(
        self, values: Sequence[Tensor], gradient: Tensor, rate: Tensor, number: Tensor
    ) -> Sequence[Tensor]:
        descent = gradient * rate
        if not self.momentum:
            return [values[0] - descent]
        weight, velocity = values
        velocity = velocity * self.momentum - descent
        change = velocity * self.momentum - descent if self.nesterov else velocity
        return weight + change, velocity


@dataclass(frozen=True, eq=False)
class Adam(Optimizer):
    """As in Keras, `epsilon` is added to the root of the second moment before its correction."""

    learning_rate: float | Variable | Callable[[Tensor], Any] = 0.001
    _: KW_ONLY
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        self._expect_below(1, "beta_1", "beta_2")
        self._expect_below(math.inf, "epsilon")

    def _slot_names(self) -> Sequence[str]:
        return "momentum", "velocity"

    def _step(
        self, values: Sequence[Tensor], gradient: Tensor, rate: Tensor, number: Tensor
    ) -> Sequence[Tensor]:
        weight, first, second = values
        power = ops.astype(number, gradient.dtype)
        size = rate * ops.sqrt(1 - self.beta_2**power) / (1 - self.beta_1**power)
        first = first + (gradient - first) * (1 - self.beta_1)
        second = second + (ops.square(gradient) - second) * (1 - self.beta_2)
        return weight - first * size / (ops.sqrt(second) + self.epsilon), first, second


@dataclass(frozen=True, eq=False)
class AdamW(Adam):
    """Adam, after shrinking each weight by `learning_rate * weight_decay` of itself."""

    _: KW_ONLY
    weight_decay: float = 0.004

    def __post_init__(self) -> None:
        super().__post_init__()
        self._expect_below(math.inf, "weight_decay")

    def _step(
        self, values: Sequence[Tensor], gradient: Tensor, rate: Tensor, number: Tensor
    ) -> Sequence[Tensor]:
        weight, *moments = values
        decayed = weight - weight * self.weight_decay * rate
        return super()._step([decayed, *moments], gradient, rate, number)
