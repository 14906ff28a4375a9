"""Where tensors are: on the host, or on a device that PJRT drives."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from opweave import extras
from opweave.errors import OpweaveError, UnsupportedError, suggest

if TYPE_CHECKING:
    from opweave.dtypes import Array
    from opweave.ir.graph import Graph


class Device(str):
    """Where tensors are stored. It is equal to its name."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return str(self)


HOST = Device("cpu")
T = TypeVar("T")  # The class of tensors, which is built on this module.


class DeviceRuntime(Protocol[T]):
    """What tensors and primitives call in a higher layer: `backends/pjrt`."""

    def devices(self) -> Mapping[Device, Any]: ...
    def default_device(self) -> Device: ...
    def transfer(self, tensor: T, device: Device) -> T: ...
    def download(self, buffer: Any) -> Array: ...
    def evaluate(self, primitive: Any, operands: Sequence[T]) -> tuple[T, ...]: ...
    def stablehlo_text(self, run: Graph, weights: Sequence[Array]) -> str: ...


@functools.cache
def pjrt() -> DeviceRuntime[Any]:
    """Return the back end that drives devices. It is a higher layer, and slow to import."""
    extras.require("A device other than the host", "pjrt")
    return importlib.import_module("opweave.backends.pjrt")


def device(name: str, /) -> Device:
    """Return the device of a name. "cpu" is the host; "cuda:0" and "cpu:0" are PJRT's."""
    if not isinstance(name, str):
        raise OpweaveError(f"A device is given by a name, such as 'cuda:0', not {name!r:.60}.")
    if name == HOST:
        return HOST
    if name not in (known := pjrt().devices()):
        raise UnsupportedError(f"There is no device {name!r}.{suggest(name, [HOST, *known])}")
    return Device(name)


def devices() -> list[Device]:
    """Return the host, and then PJRT's devices if the `pjrt` extra is installed."""
    return [HOST, *pjrt().devices()] if extras.is_installed("pjrt") else [HOST]


def common_device(devices: Iterable[str]) -> Device:
    """Return the one device on which a computation runs. Values on the host go where needed."""
    if not (found := {*devices} - {HOST}):
        return HOST
    first, *others = sorted(found)
    if others:
        raise OpweaveError(
            f"One computation cannot use values on both {first!r} and {others[0]!r}.\n"
            f"Move them to one device first, as with x.to_device({first!r})."
        )
    return Device(first)
