"""The numbers of TensorFlow Lite's schema: op codes, element types and the ops' options.

scripts/make_tflite_schema.py writes them to tflite_schema.txt, in two kinds of line:

    enum NAME CODE MEMBER ...       the members by number, which is stored as the `struct` code
    op NAME UNION FIELD ...         by op code; UNION is 1 or 2, for the union that has its options

The fields are in the order of their slots, as name:kind=default. A kind is a `struct` code, an
enum, "text", or "*" and a code for a vector.
"""

from pathlib import Path
from typing import NamedTuple

from opweave import dtypes
from opweave.errors import UnsupportedError
from opweave.formats.graph import ElementType, Handle


class Options(NamedTuple):
    """`slot` is where an operator has the table."""

    slot: int
    fields: list[str]


_LINES = [line.split() for line in Path(__file__).with_suffix(".txt").read_text().splitlines()]
ENUMS = {name: (code, members) for kind, name, code, *members in _LINES if kind == "enum"}
OPTIONS = {
    name: Options(4 if union == "1" else 12, fields)
    for kind, name, union, *fields in _LINES
    if kind == "op"
}
OP_NAMES = dict(enumerate(OPTIONS))

# How many bits an element takes, for the types that share a byte.
PACKED_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4}
_STAND_INS: dict[str, ElementType] = {
    "INT2": dtypes.int8,
    "INT4": dtypes.int8,
    "RESOURCE": Handle.RESOURCE,
    "STRING": dtypes.string,
    "UINT4": dtypes.uint8,
    "VARIANT": Handle.VARIANT,
}


def member(enum: str, number: int) -> str:
    members = ENUMS[enum][1]
    if not 0 <= number < len(members):
        raise UnsupportedError(f"The {enum} number {number} is not supported.")
    return members[number]


def element_type(name: str) -> ElementType:
    if name.startswith("FLOAT8"):
        raise UnsupportedError(f"The element type {name} is not supported.")
    return _STAND_INS[name] if name in _STAND_INS else dtypes.dtype_of(name.lower())
