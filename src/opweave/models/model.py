"""What users hold and call. It imports as little as it can, since that is most of a start."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opweave.core.context import context
from opweave.errors import OpweaveError
from opweave.execution import fast_path
from opweave.execution.fast_path import no_fast_path

if TYPE_CHECKING:
    from opweave.core.tensor import Tensor
    from opweave.core.variable import Variable
    from opweave.execution.tracing import Tracing
    from opweave.models.instance import Instance
    from opweave.models.specs import KernelProfile, TensorSpec


class Model:
    """What `load` returns. Call it from any number of threads."""

    def __init__(self, instance: Instance, signatures: Sequence[str] = ()) -> None:
        # All else is behind this. A call with arrays of the `ready_types` needs only `dispatch`.
        self.instance = instance
        self._signatures = tuple(signatures)
        self._fast_call = no_fast_path
        self._ready_types = instance.ready_types

    @fast_path.with_fast_path
    def __call__(self, inputs: Any = None, /, **named: Any) -> dict[str, Tensor]:
        """Return the outputs by name. Inputs come by keyword, in a mapping or a table, or both.

        A lone input may come by position. A model that parses tf.Example also takes its features.
        """
        instance = self.instance
        if inputs is None:
            inputs = named
        elif named or type(inputs) is not dict:
            inputs = self._by_name(inputs, named)
        if context.trace is not None:
            return instance.inline(self.flatten(inputs))
        arrays = []
        for name, dtype in self._ready_types.items():
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype:
                break
            arrays.append(array)
        else:
            if len(arrays) == len(inputs):
                if (fast_call := instance.dispatch.fast_call) is not self._fast_call:
                    self._fast_call = fast_call
                    if fast_call is not no_fast_path:
                        fast_path.take_fast_call(self, fast_call, self._ready_types)
                return fast_call(*arrays) or instance.dispatch(*arrays)
        results = instance.dispatch(*self.flatten(inputs))
        if "" in inputs and "#0" in results:  # The caller uses the file's own names, all empty.
            results[""] = results.pop("#0")
        return results

    def apply(
        self, weights: Mapping[str, Any], inputs: Any = None, /, **named: Any
    ) -> dict[str, Tensor]:
        """Call it with `weights` standing in for the variables of those names. No state changes."""
        if not isinstance(weights, Mapping):
            raise OpweaveError("Weights go by name: model.apply({name: tensor}, inputs).")
        return self.instance.apply(weights, self.flatten(inputs, **named))

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """The type of each input, by name."""
        return {name: port.spec for name, port in self.instance.inputs.items()}

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """The type of each output, by name. If the file does not say, tracing finds it."""
        return dict(self.instance.output_specs)

    @property
    def variables(self) -> Mapping[str, Variable]:
        """The variables that this signature uses, by name."""
        return self.instance.variables

    @property
    def signatures(self) -> tuple[str, ...]:
        """The names of all the signatures in its file, for `load`'s `signature`."""
        return self._signatures

    def reset(self) -> None:
        """Put variables and tables back as they were when the model was loaded."""
        self.instance.reset()
        self._fast_call = no_fast_path
        fast_path.drop_fast_call(self)

    def copy(self) -> Model:
        """Return the same model with state of its own, which starts as this one's is now."""
        return Model(self.instance.copy(), self._signatures)

    def warm_up(self, inputs: Any = None, /, **named: Any) -> None:
        """Compile it now, so that no call waits: for all its open axes, or for these inputs."""
        if inputs is None and not named:
            self.instance.warm_up()
        else:
            self.instance.dispatch.program_for(self.flatten(inputs, **named))

    def profile(self, inputs: Any, /, *, seconds: float = 1.0) -> list[KernelProfile]:
        """Call a copy of it for about so long, and return what each kernel costs in one call."""
        return self.instance.profile(self.flatten(inputs), seconds)

    def trace(self, inputs: Any = None, /, **named: Any) -> Tracing:
        """Return the graph of a call with inputs of these types. The graph's form may change."""
        return self.instance.copy().trace(self.flatten(inputs, **named))

    def flatten(self, inputs: Any = None, /, **named: Any) -> list[Any]:
        """Return the arrays that a call with these arguments passes on, checked and converted."""
        if named or type(inputs) is not dict:
            inputs = named if inputs is None else self._by_name(inputs, named)
        return _calls().flatten(self.instance, inputs)

    def _by_name(self, given: Any, named: dict[str, Any]) -> dict[str, Any]:
        if type(given) is np.ndarray and len(self._ready_types) == 1 and not named:
            return dict.fromkeys(self._ready_types, given)
        return _calls().by_name(self.instance, given, named)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.instance, self._signatures)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name!r}: {spec}" for name, spec in self.inputs.items())
        return f"<Model ({inputs}) -> {list(self.instance.outputs)}>"


@functools.cache
def _calls() -> Any:
    return importlib.import_module("opweave.models.calls")
