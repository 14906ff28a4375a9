"""A model's inputs and outputs as plain data, in the form that compiled models store."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opweave.dtypes import DType

if TYPE_CHECKING:
    from opweave.models.specs import Port


def to_data(ports: Mapping[str, Port]) -> dict[str, Any]:
    return {
        name: [[s.dtype, s.shape, s.kind, s.scale, s.zero_point] for s in (port.spec, *port.parts)]
        for name, port in ports.items()
    }


def ready_types(inputs: Mapping[str, Any]) -> dict[str, DType | None]:
    """Return the type of each input that needs no conversion. An object may be anything."""
    return {
        name: dtype if kind == "dense" and dtype is not None and not dtype.hasobject else None
        for name, ((dtype, _, kind, *_), *_) in inputs.items()
    }


class StoredPorts:
    """The ports are made on first use, since their classes are slow to define."""

    def __init__(self, interface: Mapping[str, Any]) -> None:
        self._interface = interface
        self.defaults, self.ready_types = interface["defaults"], ready_types(interface["inputs"])

    @functools.cached_property
    def inputs(self) -> dict[str, Port]:
        return _from_data(self._interface["inputs"])

    @functools.cached_property
    def outputs(self) -> dict[str, Port]:
        return _from_data(self._interface["outputs"])


def _from_data(data: Mapping[str, Any]) -> dict[str, Port]:
    from opweave.models.specs import Port, TensorSpec

    specs = {name: [TensorSpec(*fields) for fields in port] for name, port in data.items()}
    return {name: Port(spec, tuple(parts)) for name, (spec, *parts) in specs.items()}
