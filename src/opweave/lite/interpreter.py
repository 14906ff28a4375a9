"""The classes of LiteRT's `interpreter` module."""

import enum
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError, quoted, suggest
from opweave.formats.tflite import TensorInfo
from opweave.frontends.tflite.loader import File
from opweave.lite.subgraph import ArgumentError, Subgraph
from opweave.models.instance import Instance
from opweave.runtime import collector, pool

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    """LiteRT's choices of kernels. With each, opweave gives the reference kernels' results."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> NoReturn:
    """Raise the ValueError on which LiteRT programs fall back to the CPU."""
    raise ArgumentError(f"Cannot load {library!r}: opweave has no delegates. Leave it out.")


class Interpreter:
    """Runs a .tflite model as LiteRT's class does. The first `invoke` compiles it.

    With `num_threads=1` it runs on the calling thread, and otherwise on opweave's thread pool.
    Other `experimental_` options tune delegates, and have no effect. It is not thread-safe.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: bool,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise ArgumentError("Pass either model_path or model_content.")
        if experimental_delegates:
            raise ArgumentError("opweave has no delegates. Leave experimental_delegates out.")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ArgumentError(f"num_threads must be an integer from 1 up, not {num_threads!r}.")
        if others := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter has no option {quoted(others)}.")
        content = bytes(memoryview(model_content)) if model_content else None
        try:
            with collector.paused():
                file = File(Path(model_path or "model_content"), content=content)
        except OpweaveError as error:
            raise ArgumentError(error.message, node=error.node) from error
        shared: list[Instance] = []
        self._signatures, self._is_alone = file.model.signatures, num_threads == 1
        self._subgraphs = [
            Subgraph(file, number, shared, experimental_preserve_all_tensors)
            for number in range(len(file.model.subgraphs))
        ]
        self._main = self._subgraphs[0]

    def allocate_tensors(self) -> None:
        """Make the inputs' arrays, at first and after a resize, and then reset variable tensors."""
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        """Return the name, index, shape, type and quantisation of each input."""
        return list(map(self._main.details, self._main.inputs))

    def get_output_details(self) -> list[Details]:
        """Return the name, index, shape, type and quantisation of each output."""
        return list(map(self._main.details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """Return the name, index, shape, type and quantisation of each of a subgraph's tensors."""
        subgraph = self._subgraph(subgraph_index)
        return list(map(subgraph.details, range(len(subgraph.tensors))))

    def num_subgraphs(self) -> int:
        """Return how many subgraphs the file has."""
        return len(self._subgraphs)

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Give an input another shape. With `strict`, only sizes that the file leaves open."""
        sizes = np.array(tensor_size, np.int32).ravel().tolist()
        self._main.resize(operator.index(input_index), sizes, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy a value of exactly its type and shape into an input or a variable tensor."""
        self._main.set(operator.index(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """Return a copy of an input, an output, a constant or a variable tensor."""
        return self._subgraph(subgraph_index).value(operator.index(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Return a function that gives the tensor's own array. That of an input can be written."""
        return lambda: self._main.value(operator.index(tensor_index))

    def invoke(self) -> None:
        """Run the model on the inputs as they are set."""
        _invoke(self._main, self._is_alone)

    def reset_all_variables(self) -> None:
        """Reset variable tensors, such as a fused LSTM's state. Resource variables stay."""
        self._main.reset_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """Return the names of each signature's inputs and outputs."""
        return {
            name: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for name, signature in sorted(self._signatures.items())
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """Return a function that runs a signature, by default the only one."""
        if signature_key is None and len(self._signatures) == 1:
            (signature_key,) = self._signatures
        if signature_key is None or signature_key not in self._signatures:
            hint = suggest(str(signature_key), self._signatures) or " Use set_tensor and invoke."
            raise ArgumentError(f"The model has no signature {signature_key!r}.{hint}")
        found = self._signatures[signature_key]
        subgraph = self._subgraphs[found.subgraph]
        return SignatureRunner(subgraph, found.inputs, found.outputs, self._is_alone)

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise ArgumentError(f"There is no subgraph {index}; there are {len(self._subgraphs)}.")
        return self._subgraphs[index]


class SignatureRunner:
    """One signature of an `Interpreter`, with which it shares tensors and state."""

    def __init__(
        self,
        subgraph: Subgraph,
        inputs: Mapping[str, TensorInfo],
        outputs: Mapping[str, TensorInfo],
        is_alone: bool,
    ) -> None:
        self._subgraph, self._is_alone = subgraph, is_alone
        self._inputs, self._outputs = (
            {name: subgraph.indices[side[name]] for name in sorted(side)}
            for side in (inputs, outputs)
        )

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        """Resize the inputs to fit these values, run, and return the outputs by name."""
        if inputs.keys() != self._inputs.keys():
            given = quoted(inputs) or "nothing"
            raise ArgumentError(f"The signature takes {quoted(self._inputs)}, but got {given}.")
        subgraph = self._subgraph
        for name, index in self._inputs.items():
            subgraph.resize(index, np.shape(inputs[name]), strict=False)
        subgraph.allocate()
        for name, index in self._inputs.items():
            subgraph.set(index, inputs[name])
        _invoke(subgraph, self._is_alone)
        return {name: subgraph.value(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        """Return each input's details, by its name in the signature."""
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        """Return each output's details, by its name in the signature."""
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


def _invoke(subgraph: Subgraph, is_alone: bool) -> None:
    if not is_alone:
        subgraph.invoke()
        return
    pool.work_alone(True)
    try:
        subgraph.invoke()
    finally:
        pool.work_alone(False)
