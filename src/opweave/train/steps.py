"""The compiled steps of a run: one that trains on a batch, and one that only measures it."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import optree

from opweave import dtypes
from opweave import operations as ops
from opweave.core.primitive import context
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable, write
from opweave.errors import OpweaveError, ShapeError, UnsupportedError, suggest
from opweave.execution.function import function
from opweave.execution.tracing import trace_function
from opweave.models.model import Model
from opweave.models.training import training
from opweave.train.data import Batch
from opweave.train.optimizers import Optimizer
from opweave.transforms.differentiate import value_and_grad

Loss = Callable[[Any, Any], Tensor]
Values = dict[str, Tensor]


class Steps:
    """`measures` has the loss and the metrics. `variables` are all that a step reads or writes."""

    def __init__(
        self,
        model: Callable[[Any], Any],
        measures: Mapping[str, Loss],
        optimizer: Optimizer,
        sample: Callable[[], Batch],
    ) -> None:
        self._model, self._measures, self._optimizer = model, measures, optimizer
        self.variables: dict[str, Variable] = {}
        self.trained: dict[str, Variable] = {}
        self._has_effects = True
        compiler: dict[str, Any] = {}
        if isinstance(model, Model):
            if others := [name for name, spec in model.inputs.items() if spec.kind != "dense"]:
                raise UnsupportedError(f"fit takes only dense inputs; {others[0]!r} is not one.")
            self.variables |= model.variables
            options = model.instance.options
            compiler = {"backend": options.backend, "strict": options.strict}
            self._has_effects = model.instance.definition.run_training is not None
        if self._has_effects:
            self._add_variables_of(sample())
        self._compiled = functools.cache(lambda step, key: function(step, **compiler))

    def choose(self, wanted: Any, frozen: Any) -> None:
        """Train the trainable variables that are `wanted`, by default all, and not `frozen`."""
        chosen = set(self.variables if wanted is None else self._matching(wanted))
        chosen -= self._matching(frozen)
        self.trained = {
            name: variable
            for name, variable in self.variables.items()
            if variable.trainable and dtypes.kind(variable.dtype) == "f" and name in chosen
        }
        if not self.trained:
            why = "All its variables are frozen or not trainable"
            raise OpweaveError(
                f"The model has no variable to train. {why if self.variables else 'It has none'}."
            )

    def train(self, batch: Batch, key: Hashable) -> Values:
        """Batches with different keys get different programs."""
        values: Values = self._compiled(self._train, key)(*self._arguments(batch))
        return values

    def measure(self, batch: Batch) -> Values:
        values: Values = self._compiled(self._measure, None)(*self._arguments(batch))
        return values

    def _arguments(self, batch: Batch) -> tuple[Any, Any]:
        if not isinstance(model := self._model, Model):
            return batch.inputs, batch.targets
        # Converted before tracing, they may be of any type that a call of the model accepts.
        return dict(zip(model.inputs, model.flatten(batch.inputs), strict=True)), batch.targets

    def _train(self, inputs: Any, targets: Any) -> Values:
        def objective(weights: Values) -> tuple[Tensor, Values]:
            with self._standing_in(weights), self._others_frozen(), training():
                values = self._values(inputs, targets)
            return values["loss"], values

        weights = {name: variable.read() for name, variable in self.trained.items()}
        (loss, values), gradients = value_and_grad(objective, has_aux=True)(weights)
        message = "The loss is {}, so the step was not taken. Check the data and the learning rate."
        ops.check(ops.abs(loss) < np.inf, message, loss)
        self._optimizer.update(self.trained, gradients)
        return dict(values)

    def _measure(self, inputs: Any, targets: Any) -> Values:
        assert context.trace is not None
        values = self._values(inputs, targets)
        context.trace.written.clear()
        return values

    def _values(self, inputs: Any, targets: Any) -> Values:
        outputs = self._model(inputs)
        values = {name: ops.asarray(f(outputs, targets)) for name, f in self._measures.items()}
        for name, value in values.items():
            if value.ndim:
                raise ShapeError(f"{name!r} must give one number for a batch, not {value.type}.")
        return values

    @contextmanager
    def _standing_in(self, weights: Values) -> Iterator[None]:
        """Let reads of the trained variables give these tensors, which have gradients."""
        assert context.trace is not None
        for name, tensor in weights.items():
            write(self.trained[name], tensor)
        yield
        written = context.trace.written
        for variable in list(self.trained.values() if self._has_effects else written):
            del written[variable]

    @contextmanager
    def _others_frozen(self) -> Iterator[None]:
        """As in Keras, a batch normalisation that is not trained uses its stored statistics."""
        others = [v for k, v in self.variables.items() if v.trainable and k not in self.trained]
        try:
            for variable in others:
                variable.trainable = False
            yield
        finally:
            for variable in others:
                variable.trainable = True

    def _add_variables_of(self, batch: Batch) -> None:
        arguments: Any = self._arguments(batch)
        arrays, nesting = optree.tree_flatten(arguments)

        def forward(*tensors: Tensor) -> Values:
            with training():
                return self._values(*nesting.unflatten(tensors))

        tracing = trace_function(forward, [Tensor(array).type for array in arrays])
        known = set(self.variables.values())
        for variable in dict.fromkeys(tracing.read + tracing.written):
            if variable not in known:
                name, number = variable.name, 1
                while name in self.variables:
                    name, number = f"{variable.name}#{number + 1}", number + 1
                self.variables[name] = variable

    def _matching(self, given: Any) -> set[str]:
        """Take variables, names and shell patterns: one, or an iterable or a mapping of them."""
        given = getattr(given, "variables", given)  # Those of a model or a layer.
        if isinstance(given, Mapping):
            given = given.values()
        elif isinstance(given, str | Variable) or not isinstance(given, Iterable):
            given = [given]
        names = {variable: name for name, variable in self.variables.items()}
        found = set()
        for each in given:
            if isinstance(each, Variable):  # One that no step reads has no gradient anyway.
                found |= {names[each]} if each in names else set()
            elif matches := {k for k in self.variables if k == each or fnmatchcase(k, str(each))}:
                found |= matches
            else:
                hint = suggest(str(each), self.variables)
                raise OpweaveError(f"No variable matches {each!r}.{hint}")
        return found
