"""What users hold and call. It checks and converts arguments, and imports no compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opweave import dtypes
from opweave.core.context import context
from opweave.errors import OpweaveError, quoted
from opweave.execution import fast_path
from opweave.execution.fast_path import no_fast_path
from opweave.models import arguments, features, tables
from opweave.models.specs import KernelProfile, TensorSpec

if TYPE_CHECKING:
    from opweave.core.tensor import Tensor
    from opweave.core.variable import Variable
    from opweave.execution.tracing import Tracing
    from opweave.models.instance import Instance


class Model:
    """What `load` returns. Call it from any number of threads."""

    def __init__(self, instance: Instance, signatures: Sequence[str] = ()) -> None:
        # All else is behind this. A call needs only its `inputs`, `defaults` and `dispatch`.
        self.instance = instance
        self._signatures = tuple(signatures)
        self._fast_call = no_fast_path
        # An array of such a type needs no conversion. Strings do: an object may be anything.
        self._ready_types = [
            (name, spec.dtype if spec.kind == "dense" and spec.dtype != dtypes.string else None)
            for name, spec in self.inputs.items()
        ]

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
        for name, dtype in self._ready_types:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype:
                break
            arrays.append(array)
        else:
            if len(arrays) == len(inputs):
                if (fast_call := instance.dispatch.fast_call) is not self._fast_call:
                    self._fast_call = fast_call
                    if fast_call is not no_fast_path:
                        fast_path.take_fast_call(self, fast_call, instance.inputs)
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
        ports = self.instance.inputs
        if named or type(inputs) is not dict:
            inputs = named if inputs is None else self._by_name(inputs, named)
        if (
            len(ports) == 1
            and inputs
            and inputs.keys() != ports.keys()
            and self._are_features(inputs)
        ):
            ((name, port),) = ports.items()
            records = features.to_records(self.instance.features, inputs)
            inputs = {name: records[0] if port.spec.shape == () and len(records) == 1 else records}
        return arguments.flatten(ports, self.instance.defaults, inputs)

    def _by_name(self, given: Any, named: dict[str, Any]) -> dict[str, Any]:
        """Join a call's positional argument to its keyword arguments."""
        ports = self.instance.inputs
        if type(given) is np.ndarray and len(ports) == 1 and not named:
            return dict.fromkeys(ports, given)
        if tables.is_table(given):
            given = self._columns(tables.columns_of(given), named)
        elif not isinstance(given, Mapping):
            left = [name for name in ports if arguments.spelt_as_in(named, name) is None]
            needed = [name for name in left if name not in self.instance.defaults] or left
            if len(needed) != 1:
                example = ", ".join(f"{name!r}: ..." for name in ports)
                raise OpweaveError(f"This model takes its inputs by name: model({{{example}}}).")
            given = {needed[0]: given}
        if twice := named.keys() & given.keys():
            raise OpweaveError(f"The input {min(twice)!r} is given twice.")
        return {**given, **named}

    def _columns(self, columns: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
        """Columns that the model has no use for are left out."""
        if len(self.inputs) == 1 and self._are_features(columns):
            known = self.instance.features
            if found := {k: tables.cells(x) for k, x in columns.items() if k in known}:
                return found
            raise OpweaveError(f"No column is one of the model's features: {quoted(known)}.")
        return tables.as_inputs(columns, {k: x for k, x in self.inputs.items() if k not in named})

    def _are_features(self, given: Mapping[Any, Any]) -> bool:
        """Tell whether these names leave out its only input, which holds tf.Example records."""
        ((name, spec),) = self.inputs.items()
        is_open = spec.dtype == dtypes.string and arguments.spelt_as_in(given, name) is None
        return is_open and bool(self.instance.features)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.instance, self._signatures)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name!r}: {spec}" for name, spec in self.inputs.items())
        return f"<Model ({inputs}) -> {list(self.instance.outputs)}>"
