"""Finding a model's inputs in a call: by keyword, by position, in a table, or as features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opweave import dtypes
from opweave.errors import OpweaveError, quoted
from opweave.models import arguments, features, tables

if TYPE_CHECKING:
    from opweave.models.instance import Instance


def flatten(instance: Instance, inputs: Mapping[str, Any]) -> list[Any]:
    ports = instance.inputs
    if inputs and inputs.keys() != ports.keys() and _are_features(instance, inputs):
        ((name, port),) = ports.items()
        records = features.to_records(instance.features, inputs)
        inputs = {name: records[0] if port.spec.shape == () and len(records) == 1 else records}
    return arguments.flatten(ports, instance.defaults, inputs)


def by_name(instance: Instance, given: Any, named: dict[str, Any]) -> dict[str, Any]:
    """Join a call's positional argument to its keyword arguments."""
    if tables.is_table(given):
        given = _columns(instance, tables.columns_of(given), named)
    elif not isinstance(given, Mapping):
        left = [name for name in instance.inputs if arguments.spelt_as_in(named, name) is None]
        needed = [name for name in left if name not in instance.defaults] or left
        if len(needed) != 1:
            example = ", ".join(f"{name!r}: ..." for name in instance.inputs)
            raise OpweaveError(f"This model takes its inputs by name: model({{{example}}}).")
        given = {needed[0]: given}
    if twice := named.keys() & given.keys():
        raise OpweaveError(f"The input {min(twice)!r} is given twice.")
    return {**given, **named}


def _columns(instance: Instance, columns: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    """Columns that the model has no use for are left out."""
    if _are_features(instance, columns):
        known = instance.features
        if found := {k: tables.cells(x) for k, x in columns.items() if k in known}:
            return found
        raise OpweaveError(f"No column is one of the model's features: {quoted(known)}.")
    specs = {name: port.spec for name, port in instance.inputs.items() if name not in named}
    return tables.as_inputs(columns, specs)


def _are_features(instance: Instance, given: Mapping[Any, Any]) -> bool:
    """Tell whether these names leave out a lone input, which holds tf.Example records."""
    if len(instance.inputs) != 1:
        return False
    ((name, port),) = instance.inputs.items()
    is_open = port.spec.dtype == dtypes.string and arguments.spelt_as_in(given, name) is None
    return is_open and bool(instance.features)
