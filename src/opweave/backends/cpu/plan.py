"""A region after fusion: which values are stored, where, and by which jobs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Node, Value
from opweave.ir.types import TensorType


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory for a tensor: an argument of the region, or else a part of its arena."""

    type: TensorType

    @property
    def bytes(self) -> Dim:
        return self.type.size * self.type.dtype.itemsize


@dataclass(frozen=True)
class Location:
    """Where a value's elements lie in a buffer. Offsets count elements."""

    buffer: Buffer
    offset: Dim
    strides: Shape

    @classmethod
    def new(cls, type: TensorType) -> Location:
        strides = tuple(dims.product(type.shape[axis + 1 :]) for axis in range(type.ndim))
        return cls(Buffer(type), 0, strides)

    def offset_of(self, index: Sequence[Dim]) -> Dim:
        """Return how far an element is from this location's first."""
        return sum(at * stride for at, stride in zip(index, self.strides, strict=True))

    def from_corner(self, index: Sequence[Dim]) -> Location:
        return Location(self.buffer, self.offset + self.offset_of(index), self.strides)


@dataclass(eq=False)
class Job:
    """One kernel's work: to put `root` at `location`, from the stored values in `reads`.

    The `anchor` is the node that shapes its loops, if it is not purely elementwise. The nodes
    between the anchor and the root are its epilogue, among them the `transposes`, root first.
    """

    root: Value
    location: Location | None = (
        None  # By default the root's own, in which case the job computes it.
    )
    anchor: Node | None = None
    transposes: tuple[Node, ...] = ()
    nodes: list[Node] = field(default_factory=list)
    reads: dict[Value, None] = field(default_factory=dict)
    by_lines: bool = False  # Its units must not span lines of an image.

    @property
    def origins(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for node in reversed(self.nodes) for name in node.origins))


@dataclass(eq=False)
class Loop:
    test: list[Step]
    flag: Value
    body: list[Step]
    carried: list[Value]


@dataclass(eq=False)
class Branch:
    index: Value
    branches: list[list[Step]]


# A bare node is a check of sizes.
Step: TypeAlias = Job | Loop | Branch | Node


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    locations: dict[Value, Location] = field(default_factory=dict)
    aliases: dict[Value, Value] = field(default_factory=dict)  # Values that overwrite another.

    def is_stored(self, value: Value) -> bool:
        return value in self.locations or value in self.aliases

    def location_of(self, value: Value) -> Location:
        while value in self.aliases:
            value = self.aliases[value]
        return self.locations[value]

    def destination(self, job: Job) -> Location:
        return job.location or self.location_of(job.root)

    def buffers_of(self, step: Step) -> list[Buffer]:
        """Return the buffers that a step uses, apart from those of the steps inside it."""
        match step:
            case Job():
                locations = [*map(self.location_of, step.reads)]
                if step.anchor is None or step.anchor.outputs:
                    locations.append(self.destination(step))
            case Loop():
                locations = [*map(self.location_of, [step.flag, *step.carried])]
            case Branch():
                locations = [self.location_of(step.index)]
            case _:
                locations = []
        return [location.buffer for location in locations]


def blocks_of(step: Step) -> list[list[Step]]:
    if isinstance(step, Loop):
        return [step.test, step.body]
    return step.branches if isinstance(step, Branch) else []
