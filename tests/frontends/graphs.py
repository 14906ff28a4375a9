"""The fixtures' paths, and small GraphDefs written as text."""

from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests" / "fixtures" / "models"
V1, V2, DIGITS = MODELS / "v1", MODELS / "v2", ROOT / "examples" / "digits"
# What scripts/fixtures/make_model_fixtures.py stores.
WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3)
BIAS = np.array([0.5, 1.5, 2.5], np.float32)
X = np.array([[1, 0, -1, 2], [3, 1, 0, 0]], np.float32)


def node(name, op, *inputs, field="node", **attrs):
    sources = "".join(f' input: "{source}"' for source in inputs)
    listed = "".join(f' attr {{ key: "{k}" value {{ {v} }} }}' for k, v in attrs.items())
    return f'{field} {{ name: "{name}" op: "{op}"{sources}{listed} }}\n'


def placeholder(name, dtype="FLOAT", shape=None):
    sizes = " ".join(f"dim {{ size: {size} }}" for size in shape or ())
    declared = {} if shape is None else {"shape": f"shape {{ {sizes} }}"}
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", **declared)


def call(name, callee, source, field="node"):
    return node(name, "PartitionedCall", source, field=field, f=f'func {{ name: "{callee}" }}')


def function(name, body, *results):
    """Return a function of the float `a`."""
    outputs = "".join(f' output_arg {{ name: "r{n}" type: DT_FLOAT }}' for n in range(len(results)))
    returns = "".join(f' ret {{ key: "r{n}" value: "{r}" }}' for n, r in enumerate(results))
    signature = f'name: "{name}" input_arg {{ name: "a" type: DT_FLOAT }}{outputs}'
    return f"function {{ signature {{ {signature} }} {body}{returns} }}\n"


def write(folder, *nodes, functions=()):
    path = folder / "graph.pbtxt"
    path.write_text(f"{''.join(nodes)} library {{ {''.join(functions)} }}")
    return path


def listed(results):
    return {name: np.asarray(value).tolist() for name, value in results.items()}
