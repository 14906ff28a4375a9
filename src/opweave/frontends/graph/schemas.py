"""What TensorFlow's files must say about an op, beyond what its lowering needs.

schemas.txt has a line for each op: `name|inputs|outputs|attributes`. An input or output is
`name:type` or `name:count*type`, where a type is a DataType's number or an attribute. An attribute
is `name:kind`, then `=` if it has a default, which is given for types and counts.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from opweave import dtypes
from opweave.errors import DTypeError, OpweaveError
from opweave.formats.graph import ElementType, Handle
from opweave.formats.tensors import decode_type

# The most tensors in one input or output, as for the lowerings that split a tensor.
_MAX_COUNT = 65536


class Argument(NamedTuple):
    """An input or output. `type` is an element type, or the attribute that gives one or a list."""

    name: str
    type: Any
    count_attr: str
    is_list: bool

    def types(self, attrs: Mapping[str, Any]) -> list[ElementType]:
        found = attrs[self.type] if isinstance(self.type, str) else self.type
        if self.count_attr:
            if not 0 <= (count := attrs[self.count_attr]) <= _MAX_COUNT:
                raise OpweaveError(
                    f"{self.count_attr} must be from 0 to {_MAX_COUNT}, not {count}."
                )
            return [found] * count
        return list(found) if self.is_list else [found]


@dataclass(frozen=True)
class Schema:
    op: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    kinds: Mapping[str, str]
    required: frozenset[str]
    defaults: Mapping[str, Any]

    def grouped(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[list[Any]]:
        """Divide a node's inputs among the arguments. A list of unstated length takes the rest."""
        counts: list[int | None] = []
        for each in self.inputs:
            stated = attrs.get(each.count_attr or each.type) if each.is_list else 1
            counts.append(len(stated) if isinstance(stated, tuple) else stated)
        left_over = len(inputs) - sum(filter(None, counts))
        share = left_over // max(counts.count(None), 1)
        remaining = iter(inputs)
        return [[next(remaining) for _ in range(share if n is None else n)] for n in counts]

    def completed(
        self, groups: Sequence[Sequence[ElementType]], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the attributes, with the types and counts that these inputs imply."""
        attrs = dict(given)
        for each, types in zip(self.inputs, groups, strict=True):
            if each.count_attr:
                attrs.setdefault(each.count_attr, len(types))
            if isinstance(each.type, str):
                is_mixed = each.is_list and not each.count_attr
                if is_mixed or types:
                    attrs.setdefault(each.type, tuple(types) if is_mixed else types[0])
        attrs = {**self.defaults, **attrs}
        if missing := self.required - attrs.keys():
            name = min(missing)
            raise OpweaveError(f"{self.op} needs the attribute {name!r}, a {self.kinds[name]}.")
        for each, types in zip(self.inputs, groups, strict=True):
            if (wanted := each.types(attrs)) != list(types):
                raise DTypeError(
                    f"The input {each.name!r} of {self.op} must be {_shown(wanted)}, "
                    f"not {_shown(types)}."
                )
        return attrs

    def results(self, attrs: Mapping[str, Any]) -> list[tuple[str, int, ElementType]]:
        """Return, for each tensor that a node gives, its output, its index there and its type."""
        attrs = {**self.defaults, **attrs}
        return [
            (each.name, index, type)
            for each in self.outputs
            for index, type in enumerate(each.types(attrs))
        ]


def type_name(type: ElementType) -> str:
    return type.value if isinstance(type, Handle) else dtypes.name(type)


def _shown(types: Sequence[ElementType]) -> str:
    names = ", ".join(map(type_name, types))
    return names if len(types) == 1 else f"[{names}]"


@functools.cache
def _lines() -> dict[str, str]:
    text = Path(__file__).with_name("schemas.txt").read_text()
    return dict(line.split("|", 1) for line in text.splitlines())


@functools.cache
def find_schema(op: str) -> Schema | None:
    if op not in _lines():
        return None
    inputs, outputs, attributes = (column.split() for column in _lines()[op].split("|"))
    kinds, required = {}, set()
    defaults: dict[str, Any] = {}
    for text in attributes:
        declaration, has_default, default = text.partition("=")
        name, kind = declaration.split(":")
        kinds[name] = kind
        if not has_default:
            required.add(name)
        elif default:
            defaults[name] = decode_type(int(default)) if kind == "type" else int(default)
        elif kind == "list(type)":
            defaults[name] = ()

    def argument(text: str) -> Argument:
        name, declared = text.split(":")
        count, _, type = declared.rpartition("*")
        is_list = bool(count) or kinds.get(type) == "list(type)"
        return Argument(name, decode_type(int(type)) if type.isdigit() else type, count, is_list)

    arguments = tuple(map(argument, inputs)), tuple(map(argument, outputs))
    return Schema(op, *arguments, kinds, frozenset(required), defaults)
