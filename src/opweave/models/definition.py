"""What a frontend makes of a file."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.formats.graph import Endpoint, Function, Node
from opweave.ir.graph import Graph
from opweave.models.specs import Port
from opweave.models.training import is_training

DEFAULT_SIGNATURE = "serving_default"
# Whatever a model keeps between calls. Only the `Variable`s among the values may change.
Resources: TypeAlias = dict[Any, Any]
Run: TypeAlias = Callable[[Resources, Sequence[Tensor]], Sequence[Tensor]]


class Wiring(NamedTuple):
    """The named graph as its file has it, with the tensors of each input and output."""

    functions: Mapping[str, Function]
    nodes: Mapping[str, Node]
    inputs: Mapping[str, Sequence[Endpoint]]
    outputs: Mapping[str, Sequence[Endpoint]]
    targets: Sequence[str] = ()
    assets: Sequence[Endpoint] = ()


@dataclass(frozen=True)
class Definition:
    """A traceable function with named inputs and outputs. All copies of a model share it.

    `run` maps the parts of the inputs to those of the outputs, and may add to the resources.
    `run_training` takes its place in training, if the file has dropout or batch statistics.
    `resources` is the state as loaded, and `variables` gives the key in it for each public name.
    `origin` is what the frontend needs to write the model back in its own form.
    `run_only` returns a `run` that computes only the named outputs.
    `find_features` returns those that a traced call parses from tf.Example records.
    `folder` keeps the temporary files that it may still read from being removed.
    """

    run: Run
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    defaults: Mapping[str, Array] = field(default_factory=dict)
    resources: Mapping[Any, Any] = field(default_factory=dict)
    variables: Mapping[str, Hashable] = field(default_factory=dict)
    origin: Any = None
    wiring: Wiring | None = None
    run_training: Run | None = None
    run_only: Callable[[Sequence[str]], Run] | None = None
    find_features: Callable[[Graph], dict[str, DType]] | None = None
    folder: Any = None

    def only(self, names: Sequence[str]) -> "Definition":
        """Return one for inference that has only these outputs."""

        def run_all(resources: Resources, parts: Sequence[Tensor]) -> list[Tensor]:
            results = iter(self.run(resources, parts))
            found = {
                name: [next(results) for _ in port.parts] for name, port in self.outputs.items()
            }
            return [part for name in names for part in found[name]]

        run = self.run_only(names) if self.run_only else run_all
        outputs = {name: self.outputs[name] for name in names}
        return replace(self, run=run, outputs=outputs, origin=None, wiring=None, run_training=None)

    def apply(self, resources: Resources, *parts: Tensor) -> dict[str, Any]:
        run = self.run_training if self.run_training and is_training.get() else self.run
        results = iter(run(resources, parts))
        return {name: port.assemble(results) for name, port in self.outputs.items()}
