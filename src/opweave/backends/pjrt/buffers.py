"""PJRT's devices, and moving elements to and from them."""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend.backend
import numpy as np

from opweave.core.device import Device
from opweave.core.tensor import DeviceTensor, Tensor, frozen
from opweave.dtypes import Array
from opweave.errors import OpweaveError, UnsupportedError

# XLA would otherwise skip the rounding between two operations on 16-bit floats.
_COMPILER_OPTIONS = {"xla_allow_excess_precision": False}


@functools.cache
def devices() -> dict[Device, jax.sharding.Sharding]:
    """Return each device with the placement that JAX knows it by. Accelerators come first."""
    try:
        clients = jax.extend.backend.backends()
    except RuntimeError as error:
        raise UnsupportedError(f"PJRT did not start: {error}") from None
    return {
        Device(f"{platform}:{number}"): jax.sharding.SingleDeviceSharding(handle)
        for platform in sorted(clients, key=lambda platform: platform == "cpu")
        for number, handle in enumerate(clients[platform].local_devices())
    }


def default_device() -> Device:
    return next(iter(devices()))


@contextmanager
def session() -> Iterator[None]:
    """Surround every use of JAX: it keeps 64-bit types in this thread, and explains failures."""
    try:
        with jax.enable_x64(True):
            yield
    except jax.errors.JaxRuntimeError as error:
        raise OpweaveError(f"The device failed: {error}") from None


def jit(function: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """Return a function that is compiled for a device. It uploads the arrays that it is given."""
    target_device = devices()[device]
    return jax.jit(
        function,
        in_shardings=target_device,
        out_shardings=target_device,
        compiler_options=_COMPILER_OPTIONS,
    )


def upload(array: Array, device: Device) -> jax.Array:
    # A CPU device may adopt the memory, and any device may read it after this returns.
    return jax.device_put(frozen(np.asarray(array)), devices()[device])


def download(buffer: jax.Array) -> Array:
    """Wait for a buffer, and return its elements as a read-only array."""
    with session():
        return np.asarray(buffer)


def transfer(tensor: Tensor, device: Device) -> DeviceTensor:
    with session():
        if isinstance(tensor, DeviceTensor):
            return DeviceTensor(jax.device_put(tensor.buffer, devices()[device]), device)
        return DeviceTensor(upload(tensor.numpy(), device), device)


@dataclass(frozen=True)
class Resident:
    """A prepared weight on a device. It holds the array, whose `id` is its key."""

    array: Array
    buffer: jax.Array


_residents: weakref.WeakValueDictionary[tuple[int, Device], Resident]
_residents = weakref.WeakValueDictionary()


def resident(array: Array, device: Device) -> Resident:
    """Upload a weight, unless another program holds it on that device already."""
    if (found := _residents.get((id(array), device))) is None:
        found = _residents[id(array), device] = Resident(array, upload(array, device))
    return found
