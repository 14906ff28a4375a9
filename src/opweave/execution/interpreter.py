"""Running a function op by op in NumPy, for when even ranks or axes depend on the data."""

from typing import Any

import numpy as np
import optree

from opweave.backends.executable import FastCall
from opweave.backends.profile import KernelTime
from opweave.core.device import Device
from opweave.core.primitive import context
from opweave.core.tensor import Data, Tensor, placed
from opweave.core.variable import transaction
from opweave.errors import OpweaveError
from opweave.execution.fast_path import no_fast_path
from opweave.execution.lock import Lock
from opweave.execution.tracing import FlatFunction


class Interpreter:
    def __init__(
        self, function: FlatFunction, reason: OpweaveError, state_lock: Lock, device: Device
    ) -> None:
        self._function, self._state_lock, self._device = function, state_lock, device
        nodes = (reason.node,) if reason.node else ()
        self.kernels = [KernelTime("interpreted", reason.message, nodes, native=False)]

    def fast_call(self) -> FastCall:
        return no_fast_path

    def __call__(self, *inputs: Data) -> Any:
        assert context.trace is None
        with self._state_lock, transaction():
            try:
                results = self._function(*[Tensor(np.asarray(x)) for x in inputs])
                return optree.tree_map(lambda x: placed(Tensor(np.array(x)), self._device), results)
            except MemoryError as error:
                raise OpweaveError(f"There is not enough memory: {error}") from None
