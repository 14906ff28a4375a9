"""Tensors with a value on each component, and nests of them."""

from collections.abc import Sequence
from typing import Any, NoReturn

import optree

from opweave import dtypes
from opweave.core.device import Device
from opweave.core.tensor import Operand, Tensor, data_of, placed, tensor_of
from opweave.errors import DTypeError, OpweaveError, quoted
from opweave.namespace.arguments import as_tensor


def _refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise OpweaveError(
        "A parallel tensor has a value on each component, so it cannot stand for one tensor.\n"
        "With its ParallelDevice as `parallel`, write parallel.run(function, x) to compute on each "
        "component, or parallel.unpack(x), parallel.concat(x), parallel.sum(x) or parallel.mean(x) "
        "to get ordinary tensors."
    )


class ParallelTensor(Operand):
    """Tensors of one element type, one on each component. Only a `ParallelDevice` can use it.

    It is an operand so that every operator ends in the same advice as every function.
    """

    __slots__ = ("_devices", "_parts")

    def __init__(self, parts: Sequence[Tensor], devices: Sequence[Device]) -> None:
        self._parts, self._devices = tuple(parts), tuple(devices)

    __array__ = numpy = to_device = _refuse
    type = shape = dtype = size = device = property(_refuse)

    def __repr__(self) -> str:
        pairs = zip(self._parts, self._devices, strict=True)
        return f"ParallelTensor({', '.join(f'{x.type} on {on.name}' for x, on in pairs)})"


def parts_of(value: Any, devices: Sequence[Device]) -> tuple[Tensor, ...]:
    """Return the tensors in a parallel tensor, which must lie on these devices."""
    if not isinstance(value, ParallelTensor):
        raise OpweaveError(
            f"A parallel tensor is needed, not a {type(value).__name__}. "
            "Make one with the ParallelDevice's pack, split, broadcast or run."
        )
    if value._devices != tuple(devices):
        found, wanted = (quoted(each.name for each in on) for on in (value._devices, devices))
        raise OpweaveError(
            f"The parallel tensor is on {found}, but this ParallelDevice has {wanted}. "
            "Unpack it with its own device, and pack it with this one."
        )
    return value._parts


def pack(nests: Sequence[Any], devices: Sequence[Device]) -> Any:
    """Turn a nest of tensors for each device into one nest of parallel tensors."""
    paths, _, structure = optree.tree_flatten_with_path(nests[0])
    rows = []
    for index, nest in enumerate(nests):
        leaves, found = optree.tree_flatten(nest)
        if found != structure:
            raise OpweaveError(
                f"The components' values must nest alike, but component 0 has {structure} "
                f"and component {index} has {found}."
            )
        rows.append([as_tensor(leaf) for leaf in leaves])
    packed = []
    for path, parts in zip(paths, zip(*rows, strict=True), strict=True):
        for index, part in enumerate(parts):
            if part.dtype != parts[0].dtype:
                raise DTypeError(
                    f"The value{located(path)} is {dtypes.name(parts[0].dtype)} in component 0, "
                    f"but {dtypes.name(part.dtype)} in component {index}."
                )
        packed.append(ParallelTensor(list(map(given_to, parts, devices)), devices))
    return structure.unflatten(packed)


def given_to(x: Tensor, device: Device) -> Tensor:
    """Return x for one component, in an object that it can donate without harming the others."""
    return tensor_of(data_of(placed(x, device)))


def located(path: Sequence[Any]) -> str:
    """Say where in a nest a value lies, as a phrase to follow a noun."""
    return " at " + "".join(f"[{key!r}]" for key in path) if path else ""
