"""What a model takes and gives, whatever format it came from."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opweave.core.spec import TensorSpec
from opweave.core.tensor import Tensor


class SparseTensor(NamedTuple):
    """A sparse input or result, in TensorFlow's coordinate form."""

    indices: Tensor
    values: Tensor
    dense_shape: Tensor


class RaggedTensor(NamedTuple):
    """A ragged input or result. The row splits go from the outermost axis inwards."""

    flat_values: Tensor
    nested_row_splits: tuple[Tensor, ...]

    def to_list(self) -> list[Any]:
        """Return the rows as nested lists."""
        rows = np.asarray(self.flat_values).tolist()
        for splits in reversed(self.nested_row_splits):
            bounds = itertools.pairwise(np.asarray(splits).tolist())
            rows = [rows[start:stop] for start, stop in bounds]
        return rows


@dataclass(frozen=True)
class KernelProfile:
    """What a kernel or host op costs in one call of a model, and the file's nodes that it runs.

    `seconds` is the mean. `least_seconds` leaves out cold memory and the machine's other work.
    Each of the `parts` names the nodes whose work the kernel does, and its share of the time. The
    other `nodes` only come along, as an activation does, or the padding for the next layer.
    `max_threads` is how many threads could share it, however many cores there were.
    """

    kind: str
    result: str
    nodes: tuple[str, ...]
    native: bool
    runs: float
    flops: float
    seconds: float
    least_seconds: float
    parts: tuple[tuple[tuple[str, ...], float], ...]
    max_threads: int


@dataclass(frozen=True)
class Port:
    """An input or output, and the dense tensors that stand for it in the graph."""

    spec: TensorSpec
    parts: tuple[TensorSpec, ...]

    @classmethod
    def dense(cls, spec: TensorSpec) -> "Port":
        return cls(spec, (spec,))

    def part_names(self, name: str) -> list[str]:
        """Return a name for each part, as TensorFlow names those of a signature's inputs."""
        if self.spec.kind == "dense":
            return [name]
        if self.spec.kind == "sparse":
            return [f"{name}_{part}" for part in SparseTensor._fields]
        return [f"{name}_component_{index}" for index in range(len(self.parts))]

    def assemble(self, tensors: Iterator[Tensor]) -> Any:
        """Take its parts from `tensors`, and return the value that a caller sees."""
        parts = tuple(itertools.islice(tensors, len(self.parts)))
        match self.spec.kind:
            case "dense":
                return parts[0]
            case "sparse":
                return SparseTensor(*parts)
            case "ragged":
                return RaggedTensor(parts[0], parts[1:])
        return parts
