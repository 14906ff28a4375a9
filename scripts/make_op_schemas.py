"""Record the inputs, outputs and attributes that TensorFlow defines for each supported op.

    python scripts/make_op_schemas.py        (needs tensorflow-text; run it after adding an op)

frontends/graph/schemas.py describes the result and reads it.
"""

from pathlib import Path

import tensorflow_text  # noqa: F401
from tensorflow.python.framework import op_def_registry

import opweave as ow
from opweave.frontends.graph import schemas

# A SavedModel's saver has this op, although opweave never runs it.
WRITTEN_ONLY = ["SaveV2"]


def argument(arg):
    count = f"{arg.number_attr}*" if arg.number_attr else ""
    return f"{arg.name}:{count}{arg.type_attr or arg.type_list_attr or arg.type}"


def attribute(attr, counts):
    text = f"{attr.name}:{attr.type}"
    if not attr.HasField("default_value"):
        return text
    if attr.type == "type":
        return f"{text}={attr.default_value.type}"
    return f"{text}={attr.default_value.i}" if attr.name in counts else f"{text}="


def line(op):
    counts = {arg.number_attr for arg in (*op.input_arg, *op.output_arg)}
    columns = [
        [op.name],
        map(argument, op.input_arg),
        map(argument, op.output_arg),
        [attribute(attr, counts) for attr in op.attr],
    ]
    return "|".join(map(" ".join, columns)) + "\n"


if __name__ == "__main__":
    found = map(op_def_registry.get, sorted([*ow.ops(), *WRITTEN_ONLY]))
    path = Path(schemas.__file__).with_name("schemas.txt")
    path.write_text("".join(line(op) for op in found if op is not None))
