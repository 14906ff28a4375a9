"""Write formats/tflite_schema.txt from TFLite's FlatBuffers schema.

    python scripts/make_tflite_schema.py SCHEMA.fbs

The schema is tflite/converter/schema/schema.fbs in LiteRT's repository. formats/tflite_schema.py
describes the result and reads it.
"""

import re
import sys
from pathlib import Path

TARGET = Path(__file__).resolve().parents[1] / "src/opweave/formats/tflite_schema.txt"
SCALARS = {"bool": "?", "byte": "b", "ubyte": "B", "float": "f", "long": "q", "string": "text"}
SCALARS |= {"int": "i", "int32": "i", "uint": "I"}
# The schema does not say which op has which table. All others are named after their ops.
TABLES = {
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}
# Where TensorFlow or StableHLO has the same op, a field gets the name that it has there.
RENAMED = {
    "asymmetric_quantize_inputs": "asymmetric",
    "branch_subgraph_indices": "branch_subgraphs",
    "depth_multiplier": "multiplier",
    "diagonal_recurrent_tensors": "diagonal",
    "filter_height": "height",
    "filter_width": "width",
    "fused_activation_function": "activation",
    "idx_out_type": "out_idx",
    "new_height": "height",
    "new_width": "width",
    "num_splits": "num_split",
    "pot_scale_int16": "power_of_two",
    "proj_clip": "projection_clip",
    "quantized_bias_type": "sum_type",
    "radius": "depth_radius",
    "scatter_dims_to_operand_dims": "scattered_dims_to_operand_dims",
    "values_count": "num",
}


def members(body):
    """Return an enum's names. Each is numbered by its place."""
    entries = re.findall(r"(\w+)\s*(?:=\s*(\d+))?\s*(?:\(deprecated\))?\s*(?:,|$)", body.strip())
    assert all(int(number or place) == place for place, (_, number) in enumerate(entries))
    return [name for name, _ in entries]


def field(text, enums):
    name, is_vector, kind, default = re.match(
        r"(\w+)\s*:\s*(\[?)(\w+)\]?\s*(?:=\s*(\w+))?", text
    ).groups()
    name = RENAMED.get(name, name).removesuffix("_factor").replace("_subgraph_index", "_subgraph")
    choices = enums[kind][1] if kind in enums else ["false", "true"]
    number = choices.index(default) if default in choices else int(default or 0)
    if is_vector:
        return f"{name}:*{SCALARS.get(kind) or enums[kind][0]}"
    return f"{name}:{SCALARS.get(kind, kind)}" + f"={number}" * bool(number)


def lines(schema):
    schema = re.sub(r"//.*", "", schema)
    enums = {
        name: (SCALARS[kind], members(body))
        for name, kind, body in re.findall(r"enum (\w+)\s*:\s*(\w+)\s*\{(.*?)\}", schema, re.DOTALL)
    }
    bodies = dict(re.findall(r"table (\w+)Options\b[^{]*\{(.*?)\}", schema, re.DOTALL))
    second = re.search(r"union BuiltinOptions2\s*\{(.*?)\}", schema, re.DOTALL)[1]
    tables = {name.upper(): name for name in bodies}
    tables |= {op.replace("_", ""): name for name, ops in TABLES.items() for op in ops.split()}
    ops = []
    for op in enums.pop("BuiltinOperator")[1]:
        table = tables.get(op.replace("_", ""))
        fields = [field(each.strip(), enums) for each in bodies.get(table, "").split(";")[:-1]]
        union = 2 if f"{table}Options" in members(second) else 1
        ops.append(" ".join(["op", op, str(union), *fields]))
    used = {"TensorType", *re.findall(r":([A-Z]\w+)", " ".join(ops))}
    for name in sorted(used):
        code, names = enums[name]
        yield " ".join(
            ["enum", name, code, *(re.sub("^STABLEHLO_COMPARISON_[A-Z]+_", "", x) for x in names)]
        )
    yield from ops


if __name__ == "__main__":
    TARGET.write_text("".join(f"{line}\n" for line in lines(Path(sys.argv[1]).read_text())))
