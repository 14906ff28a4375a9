import json
import random
from itertools import pairwise

import numpy as np
import pytest
from formats.support import tflite_file
from frontends.graphs import DIGITS, V1, V2, call, function, node, placeholder, write
from viewer.models import layers

import opweave as ow
from opweave.errors import OpweaveError
from opweave.viewer import describe, nodes, scopes
from opweave.viewer.layout import lay_out


def by_name(description):
    return {each["name"]: each for each in description["nodes"]}


def sources(description, name):
    return [description["nodes"][x["node"]]["name"] for x in by_name(description)[name]["inputs"]]


def drawn(item):
    return [item["node"]] if "node" in item else [n for x in item["children"] for n in drawn(x)]


def test_a_node_has_its_shapes_attributes_and_kernel(tmp_path):
    description = describe(ow.load(layers(tmp_path)), "layers")
    product = by_name(description)["layer3/product"]
    assert [each["type"] for each in product["inputs"]] == ["float32[?, 4]", "float32[4, 4]"]
    assert product["outputs"] == ["float32[?, 4]"]
    assert product["attrs"] == [["transpose_b", "True"]]
    assert sources(description, "layer3/sum") == ["layer3/product", "layer2/tanh"]
    place = description["nodes"].index(product)
    (kernel,) = (each for each in description["kernels"] if place in each["nodes"])
    assert kernel["owners"] == [[place, kernel["seconds"]]] and kernel["seconds"] > 0
    assert len(drawn(description["root"])) == 1 + 12 * 3 + 2


def test_calls_are_written_out_each_with_its_own_shapes(tmp_path):
    path = write(
        tmp_path,
        placeholder("small", shape=[2]),
        placeholder("large", shape=[5]),
        call("first", "negate", "small"),
        call("second", "negate", "large"),
        functions=[function("negate", node("neg", "Neg", "a", field="node_def"), "neg:y:0")],
    )
    description = describe(ow.load(path), "calls")
    assert [each["op"] for each in description["nodes"]].count("PartitionedCall") == 0
    assert sources(description, "second/neg") == ["large:0"]
    assert sources(description, "second:0") == ["second/neg"]
    assert by_name(description)["first/neg"]["outputs"] == ["float32[2]"]
    assert by_name(description)["second/neg"]["outputs"] == ["float32[5]"]


def test_a_loop_is_drawn_with_its_body():
    description = describe(ow.load(V1.parent / "serving", signature="spin"), "spin")
    loop = next(each for each in description["root"]["children"] if each["label"] == "while")
    ops = {description["nodes"][index]["op"] for index in drawn(loop)}
    assert {"Less", "Sin", "StatelessWhile"} <= ops


@pytest.mark.parametrize(
    ("path", "signature"), [(V1, "count"), (V1, "predict"), (V2, None), (DIGITS, None)]
)
def test_a_saved_model_is_described_as_json_and_keeps_its_state(path, signature):
    model = ow.load(path, signature=signature)
    before = {name: variable.numpy().copy() for name, variable in model.variables.items()}
    description = describe(model, "model")
    assert json.loads(json.dumps(description, allow_nan=False)) == description
    assert [x["name"] for x in description["nodes"] if x["op"] == "Output"] == list(model.outputs)
    assert description["kernels"]
    for name, variable in model.variables.items():
        np.testing.assert_array_equal(variable.numpy(), before[name])


def test_a_tflite_model_has_shapes_and_kernels(tmp_path):
    description = describe(ow.load(tflite_file(tmp_path, "vision.int8")), "vision")
    place, conv = next((n, x) for n, x in enumerate(description["nodes"]) if x["op"] == "CONV_2D")
    assert conv["inputs"][0]["type"] == "int8[?, 8, 8, 3]"
    assert "padding" in dict(conv["attrs"])
    # Its kernel also pads and converts the result for the next layer, which is not to pay for it.
    kernel = next(
        each for each in description["kernels"] if "conv" in each["kind"] and place in each["nodes"]
    )
    assert len(kernel["nodes"]) > 1 and [*dict(kernel["owners"])] == [place]


def test_each_of_several_outputs_has_its_type(tmp_path):
    nodes = placeholder("x", "STRING", [2]), placeholder("at", "STRING", [])
    path = write(tmp_path, *nodes, node("split", "StringSplit", "x", "at"))
    split = by_name(describe(ow.load(path), "model", profile=False))["split"]
    assert split["outputs"] == ["int64[?, 2]", "string[?]", "int64[2]"]


def test_a_variant_is_no_string(tmp_path):
    types = {"Tvalues": "type: DT_FLOAT", "Tsplits": "type: DT_INT64", "RAGGED_RANK": "i: 0"}
    path = write(
        tmp_path,
        placeholder("x", shape=[3]),
        node("packed", "RaggedTensorToVariant", "x", batched_input="b: true", **types),
        node("size", "Size", "packed"),
    )
    size = by_name(describe(ow.load(path), "model", profile=False))["size"]
    assert size["inputs"][0]["type"] == "variant[3]"


def test_a_model_without_a_declared_rank_needs_inputs_for_its_profile(tmp_path):
    model = ow.load(write(tmp_path, placeholder("x"), node("a/neg", "Neg", "x")))
    bare = describe(model, "model")
    assert not bare["kernels"] and "Cannot make up the input 'x:0'" in bare["note"]
    given = describe(model, "model", {"x": [1.0, 2.0, 3.0]})
    assert given["kernels"] and given["nodes"][1]["outputs"] == ["float32[3]"]
    with pytest.raises(OpweaveError, match="wrong"):
        describe(model, "model", {"wrong": [1.0]})


def test_a_long_level_is_split_and_a_huge_graph_is_refused(tmp_path, monkeypatch):
    count = 2 * scopes.MAX_LEVEL
    chain = [node(f"n{n + 1}", "Neg", f"n{n}") for n in range(count)]
    model = ow.load(write(tmp_path, placeholder("n0", shape=[1]), *chain))
    root = describe(model, "chain", profile=False)["root"]
    assert [part["row"] for part in root["children"]] == [0, 1, 2]
    assert drawn(root) == list(range(count + 2))
    monkeypatch.setattr(nodes, "MAX_NODES", 100)
    with pytest.raises(OpweaveError, match="up to 100 nodes"):
        describe(model, "chain")


@pytest.mark.parametrize("is_cyclic", [False, True])
def test_every_edge_passes_each_row_between_its_ends(is_cyclic):
    generator = random.Random(0)
    for count in list(range(2, 30)) * 5:
        pairs = [generator.sample(range(count), 2) for _ in range(generator.randrange(2 * count))]
        edges = {tuple(pair if is_cyclic else sorted(pair)) for pair in pairs}
        places, bends = lay_out(count, edges)
        assert len(set(places)) == count and bends.keys() == edges
        for (start, end), points in bends.items():
            steps = {b.row - a.row for a, b in pairwise([places[start], *points, places[end]])}
            assert steps == {1} or (is_cyclic and steps == {-1})
